"""The hardest instance for a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import random
from jaxbandit.core.arguments import broadcast_named, count, real_array, require
from jaxbandit.environments.base import Environment
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family
from jaxbandit.gradients.optimisation.descent import default_optimiser, descend
from jaxbandit.gradients.optimisation.goal import Goal
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.policies.setting import as_family
from jaxbandit.random.streams import derived_seed
from jaxbandit.results.estimate import at_least
from jaxbandit.solvers.questions import (
    Question,
    as_question,
    asks_best_arm,
    checked_question,
    has_ties,
)

# The share of its interval by which a mean stays clear of an end that has no gradient.
_MARGIN = 1e-3


class HardestInstance(NamedTuple):
    problem: Family  # the hardest of the candidates
    value: Array  # on seeds that neither the search nor the choice has seen
    stderr: Array
    candidates: Array  # [starts, K]: where each start ended, or began if that is harder
    candidate_values: Array  # [starts]
    history: dict[str, np.ndarray]  # "means": [steps, starts, K]; "value": [steps, starts]


def hardest_instance(
    family: Any,
    policy: Policy | Callable[[Array], Policy],
    *,
    lower: Any,
    upper: Any,
    horizon: int | None = None,
    delta: float | None = None,
    starts: int = 8,
    steps: int = 100,
    runs: int = 512,
    final_runs: int = 8192,
    optimiser: Any = None,
    seed: Any = 0,
    progress: bool = True,
    **options: Any,
) -> HardestInstance:
    """Climb to the means that give the most regret at `horizon`, or the longest time at `delta`.

    Args:
        family: the kind of arms, as `Bernoulli` or `Gaussian(sigma=2)`.
        policy: a policy, or a function of the means that gives one.
        lower, upper: bounds on each arm's mean. Equal bounds fix it.
        optimiser: any of optax's. It sees each mean as a share of its interval, from 0 to 1.
        options: for `expected_regret` or `expected_stopping_time`.
    """
    goal, family = Goal(horizon, delta, options), _searchable(family)
    lower, upper = _checked_bounds(family, lower, upper)
    count("final_runs", final_runs)
    if not goal.is_regret and not options.get("tolerance"):
        _require_one_answer(lower, upper, checked_question(options.get("question"), len(lower)))
    free = np.flatnonzero(upper > lower)
    least, most = (
        np.where(_at_edge(family, bound[free]), inside, end)
        for bound, end, inside in ((lower, 0, _MARGIN), (upper, 1, 1 - _MARGIN))
    )

    def means_at(shares: Array) -> Array:
        # A line search may look outside the bounds, where the slope stays that of the edge.
        shares = jnp.clip(jax.lax.stop_gradient(shares), least, most) + _nothing(shares)
        moved = jnp.asarray(lower).at[free].add(shares * (upper - lower)[free])
        return moved + jax.lax.stop_gradient(jnp.minimum(moved, upper) - moved)

    def experiment(means: Array) -> tuple[Family, Policy]:
        made = (
            policy if isinstance(policy, Policy | type) or not callable(policy) else policy(means)
        )
        return family.replace(means=means), checked_policy(made)

    # Bad arguments raise here. Inside the search they would be traced, and only give NaN.
    experiment((lower + upper) / 2)
    shape = (count("starts", starts), len(free))
    ends, (visited, losses) = descend(
        lambda shares, key, _: -goal.value(*experiment(means_at(shares)), runs, key),
        _spread_starts(derived_seed(seed, -3), shape),
        lambda _, proposal: jnp.clip(proposal, least, most),
        default_optimiser(0.05, steps) if optimiser is None else optimiser,
        steps,
        seed,
        progress,
        noted=lambda step: (step.point, step.loss),
        several=True,
    )
    all_means = jnp.vectorize(means_at, signature="(f)->(k)")
    # A climb that has gone downhill, by more than noise explains, gives way to its start.
    both = all_means(jnp.stack([ends, visited[0]]))
    estimates = [[goal.measure(*experiment(m), final_runs, seed, 0) for m in row] for row in both]
    measured, errors = np.moveaxis(np.array(estimates), -1, 0)
    is_worse = measured[0] + np.nan_to_num(errors[0]) < measured[1]
    candidates = jnp.where(is_worse[:, None], both[1], both[0])
    values = jnp.where(is_worse, measured[1], measured[0])
    problem, chosen = experiment(candidates[jnp.argmax(values)])
    history = {"means": np.asarray(all_means(visited)), "value": -losses}
    final = goal.measure(problem, chosen, final_runs, seed, 1)
    final = at_least(final, goal.least_error(problem, chosen, final.value, final_runs))
    return HardestInstance(problem, *final, candidates, values, history)


def _searchable(family: Any) -> Family:
    kind = family if isinstance(family, type) else type(family)
    if issubclass(kind, Empirical):
        raise TypeError(
            "hardest_instance moves the means, but an Empirical's follow from its data: search a "
            "family such as Gaussian"
        )
    if issubclass(kind, Environment):
        raise TypeError(
            "hardest_instance searches arms that never change: for an environment, climb jax.grad "
            "of expected_regret in its fields"
        )
    return as_family(family)


def _require_one_answer(lower: np.ndarray, upper: np.ndarray, question: Question | None) -> None:
    """The search would climb to a tie, in compiled steps of up to max_rounds rounds each."""
    if question is not None and question.batch_shape:
        raise ValueError(f"hardest_instance takes one question, got a batch: {question!r}")
    # Each pair comes closest in a corner where one arm goes one way, and the rest the other.
    alone = np.eye(len(lower), dtype=bool)
    corners = jnp.where(np.concatenate([alone, ~alone]), lower, upper)
    answers = jax.vmap(as_question(question).answer)(corners)
    if (answers != answers[0]).any() or jax.vmap(lambda x: has_ties(question, x))(corners).any():
        tied = "the best arms" if asks_best_arm(question) else f"means that {question!r} must part"
        raise ValueError(
            f"lower and upper let {tied} tie, where the stopping time is infinite: keep their "
            "bounds apart, or give a tolerance"
        )


def _nothing(x: Array) -> Array:
    """Zero, with slope 1."""
    return x - jax.lax.stop_gradient(x)


def _spread_starts(key: Array, shape: tuple[int, int]) -> Array:
    """A Latin hypercube: along each mean, one start in the middle of each of as many slices."""
    return (jnp.argsort(random.uniform(key, shape), axis=0) + 0.5) / shape[0]


def _at_edge(family: Family, means: np.ndarray) -> np.ndarray:
    return np.isin(means, family.reward_range)


def _checked_bounds(family: Family, lower: Any, upper: Any) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = real_array("lower", lower), real_array("upper", upper)
    shape = broadcast_named({"lower": lower.shape, "upper": upper.shape})
    if len(shape) != 1 or family.batch_shape:
        raise ValueError("lower and upper must list a bound for each arm of one instance")
    lower, upper = np.broadcast_arrays(lower, upper)
    for name, bound in (("lower", lower), ("upper", upper)):
        within = family.admits(bound) | (_at_edge(family, bound) & np.isfinite(bound))
        require(within, f"{name} must hold means of {type(family).__name__} arms", bound)
    require(lower <= upper, "lower must not exceed upper", lower)
    require(np.any(lower < upper), "lower equals upper, so there is nothing to search")
    return lower, upper
