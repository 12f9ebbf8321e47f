"""An array on the first GPU that irrun takes by DLPack, made with the driver alone."""

from __future__ import annotations

import ctypes
import functools
import weakref

import numpy as np

DL_CUDA = 2
DL_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
DL_BFLOAT = 4  # which travels as uint16


class DLManagedTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("rest", ctypes.c_uint64 * 4),
    ]


@functools.cache
def driver() -> ctypes.CDLL:
    """With the GPU's context current on the thread that first asks."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxPushCurrent_v2(context):
        raise OSError("the NVIDIA driver gives no context")
    return cuda


def call(function: str, *arguments: object) -> None:
    if status := driver()[function](*arguments):
        raise OSError(f"{function} gives error {status}")


class DeviceArray:
    """Its upload is queued on the default stream."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.address = np.array(array, order="C"), ctypes.c_uint64()
        self.size = ctypes.c_size_t(array.nbytes)
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(max(array.nbytes, 1)))
        weakref.finalize(self, driver().cuMemFree_v2, self.address)
        call("cuMemcpyHtoDAsync_v2", self.address, ctypes.c_void_p(self.array.ctypes.data), self.size, None)
        self.shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        dtype = DL_BFLOAT if array.dtype == np.uint16 else DL_CODES[array.dtype.kind], 8 * array.itemsize, 1, 0
        self.tensor = DLManagedTensor(self.address, (DL_CUDA, 0), array.ndim, dtype, ctypes.addressof(self.shape))
        ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
        # irrun only borrows a capsule, so one serves every run.
        self.capsule = ctypes.pythonapi.PyCapsule_New(ctypes.byref(self.tensor), b"dltensor", None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DL_CUDA, 0

    def __dlpack__(self, *, stream: int, max_version: object = None) -> object:
        if stream == 0:
            raise ValueError("DLPack has no stream 0")
        return self.capsule

    def read(self) -> np.ndarray:
        call("cuMemcpyDtoHAsync_v2", ctypes.c_void_p(self.array.ctypes.data), self.address, self.size, None)
        call("cuStreamSynchronize", None)
        return self.array
