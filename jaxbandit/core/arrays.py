"""Array conventions that every layer shares."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.targets import cpu_or_accelerator

# A NumPy array while concrete, a JAX array or tracer otherwise.
Array = Any
T = TypeVar("T")

COUNT = np.int32
MAX_COUNT = 2**31 - 1

# Up to here, code over arms is unrolled. Longer chains compile too slowly.
FEW_ARMS = 32


def float_dtype() -> np.dtype:
    """float32, or float64 once the user has turned it on."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_float(x: Array) -> Array:
    return jnp.asarray(x, float_dtype())


def strongly_typed(leaf: Array) -> Array:
    leaf = leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def known_value(x: Array) -> Array:
    """In NumPy, if `x` is traced only for a derivative. There each JAX operation would compile."""
    if not isinstance(x, jax.core.Tracer):
        return x
    value = jax.lax.stop_gradient(x)
    return x if is_traced(value) else np.asarray(value)


def namespace(*trees: Any) -> Any:
    """NumPy for concrete values, where each eager JAX operation would compile."""
    return jnp if is_traced(*trees) else np


@jax.jit
def quotient(x: Array, y: Array) -> Array:
    """x / y, correctly rounded on every device, so that equal fractions tie and x / x is 1."""
    return cpu_or_accelerator(jnp.divide, lambda x, y: refined_quotient(x / y, x, y), x, y)


def refined_quotient(estimate: Array, x: Array, y: Array) -> Array:
    """One Newton step. Halves of the digits multiply exactly (Dekker, 1971), so it needs no FMA."""
    kind = np.finfo(estimate.dtype)

    def halves(number: Array) -> tuple[Array, Array]:
        high = jax.lax.reduce_precision(number, kind.nexp, kind.nmant // 2)
        return high, number - high

    (high, low), (y_high, y_low) = halves(estimate), halves(y)
    correction = (x - high * y_high - high * y_low - low * y_high - low * y_low) / y
    return jnp.where(jnp.isfinite(correction), estimate + correction, estimate)


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def compensated_sum(total: Array, residue: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's sum, and what it has lost. A plain float32 one stops growing at 2²⁴ terms."""
    term = term + residue
    new = total + term
    return new, term - (new - total)


def pairwise(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combine neighbours in a balanced tree, since a core waits for each link of a chain."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return combine(pairwise(combine, items[:half]), pairwise(combine, items[half:]))


def choose_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def map_rows(function: Callable[[Any], Any], stacked: Any) -> Any:
    """`lax.map`, but concrete calls stay concrete: they use all cores, and can be interrupted."""
    if is_traced(stacked):
        return jax.lax.map(function, stacked)
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    results = [function(jax.tree.unflatten(structure, row)) for row in zip(*leaves)]
    return jax.tree.map(lambda *rows: jnp.asarray(namespace(rows).stack(rows)), *results)


def last_not_above(table: Array, first: Array, size: int, x: Array) -> Array:
    """The last place among `size` rising entries from `first` on whose entry is at most `x`.

    Long numbers come as lists of their parts, the most significant first.
    """
    place = jnp.asarray(first, COUNT)
    while size > 1:
        further = place + size // 2
        reached: Array = None
        for column, part in zip(jax.tree.leaves(table)[::-1], jax.tree.leaves(x)[::-1]):
            entry = column.at[further].get(mode="clip")
            is_below = entry <= part
            reached = is_below if reached is None else jnp.where(entry == part, reached, is_below)
        place = jnp.where(reached, further, place)
        size -= size // 2
    return place
