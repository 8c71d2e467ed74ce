"""Code that differs with the version of JAX, from 0.7.2 on, or with where it will run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.experimental
import jax.extend.core
from jax.ad_checkpoint import checkpoint_name

# A context manager, local to a thread.
enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]

# Whether a 32-bit computation may transform code that has already been traced in 64 bits.
KEEPS_64_BITS = jax.__version_info__ >= (0, 8)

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


# True while a fused kernel is traced. JAX keeps those traces apart from the ones for XLA.
in_kernel = jax.make_user_context(False)
# True while `jaxbandit.exact` traces a policy, whose probabilities may then not come from trials.
in_exact_pass = jax.make_user_context(False)


def cpu_or_accelerator(on_cpu: Callable, on_accelerator: Callable, *arguments: Any) -> Any:
    """The second is for XLA on a GPU, whose division can be two roundings off, and which waits for
    the host in a loop of unknown length. A fused kernel has neither fault, and takes the first.
    """
    if in_kernel.value:
        return on_cpu(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=on_cpu, default=on_accelerator)


def not_unrolled(function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)`, which must be elementwise over the arms, and is costly.

    A CPU's kernel makes it a loop, even for few arms. That is as fast, and compiles far sooner.
    """

    def not_unrolled(*arguments: Any) -> Any:  # the compiler knows it by this name
        return function(*arguments)

    return jax.jit(not_unrolled)(*arguments) if in_kernel.value else function(*arguments)


def by_rows(function: Callable, rows: Any) -> Any:
    """`vmap(function)(rows)`. A kernel takes them in turn, so its code does not grow with them."""
    return jax.lax.map(function, rows) if in_kernel.value else jax.vmap(function)(rows)


def never_whole(x: Any) -> Any:
    """A random float that is about to be rounded. A kernel need not match XLA's last digit."""
    return checkpoint_name(x, "never_whole") if in_kernel.value else x


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For matrix products. From Ampere on XLA would use TF32, and so play other runs than a kernel.

    It is local to the thread, and a product's own `precision=` is kept.
    """
    with jax.default_matmul_precision("highest"):
        yield
