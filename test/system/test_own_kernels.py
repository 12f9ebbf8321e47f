"""Kernels that a plugin brings as C and CUDA source."""

import json

import numpy as np
import pytest
from modes import HOST_LEVELS, LEVELS, Mode, needs_cuda, on_stand_in
from test_plugins import Author

PLUGIN = """
#include <irc_pass.h>

static bool infer(irc_op *op) {
    return irc_set_result(op, 0, irc_dtype_of(irc_operand(op, 0)), IRC_DIMS(irc_extent(irc_operand(op, 0), 0)));
}

static bool lower(irc_rewriter *r, irc_op *op, void *context) {
    irc_value *x = irc_operand(op, 0);
    const irc_dim *count = irc_extent(x, 0);
    return irc_replace_op(r, op, irc_build_kernel(r, %s, IRC_VALUES(x), irc_dtype_of(x), IRC_DIMS(count), count,
                                                  IRC_DIMS(count), IRC_REALS(irc_attr_real(op, "by"))));
}

IRC_PLUGIN(registry) {
    irc_add_kernel(registry, "flip", %s, %s, %s);
    irc_add_op(registry, "my.flip", "x", "by:real=1", "out", infer, lower);
}
"""
C = """
void flip(const float *x, float *out, int64_t count, double by, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++)
        out[i] = x[count - 1 - i] * by;
}
"""
CUDA = """
#define BLOCK 3
#define T float
extern "C" __global__ void __launch_bounds__(256) flip(const T *x, T *out, int64_t count, double by) {
    __shared__ T b[BLOCK];
    if (threadIdx.x == 7)
        b[1] = x[count - 1 - blockIdx.x];
    __syncthreads();
    if (threadIdx.x == 200)
        out[blockIdx.x] = b[1] * by;
}
"""
PROGRAM = """
(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>
(%a) = pd_op.abs (%x)
(%b) = my.flip (%a) {by:0.1}
(%c) = my.flip (%a) {by:-0.0}
(%d) = pd_op.subtract (%b, %x)
(%e) = my.flip (%d) {by:2}
() = pd_op.fetch (%e) {name:"e"}
() = pd_op.fetch (%c) {name:"c"}
"""
GPU = on_stand_in(SEED=3)


@pytest.fixture
def author(installed, tmp_path):
    return Author(tmp_path, installed)


def build(author, c=C, cuda=CUDA, called="flip", operands="x"):
    return author.build(
        PLUGIN % tuple("NULL" if text is None else json.dumps(text) for text in (called, operands, c, cuda))
    )


def check(author, mode, plugin, sizes=(5, 0, 300)):
    model = author.compile(PROGRAM, *plugin, *mode.compile_flags)
    for size in sizes:
        x = np.linspace(-3, 4, size, dtype=np.float32)
        got = mode.run(model, {"x": x})
        np.testing.assert_allclose(got["e"], (np.abs(x)[::-1] * 0.1 - x)[::-1] * 2, rtol=1e-5, atol=1e-6)
        assert got["c"].shape == x.shape and np.signbit(got["c"]).all() and not got["c"].any()
    return model


@pytest.mark.parametrize("mode", LEVELS)
def test_it_runs_among_generated_kernels(author, mode):
    check(author, mode, build(author))


@pytest.mark.parametrize("level", HOST_LEVELS)
def test_threads_share_its_tasks(author, level):
    check(author, Mode(("--cpu", level)), build(author), sizes=[200_001])


@needs_cuda
def test_it_is_scheduled_on_streams_and_replayed_in_a_graph(author):
    plugin = build(author)
    plan = author.emit(PROGRAM, "plan", *plugin, *GPU.compile_flags)
    assert len({line.split()[2] for line in plan.splitlines() if "kernel.flip" in line}) == 2
    check(author, on_stand_in(STATS=author / "stats.json"), plugin, sizes=[5])
    counts = json.loads((author / "stats.json").read_text())
    assert counts["graph_launches"] == 2 and counts["calls"]["cuLaunchKernel"] * 3 == counts["kernels"] * 2


@needs_cuda
def test_without_cuda_source_it_runs_on_the_host_beside_the_gpu(author):
    check(author, GPU, build(author, cuda=None))


@needs_cuda
def test_it_keeps_its_types_under_a_lower_precision(author):
    text = """
    (%x) = pd_op.data () {name:"x"} -> tensor<8xf32>
    (%w) = builtin.parameter () {parameter_name:"w"} -> tensor<8x8xf32>
    (%a) = pd_op.matmul (%x, %w)
    (%b) = my.flip (%a)
    (%c) = pd_op.matmul (%b, %w)
    () = pd_op.fetch (%c) {name:"y"}
    """
    x, w = np.arange(8, dtype=np.float32), np.tri(8, dtype=np.float32)
    model = author.compile(text, *build(author), *GPU.compile_flags, "--precision", "f16", weights={"w": w})
    np.testing.assert_array_equal(GPU.run(model, {"x": x})["y"], (x @ w)[::-1] @ w)


def test_it_may_call_the_usual_functions_and_keep_a_table(author):
    calls = "expf(v) + ceilf(v) + roundf(v) + truncf(v) + fmaxf(v, 0) + sqrtf(fabsf(v)) + sinf(v) * cosf(v) + tanhf(v)"
    source = C.replace("out[i] = x[count - 1 - i] * by;", f"{{ float v = x[i]; out[i] = {calls} + table[i % 3]; }}")
    text = '(%x) = pd_op.data () {name:"x"} -> tensor<6xf32>\n(%y) = my.flip (%x)\n() = pd_op.fetch (%y) {name:"y"}'
    v = np.array([-2.5, -0.3, 0, 0.5, 1.5, 2.7], np.float32)
    want = np.exp(v) + np.ceil(v) + [-3, 0, 0, 1, 2, 3] + np.trunc(v) + v.clip(0) + np.sqrt(abs(v))
    want += np.sin(v) * np.cos(v) + np.tanh(v) + [1, 5, 9] * 2
    for level in HOST_LEVELS[:2]:
        plugin = build(author, "#include <math.h>\nstatic const float table[] = {1, 5, 9};" + source)
        np.testing.assert_allclose(author.compile(text, *plugin, "--cpu", level).run({"x": v})["y"], want, rtol=1e-5)


MISTAKES = {
    "syntax": ({"c": C.replace("by;", "by")}, "the C source of flip:4:"),
    "types": ({"c": C.replace("const float", "const double")}, "incompatible"),
    "order": ({"c": C.replace("int64_t count, double by", "double by, int64_t count")}, "incompatible"),
    "state": ({"c": "static int calls;" + C.replace("* by", "* calls++")}, "static data that is not constant"),
    "library": ({"c": "int rand(void);" + C.replace("* by", "* rand()")}, "it uses rand, which irrun does not supply"),
    "no C": ({"c": None}, "has no C function"),
    "name": ({"called": "flop"}, "no plugin has added a kernel named 'flop'"),
    "operands": ({"operands": "x y"}, "it takes the tensors (x y)"),
}


@pytest.mark.parametrize(("changes", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_an_error_at_the_op(author, changes, words):
    message = author.compile_error(PROGRAM, *build(author, **changes))
    assert message.startswith("model.ir:") and "my.flip" in message and words in message, message


def test_core_text_that_calls_it_compiles(author):
    plugin = build(author)
    first = author.compile(PROGRAM, *plugin)
    again = author.compile(author.emit(PROGRAM, "core", *plugin), *plugin, name="again.bin")
    x = {"x": np.float32([1, -2, 3])}
    assert again.run(x)["e"].tolist() == first.run(x)["e"].tolist()


def test_a_missing_c_compiler_is_named(author, monkeypatch):
    plugin = build(author)
    monkeypatch.setenv("CC", "no-such-cc")
    assert "no-such-cc: not found" in author.compile_error(PROGRAM, *plugin)


@needs_cuda
def test_an_error_in_cuda_names_its_line(author):
    plugin = build(author, cuda=CUDA.replace("b[1] * by", "c[1]"))
    assert 'the CUDA source of flip(10): error: identifier "c"' in author.compile_error(
        PROGRAM, *plugin, *GPU.compile_flags
    )
    plugin = build(author, cuda=CUDA.replace("int64_t count, double by", "double by, int64_t count"))
    assert "cannot be used to initialize" in author.compile_error(PROGRAM, *plugin, *GPU.compile_flags)
