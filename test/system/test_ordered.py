"""Sorts, searches, scans and scatters at the sizes where their CPU kernels change method, between guard pages."""

from functools import partial

import harness
import numpy as np
import pytest
from cases import batch
from cases.case import Tensor, f32, single, tensor
from cases.indexing import indices, put_along, rows_of, updated
from cases.reduction import cumulated, ranked
from modes import HOST_LEVELS, Mode, check_program

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1, 1 + 2.0**-40]


def odd(dtype, *shape, share=0.3):
    def draw(rng, extents):
        return np.where(rng.random(extents) < share, rng.choice(SPECIAL, extents), rng.normal(size=extents))

    return Tensor(dtype, shape, draw)


def patterned(pattern, *shape):
    return Tensor("f32", shape, lambda rng, extents: pattern(np.indices(extents)[-1]) + rng.random(extents))


def top(x, k, axis=-1, largest=True):
    reference = partial(ranked, axis=axis, descending=largest, count=k)
    return single("topk", reference, x, k=k, axis=axis, largest=largest, outputs=2, exact=True)


def sorts():
    yield top(odd("f32", "n", 9001, share=0.002), 40)
    yield top(patterned(lambda i: i, 2, 20_011), 70, largest=False)
    yield top(patterned(lambda i: 9 * (i % 16 == 3), 8200), 50)
    yield top(tensor("i16", 2, 8300, low=0, high=3), 9)
    yield top(odd("f32", "z", "w"), 2, largest=False)
    yield top(odd("f32", 3, 701), 690)
    yield top(odd("f32", 2, 2500), 2500, largest=False)
    yield top(odd("f64", 2, 1001), 500)
    yield top(tensor("i64", 2, 300), 7, largest=False)
    yield top(odd("f32", "n", 11, 3, 91), 3, axis=1)
    yield top(tensor("i8", 9, "w", low=-2, high=2), 8, axis=0, largest=False)
    yield top(odd("f32", "z", 13, 10), 10)
    k = tensor("i64", 1, low=0, high=3000)
    yield single("topk", lambda x, n: ranked(x, 0, True, n[0]), tensor("u8", 9000), k, outputs=2, exact=True)
    yield single("nonzero", np.argwhere, tensor("b", "z", 67))


def located(name, x, axis):
    def reference(array):
        return getattr(np, name)(np.where(np.isnan(array), np.inf if name == "argmin" else -np.inf, array), axis)

    return single(name, reference, x, axis=axis)


def searches():
    for length in (1, 1024, 70_001, "z"):
        row = Tensor("i32", (length,), lambda rng, extents: np.sort(rng.integers(0, 999, extents)))
        yield single("searchsorted", np.searchsorted, row, tensor("i32", 3, 19, low=-9, high=1100))
    yield located("argmax", odd("f32", 5, 2501, share=0.002), 1)
    yield located("argmin", odd("f32", "z", "w"), 1)
    yield located("argmax", odd("f32", "n", "k", "w", share=0.9), 1)
    yield located("argmin", odd("f32", 2, 7, 1027), 1)
    yield located("argmax", Tensor("f32", (2, 19), lambda rng, extents: rng.choice([np.nan, -np.inf], extents)), 1)


def scans():
    yield cumulated(f32("n", "z", 1031), 1)
    yield cumulated(tensor("i32", "h", 3, "w"), 0, exclusive=True, reverse=True)
    yield cumulated(odd("f32", "h", "w", share=0.05), 1)
    yield cumulated(f32(3, 1003, 1), 1)
    yield cumulated(f32(2, "w", 7), 1)


def scatters():
    def add(x, at, rows):
        return updated(x, rows_of(at), rows, np.add)

    yield single("scatter_nd_add", add, f32(3001, 37), indices(999, 1, size=3001), f32(999, 37))
    yield single("scatter_nd_add", add, f32(100_003), indices("z", 1), f32("z"))
    yield single("scatter_nd_add", add, f32("h", "z"), indices("k", 1), f32("k", "z"))
    attributes = {"axis": 1, "reduce": "add", "include_self": True}
    yield single(
        "put_along_axis", partial(put_along, **attributes), f32(9, "h"), indices(9, "k"), f32(9, "k"), **attributes
    )


@pytest.mark.parametrize("level", HOST_LEVELS[1:] or HOST_LEVELS)
def test_against_numpy(work, monkeypatch, level):
    monkeypatch.setattr(harness, "IRRUN", harness.BUILD / "test/faults/guarded_irrun")
    program, mode = batch([*sorts(), *searches(), *scans(), *scatters()]), Mode(("--cpu", level), ("--threads", "3"))
    model = mode.compile(work, program.text, program.weights)
    check_program(program, lambda feeds: mode.run(model, feeds))
