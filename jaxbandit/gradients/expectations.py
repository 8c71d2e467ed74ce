"""Means over runs that `jax.grad` differentiates correctly."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import count_array, one_of, real_array, require, risks
from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.core.precision import precise
from jaxbandit.engine.batch import held_fixed
from jaxbandit.environments.base import Problem, checked_any_problem
from jaxbandit.families.base import Family, checked_problem
from jaxbandit.gradients.differences import Differences
from jaxbandit.gradients.methods import Methods
from jaxbandit.gradients.objectives import Inputs, Objective, Regret, StoppingTime
from jaxbandit.gradients.rule import expectation
from jaxbandit.gradients.unseen import substituted
from jaxbandit.identification.strategy import Strategy, checked_strategy
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.random.streams import seed_key
from jaxbandit.solvers.questions import Question

_for_descent = contextvars.ContextVar("for_descent", default=False)


@precise
def expected_regret(
    problem: Problem,
    policy: Policy,
    *,
    horizon: int,
    runs: int = 1000,
    seed: Any = 0,
    statistic: Callable[[Array], Array] | None = None,
    method: str = "score",
    policy_method: str = "differences",
    step: float = 0.1,
    first_run: Any = 0,
    common_noise: bool = False,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> Array:
    """The mean regret at the horizon, [*batch], with estimated first derivatives.

    They reach the problem's continuous fields, the policy's continuous arguments, and the
    `parameters()` of a `RandomisedPolicy`, which always take the score of its choices.

    Args:
        statistic: a function of one run's regret, to average in its place.
        method: for the means, and the fields that move an environment's: "score", which is
            unbiased, or "differences", which are central and on common random numbers.
        policy_method: the same choice for the policy's arguments. Only a `RandomisedPolicy` has a
            score. Everything else takes differences, as does a field that acts through a jump.
        step: of the differences, as a share of each number's scale: an arm's gap for its mean,
            the smallest gap for a field that is 0 or whose name ends in "mean" or "means", and
            otherwise the value, or its distance from an end of its range if that is less. It is
            widened if too few runs feel it. If that does not help, the derivative is NaN, with a
            warning.

    The other arguments are those of `simulate`.
    """
    fixed = {
        "horizon": horizon,
        "runs": runs,
        "common_noise": common_noise,
        "feedback_every": feedback_every,
        "max_delay": max_delay,
        "engine": engine,
        "progress": progress,
    }
    records = checked_any_problem(problem), checked_policy(policy)
    options = {"delay": delay, **_numbering(seed, first_run)}
    return _mean(Regret(statistic, fixed), records, options, _methods(method, policy_method), step)


@precise
def expected_stopping_time(
    problem: Family,
    strategy: Strategy,
    *,
    delta: Any,
    question: Question | None = None,
    runs: int = 1000,
    seed: Any = 0,
    statistic: Callable[[Array], Array] | None = None,
    method: str = "score",
    policy_method: str = "differences",
    step: float = 0.1,
    max_rounds: int = 10**7,
    tolerance: Any = 0,
    first_run: Any = 0,
    common_noise: bool = False,
    feedback_every: int = 1,
    delay: Any = 0,
    max_delay: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> Array:
    """The mean stopping time, [*batch] or [*batch, D], with estimated first derivatives.

    An instance with a capped run has NaN for both. The arguments are those of `expected_regret`
    and `identify`.
    """
    fixed = {
        "runs": runs,
        "max_rounds": max_rounds,
        "common_noise": common_noise,
        "feedback_every": feedback_every,
        "max_delay": max_delay,
        "engine": engine,
        "progress": progress,
    }
    records = checked_problem(problem), checked_strategy(strategy)
    delta = risks(delta)
    targets = held_fixed({"delta": delta, "tolerance": real_array("tolerance", tolerance)})
    options = {**targets, "question": question, "delay": delay, **_numbering(seed, first_run)}
    mean = _mean(
        StoppingTime(statistic, fixed), records, options, _methods(method, policy_method), step
    )
    return jnp.moveaxis(mean, 0, -1) if delta.ndim else mean


@contextlib.contextmanager
def for_descent() -> Iterator[None]:
    """Within this, a difference that few runs feel is the noisy number that it is, and not NaN."""
    token = _for_descent.set(True)
    try:
        yield
    finally:
        _for_descent.reset(token)


def _numbering(seed: Any, first_run: Any) -> dict[str, Array]:
    words = seed_key(seed)
    return {"seed": namespace(words).stack(words), "first_run": count_array("first_run", first_run)}


def _methods(method: str, policy_method: str) -> Methods:
    one_of("method", method, ("score", "differences"))
    one_of("policy_method", policy_method, ("score", "differences"))
    return Methods(method == "score", policy_method == "score")


def _mean(objective: Objective, records: tuple, options: dict, scored: Methods, step: Any) -> Array:
    step = real_array("step", step)
    if is_traced(step) or step.ndim:
        raise TypeError("step must be one concrete number")
    require((step > 0) & (step < 1), "step must lie strictly between 0 and 1", step)
    # Concrete options stay out of the rule's arguments, where jit would make tracers of them.
    traced = {name: value for name, value in options.items() if is_traced(value)}
    concrete = {name: value for name, value in options.items() if name not in traced}
    objective = type(objective)(objective.statistic, objective.options | concrete, float(step))
    inputs = Inputs(records[0], records[1], traced)
    how = Differences(float(step), _for_descent.get())
    return substituted(objective, inputs, lambda: expectation(objective, inputs, scored, how))
