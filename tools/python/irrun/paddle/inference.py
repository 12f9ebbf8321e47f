"""paddle.inference on irrun."""

from __future__ import annotations

import numpy as np

from .. import _native
from ..errors import DeviceError
from . import _enums
from ._config import Config, InternalUtils
from ._conversion import convert_to_mixed_precision
from ._handles import Tensor
from ._predictor import Predictor, PredictorPool
from ._process import OTHER_DEVICE, PADDLE_VERSION
from ._stubs import refused

__all__ = [
    "Config",
    "DataType",
    "InternalUtils",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]

DataType = _enums.PaddleDType
PlaceType = _enums.PaddlePlace
PrecisionType = _enums.Precision
XpuConfig = refused("XpuConfig", OTHER_DEVICE, DeviceError)


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return np.dtype(_enums.NUMPY_NAMES[dtype]).itemsize


def get_version() -> str:
    return f"version: {PADDLE_VERSION}\ncommit: irrun-{_native.version}\nbranch: HEAD\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """What Paddle gives when it has no TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version
