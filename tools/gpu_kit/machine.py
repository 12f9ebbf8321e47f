"""What the machine has: its GPU, and NVIDIA's libraries and tools."""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

LIBRARIES = ("libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9")
COMPUTE_CAPABILITY = (75, 76)  # the driver's attributes for its two parts


class Unusable(Exception):
    """The kit cannot run here."""


@dataclass
class Device:
    description: str
    target: str  # as irc names it
    is_stand_in: bool


def find_device() -> Device:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unusable(f"there is no NVIDIA driver: {error}") from None

    def call(function: str, *arguments: object) -> None:
        if status := driver[function](*arguments):
            raise Unusable(f"the NVIDIA driver finds no usable GPU: {function} gives error {status}")

    def integer(function: str, *arguments: object) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    device, name = integer("cuDeviceGet", 0), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (integer("cuDeviceGetAttribute", attribute, device) for attribute in COMPUTE_CAPABILITY)
    version = integer("cuDriverGetVersion")
    description = f"{name.value.decode()}, sm_{major}{minor}, driver for CUDA {version // 1000}.{version % 1000 // 10}"
    return Device(description, f"cuda:sm_{major}{minor}", hasattr(driver, "simgpu_enqueue"))


def installations() -> list[Path]:
    """The toolkits, then the folders of pip's nvidia-* packages."""
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    from_pip = [folder for site in sys.path for folder in sorted(Path(site).glob("nvidia/*"))]
    return [*named, *sorted(Path("/usr/local").glob("cuda*")), *from_pip]


def loader_cache() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout if ldconfig else ""
    return [Path(line.partition(" => ")[2]).parent for line in listing.splitlines() if line.endswith(LIBRARIES)]


def find_libraries() -> tuple[list[Path], str]:
    """The libraries, and an LD_LIBRARY_PATH under which they are the ones loaded."""
    given = [Path(folder).resolve() for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders = [*given, *(root / name for root in installations() for name in ("lib64", "lib")), *loader_cache()]
    found = {name: [folder / name for folder in folders if (folder / name).exists()] for name in LIBRARIES}
    if missing := [name for name, paths in found.items() if not paths]:
        raise Unusable(
            f"cannot find {', '.join(missing)}; set CUDA_HOME or LD_LIBRARY_PATH, "
            "or run: pip install 'nvidia-cuda-nvrtc==13.*' 'nvidia-cublas==13.*' nvidia-cudnn-cu13"
        )
    libraries = [paths[0] for paths in found.values()]
    used = [folder for folder in folders if folder in given or any(path.parent == folder for path in libraries)]
    return libraries, ":".join(map(str, dict.fromkeys(used)))


def find_tool(name: str) -> str | None:
    folders = [str(root / folder) for root in installations() for folder in ("bin", name)]
    nsight = map(str, sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True))
    return shutil.which(name, path=":".join([os.environ.get("PATH", ""), *folders, *nsight]))
