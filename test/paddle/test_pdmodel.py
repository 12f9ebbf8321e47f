"""Paddle 2 programs, which Paddle 3 can still write and run. This runs under Paddle 2.6 too, which has more ops."""

import contextlib

import numpy as np
import paddle
import pytest
from harness import Model, succeeded
from old_ops import CASES
from paddle import static
from paddle.base import framework

IS_PADDLE_2 = paddle.__version__.startswith("2.")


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
    results = {
        word: [block.create_var(dtype="float32") for _ in range(int(word.partition("*")[2] or 1))] for word in outputs
    }
    attributes = {name: given for name, given in fields.items() if name not in slots}
    by_slot = {word.split("*")[0].rstrip("-"): each for word, each in results.items()}
    by_slot |= {f"{name}Out": inputs[name] for name in ("Mean", "Variance") if name in inputs}
    block.append_op(type=kind, inputs=inputs, outputs=by_slot, attrs=attributes)
    return [result for word, each in results.items() if not word.endswith("-") for result in each]


def test_ops(work):
    known = framework.OpProtoHolder.instance().op_proto_map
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


def op(kind, **fields):
    """Most of Paddle 3's functions no longer build old programs."""
    block = static.default_main_program().current_block()
    slots, out = {name: given for name, given in fields.items() if name[0].isupper()}, block.create_var(dtype="float32")
    attributes = {name: given for name, given in fields.items() if name not in slots}
    block.append_op(type=kind, inputs=slots, outputs={"Out": out}, attrs=attributes)
    return out


def exceeds(kind, x, bound):
    return op("greater_than", X=op(kind, X=x, reduce_all=True), Y=paddle.full([], bound))


def branches(x):
    def inner():
        return static.nn.cond(exceeds("reduce_max", x, 3), lambda: op("scale", X=x, scale=2.0), lambda: op("tanh", X=x))

    return [static.nn.cond(exceeds("reduce_mean", x, 0), inner, lambda: op("concat", X=[x, x]))]


def loop_with_a_branch(x):
    def turn(i, total):
        row = op("gather", X=x, Index=i)
        grown = static.nn.cond(exceeds("reduce_mean", row, 0), lambda: op("concat", X=[total, row]), lambda: total)
        return op("increment", X=i), grown

    count = op("slice", Input=op("shape", Input=x), axes=[0], starts=[0], ends=[1])
    return static.nn.while_loop(
        lambda i, _: op("less_than", X=i, Y=count), turn, [paddle.zeros([1], "int32"), op("relu", X=x)]
    )


@pytest.mark.parametrize("network", [branches, loop_with_a_branch], ids=lambda each: each.__name__)
def test_control_flow(work, network, monkeypatch):
    monkeypatch.setattr(paddle, "logical_not", lambda x: op("logical_not", X=x))
    rng = np.random.default_rng(0)
    rounds = [{"x": np.float32(rng.normal(mean, size=(rows, 4, 6)))} for rows, mean in [(3, -0.3), (1, 0.3), (4, 1)]]
    with old_program():
        x = static.data("x", [None, 4, 6])
        compare(work, [x], {f"output {i}": y for i, y in enumerate(network(x))}, rounds)
