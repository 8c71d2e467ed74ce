"""How far rewards can stray from their mean, on one side of it.

Each bound is Chernoff's, so by Doob's inequality it holds for all partial sums at once.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import AnyArray, as_float, float_dtype, namespace
from jaxbandit.families.kl import bisected_bound

# A z-score that no rewards can reach. Unlike infinity, it may be multiplied by 0.
_IMPOSSIBLE = 100.0
# Past this variance, in squared jumps, Bennett's bound is Bernstein's to 0.2%, and would cancel.
_MANY_JUMPS = 1e3


class Tail(NamedTuple):
    """Bernstein's inequality: a reward is x past its mean with probability ≤ exp(−x²/2(v + cx))."""

    variance: Any  # v; infinite if nothing is known
    scale: Any  # c
    reach: Any  # the furthest that it can be

    def averaged(self, pulls: AnyArray | float) -> "Tail":
        return Tail(self.variance / pulls, self.scale / pulls, self.reach)

    def z_score(self, distance: AnyArray) -> AnyArray:
        """The z at which a standard Gaussian's tail has the same bound."""
        xp = namespace(self, distance)
        z = distance / xp.sqrt(self.variance + self.scale * distance)
        z = xp.where(distance > self.reach, _IMPOSSIBLE, xp.minimum(z, _IMPOSSIBLE))
        return xp.where(distance > 0, z, 0)

    def deviation(self, count: Array, level: ArrayLike) -> Array:
        """What no partial sum of `count` rewards passes, but with a chance of exp(−`level`)."""
        bound, furthest = self._bound(count * self.variance, level), count * self.reach
        return jnp.where(furthest < bound, furthest, bound)

    def _bound(self, variance: Array, level: ArrayLike) -> Array:
        skew = self.scale * level
        return skew + jnp.sqrt(skew * skew + 2 * level * variance)


class BennettTail(Tail):
    """Of rewards that are at most 3c past their mean, or are made of such jumps (Bennett, 1962)."""

    def _bound(self, variance: Array, level: ArrayLike) -> Array:
        """A Newton step from Bernstein's bound. The exponent is convex, so it stays a bound."""
        start, jump = super()._bound(variance, level), 3 * self.scale
        better = (start + level * jump) / jnp.log1p(start * jump / variance) - variance / jump
        return jnp.where(variance < _MANY_JUMPS * jump * jump, better, start)


def bounded_tail(variance: AnyArray, reach: AnyArray) -> Tail:
    reach = namespace(variance, reach).where(variance > 0, reach, 0)
    return BennettTail(variance, reach / 3, reach)


class _Reversed(NamedTuple):
    family: Any

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.family.reward_range

    def kl(self, p: Array, q: Array) -> Array:
        return self.family.kl(q, p)


def chernoff_deviation(family: Any, count: Array, level: ArrayLike, upper: bool) -> Array:
    """`Tail.deviation` from a divergence: the n x at which n d(mean ± x, mean) is `level`.

    A textbook formula for d cancels near 0. There it is taken as half the parabola through a point
    further out, which is below it for any variance that is concave in the mean.
    """
    means, wanted = as_float(family.means), level / jnp.maximum(count, 1)
    least = float(np.finfo(float_dtype()).eps) ** (1 / 3)
    end = bisected_bound(_Reversed(family), means, jnp.maximum(wanted, least), upper)
    found = family.kl(end, means)
    return count * abs(end - means) * jnp.where(found > 2 * wanted, jnp.sqrt(2 * wanted / found), 1)
