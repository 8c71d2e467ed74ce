"""The lower bounds of Bubeck, Perchet and Rigollet (2013), and the instances behind them.

Instances lie along the last batch axis, so that one call to `simulate` plays them all.
"""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import (
    Condition,
    broadcast_named,
    not_negative,
    positive,
    real_array,
    require,
)
from jaxbandit.core.arrays import namespace
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.index import log_plus
from jaxbandit.theory.commit import require_regret_result
from jaxbandit.theory.formula import Instance, evaluate

if TYPE_CHECKING:
    from jaxbandit.results.simulated import RegretResult


def two_gaussians(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """N(0, σ²) ⊗ N(−Δ, σ²), with one instance for each gap."""
    return _gaussians(gap, sigma, [0, -1], [1, 1], admits=not_negative)


def mean_and_gap_instances(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 5's N(0, σ²) ⊗ N(−Δ, σ²) and its mirror image: a batch of [*gap.shape, 2]."""
    return _gaussians(gap, sigma, [[0, -1], [-1, 0]], [[1, 1], [1, 1]])


def mean_and_gap_lower_bound(gap: Any, *, horizon: Any, sigma: Any = 1.0) -> Array:
    """Theorem 5: any policy has R ≥ σ²(1 − exp(−TΔ²/σ²))/(4Δ) on one of `mean_and_gap_instances`.

    The paper prints the limit σ²/(4Δ), which fails at small horizons.
    """
    problem = two_gaussians(gap, sigma=sigma)
    return evaluate("mean_and_gap_lower_bound", _mean_and_gap, problem, horizon=horizon)


def only_gap_instances(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 6's constant 0 against N(−Δ, σ²) and against N(Δ, σ²): [*gap.shape, 2]."""
    return _gaussians(gap, sigma, [[0, -1], [0, 1]], [[0, 1], [0, 1]])


def only_gap_lower_bound(gap: Any, *, horizon: Any, sigma: Any = 1.0) -> Array:
    """Theorem 6: any policy has R ≥ σ² log⁺(TΔ²/(2σ²))/(4Δ) on one of `only_gap_instances`."""
    problem = two_gaussians(gap, sigma=sigma)
    return evaluate("only_gap_lower_bound", _only_gap, problem, horizon=horizon)


def only_mean_instances(gaps: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 8's N(0, σ²) ⊗ N(−σ, σ²), then N(−Δ, σ²) ⊗ N(0, σ²) for G gaps up to σ: [1 + G]."""
    gaps, sigma = real_array("gaps", gaps), real_array("sigma", sigma)
    if gaps.ndim > 1 or gaps.size == 0 or sigma.ndim:
        raise ValueError("only_mean_instances takes a list of gaps and one sigma")
    xp, sigma = namespace(gaps, sigma), _admitted(sigma, *positive(sigma=sigma))
    within = (gaps > 0) & (gaps <= sigma)
    gaps = _admitted(gaps, (within, "gaps must be positive and at most sigma", gaps))
    shortfalls = xp.concatenate(
        [sigma * np.array([[0, 1]]), gaps.reshape(-1, 1) * np.array([1, 0])]
    )
    return Gaussian(0 - shortfalls, sigma=sigma)


def only_mean_left_side(result: "RegretResult") -> Array:
    """Theorem 8's max(R(ν₀)/σ, max Δ R(ν_Δ)/σ²), at each recorded round: [*batch, P].

    `result` is a simulation of `only_mean_instances`, whose axis goes. The paper's right side,
    log(T/139)/2, does not hold as printed and is not offered.
    """
    require_regret_result(result)
    if not result.batch_shape:
        raise ValueError("only_mean_left_side needs a simulation of only_mean_instances")
    is_first = np.arange(result.batch_shape[-1]) == 0
    weights = evaluate("only_mean_left_side", _regret_weight, result.problem, is_first=is_first)
    return jnp.max(weights[..., None] * result.mean_regret, axis=-2)


def _gaussians(gap: Any, sigma: Any, means: list, sigmas: list, admits: Any = positive) -> Gaussian:
    """`means` are in units of the gap, and `sigmas` in units of σ."""
    gap, sigma = real_array("gap", gap), real_array("sigma", sigma)
    broadcast_named({"gap": gap.shape, "sigma": sigma.shape})
    gap, sigma = _admitted(gap, *admits(gap=gap)), _admitted(sigma, *admits(sigma=sigma))
    new_axes = (..., *(None,) * np.ndim(means))
    return Gaussian(gap[new_axes] * np.array(means), sigma=sigma[new_axes] * np.array(sigmas))


def _admitted(value: Array, condition: Condition) -> Array:
    return namespace(value, condition[0]).where(require(*condition), value, np.nan)


def _mean_and_gap(instance: Instance, horizon: Array) -> Array:
    gap, variance = instance.positive_gap(), instance.common_sigma() ** 2
    instance.needs_horizon(horizon)
    return -jnp.expm1(-horizon * gap * gap / variance) * variance / (4 * gap)


def _only_gap(instance: Instance, horizon: Array) -> Array:
    gap, variance = instance.positive_gap(), instance.common_sigma() ** 2
    instance.needs_horizon(horizon)
    return log_plus(horizon * gap * gap / (2 * variance)) * variance / (4 * gap)


def _regret_weight(instance: Instance, is_first: Array) -> Array:
    """Δ/σ², which also serves ν₀, whose gap is σ."""
    gap, sigma = instance.gap(), instance.common_sigma()
    first, second = instance.problem.means
    expected = jnp.where(is_first, (first == 0) & (gap == sigma), (second == 0) & (gap <= sigma))
    instance.needs(
        expected & (instance.best_mean == 0), "the problem must come from only_mean_instances"
    )
    return gap / sigma**2
