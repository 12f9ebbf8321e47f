"""Turns what a caller gives into capsules that the extension can read, copying only where the layout demands it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .errors import BadInputError

# In the order of irc_dtype, which starts at 1. bf16 travels as uint16, as in Paddle.
_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "uint16", "float32", "float64")
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(name) for code, name in enumerate(_NAMES, 1)}

_DL_CPU, _DL_CUDA, _DL_CUDA_MANAGED = 1, 2, 13
DEFAULT_STREAM = 1  # CU_STREAM_LEGACY, which DLPack numbers alike


class TensorInfo(NamedTuple):
    """An input or output. An open extent is text: "x.3" for axis 3 of input x, or an expression of such."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (_DL_CUDA, _DL_CUDA_MANAGED)


def _dlpack_capsule(value: Any, stream: int) -> object:
    options = {"stream": stream} if is_on_gpu(value) else {}
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1
        return value.__dlpack__(**options)


def _from_numbers(value: Any, info: TensorInfo) -> np.ndarray:
    """Python's numbers have no dtype of their own, so they take the input's, unless that would change them."""
    given = np.asarray(value)
    with np.errstate(invalid="ignore"):
        array = given.astype(info.dtype) if given.dtype.kind in "biuf" and info.dtype != np.uint16 else given
    return array if info.dtype.kind == "f" or np.array_equal(array, given) else given


def lend_input(value: Any, info: TensorInfo, stream: int) -> object:
    if isinstance(value, np.ndarray):
        array = value
    elif type(value) in (list, tuple, bool, int, float):
        array = _from_numbers(value, info)
    elif not hasattr(value, "__dlpack__"):
        array = np.asarray(value)
    elif value.__dlpack_device__()[0] != _DL_CPU:
        return _dlpack_capsule(value, stream)
    else:
        try:
            array = np.from_dlpack(value)  # which can then be made dense
        except (BufferError, RuntimeError):  # NumPy has no bf16
            return _dlpack_capsule(value, stream)
    if array.dtype != info.dtype:
        if array.dtype.name == "bfloat16" and info.dtype == np.uint16:
            array = array.view(np.uint16)
        elif array.dtype.newbyteorder() != info.dtype:
            raise BadInputError(f"input '{info.name}' must be {info.dtype}, but was given {array.dtype}")
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        array = np.array(array, info.dtype, order="C")
    return array.__array_struct__


def lend_output(value: Any, info: TensorInfo, stream: int) -> object:
    if not isinstance(value, np.ndarray):
        if not hasattr(value, "__dlpack__"):
            raise BadInputError(f"the memory for output '{info.name}' must be a NumPy array or have __dlpack__")
        return _dlpack_capsule(value, stream)
    if not (value.flags.c_contiguous and value.flags.writeable and value.dtype.isnative):
        raise BadInputError(f"the memory for output '{info.name}' must be dense, row-major and writable")
    return value.__array_struct__


def array_in(owner: object, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray:
    """An array in memory that lasts as long as `owner` does."""
    interface = {"version": 3, "data": (address, False), "typestr": f"u{dtype.itemsize}", "shape": shape}
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface)).view(dtype)
