"""The modules that stand in for `paddle`, and what each holds."""

from __future__ import annotations

import contextlib
import importlib.util  # PaddleOCR 2 also counts on Paddle to have imported it
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from .. import _native
from .._tensors import DTYPES
from . import _conversion, _process, _tensor, inference
from ._process import PADDLE_VERSION, Place, has_gpu
from ._stubs import ignored, refused

_ONLY_INFERENCE = "irrun.paddle only runs exported models; use paddle.inference and NumPy, or else Paddle itself"
_COMMIT = f"irrun-{_native.version}"


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no {self.__name__}.{name}: {_ONLY_INFERENCE}")


class _ForTraining(StandIn):
    """Projects import these and derive classes from them, even where they only infer. Each name fails when called."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattr__(name)
        refuse = refused(f"{self.__name__}.{name}", _ONLY_INFERENCE)
        return vars(self).setdefault(name, type(name, (), {"__new__": refuse}))


@contextlib.contextmanager
def _no_grad() -> Iterator[None]:
    yield


def _try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    return importlib.import_module(module_name)


_DEVICES: dict[str, object] = {
    "get_device": _process.get_device,
    "set_device": _process.set_device,
    "is_compiled_with_cuda": has_gpu,
    **{f"is_compiled_with_{kind}": lambda *_: False for kind in ("rocm", "xpu", "npu", "ipu", "cinn", "custom_device")},
}
_INFERENCE = {name: getattr(inference, name) for name in inference.__all__}
_TENSORRT = {name: getattr(_conversion, name) for name in ("Input", "PrecisionMode", "TensorRTConfig", "convert")}

# A parent comes before its children.
_MEMBERS: dict[str, dict[str, object]] = {
    "paddle": {
        "__version__": PADDLE_VERSION,
        "__git_commit__": _COMMIT,
        **_DEVICES,
        "CPUPlace": lambda: Place("cpu"),
        "CUDAPlace": lambda index: Place(f"gpu:{index}"),
        "Tensor": _tensor.Tensor,
        "to_tensor": _tensor.to_tensor,
        "is_tensor": lambda x: isinstance(x, _tensor.Tensor),
        **{dtype.name: dtype for dtype in DTYPES.values() if dtype != np.uint16},
        "seed": _process.seed,
        "set_flags": _process.set_flags,
        "get_flags": _process.get_flags,
        "no_grad": _no_grad,
        **dict.fromkeys(["enable_static", "disable_static", "disable_signal_handler"], ignored),
    },
    "paddle.inference": _INFERENCE,
    "paddle.inference.wrapper": _INFERENCE,
    "paddle.tensorrt": _TENSORRT,
    "paddle.tensorrt.export": _TENSORRT,
    "paddle.device": {**_DEVICES, "get_all_custom_device_type": list, "synchronize": ignored},
    "paddle.device.cuda": {"device_count": _process.gpu_count, "synchronize": ignored, "empty_cache": ignored},
    "paddle.version": {
        "full_version": PADDLE_VERSION,
        **dict(zip(("major", "minor", "patch"), PADDLE_VERSION.split("."), strict=True)),
        "rc": "0",
        "commit": _COMMIT,
        "cuda": lambda: "13.0" if has_gpu() else "False",  # the least that irc needs
        "cudnn": lambda: "9.0.0" if has_gpu() else "False",
        "show": lambda: print(inference.get_version(), end=""),
    },
    "paddle.framework": {"use_pir_api": lambda: True},
    "paddle.distributed": {"get_rank": lambda group=None: 0, "get_world_size": lambda group=None: 1},
    "paddle.utils": {"try_import": _try_import},
}
_FOR_TRAINING = "paddle.io", "paddle.nn", "paddle.nn.functional", "paddle.vision", "paddle.vision.transforms"


def become_paddle(root: ModuleType) -> None:
    """Fills the module, which may be one that is being imported, and enters it and its children in sys.modules."""
    root.__class__ = StandIn
    for name in *_MEMBERS, *_FOR_TRAINING:
        parent, _, child = name.rpartition(".")
        module = sys.modules[name] = (StandIn if name in _MEMBERS else _ForTraining)(name) if parent else root
        spec = module.__spec__ or importlib.util.spec_from_loader(name, None, is_package=True)
        vars(module).update(_MEMBERS.get(name, {}), __spec__=spec, __path__=[])
        if parent:
            setattr(sys.modules[parent], child, module)
