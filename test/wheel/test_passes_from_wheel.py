"""The examples of passes, with nothing but the installed wheel."""

import sys
from pathlib import Path

import irrun
import numpy as np
import pytest
from harness import ROOT, call, succeeded

pytest.register_assert_rewrite("pass_examples")
from pass_examples import *  # noqa: E402, F403

EXAMPLES = ROOT / "docs/examples/passes"


@pytest.fixture
def programs():
    return Path(sys.executable).parent


def test_the_commands_find_their_own_python(programs, tmp_path):
    words = EXAMPLES / "picture_to_text.ir", "--plugin", EXAMPLES / "picture_to_text.py", "--pass", "picture_to_text"
    assert "pd_op.argmax" in succeeded(call(programs / "iropt", *words, cwd=tmp_path, env={"PATH": ""})).stdout


def test_a_function_is_a_pass():
    def negate(program):
        program.outputs["y"] = program.at_end().scale(program.outputs["y"], scale=-1)

    got = irrun.compile(EXAMPLES / "divide.ir", passes=[negate]).run(np.full((1, 4), 48, np.float32))
    np.testing.assert_array_equal(got["y"], [[-2] * 4])


def test_the_recogniser_takes_pictures_and_gives_classes(ocr_models, reader):
    folder = ocr_models[1]
    x = np.load(folder / "feed0.npz")["x"][:1, :, :, :96]
    picture = np.rint((x.transpose(0, 2, 3, 1) + 1) * 127.5).clip(0, 255).astype(np.uint8)
    got = reader.run(folder, "picture_to_text.py", {"picture": picture})
    (whole,) = irrun.compile(folder, device="cpu").run(picture.transpose(0, 3, 1, 2) / np.float32(127.5) - 1).values()
    np.testing.assert_array_equal(got["classes"], whole.argmax(-1))
    np.testing.assert_allclose(got["scores"], whole.max(-1), atol=1e-3)


@pytest.mark.parametrize("reader", ["cpu"], indirect=True)
def test_a_wrong_rule_in_the_recogniser_is_reduced(ocr_models, reader):
    reader.find_and_reduce(ocr_models[1], ocr_models[1] / "feed0.npz")
