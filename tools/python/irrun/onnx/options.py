"""What a session is asked for: its options and its providers."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ..compiler import _machines
from ..errors import Error

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """Only intra_op_num_threads has an effect. The rest tune ONNX Runtime's own engine, and change no answer."""

    intra_op_num_threads = inter_op_num_threads = log_verbosity_level = 0
    log_severity_level = -1
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = True
    enable_profiling = use_deterministic_compute = False
    logid = optimized_model_filepath = profile_file_prefix = ""

    def _accept(self, *_: object) -> None:
        pass

    def _refuse_weights(self, *_: object) -> NoReturn:
        raise Error("irrun compiles the weights in; save them in the model's file, or as external data beside it")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise Error("irrun cannot load ONNX Runtime's custom ops; define them in a plugin, for irrun.compile(plugins=)")

    add_session_config_entry = _accept
    add_free_dimension_override_by_name = add_free_dimension_override_by_denotation = _accept
    add_initializer = add_external_initializers = _refuse_weights


class RunOptions:
    """`terminate` is read as a run starts, and the rest have no effect."""

    terminate = only_execute_path_to_fetches = False
    log_severity_level, log_verbosity_level, logid = -1, 0, ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if any("cuda" in word for word in _machines()) else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def choose_gpu(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> int | None:
    """The first provider that this machine has decides. None is the CPU."""
    for index, provider in enumerate(providers or ()):
        name, own = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == CPU:
            break
        if name in get_available_providers():
            return int(own.get("device_id", 0))
        warnings.warn(f"{name} is passed over; here irrun has {get_available_providers()}", stacklevel=4)
    return None
