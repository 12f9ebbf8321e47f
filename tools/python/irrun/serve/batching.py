"""Which models and requests may be joined along axis 0, and how."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Sequence

import numpy as np

from ..model import Model
from .tensors import Arrays

_ROWS = "#"


def why_not_batchable(model: Model) -> str | None:
    """Every tensor must have the batch on axis 0, and no other extent may depend on what else is in the batch."""
    symbols = {extent: "1" for info in model.inputs for extent in info.shape if isinstance(extent, str)}
    symbols |= {info.shape[0]: _ROWS for info in model.inputs if info.shape and isinstance(info.shape[0], str)}
    if not symbols:
        return "no input has an open extent"
    any_symbol = re.compile("|".join(map(re.escape, sorted(symbols, key=len, reverse=True))))

    def simplified(extent: int | str) -> str:
        """With all inputs given as many rows, which `rows_of` sees to."""
        text, changes = any_symbol.sub(lambda match: symbols[match[0]], str(extent)), 1
        while changes:
            text, changes = re.subn(rf"(broadcast|min|max)\({_ROWS},{_ROWS}\)", _ROWS, text)
        return text

    for name, _, shape in (*model.inputs, *model.outputs):
        described = f"'{name}' has the shape [{', '.join(map(str, shape))}]"
        if not shape or simplified(shape[0]) != _ROWS:
            return f"{described}, whose axis 0 is not the batch"
        # s0, s1 and so on are extents that the run finds in the data.
        if any(re.search(rf"{_ROWS}|\bs\d", simplified(extent)) for extent in shape[1:]):
            return f"{described}, whose other axes may depend on the batch"
    return None


def rows_of(feeds: Arrays) -> int:
    """0 for a request that must run alone: it is empty, or one input is broadcast over the rows of another."""
    counts = {len(array) if array.ndim and array.size else 0 for array in feeds.values()}
    return counts.pop() if len(counts) == 1 else 0


def kind_of(feeds: Arrays, fetch: Sequence[str]) -> Hashable:
    """Only requests of one kind are joined."""
    return frozenset((name, array.shape[1:]) for name, array in feeds.items()), frozenset(fetch)


def join(requests: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([feeds[name] for feeds in requests]) for name in requests[0]}


def split(outputs: Arrays, rows: Sequence[int]) -> list[Arrays]:
    ends = itertools.accumulate(rows)
    return [{name: array[end - count : end] for name, array in outputs.items()} for count, end in zip(rows, ends)]


def agree(given: Arrays, wanted: Arrays, tolerance: float = 0) -> bool:
    def is_near(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        peak = float(np.abs(b[np.isfinite(b)]).max(initial=0))
        return np.allclose(a, b, rtol=0, atol=tolerance * peak, equal_nan=True)

    return all(is_near(given[name], wanted[name]) for name in wanted)
