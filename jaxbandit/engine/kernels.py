"""The fused engine: the compiler's kernel as a driver, and the fallback to `scan` if it fails.

On hardware that CI does not cover, `auto` has each kernel take a self-test. After one failure the
job is run again under `scan`, as are all later jobs of the process.
"""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxbandit.core.arrays import FEW_ARMS, P, T
from jaxbandit.core.lanes import separated
from jaxbandit.engine import machine
from jaxbandit.engine.drivers import Driver, Step, Test, counting
from jaxbandit.user_code.digests import code_version

_failures: list[str] = []  # the errors of kernels in this process


@dataclasses.dataclass(frozen=True)
class FusedDriver(Driver):
    """One compiled loop that keeps a lane's state in registers."""

    target: str
    threads: int = 1
    on_failure: Callable[[Exception], None] | None = None  # with it, kernels take a self-test

    name = "fused"
    least_log_rows = FEW_ARMS + 1  # a shorter log would take registers, which the round needs

    @classmethod
    def on(cls, device: Any, *, threads: int, self_test: bool) -> "FusedDriver":
        """A self-test is needed only on hardware that CI does not cover."""
        target = str(machine.kernel_target(device))
        self_test = self_test and not (target == "cpu" and _compiler().host_is_tested())
        return cls(target, threads, _note_failure if self_test else None)

    def when(self, condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.cond(condition, change, lambda state: state, state)

    def lane_group(self, arms: int) -> int:
        # The kernel fills its vectors with many arms, where it lacks runs.
        return 1 if arms > FEW_ARMS else super().lane_group(arms)

    def tiling(self, lanes: int, arms: int) -> tuple[int, int]:
        return lanes, 1024  # the kernel itself skips the lanes that have stopped

    def repeat(self, step: Step, state: T, inputs: Any, rounds: Array, running: Test = None) -> T:
        counted, unfinished, loop = counting(step, running, state, rounds)
        own, shared, joined = separated(inputs)

        return _compiler().repeat(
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
        # On a GPU, XLA gives each element a thread. Users' code stays there too: a costly table is
        # made once for all lanes.
        if self.target == "cpu" and code_version.value is None:
            own, shared, joined = separated(arguments)
            options = {"shared": shared, "threads": self.threads, "on_failure": self.on_failure}
            with contextlib.suppress(*self.refusals()):  # a library's function, as `observe`
                return _compiler().each(lambda *x: function(*joined(*x)), own, **options)
        return super().each(function, *arguments)

    def refusals(self) -> tuple[type[Exception], ...]:
        return (_compiler().Unsupported,)

    def capacity(self, jaxpr: Any, device: Any) -> Any:
        """How many runs of a job's first kernel a GPU holds at once."""
        try:
            return next(_compiler().kernels_in(jaxpr)).capacity(device.local_hardware_id)
        except Exception as error:
            _note_failure(error)
            raise


def _compiler() -> Any:
    """Imported at its first use, since it needs llvmlite and an experimental part of JAX."""
    from jaxbandit import fused

    return fused


def obstacle_on(device: Any) -> str | None:
    """Why no kernel can be made for this device."""
    if machine.kernel_target(device) is None:
        return f"the fused engine has no target for a {device.device_kind}"
    try:
        _compiler()
    except (ImportError, OSError) as error:
        return f"the fused engine cannot be imported ({error})"
    return None


def reason_to_distrust(device: Any) -> str | None:
    """Why `auto` should not take the fused engine on this device. It warns once of each."""
    reason = obstacle_on(device)
    if reason is None and _failures:
        reason = f"the fused engine failed on {device.device_kind} ({_failures[0]})"
    reason = reason or _compiler().host_trouble()  # a GPU's self-test needs the CPU's kernel too
    if reason is not None and machine.kernel_target(device) is not None:
        _warn_once(reason)
    return reason


def _note_failure(error: Exception) -> None:
    _failures.append(str(error) or repr(error))


def again_if_a_kernel_fails(job: Callable[P, T]) -> Callable[P, T]:
    """The job must choose its engine afresh. Its runs follow from its seed, so none is lost."""

    @functools.wraps(job)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        failures = len(_failures)
        try:
            return job(*args, **kwargs)
        except Exception as error:  # XLA wraps a kernel's error in one of its own
            if "KeyboardInterrupt" in str(error):  # Ctrl-C, while XLA launched it from this thread
                raise KeyboardInterrupt from None
            if len(_failures) == failures:
                raise
            return job(*args, **kwargs)

    return call


@functools.cache
def _warn_once(reason: str) -> None:
    message = f"jaxbandit uses its slower scan engine, because {reason}. Please report this, with "
    warnings.warn(message + "the output of `jaxbandit check`", RuntimeWarning, stacklevel=2)
