"""Simulating regret."""

from typing import Any

import numpy as np

from jaxbandit.core.arguments import count, count_array, require, unmasked
from jaxbandit.core.arrays import COUNT, is_traced
from jaxbandit.core.options import Options, lists_options
from jaxbandit.core.precision import precise
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import as_jax_arrays
from jaxbandit.engine.guards import not_differentiable
from jaxbandit.engine.machine import require_memory
from jaxbandit.engine.tasks.regret import RegretTask
from jaxbandit.environments.base import Problem, checked_any_problem, last_arms
from jaxbandit.identification.strategy import checked_for
from jaxbandit.policies.player import policies_in
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.results.lock_ins import lock_in
from jaxbandit.results.simulated import RegretResult, Trace, fine_gaps, origin
from jaxbandit.results.warnings import warn_of_result
from jaxbandit.simulation.run import run


@lists_options("simulate")
@precise
def simulate(problem: Problem, policy: Policy, *, horizon: int, **given: Any) -> RegretResult:
    """Play `policy` on `problem` for `horizon` rounds, `runs` times on each instance."""
    options = Options.of("simulate", given)
    problem, policy = not_differentiable((checked_any_problem(problem), checked_policy(policy)))
    batch = Batch(problem, policy, options, horizon=count("horizon", horizon))
    times = recorded_rounds(options.record, batch.horizon, batch.lanes)
    if any(getattr(each, "needs_budget", False) for each in policies_in(policy)):
        checked_for(policy, batch.arms, None, [batch.horizon])
    traced_rounds = batch.horizon * bool(options.trace or options.probabilities)
    probabilities = bool(options.probabilities)
    require_memory((8 + 4 * batch.arms * probabilities) * batch.lanes * traced_rounds, "the trace")
    task = RegretTask(
        observe=options.observe,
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
    warn_of_result(result)
    return as_jax_arrays(result)


def _trace(pulls: Any, chances: Any) -> Any:
    return Trace(*pulls) if chances is None else Trace(pulls.arm, pulls.reward, chances)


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
