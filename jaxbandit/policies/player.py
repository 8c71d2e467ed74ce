"""One way to drive any policy, for whoever already keeps the run's stats."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, float_dtype, strongly_typed
from jaxbandit.core.errors import described, explained
from jaxbandit.core.records import declares
from jaxbandit.policies.assumptions import as_seen
from jaxbandit.policies.base import Chance
from jaxbandit.policies.chances import chances_of
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, empirical_best


class Player:
    """A policy in its setting.

    A `StatsPolicy` borrows the caller's stats, which then exist once and can be delivered late by
    a copy. Any other policy's whole state is its memory.
    """

    def __init__(self, policy: Policy, setting: Setting) -> None:
        self.policy, self.setting = as_seen(policy, setting)
        self.borrows_stats = policy._borrows_stats()

    @explained()
    def start(self) -> Any:
        begin = self.policy.start if self.borrows_stats else self.policy.init
        # A loop's carry cannot be weakly typed.
        return jax.tree.map(strongly_typed, begin(self.setting))

    @explained()
    def choose(self, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        if self.borrows_stats:
            chosen = self.policy.choose(self.setting, stats, memory, key)
        else:
            chosen = self.policy.select(self.setting, memory, key)
        if not (isinstance(chosen, tuple) and len(chosen) == 2):
            raise TypeError(f"{self._name} must return a pair (arm, state) when it selects")
        return checked_arm(chosen[0], self._name), self._same_form(memory, chosen[1])

    @explained()
    def learn(self, memory: Any, arm: Array, reward: Array) -> Any:
        learn = self.policy._learn if self.borrows_stats else self.policy.update
        return self._same_form(memory, learn(self.setting, memory, arm, reward))

    @explained()
    def recommend(self, stats: Stats, memory: Any, key: Array) -> Array:
        if type(self.policy).recommend is Policy.recommend:
            return empirical_best(stats, key)
        arm = self.policy.recommend(self.setting, self.state(stats, memory), key)
        return checked_arm(arm, self.policy._recommender())

    @explained()
    def probabilities(self, stats: Stats, memory: Any) -> Array:
        """The chance that `choose` gives each arm."""
        return chances_of(self.policy, self.setting, stats, memory)

    def chance(self, stats: Stats, memory: Any, arm: Array) -> Chance:
        """Of `choose` giving `arm` from this memory. Only for a policy that has `_chance`."""
        return self.policy._chance(self.setting, stats, memory, arm)

    def committed(self, memory: Any) -> Array | None:
        commits = self.borrows_stats and declares(self.policy, "_commits")
        return self.policy._committed(memory) if commits else None

    def state(self, stats: Stats, memory: Any) -> Any:
        """The state that the policy's own methods take."""
        return PolicyState(stats, memory) if self.borrows_stats else memory

    @property
    def _name(self) -> str:
        return type(self.policy).__name__

    def _same_form(self, before: Any, after: Any) -> Any:
        return in_same_form(before, after, f"{self._name}'s")


def checked_arm(arm: Any, source: str) -> Array:
    if not is_scalar(arm, jnp.integer):
        raise TypeError(f"{source} must give its arm as one integer, got {described(arm)}")
    return jnp.asarray(arm).astype(COUNT)


def is_scalar(value: Any, kind: Any) -> bool:
    if not isinstance(value, int | float) and not hasattr(value, "dtype"):
        return False
    return jnp.ndim(value) == 0 and jnp.issubdtype(jnp.result_type(value), kind)


def in_same_form(before: Any, after: Any, whose: str) -> Any:
    after = jax.tree.map(strongly_typed, after)
    forms: list[Any] = [*map(jax.tree.structure, (before, after))]
    if float_dtype().itemsize == 8 and forms[0] == forms[1]:
        after = jax.tree.map(_as_wide, before, after)
    old, new = jax.tree.map(described, (before, after))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(
            f"{whose} state must keep its structure, shapes and dtypes, but {old} became {new}"
        )
    return after


def _as_wide(before: Array, after: Array) -> Array:
    """Code that is written for 32 bits also runs in live calls, which mix them with 64."""
    kinds = {str(getattr(leaf, "dtype", None)) for leaf in (before, after)}
    is_mixed = kinds in ({"float32", "float64"}, {"int32", "int64"})
    return after.astype(before.dtype) if is_mixed else after
