"""A rough estimate of how long a job would take, by which one that would take days is refused."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import FEW_ARMS, MAX_COUNT, AnyArray, is_traced, namespace
from jaxbandit.core.records import is_built_in
from jaxbandit.engine import machine
from jaxbandit.engine.drivers import LANE_GROUP
from jaxbandit.engine.leaps.base import Job, Leaps, assumed_variances, exploring_pulls
from jaxbandit.engine.steppers import Commitment, can_commit
from jaxbandit.families.base import gaps, per_instance
from jaxbandit.identification.fixed_confidence import IdentifyThenCommit
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.commit import AdaptiveETC, ExploreThenCommit, SequentialETC
from jaxbandit.policies.player import histogram_grid
from jaxbandit.solvers.questions import Game, asks_best_arm
from jaxbandit.user_code.compiled import jit

_DAY = 86_400
# A quick policy's round on one core, for each arm, in a run that shares its vector with others.
_SECONDS_AN_ARM = 4e-9
# In rounds. A plain run that has committed still passes through every launch.
_SKIPPED_ROUND = 2.0**-18


class Search(NamedTuple):
    """What a run must show before it stops. Each is None where it is not given."""

    risks: Any
    tolerance: Any
    question: Any


@np.errstate(all="ignore")
def require_playable(
    job: Job, leaps: Leaps | None, obstacle: str | None, lanes: int, search: Search
) -> AnyArray | bool:
    """Refuse a job that would take days. Where its numbers are traced, say which instances would.

    The job's problem has the shape of the batch. `obstacle` is why it does not leap, if known.
    """
    is_plain_by_choice = leaps is None and obstacle is None and job.horizon <= MAX_COUNT
    if is_plain_by_choice or job.options.trace or job.options.probabilities:
        return True  # memory limits a trace first
    if _days(job, lanes, np.array(float(job.horizon))).max() <= 1:
        return True
    with jax.ensure_compile_time_eval():  # under jit too, concrete numbers get a refusal
        rounds = _decided_rounds(job, leaps, search)
        days = _days(job, lanes, rounds if leaps is None else leaps.steps(job, rounds))
    if is_traced(days) or not np.any(days > 1):
        return ~(days > 1)
    subject = "this job"
    if leaps is None:
        cause = (
            f"it cannot leap, because {obstacle}" if obstacle else "leap=False plays every round"
        )
    elif job.has_batches and type(leaps) is not Leaps:
        cause = "each batch of feedback is a step, and there are too many: let feedback_at grow"
    elif np.any(np.sum(gaps(job.problem) == 0, -1) > 1):
        subject = "round by round, this job"
        cause = "its best arms tie, so no arm keeps the lead for long"
    else:
        cause = f"on these arms {type(job.policy).__name__} keeps to no arm for long enough to leap"
    way_out = ", or pass leap=False to play it all the same" * (job.horizon <= MAX_COUNT)
    message = f"{subject} would take some {np.nanmax(days):.2g} days or more: {cause}."
    return require(False, f"{message} Ask for fewer rounds or runs{way_out}")


def _days(job: Job, lanes: int, steps: AnyArray) -> AnyArray:
    """For each instance. No run is quicker than its own steps, however many cores there are."""
    devices, arms = machine.devices(), job.problem.arms
    together = LANE_GROUP if arms <= FEW_ARMS else 1
    at_once = together * machine.cores()
    if devices[0].platform != "cpu":
        at_once = machine.LANES_AT_ONCE * len(devices)
    xp = namespace(steps)
    steps = xp.maximum(steps, xp.minimum(steps, xp.mean(steps)) * lanes / at_once)
    grid = histogram_grid(job.policy)  # each of whose bins costs as much as an arm
    return steps * (arms * (grid.bins if grid else 1) * together * _SECONDS_AN_ARM / _DAY)


def _decided_rounds(job: Job, leaps: Leaps | None, search: Search) -> AnyArray:
    """Before a run stops or commits: [*batch]. It is 0 where only a user's code knows."""
    problem, policy, horizon = job.problem, job.policy, float(job.horizon)
    sees_all = job.options.observe or job.options.variances
    skips = leaps is not None or (not sees_all and Commitment.suits(job))
    if not (job.stops or (skips and can_commit(policy))):
        return np.full(problem.batch_shape, horizon)
    least = 0.0 if leaps or job.stops else horizon * _SKIPPED_ROUND
    if isinstance(policy, IdentifyThenCommit):
        delta = 1 / horizon if policy.delta is None else policy.delta
        policy, search = policy.strategy, Search(delta, None, None)
    if isinstance(policy, Strategy):
        rule = policy._stopping_rule(job.policy.family or problem)
        is_known = policy._stops_by_its_rule and isinstance(rule, ThresholdRule)
        is_known = is_known and is_built_in(rule) and not callable(rule.threshold)
        rounds = _stopping_time(job._replace(policy=policy), search) if is_known else 0.0
    elif type(policy) is ExploreThenCommit:
        rounds = policy.pulls_per_arm * float(problem.arms)
    elif type(policy) is AdaptiveETC:
        rounds = exploring_pulls(job).sum(-1)
    elif type(policy) is SequentialETC:  # it stops even at a tie
        limit = assumed_variances(job).sum(-1) / policy.gap**2
        rounds = namespace(problem, limit).minimum(exploring_pulls(job).sum(-1), limit)
    else:
        rounds = 0.0
    xp = namespace(rounds)
    return xp.broadcast_to(xp.clip(rounds, least, horizon), problem.batch_shape)


def _stopping_time(job: Job, search: Search) -> AnyArray:
    """2σ² log(1/δ)/Δ², which the closest pair alone needs at the least."""
    problem, variances = job.problem, assumed_variances(job)
    if asks_best_arm(search.question):
        gap = namespace(problem).sort(gaps(problem), -1)[..., 1]
    else:
        gap = _least_leads(Game(problem, search.question))
    xp = namespace(gap, search, variances)
    gap = xp.asarray(gap) + (0 if search.tolerance is None else search.tolerance)
    needed = -2 * variances.mean(-1) * xp.log(xp.min(xp.asarray(search.risks)))
    return xp.where(gap > 0, needed / xp.where(gap > 0, gap, 1) ** 2, np.inf)


@jit
def _least_leads(games: Game) -> jax.Array:
    def least(game: Game) -> jax.Array:
        return game.pairs.listed_leads(game.problem.means).min()

    return per_instance(least, games)
