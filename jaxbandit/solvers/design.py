"""Optimal designs: the shares w of pulls that minimise the largest yᵀV(w)⁻¹y among some targets y.

T*, the Graves–Lai constant and the G-optimal design on linear arms differ only in their targets.
In pulls n, each is the convex problem of minimising Σ n subject to f = yᵀV(n)⁻¹y ≤ 1 for every
target. A primal-dual interior-point method solves it, in log n, where no quantity has a unit.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from jaxbandit.core.arrays import at_optimum
from jaxbandit.solvers.least_squares import dot, least_squares, squared_norms

_CENTRING = 0.3  # each step aims at this share of the duality gap


class Design(NamedTuple):
    weights: Array  # [K]
    variance: Array  # the largest yᵀV(w)⁻¹y
    residual: Array  # by this share at most, other weights could lower it


class _Point(NamedTuple):
    """The products of pulls and their slacks, and of multipliers and theirs, go to 0 together."""

    pulls: Array  # [K]
    pull_slacks: Array
    multipliers: Array  # [P]
    slacks: Array  # −log f, once the steps have caught up with it

    @property
    def shares(self) -> tuple[Array, Array]:
        return self.pulls / self.pulls.sum(), self.multipliers / self.multipliers.sum()


def optimal_design(arms: Array, targets: Array) -> Design:
    """`arms` is [K, d], and `targets`, [P, d], lie in their span. Either may have rows of zeros."""
    unit = jax.lax.stop_gradient(_variances(arms, targets, _uniform(arms)).max())
    targets = targets * jax.lax.rsqrt(jnp.where(unit > 0, unit, 1))
    weights, multipliers = _solution(arms, targets).shares
    variance = at_optimum(_mean_variance, (arms, targets), (weights, multipliers))
    own, whitened = _whitened(arms, targets, weights)
    # No weights can take the multipliers' mean of the variances below this bound.
    bound = variance * (variance / (multipliers @ (whitened.T @ own) ** 2).max())
    residual = jnp.where(unit > 0, abs(1 - bound / squared_norms(whitened).max()), 0)
    return Design(weights, unit * variance, jax.lax.stop_gradient(residual))


def _uniform(arms: Array) -> Array:
    return jnp.full(len(arms), 1 / len(arms), arms.dtype)


def _whitened(arms: Array, targets: Array, pulls: Array) -> tuple[Array, Array]:
    pulls = jnp.pad(pulls, (0, len(targets)))
    whitened = least_squares(jnp.concatenate([arms, targets]), pulls, 0 * pulls).whitened
    return whitened[:, : len(arms)], whitened[:, len(arms) :]


def _variances(arms: Array, targets: Array, pulls: Array) -> Array:
    return squared_norms(_whitened(arms, targets, pulls)[1])


def _mean_variance(problem: tuple, weights: Array, multipliers: Array) -> Array:
    arms, targets = problem
    return dot(multipliers, _variances(arms, targets, weights))


class _Newton(NamedTuple):
    """The equations of a step d in log n, with the other variables eliminated."""

    matrix: Array  # [K, K]
    right: Array  # [K]
    slopes: Array  # [P, K]: J, of −log f in log n
    stiffness: Array  # [P]: the multipliers change by `force` − `stiffness` J d
    force: Array

    def solved(self, right: Array, force: Array) -> tuple[Array, Array]:
        """The change in log n, and in the multipliers."""
        units = jax.lax.rsqrt(jnp.diagonal(self.matrix))
        factor = cho_factor(self.matrix * units * units[:, None], lower=True)
        growth = units * cho_solve(factor, units * right)
        return growth, force - self.stiffness * dot(self.slopes, growth)


def _newton(arms: Array, targets: Array, point: _Point, aim: Array) -> _Newton:
    """Towards the point at which each product of a variable and its slack is `aim`."""
    (pulls, pull_slacks, multipliers, slacks), eps = point, np.finfo(arms.dtype).eps
    own, whitened = _whitened(arms, targets, pulls)
    variances, weights = jnp.maximum(squared_norms(whitened), 1e-20), point.shares[0]
    own = own * jnp.sqrt(pulls)
    cosines = dot((whitened * jax.lax.rsqrt(variances)).T, own)
    # A constraint is never rigid, or its terms would round the rest of the matrix away.
    slopes, give = cosines**2, slacks + eps**0.43
    stiffness, force = multipliers / give, (aim + multipliers * jnp.log(variances)) / give
    matrix = 2 * (own.T @ own) * (cosines.T * multipliers @ cosines)
    matrix += slopes.T * stiffness @ slopes
    matrix += jnp.diag(weights * pull_slacks + 16 * eps * jnp.diagonal(matrix))
    right = dot(multipliers + force, slopes) + aim - weights
    return _Newton(matrix, right, slopes, stiffness, force)


def _aim(point: _Point, share: float) -> Array:
    gap = point.shares[0] @ point.pull_slacks + point.multipliers @ point.slacks
    least = np.finfo(gap.dtype).eps ** 0.72
    return jnp.maximum(share * gap, least) / (len(point.pulls) + len(point.slacks))


@jax.custom_jvp
def _solution(arms: Array, targets: Array) -> _Point:
    """The largest f is 1 at uniform weights, or else all are 0, and no step is taken."""

    def step(_: Array, point: _Point) -> _Point:
        (weights, _), aim = point.shares, _aim(point, _CENTRING)
        newton = _newton(arms, targets, point, aim)
        growth, change = newton.solved(newton.right, newton.force)
        change /= point.multipliers
        rest = (
            aim / (weights * point.pull_slacks) - 1 - growth,
            change,
            aim / (point.multipliers * point.slacks) - 1 - change,
        )
        # Every variable stays positive, and the pulls stay where the equations hold.
        limits = [-growth.min() / 0.9, growth.max() / 3, *(-x.min() / 0.95 for x in rest)]
        length = targets.any() / jnp.maximum(jnp.stack(limits).max(), 1)
        return _Point(*(x * (1 + length * y) for x, y in zip(point, (growth, *rest))))

    weights = _uniform(arms)
    slacks = 1 - jnp.log(jnp.maximum(_variances(arms, targets, weights), 1e-20))
    start = _Point(math.e * weights, jnp.ones_like(weights), 1 / (slacks * len(slacks)), slacks)
    steps = (40 if len(arms) + len(targets) <= 200 else 64) + 32 * (arms.dtype == np.float64)
    return jax.lax.fori_loop(0, steps, step, start)


@_solution.defjvp
def _solution_jvp(primals: tuple, tangents: tuple) -> tuple[_Point, _Point]:
    """The implicit function theorem, for the pulls and the multipliers."""
    point = _solution(*primals)
    newton, moved = jax.jvp(lambda x, y: _newton(x, y, point, _aim(point, 1)), primals, tangents)
    growth, change = newton.solved(moved.right, moved.force)
    # The matrix has the curvature of f, and not of log f. The multipliers take up the difference.
    change -= point.multipliers * dot(newton.slopes, growth)
    return point, _Point(point.pulls * growth, 0 * growth, change, 0 * change)
