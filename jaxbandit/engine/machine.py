"""What this machine offers: devices, cores and memory."""

import contextlib
import functools
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from jaxbandit.core.arrays import float_dtype

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller. Version 2 of control groups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}

# Fewer lanes than a large card holds at once take no less time.
_LAUNCH_ARM_ROUNDS, LANES_AT_ONCE = 2**30, 2**16


def devices() -> tuple:
    """All local devices, unless the user has chosen one with `jax.default_device`."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None:
        _warn_of_unseen_gpu()
        return tuple(jax.local_devices())
    return (jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen,)


def kernel_target(device: Any) -> str | None:
    """What the fused engine compiles for on this device, if anything."""
    if device.platform == "gpu":  # AMD's cards are of that platform too
        return "cuda" if "cuda" in device.client.platform_version.lower() else None
    return "cpu" if device.platform == "cpu" else None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores(devices: tuple) -> int:
    return cores() if devices[0].platform == "cpu" and len(devices) == 1 else 1


@functools.cache
def host_bytes() -> int:
    """The machine's memory, or the share of it that Docker or Slurm allows this process."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                    file = _GROUPS / controller / folder / _LIMIT_FILES[controller]
                    limits.append(int(file.read_text()))
    return min(limits)


def free_bytes(device: Any) -> int:
    """A power of two on an accelerator, so that the size of a job's chunks seldom changes."""
    stats = device.memory_stats() or {}
    if "bytes_limit" not in stats:
        return host_bytes()
    return 1 << max(stats["bytes_limit"] - stats.get("bytes_in_use", 0), 1).bit_length() - 1


def rounds_in_a_launch(device: Any, lanes: int, arms: int) -> int:
    """Where launches cannot be timed: few enough for a display's watchdog, on a small card."""
    if kernel_target(device) != "cuda":
        return 2**20
    work = _LAUNCH_ARM_ROUNDS // (8 if float_dtype() == np.float64 else 1)
    return max(work // (arms * max(lanes, LANES_AT_ONCE)), 1)


def require_memory(needed: int, what: str) -> None:
    # Results are assembled on the host, then copied into JAX arrays.
    limit = host_bytes() // 3
    if needed > limit:
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB, too large for memory (the limit is a third "
            f"of what this process may use, {limit / 1e9:.1f} GB): use fewer runs, instances or "
            "recorded rounds, or no trace"
        )


def unseen_gpu() -> str | None:
    """What to say if JAX is on the CPU, unasked, beside a GPU."""
    on_cpu_unasked = jax.default_backend() == "cpu" and not jax.config.values["jax_platforms"]
    if not (on_cpu_unasked and any(Path("/dev").glob("nvidia[0-9]*"))):
        return None
    return (
        "this machine has an NVIDIA GPU that JAX does not see, so jaxbandit runs on the CPU: "
        f'pip install "jax[cuda12]=={jax.__version__}", or set JAX_PLATFORMS=cpu to choose the CPU'
    )


@functools.cache
def _warn_of_unseen_gpu() -> None:
    if message := unseen_gpu():
        warnings.warn(message, stacklevel=2)
