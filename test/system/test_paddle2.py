"""Paddle 2's programs and weights. test/paddle/test_pdmodel.py compares the ops with Paddle."""

import numpy as np
import pytest
from harness import Model, call, failed, succeeded
from pdmodel_files import BIAS, MATRIX, Program, block, linear, loop, op, stored, variable

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(4, 2, 3)))
ROWS = np.float32([[1, 2], [-3, 1], [4, 0]])


def compiled(work, source="net", *flags):
    assert not succeeded(work.irc(source, "--target", "cpu", "-o", "model.bin", *flags)).stderr
    return Model(work / "model.bin")


def outputs_of(work, program, **feeds):
    program.save(work / "net")
    return list(compiled(work).run(feeds).values())


def refusal(work, source="net"):
    message = failed(work.irc(source, "--target", "cpu", "-o", "model.bin"))
    assert not (work / "model.bin").exists() and message.count("error:") == 1
    return message


def check_linear(model):
    outputs = model.run({"x": X, "gain": np.float32([3])})
    assert list(outputs) == ["save/y", "p"]
    np.testing.assert_allclose(outputs["save/y"], (X.reshape(4, 6) @ MATRIX + BIAS) * 3, rtol=1e-5)


def check_loop(model):
    sums, last = model.run({"x": ROWS}).values()
    assert sums.tolist() == [[1, 2], [-5, 4], [-1, 4]] and last.tolist() == [4, 0]


@pytest.mark.parametrize(
    "name, combined",
    [("a.pdmodel", "a.pdiparams"), ("__model__", "__params__"), ("model", "params"), ("__model__", None)],
)
def test_each_layout_of_files(work, name, combined):
    linear().save(work / "net", name, combined)
    check_linear(compiled(work))
    (work / "net" / name).rename(work / "moved")
    (work / "model.bin").unlink()
    assert "name the weights with --params" in refusal(work, "moved")
    check_linear(compiled(work, "moved", "--params", f"net/{combined or ''}"))


def test_inputs_are_in_the_order_of_their_columns(work):
    linear().save(work / "net")
    text = succeeded(work.irc("net", "--emit", "ir")).stdout
    assert text.index('name:"x"') < text.index('name:"gain"')
    assert compiled(work, "net", "--fetch", "%q").run({"x": X * 0})["%q"].tolist() == [BIAS.tolist()] * 4


def test_its_text_reads_back(work):
    linear().save(work / "net")
    succeeded(work.irc("net", "--emit", "ir", "-o", "printed.ir"))
    check_linear(compiled(work, "printed.ir", "--params", "net/inference.pdiparams"))
    linear().save(work / "each", "__model__", None)
    succeeded(call(work.programs / "iropt", "each", "-o", "whole.ir", cwd=work.folder))
    check_linear(compiled(work, "whole.ir"))


def test_a_loop_with_a_branch_and_an_array(work):
    loop().save(work / "net")
    check_loop(compiled(work))
    succeeded(work.irc("net", "--emit", "ir", "-o", "printed.ir"))
    check_loop(compiled(work, "printed.ir"))
    text = (work / "printed.ir").read_text()
    assert text.count('"pd_op.if"') == 1 and '"pd_op.slice" (%x,' in text


def test_a_block_that_overwrites_a_variable_or_a_placeholder(work):
    ops = [
        op("relu", "X=x", "Out=y"),
        op("assign_value", "", "Out=z", shape=[1], dtype=5, fp32_values=[1.77113e27]),
        op("conditional_block", "Cond=c", "Out=y,z", sub_block=1, is_scalar_condition=True),
        op("cast", "X=c", "Out=mask", out_dtype=2),
        op("select_input", "X=y,z Mask=mask", "Out=chosen"),
    ]
    inner = block([], [op("concat", "X=y,y", "Out=y"), op("scale", "X=x", "Out=z", scale=3.0)])
    Program("x c", [variable("x", 3, 2), variable("c", 1, dtype="bool")], ops, "y chosen", inner).save(work / "net")
    model, kept = compiled(work), np.maximum(ROWS, 0).tolist()
    for taken, wanted in (True, [kept * 2, (ROWS * 3).tolist()]), (False, [kept, kept]):
        assert [each.tolist() for each in model.run({"x": ROWS, "c": np.array([taken])}).values()] == wanted


def test_the_side_of_lower_rank_gains_axes(work):
    ops = [op("assign", "X=x", "Out=y"), op("conditional_block", "Cond=c", sub_block=1, is_scalar_condition=True)]
    inner = block([variable("both", 2, 3, 2)], [op("stack", "X=x,x", "Y=both"), op("assign", "X=both", "Out=y")])
    Program("x c", [variable("x", 3, 2), variable("c", 1, dtype="bool")], ops, "y", inner).save(work / "net")
    model = compiled(work)
    for count in (1, 2):
        assert model.run({"x": ROWS, "c": np.array([count == 2])})["y"].tolist() == [ROWS.tolist()] * count


@pytest.mark.parametrize("reverse", [False, True])
def test_a_static_rnn(work, reverse):
    names = {"states": ["new"], "ex_states": ["old"], "reverse": reverse, "sub_block": 1}
    ops = [op("recurrent", "inputs=x initial_states=first", "outputs=new", **names)]
    inner = [op("elementwise_sub", "X=x Y=old", "Out=d"), op("rnn_memory_helper", "X=d", "Out=new")]
    inner = block([variable(name, 2) for name in ("x", "old", "d", "new")], inner)
    program = Program("x", [variable("x", -1, 2), variable("new", -1, 2)], ops, "new", inner, weights={"first": BIAS})
    state, wanted = BIAS, np.empty_like(ROWS)
    for i in range(3)[:: -1 if reverse else 1]:
        wanted[i] = state = ROWS[i] - state
    np.testing.assert_array_equal(outputs_of(work, program, x=ROWS)[0], wanted, strict=True)


def test_a_parameter_that_is_assigned_is_state(work):
    ops = [op("elementwise_add", "X=total Y=x", "Out=total")]
    Program("x", [variable("x", 2)], ops, "total", weights={"total": BIAS}).save(work / "net")
    assert "builtin.set_parameter" in succeeded(work.irc("net", "--emit", "ir")).stdout
    assert compiled(work).run({"x": ROWS[0]})["total"].tolist() == [2, 0]


def test_ops_in_their_old_forms(work):
    """Each is the op that gives y, the shape that is declared for it, and the answer."""
    image = np.float32(RNG.normal(size=(1, 1, 5, 3)))
    cases = [
        ("reduce_max", "X=x", {"dim": [0], "reduce_all": True}, [1], [X.max()]),
        ("reduce_max", "X=x", {"dim": []}, [], X.max()),
        ("reduce_min", "X=x", {"dim": ("one",)}, [-1, 3], X.min(1)),
        ("elementwise_mul", "X=x Y=pair", {"axis": 1}, [], X * BIAS[:, None]),
        ("elementwise_add", "X=x Y=one", {}, [], X + 1),
        ("flatten2", "X=x", {"axis": 2}, [], X.reshape(8, 3)),
        ("relu6", "X=x", {"threshold": 0.5}, [], X.clip(0, 0.5)),
        ("isfinite", "X=x", {}, [1], [True]),
        ("one_hot", "X=ids", {"depth": 3}, [], np.eye(3, dtype=np.float32)[[2, 0]]),
        ("strided_slice", "Input=x", {"axes": [0], "starts": [99], "ends": [-1], "strides": [-1]}, [], X[::-1]),
        ("pad2d", "X=image", {"paddings": [1, 0, 2, 3], "mode": "edge"}, [],
         np.pad(image, [(0, 0), (0, 0), (1, 0), (2, 3)], "edge")),
        ("nearest_interp", "X=image", {"scale": 1.7, "align_corners": False, "interp_method": "nearest"}, [],
         image[:, :, np.arange(8) * 5 // 8][..., np.arange(5) * 3 // 5]),
        ("dequantize_linear", "X=codes Scale=one_real", {"quant_axis": -1, "bit_length": 4}, [], np.float32([1, -1])),
    ]  # fmt: skip
    weights = {"one": np.int64([1]), "pair": BIAS, "ids": np.int64([[2], [0]]), "image": image}
    weights |= {"codes": np.int8([7, -7]), "one_real": np.float32([1])}
    variables = [variable("x", -1, 2, 3), *(variable(f"y{i}", *case[3]) for i, case in enumerate(cases))]
    ops = [op(kind, slots, f"Out=y{i}", **attributes) for i, (kind, slots, attributes, *_) in enumerate(cases)]
    ops[-1] = op(*cases[-1][:2], f"Y=y{len(cases) - 1}", **cases[-1][2])
    program = Program("x", variables, ops, " ".join(f"y{i}" for i in range(len(cases))), weights=weights)
    for got, (kind, *_, wanted) in zip(outputs_of(work, program, x=X), cases, strict=True):
        assert (got.dtype, got.shape) == (np.array(wanted).dtype, np.shape(wanted)), kind
        np.testing.assert_allclose(got, wanted, rtol=1e-6, err_msg=kind)


def test_sequences_follow_the_values(work):
    variables = [variable("x", -1, 2, 3), variable("lengths", -1, dtype="int64"), variable("doubled", -1, 3)]
    ops = [
        op("sequence_unpad", "X=x Length=lengths", "Out=rows"),
        op("scale", "X=rows", "Out=doubled", scale=2.0),
        op("sequence_pool", "X=doubled", "Out=y MaxIndex=places", pooltype="LAST"),
    ]
    (y,) = outputs_of(work, Program("x lengths", variables, ops, "y"), x=X, lengths=np.int64([2, 1, 0, 2]))
    np.testing.assert_array_equal(y, np.stack([X[0, 1], X[1, 0], X[2, 0] * 0, X[3, 1]]) * 2, strict=True)


def test_sequences_that_leave_a_branch_are_not_taken_for_one(work):
    variables = [variable("x", -1, 2, 3), variable("n", -1, dtype="int64"), variable("c", 1, dtype="bool")]
    ops = [
        op("sequence_unpad", "X=x Length=n", "Out=rows"),
        op("conditional_block", "Cond=c", "Out=rows", sub_block=1, is_scalar_condition=True),
        op("sequence_reverse", "X=rows", "Y=y"),
    ]
    Program("x n c", variables, ops, "y", block([], [op("relu", "X=rows", "Out=rows")])).save(work / "net")
    assert "does not carry their lengths" in refusal(work)


def test_a_fed_lod_tensor_is_one_sequence(work):
    ops = [op("ctc_align", "Input=x", "Output=y", blank=0)]
    Program("x", [variable("x", -1, 1, dtype="int64", levels=1)], ops, "y").save(work / "net")
    model = compiled(work)
    for tokens, wanted in ([3, 3, 0, 3, 1], [[3], [3], [1]]), ([0, 0], [[-1]]):
        assert model.run({"x": np.int64(tokens)[:, None]})["y"].tolist() == wanted


def test_boxes_by_lod_are_for_one_image(work):
    ops = [op("box_clip", "Input=x ImInfo=info", "Output=y")]
    Program("x info", [variable("x", -1, 4), variable("info", -1, 3)], ops, "y").save(work / "net")
    model, feeds = compiled(work), {"x": np.float32([[-1, 2, 50, 50]]), "info": np.float32([[20, 40, 2]])}
    assert model.run(feeds)["y"].tolist() == [[0, 2, 19, 9]]
    assert "one image at a time" in model.run_error(feeds | {"info": np.float32([[20, 40, 2]] * 2)})


def one_op(*ops, inner=()):
    return Program("x", [variable("x", -1, 4), variable("c", 1, dtype="bool")], list(ops), "y", *inner)


def test_all_missing_ops_are_listed(work):
    inner = block([], [op("beam_search", "ids=x", "selected_ids=y"), op("mystery", "X=x", "Out=y")])
    ops = op("mystery", "X=x", "Out=y"), op("relu_grad", "X=x", "Out=y"), op("while", "Condition=c", sub_block=1)
    one_op(*ops, inner=[inner]).save(work / "net")
    first, *listed = refusal(work).splitlines()
    assert first == "net/inference.pdmodel: op 2: error: 3 kinds of op are not supported:"
    assert [line.split()[0] for line in listed] == ["mystery", "relu_grad", "beam_search"]
    assert "gradients" in listed[1] and "LoD" in listed[2] and "first at op 5" in listed[2]


def test_a_plugin_defines_a_missing_op(work):
    one_op(op("mystery", "X=x", "Out=y", by=3.0)).save(work / "net")
    assert "op 2: error: mystery: this op is not supported" in refusal(work)
    rules = "op custom_op.mystery (%x) {by:real} -> (%out) { (%out) = pd_op.scale (%x) {scale:$by} }"
    (work / "my.rules").write_text(rules)
    assert compiled(work, "net", "--plugin", "my.rules").run({"x": np.ones((1, 4), "f")})["y"].tolist() == [[3] * 4]


@pytest.mark.parametrize(
    "faulty, expected",
    [
        (op("relu", "X=absent", "Out=y"), "relu: it reads 'absent', which is no input and no parameter"),
        (op("relu", "X=x Extra=x", "Out=y"), "its input 'Extra' is not supported"),
        (op("relu", "X=x", "Out=y", fuse_activation="gelu"), "'fuse_activation' is \"gelu\", as in a model that"),
        (op("swish", "X=x", "Out=y", beta=2.0), "attribute 'beta' is 2, but only 1 is supported"),
        (op("softmax", "X=x", "Out=y", axis=("x",)), "'axis' is given as a tensor, but must be a constant"),
        (op("cast", "X=x", "Out=y", out_dtype=29), "the code 29, which is no dtype"),
        (op("mul", "X=x", "Out=y"), "its input 'Y' must be a matrix"),
        (op("elementwise_add", "X=x", "Out=y"), "its input 'Y' is missing"),
        (op("elementwise_add", "X=x Y=x,x", "Out=y"), "its input 'Y' has 2 variables"),
        (op("flatten", "X=x", "Out=y", axis="one"), "attribute 'axis' must be a constant number"),
        (op("pad2d", "X=x", "Out=y", paddings=[1]), "attribute 'paddings' must be a list of 4 numbers"),
        (op("while", "Condition=x"), "attribute 'sub_block' is missing"),
        (op("while", "Condition=x", sub_block=1), "the file lacks its block, number 1; is it cut short?"),
        (op("while", "Condition=x", sub_block=0), "its block, number 0, is also that of another op"),
        (op("conditional_block", "Cond=x"), "as those of IfElse do, is not supported"),
        (op("select_input", "X=x Mask=x", "Out=y"), "it must choose one of two variables"),
        (op("generate_proposals", "ImInfo=x", min_size=8.0), "a 'min_size' above 1"),
        (op("sequence_conv", "X=x", paddingTrainable=True), "trained padding"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_op(work, faulty, expected):
    one_op(faulty).save(work / "net")
    message = refusal(work)
    assert message.startswith("net/inference.pdmodel: op 2: error: ") and expected in message


def test_an_attribute_that_paddle_does_not_read(work):
    one_op(op("relu", "X=x", "Out=y", out_threshold=2.5, unset=0, my_note=1)).save(work / "net")
    warning = succeeded(work.irc("net", "--emit", "ir")).stderr
    assert warning.count("warning") == 1 and "attribute 'my_note'" in warning


def test_damaged_files(work):
    program = loop()
    program.save(work / "net")
    for length in (4, 20, len(program.bytes) // 2, len(program.bytes) - 1):
        (work / "net/inference.pdmodel").write_bytes(program.bytes[:length])
        assert "cut short" in refusal(work)
    (work / "net/inference.pdmodel").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "Git LFS pointer" in refusal(work)


def test_damaged_weights(work):
    linear().save(work / "net", "__model__", None)
    assert "it is an input, and would be overwritten" in failed(work.irc("net", "-o", "net/w_2"))
    for contents, expected in [
        (stored(MATRIX)[:-1], "net/w_2: error: the file is cut short at parameter 'w_2'"),
        (stored(MATRIX) * 2, "the file holds more than parameter 'w_2'"),
        (stored(BIAS), "parameter 'w_2' is stored as tensor<2xf32>"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        (work / "net/w_2").write_bytes(contents)
        assert expected in refusal(work)
    (work / "net/w_2").unlink()
    assert "net/w_2: error: cannot read it" in refusal(work)


def test_a_name_cannot_lead_out_of_the_folder(work):
    Program("", [], [op("relu", "X=../w", "Out=y")], "y", weights={"../w": BIAS}).save(work / "net", combined=None)
    assert "the name of parameter '../w' leads out of the folder" in refusal(work)
