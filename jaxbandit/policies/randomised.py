"""Policies that draw their arm: at a fixed rate, or against an adversary."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, not_negative, positive
from jaxbandit.core.arrays import (
    COUNT,
    as_float,
    at_arm,
    count_dtype,
    float_dtype,
    largest,
    one_hot,
    smallest,
    total,
)
from jaxbandit.policies.policy import RandomisedPolicy, StatsPolicy
from jaxbandit.policies.setting import Setting, known_horizon, known_range
from jaxbandit.policies.stats import Stats, Sum
from jaxbandit.random.choice import draw_arm

# No draw is this unlikely, but a live update may name any arm.
_LEAST_PROBABILITY = 1e-20


class EpsilonGreedy(RandomisedPolicy):
    """Pulls a uniformly random arm with probability `epsilon`, and otherwise the empirical best.

    >>> setting, policy = jb.Setting(2, "bernoulli"), jb.EpsilonGreedy(epsilon=0.25)
    >>> policy.probabilities(setting, policy.from_totals(setting, [4, 4], [1, 3])).tolist()
    [0.125, 0.875]
    """

    epsilon: float = 0.1

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield (self.epsilon >= 0) & (self.epsilon <= 1), "epsilon must be in [0, 1]", self.epsilon

    def weights(self, setting: Setting, stats: Stats) -> Array:
        best = as_float(stats.means == largest(stats.means))
        return self.epsilon / setting.arms + best * ((1 - self.epsilon) / total(best))


class Softmax(RandomisedPolicy):
    """Draws an arm with probability proportional to exp(m / `temperature`), m being its mean.

    >>> setting, policy = jb.Setting(2, "bernoulli"), jb.Softmax(temperature=0.5)
    >>> print(policy.probabilities(setting, policy.from_totals(setting, [4, 4], [1, 3])).round(2))
    [0.27 0.73]
    """

    temperature: float = 0.1

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield from positive(temperature=self.temperature)

    def weights(self, setting: Setting, stats: Stats) -> Array:
        return jnp.exp((stats.means - largest(stats.means)) / self.temperature)


class _Waiting(NamedTuple):
    """Each arm's choices that await a reward. A reward names only its arm, so they share a p."""

    counts: Array
    chances: Array  # the harmonic mean of their p


class _Losses(NamedTuple):
    """Saved states hold these names, in which `chances` are probabilities."""

    t: Array
    sums: Sum
    chances: Array  # each arm's probability in the next round
    waiting: _Waiting | None = None


class _ImportanceWeighted(StatsPolicy):
    """Draws by `_weights` of L, which sums (1 − reward)/p over an arm's pulls."""

    takes_late_feedback = False

    def _weights(self, setting: Setting, t: Array, losses: Array) -> Array:
        """In proportion to the probabilities. `losses` is L − min L."""
        raise NotImplementedError

    def start(self, setting: Setting) -> _Losses:
        known_range(self, setting.family)
        memory = self._memory(setting, jnp.zeros((), count_dtype()), Sum.zeros(setting.arms))
        if not setting.tracks_late_rewards:
            return memory
        counts = jnp.zeros(setting.arms, COUNT)
        return memory._replace(waiting=_Waiting(counts, jnp.ones_like(memory.chances)))

    def choose(self, setting: Setting, stats: Stats, memory: _Losses, key: Array) -> tuple:
        arm = draw_arm(memory.chances, key)
        if memory.waiting is None:
            return arm, memory
        (counts, earlier), chosen = memory.waiting, one_hot(arm, setting.arms)
        p = jnp.maximum(memory.chances, _LEAST_PROBABILITY)
        mean = jnp.where(counts == 0, p, (counts + 1) / (counts / earlier + 1 / p))
        waiting = _Waiting(counts + chosen, jnp.where(chosen, mean, earlier))
        return arm, memory._replace(waiting=waiting)

    def learn(self, setting: Setting, memory: _Losses, arm: Array, reward: Array) -> _Losses:
        low, high = known_range(self, setting.family)
        pulled, p, waiting = one_hot(arm, setting.arms), memory.chances, memory.waiting
        if waiting is not None:
            p = jnp.where(waiting.counts > 0, waiting.chances, p)
            waiting = waiting._replace(counts=jnp.maximum(waiting.counts - pulled, 0))
        p = jnp.maximum(at_arm(p, arm), _LEAST_PROBABILITY)
        loss = jnp.where(pulled, (high - reward) / ((high - low) * p), 0)
        return self._memory(setting, memory.t + 1, memory.sums.plus(loss))._replace(waiting=waiting)

    def arm_probabilities(self, setting: Setting, stats: Stats, memory: _Losses) -> Array:
        return memory.chances

    def _memory(self, setting: Setting, t: Array, sums: Sum) -> _Losses:
        # Only differences matter, and the residues keep them fine however large the sums grow.
        losses = (sums.value - smallest(sums.value)) + sums.residue
        weights = self._weights(setting, t, losses - smallest(losses))
        return _Losses(t, sums, weights * (1 / total(weights)))


class Exp3(_ImportanceWeighted):
    """Draws an arm in proportion to exp(−`rate` L) (Auer, Cesa-Bianchi, Freund and Schapire, 2002).

    L sums (1 − reward)/p over the arm's pulls, p being its probability then, with rewards rescaled
    to [0, 1]. `rate` defaults to √(2 log K/(K T)). Rewards may be late only in live use.

    >>> setting, policy = jb.Setting(2, "bernoulli"), jb.Exp3(rate=0.5)
    >>> print(policy.update(setting, policy.init(setting), 0, 0).memory.chances.round(2))
    [0.27 0.73]
    """

    rate: float | None = None

    memory_terms = ("rate", "range")

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(rate=self.rate)

    def _weights(self, setting: Setting, t: Array, losses: Array) -> Array:
        if self.rate is not None:
            return jnp.exp(-self.rate * losses)
        rate = jnp.sqrt(2 * math.log(setting.arms) / setting.arms / known_horizon(self, setting))
        return jnp.exp(-rate * losses)


class TsallisINF(_ImportanceWeighted):
    """Draws an arm with probability 4/(η (L − x))², η being 2/√(t + 1) (Zimmert and Seldin, 2021).

    L and late rewards are as in `Exp3`, and x makes the probabilities sum to 1.

    >>> setting, policy = jb.Setting(2, "bernoulli"), jb.TsallisINF()
    >>> print(policy.update(setting, policy.init(setting), 0, 0).memory.chances.round(2))
    [0.16 0.84]
    """

    memory_terms = ("range",)

    def _weights(self, setting: Setting, t: Array, losses: Array) -> Array:
        # The weights are 1/(d + z)², where z ≥ 1. Their sum to the power −1/2 is concave and nearly
        # linear in z, so Newton's method on that rises to the root in a few steps.
        distances, z = losses * (1 / jnp.sqrt(as_float(t) + 1)), as_float(1.0)
        steps = (4 if float_dtype().itemsize > 4 else 3) + math.ceil(math.log(setting.arms, 4))
        for _ in range(steps):
            inverses = 1 / (distances + z)
            squares = total(inverses**2)
            z = z + squares * (jnp.sqrt(squares) - 1) / total(inverses**3)
        return (1 / (distances + z)) ** 2
