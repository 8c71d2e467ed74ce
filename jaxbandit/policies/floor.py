"""A floor on any policy's chances."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition
from jaxbandit.core.arrays import COUNT, as_float, at_arm, one_hot
from jaxbandit.policies.base import Chance
from jaxbandit.policies.player import Player
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats
from jaxbandit.policies.traits import expecting_late_rewards, policies_in, traits
from jaxbandit.policies.wrapper import Wrapped, Wrapper
from jaxbandit.random.streams import random_bits, to_uniform

# Far above the draw numbers of the samplers, with which the inner policy uses the same key.
_FIRST_DRAW = 2**16


class Floor(Wrapper):
    """Gives every arm a chance of at least `floor` in every round, under any `policy`.

    With probability K × `floor` it pulls a uniformly random arm, and otherwise asks `policy`. So a
    chance p becomes `floor` + (1 − K × `floor`) p.

    >>> import jaxbandit as jb
    >>> policy, setting = jb.Floor(jb.Greedy(), floor=0.125), jb.Setting(2, jb.Bernoulli())
    >>> policy.probabilities(setting, policy.from_totals(setting, [9, 9], [2, 5])).tolist()
    [0.125, 0.875]
    """

    floor: float

    def conditions(self) -> Iterator[Condition]:
        yield (self.floor >= 0) & (self.floor <= 1), "floor must be in [0, 1]", self.floor

    def start(self, setting: Setting) -> Wrapped:
        counts = expecting_late_rewards.is_on and not traits(self.policy).takes_late_feedback
        waiting = jnp.zeros(setting.arms, COUNT) if counts else None
        return Wrapped(Player(self.policy, setting).start(), jnp.asarray(False), waiting)

    def choose(self, setting: Setting, stats: Stats, memory: Wrapped, key: Array) -> tuple:
        arm, inner = Player(self.policy, setting).choose(stats, memory.inner, key)
        coin, lot = random_bits(key, draw=_FIRST_DRAW + len(policies_in(self)))
        is_forced = to_uniform(coin) < setting.arms * self.floor
        forced = jnp.minimum((to_uniform(lot) * setting.arms).astype(COUNT), setting.arms - 1)
        arm = jnp.where(self._fits(setting.arms), jnp.where(is_forced, forced, arm), setting.arms)
        waiting = memory.waiting
        if waiting is not None:
            waiting = waiting + (is_forced & one_hot(arm, setting.arms))
        return arm, Wrapped(_unless(is_forced, memory.inner, inner), is_forced, waiting)

    def _conditions_for(self, arms: int) -> Iterator[Condition]:
        yield self._fits(arms), f"with {arms} arms, floor must be at most 1/{arms}", self.floor

    def _fits(self, arms: int) -> Array:
        return arms * self.floor <= 1 + 1e-6  # 1/K itself may have been rounded up

    def _chances(self, setting: Setting, stats: Stats, memory: Wrapped) -> Array:
        return self._mixed(setting, Player(self.policy, setting).probabilities(stats, memory.inner))

    def _chance(self, setting: Setting, stats: Stats, memory: Wrapped, arm: Array) -> Chance:
        inner = Player(self.policy, setting).chance(stats, memory.inner, arm)
        # The logarithm of a chance of 0 has no gradient, and only the floor draws such an arm.
        is_drawn = inner.is_drawn & (inner.log > -jnp.inf)
        return Chance(jnp.log(self._mixed(setting, jnp.exp(inner.log))), is_drawn)

    def _mixed(self, setting: Setting, chances: Array) -> Array:
        return self.floor + jnp.maximum(1 - setting.arms * as_float(self.floor), 0) * chances

    def _learn(self, setting: Setting, memory: Wrapped, arm: Array, reward: Array) -> Wrapped:
        learnt = Player(self.policy, setting).learn(memory.inner, arm, reward)
        was_forced, waiting = memory.own, memory.waiting
        if waiting is not None:
            was_forced = at_arm(waiting, arm) > 0
            waiting = jnp.maximum(waiting - one_hot(arm, setting.arms), 0)
        if not traits(self.policy).takes_late_feedback:
            # It would take the reward for that of a choice of its own.
            learnt = _unless(was_forced, memory.inner, learnt)
        return Wrapped(learnt, jnp.asarray(False), waiting)

    def _learns_one_by_one(self) -> bool:
        return traits(self.policy).learns_one_by_one


def _unless(is_forced: Array, before: Array, after: Array) -> Array:
    """What has not changed, such as a long window, is not copied."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(is_forced, a, b), before, after)
