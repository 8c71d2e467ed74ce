"""The scalar equations behind the KL bounds, differentiated by the implicit function theorem.

Each is convex in its unknown, so Newton's method converges from the bound at which it starts.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype
from jaxbandit.families.divergence import phi

# Stands in for 0 in a denominator; its square is still a float32.
TINY = 1e-18


def at_least(x: Array, floor: float) -> Array:
    return jnp.where(x < floor, floor, x)


def bernoulli_distance(near: Array, far: Array, level: Array) -> Array:
    """log(far / what is left of it at the bound), for a mean that is `far` from the edge."""
    room = at_least(far, TINY)
    # Past the cap, exp(−y) is 0 in any precision.
    return bernoulli_root(at_least(near, TINY) / room, jnp.minimum(level, 1e3 * room) / room)


def _newton_steps() -> int:
    return 3 if float_dtype() == np.float32 else 5


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_ratio_root(level: Array, positive: bool) -> Array:
    """The positive or negative s with exp(s) − 1 − s = level > 0."""
    width = jnp.sqrt(2 * level)
    s = jnp.log1p(level + width) if positive else -level - jnp.minimum(width, 1)
    for _ in range(_newton_steps()):
        slope = jnp.expm1(s)
        s = s - (phi(slope, s) - level) / slope
    return s


@log_ratio_root.defjvp
def _log_ratio_root_jvp(positive: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    s = log_ratio_root(primals[0], positive)
    return s, tangents[0] / jnp.expm1(s)


@jax.custom_jvp
def bernoulli_root(odds: Array, level: Array) -> Array:
    """y = log((1 − p)/(1 − q)) > 0 with d(p, q)/(1 − p) = level, where odds = p/(1 − p)."""
    # Bounds on w = (q − p)/(1 − p): no variance between p and q exceeds q (1 − p), or 1/4.
    divergence = level / (1 + odds)
    w = jnp.minimum(
        divergence + jnp.sqrt(divergence) * jnp.sqrt(divergence + 2 * odds),
        jnp.sqrt(level * (1 + odds) / 2),
    )
    y = jnp.minimum(-jnp.log1p(-jnp.minimum(w, 1)), level + odds * jnp.log1p(1 / odds))
    for _ in range(_newton_steps()):
        w = -jnp.expm1(-y)
        excess = phi(-w, -y) + odds * phi(w / odds, jnp.log1p(w / odds)) - level
        y = y - excess * _inverse_slope(odds, w)
    return y


@bernoulli_root.defjvp
def _bernoulli_root_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    odds, level = primals
    y = bernoulli_root(odds, level)
    w = -jnp.expm1(-y)
    by_odds = phi(-w / (odds + w), -jnp.log1p(w / odds))
    return y, (tangents[1] + by_odds * tangents[0]) * _inverse_slope(odds, w)


def _inverse_slope(odds: Array, w: Array) -> Array:
    return (odds + w) / (1 + odds) / w
