"""Refusing a call that cannot work, before the calls ahead of it have taken hours."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import COUNT
from jaxbandit.core.options import Options
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.base import Problem, arms_at
from jaxbandit.identification.strategy import checked_for
from jaxbandit.policies.policy import Policy, first_choice
from jaxbandit.policies.setting import Setting


def try_first_choice(problem: Problem, policy: Policy, arguments: dict[str, Any]) -> None:
    """For one instance, and the arguments of `simulate` or `identify`. Nothing is compiled."""
    options = Options.among(others := arguments)
    question, budget = others.get("question"), others.get("budget")
    budgets = None if budget is None else np.ravel(budget).tolist()
    if "horizon" not in others:
        checked_for(policy, problem.arms, question, budgets)
    horizon = min(budgets) if budgets else others.get("horizon", others.get("max_rounds"))
    horizon = count("horizon" if "horizon" in others else "max_rounds", horizon)
    # Any risk would do.
    asked = (horizon, 0.5 if "delta" in others else None, others.get("tolerance") or None, question)

    def choice(problem: Problem, t: Array) -> Any:
        arms = arms_at(problem, t)
        return first_choice(policy, Setting(arms.arms, arms, *asked))

    batch = Batch(problem, policy, options, horizon=horizon, question=question)
    if not batch.variances:  # which the policy may then read, though only a run keeps them
        jax.eval_shape(choice, batch.problem, COUNT(0))
