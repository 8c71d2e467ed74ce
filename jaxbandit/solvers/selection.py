"""The best few arms, where how many is a traced number."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, FEW_ARMS, total
from jaxbandit.random.streams import scramble


def best_few(scores: Array, among: Array, number: Array, bits: Array) -> Array:
    """The `number` arms of largest score `among` some. The random `bits` break ties."""
    lots = scramble(bits + jnp.arange(len(scores), dtype=jnp.uint32))  # all distinct
    losses = ~_in_order(scores)
    worst = _nth_smallest(losses, among, number)
    safe, tied = among & (losses < worst), among & (losses == worst)
    return safe | (tied & (lots <= _nth_smallest(lots, tied, number - _count(safe))))


def _nth_smallest(keys: Array, among: Array, number: Array) -> Array:
    """Of unsigned keys. Many are searched bit by bit, since a kernel would unroll their sort."""
    top = ~jnp.zeros((), keys.dtype)
    keys = jnp.where(among, keys, top)
    if len(keys) <= FEW_ARMS:
        return jnp.sort(keys)[number - 1]

    def narrow(_: Array, search: tuple) -> tuple:
        bound, bit = search
        return jnp.where(_count(keys <= bound - bit) >= number, bound - bit, bound), bit >> 1

    return jax.lax.fori_loop(0, 8 * keys.dtype.itemsize, narrow, (top, top - (top >> 1)))[0]


def _in_order(values: Array) -> Array:
    """Unsigned integers in the order of these floats."""
    width = 8 * values.dtype.itemsize
    size = jax.lax.bitcast_convert_type(abs(values), f"uint{width}")
    middle = jnp.ones((), size.dtype) << (width - 1)
    return jnp.where(values < 0, middle - size, middle + size)


def _count(flags: Array) -> Array:
    return total(flags.astype(COUNT))
