"""The CPU's integer and bf16 kernels, and --calibrate."""

import re

import numpy as np
import pytest
from harness import failed, succeeded
from modes import HOST_LEVELS, needs_cuda, needs_x86
from narrow_programs import Products, plain, quantised

pytestmark = pytest.mark.usefixtures("guard_pages")
SPLIT = "x86-64-v4-split+vnni+bf16"
LEVELS = [*HOST_LEVELS, pytest.param(SPLIT, marks=needs_x86)]
# Any codes; those whose sums are the greatest; and those that just allow AVX2 four products, or two, in 16 bits.
CODES = {"any": range(-128, 128), "extreme": [-128, -128, -128, 127], "light": [32] * 20 + [-32, 31]}
CODES["seven bits"] = [64] * 20 + [-64, 63]


@pytest.mark.sampled
@pytest.mark.parametrize("codes", CODES)
@pytest.mark.parametrize("level", LEVELS)
def test_integer_sums_are_exact(work, level, codes):
    random = np.random.default_rng(0)
    p = quantised(lambda shape: random.choice(CODES[codes], shape))
    model = work.compile(p.text, "--cpu", level, weights=p.weights)
    inputs = range(-128, 128) if codes == "any" else [127] * 20 + [-128]
    p.check(lambda feeds: model.run(feeds, "--threads", 2), lambda shape: random.choice(inputs, shape))


@needs_x86
@pytest.mark.parametrize(
    ("level", "codes", "factors"),
    [
        ("x86-64-v3", [32, -32, 31], ("bytes", "false")),
        ("x86-64-v3", [33, 32], ("bytes", "true")),
        ("x86-64-v3", [64, -64, 63], ("bytes", "true")),
        ("x86-64-v3", [65, 64], ("words", "false")),
        ("x86-64-v3+vnni", [127, 1], ("bytes", "false")),
    ],
)
def test_bytes_are_taken_only_where_they_cannot_saturate(work, level, codes, factors):
    p = quantised(lambda shape: np.random.default_rng(0).choice(codes, shape))
    kernels = work.emit(p.text, "kernels", "--cpu", level, weights=p.weights)
    assert re.findall(r'"cpu\.dot_.*factors:(\w+),.*pairs:(\w+)', kernels) == [factors] * len(p.answers)


@pytest.mark.parametrize(
    ("before", "after", "is_integer"),
    [
        ([], [("scale", "scale:1,bias:12582912"), ("scale", "scale:1,bias:-12582912")], True),
        ([("scale", "scale:0.25")], [("sqrt", "")], True),
        ([("scale", "scale:0.25,bias:12582912"), ("scale", "scale:1,bias:-12582912")], [], False),
    ],
)
def test_integers_round_no_more_than_floats_do(work, before, after, is_integer):
    """Bytes that are cast lie on a grid too. A row of zeros stays one, and steps that round are kept."""
    random, p = np.random.default_rng(0), Products()
    x = p.op("cast", p.op("data", attributes='name:"x"', gives="tensor<-1x64xu8>"), attributes="dtype:float32")
    weights = p.parameter(np.float32(random.integers(0, 128, (64, 32)) * 0.375))
    for name, attributes in [*before, ("matmul", ""), *after]:
        x = p.op(name, x, *[weights] * (name == "matmul"), attributes=attributes)
    p.op("fetch", p.op("divide", x, p.op("cast", p.op("numel", x), attributes="dtype:float32")), attributes='name:"y"')
    assert ("dot_matmul" in work.emit(p.text, "kernels", weights=p.weights)) == is_integer
    feeds = {"x": np.uint8(random.integers(0, 256, (4, 64)) * [[0], [1], [1], [1]])}
    got, wanted = (work.compile(p.text, level, weights=p.weights).run(feeds)["y"] for level in ("-O2", "-O0"))
    np.testing.assert_array_equal(got, wanted)


def quantised_sums(p, x):
    steps = p.op("quantize_linear", x, p.parameter(np.float32([127])), attributes="quant_axis:-1")
    return p.op("matmul", steps, p.parameter(np.ones((64, 64), np.float32)))


@pytest.mark.parametrize(
    "before, good, bad, answer",
    [
        (lambda p, x: x, np.inf, np.nan, 127),
        (lambda p, x: p.op("matmul", x, p.parameter(np.eye(64, dtype=np.float32))), 3, np.inf, 3),
        (lambda p, x: p.op("softmax", x), 3, np.nan, 0),
        (lambda p, x: p.op("sqrt", quantised_sums(p, x)), 1, -100, 8),
        (lambda p, x: p.op("scale", quantised_sums(p, x), attributes="scale:inf"), 1, -63, 127),
    ],
    ids=["fed", "from a product in f32", "from a softmax", "a root of integer sums", "0 times infinity"],
)
def test_a_nan_on_its_way_to_integers_fails_the_run(work, before, good, bad, answer):
    p = Products()
    p.op("fetch", quantised_sums(p, before(p, p.input("-1x64"))), attributes='name:"y"')
    model, x = work.compile(p.text, weights=p.weights), np.full((3, 64), good, np.float32)
    assert (model.run({"x0": x})["y"] == answer * 64).all()
    x[2, 37] = bad
    assert "a NaN is to be quantised" in failed(model.launch({"x0": x}))


def test_what_integers_give_is_not_searched_for_nans(work):
    p = Products()
    p.op("fetch", quantised_sums(p, p.op("hardswish", quantised_sums(p, p.input("-1x64")))), attributes='name:"y"')
    assert work.emit(p.text, "kernels", weights=p.weights).count("a NaN is to be quantised") == 1


@needs_x86
def test_bf16(work):
    random = np.random.default_rng(0)
    p = plain(lambda shape: random.integers(-100, 101, shape))
    flags = "--cpu", SPLIT, "--precision", "bf16", "--disable-pass", "use_winograd"
    assert work.emit(p.text, "kernels", *flags, weights=p.weights).count("factors:bf16") == len(p.answers) - 1
    model = work.compile(p.text, *flags, weights=p.weights)
    p.check(model.run, lambda shape: random.integers(-3, 4, shape))
    p.check(model.run, lambda shape: random.normal(size=shape), rounds=[2], tolerance=0.005)
    done = succeeded(work.irc("model.ir", "--target=cpu", "--cpu=x86-64-v3", "--precision=bf16", "--emit=kernels"))
    assert "x86-64-v3 has no products of bf16" in done.stderr and "bf16" not in done.stdout


@pytest.mark.parametrize(
    ("level", "option", "instruction", "needed"),
    [
        ("x86-64-v3+vnni", "--weights=int4", r"\{vex\}\s+vpdpbusd", "x86-64-v3+vnni"),
        ("x86-64-v4+vnni+bf16", "--weights=int8", "vpdpwssd.*zmm", "x86-64-v4+vnni"),
        ("x86-64-v4+vnni+bf16", "--weights=int4", "vpdpbusd.*zmm", "x86-64-v4+vnni"),
        ("x86-64-v4+vnni+bf16", "--precision=bf16", "vdpbf16ps.*zmm", "x86-64-v4+bf16"),
        ("x86-64-v4+vnni+bf16", "--precision=f32", "vfmadd", "x86-64-v4"),
        ("aarch64+dot", "--weights=int8", "sdot", "aarch64+dot"),
    ],
)
def test_a_file_names_the_features_that_it_uses(work, level, option, instruction, needed):
    p = Products()
    p.matmul(p.parameter(matrix := np.float32(np.random.default_rng(0).normal(size=(96, 64)))), matrix)
    assert re.search(instruction, work.emit(p.text, "asm", "--cpu", level, option, weights=p.weights))
    model = work.compile(p.text, "--cpu", level, option, weights=p.weights)
    assert f"\0{needed}\0".encode() in model.path.read_bytes()
    done = model.launch({"x0": (x := np.ones((7, 96), np.float32))})
    if done.returncode:
        assert f"compiled for {needed}, which this machine's CPU cannot run" in done.stderr
    else:
        assert np.abs(model.run({"x0": x})["y0"] - x @ matrix).max() < 0.15 * np.abs(x @ matrix).max()


def residual_net(random, batch=-1, outputs=32):
    """Channels of very different sizes, and a residual. With 32 outputs, no conv is small enough to keep in f32."""
    p = Products()

    def conv(x, depth, columns, side):
        sizes = 2.0 ** random.uniform(-3, 0, (columns, 1, 1, 1))
        filters = p.parameter(np.float32(random.normal(size=(columns, depth, side, side)) * sizes / side / 4))
        return p.op(
            "conv2d",
            x,
            filters,
            attributes=f"paddings:[{side // 2},{side // 2}],strides:[{side // 2 + 1},{side // 2 + 1}]",
        )

    first = p.op("relu", conv(p.input(f"{batch}x8x-1x-1"), 8, 64, 3))
    second = p.op("relu", p.op("add", conv(p.op("relu", conv(first, 64, 32, 1)), 32, 64, 1), first))
    p.op("fetch", conv(second, 64, outputs, 1), attributes='name:"y"')
    return p


def calibrated(work, p, *flags, **samples):
    np.savez(work / "samples.npz", **samples)
    work.write_program(p.text, p.weights)
    return work.irc("model.ir", "--target=cpu", "--precision=int8", "--calibrate=samples.npz", *flags)


def error_of(work, p, feeds):
    exact = work.compile(p.text, weights=p.weights).run(feeds)["y"]
    model = work.compile(p.text, "--precision=int8", "--calibrate=samples.npz", weights=p.weights)
    return np.linalg.norm(model.run(feeds)["y"] - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("batch", [-1, 2])
def test_a_calibrated_net_stays_in_int8_and_near_f32(work, batch):
    random = np.random.default_rng(0)
    p, pictures = residual_net(random, batch), np.float32(random.normal(size=(18, 8, 20, 20)))
    done = succeeded(calibrated(work, p, "--emit=kernels", x0=pictures[2:]))
    assert re.findall(r'"cpu\.(\w+)".*x(\w+)>$', done.stdout, re.M) == [("dot_conv", "i8")] * 3 + [("dot_conv", "f32")]
    assert "4 of 4 products are in int8" in done.stderr
    assert 0.002 < error_of(work, p, {"x0": pictures[:2, :, :13]}) < 0.04


def test_a_product_with_more_of_the_error_than_of_the_cost_stays_in_f32(work):
    random = np.random.default_rng(0)
    p, pictures = residual_net(random, outputs=16), np.float32(random.normal(size=(18, 8, 20, 20)))
    said = succeeded(calibrated(work, p, "-o", "model.bin", x0=pictures[2:])).stderr
    assert re.findall(r"(\S+) stays in f32: in int8 it alone moves", said) == [f"conv2d:{len(p.lines)}"]
    assert "3 of 4 products are in int8" in said


def test_a_sensitive_product_stays_in_f32_and_is_named(work):
    """Each channel of its input lies far from 0, where 8 bits keep little of what varies."""
    random, p = np.random.default_rng(0), Products()
    x, far, lines = p.input("-1x64"), np.float32([3000]), []
    matrices = np.float32(random.normal(size=(4, 64, 64)) / 8)
    matrices[1] -= matrices[1].mean(0)
    for i, matrix in enumerate(matrices):
        x = p.op("matmul", p.op("add", x, p.parameter(far)) if i == 1 else x, p.parameter(matrix))
        lines.append(len(p.lines) + 1)
    p.op("fetch", x, attributes='name:"y"')
    rows = np.float32(random.normal(size=(300, 64)))
    said = succeeded(calibrated(work, p, "-o", "model.bin", x0=rows[50:])).stderr
    assert re.findall(r"(\S+) stays in f32: in int8 it alone moves", said) == [f"matmul:{lines[1]}"]
    assert error_of(work, p, {"x0": rows[:50]}) < 0.04
    said = succeeded(calibrated(work, p, "-o", "model.bin", f"--keep-f32=matmul:{lines[1]}", x0=rows)).stderr
    assert "3 of 3 products are in int8" in said


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"x0": np.zeros((1, 8, 4, 4))}, "samples.npz: error: --calibrate: no feed fits the input 'x0'"),
        ({"x0": np.full((1, 8, 4, 4), np.nan, np.float32)}, "samples.npz: error: --calibrate: it brings a NaN"),
    ],
)
def test_bad_samples(work, samples, message):
    assert message in failed(calibrated(work, residual_net(np.random.default_rng(0)), "-o", "model.bin", **samples))
    assert not (work / "model.bin").exists()


def test_samples_that_say_nothing_quantise_nothing(work):
    done = calibrated(
        work, residual_net(np.random.default_rng(0)), "--emit=kernels", x0=np.zeros((1, 8, 4, 4), np.float32)
    )
    assert "the samples bring it only zeros" in succeeded(done).stderr and "i8" not in done.stdout


def test_the_options_go_together(work):
    p = residual_net(np.random.default_rng(0))
    assert "it is an input" in failed(calibrated(work, p, "-o", "samples.npz", x0=np.ones((1, 8, 4, 4), np.float32)))
    for alone in "--precision=int8", "--calibrate=samples.npz":
        assert "go together" in failed(work.irc("model.ir", "-o", "model.bin", alone), 2)


@needs_cuda
def test_int8_is_not_for_a_gpu(work):
    flags = "--precision=int8", "--calibrate=samples.npz", "--target=cuda:sm_90", "-o", "model.bin"
    assert "int8 is for the CPU" in failed(work.irc("model.ir", *flags), 2)
