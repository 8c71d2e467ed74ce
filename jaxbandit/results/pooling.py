"""Instances as one sample: their runs lie end to end along the axis of runs."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import MAX_COUNT, Array, is_traced
from jaxbandit.core.cautions import ResultWarning, warn
from jaxbandit.core.lanes import map_own

_BY_INSTANCE = ("problem", "_last_arms", "question", "_lock_in")
_BY_CALL = ("times", "delta", "budget", "tolerance", "_origin")


def pooled(result: Any, axis: Any) -> Any:
    batch = result.batch_shape
    chosen = _checked_axes(axis, batch)
    if not chosen:
        return result
    kept = [place for place in range(len(batch)) if place not in chosen]
    shape = [batch[place] for place in kept]
    instances = math.prod(batch[place] for place in chosen) * result._instances

    def merged(x: Array, length: int, joins_next: bool) -> Array:
        x = x.transpose(*kept, *chosen, *range(len(batch), x.ndim))
        return x.reshape(*shape, length, *x.shape[len(batch) + joins_next :])

    def by_instance(x: Array) -> Array:
        return merged(x, instances, result.pooled)

    def by_run(x: Array) -> Array:
        return merged(x, instances * result.runs // result._instances, True)

    changes = {
        name: map_own(by_instance if name in _BY_INSTANCE else by_run, getattr(result, name))
        for field in dataclasses.fields(result)
        if (name := field.name) not in _BY_CALL and not field.metadata.get("static")
    }
    if (origin := result._origin) is not None:
        changes["_origin"] = origin._replace(streams=by_instance(origin.streams))
        _warn_of_shared_noise(changes["_origin"].streams)
    return dataclasses.replace(result, pooled=True, **changes)


def _checked_axes(axis: Any, batch: tuple[int, ...]) -> list[int]:
    if axis is None:
        return list(range(len(batch)))
    axes = [count("axis", x, -MAX_COUNT) for x in (axis if np.ndim(axis) else [axis])]
    if not all(-len(batch) <= x < len(batch) for x in axes):
        raise ValueError(f"axis {axis} is not among those of the batch, whose shape is {batch}")
    chosen = sorted({x % len(batch) for x in axes})
    if len(chosen) < len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return chosen


def _warn_of_shared_noise(streams: Array) -> None:
    """`streams` is [*batch, instances, words]."""
    if is_traced(streams):
        return
    sample = np.asarray(streams).reshape(-1, *streams.shape[-2:])[0]  # the others are alike
    if len(np.unique(sample, axis=0)) < len(sample):
        message = (
            "the pooled instances share their noise, so the standard errors, which take them as "
            "independent, may be too small: simulate without common_noise, and keep a policy's own "
            "batch axes out of the pool with axis="
        )
        warn(ResultWarning(message, "pooled"))
