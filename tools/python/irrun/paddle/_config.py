"""paddle.inference.Config, and what it asks of irc."""

from __future__ import annotations

import copy
import functools
import os
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from .. import _native
from ..errors import BadInputError
from . import _config_calls as calls
from . import _enums
from ._conversion import noted_request
from ._precision import Request
from ._process import has_gpu
from ._source import Buffers, Files, Source, StrPath, files_with_prefix
from ._stubs import ignored, refused


class PassBuilder:
    """A list of names, which starts empty. irc has passes of its own, and takes no notice of these."""

    def __init__(self) -> None:
        self._passes: list[str] = []
        self._analysis_passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def set_passes(self, passes: Iterable[str]) -> None:
        self._passes = list(passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [each for each in self._passes if each != name]

    def analysis_passes(self) -> list[str]:
        return list(self._analysis_passes)

    def append_analysis_pass(self, name: str) -> None:
        self._analysis_passes.append(name)

    def debug_string(self) -> str:
        return "Passes to apply:\n" + "".join(f"  - {name}\n" for name in self._passes)

    turn_on_debug = ignored


def _leading_bytes(name: str, buffer: bytes | str, size: int) -> bytes:
    data = buffer.encode() if isinstance(buffer, str) else bytes(memoryview(buffer))
    if not 0 <= size <= len(data):
        raise BadInputError(
            f"set_model_buffer: the size of the {name} is given as {size}, but it has {len(data)} bytes"
        )
    return data[:size]


class Config:
    """Takes nothing, another Config, or what set_model takes. _config_calls.py has most of its methods."""

    Precision = _enums.Precision
    Float32: ClassVar = _enums.Precision.Float32
    Int8: ClassVar = _enums.Precision.Int8
    Half: ClassVar = _enums.Precision.Half
    Bfloat16: ClassVar = _enums.Precision.Bfloat16

    def __init__(self, program: StrPath | Config | None = None, params: StrPath | None = None) -> None:
        self._settings = calls.READABLE | calls.HIDDEN
        self._passes = PassBuilder()
        self._buffers: Buffers | None = None
        if isinstance(program, Config):
            vars(self).update(copy.deepcopy(vars(program)))
        elif program is not None:
            self.set_model(program, params)

    def set_model(self, program: StrPath, params: StrPath | None = None) -> None:
        """Takes a folder, a folder and the prefix of its files, or a program and its weights."""
        if params is None:
            self._settings.update(model_dir=os.fspath(program), prog_file="", params_file="")
        else:
            is_prefix = os.path.isdir(program) and not os.path.isfile(params)
            files = files_with_prefix(os.path.join(program, params)) if is_prefix else (program, params)
            self._settings.update(model_dir="", prog_file=os.fspath(files[0]), params_file=os.fspath(files[1]))
        self._buffers, self._settings["model_from_memory"] = None, False

    def set_model_buffer(self, program: bytes | str, program_size: int, params: bytes | str, params_size: int) -> None:
        self._buffers = Buffers(
            _leading_bytes("program", program, program_size), _leading_bytes("weights", params, params_size)
        )
        self._settings["model_from_memory"] = True

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: _enums.Precision = Float32
    ) -> None:
        """Without a GPU it stays on the CPU, as Paddle's build for the CPU does."""
        if not has_gpu():
            warnings.warn("irrun finds no GPU that it can use, so the model runs on the CPU", stacklevel=2)
            return
        self._settings.update(
            use_gpu=True,
            memory_pool_init_size_mb=memory_pool_init_size_mb,
            gpu_device_id=device_id,
            gpu_precision=_enums.Precision(precision_mode),
        )

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: _enums.Precision = Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """irc's own kernels run the model, at this precision."""
        if not self._settings["use_gpu"]:
            warnings.warn("TensorRT is passed over, since enable_use_gpu has not chosen a GPU", stacklevel=2)
            return
        self._settings.update(tensorrt_engine_enabled=True, tensorrt_precision_mode=_enums.Precision(precision_mode))

    def pass_builder(self) -> PassBuilder:
        return self._passes

    def summary(self) -> str:
        """A table of the settings that have a bearing on irrun."""
        settings = self._settings
        rows = {
            "Option": "Value",
            "engine": f"irrun {_native.version}",
            "model_dir": settings["model_dir"],
            "model_file": settings["prog_file"],
            "params_file": settings["params_file"],
            "model_from_memory": str(settings["model_from_memory"]).lower(),
            "cpu_math_thread": str(self._threads(_native.usable_cores())),
            "use_gpu": str(settings["use_gpu"]).lower(),
            "gpu_device_id": str(settings["gpu_device_id"]) if settings["use_gpu"] else "",
            "precision": self._request().precision.name,
            "enable_profile": str(settings["profile"]).lower(),
        }
        left, right = max(map(len, rows)), max(map(len, rows.values()))
        rule = f"+-{'-' * left}-+-{'-' * right}-+"
        head, *body = (f"| {name:{left}} | {value:{right}} |" for name, value in rows.items() if value)
        return "\n".join(["", rule, head, rule, *body, rule, ""])

    def _threads(self, unless_set: int) -> int:
        """PaddleOCR asks for ten on any machine, and more threads than cores only slow a run."""
        asked = self._settings["threads"]
        return max(1, min(unless_set if asked is None else int(asked), _native.usable_cores()))

    def _device(self) -> str:
        return f"cuda:{self._settings['gpu_device_id']}" if self._settings["use_gpu"] else "cpu"

    def _source(self) -> Source | None:
        if self._buffers:
            return self._buffers
        program = self._settings["prog_file"] or self._settings["model_dir"]
        return Files(program, self._settings["params_file"]) if program else None

    def _request(self) -> Request:
        """Of the engines that are enabled for the device, the first that asks for a lower precision decides."""
        settings, on_gpu = self._settings, self._settings["use_gpu"]
        kept, narrows_io = settings["ops_in_f32"], settings["low_precision_io"]
        kept_by_tensorrt = kept | settings["tensorrt_ops_in_f32"] | settings["ops_outside_tensorrt"]
        has_onednn = not on_gpu and settings["onednn_enabled"]
        requests = [
            (on_gpu, Request(settings["tensorrt_precision_mode"], kept_by_tensorrt, narrows_io=narrows_io)),
            (on_gpu, Request(settings["gpu_precision"], kept, narrows_io=narrows_io)),
            (not on_gpu, Request(settings["openvino_precision"], kept)),
            (has_onednn and settings["onednn_int8_enabled"], Request(self.Int8, kept, settings["int8_ops"])),
            (has_onednn and settings["onednn_bfloat16"], Request(self.Bfloat16, kept, settings["bfloat16_ops"])),
        ]
        source = self._source()
        asked = (request for applies, request in requests if applies and request.precision is not self.Float32)
        return (source and noted_request(source)) or next(asked, Request(narrows_io=narrows_io))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def _getter(name: str) -> Callable[[Config], Any]:
    return lambda config: config._settings[name]


def _setter(name: str, changes: Callable[..., dict[str, Any]]) -> Callable[..., None]:
    changes.__qualname__ = f"Config.{name}"  # for the message about a wrong argument

    @functools.wraps(changes)
    def method(config: Config, /, *arguments: Any, **keywords: Any) -> None:
        config._settings.update(changes(*arguments, **keywords))

    return method


def _add_tabled_methods() -> None:
    methods: dict[str, Callable[..., Any]] = {name: _getter(name) for name in calls.READABLE}
    methods |= {name: _setter(name, changes) for name, changes in calls.SETTERS.items()}
    methods |= dict.fromkeys(calls.IGNORED.split(), ignored)
    for names, error, advice in calls.REFUSED:
        methods |= {name: refused(f"Config.{name}", advice, error) for name in names.split()}
    methods |= {alias: methods[name] for alias, name in calls.ALIASES.items()}
    for name, method in methods.items():
        setattr(Config, name, method)


_add_tabled_methods()


class InternalUtils:
    @staticmethod
    def disable_tensorrt_half_ops(config: Config, ops: Iterable[str]) -> None:
        config._settings["tensorrt_ops_in_f32"] = frozenset(ops)

    set_transformer_posid = refused("InternalUtils.set_transformer_posid", calls.PACKED_SEQUENCES)
    set_transformer_maskid = refused("InternalUtils.set_transformer_maskid", calls.PACKED_SEQUENCES)
