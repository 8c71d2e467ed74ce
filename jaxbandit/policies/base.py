"""The bases that do most of a policy's work."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, at_arm, is_traced, largest, total
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import is_built_in
from jaxbandit.policies import live
from jaxbandit.policies.assumptions import as_seen, check_arm_count
from jaxbandit.policies.chances import of_choose, shares, uses_key
from jaxbandit.policies.policy import Policy, checked_policy, first_choice
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import (
    PolicyState,
    Stats,
    after_opening,
    all_seen,
    check_state,
)
from jaxbandit.policies.traits import expecting_late_rewards, traits
from jaxbandit.random.choice import argmax, draw_arm, with_unused_draw

# Pickles and programs name this module for all of these.
__all__ = [
    "Chance",
    "IndexPolicy",
    "Policy",
    "RandomisedPolicy",
    "StatsPolicy",
    "checked_policy",
    "first_choice",
]


class StatsPolicy(Policy):
    """A policy that decides from the counts and means, and from a memory of its own choices.

    A subclass writes `choose`, and `start` if it keeps a memory.
    """

    _written = ("start", "choose", "index", "weights", "log_weights", "recommend")

    def start(self, setting: Setting) -> Any:
        """The memory before the first round."""
        return ()

    def choose(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        """The arm to pull, and the next memory."""
        raise TypeError(
            f"{type(self).__name__} must define choose(self, setting, stats, memory, key)"
        )

    def init(self, setting: Setting) -> PolicyState:
        policy, seen = as_seen(self, setting)
        check_arm_count(policy, seen.arms)
        variances = traits(policy, seen.family).reads_variances
        with expecting_late_rewards():
            return PolicyState(Stats.empty(seen.arms, variances=variances), policy.start(seen))

    def select(self, setting: Setting, state: PolicyState, key: Array) -> tuple[Array, PolicyState]:
        arm, memory = live.choose(self, setting, state, key)
        if not is_traced(arm) and not 0 <= int(arm) < setting.arms:
            raise ValueError(
                f"{type(self).__name__} chose no arm: its index or weights hold a NaN, or its arm "
                f"is not in 0 to {setting.arms - 1}"
            )
        return arm, PolicyState(state.stats, memory)

    def update(
        self, setting: Setting, state: PolicyState, arm: Array, reward: Array
    ) -> PolicyState:
        """The state once a reward has arrived, or a whole log: a list of arms, one of rewards.

        An arm is given by its number or by its name.
        """
        return live.update(self, setting, state, arm, reward)

    def _borrows_stats(self) -> bool:
        return all(
            getattr(type(self), method) is getattr(StatsPolicy, method)
            for method in ("init", "select", "update")
        )

    def _learn(self, setting: Setting, memory: Any, arm: Array, reward: Array) -> Any:
        """For a wrapper whose memory holds the state of another policy."""
        return memory

    def _learns_one_by_one(self) -> bool:
        """Whether `_learn` does anything."""
        return False

    def _committed(self, memory: Any) -> Array | None:
        """The arm pulled from here on, whatever happens, or −1. None if there is never one."""
        return None


class IndexPolicy(StatsPolicy):
    """Pulls the arm of largest index, ties at random. Arms with no reward yet tie for first."""

    # True if an arm's lead over the others never falls as its mean rises, and never grows with
    # another pull at the same mean, and the index ignores its key. Long runs then skip most
    # decisions. It is not inherited.
    monotone_index: ClassVar[bool] = False

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        """One number for each arm."""
        raise TypeError(f"{type(self).__name__} must define index(self, setting, stats, key)")

    def choose(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        def scores_of(key: Array) -> Array:
            return _per_arm_values(self, "index", self._scores(setting, stats, key), setting)

        # Two ties broken with the same bits would not be independent.
        scores, draw = (
            (scores_of(key), 0) if is_built_in(self) else with_unused_draw(scores_of, key)
        )
        opened = all_seen(stats) if self._opens(setting) else True
        arm = argmax(jnp.where(opened, scores, -as_float(stats.pulls)), key)
        if draw == 0:
            return arm, memory
        return jnp.where(opened, argmax(scores, key, draw=draw), arm), memory

    def _chances(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        wins = self._wins(setting, stats, memory)
        return shares(after_opening(stats, wins) if self._opens(setting) else wins)

    def _wins(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        """In proportion to each arm's chance of having the largest index."""
        if uses_key(lambda key: self._scores(setting, stats, key)):
            return of_choose(self, setting, stats, memory)
        scores = self._scores(setting, stats, jax.random.key(0))
        return _per_arm_values(self, "index", scores, setting) == largest(scores)

    def _opens(self, setting: Setting) -> bool:
        """Whether arms with no reward come first."""
        return True

    def _scores(self, setting: Setting, stats: Stats, key: Array) -> Array:
        """Anything that is largest where the index is."""
        return self.index(setting, stats, key)


class Chance(NamedTuple):
    """Of the arm that was chosen."""

    log: Array
    is_drawn: Array  # false while the weights have no say, as in the opening round


class RandomisedPolicy(StatsPolicy):
    """Draws arms in proportion to their weights, once each has a reward.

    A subclass writes `weights` or `log_weights`.
    """

    # False if the weights jump as a field moves, which the score of a choice would miss. It has no
    # annotation, so that a subclass may still have a field of this name.
    smooth = True

    def weights(self, setting: Setting, stats: Stats) -> Array:
        """One number for each arm, none negative."""
        logs = _per_arm_values(self, "log_weights", self.log_weights(setting, stats), setting)
        logs = as_float(logs)
        return jnp.exp(logs - jax.lax.stop_gradient(largest(logs)))

    def log_weights(self, setting: Setting, stats: Stats) -> Array:
        """The weights' logarithms, of any size. An arm with −∞ is never drawn."""
        name = type(self).__name__
        raise TypeError(f"{name} must define weights(self, setting, stats), or log_weights")

    @full_precision()
    def probabilities(self, setting: Setting, state: PolicyState) -> Array:
        """The chance that `select` returns each arm."""
        policy, setting = as_seen(self, setting)
        check_state(state, setting)
        return policy._chances(setting, state.stats, state.memory)

    def choose(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        return draw_arm(self._opened_weights(setting, stats), key), memory

    def _chances(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        return shares(self._opened_weights(setting, stats))

    def _chance(self, setting: Setting, stats: Stats, memory: Any, arm: Array) -> Chance:
        """A wrapper that defines this beside `choose` passes on the score of its inner policy."""
        weights = as_float(self.weights(setting, stats))
        return Chance(jnp.log(at_arm(weights, arm)) - jnp.log(total(weights)), all_seen(stats))

    def _opened_weights(self, setting: Setting, stats: Stats) -> Array:
        weights = _per_arm_values(self, "weights", self.weights(setting, stats), setting)
        return after_opening(stats, as_float(weights))


def _per_arm_values(policy: Policy, method: str, values: Array, setting: Setting) -> Array:
    if jnp.shape(values) != (setting.arms,):
        raise ValueError(
            f"{type(policy).__name__}.{method} must return one value for each of the "
            f"{setting.arms} arms, got shape {jnp.shape(values)}"
        )
    return values
