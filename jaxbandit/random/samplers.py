"""Random numbers, and random choices of an arm, without branches or rejection loops."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.typing import ArrayLike

from jaxbandit.core import arrays
from jaxbandit.core.arguments import unmasked
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    as_float,
    entries,
    float_dtype,
    largest,
    pairwise,
    polynomial,
    smallest,
)
from jaxbandit.core.platforms import in_kernel, inner_jaxprs, never_whole, not_unrolled
from jaxbandit.random.streams import RARE, random_bits, scramble, to_raw_key, to_uniform

_SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(6)]
_COSINE = [(-1) ** i / math.factorial(2 * i) for i in range(7)]

# Below this mean a Poisson draw is counted term by term. The terms left out weigh under 1e-10.
_SMALL_POISSON_MEAN, _POISSON_TERMS = 10.0, 36

# From scripts/fit_gamma_quantile.py.
_GAMMA_COEFFICIENTS = (
    (0.03512172, -0.0136062, -0.02393288, 0.01878335, 0.01222872, -0.02956813, 0.00162592,
     0.02501737, -0.01994125),
    (0.2269161, -0.2185639, -0.1469052, 0.2464058, 0.1161891, -0.1015566, -0.4598899,
     0.3549088),
    (-0.05390639, -0.0980899, 0.6677698, -0.7171951, -0.2752654, 0.5728889),
    (0.02153644, -0.04180728, -0.156434, 0.4793977, -0.3211641),
    (-0.004466332, 0.02153405, -0.02479849),
)  # fmt: skip


def uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """An array of `shape`, drawn from `key`, and uniform strictly inside (0, 1).

    >>> round(float(jb.random.uniform(jax.random.key(0), (10_000,)).mean()), 1)
    0.5
    """
    return to_uniform(random_bits(key, shape)[0])


def normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """An array of `shape`, drawn from `key`, and normal with mean 0 and variance 1.

    >>> round(float(jb.random.normal(jax.random.key(0), (10_000,)).std()), 1)
    1.0
    """
    return _normal_pair(random_bits(key, shape))[0]


def exponential(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """An array of `shape`, drawn from `key`, with the density exp(−x) on x > 0.

    >>> round(float(jb.random.exponential(jax.random.key(0), (10_000,)).mean()), 1)
    1.0
    """
    return -jnp.log(uniform(key, shape))


def bernoulli(key: Array, mean: ArrayLike) -> Array:
    """Booleans drawn from `key`, each true with its probability in `mean`.

    >>> round(float(jb.random.bernoulli(jax.random.key(0), np.full(10_000, 0.3)).mean()), 1)
    0.3
    """
    mean = _parameter("mean", mean)
    # Near 1, float32 could not hold a position's fraction.
    probability = mean if mean.dtype == jnp.float32 else jnp.minimum(mean, 1 - mean)
    position = _position(random_bits(key, mean.shape), probability < RARE)
    return (position < mean * 2.0**32) | (mean >= 1)


def gamma(key: Array, shape: ArrayLike, *, at_least_one: bool = False) -> Array:
    """Draws from `key` with a density in proportion to x^(`shape` − 1) exp(−x).

    `at_least_one` promises that every shape is at least 1, which saves time.

    >>> round(float(jb.random.gamma(jax.random.key(0), np.full(10_000, 2.5)).mean()), 1)
    2.5
    """
    shape = _parameter("shape", shape)
    z = normal(key, shape.shape)
    bits = None if at_least_one else random_bits(key, shape.shape, draw=1)[0]
    scale, log_ratio = _gamma_parts(shape, z, bits)
    return scale * jnp.exp(log_ratio)


def beta(key: Array, a: ArrayLike, b: ArrayLike, *, at_least_one: bool = False) -> Array:
    """Draws from `key` with a density in proportion to x^(`a` − 1) (1 − x)^(`b` − 1).

    `at_least_one` promises that every a and b is at least 1, which saves time.

    >>> round(float(jb.random.beta(jax.random.key(0), np.full(10_000, 2), 3).mean()), 1)
    0.4
    """

    def draw(key: Array, a: Array, b: Array) -> Array:
        scale_a, scale_b, log_ratio = _beta_parts(key, a, b, at_least_one)
        return scale_a / (scale_a + scale_b * jnp.exp(log_ratio))

    return not_unrolled(draw, key, _parameter("a", a), _parameter("b", b))


def beta_log_odds(key: Array, a: ArrayLike, b: ArrayLike) -> Array:
    """log(x/(1 − x)) for the x that `beta` draws, which itself may round to 0 or 1."""

    def draw(key: Array, a: Array, b: Array) -> Array:
        scale_a, scale_b, log_ratio = _beta_parts(key, a, b, at_least_one=False)
        return jnp.log(scale_a / scale_b) - log_ratio

    return not_unrolled(draw, key, _parameter("a", a), _parameter("b", b))


def student(key: Array, freedom: ArrayLike) -> Array:
    """Student's t draws."""
    half = _parameter("freedom", freedom) / 2
    z, z_gamma = _normal_pair(random_bits(key, half.shape))
    scale, log_ratio = _gamma_parts(half, z_gamma, random_bits(key, half.shape, draw=1)[0])
    return z * jnp.sqrt(half / scale) * jnp.exp(-log_ratio / 2)


def poisson(key: Array, mean: ArrayLike) -> Array:
    """Counts drawn from `key`, as floats: k has the probability exp(−`mean`) meanᵏ / k!.

    >>> round(float(jb.random.poisson(jax.random.key(0), np.full(10_000, 1.5)).mean()), 1)
    1.5
    """
    mean = _parameter("mean", mean)
    bits = random_bits(key, mean.shape)
    u = jnp.where(mean < RARE, _position(bits, True) * 2.0**-32, to_uniform(bits[0]))
    small = _small_poisson(u, jnp.minimum(mean, _SMALL_POISSON_MEAN))
    large = _large_poisson(_normal_pair(bits)[0], jnp.maximum(mean, _SMALL_POISSON_MEAN))
    return jnp.where(mean < _SMALL_POISSON_MEAN, small, large)


def _parameter(name: str, value: ArrayLike) -> Array:
    return as_float(unmasked(name, value))


def _position(bits: tuple[Array, Array], is_rare: ArrayLike) -> Array:
    """A uniform draw from [0, 2³²]. For a rare event, the second 32 bits give it a fraction."""
    fraction = as_float((bits[1] >> 1).astype(jnp.int32)) * 2.0**-31
    return as_float(bits[0]) + jnp.where(is_rare, fraction, 0.5)


def _normal_pair(bits: tuple[Array, Array]) -> tuple[Array, Array]:
    """Box and Muller's transform, on half a circle and a sign so that Taylor series suffice."""
    radius = jnp.sqrt(-2 * jnp.log(to_uniform(bits[0])))
    radius = jnp.where(bits[1] & 1 == 0, radius, -radius)
    angle = as_float((bits[1] | 1).astype(jnp.int32)) * (math.pi * 2.0**-32)
    square = angle * angle
    return radius * angle * polynomial(square, _SINE), radius * polynomial(square, _COSINE)


def _gamma_parts(shape: Array, z: Array, bits: Array | None) -> tuple[Array, Array]:
    """A draw as scale × exp(log ratio). With `bits`, Gamma(a) = Gamma(a + 1) U^(1/a)."""
    if bits is None:
        return shape, log_gamma_ratio(z, shape)
    return shape + 1, log_gamma_ratio(z, shape + 1) + jnp.log(to_uniform(bits)) / shape


def _beta_parts(key: Array, a: Array, b: Array, at_least_one: bool) -> tuple[Array, Array, Array]:
    """The scales of two Gamma draws, and the second's log ratio less the first's."""
    a, b = jnp.broadcast_arrays(a, b)

    def draw_bits(draw: int) -> tuple[Array, Array]:
        return not_unrolled(lambda key: random_bits(key, a.shape, draw), key)

    def parts(a: Array, b: Array, normals: tuple, bits: tuple) -> tuple[Array, Array, Array]:
        (scale_a, log_a), (scale_b, log_b) = map(_gamma_parts, (a, b), normals, bits)
        return scale_a, scale_b, log_b - log_a

    # Each stage is a loop of its own, since a core overlaps the iterations only of a short one.
    normals = not_unrolled(_normal_pair, draw_bits(0))
    return not_unrolled(parts, a, b, normals, (None, None) if at_least_one else draw_bits(1))


def _small_poisson(u: Array, mean: Array) -> Array:
    """Inversion, with the tail summed from its far end so that rare counts keep their odds."""
    masses = [jnp.exp(-mean)]
    for k in range(1, _POISSON_TERMS + 1):
        masses.append(masses[-1] * (mean * (1 / k)))
    tail, draw = jnp.zeros_like(mean), jnp.zeros_like(mean)
    for mass in masses[:0:-1]:
        tail = tail + mass
        draw = draw + (u < tail).astype(float_dtype())
    return draw


def _large_poisson(z: Array, mean: Array) -> Array:
    """N ≥ k exactly when Gamma(k) ≤ mean. The expansion of Giles (2016) names the k to test."""
    root, square = jnp.sqrt(mean), z * z
    correction = polynomial(square, (-8 / 405, 7 / 810, 1 / 270)) / root - z * (2 + square) / 72
    guess = mean + (root * z + (2 + square) / 6 + correction / root)
    k = jnp.maximum(jnp.floor(never_whole(guess + 0.5)), 1)
    return jnp.where(log_gamma_ratio(-z, k) <= jnp.log1p((mean - k) / k), k, k - 1)


def log_gamma_ratio(z: Array, shape: Array) -> Array:
    """log(x / shape), x being the Gamma(shape ≥ 1) quantile at the standard normal quantile z.

    It is the uniform expansion of Temme (1992), in powers of 1/shape, with fitted coefficients.
    """
    leading, factors, variable = expansion_terms(z, 1 / jnp.sqrt(shape))
    return leading + sum(
        f * polynomial(variable, row) for f, row in zip(factors, _GAMMA_COEFFICIENTS)
    )


def expansion_terms(z: Array, spread: Array) -> tuple[Array, list[Array], Array]:
    """The exact leading terms, the factor of each fitted polynomial, and their variable."""
    eta, variance = z * spread, spread * spread
    leading = eta - eta * eta * (1 / 6) - variance * (1 / 3)
    second = variance * variance
    factors = [eta * eta * eta, variance * eta, second, second * variance, second * second]
    centred = eta + 2
    return leading, factors, centred / jnp.sqrt(centred * centred + 25)


# Ties among more arms are broken another way. Seeds depend on this limit, so it must never change.
_MOST_ARMS_RANKED = 32
# Two numbers of this many bits have an exact product in float32.
_HALF_PRECISION = 12


def argmax(scores: ArrayLike, key: Array, *, draw: int = 0) -> Array:
    """The arm of largest score, with ties broken uniformly at random.

    `scores` is [K]. A NaN among them gives an arm out of range, which clears the run's `valid`.
    `key` needs no split: each `draw` number breaks ties afresh, independently of the samplers.

    >>> keys = jax.random.split(jax.random.key(0), 50)
    >>> np.unique(jax.jit(jax.vmap(lambda key: jb.argmax([0.7, 0.2, 0.7], key)))(keys)).tolist()
    [0, 2]
    """
    scores = jnp.asarray(unmasked("scores", scores))
    arms, tied, bits = len(scores), scores == largest(scores), tie_bits(key, draw)
    if arms > _MOST_ARMS_RANKED:
        priorities = jnp.where(tied, scramble(bits + jnp.arange(arms, dtype=jnp.uint32)) | 1, 0)
        # Two plain reductions vectorise, where `jnp.argmax` does not.
        is_first = priorities == largest(priorities)
        winner = smallest(jnp.where(is_first, jnp.arange(arms, dtype=COUNT), arms))
        return jnp.where(arrays.some(scores != scores), arms, winner)
    ties_so_far = _running_sums(tied.astype(COUNT))
    rank = ((bits >> 8).astype(COUNT) * ties_so_far[-1]) >> 24
    return _count_passed(ties_so_far, rank)


def tie_bits(key: Array, draw: int = 0) -> Array:
    """32 bits at an eighth of Threefry's cost, for the tie that every round may have to break."""
    return _offset_tie_bits(key, _tie_offset(draw))


def _tie_offset(draw: int) -> np.uint32:
    return np.uint32(draw * 0x9E3779B9 % 2**32)


@jax.jit  # so that `_used_offsets` can find it in a jaxpr, by its name
def _offset_tie_bits(key: Array, offset: Array) -> Array:
    first, second = to_raw_key(key)
    return scramble(scramble(second) ^ (first + offset))


def with_unused_draw(function: Callable[[Array], Any], key: Array) -> tuple[Any, int]:
    """`function(key)`, and the first `draw` number with which it breaks no tie from this very key.

    The jaxpr shows it even where a jitted helper, traced long ago, breaks the tie.
    """
    function = jax.jit(function, inline=True)  # so that it is traced once
    value, used = function(key), set[int]()
    # Code that cannot be traced may still be run under `jax.disable_jit`.
    with jax.disable_jit(False), contextlib.suppress(TypeError, IndexError):
        jaxpr = jax.make_jaxpr(function)(key).jaxpr
        used.update(_used_offsets(jaxpr, jaxpr.invars[0]))
    return value, next(draw for draw in itertools.count() if int(_tie_offset(draw)) not in used)


def _used_offsets(jaxpr: Any, key: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        operands = equation.invars
        # Counted from the end, where a call, a branch and a loop's body all line up with them.
        places = [i - len(operands) for i, operand in enumerate(operands) if operand is key]
        if places and equation.params.get("name") == "_offset_tie_bits":
            if isinstance(operands[-1], Literal):
                yield int(operands[-1].val)
            continue
        for place, inner in itertools.product(places, inner_jaxprs(equation)):
            if -place <= len(inner.invars):
                yield from _used_offsets(inner, inner.invars[place])


def draw_arm(weights: Array, key: Array) -> Array:
    """An arm drawn in proportion to its weight; out of range if one is negative or NaN.

    The running sums and the point drawn among them each have a second part, for what rounding
    drops from the first. Otherwise a small weight would vanish after a large one.
    """
    arms, bits = len(weights), random_bits(key)[0]
    if arms > FEW_ARMS:
        bounds = _long_running_sums(weights)
        dropped = _long_running_sums(weights - jnp.diff(bounds, prepend=0))
        whole = bounds[-1]
        point, rest = _point_below(whole, dropped[-1], bits)
        reached = ((bounds[:-1] - point) + dropped[:-1] <= rest) & (weights[1:] > 0)
        arm = largest(jnp.where(reached, jnp.arange(1, arms, dtype=COUNT), 0))
    else:
        chain = _running_sums(weights)
        starts: list[ArrayLike] = [0, *chain]
        steps = zip(entries(weights), chain, starts)
        drops = list(itertools.accumulate(w - (after - before) for w, after, before in steps))
        point, rest = _point_below(chain[-1], drops[-1], bits)
        beyond = [(bound - point) + drop for bound, drop in zip(chain[:-1], drops)]
        whole, arm = chain[-1], _count_passed(beyond, rest) if beyond else jnp.zeros((), COUNT)
    is_valid = (smallest(weights) >= 0) & (whole > 0) & (whole < jnp.inf)
    return jnp.where(is_valid, arm, arms)


def _point_below(whole: Array, dropped: Array, bits: Array) -> tuple[Array, Array]:
    """(whole + dropped) × the uniform number of `bits`, as an exact product and a small rest."""
    digits = jax.lax.bitcast_convert_type(whole, f"int{8 * whole.dtype.itemsize}")
    leading = jax.lax.bitcast_convert_type(digits & -(2**_HALF_PRECISION), whole.dtype)
    fine_bits = 32 - _HALF_PRECISION
    coarse = as_float((bits >> fine_bits).astype(COUNT)) * 2.0**-_HALF_PRECISION
    # Below the middle of the bits' interval, so that rounding cannot carry the last past the end.
    fine = (as_float((bits & (2**fine_bits - 1)).astype(COUNT)) + 0.25) * 2.0**-32
    return coarse * leading, coarse * ((whole - leading) + dropped) + fine * (whole + dropped)


def _running_sums(values: Array) -> list[Array]:
    return list(itertools.accumulate(entries(values)))


def _long_running_sums(values: Array) -> Array:
    """Under XLA on a CPU, two scans are faster than one `jnp.cumsum`."""
    return jnp.cumsum(values) if in_kernel.value else jax.lax.associative_scan(jnp.add, values)


def _count_passed(bounds: list[Array], point: Array) -> Array:
    return pairwise(jnp.add, [(bound <= point).astype(COUNT) for bound in bounds])
