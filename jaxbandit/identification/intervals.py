"""Confidence intervals for the arms' means, which hold in all rounds at once."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import at_arm, largest, one_hot
from jaxbandit.families.base import one_arm
from jaxbandit.families.builtin import UnknownVariance
from jaxbandit.identification.evidence import estimated_family
from jaxbandit.identification.thresholds import Threshold, threshold_value
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats


def uses_student(threshold: Threshold, setting: Setting) -> bool:
    return threshold is None and isinstance(setting.family, UnknownVariance)


def student_radii(stats: Stats, delta: Array) -> Array:
    """The t-test's confidence sequence at the risk δ/K (Lai, 1976; Wang and Ramdas, 2023).

    With ρ = ((N + 1) K²/δ²)^(1/N), the squared radius is V (N + 1)(ρ − 1)/(N + 1 − ρ).
    """
    pulls, variances = stats.divisors, stats.variances
    log_risk = math.log(len(pulls)) - jnp.log(delta)
    excess = jnp.expm1((jnp.log1p(pulls) + 2 * log_risk) / pulls)  # ρ − 1
    radii = jnp.sqrt(variances * (excess * (pulls + 1) / (pulls - excess)))
    return jnp.where((excess < pulls) & (variances > 0), radii, jnp.inf)


def confidence_bounds(
    threshold: Threshold, setting: Setting, stats: Stats, delta: Array, *, upper: bool
) -> Array:
    if uses_student(threshold, setting):
        return stats.means + (1 if upper else -1) * student_radii(stats, delta)
    levels = _levels(threshold, setting, stats, delta)
    return estimated_family(setting, stats).kl_bound(stats.means, levels, upper=upper)


def beaten_arms(
    threshold: Threshold, setting: Setting, stats: Stats, delta: Array, leader: Array
) -> Array:
    """The other arms whose upper bound is below the leader's lower bound plus the tolerance."""
    others, top = ~one_hot(leader, setting.arms), at_arm(stats.means, leader)
    tolerance = 0 if setting.tolerance is None else setting.tolerance
    if uses_student(threshold, setting):
        radii = student_radii(stats, delta)
        return others & (top - stats.means + tolerance > at_arm(radii, leader) + radii)
    levels, family = _levels(threshold, setting, stats, delta), estimated_family(setting, stats)
    bar = one_arm(family, leader).kl_bound(top, at_arm(levels, leader), upper=False) + tolerance
    # An upper bound is below the bar when the divergence to the bar exceeds the level.
    too_far = family.kl(stats.means, jnp.minimum(bar, family.reward_range[1])) > levels
    return others & (stats.means < bar) & (too_far | (bar > family.reward_range[1]))


def _levels(threshold: Threshold, setting: Setting, stats: Stats, delta: Array) -> Array:
    # Pairing each arm with the most pulled one covers every pair that it could be in.
    pulls = stats.divisors
    return threshold_value(threshold, setting, stats, delta, pulls, largest(pulls)) / pulls
