"""Policies that need no law of the rewards. L sums (1 − reward)/p over an arm's pulls."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, not_negative
from jaxbandit.core.arrays import COUNT, as_float, at_arm, float_dtype, one_hot, smallest, total
from jaxbandit.policies.base import StatsPolicy
from jaxbandit.policies.setting import Setting, known_horizon, known_range
from jaxbandit.policies.stats import Stats
from jaxbandit.policies.sums import Sum
from jaxbandit.policies.traits import expecting_late_rewards
from jaxbandit.random.choice import draw_arm

# No draw is this unlikely, but a live update may name any arm.
_LEAST_CHANCE = 1e-20


class _Waiting(NamedTuple):
    """Each arm's choices that await their rewards.

    A reward names only its arm, so each takes the mean weight 1/p of those choices.
    """

    counts: Array
    chances: Array  # the harmonic mean of their p

    def with_choice(self, chosen: Array, chances: Array) -> "_Waiting":
        chances = jnp.maximum(chances, _LEAST_CHANCE)
        mean = (self.counts + 1) / (self.counts / self.chances + 1 / chances)
        mean = jnp.where(self.counts == 0, chances, mean)
        return _Waiting(self.counts + chosen, jnp.where(chosen, mean, self.chances))


class _Losses(NamedTuple):
    t: Array
    sums: Sum
    chances: Array  # for the next round
    waiting: _Waiting | None = None


class _ImportanceWeighted(StatsPolicy):
    takes_late_feedback = False

    def start(self, setting: Setting) -> _Losses:
        known_range(self, setting)
        memory = self._with_chances(setting, jnp.zeros((), COUNT), Sum.zeros(setting.arms))
        if not expecting_late_rewards.is_on:
            return memory
        counts = jnp.zeros(setting.arms, COUNT)
        return memory._replace(waiting=_Waiting(counts, jnp.ones_like(memory.chances)))

    def choose(self, setting: Setting, stats: Stats, memory: _Losses, key: Array) -> tuple:
        arm = draw_arm(memory.chances, key)
        if memory.waiting is None:
            return arm, memory
        waiting = memory.waiting.with_choice(one_hot(arm, setting.arms), memory.chances)
        return arm, memory._replace(waiting=waiting)

    def _chances(self, setting: Setting, stats: Stats, memory: _Losses) -> Array:
        return memory.chances

    def _learn(self, setting: Setting, memory: _Losses, arm: Array, reward: Array) -> _Losses:
        low, high = known_range(self, setting)
        pulled, chances, waiting = one_hot(arm, setting.arms), memory.chances, memory.waiting
        if waiting is not None:
            chances = jnp.where(waiting.counts > 0, waiting.chances, chances)
            waiting = waiting._replace(counts=jnp.maximum(waiting.counts - pulled, 0))
        chance = jnp.maximum(at_arm(chances, arm), _LEAST_CHANCE)
        loss = jnp.where(pulled, (high - reward) / ((high - low) * chance), 0)
        learnt = self._with_chances(setting, memory.t + 1, memory.sums.plus(loss))
        return learnt._replace(waiting=waiting)

    def _learns_one_by_one(self) -> bool:
        return True

    def _with_chances(self, setting: Setting, t: Array, sums: Sum) -> _Losses:
        # Only differences matter, and the residues keep them fine however large the sums grow.
        losses = (sums.value - smallest(sums.value)) + sums.residue
        weights = self._weights(setting, t, losses - smallest(losses))
        return _Losses(t, sums, weights * (1 / total(weights)))

    def _weights(self, setting: Setting, t: Array, excess: Array) -> Array:
        raise NotImplementedError


class Exp3(_ImportanceWeighted):
    """Draws an arm in proportion to exp(−`rate` L) (Auer, Cesa-Bianchi, Freund and Schapire, 2002).

    L sums (1 − reward)/p over the arm's pulls, p being its chance then, with rewards rescaled from
    the family's range to [0, 1]. `rate` defaults to √(2 log K/(K T)). Rewards may be late in live
    use, but not in a simulation.

    >>> import jaxbandit as jb
    >>> jb.Exp3(rate=0.02, family=jb.Bounded(0, 5))
    Exp3(rate=0.02, family=Bounded(low=0, high=5))
    """

    rate: float | None = None

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(rate=self.rate)

    def _weights(self, setting: Setting, t: Array, excess: Array) -> Array:
        rate: Array = self.rate
        if rate is None:
            arms = setting.arms
            rate = jnp.sqrt(2 * math.log(arms) / arms / known_horizon(self, setting))
        return jnp.exp(-rate * excess)


class TsallisINF(_ImportanceWeighted):
    """Draws an arm with chance 4/(η (L − x))², where η = 2/√(t + 1) (Zimmert and Seldin, 2021).

    L and late rewards are as in `Exp3`, and x makes the chances sum to 1.

    >>> import jaxbandit as jb
    >>> jb.TsallisINF(family=jb.Bounded(0, 5))
    TsallisINF(family=Bounded(low=0, high=5))
    """

    def _weights(self, setting: Setting, t: Array, excess: Array) -> Array:
        """1/(d + z)², where z ≥ 1. Their sum to the power −1/2 is concave and nearly linear in z,
        so Newton's method on that rises to the root in a few steps.
        """
        distances = excess * (1 / jnp.sqrt(as_float(t) + 1))
        z = as_float(1.0)
        for _ in range(_newton_steps(setting.arms)):
            inverses = 1 / (distances + z)
            squares = total(inverses**2)
            z = z + squares * (jnp.sqrt(squares) - 1) / total(inverses**3)
        return (1 / (distances + z)) ** 2


def _newton_steps(arms: int) -> int:
    return 3 + math.ceil(math.log(arms, 4)) + (float_dtype().itemsize > 4)
