"""The leader, and the K − 1 other arms. Leaving it out saves its share of every divergence."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, first_best, largest, one_hot
from jaxbandit.random.choice import argmax


def require_challengers(arms: int) -> None:
    if arms < 2:
        raise ValueError("identification needs at least two arms, but the problem has one")


def without_leader(values: Array, leader: Array) -> Array:
    """From [K] to [K − 1]."""
    require_challengers(len(values))
    return jnp.where(jnp.arange(len(values) - 1, dtype=COUNT) < leader, values[:-1], values[1:])


def with_leader(values: Array, leader: Array, own: float) -> Array:
    """From [K − 1] to [K], where the leader's entry is `own`."""
    arms, padded = len(values) + 1, jnp.pad(values, 1)
    spread = jnp.where(jnp.arange(arms, dtype=COUNT) < leader, padded[1:], padded[:-1])
    return jnp.where(one_hot(leader, arms), own, spread)


def leader_scores(means: Array, pulls: Array) -> Array:
    """Largest at the empirical best. Of tied arms, the most pulled has the strongest case."""
    return jnp.where(means == largest(means), pulls, -1)


def leader_of(means: Array, pulls: Array, key: Array | None = None) -> Array:
    scores = leader_scores(means, pulls)
    return first_best(scores) if key is None else argmax(scores, key, draw=1)
