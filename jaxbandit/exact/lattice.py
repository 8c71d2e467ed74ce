"""The states of a run on Bernoulli arms, which are each arm's pulls n and successes s.

They are stored in tiles, whose states share their pulls and span a few successes of each arm. The
last arm has the pulls that the others leave, so a tile keeps its place from round to round.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, AnyArray, T, as_float, count_dtype
from jaxbandit.core.platforms import cpu_or_accelerator
from jaxbandit.policies.stats import Spread, Stats, Sum
from jaxbandit.results.text import counted

MOST_ARMS = 10
# In one round, which sets the memory, and in all rounds, which sets the time.
_MOST_STATES, _MOST_WORK = 2**26, 2**34
# Small lattices share this size, and so their compiled code.
_LEAST_STATES = 2**17
# The rounds for which sizes are worked out: more than any that fit, with two arms or more.
_ROUNDS, _ROUNDS_IN_TURN = 2**10, 2**13


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lattice:
    """A row for each tile, and an empty one last. No pull leads to an earlier row."""

    pulls: AnyArray  # [tiles, K], but 0 where they follow from the round
    corners: AnyArray  # [tiles, K]: the fewest successes
    # [tiles, K, 2]: where a pull of an arm leads, and where a success past the tile's edge does
    children: AnyArray
    log_factorials: AnyArray
    # Whether the arms are pulled in turn, so that all pulls follow from the round.
    in_turn: bool = dataclasses.field(metadata={"static": True})

    def tiles(self, t: Array, rows: Array) -> "Tiles":
        pulls, corners = (jnp.take(x, rows, 0, mode="clip").T for x in (self.pulls, self.corners))
        if self.in_turn:
            pulls += jnp.stack(_pulls_in_turn(t, len(pulls)))[:, None]
        else:
            pulls = jnp.concatenate([pulls[:-1], t - pulls.sum(0, COUNT, keepdims=True)])
        steps = np.arange(tile_width(len(pulls)), dtype=COUNT)
        return Tiles(t, rows, pulls, corners[..., None] + steps)


class Tiles(NamedTuple):
    """Some tiles of one round. An array over their states is [tiles, W, ..., W], a W for each arm.

    Where successes exceed pulls there is no state.
    """

    t: Array
    rows: Array
    pulls: Array  # [K, tiles]
    successes: Array  # [K, tiles, W]

    def along(self, values: Array, arm: int) -> Array:
        """[tiles, W] or [tiles, 1], for one arm's successes, as an array over the states."""
        return jnp.expand_dims(values, [1 + x for x in range(len(self.pulls)) if x != arm])

    def stored(self, function: Callable[[], T]) -> T:
        """`function()`, written to memory. On a CPU, XLA would repeat it in each of its uses."""

        def in_a_branch() -> T:
            shapes = jax.eval_shape(function)
            return jax.lax.cond(self.t >= 0, function, lambda: jax.tree.map(jnp.zeros_like, shapes))

        return cpu_or_accelerator(in_a_branch, function)

    def at_states(self, function: Callable[[Stats], Array]) -> Array:
        """The function's own axes come first."""
        arms, count, width = self.successes.shape
        shape = (count, *[width] * arms)
        pulls, successes = (
            jnp.stack([jnp.broadcast_to(self.along(x[arm], arm), shape) for arm in range(arms)])
            for x in (self.pulls[..., None], self.successes)
        )
        return self._at(function, pulls, successes)

    def at_diagonals(self, function: Callable[[Stats], Array]) -> Array:
        """At the W states of a tile that show each arm each of its successes: [..., tiles, W]."""
        pulls = jnp.broadcast_to(self.pulls[..., None], self.successes.shape)
        return self._at(function, pulls, self.successes)

    def _at(self, function: Callable[[Stats], Array], pulls: Array, successes: Array) -> Array:
        flat = [x.reshape(len(x), -1) for x in (pulls, jnp.minimum(successes, pulls))]
        found = jax.vmap(lambda *counts: function(stats_of(self.t, *counts)), 1, -1)(*flat)
        return found.reshape(found.shape[:-1] + pulls.shape[1:])


def stats_of(t: Array, pulls: Array, successes: Array) -> Stats:
    """In 64 bits, since JAX gives the logarithm or the quotient of int32 in float32."""
    t, pulls, successes = (x.astype(count_dtype()) for x in (t, pulls, successes))
    stats = Stats(t, pulls, successes)
    squares, zeros = stats.means * (pulls - successes), as_float(0 * pulls)
    return stats._replace(spread=Spread(Sum(stats.means, zeros), Sum(squares, zeros)))


def unknown_stats(arms: int) -> Stats:
    """Their shapes."""
    counts = np.zeros(arms, COUNT)
    return jax.eval_shape(stats_of, COUNT(0), counts, counts)


def tile_width(arms: int) -> int:
    """Wide tiles vectorise, but overhang the lattice by more with each arm."""
    return 16 if arms <= 2 else 4 if arms == 3 else 2


def checked_lattice(arms: int, rounds: int, in_turn: bool, name: str) -> Lattice:
    """One with room for so many rounds, which the argument `name` asks for."""
    if arms > MOST_ARMS:
        raise ValueError(f"exact results are for at most {MOST_ARMS} arms, got {arms}: simulate")
    states = state_counts(arms, in_turn)
    if rounds >= len(states):
        raise ValueError(
            f"{name}={rounds} has too many states for an exact result: with {counted(arms, 'arm')}"
            f"{' pulled in turn' * in_turn}, the largest {name} is {len(states) - 1}. Past that, "
            "simulate"
        )
    room = max(2 ** (math.ceil(2 * math.log2(states[rounds])) / 2), _LEAST_STATES)
    return _lattice(arms, int(np.searchsorted(states, room, "right")) - 1, in_turn)


@functools.cache
def state_counts(arms: int, in_turn: bool) -> np.ndarray:
    """After each round that is within the limits. A tile's overhang and tables count too."""
    width, t = tile_width(arms), np.arange(1 + (_ROUNDS_IN_TURN if in_turn else _ROUNDS))
    if in_turn:
        tiles = np.prod([n // width + 1.0 for n in _pulls_in_turn(t, arms)], 0)
    else:
        tiles = functools.reduce(np.convolve, [t // width + 1.0] * arms)[t]
    states = tiles * (width**arms + 2 * arms)
    return states[(states <= _MOST_STATES) & (states.cumsum() <= _MOST_WORK)]


def _pulls_in_turn(t: AnyArray | int, arms: int) -> list:
    return [(t + (arms - 1 - arm)) // arms for arm in range(arms)]


@functools.lru_cache(maxsize=4)
def _lattice(arms: int, rounds: int, in_turn: bool) -> Lattice:
    width, table = tile_width(arms), np.zeros((1, 0), COUNT)

    def extended(most: Any) -> np.ndarray:
        """Each row once for each value of a new column, from 0 to its `most`."""
        counts = np.broadcast_to(most + 1, len(table))
        values = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return np.column_stack([np.repeat(table, counts, 0), values.astype(COUNT)])

    # Two columns for each arm: its pulls, and which tile of its successes.
    has_pulls = np.array([not in_turn and arm < arms - 1 for arm in range(arms)])
    for arm, most_in_turn in enumerate(_pulls_in_turn(rounds, arms)):
        table = extended((rounds - table[:, ::2].sum(1)) * has_pulls[arm])
        left = most_in_turn if in_turn else rounds - table[:, ::2].sum(1)
        table = extended((table[:, -1] if has_pulls[arm] else left) // width)

    radices = table.max(0) + np.int64(2)
    strides = radices.prod() // radices.cumprod()
    codes, pull = table @ strides, strides[::2] * has_pulls
    wanted = codes[:, None, None] + np.column_stack([pull, pull + strides[1::2]])
    rows = np.searchsorted(codes, wanted).astype(COUNT)
    children = np.where(codes.take(rows, mode="clip") == wanted, rows, len(codes))
    table = np.pad(table, [(0, 1), (0, 0)])
    children = np.pad(children, [(0, 1), (0, 0), (0, 0)], constant_values=len(codes))
    log_factorials = np.array([math.lgamma(n + 1) for n in range(rounds + 1)])
    return Lattice(table[:, ::2], table[:, 1::2] * width, children, log_factorials, in_turn)
