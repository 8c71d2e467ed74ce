"""The GPU target without a GPU: its PTX, and its calls to a mock of the driver."""

import ctypes
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from fused_cases import CASES, Case, maths
from fused_harness import as_loop, one_lane, pairs

from jaxbandit import fused
from jaxbandit.core.platforms import enable_x64
from jaxbandit.fused import cuda
from jaxbandit.fused.program import lower

SHORT = "booleans", "float64", "int8", "uint64", "control", "samplers", "matrices"
LONG = "long indexing", "long control", "long 64-bit"
ASSEMBLED = {name: CASES[name] for name in SHORT + LONG} | {"maths": Case(maths, pairs("f4"))}


def ptx_of(function, *arguments):
    step, running, state, inputs = as_loop(function, *arguments)
    return fused.ptx(step, running, one_lane(state), inputs)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("name", ASSEMBLED)
def test_ptxas_assembles_the_kernel(name, tmp_path):
    case, source = ASSEMBLED[name], tmp_path / "kernel.ptx"
    with enable_x64(case.x64):
        source.write_text(ptx_of(case.function, *case.arguments))
    command = ["ptxas", "-arch=sm_75", "-O1", source, "-o", tmp_path / "kernel.cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_ptx_stands_alone_and_rounds_every_operation():
    text = ptx_of(maths, *pairs("f4"))
    assert ".target sm_60" in text and ".entry kernel" in text
    assert not re.search(r"\.extern|\bcall\b|\.approx|\.local", text)
    # ptxas may fuse a product and a sum that name no rounding.
    assert not re.search(r"\b(add|sub|mul|div|sqrt)(\.ftz)?\.f(32|64)", text)
    assert "fma.rn.ftz.f32" in text


class Driver:
    """Records the calls, which reach it through C function pointers as they would the driver."""

    def __init__(self, failing=None):
        self.calls, self.contexts, self.launches, self.failing = [], [], [], failing

    def __getattr__(self, name):
        pointer, out = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
        number = ctypes.POINTER(ctypes.c_int)
        types = {
            "cuGetErrorName": [ctypes.c_int, ctypes.POINTER(ctypes.c_char_p)],
            "cuStreamGetCtx": [pointer, out],
            "cuCtxPushCurrent_v2": [pointer],
            "cuCtxPopCurrent_v2": [out],
            "cuCtxGetDevice": [number],
            "cuDeviceGetAttribute": [number, ctypes.c_int, ctypes.c_int],
            "cuModuleLoadData": [out, ctypes.c_char_p],
            "cuModuleGetFunction": [out, pointer, ctypes.c_char_p],
            "cuLaunchKernel": [pointer, *[ctypes.c_uint] * 7, pointer, out, pointer],
        }[name]
        return ctypes.CFUNCTYPE(ctypes.c_int, *types)(lambda *a: self.answer(name, *a))

    def answer(self, name, *arguments):
        self.calls.append(name)
        if name == self.failing:
            return 218
        match name, *arguments:
            case "cuStreamGetCtx", stream, out:
                out[0] = stream + 1
            case "cuCtxPushCurrent_v2", context:
                self.contexts.append(context)
            case "cuCtxPopCurrent_v2", out:
                out[0] = self.contexts.pop()
            case "cuCtxGetDevice", out:
                out[0] = 5
            case "cuDeviceGetAttribute", out, 16, 5:
                out[0] = 40  # the multiprocessors of a T4
            case "cuModuleLoadData", out, text:
                out[0], self.text = self.contexts[-1] + 1, text.decode()
            case "cuModuleGetFunction", out, module, b"kernel":
                out[0] = module + 1
            case "cuLaunchKernel", function, *sizes, stream, values, None:
                count = self.text.count(".param .u64")
                passed = [ctypes.c_uint64.from_address(values[i]).value for i in range(count)]
                self.launches.append((function, sizes, stream, passed))
        return 0


def launch(monkeypatch, driver, streams, runs=130):
    monkeypatch.setattr(cuda, "library", lambda: driver)
    monkeypatch.setattr(cuda, "_compiled", cuda.Kernel)
    scalar = one_lane(np.ones(1, "i4"))
    kernel = cuda.kernel_for(
        lower(lambda x, _: x + 1, lambda x, end: x < end, scalar, scalar, None, "cuda")
    )
    buffers = [
        SimpleNamespace(
            __cuda_array_interface__={"data": (2**40 + i, False)},
            shape=(runs,),
            dtype=np.dtype("i4"),
        )
        for i in (0, 8)
    ]
    for stream in streams:
        kernel.launch(SimpleNamespace(stream=stream), buffers, runs=runs, threads=1, test=None)
    return kernel


def test_a_module_is_loaded_once_on_each_device(monkeypatch):
    driver, streams = Driver(), [2**41, 2**42, 2**41]
    assert launch(monkeypatch, driver, streams).ptx == driver.text
    assert driver.calls.count("cuModuleLoadData") == 2
    assert driver.launches == [
        (stream + 3, [130, 1, 1, 1, 1, 1, 0], stream, [130, 130, 2**40, 2**40 + 8])
        for stream in streams
    ]
    assert not driver.contexts


@pytest.mark.parametrize(
    ("runs", "blocks", "threads"), [(1, 1, 1), (1000, 143, 7), (4096, 158, 26), (2**18, 4096, 64)]
)
def test_runs_spread_over_the_whole_card(monkeypatch, runs, blocks, threads):
    driver = Driver()
    launch(monkeypatch, driver, [2**41], runs)
    assert driver.launches[0][1] == [blocks, 1, 1, threads, 1, 1, 0]


def test_very_many_runs_take_several_launches(monkeypatch):
    driver, most = Driver(), 2**18
    launch(monkeypatch, driver, [2**41], most + 5)
    second = 2**40 + 4 * most
    assert [passed for *_, passed in driver.launches] == [
        [most, most, 2**40, 2**40 + 8],
        [5, 5, second, second + 8],
    ]


@pytest.mark.parametrize("failing", ["cuStreamGetCtx", "cuModuleLoadData", "cuLaunchKernel"])
def test_a_driver_error_is_raised_and_the_context_restored(monkeypatch, failing):
    driver = Driver(failing)
    with pytest.raises(RuntimeError, match=f"{failing} failed with CUDA error \\(218\\)"):
        launch(monkeypatch, driver, [2**41])
    assert not driver.contexts
