"""`auto` trusts a kernel on hardware that CI does not cover only while it passes its self-test."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxbandit.engine import machine
from jaxbandit.engine.drivers.fused import FusedDriver

T = TypeVar("T")

_failures: list[str] = []  # after the first, `auto` takes no kernel in this process


def note_failure(error: Exception) -> None:
    _failures.append(str(error) or repr(error))


def reason_to_distrust(device: jax.Device) -> str | None:
    """Why `auto` should not take the fused engine on this device. It warns once of each."""
    reason = obstacle_on(device)
    if reason is None and _failures:
        reason = f"the fused engine failed on {device.device_kind} ({_failures[0]})"
    if reason is None:
        from jaxbandit import fused

        reason = fused.host_trouble()  # a GPU's self-test needs the CPU's kernel too
    if reason is not None and machine.kernel_target(device) is not None:
        _warn_once(reason)
    return reason


def obstacle_on(device: jax.Device) -> str | None:
    """Why no kernel can be made for this device."""
    if machine.kernel_target(device) is None:
        return f"the fused engine has no target for a {device.device_kind}"
    try:
        from jaxbandit import fused  # noqa: F401
    except (ImportError, OSError) as error:  # it needs llvmlite, and an experimental part of JAX
        return f"the fused engine cannot be imported ({error})"
    return None


def cautious_driver(target: str, **options: Any) -> FusedDriver:
    """The driver for `auto`."""
    from jaxbandit import fused

    is_covered = target == "cpu" and fused.host_is_tested()
    return FusedDriver(target, on_failure=None if is_covered else note_failure, **options)


def again_if_a_kernel_fails(job: Callable[[], T]) -> T:
    """The job must choose its engine afresh. Its runs follow from its seed, so none is lost."""
    failures = len(_failures)
    try:
        return job()
    except Exception as error:  # XLA wraps a kernel's error in one of its own
        if "KeyboardInterrupt" in str(error):  # Ctrl-C, while XLA launched it from this thread
            raise KeyboardInterrupt from None
        if len(_failures) == failures:
            raise
        return job()


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"jaxbandit uses its slower scan engine, because {reason}. Please report this, with the "
        "output of `jaxbandit check`",
        RuntimeWarning,
        stacklevel=2,
    )
