"""Simulating identification, at a fixed risk or within a fixed budget."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count, risks
from jaxbandit.core.arrays import COUNT, is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.options import Options, lists_options
from jaxbandit.core.precision import precise
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import as_jax_arrays
from jaxbandit.engine.guards import not_differentiable
from jaxbandit.engine.plan import Plan
from jaxbandit.engine.tasks.budget import BudgetTask
from jaxbandit.engine.tasks.stopping import Stop, StoppingTask
from jaxbandit.families.base import Family, broadcast_fields, checked_problem, gaps
from jaxbandit.identification.strategy import checked_for, one_trajectory_serves_all_risks
from jaxbandit.policies.player import assumed_families
from jaxbandit.policies.policy import Policy
from jaxbandit.results.simulated import IdentificationResult, fine_gaps, origin, recommended_gaps
from jaxbandit.results.warnings import require_varying_arms, warn_of_result, warn_of_ties
from jaxbandit.simulation.run import run
from jaxbandit.solvers.questions import (
    Question,
    check_tolerance_under,
    checked_tolerance,
    question_for,
    with_rounding,
)


@lists_options("identify")
@precise
def identify(
    problem: Family,
    strategy: Policy,
    *,
    delta: Any = None,
    budget: Any = None,
    question: Question | None = None,
    **given: Any,
) -> IdentificationResult:
    """Run `strategy` on `problem` until it answers, `runs` times on each instance.

    Args:
        delta: the risk of a wrong answer, or a list of risks. A run stops once it has proof.
        budget: in place of `delta`, the rounds to play, or a list of them. Any policy may sample.
        question: what to find, such as `TopArms(2)`; by default the best arm.
    """
    options = Options.of("identify", given)
    problem, max_rounds = checked_problem(problem), count("max_rounds", options.max_rounds)
    observe = options.observe
    delta, budget = checked_goal(delta, budget, max_rounds)
    question = question_for(problem, question)
    budgets = None if budget is None else budget.reshape(-1).tolist()
    strategy = checked_for(strategy, problem.arms, question, budgets)
    tolerance = checked_tolerance(options.tolerance)
    for family in (problem, *assumed_families(strategy)):
        check_tolerance_under(family, tolerance)
    problem, strategy, delta, question, tolerance = not_differentiable(
        (problem, strategy, delta, question, tolerance)
    )

    def batch_of(horizon: int, risks: Array = None) -> Batch:
        asked = {"risks": risks, "tolerance": tolerance, "question": question}
        return Batch(problem, strategy, options, horizon=horizon, **asked)

    if budget is None:
        # Either one lane meets all the risks in turn, or each risk gets lanes of its own.
        order = namespace(delta).argsort(-delta.reshape(-1))
        shape = (1, -1) if one_trajectory_serves_all_risks(strategy) else (-1, 1)
        batch = batch_of(max_rounds, delta.reshape(-1)[order].reshape(shape))
        require_varying_arms(problem, strategy)
        if tolerance is None:
            warn_of_ties(problem, question, max_rounds)
        found, plan = _at_risks(batch, observe, order, delta.shape)
    else:
        batches = [batch_of(rounds) for rounds in budget.reshape(-1).tolist()]
        batch, (found, plan) = batches[0], _within_budgets(batches, observe, budget.shape)

    ending, correct = found.ending, found.correct
    if correct is None:
        correct = _is_best(batch.problem, ending.recommended, tolerance)
    result = IdentificationResult(
        problem=batch.problem,
        question=question and broadcast_fields(question, batch.problem.batch_shape, batch.arms),
        tolerance=tolerance,
        delta=delta,
        budget=budget,
        stopping_time=found.stopping_time,
        stopped=found.stopped,
        correct=ending.valid & correct,
        observed=found.observed,
        **ending._asdict(),
        _answer=found.answer,
        _fine_gaps=fine_gaps(batch.problem),
        _origin=origin(strategy, batch),
        **plan.report(),
    )
    independent = not options.common_noise and batch.problem.batch_shape == problem.batch_shape
    warn_of_result(result, independent)
    return as_jax_arrays(result)


def checked_goal(
    delta: Any, budget: Any, max_rounds: int = Options.max_rounds
) -> tuple[Array, Array]:
    """The risks and the budgets as arrays, of which exactly one is None."""
    if delta is None and budget is None:
        raise TypeError("identify needs delta, the risk of a wrong answer, or budget, the rounds")
    if budget is None:
        delta = risks(delta)
        if delta.ndim > 1 or delta.size == 0:
            raise ValueError(f"delta must be one risk or a list of them, got shape {delta.shape}")
        return delta, None
    if delta is not None:
        raise ValueError(
            "give delta or budget, not both: delta fixes the risk and lets the rounds vary, and "
            "budget fixes the rounds. To cap a run at a fixed risk, use max_rounds"
        )
    if is_traced(budget):
        raise TypeError("budget must be concrete: under jit, make it a static argument")
    shape = np.shape(budget)
    if len(shape) > 1 or shape == (0,):
        raise ValueError(
            f"budget must be one number of rounds or a list of them, got shape {shape}"
        )
    budgets = [count("budget", each) for each in (budget if shape else [budget])]
    if max_rounds != Options.max_rounds and max_rounds < max(budgets):
        raise ValueError(f"max_rounds is below the budget of {max(budgets)}: leave it out")
    return None, np.array(budgets, COUNT).reshape(shape)


def _at_risks(batch: Batch, observe: Any, order: Array, shape: tuple) -> tuple[Stop, Plan]:
    """The batch's risks are sorted, and `order` is what sorted them."""
    task = StoppingTask(observe=observe, variances=batch.variances)
    found, plan = run(task, batch, np.array([batch.horizon], COUNT))

    @expecting_nans()
    def in_given_order(x: Array) -> Array:
        xp, axis = namespace(x, order), len(batch.shape)
        x = x[0] if batch.shape[0] == 1 else xp.swapaxes(x, 0, axis + 1)[0]
        return xp.take(x, xp.argsort(order).reshape(shape), axis=axis)

    return jax.tree.map(in_given_order, found), plan


def _within_budgets(batches: list[Batch], observe: Any, shape: tuple) -> tuple[Stop, Plan]:
    """Each budget is played afresh, since a policy may plan for it."""
    task = BudgetTask(observe=observe, variances=batches[0].variances)
    found, plans = zip(*(run(task, batch, np.array([batch.horizon], COUNT)) for batch in batches))

    @expecting_nans()
    def stacked(*parts: Array) -> Array:
        return namespace(parts).stack(parts, axis=len(batches[0].shape) + 1) if shape else parts[0]

    return jax.tree.map(stacked, *found), plans[0]


def _is_best(problem: Any, recommended: Array, tolerance: Array | None) -> Array:
    lost = recommended_gaps(gaps(problem), recommended)
    if tolerance is None:
        return lost == 0
    best = problem.means.max(axis=-1)
    return lost <= with_rounding(
        tolerance, best.reshape(best.shape + (1,) * (lost.ndim - best.ndim))
    )
