"""Plugins that use the compiler's own headers, as its own passes and kernels do, built outside the tree."""

import shutil

import numpy as np
import pytest
from harness import ROOT, Workspace, call, succeeded
from modes import HOST_LEVELS, needs_cuda

EXAMPLES = ROOT / "docs/examples/extending"
BUILT_IN_PASSES = [
    path for folder in ("lower", "optimise", "cuda") for path in sorted(ROOT.glob(f"passes/{folder}/*.c"))
]
BUILT_IN_PASSES.remove(ROOT / "passes/cuda/ops.c")
RANDOM = np.random.default_rng(0)
CONV = """(%x) = pd_op.data () {name:"x"} -> tensor<1x32x-1x-1xf32>
(%w) = builtin.parameter () {parameter_name:"w"} -> tensor<FILTERxf32>
(%y) = pd_op.conv2d (%x, %w) {paddings:[1,1], groups:GROUPS}
() = pd_op.fetch (%y) {name:"y"}"""
DENSE = CONV.replace("FILTER", "32x32x3x3").replace("GROUPS", "1")
FILTER = {"w": RANDOM.normal(size=(32, 32, 3, 3)).astype(np.float32)}


class Author(Workspace):
    def take(self, *paths):
        for path in paths:
            shutil.copy(path, self.folder)

    def edit(self, name, old, new):
        assert old in (self / name).read_text()
        (self / name).write_text((self / name).read_text().replace(old, new))

    def build(self, source, **templates):
        cflags = succeeded(self.irc("--cflags")).stdout.strip()
        for name, file in templates.items():
            embedded = succeeded(call(self.programs / "irc-embed", name, file, cflags, cwd=self.folder)).stdout
            (self / f"{name}.bits.c").write_text(embedded)
        sources = [source, *(f"{name}.bits.c" for name in templates)]
        succeeded(call("cc", "-shared", "-fPIC", "-Wall", "-Werror", cflags, *sources, "-o", "my.so", cwd=self.folder))
        return "--plugin", "my.so"

    def binary(self, text, *flags, weights):
        self.compile(text, *flags, weights=weights)
        return (self / "model.bin").read_bytes()


@pytest.fixture
def author(installed, tmp_path):
    return Author(tmp_path, installed)


def test_winograd_builds_outside_the_tree_and_gives_the_same_bytes(author):
    author.take(*ROOT.glob("kernels/cpu/winograd*"))
    plugin = author.build("winograd.c", winograd_template="winograd_template.c")
    for level in ["aarch64", *HOST_LEVELS]:
        assert "cpu.winograd" in author.emit(DENSE, "kernels", "--cpu", level, *plugin, weights=FILTER)
        own = author.binary(DENSE, "--cpu", level, weights=FILTER)
        assert author.binary(DENSE, "--cpu", level, *plugin, weights=FILTER) == own

    # The same bytes would prove nothing, were irc's own copy still at work.
    author.edit("winograd_template.c", "    describe(args, &p);\n", "    describe(args, &p);\n    p.rows /= 2;\n")
    author.edit("winograd.c", "with fewer multiplies", "from outside")
    plugin = author.build("winograd.c", winograd_template="winograd_template.c")
    assert author.binary(DENSE, "--cpu", level, *plugin, weights=FILTER) != own
    assert succeeded(author.irc(*plugin, "--list-passes")).stdout.count("dense convs from outside") == 1
    author.edit("winograd.c", "Winograd: fewer", "Outside: fewer")
    plugin = author.build("winograd.c", winograd_template="winograd_template.c")
    assert "Outside: fewer" in author.emit(DENSE, "kernels", *plugin, weights=FILTER)


@needs_cuda
def test_so_does_a_kernel_for_the_gpu(author):
    author.take(ROOT / "kernels/cuda/tiled_conv.c", ROOT / "kernels/cuda/tiled_conv.cuh")
    author.edit("tiled_conv.c", "generated: a depthwise", "outside: a depthwise")
    flags = "--target", "cuda:sm_90", *author.build("tiled_conv.c", tiled_conv_template="tiled_conv.cuh")
    text, weights = CONV.replace("FILTER", "32x1x3x3").replace("GROUPS", "32"), {"w": FILTER["w"][:, :1].copy()}
    assert "outside: a depthwise" in author.emit(text, "kernels", *flags, weights=weights)
    assert author.binary(text, *flags, weights=weights) == author.binary(text, *flags[:2], weights=weights)


@pytest.mark.parametrize("source", BUILT_IN_PASSES, ids=lambda path: path.stem)
def test_each_built_in_pass_could_be_a_plugin(author, source):
    text = source.read_text()
    (author / "copy.c").write_text(
        text if "EXTENSION(" in text else text + '#include "passes/pass.h"\nEXTENSION(r) {}\n'
    )
    succeeded(author.irc(*author.build("copy.c"), "--list-passes"))  # loading binds every function that it calls


def test_the_example_of_an_op(author):
    text = '(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>\n(%y) = my.cube (%x)\n() = pd_op.fetch (%y) {name:"y"}'
    model = author.compile(text, *author.build(EXAMPLES / "cube.c"))
    assert model.run({"x": np.float32([2, -3])})["y"].tolist() == [8, -27]


def test_the_example_of_a_pass(author):
    text = '(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>\n(%a) = pd_op.abs (%x)\n(%y) = pd_op.abs (%a)\n'
    text += '() = pd_op.fetch (%y) {name:"y"}'
    assert "abs(abs(" in author.emit(text, "core")
    assert "body:(abs(%x[i0]))" in author.emit(text, "core", *author.build(EXAMPLES / "drop_abs.c"))


@pytest.mark.parametrize("level", HOST_LEVELS)
def test_the_example_of_a_kernel(author, level):
    plugin = author.build(EXAMPLES / "matvec.c", matvec_template=EXAMPLES / "matvec.c")
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x48xf32>
        (%v) = pd_op.data () {name:"v"} -> tensor<48x1xf32>
        (%product) = pd_op.matmul (%x, %v)
        (%y) = pd_op.relu (%product)
        () = pd_op.fetch (%y) {name:"y"}"""
    flags = *plugin, "--cpu", level, "--target", "cpu"
    done = succeeded(author.irc(author.write_program(text), *flags, "--emit=kernels", "--why-not=select_cpu_kernels"))
    assert "cpu.matvec" in done.stdout
    assert "chooses matvec over matmul: one column would leave a tile empty; loops: it costs 2 times" in done.stderr
    x, v = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(7, 48), (48, 1)])
    got = author.compile(text, *flags).run({"x": x, "v": v})["y"]
    np.testing.assert_allclose(got, np.maximum(x @ v, 0), atol=1e-5)


def test_the_manual_shows_the_examples_as_they_are():
    for source in EXAMPLES.glob("*.c"):
        assert source.read_text() in (ROOT / "docs/contributing.md").read_text()


def test_a_plugin_for_other_headers_is_refused(author):
    (author / "old.c").write_text(
        '#include "passes/pass.h"\n#undef IRC_HEADERS\n#define IRC_HEADERS "other"\nEXTENSION(registry) {}\n'
    )
    assert "headers of another release" in author.compile_error(DENSE, *author.build("old.c"), weights=FILTER)


def test_a_plugin_keeps_its_own_names_and_the_names_of_control_flow(author):
    (author / "names.c").write_text("""#include <irc_pass.h>
        int evaluate(void) { return 7; } // irc has functions of these two names
        bool require(irc_rewriter *r, irc_op *op, void *context) { return irc_op_error(op, "found %d", evaluate()); }
        bool fuse(irc_module *module) { return irc_apply(module, "pd_op.while", require, NULL); }
        IRC_PLUGIN(r) { irc_add_pass(r, "my.pass", IRC_AFTER, "lower_to_core", "", fuse); }""")
    words = ROOT / "test/formats/source.ir", *author.build("names.c"), "--emit", "core"
    assert "pd_op.while: found 7" in author.irc(*words).stderr
