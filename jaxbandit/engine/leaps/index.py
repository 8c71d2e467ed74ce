"""Leaps for a monotone index: an arm that leads even in the worst case gets the whole block."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import AnyArray, as_float, at_arm, namespace, one_hot
from jaxbandit.engine.leaps.base import (
    UNCHECKED_BITS,
    Job,
    Leap,
    Leaps,
    exploring_pulls,
    mean_bound,
    whole_rounds,
)
from jaxbandit.engine.round import Lane, Run, pulled
from jaxbandit.engine.steppers import has_monotone_index, lead, lead_after
from jaxbandit.families.base import one_arm
from jaxbandit.policies.policy import opening_or
from jaxbandit.policies.stats import all_seen
from jaxbandit.random.choice import argmax
from jaxbandit.random.streams import SELECTION, stream_key

# A block is chosen so that its worst case would use up this share of the lead.
_USED = 0.9


class _Tried(NamedTuple):
    """Each arm's last block, and the lead that its worst case lost: [K]."""

    length: Array
    loss: Array


class IndexLeaps(Leaps):
    """The worst case is the arm's lowest running mean, with its count at the block's end."""

    @classmethod
    def serves(cls, job: Job) -> bool:
        is_prompt = not (job.has_batches or job.has_delay)
        return has_monotone_index(job.policy) and is_prompt and not job.stops

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        """Close arms take turns about √(N log T) times, and each turn takes some hundred steps."""
        pulls, log = exploring_pulls(job), math.log(job.horizon)
        xp = namespace(pulls)
        turns = xp.minimum(100 * xp.sqrt(pulls * log), 2**UNCHECKED_BITS * log)
        return xp.where(pulls < job.horizon, xp.minimum(pulls, turns), pulls).sum(-1)

    def tuning(self, run: Run) -> _Tried:
        return _Tried(as_float(run.stats.pulls) + 1, as_float(run.stats.pulls))

    def leap(self, run: Run, lane: Lane, tuning: _Tried, room: Array) -> Leap:
        player, stats = lane.player, run.stats
        policy, key = player.policy, stream_key(lane.raw_key, SELECTION, stats.t)
        opened = all_seen(stats) if policy.has_opening_round(player.setting) else True
        scores = opening_or(opened, stats, policy.argmax_scores(player.setting, stats, key))
        arm = argmax(scores, key)
        now, pulls = jnp.minimum(lead(scores, arm), 1e300), at_arm(stats.pulls, arm)

        # The loss grows with the block, between its root and itself: take the shorter answer.
        ratio = _USED * now / at_arm(tuning.loss, arm)
        wanted = at_arm(tuning.length, arm) * jnp.where(ratio < 1, ratio**2, ratio)
        left = lane.horizon - stats.t - 1
        more = whole_rounds(jnp.maximum(wanted, 1), jnp.minimum(pulls, left))
        mean = at_arm(stats.means, arm)
        lowest = mean_bound(one_arm(lane.problem, arm), mean, pulls, more, self.level)
        worst = lead_after(player, stats, arm, lowest, more)
        is_safe = opened & (now > 0) & (worst > 0)

        # Where the scores give no measure of the loss, the block doubles or halves.
        loss = now - worst
        is_measured = (loss > 0) & (now < 1e300) & (loss < 1e300)
        loss = jnp.where(is_measured, loss, now * jnp.where(is_safe, 0.25, 2))
        own = one_hot(arm, len(scores))
        tuning = _Tried(*(jnp.where(own, as_float(x), old) for x, old in zip((more, loss), tuning)))

        unchecked = jnp.minimum(pulls >> UNCHECKED_BITS, left)
        count = 1 + jnp.where(is_safe, jnp.maximum(more, unchecked), unchecked)
        return Leap(pulled(run, lane, arm, count), tuning, jnp.where(own, room, 0))
