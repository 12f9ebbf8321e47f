"""Passes and ops for irc, written in Python. docs/python-passes.md is the manual.

@passes.pattern("pd_op.square")
def multiply_out(b, op):
    return b.multiply(op.operands[0], op.operands[0])
"""

from ._formulas import Dim, Expr
from ._graph import Builder, Kernel, Op, Program, Value, ValueMap
from ._link import StaleHandleError
from ._plan import Instruction, Plan
from ._plugin import OpDefinition, Pass, after, before, define_op, pattern

__all__ = [
    "Builder",
    "Dim",
    "Expr",
    "Instruction",
    "Kernel",
    "Op",
    "OpDefinition",
    "Pass",
    "Plan",
    "Program",
    "StaleHandleError",
    "Value",
    "ValueMap",
    "after",
    "before",
    "define_op",
    "pattern",
]
