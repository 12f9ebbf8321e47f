"""Splitting, repeating and mirroring. Their results are exact."""

from functools import partial

import numpy as np

from .case import DTYPES, Case, f32, given, op_text, single, tensor

moved = partial(single, exact=True)


def split(name, reference, count, x, sections=None, **attributes):
    operands = {"x": x} if sections is None else {"x": x, "sections": sections}
    body = op_text("%list", name, ", ".join(f"%{key}" for key in operands), **attributes)
    results = ", ".join(f"%out{i or ''}" for i in range(count))
    body += f'({results}) = "builtin.split" (%list)'
    return Case(f"{name} {x.type_text()} {attributes}", body, lambda *arrays: tuple(reference(*arrays)), operands, True)


def splits():
    for dtype in ("b", "f16", "i64", "f32"):
        yield split("split_with_num", lambda x: np.split(x, 3, 1), 3, tensor(dtype, "z", 24, 2), axis=1, num=3)
    yield split("split_with_num", lambda x: [x], 1, f32("w"), axis=-1, num=1)
    yield split("split", lambda x, _: np.split(x, [2, -3], 1), 3, f32(2, "w"), given("i64", [2, -1, 3]), axis=-1)
    yield split("split", lambda x, _: np.split(x, range(12)), 13, f32(14), given("i32", [0] + [1] * 11 + [3]), axis=0)
    yield split("unbind", lambda x: x.transpose(1, 0, 2), 3, f32("n", 3, "k"), axis=-2)
    yield split("unstack", lambda x: x, 2, f32(2), axis=0, num=2)
    body = op_text("%list", "split", "%x", sections=[-1, 4], axis=0) + op_text("%out", "concat", "%list", axis=0)
    yield Case("a list that goes straight on", body, lambda x: x, {"x": f32("h", 3)}, exact=True)
    body = op_text("%list", "split", "%x", sections=[-1, 4], axis=0) + "(%out) = builtin.slice (%list) {index:1}"
    yield Case("one tensor of a list", body, lambda x: x[-4:], {"x": f32("h", 3)}, exact=True)
    body = op_text("%two", "slice", "%x", axes=[0], starts=[0], ends=[2]) + op_text("%list", "unbind", "%two")
    body += "(%out, %out1) = builtin.split (%list)"
    yield Case("pieces of an open extent", body, lambda x: (x[0], x[1]), {"x": f32("h", 3)}, exact=True)
    body = op_text("%list", "unbind", "%extents") + op_text("%out", "reshape", "%x, %list")
    operands = {"x": f32("w", 6), "extents": given("i64", [3, -1])}
    yield Case("pieces as extents", body, lambda x, _: x.reshape(3, -1), operands, exact=True)


def repeats():
    for dtype in DTYPES:
        yield moved("expand", lambda x: np.broadcast_to(x, (2, len(x), 9)), tensor(dtype, "z", 1), shape=[2, -1, 9])
        yield moved("tril", lambda x: np.tril(x, 1), tensor(dtype, 2, "h", 11), diagonal=1)
    yield moved("triu", lambda x: np.triu(x, -2), f32("k", "w"), diagonal=-2)
    yield moved("expand", lambda x, _: np.broadcast_to(x, (4, *x.shape)), f32("k"), given("i32", [4, -1]))
    yield moved("expand", lambda x: np.zeros((0, 3)), f32(1, 3), shape=[0, 3])
    yield moved("expand_as", lambda x, y: np.broadcast_to(x, y.shape), f32("u"), f32("n", "w"))
    yield moved("expand_as", lambda x: np.broadcast_to(x, (2, 3, 5)), f32(3, 1), None, target_shape=[2, 3, 5])
    yield moved("tile", lambda x: np.tile(x, (2, 1, 3)), f32("z", "k"), repeat_times=[2, 1, 3])
    yield moved("tile", lambda x, counts: np.tile(x, counts), f32(2, "h", 5), tensor("i64", 2, low=0, high=4))
    yield moved("tile", lambda x: np.tile(x, 4), f32(), repeat_times=[4])
    yield moved("flip", lambda x: x[::-1, :, ::-1], f32("z", 3, "w"), axis=[0, -1])
    yield moved("flip", lambda x: x, f32(5), axis=[])
    yield moved("numel", lambda x: np.int64(x.size), f32("z", 3, "w"))
    yield moved("full_with_tensor", lambda v, n: np.full(n, v[0]), f32(1), tensor("i32", 2, low=0, high=9))


FAMILIES = {"split": splits, "repeat": repeats}
