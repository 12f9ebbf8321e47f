"""Plugins, built outside the tree against an installed irc and nothing else."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, Workspace, call, failed, succeeded
from modes import LEVELS

EXAMPLES, SOURCES = ROOT / "docs/examples/passes", ROOT / "test/plugins"
X = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
GAIN = np.array([1, -2, 0.5, 3], np.float32)


class Author(Workspace):
    """Someone who has the installed programs and a C compiler."""

    def build(self, source, *flags):
        (self / "plugin.c").write_text(source.read_text() if isinstance(source, Path) else source)
        cflags = succeeded(self.irc("--cflags")).stdout.split()
        assert cflags == [f"-I{self.programs.parent}/include/irc"]
        strict = ["-std=c11", "-Wall", "-Wpedantic", "-Werror"]
        succeeded(call("cc", "-shared", "-fPIC", *cflags, *strict, *flags, "plugin.c", "-o", "my.so", cwd=self.folder))
        return "--plugin", "my.so"


@pytest.fixture
def author(installed, tmp_path):
    return Author(tmp_path, installed)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish_example(x):
    a = x * sigmoid(x)
    return a * sigmoid(a) + sigmoid(a)


REFERENCES = {
    "divide": lambda x: x / 24,
    "swish": swish_example,
    "rms_norm": lambda x: np.maximum(x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * GAIN, 0),
}


def test_the_examples_pass_their_own_tests(installed, tmp_path):
    llvm = Path(succeeded(call("llvm-config-19", "--bindir")).stdout.strip())
    copy = shutil.copytree(EXAMPLES, tmp_path / "passes")
    for script in [] if (BUILD / "tools/python/irrun").is_dir() else copy.glob("*.py"):  # Python had no headers
        script.with_suffix(".ir").unlink(missing_ok=True)
    path = os.pathsep.join([str(installed), str(llvm), os.defpath])
    env = {"PATH": path, "IRC_PYTHON": sys.executable, "PYTHONPATH": str(BUILD / "tools/python")}
    done = call(sys.executable, llvm / "../build/utils/lit/lit.py", "-v", copy, env=env)
    assert done.returncode == 0 and f"Passed: {len(list(copy.glob('*.ir')))}" in done.stdout, done.stdout


@pytest.mark.parametrize("mode", LEVELS)
@pytest.mark.parametrize("name", REFERENCES)
def test_the_examples_compute_what_they_should(author, name, mode):
    plugin = author.build(EXAMPLES / f"{name}.c")
    model = author.compile((EXAMPLES / f"{name}.ir").read_text().split("\n{\n")[1][:-2], *plugin, *mode.compile_flags)
    feeds = {"x": X, "gain": GAIN} if name == "rms_norm" else {"x": X}
    np.testing.assert_allclose(mode.run(model, feeds)["y"], REFERENCES[name](X), rtol=1e-5)
    if name == "rms_norm":
        assert "rows of 4" in mode.run_error(model, feeds | {"gain": GAIN[:3]})


def test_an_op_takes_the_place_of_a_pd_op(author):
    plugin = author.build((EXAMPLES / "rms_norm.c").read_text().replace("my.rms_norm", "pd_op.add"))
    text = (EXAMPLES / "rms_norm.ir").read_text().split("\n{\n")[1][:-2].replace("my.rms_norm", "pd_op.add")
    got = author.compile(text, *plugin).run({"x": X, "gain": GAIN})["y"]
    np.testing.assert_allclose(got, REFERENCES["rms_norm"](X), rtol=1e-5)


def test_the_tutorial_shows_the_examples_as_they_are():
    tutorial = (ROOT / "docs/c-passes.md").read_text()
    for name in REFERENCES:
        source = (EXAMPLES / f"{name}.c").read_text()
        assert source in tutorial and source.count("\n") < 60


TOUR = """(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>
(%w) = builtin.parameter () {parameter_name:"w"} -> tensor<1xf32>
(%late) = my.delay (%x) {steps:2}
(%a, %b) = my.parts (%late, %w) {factors:[0.5, -3]}
(%once) = pd_op.abs (%b)
(%twice) = pd_op.abs (%once)
() = pd_op.fetch (%a) {name:"a"}
() = pd_op.fetch (%twice) {name:"b"}"""
WEIGHTS = {"w": np.array([7], np.float32)}


@pytest.mark.parametrize("mode", LEVELS)
def test_ops_lower_to_pd_ops_core_ops_and_each_other(author, mode):
    model = author.compile(TOUR, *author.build(SOURCES / "tour.c"), *mode.compile_flags, weights=WEIGHTS)
    got, late = mode.run(model, {"x": GAIN}), 2 * np.pad(GAIN, (2, 0))
    np.testing.assert_array_equal(got["a"], late / 2 + 7)
    np.testing.assert_array_equal(got["b"], abs(3 * late))
    assert "2 steps are more than the 1" in mode.run_error(model, {"x": GAIN[:1]})


def test_passes_run_where_they_ask_to(author):
    plugin = author.build(SOURCES / "tour.c")
    listed = [line.split()[0] for line in succeeded(author.irc(*plugin, "--list-passes")).stdout.splitlines()]
    assert listed[listed.index("fuse") + 1] == "drop_abs"
    done = succeeded(author.irc(author.write_program(TOUR, WEIGHTS), *plugin, "--emit", "core"))
    assert "builtin.parameter %w starts with 7 in memory, for my.parts" in done.stderr
    assert "abs(" in done.stdout and "abs(abs(" not in done.stdout
    assert "abs(abs(" in author.emit(TOUR, "core", *plugin, "--disable-pass", "drop_abs", weights=WEIGHTS)
    printed = author.emit(TOUR, "ir", *plugin, weights=WEIGHTS)
    assert '"my.delay"' in printed and author.emit(printed, "ir", *plugin, weights=WEIGHTS) == printed


@pytest.mark.parametrize("mode", LEVELS[1::2])
def test_a_pass_without_a_pattern_adds_an_input_and_a_branch(author, mode):
    text = '(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>\n() = pd_op.fetch (%x) {name:"y"}'
    model = author.compile(text, *author.build(SOURCES / "shorthands.c"), *mode.compile_flags)
    np.testing.assert_array_equal(mode.run(model, {"x": GAIN, "flag": True})["y"], GAIN.cumsum())
    np.testing.assert_array_equal(mode.run(model, {"x": GAIN, "flag": False})["y"], [7])


VICTIM = """(%x) = pd_op.data () {name:"x"} -> tensor<3x4xf32>
(%sine) = pd_op.sin (%x)
(%tanh) = pd_op.tanh (%sine)
(%exp) = pd_op.exp (%tanh)
() = pd_op.fetch (%exp) {name:"y"}"""
FAULTS = {
    "wrong_dtype": "4:11: error: pd_op.tanh: %tanh is tensor<3x4xf32>, but is replaced by tensor<3x4xf16>",
    "wrong_shape": "%tanh is tensor<3x4xf32>, but is replaced by tensor<4xf32>",
    "endless": "4:11: error: pd_op.tanh: a pattern of the pass faulty never settles",
    "doubling": "a pattern of the pass faulty never settles",
    "edits_then_declines": "4:11: error: pd_op.tanh: a pattern of the pass faulty edited the program and then declined",
    "claims_an_edit": "says that it rewrote this op, but edited nothing",
    "uses_a_later_value": "is out of scope",
    "erases_a_used_op": "pd_op.sin is erased while its result is in use",
    "erases_twice": "the op to erase is erased already",
    "unknown_op": "there is no op named 'pd_op.tahn' to build",
    "misspelt_match": "there is no op named 'pd_op.sine'",
    "missing_operand": "pd_op.add: operand 'y' is absent",
    "missing_attribute": "an integer is read from the attribute 'axis' of pd_op.tanh, which has none",
    "null_replacement": "the replacement is null",
    "early_core_op": "core ops cannot be built before lower_to_core",
    "mixed_expression": "'add' takes values of one dtype, not f32 and i32",
    "reports_an_error": "4:11: error: pd_op.tanh: 3 is too many",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_pass_is_caught_and_named(author, fault):
    message = author.compile_error(VICTIM, *author.build(SOURCES / "faulty.c", f"-DFAULT={fault}"))
    assert FAULTS[fault] in message and message.count("error: ") == 1
    assert "note: the pass faulty of my.so" in message


STUBS = """#include <irc_pass.h>
bool pass(irc_module *module) { return false; }
bool infer(irc_op *op) { return irc_set_result(op, 0, IRC_F32, 0, NULL); }
bool infer_nothing(irc_op *op) { return true; }
bool refuse(irc_rewriter *r, irc_op *op, void *context) { return irc_decline(r, "not today"); }
bool forget(irc_rewriter *r, irc_op *op, void *context) { return true; }
bool recur(irc_rewriter *r, irc_op *op, void *context) {
    return irc_replace_op(r, op, irc_build_op(r, "my.op", 0, NULL, NULL));
}
"""
REGISTRATIONS = {
    'irc_add_pass(r, "fuse", IRC_AFTER, "fuse", "", pass)': "a pass of that name exists",
    'irc_add_pass(r, "a/b", IRC_AFTER, "fuse", "", pass)': "a name of letters",
    'irc_add_pass(r, "p", IRC_AFTER, "fuze", "", pass)': "to stand next to does not exist",
    'irc_add_pass(r, "p", IRC_BEFORE, "remove_mutation", "", pass)': "nothing runs before",
    'irc_add_op(r, "core.map", "x", "", "out", infer, refuse)': "needs that name",
    'irc_add_op(r, "my.op", "", "axis", "out", infer, refuse)': "its attributes must be",
    'irc_add_op(r, "my.op", "", "axes:ints=[a]", "out", infer, refuse)': "its attributes must be",
    'irc_add_op(r, "my.op", "", "", "", infer, refuse)': "it needs a result",
    'irc_add_op(r, "my.op", "", "", "out", infer_nothing, refuse)': "my.op: its plugin infers no type",
    'irc_add_op(r, "my.op", "", "", "out", infer, refuse)': "my.op: its plugin does not lower it: not today",
    'irc_add_op(r, "my.op", "", "", "out", infer, forget)': "my.op: its plugin's lowering leaves %y in use",
    'irc_add_op(r, "my.op", "", "", "out", infer, recur)': "my.op: a pattern of the pass lower_to_core never settles",
    'irc_add_op(r, "my.op", "", "", "out", infer, refuse); irc_add_pass(r, "p", 0, "lower_to_core", "", pass)': (
        "the pass p of my.so failed, and does not say why"
    ),
}


@pytest.mark.parametrize("call_text", REGISTRATIONS)
def test_a_faulty_registration_or_op_is_refused(author, call_text):
    plugin = author.build(f"{STUBS}IRC_PLUGIN(r) {{ {call_text}; }}\n")
    assert REGISTRATIONS[call_text] in author.compile_error(
        '(%y) = my.op ()\n() = pd_op.fetch (%y) {name:"y"}', *plugin
    )


def test_what_is_not_a_plugin_of_this_version_is_refused(author):
    later = "#include <irc_pass.h>\nvoid irc_of_tomorrow(void);\n{}IRC_PLUGIN(r) {{ irc_of_tomorrow(); }}\n"
    other_version = author.build(later.format("#undef IRC_PASS_VERSION\n#define IRC_PASS_VERSION 2\n"))
    assert "built for version 2 of irc_pass.h, and this irc has version 1" in author.compile_error(
        VICTIM, *other_version
    )
    assert "may need a later irc" in author.compile_error(VICTIM, *author.build(later.format("")))
    assert "it has no IRC_PLUGIN" in author.compile_error(VICTIM, *author.build("int nothing;\n"))
    assert "none.so: error: cannot load it" in failed(author.irc("--plugin", "none.so", "--list-passes"))


@pytest.mark.parametrize("mode", LEVELS)
def test_a_wrong_number_is_traced_to_its_pass_and_op(author, mode):
    plugin = author.build(SOURCES / "faulty.c", "-DFAULT=wrong_number")
    np.savez(author / "feed.npz", x=X)
    words = author.write_program(VICTIM), *plugin, "--target", "cpu", *mode.compile_flags, "--check", "feed.npz"
    message = failed(author.irc(*words, "-o", "model.bin", env=mode.env))
    assert "error: the pass faulty changes the output 'y': 12 of 12 elements differ" in message
    assert "model.ir:4:11: note: pd_op.tanh: the first value to differ is %tanh" in message
    assert not (author / "model.bin").exists()
    succeeded(author.irc(*words, "--tolerance", "0.5", env=mode.env))


@pytest.mark.parametrize("feeds", ["", "--check feed.npz"], ids=["by-compiling", "by-running"])
def test_a_program_is_reduced_to_the_op_that_a_pass_gets_wrong(author, feeds):
    author.build(SOURCES / "faulty.c", f"-DFAULT={'wrong_number' if feeds else 'wrong_dtype'}")
    np.savez(author / "feed.npz", x=X)
    script = author / "fails.sh"
    irc = f'{author.programs}/irc "$1" --plugin my.so --target cpu -O0 {feeds or "--emit core"}'
    script.write_text(f"#!/bin/sh\n! {irc} 2>&1 | grep -q 'the pass faulty'\n")
    script.chmod(0o755)
    iropt = author.programs / "iropt"
    succeeded(call(iropt, author.write_program(VICTIM), "--reduce", "fails.sh", "-o", "small.ir", cwd=author.folder))
    small = (author / "small.ir").read_text()
    assert "pd_op.tanh" in small and "pd_op.sin" not in small and "pd_op.exp" not in small
