"""What a driver is: a way to repeat a step over many lanes."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT
from jaxbandit.core.lanes import each_lane

Step = Callable[[Any, Any], Any]

# So that vector loops have no remainder.
LANE_GROUP = 16
# The bytes of a lane above which copies of its state cost more than its rounds.
LARGE_STATE = 2**16


class Log(NamedTuple):
    """A part of a lane's state that is written row by row, and is too long to be masked.

    A lane that stands still may write its next row early, so that row must be written again.
    """

    rows: Any

    def written(self, slot: Array, row: Any) -> "Log":
        return Log(jax.tree.map(lambda rows, x: rows.at[slot].set(x, mode="drop"), self.rows, row))


@dataclasses.dataclass(frozen=True)
class Driver:
    # Whether a task writes its records from inside `repeat`, and not between its calls.
    records_inside: bool = dataclasses.field(default=True, kw_only=True)
    # Whether a task may take streaks, which need lanes that take steps of their own sizes.
    streaks: bool = dataclasses.field(default=False, kw_only=True)

    name: ClassVar[str]

    def repeat(
        self, step: Step, state: Any, inputs: Any, rounds: Array, running: Step | None = None
    ) -> Any:
        """Apply `step(state, inputs)` `rounds` times, or while `running`, lane by lane."""
        raise NotImplementedError

    def each(self, function: Callable, *arguments: Any) -> Any:
        """Apply a function once in each lane. It may use anything that JAX has."""
        return each_lane(function, *arguments)

    def refuses(self, error: Exception) -> bool:
        """Whether the error says that this driver cannot compile a step."""
        return False

    def when(self, condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
        """Inside a step: `change(state)` in the lanes where the condition holds."""
        return masked_by(condition, change(state), state)

    def log_rows(self, rows: int) -> int:
        """How many rows to give a log that needs so many."""
        return rows

    def lane_group(self, arms: int) -> int:
        """Each device's share of a piece is a multiple of this."""
        return LANE_GROUP

    def piece_lanes(self, arms: int, lanes_end_together: bool) -> int:
        """The most lanes worth running together on a CPU: their arrays should stay in its cache."""
        return 2**16 // arms

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        """How many of the lanes still running to take at a time, and for how many rounds."""
        raise NotImplementedError


def counting(step: Step, running: Step | None, state: Any, rounds: Array) -> tuple:
    """The step, the test and the state of a loop in which each lane counts its own rounds."""

    def counted(loop: tuple, inputs: Any) -> tuple:
        return loop[0] - 1, step(loop[1], inputs)

    def unfinished(loop: tuple, inputs: Any) -> Array:
        return loop[0] > 0 if running is None else (loop[0] > 0) & running(loop[1], inputs)

    return counted, unfinished, (jnp.full(lanes_of(state), rounds, COUNT), state)


def lanes_of(state: Any) -> int:
    return len(jax.tree.leaves(state)[0])


def lane_bytes(state: Any) -> int:
    """Of one lane, without its logs."""
    parts = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Log))
    return sum(x.size * x.dtype.itemsize // len(x) for x in parts if not isinstance(x, Log))


def masked_by(condition: Array, changed: Any, state: Any) -> Any:
    def chosen(new: Any, old: Any) -> Any:
        return new if isinstance(new, Log) else jnp.where(condition, new, old)

    return jax.tree.map(chosen, changed, state, is_leaf=lambda node: isinstance(node, Log))
