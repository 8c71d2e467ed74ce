"""Scores that a run's totals do not give, from a second pass over the same runs.

The first pass gave each run's outcome, and the streams give its rounds again. Reverse mode adds the
rounds' terms up across the runs as it goes, so it keeps nothing for each round, and no parameters
for each run or instance. That sum crosses lanes, which a driver's step cannot do.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.lanes import separated
from jaxbandit.engine import machine
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.drivers import LANE_GROUP
from jaxbandit.engine.round import Lane
from jaxbandit.engine.scores import baseline_group
from jaxbandit.gradients.fields import fields_of
from jaxbandit.gradients.linear import linear_map
from jaxbandit.gradients.second_pass import Moves, Outcomes, SecondPass
from jaxbandit.user_code.compiled import jit

# Lanes times arms in a piece. On a CPU, a network's activations should stay in the cache.
_PIECE_ON_CPU, _PIECE_ELSEWHERE = 2**10, 2**18


class _Layout(NamedTuple):
    shape: tuple[int, ...]  # [*batch, runs], with the runs padded to whole groups
    size: int  # of a piece
    group: int
    is_causal: bool
    on_cpu: bool


def replayed_change(
    batch_of: Callable[[int], Batch], outcomes: Outcomes, moves: Moves, is_causal: bool
) -> Array:
    """[*batch]: the mean outcome's change. The outcomes broadcast to [*batch, runs]."""
    runs = outcomes.value.shape[-1]
    group = 1 if runs == 1 else baseline_group(runs)
    batch = batch_of(runs + -runs % group)
    if batch.lanes == math.prod(batch.given[0].batch_shape) and not batch.options.common_noise:
        group = LANE_GROUP  # of single runs, whose neighbours are independent too
    on_cpu = machine.devices()[0].platform == "cpu"
    pieces = math.ceil(batch.lanes * batch.arms / (_PIECE_ON_CPU if on_cpu else _PIECE_ELSEWHERE))
    size = math.ceil(batch.lanes / (pieces * LANE_GROUP)) * LANE_GROUP
    layout = _Layout((*batch.shape, batch.runs), size, group, is_causal, on_cpu)
    return _change(batch.chunk(0, batch.lanes + -batch.lanes % size), outcomes, moves, layout)


@functools.partial(jit, static_argnames="layout")
def _change(lanes: Lane, outcomes: Outcomes, moves: Moves, layout: _Layout) -> Array:
    fields, (*batch, runs), length = fields_of(lanes[:2]), outcomes.value.shape, len(lanes.horizon)

    def in_pieces(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(length // layout.size, layout.size, *x.shape[1:]), 1, -1)

    def spread(x: Array, own: tuple[int, ...] = ()) -> Array:
        """From [*batch, runs, *own] to [pieces, *own, size], with 0 in the padding."""
        x, rest = jnp.broadcast_to(x, (*batch, runs, *own)), [(0, 0)] * len(own)
        x = jnp.pad(x, [(0, 0)] * len(batch) + [(0, layout.shape[-1] - runs), *rest])
        x = x.reshape(-1, *own)
        return in_pieces(jnp.pad(x, [(0, length - len(x)), *rest]))

    def for_each_run(move: Array, own: tuple[int, ...]) -> Array:
        return spread(jnp.expand_dims(jnp.broadcast_to(move, (*batch, *own)), len(batch)), own)

    shared = {p: move for p, move in moves.items() if fields[p].is_shared}
    own = {p: for_each_run(x, fields[p].own_shape) for p, x in moves.items() if p not in shared}
    lanes_own, lanes_shared, joined = separated(lanes)
    pieces = [*map(in_pieces, lanes_own)], jax.tree.map(spread, outcomes)

    def second_pass(piece: tuple) -> SecondPass:
        lanes = joined(piece[0], lanes_shared)
        return SecondPass(lanes, piece[1], layout.group, layout.is_causal, layout.on_cpu)

    def forward(moves: tuple[Moves, Moves]) -> Array:
        return jax.lax.map(lambda x: second_pass(x[0]).changes(moves[0] | x[1]), (pieces, moves[1]))

    def transpose(weights: Array) -> tuple[Moves, Moves]:
        def add_piece(total: Moves, row: tuple) -> tuple[Moves, Moves]:
            found = second_pass(row[0]).slopes(list(moves), row[1])
            return {p: total[p] + found[p] for p in shared}, {p: found[p] for p in own}

        zeros = {p: jnp.zeros_like(fields[p].value) for p in shared}
        return jax.lax.scan(add_piece, zeros, (pieces, in_pieces(weights)))

    changes = linear_map(forward, transpose, (shared, own), length)
    return changes[: math.prod(layout.shape)].reshape(layout.shape).sum(axis=-1) / runs
