"""A task's three compiled calls, on one device or split by lanes over several."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxbandit.core.lanes import separated
from jaxbandit.engine.round import Lane
from jaxbandit.engine.tasks.base import Task


class CompiledTask(NamedTuple):
    start: Any  # (piece, times) -> (state, lanes)
    advance: Any  # (state, lanes, times, rounds) -> (state, progress)
    finish: Any  # (state, lanes, times) -> results


@functools.lru_cache(maxsize=256)
def compiled_task(task: Task, devices: tuple) -> CompiledTask:
    def begin(lanes: Lane, times: Array) -> tuple:
        return task.start(lanes, times), separated(lanes)[0]

    compiled = jax.jit(_split(begin, devices, 1))

    def start(piece: Lane, times: Array) -> tuple:
        # As results of the call, the shared arrays would be copied.
        (state, own), (_, shared, joined) = compiled(piece, times), separated(piece)
        return state, joined(own, shared)

    advance, finish = (jax.jit(_split(call, devices, 2)) for call in (task.advance, task.finish))
    return CompiledTask(start, advance, finish)


def _split(function: Callable, devices: tuple, by_lane: int) -> Callable:
    """The lanes of the first `by_lane` arguments are divided among the devices."""
    if len(devices) < 2:
        return function

    def on_all(*arguments: Any) -> Any:
        own, shared, joined = separated(arguments[:by_lane])
        return jax.shard_map(
            lambda own, shared, rest: function(*joined(own, shared), *rest),
            mesh=Mesh(np.array(devices), ("lanes",)),
            in_specs=(PartitionSpec("lanes"), PartitionSpec(), PartitionSpec()),
            out_specs=PartitionSpec("lanes"),
            check_vma=False,
        )(own, shared, arguments[by_lane:])

    return on_all
