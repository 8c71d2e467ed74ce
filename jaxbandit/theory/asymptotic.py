"""The price of regret per unit of log T, and of identification per unit of log(1/δ)."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import flag, require, risks
from jaxbandit.core.arrays import without_slope, without_slopes
from jaxbandit.core.precision import precise
from jaxbandit.families.base import Family, gaps
from jaxbandit.solvers.allocation import characteristic_time, optimal_allocation
from jaxbandit.solvers.questions import Question
from jaxbandit.theory.formula import Instance, evaluate


class TwoGaussianConstants(NamedTuple):
    """Each is [*batch]."""

    best_policy: Array  # 2σ²/Δ: regret per unit of log T
    best_etc: Array  # 4σ²/Δ: the same, for the best explore-then-commit policy
    characteristic_time: Array  # 8σ²/Δ²


def lai_robbins(problem: Family) -> Array:
    """Σ Δ_a / d(µ_a, µ*), the least regret per unit of log T as T grows: [*batch].

    From Lai and Robbins (1985). It is a limit: good policies stay below it at practical horizons.

    >>> from jaxbandit import Gaussian
    >>> float(lai_robbins(Gaussian([0.0, -0.5])))
    4.0
    """
    return evaluate("lai_robbins", _regret_rate, problem)


def lai_robbins_pulls(problem: Family) -> Array:
    """1/d(µ_a, µ*), each arm's least pulls per unit of log T; 0 for a best arm: [*batch, K]."""
    return evaluate("lai_robbins_pulls", _pull_rates, problem)


@precise
def sample_complexity(
    problem: Family, delta: Any, *, question: Question | None = None, simplified: bool = False
) -> Array:
    """T* kl(δ, 1 − δ), the least mean time to answer `question` at risk δ ≤ 1/2: [*batch].

    From Garivier and Kaufmann (2016). As in `identify`, a list of risks adds a last axis.
    `simplified` gives the smaller T* log⁺(1/(2.4δ)). A tied pair gives infinity.
    """
    delta = risks(delta)
    sound = require(
        (delta > 0) & (delta <= 0.5), "sample_complexity: delta must be at most 1/2", delta
    )
    time = characteristic_time(problem, question=question)
    return _rounds(time, delta, sound, flag("simplified", simplified))


def two_gaussian_constants(problem: Family) -> TwoGaussianConstants:
    """The constants of Garivier, Kaufmann and Lattimore (2016), for two arms of one σ."""
    return evaluate("two_gaussian_constants", _two_gaussian_constants, problem)


@precise
def commitment_ratio(problem: Family) -> Array:
    """ρ = T* Σ w*_a Δ_a / `lai_robbins`: [*batch].

    As T grows, optimal identification at δ = 1/T followed by commitment has ρ times the regret of
    the best policy.
    """
    # Solved out here, so that it shares a compilation with `optimal_weights`.
    weights, time, _ = optimal_allocation(problem)
    cost = _regret_of_identifying(gaps(problem), weights, time)
    return evaluate("commitment_ratio", _commitment_ratio, problem, cost=cost)


def _pull_rates(instance: Instance) -> Array:
    problem = instance.problem
    # An arm that cannot pass for the best costs nothing, and must not put ∞ in a derivative.
    costly = instance.worse & (problem.kl(problem.means, instance.best_mean) != math.inf)
    divergence = problem.kl(problem.means, jnp.where(costly, instance.best_mean, problem.means))
    rates = jnp.where(costly, 1 / jnp.where(costly, divergence, 1), 0)
    # A rate is infinitely steep in its own mean and the best, at an end of their range.
    at_end = problem.is_at_end(problem.means)
    rates = without_slope(rates, problem.means, at_end & costly)
    rates = without_slopes(rates, problem.means, at_end & ~instance.worse)
    return instance.without_slope_at_ties(rates)


def _regret_rate(instance: Instance) -> Array:
    return jnp.sum(instance.gaps * _pull_rates(instance))


@functools.partial(jax.jit, static_argnums=3)
def _rounds(time: Array, delta: Array, sound: Array, simplified: bool) -> Array:
    if simplified:
        evidence = jnp.maximum(-jnp.log(2.4 * delta), 0)
    else:
        evidence = (1 - 2 * delta) * jnp.log1p((1 - 2 * delta) / delta)
    time = time.reshape(time.shape + (1,) * delta.ndim)
    # Even tied arms need no rounds for a coin toss.
    time = jnp.where((evidence == 0) & (time == math.inf), 0, time)
    return time * evidence * jnp.where(sound, 1, jnp.nan)


def _two_gaussian_constants(instance: Instance) -> TwoGaussianConstants:
    gap = instance.positive_gap()
    unit = instance.common_sigma() ** 2 / gap
    return TwoGaussianConstants(2 * unit, 4 * unit, 8 * unit / gap)


@jax.jit
def _regret_of_identifying(arm_gaps: Array, weights: Array, time: Array) -> Array:
    return time * jnp.sum(weights * arm_gaps, axis=-1)


def _commitment_ratio(instance: Instance, cost: Array) -> Array:
    rate = _regret_rate(instance)
    instance.needs_one_best_arm()
    instance.needs(rate > 0, "the Lai–Robbins constant must be positive", rate)
    return cost / rate
