"""The score-function estimator of a gradient in the means.

The derivative of E[X] in µ_a is E[(X − b) S_a], where S_a sums the scores of the rewards of arm a
that X can depend on, and b is anything independent of the run: here the other runs' mean of X.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, float_dtype, is_traced, namespace
from jaxbandit.core.records import with_fields
from jaxbandit.engine.drivers import LANE_GROUP
from jaxbandit.engine.round import Lane, Run, pseudo_regret
from jaxbandit.engine.tasks import RegretTask
from jaxbandit.families.base import Family

_CHECKPOINTS = 24


def score(problem: Family, pulls: Array, means: Array) -> Array:
    """Σ (x − µ)/Var over each arm's rewards. NaN for an arm without variance, which has none."""
    variance = problem.variance(problem.means)
    deviation = jnp.where(pulls > 0, as_float(pulls) * (means - problem.means), 0)
    # Nor has one whose rewards are lost in the rounding of its mean.
    varies = variance > (np.finfo(float_dtype()).eps * problem.means) ** 2
    return jnp.where(varies, deviation / variance, jnp.nan)


def nearer_end(arms: Family) -> Array:
    low, high = arms.reward_range
    return namespace(arms).where(arms.means - low < high - arms.means, low, high)


def odds_of_rare_reward(arms: Family) -> Array:
    """Beside an end of the range, those against the reward's being that end. Otherwise large.

    A law has such an atom if its variance there is in proportion to the mean's distance.
    """
    xp, ends = namespace(arms), arms.reward_range
    if not is_traced(ends) and np.isinf(ends).all():
        return xp.full_like(arms.means, np.inf)
    with np.errstate(all="ignore"):
        inwards, variance = arms.means - nearer_end(arms), arms.variance(arms.means)
        has_atom = abs(arms.variance(arms.means + inwards) - 2 * variance) < variance / 8
        return xp.where(has_atom, inwards * (inwards / xp.where(has_atom, variance, 1)), np.inf)


def surprise(values: Array, axis: int) -> Array:
    """Each run's value less the mean of the other runs'."""
    runs = values.shape[axis]
    return (values - values.mean(axis, keepdims=True)) * (runs / (runs - 1)) if runs > 1 else values


def regret_slope(problem: Family, pulls: Array) -> Array:
    """The gradient of Σ gap × pulls, with the pulls held fixed."""

    def regret(means: Array) -> Array:
        return pseudo_regret(with_fields(problem, means=means), pulls)

    return jax.grad(regret)(problem.means)


def checkpoints(horizon: int) -> np.ndarray:
    """Rounds in geometric progression, since a score's variance grows with its number of pulls."""
    points = min(horizon, _CHECKPOINTS)
    rounds = np.round(np.geomspace(horizon, 1, points)[::-1])
    return np.maximum(rounds, np.arange(1, points + 1)).astype(COUNT)


def baseline_group(runs: int) -> int:
    """How many runs serve as each other's baselines. A group never straddles two pieces."""
    return min(LANE_GROUP, 1 << max(runs - 1, 1).bit_length())


class Scored(NamedTuple):
    regret: Array
    valid: Array
    pulls: Array
    means: Array
    gradient: Array  # [K]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CausalScoreTask(RegretTask):
    """Pairs the regret gained between two checkpoints with the scores up to the later one.

    Rewards that come afterwards would add noise and nothing else. The rounds do no extra work.
    """

    group: int

    @property
    def lanes_together(self) -> int:
        return self.group

    def finish(self, state: Any, lanes: Lane, times: Array) -> Scored:
        def ended(run: Run, lane: Lane) -> Scored:
            ending, problem = self.ending(run, lane), lane.problem
            slope = regret_slope(problem, ending.pulls)
            return Scored(None, ending.valid, ending.pulls, run.stats.means, slope)

        found = self.driver.each(ended, state.runs, lanes)
        regret, scores = (rows[:, : len(times)] for rows in state.records.log.rows)
        gained = jnp.diff(regret, prepend=0, axis=1)
        gained = surprise(gained.reshape(-1, self.group, len(times)), 1).reshape(gained.shape)
        gradient = found.gradient + jnp.sum(gained[..., None] * scores, axis=1)
        return found._replace(regret=regret[:, -1], gradient=gradient)

    def row(self, run: Run, lane: Lane) -> tuple[Array, Array]:
        scores = score(lane.problem, run.stats.pulls, run.stats.means)
        return super().row(run, lane).regret, scores
