"""A driver repeats a step over many lanes. Here are XLA's loops; the fused one is in kernels.py."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, FEW_ARMS, T
from jaxbandit.core.lanes import each_lane, separated
from jaxbandit.engine.layout import map_last

Step = Callable[[Any, Any], Any]  # of one lane's state and inputs
Test = Step | None  # whether a lane still runs; None if all run to the end

# So that vector loops have no remainder.
LANE_GROUP = 16
# The bytes of a lane above which copies of its state cost more than its rounds.
LARGE_STATE = 2**16
# The host waits for an accelerator once in this many rounds.
BLOCK_ROUNDS = 32


class Log(NamedTuple):
    """A part of a lane's state that is written row by row, and is too long to be masked.

    A lane that stands still may write its next row early, so that row must be written again.
    """

    rows: Any

    def written(self, slot: Array, row: Any) -> "Log":
        return Log(jax.tree.map(lambda rows, x: rows.at[slot].set(x, mode="drop"), self.rows, row))

    def written_in_all(self, slot: Array, row: Any) -> "Log":
        """For all lanes at once, outside any step."""
        update = jax.lax.dynamic_update_index_in_dim
        return Log(jax.tree.map(lambda rows, x: update(rows, x, slot, 1), self.rows, row))


@dataclasses.dataclass(frozen=True)
class Driver:
    name: ClassVar[str]
    least_log_rows: ClassVar[int] = 0
    prefers_one_loop: ClassVar[bool] = True  # in which the records are written too

    def repeat(self, step: Step, state: T, inputs: Any, rounds: Array, running: Test = None) -> T:
        """Apply `step(state, inputs)` `rounds` times, or while `running`, lane by lane."""
        raise NotImplementedError

    def each(self, function: Callable, *arguments: Any) -> Any:
        """Apply a function once in each lane. It may use anything that JAX has."""
        return each_lane(function, *arguments)

    def refusals(self) -> tuple[type[Exception], ...]:
        """The errors which say that this driver cannot compile a step."""
        return ()

    def when(self, condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
        """Inside a step: `change(state)` in the lanes where the condition holds."""
        return masked_by(condition, change(state), state)

    def lane_group(self, arms: int) -> int:
        """Each device's share of a chunk is a multiple of this."""
        return LANE_GROUP

    def chunk_lanes(self, arms: int, lanes_end_together: bool) -> int:
        """The most lanes worth running together on a CPU: their arrays should stay in its cache."""
        return 2**16 // arms

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        """How many of the lanes still running to take at a time, and for how many rounds."""
        raise NotImplementedError


def counting(step: Step, running: Test, state: Any, rounds: Array) -> tuple:
    """The step, the test and the state of a loop in which each lane counts its own rounds."""

    def counted(loop: tuple, inputs: Any) -> tuple:
        return loop[0] - 1, step(loop[1], inputs)

    def unfinished(loop: tuple, inputs: Any) -> Array:
        return loop[0] > 0 if running is None else (loop[0] > 0) & running(loop[1], inputs)

    return counted, unfinished, (jnp.full(len(jax.tree.leaves(state)[0]), rounds, COUNT), state)


def lane_bytes(state: Any) -> int:
    """Of one lane, without its logs."""
    parts = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Log))
    return sum(x.size * x.dtype.itemsize // len(x) for x in parts if not isinstance(x, Log))


def masked_by(condition: Array, changed: Any, state: Any) -> Any:
    def chosen(new: Any, old: Any) -> Any:
        return new if isinstance(new, Log) else jnp.where(condition, new, old)

    return jax.tree.map(chosen, changed, state, is_leaf=lambda node: isinstance(node, Log))


class ScanDriver(Driver):
    """An XLA loop over a vmapped step, on a CPU: the reference, which runs anything."""

    name, prefers_one_loop = "scan", False

    def chunk_lanes(self, arms: int, lanes_end_together: bool) -> int:
        if not lanes_end_together:
            return super().chunk_lanes(arms, lanes_end_together)
        return (4096 if arms <= FEW_ARMS else 8192) // arms

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return min(lanes, 64 if arms <= FEW_ARMS else 16), 64

    def repeat(self, step: Step, state: T, inputs: Any, rounds: Array, running: Test = None) -> T:
        ones = jnp.full(len(jax.tree.leaves(state)[0]), rounds >= 0, jnp.float32)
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
            is_early = loop[0] < rounds
            return is_early if running is None else is_early & over_lanes(running, loop[1]).any()

        _, state = jax.lax.while_loop(
            unfinished, lambda loop: (loop[0] + 1, over_lanes(masked, loop[1])), (COUNT(0), state)
        )
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), state)


class BlockDriver(Driver):
    """The XLA loop on an accelerator.

    XLA reads a loop's condition back to the host on every turn, unless it knows the trip count. So
    rounds come in blocks of one length, in which those past the end change nothing.
    """

    name = "scan"

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return min(lanes, 2**16), 4 * BLOCK_ROUNDS

    def repeat(self, step: Step, state: T, inputs: Any, rounds: Array, running: Test = None) -> T:
        counted, unfinished, loop = counting(step, running, state, rounds)

        def masked(loop: tuple, inputs: Any) -> tuple:
            return masked_by(unfinished(loop, inputs), counted(loop, inputs), loop)

        def block(loop: tuple) -> tuple:
            return jax.lax.fori_loop(
                0, BLOCK_ROUNDS, lambda _, x: each_lane(masked, x, inputs), loop
            )

        return jax.lax.while_loop(lambda x: each_lane(unfinished, x, inputs).any(), block, loop)[1]


def scan_driver(device: Any) -> Driver:
    return ScanDriver() if device.platform == "cpu" else BlockDriver()
