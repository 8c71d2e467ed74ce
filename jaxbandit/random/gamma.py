"""Gamma quantiles in closed form, so that Gamma, Beta and Poisson draws need no rejection loop."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import polynomial

# From scripts/fit_gamma_quantile.py.
_COEFFICIENTS = (
    (0.03512172, -0.0136062, -0.02393288, 0.01878335, 0.01222872, -0.02956813, 0.00162592,
     0.02501737, -0.01994125),
    (0.2269161, -0.2185639, -0.1469052, 0.2464058, 0.1161891, -0.1015566, -0.4598899,
     0.3549088),
    (-0.05390639, -0.0980899, 0.6677698, -0.7171951, -0.2752654, 0.5728889),
    (0.02153644, -0.04180728, -0.156434, 0.4793977, -0.3211641),
    (-0.004466332, 0.02153405, -0.02479849),
)  # fmt: skip


def log_gamma_ratio(z: Array, shape: Array) -> Array:
    """log(x / shape), x being the Gamma(shape ≥ 1) quantile at the standard normal quantile z.

    The form is the uniform expansion of Temme (1992), in powers of 1/shape.
    """
    leading, factors, variable = expansion_terms(z, 1 / jnp.sqrt(shape))
    return leading + sum(f * polynomial(variable, row) for f, row in zip(factors, _COEFFICIENTS))


def expansion_terms(z: Array, spread: Array) -> tuple[Array, list[Array], Array]:
    """The exact leading terms, the factor of each fitted polynomial, and their variable."""
    eta, variance = z * spread, spread * spread
    leading = eta - eta * eta * (1 / 6) - variance * (1 / 3)
    second = variance * variance
    factors = [eta * eta * eta, variance * eta, second, second * variance, second * second]
    centred = eta + 2
    return leading, factors, centred / jnp.sqrt(centred * centred + 25)
