"""The size of a job's pieces under a given driver."""

import dataclasses
import math
from typing import Any, NamedTuple

from jax import Array

from jaxbandit.core.arrays import MAX_COUNT
from jaxbandit.engine import machine
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.drivers.base import LARGE_STATE, Driver
from jaxbandit.engine.guards import check_closed_over
from jaxbandit.engine.tasks.base import Task
from jaxbandit.engine.tracing import Findings, Footprint, Shapes, findings, footprint, shapes_of


class Plan(NamedTuple):
    task: Task
    shapes: Shapes  # of a piece
    devices: tuple
    workers: int  # pieces in flight
    findings: Findings
    reason: str = "requested"  # for this driver

    @property
    def size(self) -> int:
        """The lanes in a piece."""
        return self.shapes.size

    def report(self) -> dict[str, Any]:
        """What a result says of how it was run."""
        name = self.task.driver.name
        return {"engine": name, "engine_reason": self.reason, "devices": len(self.devices)}


def usable_cores(devices: tuple) -> int:
    return machine.cores() if devices[0].platform == "cpu" and len(devices) == 1 else 1


def plan_for(task: Task, driver: Driver, batch: Batch, times: Array, devices: tuple) -> Plan:
    if batch.lanes > MAX_COUNT // 2:
        raise ValueError(f"{batch.lanes} runs in one call are past the limit of {MAX_COUNT // 2}")
    task, on_cpu = dataclasses.replace(task, driver=driver), devices[0].platform == "cpu"
    workers = 1 if batch.is_traced else usable_cores(devices)
    budget = 2**26 if on_cpu else machine.free_bytes(devices[0]) // 8

    group = math.lcm(driver.lane_group(batch.arms), task.lanes_together)

    def sized(most: int, group: int) -> tuple[Shapes, Footprint]:
        size = _piece_size(batch.lanes, most * len(devices), workers, group * len(devices))
        shapes = shapes_of(task, devices, batch.piece(0, 1), size, times)
        return shapes, footprint(shapes)

    shapes, lane = sized(
        driver.piece_lanes(batch.arms, task.lanes_end_together) if on_cpu else 2**20, group
    )
    machine.require_memory(lane.result_bytes * batch.lanes, "the result")
    machine.require_memory(lane.state_bytes * task.lanes_together, "a run in progress")
    if lane.state_bytes > LARGE_STATE:
        # No lanes just to fill a vector. A worker holds a few copies of its piece.
        fitting = machine.host_bytes() // (16 * workers * lane.state_bytes)
        wanted = math.ceil(batch.lanes / (workers * len(devices)))
        group = math.lcm(max(min(group, fitting, wanted), 1), task.lanes_together)
    if shapes.size * lane.state_bytes > budget * len(devices) or lane.state_bytes > LARGE_STATE:
        shapes, _ = sized(min(budget // lane.state_bytes, shapes.size // len(devices)), group)
    found = findings(shapes)
    check_closed_over(found.tracers, batch.is_traced)
    return Plan(task, shapes, devices, workers, found)


def _piece_size(lanes: int, most: int, workers: int, group: int) -> int:
    """Equal pieces, as many for each worker."""
    pieces = math.ceil(lanes / (max(most, group) * workers)) * workers
    return math.ceil(lanes / (pieces * group)) * group
