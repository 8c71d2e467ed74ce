"""Stopping rules: pure functions of the setting, the stats and δ."""

import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import FEW_ARMS, as_float, at_arm, every, first_best, one_hot, some
from jaxbandit.core.records import Record
from jaxbandit.identification.evidence import (
    arms_of,
    costs_of,
    empirical_claims,
    leading_arm,
    unmeasured,
)
from jaxbandit.identification.intervals import (
    beaten_arms,
    confidence_bounds,
    student_radii,
    uses_student,
)
from jaxbandit.identification.skipping import unless_needless
from jaxbandit.identification.thresholds import Threshold, check_threshold, pair_thresholds
from jaxbandit.policies.live import on_live_stats
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats
from jaxbandit.solvers.pairs import Pairs, leads, listed, one_pair, ordered, sides, where_needed
from jaxbandit.solvers.questions import asks_best_arm

# With fewer pairs, trying one of them first saves nothing.
_FEWEST_TO_SCREEN = 6
# One pair alone may round otherwise than it does among the rest.
_SAFETY = 0.999


class Margin(NamedTuple):
    """The pair that is furthest from proof. A rule stops once `statistic` exceeds `threshold`."""

    statistic: Array
    threshold: Array
    ahead: Array  # an arm against a level is both
    behind: Array


class StoppingRule(Record):
    """A stopping rule with numeric fields. One without any can be a plain function."""

    # True if stopping at δ implies stopping at every larger risk, which lets one trajectory serve
    # a grid of them. It is not inherited.
    monotone: ClassVar[bool] = False

    def __call__(self, setting: Setting, stats: Stats, delta: Array) -> Array:
        """Whether to stop. It counts only once every arm has a reward."""
        raise TypeError(f"{type(self).__name__} must define __call__(self, setting, stats, delta)")


class ThresholdRule(StoppingRule):
    """Stops once the statistic of every pair of the empirical answer exceeds its threshold."""

    threshold: Threshold = None

    def __post_init__(self) -> None:
        check_threshold(self.threshold)

    @on_live_stats
    def __call__(self, setting: Setting, stats: Stats, delta: Array) -> Array:
        pairs, measured = empirical_claims(setting, stats), ~some(unmeasured(setting, stats))

        def all_pass() -> Array:
            statistics, thresholds = _listed(pairs, *self._sides(setting, stats, delta, pairs))
            if len(statistics) <= FEW_ARMS:
                # A pair that always passes. XLA vectorises the costs only if they end in a pad.
                statistics = jnp.pad(statistics, (0, 1), constant_values=1)
                thresholds = jnp.pad(thresholds, (0, 1))
            return measured & every(statistics > thresholds)

        def closest_may_pass() -> Array:
            """Until near the end, one pair shows that the run goes on."""
            gaps = where_needed(pairs, leads(pairs, stats.means, None), jnp.inf)
            closest = one_pair(pairs, first_best(-listed(pairs, gaps)))
            statistic, threshold = self._sides(setting, stats, delta, closest)
            return measured & ~(where_needed(closest, statistic, jnp.inf) < _SAFETY * threshold)

        if math.prod(pairs.shape) < _FEWEST_TO_SCREEN or not self._screens(setting):
            return all_pass()
        return unless_needless(closest_may_pass, all_pass, jnp.asarray(False))

    def margin(self, setting: Setting, stats: Stats, delta: Array, pairs: Pairs) -> Margin:
        """Where the weakest of these pairs stands."""
        statistics, thresholds = self._sides(setting, stats, delta, pairs)
        statistics = jnp.where(some(unmeasured(setting, stats)), 0, statistics)
        statistics, thresholds = _listed(pairs, statistics, thresholds)
        weakest = first_best(thresholds - statistics)
        arms = arms_of(one_pair(pairs, weakest))
        return Margin(at_arm(statistics, weakest), at_arm(thresholds, weakest), *arms)

    def _sides(self, setting: Setting, stats: Stats, delta: Array, pairs: Pairs) -> tuple:
        """Each pair's lead, and the reach of its two confidence intervals towards each other."""
        if uses_student(self.threshold, setting):
            below = above = student_radii(stats, delta)
        else:
            below, above = (
                abs(
                    confidence_bounds(self.threshold, setting, stats, delta, upper=up) - stats.means
                )
                for up in (False, True)
            )
        down, up = (ordered(pairs, *sides(pairs, reach, 0.0)) for reach in (below, above))
        return leads(pairs, stats.means, setting.tolerance), down[0] + up[1]

    def _screens(self, setting: Setting) -> bool:
        """Whether one pair is much cheaper to test than all."""
        return False


def _listed(pairs: Pairs, statistics: Array, thresholds: Array) -> tuple[Array, Array]:
    """Both as flat lists, in which padding passes."""
    return (
        listed(pairs, where_needed(pairs, statistics, jnp.inf)),
        listed(pairs, where_needed(pairs, as_float(thresholds), 0)),
    )


class LikelihoodStopping(ThresholdRule):
    """Stops once the likelihood ratio Z(t) exceeds β(t, δ), which `threshold` names.

    Under `UnknownVariance` the default is instead that the t-test's intervals have parted.

    >>> import jaxbandit as jb
    >>> strategy = jb.Strategy(sampling=jb.Uniform(), stopping=LikelihoodStopping("gaussian"))
    """

    monotone = True

    def _sides(self, setting: Setting, stats: Stats, delta: Array, pairs: Pairs) -> tuple:
        if uses_student(self.threshold, setting):
            return super()._sides(setting, stats, delta, pairs)
        costs, _, _ = costs_of(setting, stats, pairs)
        return costs, pair_thresholds(self.threshold, setting, stats, delta, pairs)

    def _screens(self, setting: Setting) -> bool:
        return not uses_student(self.threshold, setting)


class ConfidenceStopping(ThresholdRule):
    """Stops once the KL confidence intervals of each pair, at level β(t, δ)/N, have parted.

    >>> import jaxbandit as jb
    >>> strategy = jb.TrackAndStop(stopping=ConfidenceStopping(threshold="heuristic"))
    """

    monotone = True

    @on_live_stats
    def __call__(self, setting: Setting, stats: Stats, delta: Array) -> Array:
        if not asks_best_arm(setting.question):
            return super().__call__(setting, stats, delta)
        # Against one leader, only its own bound has to be solved.
        leader = leading_arm(stats)
        beaten = beaten_arms(self.threshold, setting, stats, delta, leader)
        return every(beaten | one_hot(leader, setting.arms)) & ~some(unmeasured(setting, stats))
