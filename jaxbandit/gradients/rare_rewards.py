"""The derivative in a mean so near an end of its range that nearly all its rewards are that end.

Its score rests on the other reward, which the runs may never draw. But the derivative is also a sum
over the arm's pulls, of the change in the outcome if that one pull gives the rare reward. So each
run is played again with one pull altered, and its change is divided by the chance of that pull's
being picked. There is no bias for Bernoulli and Poisson arms, and the noise does not grow near the
end.
"""

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, at_arm, is_traced, one_hot
from jaxbandit.core.records import map_fields
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.round import Lane, Run
from jaxbandit.engine.scores import nearer_end, odds_of_rare_reward
from jaxbandit.environments.base import Problem, arms_at
from jaxbandit.environments.piecewise import Piecewise
from jaxbandit.families.base import Family, per_instance
from jaxbandit.random.streams import scramble, to_uniform
from jaxbandit.user_code.compiled import jit

# The runs' picks lie evenly over the unit square, on a lattice that the seed shifts.
_STRIDES = np.array([[0xC13FA9A9], [0x91E10DA5]], np.uint32)


class Alteration(NamedTuple):
    """Of one reward in each run."""

    arm: Array  # negative for none
    position: Array  # among the arm's pulls, or among the rounds if the arms change
    change: Array

    def applied(self, reward: Array, run: Run, arms: Family, arm: Array) -> Array:
        position = at_arm(run.stats.pulls, arm) if run.losses is None else run.stats.t
        altered = jnp.clip(as_float(reward) + self.change, *arms.reward_range).astype(reward.dtype)
        return jnp.where((arm == self.arm) & (position == self.position), altered, reward)


class AlteredBatch(Batch):
    alterations: Alteration  # [lanes]

    def altered(self, alterations: Alteration) -> "AlteredBatch":
        xp, other = jnp if self.is_traced else np, copy.copy(self)
        other.alterations = jax.tree.map(
            lambda x: xp.broadcast_to(x, (*self.shape, self.runs)).reshape(-1), alterations
        )
        return other

    def concrete(self) -> Batch:
        other: Any = super().concrete()
        return other.altered(
            Alteration(COUNT(0), COUNT(0), np.ones((), self.alterations.change.dtype))
        )

    def chunk(self, first: Array, size: int) -> Lane:
        lanes = np.arange(size, dtype=COUNT) + first
        own = jax.tree.map(lambda x: x.take(lanes, mode="clip"), self.alterations)
        return super().chunk(first, size)._replace(alteration=own)


def least_odds(runs: int, horizon: int, arms: int) -> float:
    """Below these odds a reward is rare.

    The score needs a few runs to draw it at each pull. It makes do with fewer in a run long enough
    to draw it somewhere, where it is the less noisy of the two.
    """
    return min(float(np.clip(arms / horizon, 1 / (8 * runs), 4 / runs)), 2.0**-7)


def may_have_rare_rewards(problem: Problem, least: float) -> bool:
    """What is known before tracing, so that other problems compile nothing for them."""
    arms: Any = problem if isinstance(problem, Family) else problem._outline()
    if isinstance(problem, Family | Piecewise) and not is_traced(problem):
        arms = jax.device_get(arms)
        # Means that are interpolated from an end pass beside it.
        passes = getattr(problem, "interpolate", False) and np.isin(arms.means, arms.reward_range)
        return bool(np.any(is_rare(arms, least) | passes))
    return any(is_traced(end) or arms.admits(end) is not False for end in arms.reward_range)


def is_rare(arms: Family, least: Array) -> Array:
    """[*batch, K]"""
    arms = map_fields(lambda _, x, by_arm: x if by_arm or not np.ndim(x) else x[..., None], arms)
    return odds_of_rare_reward(arms) < least


@jit
def picked(
    problem: Problem, pulls: Array, seed: Array, first_run: Array, horizon: Array, least: Array
) -> tuple:
    """A pull of each run, what its change weighs, [..., runs, K], and its round if arms change.

    Each doubling of the position is as likely as another, since early pulls matter most.
    """
    shifts = scramble(scramble(seed[0] + _STRIDES) ^ seed[1])
    numbers = (first_run + jnp.arange(pulls.shape[-2])).astype(np.uint32)
    for_arm, for_position = to_uniform(shifts + _STRIDES * numbers)

    def position_among(count: Array) -> tuple[Array, Array]:
        span = jnp.log1p(as_float(count))
        position = jnp.clip(jnp.expm1(for_position * span).astype(COUNT), 0, count - 1)
        return position, span / jnp.log1p(1 / as_float(jnp.maximum(position, 0) + 1))

    def of_round(instance: Problem, t: Array) -> tuple[Array, Array]:
        arms = arms_at(instance, t)
        end = as_float(nearer_end(arms))
        # Where the variance vanishes at an end, its slope there is the rare reward's distance.
        change = jax.jvp(arms.variance, (end,), (jnp.ones_like(end),))[1]
        weight = (arms.means - end) / arms.variance(arms.means)
        return change, jnp.where(is_rare(arms, least), weight, 0)

    position, inverse_chance = position_among(horizon)
    change, weight = per_instance(lambda x: jax.vmap(lambda t: of_round(x, t))(position), problem)
    rare = (weight != 0) & jnp.isfinite(weight)
    count = rare.sum(axis=-1, keepdims=True)
    arm = jnp.sum(rare.cumsum(axis=-1) <= for_arm[:, None] * count, axis=-1, dtype=COUNT)
    chosen, rounds = one_hot(arm[..., None], problem.arms), position
    if isinstance(problem, Family):
        position, inverse_chance = position_among(jnp.sum(pulls * chosen, axis=-1, dtype=COUNT))
    change = jnp.sum(change, axis=-1, where=chosen)
    alteration = Alteration(jnp.where(count[..., 0] > 0, arm, -1), position, change)
    return alteration, jnp.where(chosen, weight * count * inverse_chance[..., None], 0), rounds
