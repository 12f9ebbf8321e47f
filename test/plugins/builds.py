"""Adds an output for each thing that a pass can build, to a program with the inputs x, [n, 4], and flag."""

import numpy as np
from irrun import passes

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
FILTER = np.arange(6, dtype=np.float32).reshape(3, 1, 1, 2) - 2
CELL = [np.linspace(-1, 1, np.prod(s), dtype=np.float32).reshape(s) for s in [(2, 4), (2, 2), (2,), (2,)]]


def like_rows(op):
    x, gain = op.operands
    op.require_equal(x.shape[1], gain.shape[0], "rows of {0} meet a gain of {1}")
    return [(x.dtype, x.shape), (x.dtype, x.shape[:1])]


@passes.define_op("my.rms_norm", "x gain", "epsilon:real=1e-6", "out rms", infer=like_rows)
def rms_norm(b, op):
    x, gain = op.operands
    rows, width = x.shape
    sums = b.reduce("add", [rows], [width], lambda i, k: x[i, k] * x[i, k])
    rms = b.map([rows], lambda i: (sums[i] / width + op.attrs["epsilon"]).apply("sqrt"))
    return b.map(x.shape, lambda i, k: x[i, k] / rms[i] * gain[k]), rms


@passes.define_op("my.eighth_power", "x")
def eighth_power(b, op):
    def turn(b, count, x):
        count = b.add(count, 1)
        return b.less_than(count, 3), count, b.multiply(x, x)

    return b.loop(b.constant(True), [b.constant(0), op.operands[0]], turn)[1]


@passes.before("lower_to_core")
def early(program):
    x, flag = program.inputs.values()
    b, out = program.at_end(), program.outputs
    out["normed"], out["rms"] = b.op("my.rms_norm", x, np.float32([1, 2, 3, 4]), epsilon=0.5).op.results
    out["power"] = b.op("my.eighth_power", x)
    (out["either"],) = b.branch(flag, lambda b: b.concat([x, x], axis=0), lambda b: b.subtract(1, x))

    def grow(b, rows):
        rows = b.concat([rows, x], axis=1)
        return b.less_than(b.numel(rows), b.multiply(b.numel(x), 3)), rows

    (out["grown"],) = b.loop(b.constant(True), [x], grow)
    out["regrown"] = b.clone(out["grown"].op, mapping := program.new_mapping()).result
    assert mapping[out["grown"]] == out["regrown"]
    left, right = b.unpack(b.split(x, sections=[1, 3], axis=1))
    out["product"] = b.matmul(right, program.add_parameter("matrix", MATRIX), transpose_y=True)
    out["spread"] = b.multiply(left, program.add_input("row", np.float32, [-1]))


@passes.after("lower_to_core")
def late(program):
    x, flag = program.inputs["x"], program.inputs["flag"]
    b, out, n = program.at_end(), program.outputs, x.shape[0]
    i, j = b.indices(x.shape)
    out["scan"] = b.core("core.scan", shape=x.shape, combiner="max", body=x[i, j]).result
    out["first_row"] = b.core("core.map", shape=[1, 4], body=x[i, j]).result
    order = b.core("core.sort", x, shape=x.shape, dtype=np.int64).result
    out["sorted"] = b.map(x.shape, lambda i, j: x[i, order[i, j]])
    epilogue = b.so_far(np.float32).apply("max", 0)
    out["matmul"] = b.core("core.matmul", x, b.constant(MATRIX), shape=[n, 3], epilogue=epilogue).result
    image = b.core("core.view", x, shape=[1, n, 4, 1]).result
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [1, 0], "groups": 1}
    out["conv"] = b.core("core.conv", image, b.constant(FILTER), shape=[1, n, 4, 2], **geometry).result
    (row,) = b.indices([n], first=1)
    counted = {"base": b.expr(0, np.int32), "target": order[row, 0], "body": b.so_far(np.int32) + 1}
    out["scatter"] = b.core("core.scatter", shape=[4], space=[n], ordered=1, **counted).result
    (earlier,) = b.indices([4], first=2)
    out["sieve"] = b.core(
        "core.sieve", shape=x.shape, space=[4], base=x[i, j] > -1, body=x[i, earlier] > x[i, j]
    ).result
    steps, state = b.core("core.view", x, shape=[n, 1, 4]).result, b.constant(np.zeros((1, 1, 2), np.float32))
    rnn = b.core("core.rnn", steps, state, *map(b.constant, CELL), shape=[n, 1, 2], mode="RNN_TANH")
    out["rnn"], out["rnn_last"] = rnn.results

    # A clone of a read binds a symbol of its own.
    counts = program.add_input("counts", np.int64, [-1])
    b.core("core.check", relation="equal", operands=[counts.shape[0], 2], message="there are {0} counts")
    first, second = b.map([], lambda: counts[0]), b.map([], lambda: counts[1])
    read = b.core("core.read", first)
    out["range"] = b.map(read.attrs["symbols"], lambda k: k)
    mapping = program.new_mapping()
    mapping[first] = second
    b.clone(read, mapping)
    out["range_again"] = b.clone(out["range"].op, mapping).result
    (bits,) = b.core("core.draw").attrs["symbols"]
    out["coin"] = b.map([], lambda: b.expr(bits) & 1)

    def double(b, count, now):
        later = b.map([], lambda: count[()] + 1)
        return b.map([], lambda: later[()] < 3), later, b.map(now.shape, lambda *at: now[at] * 2)

    out["doubled"] = b.loop(b.constant(True), [b.constant(0), x], double)[1]
    (out["shorter"],) = b.branch(flag, lambda b: b.map([n - 1, 4], lambda i, j: x[i + 1, j]), lambda b: x)
    for name in "shorter", "grown":
        out[f"{name}_again"] = b.clone(out[name].op).result
    del out["y"]
