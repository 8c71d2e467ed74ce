"""Divergences free of the textbook formulas' cancellation, and where two arms meet."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import float_dtype, polynomial, without_slope

# Stands in for 0 in a denominator; its square is still a float32.
TINY = 1e-18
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


def moved(mean: Array, step: Array) -> Array:
    """mean + step, which rounding must not carry onto the edge, where divergences are infinite."""
    return jnp.maximum(mean + step, mean * np.finfo(float_dtype()).epsneg)


def poisson_step(mean: Array, step: Array) -> Array:
    return poisson_kl(mean, moved(mean, step), step)


def bernoulli_kl(p: Array, q: Array) -> Array:
    return poisson_kl(p, q, q - p) + poisson_kl(1 - p, 1 - q, p - q)


def exponential_kl(p: Array, q: Array, step: Array) -> Array:
    return jnp.where(q == 0, jnp.where(p == 0, 0, jnp.inf), phi(-step / q, jnp.log(p / q)))


def _near_zero_or(u: Array, factor: ArrayLike, far: Array) -> Array:
    near = jnp.abs(u) < (0.2 if float_dtype() == np.float32 else 0.02)
    small = jnp.where(near, u, 0)
    return jnp.where(near, factor * small * small * polynomial(small, _SERIES), far)


def split_gap(gap: Array, share: Array) -> tuple[Array, Array]:
    """The step down of the arm ahead and the step up of the other, when down/up is `share`."""
    up = gap / (1 + share)
    return share * up, up


@jax.custom_jvp
def balanced_share(pair: tuple) -> Array:
    """The down/up at which a pair's two costs have equal slopes, by bisection on its logarithm."""

    def halve(_: Array, search: tuple) -> tuple:
        share, factor = search
        is_high = _excess(share, pair) > 0
        return jnp.where(is_high, share / factor, share * factor), jnp.sqrt(factor)

    *_, gap, _ = pair
    start = (jnp.ones_like(gap), jnp.asarray(1e8, gap.dtype))
    return jax.lax.fori_loop(0, np.finfo(float_dtype()).nmant, halve, start)[0]


@balanced_share.defjvp
def _balanced_share_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    share = balanced_share(*primals)
    _, slope = jax.jvp(lambda share: _excess(share, *primals), (share,), (jnp.ones_like(share),))
    _, change = jax.jvp(lambda pair: _excess(share, pair), primals, tangents)
    return share, -change / jnp.where(slope > 0, slope, jnp.inf)


def _excess(share: Array, pair: tuple) -> Array:
    """It rises through 0 where down/V(u) = ratio × up/V(u + ε), or jumps if an arm meets an end."""
    ahead, behind, top, bottom, gap, ratio = pair
    (low, high), (down, up) = ahead.reward_range, split_gap(gap, share)
    slopes = share * behind.variance(bottom + up) - ratio * ahead.variance(top - down)
    return jnp.where(top - down < low, 1, jnp.where(bottom + up > high, -1, slopes))
