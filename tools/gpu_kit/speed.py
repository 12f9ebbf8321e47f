"""Question 2: how fast is it, beside PyTorch with CUDA graphs?"""

from __future__ import annotations

import importlib.util
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import irrun
import numpy as np
import twin
from device_array import DeviceArray
from kit import Kit
from models import PRECISIONS
from processes import Pool
from program import Program
from report import Failure, Skipped
from subjects import Run, Subject, read_answers, read_arrays, write_arrays
from timing import median_milliseconds

PLACES = ("in NumPy", "on the GPU")  # where a run's inputs and outputs lie
TERMS = """\
Each time is the median of warm runs, called from Python, with inputs and outputs in NumPy and then on the GPU. Both
sides take and give the same row-major tensors, replay CUDA graphs, and sum in f32. Both allow TF32 only in tf32, and
time cuDNN's plans only where the row says "tuned". PyTorch has its batch norms folded, its attention fused, and the
faster of its two layouts. On the GPU, irc's time includes taking the tensors by DLPack, and PyTorch's is a bare replay.
A ratio above 1 is in irc's favour."""


def time_irc(subject: Subject, run: Run, precision: str, tune: bool, is_quick: bool) -> tuple[list[float], str]:
    """In a worker. Gives a time for each of the places, and how an answer is wrong if one is."""
    context, feeds = subject.context(subject.binary(precision), tune=tune), read_arrays(run.feed)
    outputs = [context.run(feeds) for _ in range(run.repeat)][-1]
    feeds = {name: feed for name, feed in feeds.items() if name not in subject.feed_back.values()}
    times = [median_milliseconds(lambda: context.run(feeds), is_quick)]
    there = {name: DeviceArray(feed) for name, feed in feeds.items()}
    out = {name: DeviceArray(np.zeros_like(output)) for name, output in outputs.items()}
    times.append(median_milliseconds(lambda: context.run(there, out=out), is_quick))
    checked = [outputs] if subject.has_state() else [outputs, {name: array.read() for name, array in out.items()}]
    answers = read_answers(run)
    wrong = [problem for each in checked for problem in subject.mismatches(each, answers, precision).values()]
    return times, wrong[0] if wrong else ""


@dataclass
class Race:
    """One subject at one shape."""

    subject: Subject
    run: Run
    shapes: str
    program: Program | None = None  # with its shapes pinned
    constants: Path | None = None
    obstacle: str = ""  # to running it in PyTorch


def prepare(kit: Kit, subject: Subject, run: Run, has_pytorch: bool) -> Race:
    """irc's CPU works out all that does not vary with the inputs, so the twin reads no weights and no shapes."""
    feeds = read_arrays(run.feed)
    shapes = {name: "x".join(map(str, feed.shape)) for name, feed in feeds.items() if feed.ndim}
    race = Race(subject, run, ", ".join(shapes.values()), obstacle="" if has_pytorch else "this Python lacks it")
    try:
        if has_pytorch:
            pins = [f"--shape={name}={shape}" for name, shape in shapes.items()]
            text = subject.irc(kit, "--target", "cpu", *pins, "--emit", "ir")
            race.program, printed = Program(text), subject.as_text(text)
            fetches = [f"--fetch={value}" for value in twin.constants_of(race.program)]
            model = irrun.load(printed.compile(kit, "--target", "cpu", "-O0", *fetches), device="cpu")
            constants = model.context().run({info.name: feeds[info.name] for info in model.inputs}) if fetches else {}
            race.constants = write_arrays(printed.folder / "constants.npz", constants)
    except Exception as obstacle:
        race.obstacle = str(obstacle)
    return race


class Speed:
    def __init__(self, kit: Kit, pool: Pool) -> None:
        self.kit, self.pool = kit, pool
        # PyTorch keeps the plan that it first chose for a shape, so the tuned runs have a process of their own.
        has_pytorch = importlib.util.find_spec("torch") is not None
        self.peers = {tune: kit.pytorch_worker() for tune in (False, True) if has_pytorch}
        self.ratios: dict[tuple[str, bool], list[list[float]]] = defaultdict(list)
        self.layouts: dict[tuple[Path | None, str], list[str]] = {}  # PyTorch's faster one, by feed and precision

    def time_pytorch(self, race: Race, precision: str, tune: bool) -> tuple[list[float], str]:
        """Gives its times and its layout."""
        assert race.program
        kit, key = self.kit, (race.run.feed, precision)
        layouts = self.layouts.get(key, list(twin.LAYOUTS))
        terms = twin.Terms("cpu" if kit.device.is_stand_in else "cuda", precision, tune, kit.is_quick)
        layout, times = self.peers[tune].call(
            twin.race, race.subject, race.run, race.program, race.constants, terms, layouts
        )
        self.layouts[key] = [layout]
        return times, layout

    def row(self, race: Race, precision: str, tune: bool) -> str:
        ours, wrong = self.pool.call(time_irc, race.subject, race.run, precision, tune, self.kit.is_quick)
        parts = [f"{place} {time:.3f} ms" for place, time in zip(PLACES, ours)]
        if wrong:
            raise Failure(f"{'; '.join(parts)}; but {wrong}")
        try:
            if race.obstacle:
                raise Skipped(race.obstacle)
            theirs, layout = self.time_pytorch(race, precision, tune)
        except (Failure, Skipped) as obstacle:
            return "; ".join([*parts, f"PyTorch is not timed: {obstacle}"])
        if self.kit.device.is_stand_in:
            return "; ".join([*parts, "PyTorch gives the same answer on the CPU, and is not timed"])
        self.ratios[precision, tune].append(ratios := [peer / own for own, peer in zip(ours, theirs)])
        parts = [f"{part}, PyTorch {peer:.3f}, {ratio:.2f}x" for part, peer, ratio in zip(parts, theirs, ratios)]
        return "; ".join([*parts, layout])

    def race_all(self, subjects: Sequence[Subject], until: float) -> None:
        """All the untuned rows come first."""
        kit, report = self.kit, self.kit.report
        report.say(TERMS)
        timed = [(subject, run) for subject in subjects for run in subject.timed]
        races = kit.in_parallel(lambda each: prepare(kit, each[0], each[1], bool(self.peers)), timed)
        rows = [
            (race, precision, tune)
            for tune in (False, True)
            for precision in (PRECISIONS[:1] if tune and kit.is_quick else PRECISIONS)
            for race in (races[:1] if tune and kit.is_quick else races)
            if race.subject.binary(precision).exists()
        ]
        for number, (race, precision, tune) in enumerate(rows):
            if report.left(until) <= 0:
                report.leave_out(len(rows) - number)
                break
            title = f"{race.subject.name} {precision}{' tuned' * tune}, {race.shapes}"
            report.attempt(title, partial(self.row, race, precision, tune))
        for (precision, tune), ratios in self.ratios.items():
            means = (f"{place} {statistics.geometric_mean(each):.2f}x" for place, each in zip(PLACES, zip(*ratios)))
            report.say(f"mean    {precision}{' tuned' * tune}, of {len(ratios)} rows: {'; '.join(means)}")
        for peer in self.peers.values():
            peer.stop()
