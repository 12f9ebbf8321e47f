"""The one way in which irc and PyTorch are timed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

WARM_RUNS, FEWEST_RUNS, SECONDS = 3, 10, 0.15


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def median_milliseconds(work: Callable[[], object], is_quick: bool) -> float:
    """`work` returns once the GPU is done."""
    if is_quick:
        return milliseconds(work)
    for _ in range(WARM_RUNS):
        work()
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < FEWEST_RUNS or time.perf_counter() < end:
        times.append(milliseconds(work))
    return statistics.median(times)
