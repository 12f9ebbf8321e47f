"""Passes and ops for irc, written in Python. docs/python-passes.md is the manual.

@passes.pattern("pd_op.square")
def multiply_out(b, op):
    return b.multiply(op.operands[0], op.operands[0])
"""

from ._formulas import Dim, Expr
from ._graph import Builder, Op, Program, Value, ValueMap
from ._link import StaleHandleError
from ._plugin import OpDefinition, Pass, after, before, define_op, pattern

__all__ = [
    "Builder",
    "Dim",
    "Expr",
    "Op",
    "OpDefinition",
    "Pass",
    "Program",
    "StaleHandleError",
    "Value",
    "ValueMap",
    "after",
    "before",
    "define_op",
    "pattern",
]
