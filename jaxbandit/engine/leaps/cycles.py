"""Leaps for round robin: the arms take turns for as long as no rule can end that.

Every arm's running mean is bounded on both sides, and the rule is tried at the corners of that box.
Near a crossing the blocks shrink to single rounds, so no stop and no commitment comes late.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, AnyArray, as_float, namespace, one_hot, smallest
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.leaps.base import UNCHECKED_BITS, Job, Leap, Leaps, mean_bound, whole_rounds
from jaxbandit.engine.leaps.shares import in_turn, turn_after
from jaxbandit.engine.round import Lane, Run, each_pulled, is_arm
from jaxbandit.identification.fixed_confidence import IdentifyThenCommit, UniformSampling
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.bounded_regret import KnownGap
from jaxbandit.policies.commit import (
    UNDECIDED,
    AdaptiveETC,
    ExploreThenCommit,
    SequentialETC,
    Uniform,
)
from jaxbandit.policies.player import policies_in
from jaxbandit.policies.stats import Stats, all_seen
from jaxbandit.random.streams import SELECTION, stream_key
from jaxbandit.solvers.questions import as_question

# A block that is safe makes the next one longer, and one that is not makes it shorter.
_LONGER, _SHORTER = 1.25, 0.5


class _Cycles(Leaps):
    """A step makes one real decision, and then takes the rounds that are sure to follow it."""

    @classmethod
    def serves(cls, job: Job) -> bool:
        return cls._is_for(job.policy) and not (job.has_batches or job.has_delay)

    @staticmethod
    def _is_for(policy: Any) -> bool:
        raise NotImplementedError

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        for each in policies_in(job.policy):
            if not is_built_in(each):
                return f"{type(each).__name__} is a subclass, which may decide in another way"
        return None

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        xp = namespace(rounds)
        return xp.minimum(rounds, 10 * xp.log1p(rounds))

    def tuning(self, run: Run) -> Array:
        """The length of the next block to try."""
        return as_float(1)

    def _box(self, run: Run, lane: Lane, more: Array) -> tuple[Stats, Stats]:
        """After `more` pulls of each arm, with the lowest and the highest means on the way."""
        stats = run.stats
        later = Stats(stats.t, stats.pulls + more, stats.sums)

        def side(upper: bool) -> Stats:
            means = mean_bound(lane.problem, stats.means, stats.pulls, more, self.level, upper)
            return later._replace(totals=means * later.divisors)

        return side(False), side(True)

    def _at_both_corners(
        self, holds: Callable[[Stats], Array], run: Run, lane: Lane, more: Array
    ) -> Array:
        """For two arms: where each of them is furthest ahead of the other."""
        low, high = self._box(run, lane, more)
        first, second = (
            holds(low._replace(totals=jnp.where(one_hot(arm, 2), high.totals, low.totals)))
            for arm in range(2)
        )
        return all_seen(run.stats) & first & second


class TurnLeaps(_Cycles):
    """Round robin to the end, or until a stopping rule is met, which may be in any round."""

    reads_delta = True

    @staticmethod
    def _is_for(policy: Any) -> bool:
        policy = policy.strategy if isinstance(policy, IdentifyThenCommit) else policy
        while isinstance(policy, Strategy) and policy.sampling is not None:
            policy = policy.sampling
        return isinstance(policy, Uniform | UniformSampling)

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        commits = isinstance(job.policy, IdentifyThenCommit)
        if (found := super().obstacle(job)) or not (job.stops or commits):
            return found
        rule = (job.policy.strategy if commits else job.policy)._stopping_rule()
        if not (isinstance(rule, ThresholdRule) and is_built_in(rule)):
            name = type(rule).__name__ if is_built_in(rule) else "a stopping rule of your own"
            return f"{name} may stop in any round"
        if callable(rule.threshold):
            return "a threshold of your own may fall in any round"
        if not is_built_in(question := as_question(job.question)):
            return f"the answer to {type(question).__name__} may change in any round"
        return None

    def leap(self, run: Run, lane: Lane, tuning: Array, room: Array) -> Leap:
        (arm, memory), arms = _decision(run, lane), len(run.stats.pulls)
        player, more = lane.player, lane.horizon - run.stats.t - 1
        delta = None if lane.risks is None else lane.risks[0]
        if commits := isinstance(player.policy, IdentifyThenCommit):
            player = player.policy._player(player.setting)
            delta = player.setting.delta
        if delta is not None:
            more, rule = whole_rounds(tuning, more), player.policy._stopping_rule()
            box = self._box(run, lane, in_turn(arm, more, arms))
            is_safe = all_seen(run.stats) & ~rule._may_stop(player.setting, run.stats, delta, *box)
            if commits:
                is_safe &= memory.committed == UNDECIDED
            more, tuning = jnp.where(is_safe, more, 0), _retuned(tuning, is_safe)
        if commits:
            turn = turn_after(memory.strategy, more, arms)
            memory = memory._replace(strategy=turn, explored=memory.explored + more)
        else:
            memory = turn_after(memory, more, arms)
        run = _played(run, lane, arm, in_turn(arm, 1 + more, arms), memory)
        return Leap(run, tuning, in_turn(arm, room, arms))


class SweepLeaps(_Cycles):
    """Explore-then-commit decides between sweeps, so a leap starts with the first arm."""

    @staticmethod
    def _is_for(policy: Any) -> bool:
        return isinstance(policy, ExploreThenCommit | AdaptiveETC | SequentialETC)

    def leap(self, run: Run, lane: Lane, tuning: Array, room: Array) -> Leap:
        (arm, memory), arms, done = _decision(run, lane), len(run.stats.pulls), run.memory.sweeps
        player, left = lane.player, lane.horizon - run.stats.t
        if isinstance(player.policy, ExploreThenCommit):
            more = jnp.minimum(player.policy.pulls_per_arm - done - 1, left).astype(left.dtype)
        else:
            more = whole_rounds(tuning, left // arms)

            def goes_on(stats: Stats) -> Array:
                return ~player.policy._has_explored(player.setting, stats, done + more)

            is_safe = self._at_both_corners(goes_on, run, lane, jnp.full(arms, more))
            more, tuning = jnp.where(is_safe, more, 0), _retuned(tuning, is_safe)
        explores = memory.committed == UNDECIDED
        # A sweep that a pause has cut is finished round by round.
        rounds = jnp.where(explores & (arm == 0), _sweeps(1 + more, arms, left), 1)
        reached = jnp.where(explores, arm + rounds, 0)
        memory = memory._replace(turn=(reached % arms).astype(COUNT), sweeps=done + reached // arms)
        run = _played(run, lane, arm, in_turn(arm, rounds, arms), memory)
        return Leap(run, tuning, in_turn(arm, room, arms))


class KnownGapLeaps(_Cycles):
    """Pulls of one arm or pairs of pulls, for as long as the decision stays the same."""

    @staticmethod
    def _is_for(policy: Any) -> bool:
        return isinstance(policy, KnownGap)

    def leap(self, run: Run, lane: Lane, tuning: Array, room: Array) -> Leap:
        (arm, alternates), left = _decision(run, lane), lane.horizon - run.stats.t

        def decides_alike(stats: Stats) -> Array:
            later, still = _decision(run._replace(stats=stats), lane)
            return (later == arm) & (still == alternates)

        def pulls_in(rounds: Array) -> Array:
            return jnp.where(alternates, in_turn(arm, rounds, 2), one_hot(arm, 2) * rounds)

        more, is_pulled = whole_rounds(tuning, left - 1), alternates | one_hot(arm, 2)
        is_safe = self._at_both_corners(decides_alike, run, lane, is_pulled * more)
        # A mean near the bar crosses it some √N times, and no crossing is final.
        unchecked = smallest(jnp.where(is_pulled, run.stats.pulls, run.stats.t)) >> UNCHECKED_BITS
        decisions = 1 + jnp.maximum(jnp.where(is_safe, more, 0), jnp.minimum(unchecked, left - 1))
        decisions = jnp.where(run.memory, 1, decisions)  # the rest of a pair that a pause has cut
        rounds = jnp.where(alternates, _sweeps(decisions, 2, left), decisions)
        run = _played(run, lane, arm, pulls_in(rounds), alternates & (rounds % 2 == 1))
        return Leap(run, _retuned(tuning, is_safe), pulls_in(room))


def _decision(run: Run, lane: Lane) -> tuple[Array, Any]:
    key = stream_key(lane.raw_key, SELECTION, run.stats.t)
    return lane.player.choose(run.stats, run.memory, key)


def _played(run: Run, lane: Lane, arm: Array, counts: Array, memory: Any) -> Run:
    run = run._replace(memory=memory, valid=run.valid & is_arm(arm, run.stats))
    return each_pulled(run, lane, counts)


def _sweeps(count: Array, arms: int, left: Array) -> Array:
    """Their rounds, or those that are `left` if they are fewer."""
    return jnp.where(count > left // arms, left, count * arms)


def _retuned(length: Array, is_safe: Array) -> Array:
    return jnp.clip(length * jnp.where(is_safe, _LONGER, _SHORTER), 1, 2.0**62)
