"""Averages over runs, with their errors."""

import functools
import statistics
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arguments import real_array, require
from jaxbandit.core.arrays import float_dtype, is_traced, namespace
from jaxbandit.core.errors import expecting_nans

# The rule of three: what no run has shown may well have the chance of this many.
UNSEEN = 3


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Any
    stderr: Any


def at_least(estimate: Estimate, *errors: Array) -> Estimate:
    """With a standard error no smaller than these. An unknown one stays so."""
    xp = namespace(estimate, errors)
    stderr = functools.reduce(xp.maximum, map(xp.asarray, (estimate.stderr, *errors)))
    return Estimate(estimate.value, reported(stderr))


def unseen_share(rate: Array, runs: int) -> Array:
    """The standard error of a share of 0 or 1, whose runs have no spread; 0 for any other."""
    rate = namespace(rate).asarray(rate)
    return (rate * (1 - rate) == 0) * min(UNSEEN / runs, 0.5)


@expecting_nans()
def average(samples: Array, sound: Array, axis: int, instances: int = 1) -> Estimate:
    """The mean along `axis`; NaN wherever a sample is not `sound`. One run has no error bar.

    Where the runs of several `instances` lie end to end, the error is that of their means.
    """
    xp = namespace(samples, sound)
    samples, axis = xp.asarray(samples), axis % samples.ndim
    whole = xp.all(xp.broadcast_to(xp.asarray(sound), samples.shape), axis)
    with np.errstate(invalid="ignore", divide="ignore"):
        if instances > 1:
            shape = (*samples.shape[:axis], instances, -1, *samples.shape[axis + 1 :])
            samples = xp.mean(samples.reshape(shape), axis + 1, dtype=_wide(xp))
        runs = samples.shape[axis]
        mean = xp.mean(samples, axis, dtype=_wide(xp), keepdims=True)
        centre = mean if samples.dtype == np.float64 else mean.astype(float_dtype())
        squares = xp.sum((samples - centre) ** 2, axis, dtype=_wide(xp))
        stderr = xp.sqrt(squares / (runs * (runs - 1.0) if runs > 1 else np.nan))
    return Estimate(*(reported(xp.where(whole, x, np.nan)) for x in (mean.squeeze(axis), stderr)))


@expecting_nans()
def quantiles(samples: Array, sound: Array, levels: Any, axis: int) -> Array:
    """Quantiles along a negative `axis`, which a list of levels replaces."""
    levels = real_array("levels", levels)
    require((levels >= 0) & (levels <= 1), "quantile levels must be in [0, 1]", levels)
    if np.ndim(levels) > 1:
        raise ValueError(f"levels must be a number or a list, got shape {np.shape(levels)}")
    xp = namespace(samples, sound, levels)
    with np.errstate(invalid="ignore"):
        found = xp.quantile(xp.where(xp.asarray(sound), xp.asarray(samples), np.nan), levels, axis)
    found = xp.where(xp.isfinite(found), found, np.nan)
    return reported(xp.moveaxis(found, 0, axis) if np.ndim(levels) else found)


@expecting_nans()
def chance_interval(
    happened: Array, sound: Array, axis: int, confidence: float, instances: int = 1
) -> tuple[Array, Array]:
    """Pooled runs count as the independent ones that would give the same standard error, and no
    fewer than the instances (Korn and Graubard, 1998).
    """
    xp, runs = namespace(happened, sound), happened.shape[axis]
    rate, stderr = map(xp.asarray, average(happened, sound, axis, instances))
    if instances > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            worth = xp.nan_to_num(rate * (1 - rate) / stderr**2)
        runs = xp.clip(worth, instances, runs)
    return proportion_interval(rate, runs, confidence)


def proportion_interval(rate: Array, runs: Array, confidence: float) -> tuple[Array, Array]:
    """Wilson's score interval, which stays honest at a rate of 0."""
    require(0 < confidence < 1, "confidence must lie strictly between 0 and 1", confidence)
    xp = namespace(rate)
    rate, pull = xp.asarray(rate), statistics.NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / runs
    centre = (rate + pull / 2) / (1 + pull)
    width = xp.sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull)
    return reported(xp.clip(centre - width, 0, rate)), reported(xp.clip(centre + width, rate, 1))


def reported(x: Array) -> Array:
    return x if is_traced(x) else jax.device_put(np.asarray(x, float_dtype()))


def _wide(xp: Any) -> Any:
    return np.float64 if xp is np else float_dtype()
