"""The enums of paddle.inference, under the names and numbers that Paddle prints."""

from __future__ import annotations

import enum


class _Numbered(enum.Enum):
    """Like Paddle's, these convert to numbers but equal none."""

    def __index__(self) -> int:
        return int(self.value)


class Precision(_Numbered):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class PaddleDType(_Numbered):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8
    INT16 = 9  # Paddle has no name for it


class PaddlePlace(_Numbered):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


NUMPY_NAMES = {member: member.name.lower() for member in PaddleDType} | {PaddleDType.BFLOAT16: "uint16"}
DATA_TYPES = {name: member for member, name in NUMPY_NAMES.items()}
