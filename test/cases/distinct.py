"""Ops that follow from sorting: searches, modes, medians and distinct elements."""

from functools import partial

import numpy as np

from .case import Tensor, given, single, tensor

exact = partial(single, exact=True)


def few(dtype, *shape, kinds=4):
    """Whole numbers, so that many are equal."""
    return Tensor(dtype, shape, lambda rng, extents: rng.integers(0, kinds, extents))


def ascending(dtype, *shape, kinds=20):
    return Tensor(dtype, shape, lambda rng, extents: np.sort(rng.integers(0, kinds, extents)))


def searched(rows, values, right=False):
    before = rows[..., None, :] <= values[..., None] if right else rows[..., None, :] < values[..., None]
    return before.sum(-1).reshape(values.shape)


def searches():
    for right in (False, True):
        reference = partial(searched, right=right)
        yield exact("searchsorted", reference, ascending("f32", "n", "z"), few("f32", "n", "k", kinds=22), right=right)
        yield exact(
            "searchsorted", reference, ascending("i64", 1100, kinds=500), few("i32", 9, 2, kinds=510), right=right
        )
    yield exact("searchsorted", searched, ascending("i32", 70_000, kinds=10**6), few("i32", 5, kinds=10**6))
    yield exact(
        "searchsorted", searched, ascending("i32", "k"), tensor("f16", low=0, high=20), out_int32=True, results=("i32",)
    )
    yield exact("searchsorted", np.searchsorted, given("f32", [1, 2]), given("f32", [np.nan, np.inf, -np.inf]))


def mode(x, axis, keepdim=False):
    def last_of_commonest(row):
        values, counts = np.unique(row, return_counts=True)
        return np.flatnonzero(row == values[counts.argmax()])[-1:]

    places = np.apply_along_axis(last_of_commonest, axis, x)
    return tuple(part if keepdim else part.squeeze(axis) for part in (np.take_along_axis(x, places, axis), places))


def modes():
    for dtype in ("i64", "bf16"):
        yield exact("mode", partial(mode, axis=1), few(dtype, "n", "k", 2), outputs=2, axis=1)
    yield exact("mode", partial(mode, axis=-1, keepdim=True), few("f64", 3, "w"), outputs=2, keepdim=True)
    yield exact("mode", lambda x: (x, 0), few("f32"), outputs=2)


def medians():
    def lower_median(x):
        places = x.argsort(1)[:, [(x.shape[1] - 1) // 2]]
        return np.take_along_axis(x, places, 1), places

    yield single("median", partial(np.median, axis=(0, 2)), tensor("f32", "h", "n", 3), axis=[0, -1], keepdim=False)
    yield exact("median", lower_median, tensor("i64", 2, "w"), outputs=2, axis=[1], mode="min")
    yield exact("median", lambda x: (x, np.int64([0, 0])), tensor("f16"), outputs=2, axis=[])
    holed = given("f32", [[4, np.nan, 3, 1, 7], [np.nan] * 5, [2, 9, 1, 5, 6]])
    yield exact("median", partial(np.median, axis=1), holed, axis=[1], keepdim=False)
    yield exact("nanmedian", lambda x: np.array([3.5, np.nan, 5]), holed, axis=[1], keepdim=False)


def unique(x, axis=None):
    values, *rest = np.unique(x, True, True, True, axis)
    return values, *(part.ravel().astype(np.int64) for part in rest)


def in_first_order(x):
    values = list(dict.fromkeys(x))
    parts = [list(x).index(v) for v in values], [values.index(v) for v in x], [(x == v).sum() for v in values]
    return np.array(values, x.dtype), *(np.array(part, np.int64) for part in parts)


def consecutive(x, axis=None):
    rows = x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    is_start = np.r_[np.ones(min(len(rows), 1), bool), (rows[1:] != rows[:-1]).any(1)]
    starts = np.flatnonzero(is_start)
    return x.take(starts, axis), is_start.cumsum() - 1, np.diff(np.r_[starts, len(rows)])


def uniques():
    runs = {"return_inverse": True, "return_counts": True}
    everything = {"return_index": True, "outputs": 4, **runs}
    for dtype in ("u8", "bf16"):
        yield exact("unique", unique, few(dtype, "z", 2, kinds=9), **everything)
    yield exact("unique", unique, few("i64"), dtype="int32", results=("i64", "i32", "i32", "i32"), **everything)
    yield exact("unique", partial(unique, axis=1), few("f32", "n", "w", 2, kinds=2), axis=[-2], **everything)
    yield exact("unique", partial(unique, axis=0), few("i32", "k", 1), axis=[0], **everything)
    yield exact("unique", lambda x: np.array([0, 1, np.nan, np.nan]), given("f32", [np.nan, 1, 0, np.nan, 1]))
    yield exact("unique", in_first_order, few("i32", "z", kinds=6), is_sorted=False, **everything)
    yield exact("unique_consecutive", consecutive, few("i64", "z", 3, kinds=2), outputs=3, **runs)
    yield exact(
        "unique_consecutive", partial(consecutive, axis=1), few("f32", 2, "w", kinds=2), outputs=3, axis=[1], **runs
    )


def all_cases():
    for cases in (searches, modes, medians, uniques):
        yield from cases()


FAMILIES = {"distinct": all_cases}
