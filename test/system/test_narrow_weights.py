"""Weights that a program holds narrow, those that --weights narrows, and tables that a product shares."""

import re

import numpy as np
import pytest
from benchmark.gpu_counts import count_warm_run
from harness import succeeded
from modes import HOST_LEVELS, Mode, needs_cuda, needs_x86, on_stand_in
from narrow_programs import Products, as_bf16, coarse, held_narrow, plain

pytestmark = pytest.mark.usefixtures("guard_pages")
WITH_FEATURES = pytest.param(Mode(("--cpu", "x86-64-v4-split+vnni+bf16")), id="features", marks=needs_x86)
STAND_IN = pytest.param(on_stand_in(), id="simgpu", marks=needs_cuda)
NATIVE = pytest.param(Mode(()), id="native")
MODES = [NATIVE, *(pytest.param(Mode(("--cpu", each)), id=each) for each in HOST_LEVELS[1::2]), WITH_FEATURES, STAND_IN]
BITS = {"f16": 16, "bf16": 16, "int8": 8.5, "int4": 4.5}
ERRORS = {"f16": 3e-4, "bf16": 2e-3, "int8": 6e-3, "int4": 0.09}  # of normal weights, in their root mean square


def length(array):
    return np.linalg.norm(np.float64(array))


def with_flags(mode, *flags):
    return Mode((*mode.compile_flags, *flags), mode.run_flags, mode.env)


@pytest.mark.sampled
@pytest.mark.parametrize("mode", [*MODES[:3], STAND_IN, pytest.param(Mode(("-O0",)), id="O0")])
def test_weights_that_are_held_narrow_give_exact_answers(work, mode):
    random = np.random.default_rng(0)
    p = held_narrow(random)
    model = mode.compile(work, p.text, p.weights)
    p.check(lambda feeds: mode.run(model, feeds), lambda shape: random.integers(-3, 4, shape))


@pytest.mark.parametrize(
    ("target", "kernel", "count"), [("cpu", "cpu", 9), pytest.param("cuda:sm_90", "cuda", 7, marks=needs_cuda)]
)
def test_they_stay_narrow(work, target, kernel, count):
    p = held_narrow(np.random.default_rng(0))
    kernels = work.emit(p.text, "kernels", "--target", target, weights=p.weights)
    assert kernels.count(f'"{kernel}.decoding_') == count
    wide = re.findall(r'"core.constant".*tensor<([\dx]+)xf32>', kernels)
    assert max(np.prod([int(each) for each in extents.split("x")]) for extents in wide) < 200


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["int8", "int4"])
@pytest.mark.parametrize("mode", MODES)
def test_every_kernel_of_integer_weights(work, mode, kind):
    random = np.random.default_rng(0)
    p, mode = coarse(random), with_flags(mode, "--weights", kind)
    model = mode.compile(work, p.text, p.weights)
    p.check(lambda feeds: mode.run(model, feeds), lambda shape: random.choice([-1, 0, 1], shape), tolerance=0.01)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", BITS)
@pytest.mark.parametrize("mode", [NATIVE, STAND_IN])
def test_sizes_and_errors(work, mode, kind):
    random, p = np.random.default_rng(0), Products()
    matrix = np.float32(random.normal(size=(512, 1024)) * 10.0 ** random.integers(-3, 3, 1024))
    p.matmul(p.parameter(matrix), matrix)
    model = with_flags(mode, "--weights", kind).compile(work, p.text, p.weights)
    assert 0 < model.path.stat().st_size - matrix.size * BITS[kind] / 8 < 200_000
    x = np.float32(random.normal(size=(2, 512)))
    errors = (mode.run(model, {"x0": x})["y0"] - x @ matrix) / matrix.std(0)
    assert ERRORS[kind] / 4 < length(errors) / length(x @ matrix / matrix.std(0)) < ERRORS[kind]


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_row_is_rounded_on_its_own(work, kind):
    random, p = np.random.default_rng(0), Products()
    p.matmul(p.parameter(matrix := np.float32(random.normal(size=(96, 64)))), matrix)
    model = work.compile(p.text, "--weights", kind, weights=p.weights)
    sizes = np.float32([[1], [2.0**-70], [2.0**70], [0], [1], [1]])
    x = np.float32(random.normal(size=96)) * sizes
    x[4, 40], x[5, 70] = np.nan, np.inf
    y = model.run({"x0": x})["y0"]
    np.testing.assert_array_equal(y[:4], y[0] * sizes[:4])
    assert np.isfinite(y[0]).all() and not np.isfinite(y[4:]).any()


def embedding(table, is_tied):
    p = Products()
    held = p.parameter(table) if table.dtype == np.float32 else p.widened(table)
    rows = p.op("embedding", p.op("data", attributes='name:"ids"', gives="tensor<-1xi64>"), held)
    p.op("fetch", rows, attributes='name:"rows"')
    if is_tied:
        p.op("fetch", p.op("matmul", rows, held, attributes="transpose_y:true"), attributes='name:"scores"')
    return p


@pytest.mark.parametrize(
    ("held", "kind", "is_tied", "bits"),
    [
        ("f32", None, True, 32),
        ("bf16", "bf16", True, 16),
        ("bf16", "int8", True, 8.5),
        ("f32", "int4", True, 8.5),
        ("f32", "int4", False, 4.5),
    ],
)
@pytest.mark.parametrize("mode", [NATIVE, STAND_IN])
def test_a_table_is_stored_once(work, mode, held, kind, is_tied, bits):
    table = np.float32(np.random.default_rng(0).integers(-100, 101, (4099, 160)))
    p = embedding(table if held == "f32" else as_bf16(table), is_tied)
    model = with_flags(mode, *[f"--weights={kind}"] * bool(kind)).compile(work, p.text, p.weights)
    assert 0 < model.path.stat().st_size - table.size * bits / 8 < 300_000
    outputs = mode.run(model, {"ids": (ids := np.int64([4098, 0, 77]))})
    limit = {32: 0, 16: 0, 8.5: 0.01, 4.5: 0.1}[bits]
    assert length(outputs["rows"] - table[ids]) <= limit * length(table[ids])
    if is_tied:
        assert length(outputs["scores"] - table[ids] @ table.T) <= limit * length(table[ids] @ table.T)
    assert "id 4099 is out of range" in mode.run_error(model, {"ids": np.int64([4099])})


@pytest.mark.parametrize(("kind", "odd"), [("f16", 1e5), ("int8", np.inf), ("int4", np.nan)])
def test_weights_that_do_not_fit_stay_as_they_are(work, kind, odd):
    p, matrix = Products(), np.ones((96, 64), np.float32)
    matrix[5, 5] = odd
    p.matmul(p.parameter(matrix), matrix)
    done = succeeded(
        work.irc(work.write_program(p.text, p.weights), "--target=cpu", "--weights", kind, "--emit=kernels")
    )
    assert '"cpu.matmul"' in done.stdout and "pd_op.matmul: its weights stay as they are" in done.stderr


def test_weights_that_no_kernel_decodes_are_computed_once(work):
    p, halves = Products(), np.ones((96, 64), np.float16)
    tuned = p.op("add", p.widened(halves), p.op("matmul", p.widened(halves[:, :4]), p.widened(halves[:4])))
    for weights in tuned, p.widened(np.ones((96, 1), np.float16)), p.widened(np.stack([halves] * 2)):
        p.output(p.op("matmul", p.input("2x-1x96"), weights))
    assert "f16" not in work.emit(p.text, "kernels", weights=p.weights)


def test_weights_f32_widens_them(work):
    p = held_narrow(np.random.default_rng(0))
    assert "decoding_" not in work.emit(p.text, "kernels", "--weights=f32", weights=p.weights)


def test_nothing_is_narrowed_unasked(work):
    p = plain(np.ones)
    assert not re.search("dot_|decoding_", work.emit(p.text, "kernels", weights=p.weights))
    kept = work.emit(p.text, "kernels", "--weights=int8", "--keep-f32=conv2d", weights=p.weights)
    assert re.search("(dot|decoding)_matmul", kept) and not re.search("(dot|decoding)_conv", kept)
    assert "--weights takes f32, f16, bf16, int8 or int4, not 'int2'" in work.irc("model.ir", "--weights=int2").stderr


@needs_cuda
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_gpu_reads_little_more_than_the_narrow_weights(work, kind):
    p = Products()
    p.matmul(p.parameter(matrix := np.float32(np.random.default_rng(0).normal(size=(1024, 256)))), matrix)
    model = work.compile(p.text, "--target", "cuda:sm_90", "--weights", kind, weights=p.weights)
    np.savez(work / "feeds.npz", x0=np.ones((1, 1024), np.float32))
    counts = count_warm_run(model.path, work / "feeds.npz")
    assert counts.launches == 1 and counts.moved_bytes < 1.05 * matrix.size * BITS[kind] / 8
