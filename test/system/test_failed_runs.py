"""What only a run can find wrong gets a message that names the op and its line, and never a wrong answer."""

import numpy as np
import pytest
from cases import batch
from cases.case import f32, given
from cases.recurrent import net
from cases.transformer import decoding
from modes import LEVELS


def floats(*shape):
    return np.ones(shape, np.float32)


# The op that computes %y, the types of x and k, a feed that works, one that does not, and its message.
FAILURES = {
    "gather": (
        "pd_op.gather (%x, %k) {axis:0}", "3xf32", "-1xi64",
        (floats(3), [-3, 2]), (floats(3), [0] * 40 + [-4]), "pd_op.gather: index -4 is out of range for an axis of 3",
    ),
    "embedding": (
        "pd_op.embedding (%k, %x)", "-1x8xf32", "2xi64",
        (floats(5, 8), [0, 4]), (floats(5, 8), [1, 2**40]), f"id {2**40} is out of range for a table of 5 rows",
    ),
    "scatter": (
        "pd_op.index_add (%x, %k, %x)", "2xf32", "2xi64",
        (floats(2), [-2, 1]), (floats(2), [0, 2]), "index 2 is out of range for an axis of 2",
    ),
    "one_hot": (
        "pd_op.one_hot (%k) {num_classes:3}", "f32", "1xi64",
        (floats(), [2]), (floats(), [-1]), "index -1 is out of range for an axis of 3",
    ),
    "bincount": (
        "pd_op.bincount (%k, %x) {minlength:0}", "2xf32", "2xi64",
        (floats(2), [0, 1]), (floats(2), [0, 2**63 - 1]), "is negative or too large",
    ),
    "repeats": (
        "pd_op.repeat_interleave_with_tensor_index (%x, %k) {axis:0}", "2xf32", "2xi64",
        (floats(2), [0, 1]), (floats(2), [3, -1]), "a count is -1",
    ),
    "step": (
        "pd_op.strided_slice (%x, %k, %k, %k) {axes:[0]}", "2xf32", "1xi64",
        (floats(2), [1]), (floats(2), [0]), "a step is 0",
    ),
    "inverse": (
        "pd_op.inverse (%x)", "2x2xf32", "i64",
        (np.eye(2, dtype=np.float32), 0), (floats(2, 2), 0), "pd_op.inverse: the matrix is singular",
    ),
    "divide": (
        "pd_op.divide (%x, %k)", "i64", "-1xi64",
        (7, [1, -1]), (7, [1] * 30 + [0]), "an integer is divided by zero",
    ),
    "broadcast": (
        "pd_op.add (%x, %k)", "-1xf32", "-1xf32",
        (floats(3), floats(1)), (floats(3), floats(4)),
        "extents 3 and 4 do not broadcast (model.ir:4:8); this follows from input 'x', given f32[3], and input 'k'",
    ),
    "cross": (
        "pd_op.cross (%x, %k)", "-1x-1xf32", "-1x-1xf32",
        (floats(2, 3), floats(2, 3)), (floats(2, 4), floats(2, 4)), "the axis has 4 elements, not 3",
    ),
    "matmul": (
        "pd_op.matmul (%x, %k)", "2x-1xf32", "-1x2xf32",
        (floats(2, 3), floats(3, 2)), (floats(2, 3), floats(4, 2)), "the inner extents differ: 3 and 4",
    ),
    "reshape": (
        "pd_op.reshape (%x, %k)", "-1xf32", "2xi64",
        (floats(6), [-1, 3]), (floats(7), [-1, 3]), "7 elements do not divide into the shape",
    ),
    "window": (
        "pd_op.conv2d (%x, %k)", "1x1x-1x-1xf32", "1x1x3x3xf32",
        (floats(1, 1, 3, 3), floats(1, 1, 3, 3)), (floats(1, 1, 3, 2), floats(1, 1, 3, 3)), "too small for the window",
    ),
    "empty": ("pd_op.max (%x) {axis:[0]}", "-1xf32", "i64", (floats(1), 0), (floats(0), 0), "a reduced axis is empty"),
    "kthvalue": (
        "pd_op.kthvalue (%x) {k:3}", "-1xf32", "i64",
        (floats(3), 0), (floats(2), 0), "k is 3, but the axis has 2",
    ),
    "squeeze": (
        "pd_op.squeeze (%x) {axis:[0]} -> tensor<2xf32>", "-1x2xf32", "i64",
        (floats(1, 2), 0), (floats(2, 2), 0), "axis 0 is compiled as squeezed, but its extent is not 1",
    ),
    "arange": ("pd_op.arange (%x, %x, %k)", "i64", "i64", (1, -2), (1, 0), "the step is zero"),
    "real_arange": (
        "pd_op.arange (%x, %x, %k) {dtype:float64}", "f64", "f64",
        (1.5, 0.5), (np.inf, 0.5), "the range is not finite",
    ),
    "label": (
        "pd_op.nll_loss (%x, %k)", "2x3xf32", "2xi64",
        (floats(2, 3), [-100, 2]), (floats(2, 3), [0, 3]), "label 3 is out of range for 3 classes",
    ),
    "bernoulli": ("pd_op.bernoulli (%x)", "f64", "i64", (1.0, 0), (1.5, 0), "a probability is not between 0 and 1"),
    "multinomial": (
        "pd_op.multinomial (%x) {num_samples:2}", "3xf64", "i64",
        ([0.0, 1, 2], 0), ([0.0, 1, 0], 0), "fewer positive weights than there are samples",
    ),
    "declared": (
        "pd_op.relu (%x) -> tensor<3xf32>", "-1xf32", "i64",
        (floats(3), 0), (floats(4), 0), "axis 0 of the result is declared 3, but is 4",
    ),
}  # fmt: skip


def program(op, x_type, k_type):
    return f"""(%x) = pd_op.data () {{name:"x"}} -> tensor<{x_type}>
(%k) = pd_op.data () {{name:"k"}} -> tensor<{k_type}>
(%y) = {op}
() = pd_op.fetch (%y) {{name:"y"}}"""


@pytest.mark.parametrize("mode", LEVELS)
@pytest.mark.parametrize("name", FAILURES)
def test_failure(work, name, mode):
    op, x_type, k_type, good, bad, expected = FAILURES[name]
    model = mode.compile(work, program(op, x_type, k_type))
    assert list(mode.run(model, dict(zip("xk", good)))) == ["y"]
    message = mode.run_error(model, dict(zip("xk", bad)))
    assert message.startswith("model.bin: error: ") and expected in message and "(model.ir:4:8)" in message


@pytest.mark.parametrize("mode", LEVELS)
def test_boxes_that_their_counts_do_not_fit(work, mode):
    op = "pd_op.full () {shape:[2,1,3,3],value:1}\n(%y) = pd_op.roi_align (%image, %x, %k)"
    model = mode.compile(work, program(op, "2x4xf32", "2xi64").replace("(%y)", "(%image)", 1))
    assert mode.run(model, {"x": floats(2, 4), "k": [0, 2]})["y"].tolist() == [[[[1]]]] * 2
    assert "said to have 1 boxes, but there are 2" in mode.run_error(model, {"x": floats(2, 4), "k": [1, 0]})
    assert "a box is too large" in mode.run_error(model, {"x": np.float32([[0, 0, 1e9, 1]] * 2), "k": [1, 1]})


def test_the_first_bad_index_is_named_whatever_the_threads(work):
    model = work.compile(program("pd_op.gather (%x, %k) {axis:0}", "3xf32", "-1xi64"))
    indices = np.zeros(1 << 20, np.int64)
    indices[300_000:] = np.arange(300_000, len(indices))
    for threads in ("1", "4"):
        assert "index 300000 is out" in model.run_error({"x": floats(3), "k": indices}, "--threads", threads)


def test_sizes_beyond_memory(work):
    model = work.compile(program("pd_op.nearest_interp (%x, %k)", "1x1x1x1xf32", "2xi64"))
    assert "overflows 64 bits" in model.run_error({"x": floats(1, 1, 1, 1), "k": [2**40, 2**40]})
    feeds, allowed = {"x": floats(1, 1, 1, 1), "k": [2**30, 2**30]}, {"ASAN_OPTIONS": "allocator_may_return_null=1"}
    assert "out of memory" in model.run_error(feeds, env=allowed)


def with_bad(case, operand, value):
    program = batch([case])
    feeds = program.rounds[0][0]
    name = next(name for name in feeds if name.endswith(operand))
    return program, feeds | {name: np.full_like(feeds[name], value)}


@pytest.mark.parametrize("mode", LEVELS)
def test_lengths_and_beams_out_of_range(work, mode):
    recurrent = net("LSTM", f32(4, 2, 3), 2, directions=2, lengths=given("i32", [1, 4]))
    step = decoding("f32", 2, 1, 1, lengths=given("i32", [1, 5]), beams=given("i32", np.zeros((1, 2, 6))))
    for (faulty, feeds), expected in [
        (with_bad(recurrent, "lengths", 5), "a sequence length is 5, but there are 4 steps"),
        (with_bad(step, "x2", 6), "a sequence length is 6, but the cache and the mask allow less than 6"),
        (with_bad(step, "x3", 2), "beam 2 is out of range for 2 beams"),
    ]:
        assert expected in mode.run_error(mode.compile(work, faulty.text, faulty.weights), feeds)
