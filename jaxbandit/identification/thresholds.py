"""The thresholds β(t, δ) that evidence must pass."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import as_float, smallest
from jaxbandit.core.errors import described, name_of
from jaxbandit.families.builtin import Bernoulli, Bounded, Gaussian, UnknownVariance
from jaxbandit.families.divergences import log_ratio_root
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, check_arms
from jaxbandit.solvers.pairs import Pairs, by_kind, sides, taken
from jaxbandit.solvers.questions import as_question, asks_best_arm

# A name, a function of (setting, stats, delta), or None for the least one proven for the family.
Threshold = str | Callable[[Setting, Stats, Array], Array] | None

THRESHOLDS = ("informational", "gaussian", "mixture", "heuristic", "slides")


def check_threshold(threshold: Threshold) -> None:
    if threshold is not None and not callable(threshold):
        one_of("threshold", threshold, THRESHOLDS)


def pair_thresholds(
    threshold: Threshold, setting: Setting, stats: Stats, delta: Array, pairs: Pairs
) -> Array:
    """β for each pair; one number if all are equal."""
    if callable(threshold):
        value = threshold_value(threshold, setting, stats, delta)
        if jnp.size(value) == 1:
            return jnp.reshape(value, ())
        own, other = sides(pairs, jnp.asarray(value), -jnp.inf)
        return other if asks_best_arm(setting.question) else jnp.maximum(own, other)

    def of_arms(*arms: Array) -> Array:
        pulls = (taken(stats.divisors, each) for each in arms)
        return threshold_value(threshold, setting, stats, delta, *pulls)

    return by_kind(pairs, lambda: of_arms(pairs.arm, pairs.other), lambda: of_arms(pairs.arm))


def threshold_value(
    threshold: Threshold, setting: Setting, stats: Stats, delta: Array, *pulls: Array
) -> Array:
    """β for the evidence of one arm or two, which have these pulls."""
    check_arms(stats, setting.arms)
    if callable(threshold):
        value = threshold(setting, stats, delta)
        if value is None or jnp.shape(value) not in ((), (1,), (setting.arms,)):
            raise TypeError(
                f"the threshold {name_of(threshold)} must return one number, or one for each arm, "
                f"got {described(value)}"
            )
        return value
    name, pairs = _name(threshold, setting), as_question(setting.question).pair_count(setting.arms)
    # Logarithms are taken apart, since t/δ overflows float32.
    log_t, log_risk = jnp.log(as_float(jnp.maximum(stats.t, 1))), -jnp.log(delta)
    if name in ("informational", "slides"):
        return math.log(2 * (pairs + 1)) + log_t + log_risk
    if name == "heuristic":
        return jnp.log1p(log_t) + log_risk
    share = (math.log(pairs) + log_risk) / len(pulls)
    if name == "gaussian":
        counts = sum(jnp.log(4 + jnp.log(each)) for each in pulls)
        return 2 * counts + len(pulls) * gaussian_calibration(share)
    counts = sum(jnp.log1p(jnp.log(each)) for each in pulls)
    return 3 * counts + len(pulls) * mixture_calibration(share)


def mixture_calibration(x: Array) -> Array:
    """C(x) of Kaufmann and Koolen (2021). Any ξ ≤ 1/2 is valid, so stopping early is safe."""
    constant = 1 + x + log_ratio_root(x, True) + math.log(math.pi**2 / 3)
    log_xi = 2 / (constant + 4)  # log(1 + ξ), iterated towards its stationary point
    for _ in range(2):
        log_xi = jnp.minimum(2 / (constant - 2 * jnp.log(log_xi)), math.log(1.5))
    return jnp.exp(log_xi) * (constant - 2 * jnp.log(log_xi))


def gaussian_calibration(x: Array) -> Array:
    """Their C_G(x), the least (g(λ) + x)/λ. Any λ is valid, so a grid of them is safe."""
    slopes, heights = map(as_float, _gaussian_lines())
    return smallest(slopes * x + heights)


@functools.cache
def _gaussian_lines() -> tuple[np.ndarray, np.ndarray]:
    rate = 1 - np.geomspace(0.3, 1e-3, 32)
    # ζ(2λ), with an integral that bounds its tail from above. SciPy's is slow to import.
    terms = np.arange(1.0, 1000)[:, None] ** (-2 * rate)
    zeta = terms.sum(axis=0) + (len(terms) + 0.5) ** (1 - 2 * rate) / (2 * rate - 1)
    g = 2 * rate * (1 - np.log(4 * rate)) + np.log(zeta) - np.log1p(-rate) / 2
    return 1 / rate, g / rate


def _name(threshold: str | None, setting: Setting) -> str:
    family = setting.family
    if isinstance(family, UnknownVariance) and threshold != "heuristic":
        raise ValueError(
            f"the threshold {threshold!r} needs a known variance: under UnknownVariance, leave "
            "threshold out to get a rule that is proven"
        )
    if threshold == "gaussian" and not isinstance(family, Gaussian):
        raise ValueError(
            f"the threshold 'gaussian' is for Gaussian arms, not {type(family).__name__}: leave "
            "threshold out, or assume family=Gaussian(sigma=...) with their sub-Gaussian scale"
        )
    if threshold is not None:
        return threshold
    if isinstance(family, Bernoulli | Bounded):
        return "informational"
    return "gaussian" if isinstance(family, Gaussian) else "mixture"
