"""Running a plan: from Python in chunks that can be watched and interrupted, or under a tracer."""

import concurrent.futures
import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, MAX_COUNT, float_dtype
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.platforms import enable_x64, full_precision
from jaxbandit.engine import machine
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.plan import Plan
from jaxbandit.engine.progress import progress_bar
from jaxbandit.engine.tracing import Shapes, footprint
from jaxbandit.user_code.traces import code_version

# Long enough to hide the cost of a call, short enough that Ctrl-C feels immediate.
_CHUNK_SECONDS = 0.15
_FIRST_CHUNK_ARM_ROUNDS = 2**21


@expecting_nans()
def execute(plan: Plan, batch: Batch, times: Array) -> Any:
    """The task's results, each of shape [*batch.shape, runs, ...]."""
    if batch.is_traced:
        results = _in_one_loop(plan, batch, times)
    else:
        results = _HostLoop(plan, batch, times).run(batch.options.progress)
    return jax.tree.map(lambda x: x.reshape(*batch.shape, batch.runs, *x.shape[1:]), results)


def try_out(plan: Plan, batch: Batch, times: Array, rounds: int) -> None:
    """Play some rounds of a traced batch now, with other numbers in place of its tracers."""
    if not (known := _compiled_results(plan.shapes)):
        known.append(_HostLoop(plan, batch, times).try_out(rounds))


def as_jax_arrays(results: Any) -> Any:
    """Move results from the host to the device, or to JAX's CPU if they would crowd it."""
    size = sum(x.nbytes for x in jax.tree.leaves(results) if isinstance(x, np.ndarray))
    if size <= machine.free_bytes(machine.devices()[0]) // 4:
        return jax.device_put(results)
    try:
        return jax.device_put(results, jax.devices("cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out, so they stay NumPy arrays
        return results


def _in_one_loop(plan: Plan, batch: Batch, times: Array) -> Any:
    start, advance, finish = plan.shapes.compiled
    rounds = COUNT(machine.rounds_in_a_launch(plan.devices[0], plan.size, batch.arms))

    def run_piece(first: Array) -> Any:
        state, lanes = start(batch.piece(first, plan.size), times)
        state, _ = jax.lax.while_loop(
            lambda loop: ~loop[1],
            lambda loop: _state_and_finished(*advance(loop[0], lanes, times, rounds)),
            (state, False),
        )
        return finish(state, lanes, times)

    if batch.lanes <= plan.size:
        return jax.tree.map(lambda x: x[: batch.lanes], run_piece(COUNT(0)))
    pieces = jax.lax.map(run_piece, jnp.arange(0, batch.lanes, plan.size, dtype=COUNT))
    return jax.tree.map(
        lambda x: x.reshape(len(x) * plan.size, *x.shape[2:])[: batch.lanes], pieces
    )


def _state_and_finished(state: Any, progress: Any) -> tuple:
    return state, progress.finished[0]


@functools.lru_cache(maxsize=256)
def _compiled_results(shapes: Shapes) -> list:
    """Empty until the task has been tried out with these shapes."""
    return []


class _HostLoop:
    """Pieces run on worker threads, since XLA does not spread such small kernels over cores."""

    def __init__(self, plan: Plan, batch: Batch, times: Array) -> None:
        self.plan, self.batch, self.times = plan, batch, times
        self.compiled = plan.shapes.compiled
        self.firsts = range(0, batch.lanes, plan.size)
        self.shares = np.zeros(len(self.firsts))
        # A round may touch all that a run keeps.
        lane = footprint(plan.shapes)
        width = max(batch.arms, (lane.state_bytes - lane.result_bytes) // 1024)
        self.first_chunk = max(_FIRST_CHUNK_ARM_ROUNDS // (plan.size * width), 1)
        self.cancelled = threading.Event()
        # JAX's context managers are local to a thread.
        self.x64, self.device = float_dtype() == np.float64, jax.config.values["jax_default_device"]
        self.code_version = code_version.value

    def run(self, show_progress: bool) -> Any:
        known = _compiled_results(self.plan.shapes)
        if not known:
            known.append(self.try_out())  # so that the workers find the code ready
        self.results = jax.tree.map(
            lambda x: np.empty((self.batch.lanes, *x.shape[1:]), x.dtype), known[0]
        )
        bar_format = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        bar = progress_bar(show_progress, total=1, leave=False, bar_format=bar_format)
        with bar, concurrent.futures.ThreadPoolExecutor(self.plan.workers) as pool:
            try:
                waiting = {pool.submit(self._work, first) for first in range(self.plan.workers)}
                while waiting:
                    done, waiting = concurrent.futures.wait(waiting, 0.2, "FIRST_EXCEPTION")
                    for future in done:
                        future.result()
                    bar.update(min(self.shares.mean(), 0.999) - bar.n)  # rounding can pass 1
            finally:
                self.cancelled.set()
        return self.results

    def try_out(self, rounds: int = 0) -> Any:
        """Play a piece for so many rounds, which compiles the task. Gives the results' shapes."""
        start, advance, finish = self.compiled
        chunk = machine.rounds_in_a_launch(self.plan.devices[0], self.plan.size, self.batch.arms)

        @self._as_the_caller()
        def begin() -> tuple:
            return start(self.batch.concrete().piece(0, self.plan.size), self.times)

        @self._as_the_caller()
        def play(state: Any, lanes: Any) -> None:
            for done in range(0, max(rounds, 1), chunk):
                state, _ = advance(state, lanes, self.times, COUNT(min(rounds - done, chunk)))
            jax.block_until_ready(state)

        # Other threads are outside any transformation of the caller's, as the workers are.
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            state, lanes = pool.submit(begin).result()
            played = pool.submit(play, state, lanes)  # the two compile side by side
            results = pool.submit(self._as_the_caller()(finish), state, lanes, self.times)
            played.result()
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results.result())

    @contextlib.contextmanager
    def _as_the_caller(self) -> Iterator[None]:
        with (
            expecting_nans(),
            full_precision(),
            enable_x64(self.x64),
            jax.default_device(self.device),
            code_version(self.code_version),
        ):
            yield

    def _work(self, worker: int) -> None:
        with self._as_the_caller():
            rounds = self.first_chunk
            for number in range(worker, len(self.firsts), self.plan.workers):
                if not self.cancelled.is_set():
                    rounds = self._run_piece(number, rounds)

    def _run_piece(self, number: int, rounds: int) -> int:
        """Returns the chunk length with which to start the next piece."""
        start, advance, finish = self.compiled
        first, size = self.firsts[number], self.plan.size
        state, lanes = start(self.batch.piece(first, size), self.times)
        next_start = overhead = None

        def timed(rounds: int) -> tuple:
            began = time.perf_counter()
            played, progress = advance(state, lanes, self.times, COUNT(rounds))
            return played, jax.device_get(progress), time.perf_counter() - began

        while not self.cancelled.is_set():
            state, progress, seconds = timed(rounds)
            self.shares[number] = np.mean(progress.done / progress.total)
            if progress.finished.all():
                results = jax.device_get(finish(state, lanes, self.times))
                for whole, part in zip(jax.tree.leaves(self.results), jax.tree.leaves(results)):
                    whole[first : first + size] = part[: self.batch.lanes - first]
                break
            if overhead is None and seconds > _CHUNK_SECONDS / 4:
                overhead = timed(0)[2]  # a call copies the state, however few its rounds
            growth = min(max(_CHUNK_SECONDS, 4 * (overhead or 0)) / seconds, 8)
            rounds = int(np.clip(np.ceil(rounds * growth), 1, MAX_COUNT))
            # Later chunks may be long only because runs have stopped or committed.
            next_start = next_start or rounds
        return next_start or rounds
