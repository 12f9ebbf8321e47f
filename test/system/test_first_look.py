"""irc --info, and the inputs that irrun --bench makes up."""

import numpy as np
import onnx_files as onnx
import pdmodel_files as old
import pytest
from harness import ROOT, failed, load_arrays, succeeded


def info(work, *words):
    done = succeeded(work.irc(*words, "--info"))
    assert not done.stderr
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_an_export_is_listed_with_inferred_types(work):
    lines = info(work, ROOT / "docs/examples/digits")
    assert lines[:3] == ["inputs:", "pictures: f32[pictures.0, 1, 8, 8]", "outputs:"]
    assert lines[3:5] == ["fetch_name_0: i64[pictures.0]", "fetch_name_1: f32[pictures.0]"]
    counts = [int(line.split()[0]) for line in lines[6:-1]]
    assert lines[5] == f"ops: {sum(counts)}, of {len(counts)} kinds" and counts == sorted(counts, reverse=True)
    assert "2 pd_op.conv2d" in lines and lines[-1] == "irc lacks none of them"
    assert not list(work.folder.iterdir())


def test_text_needs_no_weights_and_takes_shapes(work):
    work.write_program("""(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
        (%w) = builtin.parameter () {parameter_name:"w"} -> tensor<4x3xf32>
        (%a) = pd_op.matmul (%x, %w)
        () = pd_op.fetch (%a) {name:"line\\nbreak"}""")
    wanted = ["inputs:", "x: f32[5, 4]", "outputs:", "line\\nbreak: f32[5, 3]", "ops: 1, of 1 kind", "1 pd_op.matmul"]
    assert info(work, "model.ir", "--shape", "x=5x4")[:-1] == wanted
    assert info(work, "model.ir", "--shape", "x.0=5")[:-1] == wanted
    assert "--shape names 'x.2'" in failed(work.irc("model.ir", "--shape", "x.2=5", "--info"))


def test_ops_that_irc_lacks_are_listed_with_the_declared_types(work):
    work.write_program("""(%x) = pd_op.data () {name:"x", shape:[-1,4]}
        (%a) = pd_op.relu_grad (%x)
        (%b) = my.twice (%a)
        (%c) = my.twice (%b) -> tensor<-1x4xf16>
        () = pd_op.fetch (%c) {name:"y"}
        () = pd_op.fetch (%b) {name:"z"}""")
    lines = info(work, "model.ir")
    assert lines[:5] == ["inputs:", "x: f32[-1, 4]", "outputs:", "y: f16[-1, 4]", "z: ?"]
    assert lines[-3:-1] == ["irc lacks:", "my.twice (first at line 4)"] and "gradients" in lines[-1]
    (work / "my.rules").write_text("op my.twice (%x) -> (%y) {\n(%y) = pd_op.add (%x, %x)\n}\n")
    assert info(work, "model.ir", "--plugin", "my.rules")[-2] == "irc lacks:"


@pytest.mark.parametrize("op", ["Relu", "Mystery"])
def test_onnx(work, op):
    nodes = [onnx.node(op, "x", "a"), onnx.node("Softmax", "a", "y")]
    ports = [[onnx.port(name, shape=["batch", 3])] for name in "xy"]
    (work / "m.onnx").write_bytes(onnx.model(nodes, *ports))
    lines, extent = info(work, "m.onnx"), "x.0" if op == "Relu" else "-1"
    assert lines[:4] == ["inputs:", f"x: f32[{extent}, 3], named [batch,]", "outputs:", f"y: f32[{extent}, 3]"]
    assert '"batch"' in succeeded(work.irc(".", "--emit", "metadata")).stdout
    assert lines[4:7] == ["ops: 2, of 2 kinds", f"1 onnx.{op}", "1 onnx.Softmax"]
    assert lines[-1] == ("irc lacks none of them" if op == "Relu" else "onnx.Mystery (first at op 1)")


def test_paddle_2_keeps_its_names(work):
    old.linear().save(work / "linear")
    assert info(work, "linear")[-4:-1] == ["1 elementwise_add", "1 mul", "1 scale"]
    variables = [old.variable("x", -1, 2), old.variable("y", -1, dtype="int64")]
    old.Program("x", variables, [old.op("mystery", "X=x", "Out=y")], "y").save(work / "odd")
    assert info(work, "odd") == [
        *("inputs:", "x: f32[-1, 2]", "outputs:", "y: i64[-1]"),
        *("ops: 1, of 1 kind", "1 mystery", "irc lacks:", "mystery (first at op 2)"),
    ]


def test_a_wrong_program_is_listed_and_fails(work):
    work.write_program("""(%x) = pd_op.data () {name:"x"} -> tensor<2x4xf32>
        (%y) = pd_op.matmul (%x, %x)
        () = pd_op.fetch (%y) {name:"y"}""")
    done = work.irc("model.ir", "--info")
    assert "inner extents differ" in failed(done) and "x: f32[2, 4]" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("but it has an error")
    assert "--info compiles nothing" in failed(work.irc("model.ir", "--info", "-o", "model.bin"), 2)


@pytest.fixture
def encoder(work):
    """Its two inputs share their extents."""
    ports = [onnx.port("ids", "int64", ["batch", "length"]), onnx.port("gains", shape=["batch", "length", 2])]
    nodes = [onnx.node("Gather", "table,ids", "rows"), onnx.node("Mul", "rows,gains", "y")]
    (work / "m.onnx").write_bytes(onnx.model(nodes, ports, "y", {"table": np.float32([[0, 0], [2, 2]])}))
    succeeded(work.irc("m.onnx", "--target", "cpu", "-o", "m.bin"))
    np.save(work / "ids.npy", np.ones((3, 4), np.int64))
    return lambda *words: work.irrun("m.bin", "--repeat", "2", "-o", "out.npz", *words)


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("--bench --shape ids=3x4", (3, 4, 2)),
        ("--bench --shape gains=-1x4x2", (1, 4, 2)),
        ("--profile --shape ids.1=7 --shape ids.0=2", (2, 7, 2)),
        ("--bench --feed ids.npy", (3, 4, 2)),
    ],
)
def test_inputs_are_made_up(work, encoder, words, shape):
    assert f"made up gains: f32[{','.join(map(str, shape))}]\n" in succeeded(encoder(*words.split())).stdout
    y = load_arrays(work / "out.npz")["y"]
    assert y.shape == shape and ((y > 0) & (y <= 2)).all() and len(np.unique(y)) == y.size


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--bench", 1, "give their open extents with --shape ids.1=N; or give --feed"),
        ("--bench --shape idz=1x2", 1, "no input or open extent named 'idz'; did you mean 'ids'?"),
        ("--bench --shape ids=4", 1, "input 'ids' has 2 axes, not 1"),
        ("--bench --shape ids.1=4x4", 1, "takes one number"),
        ("--bench --shape gains=1x4x3", 1, "must be f32[-1,-1,2], but was given f32[1,4,3]"),
        ("--bench --shape ids=4000000000x4000000000", 1, "out of memory for input 'ids'"),
        ("--bench --shape ids=3x4 --feed ids.npy", 1, "both a feed and a --shape"),
        ("--shape ids=3x4", 2, "--shape is for the inputs that --bench and --profile make up"),
        ("", 1, "input 'ids' is not fed"),
    ],
)
def test_what_cannot_be_made_up_is_named(encoder, words, status, message):
    assert message in failed(encoder(*words.split()), status)
