"""The handles of a predictor's inputs and outputs, and the values behind them."""

from __future__ import annotations

import dataclasses
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._tensors import TensorInfo
from ..errors import BadInputError, Error
from . import _tensor
from ._enums import DATA_TYPES, PaddleDType
from ._source import Source
from ._stubs import refused

# The ops of Paddle that give their results a LoD.
_SEQUENCE_OPS = rb"sequence_(unpad|pool|conv|expand)|im2sequence|lod_reset|ctc_align|multiclass_nms|generate_proposals"


@dataclasses.dataclass
class Value:
    shape: tuple[int, ...]
    array: np.ndarray | None  # None after a reshape that the old elements cannot fill
    is_used: bool = False  # by a run if it is an input, and by copy_to_cpu if it is an output


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.values: dict[str, Value] = {}


class Values:
    """A thread sees what it wrote until that is used, and then the latest of any thread.

    So one thread may feed, another run and a third read, as in Paddle. Threads may also each do all three at once.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Value] = {}
        self._own = _OfThread()

    def get(self, name: str) -> Value | None:
        own = self._own.values.get(name)
        return own if own and not own.is_used else self._latest.get(name)

    def put(self, name: str, value: Value) -> None:
        self._own.values[name] = self._latest[name] = value

    def forget_own(self) -> None:
        self._own.values.clear()

    def clear(self) -> None:
        self.forget_own()
        self._latest.clear()


@dataclasses.dataclass
class Ports:
    """What the handles of one predictor share."""

    source: Source
    inputs: Values = dataclasses.field(default_factory=Values)
    outputs: Values = dataclasses.field(default_factory=Values)
    lods: dict[str, list[list[int]]] = dataclasses.field(default_factory=dict)


class Tensor:
    """The handle of an input or an output. It may be taken before the first run."""

    def __init__(self, info: TensorInfo, ports: Ports, is_input: bool) -> None:
        self._info, self._ports, self._is_input = info, ports, is_input
        self._values = ports.inputs if is_input else ports.outputs

    def _check_is_input(self) -> None:
        if not self._is_input:
            raise BadInputError(
                f"'{self._info.name}' is an output, and cannot be set; read it with copy_to_cpu, or use irrun.compile, "
                "whose models write into your tensors with run(out=)"
            )

    def _feed(self, array: np.ndarray) -> None:
        self._check_is_input()
        if array.dtype.kind in "OSU":
            raise BadInputError(f"input '{self._info.name}' takes numbers, not {array.dtype}; tokenise any text first")
        self._values.put(self._info.name, Value(array.shape, array))
        self._ports.outputs.forget_own()  # the next run may be another thread's

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """It sets the shape too."""
        self._feed(np.array(data, order="C"))

    def share_external_data(self, data: _tensor.Tensor | np.ndarray) -> None:
        """Each run reads the tensor as it is by then."""
        if not isinstance(data, (_tensor.Tensor, np.ndarray)):
            raise TypeError(f"share_external_data takes what paddle.to_tensor gives, or an array, not {type(data)}")
        self._feed(data._array if isinstance(data, _tensor.Tensor) else data)

    def reshape(self, shape: Sequence[int]) -> None:
        """As in Paddle, the leading elements stay."""
        extents, value = tuple(map(int, shape)), self._values.get(self._info.name)
        old, size = value.array if value else None, math.prod(extents)
        fits = old is not None and min(extents, default=0) >= 0 and size <= old.size
        array = old.reshape(-1)[:size].reshape(extents) if old is not None and fits else None
        self._values.put(self._info.name, Value(extents, array))

    def copy_to_cpu(self) -> np.ndarray:
        value = self._values.get(self._info.name)
        if not value or value.array is None:
            advice = "call copy_from_cpu" if self._is_input else "run the predictor"
            raise BadInputError(f"'{self._info.name}' has no value; {advice} first")
        value.is_used |= not self._is_input
        return value.array.copy()

    def shape(self) -> list[int]:
        if value := self._values.get(self._info.name):
            return list(value.shape)
        return [extent if isinstance(extent, int) else -1 for extent in self._info.shape]

    def type(self) -> PaddleDType:
        value = self._values.get(self._info.name)
        dtype: np.dtype[Any] = value.array.dtype if value and value.array is not None else self._info.dtype
        return DATA_TYPES[dtype.name]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._check_is_input()
        if any(len(offsets) > 2 for offsets in lod):
            raise BadInputError(f"input '{self._info.name}': irrun takes one sequence, not {lod}; run once for each")
        self._ports.lods[self._info.name] = [list(map(int, offsets)) for offsets in lod]

    def lod(self) -> list[list[int]]:
        if self._is_input:
            return [list(offsets) for offsets in self._ports.lods.get(self._info.name, [])]
        if any(self._ports.lods.values()) or self._ports.source.mentions(_SEQUENCE_OPS):
            raise Error(
                f"output '{self._info.name}': irrun keeps no LoD; feed one sequence or picture at a time, so that all "
                "the rows are its own"
            )
        return []

    share_external_data_by_ptr_name = refused(
        "Tensor.share_external_data_by_ptr_name",
        "irrun opens no other process's memory; give share_external_data an array over it",
    )
