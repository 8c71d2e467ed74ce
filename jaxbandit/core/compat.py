"""What differs between the versions of JAX that jaxbandit supports, from 0.7.2 on."""

import functools
from typing import Any

import jax
import jax.experimental
import jax.extend.core

# A context manager, local to a thread.
enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]

_home = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
_trace_state: Any = vars(_home)["get_opaque_trace_state"]
with jax.core.eval_context():
    _NOT_TRACING = _trace_state()


def is_tracing() -> bool:
    """Whether this call is inside `jit`, `scan`, `vmap` or `grad`, whatever its arguments."""
    return _trace_state() != _NOT_TRACING


def lowered_jaxpr(traced: Any) -> Any:
    """The jaxpr of `jit(f).trace(...)`, with composite operations such as einsum expanded."""
    return getattr(traced, "lojax", traced).jaxpr


def inner_jaxprs(equation: Any) -> list[Any]:
    """Those of a call, a loop or a branch, closed or not."""
    values = jax.tree.leaves([*equation.params.values()])
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]


@functools.cache
def exp2_is_inexact() -> bool:
    """Whether JAX computes 2ˣ as exp(x log 2), as older versions do."""
    return "multiply" in jax.jit(jax.lax.exp2).lower(1.0).as_text()
