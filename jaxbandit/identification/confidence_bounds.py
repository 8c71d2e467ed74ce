"""Strategies that sample by KL confidence bounds."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, first_best, one_hot, some, total
from jaxbandit.core.records import with_fields
from jaxbandit.identification.evidence import leading_arm, starved_first, unmeasured
from jaxbandit.identification.intervals import beaten_arms, confidence_bounds
from jaxbandit.identification.stopping import ConfidenceStopping, Margin
from jaxbandit.identification.strategy import Strategy, check_question
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, after_opening, all_seen, seen_means
from jaxbandit.random.choice import argmax
from jaxbandit.solvers.challengers import leader_scores, without_leader
from jaxbandit.solvers.questions import against_the_rest

_NOBODY = -1


class KLLUCB(Strategy):
    """Pulls the empirical best, then the other arm of largest KL upper bound, until they part.

    From Kaufmann and Kalyanakrishnan (2013). The bounds are at level β(t, δ)/N, with the β that
    `threshold` names.

    >>> KLLUCB(threshold="heuristic")
    KLLUCB(threshold='heuristic')
    """

    reads_delta = True
    best_arm_only = True
    shift_invariant = True
    memory_terms = ()
    _default_stopping = ConfidenceStopping

    def start(self, setting: Setting) -> Array:
        check_question(self, setting.question)
        return jnp.asarray(_NOBODY, COUNT)

    def choose(self, setting: Setting, stats: Stats, memory: Array, key: Array) -> tuple:
        leader, delta = leading_arm(stats, key), _known_delta(self, setting)
        upper = confidence_bounds(self.threshold, setting, stats, delta, upper=True)
        rivals = jnp.where(one_hot(leader, setting.arms), -jnp.inf, upper)
        rivals = starved_first(setting, stats, stats.pulls, rivals)
        # While an arm has no reward, that is the one found here.
        rival = argmax(after_opening(stats, rivals), key)
        starts_pair = all_seen(stats) & (memory == _NOBODY)
        arm = jnp.where(starts_pair, leader, jnp.where(memory == _NOBODY, rival, memory))
        return arm, jnp.where(starts_pair, rival, _NOBODY)


class _Race(NamedTuple):
    active: Array  # [K]
    asked: Array  # [K]


class Racing(Strategy):
    """Round robin over the arms not yet beaten by the leader's KL lower bound, until one is left.

    From Kaufmann and Kalyanakrishnan (2013). The bounds are at level β(t, δ)/N, with the β that
    `threshold` names.

    >>> Racing(threshold="heuristic")
    Racing(threshold='heuristic')
    """

    reads_delta = True
    best_arm_only = True
    shift_invariant = True
    memory_terms = ("threshold", "family", "setting.delta")

    def start(self, setting: Setting) -> _Race:
        check_question(self, setting.question)
        return _Race(jnp.ones(setting.arms, bool), jnp.zeros(setting.arms, COUNT))

    def choose(self, setting: Setting, stats: Stats, memory: _Race, key: Array) -> tuple:
        # The tolerance counts only for stopping. Used to drop arms, it would add up along a chain
        # of leaders, each dropped by the next.
        exact = with_fields(setting, tolerance=None)
        active = self._survivors(exact, stats, memory.active, _known_delta(self, setting))
        asked = jnp.maximum(memory.asked, stats.pulls)
        arm = argmax(jnp.where(active, -asked, jnp.iinfo(asked.dtype).min), key)
        return arm, _Race(active, asked + one_hot(arm, setting.arms).astype(COUNT))

    def _survivors(self, setting: Setting, stats: Stats, active: Array, delta: Array) -> Array:
        leader = first_best(_standing(stats, active))
        beaten = beaten_arms(self.threshold, setting, stats, delta, leader)
        return active & ~(beaten & ~some(unmeasured(setting, stats)))

    def _stops(self, setting: Setting, state: PolicyState, delta: Array) -> Array:
        if self.stopping is not None:
            return super()._stops(setting, state, delta)
        survivors = self._survivors(setting, state.stats, state.memory.active, delta)
        # Arms dropped at the setting's risk prove nothing at a smaller one.
        return (total(as_float(survivors)) == 1) & (delta >= _known_delta(self, setting))

    def _margin(self, setting: Setting, state: PolicyState, delta: Array) -> Margin:
        if self.stopping is not None:
            return super()._margin(setting, state, delta)
        active = state.memory.active
        leader = first_best(_standing(state.stats, active))
        pairs = against_the_rest(leader, setting.arms)
        pairs = pairs._replace(needed=without_leader(active, leader))
        margin = ConfidenceStopping(self.threshold).margin(setting, state.stats, delta, pairs)
        is_provable = delta >= _known_delta(self, setting)
        return margin._replace(threshold=jnp.where(is_provable, margin.threshold, jnp.inf))

    def _leader(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        return argmax(_standing(state.stats, state.memory.active), key)


def _standing(stats: Stats, active: Array) -> Array:
    return leader_scores(jnp.where(active, seen_means(stats), -jnp.inf), stats.pulls)


def _known_delta(strategy: Strategy, setting: Setting) -> Array:
    if setting.delta is None:
        name = type(strategy).__name__
        raise ValueError(f"{name} samples according to the risk: pass Setting(..., delta=0.05)")
    return setting.delta
