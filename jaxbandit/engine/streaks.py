"""Taking many pulls of one arm at once, where an index policy provably makes them all.

Rewards are counter-based, so a run can draw an arm's next ones ahead. If the arm would lead even
with its lowest running mean and its count at their end, a monotone index chooses it every time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import (
    COUNT,
    MAX_COUNT,
    as_float,
    at_arm,
    choose_tree,
    float_dtype,
    largest,
    one_hot,
    smallest,
)
from jaxbandit.core.records import declares, is_built_in
from jaxbandit.engine.round import Lane, Run
from jaxbandit.engine.tally import counted_next, merged, tally_of
from jaxbandit.families.base import Family, one_arm
from jaxbandit.policies.player import Player
from jaxbandit.policies.policy import IndexPolicy, Policy
from jaxbandit.policies.stats import Stats

# Shorter runs gain less than the second kernel takes to compile.
LEAST_HORIZON, FIRST_ROUND = 2**15, 2**12
# Draws in one turn of the loop, so that a core has independent work.
_TOGETHER = 2
# The worst case is made worse by these shares of the means and of the count, which is far more than
# rounding can move an index.
_MEAN_MARGIN, _COUNT_MARGIN_BITS = 16, 15


class Pace(NamedTuple):
    """How a run's streaks are going."""

    length: Array  # of the next one to try
    work: Array  # so far, in the cost of ordinary rounds

    @classmethod
    def fresh(cls, t: Array) -> "Pace":
        return cls(t, jnp.zeros_like(t, float_dtype()))


def may_pay(policy: Policy, horizon: int) -> bool:
    """What is known before tracing, so that other jobs neither trace nor compile any streak."""
    return declares(policy, "monotone_index") and horizon >= LEAST_HORIZON


def allows_streaks(run: Run, lane: Lane) -> bool:
    policy, setting = lane.player.policy, lane.player.setting
    return (
        type(policy).choose is IndexPolicy.choose
        and lane.player.shares_stats
        # A user's divergence may round too coarsely for the margins.
        and (is_built_in(setting.family) or not is_built_in(policy))
        and isinstance(lane.problem, Family)
        and lane.feedback is None
        and run.stats.spread is None
    )


def by_the_faster_step(play: Callable, state: Any, last: Array) -> Any:
    """Streaks go on in ever longer spells while they pay, and else are tried again later.

    `play(state, end, pace)` plays to a round, with streaks if it is given a pace. The state has the
    round `t`, and `streaks_from`, each the same in all lanes.
    """

    def plain_end(state: Any) -> Array:
        return jnp.minimum(state.streaks_from[0], last)

    def spell_is_due(state: Any) -> Array:
        return (state.streaks_from[0] <= state.t[0]) & (state.t[0] < last)

    def spell(state: Any) -> Any:
        t, since = state.t[0], state.streaks_from[0]
        rounds = jnp.minimum(jnp.maximum(t // 16, t - since), last - t) * spell_is_due(state)
        state, pace = play(state, t + rounds, Pace.fresh(state.t))
        pays = (pace.work.mean() < rounds) | (rounds < t // 64)  # a short spell tells nothing
        later = jnp.maximum(3 * jnp.minimum(state.t, MAX_COUNT // 3), state.t)
        return state._replace(streaks_from=jnp.where(pays, since, later))

    # Loops in place of a branch, of which an outer vmap would take both sides.
    def both(state: Any) -> Any:
        state = jax.lax.while_loop(
            lambda now: now.t[0] < plain_end(now),
            lambda now: play(now, plain_end(now), None)[0],
            state,
        )
        return jax.lax.while_loop(spell_is_due, spell, state)

    return jax.lax.while_loop(lambda now: now.t[0] < last, both, state)


def with_streak(run: Run, lane: Lane, arm: Array, pace: Pace, until: Array) -> tuple[Run, Pace]:
    """The run after more pulls of the arm that it has just pulled, or as it was."""
    stats, single_arm = run.stats, one_arm(lane.problem, arm)
    first, arms = tally_of(stats, arm), len(stats.pulls)
    # Longer streaks fail more often, and shorter ones spend more on their proofs.
    longest = jnp.sqrt(as_float(stats.t) * (arms / 256)).astype(COUNT)
    wanted = jnp.clip(pace.length, _TOGETHER, longest)
    room = jnp.minimum(until, MAX_COUNT - (MAX_COUNT >> _COUNT_MARGIN_BITS) - 1) - stats.t
    turns = jnp.minimum(jnp.minimum(wanted, room), first.pulls[0] >> 6) // _TOGETHER
    mean = first.means[0]

    def draw(_: Array, loop: tuple) -> tuple:
        tally, surplus, deepest = loop
        for _ in range(_TOGETHER):
            deepest = jnp.minimum(deepest, surplus)
            tally, reward = counted_next(tally, single_arm, lane.raw_key, arm)
            surplus += as_float(reward) - mean
        return tally, surplus, deepest

    last, surplus, deepest = jax.lax.fori_loop(0, turns, draw, (first, 0 * mean, 0 * mean))
    lowest = mean + deepest / as_float(first.pulls[0])
    is_safe = jnp.isfinite(surplus) & leads(lane.player, stats, arm, lowest, last.t - stats.t)
    is_safe &= run.valid & (smallest(stats.pulls) > 0)
    # An arm that has few pulls says nothing of the leader's next streak.
    length = jnp.where(
        turns * _TOGETHER * 2 > wanted, jnp.where(is_safe, wanted * 4, wanted // 4), wanted
    )
    stats = merged(stats, choose_tree(is_safe, last, first), arm)
    # Lanes draw together, so each pays for the longest streak. A draw costs about one arm's index.
    return run._replace(stats=stats), Pace(length, pace.work + 2 + as_float(longest) / arms)


def leads(player: Player, stats: Stats, arm: Array, mean: Array, pulls: Array) -> Array:
    """Whether the arm alone has the largest index with this mean, after so many more pulls."""
    own, count = one_hot(arm, len(stats.pulls)), at_arm(stats.pulls, arm)
    pulls += 1 + ((count + pulls) >> _COUNT_MARGIN_BITS)
    margin = _MEAN_MARGIN * np.finfo(float_dtype()).eps * largest(jnp.abs(stats.means))
    mean = jnp.maximum(mean - margin, player.setting.family.reward_range[0])
    worst = Stats(
        stats.t + pulls,
        jnp.where(own, count + pulls, stats.pulls),
        jnp.where(own, mean * as_float(count + pulls), stats.sums),
        None,
    )
    scores = as_float(player.policy.argmax_scores(player.setting, worst, jax.random.key(0)))
    return at_arm(scores, arm) > largest(jnp.where(own, -jnp.inf, scores))
