"""KL divergences without cancellation, and the root searches for their bounds and pair costs.

The built-in families' equations are convex, so Newton's method converges from the bound at which
it starts. Any other divergence is solved by bisection. All roots are differentiated by the implicit
function theorem.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import COUNT, float_dtype, largest, polynomial, without_slope
from jaxbandit.core.platforms import cpu_or_accelerator, in_exact_pass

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


# Only a NaN or a search that has met the limits of rounding could ask for more.
_MOST_STEPS = 40


def at_least(x: Array, floor: float) -> Array:
    return jnp.where(x < floor, floor, x)


def bernoulli_distance(near: Array, far: Array, level: Array) -> Array:
    """log((1 − p)/(1 − q)) at the q > p with d(p, q) = level, where near = p and far = 1 − p."""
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


@jax.jit  # so that it is traced once a job
def upper_bound_scores(means: Array, levels: Array) -> Array:
    """Scores that are largest, and tie, where `kl_upper` is."""
    if in_exact_pass.value:  # where an arm's own score serves many states
        return arm_by_arm(means, levels)
    return cpu_or_accelerator(by_one_search, arm_by_arm, means, levels)


def arm_by_arm(means: Array, levels: Array) -> Array:
    """−log(1 − q), which tells apart bounds that round to 1. Its steps are of a fixed number."""
    distance = bernoulli_distance(means, 1 - means, jnp.where(levels == 0, 1, levels))
    return jnp.where(levels == 0, 0, distance) - jnp.log1p(-means)


def by_one_search(means: Array, levels: Array) -> Array:
    """Scores that are largest where the Bernoulli upper bound is, by one root search, not K.

    With p the best mean and q > p, d(m, q) = d(m, p) + (1 − m) y − m log(q/p), where
    y = log((1 − p)/(1 − q)). The logarithms in q are shared, so a Newton step for all arms costs
    one division each. The largest step bounds the largest root from above, and converges to it.
    """
    eps = float(np.finfo(float_dtype()).epsneg)
    top = largest(means)
    p, complement, gaps = jnp.maximum(top, 1e-20), jnp.maximum(1 - top, eps), top - means
    over_p, over_complement = 1 / p, 1 / complement
    # An error of one rounding in the gap moves a bound by no more, so no series is needed.
    level_left = levels - (
        means * jnp.log1p(jnp.maximum(-gaps * over_p, eps - 1))
        + (1 - means) * jnp.log1p(gaps * over_complement)
    )

    def newton(y: Array) -> Array:
        q_less_p = -complement * jnp.expm1(-y)
        excess = (1 - means) * y - means * jnp.log1p(q_less_p * over_p) - level_left
        return y - excess * (p + q_less_p) / (q_less_p + gaps)

    # The error squares with the last step taken here, and again with the scores' own step.
    tolerance, noise = 3 * eps**0.25, 16 * eps * p

    def improve(search: tuple) -> tuple:
        y, _, steps = search
        better = jnp.maximum(largest(newton(y)), noise)
        return better, jnp.abs(better - y) > tolerance * better + noise, steps + 1

    # A bound on q − p, since no variance between p and q exceeds q (1 − p).
    room = jnp.maximum(level_left, 0) * complement
    q_less_p = largest(room - gaps + jnp.sqrt((room - gaps) ** 2 + 2 * p * room))
    start = jnp.maximum(-jnp.log1p(-jnp.minimum(q_less_p * over_complement, 0.9)), noise)
    y, _, _ = jax.lax.while_loop(
        lambda search: search[1] & (search[2] < _MOST_STEPS),
        improve,
        (start, top < 1, jnp.zeros((), COUNT)),  # a mean of 1 wins without a search
    )
    return jnp.where(top >= 1, means, newton(y))


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def bisected_bound(family: Any, mean: Array, level: Array, upper: bool) -> Array:
    """The q with d(mean, q) = level, by bisection on the logarithm of its distance."""
    edge, sign = family.reward_range[upper], 1 if upper else -1

    def at(exponent: Array) -> Array:
        return jnp.clip(mean + sign * jnp.exp(exponent), *family.reward_range)

    def halve(step: Array, low: Array) -> Array:
        middle = low + 120 * 0.5 ** (step + 1).astype(low.dtype)
        return jnp.where(family.kl(mean, at(middle)) <= level, middle, low)

    start = jnp.zeros_like(family.kl(mean, mean) + level) - 60
    found = at(jax.lax.fori_loop(0, np.finfo(start.dtype).nmant + 8, halve, start))
    found = jnp.where(jnp.isposinf(level), edge, found) if math.isinf(edge) else found
    return jnp.where(level >= 0, found, jnp.nan)


@bisected_bound.defjvp
def _bisected_bound_jvp(upper: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    family, mean, level = primals
    q = bisected_bound(family, mean, level, upper)
    slope = jax.jvp(lambda q: family.kl(mean, q), (q,), (jnp.ones_like(q),))[1]
    change = jax.jvp(lambda family, mean: family.kl(mean, q), primals[:2], tangents[:2])[1]
    return q, jnp.where(q == family.reward_range[upper], 0, (tangents[2] - change) / slope)
