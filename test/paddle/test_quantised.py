"""What Paddle's own quantisers make of a model gives Paddle's answers."""

import numpy as np
import paddle
import pytest
from cases.case import narrow, widen
from cases.weight_only import weight_quantize
from harness import succeeded
from paddle.nn import quant
from paddle.static import nn
from paddle.static.quantization import PostTrainingQuantization
from running import run_exported

FEEDS = {"x": np.random.default_rng(0).normal(size=(3, 3, 6, 6)).astype(np.float32)}


def save_network(prefix, executor):
    """A conv, a mul along the last of three axes, and a matmul."""
    paddle.seed(0)
    program, start = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, start):
        x = paddle.static.data("x", [None, 3, 6, 6])
        rows = nn.fc(nn.conv2d(x, 4, 3, act="relu").flatten(2), 6, num_flatten_dims=2)
        y = paddle.nn.Linear(24, 5)(rows.flatten(1))
    executor.run(start)
    paddle.static.save_inference_model(str(prefix), [x], [y], executor, program=program)


def quantise(folder, **settings):
    """Leaves the quantised model in the folder "old", and gives Paddle's answer from it."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    try:
        with paddle.pir_utils.OldIrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
            save_network(folder / "float", executor)
            settings |= {"model_filename": "float.pdmodel", "params_filename": "float.pdiparams"}
            quantiser = PostTrainingQuantization(executor, str(folder), data_loader=lambda: [FEEDS], **settings)
            quantiser.quantize()
            quantiser.save_quantized_model(str(folder / "old"))
            program, _, outputs = paddle.static.load_inference_model(str(folder / "old/model"), executor)
            (answer,) = executor.run(program, FEEDS, outputs)
    finally:
        paddle.disable_static()
    return answer


@pytest.mark.parametrize(
    "settings",
    [
        {"onnx_format": True},
        {"onnx_format": False},
        {"activation_quantize_type": "moving_average_abs_max", "weight_quantize_type": "abs_max"},
        {"activation_quantize_type": "abs_max", "freeze_model": False},
    ],
    ids=["onnx", "range", "averaged", "unfrozen"],
)
def test_post_training_quantisation(work, settings):
    wanted = quantise(work.folder, algo="abs_max", batch_nums=1, **settings)
    for mode in ("O0", "O2"):
        ((got,),) = run_exported(work, mode, [FEEDS], "old")
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True, err_msg=mode)
    if settings.get("onnx_format"):
        assert "tensor<4x3x3x3xi8>" in succeeded(work.irc("old", "--emit", "ir")).stdout


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("algo", ["weight_only_int8", "weight_only_int4", "llm.int8"])
def test_the_op_cases_order_codes_as_paddle_does(algo, dtype):
    x = widen(narrow(np.random.default_rng(0).normal(size=(192, 128)), dtype))
    given = paddle.to_tensor(np.float32(x)).astype({"f16": "float16", "bf16": "bfloat16"}[dtype])
    # For arch 70, Paddle takes the matrix of llm.int8 to have the other's extents.
    for arch in (70, 75, 80, 86, 89, 90, 100)[algo == "llm.int8" :]:
        for group_size in (-1, 64, 128):
            codes, scales = quant.weight_quantize(given, algo, arch, group_size)
            our_codes, our_scales = weight_quantize(x, dtype, algo, arch, group_size)
            np.testing.assert_array_equal(our_scales, widen(scales.numpy()), strict=True)
            np.testing.assert_array_equal(our_codes, codes.numpy(), strict=True, err_msg=f"{arch} {group_size}")


@pytest.mark.parametrize("name, stored", [("w", np.int8([1, 2])), ("s", np.float32(3))])
def test_a_misdeclared_parameter_is_refused_if_another_op_reads_it(work, name, stored):
    text = """{
        (%w) = builtin.parameter () {parameter_name:"w"} -> tensor<2xf32>
        (%s) = builtin.parameter () {parameter_name:"s"} -> tensor<1xf32>
        (%y) = pd_op.dequantize_linear (%w, %s) {quant_axis:-1,qmax:1}
        () = pd_op.fetch (%OUT) {name:"y"}
    }"""
    weights = {"w": np.float32([1, 2]), "s": np.float32([3]), name: stored}
    assert work.compile(text.replace("OUT", "y"), weights=weights).run({})["y"].tolist() == [3, 6]
    assert f"parameter '{name}' is stored as" in work.compile_error(text.replace("OUT", name), weights=weights)
