"""A policy around another, which it shows some stats of its choosing."""

from typing import Any, NamedTuple

from jax import Array

from jaxbandit.policies.base import StatsPolicy
from jaxbandit.policies.player import Player
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, check_state


class Wrapped(NamedTuple):
    inner: Any  # the inner policy's memory
    own: Any
    waiting: Array | None = None  # [K]: the wrapper's own choices that await their rewards


class Wrapper(StatsPolicy):
    policy: Policy

    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        check_state(state, setting)
        player, (stats, memory) = Player(self.policy, setting), state
        return player.recommend(self._shown(player, stats, memory.own), memory.inner, key)

    def _shown(self, player: Player, stats: Stats, own: Any) -> Stats:
        return stats

    def _recommender(self) -> str:
        return self.policy._recommender()

    def _check(self) -> None:
        checked_policy(self.policy, f"{type(self).__name__}'s policy")
        super()._check()
