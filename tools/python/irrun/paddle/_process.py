"""What Paddle keeps for a whole process: its devices, its flags and its seed."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping

from ..compiler import _machines
from ..errors import BadInputError, DeviceError

PADDLE_VERSION = "3.3.1"  # whose answers irc is checked against
OTHER_DEVICE = "irrun runs on the CPU and on NVIDIA GPUs only; choose one of those"


@dataclasses.dataclass
class _Chosen:
    device: str | None = None
    seed: int = 0


chosen = _Chosen()
_flags: dict[str, object] = {"FLAGS_enable_pir_api": True}


def has_gpu() -> bool:
    """False too where irc cannot compile for it, and then it warns."""
    return any("cuda" in word for word in _machines())


@functools.cache
def gpu_count() -> int:
    if not has_gpu():
        return 0
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


@dataclasses.dataclass(frozen=True)
class Place:
    device: str

    def __repr__(self) -> str:
        return f"Place({self.device})"


def get_device() -> str:
    return chosen.device or ("gpu:0" if has_gpu() else "cpu")


def set_device(device: str | Place) -> Place:
    """As in Paddle, it has no bearing on a predictor."""
    name = device.device if isinstance(device, Place) else device.lower()
    if not re.fullmatch(r"cpu|gpu(:[0-9]+)?", name):
        raise DeviceError(f"set_device('{name}'): {OTHER_DEVICE}")
    if name != "cpu" and not has_gpu():
        raise DeviceError(f"set_device('{name}'): irrun finds no GPU that it can use; choose 'cpu'")
    chosen.device = "gpu:0" if name == "gpu" else name
    return Place(chosen.device)


def seed(seed: int) -> None:
    chosen.seed = seed % 2**64


def set_flags(flags: Mapping[str, object]) -> None:
    """They tune Paddle's own engine, so they are only kept."""
    _flags.update(flags)


def get_flags(flags: str | Iterable[str]) -> dict[str, object]:
    try:
        return {name: _flags[name] for name in ([flags] if isinstance(flags, str) else flags)}
    except KeyError as name:
        raise BadInputError(f"irrun has no flag {name}; get_flags gives only what set_flags has set") from None
