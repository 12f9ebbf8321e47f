"""Answers that a last bit, an outlier or a vanishing share would spoil, against their right values."""

import numpy as np
import pytest
from cases.products import conv, conv_transpose
from numpy.testing import assert_allclose, assert_array_equal
from programs import data, output
from system.modes import LEVELS, needs_cuda, on_stand_in

FLOOR = np.exp(-64.0)
everywhere = pytest.mark.parametrize("mode", LEVELS)


def parameters(weights):
    return "".join(f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}}\n' for name in weights)


def run(work, mode, text, feeds, weights=None):
    """Every extent of the feeds is open, but for the second."""
    extents = {
        name: ["-1" if axis != 1 else str(size) for axis, size in enumerate(x.shape)] for name, x in feeds.items()
    }
    inputs = "".join(data(name, "x".join([*extents[name], f"f{8 * x.itemsize}"])) for name, x in feeds.items())
    return mode.run(mode.compile(work, inputs + parameters(weights or {}) + text, weights), feeds)


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_product_is_rounded_before_it_is_added(work, mode, dtype):
    text = """(%aa) = pd_op.multiply (%a, %a)
        (%bb) = pd_op.multiply (%b, %b)
        (%difference) = pd_op.subtract (%aa, %bb)
        (%signed) = pd_op.multiply (%a, %signs)
        (%terms) = pd_op.multiply (%signed, %b)
        (%sum) = pd_op.sum (%terms) {axis:[1]}"""
    a = np.random.default_rng(0).normal(size=(40, 1)).astype(dtype).repeat(2, 1)
    got = run(work, mode, text + output("difference", "sum"), {"a": a, "b": a, "signs": dtype([[1, -1]])})
    assert not got["difference"].any() and not got["sum"].any()


@needs_cuda
def test_the_gpu_is_told_to_round_each_product(work):
    """ptxas, which the stand-in does not imitate, fuses a mul and an add unless they name a rounding."""
    text = data("a", "-1xf32") + "(%aa) = pd_op.multiply (%a, %a)\n(%y) = pd_op.subtract (%aa, %a)" + output("y")
    code = on_stand_in().compile(work, text).path.read_bytes()
    kernel = code[code.index(b".entry map_") :].partition(b"ret;")[0]
    assert b"mul.rn.f32" in kernel and b"sub.rn.f32" in kernel and b"fma" not in kernel


@everywhere
def test_a_function_of_a_constant_equals_that_of_an_equal_input(work, mode):
    x = np.random.default_rng(0).normal(size=(9, 50)).astype(np.float32)
    text = "(%a) = pd_op.exp (%x)\n(%b) = pd_op.exp (%c)\n(%y) = pd_op.subtract (%a, %b)" + output("y")
    assert not run(work, mode, text, {"x": x}, {"c": x})["y"].any()


@everywhere
@pytest.mark.parametrize(("channels", "side"), [(1, 3), (1, 7), (32, 3)])
@pytest.mark.sampled
def test_a_box_blur_of_a_flat_picture_is_that_picture(work, mode, channels, side):
    weights = {"ones": np.ones((channels, channels, side, side), np.float32), "area": np.float32([channels * side**2])}
    text = "(%sum) = pd_op.conv2d (%x, %ones)\n(%mean) = pd_op.divide (%sum, %area)\n(%y) = pd_op.floor (%mean)"
    levels = np.arange(0, 256, 1 if channels == 1 else 51, np.float32)[:, None, None, None]
    got = run(work, mode, text + output("y"), {"x": np.tile(levels, (1, channels, 8, 8))}, weights)["y"]
    assert_array_equal(got, np.broadcast_to(levels, got.shape))


@everywhere
def test_rounding_by_a_large_shift(work, mode):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=(16, 16)).astype(np.float32) for _ in range(2))
    text = """(%p) = pd_op.matmul (%x, %w)
        (%up) = pd_op.scale (%p) {scale:1,bias:12582912}
        (%y) = pd_op.scale (%up) {scale:1,bias:-12582912}"""
    assert_array_equal(run(work, mode, text + output("y"), {"x": x}, {"w": w})["y"], np.rint(np.float64(x) @ w))


@everywhere
def test_norms_of_constant_features(work, mode):
    features = np.float32([2024, 70000.3, -0.1, 3e30])
    weights = {
        "mean": features,
        "zero": 0 * features,
        "gain": np.float32([1.3, 0.7, 2, 1]),
        "bias": np.float32([0.25, -1, 0, 3]),
    }
    text = """(%batch) = pd_op.batch_norm_ (%x, %mean, %zero, %gain, %bias)
        (%instance) = pd_op.instance_norm (%x, %gain, %bias)
        (%group) = pd_op.group_norm (%x, %gain, %bias) {groups:4}"""
    x = np.tile(features[:, None, None], (2, 1, 7, 33))
    for got in run(work, mode, text + output("batch", "instance", "group"), {"x": x}, weights).values():
        assert_array_equal(got, np.broadcast_to(weights["bias"][:, None, None], x.shape))


@everywhere
@pytest.mark.parametrize("flags", ["is_test:false", "trainable_statistics:true"])
def test_batch_norm_by_the_statistics_of_its_batch(work, mode, flags):
    weights = {name: np.float32([1, 2]) for name in ("mean", "variance", "gain", "bias")}
    text = data("x", "-1x2xf32") + parameters(weights)
    model = mode.compile(
        work, text + f"(%y) = pd_op.batch_norm_ (%x, %mean, %variance, %gain, %bias) {{{flags}}}" + output("y"), weights
    )
    x = np.float32([[1, 2], [3, 8], [5, 2]])
    assert_allclose(mode.run(model, {"x": x})["y"], (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * [1, 2] + [1, 2], 1e-5)
    assert_array_equal(mode.run(model, {"x": x[:1]})["y"], x[:1])  # as in Paddle


@everywhere
@pytest.mark.parametrize(
    ("window", "geometry"),
    [
        ((3, 3), {"strides": [2, 2]}),
        ((5, 4), {"strides": [3, 2], "paddings": [1, 1], "groups": 2}),
        ((1, 2), {"strides": [2, 3]}),
        ((2, 4), {"strides": [2, 2], "dilations": [3, 2]}),
    ],
)
@pytest.mark.sampled
def test_a_transposed_conv_carries_a_nan_only_where_its_taps_reach(work, mode, window, geometry):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 4, 6, 5)).astype(np.float32), rng.normal(size=(4, 3, *window)).astype(np.float32)
    x[0, 1, 2, 3], x[1, 3, 4, 0] = np.nan, np.inf
    attributes = ",".join(f"{name}:{value}" for name, value in geometry.items())
    got = run(work, mode, f"(%y) = pd_op.conv2d_transpose (%x, %w) {{{attributes}}}" + output("y"), {"x": x}, {"w": w})
    assert_allclose(got["y"], conv_transpose(np.float64(x), np.float64(w), **geometry), atol=1e-5)


@everywhere
def test_a_root_of_a_blur_is_finite_over_a_black_region(work, mode):
    rng = np.random.default_rng(0)
    x, w = rng.random((1, 16, 12, 12), np.float32), rng.random((16, 16, 3, 3), np.float32)
    x[..., 5:, :] = 0
    got = run(work, mode, "(%c) = pd_op.conv2d (%x, %w)\n(%y) = pd_op.sqrt (%c)" + output("y"), {"x": x}, {"w": w})
    assert_allclose(got["y"], np.sqrt(conv(np.float64(x), np.float64(w))), 1e-5)


@everywhere
def test_no_share_of_a_softmax_is_below_paddles_floor(work, mode):
    text = """(%shares) = pd_op.softmax (%x)
        (%columns) = pd_op.softmax (%x) {axis:0}
        (%logs) = pd_op.log_softmax (%x)
        (%labels) = pd_op.full () {shape:[2,1],value:1,dtype:int64}
        (%chances, %loss) = pd_op.cross_entropy_with_softmax (%x, %labels)
        (%zeros) = pd_op.full_like (%x) {value:0}
        (%is_zero) = pd_op.equal (%shares, %zeros)"""
    x = np.float32([[0, -100, -np.inf], [200, 100, 0]])
    got = run(work, mode, text + output("shares", "columns", "logs", "loss", "is_zero"), {"x": x})
    assert_allclose(got["shares"], [[1, FLOOR, FLOOR]] * 2, 1e-5)
    assert_allclose(got["columns"], [[FLOOR] * 3, [1] * 3], 1e-5)
    assert got["logs"].tolist() == [[0, -64, -64]] * 2 and got["loss"].tolist() == [[64]] * 2
    assert got["is_zero"].tolist() == [[False, True, True]] * 2


@everywhere
def test_attention_under_masks_and_over_huge_values(work, mode):
    text = data("q", "1x3x4xf32") + data("k", "1x4x-1xf32") + data("v", "1x-1x4xf32") + data("mask", "1x3x-1xf32")
    text += """(%products) = pd_op.matmul (%q, %k)
        (%scores) = pd_op.add (%products, %mask)
        (%shares) = pd_op.softmax (%scores)
        (%y) = pd_op.matmul (%shares, %v)"""
    model = mode.compile(work, text + output("y"))
    for keys in (40, 11):
        v, mask = np.ones((1, keys, 4), np.float32), np.zeros((1, 3, keys), np.float32)
        v[0, :, 1], v[0, :, 2], v[0, 0, 3] = 3e38, np.arange(keys), 1e35
        mask[0, 1, 0] = mask[0, 2] = -np.inf
        shares = np.exp(np.maximum(np.float64(mask), -64))
        wanted = shares / shares.sum(-1, keepdims=True) @ v
        wanted[0, 2] *= np.nan if keys % 8 else 1  # what Paddle makes of a row that is masked throughout
        feeds = {"q": np.zeros((1, 3, 4), np.float32), "k": np.ones((1, 4, keys), np.float32), "v": v, "mask": mask}
        assert_allclose(mode.run(model, feeds)["y"], wanted, 1e-5)


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equal_has_paddles_tolerance(work, mode, dtype):
    text = """(%same) = pd_op.equal (%x, %y)
        (%other) = pd_op.not_equal (%x, %y)"""
    feeds = {"x": dtype([0, 0, np.inf, np.nan, 1]), "y": dtype([9e-16, 1e-15, np.inf, np.nan, 1])}
    got = run(work, mode, text + output("same", "other"), feeds)
    assert got["same"].tolist() == [True, False, True, False, True] == (~got["other"]).tolist()


@everywhere
def test_logcumsumexp_of_a_long_row(work, mode):
    x = np.random.default_rng(0).normal(size=(1, 2, 30_000)).astype(np.float32) * 10
    x[0, 1, :3], x[0, 1, -2:] = [-np.inf, -np.inf, -1e4], np.inf
    got = run(work, mode, "(%y) = pd_op.logcumsumexp (%x) {axis:2}" + output("y"), {"x": x})["y"]
    assert_allclose(got, np.logaddexp.accumulate(np.float64(x), 2), 1e-6)
    assert "core.reduce" not in work.emit((work / "model.ir").read_text(), "core")


@pytest.mark.parametrize(
    "op",
    [
        "(%y) = pd_op.argmax (%x) {axis:2,dtype:int32}",
        "(%y) = pd_op.argmin (%x) {axis:0,flatten:true,dtype:int32}",
        "(%v, %y) = pd_op.cummax (%x) {axis:2,dtype:int32}",
        "(%v, %y) = pd_op.max_pool2d_with_index (%x) {kernel_size:[1,1]}",
        "(%v, %y) = pd_op.unique (%x) {return_index:true,dtype:int32}",
        "(%row) = pd_op.reshape (%x) {shape:[-1]}\n(%y) = pd_op.searchsorted (%row, %row) {out_int32:true}",
    ],
)
def test_an_index_never_wraps(work, op):
    assert "int32 stops at 2147483647" in work.compile_error(data("x", "1x1x2147483650x1xf32") + op + output("y"))


def test_an_index_never_wraps_at_run_time(work):
    text = data("n", "1xi64") + "(%one) = pd_op.full () {shape:[1],value:1}\n(%x) = pd_op.expand (%one, %n)\n"
    model = work.compile(text + "(%y) = pd_op.argmax (%x) {axis:0,dtype:int32}" + output("y"))
    assert model.run({"n": np.int64([5])})["y"] == 0
    assert "it indexes 2147483650 elements" in model.run_error({"n": np.int64([2**31 + 2])})


def test_a_zero_from_data_is_an_extent_of_an_empty_tensor(work):
    model = work.compile(data("x", "1x-1x4xf32") + data("to", "2xi64") + "(%y) = pd_op.reshape (%x, %to)" + output("y"))
    for rows, wanted in ((0, (0, 4)), (1, (1, 4))):
        assert model.run({"x": np.ones((1, rows, 4), np.float32), "to": np.int64([0, 4])})["y"].shape == wanted


def test_a_sum_of_f16_is_converted_whole(work):
    model = work.compile(data("x", "2xf16") + "(%y) = pd_op.sum (%x) {axis:[0],dtype:int64}" + output("y"))
    assert model.run({"x": np.float16([1.5, 1.5])})["y"] == 3


def test_roi_pool_passes_over_nan(work):
    text = data("x", "1x1x2x2xf32") + data("box", "1x4xf32") + data("count", "1xi32")
    model = work.compile(text + "(%y) = pd_op.roi_pool (%x, %box, %count)" + output("y"))
    feeds = {"x": np.float32([[[[1, 3], [np.nan, 2]]]]), "box": np.float32([[0, 0, 1, 1]]), "count": np.int32([1])}
    assert model.run(feeds)["y"].item() == 3


def test_equal_pools_cancel_though_one_is_broadcast(work):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 3, 9, 10)).astype(np.float32), rng.normal(size=(4, 3, 3, 3)).astype(np.float32)
    text = data("a", "-1x3x-1x-1xf32") + data("b", "1x3x9x10xf32") + parameters(["w"])
    for name in "ab":
        text += f"""(%conv_{name}) = pd_op.conv2d (%{name}, %w)
            (%scaled_{name}) = pd_op.scale (%conv_{name}) {{scale:0.3}}
            (%pool_{name}) = pd_op.pool2d (%scaled_{name}) {{kernel_size:[3,3],paddings:[1,1],pooling_type:"max"}}\n"""
    text += "(%y) = pd_op.subtract (%pool_a, %pool_b)" + output("y", "conv_b")
    assert not work.compile(text, weights={"w": w}).run({"a": x, "b": x})["y"].any()
