"""How likely an arm's empirical mean is to pass those of the arms that are better."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import namespace
from jaxbandit.core.records import is_built_in
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, per_instance
from jaxbandit.families.builtin import Bernoulli, Exponential, Gaussian, Poisson

# Of a score that no rewards can reach. Unlike infinity, it may be multiplied by 0.
IMPOSSIBLE = 100.0


class Side(NamedTuple):
    """Bernstein's inequality: a reward is x past its mean with chance ≤ exp(−x²/2(v + cx))."""

    variance: Array  # v; infinite if nothing is known
    scale: Array  # c
    reach: Array  # the furthest that it can be

    def averaged(self, pulls: Array) -> "Side":
        return Side(self.variance / pulls, self.scale / pulls, self.reach)

    def score(self, distance: Array) -> Array:
        """The Gaussian's standard score that is as unlikely."""
        xp = namespace(self, distance)
        score = distance / xp.sqrt(self.variance + self.scale * distance)
        score = xp.where(distance > self.reach, IMPOSSIBLE, xp.minimum(score, IMPOSSIBLE))
        return xp.where(distance > 0, score, 0)


class Arms(NamedTuple):
    """From the best to the worst: [*batch, 1, K], which leaves an axis for numbers of pulls."""

    means: Array
    gaps: Array
    below: Side
    above: Side
    # The best arm's standard deviation. For a user's family, a scale that is surely too small.
    noise: Array

    def overtaking(self, margin: Array, pulls: Array, others_pulls: Array) -> Array:
        """The score of each arm's leading by `margin`. It must lead the best arm, and so too the
        average of all that are better.
        """
        xp = namespace(self, margin, pulls, others_pulls)
        better = np.maximum(np.arange(self.gaps.shape[-1]), 1)

        def mean(x: Array) -> Array:
            return (
                xp.cumsum(xp.concatenate([xp.zeros_like(x[..., :1]), x[..., :-1]], -1), -1) / better
            )

        def against(rival: Side, gap: Array) -> Array:
            own, rival = self.above.averaged(pulls), rival.averaged(others_pulls)
            scale = xp.maximum(own.scale, rival.scale)
            return Side(own.variance + rival.variance, scale, own.reach + rival.reach).score(
                gap + margin
            )

        variance, scale, reach = self.below
        best = Side(variance[..., :1], scale[..., :1], reach[..., :1])
        average = Side(mean(variance), scale.max(-1, keepdims=True), mean(reach)).averaged(better)
        return xp.maximum(against(best, self.gaps), against(average, self.gaps - mean(self.gaps)))


def chance_of(score: Array) -> Array:
    """At least the Gaussian's tail, and within a third of it past a score of 1.5."""
    xp = namespace(score)
    return xp.exp(-(score**2) / 2) / xp.maximum(2, math.sqrt(2 * math.pi) * score)


def ranked_arms(family: Family, by_arm: Array) -> Arms:
    """`by_arm` are its gaps."""
    xp = namespace(family, by_arm)
    order = xp.argsort(by_arm, -1)

    def ranked(x: Array) -> Array:
        return xp.take_along_axis(xp.broadcast_to(x, order.shape), order, -1)[..., None, :]

    sides = _sides(family)
    below, above = (Side(*map(ranked, side)) for side in sides or _declared_sides(family))
    by_arm = ranked(by_arm)
    noise = xp.sqrt(below.variance[..., :1]) if sides else by_arm[..., -1:] / 20
    return Arms(ranked(family.means), by_arm, below, above, noise)


def constant_arms(family: Family) -> np.ndarray:
    """For each of these concrete arms, whether its rewards are known to be all equal."""
    sides, means = _sides(jax.device_get(family)), np.asarray(family.means)
    return (np.inf if sides is None else sides[0].variance ** 0.5) <= np.spacing(abs(means))


def _sides(family: Any) -> tuple[Side, Side] | None:
    """Below the mean and above it; None for a user's family."""
    means, kind = family.means, type(family)
    if kind is Gaussian:
        return (Side(family.sigma**2, 0.0, np.inf),) * 2
    if kind is Bernoulli:
        return _bounded(family.variance(means), means, 1 - means)
    if kind in (Poisson, Exponential):
        variance = family.variance(means)
        return Side(variance, 0.0, means), Side(
            variance, 1 / 3 if kind is Poisson else means, np.inf
        )
    if kind is Empirical and family.values.ndim == 1:  # an outer vmap may have added axes
        return _bounded(*_spread_of_data(family))
    return None


def _declared_sides(family: Family) -> tuple[Side, Side]:
    """From a user's sub-Gaussian scale and range, which are written for one instance."""

    def declared(one: Family) -> list[Array]:
        (low, high), scale = one.reward_range, np.inf if one.scale is None else one.scale
        return jnp.broadcast_arrays(jnp.square(scale), one.means - low, high - one.means)

    found = per_instance(declared, family)
    variance, below, above = map(namespace(found).asarray, found)
    return Side(variance, 0.0, below), Side(variance, 0.0, above)


def squared_scales(family: Any) -> Array:
    """Of each arm, or of all. It is infinite for arms that have no sub-Gaussian scale."""
    if family.means is not None and not is_built_in(family):
        return _declared_sides(family)[0].variance
    return np.inf if family.scale is None else family.scale**2


def _bounded(variance: Array, below: Array, above: Array) -> tuple[Side, Side]:
    xp = namespace(variance)
    below, above = (xp.where(variance > 0, reach, 0) for reach in (below, above))
    return Side(variance, below / 3, below), Side(variance, above / 3, above)


def _spread_of_data(data: Any) -> tuple[Array, Array, Array]:
    """Each arm's variance, and how far its values reach below and above its mean."""
    xp, first = namespace(data), data.first.ravel()
    order = xp.argsort(first)

    def arm_at(places: Array) -> Array:
        """One of the arms that share this place in the data."""
        return order[xp.searchsorted(first[order], places, side="right") - 1]

    places = np.arange(len(data.values) if data.cutoffs is None else data.cutoffs.size)
    arm = arm_at(places)
    if data.cutoffs is None:
        size = data.size.ravel()[arm]
        weights = 1 / size
    else:
        size = len(data.values)
        weights = xp.diff(data.cutoffs / 2.0**32, append=1).ravel()
    weights = weights * (places >= first[arm]) * (places - first[arm] < size)
    offsets = (data.values[places % len(data.values)] - data.means.ravel()[arm]) * (weights > 0)

    def by_arm(combine: str, x: Array) -> Array:
        found = xp.zeros(len(first), x.dtype)
        if xp is np:
            getattr(np, combine).at(found, arm, x)
        else:
            found = getattr(xp, combine).at(found, arm, x, inplace=False)
        return found[arm_at(data.first)]

    return (
        by_arm("add", weights * offsets**2),
        by_arm("maximum", -offsets),
        by_arm("maximum", offsets),
    )
