"""Question 4: what does a stream of new widths cost, and do two threads with a context each work?"""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import irrun
from answers import WAYS
from kit import Kit
from processes import Pool
from report import Failure, Skipped
from subjects import Arrays, Subject, read_answers, read_arrays, resized
from timing import milliseconds

WIDTHS, QUICK_WIDTHS = range(32, 32 + 8 * 200, 8), (32, 64, 40)
CHECKED_WIDTHS = 3
MOST_SECONDS, THREAD_SECONDS = 8, 0.5
RUNS_IN_A_LIFE = 4  # of a context that is destroyed beside another's captures


def open_axes(subject: Subject) -> dict[str, int]:
    """Of each input that has one, the last open axis after the batch."""
    inputs = irrun.load(subject.binary()).inputs
    found = {info.name: [i for i, extent in enumerate(info.shape) if i and isinstance(extent, str)] for info in inputs}
    return {name: axes[-1] for name, axes in found.items() if axes}


def require_right(subject: Subject, outputs: Arrays, answers: Arrays, precision: str, where: str) -> None:
    if wrong := subject.mismatches(outputs, answers, precision):
        raise Failure(f"{where}: {next(iter(wrong.values()))}")


def stream_widths(subject: Subject, precision: str, is_quick: bool) -> str:
    """In a worker. Widths that the model refuses are passed over."""
    own, axes = read_arrays(subject.timed[0].feed), open_axes(subject)
    context, on_cpu = subject.context(subject.binary(precision)), subject.context(subject.binary(), "cpu")
    subject.context(subject.binary(precision)).run(own)  # so that the libraries are loaded
    first = milliseconds(lambda: context.run(own))
    times: list[list[float]] = []
    end = time.monotonic() + MOST_SECONDS
    for width in QUICK_WIDTHS if is_quick else random.Random(0).sample(WIDTHS, len(WIDTHS)):
        shapes = {name: (*own[name].shape[:axis], width, *own[name].shape[axis + 1 :]) for name, axis in axes.items()}
        feeds = own | {name: resized(own[name], shape) for name, shape in shapes.items()}
        try:
            times.append([milliseconds(partial(context.run, feeds)) for _ in WAYS])
        except irrun.BadInputError:
            continue
        if len(times) <= CHECKED_WIDTHS and not subject.has_state():
            require_right(subject, context.run(feeds), on_cpu.run(feeds), precision, f"at width {width}")
        if time.monotonic() > end and not is_quick:
            break
    if not times:
        raise Skipped("it takes none of the widths")
    new, captured, replayed = (sorted(column) for column in zip(*times))
    p95, middle = new[len(new) * 95 // 100], statistics.median
    return (
        f"over {len(times)} widths, a new one takes {middle(new):.2f} ms (p95 {p95:.2f}, at most {new[-1]:.2f}), "
        f"its second run {middle(captured):.2f} and its third {middle(replayed):.2f}; "
        f"a context's first run takes {first:.0f} ms; it ends with {context.memory_used / 1e6:.0f} MB"
    )


def share_a_model(subject: Subject, precision: str, is_quick: bool) -> str:
    """In a worker."""
    run, model = subject.timed[0], irrun.load(subject.binary(precision), device="cuda")
    if model.has_state:
        raise Skipped("it keeps state")
    feeds, answers = read_arrays(run.feed), read_answers(run)
    seconds = 0 if is_quick else THREAD_SECONDS

    def live(lives: int) -> None:
        """cudnnDestroy waits for the whole GPU, which spoils any capture of the other thread's."""
        for _ in range(lives):
            context = model.context()
            for outputs in [context.run(feeds) for _ in range(RUNS_IN_A_LIFE)]:
                require_right(subject, outputs, answers, precision, "while contexts come and go")

    def rate(context: irrun.Context) -> float:
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() < start + seconds:
            outputs, count = context.run(feeds), count + 1
        taken = time.perf_counter() - start
        require_right(subject, outputs, answers, precision, "beside another thread")
        return count / taken

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(live, [1 if is_quick else 10] * 2))
        contexts = [model.context(), model.context()]
        for context in contexts * (1 if is_quick else len(WAYS)):
            context.run(feeds)
        alone, together = rate(contexts[0]), sum(threads.map(rate, contexts))
    return f"the answers are right; one thread makes {alone:.1f} runs a second, and two {together:.1f}"


def serve_all(kit: Kit, pool: Pool, subjects: Sequence[Subject], until: float) -> None:
    """Every subject in its first precision, and then the widths in f32."""
    ready = [(each, each.precisions[0]) for each in subjects]
    work = [(each, precision, task) for each, precision in ready for task in (stream_widths, share_a_model)]
    work += [(each, "f32", stream_widths) for each, precision in ready if precision != "f32" and not kit.is_quick]
    for subject, precision, task in work:
        if not subject.feed_back and (task is share_a_model or open_axes(subject)):
            title = f"{subject.name} {precision}, {'two threads' if task is share_a_model else 'new widths'}"
            kit.report.attempt(title, partial(pool.call, task, subject, precision, kit.is_quick), until)
