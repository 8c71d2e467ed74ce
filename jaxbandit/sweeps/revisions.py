"""The stored cells that a later release has corrected, and that a sweep must compute again.

A correction of the runs adds a revision to the keys of the cells that were wrong, and of no others.
Its text is part of those keys, so never reword one. A correction of the averages alone leaves the
keys, and raises `SUMMARY_VERSION`: the stored numbers then show which cells were wrong.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxbandit.core.arrays import FEW_ARMS
from jaxbandit.core.errors import warn
from jaxbandit.core.options import Options
from jaxbandit.core.records import Record
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.changing import arms_in_round
from jaxbandit.families.builtin import Bernoulli, Gaussian, Poisson, UnknownVariance
from jaxbandit.identification.fixed_confidence import KLLUCB, TopTwo
from jaxbandit.identification.strategy import Strategy
from jaxbandit.identification.track_and_stop import BestChallenger, TrackAndStop
from jaxbandit.policies.bounded_regret import Potential
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.randomised import EpsilonGreedy, Softmax
from jaxbandit.policies.thompson import Thompson
from jaxbandit.results.lock_ins import Seen, lock_in, stderr_floor
from jaxbandit.results.quantities import FEW_COMMITMENTS, LEAST_STDERR
from jaxbandit.results.result import Variable
from jaxbandit.sweeps.collector import Block
from jaxbandit.sweeps.tasks import Task

# In version 1, which files do not state, `error_rate` counted capped runs, there was no
# `stop_rate`, and `stderr` left out rare lock-ins.
SUMMARY_VERSION = 2


def _any_between(values: Any, low: float, high: float) -> bool:
    return values is not None and bool(np.any((values > low) & (values < high)))


# A record's revision, from its arguments: 0 or False for those that were always right.
RECORD_REVISIONS: dict[type, Callable[[Any], int]] = {
    # Rounding distorted tiny probabilities.
    Bernoulli: lambda x: (
        x.means is not None and _any_between(np.minimum(x.means, 1 - x.means), 0, 2.0**-20)
    ),
    Poisson: lambda x: _any_between(x.means, 0, 2.0**-20),
    EpsilonGreedy: lambda x: _any_between(x.epsilon, 0, 1e-3),
    Softmax: lambda x: 1,
    Potential: lambda x: callable(x.potential) or _any_between(x.epsilon, -np.inf, 1e-2),
    # An assumed family without σ took it as 1 on data too.
    Gaussian: lambda x: x._lacks_sigma and x.means is None,
    # Draws from extreme priors tied at an edge.
    Thompson: lambda x: any(
        _any_between(prior, -np.inf, 0.5) or _any_between(prior, 1e5, np.inf)
        for prior in (x.alpha, x.beta)
    ),
}


def record_revisions(record: Record, place: str = "") -> tuple[str, ...]:
    """Those of a problem, a policy or a delay, and of the records inside it."""
    rule = next(filter(None, map(RECORD_REVISIONS.get, type(record).__mro__)), None)
    number = int(rule(record)) if rule else 0
    found: tuple[str, ...] = (f"{place} revision {number}",) if number else ()
    for name in record._leaf_names:
        if isinstance(inner := vars(record)[name], Record):
            found += record_revisions(inner, f"{place}.{name}")
    return found


def cell_revisions(task: Task, problem: Any, policy: Policy) -> tuple[str, ...]:
    """Those that depend on the task, or on the problem and the policy together."""
    arms = arms_in_round(problem, 0)
    found = tuple(_policy_revisions(policy, arms, arms.arms, stops=task.size == "delta"))
    return (*found, "rare events, revision 1") if task.is_rare else found


def _policy_revisions(policy: Policy, family: Any, arms: int, stops: bool) -> Iterator[str]:
    family = policy.family or family
    if isinstance(policy, Strategy) and isinstance(family, Gaussian):
        rules = [policy._stopping_rule()] * stops + [policy] * policy.reads_delta
        if any(getattr(rule, "threshold", "none") is None for rule in rules):
            yield "the Gaussian threshold by default"
    tracks = isinstance(policy, TrackAndStop | BestChallenger)
    if tracks and arms > FEW_ARMS:
        yield "the same steps of the solver under both engines"
    reads_variances = tracks or isinstance(policy, TopTwo | KLLUCB | Thompson)
    if reads_variances and isinstance(family, UnknownVariance):
        yield "no starved arms"
    for inner in vars(policy).values():
        if isinstance(inner, Policy):  # a policy that commits obeys its strategy's stopping rule
            yield from _policy_revisions(inner, family, arms, not isinstance(policy, Strategy))


def usable_cells(block: Block, runs: int, call: tuple[Any, Any, dict[str, Any]] | None) -> Block:
    """Bring cells of version 1 of the averages up to date, and drop those that were wrong.

    `call` is their stacked problem, policy and arguments. Without it, as in `load_sweep`, all the
    cells are kept, with a warning if their numbers show that some are wrong.
    """
    variables = dict(block.variables)
    found: dict[str, Any] = {name: values for name, (_, values) in variables.items()}
    is_wrong = np.zeros(len(block.keys), bool)
    if "capped_runs" in found:
        rate = np.where(found["invalid_runs"] == 0, 1 - found["capped_runs"] / runs, np.nan)
        variables["stop_rate"] = Variable((), rate.astype(found["error_rate"].dtype))
        is_wrong = (found["capped_runs"] > 0) & (found["error_rate"] > 0)
    if call is None:
        if np.any(is_wrong | found.get(FEW_COMMITMENTS, False)):
            message = (
                "an earlier release stored some of these cells, with an error_rate that counts "
                "capped runs or a stderr that is too small: run the sweep again, which computes "
                "only those"
            )
            warn(UserWarning(message))
        return block._replace(variables=variables)
    variables.pop(FEW_COMMITMENTS, None)
    problem, policy, arguments = call
    if block.times is not None:  # a sweep of regret
        batch = Batch(problem, policy, Options.among(arguments), horizon=arguments["horizon"])
        if (risk := lock_in(policy, batch)) is not None:
            arms = arms_in_round(batch.problem, batch.horizon - 1)
            seen = Seen(*(found[name] for name in Seen._fields))
            least = stderr_floor(risk, arms, block.times, seen, runs)
            is_wrong = np.any(least > found["stderr"], -1)
            if "regret" in found and least.any():  # the runs are kept
                variables[LEAST_STDERR] = Variable(("time",), np.asarray(least))
    return block._replace(variables=variables).only(~is_wrong)
