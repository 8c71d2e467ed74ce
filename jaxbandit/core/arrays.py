"""Array helpers for every layer: dtypes, tracers, reductions over arms, and derivative rules.

Reductions over few arms are unrolled, which vectorises over runs. Over many they work on arrays.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxbandit.core.platforms import cpu_or_accelerator, in_kernel

# For values that stay in NumPy while concrete, where each eager JAX operation would compile.
AnyArray = Array | np.ndarray
T = TypeVar("T")
P = ParamSpec("P")

# Of arms and lanes. Rounds and pulls are counted in `count_dtype()`.
COUNT = np.int32
MAX_COUNT, MAX_ROUNDS = 2**31 - 1, 2**63 - 1
# True in a call that leaps, or may play more than MAX_COUNT rounds. It is in JAX's cache keys.
wide_counts = jax.make_user_context(False)

# Up to here, code over arms is unrolled. Longer chains compile too slowly.
FEW_ARMS = 32


def float_dtype() -> np.dtype:
    """float32, or float64 once the user has turned it on."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def count_dtype() -> type[np.signedinteger]:
    return np.int64 if wide_counts.value else COUNT


def as_float(x: ArrayLike) -> Array:
    return jnp.asarray(x, float_dtype())


def strongly_typed(leaf: ArrayLike) -> Array:
    leaf = leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def known_value(x: Array) -> AnyArray:
    """In NumPy, if `x` is traced only for a derivative. There each JAX operation would compile."""
    if not isinstance(x, jax.core.Tracer):
        return x
    value = jax.lax.stop_gradient(x)
    return x if is_traced(value) else np.asarray(value)


def namespace(*trees: Any) -> ModuleType:
    """NumPy for concrete values, where each eager JAX operation would compile."""
    return jnp if is_traced(*trees) else np


@jax.jit
def quotient(x: ArrayLike, y: ArrayLike) -> Array:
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


def choose_tree(condition: ArrayLike, if_true: T, if_false: T) -> T:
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
        reached: Any = None
        for column, part in zip(jax.tree.leaves(table)[::-1], jax.tree.leaves(x)[::-1]):
            entry = column.at[further].get(mode="clip")
            is_below = entry <= part
            reached = is_below if reached is None else jnp.where(entry == part, reached, is_below)
        place = jnp.where(reached, further, place)
        size -= size // 2
    return place


_SLICES = 16


def largest(values: Array) -> Array:
    return _extreme(jnp.maximum, jnp.max, values)


def smallest(values: Array) -> Array:
    return _extreme(jnp.minimum, jnp.min, values)


def total(values: Array) -> Array:
    return _fold(jnp.add, functools.partial(jnp.sum, dtype=values.dtype), values)


def every(values: Array) -> Array:
    return _fold(jnp.logical_and, jnp.all, values)


def some(values: Array) -> Array:
    return _fold(jnp.logical_or, jnp.any, values)


def one_hot(arm: ArrayLike, arms: int) -> Array:
    return jnp.arange(arms, dtype=COUNT) == arm


def at_arm(values: Array, arm: ArrayLike) -> Array:
    if len(values) > FEW_ARMS:
        return values.at[arm].get(mode="clip")
    value = values[0]
    for other in range(1, len(values)):
        value = jnp.where(arm == other, values[other], value)
    return value


def require_challengers(arms: int) -> None:
    if arms < 2:
        raise ValueError("identification needs at least two arms, but the problem has one")


def without_leader(values: Array, leader: ArrayLike) -> Array:
    """From [K, ...] to [K − 1, ...]."""
    require_challengers(len(values))
    arms = jnp.arange(len(values) - 1, dtype=COUNT).reshape(-1, *(1,) * (values.ndim - 1))
    return jnp.where(arms < leader, values[:-1], values[1:])


def with_leader(values: Array, leader: ArrayLike, own: float) -> Array:
    """From [K − 1] to [K], where the leader's entry is `own`."""
    arms, padded = len(values) + 1, jnp.pad(values, 1)
    spread = jnp.where(jnp.arange(arms, dtype=COUNT) < leader, padded[1:], padded[:-1])
    return jnp.where(one_hot(leader, arms), own, spread)


def entry(table: Array, place: Array) -> Array:
    """A place past an end reads that end."""
    return table.at[place].get(mode="clip")


def first_best(scores: Array) -> Array:
    """The first arm of largest score, where a tie does not matter."""
    if len(scores) > FEW_ARMS and scores.dtype.itemsize < 8:
        return jnp.argmax(scores).astype(COUNT)
    if len(scores) > FEW_ARMS:  # a program traced in 32-bit mode cannot lower a 64-bit argmax
        arms = jnp.arange(len(scores), dtype=COUNT)
        return smallest(jnp.where(scores < largest(scores), len(scores), arms))
    arm, best = jnp.zeros((), COUNT), scores[0]
    for other in range(1, len(scores)):
        arm = jnp.where(scores[other] > best, other, arm)
        best = jnp.maximum(best, scores[other])
    return arm


def is_first_largest(values: AnyArray) -> AnyArray:
    """Along the last axis. JAX cannot compile an `argmax` of float64 into a 32-bit computation."""
    xp, places = namespace(values), np.arange(values.shape[-1], dtype=COUNT)
    is_largest = values == values.max(axis=-1, keepdims=True)
    return places == xp.where(is_largest, places, len(places)).min(axis=-1, keepdims=True)


def _extreme(pair: Callable, whole: Callable, values: Array) -> Array:
    if in_kernel.value:
        return whole(values)
    # On a CPU, XLA's reductions of floats can lose a NaN, and slow down what is merged in.
    while len(values) > FEW_ARMS and jnp.issubdtype(values.dtype, jnp.floating):
        size = math.ceil(len(values) / _SLICES)
        starts = [*range(0, len(values) - size, size), len(values) - size]  # the last may overlap
        values = pairwise(pair, [values[start : start + size] for start in starts])
    return _fold(pair, whole, values)


def _fold(pair: Callable, whole: Callable, values: Array) -> Array:
    if len(values) > FEW_ARMS:
        return whole(values)
    return pairwise(pair, entries(values))


def entries(values: Array) -> list[Array]:
    return [values[arm] for arm in range(len(values))]


def is_moving(tangent: Array) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def along(slopes: Array, moves: Array) -> Array:
    """slope × move, in which a NaN slope spoils nothing that does not move along it."""
    return jnp.where(moves == 0, moves, moves * slopes)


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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def at_optimum(value: Callable, problem: Any, optimum: Any) -> Array:
    """By the envelope theorem, the optimum's own movement does not change the value."""
    return value(problem, *optimum)


@at_optimum.defjvp
def _at_optimum_jvp(value: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jax.jvp(lambda problem: value(problem, *primals[1]), primals[:1], tangents[:1])


def refusing_derivatives(message: str) -> Callable[[T], T]:
    """An identity on pytrees, whose derivative is an error."""

    @jax.custom_jvp
    def identity(x: Array) -> Array:
        # JAX drops the rule below when it differentiates a scan twice. This is x, but has no
        # derivative of its own, so that case still raises.
        return jax.lax.nextafter(x, x)

    @identity.defjvp
    def refuse(primals: tuple, tangents: tuple) -> tuple:
        raise TypeError(message)

    def guard(x: Any) -> Any:
        return identity(x) if is_traced(x) and jnp.issubdtype(x.dtype, jnp.floating) else x

    return lambda tree: jax.tree.map(guard, tree)
