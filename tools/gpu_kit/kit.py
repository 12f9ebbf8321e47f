"""What the kit's questions share: the machine, the report, the programs and the workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from irrun._programs import FOLDER as PROGRAMS
from machine import Device
from processes import Limits, Pool, Worker, execute
from report import Failure, Report

T = TypeVar("T")
U = TypeVar("U")
IRC, IRRUN = PROGRAMS / "irc", PROGRAMS / "irrun"


@dataclass
class Kit:
    device: Device
    report: Report
    limits: Limits
    scratch: Path
    environment: dict[str, str]  # in which irc finds NVIDIA's libraries
    jobs: int
    is_quick: bool
    products: str  # as irc's option
    workers: list[Worker] = field(default_factory=list)

    def worker(self, first: str, **settings: str) -> Worker:
        self.workers.append(Worker(self.limits, self.environment | settings, first))
        return self.workers[-1]

    def pool(self, count: int, **settings: str) -> Pool:
        """Each holds CUDA's context, which would otherwise be made anew for every program."""
        return Pool([self.worker("import device_array; device_array.driver()", **settings) for _ in range(count)])

    def pytorch_worker(self) -> Worker:
        """PyTorch brings its own NVIDIA libraries, and cannot use the stand-in."""
        paths = "" if self.device.is_stand_in else os.environ.get("LD_LIBRARY_PATH", "")
        return self.worker("import torch", LD_LIBRARY_PATH=paths)

    def output_of(self, *command: object) -> str:
        done = execute(self.limits, *command, environment=self.environment)
        if done.returncode:
            raise Failure(f"exit status {done.returncode} from {Path(done.args[0]).name}\n{done.stderr}")
        return done.stdout

    def in_parallel(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """They are begun in order."""
        with ThreadPoolExecutor(self.jobs) as threads:
            return list(threads.map(work, items))
