"""Which key serves which draw.

A run has two words, hashed from the seed, its instance and its number. The key of a draw adds the
stream to the first word and the position to the second. Arm a's rewards are stream a, so its
n-th reward is the same under every policy.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import unmasked
from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.random.bits import Words, key_of, plain_threefry, threefry, words_of

# Raise it with any change that gives a seed other rewards, ties or samples.
STREAM_VERSION = 1

SELECTION, RECOMMENDATION = -1, -2


def seed_words(seed: Any) -> Words:
    """The words of an integer seed s, meaning `jax.random.key(s)`, or of a key."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        return _words_of_number(_fitted(int(seed)))
    if isinstance(seed, jax.Array | np.ndarray | jax.core.Tracer):
        seed = np.asarray(unmasked("seed", seed)) if isinstance(seed, np.ndarray) else seed
        is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
        if seed.shape == () and (is_key or jnp.issubdtype(seed.dtype, jnp.integer)):
            if is_key:
                return _words_of_seed(seed)
            if not is_traced(seed):
                _fitted(int(seed))
            return _words_of_number(seed)
        if seed.shape == (2,) and not is_key and seed.dtype == np.uint32:
            return _words_of_pair(seed)
    raise TypeError(f"seed must be one integer or one JAX key, got {seed!r}")


def _fitted(seed: int) -> Array:
    bits = 64 if jax.config.read("jax_enable_x64") else 32
    if not -(2 ** (bits - 1)) <= seed < min(2**bits, 2**63):
        raise ValueError(f"seed {seed} does not fit in {bits} bits, and would repeat another")
    return np.int64(seed).astype(f"int{bits}")


# Under an outer jit these return tracers, which tells the engine that it cannot loop in Python.
_words_of_seed = jax.jit(words_of)
_words_of_any_number = jax.jit(lambda seed: words_of(jax.random.key(seed)))


def _words_of_pair(pair: Array) -> Words:
    """A concrete pair compiles nothing."""
    return jax.device_put(tuple(namespace(pair).asarray(pair)))


def _words_of_number(seed: Array) -> Words:
    settings = jax.config.values
    is_plain = settings["jax_default_prng_impl"] == "threefry2x32"
    if is_traced(seed) or not is_plain or settings["jax_random_seed_offset"]:
        return _words_of_any_number(seed)
    return _words_of_pair(np.uint32(divmod(int(seed) % 256**seed.itemsize, 2**32)))


def derived_seed(seed: Any, number: Array) -> Array:
    """A key for each number, whose runs are independent of the seed's own."""
    return _derived_key(seed_words(seed), number)


@jax.jit
def _derived_key(seed: Words, number: Array) -> Array:
    return key_of(run_words(seed, -1, number))  # no instance has this place


def run_words(seed: Words, instance: Array, run: Array) -> Words:
    if all(isinstance(x, np.ndarray) for x in (*seed, instance, run)):  # nothing need compile
        return plain_threefry(seed, (instance.astype(np.uint32), run.astype(np.uint32)))
    return threefry(seed, (_word(instance), _word(run)))


def stream_key(run: Words, stream: Array, position: Array) -> Array:
    return key_of((run[0] + _word(stream), run[1] + _word(position)))


def _word(number: Array) -> Array:
    return jnp.asarray(number, jnp.int32).astype(jnp.uint32)
