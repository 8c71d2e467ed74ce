"""The games on linear arms, each as an optimal design. All work in a basis of the arms' span."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import every, largest, smallest, total, without_slopes
from jaxbandit.families.linear import Linear
from jaxbandit.solvers.design import optimal_design
from jaxbandit.solvers.least_squares import (
    Basis,
    combination,
    least_squares,
    spanning_set,
    squared_norms,
)
from jaxbandit.solvers.pairs import Pairs

# The share that is spread evenly, from which an arm or a pair that comes to matter grows.
_FLOOR = 1e-4


def differences(pairs: Pairs, columns: Array) -> Array:
    """From [d, K] to [d, P]: the vector of each pair's `arm`, less that of its `other` if any."""
    return jax.vmap(lambda x: pairs.listed(jnp.subtract(*pairs.sides(x, 0.0)), 0))(columns)


def identification_design(problem: Linear, pairs: Pairs, tolerance: Array | None) -> tuple:
    """w*, T*, the residual, and whether a pair ties (Soare, Lattimore and Munos, 2014)."""
    basis, leads = spanning_set(problem.features), pairs.listed_leads(problem.means, tolerance)
    tied = ~every(leads > 0)
    scales, closest = _relative_inverses(jnp.where(tied, 1, leads))
    targets = differences(pairs, basis.coordinates.T).T * scales[:, None]
    weights, variance, residual = optimal_design(_weighted(problem, basis.coordinates), targets)
    weights = jnp.where(tied, 1 / problem.arms, weights)
    time = 2 * (largest(problem.sigma) / closest) ** 2 * variance
    return *(at_fixed_rank(x, problem.features, basis) for x in (weights, time)), residual, tied


def graves_lai_pulls(problem: Linear, gaps: Array) -> Array:
    """Of each arm, per unit of log T (Lattimore and Szepesvári, 2017).

    The best arms cost nothing, so their span is known and is left out. The design is of shares of
    the regret, of which a unit buys 1/Δ pulls.
    """
    basis = spanning_set(problem.features, first=gaps == 0)
    unknown = basis.coordinates * (basis.members & (gaps > 0)).any(axis=1)
    scales, closest = _relative_inverses(jnp.where(gaps > 0, gaps, jnp.inf))
    roots = jnp.sqrt(jnp.where(gaps > 0, scales, 1)) * (gaps > 0)
    arms = _weighted(problem, unknown) * roots[:, None]
    shares, variance, _ = optimal_design(arms, unknown * scales[:, None])
    shares = jnp.where(arms.any(axis=1), shares, 0)
    shares /= jnp.where(arms.any(), shares.sum(), 1)
    pulls = 2 * (largest(problem.sigma) / closest) ** 2 * variance * shares * scales
    return at_fixed_rank(pulls, problem.features, basis)


def improve_design(
    family: Linear, means: Array, pairs: Pairs, iterate: tuple, tolerance: Any
) -> tuple[Array, Array]:
    """One multiplicative step of the weights and the multipliers, towards those of T*."""
    weights, multipliers = iterate
    coordinates, precisions = spanning_set(family.features).coordinates, family._precisions
    own = least_squares(coordinates, precisions * weights, 0 * weights).whitened
    targets = differences(pairs, own) * _relative_inverses(pairs.listed_leads(means, tolerance))[0]
    multipliers = _floored(pairs.listed(multipliers) * jnp.sqrt(squared_norms(targets)))
    # Σ p (xᵀV⁻¹y)² by way of a d × d matrix, so that a step is linear in the arms and the pairs.
    spread = jax.vmap(combination, (0, None))(targets * multipliers @ targets.T, own)
    gains = jnp.maximum(precisions * jnp.einsum("ja,ja->a", own, spread), 0)
    return _floored(weights * jnp.sqrt(gains)), multipliers.reshape(pairs.shape)


def at_fixed_rank(value: Array, features: Array, basis: Basis) -> Array:
    """If the rank could be higher, the least change of features raises it, and the value jumps."""
    return without_slopes(value, features, basis.members.sum() < len(basis.members))


def _weighted(family: Linear, rows: Array) -> Array:
    return rows * jnp.sqrt(family._precisions)[:, None]


def _relative_inverses(leads: Array) -> tuple[Array, Array]:
    """1/lead in units of the closest, whose square could overflow, and the closest."""
    closest = jax.lax.stop_gradient(smallest(leads))
    closest = jnp.where(closest < jnp.inf, closest, 1)
    return closest / leads, closest


def _floored(values: Array) -> Array:
    """As shares. They are uniform where a tie has left them undefined."""
    shares = values * (1 / total(values))
    shares = (1 - _FLOOR) * shares + _FLOOR / len(values)
    return jnp.where(every(shares > 0), shares, 1 / len(values))
