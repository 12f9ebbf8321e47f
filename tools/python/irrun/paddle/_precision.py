"""Turns a request for one of Paddle's precisions into irc's options."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Iterable
from typing import Any

from ..compiler import _irc
from ._enums import Precision
from ._source import Source

_SAMPLES = ".calibration.npz"

_ON_CPU = {
    Precision.Half: {"weights": "f16"},
    Precision.Bfloat16: {"precision": "bf16"},
    Precision.Int8: {"weights": "int8"},
}
_ON_GPU = {
    Precision.Half: {"precision": "f16"},
    Precision.Bfloat16: {"precision": "bf16"},
    Precision.Int8: {"precision": "f16", "weights": "int8"},
}
_PRODUCTS = {"matmul", "bmm", "addmm", "linear_v2", "einsum", "rnn", "embedding", "conv2d", "conv2d_transpose"}
_PRODUCTS |= {"depthwise_conv2d", "conv3d", "conv3d_transpose"}
# What Paddle 2, oneDNN and TensorRT call the ops of pd_op.
_OTHER_NAMES = {
    "matmul": "fc mul matmul_v2 matrix_multiply fused_matmul",
    "conv2d": "fused_conv2d fused_conv2d_add_act conv2d_fusion",
    "embedding": "lookup_table lookup_table_v2",
    "batch_norm_": "batch_norm",
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    "mean": "reduce_mean",
    "sum": "reduce_sum",
    "bilinear_interp": "bilinear_interp_v2",
    "nearest_interp": "nearest_interp_v2",
}


@dataclasses.dataclass(frozen=True)
class Request:
    precision: Precision = Precision.Float32
    kept_in_f32: frozenset[str] = frozenset()
    only: frozenset[str] = frozenset()  # if any ops are named, the other products stay in f32
    narrows_io: bool = False


def _kinds_named(names: Iterable[str]) -> set[str]:
    kinds = {name.removeprefix("pd_op.") for name in names}
    return kinds | {kind for kind, others in _OTHER_NAMES.items() if kinds & set(others.split())}


def _kinds_with_kernels(source: Source) -> set[str]:
    """--keep-f32 refuses any other kind, while Paddle's lists may name what they like."""
    with source.for_irc() as files:
        params = [f"--params={files['params']}"] if files["params"] else []
        graph = _irc("--emit=dot", "--target=cpu", *params, "--", files["source"])
    kernels = (node for node in graph.replace("\\n", " ").splitlines() if "core.view" not in node)
    return {kind for kernel in kernels for kind in re.findall(r"(\w+):\d", kernel)}


def options_for(request: Request, source: Source, on_gpu: bool) -> dict[str, Any]:
    """Keywords of irrun.compile."""
    if request.precision is Precision.Float32:
        return {}
    options: dict[str, Any] = dict((_ON_GPU if on_gpu else _ON_CPU)[request.precision])
    if request.precision is Precision.Int8:
        if source.mentions(rb"quantize_linear|fake_\w*quantize"):
            return {}  # it has scales of its own
        if not on_gpu and (samples := source.beside(_SAMPLES)):
            options = {"precision": "int8", "calibrate": samples}
        elif not on_gpu:
            warnings.warn(
                f"{source.name} is not quantised, so int8 only narrows its weights; to compute in int8, save sample "
                f"inputs beside the program, under its stem and {_SAMPLES}",
                stacklevel=5,
            )
    kept = _kinds_named(request.kept_in_f32) | (_PRODUCTS - _kinds_named(request.only) if request.only else set())
    return options | {"keep_f32": sorted(kept and kept & _kinds_with_kernels(source))}
