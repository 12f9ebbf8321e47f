"""Question 5: what do ncu and compute-sanitizer say of the slowest kernels?"""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from subprocess import CompletedProcess

from kit import IRRUN, Kit
from machine import find_tool
from processes import execute
from report import Failure, Skipped
from subjects import Subject

TIME = "gpu__time_duration.sum"
METRICS = {
    "% of the cores' rate": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "% of the memory's": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "% occupied": "sm__warps_active.avg.pct_of_peak_sustained_active",
    " registers": "launch__registers_per_thread",
    " blocks": "launch__grid_size",
}
MOST_LAUNCHES, SLOWEST = 300, 8
SANITIZERS = ("memcheck", "racecheck")


def own_kernels(kit: Kit, subject: Subject, precision: str) -> dict[str, str]:
    """By name, the ops that the first launch of each came from."""
    lines = kit.output_of(IRRUN, subject.binary(precision), "--kernels").splitlines()
    return {name: sources for name, _, sources in (line.partition("  <- ") for line in reversed(lines))}


def one_run(subject: Subject, precision: str) -> list[object]:
    feed = (subject.timed or subject.runs)[0].feed
    return [IRRUN, subject.binary(precision), "--device", "cuda", "--no-graph", *(["--feed", feed] if feed else [])]


def number(text: str) -> float:
    return float(text.replace(",", "")) if re.fullmatch(r"[\d,.]+", text) else float("nan")


class Profilers:
    def __init__(self, kit: Kit) -> None:
        self.kit, self.ncu, self.sanitizer = kit, find_tool("ncu"), find_tool("compute-sanitizer")
        self.slowest: dict[str, list[str]] = {}  # by subject, of its own kernels

    def use(self, until: float, *command: object) -> CompletedProcess[str]:
        try:
            return execute(replace(self.kit.limits, share=until), *command, environment=self.kit.environment)
        except Failure as failure:  # these tools slow a run by any amount
            raise Skipped(str(failure)) from None

    def profile(self, subject: Subject, precision: str, until: float) -> str:
        # ncu would otherwise set the GPU's clocks, and empty its caches before each kernel.
        options = ["--clock-control", "none", "--cache-control", "none", "--launch-count", MOST_LAUNCHES, "--csv"]
        options += ["--page", "raw", "--print-units", "base", "--metrics", ",".join([TIME, *METRICS.values()])]
        done = self.use(until, self.ncu, *options, *one_run(subject, precision))
        launches = defaultdict(list)
        for row in csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"')):
            if row["ID"]:  # the first row holds the units
                launches[row["Kernel Name"].partition("(")[0]].append(row)
        if not launches:
            raise Skipped(f"ncu measured nothing:\n{done.stdout}{done.stderr}")
        own = own_kernels(self.kit, subject, precision)
        times = {name: sum(number(row[TIME]) for row in rows) / 1000 for name, rows in launches.items()}
        ranked, whole = sorted(times, key=lambda name: -times[name]), sum(times.values())
        self.slowest[subject.name] = [name for name in ranked if name in own][:SLOWEST]
        generated = sum(times[name] for name in own if name in times)
        count = sum(map(len, launches.values()))
        which = "the first " * (count == MOST_LAUNCHES)
        lines = [f"{which}{count} launches take {whole:.0f} us, of which generated kernels take {generated:.0f}"]
        for name in ranked[:SLOWEST]:
            longest = max(launches[name], key=lambda row: number(row[TIME]))
            figures = ", ".join(f"{number(longest[metric]):.0f}{words}" for words, metric in METRICS.items())
            sources = f" <- {own[name][:80]}" if name in own else ""
            lines.append(f"{times[name]:8.1f} us in {len(launches[name]):2} of {name[:90]}{sources}: {figures}")
        return "\n".join(lines)

    def sanitize(self, subject: Subject, precision: str, tool: str) -> str:
        """Of the slowest kernels where ncu has named them, and otherwise of all that irc generated."""
        kernels = self.slowest.get(subject.name) or list(own_kernels(self.kit, subject, precision))
        if not kernels:
            raise Skipped("it has no generated kernel")
        # NVIDIA's libraries probe the driver with calls that may fail.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        options += [word for name in kernels for word in ("--kernel-name", f"kne={name}")]
        command = self.sanitizer, *options, *one_run(subject, precision)
        done = self.use(1, *command)
        said = "\n".join([*re.findall(r"^========= (.+)", done.stdout + done.stderr, re.M)[1:], done.stderr])
        summary = re.search(r"\w+ SUMMARY: .*", said)
        if not summary or "Device not supported" in said:
            raise Skipped(f"the tool cannot run here:\n{said}")
        if done.returncode:
            raise Failure(f"{summary[0]}\n{said}")
        return f"{len(kernels)} kernels; {summary[0]}"

    def profile_all(self, subjects: Sequence[Subject], until: float) -> None:
        """One at a time, and until the first that ncu cannot measure."""
        if not self.ncu:
            self.kit.report.say("ncu is not installed")
        for subject in subjects if self.ncu else ():
            title, precision = f"{subject.name} {subject.precisions[0]}, ncu", subject.precisions[0]
            if self.kit.report.attempt(title, partial(self.profile, subject, precision, until), until) == "skipped":
                return

    def sanitize_all(self, subjects: Sequence[Subject]) -> None:
        """Until the time is spent."""
        report = self.kit.report
        if not self.sanitizer:
            report.say("compute-sanitizer is not installed")
            return

        def attempt(item: tuple[Subject, str]) -> bool:
            (subject, tool), precision = item, item[0].precisions[0]
            if has_time := report.left() > 0:
                report.attempt(f"{subject.name} {precision}, {tool}", partial(self.sanitize, subject, precision, tool))
            return has_time

        report.leave_out(
            self.kit.in_parallel(attempt, [(each, tool) for each in subjects for tool in SANITIZERS]).count(False)
        )
