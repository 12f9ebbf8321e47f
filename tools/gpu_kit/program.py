"""The outermost ops of a program, read from what `irc --emit ir` prints."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

TEXT = r'"(?:\\.|[^"\\])*"'
HEAD = re.compile(
    rf'    \((?P<results>[^)]*)\) = "(?P<kind>[^"]+)" \((?P<operands>[^)]*)\) \{{(?P<rest>(?:{TEXT}|[^}}\n])*)'
)
ATTRIBUTE = re.compile(rf"(\w+):({TEXT}|\[[^\]]*\]|[^,]+)")
VALUE = re.compile(r"%[\w.]+")
INPUTS, OUTPUTS = ("data", "feed"), ("fetch", "shadow_output")
READ_ONLY_SHAPES = ("shape", "shape64", "full_like", "numel")


@dataclass
class Op:
    kind: str  # without its dialect, or the mark of working in place
    results: list[str]
    operands: list[str]  # "" where one is absent
    attributes: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of the first result
    text: str = ""

    @property
    def name(self) -> str:
        """Of an input or an output."""
        return str(self.attributes.get("name", self.attributes.get("output_name")))


def attribute_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def read_op(text: str) -> Op:
    """The operands of an op with regions are all the values that those name."""
    head = HEAD.match(text)
    assert head, text
    line, _, inner = text.partition("\n")
    operands = ["".join(VALUE.findall(word)) for word in head["operands"].split(",") if word] + VALUE.findall(inner)
    attributes = {key: attribute_value(value) for key, value in ATTRIBUTE.findall(head["rest"])}
    extents = re.search(r"-> tensor<((?:-?\d+x)*)", line[head.end() :])
    shape = tuple(map(int, extents[1].split("x")[:-1])) if extents else ()
    kind = head["kind"].partition(".")[2].removesuffix("_")
    return Op(kind, VALUE.findall(head["results"]), operands, attributes, shape, line.strip())


class Program:
    def __init__(self, text: str) -> None:
        self.ops = [read_op(piece) for piece in re.findall(r"^    \(.*(?:\n(?:     |    [\^}]).*)*", text, re.M)]
        self.makers = {value: op for op in self.ops for value in op.results}
        self.outputs = {op.name: op.operands[0] for op in self.ops if op.kind in OUTPUTS}
        self.varying: set[str] = set()  # the values that the elements of an input reach
        for op in self.ops:
            if op.kind in INPUTS or (op.kind not in READ_ONLY_SHAPES and self.varying.intersection(op.operands)):
                self.varying.update(op.results)
        self.varying_ops = [op for op in self.ops if op.kind not in INPUTS and self.varying.intersection(op.results)]

    def tensors_in(self, values: Iterable[str]) -> list[str]:
        """With the members of a list in its place."""
        found = []
        for value in values:
            if op := self.makers.get(value):
                found += self.tensors_in(op.operands) if op.kind == "combine" else [value]
        return found

    def sources(self, values: Collection[str]) -> list[str]:
        """The values that vary and that these are computed from, in order."""
        needed: set[str] = set()
        for op in reversed(self.ops):
            if any(value in needed or value in values for value in op.results):
                needed.update(self.varying.intersection(op.operands))
        return [value for op in self.ops for value in op.results if value in needed]
