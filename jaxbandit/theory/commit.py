"""Explore-then-commit on two arms, after Garivier, Kaufmann and Lattimore (2016)."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxbandit.core.arrays import COUNT, MAX_COUNT
from jaxbandit.families.base import Family
from jaxbandit.theory.formula import Instance, evaluate

if TYPE_CHECKING:
    from jaxbandit.results.simulated import RegretResult


class ETCBound(NamedTuple):
    """The two terms of R ≤ (Δ/2) E τ + T Δ P(wrong commitment). Each is [*batch]."""

    exploration: Array
    wrong_commitment: Array

    @property
    def total(self) -> Array:
        return self.exploration + self.wrong_commitment


def etc_regret(problem: Family, *, pulls_per_arm: Any, horizon: Any) -> Array:
    """The exact regret of `ExploreThenCommit` on two Gaussian arms: [*batch].

    With n pulls each it is nΔ + (T − 2n) Δ Φ(−Δ √(n/(σ₁² + σ₂²))), or that of round robin if the
    horizon comes first. A fractional n interpolates, so that it has a gradient.
    """
    return evaluate("etc_regret", _regret, problem, pulls_per_arm=pulls_per_arm, horizon=horizon)


def tuned_etc_length(problem: Family, *, horizon: Any) -> Array:
    """`pulls_per_arm` for two Gaussian arms of known gap: ⌈2 W(T²g⁴/(32π))/g²⌉ with g = Δ/σ.

    It is an integer, so a traced instance outside the conditions gives 0, which no policy takes.
    """
    return evaluate("tuned_etc_length", _tuned_length, problem, horizon=horizon)


def etc_bound(
    problem: Family, *, horizon: Any, mean_stopping_time: Any, error_rate: Any
) -> ETCBound:
    """The bound on any policy that pulls two arms in turn until a time τ, and then commits."""
    numbers = {"mean_stopping_time": mean_stopping_time, "error_rate": error_rate}
    return evaluate("etc_bound", _two_terms, problem, horizon=horizon, **numbers)


def measured_etc_bound(result: "RegretResult") -> ETCBound:
    """`etc_bound` with the stopping times and wrong commitments that a simulation saw.

    Both are read from the final pulls, so the policy must take the arms in turn until it commits.
    An instance with a run that is not valid gives NaN.
    """
    require_regret_result(result)
    if not isinstance(result.problem, Family):
        raise ValueError("measured_etc_bound needs one gap throughout, but these arms change")
    if result.pooled:
        raise ValueError(
            "measured_etc_bound needs each instance's own gap, but this result is pooled: pass it "
            "before pool(), and average the terms"
        )
    fewer, more = result.pulls.min(axis=-1), result.pulls.max(axis=-1)
    committed = more - fewer > 1
    means = result.problem.means
    chosen = jnp.take_along_axis(means, result.pulls.argmax(axis=-1), axis=-1)
    wrong = committed & (chosen < means.max(axis=-1, keepdims=True))
    terms = etc_bound(
        result.problem,
        horizon=result.times[..., -1],
        mean_stopping_time=2 * jnp.where(committed, fewer, more).mean(axis=-1),
        error_rate=wrong.mean(axis=-1),
    )
    return ETCBound(*(jnp.where(result.valid.all(axis=-1), term, jnp.nan) for term in terms))


def adaptive_etc_bound(problem: Family, *, horizon: Any) -> Array:
    """`AdaptiveETC` on two Gaussian arms has R ≤ σ²(4L + 334√L + 178)/Δ + Δ: [*batch].

    Here L = log(TΔ²/(4σ²)), and the bound needs TΔ² > 4e²σ².
    """
    return evaluate("adaptive_etc_bound", _adaptive, problem, horizon=horizon)


def adaptive_etc_minimax_bound(problem: Family, *, horizon: Any) -> Array:
    """`AdaptiveETC` on two Gaussian arms has R ≤ 32σ√T + Δ, whatever the gap: [*batch]."""
    return evaluate("adaptive_etc_minimax_bound", _adaptive_minimax, problem, horizon=horizon)


def require_regret_result(result: Any) -> None:
    if not hasattr(result, "times") or not hasattr(result, "problem"):
        raise TypeError(f"result must come from simulate, got {type(result).__name__}")


def _regret(instance: Instance, pulls_per_arm: Array, horizon: Array) -> Array:
    n, gap, variance = pulls_per_arm, instance.gap(), jnp.sum(instance.gaussian_sigmas() ** 2)
    instance.needs_horizon(horizon)
    instance.needs((n >= 1) & (n < math.inf), "pulls_per_arm must be finite and at least 1", n)
    noisy = variance > 0
    wrong = jnp.where(noisy, ndtr(-gap * jnp.sqrt(n / jnp.where(noisy, variance, 1))), 0)
    # Round robin starts with the first arm, which gets the odd round.
    in_turn = jnp.where(instance.worse[0], horizon - horizon // 2, horizon // 2)
    return gap * jnp.where(2 * n > horizon, in_turn, n + (horizon - 2 * n) * wrong)


def _tuned_length(instance: Instance, horizon: Array) -> Array:
    gap = instance.positive_gap() / instance.common_sigma()
    instance.needs_horizon(horizon)
    log_argument = 2 * jnp.log(horizon * gap * gap / math.sqrt(32 * math.pi))
    length = jnp.maximum(jnp.ceil(2 * _lambert_of_exp(log_argument) / (gap * gap)), 1)
    instance.needs(length < MAX_COUNT, "the length is past the counters' limit", length)
    return length.astype(COUNT)


def _lambert_of_exp(x: Array) -> Array:
    """W(exp x), since exp x overflows. Newton's method on w + log w = x, from log(1 + exp x)."""
    x = jnp.maximum(x, -80)
    w = jnp.logaddexp(0, x)
    for _ in range(5):
        w = w - w * (w + jnp.log(w) - x) / (1 + w)
    return w


def _two_terms(
    instance: Instance, horizon: Array, mean_stopping_time: Array, error_rate: Array
) -> ETCBound:
    gap, time = instance.gap(), mean_stopping_time
    instance.needs_horizon(horizon)
    instance.needs(time >= 0, "mean_stopping_time must not be negative or NaN", time)
    instance.needs(abs(error_rate - 0.5) <= 0.5, "error_rate must be in [0, 1]", error_rate)
    return ETCBound(gap / 2 * time, horizon * gap * error_rate)


def _adaptive(instance: Instance, horizon: Array) -> Array:
    gap, variance = instance.gap(), instance.common_sigma() ** 2
    instance.needs_horizon(horizon)
    evidence = horizon * gap * gap / variance
    instance.needs(evidence > 4 * math.e**2, "TΔ²/σ² must exceed 4e² ≈ 29.6", evidence)
    level = jnp.log(evidence / 4)
    return variance * (4 * level + 334 * jnp.sqrt(level) + 178) / gap + gap


def _adaptive_minimax(instance: Instance, horizon: Array) -> Array:
    gap, sigma = instance.gap(), instance.common_sigma()
    instance.needs_horizon(horizon)
    return 32 * sigma * jnp.sqrt(horizon) + gap
