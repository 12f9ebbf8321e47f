"""Reading ONNX files: their structure, their weights, and what is wrong with them. test/onnx has the ops' numbers."""

import os

import numpy as np
import pytest
from harness import Model, call, failed, succeeded
from onnx_files import (
    INT4,
    STRING,
    Reference,
    external,
    field,
    function,
    graph,
    model,
    node,
    port,
    tensor,
    typed,
)

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS = [port("x", shape=["rows", 3])]


def compiled(work, data, *flags):
    (work / "model.onnx").write_bytes(data)
    succeeded(work.irc("model.onnx", "--target", "cpu", "-o", "model.bin", *flags))
    return Model(work / "model.bin")


def refused(work, data, *flags):
    (work / "model.onnx").write_bytes(data)
    message = failed(work.irc("model.onnx", "--target", "cpu", "-o", "refused.bin", *flags))
    assert not (work / "refused.bin").exists()
    return message


def emitted(work, data, stage, *flags):
    (work / "model.onnx").write_bytes(data)
    return succeeded(work.irc("model.onnx", "--target", "cpu", "--emit", stage, *flags)).stdout


def layer(weights=W):
    return model([node("MatMul", "x, w", "p"), node("Relu", "p", "y")], ROWS, "y", {"w": weights})


def branching():
    sides = {"then_branch": graph([node("Neg", "x", "a")], [], "a"), "else_branch": graph([], [], "x")}
    return model([node("If", "flag", "y", **sides)], [*ROWS, port("flag", "bool", [])], "y")


def looping():
    """Doubles x while its sum is under 100, for `most` turns at most, and gathers the sums."""
    steps = [node("Add", "now, now", "next"), node("ReduceSum", "next", "sum", keepdims=0)]
    body = graph([*steps, node("Less", "sum, limit", "again")], "turn, go, now", "again, next, sum")
    weights = {"limit": np.float32(100), "start": np.True_}
    loop = node("Loop", "most, start, x", "y, sums", body=body)
    return model([loop], [*ROWS, port("most", "int64", [])], "y, sums", weights)


def scanning():
    body = graph([node("Add", "total, column", "next"), node("Neg", "next", "shown")], "total, column", "next, shown")
    axes = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    scan = node("Scan", "zeros, x", "y, steps", body=body, num_scan_inputs=1, **axes)
    return model([scan], [port("x", shape=[2, "n"])], "y, steps", {"zeros": np.zeros(2, np.float32)})


def calling():
    inner = function("my.Leak", "a", "b", [node("LeakyRelu", "a", "b", alpha=Reference("slope"))], slope=0.5)
    outer = function("my.Twice", "a", "c", [node("my.Leak", "a", "b", slope=Reference("k")), node("my.Leak", "b", "c")])
    calls = [node("my.Twice", "x", "y", k=0.25), node("my.Twice", "x", "z")]
    return model(calls, ROWS, "y, z", functions=[inner, outer])


def sequences():
    nodes = [
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SequenceAt", "rows, last", "bottom"),
        node("SequenceInsert", "rows, bottom", "more"),
        node("SequenceErase", "more, first", "fewer"),
        node("ConcatFromSequence", "fewer", "y", axis=1, new_axis=1),
        node("SequenceConstruct", "x, x", "two"),
        node("SequenceLength", "two", "n"),
    ]
    return model(nodes, ROWS, "y, n", {"last": np.int64(-1), "first": np.int64(0)})


def assortment():
    """The ops that are written in C."""
    ones = {"filter": (2, 1, 2), "spread": (2, 1, 2), "gates": (1, 6, 2)}
    weights = {name: np.full(shape, 0.5, np.float32) for name, shape in ones.items()}
    weights |= {"middle": [1], "pads": [0, 0, 1, 0, 0, 2], "scales": np.float32([1, 1, 1.5]), "rows": [[0], [-1]]}
    nodes = [
        node("Unsqueeze", "x, middle", "a"),
        node("Pad", "a, pads", "b", mode="wrap"),
        node("Conv", "b, filter", "c", auto_pad="SAME_UPPER"),
        node("ConvTranspose", "c, spread", "d", strides=[2]),
        node("Resize", "d, , scales", "e", mode="cubic"),
        node("MaxPool", "e", "f, where", kernel_shape=[5], strides=[5], ceil_mode=1),
        node("Split", "f", "g, h", axis=2, num_outputs=2),
        node("GRU", "g, gates, gates", ", state", hidden_size=2),
        node("GatherND", "h, rows", "i"),
        node("ScatterND", "h, rows, i", "j", reduction="add"),
        node("LogSoftmax", "j", "y"),
    ]
    return model(nodes, ROWS, "y, where, state", weights)


EXAMPLES = [layer, branching, looping, scanning, calling, sequences, assortment]


def test_a_model_is_found_by_its_name_its_bytes_or_its_folder(work):
    (work / "folder").mkdir()
    for path in ("folder/net.onnx", "nameless"):
        (work / path).write_bytes(layer())
    for source in ("folder/net.onnx", "nameless", "folder"):
        succeeded(work.irc(source, "--target", "cpu", "-o", "model.bin"))
        np.testing.assert_array_equal(Model(work / "model.bin").run({"x": X})["y"], np.maximum(X @ W, 0))


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_text_of_a_model_compiles_to_the_same_answers(work, example):
    feeds = {"x": X} | {branching: {"flag": np.True_}, looping: {"most": np.int64(9)}}.get(example, {})
    wanted = compiled(work, example()).run(feeds)
    for passes in ([], ["--pass", "lower_to_core"]):
        succeeded(call(work.programs / "iropt", "model.onnx", *passes, "-o", "text.ir", cwd=work.folder))
        succeeded(work.irc("text.ir", "--target", "cpu", "-o", "text.bin"))
        np.testing.assert_equal(Model(work / "text.bin").run(feeds), wanted)
        (work / "text.npz").unlink(missing_ok=True)


def test_plugins_rewrite_and_define_ops_of_the_dialect(work):
    (work / "mine.rules").write_text("""
        rule magnitude { (%y) = onnx.Relu (%x) } => { (%y) = onnx.Abs (%x) }
        op com.example.Shift (%x) {by:real} -> (%y) { (%y) = core.map (%x) {body:(%x + $by)} }
    """)
    data = model([node("com.example.Shift", "x", "s", by=0.5), node("Relu", "s", "y")], ROWS, "y")
    np.testing.assert_array_equal(compiled(work, data, "--plugin", "mine.rules").run({"x": X})["y"], abs(X + 0.5))


def test_nodes_may_come_in_any_order(work):
    data = model([node("Relu", "p", "y"), node("MatMul", "x, w", "p")], ROWS, "y", {"w": W})
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], np.maximum(X @ W, 0))


def test_weights_that_are_listed_as_inputs_stay_weights(work):
    data = model([node("MatMul", "x, w", "y")], [*ROWS, port("w", shape=[3, 4])], "y", {"w": W})
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], X @ W)


def test_old_opsets_mean_what_they_meant(work):
    nodes = [
        node("Clip", "x", "c", max=1.0),
        node("Pad", "c", "p", pads=[0, 1, 0, 0], value=7.0),
        node("Unsqueeze", "p", "u", axes=[0]),
        node("Slice", "u", "s", starts=[0], ends=[3], axes=[2]),
        node("Softmax", "s", "y"),
    ]
    powers = np.exp(np.pad(np.minimum(X, 1), [(0, 0), (1, 0)], constant_values=7)[None, :, :3])
    got = compiled(work, model(nodes, ROWS, "y", opset=9)).run({"x": X})["y"]
    np.testing.assert_allclose(got, powers / powers.sum(), rtol=1e-5)


# ---- Extents


@pytest.mark.parametrize("axes", ["", ", axes"])
def test_the_lists_of_a_slice_may_have_an_open_length(work, axes):
    """As in PyTorch's EmbeddingBag, which slices them from its offsets."""
    lists = [port(name, "int64", [None]) for name in ("starts", "ends")]
    data = model([node("Slice", f"x, starts, ends{axes}", "y")], ROWS + lists, "y", {"axes": np.int64([1])})
    program = compiled(work, data)

    def feed(starts, ends):
        return {"x": X, "starts": np.int64(starts), "ends": np.int64(ends)}

    np.testing.assert_array_equal(program.run(feed([1], [9]))["y"], X[:, 1:] if axes else X[1:])
    assert "differ in length" in program.run_error(feed([1], [9, 9]))
    if not axes:
        np.testing.assert_array_equal(program.run(feed([0, 1], [1, -1]))["y"], X[:1, 1:-1])
        assert "more starts than axes" in program.run_error(feed([0, 0, 0], [1, 1, 1]))


def two_inputs(first, second):
    return model([node("Add", "a, b", "y")], [port("a", shape=first), port("b", shape=second)], "y")


def test_extents_of_one_name_are_one(work):
    data = two_inputs(["rows", 3], ["rows", 3])
    assert "broadcast" not in emitted(work, data, "core")
    message = compiled(work, data).run_error({"a": X, "b": X[:1]})
    assert "axis 0 of input 'a' is 2, but input 'b' has 1" in message and "--retype" in message
    np.testing.assert_array_equal(compiled(work, data, "--retype").run({"a": X, "b": X[:1]})["y"], X + X[:1])


@pytest.mark.parametrize("names", [["?", "?"], ["n", "n"], [None, -1], ["dynamic", 3]])
def test_placeholders_name_nothing(work, names):
    got = compiled(work, two_inputs(names, names)).run({"a": X, "b": X[:1]})["y"]
    np.testing.assert_array_equal(got, X + X[:1])


@pytest.mark.parametrize("pin", ["rows=5", "b=5x3"])
def test_pinning_an_extent_pins_its_namesakes(work, pin):
    assert emitted(work, two_inputs(["rows", 3], ["rows", 3]), "core", "--shape", pin).count("tensor<5x3xf32>") >= 4


def test_an_input_without_a_rank_takes_one_from_the_command(work):
    data = model([node("Neg", "x", "y")], [port("x")], "y")
    assert "input 'x' no rank; give it with --shape" in refused(work, data)
    np.testing.assert_array_equal(compiled(work, data, "--shape", "x=-1x3").run({"x": X})["y"], -X)


def test_the_shape_arithmetic_of_exports_leaves_nothing_to_the_run(work):
    """As PyTorch writes x.expand(2, -1, -1), a pad, and a size that is halved as a float."""
    weights = {"wanted": [2, -1, -1], "minus": -1, "ones": [1, 1, 1], "pairs": [[1, 0], [0, 0], [0, 2]], "flat": [-1]}
    nodes = [
        node("Equal", "wanted, minus", "kept"),
        node("Where", "kept, ones, wanted", "target"),
        node("Expand", "x, target", "wide"),
        node("Transpose", "pairs", "sides"),
        node("Reshape", "sides, flat", "pads"),
        node("Pad", "wide, pads", "padded"),
        node("Shape", "padded", "last", start=-1),
        node("Cast", "last", "real", to=1),
        node("Mul", "real, half", "halved"),
        node("Cast", "halved", "k", to=7),
        node("TopK", "padded, k", "y"),
    ]
    data = model(nodes, ROWS, "y", weights | {"half": np.float32(0.5)})
    text = emitted(work, data, "core")
    assert "core.read" not in text and "tensor<3x(x.0)x2xf32>" in text
    padded = np.pad(np.stack([X, X]), weights["pairs"])
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], -np.sort(-padded)[..., :2])


def test_a_zero_in_a_shape_keeps_the_extent_of_an_empty_tensor(work):
    data = model([node("Reshape", "x, to", "y")], [port("x", shape=["a", "b"]), port("to", "int64", [3])], "y")
    assert compiled(work, data).run({"x": X[:, :0], "to": [0, 0, 4]})["y"].shape == (2, 0, 4)


# ---- Control flow


def test_a_branch(work):
    both = compiled(work, branching())
    for flag in (True, False):
        np.testing.assert_array_equal(both.run({"x": X, "flag": flag})["y"], -X if flag else X)


def squeezing(shape):
    dropped = graph([node("ReduceSum", "x, zero", "a", keepdims=0)], [], "a")
    sides = {"then_branch": dropped, "else_branch": graph([], [], "x")}
    nodes = [node("Shape", "x", "n", end=1), node("Equal", "n, one", "single"), node("If", "single", "y", **sides)]
    return model(nodes, [port("x", shape=shape)], "y", {"zero": [0], "one": [1]})


def test_branches_of_two_ranks(work):
    assert compiled(work, squeezing([2, 3])).run({"x": X})["y"].shape == (2, 3)
    either = compiled(work, squeezing(["rows", 3]))
    assert either.run({"x": X[:1]})["y"].shape == (3,)
    assert "only its then branch was compiled" in either.run_error({"x": X})


@pytest.mark.parametrize(("most", "turns"), [(0, 0), (2, 2), (50, 6)])
def test_a_loop(work, most, turns):
    got = compiled(work, looping()).run({"x": X, "most": np.int64(most)})
    np.testing.assert_array_equal(got["y"], X * 2**turns)
    np.testing.assert_array_equal(got["sums"], X.sum() * 2 ** np.arange(1, turns + 1))


def test_a_scan(work):
    got = compiled(work, scanning()).run({"x": X})
    np.testing.assert_equal(got, {"y": X.sum(1), "steps": -X[:, ::-1].cumsum(1)})


def test_functions_take_attributes_and_defaults(work):
    got = compiled(work, calling()).run({"x": X})
    np.testing.assert_equal(got, {"y": np.maximum(X, X / 8), "z": np.maximum(X, X / 4)})


def test_sequences(work):
    np.testing.assert_equal(compiled(work, sequences()).run({"x": X}), {"y": X[[1, 1]].T, "n": 2})


def test_the_pieces_of_a_split_need_no_sequence(work):
    nodes = [node("SplitToSequence", "x, two", "pieces", axis=1), node("SequenceAt", "pieces, last", "y")]
    data = model(nodes, ROWS, "y", {"two": np.int64(2), "last": np.int64(-1)})
    assert "while" not in emitted(work, data, "core")
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], X[:, 2:])


# ---- Weights


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        (typed("w", "float32", [2]) + field(4, [1.5, -2.0]), [1.5, -2]),
        (typed("w", "float16", [2]) + field(5, [0x3E00, 0xC000]), [1.5, -2]),
        (typed("w", "int8", [2]) + field(5, [-3, 4]), [-3, 4]),
        (typed("w", "int64", [2]) + field(7, [-3, 2**20]), [-3, 2**20]),
        (typed("w", "bool", [2]) + field(9, b"\x02\x00"), [1, 0]),
        (typed("w", INT4, [3]) + field(9, b"\x7f\x08"), [-1, 7, -8]),
        (tensor("w", np.uint16([65535, 1])), [65535, 1]),
    ],
)
def test_each_way_to_store_a_tensor(work, stored, wanted):
    data = model([node("Cast", "w", "y", to=1)], [], "y", {"w": stored})
    np.testing.assert_array_equal(compiled(work, data).run({})["y"], np.float32(wanted))


def test_codes_of_four_bits_saturate_at_four_bits(work):
    nodes = [node("QuantizeLinear", "x, scale, zero", "q"), node("DequantizeLinear", "q, scale, zero", "y")]
    data = model(nodes, ROWS, "y", {"scale": np.float32(0.25), "zero": typed("zero", INT4, []) + field(9, b"\x01")})
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], np.clip(X, -2.25, 1.5))


def beside(location, **entries):
    return layer(external("w", "float32", W.shape, location=location, **entries))


def test_external_data(work):
    (work / "data").mkdir()
    (work / "data/w").write_bytes(b"12345" + W.tobytes())
    data = beside("data/w", offset=5, length=W.nbytes)
    np.testing.assert_array_equal(compiled(work, data).run({"x": X})["y"], np.maximum(X @ W, 0))
    assert "is an input" in failed(work.irc("model.onnx", "-o", "data/w"))
    assert (work / "data/w").stat().st_size == 5 + W.nbytes


def test_external_data_in_the_cache_of_a_hub(work):
    for folder in ("blobs", "snapshot"):
        (work / folder).mkdir()
    for name, data in (("model.onnx", beside("model.data")), ("model.data", W.tobytes())):
        (work / "blobs" / name[::-1]).write_bytes(data)
        (work / "snapshot" / name).symlink_to(f"../blobs/{name[::-1]}")
    succeeded(work.irc("snapshot/model.onnx", "--target", "cpu", "-o", "model.bin"))
    np.testing.assert_array_equal(Model(work / "model.bin").run({"x": X})["y"], np.maximum(X @ W, 0))


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../secret", "not within the model's folder"),
        ("{outside}", "not within the model's folder"),
        ("link", "leads out of the model's folder"),
        ("absent", "No such file"),
        ("short", "cut short"),
        ("pointer", "Git LFS pointer"),
        ("pipe", "not a plain file"),
    ],
)
def test_external_data_that_is_refused(work, location, cause):
    (work / "secret").write_bytes(W.tobytes())
    inner = type(work)(work / "inner")
    inner.folder.mkdir()
    (inner / "link").symlink_to("../secret")
    (inner / "short").write_bytes(W.tobytes()[:-1])
    (inner / "pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 48\n")
    os.mkfifo(inner / "pipe")
    message = refused(inner, beside(location.format(outside=work / "secret")))
    assert "tensor 'w'" in message and cause in message


# ---- Refusals


def test_a_file_that_is_cut_short_anywhere(work):
    data = layer()
    for length in (*range(1, len(data), 13), len(data) - 6, len(data) - 1):
        assert "cut short" in refused(work, data[:length])


def test_a_git_lfs_pointer(work):
    assert "Git LFS" in refused(work, b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")


def test_all_missing_ops_are_listed_at_once(work):
    inner = graph([node("com.example.Hidden", "x", "a")], [], "a")
    nodes = [
        node("StringNormalizer", "words", "a0"),
        node("ai.onnx.ml.ZipMap", "x", "b"),
        node("ai.onnx.preview.training.Adam", "x", "c"),
        node("If", "x", "y", then_branch=inner, else_branch=inner),
    ]
    message = refused(work, model(nodes, [*ROWS, port("words", STRING, [2])], "y"))
    for line in (
        "4 kinds of op are not supported",
        "onnx.StringNormalizer (first at op 1): strings",
        "ai.onnx.ml.ZipMap (first at op 2): classical",
        "Adam (first at op 3): training",
        "com.example.Hidden",
    ):
        assert line in message


def nested(depth):
    inner = graph([], [], "x")
    for _ in range(depth):
        inner = graph([node("If", "flag", "y", then_branch=inner, else_branch=graph([], [], "x"))], [], "y")
    return model(
        [node("If", "flag", "z", then_branch=inner, else_branch=inner)], [*ROWS, port("flag", "bool", [])], "z"
    )


def doubling_calls(depth):
    calls = [[node(f"my.F{i + 1}", "a", "b"), node(f"my.F{i + 1}", "b", "c")] for i in range(depth)]
    functions = [
        function(f"my.F{i}", "a", "c", nodes) for i, nodes in enumerate([*calls, [node("Identity", "a", "c")]])
    ]
    return model([node("my.F0", "x", "y")], ROWS, "y", functions=functions)


def one(op, inputs="x", **attributes):
    return model([node(op, inputs, "y", label="mine", **attributes)], ROWS, "y", {"w": W.T.copy()})


FAULTS = {
    "op 1 in mine: error: onnx.MatMul: the inner extents differ: 3 and 4": lambda: one("MatMul", "x, w"),
    "attribute 'slope' is unknown": lambda: one("LeakyRelu", slope=0.1),
    "names the type float8e4m3fn": lambda: one("Cast", to=17),
    "nothing defines 'z'": lambda: one("Relu", "z"),
    "'y' is computed from itself": lambda: one("Relu", "y"),
    "'x' is defined twice": lambda: model([node("Relu", "x", "x")], ROWS, "x"),
    "input 'x' is string": lambda: model([], [port("x", STRING, [1])], "x"),
    "output 'x' is uint32": lambda: model([], ROWS, [port("x", "uint32")]),
    "has 8 bytes of data, but its type takes 48": lambda: layer(typed("w", "float32", [3, 4]) + field(9, bytes(8))),
    "over 2^40 elements": lambda: layer(typed("w", "float32", [2**40, 2**40])),
    "training is out of irc's scope": lambda: one("BatchNormalization", "x, w, w, w, w", training_mode=1),
    "nested more than 100 deep": lambda: nested(120),
    "exceeds the limit of 1000000 ops": lambda: doubling_calls(40),
    "call each other without end": lambda: model(
        [node("my.F", "x", "y")], ROWS, "y", functions=[function("my.F", "a", "b", [node("my.F", "a", "b")])]
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_each_fault_is_named(work, cause):
    message = refused(work, FAULTS[cause]())
    assert message.startswith("model.onnx: ") and cause in message


def test_weights_cannot_be_given_beside_a_model_that_has_them(work):
    np.savez(work / "other.npz", w=W)
    assert "holds its own weights" in refused(work, layer(), "--params", "other.npz")
