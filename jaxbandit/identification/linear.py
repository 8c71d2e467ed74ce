"""The stopping rule for linear arms, which pools the rewards of all arms by least squares.

B is a spanning set of the arms, and V₀ = Σ x xᵀ over it. The threshold is that of Jedra and
Proutiere (2020), with V₀ for their multiple of I, so that the features' units drop out. It holds
under any sampling and for any question. A wrong answer gives 2σ²Z ≤ ‖θ̂ − θ‖²_V. Once V ⪰ V₀,
V + uV₀ ⪯ (1 + u)V. The self-normalised bound of Abbasi-Yadkori, Pál and Szepesvári (2011) then
applies, with uV₀ as the regulariser.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, every, largest, total
from jaxbandit.families.linear import Linear, linear_family
from jaxbandit.identification.stopping import (
    Margin,
    StoppingRule,
    Threshold,
    ThresholdRule,
    weakest_pair,
)
from jaxbandit.policies.live import on_live_stats
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, check_arms
from jaxbandit.solvers.least_squares import Basis, Fit, least_squares, spanning_set, squared_norms
from jaxbandit.solvers.linear import differences
from jaxbandit.solvers.pairs import Pairs
from jaxbandit.solvers.questions import claims

_U = 0.1
# Stands for no pulls of an arm of B, so that V is never singular and what is unknown counts as 0.
_NEXT_TO_NONE = 1e-6


class _Span(NamedTuple):
    """The arms, in the basis B."""

    family: Linear
    basis: Basis

    def fit(self, stats: Stats, added: float = 0) -> Fit:
        """With V + `added` V₀."""
        spanning, precisions = self.basis.arms, self.family._precisions
        pulls = jnp.maximum(as_float(stats.pulls), _NEXT_TO_NONE * spanning) + added * spanning
        sums = as_float(stats.sums)
        return least_squares(self.basis.coordinates, precisions * pulls, precisions * sums)

    def statistics(self, stats: Stats, fit: Fit, pairs: Pairs, tolerance: Any) -> Array:
        """Each pair's cost, as a list. All are 0 until V ⪰ V₀."""
        spanning, family = self.basis.arms, self.family
        trace = total(spanning * family._precisions * squared_norms(fit.whitened))  # of V⁻¹V₀
        is_informed = every(~spanning | (stats.pulls > 0)) | (trace <= 1)
        leads = pairs.listed_leads(fit.means, tolerance)
        variances = squared_norms(differences(pairs, fit.whitened))
        costs = (leads / largest(family.sigma)) ** 2 / (2 * variances)
        return jnp.where(is_informed & (leads > 0), costs, 0)


class LinearStopping(StoppingRule):
    """Stops on `Linear` arms once Z, the likelihood ratio of the least-squares answer, exceeds β.

    By default β = 1.1 (log(1/δ) + ½ log det(I + 10 V₀⁻¹V)), which is proven under any sampling.
    `threshold` may instead be "heuristic" or a function. A strategy with this rule gives the
    least-squares answer, and need not pull every arm.

    >>> setting = jb.Setting(3, jb.Linear([[1, 0], [0, 1], [0.4, 0.4]], sigma=1))
    >>> strategy = jb.UniformSampling(stopping=jb.LinearStopping())
    >>> state = strategy.from_totals(setting, pulls=[200, 200, 0], sums=[200, 0, 0])
    >>> bool(strategy.should_stop(setting, state, delta=0.01))
    True
    """

    threshold: Threshold = None

    monotone = True
    _needs_every_arm = False

    def __post_init__(self) -> None:
        if not (self.threshold in (None, "heuristic") or callable(self.threshold)):
            raise ValueError(
                f"the threshold {self.threshold!r} is not proven for linear arms: leave threshold "
                "out, or ignore their features, with family=Gaussian(sigma=...)"
            )

    @on_live_stats
    def __call__(self, setting: Setting, stats: Stats, delta: Array) -> Array:
        span = self._span(setting, stats)
        fit = span.fit(stats)
        pairs = claims(setting.question, fit.means, stats.pulls)
        statistics = span.statistics(stats, fit, pairs, setting.tolerance)
        return every(statistics > self._threshold(setting, stats, delta, span))

    def margin(self, setting: Setting, stats: Stats, delta: Array, pairs: Pairs) -> Margin:
        """Where the weakest of these pairs stands."""
        span = self._span(setting, stats)
        statistics = span.statistics(stats, span.fit(stats), pairs, setting.tolerance)
        beta = self._threshold(setting, stats, delta, span)
        return weakest_pair(pairs, statistics.reshape(pairs.shape), beta)

    def _means(self, setting: Setting, stats: Stats) -> Array:
        return self._span(setting, stats).fit(stats).means

    def _span(self, setting: Setting, stats: Stats) -> _Span:
        check_arms(stats, setting.arms)
        family = linear_family(self, setting.family)
        return _Span(family, spanning_set(family.features))

    def _threshold(self, setting: Setting, stats: Stats, delta: Array, span: _Span) -> Array:
        if self.threshold is not None:
            beta = ThresholdRule(self.threshold).threshold_at(setting, stats, delta)
            if jnp.size(beta) > 1:
                raise TypeError("on linear arms a threshold must return one number for all arms")
            return jnp.reshape(as_float(beta), ())
        # In the basis B, V₀ is diagonal.
        diagonal = jnp.where(span.basis.arms, _U * span.family._precisions, 1)
        growth = span.fit(stats, _U).log_det - total(jnp.log(diagonal))
        return (1 + _U) * (growth / 2 - jnp.log(delta))
