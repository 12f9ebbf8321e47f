"""Each shape of generated loop agrees with NumPy and stays within its tensors, at fixed and at open extents."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from system.modes import HOST_LEVELS

pytestmark = pytest.mark.usefixtures("guard_pages")

# The tensors, with their extents in terms of n, h and w.
INPUTS = {
    "x": ("n h w", "f32"),
    "y": ("n w h", "f32"),
    "odd": ("n h w", "f32"),  # with NaNs and infinities
    "bytes": ("n h w", "u8"),
    "wide": ("n h w", "f64"),
    "planes": ("3 h w", "f32"),
    "pixels": ("h w 3", "u8"),
    "short": ("h w 5", "f32"),
    "at": ("n h w", "i64"),  # positions along w
    "taps": ("3 5", "f32"),
}
DTYPES = {"f32": np.float32, "f64": np.float64, "u8": np.uint8, "i64": np.int64}
INSIDE = "mul(mul(le(0, {0}), lt({0}, h)), mul(le(0, {1}), lt({1}, w)))"


def windows(x, stride, fill):
    padded = np.pad(x, [(0, 0), (1, 1), (2, 2)], constant_values=fill)
    return sliding_window_view(padded, (3, 5), (1, 2))[:, ::stride, ::stride]


def window_body(tensor, stride, fill):
    row, column = f"{stride}*i1+i3-1", f"{stride}*i2+i4-2"
    return f"guard({INSIDE.format(row, column)}, %{tensor}[i0, {row}, {column}], {fill})"


def sheared(x):
    row, column = np.indices(x.shape[1:])
    is_below = column <= row
    return x[:, np.where(is_below, row - column, row), np.where(is_below, column, column - row - 1)]


def padded(x, mode):
    return np.pad(x, [(0, 0), (1, 1), (1, 1)], mode)


# The result's extents and dtype, the body, and the reference.
MAPS = [
    ("n w h", "f32", "%x[i0, i2, i1]", lambda t: t["x"].swapaxes(1, 2)),
    ("n w h", "f32", "sub(%x[i0, i2, i1], %y[i0, i1, i2])", lambda t: t["x"].swapaxes(1, 2) - t["y"]),
    ("w h n", "u8", "%bytes[i2, i1, i0]", lambda t: t["bytes"].T),
    ("n w h", "f64", "%wide[i0, i2, i1]", lambda t: t["wide"].swapaxes(1, 2)),
    ("n w h", "b", "lt(%x[i0, i2, i1], 0)", lambda t: t["x"].swapaxes(1, 2) < 0),
    ("n w h+2", "f32", "%x[i0, min(i2, h-1), i1]",
     lambda t: padded(t["x"], "edge")[:, [*range(1, t["h"] + 2), -1], 1:-1].swapaxes(1, 2)),
    ("h w 3", "f32", "%planes[i2, i0, i1]", lambda t: t["planes"].transpose(1, 2, 0)),
    ("3 h w", "f32", "f32(%pixels[i1, i2, i0])", lambda t: t["pixels"].transpose(2, 0, 1)),
    ("5 h w", "f32", "%short[i1, i2, i0]", lambda t: t["short"].transpose(2, 0, 1)),
    ("n h w", "f32", "%x[i0, i1, w-1-i2]", lambda t: t["x"][..., ::-1]),
    ("n h div(w+1,2)", "f32", "%x[i0, i1, 2*i2]", lambda t: t["x"][..., ::2]),
    ("n h div(w+3,4)", "u8", "%bytes[i0, i1, w-1-4*i2]", lambda t: t["bytes"][..., ::-4]),
    ("2", "f32", "%taps[2, 4*i0]", lambda t: t["taps"][2, ::4]),
    ("n h div(w+6,7)", "f32", "%x[i0, i1, 7*i2]", lambda t: t["x"][..., ::7]),
    ("n 2*h 3*w", "f32", "%x[i0, div(i1,2), div(i2,3)]", lambda t: t["x"].repeat(2, 1).repeat(3, 2)),
    ("n h w", "f32", "%x[i0, i1, div(5*i2,11)]", lambda t: t["x"][..., np.arange(t["w"]) * 5 // 11]),
    ("n h w 2", "f32", "guard(lt(i3, 1), %x[i0, i1, i2], %odd[i0, i1, i2])",
     lambda t: np.stack([t["x"], t["odd"]], -1)),
    ("n h 2*w", "f32", "guard(lt(i2, w), %x[i0, i1, i2], %y[i0, i2-w, i1])",
     lambda t: np.dstack([t["x"], t["y"].swapaxes(1, 2)])),
    ("n h+2 w+2", "f32", f"guard({INSIDE.format('i1-1', 'i2-1')}, %x[i0, i1-1, i2-1], 0)",
     lambda t: padded(t["x"], "constant")),
    ("n h+2 w+2", "f32", "%x[i0, min(max(i1-1,0),h-1), min(max(i2-1,0),w-1)]", lambda t: padded(t["x"], "edge")),
    ("n h w 3 5", "f32", window_body("x", 1, 0), lambda t: windows(t["x"], 1, 0)),
    ("n h w", "f32", "guard(le(i2, i1), %x[i0, i1-i2, i2], %x[i0, i1, i2-i1-1])", lambda t: sheared(t["x"])),
    ("n h w", "f32", "%x[i0, i1, %at[i0, i1, i2]]", lambda t: np.take_along_axis(t["x"], t["at"], 2)),
    ("n h w", "i64", "guard(lt(i64(0), %at[i0, i1, i2]), div(i64(1000), %at[i0, i1, i2]), i64(-1))",
     lambda t: np.where(t["at"] > 0, 1000 // np.maximum(t["at"], 1), -1)),
    ("n h w", "f32", "f32(div(i2-5,3)*i1)",
     lambda t: np.tile((np.arange(t["w"]) - 5) // 3 * np.arange(t["h"])[:, None], (t["n"], 1, 1))),
]  # fmt: skip
# The same, with the combiner and the space.
REDUCES = [
    ("n h", "f32", "%x[i0, i1, i2]", lambda t: t["x"].sum(2), "add", "w"),
    ("n h", "f32", "%odd[i0, i1, i2]", lambda t: t["odd"].max(2), "max", "w"),
    ("n", "f64", "%wide[i0, i1, i2]", lambda t: t["wide"].min((1, 2)), "min", "h w"),
    ("n", "f32", "%x[i0, i1, i2]", lambda t: t["x"].sum((1, 2)), "add", "h w"),
    ("h w", "f32", "%short[i0, i1, i2]", lambda t: t["short"].max(2), "max", "5"),
    ("n w", "f32", "%x[i0, i2, i1]", lambda t: t["x"].sum(1), "add", "h"),
    ("w n", "f32", "%odd[i1, i2, i0]", lambda t: t["odd"].min(1).T, "min", "h"),
    ("n h", "b", "lt(%x[i0, i1, i2], -7)", lambda t: (t["x"] < -7).any(2), "max", "w"),
    ("n h w", "f32", window_body("odd", 1, "-inf"), lambda t: windows(t["odd"], 1, -np.inf).max((3, 4)), "max", "3 5"),
    ("n div(h+1,2) div(w+1,2)", "f32", f"mul({window_body('x', 2, 0)}, %taps[i3, i4])",
     lambda t: (windows(t["x"], 2, 0) * t["taps"]).sum((3, 4)), "add", "3 5"),
]  # fmt: skip
SIZES = [(2, 37, 75), (1, 1, 1), (3, 5, 3), (1, 16, 32), (0, 9, 9), (2, 7, 1100), (1, 2100, 17)]


def program(sizes):
    """`sizes` gives each of n, h and w a number or leaves it open."""

    def spelled(text):
        return re.sub(r"\b[nhw]\b", lambda name: str(sizes.get(name[0], name[0])), text)

    def type_of(extents, dtype):
        return "tensor<" + "".join(f"({spelled(extent)})x" for extent in extents.split()) + dtype + ">"

    lines, symbols = [], [f'where {name} = extent("x", {axis})' for axis, name in enumerate("nhw") if name not in sizes]
    for name, (extents, dtype) in INPUTS.items():
        own = spelled(extents).split()
        for axis, extent in enumerate(own):
            if name != "x" and not extent.isdigit():
                own[axis] = f"{name}{axis}"
                symbols.append(f'where {own[axis]} = extent("{name}", {axis})')
        lines.append(f'(%{name}_fed) = core.input () {{name:"{name}"}} -> {type_of(" ".join(own), dtype)}')
        lines.append(f"(%{name}) = core.view (%{name}_fed) -> {type_of(extents, dtype)}")
    for number, (extents, dtype, body, _, *reduction) in enumerate(MAPS + REDUCES):
        operands = ", ".join(dict.fromkeys(re.findall(r"%\w+", body)))
        op, more = "map", ""
        if reduction:
            space = ",".join(spelled(reduction[1]).split())
            op, more = "reduce", f", combiner:{reduction[0]}, space:[{space}], epilogue:(result)"
        lines.append(
            f"(%r{number}) = core.{op} ({operands}) {{body:({spelled(body)}){more}}} -> {type_of(extents, dtype)}"
        )
        lines.append(f'() = core.output (%r{number}) {{name:"r{number}"}}')
    return "\n".join(lines + symbols)


def feeds_of(sizes):
    """Small whole numbers, whose sums are exact in any order."""
    random, feeds = np.random.default_rng(0), {}
    for name, (extents, dtype) in INPUTS.items():
        shape = [sizes[extent] if extent in sizes else int(extent) for extent in extents.split()]
        low, high = {"u8": (0, 256), "i64": (0, sizes["w"])}.get(dtype, (-8, 9))
        feeds[name] = random.integers(low, high, shape).astype(DTYPES[dtype])
    for value in (np.nan, np.inf, -np.inf):
        feeds["odd"][random.random(feeds["odd"].shape) < 0.004] = value
    return feeds


def check(model, sizes):
    feeds = feeds_of(sizes)
    results = model.run(feeds, "--threads", "3")
    for got, (_, _, body, reference, *_) in zip(results.values(), MAPS + REDUCES, strict=True):
        if got.size:
            np.testing.assert_array_equal(got, reference(feeds | sizes), f"{body} at {sizes}")


@pytest.mark.parametrize("level", HOST_LEVELS[1:] or HOST_LEVELS)
def test_open_extents(work, level):
    model = work.compile(program({}), "--cpu", level, "-O0")
    for sizes in SIZES:
        check(model, dict(zip("nhw", sizes, strict=True)))


@pytest.mark.parametrize("sizes", [SIZES[0], SIZES[2]])
def test_fixed_extents(work, sizes):
    sizes = dict(zip("nhw", sizes, strict=True))
    check(work.compile(program(sizes), "-O0"), sizes)


def test_the_first_bad_index_of_a_vector_is_named(work):
    model = work.compile("""
        (%x) = pd_op.data () {name:"x"} -> tensor<50xf32>
        (%at) = pd_op.data () {name:"at"} -> tensor<-1xi64>
        (%y) = pd_op.index_select (%x, %at) {axis:0}
        () = pd_op.fetch (%y) {name:"y"}""")
    for place in (3, 35):
        at = np.arange(37)
        at[place : place + 2] = 77, 88
        assert "index 77 is out of range" in model.run_error({"x": np.zeros(50, np.float32), "at": at})
