"""The posteriors of the built-in families' means, each from its parameters for every arm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float
from jaxbandit.random import samplers

# Nearer than this to 0 or 1, Beta draws are compared by their odds.
_EDGE = 2.0**-12
# The standard deviations beyond which a normal law has no mass that counts.
_REACH = 6.0


class Density(NamedTuple):
    """One law for each arm, with one peak. They may be on any common increasing scale."""

    centres: Array
    widths: Array
    reaches: Array | float  # in widths: how far from its centre a law still has mass that counts
    log: Callable[[Array], Array]  # at [points, K] widths from the centre, less that at 0
    improper: Array | None = None  # the arms that have too few rewards, and so come first


@dataclass
class Posterior:
    """A function of a key, with the density that makes Thompson's probabilities exact."""

    draw: Callable[[Array], Array]
    density: Callable[[], Density]
    scores: Callable[[Array], Array] | None = None  # in the draws' order, but with fewer ties

    def __call__(self, key: Array) -> Array:
        return self.draw(key)


def beta_parameters(stats: Any, alpha: Any = 1, beta: Any = 1) -> tuple[Array, Array]:
    return stats.sums + alpha, as_float(stats.pulls - stats.totals) + beta


def beta(a: Array, b: Array, at_least_one: bool) -> Posterior:
    def draw(key: Array) -> Array:
        return samplers.beta(key, a, b, at_least_one=at_least_one)

    def scores(key: Array) -> Array:
        # A small prior puts many draws within rounding of an edge, where they would tie.
        draws = draw(key)
        at_edge = (draws < _EDGE) | (draws > 1 - _EDGE)
        return jnp.where(at_edge, samplers.beta_log_odds(key, a, b), draws)

    def log(offset: Array) -> Array:
        """Of the log-odds, seen from the smaller parameter, whose share rounds least."""
        least, offset = jnp.minimum(a, b), jnp.where(a <= b, 1, -1) * offset
        share = least / (a + b)
        near = jnp.log1p(share * jnp.expm1(offset))
        far = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + offset)
        return least * offset - (a + b) * jnp.where(abs(offset) < 1, near, far)

    return Posterior(
        draw, lambda: _on_log_scale(a / b, 1 / a + 1 / b, log), draw if at_least_one else scores
    )


def gaussian(means: Array, sigma: Array, pulls: Array) -> Posterior:
    root = jnp.sqrt(pulls)
    return Posterior(
        lambda key: means + sigma * samplers.normal(key, root.shape) / root,
        lambda: Density(means, sigma / root, _REACH, lambda z: -z * z / 2),
    )


def gamma(shape: Array, rate: Array) -> Posterior:
    return Posterior(
        lambda key: samplers.gamma(key, shape, at_least_one=True) / rate,
        lambda: _on_log_scale(shape / rate, 1 / shape, lambda x: shape * (x - jnp.expm1(x))),
    )


def inverse_gamma(shape: Array, scale: Array, at_least_one: bool) -> Posterior:
    def draw(key: Array) -> Array:
        gamma = samplers.gamma(key, shape, at_least_one=True)
        if not at_least_one:
            gamma = jnp.where(shape >= 1, gamma, samplers.gamma(key, shape))
        return scale / gamma

    return Posterior(
        draw,
        lambda: _on_log_scale(scale / shape, 1 / shape, lambda x: -shape * (x + jnp.expm1(-x))),
    )


def student(means: Array, scales: Array, freedom: Array, improper: Array) -> Posterior:
    def draw(key: Array) -> Array:
        return jnp.where(improper, jnp.inf, means + scales * samplers.student(key, freedom))

    def log(z: Array) -> Array:
        return -(freedom + 1) / 2 * jnp.log1p(z * z / freedom)

    return Posterior(
        draw, lambda: Density(means, scales, _REACH + 1e4 ** (1 / freedom), log, improper)
    )


def _on_log_scale(peak: Array, variance: Array, log: Callable[[Array], Array]) -> Density:
    """Laws whose tails fall at least as exp(−|x|/variance), with `variance` that at the peak."""
    deviation = jnp.sqrt(variance)
    widths = jnp.minimum(deviation, 1)
    reaches = (_REACH * deviation + 12 * variance) / widths
    return Density(jnp.log(jnp.maximum(peak, 1e-37)), widths, reaches, lambda z: log(z * widths))
