"""The fused engine: the compiler's kernel as a driver."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxbandit.core.arrays import FEW_ARMS
from jaxbandit.core.lanes import separated
from jaxbandit.engine.drivers.base import Driver, Step, counting
from jaxbandit.user_code.traces import code_version


@dataclasses.dataclass(frozen=True)
class FusedDriver(Driver):
    """One compiled loop that keeps a lane's state in registers."""

    target: str
    threads: int = 1
    on_failure: Callable[[Exception], None] | None = None  # with it, kernels take a self-test

    name = "fused"

    def when(self, condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.cond(condition, change, lambda state: state, state)

    def log_rows(self, rows: int) -> int:
        # The compiler would keep a shorter log in registers, which the round needs.
        return max(rows, FEW_ARMS + 1)

    def lane_group(self, arms: int) -> int:
        # The kernel fills its vectors with many arms, where it lacks runs.
        return 1 if arms > FEW_ARMS else super().lane_group(arms)

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return lanes, 1024  # the kernel itself skips the lanes that have stopped

    def repeat(
        self, step: Step, state: Any, inputs: Any, rounds: Array, running: Step | None = None
    ) -> Any:
        from jaxbandit import fused

        counted, unfinished, loop = counting(step, running, state, rounds)
        own, shared, joined = separated(inputs)
        return fused.repeat(
            lambda loop, own, shared: counted(loop, joined(own, shared)),
            lambda loop, own, shared: unfinished(loop, joined(own, shared)),
            loop,
            own,
            shared=shared,
            target=self.target,
            threads=self.threads,
            on_failure=self.on_failure,
        )[1]

    def each(self, function: Callable, *arguments: Any) -> Any:
        from jaxbandit import fused

        own, shared, joined = separated(arguments)
        # On a GPU, XLA gives each element a thread. Users' code stays there too: a costly table is
        # made once for all lanes.
        if self.target == "cpu" and code_version.value is None:
            with contextlib.suppress(fused.Unsupported):  # a library's function, as `observe`
                return fused.each(
                    lambda own, shared: function(*joined(own, shared)),
                    own,
                    shared=shared,
                    threads=self.threads,
                    on_failure=self.on_failure,
                )
        return super().each(function, *arguments)

    def refuses(self, error: Exception) -> bool:
        from jaxbandit import fused

        return isinstance(error, fused.Unsupported)
