"""Averages over runs, with their errors."""

import concurrent.futures
import functools
import statistics
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arguments import real_array, require
from jaxbandit.core.arrays import AnyArray, float_dtype, is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.engine.machine import cores

# The rule of three: an event that no run has shown may well be expected in this many.
UNSEEN = 3
# Averaging this many numbers at a time keeps the temporaries in the cache.
_SLICE = 2**19


class Estimate(NamedTuple):
    """A Monte Carlo estimate: a mean `value` over n runs, and its standard error `stderr`.

    The error is s / √n, or a floor if that is larger. The floor allows for what is too rare to show
    in the runs: a policy that locks in on a wrong arm, or a wrong answer that no run gave.

    >>> out = jb.simulate(jb.Bernoulli([0.75, 0.25]), jb.Uniform(), horizon=100, record=2)
    >>> value, stderr = out.difference(out)
    >>> value.tolist(), stderr.tolist()
    ([0.0, 0.0], [0.0, 0.0])
    """

    value: Array
    stderr: Array


def at_least(estimate: Estimate, *errors: AnyArray | float) -> Estimate:
    """With a standard error no smaller than these. An unknown one stays so."""
    xp = namespace(estimate, errors)
    stderr = functools.reduce(xp.maximum, map(xp.asarray, (estimate.stderr, *errors)))
    return Estimate(estimate.value, reported(stderr))


def unseen_share(rate: AnyArray, runs: int) -> AnyArray:
    """The standard error of a share of 0 or 1, whose runs have no spread; 0 for any other."""
    rate = namespace(rate).asarray(rate)
    return (rate * (1 - rate) == 0) * min(UNSEEN / runs, 0.5)


@expecting_nans()
def average(samples: AnyArray, valid: AnyArray | bool, axis: int, instances: int = 1) -> Estimate:
    """The mean along `axis`; NaN wherever a sample is not `valid`. One run has no error bar.

    Where the runs of several `instances` lie end to end, the error is that of their means.
    """
    xp, axis, dtype = namespace(samples, valid), axis % samples.ndim, float_dtype()
    samples, wide = xp.asarray(samples), np.float64 if xp is np else dtype
    valid = xp.broadcast_to(xp.asarray(valid), samples.shape)

    def of_part(part: slice) -> list:
        x, whole = samples[part], xp.all(valid[part], axis)
        with np.errstate(invalid="ignore", divide="ignore"):
            if instances > 1:
                shape = (*x.shape[:axis], instances, -1, *x.shape[axis + 1 :])
                x = xp.mean(x.reshape(shape), axis + 1, dtype=wide)
            runs, mean = x.shape[axis], xp.mean(x, axis, dtype=wide, keepdims=True)
            centre = mean if x.dtype.itemsize == 8 else mean.astype(dtype)
            squares = xp.sum((x - centre) ** 2, axis, dtype=wide)
            stderr = xp.sqrt(squares / (runs * (runs - 1.0) if runs > 1 else np.nan))
        return [xp.where(whole, each, np.nan) for each in (mean.squeeze(axis), stderr)]

    if xp is not np or axis == 0 or samples.size <= _SLICE:
        return Estimate(*map(reported, of_part(slice(None))))
    # A simulation uses every core, so on one this would be a large share of a sweep's time.
    step = max(_SLICE // samples[0].size, 1)
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        parts = pool.map(of_part, [slice(at, at + step) for at in range(0, len(samples), step)])
    return Estimate(*(reported(np.concatenate(each)) for each in zip(*parts)))


@expecting_nans()
def quantiles(samples: AnyArray, valid: AnyArray | bool, levels: Any, axis: int) -> Array:
    """Quantiles along a negative `axis`, which a list of levels replaces."""
    levels = real_array("levels", levels)
    require((levels >= 0) & (levels <= 1), "quantile levels must be in [0, 1]", levels)
    if np.ndim(levels) > 1:
        raise ValueError(f"levels must be a number or a list, got shape {np.shape(levels)}")
    xp = namespace(samples, valid, levels)
    with np.errstate(invalid="ignore"):
        found = xp.quantile(xp.where(xp.asarray(valid), xp.asarray(samples), np.nan), levels, axis)
    found = xp.where(xp.isfinite(found), found, np.nan)
    return reported(xp.moveaxis(found, 0, axis) if np.ndim(levels) else found)


@expecting_nans()
def rate_interval(
    happened: AnyArray, valid: AnyArray, axis: int, confidence: float, instances: int = 1
) -> tuple[Array, Array]:
    """Pooled runs count as the independent ones that would give the same standard error, and no
    fewer than the instances (Korn and Graubard, 1998).
    """
    xp, runs = namespace(happened, valid), happened.shape[axis]
    rate, stderr = map(xp.asarray, average(happened, valid, axis, instances))
    if instances > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            runs = xp.clip(xp.nan_to_num(rate * (1 - rate) / stderr**2), instances, runs)
    return proportion_interval(rate, runs, confidence)


def proportion_interval(
    rate: AnyArray, runs: AnyArray | int, confidence: float
) -> tuple[Array, Array]:
    """Wilson's score interval, which has a width even at a rate of 0."""
    require(0 < confidence < 1, "confidence must lie strictly between 0 and 1", confidence)
    xp = namespace(rate)
    rate, pull = xp.asarray(rate), statistics.NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / runs
    centre = (rate + pull / 2) / (1 + pull)
    width = xp.sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull)
    return reported(xp.clip(centre - width, 0, rate)), reported(xp.clip(centre + width, rate, 1))


def reported(x: AnyArray) -> Array:
    """As a JAX array in the working precision. For a concrete one, nothing compiles."""
    return jax.numpy.asarray(x) if is_traced(x) else jax.device_put(np.asarray(x, float_dtype()))
