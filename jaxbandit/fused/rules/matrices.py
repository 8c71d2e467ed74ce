"""Cholesky factors and triangular solves, unrolled, since each entry waits for the ones before."""

import functools
import operator
from typing import Any

import numpy as np

from ..arrays import AnyArray, Long, array, as_long, each, unrolled
from ..graph import Value, fma, require_at_most, select, sqrt
from .context import RULES, Context, lowers

_MOST_ROWS = 16  # the operations grow with the cube


def _small(matrices: AnyArray) -> np.ndarray:
    require_at_most(_MOST_ROWS, matrices.shape[-1], "rows in a matrix to factor or to solve with")
    return unrolled(matrices)


def _less_dot(total: Value, left: np.ndarray, right: np.ndarray) -> Value:
    for a, b in zip(left, right):
        total = fma(-a, b, total)
    return total


@lowers("cholesky", mixed=True)
def _cholesky(ctx: Context, x: AnyArray, **_: Any) -> np.ndarray:
    """As in XLA, all of a factor is NaN unless the matrix is positive definite."""
    matrices, factors = _small(x), np.full(x.shape, ctx.constant(0), object)
    for at in np.ndindex(x.shape[:-2]) if x.size else ():
        a, factor, pivots = matrices[at], factors[at], []
        for j in range(len(a)):
            pivots.append(_less_dot(a[j, j], factor[j, :j], factor[j, :j]))
            factor[j, j] = sqrt(pivots[j])
            for i in range(j + 1, len(a)):
                factor[i, j] = _less_dot(a[i, j], factor[i, :j], factor[j, :j]) * (1 / factor[j, j])
        is_definite = functools.reduce(operator.and_, (pivot > 0 for pivot in pivots))
        factor[:] = each(functools.partial(select, is_definite, no=np.nan), factor)
    return factors


@lowers("triangular_solve", mixed=True)
def _triangular_solve(
    ctx: Context,
    a: AnyArray,
    b: AnyArray,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> AnyArray:
    # X A = B is Aᵀ Xᵀ = Bᵀ.
    matrices, is_turned = _small(a), transpose_a == left_side
    matrices = matrices.swapaxes(-1, -2) if is_turned else matrices
    solve = functools.partial(_substituted, matrices, lower != is_turned, unit_diagonal)
    if not isinstance(b, Long):
        return solve(b) if left_side else solve(b.swapaxes(-1, -2)).swapaxes(-1, -2)
    # Many right-hand sides stay a loop, as a product with the inverse.
    identity = each(ctx.constant, np.broadcast_to(np.eye(a.shape[-1]), a.shape))
    inverse, batch = as_long(ctx.graph, solve(identity)), tuple(range(a.ndim - 2))
    factors, axis = ((inverse, b), a.ndim - 2) if left_side else ((b, inverse), a.ndim - 1)
    axes = ((a.ndim - 1,), (axis,)), (batch, batch)
    return RULES["dot_general"](ctx, *factors, dimension_numbers=axes)


def _substituted(matrices: np.ndarray, lower: bool, unit_diagonal: bool, b: np.ndarray) -> Any:
    """The X of A X = B. Reversing the rows and the columns makes an upper triangle a lower one."""
    order, solutions = slice(None, None, 1 if lower else -1), array(b).copy()
    for *at, column in np.ndindex(*b.shape[:-2], b.shape[-1]):
        a, x = matrices[(*at, order, order)], solutions[(*at, order, column)]
        for i in range(len(a)):
            x[i] = _less_dot(x[i], a[i, :i], x[:i])
            x[i] = x[i] if unit_diagonal else x[i] * (1 / a[i, i])
    return solutions
