"""Predictor and PredictorPool."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import overload

import numpy as np

from .. import _native
from .._tensors import TensorInfo
from ..errors import BadInputError
from ..model import Model, Options
from . import _tensor
from ._compiled import Compiled
from ._config import Config
from ._config_calls import INNER_VALUES
from ._handles import Ports, Tensor, Value
from ._process import chosen
from ._profile import Profile
from ._stubs import ignored, refused


class Predictor:
    """Later changes to the Config do not reach it."""

    def __init__(self, config: Config) -> None:
        self._start(Config(config), Compiled(config), _native.usable_cores())

    def _start(self, config: Config, compiled: Compiled, threads: int) -> None:
        self._config, self._compiled, self._ports = config, compiled, Ports(compiled.source)
        self._options = Options(device=config._device(), threads=config._threads(threads), seed=chosen.seed)
        self._model = Model(compiled.model._native, self._options)  # the weights are shared, and no context is
        self._context = self._model.context() if self._model.has_state else None
        self._profile = Profile() if config._settings["profile"] else None
        if self._profile:
            weakref.finalize(self, self._profile.report)

    def clone(self, stream: object = None) -> Predictor:
        """Clones run side by side, so each has one thread unless the Config gives a number."""
        clone = Predictor.__new__(Predictor)
        clone._start(self._config, self._compiled, threads=1)
        return clone

    def get_input_names(self) -> list[str]:
        return [info.name for info in self._model.inputs]

    def get_output_names(self) -> list[str]:
        return [info.name for info in self._model.outputs]

    def _as_seen(self, info: TensorInfo) -> TensorInfo:
        is_narrowed = self._compiled.narrows_io and info.dtype == np.float32
        return info._replace(dtype=np.dtype(np.float16)) if is_narrowed else info

    def get_input_handle(self, name: str) -> Tensor:
        return Tensor(self._as_seen(self._model.inputs[self._model._input_index[name]]), self._ports, is_input=True)

    def get_output_handle(self, name: str) -> Tensor:
        return Tensor(self._as_seen(self._model.outputs[self._model._output_index[name]]), self._ports, is_input=False)

    def _take_feed(self, info: TensorInfo) -> np.ndarray:
        """Paddle's kernels go by the dtype that is fed, so scripts give ids as int32 or int64 as they please."""
        value = self._ports.inputs.get(info.name)
        if not value or value.array is None:
            raise BadInputError(
                f"input '{info.name}' has no value; call copy_from_cpu on its handle, after any reshape"
            )
        value.is_used, array = True, value.array
        if array.dtype != info.dtype and (
            array.dtype == self._as_seen(info).dtype
            or (array.dtype.kind == info.dtype.kind == "i" and np.array_equal(array.astype(info.dtype), array))
        ):
            return array.astype(info.dtype)
        return array

    def _run(self) -> dict[str, np.ndarray]:
        self._ports.outputs.clear()
        feeds = {info.name: self._take_feed(info) for info in self._model.inputs}
        if (native := self._compiled.model_for(feeds)._native) is not self._model._native:
            self._model = Model(native, self._options)
        model = self._model
        outputs = (self._context or model).run(feeds)
        for info in map(self._as_seen, model.outputs):
            array = outputs[info.name] = outputs[info.name].astype(info.dtype, copy=False)
            self._ports.outputs.put(info.name, Value(array.shape, array))
        if self._profile:
            self._profile.record(model, feeds)
        return outputs

    @overload
    def run(self) -> None: ...
    @overload
    def run(self, inputs: Sequence[_tensor.Tensor | np.ndarray]) -> list[_tensor.Tensor]: ...
    def run(self, inputs: Sequence[_tensor.Tensor | np.ndarray] | None = None) -> list[_tensor.Tensor] | None:
        """Runs on what the handles hold, or on tensors in the order of the inputs, and then gives the outputs."""
        if inputs is None:
            self._run()
            return None
        names = self.get_input_names()
        if not isinstance(inputs, (list, tuple)) or len(inputs) != len(names):
            raise BadInputError(f"run takes nothing, or a list with a tensor for each of {names}")
        given = {getattr(tensor, "name", ""): tensor for tensor in inputs}
        for name, tensor in given.items() if given.keys() == set(names) else zip(names, inputs, strict=True):
            self.get_input_handle(name).share_external_data(tensor)
        return [_tensor.Tensor(array, name) for name, array in self._run().items()]

    def try_shrink_memory(self) -> int:
        """Gives the number of bytes freed. The handles keep their values."""
        runner = self._context or self._model
        before = runner.memory_used
        runner.release_memory()
        return max(before - runner.memory_used, 0)

    clear_intermediate_tensor = ignored  # inner values share one arena, which try_shrink_memory frees
    register_input_hook = refused("Predictor.register_input_hook", INNER_VALUES)
    register_output_hook = refused("Predictor.register_output_hook", INNER_VALUES)


class PredictorPool:
    """Its predictors share one compile and, unless the Config gives a number of threads, divide the cores."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise BadInputError(f"a PredictorPool needs at least one predictor, not {size}")
        shared = Config(config)
        shared.set_cpu_math_library_num_threads(config._threads(_native.usable_cores() // size))
        first = Predictor(shared)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise BadInputError(f"the pool has {len(self._predictors)} predictors, so there is no number {index}")
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spells it
