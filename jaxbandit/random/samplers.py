"""Branch-free samplers. Each gives an array of its parameters' shape."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import unmasked
from jaxbandit.core.arrays import as_float, float_dtype, polynomial
from jaxbandit.core.platforms import never_whole, not_unrolled
from jaxbandit.random.bits import RARE, Words, random_words, to_position, to_uniform
from jaxbandit.random.gamma import log_gamma_ratio

_SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(6)]
_COSINE = [(-1) ** i / math.factorial(2 * i) for i in range(7)]

# Below this mean a Poisson draw is counted term by term. The terms left out weigh under 1e-10.
_SMALL_POISSON_MEAN, _POISSON_TERMS = 10.0, 36


def uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Uniform draws strictly inside (0, 1)."""
    return to_uniform(random_words(key, shape)[0])


def normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Standard normal draws."""
    return _normal_pair(random_words(key, shape))[0]


def exponential(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Exponential draws of mean 1."""
    return -jnp.log(uniform(key, shape))


def bernoulli(key: Array, mean: Array) -> Array:
    """Booleans, which are true with the chance `mean`."""
    mean = _parameter("mean", mean)
    # Near 1, float32 could not hold a position's fraction.
    chance = mean if mean.dtype == jnp.float32 else jnp.minimum(mean, 1 - mean)
    position = to_position(random_words(key, mean.shape), chance < RARE)
    return (position < mean * 2.0**32) | (mean >= 1)


def gamma(key: Array, shape: Array, *, at_least_one: bool = False) -> Array:
    """Gamma draws of scale 1. Promising `at_least_one` of every shape saves time."""
    shape = _parameter("shape", shape)
    z = normal(key, shape.shape)
    word = None if at_least_one else random_words(key, shape.shape, draw=1)[0]
    scale, log_ratio = _gamma_parts(shape, z, word)
    return scale * jnp.exp(log_ratio)


def beta(key: Array, a: Array, b: Array, *, at_least_one: bool = False) -> Array:
    """Beta draws. Promising `at_least_one` of every parameter saves time."""

    def draw(key: Array, a: Array, b: Array) -> Array:
        scale_a, scale_b, log_ratio = _beta_parts(key, a, b, at_least_one)
        return scale_a / (scale_a + scale_b * jnp.exp(log_ratio))

    return not_unrolled(draw, key, _parameter("a", a), _parameter("b", b))


def beta_log_odds(key: Array, a: Array, b: Array) -> Array:
    """log(x/(1 − x)) for the x that `beta` draws, which itself may round to 0 or 1."""

    def draw(key: Array, a: Array, b: Array) -> Array:
        scale_a, scale_b, log_ratio = _beta_parts(key, a, b, at_least_one=False)
        return jnp.log(scale_a / scale_b) - log_ratio

    return not_unrolled(draw, key, _parameter("a", a), _parameter("b", b))


def student(key: Array, freedom: Array) -> Array:
    """Student's t draws."""
    half = _parameter("freedom", freedom) / 2
    z, z_gamma = _normal_pair(random_words(key, half.shape))
    scale, log_ratio = _gamma_parts(half, z_gamma, random_words(key, half.shape, draw=1)[0])
    return z * jnp.sqrt(half / scale) * jnp.exp(-log_ratio / 2)


def poisson(key: Array, mean: Array) -> Array:
    """Poisson draws, as floats."""
    mean = _parameter("mean", mean)
    words = random_words(key, mean.shape)
    u = jnp.where(mean < RARE, to_position(words, True) * 2.0**-32, to_uniform(words[0]))
    small = _small_poisson(u, jnp.minimum(mean, _SMALL_POISSON_MEAN))
    large = _large_poisson(_normal_pair(words)[0], jnp.maximum(mean, _SMALL_POISSON_MEAN))
    return jnp.where(mean < _SMALL_POISSON_MEAN, small, large)


def _parameter(name: str, value: Array) -> Array:
    return as_float(unmasked(name, value))


def _normal_pair(words: Words) -> tuple[Array, Array]:
    """Box and Muller's transform, on half a circle and a sign so that Taylor series suffice."""
    radius = jnp.sqrt(-2 * jnp.log(to_uniform(words[0])))
    radius = jnp.where(words[1] & 1 == 0, radius, -radius)
    angle = as_float((words[1] | 1).astype(jnp.int32)) * (math.pi * 2.0**-32)
    square = angle * angle
    return radius * angle * polynomial(square, _SINE), radius * polynomial(square, _COSINE)


def _gamma_parts(shape: Array, z: Array, word: Array | None) -> tuple[Array, Array]:
    """A draw as scale × exp(log ratio). With a word, Gamma(a) = Gamma(a + 1) U^(1/a)."""
    if word is None:
        return shape, log_gamma_ratio(z, shape)
    return shape + 1, log_gamma_ratio(z, shape + 1) + jnp.log(to_uniform(word)) / shape


def _beta_parts(key: Array, a: Array, b: Array, at_least_one: bool) -> tuple[Array, Array, Array]:
    """The scales of two Gamma draws, and the second's log ratio less the first's."""
    a, b = jnp.broadcast_arrays(a, b)

    def words(draw: int) -> Words:
        return not_unrolled(lambda key: random_words(key, a.shape, draw), key)

    def parts(a: Array, b: Array, normals: tuple, words: tuple) -> tuple[Array, Array, Array]:
        (scale_a, log_a), (scale_b, log_b) = map(_gamma_parts, (a, b), normals, words)
        return scale_a, scale_b, log_b - log_a

    # Each stage is a loop of its own, since a core overlaps the turns only of a short one.
    normals = not_unrolled(_normal_pair, words(0))
    return not_unrolled(parts, a, b, normals, (None, None) if at_least_one else words(1))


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
