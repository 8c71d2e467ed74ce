"""What one round of one run adds to a gradient: the slopes of some values, each times its credit.

The log-chance of a choice is credited with the regret from that round on, and the score of a reward
with the regret after it. For any other outcome, both are credited with the whole of it.
"""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, one_hot
from jaxbandit.engine import scores
from jaxbandit.engine.round import Lane, Run, pseudo_regret
from jaxbandit.environments.base import arms_at
from jaxbandit.environments.feedback import Pull
from jaxbandit.policies.player import LogProbability


def chance(lane: Lane, run: Run, pull: Pull) -> LogProbability:
    """`run` is as it was before the pull."""
    return lane.player.log_probability(run.known, run.memory, pull.arm)


def log_chance(lane: Lane, run: Run, pull: Pull) -> Array:
    return chance(lane, run, pull).log[None]


def means_now(lane: Lane, run: Run, pull: Pull) -> Array:
    return arms_at(lane.problem, run.stats.t).means


def credits_of_means(
    lane: Lane, run: Run, pull: Pull, credit: Array, slope: Array, least_odds: Array
) -> Array:
    """[K]. The gaps also move the outcome directly, by its `slope` in the regret."""
    arms = arms_at(lane.problem, run.stats.t)
    pulled = as_float(one_hot(pull.arm, arms.arms))
    through_rewards = credit * scores.score(arms, pulled, pull.reward)
    is_rare = scores.odds_of_rare_reward(arms) < least_odds  # these have another estimator
    return jnp.where(is_rare, 0, through_rewards) + slope * scores.regret_slope(arms, pulled)


def regret_so_far(run: Run, lane: Lane) -> Array:
    if run.losses is None:
        return pseudo_regret(lane.problem, run.stats.pulls)
    return run.losses.dynamic_regret


def less_baseline(values: Array, is_run: Array, group: int) -> Array:
    """[lanes]: each one's value less the mean of the other runs' in its group."""
    known = (is_run & jnp.isfinite(values)).reshape(-1, group)
    own = jnp.where(known, values.reshape(-1, group), 0)
    others = jnp.maximum(known.sum(axis=1, keepdims=True) - 1, 1)
    return values - ((own.sum(axis=1, keepdims=True) - own) / others).reshape(-1)
