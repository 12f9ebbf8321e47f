"""irrun --bench, --profile and --trace, and the sweep of ops. No time is compared with another."""

import json
import re
import sys

import numpy as np
import op_table
import pytest
from benchmark import sized_ops
from harness import BUILD, ROOT, call, succeeded

LAYER = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x32xf32>
    (%w) = builtin.parameter () {parameter_name:"w"}
    (%product) = pd_op.matmul (%x, %w)
    (%out) = pd_op.relu (%product)
    () = pd_op.fetch (%out) {name:"out"}"""


def measured(work, *flags):
    work.compile(LAYER, weights={"w": np.ones((32, 16), np.float32)})
    np.save(work / "x.npy", np.ones((5, 32), np.float32))
    return succeeded(work.irrun("model.bin", "x.npy", "--repeat", "7", *flags)).stdout


def test_bench(work):
    figures = re.fullmatch(
        r"7 runs: median (\S+) ms, p95 (\S+) ms, fastest (\S+) ms; first run \S+ ms; peak memory (\S+) MB\n",
        measured(work, "--bench", "-o", "out.npy"),
    )
    median, p95, fastest, peak = map(float, figures.groups())
    assert fastest <= median <= p95 and peak > 0
    assert (np.load(work / "out.npy") == 32).all()


def test_a_profile_names_the_ops_that_were_fused(work):
    header, kind, total, gap, _, row = measured(work, "--trace", "trace.json").splitlines()
    assert "GFLOP/s" in header and "GB/s" in header and total.endswith("in all") and not gap
    assert kind.endswith("  matmul (cpu.matmul)")
    assert "cpu.matmul" in row and row.endswith("<- matmul:4 relu:5")
    (event,) = json.loads((work / "trace.json").read_text())["traceEvents"]
    assert event["ph"] == "X" and event["args"]["flops"] == 2 * 5 * 32 * 16
    assert event["args"]["bytes"] >= 4 * (5 * 32 + 32 * 16 + 5 * 16)


def test_a_profile_leads_with_the_totals_of_each_kind_largest_first(work):
    ops = ["tanh", "cumsum", "tanh", "argsort", "tanh"]
    text = "".join(
        f'(%x{i}) = pd_op.data () {{name:"x{i}"}} -> tensor<{1000 * (i + 1)}xf32>\n'
        f"(%y{i}) = pd_op.{op} (%x{i}) {'{axis:0}' * (op == 'cumsum')}\n"
        f'() = pd_op.fetch (%y{i}) {{name:"y{i}"}}\n'
        for i, op in enumerate(ops)
    )
    feeds = {f"x{i}": np.ones(1000 * (i + 1), np.float32) for i in range(len(ops))}
    tables = succeeded(work.compile(text).launch(feeds, "--profile", "--repeat", "2")).stdout.split("\n\n")
    (*kinds, total), instructions = ([line.split(maxsplit=5) for line in table.splitlines()[1:]] for table in tables)
    shares, calls = [float(row[1]) for row in kinds], {row[5]: int(row[2]) for row in kinds}
    assert shares == sorted(shares, reverse=True) and abs(sum(shares) - 100) < 0.1 * len(shares)
    assert calls["tanh (core.map)"] == 3 and len(calls) == len(kinds)
    assert {kind.split()[0] for kind in calls} == set(ops)
    assert sum(calls.values()) == int(total[2]) == len(instructions)


def test_the_sweep_has_each_op_of_the_table_once_or_says_why_not():
    names = [entry.name for entry in sized_ops.entries()] + " ".join(sized_ops.UNTIMED.values()).split()
    table = [row.name.removeprefix("pd_op.") for row in op_table.read_rows()]
    assert sorted(name.removesuffix("_") for name in names) == sorted(name.removesuffix("_") for name in table)


@pytest.mark.skipif(not list(BUILD.glob("tools/python/irrun/_native*.so")), reason="the Python package is not built")
def test_the_sweep_lists_the_ops_that_it_is_given():
    printed = succeeded(call(sys.executable, ROOT / "test/benchmark/op_speed.py", "relu*")).stdout.splitlines()
    assert sorted(line.split()[-1] for line in printed[2:-1]) == ["relu", "relu6"]
