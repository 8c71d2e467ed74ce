"""Refusing derivatives that would be wrong."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import is_traced


def _refusing(message: str) -> Any:
    @jax.custom_jvp
    def identity(x: Array) -> Array:
        # JAX drops the rule below when it differentiates a scan twice. This is x, but has no
        # derivative of its own, so that case still raises.
        return jax.lax.nextafter(x, x)

    @identity.defjvp
    def refuse(primals: tuple, tangents: tuple) -> tuple:
        raise TypeError(message)

    def guard(tree: Any) -> Any:
        return jax.tree.map(
            lambda x: identity(x) if is_traced(x) and jnp.issubdtype(x.dtype, jnp.floating) else x,
            tree,
        )

    return guard


not_differentiable = _refusing(
    "differentiating through a simulation gives the wrong gradient, often with the wrong sign: use "
    "jaxbandit.expected_regret or jaxbandit.expected_stopping_time, or jax.lax.stop_gradient on "
    "the arguments"
)

differentiable_once = _refusing(
    "expected_regret and expected_stopping_time have no second derivatives: their gradient is an "
    "estimate that cannot be differentiated again"
)

held_fixed = _refusing(
    "expected_stopping_time has no derivative in delta or tolerance: give it a list of risks, "
    "which share their noise, and take differences"
)

_CLOSED_OVER = (
    "a function of the policy, the problem or `observe` uses a traced value from outside, which "
    "only jit can follow: make that value a numeric field of the policy or the problem"
)
_no_closed_over_derivative = _refusing(_CLOSED_OVER)


def check_closed_over(tracers: tuple, call_is_traced: bool) -> None:
    """A derivative through a closure would be a silent 0, and a loop in Python takes no tracer."""
    if tracers and not call_is_traced:
        raise TypeError(_CLOSED_OVER)
    _no_closed_over_derivative(tracers)
