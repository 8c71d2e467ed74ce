"""Whether a job leaps, and by which stepper; or else what stands in its way."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arguments import flag, round_count
from jaxbandit.core.arrays import MAX_COUNT, P, T, is_traced
from jaxbandit.core.options import Options
from jaxbandit.core.precision import precise, using_64_bits
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.leaps.base import Job, Leaps
from jaxbandit.engine.leaps.batches import Batches, Phases
from jaxbandit.engine.leaps.cycles import KnownGapLeaps, SweepLeaps, TurnLeaps
from jaxbandit.engine.leaps.index import IndexLeaps
from jaxbandit.engine.leaps.thinning import PotentialLeaps, ThompsonLeaps
from jaxbandit.engine.round import observation, start_run
from jaxbandit.engine.steppers import can_commit
from jaxbandit.engine.user_code import Usage
from jaxbandit.environments.changing import Environment
from jaxbandit.families.base import Family
from jaxbandit.policies.player import more_than_sums
from jaxbandit.policies.policy import Policy

# The first that serves a job and meets no obstacle is taken.
STEPPERS: tuple[type[Leaps], ...] = (
    Batches,
    Phases,
    IndexLeaps,
    TurnLeaps,
    SweepLeaps,
    KnownGapLeaps,
    ThompsonLeaps,
    PotentialLeaps,
    Leaps,
)
# Unless it is asked to, a job leaps only past this horizon.
LONGEST_PLAIN = 10**7
# A step costs about as much as this many rounds, so smaller batches gain nothing by it.
_SMALLEST_BATCH = 32


def leaps_for(job: Job) -> tuple[Leaps | None, str | None]:
    """The stepper, or else why the job cannot leap. Neither, if it is not meant to."""
    if not is_meant_to_leap(job):
        return None, None
    kinds = [kind for kind in STEPPERS if kind.serves(job)]
    obstacle = job.options._obstacle or _obstacle(job, kinds)
    for kind in () if obstacle else kinds:
        if (own := _own_obstacle(job, kind)) is None:
            return kind(), None
        obstacle = obstacle or own
    if job.options.leap:
        raise ValueError(f"this job cannot leap, because {obstacle}")
    return None, obstacle


def is_meant_to_leap(job: Job) -> bool:
    """If it can. The problem and the policy have no say."""
    if job.options.leap is not None:
        return flag("leap", job.options.leap)
    if job.options.feedback_at is not None or job.horizon > MAX_COUNT:
        return True
    every = round_count("feedback_every", job.options.feedback_every)
    return not job.stops and job.horizon > LONGEST_PLAIN and not 1 < every < _SMALLEST_BATCH


def _obstacle(job: Job, kinds: list) -> str | None:
    """To every way of leaping."""
    options, name = job.options, type(job.policy).__name__
    if not isinstance(job.problem, Family):
        return f"the arms of a {type(job.problem).__name__} change"
    if options.trace or options.probabilities:
        return "a trace needs every round"
    if options.variances:
        return "a sum of rewards does not give their variances"
    if not kinds and job.has_delay:
        return "a delay hands over the rewards one by one"
    if not kinds and job.stops:
        return (
            f"{name} decides each round afresh (round robin can leap, and so can a strategy that "
            "gets its rewards in batches, by feedback_at or feedback_every)"
        )
    if not kinds:
        return (
            f"{name} decides each round afresh (it has no monotone_index, does not commit, and "
            "gets its rewards in no batches)"
        )
    if _observes_inside_leaps(job):
        return "observe reads more than t and pulls, and the rest is known only where a leap ends"
    return job.problem._sum_obstacle()


def _own_obstacle(job: Job, kind: type[Leaps]) -> str | None:
    if kind is not Leaps and job.options._needs_rounds:
        return job.options._needs_rounds
    if kind is not Leaps and (read := more_than_sums(job.policy, job.problem)):
        return f"{type(job.policy).__name__} reads {read}, which a sum of rewards does not give"
    return kind.obstacle(job)


def _observes_inside_leaps(job: Job) -> bool:
    """Whether `observe` reads the means or the policy's state where no step has made them."""
    observe, record = job.options.observe, job.options.record
    is_final = is_traced(record) or np.all(np.equal(record, job.horizon if np.ndim(record) else 1))
    # After a commitment, no reward is queued, and no memory is updated.
    is_stale = job.has_delay or (can_commit(job.policy) and not is_built_in(job.policy))
    if not callable(observe) or job.stops or (is_final and not is_stale):
        return False
    with using_64_bits():
        lane = Usage(job.problem, job.policy, None, 0, None, False, None, False).lane()
        seen = jax.eval_shape(lambda lane: observation(start_run(lane), lane), lane)
        jaxpr = jax.make_jaxpr(lambda seen: observe(seen))(seen).jaxpr
    used = [*jaxpr.outvars, *(operand for step in jaxpr.eqns for operand in step.invars)]
    return any(operand is value for value in jaxpr.invars[2:] for operand in used)


def sized(function: Callable[P, T], obstacle: Callable | None = None) -> Callable[P, T]:
    """`precise`, for a call that takes a problem, a policy, and the keywords of a simulation.

    `obstacle` gives the call's `Options._obstacle` for a policy.
    """
    names = list(inspect.signature(function).parameters)[:2]

    def is_long(*args: Any, **given: Any) -> bool:
        given = dict(zip(names, args)) | given
        given |= {"_obstacle": obstacle(given.get(names[1]))} if obstacle else {}
        return needs_wide_counts(given.get(names[0]), given.get(names[1]), given)

    return precise(function, is_long)


def needs_wide_counts(problem: Any, policy: Any, arguments: dict[str, Any]) -> bool:
    """For these keywords of `simulate` or `identify`, which the call itself will check."""
    return any(
        job.horizon > MAX_COUNT or leaps_for(job)[0] for job in jobs_of(problem, policy, arguments)
    )


def jobs_of(problem: Any, policy: Any, arguments: dict[str, Any]) -> list[Job]:
    """One for the horizon or the cap, or one for each budget."""
    name = next((x for x in ("horizon", "budget") if arguments.get(x) is not None), "max_rounds")
    options, rounds = Options.among(arguments), arguments.get(name, Options.max_rounds)
    is_checked = isinstance(problem, Family | Environment) and isinstance(policy, Policy)
    if not is_checked or is_traced(rounds) or np.ndim(rounds) > (name == "budget"):
        return []
    if name != "horizon":  # only `simulate` has records
        options = options.replace(record=1)
    horizons = [round_count(name, each) for each in (rounds if np.ndim(rounds) else [rounds])]
    goal = name == "max_rounds", arguments.get("question")
    return [Job(problem, policy, options, each, *goal) for each in horizons]
