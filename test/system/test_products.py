"""Each kernel for products, on each of its paths. The numbers are small and whole, so every order of sums is exact."""

import re

import numpy as np
import pytest
from cases.products import conv
from system.modes import HOST_LEVELS

pytestmark = pytest.mark.usefixtures("guard_pages")

# The kernel; channels in and out; groups; then the window, strides and dilations.
CONVS = [
    ("depthwise", 19, 19, 19, (3, 3), (2, 1), (1, 2)),
    ("grouped", 37, 37, 37, (13, 13), (1, 1), (1, 1)),
    ("grouped", 136, 136, 136, (5, 5), (1, 1), (1, 1)),
    ("grouped", 20, 20, 20, (1, 31), (1, 3), (1, 2)),
    ("grouped", 18, 36, 18, (5, 3), (2, 2), (2, 1)),
    ("grouped", 33, 33, 11, (3, 3), (1, 1), (1, 1)),
    ("conv", 35, 1, 1, (3, 3), (1, 1), (1, 1)),
    ("conv", 64, 2, 1, (2, 7), (2, 1), (1, 3)),
    ("conv", 3, 21, 1, (7, 7), (2, 2), (1, 1)),
    ("conv", 40, 34, 2, (3, 3), (2, 2), (1, 1)),
    ("sparse_conv", 80, 150, 1, (1, 1), (1, 1), (1, 1)),
    ("sparse_conv", 64, 128, 1, (3, 3), (2, 2), (1, 2)),
]
# The kernel; the depth and the columns; how the weights are given.
MATMULS = [
    ("matmul", 1024, 300, "constant"),
    ("matmul", 4099, 131, "constant"),
    ("matmul", 70, 2, "constant"),
    ("sparse_matmul", 144, 250, "constant"),
    ("thin_matmul", 45, 531, "fed"),
    ("thin_matmul", 45, 531, "transposed"),
    ("thin_matmul", 64, 16, "transposed"),
]


def whole(random, *shape):
    return np.float32(random.integers(-3, 4, shape))


def compiled(work, lines, weights, level, kernels):
    flags = "--cpu", level, "--disable-pass", "use_winograd"
    if level == "x86-64-v3":
        chosen = re.findall(r'"cpu\.(\w+)"', work.emit("\n".join(lines), "kernels", *flags, weights=weights))
        assert chosen == kernels
    return work.compile("\n".join(lines), *flags, weights=weights)


def operand(kernel, i):
    return f"(%in{i}) = pd_op.{'relu' if kernel.startswith('sparse') else 'assign'} (%x{i})"


def rectified(kernel, x):
    return np.float64(np.maximum(x, 0) if kernel.startswith("sparse") else x)


def geometry_of(groups, window, strides, dilations):
    paddings = [taps // 2 * step for taps, step in zip(window, dilations)]
    return {"strides": list(strides), "paddings": paddings, "dilations": list(dilations), "groups": groups}


@pytest.mark.parametrize("level", HOST_LEVELS[1:] or HOST_LEVELS)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_convs(work, level, layout):
    random, lines, weights = np.random.default_rng(0), [], {}
    convs, order = (CONVS, (0, 2, 3, 1)) if layout == "NHWC" else (CONVS[1:6], (0, 1, 2, 3))
    for i, (kernel, depth, columns, groups, window, *steps) in enumerate(convs):
        weights[f"w{i}"] = whole(random, columns, depth // groups, *window)
        extents = "x".join(str((-1, depth, -1, -1)[axis]) for axis in order)
        attributes = ",".join(f"{name}:{value}" for name, value in geometry_of(groups, window, *steps).items())
        lines.append(f"""(%x{i}) = pd_op.data () {{name:"x{i}"}} -> tensor<{extents}xf32>
            {operand(kernel, i)}
            (%w{i}) = builtin.parameter () {{parameter_name:"w{i}"}}
            (%y{i}) = pd_op.conv2d (%in{i}, %w{i}) {{{attributes},data_format:"{layout}"}}
            () = pd_op.fetch (%y{i}) {{name:"y{i}"}}""")
    # Where the loops can run along a plane, no template is needed.
    model = compiled(work, lines, weights, level, [row[0] for row in convs] if layout == "NHWC" else ["grouped"] * 2)
    for threads, (batch, height, width) in enumerate([(1, 1, 1), (2, 37, 9), (1, 6, 141)], 1):
        images = [whole(random, batch, row[1], height, width) for row in convs]
        feeds = {f"x{i}": image.transpose(order) for i, image in enumerate(images)}
        for i, got in enumerate(model.run(feeds, "--threads", threads, "--repeat", "2").values()):
            wanted = conv(rectified(convs[i][0], images[i]), weights[f"w{i}"], **geometry_of(*convs[i][3:]))
            np.testing.assert_array_equal(got, wanted.transpose(order), f"{convs[i]} at {images[i].shape}")


@pytest.mark.parametrize("level", HOST_LEVELS[1:] or HOST_LEVELS)
def test_matmuls(work, level):
    random, lines, weights, fed = np.random.default_rng(0), [], {}, {}
    matrices = [whole(random, depth, columns) for _, depth, columns, _ in MATMULS]
    for i, (kernel, depth, _, given) in enumerate(MATMULS):
        stored = matrices[i].T.copy() if given == "transposed" else matrices[i]
        (weights if given == "constant" else fed)[f"w{i}"] = stored
        source = "builtin.parameter () {parameter_name" if given == "constant" else "pd_op.data () {name"
        lines.append(f"""(%x{i}) = pd_op.data () {{name:"x{i}"}} -> tensor<1x-1x{depth}xf32>
            {operand(kernel, i)}
            (%w{i}) = {source}:"w{i}"}} -> tensor<{len(stored)}x{stored.shape[1]}xf32>
            (%y{i}) = pd_op.matmul (%in{i}, %w{i}) {{transpose_y:{str(given == "transposed").lower()}}}
            () = pd_op.fetch (%y{i}) {{name:"y{i}"}}""")
    model = compiled(work, lines, weights, level, [row[0] for row in MATMULS])
    for rows in [0, 1, 2, 4, 5, 7, 10, 13, 67, 200]:
        feeds = {f"x{i}": whole(random, 1, rows, row[1]) for i, row in enumerate(MATMULS)}
        for i, got in enumerate(model.run(feeds | fed, "--threads", 1 + rows % 3, "--repeat", "2").values()):
            wanted = rectified(MATMULS[i][0], feeds[f"x{i}"]) @ matrices[i]
            np.testing.assert_array_equal(got, wanted, f"{MATMULS[i]} with {rows} rows")


@pytest.mark.parametrize("odd_one", ["input", "weight"])
def test_leaving_out_zeros_loses_no_nan(work, odd_one):
    random = np.random.default_rng(0)
    x, w = whole(random, 40, 64), whole(random, 64, 96)
    if odd_one == "input":
        x[3, 5], x[7, 9] = np.nan, np.inf
    else:
        w[5, 3] = np.inf
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<40x64xf32>
        (%w) = builtin.parameter () {parameter_name:"w"}
        (%rectified) = pd_op.relu (%x)
        (%y) = pd_op.matmul (%rectified, %w)
        () = pd_op.fetch (%y) {name:"y"}"""
    got, wanted = (work.compile(text, level, weights={"w": w}).run({"x": x})["y"] for level in ("-O2", "-O0"))
    assert np.isnan(wanted).any()
    np.testing.assert_array_equal(got, wanted)
