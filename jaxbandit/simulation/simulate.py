"""Simulating regret."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit.core.arguments import count, count_array, flag, require, unmasked
from jaxbandit.core.arrays import COUNT, is_traced
from jaxbandit.core.precision import precise
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import as_jax_arrays
from jaxbandit.engine.guards import not_differentiable
from jaxbandit.engine.machine import require_memory
from jaxbandit.engine.options import Options
from jaxbandit.engine.round import Observation
from jaxbandit.engine.tasks.regret import RegretTask
from jaxbandit.environments import Problem, checked_any_problem
from jaxbandit.environments.base import last_arms
from jaxbandit.identification.strategy import checked_for
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.policies.traits import policies_in
from jaxbandit.results.base import fine_gaps
from jaxbandit.results.checks import warn_of_doubts
from jaxbandit.results.lock_ins import lock_in
from jaxbandit.results.origin import origin
from jaxbandit.results.regret import RegretResult, Trace
from jaxbandit.results.trace import TraceWithChances
from jaxbandit.simulation.run import run


def simulate(
    problem: Problem,
    policy: Policy,
    *,
    horizon: int,
    runs: int = 1000,
    seed: Any = 0,
    record: Any = 100,
    first_run: Any = 0,
    common_noise: bool = False,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    variances: bool = False,
    observe: Callable[[Observation], Any] | None = None,
    trace: bool = False,
    probabilities: bool = False,
    engine: str = "auto",
    progress: bool = True,
) -> RegretResult:
    """Play `policy` on `problem` for `horizon` rounds, `runs` times on each instance.

    Args:
        seed: an integer s, meaning `jax.random.key(s)`, or a key.
        record: how many evenly spaced rounds to record, or which. The horizon is always the last.
        first_run: the number of the first run, to add runs to an experiment or replay one.
        common_noise: give each instance the noise that it would get alone.
        feedback_every: rewards reach the policy in batches of this size.
        delay: rounds for which each reward is held back: a whole number, or arms to draw it from,
            one for all or one each. A drawn delay is rounded down, and cut to `max_delay`.
        variances: keep each arm's empirical variance, for the policy and the result.
        observe: a function of an `Observation`, whose values at the recorded rounds come back as
            `observed`.
        trace: keep every arm and reward, as `trace`.
        probabilities: keep the trace, and in it the chance that each arm had in each round.
        engine: "scan", "fused", or "auto" for the faster one that can run the job.
        progress: show a bar once the call has taken two seconds.
    """
    options = Options(
        runs,
        seed,
        first_run,
        common_noise,
        feedback_every,
        engine,
        progress,
        delay,
        max_delay,
        variances,
    )
    return play(
        problem,
        policy,
        options,
        horizon=horizon,
        record=record,
        observe=observe,
        trace=trace,
        probabilities=probabilities,
    )


@precise
def play(
    problem: Problem,
    policy: Policy,
    options: Options,
    *,
    horizon: Any,
    record: Any = 1,
    observe: Callable[[Observation], Any] | None = None,
    trace: bool = False,
    probabilities: bool = False,
) -> RegretResult:
    problem, policy = not_differentiable((checked_any_problem(problem), checked_policy(policy)))
    batch = Batch(problem, policy, options, horizon=count("horizon", horizon))
    times = recorded_rounds(record, batch.horizon, batch.lanes)
    if any(getattr(each, "needs_budget", False) for each in policies_in(policy)):
        checked_for(policy, batch.arms, None, [batch.horizon])
    traced_rounds = batch.horizon * (flag("trace", trace) | flag("probabilities", probabilities))
    require_memory((8 + 4 * batch.arms * probabilities) * batch.lanes * traced_rounds, "the trace")
    task = RegretTask(
        observe=observe,
        variances=batch.variances,
        traced_rounds=traced_rounds,
        traces_chances=bool(probabilities),
    )
    (ending, log, traced), plan = run(task, batch, times)
    last = last_arms(batch.problem, batch.horizon)
    result = RegretResult(
        problem=batch.problem,
        times=times,
        regret=log.regret,
        observed=log.observed,
        trace=traced and _trace(*traced),
        pulls=ending.pulls,
        _means=ending.means,
        recommended=ending.recommended,
        valid=ending.valid,
        variances=ending.variances,
        _fixed_arm_regret=log.fixed_arm_regret,
        _last_arms=last,
        _fine_gaps=fine_gaps(last or batch.problem),
        _lock_in=lock_in(policy, batch),
        _origin=origin(policy, batch),
        **plan.report(),
    )
    warn_of_doubts(result)
    return as_jax_arrays(result)


def _trace(pulls: Any, chances: Any) -> Any:
    return Trace(*pulls) if chances is None else TraceWithChances(pulls.arm, pulls.reward, chances)


def recorded_rounds(record: Any, horizon: int, lanes: int = 1) -> np.ndarray:
    if is_traced(record):
        raise TypeError("record must be concrete: under jit, make it a static argument")
    if np.ndim(unmasked("record", record)) == 0:
        points = min(count("record", record), horizon)
        require_memory((4 * lanes + 24) * points, "the result")
        return (-(-horizon * np.arange(1, points + 1, dtype=np.int64) // points)).astype(COUNT)
    rounds = count_array("record", record)
    if rounds.ndim > 1:
        raise ValueError(f"record must be a count or a list of rounds, got shape {rounds.shape}")
    within = (rounds >= 0) & (rounds <= horizon)
    require(within, f"record's rounds must be between 0 and the horizon {horizon}", rounds)
    return np.union1d(rounds, [horizon]).astype(COUNT)
