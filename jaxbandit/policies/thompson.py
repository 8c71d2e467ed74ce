"""Thompson sampling."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, positive
from jaxbandit.core.arrays import as_float, largest, total
from jaxbandit.core.records import per_arm
from jaxbandit.families import (
    Bernoulli,
    Bounded,
    Exponential,
    Family,
    Gaussian,
    Poisson,
    UnknownVariance,
)
from jaxbandit.policies.base import IndexPolicy
from jaxbandit.policies.posteriors import Beta, Gamma, InverseGamma, Normal, Posterior, Student
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, divisors, is_discounted


class Thompson(IndexPolicy):
    """Pulls the arm whose draw from its posterior is largest (Thompson, 1933).

    With S an arm's reward sum, the draws are Beta(alpha + S, beta + N − S) for Bernoulli arms,
    N(m, σ²/N) for Gaussian, Gamma(1 + S)/N for Poisson and S/Gamma(N) for exponential ones.
    `alpha` and `beta` default to 1. Bernoulli arms need no opening round.

    With `family=Bounded(low, high)` it draws from the same Beta, on rewards rescaled to [0, 1].
    With `family=UnknownVariance()` it pulls each arm three times, then draws m + T √(V/(N − 2)),
    T being Student's on N − 2 degrees of freedom (Honda and Takemura, 2014). An arm with few of
    the pulls has a floor on V, from the variance of all rewards.

    >>> import jaxbandit as jb
    >>> jb.Thompson(alpha=[1, 2], beta=20)
    Thompson(alpha=[1, 2], beta=20)
    """

    alpha: Array = per_arm(default=None)
    beta: Array = per_arm(default=None)

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield from positive(alpha=self.alpha, beta=self.beta)

    def beta_posterior(self, stats: Stats) -> tuple[Array, Array]:
        """The parameters of each Bernoulli arm's Beta posterior."""
        failures = as_float(stats.pulls - stats.totals)
        return (
            stats.sums + (1 if self.alpha is None else self.alpha),
            failures + (1 if self.beta is None else self.beta),
        )

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        family = setting.family
        draws = self._posterior(family, stats).draw(key)
        return family.from_unit(draws) if isinstance(family, Bounded) else draws

    def _opens(self, setting: Setting) -> bool:
        return not isinstance(setting.family, Bernoulli | Bounded)

    def _wins(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        if type(self).index is not Thompson.index:
            return super()._wins(setting, stats, memory)
        return self._posterior(setting.family, stats).chances()

    def _posterior(self, family: Family, stats: Stats) -> Posterior:
        name, pulls = type(family).__name__, divisors(stats)
        if isinstance(family, Bernoulli | Bounded):
            stats = _on_unit_range(family, stats) if isinstance(family, Bounded) else stats
            return Beta(*self.beta_posterior(stats), at_least_one=self._has_default_prior)
        if not self._has_default_prior:
            raise ValueError(
                f"Thompson's alpha and beta are a prior for Bernoulli arms, not {name}"
            )
        if isinstance(family, Gaussian):
            return Normal(stats.means, family.sigma, pulls)
        if isinstance(family, Poisson):
            return Gamma(1 + stats.sums, pulls)
        if isinstance(family, Exponential):
            return InverseGamma(pulls, stats.sums, at_least_one=not is_discounted(stats))
        if isinstance(family, UnknownVariance):
            return _student(stats)
        raise ValueError(
            f"Thompson has no posterior for {name} arms: let it assume a family, as in "
            "Thompson(family=Bounded(0, 5)) with the rewards' range, "
            "Thompson(family=UnknownVariance()), or Thompson(family=Gaussian(sigma=...)) with "
            "their standard deviation"
        )

    @property
    def _has_default_prior(self) -> bool:
        return self.alpha is None and self.beta is None

    def _scores(self, setting: Setting, stats: Stats, key: Array) -> Array:
        if type(self).index is not Thompson.index:
            return self.index(setting, stats, key)
        return self._posterior(setting.family, stats).scores(key)

    def _key_revision(self) -> int:
        """Draws from these priors tied at an edge before revision 1."""
        priors = [prior for prior in (self.alpha, self.beta) if prior is not None]
        return int(any(np.min(prior) < 0.5 or np.max(prior) > 1e5 for prior in priors))


def _on_unit_range(family: Bounded, stats: Stats) -> Stats:
    pulls = as_float(stats.pulls)
    sums = (stats.sums - family.low * pulls) / (family.high - family.low)
    return Stats(stats.t, stats.pulls, jnp.clip(sums, 0, pulls), None)


def _student(stats: Stats) -> Student:
    """An arm that looks steady may not yet have shown a rare reward, and would then never get to.

    So it borrows the variance of all rewards: in full if its own are all equal, and else as a
    floor that rises as the arm falls behind the others.
    """
    pulls, means, own = as_float(stats.pulls), stats.means, stats.variances
    shares = pulls / jnp.maximum(total(pulls), 1)
    # Measured from one of them, equal means differ by exactly nothing.
    offsets = means - largest(means)
    overall = total(shares * (own + (offsets - total(shares * offsets)) ** 2))
    floor = overall * jnp.where(own > 0, 0.5 - pulls / largest(divisors(stats)), 1)
    freedom = jnp.maximum(pulls - 2, 1)
    return Student(means, jnp.sqrt(jnp.maximum(own, floor) / freedom), freedom, pulls < 3)
