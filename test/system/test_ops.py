"""Every op against NumPy."""

import re

import numpy as np
import op_table
import pytest
from cases import FAMILIES, batch
from cases.case import difference
from harness import ROOT
from modes import BASELINE, CONSTANT, LEVELS, check_program


def uses_f16(case):
    return re.search(r"\b(f16|float16)\b", case.name + case.body)


@pytest.mark.sampled
@pytest.mark.parametrize("mode", [*LEVELS, BASELINE, CONSTANT])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(work, family, mode):
    program = batch([case for case in FAMILIES[family]() if mode.has_f16 or not uses_f16(case)], mode.constant)
    model = mode.compile(work, program.text, program.weights)
    check_program(program, lambda feeds: mode.run(model, feeds))


@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
def test_printed_text_compiles_to_the_same_program(work, family):
    program = batch(FAMILIES[family]())
    plan, printed = (work.emit(program.text, stage, weights=program.weights) for stage in ("plan", "ir"))
    assert work.emit(printed, "ir", weights=program.weights) == printed
    unnamed = re.compile(r"%[\w.]+")
    assert unnamed.sub("%", work.emit(printed, "plan", weights=program.weights)) == unnamed.sub("%", plan)


def test_the_baseline_cpu_refuses_f16(work):
    program = batch(filter(uses_f16, FAMILIES["binary"]()))
    assert "f16 needs conversions that x86-64 lacks" in work.compile_error(program.text, "--cpu", "x86-64")


def test_every_op_of_the_table_has_a_case():
    table = {row.name for row in op_table.read_rows()}
    used = {word for cases in FAMILIES.values() for word in re.findall(r"[\w.]+", batch(cases()).text)}
    spellings = "".join(path.read_text() for path in (ROOT / "test/lit/spellings").glob("*.ir"))
    boundary = {"pd_op.feed", "builtin.shadow_output", "builtin.set_parameter"}
    used |= {word.removesuffix("_") for word in used}
    assert len(table) > 70 and table - used == boundary
    assert all(name in spellings for name in boundary)


def test_the_page_of_ops_is_not_stale():
    assert op_table.PAGE.read_text(encoding="utf-8") == op_table.page(), "run python3 tools/op_table.py"


def test_the_comparison_can_fail():
    right = np.array([1, 2, np.nan, np.inf], np.float32)
    assert difference(right, right) is None
    for index, value in enumerate([1.0001, np.nan, 0, 3e38]):
        wrong = right.copy()
        wrong[index] = value
        assert f"at [{index}]" in difference(wrong, right)
    assert difference(right.astype(np.float64), right) and difference(right[None], right)
    assert difference(np.nextafter(right, np.float32(9))[:2], right[:2], exact=True)
