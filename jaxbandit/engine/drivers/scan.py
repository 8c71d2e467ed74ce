"""The scan engine: XLA loops over a vmapped step."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, FEW_ARMS
from jaxbandit.core.lanes import each_lane, separated
from jaxbandit.engine.drivers.base import (
    LARGE_STATE,
    Driver,
    Step,
    counting,
    lane_bytes,
    lanes_of,
    masked_by,
)
from jaxbandit.engine.drivers.layout import map_last

# The host waits for an accelerator once in this many rounds.
BLOCK_ROUNDS = 32


@dataclasses.dataclass(frozen=True)
class ScanDriver(Driver):
    """An XLA loop over a vmapped step, on a CPU: the reference, which runs anything."""

    records_inside: bool = dataclasses.field(default=False, kw_only=True)

    name = "scan"

    def piece_lanes(self, arms: int, lanes_end_together: bool) -> int:
        if not lanes_end_together:
            return super().piece_lanes(arms, lanes_end_together)
        return (4096 if arms <= FEW_ARMS else 8192) // arms

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return min(lanes, 64 if arms <= FEW_ARMS else 16), 64

    def repeat(
        self, step: Step, state: Any, inputs: Any, rounds: Array, running: Step | None = None
    ) -> Any:
        ones = jnp.full(lanes_of(state), rounds >= 0, jnp.float32)
        own, shared, joined = separated(inputs)
        is_large = lane_bytes(state) > LARGE_STATE
        state, own = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), (state, own))

        def over_lanes(function: Step, state: Any) -> Any:
            return map_last(lambda now, own: function(now, joined(own, shared)), ones, state, own)

        def masked(state: Any, inputs: Any) -> Any:
            if running is None:
                return step(state, inputs)
            if is_large:  # in a branch, the layout masks the writes and not the whole array
                return jax.lax.cond(running(state, inputs), step, lambda x, _: x, state, inputs)
            return masked_by(running(state, inputs), step(state, inputs), state)

        def unfinished(loop: tuple) -> Array:
            done, state = loop
            if running is None:
                return done < rounds
            return (done < rounds) & jnp.any(over_lanes(running, state))

        _, state = jax.lax.while_loop(
            unfinished,
            lambda loop: (loop[0] + 1, over_lanes(masked, loop[1])),
            (jnp.zeros((), COUNT), state),
        )
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), state)


@dataclasses.dataclass(frozen=True)
class BlockDriver(Driver):
    """The XLA loop on an accelerator.

    XLA reads a loop's condition back to the host on every turn, unless it knows the trip count. So
    rounds come in blocks of one length, in which those past the end change nothing.
    """

    name = "scan"

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return min(lanes, 2**16), 4 * BLOCK_ROUNDS

    def repeat(
        self, step: Step, state: Any, inputs: Any, rounds: Array, running: Step | None = None
    ) -> Any:
        counted, unfinished, loop = counting(step, running, state, rounds)

        def masked(loop: tuple, inputs: Any) -> tuple:
            return masked_by(unfinished(loop, inputs), counted(loop, inputs), loop)

        def block(loop: tuple) -> tuple:
            return jax.lax.fori_loop(
                0, BLOCK_ROUNDS, lambda _, x: each_lane(masked, x, inputs), loop
            )

        return jax.lax.while_loop(lambda x: each_lane(unfinished, x, inputs).any(), block, loop)[1]


def scan_driver(device: jax.Device) -> Driver:
    return ScanDriver() if device.platform == "cpu" else BlockDriver()
