"""Gives PyTorch the aids that its users would: folded batch norms, biases in convs and linears, and fused attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from program import Op, Program
from subjects import Arrays

CONVS = ("conv2d", "depthwise_conv2d")


class Fusion:
    """Each rule gives the op that computes the same value with the ops before it, or None."""

    def __init__(self, program: Program, arrays: Arrays) -> None:
        self.program, self.arrays = program, arrays
        self.uses = Counter(value for op in program.ops for value in op.operands)
        self.makers: dict[str, Op] = {}

    def source(self, value: str, *kinds: str) -> Op | None:
        """The op that computes the value, if it is of such a kind and nothing else reads that."""
        op = self.makers.get(value) if self.uses[value] == 1 else None
        if op and op.kind == "dropout" and op.attributes["mode"] == "upscale_in_train":
            return self.source(op.operands[0], *kinds)
        return op if op and op.kind in kinds else None

    def is_constant(self, *values: str) -> bool:
        return all(value and value not in self.program.varying for value in values)

    def biased(self, op: Op, conv: Op, factor: np.ndarray, shift: np.ndarray) -> Op:
        filters, bias = f"{op.results[0]} filters", f"{op.results[0]} bias"
        self.arrays[filters] = self.arrays[conv.operands[1]] * factor[:, None, None, None]
        self.arrays[bias] = (self.arrays[conv.operands[2]] * factor if conv.operands[2:] else 0) + shift
        return replace(conv, results=op.results, operands=[conv.operands[0], filters, bias])

    def batch_norm(self, op: Op) -> Op | None:
        conv = self.source(op.operands[0], *CONVS)
        if not conv or not self.is_constant(conv.operands[1], *op.operands[1:]):
            return None
        mean, variance, scale, shift = (self.arrays[value] for value in op.operands[1:])
        factor = scale / np.sqrt(variance + op.attributes["epsilon"])
        return self.biased(op, conv, factor, shift - mean * factor)

    def add(self, op: Op) -> Op | None:
        product = self.source(op.operands[0], "matmul", *CONVS)
        if not product or not self.is_constant(product.operands[1], op.operands[1]):
            return None
        weights, bias = self.arrays[product.operands[1]], self.arrays[op.operands[1]]
        if product.kind != "matmul":
            fits = bias.shape == (1, len(weights), 1, 1)
            return self.biased(op, product, np.ones_like(bias.ravel()), bias.ravel()) if fits else None
        if (
            weights.ndim != 2
            or bias.shape != weights.shape[1:]
            or any(product.attributes[f"transpose_{x}"] for x in "xy")
        ):
            return None
        self.arrays[rows := f"{op.results[0]} weights"] = weights.T.copy()
        return Op("linear", op.results, [product.operands[0], rows, op.operands[1]])

    def matmul(self, op: Op) -> Op | None:
        softmax = self.source(op.operands[0], "softmax")
        if (
            not softmax
            or softmax.attributes["axis"] != -1
            or op.attributes["transpose_x"]
            or op.attributes["transpose_y"]
        ):
            return None
        scores, mask, factor = softmax.operands[0], "", 1.0
        if add := self.source(scores, "add"):
            scores, mask = add.operands
        if (scale := self.source(scores, "scale")) and not scale.attributes["bias"]:
            scores, factor = scale.operands[0], self.arrays[scale.operands[1]].item()
        product = self.source(scores, "matmul")
        if not product or product.attributes["transpose_x"] or product.shape != softmax.shape:
            return None
        attributes = {"scale": factor, "transpose_y": product.attributes["transpose_y"]}
        return Op("attention", op.results, [*product.operands, op.operands[1], mask], attributes)


def fuse(program: Program, arrays: Arrays, outputs: Sequence[str]) -> list[Op]:
    """The ops that the outputs need, of those that vary. New weights are added to `arrays`."""
    fusion = Fusion(program, arrays)
    rules = {"batch_norm": fusion.batch_norm, "add": fusion.add, "matmul": fusion.matmul}
    for op in program.varying_ops:
        fusion.makers[op.results[0]] = (op.kind in rules and rules[op.kind](op)) or op
    needed, ops = set(outputs), []
    for op in reversed(fusion.makers.values()):
        if needed.intersection(op.results):
            needed.update(op.operands)
            ops.append(op)
    return ops[::-1]
