"""The report, which is written a line at a time, and the clock that the kit runs against."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import TextIO

MOST_LINES = 30  # of one failure


class Failure(Exception):
    """A command failed, or an answer is wrong."""


class Skipped(Exception):
    """The work cannot be done here, through no fault of irc's."""


class OutOfTime(Skipped):
    def __str__(self) -> str:
        return "the time ran out"


class Report:
    def __init__(self, file: TextIO, seconds: float) -> None:
        self.file, self.seconds, self.start = file, seconds, time.monotonic()
        self.counts: Counter[str] = Counter()
        self.lock = threading.RLock()

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def left(self, share: float = 1) -> float:
        """The seconds until that part of the whole time is spent."""
        return self.seconds * share - self.elapsed() if math.isfinite(self.seconds) else math.inf

    def say(self, text: str) -> None:
        with self.lock:
            for stream in (sys.stdout, self.file):
                print(text, file=stream, flush=True)

    def heading(self, title: str) -> None:
        self.say(f"\n{title} (at {self.elapsed():.0f} s)")

    def leave_out(self, count: int) -> None:
        """For pieces of work too many to name."""
        self.counts["skipped"] += count
        if count:
            self.say(f"skipped {count} more: {OutOfTime()}")

    def attempt(self, title: str, work: Callable[[], str], until: float = 1) -> str:
        """Reports one piece of work with the text that it returns, and gives the outcome.

        It is not begun once the share `until` of the time is spent. Even a fault of the kit's own ends only this piece.
        """
        try:
            if self.left(until) <= 0:
                raise OutOfTime
            outcome, note = "passed", work()
        except Skipped as reason:
            outcome, note = "skipped", str(reason)
        except Exception as failure:
            outcome, note = "FAILED", str(failure) if isinstance(failure, Failure) else repr(failure)
        with self.lock:
            self.counts[outcome] += 1
            self.say(f"{outcome:8}{title}: " + "\n        ".join(note.splitlines()[:MOST_LINES]))
        return outcome
