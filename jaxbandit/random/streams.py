"""Counter-based random bits, and which key serves which draw.

A run's key is hashed from the seed, its instance and its number. The key of a draw adds the stream
to the first half of that and the position to the second. Arm a's rewards are stream a, so its n-th
reward is the same under every policy. All of it is plain integer arithmetic, which vectorises.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arguments import unmasked
from jaxbandit.core.arrays import AnyArray, as_float, float_dtype, is_traced, namespace, wide_counts

# Raise it with any change that gives a seed other rewards, ties or samples.
STREAM_VERSION = 1

# The streams of a policy. Arms have those from 0 up.
SELECTION, RECOMMENDATION = -1, -2

# 32 bits give a probability to within 2⁻³³, which is over 0.01% of one below this.
RARE = 2.0**-20

# The two uint32 halves of a Threefry key.
RawKey = tuple[Array, Array]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def plain_threefry(key: RawKey, counter: tuple) -> tuple[Array, Array]:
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


def to_raw_key(key: Array) -> RawKey:
    data = jax.random.key_data(key)
    if data.shape != (2,):  # a key of another generator
        data = jax.random.bits(key, (2,), jnp.uint32)
    return data[0], data[1]


def from_raw_key(key: RawKey) -> Array:
    return jax.random.wrap_key_data(jnp.stack(key), impl="threefry2x32")


def random_bits(key: Array, shape: tuple[int, ...] = (), draw: int = 0) -> tuple[Array, Array]:
    """Two arrays of 32 random bits. Each `draw` number gives fresh ones from the same key."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return bits_at(to_raw_key(key), counters, draw)


def bits_at(key: RawKey, places: Array, draw: int = 0) -> tuple[Array, Array]:
    """Those of `random_bits` at these places, which a loop may count."""
    return threefry(key, (places.astype(jnp.uint32), np.uint32(draw + 1)))


def scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each bit flips each other half the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def to_uniform(bits: Array) -> Array:
    """A number strictly inside (0, 1), which keeps all 32 bits where it is small."""
    return jnp.minimum((as_float(bits) + 0.5) * 2.0**-32, 1 - np.finfo(float_dtype()).epsneg)


def seed_key(seed: Any) -> RawKey:
    """The raw key of a JAX key, or of an integer seed s, which means `jax.random.key(s)`."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        return _integer_key(_fitted(int(seed)))
    if isinstance(seed, jax.Array | np.ndarray):
        seed = np.asarray(unmasked("seed", seed)) if isinstance(seed, np.ndarray) else seed
        is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
        if seed.shape == () and is_key:
            return _jitted_raw_key(seed)
        if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
            if not is_traced(seed):
                _fitted(int(seed))
            return _integer_key(seed)
        if seed.shape == (2,) and not is_key and seed.dtype == np.uint32:
            return _unpacked(seed)
    raise TypeError(f"seed must be one integer or one JAX key, got {seed!r}")


def _fitted(seed: int) -> AnyArray:
    bits = 64 if jax.config.read("jax_enable_x64") else 32
    if not -(2 ** (bits - 1)) <= seed < min(2**bits, 2**63):
        raise ValueError(f"seed {seed} does not fit in {bits} bits, and would repeat another")
    return np.array(seed, np.int64).astype(f"int{bits}")


# Under an outer jit these return tracers, which tells the engine that it cannot loop in Python.
_jitted_raw_key = jax.jit(to_raw_key)
_jitted_integer_key = jax.jit(lambda seed: to_raw_key(jax.random.key(seed)))


def _unpacked(pair: AnyArray) -> RawKey:
    """A concrete pair compiles nothing."""
    return jax.device_put(tuple(namespace(pair).asarray(pair)))


def _integer_key(seed: AnyArray) -> RawKey:
    settings = jax.config.values
    is_plain = settings["jax_default_prng_impl"] == "threefry2x32"
    if is_traced(seed) or not is_plain or settings["jax_random_seed_offset"]:
        return _jitted_integer_key(seed)
    return _unpacked(np.array(divmod(int(seed) % 256**seed.itemsize, 2**32), np.uint32))


def derived_seed(seed: Any, number: ArrayLike) -> Array:
    """A key for each number, whose runs are independent of the seed's own."""
    return _derived_key(seed_key(seed), number)


@jax.jit
def _derived_key(seed: RawKey, number: Array) -> Array:
    return from_raw_key(run_key(seed, -1, number))  # no instance has this number


def run_key(seed: RawKey, instance: ArrayLike, run: ArrayLike) -> RawKey:
    if all(isinstance(x, np.ndarray) for x in (*seed, instance, run)):  # nothing need compile
        return plain_threefry(seed, tuple(np.asarray(x, np.uint32) for x in (instance, run)))
    return threefry(seed, (_unsigned(instance), _unsigned(run)))


def stream_key(run: RawKey, stream: ArrayLike, position: ArrayLike) -> Array:
    first = run[0] + _unsigned(stream)
    if wide_counts.value:  # each 2³² positions have streams of their own, far from the others'
        position = jnp.asarray(position, np.int64)
        first += _unsigned(position >> 32) * np.uint32(0x9E3779B9)
    return from_raw_key((first, run[1] + _unsigned(position)))


def _unsigned(number: ArrayLike) -> Array:
    return jnp.asarray(number, jnp.int32).astype(jnp.uint32)
