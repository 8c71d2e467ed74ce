"""How a job is run: by which driver and stepper, on which devices, and in chunks of what size."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import (
    COUNT,
    MAX_COUNT,
    AnyArray,
    float_dtype,
    is_traced,
    refusing_derivatives,
    wide_counts,
)
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.engine import machine
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.drivers import BLOCK_ROUNDS, LARGE_STATE, Driver, scan_driver
from jaxbandit.engine.kernels import FusedDriver, obstacle_on, reason_to_distrust
from jaxbandit.engine.round import Lane
from jaxbandit.engine.tasks import Task
from jaxbandit.user_code.digests import code_version

ENGINES = ("auto", "scan", "fused")
ENGINE_VARIABLE = "JAXBANDIT_ENGINE"

# On a GPU a run is one thread of the kernel, so a round takes as long as its arms do in turn. XLA
# spreads them over the card. Its launches are taken to cost as much as this many arms, and its
# arithmetic this many times the kernel's. Both are estimates.
_LAUNCHES_IN_ARMS, _SCAN_OVER_FUSED = 100, 4
_FEW_RECORDS = 1000
_CLOSED_OVER = (
    "a function of the policy, the problem or `observe` uses a traced value from outside, which "
    "only jit can follow: make that value a numeric field of the policy or the problem"
)


class Program:
    """A task's compiled calls for chunks of one size, and what tracing them shows.

    The calls that run the job reuse these traces.
    """

    def __init__(self, task: Task, devices: tuple, tree: Any, leaves: tuple, context: Any) -> None:
        """`tree` and `leaves` are the arguments' shapes. `context` only keys the cache."""
        self._arguments = lanes, times = jax.tree.unflatten(tree, leaves)
        self.task, self.devices, self.size, self.has_run = task, devices, len(lanes.horizon), False
        self.start, self.advance, self.finish = compiled_task(task, devices)
        state = jax.eval_shape(self.start, lanes, times)
        self.shapes = self.finish.eval_shape(*state, times)  # of the results
        self.state_bytes, self.result_bytes = (  # of one lane
            sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(part)) // self.size
            for part in (separated(state)[0], self.shapes)
        )

    @functools.cached_property
    def traced(self) -> Any:
        """The closed jaxpr of a whole job, or the reason why the driver cannot compile it."""

        def whole(lanes: Lane, times: Array) -> Any:
            state, lanes = self.start(lanes, times)
            return self.finish(self.advance(state, lanes, times, COUNT(0))[0], lanes, times)

        try:
            return jax.make_jaxpr(whole)(*self._arguments)
        except self.task.driver.refusals() as error:
            return str(error)

    @property
    def tracers(self) -> list:
        """The traced values that a user's functions close over."""
        return [*filter(is_traced, getattr(self.traced, "consts", ()))]


_program = functools.lru_cache(maxsize=256)(Program)


@functools.lru_cache(maxsize=256)
def compiled_task(task: Task, devices: tuple) -> tuple[Any, Any, Any]:
    """Its `start`, `advance` and `finish`. The first also gives the lanes, now on the devices."""

    def split(function: Callable, by_lane: int) -> Any:
        """The lanes of the first `by_lane` arguments are divided among the devices."""

        def on_all(*arguments: Any) -> Any:
            own, shared, joined = separated(arguments[:by_lane])
            return jax.shard_map(
                lambda own, shared, rest: function(*joined(own, shared), *rest),
                mesh=Mesh(np.array(devices), ("lanes",)),
                in_specs=(PartitionSpec("lanes"), PartitionSpec(), PartitionSpec()),
                out_specs=PartitionSpec("lanes"),
                check_vma=False,
            )(own, shared, arguments[by_lane:])

        return jax.jit(on_all if len(devices) > 1 else function)

    begin = split(lambda lanes, times: (task.start(lanes, times), separated(lanes)[0]), 1)

    def start(lanes: Lane, times: Array) -> tuple:
        # As results of the call, the shared arrays would be copied.
        (state, own), (_, shared, joined) = begin(lanes, times), separated(lanes)
        return state, joined(own, shared)

    return start, split(task.advance, 2), split(task.finish, 2)


def make_plan(task: Task, batch: Batch, times: AnyArray) -> tuple[Program, str]:
    """The program, and the reason for its engine."""
    task = dataclasses.replace(task, observe=batch.options.observe, variances=batch.variances)
    engine, reason = batch.options.engine, "requested"
    one_of("engine", engine, ENGINES)
    if engine == "auto":
        engine = os.environ.get(ENGINE_VARIABLE, "").strip().lower() or "auto"
        one_of(ENGINE_VARIABLE, engine, ENGINES)
        reason = "it is usually faster" if engine == "auto" else f"{ENGINE_VARIABLE} asks for it"
    if engine != "scan":
        found = _fused_program(task, batch, times, by_choice=engine == "auto")
        if isinstance(found, Program):
            return found, reason
        if engine == "fused":
            raise ValueError(f'{found}. Use engine="scan"')
        reason = found
    driver = scan_driver(machine.devices()[0])
    # Inside an XLA loop, `observe` would be evaluated in every round.
    is_seldom = task.observe is not None and len(times) * BLOCK_ROUNDS <= times[-1]
    program = _sized(task, batch, times, driver, driver.prefers_one_loop and not is_seldom)
    records = max(len(times), getattr(task, "traced_rounds", 0))
    if records > _FEW_RECORDS and program.state_bytes - program.result_bytes > LARGE_STATE:
        # Each record between two loops would copy the state.
        program = _sized(task, batch, times, driver, inside=True)
    return program, reason


def _fused_program(task: Task, batch: Batch, times: AnyArray, by_choice: bool) -> Program | str:
    """The program, or the reason against it. `by_choice` is true for `auto`."""
    device = machine.devices()[0]
    if reason := reason_to_distrust(device) if by_choice else obstacle_on(device):
        return reason
    # A concrete call gives each core chunks of its own.
    threads = machine.usable_cores((device,)) if batch.is_traced else 1
    driver = FusedDriver.on(device, threads=threads, self_test=by_choice)
    # If the compiler refuses, try the smaller kernel that has no streaks. Then try recording
    # between kernels, where `observe` may use anything.
    for streaks, inside in ((True, True), (False, True), (False, task.observe is None)):
        program = _sized(task, batch, times, driver, inside, streaks)
        if not isinstance(program.traced, str):
            break
    else:
        return program.traced
    if driver.on_failure and program.tracers:
        return "a function closes over a traced value, so the kernel cannot take its self-test"
    if not (by_choice and driver.target == "cuda" and batch.arms > _LAUNCHES_IN_ARMS):
        return program
    arms, runs = batch.arms, -(-batch.lanes // len(program.devices))
    capacity = driver.capacity(program.traced.jaxpr, device)
    if arms <= _LAUNCHES_IN_ARMS + _SCAN_OVER_FUSED * arms * runs / capacity.runs:
        return program
    return (
        f"{runs} runs of {arms} arms would leave the GPU idle: at {capacity.registers} registers "
        f"each, it holds {capacity.runs} runs of the kernel at once"
    )


def _sized(
    task: Task, batch: Batch, times: AnyArray, driver: Driver, inside: bool, streaks: bool = False
) -> Program:
    """A program whose chunks fill the vectors and the workers, and fit in memory.

    `inside` is the task's `records_inside`, and `streaks` allows it that stepper.
    """
    if batch.lanes > MAX_COUNT // 2:
        raise ValueError(f"{batch.lanes} runs in one call are past the limit of {MAX_COUNT // 2}")
    lane = batch.chunk(0, 1)
    if batch.leaps is None:
        stepper = task.stepper_for(lane, batch.horizon, streaks)
    else:  # lanes pass their records at different steps
        stepper, inside = task.leaping(batch.leaps), True
    task = dataclasses.replace(task, driver=driver, stepper=stepper, records_inside=inside)
    # Under a tracer, placement belongs to the caller's computation.
    devices = machine.devices()[: 1 if batch.is_traced else None]
    workers = 1 if batch.is_traced else machine.usable_cores(devices)
    on_cpu = devices[0].platform == "cpu"

    def with_chunks(most: int, group: int) -> Program:
        """Equal ones, as many for each worker. Each device's share is a multiple of `group`."""
        group = math.lcm(group, task.lanes_together) * len(devices)
        chunks = math.ceil(batch.lanes / (max(most * len(devices), group) * workers)) * workers
        size = math.ceil(batch.lanes / (chunks * group)) * group
        lanes = map_own(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), lane)
        leaves, structure = jax.tree.flatten((lanes, times))
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        context = float_dtype(), wide_counts.value, code_version.value
        return _program(task, devices, structure, shapes, context)

    group = math.lcm(driver.lane_group(batch.arms), task.lanes_together)
    most = driver.chunk_lanes(batch.arms, task.lanes_end_together) if on_cpu else 2**20
    program = with_chunks(most, group)
    each, share = program.state_bytes, program.size // len(devices)
    machine.require_memory(program.result_bytes * batch.lanes, "the result")
    machine.require_memory(each * task.lanes_together, "a run in progress")
    budget = 2**26 if on_cpu else machine.free_bytes(devices[0]) // 8
    if each > LARGE_STATE:
        # No lanes just to fill a vector. A worker holds a few copies of its chunk.
        fitting = machine.host_bytes() // (16 * workers * each)
        group = max(min(group, fitting, math.ceil(batch.lanes / (workers * len(devices)))), 1)
    if each > LARGE_STATE or share * each > budget:
        program = with_chunks(min(budget // each, share), group)
    if program.tracers and not batch.is_traced:  # a loop in Python takes no tracer
        raise TypeError(_CLOSED_OVER)
    if program.tracers:  # a derivative through a closure would be a silent 0
        refusing_derivatives(_CLOSED_OVER)(program.tracers)
    return program
