"""Choosing an arm at random: among tied ones, or by weights."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import unmasked
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    as_float,
    entries,
    largest,
    pairwise,
    smallest,
    some,
)
from jaxbandit.core.platforms import in_kernel
from jaxbandit.random.bits import random_words, scramble, tie_bits

# Ties among more arms are broken another way. Seeds depend on this limit, so it must never change.
_MOST_ARMS_WITH_ONE_LOT = 32
# Two numbers of this many bits have an exact product in float32.
_HALF_PRECISION = 12


def argmax(scores: Array, key: Array, *, draw: int = 0) -> Array:
    """The arm of largest score, with ties broken uniformly at random.

    A NaN score gives an arm out of range, which clears the run's `valid`. Each `draw` number
    breaks ties afresh from the same key.
    """
    scores = jnp.asarray(unmasked("scores", scores))
    arms, tied, bits = len(scores), scores == largest(scores), tie_bits(key, draw)
    if arms > _MOST_ARMS_WITH_ONE_LOT:
        lots = scramble(bits + jnp.arange(arms, dtype=jnp.uint32)) | 1
        lots = jnp.where(tied, lots, 0)
        # Two plain reductions vectorise, where `jnp.argmax` does not.
        winner = smallest(jnp.where(lots == largest(lots), jnp.arange(arms, dtype=COUNT), arms))
        return jnp.where(some(scores != scores), arms, winner)
    ties_so_far = _running_sums(tied.astype(COUNT))
    lot = ((bits >> 8).astype(COUNT) * ties_so_far[-1]) >> 24
    return _count_passed(ties_so_far, lot)


def draw_arm(weights: Array, key: Array) -> Array:
    """An arm drawn in proportion to its weight; out of range if one is negative or NaN.

    The running sums and the point drawn among them each have a second part, for what rounding
    drops from the first. Otherwise a small weight would vanish after a large one.
    """
    arms, word = len(weights), random_words(key)[0]
    if arms > FEW_ARMS:
        bounds = _long_running_sums(weights)
        dropped = _long_running_sums(weights - jnp.diff(bounds, prepend=0))
        point, rest = _point_below(bounds[-1], dropped[-1], word)
        reached = ((bounds[:-1] - point) + dropped[:-1] <= rest) & (weights[1:] > 0)
        arm = largest(jnp.where(reached, jnp.arange(1, arms, dtype=COUNT), 0))
    else:
        chain = _running_sums(weights)
        steps = zip(entries(weights), chain, [0, *chain])
        drops = list(itertools.accumulate(w - (after - before) for w, after, before in steps))
        point, rest = _point_below(chain[-1], drops[-1], word)
        beyond = [(bound - point) + drop for bound, drop in zip(chain[:-1], drops)]
        bounds, arm = chain, _count_passed(beyond, rest) if beyond else jnp.zeros((), COUNT)
    is_sound = (smallest(weights) >= 0) & (bounds[-1] > 0) & (bounds[-1] < jnp.inf)
    return jnp.where(is_sound, arm, arms)


def _point_below(whole: Array, dropped: Array, word: Array) -> tuple[Array, Array]:
    """(whole + dropped) × the word's uniform number, as an exact product and a small rest."""
    bits = jax.lax.bitcast_convert_type(whole, f"int{8 * whole.dtype.itemsize}")
    leading = jax.lax.bitcast_convert_type(bits & -(2**_HALF_PRECISION), whole.dtype)
    fine_bits = 32 - _HALF_PRECISION
    coarse = as_float((word >> fine_bits).astype(COUNT)) * 2.0**-_HALF_PRECISION
    # Below the middle of the word's interval, so that rounding cannot carry the last past the end.
    fine = (as_float((word & (2**fine_bits - 1)).astype(COUNT)) + 0.25) * 2.0**-32
    return coarse * leading, coarse * ((whole - leading) + dropped) + fine * (whole + dropped)


def _running_sums(values: Array) -> list[Array]:
    return list(itertools.accumulate(entries(values)))


def _long_running_sums(values: Array) -> Array:
    """Under XLA on a CPU, two scans are faster than one `jnp.cumsum`."""
    return jnp.cumsum(values) if in_kernel.value else jax.lax.associative_scan(jnp.add, values)


def _count_passed(bounds: list[Array], point: Array) -> Array:
    return pairwise(jnp.add, [(bound <= point).astype(COUNT) for bound in bounds])
