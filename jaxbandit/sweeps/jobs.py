"""Cutting a sweep's missing cells into calls, and running those here or on a Dask cluster.

Cells that differ only in numbers run in jobs of one width, which share a compilation. A job is
small enough to bound the memory and what a kill can lose, and large enough to keep a machine busy.
"""

import functools
import itertools
import math
import os
import pickle
import sys
import sysconfig
import types
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.errors import ResultWarning, silenced
from jaxbandit.core.lanes import separated
from jaxbandit.core.platforms import enable_x64
from jaxbandit.core.records import described_fields
from jaxbandit.engine import machine
from jaxbandit.results.result import LEVEL, Variable
from jaxbandit.results.warnings import result_warnings
from jaxbandit.sweeps.cells import Cells, Code, code_of, numerics
from jaxbandit.sweeps.collector import Block, Collector
from jaxbandit.sweeps.request import noting
from jaxbandit.sweeps.tasks import Task
from jaxbandit.user_code.digests import is_library
from jaxbandit.version import __version__

_MOST_INSTANCES = 256
_MOST_BYTES = 2**27
# Work is counted in rounds times arms. A core does about this much in a second or two, which is
# also what a compilation costs.
_JOB_WORK = 2**29
_LANES_PER_CORE, _LANES_PER_ACCELERATOR = 256, 2**17
_GUESSED_STOPPING_TIME = 1000
# Whatever its horizon, a run that leaps is taken to cost no more than this many rounds.
_GUESSED_LEAPING = 10**6
# Of all the instances of an exact job, which may keep some numbers for each round.
_EXACT_ROUNDS = 2**21
# Enough to keep a cluster busy, while finished blocks cannot pile up.
_JOBS_PER_WORKER = 4
# Data of at most this many numbers travel with each job.
_SMALL = 2**12


class Job(NamedTuple):
    """One call of `simulate`, `identify`, a rare-event estimate or an exact pass."""

    task: Task
    problem: Any  # with one batch axis, whose last entries may be padding
    policy: Any
    arguments: dict[str, Any]
    keep_runs: bool
    cells: np.ndarray  # by instance, then by risk
    keys: np.ndarray
    title: str
    code: Code | None  # as it was when the keys were made, if they are to be stored
    is_widened: bool  # as in `Cells`


# A job's cells, and the warnings of its result.
Outcome = tuple[Block, list[ResultWarning]]


def run_job(job: Job, progress: bool = False) -> Outcome:
    task, problem, policy, arguments, *_ = job
    with noting(job.title), silenced():  # the sweep gives each warning once
        # Else a store would keep the numbers of one code under the key of another.
        if job.code and job.code.is_whole and job.code != code_of(problem, policy, arguments):
            raise RuntimeError(
                f"{job.code.names} no longer computes what it did when the sweep began: a file or "
                "a value that it reads has changed, or differs on a worker, or it draws random "
                "numbers without its key. Run the sweep again"
            )
        result = jax.device_get(task.run(problem, policy, **arguments, progress=progress))
    risks = np.size(arguments.get("delta", 0))
    found = result.variables(job.keep_runs)
    if "_places" in arguments:
        found["instance"] = Variable((), np.reshape(arguments["_places"], result.batch_shape))
    variables = {}
    for name, (dims, values) in found.items():  # each instance makes a cell for each risk
        values = values if result.batch_shape else values[None]
        if job.is_widened and name.startswith(("true_", "question_")) and values.dtype == float:
            values = values.astype(float_dtype())  # so that it is one problem in all its cells
        if LEVEL in dims:
            values = np.moveaxis(values, 1 + dims.index(LEVEL), 1)
            values = values.reshape(len(values) * risks, *values.shape[2:])
        elif risks > 1:
            values = np.repeat(values, risks, 0)
        variables[name] = Variable(tuple(x for x in dims if x != LEVEL), values[: len(job.keys)])
    ran = {} if task.is_rare else {"engine": result.engine, "engine_reason": result.engine_reason}
    provenance = ran | {"jaxbandit_version": __version__, "jax_version": jax.__version__}
    block = Block(job.keys, variables, arguments.get("record"), provenance)
    if task.is_rare or task.is_exact:
        return block, []
    return block, list(result_warnings(result, looks=arguments.get("feedback_at")))


class Jobs:
    """Those that a collector lacks. `workers` is the size of the cluster, or 0."""

    def __init__(self, cells: Cells, collector: Collector, workers: int, stores: bool) -> None:
        self._cells, self._keys = cells, collector.keys
        self._workers, self._stores = workers, stores
        self._risks = 1 if cells.request.deltas is None else len(cells.request.deltas)
        # The last width of each pair of forms, for which this process has probably compiled. A
        # sweep that resumes starts from the widest blocks that it found.
        found = np.column_stack([cells.pair_of, collector.block_sizes // self._risks])
        rows = np.unique(found[collector.done], axis=0).tolist()
        self._widths = {(pair, self._risks): width for pair, width in rows}
        # Cells with one key are computed once.
        missing = np.flatnonzero(~collector.done)
        missing = np.sort(missing[np.unique(self._keys[missing], return_index=True)[1]])
        self.cell_count = len(missing)
        # The arguments of the longest call that leaps, and of the longest that does not.
        _, firsts = np.unique(2 * cells.call_of + cells.leaps, return_index=True)
        by_length = sorted(firsts, key=lambda x: cells.request.task.rounds(cells.arguments(x)))
        self._longest = {cells.leaps[cell]: cells.arguments(cell) for cell in by_length}
        self._groups = [(group, self._width(group)) for group in self._alike(missing)]
        self.count = sum(math.ceil(len(group) / width) for group, width in self._groups)

    def __iter__(self) -> Iterator[Job]:
        for group, width in self._groups:
            for first in range(0, len(group), width):
                yield self._job(group[first : first + width], width)

    def raise_early(self) -> None:
        """Refuse unsuited policies and jobs of days, before other cells have taken hours."""
        kinds: dict[Any, int] = {}
        for group, width in self._groups:
            # Whether an exact result fits depends on the call's rounds.
            call = self._cells.call_of[group[0, 0]] * self._cells.request.task.is_exact
            kinds.setdefault((self._cells.kind_of[group[0, 0]], call), group[0, 0])
            for first in range(0, len(group), width) if self._cells.is_long[group[0, 0]] else ():
                self._require_playable(group[first : first + width], width)
        for cell in list(kinds.values())[1:]:  # the first job's errors show at once
            with noting(self._cells.policy_title(cell)):
                self._cells.request.task.check(*self._cells.example(cell))

    def _require_playable(self, chunk: np.ndarray, width: int) -> None:
        """Whether a job would take days depends on its numbers."""
        job = self._job(chunk, width)
        try:
            with noting(job.title if width > 1 else self._cells.title(chunk[0, 0])), silenced():
                job.task.check(job.problem, job.policy, job.arguments)
        except ValueError as refusal:
            error = refusal
        else:
            return
        for cells in chunk if width > 1 else ():  # to name one that is at fault
            self._require_playable(cells[None], 1)
        raise error

    def _job(self, chunk: np.ndarray, width: int) -> Job:
        cells, request, padded = self._cells, self._cells.request, np.resize(chunk[:, 0], width)
        problem, policy, arguments = cells.stacked(padded)
        if request.task.is_exact:  # a batch of policies would take a pass for each
            policy = cells.stacked(padded[:1])[1]
        if request.deltas is not None:
            arguments["delta"] = request.deltas[cells.risk_of[chunk[0]]]
        if not arguments.get("common_noise", True):
            arguments["_places"] = cells.instance_of[padded].squeeze()  # one may have no batch axis
        own, title = chunk.ravel(), cells.policy_title(padded[0])
        code = cells.code(own[0]) if self._stores else None
        call, is_widened = (request.task, problem, policy, arguments), cells.is_widened[own[0]]
        return Job(*call, request.keep_runs, own, self._keys[own], title, code, is_widened)

    def _alike(self, missing: np.ndarray) -> Iterator[np.ndarray]:
        """The cells, as [instances, risks], that one call could compute."""
        if not len(missing):
            return
        cells = self._cells
        contents = [cells.problem_of, cells.policy_of, cells.call_of, cells.instance_of]
        _, firsts, instance_of = np.unique(
            np.column_stack(contents)[missing], axis=0, return_index=True, return_inverse=True
        )
        by_risk, first = np.full((len(firsts), self._risks), -1), missing[firsts]
        by_risk[instance_of.ravel(), cells.risk_of[missing]] = missing
        policy_data = np.take(cells.policies.data_of, cells.policy_of[first])
        problem_data = np.take(cells.problems.data_of, cells.problem_of[first])
        common = cells.pair_of[first], cells.call_of[first], policy_data, problem_data
        own_policy = cells.policy_of[first] * cells.request.task.is_exact
        traits = np.column_stack([*common, own_policy, cells.is_widened[first], by_risk >= 0])
        _, group_of, sizes = np.unique(traits, axis=0, return_inverse=True, return_counts=True)
        order = np.argsort(group_of.ravel(), kind="stable")
        for group in np.split(by_risk[order], sizes.cumsum()[:-1]):
            yield group[:, group[0] >= 0]

    def _width(self, group: np.ndarray) -> int:
        request, (instances, risks) = self._cells.request, group.shape
        problem, policy, arguments = self._cells.example(group[0, 0])
        # A rare event is estimated for each instance alone, and a batch needs a field to lie in.
        if request.task.is_rare or not [*described_fields(problem), *described_fields(policy)]:
            return 1
        if request.task.is_exact:  # one pass serves all that memory allows
            rounds = risks * request.task.rounds(arguments)
            return math.ceil(instances / math.ceil(instances * rounds / _EXACT_ROUNDS))
        # The longest call sets the width, so that all the horizons share it.
        arms, runs, leaps = problem.arms, arguments["runs"], self._cells.leaps[group[0, 0]]
        rounds = request.task.rounds(longest := self._longest[leaps])
        rounds = min(rounds, _GUESSED_LEAPING) if leaps else rounds
        may_stop = request.task.size == "delta"
        likely_rounds = min(rounds, _GUESSED_STOPPING_TIME) if may_stop else rounds
        traced = 2 + arms if arguments.get("probabilities") else 2 * arguments.get("trace", 0)
        numbers = risks * (2 * arms + 4) + len(longest.get("record", ())) + traced * rounds
        most = _most_instances(runs, arms * likely_rounds, 4 * numbers)
        share = instances / (_JOBS_PER_WORKER * self._workers) if self._workers else most
        jobs = math.ceil(instances / min(most, math.ceil(share)))
        width = math.ceil(instances / jobs)

        forms = (self._cells.pair_of[group[0, 0]], risks)
        if (known := self._widths.get(forms)) and known <= most:
            padding = -instances % known
            is_cheap = padding <= instances / 8 or padding * runs * arms * rounds <= _JOB_WORK / 4
            if is_cheap and instances / known <= max(2 * jobs, 16):
                width = known
        self._widths[forms] = width
        return width


def _most_instances(runs: int, run_work: int, run_bytes: int) -> int:
    devices = machine.devices()
    if devices[0].platform == "cpu":
        lanes = machine.cores() * max(_JOB_WORK // run_work, _LANES_PER_CORE)
    else:
        lanes = len(devices) * max(_JOB_WORK // run_work, _LANES_PER_ACCELERATOR)
    fitting = min(max(_MOST_BYTES // (runs * run_bytes), 1), _MOST_INSTANCES)
    return min(max(lanes // runs, 1), 2 ** int(math.log2(fitting)))


# For workers that are threads of this process. Unpickling here would overwrite the methods of the
# user's classes with copies that no longer see their globals.
_originals: dict[bytes, tuple] = {}
# Each unpickling makes new functions, which JAX would compile again. Only the last is kept,
# because a class that arrives again overwrites the methods of its earlier self.
_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def worker_count(client: Any) -> int:
    if not all(hasattr(client, method) for method in ("submit", "nthreads")):
        raise TypeError(f"client must be a dask.distributed.Client, got {client!r}")
    return max(len(client.nthreads()), 1)


def run_on_cluster(
    client: Any, jobs: Iterable[Job], has_users_code: bool
) -> Generator[tuple[Job, Outcome], None, None]:
    """Yields jobs as they finish. Dask gives a dead worker's jobs to the others.

    A job travels as three sets of leaves: its code, its large data, sent once, and the rest.
    """
    import dask
    import distributed

    jobs, modules = iter(jobs), _loose_modules() if has_users_code else set()
    waiting: dict[Any, Job] = {}
    sent: dict[tuple, bytes] = {}
    data: dict[int, tuple] = {}  # by the array's id: the array, and its future

    def held_once(array: Any) -> Any:
        # Not scattered, since the scheduler could not replace what a dead worker had held.
        if id(array) not in data:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
                data[id(array)] = array, client.submit(_received, pickle.dumps(array), pure=False)
        return data[id(array)][1]

    def submit(job: Job) -> Any:
        leaves, structure = jax.tree.flatten((job.problem, job.policy, job.arguments))
        shared = set(map(id, jax.tree.leaves(separated(job)[1])))
        large = {
            n: held_once(x) for n, x in enumerate(leaves) if id(x) in shared and x.size > _SMALL
        }
        code = (structure, *((n, x) for n, x in enumerate(leaves) if callable(x)))
        if code not in sent:
            sent[code] = _pickled(code, modules)
            _originals[sent[code]] = code
        rest = {n: x for n, x in enumerate(leaves) if n not in large and not callable(x)}
        bare = job._replace(problem=None, policy=None, arguments={})
        # As bytes, so that Dask does not search the arguments for tasks.
        parcel = pickle.dumps((bare, rest, sent[code], [*large], numerics()))
        return client.submit(_work, parcel, *large.values(), pure=False)

    try:
        while True:
            room = _JOBS_PER_WORKER * worker_count(client) - len(waiting)
            for job in itertools.islice(jobs, max(room, 0)):
                waiting[submit(job)] = job
            if not waiting:
                return
            with client.as_current():
                finished = distributed.wait(list(waiting), return_when="FIRST_COMPLETED").done
            for future in sorted(finished, key=lambda future: future.status != "finished"):
                outcome = future.result()
                yield waiting.pop(future), outcome
    finally:
        client.cancel([*waiting, *(future for _, future in data.values())])
        for pickled in sent.values():
            _originals.pop(pickled, None)


def _loose_modules() -> set[str]:
    """The user's modules that were imported from files that no package has installed."""
    installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return {
        name
        for name, module in list(sys.modules.items())
        if type(module) is types.ModuleType and module.__name__ == name and not is_library(name)
        if not (vars(module).get("__file__") or installed[0]).startswith(installed)
    }


def _pickled(code: tuple, modules: set[str]) -> bytes:
    """The user's own modules travel by value: a worker's copy may be missing or out of date."""
    import cloudpickle

    own = [sys.modules[name] for name in modules - cloudpickle.list_registry_pickle_by_value()]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(code)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _received(parcel: bytes) -> Any:
    """Its arrays may start JAX, which would take most of a card that other workers share."""
    if not _originals:  # else this is the caller's own process
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pickle.loads(parcel)


def _work(parcel: bytes, *data: Any) -> Outcome:
    job, leaves, code, data_places, wanted = _received(parcel)
    with enable_x64(wanted["precision"] == "float64"):
        if numerics() != wanted:
            raise ValueError(
                f"a worker has {numerics()}, but the sweep needs {wanted}: install the same "
                "jaxbandit on every machine"
            )
        structure, *functions = _originals.get(code) or _unpickled(code)
        leaves.update([*functions, *zip(data_places, data)])
        problem, policy, arguments = jax.tree.unflatten(structure, map(leaves.get, sorted(leaves)))
        return run_job(job._replace(problem=problem, policy=policy, arguments=arguments))
