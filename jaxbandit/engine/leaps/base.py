"""What all leaps share: how one passes a record, a commitment, and the bound on a running mean.

A leap draws only the sum of a block of rewards. It first bounds how far their running mean can
stray, and makes sure that within those bounds it knows what the policy would do. The bounds use the
true means, but only to choose how to compute: the policy sees nothing of them.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import (
    COUNT,
    AnyArray,
    as_float,
    choose_tree,
    is_first_largest,
    is_traced,
    namespace,
    one_hot,
)
from jaxbandit.core.lanes import Shared
from jaxbandit.core.options import Options
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.drivers import Driver
from jaxbandit.engine.round import Ending, Lane, Run, conclusion, play_round, pulled
from jaxbandit.engine.steppers import Stepper, can_commit, ending_after_commitment
from jaxbandit.environments.feedback import Pull
from jaxbandit.families.base import Family, gaps
from jaxbandit.families.bounded import Bounded
from jaxbandit.families.builtin import FAMILIES

# A bound on a running mean fails with probability exp(−LEVEL) at most.
LEVEL = 32 * math.log(2)
# Where no block is certain, an arm with N pulls gets N >> UNCHECKED_BITS more, with no decision.
UNCHECKED_BITS = 24


class Job(NamedTuple):
    """What decides whether a call leaps. No number in a record has a say, as it may be traced."""

    problem: Any
    policy: Any
    options: Options
    horizon: int  # or the budget, or the cap
    stops: bool  # at a fixed risk
    question: Any = None

    @property
    def family(self) -> Family:
        """The one that the policy assumes."""
        return self.policy.family or self.problem

    @property
    def has_batches(self) -> bool:
        return self.options.feedback_at is not None or bool(self.options.feedback_every != 1)

    @property
    def has_delay(self) -> bool:
        delay = self.options.delay
        return is_traced(delay) or not (delay is None or (np.ndim(delay) == 0 and delay == 0))


class Leap(NamedTuple):
    """If it ends past the room that it was given, only `first` and `run.stats.t` are read."""

    run: Run
    tuning: Any
    first: Array  # [K]: the pulls of its first rounds, as many as there is room for


class _State(NamedTuple):
    time: Array
    ahead: Array  # [K]: the pulls since the stats, which stand at the start of a leap
    tuning: Any


@dataclasses.dataclass(frozen=True)
class Leaps(Stepper):
    """Plays rounds until a policy commits, and the rest in one draw. A subclass leaps before that.

    A record must not cut a leap short, or the run would depend on it. So a leap that would pass one
    only shows its first pulls. The stats stand still, and the next step draws the same leap again.
    """

    level: float = LEVEL
    # Whether the stats stand still at a commitment, so that a score leaves out the later rewards.
    ends_at_commitment: bool = False

    jumps_from = 0
    counts_steps = True
    # Whether a leap depends on the risk, so that each of a list of them needs runs of its own.
    reads_delta: ClassVar[bool] = False

    @classmethod
    def serves(cls, job: Job) -> bool:
        """Whether it is the way for this kind of policy and feedback."""
        return can_commit(job.policy) and not job.stops

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        """Why a job that it serves cannot take it after all, to follow "cannot leap, because"."""
        return None

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        """About how many a run takes, for the `rounds` that it would decide one by one: [*batch].

        A job is refused on this, so it should err low. The problem's numbers may be traced.
        """
        return rounds

    def tuning(self, run: Run) -> Any:
        """What one leap hands on to the next, such as its length. It depends on the past alone."""

    def leap(self, run: Run, lane: Lane, tuning: Any, room: Array) -> Leap:
        """At least a round, and not past the horizon. Only `first` may depend on the `room`."""
        played, _ = play_round(run, lane)
        return Leap(played, tuning, 0 * run.stats.pulls)

    def start(self, run: Run) -> Run:
        return run._replace(stepping=_State(run.stats.t, run.stats.pulls, self.tuning(run)))

    def time(self, run: Run) -> Array:
        return run.stepping.time

    def pulls(self, run: Run, lane: Lane) -> Array:
        return run.stats.pulls + run.stepping.ahead

    def share(self, rounds: AnyArray, horizon: AnyArray) -> AnyArray:
        return np.log1p(rounds) / np.log1p(horizon)

    def step(self, run: Run, lane: Lane, until: Array) -> tuple[Run, Pull]:
        tuning, run, room = run.stepping.tuning, run._replace(stepping=None), until - run.stats.t
        leap, stands_still = self.leap(run, lane, tuning, room), ~run.valid
        if (arm := _committed(run, lane)) is not None:
            rest = run if self.ends_at_commitment else _to_the_horizon(run, lane, arm)
            first = jnp.where(one_hot(arm, len(run.stats.pulls)), room, 0)
            leap = choose_tree(arm < 0, leap, Leap(rest, tuning, first))
            stands_still |= (arm >= 0) & self.ends_at_commitment
        end = leap.run.stats.t
        taken = leap.run._replace(stepping=_State(end, 0 * leap.first, leap.tuning))
        shown = run._replace(stepping=_State(until, jnp.where(run.valid, leap.first, 0), tuning))
        untraced = Pull(jnp.zeros((), COUNT), as_float(0))
        return choose_tree(stands_still | (end > until), shown, taken), untraced

    def play_to(self, end: Array, driver: Driver, runs: Run, lanes: Lane, steps: Array) -> Run:
        return driver.repeat(
            lambda run, inputs: self.step(run, inputs[0], inputs[1].value)[0],
            runs,
            (lanes, Shared(end)),
            steps,
            lambda run, inputs: self.time(run) < inputs[1].value,
        )

    def ending(self, run: Run, lane: Lane) -> Ending:
        if self.ends_at_commitment and (arm := _committed(run, lane)) is not None:
            return ending_after_commitment(run, lane, arm)
        return conclusion(run, lane)


def _committed(run: Run, lane: Lane) -> Array | None:
    return lane.player.committed(run.memory) if can_commit(lane.policy) else None


def _to_the_horizon(run: Run, lane: Lane, arm: Array) -> Run:
    """All the rounds left go to one arm. The policy receives those of the batches that end."""
    if lane.feedback is not None and not lane.has_delay:
        whole = jnp.maximum(lane.feedback.batch_around(lane.horizon)[0] - run.stats.t, 0)
        run = pulled(run, lane, arm, whole)
        run = run._replace(delivered=choose_tree(whole > 0, run.stats, run.delivered))
    return pulled(run, lane, arm, lane.horizon - run.stats.t)


def mean_bound(
    arms: Family, means: Array, pulls: Array, more: Array, level: float, upper: bool = False
) -> Array:
    """How low, or high, the running mean of `pulls` rewards can go over so many `more`.

    `means` are the empirical ones, and `arms` the true ones: a single arm, or all of them. After j
    more, the mean is µ + (N (m − µ) + noise)/(N + j), and the noise stays within the deviation.
    """
    sign, pulls, more = 1 if upper else -1, as_float(jnp.maximum(pulls, 1)), as_float(more)
    deviation = jnp.where(more > 0, arms._deviation(more, level, upper), 0)
    # What is left of a mean's error on the safe side fades as the count grows.
    spare = jnp.maximum(sign * pulls * (arms.means - means) - deviation, 0)
    reach = (deviation + spare * (more / (pulls + more))) / pulls
    # Rounding must neither move a constant arm, nor hide a tie that whole rewards can reach.
    reach = jnp.where(reach <= 2.0**-50 * abs(means), 0, reach * (1 + 2.0**-20))
    return jnp.clip(means + sign * reach, *arms.reward_range)


def whole_rounds(rounds: Array, most: Array) -> Array:
    """A float that is not negative, rounded down, and cut to the count `most`. NaN gives 0."""
    return jnp.minimum(
        jnp.where(rounds > 0, jnp.minimum(rounds, 2.0**62), 0).astype(most.dtype), most
    )


def exploring_pulls(job: Job) -> AnyArray:
    """About how often a good policy pulls each arm but the best, or T at a tie: [*batch, K]."""
    by_arm, variances = gaps(job.problem), assumed_variances(job)
    xp, is_best = namespace(by_arm, variances), is_first_largest(-by_arm)
    variances = variances + xp.sum(variances * is_best, -1, keepdims=True)
    needed = variances * math.log(job.horizon) / xp.where(by_arm > 0, by_arm, 1) ** 2
    horizon = float(job.horizon)
    return xp.where(is_best, 0, xp.where(by_arm > 0, xp.minimum(needed, horizon), horizon))


def assumed_variances(job: Job) -> AnyArray:
    """[*batch, K]. How long a policy explores follows from these, whatever the true ones are."""
    family, means = job.policy.family, job.problem.means
    sigma = getattr(job.policy, "sigma", None) if is_built_in(job.policy) else None
    xp = namespace(job.problem, job.policy)
    if sigma is not None:
        found: Any = xp.asarray(sigma)[..., None] ** 2
    elif type(family) is Bounded:
        low, high = (xp.asarray(end)[..., None] for end in family.reward_range)
        found = (means - low) * (high - means)
    elif type(family) in FAMILIES.values():
        found = family.variance(means)
    else:
        found = reward_variances(job.problem)
    return xp.broadcast_arrays(xp.asarray(found), means)[0]


def reward_variances(problem: Family) -> AnyArray:
    """[*batch, K], or a guess at them."""
    if type(problem) in FAMILIES.values():
        found: Any = problem.variance(problem.means)
    else:
        found = 0.0 if is_traced(problem) else problem._noise**2
    return namespace(problem).broadcast_to(namespace(problem).asarray(found), problem.means.shape)
