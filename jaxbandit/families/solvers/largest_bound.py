"""Which Bernoulli arm has the largest KL upper bound, by one root search in place of K.

With p the best mean and q > p, d(m, q) = d(m, p) + (1 − m) y − m log(q/p), where
y = log((1 − p)/(1 − q)). The logarithms in q are shared, so a Newton step for all arms costs one
division each. Every arm's equation is convex in y, so the largest step bounds the largest root
from above and converges to it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, float_dtype, largest
from jaxbandit.core.platforms import cpu_or_accelerator
from jaxbandit.families.solvers.roots import bernoulli_distance

# Only a NaN or a search that has met the limits of rounding could ask for more.
_MOST_STEPS = 40


@jax.jit  # so that it is traced once a job
def upper_bound_scores(means: Array, levels: Array) -> Array:
    """Scores that are largest, and tie, where `kl_upper` is."""
    return cpu_or_accelerator(by_one_search, arm_by_arm, means, levels)


def arm_by_arm(means: Array, levels: Array) -> Array:
    """−log(1 − q), which tells apart bounds that round to 1. Its steps are of a fixed number."""
    distance = bernoulli_distance(means, 1 - means, jnp.where(levels == 0, 1, levels))
    return jnp.where(levels == 0, 0, distance) - jnp.log1p(-means)


def by_one_search(means: Array, levels: Array) -> Array:
    eps = float(np.finfo(float_dtype()).epsneg)
    top = largest(means)
    p, rest, gaps = jnp.maximum(top, 1e-20), jnp.maximum(1 - top, eps), top - means
    over_p, over_rest = 1 / p, 1 / rest
    # An error of one rounding in the gap moves a bound by no more, so no series is needed.
    spare = levels - (
        means * jnp.log1p(jnp.maximum(-gaps * over_p, eps - 1))
        + (1 - means) * jnp.log1p(gaps * over_rest)
    )

    def newton(y: Array) -> Array:
        rise = -rest * jnp.expm1(-y)
        excess = (1 - means) * y - means * jnp.log1p(rise * over_p) - spare
        return y - excess * (p + rise) / (rise + gaps)

    # The error squares with the last step taken here, and again with the scores' own step.
    tolerance, noise = 3 * eps**0.25, 16 * eps * p

    def improve(search: tuple) -> tuple:
        y, _, steps = search
        better = jnp.maximum(largest(newton(y)), noise)
        return better, jnp.abs(better - y) > tolerance * better + noise, steps + 1

    # A bound on q − p, since no variance between p and q exceeds q (1 − p).
    room = jnp.maximum(spare, 0) * rest
    rise = largest(room - gaps + jnp.sqrt((room - gaps) ** 2 + 2 * p * room))
    start = jnp.maximum(-jnp.log1p(-jnp.minimum(rise * over_rest, 0.9)), noise)
    y, _, _ = jax.lax.while_loop(
        lambda search: search[1] & (search[2] < _MOST_STEPS),
        improve,
        (start, top < 1, jnp.zeros((), COUNT)),  # a mean of 1 wins without a search
    )
    return jnp.where(top >= 1, means, newton(y))
