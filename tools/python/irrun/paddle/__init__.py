"""As much of `paddle` as PaddleX's static runner uses, so that PaddleOCR runs on irrun with no paddlepaddle.

import irrun.paddle
irrun.paddle.install()
from paddleocr import PaddleOCR
"""

from __future__ import annotations

import ctypes
import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from ..compiler import _machines
from ..errors import Error
from . import inference

_PADDLE_VERSION = "3.3.1"  # whose answers irc is checked against


@functools.cache
def _gpu_count() -> int:
    """Zero too where irc cannot compile for them, and then it warns."""
    if not any("cuda" in word for word in _machines()):
        return 0
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _has_gpu() -> bool:
    return _gpu_count() > 0


def _default_device() -> str:
    return "gpu:0" if _has_gpu() else "cpu"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self.__name__}.{name} is not in irrun.paddle, which only runs exported models")


class _NoTensorRT(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        if name in ("Input", "PrecisionMode", "TensorRTConfig", "convert"):
            inference._refuse_tensorrt()
        raise AttributeError(name)


def install() -> None:
    """Makes `import paddle` find this stand-in, even if paddlepaddle is installed. Call it before PaddleX is used."""
    if isinstance(sys.modules.get("paddle"), _StandIn):
        return
    if "paddle" in sys.modules:
        raise Error("the real paddle has been imported already; call irrun.paddle.install() before that")
    queries = {"get_device": _default_device, "is_compiled_with_cuda": _has_gpu, "is_compiled_with_rocm": lambda: False}
    modules: dict[str, dict[str, object]] = {
        "paddle": {"__version__": _PADDLE_VERSION, **queries},
        "paddle.device": dict(queries),
        "paddle.device.cuda": {"device_count": _gpu_count},
        "paddle.inference": {name: getattr(inference, name) for name in inference.__all__},
        "paddle.tensorrt": {},
        "paddle.tensorrt.export": {},
    }
    for name, members in modules.items():
        module = sys.modules[name] = (_NoTensorRT if "tensorrt" in name else _StandIn)(name)
        vars(module).update(members, __spec__=ModuleSpec(name, None, is_package=True), __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
