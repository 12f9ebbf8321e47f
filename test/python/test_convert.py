"""Paddle 2 models from Python: compiled as they are, and through python -m irrun.convert."""

import sys

import irrun
import numpy as np
import pytest
from harness import call, failed, succeeded
from irrun.paddle import inference
from pdmodel_files import BIAS, MATRIX, linear, loop

X, GAIN = np.arange(12, dtype=np.float32).reshape(2, 2, 3), np.float32([3])


def convert(work, *words):
    return call(sys.executable, "-m", "irrun.convert", *words, cwd=work.folder)


def check_linear(model, matrix=MATRIX, output="save/y"):
    assert [info.name for info in model.inputs] == ["x", "gain"]
    np.testing.assert_array_equal(model.run([X, GAIN])[output], (X.reshape(2, 6) @ matrix + BIAS) * 3)


@pytest.mark.parametrize("names", [("a.pdmodel", "a.pdiparams"), ("__model__", "__params__"), ("__model__", None)])
def test_the_cache_follows_the_weights(work, names):
    for matrix in (MATRIX, MATRIX + 1):
        linear(matrix).save(work / "old", *names)
        check_linear(irrun.compile(work / "old", cache=work / "cache"), matrix)


def test_a_predictor(work):
    linear().save(work / "old")
    config = inference.Config(work / "old/inference.pdmodel", work / "old/inference.pdiparams")
    predictor = inference.create_predictor(config)
    for name, array in zip(predictor.get_input_names(), [X, GAIN], strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    np.testing.assert_array_equal(predictor.get_output_handle("p").copy_to_cpu(), X.reshape(2, 6) @ MATRIX)


@pytest.mark.parametrize("names", [(), ("__model__", None)])
def test_a_converted_model_gives_the_old_ones_answers(work, names):
    linear().save(work / "old", *names)
    (work / "old/inference.yml").write_text("Global: {}")
    succeeded(convert(work, "old", "new"))
    assert sorted(path.suffix for path in (work / "new").iterdir()) == [".json", ".pdiparams", ".yml"]
    check_linear(irrun.compile(work / "new"), output="fetch_name_0")


def test_control_flow_without_weights(work):
    loop().save(work / "old")
    succeeded(convert(work, "old", "new"))
    sums, _ = irrun.compile(work / "new").run([np.float32([[1, 2], [-3, 1]])]).values()
    assert sums.tolist() == [[1, 2], [-5, 4]]


def test_damaged_models_are_refused(work):
    linear().save(work / "old")
    (work / "old/inference.pdiparams").write_bytes(b"\0" * 9)
    assert "its weights" in failed(convert(work, "old", "other"))
    (work / "old/inference.pdiparams").unlink()
    assert "its weights" in failed(convert(work, "old", "other"))
    (work / "old/inference.pdmodel").write_text("not a program")
    assert "not a Paddle 2 program" in failed(convert(work, "old", "other"))
    assert not (work / "other").exists()


def test_wrong_folders_are_refused(work):
    assert "give a .pdmodel" in failed(convert(work, ".", "new"))
    (work / "a.pdmodel").touch()
    assert "not an empty folder" in failed(convert(work, "a.pdmodel", "."))
