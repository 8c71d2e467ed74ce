"""Families that a policy can assume of any arms, and that draw no rewards themselves."""

from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, finite
from jaxbandit.core.records import per_arm
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian
from jaxbandit.families.divergence import bernoulli_kl
from jaxbandit.families.precision import is_narrow
from jaxbandit.families.solvers import solved_by
from jaxbandit.families.solvers.builtin import BoundedSolvers


class Assumption(Family):
    def _check(self) -> None:
        if self.means is not None:
            raise self.refusal()
        super()._check()

    def refusal(self) -> TypeError:
        name = type(self).__name__
        return TypeError(
            f"{name} is not a problem, since it does not say how rewards are drawn: let a policy "
            f"assume it, as in Thompson(family={name}(...)), and play arms such as Gaussian(means) "
            "or Empirical(samples)"
        )


class Bounded(Assumption):
    """Assumes only that rewards lie between `low` and `high`.

    It rescales them to [0, 1] and uses the Bernoulli divergence, which is valid for any law there.
    Its scale is half the width.

    >>> import jaxbandit as jb
    >>> jb.KLUCB(family=jb.Bounded(0, 5))
    KLUCB(level='log', family=Bounded(low=0, high=5))
    """

    means: Array = per_arm(default=None, kw_only=True)
    low: float = 0.0
    high: float = 1.0

    @property
    def reward_range(self) -> tuple[Array, Array]:  # type: ignore[override]
        """`(low, high)`."""
        return self.low, self.high

    @property
    def scale(self) -> Array:
        return (self.high - self.low) / 2

    def conditions(self) -> Iterator[Condition]:
        yield from finite(low=self.low, high=self.high)
        yield self.low < self.high, "high must be above low", self.high

    def _is_blurred(self) -> bool:
        return is_narrow(self.low, self.high)

    @solved_by(BoundedSolvers)
    def kl(self, p: Array, q: Array) -> Array:
        return bernoulli_kl(self.to_unit(p), self.to_unit(q))

    def variance(self, mean: Array) -> Array:
        """The largest that an arm of this mean can have."""
        return (mean - self.low) * (self.high - mean)

    def to_unit(self, mean: Array) -> Array:
        """Rescaled to [0, 1], from which only rounding could take a mean."""
        return jnp.clip((mean - self.low) / (self.high - self.low), 0, 1)

    def from_unit(self, share: Array) -> Array:
        """The inverse of `to_unit`."""
        return self.low + (self.high - self.low) * share


class UnknownVariance(Assumption):
    """Assumes Gaussian rewards, and learns each arm's variance from them. It takes no arguments.

    It has neither a divergence nor a scale, so it is for policies that read `stats.variances`.

    >>> import jaxbandit as jb
    >>> jb.Thompson(family=jb.UnknownVariance())
    Thompson(family=UnknownVariance())
    """

    reads_variances = True
    range_is_unknown = True

    def kl(self, p: Array, q: Array) -> Array:
        raise TypeError(
            "UnknownVariance has no divergence between two means, which this use needs: assume a "
            "range with Bounded(low, high), or take a policy that learns the variance, such as "
            "Thompson(family=UnknownVariance())"
        )


def _refuse_sigma(family: Family) -> NoReturn:
    raise ValueError(
        "this decision needs the rewards' standard deviation, and Gaussian() does not state it: "
        "give it, as in Gaussian(sigma=30), or give their range with Bounded(low, high), or learn "
        "it with UnknownVariance()"
    )


class GaussianWithoutSigma(Gaussian):
    """What `Gaussian()` says of data. It serves any decision that does not read σ."""

    sigma: ClassVar[Any] = property(_refuse_sigma)  # type: ignore[misc]

    def conditions(self) -> Iterator[Condition]:
        return iter(())


def on_data(family: Family) -> Family:
    """No σ of 1 is assumed for rewards that come from the user."""
    return GaussianWithoutSigma() if getattr(family, "_lacks_sigma", False) else family
