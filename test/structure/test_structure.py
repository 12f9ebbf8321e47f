"""The layout that docs/architecture.md gives, and what that page says that irc prints."""

import graphlib
import os
import re
from pathlib import Path

import pytest
from harness import IRC, ROOT, call, succeeded

PAGE = (ROOT / "docs/architecture.md").read_text()
TOP = ["ir", "passes", "codegen", "kernels", "runtime", "tools"]
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for top in TOP
    for path in (ROOT / top).rglob("*")
    if path.suffix in {".c", ".h", ".y", ".l", ".cuh"}
}
# A folder may use those that its row names, and whatever they may use.
ROWS = {
    folder: set(re.findall(r"`([\w/]+)`", uses))
    for folders, uses in re.findall(r"^\| (`[\w/`, ]+/`) \|.*\| (.*) \|$", PAGE, re.MULTILINE)
    for folder in re.findall(r"`([\w/]+)/`", folders)
}


def included_by(path):
    names = re.findall(r'^#include "(.*)"', SOURCES[path], re.MULTILINE)
    return [file for name in names for file in (Path(name), path.parent / name) if file in SOURCES]


def allowed(folder):
    return {folder}.union(*map(allowed, ROWS[folder]))


def test_the_table_has_no_cycle_and_lists_each_folder():
    assert len(list(graphlib.TopologicalSorter(ROWS).static_order())) == len(ROWS)
    assert set(ROWS) == {str(path.parent) for path in SOURCES}


def test_includes_point_one_way():
    wrong = [
        f"{path} includes {other}"
        for path in SOURCES
        for other in included_by(path)
        if str(other.parent) not in allowed(str(path.parent))
    ]
    assert not wrong
    assert len(list(graphlib.TopologicalSorter({path: included_by(path) for path in SOURCES}).static_order())) > 100


def test_the_ir_names_no_dialect_and_no_device():
    names = re.compile(r"paddle|pd_op|pdiparams|onnx|cuda|cudnn|cublas|nvidia|gpu|cpu|x86|aarch", re.IGNORECASE)
    assert not [(path, name) for path in SOURCES if path.parent == Path("ir") for name in names.findall(SOURCES[path])]


def test_no_folder_but_a_dialect_has_more_than_25_c_files():
    folders = [path.parent for path in SOURCES if path.suffix == ".c"]
    assert {str(folder) for folder in folders if folders.count(folder) > 25} <= {"ir/paddle"}


def test_each_attribute_that_the_code_names_is_declared():
    """By the row of an op, or else by the code or the file that hangs it on one."""
    code = "".join(text for text in SOURCES.values())
    rows = "".join(
        text for text in SOURCES.values() if "OP(" in text or "irc_add_kernel(" in text or "attribute lists" in text
    )
    rows += "".join(path.read_text() for path in ROOT.glob("ir/*/*.rules"))
    declared = set(re.findall(r'[" {](\w+):(?:bool|int|real|number|string|dtype|expr|dims|data|\w*\||")', rows))
    hung = {"reason", "outputs", "level_body", "direct_body", "persistable", "record", "array", "multiply_adds"}
    hung |= {"extends", "unfilled", "on_gpu", "check_body", "order_space", "order_body", "needed", "kernel"}
    named = re.findall(r'\b(?:attr_\w+|set_(?:ints?|bool|word|string|dim\w+)|op_set_expr)\([^"();]*"(\w+)"', code)
    assert len(named) > 100 and set(named) - declared <= hung


TRANSCRIPT = re.findall(r"^    \$ (.*)\n((?:    (?!\$).*\n|\n(?=    ))*)", PAGE, re.MULTILINE)


@pytest.mark.parametrize(("command", "shown"), TRANSCRIPT, ids=[command for command, _ in TRANSCRIPT])
def test_the_tour_shows_real_output(command, shown):
    path = {"PATH": f"{IRC.parent}{os.pathsep}{os.defpath}"}
    printed = succeeded(call("sh", "-c", f"{command} 2>&1", cwd=ROOT / "docs/examples", env=path)).stdout
    assert printed == re.sub(r"(?m)^    ", "", shown)
