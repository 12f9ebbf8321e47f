"""convert_to_mixed_precision and paddle.tensorrt.export.

irc narrows a model as it compiles. So these copy the model, and leave the request in a note beside the copy.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._cache import digest_of
from ..errors import BadFileError, BadInputError, DeviceError
from ._enums import PaddlePlace, Precision
from ._precision import Request
from ._process import OTHER_DEVICE
from ._source import Source, StrPath, files_with_prefix

_NOTE = ".precision"


def _copy_with_note(old: Sequence[StrPath], new: Sequence[StrPath], request: Request) -> None:
    """Each is a program and its weights, which a model may lack."""
    program = Path(new[0])
    copies = [(old[0], program)]
    if old[1] and Path(old[1]).exists():
        copies.append((old[1], Path(new[1] or program.with_suffix(".pdiparams"))))
    note = {"precision": request.precision.name, "keep_f32": sorted(request.kept_in_f32), "io": request.narrows_io}
    try:
        for original, copy in copies:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
        program.with_suffix(_NOTE).write_text(json.dumps(note | {"of": {program.name: digest_of(program)}}))
    except OSError as error:
        raise BadFileError(f"{old[0]} cannot be converted to {program}: {error}") from None


def noted_request(source: Source) -> Request | None:
    """A note lapses once another program has been saved in the copy's place."""
    if not (path := source.beside(_NOTE)):
        return None
    try:
        note = json.loads(path.read_text())
        if any(digest_of(path.with_name(name)) != digest for name, digest in note["of"].items()):
            return None
        return Request(Precision[note["precision"]], frozenset(note["keep_f32"]), narrows_io=note["io"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadFileError(f"{path}: it cannot be read ({error!r}); convert the model again, or delete it") from None


def convert_to_mixed_precision(
    model_file: StrPath,
    params_file: StrPath,
    mixed_model_file: StrPath,
    mixed_params_file: StrPath,
    mixed_precision: Precision,
    backend: PaddlePlace,
    keep_io_types: bool = True,
    black_list: Iterable[str] = frozenset(),
    **kwargs: object,
) -> None:
    if backend not in (PaddlePlace.CPU, PaddlePlace.GPU):
        raise DeviceError(f"convert_to_mixed_precision for {backend}: {OTHER_DEVICE}")
    if mixed_precision not in (Precision.Half, Precision.Bfloat16):
        raise BadInputError(f"convert_to_mixed_precision takes PrecisionType.Half or Bfloat16, not {mixed_precision}")
    if params_file and not Path(params_file).is_file():
        raise BadFileError(f"{params_file}: there is no such file; give '' for a model without weights")
    request = Request(mixed_precision, frozenset(black_list), narrows_io=not keep_io_types)
    _copy_with_note((model_file, params_file), (mixed_model_file, mixed_params_file), request)


class PrecisionMode(enum.Enum):
    FP32 = "FP32"
    FP16 = "FP16"
    BF16 = "BF16"
    INT8 = "INT8"


_PRECISIONS = {"FP32": Precision.Float32, "FP16": Precision.Half, "BF16": Precision.Bfloat16, "INT8": Precision.Int8}


class Input:
    """One compile serves every shape, so the ranges that this describes are not needed."""

    def __init__(self, *_: object, **__: object) -> None:
        pass


@dataclasses.dataclass
class TensorRTConfig:
    inputs: Sequence[Input]
    min_subgraph_size: int | None = 3
    save_model_dir: str | None = None
    disable_ops: str | Iterable[str] | None = None
    precision_mode: PrecisionMode = PrecisionMode.FP32
    ops_run_float: str | Iterable[str] | None = None
    optimization_level: int | None = 3
    disable_passes: Sequence[str] = ()
    workspace_size: int | None = 1 << 30
    use_cuda_graph: bool | None = False
    refit_params_path: str | None = None
    disable_loggling: bool | None = True  # as Paddle spells it


def convert(model_path: StrPath, config: TensorRTConfig) -> None:
    """Both `model_path` and `save_model_dir` are prefixes of files."""
    if config.refit_params_path:
        raise BadInputError("irrun compiles the weights in; leave out refit_params_path, and give them to Config")
    if not config.save_model_dir:
        raise BadInputError("irrun cannot return a Paddle program; set save_model_dir, and make a predictor from that")
    lists = [[ops] if isinstance(ops, str) else ops or () for ops in (config.disable_ops, config.ops_run_float)]
    request = Request(_PRECISIONS[config.precision_mode.value], frozenset().union(*lists))
    saved = [f"{config.save_model_dir}{suffix}" for suffix in (".json", ".pdiparams")]
    _copy_with_note(files_with_prefix(model_path), saved, request)
