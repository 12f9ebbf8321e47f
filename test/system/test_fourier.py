"""What the cases of test/cases/spectra.py cannot show about transforms and complex values."""

import numpy as np
import pytest
from cases.case import difference

SPECTRUM = """(%x) = pd_op.data () {{name:"x"}} -> tensor<{}xf32>
(%z) = pd_op.fft_r2c (%x) {{axes:[0]}}
(%y) = pd_op.as_real (%z)
() = pd_op.fetch (%y) {{name:"y"}}"""


def check_spectrum(model, length):
    x = np.random.default_rng(length).standard_normal(length, np.float32)
    wanted = np.fft.rfft(x.astype(np.float64))
    assert not difference(model.run({"x": x})["y"], np.float32(np.stack([wanted.real, wanted.imag], -1)))


@pytest.mark.parametrize(("declared", "length"), [(2**18, 2**18), (100003, 100003), (-1, 1000003)])
def test_a_long_transform_keeps_its_accuracy(work, declared, length):
    check_spectrum(work.compile(SPECTRUM.format(declared), "--target", "cpu"), length)


def test_an_open_length_may_be_on_either_side_of_a_further_stage(work):
    model = work.compile(SPECTRUM.format(-1), "--target", "cpu")
    for length in (1, 11, 12, 171, 172, 2731, 2732):
        check_spectrum(model, length)
    assert "the transform has 0 points" in model.run_error({"x": np.zeros(0, np.float32)})


def test_the_matrices_of_a_transform_are_not_narrowed(work):
    check_spectrum(work.compile(SPECTRUM.format(127), "--target", "cpu", "--weights", "int4"), 127)


def test_a_rule_cannot_build_a_complex_value(work):
    (work / "my.rules").write_text("op my.imag (%x) -> (%y) { (%y) = pd_op.imag (%x) }")
    text = '(%x) = pd_op.data () {name:"x"}\n(%y) = my.imag (%x)\n() = pd_op.fetch (%y) {name:"y"}'
    assert "only a program as it is read has complex values" in work.compile_error(text, "--plugin", "my.rules")
