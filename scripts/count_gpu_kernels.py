"""Compile both engines for an NVIDIA T4 on a machine that has none, and count what a round costs.

It needs JAX's CUDA plugin and ptxas, but no driver. docs/performance.md has the command.
"""

import importlib.util
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.extend.backend import get_compile_options
from jaxlib.xla_client import DeviceList

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.drivers import BLOCK_ROUNDS, BlockDriver, Driver
from jaxbandit.engine.kernels import FusedDriver
from jaxbandit.engine.plan import compiled_task
from jaxbandit.engine.tasks import RegretTask, StoppingTask
from jaxbandit.fused import cuda

T4 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 1024
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 64512 shared_memory_per_core: 65536
  core_count: 40 fpus_per_core: 64 clock_rate_ghz: 1.59
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 320000000000 l2_cache_size: 4194304 device_memory_size: 15000000000
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 7 minor: 5 }
}
platform_name: "CUDA" device_description_str: "T4"
dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 }
"""
RUNS, HORIZON = 4096, 10_000
TEN_ARMS = [0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3
JOBS = {
    "KL-UCB": jb.KLUCB,
    "UCB": jb.UCB,
    "Thompson": jb.Thompson,
    "Track-and-Stop": jb.TrackAndStop,
}

_INSTRUCTION = re.compile(r" = .*? (fusion|copy|custom-call|while|conditional)\((.*)")


class Program:
    """The computations of a compiled module, each a list of (operation, attributes)."""

    def __init__(self, text: str) -> None:
        found = re.findall(r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S)
        self._parts = {
            "entry" if is_entry else name: _INSTRUCTION.findall(body)
            for is_entry, name, body in found
        }

    def loops(self, part: str = "entry") -> Iterator[tuple[str, int | None]]:
        """The body and the trip count of each loop, outer ones first."""
        for body, trips in self._own_loops(part):
            yield body, trips
            yield from self.loops(body)

    def count(self, part: str, *operations: str) -> int:
        """In one pass. A loop of unknown length counts once."""
        own = sum(operation in operations for operation, _ in self._parts[part])
        inner = self._own_loops(part)
        return own + sum((trips or 1) * self.count(body, *operations) for body, trips in inner)

    def waits(self, part: str) -> int:
        """The places at which the host reads a condition back."""
        return sum(trips is None for _, trips in self.loops(part)) + self.count(part, "conditional")

    def _own_loops(self, part: str) -> Iterator[tuple[str, int | None]]:
        for operation, attributes in self._parts[part]:
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                yield re.findall(r"body=%?([\w.-]+)", attributes)[0], known and int(known[1])


def compiled(card: Any, policy: Any, driver: Driver) -> Program:
    identifies = isinstance(policy, jb.Strategy)
    batch = Batch(
        jb.Bernoulli([0.5, 0.45, 0.43, 0.4] if identifies else TEN_ARMS),
        policy,
        Options(runs=RUNS),
        horizon=HORIZON,
        risks=np.float32([[0.1]]) if identifies else None,
    )
    times = np.arange(100, HORIZON + 1, 100, dtype=np.int32)
    task = (StoppingTask if identifies else RegretTask)(driver=driver)
    start, advance, _ = compiled_task(task, (card,))
    shapes = (*jax.eval_shape(start, batch.chunk(0, RUNS), times), times, np.int32(0))
    place = jax.sharding.SingleDeviceSharding(card)
    placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), shapes)
    return Program(optimised(card, advance.trace(*placed).lower().compiler_ir("stablehlo")))


def optimised(card: Any, module: Any) -> str:
    """From XLA's dump, since JAX 0.7.2 cannot give the text of a program for an absent card."""
    with tempfile.TemporaryDirectory() as folder:
        options = get_compile_options(1, 1)
        options.executable_build_options.debug_options.xla_dump_to = folder
        # Through the client, since `compile()` would also try to load the kernel's callback.
        try:
            card.client.compile(module, DeviceList((card,)), options)
        except TypeError:  # JAX 0.7.2 takes only a module's text
            card.client.compile(str(module).encode(), DeviceList((card,)), options)
        (dump,) = Path(folder).glob("*gpu_after_optimizations.txt")
        return dump.read_text()


def scan_counts(card: Any, policy: Any) -> str:
    program = compiled(card, policy, BlockDriver())
    body = next(body for body, trips in program.loops() if trips == BLOCK_ROUNDS)
    return (
        f"{program.count(body, 'fusion', 'custom-call')} kernels, {program.count(body, 'copy')} "
        f"copies and {program.waits(body)} host waits a round; 1 wait in {BLOCK_ROUNDS} rounds"
    )


def fused_counts(card: Any, policy: Any, ptxas: Path) -> str:
    kernels, driver = [], FusedDriver("cuda")
    launch = mock.patch.object(cuda, "_compiled", lambda *source: kept(cuda.Kernel(*source)))

    def kept(kernel: cuda.Kernel) -> cuda.Kernel:
        kernels.append(kernel)
        return kernel

    with launch:
        program = compiled(card, policy, driver)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(kernels[-1].ptx)
        command = [ptxas, "-v", "-arch=sm_75", "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    registers, spills = (
        re.findall(rf"(\d+) {words}", report.stderr)[0] for words in ("registers", "bytes spill")
    )
    return (
        f"{program.count('entry', 'custom-call')} kernels and {program.waits('entry')} loops that "
        f"wait, for a chunk; the last has {registers} registers, and spills {spills} bytes"
    )


def main() -> None:
    found = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvcc")
    if not found or not found.submodule_search_locations:
        raise SystemExit("install JAX's CUDA plugin and ptxas first, as docs/performance.md says")
    tools = Path(next(iter(found.submodule_search_locations)))
    jax.config.update("jax_platforms", "cpu")  # the plugin compiles, but opens no device
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # nor needs CUDA's libraries
    os.environ["XLA_FLAGS"] = (
        f"--xla_gpu_cuda_data_dir={tools} --xla_gpu_autotune_level=0 "
        "--xla_gpu_enable_cub_radix_sort=false"
    )
    jax.devices()
    card = topologies.get_topology_desc(platform="cuda", target_config=T4, topology="1x1x1")
    print(f"JAX {jax.__version__}, a T4, {RUNS:,} runs")
    for name, policy in JOBS.items():
        print(f"{name:<15} scan   {scan_counts(card.devices[0], policy())}", flush=True)
        print(f"{'':<15} fused  {fused_counts(card.devices[0], policy(), tools / 'bin/ptxas')}")


if __name__ == "__main__":
    main()
