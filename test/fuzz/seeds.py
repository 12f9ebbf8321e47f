"""Inputs for the fuzzers to start from, made from what the other tests use."""

import io
import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pdmodel_files
from cases import FAMILIES, batch
from harness import IRC, ROOT, call, succeeded
from system import test_onnx
from system import test_paddle_files as saved
from system import test_rules as ruled

LONGEST = 6000


def text():
    programs = [batch([case], constant).text for cases in FAMILIES.values() for case in cases() for constant in (0, 1)]
    yield from (program.encode() for program in programs if len(program) < LONGEST)
    for path in sorted(ROOT.glob("test/**/*.ir")):
        for part in path.read_bytes().split(b"// -----"):
            yield b"\n".join(line for line in part.splitlines() if not line.lstrip().startswith(b"//"))[:LONGEST]
    for stage in ("core", "kernels"):
        for name in ("api_model", "cache_model"):
            yield call(IRC, ROOT / f"test/unit/{name}.ir", "--emit", stage, "--print-data").stdout.encode()


def programs_as_json():
    yield (ROOT / "docs/examples/digits/model.json").read_bytes()
    for ops in (saved.linear(), saved.control_flow()):
        yield json.dumps(saved.document(ops), separators=(",", ":")).encode()


def old_op(kind, outputs, fields):
    variables, attributes, slots = [], {}, []
    for name, given in fields.items():
        listed = [
            each["X"][0] if isinstance(each, dict) else each for each in (given if type(given) is list else [given])
        ]
        if not listed or not isinstance(listed[0], np.ndarray):
            attributes[name] = given
            continue
        named = {f"{name}{i}": array for i, array in enumerate(listed)}
        variables += [(key, pdmodel_files.variable(key, *x.shape, dtype=x.dtype.name)) for key, x in named.items()]
        slots.append(f"{name}={','.join(named)}")
    first, _, count = outputs[0].partition("*")
    op = pdmodel_files.op(kind, " ".join(slots), f"{first}={','.join('yzw'[: int(count or 1)])}", **attributes)
    return pdmodel_files.Program(" ".join(dict(variables)), list(dict(variables).values()), [op], "y")


def pdmodel():
    cases = runpy.run_path(ROOT / "test/paddle/old_ops.py")["CASES"]
    programs = [pdmodel_files.linear(), pdmodel_files.loop(), *(old_op(*case) for case in cases)]
    return [program.bytes for program in programs]


def onnx():
    yield from (example() for example in test_onnx.EXAMPLES)
    yield from (test_onnx.squeezing(["rows", 3]), test_onnx.beside("data", offset=0))


def rules():
    for path in sorted(ROOT.glob("docs/examples/passes/*.rules")):
        yield path.read_bytes() + b"\n-----\n" + path.with_suffix(".ir").read_bytes()
    for path in sorted(ROOT.glob("test/lit/rules/*.ir")):
        yield path.read_bytes().replace(b"//--- model.ir", b"-----")
    for text in (ruled.FOR_REWRITES, ruled.FOR_OPS):
        yield f"{ruled.MANUAL}\n-----\n{text}".encode()


def arrays():
    for dtype in ("?", "u1", "<i2", ">i4", "i8", "f2", "f4", ">f8"):
        yield np.arange(6).reshape(2, 3).astype(dtype)
    yield from (np.zeros((2, 3, 2), np.float32, order="F"), np.float32(1), np.zeros((0, 4)))


def written(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


def pdiparams():
    native = [array for array in arrays() if array.dtype.isnative]
    for first, second in zip(native, reversed(native), strict=True):
        yield saved.record(first) + saved.record(second, packed=True, offsets=bytes(16))


def npy():
    for version in ((1, 0), (2, 0), (3, 0)):
        yield from (written(np.lib.format.write_array, np.asarray(array), version) for array in arrays())


def npz():
    for save in (np.savez, np.savez_compressed):
        yield written(save)
        yield from (written(save, x=array, y=np.int32(2)) for array in arrays())


def model():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("api_model", "cache_model"):
            succeeded(call(IRC, ROOT / f"test/unit/{name}.ir", "--target", "cpu", "-o", Path(folder, name)))
            yield Path(folder, name).read_bytes()
    yield from (path.read_bytes() for path in sorted(ROOT.glob("test/formats/*.bin")))


SEEDS = {"text": text, "json": programs_as_json, "pdmodel": pdmodel}
SEEDS |= {make.__name__: make for make in (onnx, rules, pdiparams, npy, npz, model)}
