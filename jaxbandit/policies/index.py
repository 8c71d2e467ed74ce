"""Index policies. t counts the rewards received, N an arm's share of them, and m is their mean."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, not_negative, one_of
from jaxbandit.core.arrays import as_float, largest, quotient
from jaxbandit.policies.base import IndexPolicy
from jaxbandit.policies.setting import Setting, known_horizon, sub_gaussian_scale
from jaxbandit.policies.stats import Stats, divisors


class Greedy(IndexPolicy):
    """The empirical best.

    >>> import jaxbandit as jb
    >>> jb.Greedy()
    Greedy()
    """

    shift_invariant = True
    monotone_index = True

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        return stats.means


class UCB(IndexPolicy):
    """m + σ √(2 log t / N).

    `sigma` defaults to the family's sub-Gaussian scale. `sigma=1` is UCB1 of Auer, Cesa-Bianchi
    and Fischer (2002).

    >>> import jaxbandit as jb
    >>> jb.UCB(sigma=1)
    UCB(sigma=1)
    """

    sigma: float | None = None

    shift_invariant = True
    monotone_index = True

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(sigma=self.sigma)

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        # Over one denominator, since divisions are most of this policy's cost.
        bonus = jnp.sqrt(2 * _log_rounds(stats) * divisors(stats))
        return quotient(stats.sums + sub_gaussian_scale(self, setting) * bonus, divisors(stats))


class MOSS(IndexPolicy):
    """m + σ √(4 log⁺(T/(K N)) / N), of Audibert and Bubeck (2009).

    `sigma` defaults to the family's sub-Gaussian scale.

    >>> import jaxbandit as jb
    >>> jb.MOSS(sigma=2)
    MOSS(sigma=2)
    """

    sigma: float | None = None

    shift_invariant = True
    monotone_index = True

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(sigma=self.sigma)

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        pulls = divisors(stats)
        level = log_plus(known_horizon(self, setting) / (setting.arms * pulls))
        return stats.means + sub_gaussian_scale(self, setting) * jnp.sqrt(4 * level / pulls)


class KLUCB(IndexPolicy):
    """max{q : N d(m, q) ≤ f}, of Garivier and Cappé (2011).

    `level` sets f: "log" is log t, "plus" is log⁺(t/N), and "star" is log⁺(T/N), which on
    Gaussian arms is UCB*. `c` adds c log⁺ log t.

    >>> import jaxbandit as jb
    >>> jb.KLUCB(level="plus", c=3)
    KLUCB(level='plus', c=3)
    """

    level: str = "log"
    c: float | None = None

    shift_invariant = True
    monotone_index = True

    def __post_init__(self) -> None:
        one_of("level", self.level, ("log", "plus", "star"))

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(c=self.c)

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        return setting.family.kl_bound(stats.means, self._levels(setting, stats), upper=True)

    def _scores(self, setting: Setting, stats: Stats, key: Array) -> Array:
        if type(self).index is KLUCB.index:
            return setting.family.upper_scores(stats.means, self._levels(setting, stats))
        return self.index(setting, stats, key)

    def _levels(self, setting: Setting, stats: Stats) -> Array:
        pulls = divisors(stats)
        if self.level == "log":
            level = _log_rounds(stats)
        else:
            rounds = as_float(stats.t) if self.level == "plus" else known_horizon(self, setting)
            level = log_plus(rounds / pulls)
        if self.c is not None:
            level = level + self.c * log_plus(_log_rounds(stats))
        return level / pulls


class IMED(IndexPolicy):
    """The smallest N d(m, max m) + log N, of Honda and Takemura (2015).

    >>> import jaxbandit as jb
    >>> jb.IMED(family=jb.Bounded(0, 5))
    IMED(family=Bounded(low=0, high=5))
    """

    shift_invariant = True
    monotone_index = True

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        pulls, means = divisors(stats), stats.means
        return -(pulls * setting.family.kl(means, largest(means)) + jnp.log(pulls))


def log_plus(x: Array) -> Array:
    return jnp.log(jnp.maximum(x, 1))


def _log_rounds(stats: Stats) -> Array:
    return log_plus(as_float(stats.t))
