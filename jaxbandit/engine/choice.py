"""Which engine runs a job."""

import dataclasses
import os

from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.engine import machine, self_test, streaks
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.drivers.base import LARGE_STATE
from jaxbandit.engine.drivers.fused import FusedDriver
from jaxbandit.engine.drivers.scan import BLOCK_ROUNDS, scan_driver
from jaxbandit.engine.execute import try_out
from jaxbandit.engine.plan import Plan, plan_for, usable_cores
from jaxbandit.engine.tasks.base import Task
from jaxbandit.engine.tracing import footprint

ENGINES = ("auto", "scan", "fused")
ENGINE_VARIABLE = "JAXBANDIT_ENGINE"

# On a GPU a run is one thread of the kernel, so a round takes as long as its arms do in turn. XLA
# spreads them over the card. Its launches are taken to cost as much as this many arms, and its
# arithmetic this many times the kernel's. Both are estimates.
_LAUNCHES_IN_ARMS, _SCAN_OVER_FUSED = 100, 4
_TRIAL_ROUNDS = 512
_FEW_RECORDS = 1000


def make_plan(task: Task, batch: Batch, times: Array) -> Plan:
    engine = batch.options.engine
    one_of("engine", engine, ENGINES)
    # Under a tracer, placement belongs to the caller's computation.
    devices = machine.devices()[: 1 if batch.is_traced else None]
    reason = "requested"
    if engine == "auto":
        engine = os.environ.get(ENGINE_VARIABLE, "").strip().lower() or "auto"
        one_of(ENGINE_VARIABLE, engine, ENGINES)
        reason = "it is usually faster" if engine == "auto" else f"{ENGINE_VARIABLE} asks for it"
    if engine != "scan":
        found = _fused_plan(task, batch, times, devices, by_choice=engine == "auto")
        if isinstance(found, Plan):
            return found._replace(reason=reason)
        if engine == "fused":
            raise ValueError(f'{found}. Use engine="scan"')
        reason = found
    driver = scan_driver(devices[0])
    if task.observe is not None and len(times) * BLOCK_ROUNDS <= times[-1]:
        # Inside an XLA loop it would be evaluated in every round.
        driver = dataclasses.replace(driver, records_inside=False)
    plan = plan_for(task, driver, batch, times, devices)
    lane, records = footprint(plan.shapes), max(len(times), getattr(task, "traced_rounds", 0))
    if records > _FEW_RECORDS and lane.state_bytes - lane.result_bytes > LARGE_STATE:
        # Each record between two loops would copy the state.
        plan = plan_for(
            task, dataclasses.replace(driver, records_inside=True), batch, times, devices
        )
    return plan._replace(reason=reason)


def _fused_plan(
    task: Task, batch: Batch, times: Array, devices: tuple, by_choice: bool
) -> Plan | str:
    """The plan, or the reason against it."""
    device, target = devices[0], machine.kernel_target(devices[0])
    reason = (self_test.reason_to_distrust if by_choice else self_test.obstacle_on)(device)
    if reason or target is None:
        return str(reason)
    # A concrete call gives each core pieces of its own.
    threads = usable_cores(devices) if batch.is_traced else 1
    driver = (self_test.cautious_driver if by_choice else FusedDriver)(target, threads=threads)
    gains = task.gains_from_streaks(batch.policy, batch.horizon)
    # Without streaks the kernel is smaller. Between kernels, `observe` may use anything.
    for with_streaks, inside in ((gains, True), (False, True), (False, task.observe is None)):
        driver = dataclasses.replace(driver, streaks=with_streaks, records_inside=inside)
        plan = plan_for(task, driver, batch, times, devices)
        if plan.findings.obstacle is None:
            break
    else:
        return str(plan.findings.obstacle)
    if by_choice and target == "cuda" and (reason := _leaves_the_card_idle(plan, batch)):
        return reason
    if driver.on_failure and batch.is_traced:
        # The caller's computation cannot go back to `scan`, so the kernel is tested before it.
        if plan.findings.tracers:
            return "a function closes over a traced value, so the kernel cannot take its self-test"
        opening = max(batch.arms, streaks.FIRST_ROUND * driver.streaks)
        try_out(plan, batch, times, opening + _TRIAL_ROUNDS)
    return plan


def _leaves_the_card_idle(plan: Plan, batch: Batch) -> str | None:
    from jaxbandit import fused

    arms, runs = batch.arms, -(-batch.lanes // len(plan.devices))
    if arms <= _LAUNCHES_IN_ARMS:
        return None
    kernel = next(fused.kernels_in(plan.findings.jaxpr))
    try:
        capacity = kernel.capacity(plan.devices[0].local_hardware_id)
    except Exception as error:
        self_test.note_failure(error)
        raise
    if arms <= _LAUNCHES_IN_ARMS + _SCAN_OVER_FUSED * arms * runs / capacity.runs:
        return None
    return (
        f"{runs} runs of {arms} arms would leave the GPU idle: at {capacity.registers} registers "
        f"each, it holds {capacity.runs} runs of the kernel at once"
    )
