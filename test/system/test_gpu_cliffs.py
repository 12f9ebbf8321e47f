"""Long sorts, scans, reductions and scatters are shared among blocks, and give the same bits in any order of those."""

import numpy as np
import pytest
from gpu_kit.models import Network
from modes import needs_cuda
from observing import beside_the_cpu, error_of

pytestmark = needs_cuda


def fed(net, name, values):
    """With every extent open."""
    types = {"float32": "f32", "float64": "f64", "int64": "i64", "int32": "i32"}
    return net.input(name, "-1x" * values.ndim + types[values.dtype.name], values)


def both_results(net, kind, x, name, **attributes):
    net.op(kind, x, **attributes)
    net.lines[-1] = net.lines[-1].replace("(", f"(%{name}_values, ", 1)
    net.output(f"%{len(net.lines) - 1}", name)


def in_two_orders(work, net):
    got, wanted, counts = beside_the_cpu(work, net, SEED=1)
    again = beside_the_cpu(work, net, SEED=2, is_compiled=True)[0]
    assert all(np.array_equal(got[name], again[name], equal_nan=True) for name in got)
    return got, wanted, counts


@pytest.mark.parametrize("length", [2048, 2049, 9000])
def test_sorts_merge_their_runs(work, length):
    net, random = Network(), np.random.default_rng(length)
    keys = random.integers(0, 500, (2, length)).astype(np.float32)  # with many ties
    keys[:, random.integers(0, length, 9)] = np.nan
    x = fed(net, "x", keys)
    both_results(net, "argsort", x, "up", axis=-1, stable=True)
    both_results(net, "topk", x, "few", k=30)
    whole = fed(net, "whole", random.integers(-9999, 9999, 2 * length))
    both_results(net, "topk", whole, "many", k=4001, largest=False)
    got, wanted, counts = in_two_orders(work, net)
    assert all(np.array_equal(got[name], wanted[name]) for name in wanted)
    launches = sorted(each["launches"] for name, each in counts["by_kernel"].items() if name.startswith("sort"))
    assert launches == {2048: [1, 1, 3], 2049: [3, 3, 4], 9000: [5, 5, 6]}[length]


@pytest.mark.parametrize(("length", "launches"), [(8192, 1), (8193, 3), (2048 * 258, 3)])
def test_a_long_scan_carries_from_run_to_run(work, length, launches):
    net, random = Network(), np.random.default_rng(length)
    net.output(net.op("cumsum", fed(net, "x", random.integers(-9, 9, (length, 1 + (length < 9000)))), axis=0))
    got, wanted, counts = in_two_orders(work, net)
    assert np.array_equal(got["out"], wanted["out"]) and counts["kernels"] == launches


def test_long_reductions_are_cut_into_parts(work):
    net, random = Network(), np.random.default_rng(0)
    x = fed(net, "x", random.standard_normal((3, 21001)).astype(np.float32))
    holed = fed(net, "holed", np.where(np.arange(20000) == 19999, np.nan, 1).astype(np.float32))
    net.output(net.op("mean", net.op("abs", x), axis=[0, 1]), "mean")
    net.output(net.op("argmax", x, axis=1), "place")
    net.output(net.op("max", holed, axis=[0]), "peak")
    net.output(net.op("sum", fed(net, "none", np.zeros(0, np.int64)), axis=[0]), "nothing")
    got, wanted, _ = in_two_orders(work, net)
    assert error_of(got.pop("mean"), wanted["mean"]) < 1e-6
    assert all(np.array_equal(got[name], wanted[name], equal_nan=True) for name in got)
    assert work.emit(net.text(), "kernels", "--target", "cuda:sm_90").count("the parts of a long reduction") == 5


def test_updates_that_collide_apply_in_order(work):
    """Floats of such different sizes add up otherwise in any other order."""
    net, random, count = Network(), np.random.default_rng(0), 2500
    updates = (random.standard_normal((count, 3)) * 10.0 ** random.integers(-4, 5, (count, 3))).astype(np.float32)
    base, rows = fed(net, "base", np.ones((40, 3), np.float32)), fed(net, "rows", updates)
    ids, each = fed(net, "ids", random.integers(0, 39, count)), fed(net, "each", random.integers(0, 39, (count, 3)))
    net.output(net.op("scatter_nd_add", base, net.op("unsqueeze", ids, axis=[1]), rows), "added")
    net.output(net.op("scatter", base, ids, rows, overwrite=True), "last")
    net.output(net.op("put_along_axis", base, each, rows, axis=0, reduce="add", include_self=True), "apart")
    net.output(net.op("bincount", ids, minlength=0), "counts")
    got, wanted, _ = in_two_orders(work, net)
    assert all(np.array_equal(got[name], wanted[name]) for name in wanted)
    source = work.emit(net.text(), "cuda", "--target", "cuda:sm_90")
    assert "for (i64 k = 0;" not in source.partition("KERNEL scatter")[2]
