"""The binomial law's quantiles, for any count and without a loop."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, polynomial
from jaxbandit.core.platforms import never_whole

# Below this variance a quantile is counted term by term. The terms left out weigh under 1e-12.
SMALL_VARIANCE, _TERMS = 10.0, 40
# Above it, a tail ends at this probability.
LEAST_TAIL = 1e-11

# From scripts/fit_binomial_quantile.py.
_NORMAL_COEFFICIENTS = (
    -0.713379486, 0.563825316, 0.0368453753, 0.037915578, 0.0157120736, 0.0124451908,
    0.00685022277, 0.00214676098,
)  # fmt: skip
_COEFFICIENTS = (
    (-0.02093017, 4.181227e-06, -0.006148489, 0.0001719685, 0.005155172, 7.758385e-05,
     -0.01633502),
    (0.0004547794, 0.01349447, 0.002892145, 0.005417899, -0.01439746, -0.018371, 0.009309426),
    (0.006719302, -0.002389632, 0.00220913, -0.00239374, 0.007461838, 0.01702727, 0.004587606),
    (0.02168654, -0.0002169502, 0.01641672, -0.004436928, -0.05154041),
    (-0.003203536, 0.03275868, -0.07496047, -0.07534191, 0.1003899),
    (-0.0472406, -0.0078199, 0.0398733, 0.06219579, -0.01104787),
    (6.150659e-05, -0.01030365),
    (-0.02452134, 0.1271203),
    (0.00477372, -0.02815226),
)  # fmt: skip


def binomial_quantile(tail: Array, is_upper: Array, count: Array, p: Array) -> Array:
    """The quantile that has `tail` ≤ 1/2 above or below it, for p ≤ 1/2, in the count's dtype."""
    n, p = as_float(count), jax.lax.stop_gradient(p)
    mean = never_whole(n * p)
    variance = mean * (1 - p)
    is_small = variance < SMALL_VARIANCE
    z = normal_quantile(jnp.maximum(tail, LEAST_TAIL))
    spread = jax.lax.rsqrt(jnp.maximum(variance, SMALL_VARIANCE))
    # Further down every quantile is 0, and the polynomials would turn back.
    z = jnp.where(is_upper, z, -jnp.minimum(z, (1.42 + 2 * p) * variance * spread))
    leading, factors, variable = expansion_terms(z, spread, variance, p)
    offset = leading + sum(f * polynomial(variable, row) for f, row in zip(factors, _COEFFICIENTS))
    # Two whole numbers are added, since a float may be too coarse for their sum.
    whole = jnp.floor(mean)
    offset = jnp.floor(never_whole(mean - whole + offset))
    large = whole.astype(count.dtype) + offset.astype(count.dtype)
    small = jax.lax.cond(is_small.any(), _by_terms, lambda tail, *_: tail, tail, is_upper, n, p)
    return jnp.clip(jnp.where(is_small, never_whole(small).astype(count.dtype), large), 0, count)


def normal_quantile(tail: Array) -> Array:
    """The z ≥ 0 that has `tail` above it."""
    radius, variable = normal_terms(tail)
    return radius + polynomial(variable, _NORMAL_COEFFICIENTS)


def normal_terms(tail: Array) -> tuple[Array, Array]:
    radius = jnp.sqrt(-2 * jnp.log(tail))
    return radius, (radius - 3) / (radius + 1)


def expansion_terms(
    z: Array, spread: Array, variance: Array, p: Array
) -> tuple[Array, list[Array], Array]:
    """The exact leading terms, the factor of each fitted polynomial, and their variable.

    Their sum is x − np, where Beta(x, n + 1 − x) is below p as often as a normal draw is above z.
    So the quantile is ⌊x⌋. It is Cornish and Fisher's expansion, in `spread` = 1/√`variance`.
    """
    skew, eta = 1 - 2 * p, z * spread
    leading = eta * variance + (2 + 2 * p + skew * z * z) * (1 / 6)
    orders = (z * z * eta, eta, spread * spread)
    factors = [order * power for order in orders for power in (1, skew, skew * skew)]
    return leading, factors, eta / (3 + skew * eta)


def _by_terms(tail: Array, is_upper: Array, n: Array, p: Array) -> Array:
    """Each tail is summed from its far end, so that rare counts keep their odds."""
    odds, masses = p / (1 - p), [jnp.exp(n * jnp.log1p(-p))]
    for k in range(_TERMS):
        masses.append(masses[-1] * ((n - k) * odds * (1 / (k + 1))))
    upper = sum(as_float(tail < above) for above in itertools.accumulate(masses[:0:-1]))
    # No median is past half of the terms.
    lower = sum(as_float(below < tail) for below in itertools.accumulate(masses[: _TERMS // 2]))
    return jnp.where(is_upper, upper, lower)
