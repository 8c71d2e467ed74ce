"""Linear maps whose transposes JAX could not derive. It takes a linear solver on trust."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandit.core.arrays import linear_along


def linear_map(forward: Callable, transpose: Callable, x: Any, size: int) -> Array:
    """`forward(x)`, a vector of `size`. Only one of the two functions is ever run."""
    flat, unravel = ravel_pytree(x)

    def padded(tree: Any) -> Array:  # a solver's matrix is square
        vector = ravel_pytree(tree)[0].astype(flat.dtype)
        return jnp.pad(vector, (0, max(len(flat), size) - len(vector)))

    return jax.lax.custom_linear_solve(
        lambda vector: vector,  # only second derivatives would read this, and they are refused
        padded(flat),
        lambda _, vector: padded(forward(unravel(vector[: len(flat)]))),
        lambda _, vector: padded(transpose(vector[:size])),
    )[:size]


@jax.jit
def change_along(value: Array, slopes: Array, moves: Array) -> Array:
    """The sum of `along` over the last axis; NaN where `value` is."""
    slopes = jnp.where(jnp.isnan(value)[..., None], jnp.nan, slopes)
    return linear_along(slopes, moves).sum(axis=-1)
