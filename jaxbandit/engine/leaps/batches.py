"""A batch of feedback as one step: a count of pulls for each arm, and the sum of their rewards."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import AnyArray, choose_tree, namespace, one_hot, total
from jaxbandit.core.errors import explained
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.leaps import batch_choices
from jaxbandit.engine.leaps.base import Job, Leap, Leaps
from jaxbandit.engine.round import Lane, Run, each_pulled
from jaxbandit.engine.steppers import can_commit
from jaxbandit.engine.user_code import Usage
from jaxbandit.environments.feedback import checked_looks
from jaxbandit.identification.fixed_budget import _Elimination
from jaxbandit.random.streams import SELECTION, stream_key
from jaxbandit.solvers.questions import question_for

# Thompson's chances cost about as much as this many of its draws.
_ROUNDS_IN_A_QUADRATURE = 512


class Batches(Leaps):
    """No bound is needed, since nothing is learnt before the batch ends."""

    @classmethod
    def serves(cls, job: Job) -> bool:
        return job.has_batches and not job.has_delay

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        found: list[str | None] = []
        question = None if job.question is None else question_for(job.problem, job.question)
        tolerance = job.options.tolerance
        usage = Usage(job.problem, job.policy, question, 0, None, job.stops, tolerance, False)
        with using_64_bits(), explained(job.problem, job.policy):
            jax.eval_shape(lambda x: found.append(batch_choices.obstacle(x.player)), usage.lane())
        return found[0]

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        if job.options.feedback_at is None:
            return rounds / float(job.options.feedback_every)
        looks = checked_looks(job.options.feedback_at).astype(np.float64)
        return namespace(rounds).searchsorted(looks, rounds) + 1.0

    def size(self, run: Run, lane: Lane) -> Array | int:
        """Of the batch that starts now, were there no horizon."""
        return 1 if lane.feedback is None else lane.feedback.batch_around(run.stats.t)[1]

    def leap(self, run: Run, lane: Lane, tuning: Any, room: Array) -> Leap:
        t, size, now = run.stats.t, self.size(run, lane), (lane.player, run.stats, run.memory)
        length, key = jnp.minimum(size, lane.horizon - t), stream_key(lane.raw_key, SELECTION, t)
        if can_commit(lane.policy):  # as in plain rounds, the stats then stand still
            length = jnp.minimum(batch_choices.exploring_rounds(*now, length), length - 1) + 1

        def choose(rounds: Array) -> tuple:
            return batch_choices.choose_batch(*now, key, rounds)

        # Of a batch that passes a record, only the pulls up to there are read.
        rounds = jnp.minimum(length, room)
        if batch_choices.may_take_a_pull_back(lane.policy):
            pulls, memory = _by_halving(choose, run, length, rounds)
        elif batch_choices.needs_quadrature(lane.policy):
            pulls, memory = _by_rounds_if_short(choose, run, lane, length, rounds)
        else:
            pulls, memory = choose(rounds)
        run = each_pulled(run, lane, pulls)
        stats, valid = run.stats._replace(t=t + length), run.valid & (total(pulls) == rounds)
        if lane.feedback is not None:  # a batch that the horizon cuts short lets no strategy stop
            run = run._replace(delivered=choose_tree(length == size, stats, run.delivered))
        return Leap(run._replace(stats=stats, memory=memory, valid=valid), tuning, pulls)


class Phases(Batches):
    """A strategy that drops arms between phases reads no reward within one."""

    @classmethod
    def serves(cls, job: Job) -> bool:
        return isinstance(job.policy, _Elimination)

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        return namespace(rounds).minimum(rounds, job.problem.arms)

    def size(self, run: Run, lane: Lane) -> Array:
        player = lane.player
        phase = player.policy._current(player.setting, run.stats, run.memory)
        return jnp.maximum(total(jnp.where(phase.active, phase.quota - run.stats.pulls, 0)), 1)


def _by_rounds_if_short(
    choose: Callable, run: Run, lane: Lane, length: Array, rounds: Array
) -> tuple:
    def choose_one(done: Array, chosen: tuple) -> tuple:
        key = stream_key(lane.raw_key, SELECTION, run.stats.t + done)
        arm, memory = lane.player.choose(run.stats, chosen[1], key)
        return chosen[0] + one_hot(arm, len(chosen[0])), memory

    is_long, start = length > _ROUNDS_IN_A_QUADRATURE, (0 * run.stats.pulls, run.memory)
    chosen = jax.lax.fori_loop(0 * rounds, jnp.where(is_long, 0, rounds), choose_one, start)
    # A loop in place of a branch, of which vmap would take both sides.
    loop: tuple = is_long, chosen
    return jax.lax.while_loop(lambda x: x[0], lambda _: (False, choose(rounds)), loop)[1]


def _by_halving(choose: Callable, run: Run, length: Array, rounds: Array) -> tuple:
    """`choose(length)`, or its first `rounds`, so that more rounds never take a pull away.

    The pulls at the middle of an interval are kept between those at its ends.
    """

    def halve(loop: tuple) -> tuple:
        _, middle, low, high, below, above, _, _ = loop
        chosen, memory = choose(middle)
        pulls = jnp.clip(chosen, below, above)
        excess = total(pulls - chosen)
        spare = jnp.minimum(jnp.where(excess > 0, pulls - below, above - pulls), abs(excess))
        moved = jnp.clip(abs(excess) - jnp.pad(jnp.cumsum(spare[:-1]), (1, 0)), 0, spare)
        pulls = jnp.where(excess > 0, pulls - moved, pulls + moved)
        ends = (middle, high, pulls, above), (low, middle, below, pulls)
        low, high, below, above = choose_tree(middle < rounds, *ends)
        return middle != rounds, low + ((high - low) >> 1), low, high, below, above, pulls, memory

    none = 0 * run.stats.pulls
    start = True, length, 0 * length, length, none, none + length, none, run.memory
    return jax.lax.while_loop(lambda loop: loop[0], halve, start)[-2:]
