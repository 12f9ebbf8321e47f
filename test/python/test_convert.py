"""python -m irrun.convert. The conversions need paddlepaddle 3, which also writes the old models for them."""

import sys

import irrun
import numpy as np
import pytest
from harness import call, failed, succeeded

WRITE_OLD_MODEL = """
import numpy as np, paddle
paddle.enable_static()
with paddle.pir_utils.OldIrGuard():
    program, start = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, start):
        x, gain = paddle.static.data("x", [-1, 3, 8, 8]), paddle.static.data("gain", [1])
        features = paddle.static.nn.batch_norm(paddle.static.nn.conv2d(x, 4, 3), is_test=True)
        outputs = [paddle.static.nn.fc(features, 5) * gain, features]
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(start)
    paddle.static.save_inference_model("old/inference", [x, gain], outputs, executor, program=program)
    feeds = {"x": np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype("f"), "gain": np.float32([3])}
    np.savez("case.npz", *executor.run(program, feeds, outputs), **feeds)
"""

WRITE_OLD_SPLIT = """
import paddle
paddle.enable_static()
with paddle.pir_utils.OldIrGuard():
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        x = paddle.static.data("x", [-1, 2])
        left, right = paddle.split(x, 2, axis=1)
        y = left - right
    paddle.static.save_inference_model("old/inference", [x], [y], paddle.static.Executor(), program=program)
"""


def convert(work, *words):
    return call(sys.executable, "-m", "irrun.convert", *words, cwd=work.folder)


def test_a_converted_model_gives_the_old_ones_answers(work):
    pytest.importorskip("paddle.static", reason="paddlepaddle is not installed")
    succeeded(call(sys.executable, "-c", WRITE_OLD_MODEL, cwd=work.folder))
    (work / "old/inference.yml").write_text("Global: {}")
    succeeded(convert(work, "old", "new"))
    assert sorted(path.suffix for path in (work / "new").iterdir()) == [".json", ".pdiparams", ".yml"]
    model, case = irrun.compile(work / "new"), np.load(work / "case.npz")
    assert [info.name for info in model.inputs] == ["x", "gain"]
    scores, features = model.run([case["x"], case["gain"]]).values()
    np.testing.assert_allclose(scores, case["arr_0"], atol=1e-4)
    np.testing.assert_allclose(features, case["arr_1"], atol=1e-4)

    (work / "old/inference.pdiparams").write_bytes(b"\0" * 9)
    assert "its weights" in failed(convert(work, "old", "other"))
    (work / "old/inference.pdmodel").write_text("not a program")
    assert "not a Paddle 2 program" in failed(convert(work, "old", "other"))
    assert not (work / "other").exists()


def test_a_split_without_weights(work):
    pytest.importorskip("paddle.static", reason="paddlepaddle is not installed")
    succeeded(call(sys.executable, "-c", WRITE_OLD_SPLIT, cwd=work.folder))
    succeeded(convert(work, "old", "new"))
    (y,) = irrun.compile(work / "new").run([np.float32([[3, 5]])]).values()
    assert y.tolist() == [[-2]]


def test_wrong_folders_are_refused(work):
    assert "give a .pdmodel" in failed(convert(work, ".", "new"))
    (work / "a.pdmodel").touch()
    assert "not an empty folder" in failed(convert(work, "a.pdmodel", "."))
