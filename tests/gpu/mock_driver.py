"""A stand-in for the CUDA driver, with its C signatures, that executes PTX on the CPU."""

import contextlib
import ctypes
import itertools
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pytest
from gpu.ptx_to_c import C_COMPILER, build

from jaxbandit.engine import machine
from jaxbandit.fused import cuda

SUCCESS, INVALID_VALUE, INVALID_DEVICE, INVALID_CONTEXT = 0, 1, 101, 201
INVALID_HANDLE, NOT_FOUND, UNKNOWN = 400, 500, 999

DEVICE = 1  # not the first, which code might assume
# A T4's multiprocessors, and the threads and the registers in each.
ATTRIBUTES = {16: 40, 39: 1024, 82: 65536}
REGISTERS = 128  # of every kernel
NAMES = {
    2: b"CUDA_ERROR_OUT_OF_MEMORY",
    222: b"CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    700: b"CUDA_ERROR_ILLEGAL_ADDRESS",
    702: b"CUDA_ERROR_LAUNCH_TIMEOUT",
    999: b"CUDA_ERROR_UNKNOWN",
}

# As in cuda.h. Each returns a status.
SIGNATURES = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuStreamSynchronize": [c_void_p],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
    "cuStreamGetCtx": [c_void_p, POINTER(c_void_p)],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
}

# Handles need more than 32 bits, so one that is passed as a C int is lost.
_handles = itertools.count(2**46, 16)


class Launch(NamedTuple):
    ptx: str
    blocks: int
    threads: int  # in a block


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.buffers, self.is_queued = [], [], False


class DeviceArray(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__


class Driver:
    def __init__(self, failing, status, corrupt):
        self.failing, self.status, self.corrupt = failing, status, corrupt
        self.retained = 0
        self.calls, self.launches = [], []
        self.errors = []  # of the mock itself, which cannot be raised through C
        self.stream, self.context = next(_handles), next(_handles)
        self._modules, self._functions, self._thread = {}, {}, _Thread()
        # Like a real library's, these functions do not tell ctypes the types of their arguments.
        self.library = SimpleNamespace(
            **{
                name: ctypes.cast(self._export(name), ctypes.CFUNCTYPE(c_int))
                for name in SIGNATURES
            }
        )

    def _export(self, name):
        def call(*arguments):
            self.calls.append(name)
            try:
                return self.status if name == self.failing else getattr(self, name)(*arguments)
            except Exception as error:
                self.errors.append(error)
                return UNKNOWN

        return ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])(call)

    def allocate(self, buffers):
        """XLA's CPU buffers as the only memory that this thread's next kernel may touch."""
        self._thread.buffers = [np.asarray(buffer).view(DeviceArray) for buffer in buffers]
        self._thread.is_queued = True
        return self._thread.buffers

    def cuInit(self, flags):
        return INVALID_VALUE if flags else SUCCESS

    def cuGetErrorName(self, status, name):
        name[0] = NAMES.get(status)
        return SUCCESS if status in NAMES else INVALID_VALUE

    def cuDeviceGet(self, device, ordinal):
        device[0] = DEVICE
        return SUCCESS if ordinal == 0 else INVALID_DEVICE

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0], self.retained = self.context, self.retained + 1
        return SUCCESS if device == DEVICE else INVALID_DEVICE

    def cuDevicePrimaryCtxRelease_v2(self, device):
        self.retained -= 1
        return SUCCESS

    def cuStreamSynchronize(self, stream):
        self._thread.is_queued = False
        return SUCCESS if stream == self.stream else INVALID_HANDLE

    def cuMemcpyDtoH_v2(self, target, source, size):
        assert not self._thread.is_queued, "the copy does not wait for XLA's stream"
        if not self._thread.contexts:
            return INVALID_CONTEXT
        if not any(0 <= source - x.ctypes.data <= x.nbytes - size for x in self._thread.buffers):
            return INVALID_VALUE
        ctypes.memmove(target, source, size)
        return SUCCESS

    def cuFuncGetAttribute(self, value, attribute, function):
        value[0] = {4: REGISTERS}[attribute]
        return SUCCESS if function in self._functions else INVALID_HANDLE

    def cuStreamGetCtx(self, stream, context):
        context[0] = self.context
        return SUCCESS if stream == self.stream else INVALID_HANDLE

    def cuCtxPushCurrent_v2(self, context):
        if context != self.context:
            return INVALID_CONTEXT
        self._thread.contexts.append(context)
        return SUCCESS

    def cuCtxPopCurrent_v2(self, context):
        if not self._thread.contexts:
            return INVALID_CONTEXT
        context[0] = self._thread.contexts.pop()
        return SUCCESS

    def cuCtxGetDevice(self, device):
        device[0] = DEVICE
        return SUCCESS if self._thread.contexts else INVALID_CONTEXT

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = ATTRIBUTES[attribute]
        return SUCCESS if device == DEVICE else INVALID_DEVICE

    def cuModuleLoadData(self, module, image):
        if not self._thread.contexts:
            return INVALID_CONTEXT
        module[0] = next(_handles)
        ptx = image.decode()
        self._modules[module[0]] = ptx, *build(_corrupted(ptx) if self.corrupt(ptx) else ptx)
        return SUCCESS

    def cuModuleGetFunction(self, function, module, name):
        if module not in self._modules:
            return INVALID_HANDLE
        ptx, entry, launch = self._modules[module]
        if name.decode() != entry:
            return NOT_FOUND
        function[0] = next(_handles)
        self._functions[function[0]] = ptx, launch
        return SUCCESS

    def cuLaunchKernel(self, function, *arguments):
        blocks, grid_y, grid_z, threads, block_y, block_z, _, stream, parameters, extra = arguments
        if not self._thread.contexts:
            return INVALID_CONTEXT
        if function not in self._functions or stream != self.stream:
            return INVALID_HANDLE
        if not (0 < blocks < 2**31 and 0 < threads <= 1024) or extra:
            return INVALID_VALUE
        assert (grid_y, grid_z, block_y, block_z) == (1, 1, 1, 1), "the mock has one dimension"
        ptx, launch = self._functions[function]
        self.launches.append(Launch(ptx, blocks, threads))
        self._thread.is_queued = True
        spans = np.uint64([*((x.ctypes.data, x.nbytes) for x in self._thread.buffers), (0, 0)])
        return launch(c_void_p(parameters), spans.ctypes, blocks, threads)


def _corrupted(ptx):
    """Rotations go the wrong way, so the random numbers are wrong and the runs look right."""
    assert "shf.l." in ptx, "this kernel has nothing to corrupt"
    return ptx.replace("shf.l.", "shf.r.")


@contextlib.contextmanager
def mock_gpu(*, failing=None, status=UNKNOWN, corrupt=False):
    """Within this, the fused engine takes its GPU target, through the `Driver` that it gives.

    `failing` names a driver function that always returns `status`. With `corrupt`, kernels succeed
    and give other runs than they should: all of them, or those for whose PTX it is true. Wait for
    results before leaving.
    """
    if not C_COMPILER or jax.default_backend() != "cpu":
        pytest.skip("the mock GPU needs a C compiler, and JAX on the CPU")
    assert failing is None or failing in SIGNATURES, failing
    corrupts = corrupt if callable(corrupt) else lambda ptx: corrupt
    driver, launch = Driver(failing, status, corrupts), cuda.Kernel.launch

    def launch_on_the_mock(kernel, context, buffers, *rest):
        launch(kernel, SimpleNamespace(stream=driver.stream), driver.allocate(buffers), *rest)

    try:
        with (
            mock.patch.object(cuda, "library", lambda: driver.library),
            mock.patch.object(cuda.Kernel, "launch", launch_on_the_mock),
            mock.patch.object(machine, "kernel_target", lambda device: "cuda"),
        ):
            yield driver
    finally:
        if driver.errors:
            raise driver.errors[0]
