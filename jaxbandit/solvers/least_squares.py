"""Least squares on arms' features, and a basis of their span.

V = Σ n_a x_a x_aᵀ is never formed. Once one arm has 10⁷ times the weight of the rest, or of the
regulariser, float32 would lose those in that sum. Modified Gram–Schmidt on the features' columns
takes as many operations, and its error grows only with the root of that ratio (Björck, 1967).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import FEW_ARMS, as_float, at_arm, first_best, one_hot, pairwise, some
from jaxbandit.families.precision import feature_units, rounding_of

_MOST_UNROLLED = 8  # dimensions


def dot(x: Array, y: Array) -> Array:
    """Unlike that of `x @ y`, its transpose does not fall to float32 after a call in float64."""
    return jax.lax.dot(x, y)


class Fit(NamedTuple):
    means: Array  # [K]: x·θ̂
    whitened: Array  # [d, K]: L⁻¹x for V = LLᵀ, so that their inner products are xᵀV⁻¹y
    log_det: Array  # of V


def least_squares(features: Array, pulls: Array, sums: Array) -> Fit:
    """From each arm's `pulls` and `sums`. A column of zeros counts as absent."""
    is_unrolled = features.shape[1] <= _MOST_UNROLLED

    def step(carry: tuple) -> tuple:
        columns, means, residuals, log_det = carry
        column, rest, weighted = columns[0], columns[1:], pulls * columns[0]
        square = dot(weighted, column)
        square = jnp.where(square == 0, 1, square)
        inverse = 1 / square
        rest = rest - (dot(rest, weighted) * inverse)[:, None] * column
        slope = dot(residuals, column) * inverse
        rest = rest if is_unrolled else jnp.pad(rest, ((0, 1), (0, 0)))
        carry = (
            rest,
            means + slope * column,
            residuals - slope * weighted,
            log_det + jnp.log(square),
        )
        return carry, column * jnp.sqrt(inverse)

    start = features.T, jnp.zeros_like(sums), sums, as_float(0)
    (_, means, _, log_det), whitened = _repeated(step, start, features.shape[1])
    return Fit(means, whitened, log_det)


def ridge(features: Array, pulls: Array, sums: Array, regularisation: ArrayLike) -> Fit:
    """With V = λI + Σ n x xᵀ. Its `log_det` is that of V/λ."""
    (arms, dimensions), unit = features.shape, jnp.sqrt(regularisation)
    rows = jnp.concatenate([features / unit, jnp.eye(dimensions)])
    pulls = jnp.pad(pulls, (0, dimensions), constant_values=1)
    means, whitened, log_det = least_squares(rows, pulls, jnp.pad(sums, (0, dimensions)))
    return Fit(means[:arms], whitened[:, :arms], log_det)


def squared_norms(columns: Array) -> Array:
    return jax.lax.dot_general(columns, columns, (((0,), (0,)), ((1,), (1,))))


def combination(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. A kernel unrolls sums over few rows, and can then vectorise along them."""
    parts = (slice(first, first + FEW_ARMS) for first in range(0, len(rows), FEW_ARMS))
    return pairwise(jnp.add, [weights[part] @ rows[part] for part in parts])


class Basis(NamedTuple):
    """Arms that span all the arms, and every arm as a combination of them."""

    coordinates: Array  # [K, min(K, d)], whose columns past the rank are 0
    members: Array  # [min(K, d), K]: each column's arm, one-hot

    @property
    def arms(self) -> Array:
        """[K]: whether each arm is in it."""
        return self.members.any(axis=0)


def spanning_set(features: Array, first: Array | None = None) -> Basis:
    """Keeps taking the arm that is furthest from the span so far, the first if several tie.

    The arms marked as `first` go ahead of the others, as long as they add to the span.
    """
    arms, size = len(features), min(features.shape)
    fixed = jax.lax.stop_gradient(features)
    features, rounding = features / feature_units(fixed), rounding_of(fixed)
    norms = jnp.sqrt(squared_norms(jax.lax.stop_gradient(features).T))

    def step(carry: tuple) -> tuple:
        residuals, coordinates, member_norms, place = carry
        distances = squared_norms(residuals.T)
        # A residual holds the rounding of its own arm, and of each arm that was taken from it.
        is_due = distances > (rounding * (norms + abs(coordinates) @ member_norms)) ** 2
        if first is not None:
            is_due &= first | ~some(first & is_due)
        arm = first_best(jnp.where(is_due, distances, 0))
        is_new = some(is_due)
        products = (residuals * at_arm(residuals, arm)).sum(axis=1)
        square = at_arm(products, arm)
        shares = products * is_new / jnp.where(is_new, square, 1)
        # The arm itself must leave exactly nothing.
        shares += jax.lax.stop_gradient(jnp.where(products == square, is_new - shares, 0))
        residuals = residuals - shares[:, None] * at_arm(residuals, arm)
        coordinates += shares[:, None] * (one_hot(place, size) - at_arm(coordinates, arm))
        member_norms += one_hot(place, size) * at_arm(norms, arm)
        return (residuals, coordinates, member_norms, place + 1), one_hot(arm, arms) & is_due

    start = features, jnp.zeros((arms, size)), jnp.zeros(size), np.int32(0)
    (_, coordinates, _, _), members = _repeated(step, start, size)
    return Basis(coordinates, members)


def _repeated(step: Callable, carry: Any, length: int) -> tuple[Any, Array]:
    """`scan`, but a few steps are unrolled, and may then change the carry's shape."""
    if length > _MOST_UNROLLED:
        return jax.lax.scan(lambda carry, _: step(carry), carry, length=length)
    outputs = []
    for _ in range(length):
        carry, output = step(carry)
        outputs.append(output)
    return carry, jnp.stack(outputs)
