"""Driving a policy through its public calls, with the keys and rewards of a simulation."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.contract.promises import ContractError, blaming, expect, expect_most, pick
from jaxbandit.core.arrays import COUNT, as_float, one_hot
from jaxbandit.engine.round import draw_reward
from jaxbandit.environments.base import Problem, arms_at
from jaxbandit.families.base import broadcast_fields, one_arm
from jaxbandit.policies.assumptions import as_seen
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.setting import Setting
from jaxbandit.random.streams import (
    RECOMMENDATION,
    SELECTION,
    RawKey,
    run_key,
    seed_key,
    stream_key,
)
from jaxbandit.simulation.simulate import simulate
from jaxbandit.user_code.compiled import jit

ARMS = "arms in range"
LIVE = "live calls agree with simulation"

RUN_COUNT = 16


class Experiment(NamedTuple):
    policy: Policy
    setting: Setting
    problem: Any  # a family, or an environment
    seed: Any

    @property
    def horizon(self) -> int:
        return int(self.setting.horizon or 0)

    @classmethod
    def of(cls, policy: Policy, problem: Problem, horizon: int, delta: Any, seed: Any) -> Self:
        problem = jax.tree.map(jnp.asarray, broadcast_fields(problem, (), problem.arms))
        setting = Setting(problem.arms, arms_at(problem, COUNT(0)), horizon, delta)
        return cls(*as_seen(policy, setting), problem, seed)


class History(NamedTuple):
    """Each field is [runs, rounds, ...], and holds its value once the round is over."""

    states: Any
    arms: Array
    rewards: Array
    pulls: Array
    keys: Array  # for a recommendation


def play(experiment: Experiment, feedback_every: int = 1, shift: float = 0.0) -> History:
    """Late feedback, a shift of the rewards and another δ all reuse one compilation."""
    policy, setting, problem, seed = experiment
    rounds = np.arange(experiment.horizon, dtype=COUNT)
    raw_key = run_key(seed_key(seed), np.zeros(RUN_COUNT, COUNT), np.arange(RUN_COUNT))
    return _play((policy, setting, problem, rounds, COUNT(feedback_every), shift), raw_key)


@jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _play(shared: tuple, raw_key: RawKey) -> History:
    policy, setting, problem, rounds, every, shift = shared

    def one_round(carry: tuple, t: Array) -> tuple:
        state, pulls, arms, rewards = carry
        arm, state = policy.select(setting, state, stream_key(raw_key, SELECTION, t))
        arm = jnp.asarray(arm, COUNT)
        single_arm = one_arm(arms_at(problem, t), arm)
        reward = as_float(draw_reward(single_arm, raw_key, arm, pulls[arm])) + shift
        arms, rewards = arms.at[t].set(arm), rewards.at[t].set(reward)
        state = jax.lax.fori_loop(
            t // every * every,
            (t + 1) // every * every,
            lambda late, state: policy.update(setting, state, arms[late], rewards[late]),
            state,
        )
        pulls = pulls + one_hot(arm, setting.arms)
        key = stream_key(raw_key, RECOMMENDATION, t + 1)
        return (state, pulls, arms, rewards), History(state, arm, reward, pulls, key)

    start = (policy.init(setting), jnp.zeros(setting.arms, COUNT), rounds, as_float(rounds))
    return jax.lax.scan(one_round, start, rounds)[1]


def moments(experiment: Experiment, history: History) -> list[tuple]:
    """Arguments for single calls, from the opening to the horizon: state, key, arm and reward."""
    rounds = np.geomspace(1, experiment.horizon, 6).astype(int) - 1
    fields = (history.states, history.keys, history.arms, history.rewards)
    return [pick(fields, run, t) for run, t in enumerate(rounds)]


def recommendations(experiment: Experiment, history: History) -> np.ndarray | None:
    """[runs, rounds]. None if the engine recommends for this policy."""
    policy, setting = experiment.policy, experiment.setting
    if type(policy).recommend is Policy.recommend:
        return None
    recommend = jax.vmap(jax.vmap(lambda state, key: policy.recommend(setting, state, key)))
    return np.asarray(jax.jit(recommend)(history.states, history.keys))


def expect_arms(arms: Array, experiment: Experiment, promise: str, what: str) -> None:
    arms, last = np.asarray(arms), experiment.setting.arms - 1
    outside = (arms < 0) | (arms > last)
    if outside.any():
        t, run = np.argwhere(outside.T)[0]
        raise ContractError(
            promise,
            f"{what} gave arm {arms[run, t]} in round {t + 1}, but the arms are 0 to {last}. A NaN "
            "index or weight also gives an arm out of range",
        )


def expect_same_pulls(experiment: Experiment, history: History, every: int, promise: str) -> None:
    policy, _, problem, seed = experiment
    with blaming(promise, "simulate fails"):
        out = simulate(
            problem,
            policy,
            horizon=experiment.horizon,
            runs=RUN_COUNT,
            seed=seed,
            record=1,
            feedback_every=every,
            progress=False,
        )
    expect(out.valid, promise, "simulate gives runs that are not valid")
    agree = np.all(np.asarray(out.pulls) == np.asarray(history.pulls)[:, -1], axis=-1)
    expect_most(agree, promise, "simulate pulls other arms than the live calls")
