"""As much of `onnxruntime` as applications use to run a model, so that they run on irrun unmodified.

import irrun.onnx
irrun.onnx.install()
from rapidocr import RapidOCR
"""

from __future__ import annotations

import sys
from typing import NoReturn

from ..errors import BadInputError, CompileError, Error
from .options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_all_providers,
    get_available_providers,
    get_device,
)
from .session import InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
]
__version__ = "1.32.0"  # of the ONNX Runtime that it is checked against, since applications compare this

# Applications reach into ONNX Runtime's inner modules, mostly for its exceptions. This module is all of them.
_INNER_MODULES = "capi", "capi._pybind_state", "capi.onnxruntime_pybind11_state"
_this = capi = _pybind_state = onnxruntime_pybind11_state = sys.modules[__name__]
Fail = RuntimeException = Error
InvalidArgument = BadInputError
InvalidGraph = InvalidProtobuf = NoSuchFile = CompileError


def _accept(*_: object, **__: object) -> None:
    """irrun has no log and no telemetry, and finds CUDA's libraries by itself."""


set_default_logger_severity = set_default_logger_verbosity = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"onnxruntime.{name} is not in irrun.onnx, which only runs models; give InferenceSession.run NumPy arrays, "
        "or tensors that have __dlpack__"
    )


def install() -> None:
    """Makes `import onnxruntime` find this module, even if ONNX Runtime is installed. Call it before that import."""
    if sys.modules.setdefault("onnxruntime", _this) is not _this:
        raise Error("the real onnxruntime has been imported already; call irrun.onnx.install() before that")
    sys.modules.update({f"onnxruntime.{name}": _this for name in _INNER_MODULES})
