"""Policies that adapt to the law of rewards in a known range."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import random
from jaxbandit.core.arguments import count, require
from jaxbandit.core.arrays import as_float, one_hot
from jaxbandit.core.records import static
from jaxbandit.policies.base import IndexPolicy, StatsPolicy
from jaxbandit.policies.index import log_plus
from jaxbandit.policies.setting import Setting, known_range
from jaxbandit.policies.stats import Stats, divisors
from jaxbandit.policies.sums import Sum
from jaxbandit.random.choice import argmax

MOST_BINS = 10_000


class UCBV(IndexPolicy):
    """m + √(2 V log t/N) + 3 b log t/N, of Audibert, Munos and Szepesvári (2009).

    V is the arm's variance, and b the width of the family's range.

    >>> import jaxbandit as jb
    >>> jb.UCBV(family=jb.Bounded(0, 5))
    UCBV(family=Bounded(low=0, high=5))
    """

    reads_variances = True

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        low, high = known_range(self, setting)
        level = log_plus(as_float(stats.t)) / divisors(stats)
        return stats.means + jnp.sqrt(2 * stats.variances * level) + 3 * (high - low) * level


class MultinomialThompson(StatsPolicy):
    """Thompson sampling on a histogram of each arm's rewards, after Riou and Honda (2020).

    The histogram has `bins` evenly spaced values, from one end of the family's range to the other,
    and each reward is shared between its two neighbours. An arm's draw is the mean of a law drawn
    from Dirichlet(1 + counts). There is no opening round. A new `bins` compiles again.

    >>> import jaxbandit as jb
    >>> jb.MultinomialThompson(bins=6, family=jb.Bounded(0, 5))
    MultinomialThompson(bins=6, family=Bounded(low=0, high=5))
    """

    bins: int = static(default=10)

    def __post_init__(self) -> None:
        bins = count("MultinomialThompson's bins", self.bins, minimum=2)
        require(bins <= MOST_BINS, f"MultinomialThompson takes at most {MOST_BINS} bins", bins)
        vars(self)["bins"] = bins

    def start(self, setting: Setting) -> Sum:
        known_range(self, setting)
        return Sum.zeros(setting.arms, self.bins)

    def choose(self, setting: Setting, stats: Stats, memory: Sum, key: Array) -> tuple:
        weights = random.gamma(key, 1 + memory.value, at_least_one=True)
        return argmax((weights * self._places).sum(-1) / weights.sum(-1), key), memory

    def _learn(self, setting: Setting, memory: Sum, arm: Array, reward: Array) -> Sum:
        low, high = known_range(self, setting)
        place = (reward - low) / (high - low) * (self.bins - 1)
        shares = jnp.maximum(1 - jnp.abs(place - self._places), 0)
        return memory.plus(jnp.where(one_hot(arm, setting.arms)[:, None], shares, 0))

    def _learns_one_by_one(self) -> bool:
        return True

    @property
    def _places(self) -> Array:
        return as_float(np.arange(self.bins))
