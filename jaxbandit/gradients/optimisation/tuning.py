"""The best arguments and parameters of a policy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import Array, choose_tree
from jaxbandit.core.cautions import warn
from jaxbandit.core.precision import precise
from jaxbandit.core.pytree import Record, conditions_hold
from jaxbandit.environments import Problem
from jaxbandit.families.batching import broadcast_fields
from jaxbandit.gradients.optimisation.descent import Step, default_optimiser, descend
from jaxbandit.gradients.optimisation.goal import Goal
from jaxbandit.gradients.optimisation.variables import Point, Variables
from jaxbandit.gradients.scales import means_in, sampled_rounds, smallest_gap
from jaxbandit.policies.base import Policy, checked_policy
from jaxbandit.random.streams import derived_seed
from jaxbandit.results.estimate import Estimate, average

_ARGUMENTS_RATE, _PARAMETERS_RATE = 0.1, 0.02
# Of fresh batches for the final figure: enough for its standard error, and few enough to be quick.
_LEAST_DRAWS, _MOST_DRAWS = 32, 256


class TunedPolicy(NamedTuple):
    policy: Policy
    value: Array  # the mean over instances, on seeds that the search has not seen
    stderr: Array
    history: dict[str, Any]  # "value": [steps]; "arguments": each one's values, [steps, ...]


@precise
def tune(
    problem: Problem | Callable[[Array], Problem],
    policy: Policy,
    *,
    horizon: int | None = None,
    delta: float | None = None,
    arguments: str | Sequence[str] | None = None,
    steps: int = 100,
    runs: int = 1024,
    final_runs: int = 8192,
    optimiser: Any = None,
    seed: Any = 0,
    progress: bool = True,
    **options: Any,
) -> TunedPolicy:
    """Lower the mean over `problem`'s batch of regret at `horizon`, or of the time at `delta`.

    Args:
        problem: a batch of instances, or a function of a key that draws one for each step.
        policy: its arguments and `parameters()` are the starting point.
        arguments: the names of those to tune; by default all that are continuous.
        runs: on each instance, at each step.
        final_runs: on each instance of a batch; with a function, in all, on fresh instances.
        optimiser: any of optax's. It sees a dict by name: parameters as they are, the logarithm of
            a positive argument, and a location in units of the smallest gap. A step that the
            policy would refuse is not taken.
        options: for `expected_regret` or `expected_stopping_time`.
    """
    goal, policy = Goal(horizon, delta, options), checked_policy(policy)
    final_runs = count("final_runs", final_runs)
    draw = problem if callable(problem) and not isinstance(problem, type | Record) else None
    fixed = None if draw else goal.checked(problem)

    def instances(key: Array) -> Any:
        # A key of their own, since the runs' noise comes from this one.
        return goal.checked(draw(derived_seed(key, 0))) if draw else fixed

    first = instances(derived_seed(seed, 0))
    rounds = sampled_rounds(count("horizon", horizon) if goal.is_regret else 1)
    variables = Variables(policy, arguments, jnp.mean(smallest_gap(means_in(first, rounds))))
    arms = first.arms

    def confine(point: Point, proposal: Point) -> Point:
        allowed = conditions_hold(broadcast_fields(variables.policy_at(proposal), (), arms))
        return choose_tree(allowed, proposal, point)

    def noted(step: Step) -> tuple:
        point = {name: x for name, x in step.point.items() if variables.is_argument(name)}
        felt = {name: any(map(np.any, jax.tree.leaves(x))) for name, x in step.gradient.items()}
        return point, felt, step.loss

    end, (points, felt, losses) = descend(
        lambda point, key, problem: goal.value(problem, variables.policy_at(point), runs, key),
        variables.start,
        confine,
        _default_optimiser(variables, steps) if optimiser is None else optimiser,
        steps,
        seed,
        progress,
        data=instances,
        noted=noted,
    )
    _warn_of_unfelt(felt)
    tuned = checked_policy(variables.policy_at(end))
    history = {"arguments": jax.device_get(variables.arguments_at(points)), "value": losses}
    if draw:
        final = _on_fresh(goal, instances, math.prod(first.batch_shape), tuned, final_runs, seed)
    else:
        final = goal.measure(first, tuned, final_runs, seed, 0)
    return TunedPolicy(tuned, *final, history)


def _default_optimiser(variables: Variables, steps: Any) -> optax.GradientTransformation:
    rates = {
        name: _ARGUMENTS_RATE if variables.is_argument(name) else _PARAMETERS_RATE
        for name in variables.start
    }
    optimisers: dict = {name: default_optimiser(rate, steps) for name, rate in rates.items()}
    return optax.partition(optimisers, {name: name for name in rates})


def _on_fresh(
    goal: Goal, instances: Callable, size: int, policy: Policy, runs: int, seed: Any
) -> Estimate:
    """The error is that among whole draws, since the instances of one need not be independent."""
    draws = int(np.clip(math.ceil(runs / size), _LEAST_DRAWS, _MOST_DRAWS))
    each = math.ceil(runs / (draws * size))
    values = [
        goal.measure(instances(derived_seed(seed, -1 - draw)), policy, each, seed, draw).value
        for draw in range(draws)
    ]
    return average(np.array(values), True, 0)


def _warn_of_unfelt(felt: dict[str, np.ndarray]) -> None:
    if names := [name for name, steps in felt.items() if steps.mean() < 0.5]:
        warn(
            RuntimeWarning(
                f"at most steps no run felt a change in {', '.join(names)}, so the search there "
                "was blind: start from another value, or raise runs"
            )
        )
