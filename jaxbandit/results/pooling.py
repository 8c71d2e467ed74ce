"""Instances as one sample: their runs lie end to end along the axis of runs."""

import dataclasses
import math
from typing import Any

import numpy as np
from jax import Array

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import MAX_COUNT, is_traced, namespace
from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.core.lanes import map_own

_BY_INSTANCE = ("problem", "_last_arms", "_fine_gaps", "question", "_lock_in")
_BY_CALL = ("times", "delta", "budget", "tolerance", "_origin")
_SHARED_NOISE = (
    "the pooled instances share their noise, so their spread gives no error, and the standard "
    "errors are NaN: simulate without common_noise, and keep a policy's own batch axes out of the "
    "pool with axis="
)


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
        if not is_traced(origin) and shares_noise(changes["_origin"].streams):
            warn(ResultWarning(_SHARED_NOISE, "pooled"))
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


def shares_noise(streams: Array) -> Array:
    """`streams` is [*batch, instances, words]. If any instances share, the first is among them."""
    streams = namespace(streams).asarray(streams)
    return (streams[..., 1:, :] == streams[..., :1, :]).all(-1).any()
