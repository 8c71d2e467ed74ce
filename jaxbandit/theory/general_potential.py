"""Theorem 3 of Bubeck, Perchet and Rigollet (2013), by quadrature with fixed nodes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import as_float, without_slope
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.bounded import POTENTIALS, potential_function
from jaxbandit.theory.bounded import needs_epsilon, sub_gaussian_sigma
from jaxbandit.theory.formula import Instance, evaluate, given

Potential = Callable[[Array], Array]

# Integrals stop where exp(−x²/2) has fallen by exp(−80), which float32 can still hold.
_REACH = math.sqrt(160)
# Past this many terms, the midpoint rule gives the rest of the sum to a part in a million.
_EXACT_TERMS = 128


def general_potential_bound(
    problem: Family,
    *,
    epsilon: Any,
    potential: str | Potential = "square",
    horizon: Any = None,
    sigma: Any = None,
) -> Array:
    """Theorem 3, on the regret of `Potential` with any increasing ψ and ε ≤ the smallest gap.

    It is the sum over Δ > 0 of Δ + 8σ²/Δ + B Δ/ψ(Δ/2): [*batch]. For ε > 0,
    B = 8σ²ψ(ε/2)/ε² + ∫ 2ψ′(x)/(exp(x²/(2σ²)) − 1) dx from ε/2 on. For ε = 0, which needs
    `horizon`, B is the sum over s ≤ T of E ψ(|the best arm's mean after s pulls − µ*|). That is
    exact for "square" and for Gaussian arms; otherwise the sub-Gaussian tail bounds it above.

    `potential` is as in `Potential`, and `sigma` as in `known_gap_bound`.
    """
    if not callable(potential):
        one_of("potential", potential, POTENTIALS)
    numbers = {"epsilon": epsilon, **given(horizon=horizon, sigma=sigma)}
    return evaluate("general_potential_bound", _bound, problem, potential, **numbers)


def _bound(
    instance: Instance,
    potential: str | Potential,
    epsilon: Array,
    horizon: Array = None,
    sigma: Array = None,
) -> Array:
    sigma = sub_gaussian_sigma(instance, sigma)
    needs_epsilon(instance, epsilon, potential, horizon)
    psi = potential_function(potential, epsilon)
    # With ε = 0 the integral is unused, but its nodes still show whether ψ increases.
    bracket = _integral_bracket(instance, psi, jnp.where(epsilon > 0, epsilon, 1e-3 * sigma), sigma)
    if horizon is not None and potential != "log":
        summed = _sum_to(horizon, _expected_potential(instance, potential, psi, sigma))
        bracket = without_slope(jnp.where(epsilon > 0, bracket, summed), epsilon, epsilon == 0)
    bound = instance.sum_over_worse_arms(
        lambda gap: gap + 8 * sigma**2 / gap + bracket * gap / psi(gap / 2)
    )
    instance.needs(bound < math.inf, "the potential must be positive at half of each gap")
    return bound


def _integral_bracket(instance: Instance, psi: Potential, epsilon: Array, sigma: Array) -> Array:
    start = epsilon / (2 * sigma)
    z, weights = _log_nodes(start, jnp.hypot(start, _REACH), panels=48)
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
        z, weights = _log_nodes(math.sqrt(2 * math.log(2)), _REACH, panels=4)
        spread, weights = sigma, weights * 2 * z * jnp.exp(-z * z / 2)
    else:
        # The proof follows any one best arm, so take the quietest.
        variance = jnp.min(problem.variance(problem.means), where=~instance.worse, initial=math.inf)
        if potential == "square":
            return lambda s: variance / s
        z, weights = _log_nodes(1e-8, _REACH, panels=32)
        spread, weights = jnp.sqrt(variance), weights * math.sqrt(2 / math.pi) * jnp.exp(-z * z / 2)
    return jax.vmap(lambda s: jnp.sum(weights * psi(spread * z / jnp.sqrt(s))))


def _sum_to(horizon: Array, term: Callable[[Array], Array]) -> Array:
    """term(1) + ... + term(T), at a cost that does not depend on T."""
    first = as_float(np.arange(1, _EXACT_TERMS + 1))
    later, weights = _log_nodes(_EXACT_TERMS + 0.5, jnp.maximum(horizon, _EXACT_TERMS) + 0.5, 8)
    return jnp.sum(term(first), where=first <= horizon) + jnp.sum(weights * term(later))


def _log_nodes(start: Array, end: Array, panels: int) -> tuple[Array, Array]:
    """Nodes and weights of an integral, by Gauss–Legendre panels of equal width in log x."""
    roots, weights = np.polynomial.legendre.leggauss(8)
    shares = as_float((np.arange(panels)[:, None] + (roots + 1) / 2).ravel() / panels)
    span = jnp.log(end / start)
    nodes = start * jnp.exp(span * shares)
    return nodes, nodes * span * as_float(np.tile(weights, panels) / (2 * panels))
