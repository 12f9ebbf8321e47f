"""Rules files: what they match, what they must leave alone, their numbers and their errors."""

import json
import os
import re
import sys
import textwrap

import numpy as np
import pytest
from harness import BUILD, ROOT, Model, call, failed, succeeded
from system.modes import LEVELS

EXAMPLES = ROOT / "docs/examples/passes"
MANUAL = "\n".join(re.findall(r"```rules\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.DOTALL))
SWISH = MANUAL[: MANUAL.index("rule one_product")]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4)).astype(np.float32)


def program(ops, **inputs):
    """The inputs are given by their types, and the output is %y."""
    lines = [f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{kind}>' for name, kind in inputs.items()]
    lines = lines or ['(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>']
    return "\n".join([*lines, textwrap.dedent(ops).strip(), '() = pd_op.fetch (%y) {name:"y"}'])


PRODUCT = program("(%s) = pd_op.sigmoid (%x)\n(%y) = pd_op.multiply (%x, %s)")


def plugin(work, rules, name="my.rules"):
    (work / name).write_bytes(rules if isinstance(rules, bytes) else textwrap.dedent(rules).encode())
    return "--plugin", name


def iropt(work, *words):
    return call(BUILD / "tools/iropt", *words, cwd=work.folder)


def rewritten(work, rules, text, *passes):
    """The names of the ops that are left, without the constants, and the reasons of --why-not."""
    names = [word for name in passes or ["my"] for word in ("--pass", name)]
    done = succeeded(iropt(work, work.write_program(text), *plugin(work, rules), *names, "--why-not", names[-1]))
    ops = re.findall(r'= "(?:pd_op\.)?([\w.]+)"', done.stdout)
    return [op for op in ops if op not in {"data", "full", "full_int_array", "core.input", "core.output"}], done.stderr


def agree(work, rules, text, **feeds):
    feeds = feeds or {"x": X}
    want = work.compile(text).run(feeds)["y"]
    np.testing.assert_allclose(work.compile(text, *plugin(work, rules)).run(feeds)["y"], want, 1e-5, 1e-6)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# ---- The examples and the manual


@pytest.mark.parametrize("mode", LEVELS)
def test_the_examples_give_the_right_numbers(work, mode):
    def run(name, **feeds):
        flags = *mode.compile_flags, "--plugin", EXAMPLES / f"{name}.rules"
        succeeded(work.irc(EXAMPLES / f"{name}.ir", *flags, "-o", "model.bin"))
        return mode.run(Model(work / "model.bin"), feeds)["y"]

    x, gain, bias = (RNG.normal(size=shape).astype(np.float32) for shape in [(2, 3, 8), 8, 8])
    want = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3) * gain + bias
    np.testing.assert_allclose(run("layer_norm", x=x, gain=gain, bias=bias), want, 1e-5, 1e-6)
    np.testing.assert_allclose(run("gated", x=X, gate=-X), X * softmax(-X, 0), 1e-5, 1e-6)


def test_the_first_pass_of_the_tutorial_goes_as_shown(work):
    page = (ROOT / "docs/passes.md").read_text()
    steps = re.findall(r"^    \$ (.*)\n((?:    (?!\$).*\n)*)", page, re.MULTILINE)
    path = os.pathsep.join([str(work.programs), os.path.dirname(sys.executable), os.defpath])
    for command, shown in steps:
        if command.startswith("cat "):
            (work / command.removeprefix("cat ")).write_text(textwrap.dedent(shown))
        assert succeeded(call("sh", "-c", command, cwd=work.folder, env={"PATH": path})).stdout == textwrap.dedent(
            shown
        )
    assert (work / "model.bin").exists()


def test_the_examples_are_short():
    assert len((EXAMPLES / "layer_norm.rules").read_text().splitlines()) < 25
    assert len((EXAMPLES / "gated.rules").read_text().splitlines()) < 10


@pytest.mark.parametrize(
    ("old", "new", "fuses"),
    [
        ("pd_op.multiply (%centred, %centred)", "pd_op.pow (%centred) {y:2}", True),
        ("value:[-1]", "value:[2]", True),
        ("value:[-1]", "value:[1]", False),
        ("(%1) = pd_op.full_int_array () {value:[-1]}", "(%1) = pd_op.full_int_array () {value:[1]}", False),
        ('"gain"} -> tensor<8x', '"gain"} -> tensor<1x', False),
        ("value:1}", "value:2}", False),
        ("(%x, %mean)", "(%mean, %x)", False),
    ],
)
def test_the_layer_norm_is_told_from_what_is_like_it(work, old, new, fuses):
    text = (EXAMPLES / "layer_norm.ir").read_text().partition("\n")[2]
    assert old in text
    ops, _ = rewritten(work, (EXAMPLES / "layer_norm.rules").read_text(), text.replace(old, new))
    assert (ops == ["layer_norm"]) == fuses


FOR_REWRITES = program(
    """
    (%a) = pd_op.matmul (%x, %v)
    (%s) = pd_op.sigmoid (%a)
    (%b) = pd_op.matmul (%x, %w)
    (%c) = pd_op.multiply (%s, %a)
    (%d, %mask) = pd_op.dropout (%b) {p:0.1, is_test:true, mode:"upscale_in_train"}
    (%e) = pd_op.add (%c, %d)
    (%f) = pd_op.transpose (%e) {perm:[1,2,0]}
    (%g) = pd_op.transpose (%f) {perm:[0,2,1]}
    (%four) = pd_op.full () {shape:[], value:4}
    (%y) = pd_op.divide (%g, %four)
    """,
    x="-1x3x4xf32",
    v="4x5xf32",
    w="4x1xf32",
)


def test_the_rewrites_of_the_manual(work):
    ops = "builtin.combine concat matmul split builtin.split swish add transpose scale"
    assert rewritten(work, MANUAL, FOR_REWRITES)[0] == ops.split()
    shapes = {"x": (2, 3, 4), "v": (4, 5), "w": (4, 1)}
    agree(
        work,
        MANUAL,
        FOR_REWRITES,
        **{name: RNG.normal(size=shape).astype(np.float32) for name, shape in shapes.items()},
    )


FOR_OPS = program("""
    (%g) = my.gated (%x, %x)
    (%mean, %variance) = custom_op.moments (%g) {unbiased:true}
    (%norms) = my.row_norms (%x)
    (%shifted, %same) = custom_op.moments (%g, %x)
    (%both) = pd_op.add (%mean, %shifted)
    (%sum) = pd_op.add (%both, %variance)
    (%a) = pd_op.subtract (%sum, %norms)
    (%b) = pd_op.abs (%a)
    (%y) = pd_op.abs (%b)
    """)


@pytest.mark.parametrize("mode", LEVELS)
def test_the_ops_of_the_manual(work, mode):
    model = work.compile(FOR_OPS, *mode.compile_flags, *plugin(work, MANUAL))
    g = X * softmax(X, -1)
    want = abs(g.mean(-1) + (g + X).mean(-1) + g.var(-1, ddof=1) - np.linalg.norm(X, axis=1))
    np.testing.assert_allclose(mode.run(model, {"x": X})["y"], want, 1e-5, 1e-6)


def test_a_body_chooses_names_and_requires(work):
    def projecting(operands, columns):
        return program(f"(%y) = my.project ({operands}) {{heads:2}}", x="-1x4xf32", w=f"4x{columns}xf32", b="1xf32")

    feeds = {"x": X, "w": RNG.normal(size=(4, 6)).astype(np.float32), "b": np.float32([3])}
    want = (X @ feeds["w"]).reshape(3, 2, 3)
    for operands, bias in ("%x, %w", 0), ("%x, %w, %b", 3):
        model = work.compile(projecting(operands, -1), *plugin(work, MANUAL))
        np.testing.assert_allclose(model.run(feeds)["y"], want + bias, 1e-5, 1e-6)
    cause = "the columns do not divide among the heads"
    assert cause in model.run_error({**feeds, "w": feeds["w"][:, :5]})
    assert cause in work.compile_error(projecting("%x, %w", 5), *plugin(work, MANUAL))


def test_the_core_rule_of_the_manual(work):
    text = program("(%a) = pd_op.exp (%x)\n(%b) = pd_op.abs (%a)\n(%y) = pd_op.abs (%b)")
    assert "body:(abs(abs(exp(" in work.emit(text, "core")
    assert "body:(abs(exp(" in work.emit(text, "core", *plugin(work, MANUAL))
    assert "body:(abs(abs(" in work.emit(text, "core", *plugin(work, MANUAL), "--disable-pass", "my.fuse")


# ---- Matching


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("rank(%x) == 2 and extent(%x, -1) == 4 and size(%w) == 4", True),
        ("dtype(%x) == float32, dtype(%x) != f16, is_float(%x), not is_absent(%x)", True),
        ("is_constant(%w), not is_constant(%x), value(%w) == [1, 2, 3, 0.1], value(%w)[-2] > 2", True),
        ("has_one_user(%w), axis(%x, -1) == 1, shape(%y) == shape(%x), extent(%x, 0) >= 0", True),
        ("2 + 3 * 4 - -1 == 15, 7 / 2 == 3.5, div(-7, 2) == -4, mod(-7, 2) == 1, rank(%x)-1 == 1", True),
        ("pow(2, 3) == 8, sqrt(4) == abs(-2), floor(exp(1)) == 2, log(1) == min(0, max(1, 2))", True),
        ("concat(range(1, 3), 0) == [1, 2, 0], length([5, 6]) == 2, [5, 6, 7][[2, 0]] == [7, 5]", True),
        ("rank(%x) < 3 or extent(%x, 2) == 1, select(false, extent(%x, 7), 1) == 1", True),
        ("head([5, 6, 7], -1) == [5, 6], tail([5, 6, 7], 1) == [6, 7], [reverse([1, 2]), 3] == [2, 1, 3]", True),
        ("without([5, 6, 7], [0, -1]) == [6], with_ones([5, 6], [0, -1]) == [1, 5, 6, 1]", True),
        ("repeat(2, 3) == [2, 2, 2], product([]) == 1, product(shape(%x)) == 4 * extent(%x, 0)", True),
        ("extent(%x, 0) == 1", False),
        ("extent(%x, 0) != 1", False),
        ("not extent(%x, 0) > 5", False),
        ("extent(%x, 2) == 1", False),
        ("value(%x) == 1", False),
        ("16777217 == 16777216", False),
        ("dtype(%x) in [f16, bf16]", False),
    ],
)
def test_conditions(work, condition, holds):
    rules = f"rule r {{ (%y) = pd_op.subtract (%x, %w) }} where {condition} => {{ (%y) = pd_op.add (%x, %w) }}"
    text = program("(%w) = pd_op.assign_value () {shape:[4], values:[1,2,3,0.1]}\n(%y) = pd_op.subtract (%x, %w)")
    ops, notes = rewritten(work, rules, text)
    assert ops[-1] == ("add" if holds else "subtract"), notes


def test_an_attribute_that_is_not_named_matches_only_its_default(work):
    rules = "rule r { (%s) = pd_op.softmax (%x)\n(%y) = pd_op.log (%s) } => { (%y) = pd_op.log_softmax (%x) }"
    for attributes, ops in [("", ["log_softmax"]), ("axis:-1", ["log_softmax"]), ("axis:0", ["softmax", "log"])]:
        found, notes = rewritten(
            work, rules, program(f"(%s) = pd_op.softmax (%x) {{{attributes}}}\n(%y) = pd_op.log (%s)")
        )
        assert found == ops
    assert "rule r, at my.rules:1:17: 'axis' of pd_op.softmax is 0, and not its default" in notes


def test_pasted_lines_match_and_equal_constants_are_one_value(work):
    rules = """
        rule twice {
            (%c) = "pd_op.full" () {dtype:float32,place:Place(cpu),shape:[1],value:$v} : () -> tensor<1xf32>
            (%a) = "pd_op.scale" (%x, %c) {bias:(Float)0,stop_gradient:[false]}
            (%y) = "pd_op.scale" (%a, %c) : (tensor<-1x4xf32>, tensor<1xf32>) -> tensor<-1x4xf32>
        } => {
            (%c2) = pd_op.full () {shape:[1], value:$v * $v, dtype:dtype(%x)}
            (%y) = pd_op.scale (%x, %c2)
        }"""
    scales = "(%p) = pd_op.full () {shape:[1], value:3}\n(%a) = pd_op.scale (%x, %p)\n"
    scales += "(%q) = pd_op.full () {shape:[1], value:3}\n(%y) = pd_op.scale (%a, %q)"
    assert rewritten(work, rules, program(scales))[0] == ["scale"]
    assert rewritten(work, rules, program(scales.replace("3", "2", 1)))[0] == ["scale", "scale"]
    assert rewritten(work, rules, program(scales, x="2x5xf32"))[0] == ["scale", "scale"]
    agree(work, rules, program(scales))


@pytest.mark.parametrize(
    ("first", "second", "matches"),
    [
        ("scale (%x) {scale:2}", "scale (%x) {scale:2}", True),
        ("scale (%x) {scale:2}", "scale (%x) {scale:3}", False),
        ("softmax (%x) {axis:0}", "softmax (%x) {axis:1}", False),
        ("bernoulli (%x)", "bernoulli (%x)", False),
    ],
)
def test_what_is_computed_twice_is_one_value(work, first, second, matches):
    ops = f"(%a) = pd_op.{first}\n(%b) = pd_op.{second}\n(%s) = pd_op.sigmoid (%a)\n(%y) = pd_op.multiply (%b, %s)"
    assert ("swish" in rewritten(work, SWISH, program(ops))[0]) == matches


@pytest.mark.parametrize("kind", ["-1x4xf32", "f64", "3xi32"])
def test_a_number_takes_the_dtype_of_the_operand_beside_it(work, kind):
    rules = "rule r { (%y) = pd_op.abs (%x) } => { (%n) = pd_op.multiply (%x) {y:-1} (%y) = pd_op.maximum (%x, %n) }"
    text = program("(%y) = pd_op.abs (%x)", x=kind)
    assert rewritten(work, rules, text)[0] == ["multiply", "maximum"]
    agree(work, rules, text, x={"f64": np.float64(-2), "3xi32": np.int32([-1, 0, 5])}.get(kind, X))


def test_an_inner_value_stays_for_its_other_users_and_in_place_ops_match(work):
    text = program("""
        (%s) = pd_op.sigmoid (%x)
        (%a) = pd_op.multiply (%s, %x)
        (%t) = pd_op.sigmoid (%a)
        (%written) = pd_op.exp_ (%a)
        (%b) = pd_op.multiply (%a, %t)
        (%y) = pd_op.add_ (%b, %s)
        """)
    assert rewritten(work, SWISH, text)[0] == ["sigmoid", "swish", "sigmoid", "exp", "multiply", "add"]
    agree(work, SWISH, text)


def test_the_name_of_an_inner_value_may_be_used_again(work):
    rules = """rule sink { (%t) = pd_op.transpose (%x) {perm:$p} \n (%y) = pd_op.relu (%t) }
               => { (%t) = pd_op.relu (%x) \n (%y) = pd_op.transpose (%t) {perm:$p} }"""
    text = program("(%t) = pd_op.transpose (%x) {perm:[1,0]}\n(%y) = pd_op.relu (%t)")
    assert rewritten(work, rules, text)[0] == ["relu", "transpose"]
    agree(work, rules, text)


def test_rules_apply_inside_blocks_but_not_across_them(work):
    text = program(
        """
        (%s) = pd_op.sigmoid (%x)
        (%y) = pd_op.if (%c) {
            (%a) = pd_op.multiply (%x, %s)
            () = cf.yield (%a)
        } else {
            (%t) = pd_op.sigmoid (%x)
            (%b) = pd_op.multiply (%x, %t)
            () = cf.yield (%b)
        }""",
        x="-1x4xf32",
        c="b",
    )
    ops, notes = rewritten(work, SWISH, text)
    assert ops == ["sigmoid", "if", "multiply", "cf.yield", "swish", "cf.yield"]
    assert "pd_op.sigmoid is in another block" in notes


def test_a_draw_that_others_see_is_not_made_again(work):
    rules = """rule r { (%r) = pd_op.bernoulli (%x) \n (%y) = pd_op.square (%r) } => { (%y) = pd_op.bernoulli (%x) }"""
    draws = "(%r) = pd_op.bernoulli (%x)\n(%s) = pd_op.square (%r)\n(%y) = pd_op.add (%s, {})"
    assert rewritten(work, rules, program(draws.format("%x")))[0] == ["bernoulli", "add"]
    ops, notes = rewritten(work, rules, program(draws.format("%r")))
    assert ops == ["bernoulli", "square", "add"] and "must see the same random numbers" in notes


def test_a_replacement_that_would_come_too_late_is_declined(work):
    text = program(
        "(%a) = pd_op.matmul (%x, %v)\n(%w) = pd_op.exp (%a)\n(%y) = pd_op.matmul (%x, %w)", x="4x4xf32", v="4x4xf32"
    )
    ops, notes = rewritten(work, MANUAL, text)
    assert ops == ["matmul", "exp", "matmul"] and "is used before the replacement can be computed" in notes


def test_broadcasting_is_not_lost(work):
    rules = "rule first {\n(%y) = pd_op.maximum (%x, %z)\n} => {\n(%y) = pd_op.relu (%x)\n}"
    ops, notes = rewritten(work, rules, program("(%y) = pd_op.maximum (%x, %z)", x="-1xf32", z="-1xf32"))
    assert ops == ["maximum"] and "only the run can tell" in notes
    message = work.compile_error(program("(%y) = pd_op.maximum (%x, %z)", x="1xf32", z="3xf32"), *plugin(work, rules))
    assert message.startswith("my.rules:4:2: error: %y is tensor<3xf32>, but is replaced by tensor<1xf32>")
    assert "model.ir:4:8: note: pd_op.maximum: the rule first was tried here" in message


def test_open_extents_and_those_from_data_are_followed(work):
    rules = """
        rule flat { (%y) = pd_op.flatten (%x) {start_axis:1, stop_axis:2} }
        => { (%y) = pd_op.reshape (%x) {shape:[extent(%x, 0), extent(%x, 1) * extent(%x, 2)]} }
        rule signs { (%a) = pd_op.abs (%x) \n (%y) = pd_op.nonzero (%a) } => { (%y) = my.places (%x) }
        op my.places (%x) -> (%y) { (%all) = my.nonzero (%x) \n (%y) = core.map (%all) {body:(%all + %all - %all)} }
        op my.nonzero (%x) -> (%y) { (%y) = pd_op.nonzero (%x) }"""
    ops = "(%f) = pd_op.flatten (%x) {stop_axis:2}\n(%a) = pd_op.abs (%f)\n(%n) = pd_op.nonzero (%a)\n"
    text = program(ops + "(%y) = pd_op.add (%n, %n)", x="-1x2x2xf32")
    assert rewritten(work, rules, text)[0][-3:] == ["reshape", "my.places", "add"]
    agree(work, rules, text, x=np.maximum(X, 0).reshape(3, 2, 2))


def test_rules_on_core_ops_take_expressions_apart(work):
    rules = """
        rule into_epilogue {
            (%p) = core.matmul (%x, %w)
            (%y) = core.map (%p) {body:($factor * %p)}
        } where $factor > 1 => {
            (%y) = core.matmul (%x, %w) {epilogue:(result * $factor)}
        }"""
    ops = "(%c) = pd_op.full () {shape:[], value:3}\n(%p) = pd_op.matmul (%x, %w)\n(%y) = pd_op.multiply (%p, %c)"
    text = program(ops, x="-1x4xf32", w="4x3xf32")
    assert rewritten(work, rules, text)[0] == ["core.matmul"]
    assert rewritten(work, rules, text.replace("value:3", "value:0.5"))[0] == ["core.matmul", "core.map"]
    agree(work, rules, text, x=X, w=X.T.copy())


@pytest.mark.parametrize("second", ["(%y) = pd_op.add (%b, %a)", "(%s) = pd_op.add (%a, %b)\n(%y) = pd_op.relu (%s)"])
def test_rules_that_never_settle(work, second):
    rules = f"rule endless {{ (%y) = pd_op.add (%a, %b) }} => {{ {second} }}"
    message = work.compile_error(program("(%y) = pd_op.add (%x, %x)"), *plugin(work, rules))
    assert message.startswith("my.rules:1:6: error: the rule endless never settles") and "model.ir:3:8: note" in message


def test_a_value_moves_up_a_long_chain_in_one_round(work):
    rules = """rule up { (%a) = pd_op.relu (%x) \n (%y) = pd_op.cast (%a) {dtype:f64} }
               => { (%c) = pd_op.cast (%x) {dtype:f64} \n (%y) = pd_op.relu (%c) }"""
    chain = "".join(f"(%v{i + 1}) = pd_op.relu (%v{i})\n" for i in range(20000))
    text = program(chain + "(%y) = pd_op.cast (%v20000) {dtype:float64}", v0="4xf32")
    assert rewritten(work, rules, text)[0] == ["cast"] + ["relu"] * 20000


def test_why_not_gives_the_reason_of_each_rule(work):
    rules = SWISH + "rule square { (%y) = pd_op.multiply (%x, %x) } => { (%y) = pd_op.square (%x) }\n"
    rules += "rule absent { (%y) = pd_op.tan (%x) } => { (%y) = %x }"
    _, notes = rewritten(work, rules, program("(%t) = pd_op.tanh (%x)\n(%y) = pd_op.multiply (%x, %t)"))
    assert re.findall(r"^(\S+) note: (?:pd_op.multiply: my declines: )?(.*)", notes, re.MULTILINE) == [
        ("model.ir:4:8:", "rule swish, at my.rules:2:12: %t comes from pd_op.tanh, not from pd_op.sigmoid"),
        ("model.ir:4:8:", "rule square, at my.rules:8:42: it has %t where it needs %x"),
        ("my.rules:9:6:", "rule absent is never tried: the program has no pd_op.tan"),
    ]


def test_why_not_gives_every_reason_of_a_pattern_in_c(work):
    cflags = succeeded(work.irc("--cflags")).stdout.split()
    succeeded(call("cc", "-shared", "-fPIC", *cflags, EXAMPLES / "swish.c", "-o", work / "swish.so"))
    text = work.write_program(program("(%t) = pd_op.tanh (%x)\n(%y) = pd_op.multiply (%x, %t)"))
    notes = succeeded(
        iropt(work, text, "--plugin", "swish.so", "--pass", "fuse_swish", "--why-not", "fuse_swish")
    ).stderr
    assert re.findall(r"declines: (%\w)", notes) == ["%t", "%x"]


def test_a_wrong_rule_is_found_by_check(work):
    np.savez(work / "feed.npz", x=X)
    flags = *plugin(work, SWISH.replace("pd_op.swish", "pd_op.gelu"), "wrong.rules"), "--check", "feed.npz"
    done = work.irc(work.write_program(PRODUCT), "--target", "cpu", *flags)
    assert done.returncode == 1 and re.search(r"\bwrong\b", done.stderr), done.stderr


# ---- Ops


def test_a_body_replaces_a_pd_op_in_place_too(work):
    rules = "op pd_op.relu (%x) -> (%out) { (%out) = pd_op.leaky_relu (%x) {negative_slope:0.5} }"
    model = work.compile(program("(%e) = pd_op.sin (%x)\n(%y) = pd_op.relu_ (%e)"), *plugin(work, rules))
    np.testing.assert_allclose(model.run({"x": X})["y"], np.maximum(np.sin(X), np.sin(X) / 2), 1e-5, 1e-6)


def test_an_op_is_defined_before_the_rules_that_name_it(work):
    rules, ops = plugin(work, SWISH), plugin(work, "op pd_op.swish (%x) -> (%y) { (%y) = pd_op.cos (%x) }", "ops.rules")
    assert "body:(cos(" in work.emit(PRODUCT, "core", *ops, *rules)
    assert "my.rules:5:12: error: pd_op.swish: a later plugin defines this op anew" in work.compile_error(
        PRODUCT, *rules, *ops
    )


def test_a_body_defines_a_custom_op_of_an_export(work):
    document = json.loads((ROOT / "docs/examples/digits/model.json").read_text())
    text = json.dumps(document)
    assert '"1.relu"' in text
    (work / "custom.json").write_text(text.replace('"1.relu"', '"3.my_relu"'))
    weights = "--params", ROOT / "docs/examples/digits/model.pdiparams", "--target", "cpu", "--emit", "core"
    assert "custom_op.my_relu" in failed(work.irc("custom.json", *weights))
    rules = plugin(work, "op custom_op.my_relu (%x) -> (%y) { (%y) = pd_op.relu (%x) }")
    original = succeeded(work.irc(ROOT / "docs/examples/digits/model.json", *weights)).stdout
    assert succeeded(work.irc("custom.json", *weights, *rules)).stdout == original


def test_the_conditions_of_an_op_are_checked_now_or_in_the_run(work):
    rules = "op my.pair (%x, %z) -> (%y) where shape(%x) == shape(%z) {\n(%y) = pd_op.add (%x, %z) }"
    rules = plugin(work, rules + "\nop my.outer (%x, %z) -> (%y) { (%y) = my.pair (%x, %z) }")
    message = work.compile_error(program("(%y) = my.outer (%x, %z)", x="1xf32", z="3xf32"), *rules)
    assert re.findall(r"^\S+ (?:error|note)", message, re.MULTILINE) == [
        "my.rules:1:45: error",
        "my.rules:3:39: note",
        "model.ir:4:8: note",
    ]
    model = work.compile(program("(%y) = my.outer (%x, %z)", x="-1xf32", z="-1xf32"), *rules)
    np.testing.assert_array_equal(model.run({"x": X[0], "z": X[1]})["y"], X[0] + X[1])
    assert "my.outer: it needs 4 to equal 1" in model.run_error({"x": X[0], "z": X[1, :1]})


def test_an_element_that_is_broadcast_is_checked_in_the_run(work):
    rules = plugin(work, "op my.four (%x) -> (%y) { (%y) = core.map (%x) {body:(%x + i0)} -> [4] }")
    model = work.compile(program("(%y) = my.four (%x)", x="-1xf32"), *rules)
    np.testing.assert_array_equal(model.run({"x": X[0, :1]})["y"], X[0, 0] + np.arange(4, dtype=np.float32))
    assert "extents 3 and 4 do not broadcast" in model.run_error({"x": X[0, :3]})


def test_an_element_is_broadcast_to_an_unrelated_open_extent(work):
    rules = plugin(work, "op my.onto (%x, %z) -> (%y) { (%y) = core.map (%x, %z) {body:(%x + %z)} -> shape(%x) }")
    model = work.compile(program("(%y) = my.onto (%x, %z)", x="-1xf32", z="-1xf32"), *rules)
    for z in (X[1], X[1, :1]):
        np.testing.assert_array_equal(model.run({"x": X[0], "z": z})["y"], X[0] + z)
    assert "extent 4 does not broadcast to 1" in model.run_error({"x": X[0, :1], "z": X[1]})


def test_the_checks_of_a_body_serve_only_the_outputs_that_need_it(work):
    rules = plugin(work, "op my.pair (%x, %z) -> (%y) where size(%x) <= size(%z) { (%y) = pd_op.abs (%x) }")
    ops = '(%y) = my.pair (%x, %z)\n(%w) = pd_op.add (%x, %z)\n() = pd_op.fetch (%w) {name:"w"}'
    model, feeds = work.compile(program(ops, x="-1xf32", z="-1xf32"), *rules), {"x": X[0], "z": X[1, :1]}
    assert "it needs 4 to be at most 1" in model.run_error(feeds)
    np.testing.assert_array_equal(model.run(feeds, "--fetch", "w")["w"], X[0] + X[1, 0])


@pytest.mark.parametrize("op", ["my.f", "pd_op.hardshrink"])
def test_an_operand_that_is_no_float_is_reported_at_the_op(work, op):
    rules = plugin(work, "op my.f (%x) -> (%x) where is_float(%x) {}")
    lines = work.compile_error(program(f"(%y) = {op} (%x)", x="4xi32"), *rules).splitlines()
    assert lines[::3] == [f"model.ir:3:8: error: {op}: operand 'x' is tensor<4xi32>, but must hold floats"]


def test_declared_attributes_and_a_body_that_gives_a_shape(work):
    rules = """
        op my.extents (%x) -> (%y) { (%y) = pd_op.shape64 (%x) }
        op my.table (%xs[]) {values:reals=[0.5,-2,1e-3,4] dtype:dtype=float32, mode:up|down=up} -> (%y) {
            (%t) = pd_op.assign_value () {shape:[length($values)], values:$values, dtype:$dtype}
            (%sum) = pd_op.add_n (%xs)
            (%s) = pd_op.scale (%t) {scale:select($mode == "up", 1, -1)}
            (%y) = pd_op.add (%sum, %s)
        }"""
    text = program("""
        (%list) = builtin.combine (%x, %x)
        (%t) = my.table (%list) {mode:"down"}
        (%s) = my.extents (%x)
        (%y) = pd_op.reshape (%t, %s)
        """)
    model = work.compile(text, *plugin(work, rules))
    np.testing.assert_allclose(model.run({"x": X})["y"], 2 * X - [0.5, -2, 1e-3, 4], 1e-5, 1e-6)
    assert "core.read" not in work.emit(text, "core", *plugin(work, rules))


# ---- Files and their errors

RELU = "rule r { (%y) = pd_op.relu (%x) } "
ABS = " => { (%y) = pd_op.abs (%x) }"


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("rule r { (%y) = ^pd_op.rleu (%x) }" + ABS, "no op named 'pd_op.rleu'; did you mean 'pd_op.relu'?"),
        ("rule r { (%y) = ^pd_op.relu_ (%x) }" + ABS, "write pd_op.relu"),
        ("rule r { (%y) = pd_op.softmax (%x) {^axs:1} }" + ABS, "attribute 'axs' is unknown; it takes axis"),
        ("rule r { (%y) = pd_op.softmax (%x) {axis:^last} }" + ABS, "is last, but must be an integer"),
        ("rule r { (%y) = pd_op.softmax (%x) {axis:1, ^axis:2} }" + ABS, "given twice"),
        ("rule r { (%y) = ^pd_op.transpose (%x) }" + ABS, "attribute 'perm' is missing"),
        ("rule r { (%y) = ^pd_op.scale (%x) }" + ABS, "operand 'scale' is absent"),
        ("rule r { (%y) = pd_op.scale (%x, %s) {^scale:2} }" + ABS, "is given already"),
        ("rule r { (%y) = ^pd_op.relu (%x, %z) }" + ABS, "it takes 1 operands, not 2"),
        ("rule r { (%y, %z) = ^pd_op.relu (%x) }" + ABS, "it has 1 results, not 2"),
        ("rule r { (%s) = ^pd_op.exp (%z) (%y) = pd_op.relu (%x) }" + ABS, "no value joins it"),
        ("rule r { (^%s) = pd_op.exp (%x) (%y) = pd_op.add (%x, %ss) }" + ABS, "nothing uses this result"),
        ("rule r { (%y) = pd_op.relu (%s) (^%s) = pd_op.exp (%x) }" + ABS, "%s is defined here, but line 1 has it"),
        ("rule r { () = ^pd_op.assert (%x) }" + ABS, "a rule cannot match this op"),
        ("rule ^r { }" + ABS, "is empty"),
        ("rule r after ^fuse { (%y) = pd_op.relu (%x) }" + ABS, "only a rule on core ops"),
        ("rule r after ^fsue { (%y) = core.sort (%x) } => { (%y) = %x }", "'fsue' is no pass on core ops"),
        (RELU + "=> { (^%z) = pd_op.abs (%x) }", "the other block has none of its name"),
        (RELU + "=> { (%y) = pd_op.abs (^%xx) }", "%xx is not defined before this use; did you mean '%x'?"),
        (RELU + "=> { (%y) = pd_op.abs (^%y) }", "%y is replaced"),
        (RELU + "=> { (%y) = pd_op.softmax (%x) {axis:^$axis} }", "$axis is not defined"),
        (RELU + "=> { (%y) = pd_op.scale (%x) {scale:^%x} }", "try value(%x)"),
        (RELU + "=> { (%y) = pd_op.cast (%x) {dtype:^flaot32} }", "but must be a boolean, integer or real dtype"),
        (RELU + "=> { (%y) = ^core.map (%x) {body:(%x)} }", "on core ops or on others"),
        (RELU + "where ^rnak(%x) == 2" + ABS, "no function 'rnak'; did you mean 'rank'?"),
        (RELU + "where ^extent(%x) == 2" + ABS, "takes 2 arguments, not 1"),
        (RELU + "where rank(^2) == 2" + ABS, "takes a %value"),
        (RELU + "where dtype(%x) == ^flaot32" + ABS, "'flaot32' is no dtype"),
        (RELU + "^{ (%y) = %x }", "unexpected '{', expecting 'where' or '=>'"),
        (RELU + "=> { (%y) = pd_op.abs (%x)^", "the file is cut short"),
        ("^# a comment", "a comment starts with //"),
        ("^{ (%y) = pd_op.relu (%x) }", "expecting end of file or 'rule' or 'op'"),
        ("op my.f (%x) -> (%y) { (%y) = ^my.f (%x) }", "my.f: it is defined by itself"),
        ("op a.f (%x) -> (%y) { (%y) = a.g (%x) } op a.g (%x) -> (%y) { (%y) = ^a.f (%x) }", "itself, through a.g"),
        ("op my.f (%x) -> (^%y) { (%z) = pd_op.abs (%x) }", "%y is not defined"),
        ("op my.f (%x) {^n:integer} -> (%x) {}", "'integer' is no kind of attribute"),
        ("op my.f (%x) {n:int=^0.5} -> (%x) {}", "is 0.5, but must be an integer"),
        ("op my.f (%x) -> (%x) {} op ^my.f (%x) -> (%x) {}", "my.f is defined already"),
        ("op ^pd_op.fetch (%x) -> (%x) {}", "the compiler needs it"),
    ],
)
def test_faults_are_found_as_the_file_is_loaded(work, marked, message):
    """The program has none of the ops, and ^ stands before the place of the error."""
    text, column = marked.replace("^", ""), marked.index("^") + 1
    first, line, caret = work.compile_error(program("(%y) = pd_op.tan (%x)"), *plugin(work, text)).splitlines()
    assert first.startswith(f"my.rules:1:{column}: error: ") and message in first
    assert (line, caret) == (text, "^".rjust(column))


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        (RELU + "=> { (%y) = ^pd_op.softmax (%x) {axis:2} }", "axis 2 is out of range for rank 2"),
        (RELU + "=> { (^%y) = pd_op.cast (%x) {dtype:f16} }", "but is replaced by tensor<(x.0)x4xf16>"),
        (RELU + "where ^rank(%x)" + ABS, "neither true nor false"),
        (RELU + "where rank(%x) ^== f32" + ABS, "2 cannot be compared with f32"),
        (RELU + "where ^dtype(%x) + 1 == 2" + ABS, "'+' takes a number here, not f32"),
    ],
)
def test_faults_that_a_match_shows_point_at_the_rule_and_the_op(work, marked, message):
    lines = work.compile_error(program("(%y) = pd_op.relu (%x)"), *plugin(work, marked.replace("^", ""))).splitlines()
    assert lines[0].startswith(f"my.rules:1:{marked.index('^') + 1}: error: ") and message in lines[0]
    assert lines[3] == "model.ir:3:8: note: pd_op.relu: the rule r was tried here"


def test_bodies_that_would_grow_without_measure_are_refused(work):
    rules = "op my.f0 (%x) -> (%y) { (%y) = pd_op.abs (%x) }\n"
    twice = "op my.f{1} (%x) -> (%y) {{ (%t) = my.f{0} (%x) (%y) = my.f{0} (%t) }}\n"
    rules += "".join(twice.format(i, i + 1) for i in range(40))
    assert "the body has over 10000 ops" in work.compile_error(program("(%y) = my.f40 (%x)"), *plugin(work, rules))


@pytest.mark.parametrize(
    "saved",
    [
        SWISH.strip().encode(),
        SWISH.replace("\n", " // é\r\n").encode("utf-8-sig"),
        SWISH.replace("\n", " // é\r").encode("latin-1"),
        SWISH.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
)
def test_files_as_people_save_them(work, saved):
    assert rewritten(work, saved, PRODUCT)[0] == ["swish"]


def test_files_that_hold_no_rules(work):
    assert "my.rules: warning: it holds no rule and no op" in rewritten(work, "// later\n", PRODUCT)[1]
    assert "save it as UTF-8" in work.compile_error(PRODUCT, *plugin(work, SWISH.encode("utf-16")))
    assert "missing.rules: error: cannot read it" in work.compile_error(PRODUCT, "--plugin", "missing.rules")


@pytest.mark.parametrize(("file", "name"), [("my-swish v2.rules", "my-swish v2"), ("fuse.rules", "fuse.rules")])
def test_the_pass_is_named_after_the_file(work, file, name):
    flags = work.write_program(PRODUCT), *plugin(work, SWISH, file)
    assert "pd_op.swish" in succeeded(iropt(work, *flags, "--pass", name)).stdout
    assert "inlines maps" in succeeded(work.irc(*flags, "--list-passes")).stdout
    assert "exists already" in failed(iropt(work, *flags, "--plugin", file))
