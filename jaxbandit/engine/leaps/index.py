"""Leaps for a monotone index: an arm that leads even in the worst case gets the whole block."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, AnyArray, as_float, at_arm, choose_tree, namespace, one_hot
from jaxbandit.engine.leaps.base import (
    UNCHECKED_BITS,
    Job,
    Leap,
    Leaps,
    assumed_variances,
    exploring_pulls,
    mean_bound,
    reward_variances,
    whole_rounds,
)
from jaxbandit.engine.round import Lane, Run, draw_sum, with_pulls
from jaxbandit.engine.steppers import has_monotone_index, lead, lead_after
from jaxbandit.families.base import one_arm
from jaxbandit.policies.index import Greedy
from jaxbandit.policies.policy import opening_or
from jaxbandit.policies.stats import all_seen
from jaxbandit.random.choice import argmax
from jaxbandit.random.streams import SELECTION, stream_key

# A block is chosen so that its worst case would use up this share of the lead.
_USED = 0.9
# Once its room above the lowest mean has shrunk by this factor, a block is better checked afresh.
_SHRUNK = 0.3
_MOST_PIECES = 16
_HUGE = 1e300


class _Tried(NamedTuple):
    """The length of a block, and how much of a lead its worst case lost."""

    length: Array
    loss: Array

    def length_for(self, lead: Array) -> Array:
        """The loss grows between the length's root and the length itself: take the shorter."""
        ratio = _USED * lead / self.loss
        return jnp.maximum(self.length * jnp.where(ratio < 1, ratio**2, ratio), 1)


class _Drawn(NamedTuple):
    pulls: Array
    total: Array
    certain: Array  # the pulls that will follow the next one
    tried: _Tried
    pieces_left: Array


class IndexLeaps(Leaps):
    """The worst case is the arm's lowest running mean, with its count at the block's end.

    Indices cost more than draws. So a block is drawn in pieces, for as long as the mean stays above
    that lowest one, and only the pieces need a bound on their noise.
    """

    @classmethod
    def serves(cls, job: Job) -> bool:
        is_prompt = not (job.has_batches or job.has_delay)
        return has_monotone_index(job.policy) and is_prompt and not job.stops

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        """Close arms take turns about √(N log T) times, and each turn takes some hundred steps."""
        pulls, log = exploring_pulls(job), math.log(job.horizon)
        xp = namespace(pulls)
        # With no bonus, an index soon keeps to one arm, unless constant ones tie.
        has_bonus = (assumed_variances(job) > 0) & (not isinstance(job.policy, Greedy))
        pulls = pulls * (has_bonus | (reward_variances(job.problem) == 0))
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
        now, own = jnp.minimum(lead(scores, arm), _HUGE), one_hot(arm, len(scores))

        pulls, mean = at_arm(stats.pulls, arm), at_arm(stats.means, arm)
        wanted = _Tried(*(at_arm(x, arm) for x in tuning)).length_for(now)
        more = whole_rounds(wanted, jnp.minimum(pulls, lane.horizon - stats.t - 1))
        piece = whole_rounds(jnp.ceil(as_float(more) / _pieces(run)), more)
        lowest = mean_bound(one_arm(lane.problem, arm), mean, pulls, piece, self.level)
        worst = lead_after(player, stats, arm, lowest, more)
        is_safe = opened & (now > 0) & (worst > 0)
        run = self._pulled_above(run, lane, arm, lowest, more * is_safe, piece * is_safe)

        # Where the scores give no measure of the loss, the block doubles or halves.
        loss = now - worst
        is_measured = (loss > 0) & (now < _HUGE) & (loss < _HUGE)
        loss = jnp.where(is_measured, loss, now * jnp.where(is_safe, 0.25, 2))
        tuning = choose_tree(own, _Tried(as_float(more), loss), tuning)
        return Leap(run, tuning, jnp.where(own, room, 0))

    def _pulled_above(
        self, run: Run, lane: Lane, arm: Array, lowest: Array, more: Array, piece: Array
    ) -> Run:
        """A pull, and up to `more` while the mean stays above `lowest`. It does for a `piece`."""
        single_arm, stats = one_arm(lane.problem, arm), run.stats
        pulls, mean, earlier = (at_arm(x, arm) for x in (stats.pulls, stats.means, stats.sums))
        sum_of = functools.partial(draw_sum, single_arm, lane.raw_key, arm)

        def draw(so_far: _Drawn) -> _Drawn:
            count, total, certain, tried, pieces_left = so_far
            taken = 1 + jnp.maximum(certain, (pulls + count) >> UNCHECKED_BITS)
            taken = jnp.minimum(taken, lane.horizon - stats.t - count)
            count, total = count + taken, total + sum_of(pulls + count, taken)
            latest = (earlier + total) / as_float(pulls + count)
            goes_on = (count <= more) & (latest - lowest > _SHRUNK * (mean - lowest))
            length = whole_rounds(tried.length_for(latest - lowest), more - count)
            bound = mean_bound(single_arm, latest, pulls + count, length, self.level)
            certain, tried = length * (bound >= lowest), _Tried(as_float(length), latest - bound)
            return _Drawn(count, total, certain, tried, (pieces_left - 1) * goes_on)

        nothing = jnp.zeros_like(jax.eval_shape(sum_of, pulls, pulls))
        tried, pieces = _Tried(as_float(piece), mean - lowest), _pieces(run)
        drawn = _Drawn(0 * pulls, nothing, piece, tried, jnp.asarray(pieces, COUNT))
        if pieces == 1:
            drawn = draw(drawn)
        else:
            drawn = jax.lax.while_loop(lambda drawn: drawn.pieces_left > 0, draw, drawn)
        return with_pulls(run, arm, drawn.pulls, drawn.total)


def _pieces(run: Run) -> int:
    """So many draws cost about as much as the indices."""
    return min(max(len(run.stats.pulls) // 2, 1), _MOST_PIECES)
