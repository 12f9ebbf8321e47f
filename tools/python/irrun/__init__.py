"""Compiles PaddlePaddle and ONNX models and runs them, on the CPU or an NVIDIA GPU.

model = irrun.compile("PP-OCRv5_mobile_rec/")
outputs = model.run({"x": batch})
"""

from ._native import version as __version__
from ._tensors import TensorInfo
from .compiler import compile
from .errors import (
    BadFileError,
    BadInputError,
    CancelledError,
    CompileError,
    DeviceError,
    Error,
    OutOfMemoryError,
    TimedOutError,
)
from .model import Context, Model, Options, load

__all__ = [
    "BadFileError",
    "BadInputError",
    "CancelledError",
    "CompileError",
    "Context",
    "DeviceError",
    "Error",
    "Model",
    "Options",
    "OutOfMemoryError",
    "TensorInfo",
    "TimedOutError",
    "__version__",
    "compile",
    "load",
]
