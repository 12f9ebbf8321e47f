"""irc --precision and --keep-f32, on the stand-in GPU."""

import numpy as np
import pytest
from cases import FAMILIES, batch
from cases.case import f32, tensor, weight
from cases.products import convolved, product
from cases.recurrent import net
from harness import Model, failed, succeeded
from modes import check_program, needs_cuda, on_stand_in
from observing import error_of

pytestmark = needs_cuda
GPU = ("--target", "cuda:sm_90")


# Four units in the last place of each type's mantissa, for operands and results that are each rounded once.
@pytest.mark.parametrize(("precision", "most"), [("tf32", 2.0**-8), ("f16", 2.0**-8), ("bf16", 2.0**-5)])
@pytest.mark.parametrize("products", ["auto", "libraries"])
def test_answers_are_rounded_but_close(work, precision, most, products):
    program, mode = batch(FAMILIES["fused"]()), on_stand_in("--precision", precision, "--products", products)
    model, (feeds, expected) = mode.compile(work, program.text, program.weights), program.rounds[0]
    for refuses_fusion in ("0", "1") if products == "libraries" else ("0",):
        outputs = model.run(feeds, "--device", "cuda", env=mode.env | {"SIMGPU_NO_FUSION": refuses_fusion})
        errors = {name: error_of(outputs[name], expected[name]) for name in expected}
        assert 1e-4 < max(errors.values()) <= most, errors


@pytest.mark.parametrize(("precision", "cells", "is_rounded"), [("f16", 8, True), ("tf32", 3, True), ("f16", 3, False)])
def test_a_recurrent_layer_narrows_where_cudnn_can(work, precision, cells, is_rounded):
    program, mode = batch([net("LSTM", f32(5, 2, 8), cells)]), on_stand_in("--precision", precision)
    done = succeeded(
        work.irc(work.write_program(program.text, program.weights), *mode.compile_flags, "-o", "model.bin")
    )
    feeds, expected = program.rounds[0]
    outputs = mode.run(Model(work / "model.bin"), feeds)
    error = max(error_of(outputs[name], expected[name]) for name in expected)
    assert error < 2.0**-8 and (error > 1e-5) == is_rounded == ("it stays in f32" not in done.stderr)


def test_a_programs_own_half_products_are_not_widened(work):
    x, w = tensor("f16", "h", 16), weight(tensor("f16", 16, 8))
    program = batch(
        [product(x, w), convolved("conv2d", tensor("f16", 1, 4, 5, 8), weight(tensor("f16", 8, 8, 3, 3)), "NHWC")]
    )
    mode = on_stand_in("--precision", "f16")
    assert "xf32" not in work.emit(program.text, "kernels", *mode.compile_flags, weights=program.weights)
    model = mode.compile(work, program.text, program.weights)
    check_program(program, lambda feeds: mode.run(model, feeds))


def test_values_cross_loops_and_sorts_in_their_declared_type(work):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x5xf32>
    (%w) = builtin.parameter () {parameter_name:"w"}
    (%zero) = pd_op.full () {shape:[],value:0,dtype:int64}
    (%two) = pd_op.full () {shape:[],value:2,dtype:int64}
    (%go) = pd_op.less_than (%zero, %two)
    (%first) = pd_op.matmul (%x, %w)
    (%out, %turns) = pd_op.while (cond=%go, inputs=%first, %zero) {
    ^%now, %i
        (%next) = pd_op.matmul (%now, %w)
        (%j) = pd_op.increment (%i)
        (%again) = pd_op.less_than (%j, %two)
        () = cf.yield (%again, %next, %j)
    }
    (%sorted, %order) = pd_op.argsort (%first) {axis:1}
    () = pd_op.fetch (%out) {name:"out"}
    () = pd_op.fetch (%sorted) {name:"sorted"}"""
    random, mode = np.random.default_rng(0), on_stand_in("--precision", "f16")
    x, w = (random.uniform(0, 1, shape).astype(np.float32) for shape in [(3, 5), (5, 5)])
    outputs = mode.run(mode.compile(work, text, {"w": w}), {"x": x})
    assert error_of(outputs["out"], x @ w @ w @ w) < 2.0**-8 and error_of(outputs["sorted"], np.sort(x @ w)) < 2.0**-8


OVERFLOWING = """(%x) = pd_op.data () {name:"x"} -> tensor<2x8xf32>
(%w) = pd_op.full () {shape:[8,8],value:100}
(%fine) = pd_op.matmul (%x, %w)
(%large) = pd_op.matmul (%fine, %w)
(%y) = pd_op.cumsum (%large) {axis:1}
() = pd_op.fetch (%y) {name:"y"}"""


def test_check_names_the_op_that_keep_f32_then_mends(work):
    np.savez(work / "feeds.npz", x=np.ones((2, 8), np.float32))
    command, env = [work.write_program(OVERFLOWING), *GPU, "--precision=f16", "--check=feeds.npz"], on_stand_in().env
    command += ["--products=libraries"]  # irc's own kernel would not round the last result
    message = failed(work.irc(*command, env=env))
    assert "the pass lower_precision changes the output 'y'" in message
    assert "the first value to differ is %large" in message and "try --keep-f32 matmul:5" in message
    assert "differs" not in succeeded(work.irc(*command, "--keep-f32=matmul:5", env=env)).stdout


def test_weights_that_do_not_fit_stay_f32_with_a_warning(work):
    done = work.irc(work.write_program(OVERFLOWING.replace("100", "1e5")), *GPU, "--precision=f16", "--emit=kernels")
    assert "too large for f16" in succeeded(done).stderr and "xf16" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "status", "expected"),
    [
        ([*GPU, "--precision=f8"], 2, "--precision takes f32, tf32, f16, bf16 or int8, not 'f8'"),
        (["--target=cpu", "--precision=f16"], 2, "--precision is for GPUs"),
        (["--target=cuda:sm_75", "--precision=bf16"], 2, "bf16 needs sm_80 or later, and the targets include sm_75"),
        (["--target=cuda:sm_90,cuda:sm_75", "--precision=bf16"], 2, "bf16 needs sm_80 or later"),
        ([*GPU, "--keep-f32=matmul"], 2, "--keep-f32 needs --weights, or a --precision"),
        ([*GPU, "--precision=f16", "--keep-f32=mat"], 1, "no kernel comes from 'mat'"),
    ],
)
def test_a_wrong_option_is_refused(work, flags, status, expected):
    assert expected in failed(work.irc(work.write_program(OVERFLOWING), *flags, "--emit=kernels"), status)
