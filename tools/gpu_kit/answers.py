"""Question 1: are the answers right?"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import irrun
import numpy as np
from cases.case import widen
from kit import Kit
from narrowing import narrow
from processes import Pool
from reading import reading_of
from report import Failure
from subjects import ROUNDED_TOLERANCE, Arrays, Run, Subject, read_answers, read_arrays

WAYS = ("queued", "captured", "replayed")  # what becomes of the first three runs at one shape


class WrongAnswer(Failure):
    """Its arguments are the message, the run and the first output that is wrong."""

    def __str__(self) -> str:
        return str(self.args[0])


def require_refusal(message: str, words: Sequence[str]) -> None:
    """A word written a|b is met by either."""
    if missing := [word for word in words if not any(each.lower() in message.lower() for each in word.split("|"))]:
        raise Failure(f"an error with {missing} is wanted, and the outcome is: {message}")


def largest_error(outputs: Arrays, answers: Arrays) -> float:
    errors = [0.0]
    for got, wanted in zip(map(widen, outputs.values()), map(widen, answers.values())):
        finite = np.isfinite(wanted)
        if wanted.dtype.kind == "f" and wanted[finite].any():
            size = np.abs(wanted[finite]) + np.sqrt(np.mean(wanted[finite] ** 2))
            errors.append(float(np.max(np.abs(got[finite] - wanted[finite]) / size)))
    return max(errors)


def check_run(subject: Subject, context: irrun.Context, run: Run, answers: Arrays, precision: str) -> Arrays:
    """Gives the last outputs."""
    feeds = read_arrays(run.feed)
    for way in WAYS:
        context.reset()
        try:
            outputs = [context.run(feeds) for _ in range(run.repeat)][-1]
        except irrun.BadInputError as error:
            if not run.refusal:
                raise
            require_refusal(str(error), run.refusal)
            return {}
        require_refusal("none", run.refusal)
        if run.want and (wrong := subject.mismatches(outputs, answers, precision)):
            where = f"{run.feed.name if run.feed else 'no feed'}, {way}"
            raise WrongAnswer("\n".join(f"{where}: {problem}" for problem in wrong.values()), run, next(iter(wrong)))
    return outputs


def check(subject: Subject, precision: str) -> str:
    """In a worker. One context takes all the runs, so that it meets each shape after another."""
    context, notes, error = subject.context(subject.binary(precision)), [], 0.0
    for run in subject.runs:
        answers = read_answers(run)
        outputs = check_run(subject, context, run, answers, precision)
        error = max(error, largest_error(outputs, answers))
        if run is subject.runs[0] and answers:
            ours, right = (reading_of(next(iter(each.values())), subject.program.parent) for each in (outputs, answers))
            notes += [ours if ours == right else f"{ours}, where the right answer {right}"] * bool(ours)
    if subject.cases:
        return f"{len({name.partition('_')[0] for name in subject.cases})} cases"
    remark = f", which is over the {ROUNDED_TOLERANCE} that irc --check allows" * (error > ROUNDED_TOLERANCE)
    return "; ".join([*notes, f"the largest error is {error:.2g}{remark}"])


@dataclass
class Entry:
    """A subject that is made when it is first needed, by whichever thread comes first."""

    name: str
    make: Callable[[], Subject]
    precisions: Sequence[str] = ("f32",)
    lock: threading.Lock = field(default_factory=threading.Lock)
    subject: Subject | None = None

    def made(self) -> Subject:
        with self.lock:
            self.subject = self.subject or self.make()
            return self.subject


class Answers:
    def __init__(self, kit: Kit, pool: Pool) -> None:
        self.kit, self.pool = kit, pool
        self.waiting: list[tuple[Entry, str]] = []  # for want of time
        self.outcomes: dict[tuple[str, str], str] = {}  # by name and precision
        self.wrong: dict[str, tuple[Subject, str, Run, str]] = {}  # those that are still to be narrowed

    def examine(self, subject: Subject, precision: str) -> str:
        binary = subject.binary(precision)
        try:
            subject.irc(self.kit, "--target", self.kit.device.target, "--precision", precision, "-o", binary)
        except Failure as failure:
            if not subject.refusal:
                raise
            require_refusal(str(failure), subject.refusal)
            return "it is refused, as it should be"
        require_refusal("none", subject.refusal)
        try:
            return self.pool.call(check, subject, precision)
        except Failure as failure:
            # A kernel that faults leaves no outputs, so any of them may lead to it.
            run, output = failure.args[1:] if isinstance(failure, WrongAnswer) else (subject.runs[0], "")
            if subject.name not in self.wrong or precision == "f32":
                self.wrong[subject.name] = subject, precision, run, output
            raise

    def check_all(self, work: Sequence[tuple[Entry, str]], until: float, always: int = 0) -> None:
        """What is not begun by then waits, but for the first so many."""

        def attempt(number: int) -> None:
            entry, precision = work[number]
            if number >= always and until < 1 and self.kit.report.left(until) <= 0:
                self.waiting.append(work[number])
                return
            title = f"{entry.name} {precision}" if len(entry.precisions) > 1 else entry.name
            outcome = self.kit.report.attempt(title, lambda: self.examine(entry.made(), precision))
            self.outcomes[entry.name, precision] = outcome

        self.kit.in_parallel(attempt, range(len(work)))

    def narrow_wrong(self, until: float) -> None:
        for name in list(self.wrong):
            if until < 1 and self.kit.report.left(until) <= 0:
                return
            subject, precision, run, output = self.wrong.pop(name)
            try:
                finding = narrow(self.kit, self.pool, subject, precision, run, output, until)
            except Exception as obstacle:
                finding = f"it is not narrowed: {obstacle}"
            self.kit.report.say(f"why     {name} {precision}: " + finding.replace("\n", "\n        "))
