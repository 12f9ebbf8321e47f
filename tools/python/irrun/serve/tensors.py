"""The protocol's tensors as arrays, for both transports.

KServe's own conversions lack BF16, truncate 1.5 to an integer, and turn binary data into a list of Python numbers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._tensors import TensorInfo
from .refusal import Refusal

Arrays = dict[str, np.ndarray]

_DATATYPES = {
    "bool": "BOOL",
    "uint8": "UINT8",
    "int8": "INT8",
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT64",
    "float16": "FP16",
    "uint16": "BF16",  # irrun has no u16, and bf16 travels as it
    "float32": "FP32",
    "float64": "FP64",
}
_VALUE_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


class SentTensor(NamedTuple):
    """An input as the client gave it. Nothing in it has been checked."""

    name: str
    datatype: str
    shape: Sequence[int]
    data: bytes | memoryview | list[Any]


def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPES[dtype.name]


def metadata_of(info: TensorInfo) -> dict[str, Any]:
    shape = [-1 if isinstance(extent, str) else extent for extent in info.shape]
    return {"name": info.name, "datatype": datatype_of(info.dtype), "shape": shape}


def header_of(name: str, array: np.ndarray) -> dict[str, Any]:
    return metadata_of(TensorInfo(name, array.dtype, array.shape))


def values_of(array: np.ndarray) -> list[Any]:
    numbers = (array.astype(np.uint32) << np.uint32(16)).view(np.float32) if array.dtype == np.uint16 else array
    values: list[Any] = numbers.ravel().tolist()
    return values


def _from_bytes(data: bytes | memoryview, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    if len(data) != (size := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"the shape {list(shape)} needs {size} bytes, but {len(data)} were sent")
    if dtype.kind == "b" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise ValueError("a byte of BOOL must be 0 or 1")
    return np.frombuffer(data, dtype)


def _from_values(data: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    if dtype == np.uint16 and data:
        raise ValueError("BF16 must be sent as binary data")
    values = np.array(data, object)
    if values.shape not in (shape, (math.prod(shape),)):
        raise ValueError(f"the shape is {list(shape)}, but the data has {list(values.shape)} values")
    values = values.ravel()
    if wrong := set(map(type, values)) - _VALUE_TYPES[dtype.kind]:
        value = next(value for value in values if type(value) in wrong)
        raise ValueError(f"{value!r:.40} is not a value of {datatype_of(dtype)}")
    try:
        with np.errstate(over="raise"):
            wide = values.astype(np.float64 if dtype.kind == "f" else np.int64)
            array = wide.astype(dtype)
        if dtype.kind == "f" or np.array_equal(array, wide):
            return array
    except (OverflowError, FloatingPointError):
        pass
    raise ValueError(f"a value is out of the range of {datatype_of(dtype)}")


def _array_of(sent: SentTensor, info: TensorInfo) -> np.ndarray:
    wanted = metadata_of(info)
    if sent.datatype != wanted["datatype"]:
        raise ValueError(f"the datatype must be {wanted['datatype']}, not {sent.datatype!r}")
    if len(sent.shape) != len(info.shape) or any(
        given < 0 or extent not in (-1, given) for given, extent in zip(sent.shape, wanted["shape"])
    ):
        raise ValueError(f"the shape {list(sent.shape[:16])} does not fit {wanted['shape']}")
    shape = tuple(sent.shape)
    if isinstance(sent.data, list):
        return _from_values(sent.data, shape, info.dtype).reshape(shape)
    return _from_bytes(sent.data, shape, info.dtype).reshape(shape)


def check_names(role: str, names: Sequence[str], known: Sequence[TensorInfo]) -> None:
    unseen = dict.fromkeys((info.name for info in known), True)
    for name in names:
        if name not in unseen:
            raise Refusal(f"there is no {role} named {name!r:.100}; the model has {list(unseen)}")
        if not unseen[name]:
            raise Refusal(f"{role} {name!r} is named twice")
        unseen[name] = False


def feeds_of(tensors: Sequence[SentTensor], inputs: Sequence[TensorInfo]) -> Arrays:
    check_names("input", [sent.name for sent in tensors], inputs)
    by_name, feeds = {info.name: info for info in inputs}, {}
    for sent in tensors:
        try:
            feeds[sent.name] = _array_of(sent, by_name[sent.name])
        except ValueError as error:
            raise Refusal(f"input {sent.name!r}: {error}") from None
    return feeds
