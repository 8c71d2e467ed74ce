"""Bounded regret, after Bubeck, Perchet and Rigollet (2013), rescaled to σ-sub-Gaussian arms.

The instances of a lower bound lie along the last batch axis, so one simulation plays them all.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core import arguments
from jaxbandit.core.arguments import Condition, flag, one_of, positive, real_array, require
from jaxbandit.core.arrays import AnyArray, as_float, float_dtype, namespace, without_slope
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.bounded_regret import POTENTIALS, potential_function
from jaxbandit.policies.index import log_plus
from jaxbandit.theory.commit import require_regret_result
from jaxbandit.theory.formula import Instance, evaluate, formula

if TYPE_CHECKING:
    from jaxbandit.results.simulated import RegretResult

Potential = Callable[[Array], Array]

# Integrals stop where exp(−x²/2) has fallen by exp(−80), which float32 can still hold.
_CUTOFF = math.sqrt(160)
# Past this many terms, the midpoint rule gives the rest of the sum to a part in a million.
_EXACT_TERMS = 128


@formula
def known_gap_bound(instance: Instance, *, sigma: Any = None) -> Array:
    """Theorem 1: `KnownGap` has R ≤ Δ + 16σ²/Δ on a `problem` of two arms, at every horizon.

    `sigma` is a sub-Gaussian scale of all the arms. It defaults to the largest σ of Gaussian arms,
    and to the paper's 1 for Bernoulli arms, where 0.5 is valid too.

    >>> jb.theory.known_gap_bound(jb.Gaussian([[0, -0.5], [0, -1]])).tolist()
    [32.5, 17.0]
    """
    gap = instance.positive_gap()
    return gap + 16 * _sub_gaussian_sigma(instance, sigma) ** 2 / gap


def potential_bound(
    problem: Family,
    *,
    epsilon: Any,
    potential: str = "square",
    horizon: Any = None,
    sigma: Any = None,
    proven: bool = True,
) -> Array:
    """Theorem 2, on the regret of `Potential` on `problem`, for `epsilon` ≤ min(σ, smallest gap).

    It is the sum over Δ > 0 of Δ + c/Δ: [*batch]. For each `potential`, c is

    - 32σ² log(5σ/ε) for "square" with ε > 0;
    - 4 max(σ², v) log(21T) for "square" with ε = 0, v being the best arm's variance. This form
      needs `horizon`. `proven=False` gives the paper's 9T, which its proof does not support;
    - 32σ² log(2Δ/ε) (3 + log log(4σ/ε)) for "log", which needs ε > 0.

    `sigma` is as in `known_gap_bound`.

    >>> round(float(jb.theory.potential_bound(jb.Gaussian([0, -0.5]), epsilon=0.5)))
    148
    """
    if callable(potential):
        raise TypeError("potential_bound is for 'square' and 'log': use general_potential_bound")
    one_of("potential", potential, POTENTIALS)
    options = (potential, 21 if flag("proven", proven) else 9)
    numbers = {"epsilon": epsilon, "horizon": horizon, "sigma": sigma}
    return evaluate("potential_bound", _potential, problem, *options, **numbers)


def _potential(
    instance: Instance,
    potential: str,
    constant: int,
    *,
    epsilon: Array,
    horizon: Any = None,
    sigma: Any = None,
) -> Array:
    sigma = _sub_gaussian_sigma(instance, sigma)
    _needs_epsilon(instance, epsilon, potential, horizon)
    instance.needs(epsilon <= sigma, "epsilon must be at most sigma", epsilon)
    if potential == "log":
        factor = 32 * sigma**2 * (3 + jnp.log(jnp.log(4 * sigma / epsilon)))
        return instance.sum_over_worse_arms(
            lambda gap: gap + factor * jnp.log(2 * gap / epsilon) / gap
        )
    factor = 32 * sigma**2 * jnp.log(5 * sigma / jnp.where(epsilon > 0, epsilon, sigma))
    if horizon is not None:
        # A sub-Gaussian arm's variance is at most σ², so max(σ², v) is σ².
        factor = jnp.where(epsilon > 0, factor, 4 * sigma**2 * jnp.log(constant * horizon))
    factor = without_slope(factor, epsilon, epsilon == 0)  # it jumps to ∞ as ε leaves 0
    return instance.sum_over_worse_arms(lambda gap: gap + factor / gap)


def _sub_gaussian_sigma(instance: Instance, sigma: Array | None) -> Array:
    problem = instance.problem
    if problem.scale is None:
        name = type(problem).__name__
        raise ValueError(f"this is for sub-Gaussian arms, but {name} arms have no such scale")
    least = jnp.max(jnp.asarray(problem.scale, float_dtype()))
    if sigma is None:
        sigma = least if isinstance(problem, Gaussian) else jnp.maximum(least, 1)
    instance.needs(sigma >= least, "sigma must be at least the arms' sub-Gaussian scale", sigma)
    instance.needs((sigma > 0) & (sigma < math.inf), "give a finite, positive sigma", sigma)
    return sigma


def _needs_epsilon(instance: Instance, epsilon: Array, potential: Any, horizon: Any) -> None:
    """The conditions that Theorems 2 and 3 share."""
    means = instance.problem.means
    # 0.1 is within 0.9 − 0.8, though not in floating point.
    rounding = np.finfo(float_dtype()).eps * (abs(means) + abs(instance.best_mean))
    fits = jnp.all(epsilon <= instance.gaps + rounding, where=instance.worse)
    instance.needs((epsilon >= 0) & (epsilon < math.inf), "epsilon must be finite and ≥ 0", epsilon)
    instance.needs(fits, "epsilon must be at most the smallest gap", epsilon)
    if potential == "log":
        instance.needs(epsilon > 0, "the log potential needs a positive epsilon", epsilon)
    if horizon is None:
        instance.needs(epsilon > 0, "with epsilon = 0 the bound grows with time: give a horizon")
    else:
        instance.needs_horizon(horizon)


def general_potential_bound(
    problem: Family,
    *,
    epsilon: Any,
    potential: str | Potential = "square",
    horizon: Any = None,
    sigma: Any = None,
) -> Array:
    """Theorem 3, on the regret of `Potential` on `problem`, for `epsilon` ≤ the smallest gap.

    It is the sum over Δ > 0 of Δ + 8σ²/Δ + B Δ/ψ(Δ/2): [*batch]. By quadrature, for ε > 0,
    B = 8σ²ψ(ε/2)/ε² + ∫ 2ψ′(x)/(exp(x²/(2σ²)) − 1) dx from ε/2 on. For ε = 0, which needs
    `horizon`, B is the sum over s ≤ T of E ψ(|the best arm's mean after s pulls − µ*|). That is
    exact for "square" and for Gaussian arms; otherwise the sub-Gaussian tail bounds it above.

    `potential` is any increasing ψ, as in `Potential`, and `sigma` is as in `known_gap_bound`.

    >>> round(float(jb.theory.general_potential_bound(jb.Gaussian([0, -0.5]), epsilon=0.5)))
    144
    """
    if not callable(potential):
        one_of("potential", potential, POTENTIALS)
    numbers = {"epsilon": epsilon, "horizon": horizon, "sigma": sigma}
    return evaluate("general_potential_bound", _general_potential, problem, potential, **numbers)


def _general_potential(
    instance: Instance, potential: Any, *, epsilon: Array, horizon: Any = None, sigma: Any = None
) -> Array:
    sigma = _sub_gaussian_sigma(instance, sigma)
    _needs_epsilon(instance, epsilon, potential, horizon)
    psi = potential_function(potential, epsilon)
    # With ε = 0 the integral is unused, but its nodes still show whether ψ increases.
    bracket = _integral(instance, psi, jnp.where(epsilon > 0, epsilon, 1e-3 * sigma), sigma)
    if horizon is not None and potential != "log":
        summed = _sum_to(horizon, _expected_potential(instance, potential, psi, sigma))
        bracket = without_slope(jnp.where(epsilon > 0, bracket, summed), epsilon, epsilon == 0)
    bound = instance.sum_over_worse_arms(
        lambda gap: gap + 8 * sigma**2 / gap + bracket * gap / psi(gap / 2)
    )
    instance.needs(bound < math.inf, "the potential must be positive at half of each gap")
    return bound


def _integral(instance: Instance, psi: Potential, epsilon: Array, sigma: Array) -> Array:
    start = epsilon / (2 * sigma)
    z, weights = _log_nodes(start, jnp.hypot(start, _CUTOFF), panels=48)
    values, slopes = jax.jvp(lambda z: psi(sigma * z), (z,), (jnp.ones_like(z),))
    terms = weights * 2 * slopes * jnp.exp(-z * z / 2) / -jnp.expm1(-z * z / 2)
    bracket = 2 * psi(epsilon / 2) / start**2 + jnp.sum(terms)
    instance.needs(
        ~jnp.any((values < 0) | (slopes < 0)), "the potential must be positive and increasing"
    )
    instance.needs(
        (terms[-1] <= 1e-8 * bracket) & (bracket < math.inf),
        "the potential must be finite, and grow more slowly than exp(x²/(2σ²))",
    )
    return bracket


def _expected_potential(
    instance: Instance, potential: str | Potential, psi: Potential, sigma: Array
) -> Callable[[Array], Array]:
    """E ψ(|the best arm's mean after s pulls − µ*|), as a function of s."""
    problem = instance.problem
    if potential != "square" and not isinstance(problem, Gaussian):
        # The largest deviation that the tail 2 exp(−z²/2) allows.
        z, weights = _log_nodes(math.sqrt(2 * math.log(2)), _CUTOFF, panels=4)
        spread, weights = sigma, weights * 2 * z * jnp.exp(-z * z / 2)
    else:
        # The proof follows any one best arm, so take the quietest.
        variance = jnp.min(problem.variance(problem.means), where=~instance.worse, initial=math.inf)
        if potential == "square":
            return lambda s: variance / s
        z, weights = _log_nodes(1e-8, _CUTOFF, panels=32)
        spread, weights = jnp.sqrt(variance), weights * math.sqrt(2 / math.pi) * jnp.exp(-z * z / 2)
    return jax.vmap(lambda s: jnp.sum(weights * psi(spread * z / jnp.sqrt(s))))


def _sum_to(horizon: Array, term: Callable[[Array], Array]) -> Array:
    """term(1) + ... + term(T), at a cost that does not depend on T."""
    first = as_float(np.arange(1, _EXACT_TERMS + 1))
    later, weights = _log_nodes(_EXACT_TERMS + 0.5, jnp.maximum(horizon, _EXACT_TERMS) + 0.5, 8)
    return jnp.sum(term(first), where=first <= horizon) + jnp.sum(weights * term(later))


def _log_nodes(start: ArrayLike, end: ArrayLike, panels: int) -> tuple[Array, Array]:
    """Nodes and weights of an integral, by Gauss–Legendre panels of equal width in log x."""
    roots, weights = np.polynomial.legendre.leggauss(8)
    shares = as_float((np.arange(panels)[:, None] + (roots + 1) / 2).ravel() / panels)
    span = jnp.log(end / start)
    nodes = jnp.exp(span * shares) * start
    return nodes, nodes * span * as_float(np.tile(weights, panels) / (2 * panels))


def two_gaussians(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """N(0, σ²) against N(−Δ, σ²), with one instance for each `gap` Δ and `sigma` σ.

    >>> jb.theory.two_gaussians([0.5, 1.0]).means[:, 1].tolist()
    [-0.5, -1.0]
    """
    return _gaussians(gap, sigma, [0, -1], [1, 1], admits=arguments.not_negative)


def mean_and_gap_instances(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 5's N(0, `sigma`²) against N(−`gap`, σ²), and its mirror image: [*gap.shape, 2].

    >>> jb.theory.mean_and_gap_instances(0.5).means.tolist()
    [[0.0, -0.5], [-0.5, 0.0]]
    """
    return _gaussians(gap, sigma, [[0, -1], [-1, 0]], [[1, 1], [1, 1]])


def mean_and_gap_lower_bound(gap: Any, *, horizon: Any, sigma: Any = 1.0) -> Array:
    """Theorem 5: any policy has R ≥ σ²(1 − exp(−TΔ²/σ²))/(4Δ) on one of `mean_and_gap_instances`.

    Δ, T and σ are `gap`, `horizon` and `sigma`. The paper's σ²/(4Δ) holds only as T grows.

    >>> round(float(jb.theory.mean_and_gap_lower_bound(0.5, horizon=4)), 3)
    0.316
    """
    problem = two_gaussians(gap, sigma=sigma)
    return evaluate("mean_and_gap_lower_bound", _mean_and_gap, problem, horizon=horizon)


def _mean_and_gap(instance: Instance, horizon: Array) -> Array:
    gap, variance = instance.positive_gap(), instance.common_sigma() ** 2
    instance.needs_horizon(horizon)
    return -jnp.expm1(-horizon * gap * gap / variance) * variance / (4 * gap)


def only_gap_instances(gap: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 6's constant 0 against N(−`gap`, `sigma`²) and against N(gap, σ²): [*gap.shape, 2].

    >>> jb.theory.only_gap_instances(0.5).means.tolist()
    [[0.0, -0.5], [0.0, 0.5]]
    """
    return _gaussians(gap, sigma, [[0, -1], [0, 1]], [[0, 1], [0, 1]])


def only_gap_lower_bound(gap: Any, *, horizon: Any, sigma: Any = 1.0) -> Array:
    """Theorem 6: any policy has R ≥ σ² log⁺(TΔ²/(2σ²))/(4Δ) on one of `only_gap_instances`.

    >>> round(float(jb.theory.only_gap_lower_bound(gap=0.5, horizon=800, sigma=1)), 2)
    2.3
    """
    problem = two_gaussians(gap, sigma=sigma)
    return evaluate("only_gap_lower_bound", _only_gap, problem, horizon=horizon)


def _only_gap(instance: Instance, horizon: Array) -> Array:
    gap, variance = instance.positive_gap(), instance.common_sigma() ** 2
    instance.needs_horizon(horizon)
    return log_plus(horizon * gap * gap / (2 * variance)) * variance / (4 * gap)


def only_mean_instances(gaps: Any, *, sigma: Any = 1.0) -> Gaussian:
    """Theorem 8's N(0, σ²) ⊗ N(−σ, σ²), then N(−Δ, σ²) ⊗ N(0, σ²) for G `gaps` ≤ `sigma`: [1 + G].

    >>> jb.theory.only_mean_instances([0.25, 0.5]).means.tolist()
    [[0.0, -1.0], [-0.25, 0.0], [-0.5, 0.0]]
    """
    gaps, sigma = real_array("gaps", gaps), real_array("sigma", sigma)
    if gaps.ndim > 1 or gaps.size == 0 or sigma.ndim:
        raise ValueError("only_mean_instances takes a list of gaps and one sigma")
    xp, sigma = namespace(gaps, sigma), _admitted(sigma, *positive(sigma=sigma))
    within = (gaps > 0) & (gaps <= sigma)
    gaps = _admitted(gaps, (within, "gaps must be positive and at most sigma", gaps))
    rows = [sigma * np.array([[0, 1]]), gaps.reshape(-1, 1) * np.array([1, 0])]
    return Gaussian(0 - xp.concatenate(rows), sigma=sigma)


def only_mean_left_side(result: "RegretResult") -> Array:
    """Theorem 8's max(R(ν₀)/σ, max Δ R(ν_Δ)/σ²), at each recorded round: [*batch, P].

    `result` is a simulation of `only_mean_instances`, whose axis goes. The paper's right side,
    log(T/139)/2, does not hold as printed and is not offered.

    >>> out = jb.simulate(jb.theory.only_mean_instances([0.5]), jb.UniformSampling(), horizon=8)
    >>> float(jb.theory.only_mean_left_side(out)[-1])
    4.0
    """
    require_regret_result(result)
    if not result.batch_shape:
        raise ValueError("only_mean_left_side needs a simulation of only_mean_instances")
    is_first = np.arange(result.batch_shape[-1]) == 0
    weights = evaluate("only_mean_left_side", _regret_weight, result.problem, is_first=is_first)
    return jnp.max(weights[..., None] * result.mean_regret, axis=-2)


def _regret_weight(instance: Instance, is_first: Array) -> Array:
    """Δ/σ², which also serves ν₀, whose gap is σ."""
    gap, sigma = instance.gap(), instance.common_sigma()
    first, second = instance.problem.means
    expected = jnp.where(is_first, (first == 0) & (gap == sigma), (second == 0) & (gap <= sigma))
    instance.needs(
        expected & (instance.best_mean == 0), "the problem must come from only_mean_instances"
    )
    return gap / sigma**2


def _gaussians(gap: Any, sigma: Any, means: list, sigmas: list, admits: Any = positive) -> Gaussian:
    """`means` are in units of the gap, and `sigmas` in units of σ."""
    gap, sigma = real_array("gap", gap), real_array("sigma", sigma)
    arguments.broadcast_named({"gap": gap.shape, "sigma": sigma.shape})
    gap, sigma = _admitted(gap, *admits(gap=gap)), _admitted(sigma, *admits(sigma=sigma))
    new_axes = (..., *(None,) * np.ndim(means))
    return Gaussian(gap[new_axes] * np.array(means), sigma=sigma[new_axes] * np.array(sigmas))


def _admitted(value: AnyArray, condition: Condition) -> AnyArray:
    return namespace(value, condition[0]).where(require(*condition), value, np.nan)
