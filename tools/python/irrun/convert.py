"""Turns a Paddle 2 model (.pdmodel) into a folder in Paddle 3's format (.json), as irc translates it."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ._programs import compiler
from .compiler import _is_pdmodel
from .errors import BadFileError, Error

_Json = dict[str, Any]
_DIALECTS = {"builtin": "0", "pd_op": "1", "cf": "2"}
_CODES = {"bool": 0, "i16": 1, "i32": 2, "i64": 3, "f16": 4, "f32": 5, "f64": 6, "ui8": 20, "i8": 21, "bf16": 22}
_OP = re.compile(r'\((.*?)\) = "(\w+)\.(\w+)" \((.*?)\)(?: \{(.*)\}(?: : \((.*)\))? ->(.*?))?( \{)?')
_TYPE = re.compile(r"vec\[.*?\]|[\w.]+<.*?>|<<NULL TYPE>>")


def _type_of(text: str) -> _Json:
    if text.startswith("vec["):
        return {"#": "0.t_vec", "D": [_type_of(item) for item in _TYPE.findall(text[4:])]}
    if text == "<<NULL TYPE>>":
        return {"#": "NULL"}
    *extents, dtype = text[text.index("<") + 1 : -1].split("x")
    element = {"#": "0.t_" + {"b": "bool", "u8": "ui8", "": "undefined"}.get(dtype, dtype)}
    if text.startswith("tensor<"):
        return {"#": "0.t_dtensor", "D": [element, [int(extent) for extent in extents], "NCHW", [], 0]}
    return {"#": "1.t_dense_tensor_array", "D": [element, [], "NCHW"]}


def _attribute_of(text: str) -> _Json:
    if text.startswith('"'):
        return {"#": "0.a_str", "D": text[1:-1].replace('\\"', '"')}
    if text.startswith("["):
        return {"#": "0.a_array", "D": [_attribute_of(item) for item in text[1:-1].split(",") if item]}
    if text in ("true", "false"):
        return {"#": "0.a_bool", "D": text == "true"}
    if re.fullmatch(r"-?\d+", text):
        return {"#": "0.a_i64", "D": int(text)}
    try:
        number = float(text)
    except ValueError:
        return {"#": "1.a_dtype", "D": text}
    special = "NaN" if math.isnan(number) else text.upper()
    return {"#": "0.a_f64", "D": number} if math.isfinite(number) else {"#": "0.a_f64", "VD": special}


class _Program:
    """The text that irc prints, as JSON."""

    def __init__(self, text: str) -> None:
        self._numbers = {"<<NULL VALUE>>": 0}
        self._yielded: list[str] = []
        self.parameters: dict[str, _Json] = {}
        lines = map(str.strip, text.split("\n")[1:])
        self.regions = self._regions(lines)

    def _define(self, names: str, types: list[str], key: str = "%") -> list[_Json]:
        return [
            {key: self._numbers[name], "TT": _type_of(text)}
            for name, text in zip(filter(None, names.split(", ")), types, strict=True)
        ]

    def _number(self, names: str, sign: int) -> None:
        for name in filter(None, names.split(", ")):
            self._numbers[name] = sign * len(self._numbers)

    def _carried_types(self) -> list[str]:
        """The text leaves out those of a loop. They are what it yields, but for extents."""
        return [re.sub(r"\d+x", "-1x", text.replace("-", "")) for text in self._yielded[1:]]

    def _regions(self, lines: Iterator[str]) -> list[_Json]:
        arguments, ops, line = "", [], next(lines)
        if line.startswith("^"):
            arguments, line = line[1:], next(lines)
            self._number(arguments, -1)
        while not line.startswith("}"):
            ops.append(self._op(line, lines))
            line = next(lines)
        block = {"#": "block", "args": self._define(arguments, self._carried_types(), "#") if arguments else []}
        return [{"#": "region", "blocks": [block | {"ops": ops}]}, *(self._regions(lines) if "else" in line else [])]

    def _op(self, line: str, lines: Iterator[str]) -> _Json:
        if not (found := _OP.fullmatch(line)):
            raise Error(f"this op cannot be written as JSON: {line}")
        results, dialect, name, operands, attributes, operand_types, result_types, has_blocks = found.groups("")
        op: _Json = {"#": f"{_DIALECTS[dialect]}.{name}"}
        op["I"] = [{"%": self._numbers[each]} for each in re.findall(r"%[^,]+|<<NULL VALUE>>", operands)]
        pairs = re.findall(r'(\w+):("(?:\\"|[^"])*"|\[.*?\]|[^,]*)', attributes)
        if name == "fetch":  # as Paddle 3 names outputs
            pairs = [("col", column := dict(pairs)["col"]), ("name", f'"fetch_name_{column}"')]
        op["A"] = [{"N": key, "AT": _attribute_of(text)} for key, text in pairs if key != "record"]
        self._number(results, 1)
        if has_blocks:
            op["regions"] = self._regions(lines)
        if name == "yield":
            self._yielded = _TYPE.findall(operand_types)
        op["O"] = self._define(results, self._carried_types() if name == "while" else _TYPE.findall(result_types))
        if name != "parameter":
            return op
        self.parameters[op["A"][0]["AT"]["D"]] = op["O"][0]["TT"]
        return {"#": "p", "A": [0, 1, 1, op["A"][0]["AT"]["D"]], "O": op["O"][0], "OA": [1, 1, 0]}


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _write_weights(parameters: dict[str, _Json], archive: Path, path: Path) -> None:
    with np.load(archive) as arrays, path.open("wb") as file:
        keys = {unquote(key): key for key in arrays.files} | {key: key for key in arrays.files}
        for name, declared in sorted(parameters.items()):
            element, extents = declared["D"][:2]
            description = b"\x10".join([bytes([8, _CODES[element["#"][4:]]]), *map(_varint, extents)])
            file.write(bytes(16) + struct.pack("<i", len(description)) + description + arrays[keys[name]].tobytes())


def _find_program(source: Path) -> Path:
    found = list(filter(_is_pdmodel, source.iterdir())) if source.is_dir() else [source]
    if len(found) != 1 or not found[0].is_file():
        raise BadFileError(f"{source}: give a .pdmodel, or a folder that holds exactly one")
    return found[0]


def _translate(old: Path, scratch: Path) -> None:
    with old.open("rb") as file:
        if file.read(1) != b"\n":
            raise BadFileError(f"{old}: it is not a Paddle 2 program")
    text, archive = scratch / "translated.ir", scratch / "translated.npz"
    words = ["iropt", "-o", str(text), "--", str(old)]
    done = subprocess.run(words, executable=compiler(), capture_output=True, check=False)
    printed = done.stderr.decode(errors="replace")
    if done.returncode:
        raise BadFileError(f"{old}: it or its weights cannot be read:\n{printed.rstrip()}")
    sys.stderr.write(printed)
    program = _Program(text.read_text(encoding="utf-8"))
    if program.parameters and not archive.exists():
        raise BadFileError(f"{old}: its weights are not beside it")
    if program.parameters:
        _write_weights(program.parameters, archive, scratch / "inference.pdiparams")
    document = {"base_code": {"magic": "pir", "trainable": True, "version": 4}, "program": {"regions": program.regions}}
    (scratch / "inference.json").write_text(json.dumps(document, separators=(",", ":")), encoding="utf-8")


def convert(source: str | os.PathLike[str], folder: str | os.PathLike[str]) -> None:
    """Writes inference.json and inference.pdiparams into a folder that is new or empty, and copies any .yml."""
    program, folder = _find_program(Path(source)), Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder}: it exists and is not an empty folder; choose another")
    with tempfile.TemporaryDirectory() as scratch:
        _translate(program, Path(scratch))
        folder.mkdir(parents=True, exist_ok=True)
        for path in *Path(scratch).glob("inference.*"), *program.parent.glob("*.yml"):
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
