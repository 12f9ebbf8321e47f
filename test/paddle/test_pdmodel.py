"""Paddle 2 programs, which Paddle 3 can still write and run. This file runs under Paddle 2.6 too, which has more ops."""

import contextlib

import numpy as np
import paddle
import pytest
from harness import Model, succeeded
from old_ops import CASES
from paddle import nn, static
from paddle.base import framework

IS_PADDLE_2 = paddle.__version__.startswith("2.")
WITHOUT_KERNELS = set()


@contextlib.contextmanager
def old_program():
    paddle.enable_static()
    try:
        with contextlib.nullcontext() if IS_PADDLE_2 else paddle.pir_utils.OldIrGuard():
            paddle.seed(0)
            with static.scope_guard(static.Scope()), static.program_guard(static.Program(), static.Program()):
                yield
    finally:
        paddle.disable_static()


def compare(work, inputs, outputs, rounds):
    """Saves the current program, whose outputs are given by their labels, and runs it both ways."""
    executor, program = static.Executor(paddle.CPUPlace()), static.default_main_program()
    executor.run(static.default_startup_program())
    static.save_inference_model(str(work / "old"), inputs, list(outputs.values()), executor, program=program)
    assert not succeeded(work.irc("old.pdmodel", "--target", "cpu", "-o", "old.bin")).stderr
    for feeds in rounds:
        wanted = map(np.array, executor.run(program, feeds, list(outputs.values()), return_numpy=False))
        for label, got, array in zip(outputs, Model(work / "old.bin").run(feeds).values(), wanted, strict=True):
            np.testing.assert_allclose(got, array, rtol=1e-4, atol=1e-5, strict=True, err_msg=label)


def append_op(kind, outputs, fields, feeds):
    """Gives the results that are to be compared."""
    block = static.default_main_program().global_block()

    def variable(given):
        if isinstance(given, dict):
            return append_op("sequence_unpad", ["Out"], given, feeds)[0]
        feeds[name := f"x{len(feeds)}"] = given
        return static.data(name, given.shape, given.dtype)

    listed = {name: given if isinstance(given, list) else [given] for name, given in fields.items()}
    slots = {name: given for name, given in listed.items() if given and isinstance(given[0], (np.ndarray, dict))}
    inputs = {name: list(map(variable, given)) for name, given in slots.items()}
    results = {word: [block.create_var(dtype="float32") for _ in range(int(word.partition("*")[2] or 1))] for word in outputs}
    attributes = {name: given for name, given in fields.items() if name not in slots}
    by_slot = {word.split("*")[0].rstrip("-"): each for word, each in results.items()}
    by_slot |= {f"{name}Out": inputs[name] for name in ("Mean", "Variance") if name in inputs}
    block.append_op(type=kind, inputs=inputs, outputs=by_slot, attrs=attributes)
    return [result for word, each in results.items() if not word.endswith("-") for result in each]


def test_ops(work):
    known = set(framework.OpProtoHolder.instance().op_proto_map) - WITHOUT_KERNELS
    feeds, outputs = {}, {}
    with old_program():
        for number, (kind, slots, fields) in enumerate(CASES):
            needs_unpad = any(isinstance(given, dict) for given in fields.values())
            if kind in known and (not needs_unpad or "sequence_unpad" in known):
                results = append_op(kind, slots, fields, feeds)
                outputs |= {f"case {number}, {kind}, result {i}": result for i, result in enumerate(results)}
        assert len(outputs) > 150
        block = static.default_main_program().global_block()
        compare(work, list(map(block.var, feeds)), outputs, [feeds])


def branches(x):
    def inner():
        return static.nn.cond(x.max() > 2, lambda: x[:1] * 2, lambda: x + 1)

    return [static.nn.cond(x.mean() > 0, inner, lambda: paddle.concat([x, -x]))]


def loop_with_an_array(x):
    def turn(i, total, rows):
        total = static.nn.cond(x[i].sum() > 0, lambda: total + x[i], lambda: total * 0.5)
        return i + 1, total, paddle.tensor.array_write(total, i, rows)

    first = [paddle.zeros([1], "int64"), paddle.zeros([1, 4, 6]), paddle.tensor.create_array("float32")]
    _, total, rows = static.nn.while_loop(lambda i, *_: i < paddle.shape(x)[:1].astype("int64"), turn, first)
    joined, _ = paddle.tensor.manipulation.tensor_array_to_tensor(rows, axis=0)
    return [total, joined, paddle.tensor.array_length(rows)]


def recurrent_layers(x):
    y, (hidden, cell) = nn.LSTM(6, 3, num_layers=2, direction="bidirect")(x)
    return [y, hidden, cell, nn.GRU(6, 3)(x)[0], nn.RNN(nn.GRUCell(6, 2), is_reverse=True)(x)[0]]


@pytest.mark.parametrize("network", [branches, loop_with_an_array, recurrent_layers], ids=lambda each: each.__name__)
def test_networks(work, network):
    rng = np.random.default_rng(0)
    rounds = [{"x": np.float32(rng.normal(mean, size=(rows, 4, 6)))} for rows, mean in [(3, -0.3), (1, 0.3), (4, 1)]]
    with old_program():
        x = static.data("x", [None, 4, 6])
        compare(work, [x], {f"output {i}": y for i, y in enumerate(network(x))}, rounds)
