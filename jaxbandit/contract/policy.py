"""The promises of a policy."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.contract import claims, live
from jaxbandit.contract.promises import RUNS, blaming, expect, expect_pure, expect_subclass
from jaxbandit.core.arguments import count, require
from jaxbandit.core.arrays import COUNT, as_float
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import numeric_fields
from jaxbandit.environments.base import Problem, arms_at, checked_any_problem, reward_limits
from jaxbandit.families.base import checked_problem
from jaxbandit.families.builtin import Bernoulli
from jaxbandit.policies.assumptions import check_arm_count, range_conditions
from jaxbandit.policies.calls import as_written
from jaxbandit.policies.player import checked_arm, in_same_form
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.policies.traits import traits
from jaxbandit.random.streams import seed_key

STABLE = "stable state"


@full_precision()
@as_written()
def check_policy(
    policy: Any, problem: Problem | None = None, *, horizon: int = 200, seed: Any = 0
) -> None:
    """Raise `ContractError`, naming the promise, unless `policy` keeps the contract on `problem`.

    `problem` is one instance, by default two Bernoulli arms.
    """
    expect_subclass(policy, Policy)
    experiment = experiment_for(policy, problem, horizon, 0.1, seed, checked_any_problem)
    history = check_sampling(experiment)
    # Only `identify` shows a policy its risk.
    simulated = not traits(policy).reads_delta
    if simulated:
        live.expect_same_pulls(experiment, history, 1, live.LIVE)
    claims.check_late_feedback(experiment, history, simulated=simulated)


def experiment_for(
    policy: Policy,
    problem: Problem | None,
    horizon: int,
    delta: Any,
    seed: Any,
    checked: Callable[[Any], Problem] = checked_problem,
) -> live.Experiment:
    """Bad arguments raise here as they would anywhere, and are not blamed on the policy."""
    policy = checked_policy(policy)
    if problem is None:
        widths = [x.shape[-1] for _, x, by_arm in numeric_fields(policy) if by_arm and x.ndim]
        problem = Bernoulli(np.linspace(0.8, 0.3, max([2, *widths])))
    problem = checked(problem)
    if problem.batch_shape:
        raise ValueError(
            f"problem must be one instance, but has batch {problem.batch_shape}"
            + problem._batch_advice()
        )
    for condition in range_conditions(policy, *reward_limits(problem)):
        require(*condition)
    check_arm_count(policy, problem.arms)
    seed_key(seed)
    return live.Experiment.of(policy, problem, count("horizon", horizon), delta, seed)


def check_sampling(experiment: live.Experiment) -> live.History:
    """The promises that policies and strategies share. Returns the runs that it played."""
    policy, setting = experiment.policy, experiment.setting
    claims.check_unread_risk_is_not_needed(experiment)
    _check_forms(experiment)
    with blaming(RUNS, "the policy cannot be played"):
        history = live.play(experiment)
        recommended = live.recommendations(experiment, history)
    live.expect_arms(history.arms, experiment, live.ARMS, "select")
    moments = live.moments(experiment, history)
    expect_pure("init", lambda _: policy.init(setting), [(0,), (0,)])
    expect_pure(
        "select", lambda *call: policy.select(setting, *call), [call[:2] for call in moments]
    )
    expect_pure(
        "update",
        lambda *call: policy.update(setting, *call),
        [(state, arm, reward) for state, _, arm, reward in moments],
    )
    if recommended is not None:
        _expect_integer(recommended[0, 0], "recommend")
        # A strategy's recommendation is first asked for when every arm has a reward.
        opened = np.all(np.asarray(history.pulls) > 0, axis=-1)
        opened[:, -1] = True
        live.expect_arms(np.where(opened, recommended, 0), experiment, live.ARMS, "recommend")
        expect_pure(
            "recommend",
            lambda *call: policy.recommend(setting, *call),
            [call[:2] for call in moments],
        )
    claims.check_risk_is_unread(experiment, history)
    claims.check_shift_invariance(
        experiment._replace(problem=arms_at(experiment.problem, COUNT(0)))
    )
    claims.check_monotone_index(experiment, history)
    return history


def _check_forms(experiment: live.Experiment) -> None:
    """One round, traced: what it does to shapes and dtypes, every round does."""

    def one_round(policy: Policy, setting: Any) -> None:
        state = policy.init(setting)
        with blaming(STABLE, "init must return a pytree of arrays"):
            state = jax.tree.map(jnp.asarray, state)
        chosen = policy.select(setting, state, jax.random.key(0))
        is_pair = isinstance(chosen, tuple) and len(chosen) == 2
        expect(is_pair, STABLE, "select must return the pair (arm, state)")
        _expect_integer(chosen[0], "select")
        _expect_same_form(state, chosen[1], "select")
        updated = policy.update(setting, state, jnp.zeros((), COUNT), as_float(1.0))
        _expect_same_form(state, updated, "update")

    name = type(experiment.policy).__name__
    with blaming(RUNS, f"{name} fails on {experiment.problem!r}"):
        jax.eval_shape(one_round, experiment.policy, experiment.setting)


def _expect_integer(arm: Array, method: str) -> None:
    with blaming(live.ARMS, "not an arm"):
        checked_arm(arm, method)


def _expect_same_form(before: Any, after: Any, method: str) -> None:
    with blaming(STABLE, f"{method} changes the state's form"):
        in_same_form(before, after, "the")
