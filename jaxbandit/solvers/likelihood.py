"""The generalised likelihood ratio that a pair is in the order claimed."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.families.base import Family
from jaxbandit.solvers.pair_costs import pair_divergences
from jaxbandit.solvers.pairs import Pairs, leads, sides, where_needed


def pair_costs(
    family: Family, means: Array, pulls: Array, pairs: Pairs, tolerance: Array | None
) -> tuple[Array, Array, Array]:
    """The least N_a d(m_a, u) + N_b d(m_b, u + ε), a ahead, and the terms of `arm` and `other`.

    The cost is 0 for a pair that is in the wrong order, and infinite for padding.
    """
    own_pulls, other_pulls = sides(pairs, pulls, jnp.ones((), pulls.dtype))
    own, other = pair_divergences(family, means, pairs, own_pulls, other_pulls, tolerance)
    own, other = own_pulls * own, other_pulls * other
    costs = jnp.where(leads(pairs, means, tolerance) <= 0, 0, own + other)
    return where_needed(pairs, costs, jnp.inf), own, other
