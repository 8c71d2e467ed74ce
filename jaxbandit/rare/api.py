"""`error_probability`, `regret_tail` and `mean_regret`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit.core.arguments import broadcast_named, count, flag, real_array, require
from jaxbandit.core.arrays import is_traced
from jaxbandit.core.errors import ResultWarning, silenced, warn
from jaxbandit.core.lanes import map_own
from jaxbandit.core.options import Options
from jaxbandit.core.precision import precise
from jaxbandit.core.records import Record, advising
from jaxbandit.engine.machine import progress_bar
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.identification.strategy import checked_for
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.random.streams import seed_key
from jaxbandit.rare.diagnostics import Finding
from jaxbandit.rare.estimate import RareEstimate
from jaxbandit.rare.events import Event, LargeRegret, Regret, WrongAtRisk, WrongWithinBudget
from jaxbandit.rare.likelihood import checked_exponential, checked_proposals
from jaxbandit.rare.sampling import measured
from jaxbandit.results.quantities import asked_attributes
from jaxbandit.results.warnings import warn_of_ties
from jaxbandit.simulation.api import checked_goal
from jaxbandit.solvers.questions import Question, checked_tolerance, question_for

_RUNS = 20_000
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}"


@precise
def error_probability(
    problem: Family,
    strategy: Policy,
    *,
    delta: Any = None,
    budget: Any = None,
    question: Question | None = None,
    runs: int = _RUNS,
    seed: Any = 0,
    max_rounds: int = 10**7,
    tolerance: Any = 0,
    proposals: Any = None,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> RareEstimate:
    """The chance of a wrong answer, however small: what `identify` gives as `error_rate`.

    Args:
        runs: behind each estimate. Pilots, which it does not reuse, add about half as many. An
            estimate that lacks nothing else to be reliable takes up to four times as many.
        proposals: the means of the instances to play, [J, K] or [*batch, J, K], in the place of
            those that pilots would choose. The true instance is added to them.

    The other arguments are those of `identify`. A list of risks or budgets adds an axis.
    """
    _require_concrete(problem, strategy, delta, budget, question, tolerance)
    problem, max_rounds = checked_exponential(problem), count("max_rounds", max_rounds)
    _, budgets = checked_goal(delta, budget, max_rounds)
    question, tolerance = question_for(problem, question), checked_tolerance(tolerance)
    rounds = None if budgets is None else budgets.reshape(-1).tolist()
    strategy = checked_for(strategy, problem.arms, question, rounds)
    if budgets is None and tolerance is None:
        warn_of_ties(problem, question, max_rounds)

    def event(level: Any, **instance: Any) -> Event:
        if budgets is None:
            return WrongAtRisk(**instance, horizon=max_rounds, delta=level, tolerance=tolerance)
        return WrongWithinBudget(**instance, horizon=level, tolerance=tolerance)

    options = Options.among(locals())
    axis = ("delta", np.asarray(delta, float)) if budgets is None else ("budget", budgets)
    records = {"problem": problem, "policy": strategy, "question": question}
    estimate = _estimate("error_probability", event, records, options, proposals, *axis)
    return dataclasses.replace(estimate, _asked=asked_attributes(question, tolerance))


@precise
def regret_tail(
    problem: Family,
    policy: Policy,
    *,
    horizon: int,
    above: Any,
    runs: int = _RUNS,
    seed: Any = 0,
    proposals: Any = None,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> RareEstimate:
    """The chance that Σ gap × pulls at the horizon exceeds `above`: one level, or a list of them.

    The other arguments are those of `simulate` and `error_probability`.
    """
    _require_concrete(problem, policy, above)
    records = {"problem": checked_exponential(problem), "policy": checked_policy(policy)}
    horizon, shape = count("horizon", horizon), real_array("above", above).shape
    if len(shape) > 1 or shape == (0,):
        raise ValueError(f"above must be one regret or a list of them, got shape {shape}")
    levels = np.asarray(above, float)
    require(np.isfinite(levels), "above must be finite", levels)

    def event(level: float, **instance: Any) -> Event:
        return LargeRegret(**instance, horizon=horizon, above=level)

    options = Options.among(locals())
    return _estimate("regret_tail", event, records, options, proposals, "above", levels)


@precise
def mean_regret(
    problem: Family,
    policy: Policy,
    *,
    horizon: int,
    runs: int = _RUNS,
    seed: Any = 0,
    proposals: Any = None,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> RareEstimate:
    """The mean regret at the horizon, with the part that runs too rare to be seen add to it.

    The arguments are those of `simulate` and `error_probability`.
    """
    _require_concrete(problem, policy)
    records = {"problem": checked_exponential(problem), "policy": checked_policy(policy)}
    horizon = count("horizon", horizon)

    def event(level: None, **instance: Any) -> Event:
        return Regret(**instance, horizon=horizon)

    options = Options.among(locals())
    return _estimate("mean_regret", event, records, options, proposals)


def _estimate(
    quantity: str,
    event: Callable[..., Event],
    records: dict[str, Any],
    options: Options,
    proposals: Any,
    axis: str | None = None,
    levels: Any = None,
) -> RareEstimate:
    """Each instance and each level gets what a call of its own would give."""
    _require_concrete(vars(options), proposals, seed_key(options.seed))
    shown = flag("progress", options.progress)
    options = options.replace(runs=count("runs", options.runs, minimum=2), progress=False)
    if isinstance(options.delay, Family) and options.delay.batch_shape:
        records = records | {"delay": options.delay}
    batch, records = _broadcast(records)
    given = None if proposals is None else checked_proposals(proposals, records["problem"])

    shape = batch + np.shape(levels)
    found: list[Finding] = []
    with progress_bar(shown, total=math.prod(shape), leave=False, bar_format=_BAR) as bar:
        for index in np.ndindex(batch):
            instance = map_own(lambda leaf, index=index: leaf[index], records)
            own = options.replace(delay=instance.pop("delay", options.delay))
            for level in np.ravel(np.asarray(levels)).tolist():
                with silenced():  # the input has had its warnings
                    means = None if given is None else given[index]
                    found.append(measured(event(level, **instance), own, means, bar.update))
                bar.update(len(found) - 1e-6 - bar.n)  # rounding must not pass the end

    arrays: dict[str, Any] = {
        name: np.reshape(x, shape) for name, x in zip(Finding._fields, zip(*found))
    }
    estimate = RareEstimate(
        problem=records["problem"],
        quantity=quantity,
        axis=axis,
        levels=levels,
        runs=found[0].runs,
        **{name: x for name, x in arrays.items() if name != "runs"},
    )
    if doubts := [one.doubts for one in found if one.doubts]:
        which = f"{len(doubts)} of {len(found)} estimates" if len(found) > 1 else "the estimate"
        message = f"{quantity}: do not trust {which}, where reliable is false: {doubts[0]}"
        warn(ResultWarning(message, "unreliable"))
    return estimate


def _broadcast(records: dict[str, Record | None]) -> tuple[tuple[int, ...], dict[str, Any]]:
    given: dict[str, Any] = {name: x for name, x in records.items() if x is not None}
    with advising(*given.values()):
        batch = broadcast_named({f"the {name}'s batch": x.batch_shape for name, x in given.items()})
    if not math.prod(batch):
        raise ValueError(f"the batch is empty: its shape is {batch}")
    arms = given["problem"].arms
    return batch, {name: broadcast_fields(x, batch, arms) for name, x in given.items()}


def _require_concrete(*arguments: Any) -> None:
    if is_traced(arguments):
        raise TypeError(
            "jaxbandit.rare works from the host, where its pilots choose what to play next, so it "
            "cannot run under jit, vmap or grad: call it outside them, with a batch of instances"
        )
