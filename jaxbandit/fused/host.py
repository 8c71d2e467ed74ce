"""Compile a kernel for this CPU, and run it on several threads."""

import ctypes
import math
import os
import platform
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from .access import BLOCK, CACHE_LINE, UNALIGNED, Access, Layout, padded
from .emitter import emit, emit_run
from .graph import Unsupported
from .instructions import SCALAR, Function, Lanes, buffer_parameters, declarations
from .memory import MAX_UNROLLED
from .program import Location, Program

# A step with fewer operations leaves a core waiting, so two vectors run together.
_SMALL_STEP, _SMALL_AVX512_STEP = 4000, 2500

# How long these keep an AVX-512 core's divider, in the time of one other operation.
_ROOT_COST, _DIVISION_COST = 38, 22

# Measured against an operation on one element of a vector: a scalar operation, the start and end
# of a sweep along an array, and an operation on arrays that have outgrown the cache.
_SCALAR_COST, _SWEEP_COST, _UNCACHED_COST = 8, 400, 1.3
_CACHE = 2**20  # bytes

# XLA flushes denormals to zero on its own threads, and a kernel's other threads must do the same.
_X86_KERNEL = """
declare void @llvm.x86.sse.stmxcsr(i8*)
declare void @llvm.x86.sse.ldmxcsr(i8*)

define void @kernel({parameters}) #0 {{
  %mode = alloca i32
  %bytes = bitcast i32* %mode to i8*
  call void @llvm.x86.sse.stmxcsr(i8* %bytes)
  %saved = load i32, i32* %mode
  %flushing = or i32 %saved, 32832
  store i32 %flushing, i32* %mode
  call void @llvm.x86.sse.ldmxcsr(i8* %bytes)
  call void @work({parameters})
  store i32 %saved, i32* %mode
  call void @llvm.x86.sse.ldmxcsr(i8* %bytes)
  ret void
}}
"""
_ARM_KERNEL = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)

define void @kernel({parameters}) #0 {{
  %saved = call i64 @llvm.aarch64.get.fpcr()
  %flushing = or i64 %saved, 16777216
  call void @llvm.aarch64.set.fpcr(i64 %flushing)
  call void @work({parameters})
  call void @llvm.aarch64.set.fpcr(i64 %saved)
  ret void
}}
"""

# The lanes' scalars sit side by side in a tile on the stack. All lanes step together until one
# stops; that one is stored and takes the next run. When no runs are left it copies a lane that is
# still running, so there are no idle lanes to mask, to hang an inner loop or to hold denormals.
# Such twins share their run's buffers. That is safe because each operation reads in all lanes
# before the next one writes, and both write the same.
_SIMD_DRIVER = """
; The next run that is running, or -1. Threads claim blocks of runs from a shared cursor.
define internal i64 @next_run(i64 %runs, i64* %cursor, i64* %following, {buffers}) #0 {{
entry:
  br label %look
look:
  %own = load i64, i64* %following
  %within = urem i64 %own, {lanes}
  %spent = icmp eq i64 %within, 0
  br i1 %spent, label %claim, label %bound
claim:
  %claimed = atomicrmw add i64* %cursor, i64 {lanes} monotonic
  br label %bound
bound:
  %run = phi i64 [%own, %look], [%claimed, %claim]
  %exists = icmp slt i64 %run, %runs
  br i1 %exists, label %test, label %none
test:
  %after = add i64 %run, 1
  store i64 %after, i64* %following
  %running = call i1 @running(i64 %run, {buffers})
  br i1 %running, label %found, label %look
found:
  ret i64 %run
none:
  ret i64 -1
}}

define internal void @work(i64 %runs, i64* %cursor, {buffers}) #0 {{
entry:
  %tile = alloca i8, i64 {tile_bytes}, align 64
  %held = alloca i64, i64 {lanes}
  %following = alloca i64
  store i64 0, i64* %following
  br label %fill
fill:
  %vacant = phi i64 [{every_lane}, %entry], [%still_vacant, %assign], [%stopped, %retire]
  %lane = call i64 @llvm.cttz.i64(i64 %vacant, i1 true)
  %new = call i64 @next_run(i64 %runs, i64* %cursor, i64* %following, {buffers})
  %exhausted = icmp slt i64 %new, 0
  br i1 %exhausted, label %drain, label %assign
drain:
  %busy = xor i64 %vacant, {every_lane}
  %finished = icmp eq i64 %busy, 0
  br i1 %finished, label %end, label %copy
copy:
  %twin = call i64 @llvm.cttz.i64(i64 %busy, i1 true)
  %twin_slot = getelementptr i64, i64* %held, i64 %twin
  %twin_run = load i64, i64* %twin_slot
  call void @store(i8* %tile, i64 %twin, i64 %twin_run, {buffers})
  br label %assign
assign:
  %run = phi i64 [%new, %fill], [%twin_run, %copy]
  %slot = getelementptr i64, i64* %held, i64 %lane
  store i64 %run, i64* %slot
  call void @load(i8* %tile, i64 %lane, i64 %run, {buffers})
  %below = sub i64 %vacant, 1
  %still_vacant = and i64 %vacant, %below
  %full = icmp eq i64 %still_vacant, 0
  br i1 %full, label %advance, label %fill
advance:
  %going = call i64 @advance(i8* %tile, i64* %held, {buffers})
  %stopped = xor i64 %going, {every_lane}
  br label %retire
retire:
  %pending = phi i64 [%stopped, %advance], [%still_pending, %retire]
  %done = call i64 @llvm.cttz.i64(i64 %pending, i1 true)
  %done_slot = getelementptr i64, i64* %held, i64 %done
  %done_run = load i64, i64* %done_slot
  call void @store(i8* %tile, i64 %done, i64 %done_run, {buffers})
  %lower = sub i64 %pending, 1
  %still_pending = and i64 %pending, %lower
  %stored = icmp eq i64 %still_pending, 0
  br i1 %stored, label %fill, label %retire
end:
  ret void
}}
"""

_X86, _ARM = ("x86_64", "amd64"), ("aarch64", "arm64")
_POOL = ThreadPoolExecutor(os.cpu_count(), "fused")
_COMPILING = threading.Lock()


def host_is_tested() -> bool:
    """Whether the project's tests run on this kind of machine."""
    return sys.platform == "linux" and platform.machine().lower() in _X86


@cache  # asking LLVM would wait for any kernel that it is compiling
def host_trouble() -> str | None:
    """Why compiling for this CPU could abort the process, if it could."""
    machine, windows = platform.machine(), sys.platform == "win32"
    if machine.lower() not in (_X86 if windows else _X86 + _ARM) or sys.maxsize < 2**32:
        bits = sys.maxsize.bit_length() + 1
        return f"LLVM may fail to link code for {bits}-bit {sys.platform} on {machine}"
    try:
        llvm.check_jit_execution()
    except OSError:
        return "this system does not let a process execute memory that it has written"
    if windows and not _link_stack_probe():
        return "Windows's stack probe __chkstk, which large kernels call, was not found"
    return None


def _code_model() -> dict[str, str]:
    """LLVM links only ELF objects in memory, which on Windows llvmlite emits for one model only.

    That model crashes with position-independent code.
    """
    if sys.platform == "win32":
        return {"codemodel": "jitdefault", "reloc": "static"}
    return {"codemodel": "small", "reloc": "pic"}


def _link_stack_probe() -> bool:
    """On Windows, a function with over 4 KiB of stack calls `__chkstk`."""
    try:
        probe = ctypes.CDLL("ntdll")["__chkstk"]
    except (OSError, AttributeError):
        return False
    llvm.add_symbol("__chkstk", ctypes.cast(probe, ctypes.c_void_p).value)
    return True


def lanes_for(program: Program, runs: float = math.inf) -> Lanes:
    """For a thread with so many runs."""
    features = llvm.get_host_cpu_features()
    masked = features.get("avx512f", False)
    count = 16 if masked else 8 if features.get("avx2") else 4
    if runs > count and program.operations < (_SMALL_AVX512_STEP if masked else _SMALL_STEP):
        count *= 2
    return Lanes(count, 1 if masked else 32, masked and _waits_for_roots(program))


def _waits_for_roots(program: Program) -> bool:
    """Whether the divider limits a step, and spends over a third of its time on roots."""
    counts = Counter(value.op for value in program.main.live if value.loops and not value.indexed)
    for sweep in program.main.sweeps(hoisted=False):
        for value in sweep.body:
            counts[value.op] += sweep.length
    roots, divisions = _ROOT_COST * counts["sqrt"], _DIVISION_COST * counts["div"]
    return roots + divisions > counts.total() and 2 * roots > divisions


def vectors_along(program: Program, runs: int, threads: int) -> bool:
    """Whether vectors should run along a step's long arrays, and not across runs."""
    sweeps, count = list(program.main.sweeps(hoisted=False)), lanes_for(program).count
    if all(sweep.length <= MAX_UNROLLED for sweep in sweeps):
        return False
    swept = sum(padded(sweep.length) * len(sweep.body) for sweep in sweeps)
    others = max(0, program.operations - sum(len(sweep.body) for sweep in sweeps))
    spills = Layout(program).column_bytes * count > _CACHE
    along = swept + _SCALAR_COST * others + _SWEEP_COST * len(sweeps)
    across = count * (swept * (_UNCACHED_COST if spills else 1) + others)
    return math.ceil(runs / threads) * along < math.ceil(runs / threads / count) * across


class HostKernel:
    """A program's kernel, which compiles in a thread while XLA compiles what is around it."""

    def __init__(self, program: Program, runs: int, threads: int, vectors: bool) -> None:
        if trouble := host_trouble():
            raise Unsupported(f"the fused engine cannot run here: {trouble}")
        self._kernel = _POOL.submit(_kernel_for, program, runs, threads, vectors)
        self._tables = [table.numbers for table in program.tables]

    def scratch_bytes(self, runs: int) -> int:
        """What XLA must provide. Here each thread brings its own."""
        return 0

    def launch(self, context: Any, buffers: Sequence, runs: int, threads: int, test: Any) -> None:
        kernel = self._kernel.result()
        with test(kernel, buffers, _read) if test else nullcontext():
            kernel.launch([*buffers, *self._tables], runs, threads)


def _read(buffer: Any, rows: range | None) -> np.ndarray:
    return np.asarray(buffer) if rows is None else np.asarray(buffer)[rows]


def _kernel_for(program: Program, runs: int, threads: int, vectors: bool) -> "Kernel":
    with _COMPILING:  # so that a second request finds the kernel, and does not make it again
        if not vectors:
            return _kernel(program, SCALAR, True)
        lanes, along = lanes_for(program, runs / threads), vectors_along(program, runs, threads)
        return _kernel(program, replace(lanes, count=BLOCK) if along else lanes, along)


@lru_cache(maxsize=8)
def _kernel(program: Program, lanes: Lanes, one_run: bool) -> "Kernel":
    layout = Layout(program)
    buffers = f"i8* %scratch, {buffer_parameters(program.buffers)}"
    work = (_one_run_at_a_time if one_run else _across_runs)(program, layout, lanes, buffers)
    scratch = layout.column_bytes * (1 if one_run else lanes.count)
    entry = _X86_KERNEL if llvm.get_process_triple().startswith("x86_64") else _ARM_KERNEL
    source = work + entry.format(parameters=f"i64 %runs, i64* %cursor, {buffers}")
    return _compiled(source + "attributes #0 = { nounwind }", program.buffers, scratch)


def _one_run_at_a_time(program: Program, layout: Layout, lanes: Lanes, buffers: str) -> str:
    """Threads claim runs from a shared cursor. The vectors, if any, run along arrays."""
    code = Function(SCALAR)

    def body() -> list[str]:
        code.emit("%run = atomicrmw add i64* %cursor, i64 1 monotonic\n%column = add i64 0, 0")
        exists = code.let("icmp slt i64 %run, %runs")
        with code.if_then(exists):
            emit_run(Access(code, layout, lanes, lanes.count > 1, columns=1))
        return [exists]

    code.repeat([], body)
    work = code.define(f"internal void @work(i64 %runs, i64* %cursor, {buffers})", "ret void")
    return f"{work}\n{declarations([code])}"


def _across_runs(program: Program, layout: Layout, lanes: Lanes, buffers: str) -> str:
    """One SIMD lane for each run: the four functions that `_SIMD_DRIVER` calls, and the driver."""
    tile = _Tile(program, lanes)
    step, bits = _advance(program, layout, tile)
    test, load, store = Function(SCALAR), Function(Lanes(1, 32)), Function(Lanes(1, 32))
    access = partial(Access, layout=layout, lanes=SCALAR, along=False, columns=lanes.count)
    test.emit("%column = add i64 0, 0")
    (running,) = emit(access(test), program.entry, test.load_scalar)
    access(load).move(back=False)
    access(store).move(back=True)
    for location in tile.offsets:
        pointer = tile.scalar(load, location)
        load.store(load.load_scalar(location), pointer)
    for location in program.stores:
        store.store_scalar(location, store.load(tile.scalar(store, location)))
    test.declarations.add("declare i64 @llvm.cttz.i64(i64, i1)")  # for the driver
    copying = f"(i8* %tile, i64 %column, i64 %run, {buffers})"
    sizes = {"lanes": lanes.count, "every_lane": (1 << lanes.count) - 1, "tile_bytes": tile.size}
    parts = [
        step.define(f"internal i64 @advance(i8* %tile, i64* %held, {buffers})", f"ret i64 {bits}"),
        test.define(f"internal i1 @running(i64 %run, {buffers})", f"ret i1 {running}"),
        load.define(f"internal void @load{copying}", "ret void"),
        store.define(f"internal void @store{copying}", "ret void"),
    ]
    driver = _SIMD_DRIVER.format(buffers=buffers, **sizes)
    return "\n".join([*parts, declarations([step, test]), driver])


class _Tile:
    """One vector for each scalar that the loop reads or writes. Its masks have 32 bits."""

    def __init__(self, program: Program, lanes: Lanes) -> None:
        self.lanes, self.size = lanes, 0
        self.offsets: dict[Location, int] = {}
        locations = (load.detail for load in program.main.loads())
        for location in sorted(locations, key=self._bytes, reverse=True):  # so that all are aligned
            self.offsets[location] = self.size
            self.size += lanes.count * self._bytes(location)

    @staticmethod
    def _bytes(location: Location) -> int:
        return 4 if location.dtype == bool else location.dtype.itemsize

    def vector(self, code: Function, location: Location) -> str:
        kind = Lanes(self.lanes.count, 32).type(location.dtype)
        return code.pointer("%tile", self.offsets[location], kind)

    def scalar(self, code: Function, location: Location) -> str:
        within = code.let(f"mul i64 %column, {self._bytes(location)}")
        offset = code.let(f"add i64 {within}, {self.offsets[location]}")
        return code.pointer("%tile", offset, code.lanes.element(location.dtype))


def _advance(program: Program, layout: Layout, tile: _Tile) -> tuple[Function, str]:
    """Step all lanes until one stops. The result has a bit for each lane that still runs."""
    lanes, code = tile.lanes, Function(tile.lanes)
    runs, masks, narrow = lanes.of("i64"), lanes.of("i32"), lanes.mask_bits == 1
    held = code.let(f"bitcast i64* %held to {runs}*")
    code.emit(f"%runs_held = load {runs}, {runs}* {held}, align 8")

    def load(location: Location) -> str:
        vector = code.load(tile.vector(code, location), UNALIGNED)
        if narrow and location.dtype == bool:
            return code.let(f"icmp slt {masks} {vector}, zeroinitializer")
        return vector

    running, *vectors = emit(Access(code, layout, lanes, False, lanes.count), program.main, load)
    for location, vector in zip(program.stores, vectors):
        pointer = tile.vector(code, location)
        if narrow and location.dtype == bool:
            vector = code.let(f"sext {lanes.of('i1')} {vector} to {masks}")
        code.store(vector, pointer, UNALIGNED)
    return code, code.let(f"zext i{lanes.count} {code.lane_bits(running)} to i64")


class Kernel:
    """Machine code."""

    def __init__(self, source: str, buffers: int, scratch: int) -> None:
        self._scratch = scratch  # bytes for each thread
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        cpu = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        machine = target.create_target_machine(*cpu, jit=True, **_code_model())
        module = llvm.parse_assembly(source)
        module.verify()
        # llvmlite's memory manager keeps the constants near the code, as the small model needs.
        self._engine = llvm.create_mcjit_compiler(module, machine, use_lmm=True)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (2 + buffers))
        self._function = signature(self._engine.get_function_address("kernel"))

    def launch(self, buffers: Sequence[Any], runs: int, threads: int) -> None:
        cursor, addresses = ctypes.c_int64(), [np.asarray(b).ctypes.data for b in buffers]

        def work() -> None:
            scratch = np.empty(self._scratch + CACHE_LINE, np.uint8)
            aligned = padded(scratch.ctypes.data, CACHE_LINE)
            self._function(runs, ctypes.byref(cursor), aligned, *addresses)

        helpers = [_POOL.submit(work) for _ in range(min(threads, runs) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():  # one that has not started would find no runs left
                helper.result()


_compiled = cache(Kernel)
