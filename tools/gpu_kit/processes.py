"""Commands and workers. The GPU is used from other processes, since a fault there ends a process's use of it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import Any, TypeVar

from report import Failure, OutOfTime, Report, Skipped

T = TypeVar("T")


@dataclass
class Limits:
    """How long one command or call may take: until a share of the kit's time is spent, or until it counts as hung."""

    report: Report
    hung_after: float
    share: float = 1

    def seconds(self) -> float:
        if (left := self.report.left(self.share)) <= 0:
            raise OutOfTime
        return min(left, self.hung_after)

    def expired(self) -> Exception:
        return OutOfTime() if self.report.left(self.share) <= 0 else Failure(f"no answer in {self.hung_after:.0f} s")


def execute(limits: Limits, *command: object, environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    words, seconds = [str(word) for word in command], limits.seconds()
    # In a group of its own, so that a tool's child ends with it.
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace", start_new_session=True
    ) as process:
        try:
            printed, complaints = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise limits.expired() from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(words, process.returncode, printed, complaints)


class Worker:
    """A Python process that calls functions for this one. It starts at once, and again after any failure.

    `first` is a statement for it to run while the kit is busy with other things.
    """

    def __init__(self, limits: Limits, environment: dict[str, str], first: str) -> None:
        self.limits, self.environment, self.first = limits, environment, first
        self.process: subprocess.Popen[bytes] | None = None
        self.start()

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        self.printed = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno()), self.first],
                env=self.environment,
                stdout=self.printed,
                stderr=self.printed,
                pass_fds=[theirs.fileno()],
            )
        self.connection = Connection(ours.detach())

    def stop(self) -> str:
        """Gives the end of what it printed."""
        if not self.process:
            return ""
        self.process.kill()
        status, self.process = self.process.wait(), None
        self.connection.close()
        with self.printed:
            self.printed.seek(0)
            lines = self.printed.read().decode(errors="replace").splitlines()[-10:]
        return "".join(f"\n{line}" for line in lines + [f"status {status}"] * (status != -signal.SIGKILL))

    def call(self, function: Callable[..., T], *arguments: object, limits: Limits | None = None) -> T:
        limits = limits or self.limits
        seconds = limits.seconds()
        if not self.process:
            self.start()
        try:
            self.connection.send((function, arguments))
            if not self.connection.poll(seconds):
                self.stop()
                raise limits.expired()
            has_returned, value = self.connection.recv()
        except (EOFError, OSError):
            raise Failure(f"the process died{self.stop()}") from None
        if not has_returned:
            raise value if isinstance(value, (Failure, Skipped)) else Failure(f"{value}{self.stop()}")
        result: T = value
        return result


class Pool:
    """Workers that threads take turns with."""

    def __init__(self, workers: list[Worker]) -> None:
        self.workers = workers
        self.idle: LifoQueue[Worker] = LifoQueue()
        for worker in workers:
            self.idle.put(worker)

    def call(self, function: Callable[..., T], *arguments: object, limits: Limits | None = None) -> T:
        worker = self.idle.get()
        try:
            return worker.call(function, *arguments, limits=limits)
        finally:
            self.idle.put(worker)

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()


def serve(connection: Connection) -> None:
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            reply: tuple[bool, Any]
            try:
                reply = True, function(*arguments)
            except (Failure, Skipped) as outcome:
                reply = False, outcome
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                reply = False, f"{type(error).__name__}: {error} ({os.path.basename(place.filename)}:{place.lineno})"
            connection.send(reply)


if __name__ == "__main__":
    exec(sys.argv[2], {})
    serve(Connection(int(sys.argv[1])))
