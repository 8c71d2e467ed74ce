"""Running jobs on a Dask cluster. Only the caller touches the store."""

import functools
import itertools
import os
import pickle
import sys
from collections.abc import Generator, Iterable
from typing import Any

import jax

from jaxbandit.core.lanes import separated
from jaxbandit.core.platforms import enable_x64
from jaxbandit.sweeps.block import Block
from jaxbandit.sweeps.jobs import Job, run_job
from jaxbandit.sweeps.request import numerics

# Enough to keep the workers busy, while finished blocks cannot pile up.
_WAITING_PER_WORKER = 4
# Data of at most this many numbers travel with each job.
_SMALL = 2**12
# For workers that are threads of this process. Unpickling here would overwrite the methods of the
# user's classes with copies that no longer see their globals.
_originals: dict[bytes, tuple] = {}


def worker_count(client: Any) -> int:
    if not all(hasattr(client, method) for method in ("submit", "nthreads")):
        raise TypeError(f"client must be a dask.distributed.Client, got {client!r}")
    return max(len(client.nthreads()), 1)


def run_on(
    client: Any, jobs: Iterable[Job], modules: set[str]
) -> Generator[tuple[Job, Block], None, None]:
    """Yields jobs as they finish. Dask gives a dead worker's jobs to the others."""
    import dask
    import distributed

    jobs = iter(jobs)
    waiting: dict[Any, Job] = {}
    sent: list[bytes] = []
    data: dict[int, tuple] = {}  # by the array's id: the array, and its future

    @functools.cache
    def pickled(*code: Any) -> bytes:
        sent.append(_pickled(modules, *code))
        _originals[sent[-1]] = code
        return sent[-1]

    def held_once(array: Any) -> Any:
        # Not scattered, since the scheduler could not replace what a dead worker had held.
        if id(array) not in data:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
                data[id(array)] = (
                    array,
                    client.submit(_received, pickle.dumps(array), pure=False),
                )
        return data[id(array)][1]

    try:
        while True:
            room = _WAITING_PER_WORKER * worker_count(client) - len(waiting)
            for job in itertools.islice(jobs, max(room, 0)):
                arguments = dict(job.arguments)
                observe, records = arguments.pop("observe", None), (job.problem, job.policy)
                leaves, structure = jax.tree.flatten((*records, arguments))
                shared = set(map(id, jax.tree.leaves(separated((records, arguments))[1])))
                large = {n: x for n, x in enumerate(leaves) if id(x) in shared and x.size > _SMALL}
                leaves = [None if n in large else x for n, x in enumerate(leaves)]
                bare = job._replace(problem=None, policy=None, arguments={})
                # As bytes, so that Dask does not search the arguments for tasks.
                parcel = pickle.dumps((bare, leaves, pickled(structure, observe), numerics()))
                futures = map(held_once, large.values())
                waiting[client.submit(_work, parcel, *futures, pure=False)] = job
            if not waiting:
                return
            with client.as_current():
                finished = distributed.wait(list(waiting), return_when="FIRST_COMPLETED").done
            for future in sorted(finished, key=lambda future: future.status != "finished"):
                block = future.result()
                yield waiting.pop(future), block
    finally:
        client.cancel([*waiting, *(future for _, future in data.values())])
        for code in sent:
            _originals.pop(code, None)


def _pickled(modules: set[str], *code: Any) -> bytes:
    """The user's own modules travel by value: a worker's copy may be missing or out of date."""
    import cloudpickle

    names = modules - cloudpickle.list_registry_pickle_by_value()
    own = [sys.modules[name] for name in names]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(code)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


# Each unpickling makes new functions, which JAX would compile again. Only the last is kept,
# because a class that arrives again overwrites the methods of its earlier self.
_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def _received(parcel: bytes) -> Any:
    """Its arrays may start JAX, which would take most of a card that other workers share."""
    if not _originals:  # else this is the caller's own process
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pickle.loads(parcel)


def _work(parcel: bytes, *data: Any) -> Block:
    """`data` are the leaves that the parcel lacks."""
    job, leaves, code, wanted = _received(parcel)
    with enable_x64(wanted["precision"] == "float64"):
        if numerics() != wanted:
            raise ValueError(
                f"a worker has {numerics()}, but the sweep needs {wanted}: install the same "
                "jaxbandit on every machine"
            )
        structure, observe = _originals.get(code) or _unpickled(code)
        supply = iter(data)
        leaves = [next(supply) if leaf is None else leaf for leaf in leaves]
        problem, policy, arguments = jax.tree.unflatten(structure, leaves)
        arguments |= {} if observe is None else {"observe": observe}
        return run_job(job._replace(problem=problem, policy=policy, arguments=arguments))
