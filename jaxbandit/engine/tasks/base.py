"""What the engine can be asked to do with a piece of a batch."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.engine.drivers.base import Driver
from jaxbandit.engine.drivers.scan import ScanDriver
from jaxbandit.engine.round import Lane, Observation, Run, observation
from jaxbandit.policies.policy import Policy


class Progress(NamedTuple):
    """Each field has one entry for each device."""

    done: Array
    total: Array

    @property
    def finished(self) -> Array:
        return self.done == self.total


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The static half of a job: equal tasks share their compiled code.

    Every array in `lanes`, the state and the results has a leading lane axis. `times` has none.
    """

    observe: Callable[[Observation], Any] | None = None
    variances: bool = False
    driver: Driver = ScanDriver()

    # Lanes that end at different times are best served from one long queue.
    lanes_end_together: ClassVar[bool]

    def __post_init__(self) -> None:
        if self.observe is not None and not callable(self.observe):
            raise TypeError(f"observe must be a function of the run, got {self.observe!r}")

    @property
    def lanes_together(self) -> int:
        """Lanes that `finish` combines, and that must therefore be in one piece."""
        return 1

    def gains_from_streaks(self, policy: Policy, horizon: int) -> bool:
        return False

    def start(self, lanes: Lane, times: Array) -> Any:
        """The state before the first round."""
        raise NotImplementedError

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple[Any, Progress]:
        """Play about `rounds` more rounds. How a job is cut into these calls changes no result."""
        raise NotImplementedError

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        """The results of each lane."""
        raise NotImplementedError

    def observed(self, run: Run, lane: Lane) -> Any:
        if self.observe is None:
            return None
        return jax.tree.map(jnp.asarray, self.observe(observation(run, lane)))


def repeated(row: Any, slots: int) -> Any:
    """One lane's log, with `slots` copies of a row."""
    return jax.tree.map(lambda x: jax.lax.broadcast(x, (slots,)), row)
