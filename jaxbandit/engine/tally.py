"""The stats of one arm alone, for pulling it many times with no decision between."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, at_arm, one_hot
from jaxbandit.engine.round import draw_reward
from jaxbandit.families.base import Family
from jaxbandit.policies.stats import Stats
from jaxbandit.random.streams import RawKey


def tally_of(stats: Stats, arm: Array) -> Stats:
    return Stats(stats.t, *jax.tree.map(lambda values: at_arm(values, arm)[None], stats[1:]))


def counted_next(
    tally: Stats, single_arm: Family, raw_key: RawKey, arm: Array
) -> tuple[Stats, Array]:
    """With the reward that a full round would draw."""
    reward = draw_reward(single_arm, raw_key, arm, tally.pulls[0])
    return tally.add(jnp.zeros((), COUNT), reward), reward


def merged(stats: Stats, tally: Stats, arm: Array) -> Stats:
    pulled = one_hot(arm, len(stats.pulls))
    by_arm = jax.tree.map(lambda new, old: jnp.where(pulled, new, old), tally[1:], stats[1:])
    return Stats(tally.t, *by_arm)
