"""Ways to share a number of rounds among the arms. Each gives whole pulls, whose total is exact."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import (
    COUNT,
    as_float,
    count_dtype,
    every,
    first_best,
    largest,
    one_hot,
    smallest,
    total,
)
from jaxbandit.identification.fixed_budget import best_few
from jaxbandit.random.choice import tie_bits
from jaxbandit.random.samplers import multinomial

# The largest float64 that int64 holds.
_MOST_PULLS = 2.0**63 - 2**10


def tied_for_first(scores: Array) -> Array:
    """No arm, if a score is NaN."""
    is_number = scores == scores
    if jnp.issubdtype(scores.dtype, jnp.floating):
        # XLA never copies a division. Two copies of a score could round apart, and then none leads.
        scores = scores / is_number
    return (scores == largest(scores)) & every(is_number)


def in_turn(first: Array, rounds: Array, arms: int) -> Array:
    """Each arm's pulls in so many rounds, of which the arm `first` has the first."""
    places = (jnp.arange(arms, dtype=COUNT) - first) % arms
    return rounds // arms + (places < rounds % arms)


def turn_after(first: Array, rounds: Array, arms: int) -> Array:
    return (first + (rounds % arms).astype(COUNT)) % arms


def at_random(weights: Array, rounds: Array, key: Array) -> Array:
    """Each round's arm is drawn by these weights. No pulls, where `draw_arm` would give no arm."""
    weights = as_float(weights)
    whole, is_possible = total(weights), weights > 0
    is_valid = (smallest(weights) >= 0) & (whole > 0) & (whole < jnp.inf)
    return jax.lax.cond(
        is_valid & (total(is_possible.astype(COUNT)) > 1),
        lambda: multinomial(key, rounds, weights / whole),
        lambda: jnp.where(is_valid & is_possible, rounds, 0),
    )


def lowest_first(
    counts: Array,
    rounds: Array,
    key: Array,
    targets: Array | float = 0.0,
    among: Array | bool = True,
) -> Array:
    """Each round goes to the arm `among` some whose count is furthest below its target.

    So they fill up to one level, as water would. Ties are broken at random.
    """
    targets = jnp.broadcast_to(as_float(targets), counts.shape)
    wholes, most = jnp.floor(targets), jnp.iinfo(rounds.dtype).max
    heights = counts - as_pulls(wholes)
    lowest = smallest(jnp.where(among, heights, most))
    heights = jnp.where(among, jnp.minimum(heights, lowest + rounds) - lowest, rounds)

    def reached(level: Array) -> Array:
        return jnp.maximum(total((heights <= level).astype(rounds.dtype)), 1)

    def rise(loop: tuple) -> tuple:
        """To the next arm, or as far as the rounds that are left go."""
        level, left = loop
        following = smallest(jnp.where(heights > level, heights, most))
        step = jnp.minimum(following - level, jax.lax.div(left, reached(level)))
        return level + step, left - step * reached(level)

    level, left = jax.lax.while_loop(lambda x: x[1] >= reached(x[0]), rise, (0 * rounds, rounds))
    last = best_few(targets - wholes, heights <= level, left.astype(COUNT), tie_bits(key))
    return jnp.maximum(level - heights, 0) + (last & (left > 0))


def as_pulls(whole: Array) -> Array:
    return jnp.clip(whole, -_MOST_PULLS, _MOST_PULLS).astype(count_dtype())


def for_each(sizes: Array, state: Array, change: Callable[[Array, Array, Array], Array]) -> Array:
    """Apply `change(state, place, size)` at each positive size. There is often just one."""

    def visit(loop: tuple) -> tuple:
        sizes, state = loop
        place = first_best(sizes)
        return jnp.where(one_hot(place, len(sizes)), 0, sizes), change(state, place, largest(sizes))

    return jax.lax.while_loop(lambda loop: largest(loop[0]) > 0, visit, (sizes, state))[1]
