"""Compile a kernel to PTX, and launch it through the CUDA driver."""

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from .access import Access, Layout
from .emitter import emit_run
from .instructions import SCALAR, Function, buffer_parameters, declarations
from .program import Program

Handle = ctypes.c_void_p

_WARP = 32  # threads
_SCHEDULERS = 4  # in a multiprocessor; each issues the instructions of one warp at a time
# In one launch. An outer vmap may add any number, which must not trip a display's watchdog.
_MOST_RUNS = 2**18
_MOST_SCRATCH = 2**30  # bytes; with more runs than fit in it, a thread takes several
_OLDEST_CARD = "sm_60"  # the P100. The driver compiles its code for any newer one
_TRIPLE = "nvptx64-nvidia-cuda"
_PROLOGUE = """
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %threads
  %index = add i32 %first, %thread
  %column = zext i32 %index to i64
"""
_EPILOGUE = """
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
attributes #0 = { nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }
"""

# The numbers of cuda.h.
_MULTIPROCESSORS, _THREADS_IN_EACH, _REGISTERS_IN_EACH = 16, 39, 82  # attributes of a device
_REGISTERS_OF_A_THREAD = 4  # an attribute of a function
_USE_SCAN = 'use engine="scan"'
_RESTART = f"the GPU is lost to this process, so start it again, and {_USE_SCAN}"
_ADVICE = {
    2: "free some of the GPU's memory, or lower XLA_PYTHON_CLIENT_MEM_FRACTION",
    209: f"the kernel needs a card of compute capability 6.0 or more, so {_USE_SCAN}",
    221: f"the driver was installed without its PTX compiler: install that, or {_USE_SCAN}",
    222: f"update the driver, or {_USE_SCAN}",
    223: f"unset CUDA_DISABLE_PTX_JIT, or {_USE_SCAN}",
    702: f"a display's watchdog ended the kernel, and {_RESTART} or a card with no display",
    **dict.fromkeys((700, 714, 715, 716, 717, 718, 719), _RESTART),
}


def kernel_for(program: Program) -> "Kernel":
    code, layout = Function(SCALAR), Layout(program)

    def body(run: str) -> list[str]:
        code.emit(f"%run = add i64 {run}, 0")
        emit_run(Access(code, layout, SCALAR, along=False, columns="%columns"))
        following = code.let("add i64 %run, %columns")
        return [code.let(f"icmp slt i64 {following}, %runs"), following]

    code.emit(_PROLOGUE)
    with code.if_then(code.let("icmp slt i64 %column, %columns")):
        code.repeat([("i64", "%column")], body)
    scratch = ", i8* %scratch" if layout.column_bytes else ""
    parameters = f"i64 %runs, i64 %columns, {buffer_parameters(program.buffers)}{scratch}"
    kernel = code.define(f"ptx_kernel void @kernel({parameters})", "ret void")
    source = "\n".join([kernel, declarations([code]), _EPILOGUE])
    return _compiled(source, layout.column_bytes, program.own)


def _block_size(runs: int) -> int:
    """As few threads as give every scheduler of the current device a block."""
    share = -(-runs // (_SCHEDULERS * _attribute(_MULTIPROCESSORS)))
    return share if share <= _WARP else 2 * _WARP


class Capacity(NamedTuple):
    registers: int  # of a thread
    runs: int  # that a card holds at once


class Kernel:
    def __init__(self, source: str, column_bytes: int, own: int) -> None:
        self._column_bytes, self._own = column_bytes, own
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_CARD, "+ptx63")
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
        module.verify()
        self.ptx: str = machine.emit_assembly(module)
        self._functions: dict[int | None, Handle] = {}  # by context, so by device

    def _columns(self, runs: int) -> int:
        fitting = max(1, _MOST_SCRATCH // self._column_bytes) if self._column_bytes else runs
        return min(runs, fitting, _MOST_RUNS)

    def scratch_bytes(self, runs: int) -> int:
        """The size of one more buffer that the kernel needs, after the others."""
        return self._columns(runs) * self._column_bytes

    def capacity(self, ordinal: int) -> Capacity:
        with _primary_context(ordinal) as context:
            function = self._function(context)
            registers = _number("cuFuncGetAttribute", _REGISTERS_OF_A_THREAD, function)
            fitting = _attribute(_REGISTERS_IN_EACH) // registers // _WARP * _WARP
            threads = min(_attribute(_THREADS_IN_EACH), fitting)
            return Capacity(registers, threads * _attribute(_MULTIPROCESSORS))

    def launch(self, context: Any, buffers: Sequence, runs: int, threads: int, test: Any) -> None:
        """Queue the kernel on XLA's stream. Only a test waits for it."""
        stream, owner = Handle(context.stream), Handle()
        _call("cuStreamGetCtx", stream, ctypes.byref(owner))
        with _current(owner):
            function, read = self._function(owner), partial(_read, stream)
            with test((self, owner.value), buffers, read) if test else contextlib.nullcontext():
                self._queue(function, stream, buffers, runs)

    def _function(self, context: Handle) -> Handle:
        if context.value not in self._functions:
            module = _handle("cuModuleLoadData", self.ptx.encode())
            self._functions[context.value] = _handle("cuModuleGetFunction", module, b"kernel")
        return self._functions[context.value]

    def _queue(self, function: Handle, stream: Handle, buffers: Sequence, runs: int) -> None:
        for first in range(0, runs, _MOST_RUNS):
            count = min(runs - first, _MOST_RUNS)
            addresses = (_address(x, first * (i < self._own)) for i, x in enumerate(buffers))
            columns = self._columns(count)
            values = [ctypes.c_uint64(value) for value in (count, columns, *addresses)]
            arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            block = _block_size(columns)
            sizes = -(-columns // block), 1, 1, block, 1, 1
            _call("cuLaunchKernel", function, *sizes, 0, stream, arguments, None)


_compiled = cache(Kernel)


@cache
def library() -> Any:
    """The CUDA driver."""
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        name = ctypes.c_char_p()
        library().cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(
            f"{function} failed with {(name.value or b'CUDA error').decode()} ({status}): "
            + _ADVICE.get(status, _USE_SCAN)
        )


def _handle(function: str, *arguments: Any) -> Handle:
    """Call a function that returns a handle through its first argument."""
    _call(function, ctypes.byref(found := Handle()), *arguments)
    return found


def _number(function: str, *arguments: Any) -> int:
    _call(function, ctypes.byref(found := ctypes.c_int()), *arguments)
    return found.value


def _attribute(which: int) -> int:
    """Of the current context's device."""
    return _number("cuDeviceGetAttribute", which, _number("cuCtxGetDevice"))


@contextlib.contextmanager
def _current(context: Handle) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        library().cuCtxPopCurrent_v2(ctypes.byref(Handle()))  # its error would hide the first


@contextlib.contextmanager
def _primary_context(ordinal: int) -> Iterator[Handle]:
    """The context in which XLA runs on a device, made current."""
    _call("cuInit", 0)
    device = _number("cuDeviceGet", ordinal)
    context = _handle("cuDevicePrimaryCtxRetain", device)
    try:
        with _current(context):
            yield context
    finally:
        library().cuDevicePrimaryCtxRelease_v2(device)


def _address(buffer: Any, row: int = 0) -> int:
    size = math.prod(buffer.shape[1:]) * buffer.dtype.itemsize
    return buffer.__cuda_array_interface__["data"][0] + row * size


def _read(stream: Handle, buffer: Any, rows: range | None) -> np.ndarray:
    """Some rows of a buffer, or all of it, once the stream's work is done."""
    copy = np.empty(buffer.shape if rows is None else (len(rows), *buffer.shape[1:]), buffer.dtype)
    source = ctypes.c_uint64(_address(buffer, 0 if rows is None else rows.start))
    _call("cuStreamSynchronize", stream)
    _call("cuMemcpyDtoH_v2", Handle(copy.ctypes.data), source, ctypes.c_size_t(copy.nbytes))
    return copy
