"""The best arguments and parameters of a policy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import choose_tree
from jaxbandit.core.errors import warn
from jaxbandit.core.precision import precise
from jaxbandit.core.records import Record
from jaxbandit.environments.base import Problem
from jaxbandit.gradients.optimisation.descent import Step, default_optimiser, descend
from jaxbandit.gradients.optimisation.goal import Goal
from jaxbandit.gradients.optimisation.variables import Point, Variables
from jaxbandit.gradients.scales import means_in, sampled_rounds, smallest_gap
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.random.streams import derived_seed
from jaxbandit.results.estimate import Estimate, at_least, average

_ARGUMENTS_RATE, _PARAMETERS_RATE = 0.1, 0.02
# Of fresh batches for the final figure: enough for its standard error, and few enough to be quick.
_LEAST_DRAWS, _MOST_DRAWS = 32, 256
_LEAST_SHARE = 2.0**-10  # of a step that would leave the range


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

    If the search ends worse than it began, on fresh runs, the answer is `policy` itself.

    Args:
        problem: a batch of instances, or a function of a key that draws one for each step.
        policy: its arguments and `parameters()` are the starting point.
        arguments: the names of those to tune; by default all that are continuous.
        runs: on each instance, at each step.
        final_runs: on each instance of a batch; with a function, in all, on fresh instances.
        optimiser: any of optax's. It sees a dict by name: parameters as they are, a location in
            units of the smallest gap, and another argument by its log-odds between the ends of its
            range, or its log-distance from the only one. A step out of the range is shortened.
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
    gap = jnp.mean(smallest_gap(means_in(first, rounds)))
    variables = Variables(first, policy, arguments, gap)

    def confine(point: Point, proposal: Point) -> Point:
        def part(share: Array) -> Point:
            return jax.tree.map(lambda old, new: new + (1 - share) * (old - new), point, proposal)

        share = jax.lax.while_loop(
            lambda share: (share > _LEAST_SHARE) & ~variables.allows(first, part(share)),
            lambda share: share / 2,
            1.0,
        )
        return choose_tree(share > _LEAST_SHARE, part(share), point)

    def measure(policy: Policy, runs: int, trial: int) -> Estimate:
        if draw:
            size = math.prod(first.batch_shape)
            return _on_fresh(goal, instances, size, policy, runs, seed, trial)
        found = goal.measure(first, policy, runs, seed, trial)
        return at_least(found, goal.least_error(first, policy, found.value, runs))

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
    # On runs of their own, since the luck that wins a comparison would flatter the final figure.
    before, after = (measure(x, max(final_runs, runs), _MOST_DRAWS).value for x in (policy, tuned))
    best = tuned if after <= before else policy
    return TunedPolicy(best, *measure(best, final_runs, 0), history)


def _default_optimiser(variables: Variables, steps: Any) -> optax.GradientTransformation:
    rates = {
        name: _ARGUMENTS_RATE if variables.is_argument(name) else _PARAMETERS_RATE
        for name in variables.start
    }
    optimisers: dict = {name: default_optimiser(rate, steps) for name, rate in rates.items()}
    return optax.partition(optimisers, {name: name for name in rates})


def _on_fresh(
    goal: Goal, instances: Callable, size: int, policy: Policy, runs: int, seed: Any, trial: int
) -> Estimate:
    """The error is that among whole draws, since the instances of one need not be independent."""
    draws = int(np.clip(math.ceil(runs / size), _LEAST_DRAWS, _MOST_DRAWS))
    each = math.ceil(runs / (draws * size))
    values, errors = [], []
    for i in range(draws):
        problem = instances(derived_seed(seed, -1 - i))
        values.append(goal.measure(problem, policy, each, seed, trial + i).value)
        errors.append(goal.least_error(problem, policy, values[-1], each * draws))
    return at_least(average(np.array(values), True, 0), np.mean(errors))


def _warn_of_unfelt(felt: dict[str, np.ndarray]) -> None:
    if names := [name for name, steps in felt.items() if steps.mean() < 0.5]:
        warn(
            RuntimeWarning(
                f"at most steps no run felt a change in {', '.join(names)}, so the search there "
                "was blind: start from another value, or raise runs"
            )
        )
