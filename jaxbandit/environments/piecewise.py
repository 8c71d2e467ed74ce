"""Arms that change at given rounds."""

import dataclasses
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, count_array, flag
from jaxbandit.core.arrays import COUNT, as_float, last_not_above
from jaxbandit.core.records import map_fields, numeric_fields, parameters
from jaxbandit.environments.base import Environment
from jaxbandit.families.base import Family, broadcast_fields, checked_problem


class Piecewise(Environment):
    """Arms that follow one segment after another.

    Args:
        segments: a batch of problems, whose last batch axis is the segments.
        starts: the first round of each segment, from 0. The last goes on for good.
        interpolate: move linearly from each start to the next, in place of jumping.
        period: take the round modulo this.

    >>> switch = jb.Piecewise(jb.Bernoulli([[0.5, 0.25], [0.25, 0.75]]), starts=[0, 3000])
    >>> switch.at(3000).means.tolist()
    [0.25, 0.75]
    """

    segments: Family = parameters()
    starts: Array = parameters()
    interpolate: bool = False
    period: int | None = None
    # Runs hold their instance's place in `segments`, which is therefore stored once.
    place: int = dataclasses.field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        flag("interpolate", self.interpolate)
        segments, starts = checked_problem(self.segments), count_array("starts", self.starts)
        if starts.ndim != 1 or not starts.size:
            raise ValueError(f"starts must be a list of rounds, got shape {starts.shape}")
        *batch, length = segments.batch_shape or (1,)
        if length != len(starts):
            raise ValueError(
                f"there are {len(starts)} starts but {length} segments: give one row of means "
                "for each start, as in Bernoulli([[0.5, 0.3], [0.2, 0.6]]) with starts=[0, 3000]"
            )
        if self.interpolate and any(x.dtype == COUNT for _, x, _ in numeric_fields(segments)):
            raise ValueError(f"there is no way to interpolate {type(segments).__name__} arms")
        vars(self).update(
            segments=broadcast_fields(segments, (*batch, length), segments.arms),
            starts=starts,
            place=np.arange(math.prod(batch)).reshape(batch),
        )

    def conditions(self) -> Iterator[Condition]:
        starts = self.starts
        yield starts[0] == 0, "the first of starts must be 0", starts[0]
        yield starts[1:] > starts[:-1], "each of starts must be above the one before", starts[1:]
        if self.period is not None:
            yield self.period > starts[-1], "period must be above the last start", self.period

    def at(self, t: Array) -> Family:
        if self.batch_shape:
            raise ValueError(f"at is for one instance, but this is a batch of {self.batch_shape}")
        t = jnp.asarray(t, COUNT) if self.period is None else jnp.asarray(t, COUNT) % self.period
        starts, length = jnp.asarray(self.starts), len(self.starts)
        segment = last_not_above(starts, jnp.asarray(0, COUNT), length, t)
        following = jnp.minimum(segment + 1, length - 1)
        start, end = (starts.at[i].get(mode="clip") for i in (segment, following))
        share = jnp.where(
            end > start, as_float(t - start) / as_float(jnp.maximum(end - start, 1)), 0
        )

        def field(_: str, table: Array, by_arm: bool) -> Array:
            rows = jnp.asarray(table).reshape(-1, *table.shape[table.ndim - by_arm :])
            now, later = (
                rows.at[self.place * length + i].get(mode="clip") for i in (segment, following)
            )
            return now + share * (later - now) if self.interpolate else now

        return map_fields(field, self.segments)

    def _outline(self) -> Family:
        return self.segments
