"""Thompson sampling, and the probability with which it pulls each arm."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, positive
from jaxbandit.core.arrays import COUNT, as_float, some
from jaxbandit.core.platforms import never_whole
from jaxbandit.core.records import per_arm
from jaxbandit.families.posteriors import Density, Posterior, beta_parameters
from jaxbandit.policies.policy import IndexPolicy
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats

_TABLE, _CUTS, _HALVINGS = 512, 64, 24
_TINY = 1e-30


class Thompson(IndexPolicy):
    """Pulls the arm whose draw from the `family`'s posterior is largest (Thompson, 1933).

    On Bernoulli or `Bounded` arms that is Beta(`alpha` + S, `beta` + N − S), with S an arm's reward
    sum. Both default to 1, and may differ between arms. With it there is no opening round.

    >>> policy, setting = jb.Thompson(alpha=[3, 1]), jb.Setting(2, jb.Bernoulli())
    >>> policy.probabilities(setting, policy.init(setting)).round(2).tolist()
    [0.75, 0.25]
    """

    alpha: Array = per_arm(default=None)
    beta: Array = per_arm(default=None)

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield from positive(alpha=self.alpha, beta=self.beta)

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        return self._posterior(setting, stats)(key)

    def has_opening_round(self, setting: Setting) -> bool:
        return not setting.family.has_beta_prior

    def argmax_scores(self, setting: Setting, stats: Stats, key: Array) -> Array:
        posterior = self._posterior(setting, stats)
        if isinstance(posterior, Posterior) and posterior.scores is not None:
            return posterior.scores(key)
        return posterior(key)

    def argmax_probabilities(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        if isinstance(posterior := self._posterior(setting, stats), Posterior):
            return _probabilities_of_largest(posterior.density())
        return super().argmax_probabilities(setting, stats, memory)

    def beta_posterior(self, stats: Stats) -> tuple[Array, Array]:
        """The parameters of each arm's Beta posterior, from the stats of rewards in [0, 1]."""
        return beta_parameters(stats, *(1 if x is None else x for x in (self.alpha, self.beta)))

    def _posterior(self, setting: Setting, stats: Stats) -> Callable[[Array], Array]:
        family: Any = setting.family
        name, is_uniform = type(family).__name__, self.alpha is None and self.beta is None
        if family.has_beta_prior:
            return family.posterior(stats, self.beta_posterior, at_least_one=is_uniform)
        if not is_uniform:
            raise ValueError(
                f"Thompson's alpha and beta are a prior for Bernoulli arms, not {name}"
            )
        if not callable(posterior := family.posterior(stats)):
            raise TypeError(
                f"Thompson draws from {name}.posterior(stats), which must return a function of a "
                "key: give a helper another name"
            )
        return posterior


def _probabilities_of_largest(laws: Density) -> Array:
    """That each of some independent draws is the largest, by quadrature.

    With F each draw's distribution function and G their product, that is ∫ G d log F. The line is
    cut at quantiles of G, and each interval's mass is shared by the rises of log F across it. That
    stays accurate when one law is a million times as narrow as another.
    """
    centres = laws.centres - laws.centres.max()
    # A constant is given a width that nothing can notice.
    least = 1e-9 * jnp.maximum(laws.widths.max(), -centres.min())
    widths = jnp.maximum(laws.widths, jnp.maximum(least, _TINY))
    reaches = jnp.broadcast_to(as_float(laws.reaches), centres.shape)
    # Both grids are even in asinh: fine near a centre, and geometric in a heavy tail.
    spans, unit = jnp.arcsinh(reaches), widths.min()
    points = as_float(2 * (np.arange(_TABLE) + 0.5) / _TABLE - 1)[:, None] * spans
    heights = jnp.exp(laws.log(jnp.sinh(points))) * jnp.cosh(points)
    sums = jnp.cumsum(jnp.pad(heights, ((1, 0), (0, 0))), axis=0)
    table = sums / sums[-1]  # each F, by the midpoint rule: [_TABLE + 1, K]

    def log_distributions(cuts: Array) -> Array:
        offsets = (unit * jnp.sinh(cuts)[:, None] - centres) / widths
        place = jnp.clip((jnp.arcsinh(offsets) / spans + 1) * (_TABLE / 2), 0, _TABLE)
        row = jnp.minimum(never_whole(place).astype(COUNT), _TABLE - 1)
        below, above = (jnp.take_along_axis(table, r, 0, mode="clip") for r in (row, row + 1))
        return jnp.log(jnp.maximum(below + (above - below) * (place - row), _TINY))

    levels = as_float(2 * np.log((np.arange(_CUTS) + 0.5) / _CUTS))

    def halve(_: Array, bracket: tuple) -> tuple:
        low, high = bracket
        middle = (low + high) / 2
        is_below = log_distributions(middle).sum(-1) < levels
        return jnp.where(is_below, middle, low), jnp.where(is_below, high, middle)

    end = jnp.full(_CUTS, jnp.arcsinh((widths * reaches).max() / unit))
    low, high = jax.lax.fori_loop(0, _HALVINGS, halve, (-end, end))
    # G may leap at its very start, where a constant lies.
    logs = log_distributions(jnp.concatenate([low[:1], high, end[:1]]))
    rises, masses = jnp.maximum(jnp.diff(logs, axis=0), 0), jnp.diff(jnp.exp(logs.sum(-1)))
    per_rise = jnp.maximum(masses, 0) / jnp.maximum(rises.sum(-1), _TINY)
    found = (per_rise[:, None] * rises).sum(0)
    return found if laws.improper is None else jnp.where(some(laws.improper), laws.improper, found)
