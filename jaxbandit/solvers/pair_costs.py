"""The cheapest way to bring a pair level."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.families.base import Family
from jaxbandit.solvers.pairs import Pairs, by_kind, family_of, ordered, taken


def pair_divergences(
    family: Family,
    means: Array,
    pairs: Pairs,
    own_weight: Array,
    other_weight: Array,
    tolerance: Array | None = None,
) -> tuple[Array, Array]:
    """The divergences of each pair's `arm` and `other`, where their weighted sum is least.

    The one ahead moves to u, and the one behind to u + ε. A level does not move.
    """
    own = family_of(family, pairs.arm), taken(means, pairs.arm)

    def between_arms() -> tuple[Array, Array]:
        other = family_of(family, pairs.other), taken(means, pairs.other)
        (leading, top), (trailing, low) = ordered(pairs, own, other)
        leading_weight, weight = ordered(pairs, own_weight, other_weight)
        ratio = weight / leading_weight
        return ordered(pairs, *leading.pair_cost(trailing, top, low, ratio, tolerance))

    def against_level() -> tuple[Array, Array]:
        level = pairs.level
        if tolerance is not None:
            level = level - jnp.where(pairs.ahead, tolerance, -tolerance)
        divergence = _to_level(*own, level)
        return divergence, jnp.zeros_like(divergence)

    return by_kind(pairs, between_arms, against_level)


def _to_level(family: Family, means: Array, level: Array) -> Array:
    """Infinite for a level that no arm of the family can reach."""
    low, high = family.reward_range
    is_reached = (level >= low) & (level <= high)
    return jnp.where(is_reached, family.kl(means, jnp.where(is_reached, level, means)), jnp.inf)
