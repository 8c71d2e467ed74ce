"""Kinf, the least divergence from a law on a range to one of another mean, and its root searches.

Lengths are of the order of 1, and are measured from the end that the mean moves towards. The values
lie at distances C, of mean M. The mean moves by a `step`, and then has M − step `left`. The nearest
law weights each value by 1/(y + C), for a pole y ≥ 0 beyond the end, and

    Kinf = max over y of E log((y + C)/(y + left)).

That is Honda and Takemura's (2010) dual, with λ = 1/(y + left). At y = 0, mass is added at the end.

The reciprocal of the step that a pole gives is concave in y, and linear for a law of two values. So
Newton's method on it rises to the root from any start. A rare value at the end would slow that, and
is solved for exactly. Every search takes a fixed number of steps.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype
from jaxbandit.families.kl import TINY, at_least, bernoulli_distance, phi, split_gap

# Past these, nothing is left of a length in either precision.
_MOST_SHRINKAGE, _MOST_SHARE = 40.0, 1e12


class Law(NamedTuple):
    """The `distances` of its values, [..., B], with their `weights`, which sum to 1."""

    weights: Array
    distances: Array

    @property
    def mean(self) -> Array:
        return (self.weights * self.distances).sum(-1)

    @property
    def variance(self) -> Array:
        return (self.weights * (self.distances - self.mean[..., None]) ** 2).sum(-1)

    def dual(self, pole: Array, step: Array, left: Array) -> Array:
        """Without its linear terms, which cancel. So a small step keeps its digits."""
        mean, pole = self.mean, at_least(pole, TINY**2)
        unit = 1 / at_least(pole + mean, TINY)
        excess = (self.distances - mean[..., None]) * unit[..., None]
        logs = jnp.log((pole[..., None] + self.distances) * unit[..., None])
        moved = step * unit + phi(-step * unit, jnp.log((pole + left) * unit))
        found = at_least(moved - (self.weights * phi(excess, logs)).sum(-1), 0)
        return jnp.where(step <= 0, 0, jnp.where(left <= 0, jnp.inf, found))

    def steps(self, usual: int) -> int:
        """Of a search. A finer grid has values nearer to the end, which take longer."""
        bins = self.weights.shape[-1]
        return usual + (bins > 32) + (bins > 512) + 2 * (float_dtype() == np.float64)


class _Parted(NamedTuple):
    """A law as its mass at the end, and the law of the rest."""

    at_end: Array
    rest: Array
    mean: Array
    squares: Array  # [..., B]: the terms of the rest's variance
    distances: Array

    @classmethod
    def of(cls, law: Law) -> "_Parted":
        is_end = law.distances < TINY
        weights = jnp.where(is_end, 0, law.weights)
        rest = at_least(weights.sum(-1), TINY)
        mean = at_least(law.mean / rest, TINY)
        squares = weights * (1 / rest)[..., None] * (law.distances - mean[..., None]) ** 2
        at_end = jnp.where(is_end, law.weights, 0).sum(-1)
        return cls(at_end, rest, mean, squares, jnp.where(is_end, 1, law.distances))

    def tangent(self, pole: Array) -> "_Tangent":
        """The one pass over the values that a step of Newton's method takes."""
        eps = float(np.finfo(float_dtype()).eps)
        # Further out the tangent is the asymptote, whose offset would be lost to rounding.
        pole = jnp.minimum(pole, self.mean * eps**-0.5)
        reach = pole + self.mean
        ratios = reach[..., None] / (pole[..., None] + self.distances)
        terms = self.squares * ratios
        first, second = terms.sum(-1), (terms * ratios).sum(-1)
        is_constant = second < TINY
        share = jnp.where(is_constant, 1, first / jnp.where(is_constant, 1, second))
        bend = first / reach / reach
        factor = share / at_least(1 - share * bend, eps)
        scale, offset = factor * first, factor * (1 + bend) * reach - pole
        return _Tangent(self, scale, jnp.maximum(offset, scale / self.mean))


class _Tangent(NamedTuple):
    """Near some pole y, the mean of the rest moves by `scale`/(y + `offset`)."""

    law: _Parted
    scale: Array
    offset: Array

    def pole(self, step: Array, left: Array) -> tuple[Array, Array]:
        """The pole that makes this step, and how fast it falls with the step's logarithm."""
        (at_end, rest, mean, *_), step = self.law, at_least(step, TINY)
        room = at_end * at_least(mean * self.offset - self.scale, 0)
        linear = step * self.offset - rest * self.scale - at_end * mean * left
        pole, slope = _positive_root(step, linear, room * left)
        return pole, (step * pole * (pole + self.offset + at_end * mean) + step * room) / slope


def best_pole(law: Law, step: Array, left: Array, steps: int) -> Array:
    start = jnp.zeros_like(law.mean + step + left)
    return _fixed_point(_pole_step, steps, (_Parted.of(law), step, left), start)


def _pole_step(given: tuple, pole: Array) -> Array:
    parted, step, left = given
    return parted.tangent(pole).pole(step, left)[0]


def divergence(law: Law, step: Array, left: Array) -> Array:
    """Kinf of a law on a grid."""
    return law.dual(best_pole(law, step, left, law.steps(3)), step, left)


def shrinkage(law: Law, distance: Array, level: Array) -> Array:
    """log(`distance`/left) at the step whose Kinf is `level` > 0. Kinf is convex in it."""
    distance, variance = at_least(distance, TINY), law.variance
    # Of the laws with this mean and variance, one of two values moves furthest (Bennett, 1962).
    near, far = (x / (variance + distance**2) for x in (variance, distance**2))
    start = jnp.clip(bernoulli_distance(near, far, level), TINY, _MOST_SHRINKAGE)
    given = law, _Parted.of(law), distance, jnp.minimum(level, 1e3)
    return _fixed_point(_shrinkage_step, law.steps(4), given, (start, 0 * start))[0]


def _shrinkage_step(given: tuple, search: tuple) -> tuple[Array, Array]:
    (law, parted, distance, level), (found, pole) = given, search

    def lengths(found: Array) -> tuple[Array, Array]:
        return -distance * jnp.expm1(-found), distance * jnp.exp(-found)

    tangent, (step, left) = parted.tangent(pole), lengths(found)
    pole = tangent.pole(step, left)[0]
    found -= (law.dual(pole, step, left) - level) * ((pole + left) / left)
    found = jnp.clip(found, TINY, _MOST_SHRINKAGE)
    return found, tangent.pole(*lengths(found))[0]


class _Pair(NamedTuple):
    laws: list[_Parted]
    width: Array  # of the part of the gap that either mean may cover
    least: list[Array]  # the step of each, if the other covers all of that
    spare: list[Array]  # what each has left, if it covers all of that
    ratio: Array

    def lengths(self, share: Array) -> list[tuple[Array, Array]]:
        """Each one's step and what it has left, if the first covers `share` times as much."""
        own = split_gap(self.width, share)
        return [(self.least[i] + own[i], self.spare[i] + own[1 - i]) for i in (0, 1)]


def pair_cost(
    law: Law, other: Law, distance: Array, other_distance: Array, gap: Array, ratio: Array
) -> tuple[Array, ...]:
    """The Kinf of two steps that add up to `gap`, where the first + `ratio` × the second is least.

    There the first's λ is `ratio` times the second's (Agrawal, Juneja and Glynn, 2020).
    """
    laws, distances, gap = (law, other), (distance, other_distance), at_least(gap, 0)
    # With a tolerance, one mean must cover what the other has no room for.
    least = [at_least(gap - x, 0) for x in distances[::-1]]
    spare = [at_least(x - gap, 0) for x in distances]
    pair = _Pair([*map(_Parted.of, laws)], at_least(gap - sum(least), 0), least, spare, ratio)
    first, second = (each.variance + gap * x / 4 + TINY for each, x in zip(laws, distances))
    share = jnp.clip(ratio * first / second, 1 / _MOST_SHARE, _MOST_SHARE)
    share, *poles = _fixed_point(_pair_step, law.steps(5), pair, (share, 0 * share, 0 * share))
    return tuple(each.dual(pole, *x) for each, pole, x in zip(laws, poles, pair.lengths(share)))


def _pair_step(pair: _Pair, search: tuple) -> tuple:
    """Fit each 1/λ by a + b/(its part of the width), as is exact for Gaussian arms, and solve."""
    share, *poles = search
    tangents = [law.tangent(pole) for law, pole in zip(pair.laws, poles)]

    def fit(tangent: _Tangent, lengths: tuple, part: Array, weight: Array) -> tuple[Array, Array]:
        (step, left), (pole, fall), own = lengths, tangent.pole(*lengths), part * pair.width
        return weight * (pole + left), weight * (own + fall * (own / at_least(step, TINY)))

    parts, weights = (split_gap(jnp.ones_like(share), x) for x in (share, pair.ratio))
    (first, falls), (second, rises) = map(fit, tangents, pair.lengths(share), parts, weights)
    unit = 1 / at_least(first + second, TINY)
    linear = (second - first + falls * parts[1] - rises * parts[0]) * unit
    square, constant = at_least(rises * parts[1] * unit, TINY), falls * parts[0] * unit
    share = jnp.clip(_positive_root(square, linear, constant)[0], 1 / _MOST_SHARE, _MOST_SHARE)
    return share, *(x.pole(*lengths)[0] for x, lengths in zip(tangents, pair.lengths(share)))


def _positive_root(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """Of a x² + b x = c, for a > 0 and c ≥ 0, and the slope there."""
    slope = jnp.sqrt(at_least(b * b + 4 * a * c, TINY**2))
    return jnp.where(b > 0, 2 * c, slope - b) / jnp.where(b > 0, slope + b, 2 * a), slope


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fixed_point(step: Callable, steps: int, given: Any, start: Any) -> Any:
    return jax.lax.fori_loop(0, steps, lambda _, search: step(given, search), start)


@_fixed_point.defjvp
def _fixed_point_jvp(step: Callable, steps: int, primals: tuple, tangents: tuple) -> tuple:
    """At its root, a step of Newton's method has no slope in where it starts."""
    found = _fixed_point(step, steps, *primals)
    return found, jax.jvp(lambda given: step(given, found), primals[:1], tangents[:1])[1]
