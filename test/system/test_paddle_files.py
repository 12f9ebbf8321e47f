"""Paddle's saved programs and weights, written here from the description of their formats."""

import json
import pickle
import struct

import numpy as np
import pytest
from cases.case import DTYPES, dtype_of, narrow
from harness import Model, failed, succeeded

CODES = {"b": 0, "i16": 1, "i32": 2, "i64": 3, "f16": 4, "f32": 5, "f64": 6, "u8": 20, "i8": 21, "bf16": 22}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def record(array, packed=False, offsets=b""):
    extents = [varint(extent) for extent in array.shape]
    listed = b"\x12" + varint(len(b"".join(extents))) + b"".join(extents) if packed else b"\x10".join([b"", *extents])
    description = b"\x08" + varint(CODES[dtype_of(array)]) + listed
    levels = struct.pack("<QQ", 1, len(offsets)) + offsets if offsets else struct.pack("<Q", 0)
    return bytes(4) + levels + struct.pack("<Ii", 0, len(description)) + description + array.tobytes()


def value(number, dtype, *shape, key="%"):
    element = {"b": "bool", "u8": "ui8"}.get(dtype, dtype)
    return {key: number, "TT": {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, list(shape), "NCHW", [], 0]}}


def op(name, operands, results, /, *blocks, **attributes):
    """An attribute is a tag and its data, or a tag and a dict of the keys that go beside it."""
    entries = [
        {"N": key, "AT": {"#": tag, **(data if isinstance(data, dict) else {"D": data})}}
        for key, (tag, data) in attributes.items()
    ]
    regions = {"regions": [{"#": "region_1", "blocks": [block]} for block in blocks]} if blocks else {}
    return {"#": name, "A": entries, "I": [{"%": number} for number in operands], "O": results, "OA": [], **regions}


def block(*ops, args=()):
    return {"#": "block_0", "args": list(args), "ops": list(ops)}


def parameter(name, result, persistable=1):
    return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [persistable, 0, 1], "QA": []}


def data(name, result):
    return op("1.data", [], [result], name=("0.a_str", name), place=("1.a_place", [0, 0, ""]))


def fetch(name, result, column=0):
    return op(
        "1.fetch", [result["%"]], [{**result, "%": 1000 + column}], name=("0.a_str", name), col=("0.a_i32", column)
    )


def document(ops, version=4):
    regions = [{"#": "region_0", "blocks": [block(*ops)]}]
    return {"base_code": {"magic": "pir", "trainable": True, "version": version}, "program": {"regions": regions}}


def export(work, ops, weights=b"", version=4):
    (work / "net").mkdir(exist_ok=True)
    (work / "net/inference.json").write_text(json.dumps(document(ops, version)))
    (work / "net/inference.pdiparams").write_bytes(weights)


def compiled(work, source="net", *flags):
    succeeded(work.irc(source, "--target", "cpu", "-o", "model.bin", *flags))
    return Model(work / "model.bin")


def refusal(work, source="net"):
    message = failed(work.irc(source, "--target", "cpu", "-o", "model.bin"))
    assert not (work / "model.bin").exists() and message.count("error:") == 1
    return message


MATRIX, BIAS = np.arange(390, dtype=np.float32).reshape(130, 3), np.array([1, -2, 3], np.float32)
# w_10 sorts before w_2.
WEIGHTS = record(BIAS) + record(MATRIX)


def linear():
    return [
        parameter("w_2", value(1, "f32", 130, 3)),
        parameter("w_10", value(2, "f32", 3)),
        parameter("state__non_persistable", value(3, "u8"), persistable=0),
        data("x", value(4, "f32", -1, 130)),
        op("1.matmul", [4, 1], [value(5, "f32", -1, 3)], transpose_x=("0.a_bool", False)),
        op("1.add", [5, 2], [value(6, "f32", -1, 3)], struct_name=("0.a_str", "/Net/Linear/")),
        fetch("y", value(6, "f32", -1, 3)),
    ]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_an_export_runs(work, version):
    export(work, linear(), WEIGHTS, version)
    (work / "net/config.json").write_text('{"labels": 3}')
    x = np.eye(130, dtype=np.float32)[[5, 129]]
    np.testing.assert_array_equal(compiled(work).run({"x": x})["y"], MATRIX[[5, 129]] + BIAS)


def test_its_text_runs_with_the_same_weights(work):
    export(work, linear(), WEIGHTS)
    succeeded(work.irc("net/inference.json", "--emit", "ir", "-o", "printed.ir"))
    assert "name the weights with --params" in refusal(work, "printed.ir")
    model = compiled(work, "printed.ir", "--params", "net/inference.pdiparams")
    np.testing.assert_array_equal(model.run({"x": np.eye(130, dtype=np.float32)})["y"], MATRIX + BIAS)


def test_weights_of_every_dtype_and_spelling(work):
    arrays = {dtype: narrow(np.arange(6).reshape(2, 3), dtype) for dtype in DTYPES}
    arrays |= {"rank_0": np.array(7, np.int32), "void": np.zeros((0, 200), np.float32)}
    ops, weights = [], b""
    for number, (name, array) in enumerate(sorted(arrays.items())):
        result = value(number + 1, dtype_of(array), *array.shape)
        ops += [parameter(name, result), fetch(name, result, number)]
        weights += record(array, packed=number % 2, offsets=bytes(16 * (number % 3)))
    export(work, ops, weights)
    outputs = compiled(work).run({})
    for name, array in arrays.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


def control_flow():
    def full(number, fill):
        spelled = {"shape": ("1.a_intarray", []), "dtype": ("1.a_dtype", "float64")}
        return op("1.full", [], [value(number, "f64")], value=fill, **spelled)

    doubling = block(
        op("1.add", [-1, -1], [value(6, "f64")]),
        op("1.less_than", [6, 2], [value(7, "b")]),
        op("2.yield", [7, 6], []),
        args=[value(-1, "f64", key="#")],
    )
    return [
        data("x", value(1, "f64")),
        full(2, ("1.a_scalar", ["float64", 100.0])),
        full(3, ("0.a_f64", {"VD": "-INF"})),
        op("1.less_than", [1, 2], [value(4, "b")]),
        op("1.while", [4, 1], [value(5, "f64")], doubling),
        op("1.if", [4], [value(8, "f64")], block(op("2.yield", [5], [])), block(op("2.yield", [3], []))),
        full(9, ("0.a_f64", {"VD": "NaN"})),
        full(10, ("0.a_f64", 0.1 + 0.2)),
        *(fetch(f"y{number}", value(number, "f64"), number) for number in (10, 9, 8)),
    ]


def test_control_flow_and_special_numbers(work):
    export(work, control_flow())
    model = compiled(work)
    np.testing.assert_array_equal(list(model.run({"x": 3.0}).values()), [192, np.nan, 0.1 + 0.2])
    assert model.run({"x": 101.0})["y8"] == -np.inf


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"#": "1.levitate"}, "op 6 in /Net/Linear/: error: pd_op.levitate: this op is not supported"),
        ({"O": [value(6, "i64", -1, 3)]}, "op 6 in /Net/Linear/: error: pd_op.add: %5 is declared tensor<-1x3xi64>"),
        ({"I": [{"%": 5}, {"%": 77}]}, "it uses value number 77, which no earlier op defines"),
        ({"I": [{"%": 5}, {"%": 0}]}, "operand 'y' is absent"),
        ({"I": [5, 2]}, "an operand lacks its number"),
        ({"O": [value(5, "f32")]}, "value number 5 is defined twice"),
        ({"O": [{"%": 6}]}, "a value lacks its number or its type"),
        ({"#": None}, "op 6: error: the file is not as Paddle writes it: the op has no name"),
        ({"#": "p"}, "a parameter has no name"),
        ({"A": {}}, "the attributes are not a list"),
        ({"A": [{}]}, "an attribute has no name"),
        ({"OA": [{"N": "struct_name"}]}, "attribute 'struct_name' is given twice"),
        ({"regions": [{}]}, "a region must be one block"),
    ],
)
def test_a_wrong_op(work, change, expected):
    ops = linear()
    ops[5] |= change
    export(work, ops, WEIGHTS)
    message = refusal(work)
    assert message.startswith("net/inference.json: op 6") and expected in message


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (WEIGHTS + b"ab", "2 bytes are left after the last parameter"),
        (
            record(MATRIX) + record(BIAS),
            "'w_10' is stored as tensor<130x3xf32>, but the program declares tensor<3xf32>",
        ),
        (WEIGHTS.replace(b"\x08\x05", b"\x08\x63", 1), "damaged or unsupported type for parameter 'w_10'"),
        (b"text" + WEIGHTS, "not in the .pdiparams format"),
        (b"\x80\x04\x95", "it is a Python pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        *((WEIGHTS[:size], "cut short at parameter 'w_10'") for size in (0, 3, 11, 19, 22, 35)),
        (WEIGHTS[:-1], "cut short at parameter 'w_2'"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else len(argument),
)
def test_wrong_weights(work, weights, expected):
    export(work, linear(), weights)
    message = refusal(work)
    assert message.startswith("net/inference.pdiparams: error: ") and expected in message


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("a.json", json.dumps(document(linear()))[:200].encode(), "a.json:1:200: error: the file is cut short"),
        ("a.json", b'{\n  "a": 1,,\n}', "a.json:2:10: error: invalid JSON"),
        ("a.json", b'{"labels": 3}', "not a Paddle program"),
        ("a.json", json.dumps(document([], 5)).encode(), "format version 5 is unknown"),
        ("a.json", json.dumps(document([])).encode(), "the program has no outputs"),
        ("a.ir", b" \n", "the file is empty"),
        ("a.ir", b"some notes\n", "the file holds no program"),
        ("a.ir", b"{\n(%a) = pd_op.full () {", "a.ir:2:23: error: the program is cut short here"),
        ("a.ir", b"{\n(%a) = pd_op.full () {shape:" + b"[" * 5000, "brackets are nested too deep"),
        ("a.ir", b"{\n(%c) = pd_op.full ()\n" + b"() = pd_op.if (%c) -> {\n" * 150, "blocks are nested more than"),
        ("a.ir", "{}".encode("utf-16")[:-1], "UTF-16 text, but is damaged"),
        ("a.pdparams", pickle.dumps({"w": BIAS}), "a Python pickle"),
        ("a.json", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("a.onnx", b"\x08\x07\x12\x00", "not a whole ONNX model"),
        ("a.pdmodel", b"\x0a\x90\x01\x08\x00", "Paddle 2 program, but is cut short"),
        ("a.pdiparams", WEIGHTS, "it holds weights"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_what_is_not_a_program(work, name, contents, expected):
    (work / name).write_bytes(contents)
    message = refusal(work, name)
    assert message.startswith(name) and expected in message


def test_folders_without_one_program(work):
    assert "net: error: cannot read it: No such file" in refusal(work)
    (work / "net").mkdir()
    assert "holds no .json or .ir program" in refusal(work)
    (work / "net/inference.pdmodel").touch()
    assert "inference.pdmodel: error: the file is empty" in refusal(work)
    (work / "net/a.ir").touch()
    (work / "net/b.ir").touch()
    assert "several programs, such as net/a.ir and net/b.ir" in refusal(work)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_programs_as_editors_and_shells_save_them(work, encoding):
    def saved(text):
        return ("\ufeff" + text.replace("\n", "\r\n")).encode(encoding)

    text = '{\n\t(%x) = pd_op.data () {name:"图"} -> tensor<f32>\n\n\t() = pd_op.fetch (%x) {name:"y"}\n}'
    (work / "模 型.ir").write_bytes(saved(f"I1225 10:00:01 interpreter.cc:12] program:\n{text}\nW1225 done\n"))
    assert succeeded(work.irc("模 型.ir", "--emit", "ir")).stdout == work.emit(text, "ir")

    export(work, linear(), WEIGHTS)
    plain = succeeded(work.irc("net", "--emit", "core", "--print-data")).stdout
    (work / "net/inference.json").unlink()
    (work / "net/inference.pdiparams").rename(work / "net/other.pdiparams")
    (work / "net/other.json").write_bytes(saved(json.dumps(document(linear()), indent=1)))
    assert succeeded(work.irc("net/", "--emit", "core", "--print-data")).stdout == plain


def test_weights_by_name(work):
    text = '(%w) = builtin.parameter () {parameter_name:"w"} -> tensor<3xf32>\n() = pd_op.fetch (%w) {name:"y"}'
    assert "no usable array named 'w'" in work.compile_error(text, weights={"v": BIAS})
    assert "'w' is stored as tensor<3xf64>" in work.compile_error(text, weights={"w": BIAS.astype(np.float64)})
