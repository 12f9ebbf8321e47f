"""The f32 functions over their whole range, held to the errors that docs/rounding.md states."""

import functools
import re

import numpy as np
import pytest
from cases.case import DTYPES
from cases.elementwise import erf, sigmoid
from cases.special import erfinv, lgamma
from harness import ROOT
from modes import HOST_LEVELS, LEVELS, Mode

F32 = np.finfo(np.float32)
OF_ONE = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "tanh", "log", "log1p", "log2", "log10"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sqrt", "floor", "rint", "sinh", "cosh"]},
    **{name: getattr(np, f"arc{name[1:]}") for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "erf": erf,
    "erfinv": lambda x: np.where(np.abs(x) < 1e-6, x * np.pi**0.5 / 2, np.vectorize(erfinv)(x)),
    "lgamma": np.vectorize(lgamma),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}
OF_TWO = {"pow": np.power, "atan2": np.arctan2, "fmod": np.fmod, "logaddexp": np.logaddexp}
EXPONENTS = [1, 2, 3, 4, 0.5, -0.5, -1, -2, 0.3, 0, 5]
SPECIAL = [0, F32.smallest_subnormal, F32.tiny, 0.3, 0.5, 1, 2, 2.5, 3, 2**23 + 1, 2**24, F32.max, np.inf, np.nan]
CPUS = [pytest.param(Mode(("--cpu", level), ()), id=level) for level in HOST_LEVELS]


def stated_errors():
    """The first two columns of the table of functions."""
    section = (ROOT / "docs/rounding.md").read_text().split("## Functions")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| ([\d.]+) \|", section, re.MULTILINE)
    return {name: float(error) for names, error in rows for name in re.findall(r"`(.*?)`", names)}


def both_signs(*parts):
    positive = np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
    return np.concatenate([positive, -positive])


def neighbours(values, reach):
    return (np.float32(values).view(np.int32)[:, None] + np.arange(-reach, reach + 1, dtype=np.int32)).view(np.float32)


def singles():
    """Every exponent, the range in which the functions vary, the places where they switch, and the zeros of sin."""
    spread = np.arange(0, 0x7F800000, 80021, dtype=np.uint32).view(np.float32)
    edges = [2**-25, 0.5, 0.5**0.5, 1, 2**0.5, 3.92, 10, 20, 87.33654, 88.72284, 89, 103.27893, 103.97208, 176, 2**20]
    quarters = np.append(np.arange(1, 500), np.random.default_rng(0).integers(500, 2**20, 2000)) * np.pi / 2
    dense = [np.linspace(0, 6, 20001), np.linspace(6, 105, 10001), np.arange(0, 9, 0.5)]
    return both_signs(spread, neighbours([*edges, 2**23], 8), neighbours(quarters, 1), *dense, SPECIAL)


def pairs():
    """All pairs of special values, any bits, modest numbers, and powers from the least f32 to the greatest."""
    rng, count = np.random.default_rng(0), 20000
    special = np.reshape(np.meshgrid(both_signs(SPECIAL), both_signs(SPECIAL)), (2, -1))
    any_bits = rng.integers(0, 0x7F800000, (2, count), np.uint32).view(np.float32) * rng.choice([-1, 1], (2, count))
    modest = rng.normal(0, 5, (2, count))
    base = np.float32(2 ** (rng.uniform(-1, 1, count) * 10 ** rng.uniform(-2, 2, count)))
    extreme = [base, rng.uniform(-152, 130, count) / np.log2(base + 1e-6)]
    multiples = [modest[0] * 2 ** rng.integers(0, 32, count), modest[0]]
    return np.float32(np.hstack([special, any_bits, modest, [modest[0], modest[1].round()], extreme, multiples]))


def program(inputs, outputs):
    """`outputs` gives the text of the op that computes each."""
    text = "".join(f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<-1xf32>\n' for name in inputs)
    for i, (name, op) in enumerate(outputs.items()):
        text += f'(%{i}) = {op}\n() = pd_op.fetch (%{i}) {{name:"{name}"}}\n'
    return text


def maps(inputs, bodies, length="(x.0)"):
    """A program of core ops, which reach the functions that no pd_op is."""
    text = "".join(f'(%{name}) = core.input () {{name:"{name}"}} -> tensor<{length}xf32>\n' for name in inputs)
    operands = ", ".join(f"%{name}" for name in inputs)
    for i, (name, body) in enumerate(bodies.items()):
        text += f"(%{i}) = core.map ({operands}) {{body:({body})}} -> tensor<{length}xf32>\n"
        text += f'() = core.output (%{i}) {{name:"{name}"}}\n'
    return text


SINGLES = program("x", {name: f"pd_op.{name} (%x)" for name in OF_ONE})
PAIRS = maps("xy", {name: f"{name}(%x[i0], %y[i0])" for name in OF_TWO}, pairs().shape[1])


def check(name, got, reference, arguments, allowed, least_unit=0.0, skipped=False):
    """Holds `got` within `allowed` units in the last place, and to the right NaNs, infinities and signs."""
    with np.errstate(all="ignore"):
        exact = reference(*(argument.astype(np.float64) for argument in arguments))
        rounded = exact.astype(np.float32)
        unit = np.maximum(np.spacing(np.minimum(np.abs(rounded), F32.max / 2 + 2e31)), least_unit)
        errors = np.where(np.isfinite(rounded) & ~np.bool_(skipped), np.abs(got - exact) / unit, 0)
    worst = errors.argmax()
    assert errors[worst] <= allowed, f"{name}{[a[worst] for a in arguments]} is off by {errors[worst]} units"
    np.testing.assert_array_equal(got[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)], err_msg=name)
    if not np.any(least_unit):
        assert (np.signbit(got) == np.signbit(rounded))[~np.isnan(rounded)].all(), f"{name} has a wrong sign"


@functools.cache
def exact_values(name, data):
    """Some references are slow, and each level asks for the same."""
    return OF_ONE[name](np.frombuffer(data))


def check_singles(outputs, x, allowed):
    for name, got in outputs.items():
        # Where e^-x overflows f32, sigmoid gives 0 in place of a subnormal number, as Paddle's does.
        # There mish multiplies a subnormal number, and so its error.
        skipped = (x < -88.7) & (name == "sigmoid") | (x < -86) & (name == "mish")
        least_unit = 8 * F32.eps * (x < 0) * (name == "lgamma")
        check(name, got, lambda x, name=name: exact_values(name, x.tobytes()), [x], allowed[name], least_unit, skipped)
        assert (np.abs(got[skipped & np.isfinite(x)]) < (F32.tiny if name == "sigmoid" else 1e-35)).all()


def check_pairs(outputs, x, y):
    for name, reference in OF_TWO.items():
        check(name, outputs[name], reference, [x, y], stated_errors()[name], F32.eps * (name == "logaddexp"))


def same_bits(a, b):
    return ((a.view(np.int32) == b.view(np.int32)) | np.isnan(a) & np.isnan(b)).all()


@pytest.mark.parametrize("mode", CPUS)
def test_functions_of_one_argument(work, mode):
    model, x = mode.compile(work, SINGLES), singles()
    outputs = mode.run(model, {"x": x})
    check_singles(outputs, x, stated_errors())
    assert all(np.nanmax(np.abs(outputs[name])) == 1 for name in ["sin", "cos", "tanh", "erf"])
    # Other neighbours, huge ones among them, and too few elements for a vector.
    order = np.random.default_rng(0).permutation(len(x))
    for chosen in [order[:4001], *order[:9].reshape(3, 3)]:
        again = mode.run(model, {"x": x[chosen]})
        assert [name for name in OF_ONE if not same_bits(again[name], outputs[name][chosen])] == []


@pytest.mark.parametrize("mode", LEVELS)
def test_the_functions_of_activations_on_every_device(work, mode):
    allowed, x = {"exp": 4, "tanh": 4, "erf": 8, "sigmoid": 6, "sqrt": 0.5}, singles()
    model = mode.compile(work, program("x", {name: f"pd_op.{name} (%x)" for name in allowed}))
    check_singles(mode.run(model, {"x": x}), x, allowed)


@pytest.mark.parametrize("mode", CPUS)
def test_functions_of_two_arguments(work, mode):
    x, y = pairs()
    check_pairs(mode.run(mode.compile(work, PAIRS), {"x": x, "y": y}), x, y)


@pytest.mark.parametrize("mode", CPUS[:2])
def test_constant_exponents(work, mode):
    x = singles()
    outputs = mode.run(mode.compile(work, program("x", {y: f"pd_op.pow (%x) {{y:{y}}}" for y in EXPONENTS})), {"x": x})
    for y in EXPONENTS:
        check("pow", outputs[str(y)], np.power, [x, np.full_like(x, y)], stated_errors()["x ** c"])


@pytest.mark.parametrize("mode", CPUS)
def test_what_can_be_exact_is(work, mode):
    ops = {name: f"pd_op.{name} (%x)" for name in ["log2", "log10", "exp", "cos"]}
    ops["pow"] = "pd_op.elementwise_pow (%x, %y)"
    model = mode.compile(work, program("xy", ops))

    def run(name, x, y=0):
        return mode.run(model, dict(zip("xy", np.float32(np.broadcast_arrays(x, y)), strict=True)))[name].tolist()

    assert run("log2", 2.0 ** np.arange(-149, 128)) == list(range(-149, 128))
    assert run("log10", 10.0 ** np.arange(-37, 39)) == list(range(-37, 39))
    assert run("exp", [0]) == run("cos", [0]) == [1]
    powers = [(x, y, x**y) for x in range(-99, 100) for y in range(24) if abs(x**y) < 2**24]
    x, y, power = zip(*powers, *((x * x, 0.5, x) for x in range(4096)), strict=True)
    assert run("pow", x, y) == list(power)


@pytest.mark.parametrize("mode", CPUS)
def test_a_floor_under_the_argument_of_exp_changes_no_bit(work, mode):
    floors = [-64, -128]
    bodies = {"plain": "exp(%x[i0])"} | {low: f"exp(max({low}, %x[i0]))" for low in floors}
    model, x = mode.compile(work, maps("x", bodies)), singles()
    outputs = mode.run(model, {"x": x})
    for low in floors:
        assert same_bits(outputs[str(low)], mode.run(model, {"x": np.maximum(x, np.float32(low))})["plain"])


@pytest.mark.parametrize("mode", CPUS)
@pytest.mark.parametrize("real", ["f32", "f64"])
def test_one_large_number_among_small_ones_converts_to_and_from_i64(work, mode, real):
    edges = [2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32 + 5, 2**53 + 2**29 + 1, -(2**63)]
    whole = np.random.default_rng(0).integers(-(2**30), 2**30, (len(edges), 37))
    whole[:, 20] = edges
    reals = np.append(whole / 3, [np.nan, np.inf, -np.inf, 2**31, -(2**31) - 0.5]).astype(DTYPES[real])
    text = f"""(%i) = pd_op.data () {{name:"i"}} -> tensor<-1xi64>
        (%r) = pd_op.data () {{name:"r"}} -> tensor<-1x{real}>
        (%real) = pd_op.cast (%i) {{dtype:{reals.dtype}}}
        (%whole) = pd_op.cast (%r) {{dtype:int64}}
        () = pd_op.fetch (%real) {{name:"real"}}
        () = pd_op.fetch (%whole) {{name:"whole"}}"""
    outputs = mode.run(mode.compile(work, text), {"i": whole.ravel(), "r": reals})
    assert (outputs["real"] == whole.ravel().astype(reals.dtype)).all()
    assert outputs["whole"].tolist() == [int(x) if np.isfinite(x) else 2**63 - 1 if x > 0 else -(2**63) for x in reals]


@pytest.mark.parametrize("mode", CPUS)
def test_an_epilogue_gives_the_same_bits_as_a_map(work, mode):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x1xf32>
        (%w) = builtin.parameter () {parameter_name:"w"}
        (%product) = pd_op.matmul (%x, %w)
        (%y) = pd_op.sin (%product)
        () = pd_op.fetch (%y) {name:"y"}"""
    x, w = np.float32([[1], [-3], [1e-3], [7e4], [0.3]]), np.float32([2.0 ** np.arange(-20, 25)])
    fused = mode.run(mode.compile(work, text, {"w": w}), {"x": x})["y"]
    alone = mode.run(mode.compile(work, program("x", {"y": "pd_op.sin (%x)"})), {"x": (x * w).ravel()})["y"]
    assert same_bits(fused.ravel(), alone)
