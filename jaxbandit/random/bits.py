"""Counter-based random bits, in plain integer arithmetic that vectorises."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import as_float, float_dtype

Words = tuple[Array, Array]

# One word gives a chance to within 2⁻³³, which is over 0.01% of a chance below this.
RARE = 2.0**-20

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def plain_threefry(key: Words, counter: Words) -> Words:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = counter[0] + schedule[0], counter[1] + schedule[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[1 - block % 2]:
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x = x + schedule[block % 3]
        y = y + (schedule[(block + 1) % 3] + block)
    return x, y


threefry = jax.jit(plain_threefry)  # so that its 120 operations are traced once


def words_of(key: Array) -> Words:
    data = jax.random.key_data(key)
    if data.shape != (2,):
        data = jax.random.bits(key, (2,), jnp.uint32)
    return data[0], data[1]


def key_of(words: Words) -> Array:
    return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def random_words(key: Array, shape: tuple[int, ...] = (), draw: int = 0) -> Words:
    """Two arrays of 32 random bits. Each `draw` number gives fresh ones from the same key."""
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return threefry(words_of(key), (places, np.uint32(draw + 1)))


def scramble(word: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each bit flips each other half the time."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def tie_bits(key: Array, draw: int = 0) -> Array:
    """32 bits at an eighth of Threefry's cost, for the tie that every round may have to break."""
    return offset_tie_bits(key, tie_offset(draw))


def tie_offset(draw: int) -> np.uint32:
    return np.uint32(draw * 0x9E3779B9 % 2**32)


@jax.jit  # so that reuse.py can find it in a jaxpr
def offset_tie_bits(key: Array, offset: Array) -> Array:
    first, second = words_of(key)
    return scramble(scramble(second) ^ (first + offset))


def to_uniform(word: Array) -> Array:
    """A number strictly inside (0, 1), which keeps all 32 bits where it is small."""
    return jnp.minimum((as_float(word) + 0.5) * 2.0**-32, 1 - np.finfo(float_dtype()).epsneg)


def to_position(words: Words, is_rare: Array) -> Array:
    """A uniform draw from [0, 2³²]. For a rare event, the second word gives it a fraction."""
    fraction = as_float((words[1] >> 1).astype(jnp.int32)) * 2.0**-31
    return as_float(words[0]) + jnp.where(is_rare, fraction, 0.5)
