"""Identification as a regret policy."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, is_risk
from jaxbandit.core.arrays import COUNT, choose_tree
from jaxbandit.identification.strategy import Strategy, checked_strategy
from jaxbandit.identification.tracking import TrackAndStop
from jaxbandit.policies.commit import UNDECIDED
from jaxbandit.policies.player import Player, as_seen, traits
from jaxbandit.policies.policy import StatsPolicy, unless_overridden
from jaxbandit.policies.setting import Setting, known_horizon
from jaxbandit.policies.stats import PolicyState, Stats, check_state
from jaxbandit.solvers.challengers import require_challengers


class _Search(NamedTuple):
    strategy: Any
    committed: Array
    explored: Array  # rounds played before committing


class IdentifyThenCommit(StatsPolicy):
    """Runs `strategy` at risk `delta`, by default 1/T, then pulls its recommendation for good.

    >>> import jaxbandit as jb
    >>> policy = IdentifyThenCommit(jb.UniformSampling(), delta=0.01)
    """

    strategy: Strategy = TrackAndStop()
    delta: float | None = None

    may_commit = True
    memory_terms = ("delta", "family", "horizon")

    def __post_init__(self) -> None:
        checked_strategy(self.strategy)

    def conditions(self) -> Iterator[Condition]:
        if self.delta is not None:
            yield is_risk(self.delta), "delta must lie strictly between 0 and 1", self.delta

    def start(self, setting: Setting) -> _Search:
        require_challengers(setting.arms)
        undecided, zero = jnp.asarray(UNDECIDED, COUNT), jnp.zeros((), COUNT)
        return _Search(self._player(setting).start(), undecided, zero)

    def choose(self, setting: Setting, stats: Stats, memory: _Search, key: Array) -> tuple:
        player = self._player(setting)
        stops = player.policy.should_stop(player.setting, player.state(stats, memory.strategy))
        due = (memory.committed == UNDECIDED) & stops
        committed = jnp.where(due, player.recommend(stats, memory.strategy, key), memory.committed)
        arm, searching = player.choose(stats, memory.strategy, key)
        return choose_tree(
            committed == UNDECIDED,
            (arm, _Search(searching, committed, memory.explored + 1)),
            (committed, memory._replace(committed=committed)),
        )

    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        policy, setting = as_seen(self, setting)
        check_state(state, setting)
        stats, memory = state
        current = policy._player(setting).recommend(stats, memory.strategy, key)
        return jnp.where(memory.committed == UNDECIDED, current, memory.committed)

    def learn(self, setting: Setting, memory: _Search, arm: Array, reward: Array) -> _Search:
        learnt = self._player(setting).learn(memory.strategy, arm, reward)
        searching = memory.committed == UNDECIDED
        return memory._replace(strategy=choose_tree(searching, learnt, memory.strategy))

    learns_one_by_one = unless_overridden("learn", value=False)

    def committed_arm(self, memory: _Search) -> Array:
        return memory.committed

    def _player(self, setting: Setting) -> Player:
        delta: Array = self.delta
        if delta is None:
            delta = 1 / jnp.maximum(known_horizon(self, setting), 2)
        return Player(self.strategy, setting.replace(delta=delta))
