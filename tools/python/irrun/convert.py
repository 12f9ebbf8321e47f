"""Turns a Paddle 2 model (.pdmodel) into a Paddle 3 one (.json), which irc reads. It needs paddlepaddle 3 installed."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from .errors import BadFileError, Error


def _find_program(source: Path) -> Path:
    found = [*source.glob("*.pdmodel"), *source.glob("__model__")] if source.is_dir() else [source]
    if len(found) != 1 or not found[0].is_file():
        raise BadFileError(f"{source}: give a .pdmodel, or a folder that holds exactly one")
    return found[0]


def _find_weights(program: Path) -> str | None:
    """The name of their file. None where each parameter has a file of its own, or there are none."""
    beside = program.with_suffix(".pdiparams"), program.with_name("__params__"), program.with_name("params")
    return next((path.name for path in beside if path.is_file()), None)


def _complete_quantisation(program: Any) -> None:
    """Paddle's quantisers leave out attributes that its translator needs, or would take to be those of 8 bits."""
    for op in (op for block in program.blocks for op in block.ops):
        if op.type in ("quantize_linear", "dequantize_linear") and not op.has_attr("qmax"):
            half = 1 << (op.attr("bit_length") - 1) if op.has_attr("bit_length") else 128
            op._set_attr("qmin", -half)
            op._set_attr("qmax", half - 1)
        if "quantize" in op.type or op.type == "moving_average_abs_max_scale":
            op.desc.check_attrs()


def _retype_flat_products(block: Any) -> None:
    """Paddle translates `mul` as a product of matrices and a reshape, and gives both the reshape's type."""
    import paddle

    for op in block.ops:
        for inner in op.blocks():
            _retype_flat_products(inner)
        if op.name() == "pd_op.matmul":
            (x, y), product = op.operands_source(), op.result(0)
            if x.ndim == y.ndim == 2 < product.ndim:
                product.set_type(paddle.pir.create_shaped_type(product.type(), [x.shape[0], y.shape[1]]))


def _translate(program: Path, prefix: Path) -> None:
    try:
        import paddle
    except ImportError:
        raise Error("converting needs Paddle 3; pip install paddlepaddle") from None
    paddle.enable_static()
    executor, weights = paddle.static.Executor(paddle.CPUPlace()), _find_weights(program)
    with paddle.static.scope_guard(paddle.static.Scope()):
        with paddle.pir_utils.OldIrGuard():
            try:
                old = paddle.static.deserialize_program(program.read_bytes())
            except ValueError:
                raise BadFileError(f"{program}: it is not a Paddle 2 program") from None
            if parameters := [var for var in old.list_vars() if paddle.static.io.is_persistable(var)]:
                try:
                    paddle.static.load_vars(executor, str(program.parent), old, parameters, filename=weights)
                except (RuntimeError, ValueError) as error:
                    raise BadFileError(f"{program}: its weights cannot be read: {error}") from None
            _complete_quantisation(old)
        with paddle.pir_utils.IrGuard():
            new = paddle.pir.translate_to_pir(old.desc)
            _retype_flat_products(new.global_block())
            ops = sorted(
                (op for op in new.global_block().ops if op.name() in ("pd_op.feed", "pd_op.fetch")),
                key=lambda op: op.attrs()["col"],
            )
            feeds = [op.result(0) for op in ops if op.name() == "pd_op.feed"]
            # Paddle 2 stores the inputs backwards, and in a Paddle 3 program their places give their order.
            for feed in reversed(feeds):
                if feed.get_defining_op().id() != new.global_block().ops[0].id():  # else Paddle crashes
                    new.global_block().move_op(feed.get_defining_op(), 0)
            fetches = [op.operand_source(0) for op in ops if op.name() == "pd_op.fetch"]
            paddle.static.save_inference_model(str(prefix), feeds, fetches, executor, program=new)


def convert(source: str | os.PathLike[str], folder: str | os.PathLike[str]) -> None:
    """Writes inference.json and inference.pdiparams into a folder that is new or empty, and copies any .yml."""
    program, folder = _find_program(Path(source)), Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder}: it exists and is not an empty folder; choose another")
    with tempfile.TemporaryDirectory() as scratch:
        _translate(program, Path(scratch, "inference"))
        folder.mkdir(parents=True, exist_ok=True)
        for path in *Path(scratch).iterdir(), *program.parent.glob("*.yml"):
            shutil.copyfile(path, folder / path.name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m irrun.convert", description=__doc__)
    parser.add_argument("old", help="a .pdmodel, or a folder that holds one")
    parser.add_argument("new", help="the folder to write")
    arguments = parser.parse_args()
    try:
        convert(arguments.old, arguments.new)
    except (Error, OSError) as error:
        sys.exit(f"irrun.convert: error: {error}")


if __name__ == "__main__":
    main()
