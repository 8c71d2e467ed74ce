"""The sum of many draws from data, at a cost that grows with neither their number nor the data.

An arm of few values draws how often each comes, which is exact. In any other, the draws that fall
in the two far tails are made one by one, and the tails are cut to hold `_EXTREMES` of them on
average. Each half of what lies between is replaced by two values with the same first three moments.
So no replaced draw is large beside the sum's noise, however heavy the tails, and the sum keeps its
mean, its variance and its skewness. Up to `_EXTREMES` draws, all are in the tails.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import (
    COUNT,
    AnyArray,
    as_float,
    at_arm,
    choose_tree,
    entry,
    is_traced,
    last_not_above,
    namespace,
)
from jaxbandit.core.records import Record, parameters, per_arm, static
from jaxbandit.families.base import broadcast_fields, one_arm
from jaxbandit.random.samplers import split_count
from jaxbandit.random.streams import RawKey, bits_at, random_bits, to_raw_key, to_uniform

FEW_VALUES = _EXTREMES = 32
# Only data that are not numbers could ask for more, and the loop must still end.
_MOST_EXTREMES = 8 * _EXTREMES


class Support(NamedTuple):
    """The values that arms can draw, end to end. An arm is its index in `means.ravel()`."""

    values: AnyArray  # [N]; an arm may have one several times
    probabilities: AnyArray  # [N]; some may be 0
    arm: AnyArray  # [N]: whose each entry is
    source: AnyArray  # [*batch, K]: whose entries each arm reads; copies in a batch share them

    def by_arm(self, ufunc: str, x: AnyArray) -> AnyArray:
        """Combine `x`, [N], within each arm, by "add" or "maximum" from 0: [*batch, K]."""
        if is_traced(self, x):
            # In interleaved parts, since one long sum would drift in float32.
            parts, combine = max(len(x) // (16 * self.source.size), 1), getattr(jnp, ufunc)
            parts = min(parts, math.isqrt(len(x)))
            places = np.arange(len(x)) % parts, self.arm
            found = combine.at(
                jnp.zeros((parts, self.source.size), x.dtype), places, x, inplace=False
            )
            return combine.reduce(found, axis=0)[self.source]
        found = np.zeros(self.source.size, x.dtype)
        getattr(np, ufunc).at(found, self.arm, x)
        return found[self.source]

    def offsets(self, centres: AnyArray) -> AnyArray:
        """Of each value that can be drawn from its arm's centre, and else 0: [N]."""
        xp = namespace(self, centres)
        return xp.where(self.probabilities > 0, self.values - xp.ravel(centres)[self.arm], 0)

    def spread(self, means: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Each arm's variance, and how far it reaches below its mean and above."""
        offsets = self.offsets(means)
        variance = self.by_arm("add", self.probabilities * offsets**2)
        return variance, self.by_arm("maximum", -offsets), self.by_arm("maximum", offsets)


class _Outcome(NamedTuple):
    value: Array
    weight: Array
    later: Array  # the weight of those after it


class SumTables(Record):
    """Each arm's entries in rising order, from `first` on, and before any that it never draws."""

    first: int = per_arm()
    size: int = per_arm()
    distinct: int = per_arm()
    median: Array = per_arm()
    variance: Array = per_arm()
    below: Array = per_arm()
    above: Array = per_arm()
    # The mean of the draws less the arm's `means`, since a histogram's weights are rounded.
    drift: Array = per_arm()
    values: Array = parameters()
    # At the first entry of each value: its whole probability, and the place of the next value.
    weights: Array = parameters()
    following: Array = parameters()
    # [2N]: the level at which each entry starts, and then that less 1, so both tails keep digits.
    edges: Array = parameters()
    # Up to there from the median, the integrals of the distance from it, in `below + above`, to the
    # powers 1 to 3. None if no arm can have many values.
    moments: Any = parameters()
    # The number of a histogram's values. None if an arm's entries are equally likely.
    width: int | None = static()

    @classmethod
    def of(cls, law: Support, means: AnyArray, first: AnyArray, width: int | None) -> "SumTables":
        """`first` is the place of each arm's first entry in the `law`."""
        xp = namespace(law, means, first)
        first, size = xp.asarray(first), len(law.arm)
        starts = xp.ravel(first)[law.arm]
        segment = xp.where(np.arange(size) < starts, -1, starts)  # which is already in order
        values, weights = (xp.asarray(x, float) for x in law[:2])
        order = xp.lexsort((values, weights == 0, segment))
        weights = weights / xp.ravel(law.by_arm("add", weights))[law.arm]
        values, weights = values[order], weights[order]
        law = law._replace(values=values, probabilities=weights)

        def counted(where: AnyArray) -> AnyArray:
            return law.by_arm("add", (where & (weights > 0)).astype(COUNT))

        is_new = xp.append(True, (values[1:] != values[:-1]) | (segment[1:] != segment[:-1]))
        ranks, before = xp.cumsum(is_new), _sums_before(weights, segment)
        median = values[first + counted(before < 0.5) - 1]
        variance, below, above = law.spread(means)
        moments = None
        if (width or size) > FEW_VALUES:
            unit = xp.ravel(below + above)[law.arm]
            offsets = law.offsets(median) / xp.where(unit > 0, unit, 1)
            terms = xp.stack([weights * abs(offsets) ** power for power in (1, 2, 3)])
            upper, lower = terms * (offsets > 0), terms * (offsets < 0)
            moments = tuple(_sums_before(upper, segment) - _sums_from(lower, segment))
        fields: dict[str, Any] = {
            "size": counted(weights > 0),
            "distinct": counted(is_new),
            "median": median,
            "variance": variance,
            "below": below,
            "above": above,
            "drift": law.by_arm("add", weights * law.offsets(means)),
            "weights": _sums_from(weights, ranks),
            "following": xp.searchsorted(ranks, ranks, side="right").astype(COUNT),
            "edges": xp.concatenate([before, -_sums_from(weights, segment)]),
        }
        return cls(first=first, values=values, moments=moments, width=width, **fields)  # type: ignore[arg-type]

    @jax.jit
    def sums(self, key: Array, counts: Array) -> Array:
        """One for each of the `counts`, to whose shape the arms broadcast."""
        if not counts.shape:
            return self._sum(to_raw_key(key), counts)
        tables = broadcast_fields(self, counts.shape[:-1], counts.shape[-1])

        def one(place: Array, key: RawKey, count: Array) -> Array:
            return one_arm(tables, place, lambda x, at: x.ravel()[at])._sum(key, count)  # type: ignore[type-var]

        keys = random_bits(key, (counts.size,))
        return jax.vmap(one)(jnp.arange(counts.size), keys, counts.ravel()).reshape(counts.shape)

    def _sum(self, key: RawKey, count: Array) -> Array:
        """Outcomes take their shares in turn. What is left is the last value's, or the tails'."""
        is_few, outcomes = self.distinct <= FEW_VALUES, jnp.asarray(self.distinct - 1)
        if self.moments is not None:
            tail = _EXTREMES / 2 / jnp.maximum(as_float(count), _EXTREMES)
            middle = self._middle(tail)
            outcomes = jnp.where(is_few, outcomes, len(middle.value) * (count > _EXTREMES))

        def take(loop: tuple) -> tuple:
            number, place, left, total = loop
            following = entry(self.following, place)
            later = -entry(self.edges, len(self.values) + following)
            outcome = _Outcome(entry(self.values, place), entry(self.weights, place), later)
            if self.moments is not None:
                outcome = choose_tree(
                    is_few, outcome, _Outcome(*(at_arm(x, number) for x in middle))
                )
            taken, left = split_count(bits_at(key, number), left, outcome.weight, outcome.later)
            return number + 1, following, left, total + as_float(taken) * outcome.value

        start = COUNT(0), jnp.asarray(self.first), count, as_float(0)
        _, place, left, total = jax.lax.while_loop(
            lambda x: (x[0] < outcomes) & (x[2] > 0), take, start
        )
        last = as_float(left) * entry(self.values, place)
        if self.moments is None:
            return total + last
        extremes = jnp.where(is_few, 0, jnp.minimum(left, _MOST_EXTREMES)).astype(COUNT)

        def add_extreme(number: Array, total: Array) -> Array:
            bits, side = bits_at(key, number, draw=1)
            return total + entry(self.values, self._place(tail * to_uniform(bits), side & 1 == 1))

        return jax.lax.fori_loop(
            COUNT(0), extremes, add_extreme, total + jnp.where(is_few, last, 0)
        )

    def _place(self, tail: Array, is_upper: Any) -> Array:
        """Of the quantile that has `tail` above it, or below."""
        if self.width is None:
            rank = (tail * as_float(self.size)).astype(COUNT)
            return self.first + jnp.where(is_upper, self.size - 1 - rank, rank)
        shift, edge = COUNT(len(self.values)) * is_upper, jnp.where(is_upper, -tail, tail)
        return last_not_above(self.edges, self.first + shift, self.width, edge) - shift

    def _middle(self, tail: Array) -> _Outcome:
        """The four values that stand for all but a `tail` at each end."""
        unit, mass = self.below + self.above, 0.5 - tail
        values, weights = [], list[Array]()
        for is_upper, sign in ((False, -1), (True, 1)):
            place = self._place(tail, is_upper)
            reach = abs(entry(self.values, place) - self.median) / jnp.where(unit > 0, unit, 1)
            part = -sign * tail - entry(self.edges, place + is_upper * len(self.values))
            moments = (
                sign * (entry(table, place) + part * reach**power) / jnp.where(mass > 0, mass, 1)
                for power, table in enumerate(self.moments, 1)
            )
            for distance, chance in _two_points(*moments, reach=reach):
                values.append(self.median + sign * unit * distance)
                weights.append(mass * chance)
        later = [sum(weights[number + 1 :], 2 * tail) for number in range(len(weights))]
        return _Outcome(*map(jnp.stack, (values, weights, later)))


def _two_points(mean: Array, second: Array, third: Array, *, reach: Array) -> list[tuple]:
    """Gauss's quadrature: two values and their chances, with these moments of a law on [0, reach].

    The mean and the variance hold for any `rise`, so a clip keeps rounding from leaving the range.
    """
    variance = second - mean * mean
    varies = (variance > 0) & (mean > 0)
    variance = jnp.where(varies, variance, 1)
    half = (third - mean * (3 * variance + mean * mean)) / (2 * variance)
    rise = jnp.minimum(half + jnp.sqrt(half * half + variance), reach - mean)
    rise = jnp.maximum(rise, variance / jnp.where(varies, mean, 1))
    fall = jnp.where(varies, variance / rise, 0)
    return [(mean - fall, rise / (rise + fall)), (mean + rise, fall / (rise + fall))]


def _sums_before(terms: AnyArray, segment: AnyArray) -> AnyArray:
    """Of the earlier terms in each one's segment. One running sum would lose a small segment's."""
    xp = namespace(terms, segment)

    def earlier(x: AnyArray, shift: int) -> AnyArray:
        kept = xp.where(segment[shift:] == segment[:-shift], x[..., :-shift], 0)
        return xp.concatenate([xp.zeros_like(x[..., :shift]), kept], -1)

    sums = earlier(terms, 1)
    for power in range(math.ceil(math.log2(len(segment)))):
        sums = sums + earlier(sums, 2**power)
    return sums


def _sums_from(terms: AnyArray, segment: AnyArray) -> AnyArray:
    return terms + _sums_before(terms[..., ::-1], segment[::-1])[..., ::-1]
