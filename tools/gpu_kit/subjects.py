"""What the kit checks: a program with feeds and right answers, from a case folder, a network or a family of ops."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import irrun
import numpy as np
from cases import Case, batch
from cases.case import difference
from kit import IRC, Kit
from models import PRECISIONS, Network

Arrays = dict[str, np.ndarray]
# Of an element's size plus its tensor's root mean square: in f32, and in tf32 and f16.
NETWORK_TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 5e-2
# A trained model magnifies rounding in a few elements, as at a mask's edge. Up to this, the report only remarks it.
MAGNIFIED_TOLERANCE = 0.25


def read_arrays(path: Path | None) -> Arrays:
    if not path:
        return {}
    with np.load(path) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> Path:
    np.savez(path, **arrays)  # type: ignore[arg-type]
    return path


def write_answers(path: Path, outputs: Arrays) -> Path:
    return write_arrays(path, {str(position): array for position, array in enumerate(outputs.values())})


def resized(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Repeated or cut along each axis."""
    return array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape)))] if array.ndim else array


@dataclass
class Run:
    feed: Path | None
    want: Path | None = None  # the outputs, named by position
    repeat: int = 1  # the answer is that of the last of so many runs
    refusal: Sequence[str] = ()  # in place of an answer, words that the error must hold


@dataclass
class Subject:
    name: str
    folder: Path  # for what the kit makes of it
    program: Path
    params: Path | None = None
    runs: list[Run] = field(default_factory=list)
    timed: list[Run] = field(default_factory=list)
    precisions: Sequence[str] = ("f32",)
    tolerance: float | None = None  # in f32; by default, that of each dtype
    rounded_tolerance: float = ROUNDED_TOLERANCE
    flags: Sequence[str] = ()
    refusal: Sequence[str] = ()  # words that irc's error must hold
    feed_back: dict[str, str] = field(default_factory=dict)
    cases: dict[str, tuple[str, bool]] = field(default_factory=dict)  # by output: its case, and whether that is exact

    def binary(self, precision: str = "cpu") -> Path:
        return self.folder / f"{precision}.bin"

    def irc(self, kit: Kit, *flags: object) -> str:
        params = ["--params", self.params] if self.params else []
        return kit.output_of(IRC, *params, f"--products={kit.products}", *self.flags, *flags, "--", self.program)

    def as_text(self, text: str) -> Subject:
        """The same as `--emit ir` printed it, where every value has a name that --fetch takes."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "model.ir").write_text(text, encoding="utf-8")
        return replace(self, folder=folder, program=folder / "model.ir")

    def compile(self, kit: Kit, *flags: object) -> Path:
        """Into a new file."""
        binary = Path(tempfile.mkdtemp(dir=self.folder), "model.bin")
        self.irc(kit, "-o", binary, *flags)
        return binary

    def context(self, binary: Path, device: str = "cuda", tune: bool = False) -> irrun.Context:
        model = irrun.load(binary, device=device, tune=tune)
        context = model.context()
        for output, fed in self.feed_back.items():
            if any(info.name == output for info in model.outputs):
                context.feed_back(output, fed)
        return context

    def has_state(self) -> bool:
        """Of one that is timed, and so has been compiled for the CPU."""
        return irrun.load(self.binary()).has_state

    def mismatches(self, outputs: Arrays, answers: Arrays, precision: str, slack: float = 1) -> dict[str, str]:
        """By output, how it is wrong. `slack` multiplies the tolerance."""
        if len(outputs) != len(answers):
            return {"": f"there are {len(outputs)} outputs, not {len(answers)}"}
        tolerance = self.tolerance if precision == "f32" else max(self.tolerance or 0, self.rounded_tolerance)
        found = {}
        for (name, got), wanted in zip(outputs.items(), answers.values()):
            case, is_exact = self.cases.get(name, ("", False))
            if problem := difference(got, wanted, is_exact, tolerance and tolerance * slack):
                found[name] = f"{name} {problem}" + f"; it is of {case}" * bool(case)
        return found

    def answered_by_cpu(self, feeds: Arrays, label: str) -> Run:
        outputs = self.context(self.binary(), "cpu").run(feeds)
        feed = write_arrays(self.folder / f"{label}-feed.npz", feeds)
        return Run(feed, write_answers(self.folder / f"{label}-want.npz", outputs))


def read_answers(run: Run) -> Arrays:
    return dict(sorted(read_arrays(run.want).items(), key=lambda item: int(item[0])))


def written(kit: Kit, name: str, text: str, weights: Arrays) -> Subject:
    folder = Path(tempfile.mkdtemp(dir=kit.scratch))
    (folder / "model.ir").write_text(text, encoding="utf-8")
    return Subject(name, folder, folder / "model.ir", write_arrays(folder / "model.npz", weights))


def from_cases(kit: Kit, name: str, cases: Sequence[Case], is_large: bool = False) -> Subject:
    """One program of them all, with answers from NumPy."""
    program = batch(cases)
    subject = written(kit, name, program.text, program.weights)
    subject.cases = {output: (case.name, case.exact) for output, case in program.cases.items()}
    subject.flags = ["-O0"] * is_large
    for number, (feeds, answers) in enumerate(program.rounds[:1] if is_large else program.rounds):
        feed = write_arrays(subject.folder / f"feed{number}.npz", feeds)
        subject.runs.append(Run(feed, write_answers(subject.folder / f"want{number}.npz", answers)))
    return subject


def from_network(kit: Kit, name: str, network: Network, precisions: Sequence[str]) -> Subject:
    """With the answer from the CPU."""
    subject = written(kit, name, network.text(), network.weights)
    subject.precisions, subject.tolerance, subject.feed_back = precisions, NETWORK_TOLERANCE, network.feed_back
    subject.irc(kit, "--target", "cpu", "-o", subject.binary())
    subject.runs = subject.timed = [subject.answered_by_cpu(network.feeds, "own")]
    return subject


def from_folder(kit: Kit, name: str, source: Path) -> Subject:
    """docs/gpu-kit.md describes its case.json. At the shapes that are timed, the answers are the CPU's."""
    case = json.loads((source / "case.json").read_bytes())

    def file(entries: Mapping[str, str], key: str) -> Path | None:
        return source / entries[key] if key in entries else None

    runs = [
        Run(file(r, "feed"), file(r, "want"), r.get("repeat", 1), r.get("refuse", ())) for r in case.get("runs", ())
    ]
    subject = Subject(name, Path(tempfile.mkdtemp(dir=kit.scratch)), source / case["programs"][0], file(case, "params"))
    beside = (subject.program.with_suffix(suffix) for suffix in (".pdiparams", ".npz"))
    subject.params = subject.params or next(filter(Path.is_file, beside), None)
    subject.runs, subject.tolerance, subject.refusal = runs, case.get("tol", 1e-4), case.get("refuse", ())
    subject.precisions, subject.timed = PRECISIONS, [run for run in runs if run.want][:1]
    subject.rounded_tolerance = MAGNIFIED_TOLERANCE
    if not subject.timed:
        return subject
    subject.irc(kit, "--target", "cpu", "-o", subject.binary())
    if case.get("bench") and not kit.is_quick:
        own = read_arrays(subject.timed[0].feed)
        feeds = [own | {name: resized(own[name], shape) for name, shape in each.items()} for each in case["bench"]]
        subject.timed = [subject.answered_by_cpu(each, f"timed{number}") for number, each in enumerate(feeds)]
        subject.runs = runs + subject.timed
    return subject
