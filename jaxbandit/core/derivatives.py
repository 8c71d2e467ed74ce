"""Derivatives that are NaN in one direction, and spoil no other."""

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxbandit.core.arrays import Array


def is_moving(tangent: Array) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def along(slopes: Array, moves: Array) -> Array:
    """slope × move, in which a NaN slope spoils nothing that does not move along it."""
    return jnp.where(moves == 0, 0, moves * slopes)


def linear_along(slopes: Array, moves: Array) -> Array:
    """`along`, for a derivative rule. JAX cannot transpose it, but takes a solver on trust."""
    slopes, moves = jnp.broadcast_arrays(slopes, moves)
    return jax.lax.custom_linear_solve(
        lambda x: x / slopes, moves, lambda _, x: along(slopes, x), symmetric=True
    )


@jax.custom_jvp
def without_slope(value: Array, x: Array, where: Array) -> Array:
    """`value`, whose derivative in `x` is NaN `where`. Both broadcast to the value's shape."""
    return value


def _without_slope_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (value, _, where), (change, move, _) = primals, tangents
    change = change if is_moving(change) else jnp.zeros_like(value)
    if is_moving(move):
        change += linear_along(jnp.where(where, jnp.nan, 1), jnp.where(where, move, 0))
    return without_slope(*primals), change


without_slope.defjvp(_without_slope_jvp, symbolic_zeros=True)


def without_slopes(value: Array, xs: Array, where: Array) -> Array:
    """The same for a value of any shape, all of which depends on each of `xs`."""
    # Under vmap, JAX needs the zeros to be batched whenever their derivative is.
    zeros = jnp.where(where, 0 * jax.lax.stop_gradient(xs), 0)
    return value + without_slope(zeros, xs, where).sum()
