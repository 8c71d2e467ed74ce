"""The posteriors of the built-in families' means, each from its parameters for every arm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import as_float, wide_counts
from jaxbandit.families.densities import Density, LogGamma, LogOdds, Normal, Student
from jaxbandit.random import samplers

# Nearer than this to 0 or 1, Beta draws are compared by their odds.
_EDGE = 2.0**-12


@dataclass
class Posterior:
    """A function of a key, with any density, which makes Thompson's probabilities exact."""

    draw: Callable[[Array], Array]
    density: Callable[[], Density] | None
    scores: Callable[[Array], Array] | None = None  # in the draws' order, but with fewer ties
    improper: Array | None = None  # the arms that have too few rewards, and so come first

    def __call__(self, key: Array) -> Array:
        return self.draw(key)


def beta_parameters(stats: Any, alpha: Any = 1, beta: Any = 1) -> tuple[Array, Array]:
    successes, failures = stats.sums + alpha, as_float(stats.pulls - stats.totals)
    # Past 2⁵³, a sum of ones may round to more than their number.
    return successes, (jnp.maximum(failures, 0) if wide_counts.value else failures) + beta


def beta(a: Array, b: Array, at_least_one: bool) -> Posterior:
    def draw(key: Array) -> Array:
        return samplers.beta(key, a, b, at_least_one=at_least_one)

    def scores(key: Array) -> Array:
        # A small prior puts many draws within rounding of an edge, where they would tie.
        draws = draw(key)
        at_edge = (draws < _EDGE) | (draws > 1 - _EDGE)
        return jnp.where(at_edge, samplers.beta_log_odds(key, a, b), draws)

    return Posterior(draw, lambda: LogOdds(a, b), draw if at_least_one else scores)


def dirichlet(histogram: Any) -> Posterior:
    """The mean of a law on the histogram's grid, whose weights are Dirichlet(1 + counts)."""
    low, high, bins = histogram.grid

    def places(key: Array) -> Array:
        # As one list, a kernel draws them in a loop, and does not compile code for each.
        weights = samplers.gamma(key, 1 + histogram.counts.ravel(), at_least_one=True)
        weights = weights.reshape(-1, bins)
        # A range that is NaN must give no arm.
        return (weights * as_float(np.arange(bins))).sum(-1) / weights.sum(-1) + 0 * low

    return Posterior(lambda key: low + (high - low) / (bins - 1) * places(key), None, places)


def gaussian(means: Array, sigma: Array, pulls: Array) -> Posterior:
    root = jnp.sqrt(pulls)
    return Posterior(
        lambda key: means + sigma * samplers.normal(key, root.shape) / root,
        lambda: Normal(means, sigma / root),
    )


def gamma(shape: Array, rate: Array) -> Posterior:
    return Posterior(
        lambda key: samplers.gamma(key, shape, at_least_one=True) / rate,
        lambda: LogGamma(shape, shape / rate),
    )


def inverse_gamma(shape: Array, scale: Array, at_least_one: bool) -> Posterior:
    def draw(key: Array) -> Array:
        gamma = samplers.gamma(key, shape, at_least_one=True)
        if not at_least_one:
            gamma = jnp.where(shape >= 1, gamma, samplers.gamma(key, shape))
        return scale / gamma

    def density() -> Density:
        # Arms whose rewards are all 0 draw 0, and so tie. A discounted count may all but vanish.
        shapes = jnp.where(scale > 0, jnp.maximum(shape, 1e-30), 1)
        return LogGamma(shapes, scale / shape, sign=-1)

    return Posterior(draw, density)


def student(means: Array, scales: Array, freedom: Array, improper: Array) -> Posterior:
    law = Student(means, scales, freedom)
    return Posterior(
        lambda key: jnp.where(improper, jnp.inf, law.draw(key)), lambda: law, improper=improper
    )
