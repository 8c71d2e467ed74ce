"""What both tools optimise: regret at a horizon, or the stopping time at a risk."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.environments.base import Problem, checked_any_problem
from jaxbandit.families.base import checked_problem
from jaxbandit.gradients import expected_regret, expected_stopping_time
from jaxbandit.gradients.expectations import for_descent
from jaxbandit.gradients.objectives import Inputs, Objective, Regret, StoppingTime
from jaxbandit.random.streams import derived_seed
from jaxbandit.results.estimate import Estimate, average


class Goal:
    def __init__(self, horizon: Any, delta: Any, options: dict[str, Any]) -> None:
        if (horizon is None) == (delta is None):
            raise TypeError("give either horizon, for regret, or delta, for stopping times")
        if np.ndim(delta):
            raise ValueError(f"delta must be one risk, got {delta!r}")
        self.is_regret = delta is None
        self.options = options | ({"horizon": horizon} if self.is_regret else {"delta": delta})

    def checked(self, problem: Any) -> Problem:
        return checked_any_problem(problem) if self.is_regret else checked_problem(problem)

    def value(self, problem: Problem, policy: Any, runs: int, seed: Array) -> Array:
        """Differentiable, and averaged over the batch."""
        expected: Any = expected_regret if self.is_regret else expected_stopping_time
        with for_descent():
            return jnp.mean(expected(problem, policy, runs=runs, seed=seed, **self.options))

    def measure(self, problem: Problem, policy: Any, runs: int, seed: Any, trial: int) -> Estimate:
        """The same with its standard error, on a seed that no step and no other trial has used."""
        objective = self._objective(runs=runs, seed=derived_seed(seed, -1 - trial))
        outcomes = objective.runs(Inputs(problem, policy, {})).outcomes
        return average(outcomes.reshape(-1, outcomes.shape[-1]).mean(axis=0), True, 0)

    def least_error(self, problem: Problem, policy: Any, mean: Array, runs: int) -> Array:
        """What lock-ins allow, with so many runs on each instance."""
        return self._objective(runs=runs).least_error(Inputs(problem, policy, {}), mean, runs, True)

    def _objective(self, **options: Any) -> Objective:
        options = self.options | options
        of_gradients = "statistic", "method", "policy_method", "step"
        statistic, *_ = (options.pop(name, None) for name in of_gradients)
        return (Regret if self.is_regret else StoppingTime)(statistic, options)
