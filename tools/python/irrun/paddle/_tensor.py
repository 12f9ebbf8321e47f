"""paddle.Tensor, as a carrier of values to and from a predictor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..errors import BadInputError
from ._process import Place

_NO_ARITHMETIC = "irrun.paddle's tensors only carry values; compute on the array that .numpy() gives"


class Tensor:
    """It lies on the host, whatever place is asked for."""

    place = Place("cpu")
    stop_gradient = True

    def __init__(self, array: np.ndarray, name: str = "") -> None:
        self._array, self.name = array, name

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    def tolist(self) -> Any:
        return self._array.tolist()

    def item(self, *index: Any) -> Any:
        return self._array.item(*index)

    def astype(self, dtype: Any) -> Tensor:
        return Tensor(self._array.astype(dtype))

    def set_value(self, value: Any) -> None:
        if list(np.shape(value)) != self.shape:
            raise BadInputError(f"set_value: the tensor has the shape {self.shape}, and the value {np.shape(value)}")
        self._array[...] = value

    def cpu(self, *_: object, **__: object) -> Tensor:
        return self

    cuda = detach = cpu

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(np.asarray(self._array[index]))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = value

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype},\n{self._array})"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"there is no Tensor.{name}: {_NO_ARITHMETIC}")

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_NO_ARITHMETIC)


for _operator in "eq ne lt le gt ge neg add radd sub rsub mul rmul truediv rtruediv pow matmul".split():  # noqa: SIM905
    setattr(Tensor, f"__{_operator}__", Tensor._refuse)


def to_tensor(
    data: np.ndarray | Tensor | Sequence[Any] | float,
    dtype: Any = None,
    place: object = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A copy. Python's floats, and lists of any doubles, become float32."""
    array = np.array(data, dtype, order="C")
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"to_tensor takes real numbers, integers or booleans, not {array.dtype}")
    is_narrowed = dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype")
    return Tensor(array.astype(np.float32) if is_narrowed else array)
