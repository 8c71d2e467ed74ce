"""Running a job: from Python in launches that can be watched and interrupted, or under a tracer."""

import concurrent.futures
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxbandit.core.arrays import COUNT, MAX_COUNT, AnyArray, count_dtype, float_dtype, wide_counts
from jaxbandit.core.errors import expecting_nans, explained
from jaxbandit.core.platforms import enable_x64, full_precision
from jaxbandit.engine import machine
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.kernels import FusedDriver, again_if_a_kernel_fails
from jaxbandit.engine.plan import Program, make_plan
from jaxbandit.engine.tasks import Task
from jaxbandit.user_code.digests import code_version

# Long enough to hide the cost of a call, short enough that Ctrl-C feels immediate.
_LAUNCH_SECONDS = 0.15
_FIRST_LAUNCH_ARM_ROUNDS = 2**21
_SELF_TEST_ROUNDS = 512
_QUIET_SECONDS = 2.0  # before a progress bar is drawn


@again_if_a_kernel_fails
def run(task: Task, batch: Batch, times: AnyArray | None = None) -> tuple[Any, dict]:
    """What the task's `finish` gives, as [*batch, runs, ...], and how it was run.

    `times` are the rounds to record, by default the horizon alone.
    """
    assert wide_counts.value or not (batch.leaps or batch.horizon > MAX_COUNT), "see `sized`"
    times = np.array([batch.horizon] if times is None else times, count_dtype())
    with batch.usage.followed(), full_precision():
        with explained(*batch.given):
            program, reason = make_plan(task, batch, times)
        with expecting_nans():
            found = (_in_one_loop if batch.is_traced else _from_python)(program, batch, times)
            found = jax.tree.map(lambda x: x.reshape(*batch.shape, batch.runs, *x.shape[1:]), found)
    engine, devices = program.task.driver.name, len(program.devices)
    report = {"engine": engine, "engine_reason": reason, "devices": devices}
    return found, report | {"leapt": batch.leaps is not None}


def as_jax_arrays(results: Any) -> Any:
    """Move results from the host to the device, or to JAX's CPU if they would crowd it."""
    size = sum(x.nbytes for x in jax.tree.leaves(results) if isinstance(x, np.ndarray))
    if size <= machine.free_bytes(machine.devices()[0]) // 4:
        return jax.device_put(results)
    try:
        return jax.device_put(results, jax.devices("cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out, so they stay NumPy arrays
        return results


def progress_bar(show: bool, **options: Any) -> tqdm:
    """It is drawn for a person at a terminal or a notebook, and never into a file."""
    # A notebook's streams are no terminals. For None, tqdm asks whether the stream is one.
    disable = None if "ipykernel" not in sys.modules else False
    return tqdm(delay=_QUIET_SECONDS, disable=disable if show else True, **options)


def _in_one_loop(program: Program, batch: Batch, times: AnyArray) -> Any:
    task, size = program.task, program.size
    if isinstance(task.driver, FusedDriver) and task.driver.on_failure:
        # The caller's computation cannot go back to `scan`, so the kernel is tested before it.
        opening = max(batch.arms, task.stepper.jumps_from or 0)
        _warm_up(program, batch, times, opening + _SELF_TEST_ROUNDS)
    rounds = COUNT(machine.rounds_in_a_launch(program.devices[0], size, batch.arms))

    def run_chunk(first: Any) -> Any:
        state, lanes = program.start(batch.chunk(first, size), times)

        def launch(loop: tuple) -> tuple:
            state, progress = program.advance(loop[0], lanes, times, rounds)
            return state, progress.finished[0]

        state, _ = jax.lax.while_loop(lambda loop: ~loop[1], launch, (state, False))
        return program.finish(state, lanes, times)

    if batch.lanes <= size:
        return jax.tree.map(lambda x: x[: batch.lanes], run_chunk(COUNT(0)))
    chunks = jax.lax.map(run_chunk, jnp.arange(0, batch.lanes, size, dtype=COUNT))
    return jax.tree.map(lambda x: x.reshape(len(x) * size, *x.shape[2:])[: batch.lanes], chunks)


def _from_python(program: Program, batch: Batch, times: AnyArray) -> Any:
    """Chunks run on worker threads, since XLA does not spread such small kernels over cores."""
    _warm_up(program, batch, times, 0)  # so that the workers find the code compiled
    size, workers = program.size, machine.usable_cores(program.devices)
    results = jax.tree.map(lambda x: np.empty((batch.lanes, *x.shape[1:]), x.dtype), program.shapes)
    shares = np.zeros(-(-batch.lanes // size))  # how much of each chunk is done
    cancelled = threading.Event()

    def launch(state: Any, lanes: Any, rounds: int) -> tuple:
        began = time.perf_counter()
        state, progress = program.advance(state, lanes, times, COUNT(rounds))
        return state, jax.device_get(progress), time.perf_counter() - began

    def run_chunk(number: int, rounds: int) -> int:
        """Returns the rounds with which to start the next chunk."""
        first, next_start, overhead = number * size, None, None
        state, lanes = program.start(batch.chunk(first, size), times)
        while not cancelled.is_set():
            state, progress, seconds = launch(state, lanes, rounds)
            shares[number] = np.mean(program.task.share(progress))
            if progress.finished.all():
                found = jax.device_get(program.finish(state, lanes, times))
                for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(found)):
                    whole[first : first + size] = part[: batch.lanes - first]
                break
            if overhead is None and seconds > _LAUNCH_SECONDS / 4:
                overhead = launch(state, lanes, 0)[2]  # it copies the state, however few its rounds
            growth = min(max(_LAUNCH_SECONDS, 4 * (overhead or 0)) / seconds, 8)
            rounds = int(np.clip(np.ceil(rounds * growth), 1, MAX_COUNT))
            # Later launches may be long only because runs have stopped or committed.
            next_start = next_start or rounds
        return next_start or rounds

    def work(worker: int) -> None:
        # A round may touch all that a run keeps.
        width = max(batch.arms, (program.state_bytes - program.result_bytes) // 1024)
        rounds = max(_FIRST_LAUNCH_ARM_ROUNDS // (size * width), 1)
        for number in range(worker, len(shares), workers):
            if not cancelled.is_set():
                rounds = run_chunk(number, rounds)

    bar_format = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar = progress_bar(batch.options.progress, total=1, leave=False, bar_format=bar_format)
    with bar, concurrent.futures.ThreadPoolExecutor(workers) as pool:
        try:
            waiting = {pool.submit(_as_the_caller(work), worker) for worker in range(workers)}
            while waiting:
                done, waiting = concurrent.futures.wait(waiting, 0.2, "FIRST_EXCEPTION")
                for future in done:
                    future.result()
                bar.update(min(shares.mean(), 0.999) - bar.n)  # rounding can pass 1
        finally:
            cancelled.set()
    return results


def _warm_up(program: Program, batch: Batch, times: AnyArray, rounds: int) -> None:
    """Compile a new program, by playing a chunk for so many rounds, with numbers for tracers."""
    if program.has_run:
        return
    most = machine.rounds_in_a_launch(program.devices[0], program.size, batch.arms)

    def begin() -> tuple:
        return program.start(batch.concrete().chunk(0, program.size), times)

    def play(state: Any, lanes: Any) -> None:
        for done in range(0, max(rounds, 1), most):
            state, _ = program.advance(state, lanes, times, COUNT(min(rounds - done, most)))
        jax.block_until_ready(state)

    # Other threads are outside any transformation of the caller's, as the workers are.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        started = pool.submit(_as_the_caller(begin)).result()
        played = pool.submit(_as_the_caller(play), *started)  # the two compile side by side
        finished = pool.submit(_as_the_caller(program.finish), *started, times)
        played.result(), finished.result()
    program.has_run = True


def _as_the_caller(function: Callable) -> Callable:
    """For another thread, since JAX's context managers are local to one."""
    x64, version = float_dtype() == np.float64, code_version.value
    device, is_wide = jax.config.values["jax_default_device"], wide_counts.value

    @expecting_nans()
    @full_precision()
    def call(*arguments: Any) -> Any:
        with (
            enable_x64(x64),
            jax.default_device(device),
            code_version(version),
            wide_counts(is_wide),
        ):
            return function(*arguments)

    return call
