"""The pieces of a divergence, free of the cancellation that ruins the textbook formulas."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype, polynomial, without_slope

_SERIES = [(-1) ** n / n for n in range(2, 10)]


def phi(u: Array, log_ratio: Array) -> Array:
    """u − log(1 + u). The caller knows the logarithm better than 1 + u would give it."""
    return _near_zero_or(u, 1.0, u - log_ratio)


def poisson_kl(p: Array, q: Array, step: Array) -> Array:
    """q − p + p log(p/q), where `step` is q − p, exact even if q is rounded."""
    positive = jnp.greater(p, 0)
    safe_p = jnp.where(positive, p, 1)
    ratio = jnp.minimum(jnp.where(positive, q, 1) / safe_p, np.finfo(float_dtype()).max)
    value = _near_zero_or(jnp.where(positive, step, 1) / safe_p, p, step - p * jnp.log(ratio))
    return without_slope(value, p, ~positive)


def bernoulli_kl(p: Array, q: Array) -> Array:
    return poisson_kl(p, q, q - p) + poisson_kl(1 - p, 1 - q, p - q)


def gaussian_kl(step: Array, sigma: Array) -> Array:
    constant = sigma == 0
    finite = 0.5 * (step / jnp.where(constant, 1, sigma)) ** 2
    return jnp.where(constant & (finite > 0), jnp.inf, finite)


def exponential_kl(p: Array, q: Array, step: Array) -> Array:
    return jnp.where(q == 0, jnp.where(p == 0, 0, jnp.inf), phi(-step / q, jnp.log(p / q)))


def _near_zero_or(u: Array, factor: Array, far: Array) -> Array:
    near = jnp.abs(u) < (0.2 if float_dtype() == np.float32 else 0.02)
    small = jnp.where(near, u, 0)
    return jnp.where(near, factor * small * small * polynomial(small, _SERIES), far)
