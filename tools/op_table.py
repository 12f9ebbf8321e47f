"""Write docs/ops.md from the OP rows and the rules files of ir/paddle/ and ir/onnx/."""

from __future__ import annotations

import ast
import re
import subprocess
import textwrap
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/ops.md"

INTRODUCTION = """\
# Ops

<!-- Generated from ir/ by `python3 tools/op_table.py`. -->

irc compiles these {count} ops for every device. A name without a dialect is in `pd_op`. Their meaning is Paddle's, but
for [a few differences](differences.md). [ONNX's ops](#onnx) follow them.

| notation | meaning |
|---|---|
| `x?` | an operand that may be absent |
| `x[]` | a list of tensors |
| `x#` | integers, as a tensor or a list of tensors |
| `x@` | a tensor array |
| `...` | any number more |
| `name:kind=default` | an attribute, which is required if it has no default. `a\\|b` is a choice of strings |
| `out=x` | a result that the in-place form writes to `x`; where none is marked, the first goes to the first operand |

A name with a trailing `_` is the same op in place. An operand that a program leaves out may be given as an attribute
of that name. A program may leave out all results but the first. `pylayer` and `select_input` are
[read as other ops](ir.md#control-flow).
"""


@dataclass
class Row:
    family: Path
    name: str
    operands: str
    attributes: str
    results: str


def read_rows() -> list[Row]:
    """The rows, as the C preprocessor expands them."""
    as_tuple = "-DOP(id, name, operands, attrs, results, ...)=ROW(__FILE__, name, operands, attrs, results)END"
    source = "".join(
        f'#line 1 "{path}"\n' + re.sub(r"#include.*|#pragma.*", "", path.read_text(encoding="utf-8"))
        for path in [ROOT / "ir/core/core.h", ROOT / "ir/paddle/family.h", *sorted(ROOT.glob("ir/paddle/*.c"))]
    )
    text = subprocess.check_output(["cc", "-E", "-P", "-w", as_tuple, "-xc", "-"], input=source, encoding="utf-8")
    rows = map(ast.literal_eval, re.findall(r"ROW(\(.*?\))END", text))
    return [Row(Path(file), *columns) for file, *columns in rows] + read_bodies()


def read_bodies() -> list[Row]:
    """The ops that are defined by a body."""
    head = re.compile(r"^op (\S+) \((.*?)\)(?: \{(.*?)\})? -> \((.*?)\)", re.MULTILINE)
    return [
        Row(path, *(re.sub(r"%|,(?= )", "", column) for column in columns))
        for path in sorted(ROOT.glob("ir/paddle/*.rules"))
        for columns in head.findall(path.read_text(encoding="utf-8"))
    ]


def onnx_names(domain: str) -> list[str]:
    """The ops that the dialect defines, and those that its reader turns into others. Helpers are in lower case."""
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("ir/onnx/*"))
    names = set(re.findall(rf'(?:^op |"){domain}\.([A-Z]\w*)', text, re.MULTILINE))
    if domain == "onnx":
        names |= {"Identity", *re.findall(r'\{"(\w+)", read_\w+\}', text)}
    return sorted(names, key=str.lower)


def onnx_section() -> list[str]:
    lines = ["## ONNX\n", "Operands and attributes are the standard's, within [these limits](onnx.md#ops).\n"]
    for domain in "onnx", "com.microsoft":
        names = onnx_names(domain)
        lines.append(textwrap.fill(f"{len(names)} in `{domain}`: {', '.join(names)}.", 120) + "\n")
    return lines


def cell(fields: str) -> str:
    return " ".join(f"`{field}`" for field in fields.replace("|", "\\|").split())


def page() -> str:
    rows = read_rows()
    lines = [INTRODUCTION.format(count=len(rows))]
    for family, members in groupby(rows, lambda row: row.family):
        summary = family.read_text(encoding="utf-8").replace("\n//", "").partition(".")[0].removeprefix("// ") + "."
        lines += [f"## {family.stem.capitalize()}\n\n{summary}\n", "| op | operands | attributes | results |"]
        lines.append("|---|---|---|---|")
        for row in sorted(members, key=lambda row: row.name):
            columns = row.name.removeprefix("pd_op."), row.operands, row.attributes, row.results
            lines.append(f"| {' | '.join(map(cell, columns))} |")
        lines.append("")
    return "\n".join(lines + onnx_section())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
