"""Choosing an arm at random: among tied ones, or by weights."""

import contextlib
import dataclasses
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
from jaxbandit.core.arrays import COUNT, FEW_ARMS, as_float, entries, largest, pairwise, smallest
from jaxbandit.core.platforms import in_kernel, inner_jaxprs
from jaxbandit.random.streams import random_bits, scramble, to_raw_key

# Ties among more arms are broken another way. Seeds depend on this limit, so it must never change.
_MOST_ARMS_RANKED = 32
# Up to here the ways to break a tie are few, and their weights are whole numbers in float32.
_MOST_ARMS_LISTED = 16
_DRAWS_LISTED = 3  # the built-ins use no others
# Two numbers of this many bits have an exact product in float32.
_HALF_PRECISION = 12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _TieBreak:
    """Takes a key's place in `argmax`. Any other use of it fails."""

    point: Array  # in (0, 1): how far along the tied arms the winner lies
    draw: int = dataclasses.field(metadata={"static": True})
    arms: int = dataclasses.field(metadata={"static": True})


def argmax(scores: ArrayLike, key: Array, *, draw: int = 0) -> Array:
    """The arm of largest score, with ties broken uniformly at random.

    `scores` is [K]. A NaN among them gives an arm out of range, which clears the run's `valid`.
    `key` needs no split: each `draw` number breaks ties afresh, independently of the samplers.

    >>> keys = jax.random.split(jax.random.key(0), 50)
    >>> np.unique(jax.jit(jax.vmap(lambda key: jb.argmax([0.7, 0.2, 0.7], key)))(keys)).tolist()
    [0, 2]
    """
    scores = jnp.asarray(unmasked("scores", scores))
    arms, tied = len(scores), scores == largest(scores)
    if isinstance(key, _TieBreak) and key.draw == draw and arms <= key.arms:
        counts = _running_sums(tied.astype(COUNT))
        return _count_passed(counts, key.point * counts[-1])
    bits = tie_bits(key, draw)
    if arms > _MOST_ARMS_RANKED:
        priorities = jnp.where(tied, scramble(bits + jnp.arange(arms, dtype=jnp.uint32)) | 1, 0)
        # Two plain reductions vectorise, where `jnp.argmax` does not.
        is_first = priorities == largest(priorities)
        winner = smallest(jnp.where(is_first, jnp.arange(arms, dtype=COUNT), arms))
        return jnp.where(arrays.some(scores != scores), arms, winner)
    ties_so_far = _running_sums(tied.astype(COUNT))
    rank = ((bits >> 8).astype(COUNT) * ties_so_far[-1]) >> 24
    return _count_passed(ties_so_far, rank)


def mean_over_ties(function: Callable[[Any], Array], arms: int) -> Array | None:
    """The exact mean of `function(key)`, if its key only breaks ties, under one `draw` number."""
    if arms > _MOST_ARMS_LISTED:
        return None
    # Between two fractions whose denominators are at most `arms`, every tie ends alike.
    whole = math.lcm(*range(1, arms + 1))
    ends = np.unique([whole * i // n for n in range(1, arms + 1) for i in range(n + 1)])
    points = as_float((ends[1:] + ends[:-1]) / (2 * whole))
    for draw in range(_DRAWS_LISTED):
        with contextlib.suppress(Exception):  # whatever a sampler makes of something that is no key
            found = jax.vmap(function)(_TieBreak(points, draw, arms))
            return (as_float(np.diff(ends))[:, None] * found).sum(0) / whole
    return None


def tie_bits(key: Array, draw: int = 0) -> Array:
    """32 bits at an eighth of Threefry's cost, for the tie that every round may have to break."""
    return _offset_tie_bits(key, _tie_offset(draw))


def _tie_offset(draw: int) -> np.uint32:
    return np.uint32(draw * 0x9E3779B9 % 2**32)


@jax.jit  # so that `_used_offsets` can find it in a jaxpr, by its name
def _offset_tie_bits(key: Array, offset: Array) -> Array:
    first, second = to_raw_key(key)
    return scramble(scramble(second) ^ (first + offset))


def with_unused_draw(function: Callable[[Any], Any], key: Array) -> tuple[Any, int]:
    """`function(key)`, and the first `draw` number with which it breaks no tie from this very key.

    The jaxpr shows it even where a jitted helper, traced long ago, breaks the tie.
    """
    if isinstance(key, _TieBreak):  # which has no second draw, so a function that needs one fails
        return function(dataclasses.replace(key, draw=-1)), 0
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
