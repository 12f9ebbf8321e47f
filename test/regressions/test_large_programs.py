"""Programs whose size must not show in the size of an expression or in the work of compiling."""

import functools
import re
import resource

import numpy as np
import pytest
from harness import IRC, succeeded
from numpy.testing import assert_array_equal
from programs import combine, data, output
from system.modes import LEVELS, needs_cuda, on_stand_in


@pytest.mark.parametrize(("op", "join"), [("concat", np.concatenate), ("stack", np.stack)])
@pytest.mark.parametrize("count", [17, 273])
@pytest.mark.sampled
def test_long_list_is_joined_in_parts(work, op, join, count):
    text = data("x", "-1x3xi32") + "".join(f'(%v{i}) = "pd_op.scale" (%x) {{scale:{i}}}\n' for i in range(count))
    text += combine("list", [f"v{i}" for i in range(count)]) + f'(%y) = "pd_op.{op}" (%list) {{axis:0}}' + output("y")
    assert max(line.count("guard(") for line in work.emit(text, "core", "-O0").splitlines()) < 16
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_array_equal(work.compile(text).run({"x": x})["y"], join([x * i for i in range(count)]))


def test_repeated_crops_keep_a_simple_extent(work):
    crop = '(%v{1}) = "pd_op.slice" (%v{0}) {{axes:[0],starts:[1],ends:[-1]}}\n'
    text = data("v0", "-1xi32") + "".join(crop.format(i, i + 1) for i in range(40)) + output("v40")
    assert "tensor<(max(v0.0-80,0))xi32>" in work.emit(text, "core")
    assert work.compile(text).run({"v0": np.arange(83, dtype=np.int32)})["v40"].tolist() == [40, 41, 42]


def test_long_reduction_of_constants_is_left_to_the_run(work):
    text = """(%ones) = "pd_op.full" () {shape:[8192,8192],value:1,dtype:int64}
        (%y) = "pd_op.sum" (%ones) {axis:[]}""" + output("y")
    assert "core.reduce" in work.emit(text, "kernels")
    assert work.compile(text).run({})["y"] == 8192 * 8192


def test_layout_choice_keeps_an_axis_that_may_be_empty(work):
    text = data("x", "-1x3x4xf32")
    text += """(%first) = "pd_op.slice" (%x) {axes:[0],starts:[0],ends:[1]}
        (%turned) = "pd_op.transpose" (%first) {perm:[2,1,0]}
        (%y) = "pd_op.abs" (%turned)
        (%z) = "pd_op.sum" (%y) {axis:[2]}""" + output("y", "z")
    readers = re.findall(r"body:\(abs\(%x.*", work.emit(text, "core"))
    assert readers
    assert all("min(x.0,1)" in line.split("->")[-1] for line in readers)
    got = work.compile(text).run({"x": np.zeros((0, 3, 4), np.float32)})
    assert got["y"].shape == (4, 3, 0)
    assert_array_equal(got["z"], np.zeros((4, 3)))


def chain(steps):
    """From %v0 to %y. In a step, @ is the value before it."""
    names = [f"v{i}" for i in range(len(steps))] + ["y"]
    lines = (f"(%{names[i + 1]}) = pd_op.{step.replace('@', '%' + names[i])}\n" for i, step in enumerate(steps))
    return "".join(lines) + output("y")


def longest_kernel(work, text):
    return max(len(line) for line in work.emit(text, "kernels").splitlines())


def check(work, mode, text, cases):
    """Each case is the feeds and the expected y."""
    model = mode.compile(work, text)
    for feeds, expected in cases:
        assert_array_equal(mode.run(model, feeds)["y"], expected, strict=True)


def numbers(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def open_inputs(count, element_type="-1x3xf32"):
    return "".join(data(f"x{i}", element_type) for i in range(count))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("step", "reference"),
    [("add (@, %x{})", np.add), ("where (%mask, %x{}, @)", lambda total, x: np.where([True, False, True], x, total))],
    ids=["add", "where"],
)
@pytest.mark.parametrize("mode", LEVELS)
def test_any_of_many_open_inputs_may_broadcast(work, mode, step, reference):
    count = 70
    text = data("v0", "-1x3xf32") + data("mask", "3xb") + open_inputs(count)
    text += chain([step.format(i) for i in range(count)])
    cases = []
    for wide in [range(count), [0], [count - 1], range(20, count, 7), []]:
        terms = {f"x{i}": numbers(i, 5 if i in wide else 1, 3) for i in range(count)}
        feeds = {"v0": numbers(count, 1, 3), "mask": np.array([True, False, True]), **terms}
        cases.append((feeds, functools.reduce(reference, terms.values(), feeds["v0"])))
    check(work, mode, text, cases)
    assert longest_kernel(work, text) < 4000
    misfit = {**cases[0][0], "x60": numbers(0, 4, 3)}
    assert "do not broadcast" in mode.run_error(mode.compile(work, text), misfit)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("mode", LEVELS)
@pytest.mark.sampled
def test_many_open_extents_are_joined(work, mode, at_once):
    count = 300 if at_once else 40
    text = open_inputs(count)
    if at_once:
        text += combine("list", [f"x{i}" for i in range(count)]) + "(%y) = pd_op.concat (%list) {axis:0}"
    for i in range(1, 1 if at_once else count):
        text += combine(f"list{i}", [f"v{i - 1}" if i > 1 else "x0", f"x{i}"])
        text += f"(%{'y' if i == count - 1 else f'v{i}'}) = pd_op.concat (%list{i}) {{axis:0}}\n"
    feeds = {f"x{i}": numbers(i, i % 3, 3) for i in range(count)}
    check(work, mode, text + output("y"), [(feeds, np.concatenate(list(feeds.values())))])
    assert longest_kernel(work, text + output("y")) < 8000


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", LEVELS)
def test_long_sum_goes_from_left_to_right_and_is_rounded_once(work, mode, dtype):
    count = 100
    text = open_inputs(count, f"-1x3xf{8 * np.dtype(dtype).itemsize}")
    text += combine("list", [f"x{i}" for i in range(count)]) + "(%y) = pd_op.add_n (%list)" + output("y")
    feeds = {f"x{i}": (numbers(i, 2, 3) * 10 ** (i % 3)).astype(dtype) for i in range(count)}
    total = functools.reduce(np.add, (term.astype(np.float32) for term in feeds.values()))
    check(work, mode, text, [(feeds, total.astype(dtype))])


@pytest.mark.parametrize("mode", LEVELS)
def test_long_list_is_multiplexed(work, mode):
    text = open_inputs(40) + data("index", "-1x1xi64") + combine("list", [f"x{i}" for i in range(40)])
    text += "(%y) = pd_op.multiplex (%list, %index)" + output("y")
    feeds, index = {f"x{i}": numbers(i, 4, 3) for i in range(40)}, [39, 0, 16, 15]
    expected = np.stack([feeds[f"x{item}"][row] for row, item in enumerate(index)])
    check(work, mode, text, [({**feeds, "index": np.array(index)[:, None]}, expected)])


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("shapes", "result"),
    [([(), (1,), ()], (1,)), ([(1, 1), ()], (1, 1)), ([(0,), (), (1,)], (1,)), ([(0, 3), (2, 3), (2, 3)], (2, 3))],
)
@pytest.mark.parametrize("mode", LEVELS)
def test_sum_takes_scalars_and_leading_empty_terms(work, mode, shapes, result):
    feeds = {f"x{i}": numbers(i, *shape) for i, shape in enumerate(shapes)}
    text = "".join(data(name, "x".join([*map(str, x.shape), "f32"])) for name, x in feeds.items())
    text += combine("list", feeds) + "(%y) = pd_op.add_n (%list)" + output("y")
    total = functools.reduce(np.add, (x for x in feeds.values() if x.size))
    check(work, mode, text, [(feeds, total.reshape(result))])


def test_sum_does_not_broadcast_a_scalar(work):
    text = data("a", "f32") + data("b", "-1xf32") + combine("list", "ab") + "(%y) = pd_op.add_n (%list)" + output("y")
    message = work.compile(text).run_error({"a": numbers(0), "b": numbers(1, 3)})
    assert "a term beside a scalar must have one element, not 3" in message


def padding(mode, numpy_mode):
    return [f'pad3d (@) {{paddings:[1,2,0,0,0,0],mode:"{mode}"}}'], lambda x: np.pad(
        x, [(0, 0)] * 4 + [(1, 2)], numpy_mode
    )


NESTED = {
    "reflect": padding("reflect", "reflect"),
    "replicate": padding("replicate", "edge"),
    "circular": padding("circular", "wrap"),
    "roll": (
        ["roll (@) {shifts:[4],axis:[4]}", "flip (@) {axis:[4]}", "pad3d (@) {paddings:[1,0,0,0,0,0]}"],
        lambda x: np.pad(np.roll(x, 4, 4)[..., ::-1], [(0, 0)] * 4 + [(1, 0)]),
    ),
    "tile": (
        ["tile (@) {repeat_times:[1,1,1,1,5]}", "strided_slice (@) {axes:[4],starts:[1],ends:[1000],strides:[5]}"],
        lambda x: np.tile(x, 5)[..., 1::5],
    ),
    "stride": (["strided_slice (@) {axes:[4],starts:[0],ends:[1000],strides:[64]}"], lambda x: x[..., ::64]),
}


@pytest.mark.sampled
@pytest.mark.parametrize("width", [7, -1])
@pytest.mark.parametrize("kind", NESTED)
@pytest.mark.parametrize("mode", LEVELS)
def test_nested_indices_stay_small(work, mode, kind, width):
    steps, reference = NESTED[kind]
    text = data("v0", f"1x1x1x2x{width}xf32") + chain(steps * 14)
    assert longest_kernel(work, text) < 8000
    x = numbers(0, 1, 1, 1, 2, 7)
    check(work, mode, text, [({"v0": x}, functools.reduce(lambda x, _: reference(x), range(14), x))])


DEEP_EXTENT = ["tile (@) {repeat_times:[3]}", "strided_slice (@) {axes:[0],starts:[1],ends:[-1],strides:[3]}"] * 30


def with_deep_extent(x):
    return functools.reduce(lambda x, _: np.tile(x, 3)[1:-1:3], range(30), x)


def test_deep_extent_is_printed_and_read_back(work):
    core = work.emit(data("v0", "-1xf32") + chain(DEEP_EXTENT), "core")
    x = numbers(0, 8)
    assert_array_equal(work.compile(core).run({"v0": x})["y"], with_deep_extent(x))


def test_output_needs_the_symbol_deep_within_its_extent(work):
    text = data("x", "-1xf32") + data("shape", "1xi64") + "(%v0) = pd_op.reshape (%x, %shape)\n" + chain(DEEP_EXTENT)
    text += "\n(%size) = pd_op.shape64 (%y)\n(%other) = pd_op.abs (%x)" + output("size", "other")
    feeds = {"x": numbers(0, 8), "shape": np.array([8])}
    assert work.compile(text).run(feeds, "--fetch", "size")["size"].tolist() == [with_deep_extent(feeds["x"]).size]


@needs_cuda
def test_gpu_kernels_that_differ_in_constants_alone_are_shared(work):
    text = data("x", "-1xf32") + "".join(f"(%y{i}) = pd_op.scale (%x) {{scale:{2 * i + 3}}}\n" for i in range(40))
    mode = on_stand_in()
    model = mode.compile(work, text + output(*(f"y{i}" for i in range(40))))
    assert len(set(re.findall(rb"\.entry (map_\d+)", model.path.read_bytes()))) in range(1, 12)
    x = numbers(0, 5)
    for i, y in enumerate(mode.run(model, {"x": x}).values()):
        assert_array_equal(y, x * np.float32(2 * i + 3))


def wide(step):
    return open_inputs(3000) + combine("list", [f"x{i}" for i in range(3000)]) + chain([step])


LARGE = {
    "chain": lambda: data("v0", "-1x16xf32") + chain(["tanh (@)", "add (@, %v0)"] * 10000),
    "open_sum": lambda: data("v0", "-1x3xf32") + open_inputs(3000) + chain([f"add (@, %x{i})" for i in range(3000)]),
    "deep_extent": lambda: data("v0", "-1xf32") + chain(DEEP_EXTENT * 50),
    "add_n": lambda: wide("add_n (%list)"),
    "concat": lambda: wide("concat (%list) {axis:0}"),
}


# It stops at the plan, so that the limit need not allow for a thread on each core.
@pytest.mark.skipif(b"__asan_init" in IRC.read_bytes(), reason="a sanitiser reserves more memory than any limit")
@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda:sm_90", marks=needs_cuda)])
@pytest.mark.parametrize("kind", LARGE)
@pytest.mark.sampled
def test_large_program_needs_little_memory(work, kind, target):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    succeeded(work.irc(work.write_program(LARGE[kind]()), "--target", target, "--emit", "plan", preexec_fn=limit))
