"""paddle.inference on irrun: Config, create_predictor and the handles of tensors."""

from __future__ import annotations

import enum
import os
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .. import _native
from .._tensors import TensorInfo
from ..compiler import _files_of, compile
from ..errors import BadInputError, CompileError, DeviceError
from ..model import Context, Model

__all__ = ["Config", "DataType", "PrecisionType", "Predictor", "Tensor", "create_predictor"]


class PrecisionType(enum.Enum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class DataType(enum.Enum):
    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "uint16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"


def _refuse_tensorrt(*_: object, **__: object) -> NoReturn:
    raise DeviceError("irrun has no TensorRT, and generates its own GPU code; leave use_tensorrt off")


def _keep_precision() -> None:
    warnings.warn(
        "irrun computes in the model's own dtypes, not in the lower precision that is asked for", stacklevel=3
    )


class Config:
    """Takes a program and its weights, or a folder that holds both."""

    def __init__(self, program: str | os.PathLike[str], params: str | os.PathLike[str] | None = None) -> None:
        self._program, self._params = program, params
        self._device = "cpu"
        self._threads: int | None = None

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        if precision_mode != PrecisionType.Float32:
            _keep_precision()
        self._device = f"cuda:{device_id}"

    def disable_gpu(self) -> None:
        self._device = "cpu"

    def use_gpu(self) -> bool:
        return self._device != "cpu"

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """PaddleOCR asks for ten on any machine, and more threads than cores only slow a run."""
        self._threads = max(1, min(threads, _native.usable_cores()))

    def enable_mkldnn_bfloat16(self) -> None:
        _keep_precision()

    def _refuse_device(self, *_: object, **__: object) -> NoReturn:
        raise DeviceError("irrun runs on the CPU and on NVIDIA GPUs only")

    def _accept(self, *_: object, **__: object) -> None:
        """These tune Paddle's own engine, and change no answer."""

    enable_tensorrt_engine = _refuse_tensorrt
    enable_custom_device = enable_xpu = _refuse_device
    enable_mkldnn = disable_mkldnn = set_mkldnn_cache_capacity = enable_onednn = disable_onednn = _accept
    enable_new_ir = enable_new_executor = enable_cinn = switch_ir_optim = set_optimization_level = delete_pass = _accept
    enable_memory_optim = set_optim_cache_dir = disable_glog_info = exp_disable_mixed_precision_ops = _accept
    switch_use_feed_fetch_ops = _accept


class _Values(threading.local):
    """Each thread has its own, so that threads can share a predictor and its handles."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}


class Tensor:
    """The handle of an input or an output. It may be taken before the first run."""

    def __init__(self, info: TensorInfo, values: _Values) -> None:
        self._info, self._values = info, values

    def reshape(self, shape: Sequence[int]) -> None:
        """copy_from_cpu sets the shape, as it does in Paddle."""

    def copy_from_cpu(self, data: np.ndarray) -> None:
        self._values.arrays[self._info.name] = np.array(data, order="C")

    def copy_to_cpu(self) -> np.ndarray:
        if self._info.name not in self._values.arrays:
            raise BadInputError(f"'{self._info.name}' has no value in this thread; run the predictor first")
        return self._values.arrays[self._info.name].copy()

    def shape(self) -> list[int]:
        if self._info.name in self._values.arrays:
            return list(self._values.arrays[self._info.name].shape)
        return [extent if isinstance(extent, int) else -1 for extent in self._info.shape]

    def type(self) -> DataType:
        return DataType(self._info.dtype.name)


class Predictor:
    def __init__(self, config: Config) -> None:
        self._options: dict[str, Any] = {
            "source": Path(config._program).absolute(),
            "params": Path(config._params).absolute() if config._params else None,
            "target": "cuda" if config.use_gpu() else "cpu",
            "device": config._device,
            "threads": config._threads,
        }
        self._versions = self._versions_of_files()
        self._model = compile(**self._options)
        self._runner: Model | Context = self._model.context() if self._model.has_state else self._model
        self._inputs, self._outputs = _Values(), _Values()
        self._shapes: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def _versions_of_files(self) -> list[tuple[int, int, int]]:
        files = filter(None, [*_files_of(self._options["source"]), self._options["params"]])
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, filter(os.path.exists, files))]

    def get_input_names(self) -> list[str]:
        return [info.name for info in self._model.inputs]

    def get_output_names(self) -> list[str]:
        return [info.name for info in self._model.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        return Tensor(self._model.inputs[self._model._input_index[name]], self._inputs)

    def get_output_handle(self, name: str) -> Tensor:
        return Tensor(self._model.outputs[self._model._output_index[name]], self._outputs)

    def _runner_for(self, feeds: dict[str, np.ndarray]) -> Model | Context:
        """Paddle lets a feed differ from the declared extents, so those that do are opened, by compiling again."""
        with self._lock:
            opened = {}
            for name, _, declared in self._model.inputs:
                fed = feeds[name].shape if name in feeds else ()
                kept = [int(a) if a == b else -1 for a, b in zip(declared, fed, strict=False)]
                if len(fed) == len(declared) and kept.count(-1) > sum(isinstance(a, str) for a in declared):
                    opened[name] = kept
            if opened and not self._model.has_state:
                if self._versions_of_files() != self._versions:
                    raise CompileError(
                        f"{self._options['source']}: the extents of {list(opened)} need another compile, but the "
                        "model's files have changed since this predictor was made; make a new predictor"
                    )
                self._runner = self._model = compile(**self._options, shape=self._shapes | opened)
                self._shapes |= opened
            return self._runner

    def run(self) -> bool:
        self._outputs.arrays = {}
        self._outputs.arrays = self._runner_for(self._inputs.arrays).run(self._inputs.arrays)
        return True

    def try_shrink_memory(self) -> None:
        self._runner.release_memory()


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)
