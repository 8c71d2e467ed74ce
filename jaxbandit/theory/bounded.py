"""Theorems 1 and 2 of Bubeck, Perchet and Rigollet (2013), rescaled to σ-sub-Gaussian arms."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import flag, one_of
from jaxbandit.core.arrays import float_dtype, without_slope
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.bounded import POTENTIALS
from jaxbandit.theory.formula import Instance, evaluate, given


def known_gap_bound(problem: Family, *, sigma: Any = None) -> Array:
    """Theorem 1: `KnownGap` has R ≤ Δ + 16σ²/Δ at every horizon: [*batch].

    `sigma` is a sub-Gaussian scale of all the arms. It defaults to the largest σ of Gaussian arms,
    and to the paper's 1 for Bernoulli arms, where 0.5 is valid too.
    """
    return evaluate("known_gap_bound", _known_gap, problem, **given(sigma=sigma))


def potential_bound(
    problem: Family,
    *,
    epsilon: Any,
    potential: str = "square",
    horizon: Any = None,
    sigma: Any = None,
    proven: bool = True,
) -> Array:
    """Theorem 2, on the regret of `Potential` for ε ≤ min(σ, smallest gap): [*batch].

    It is the sum over Δ > 0 of Δ + c/Δ, where c is

    - 32σ² log(5σ/ε) for "square" with ε > 0;
    - 4 max(σ², v) log(21T) for "square" with ε = 0, v being the best arm's variance. This form
      needs `horizon`. `proven=False` gives the paper's 9T, which its proof does not support;
    - 32σ² log(2Δ/ε) (3 + log log(4σ/ε)) for "log", which needs ε > 0.

    `sigma` is as in `known_gap_bound`.
    """
    if callable(potential):
        raise TypeError("potential_bound is for 'square' and 'log': use general_potential_bound")
    one_of("potential", potential, POTENTIALS)
    options = (potential, 21 if flag("proven", proven) else 9)
    numbers = given(horizon=horizon, sigma=sigma)
    return evaluate("potential_bound", _potential, problem, *options, epsilon=epsilon, **numbers)


def sub_gaussian_sigma(instance: Instance, sigma: Array | None) -> Array:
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


def needs_epsilon(instance: Instance, epsilon: Array, potential: Any, horizon: Array) -> None:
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


def _known_gap(instance: Instance, sigma: Array = None) -> Array:
    gap = instance.positive_gap()
    return gap + 16 * sub_gaussian_sigma(instance, sigma) ** 2 / gap


def _potential(
    instance: Instance,
    potential: str,
    constant: int,
    epsilon: Array,
    horizon: Array = None,
    sigma: Array = None,
) -> Array:
    sigma = sub_gaussian_sigma(instance, sigma)
    needs_epsilon(instance, epsilon, potential, horizon)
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
