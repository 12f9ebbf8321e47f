"""Finds the first op that is wrong on the GPU, by cutting the program at inner values and comparing with the CPU.

Each cut is compiled alone, so the ops before it stay fused as they were.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import irrun
from kit import Kit
from processes import Pool
from program import INPUTS, Program
from report import Failure, OutOfTime
from subjects import Run, Subject, read_arrays

MOST_PROBES = 8  # at a time
RUNS = 3  # the last replays a graph


def compare_devices(subject: Subject, binary: Path, precision: str, run: Run) -> str:
    """In a worker. Empty where they agree."""
    given = read_arrays(run.feed)
    feeds = {info.name: given[info.name] for info in irrun.load(binary).inputs}
    on_cpu, on_gpu = (subject.context(binary, device) for device in ("cpu", "cuda"))
    for _ in range(RUNS):
        if wrong := subject.mismatches(on_gpu.run(feeds), on_cpu.run(feeds), precision):
            return next(iter(wrong.values()))
    return ""


def spread(values: list[str], count: int) -> list[str]:
    if len(values) <= count:
        return values
    return [values[(i + 1) * len(values) // (count + 1)] for i in range(count)]


def narrow(kit: Kit, pool: Pool, subject: Subject, precision: str, run: Run, output: str, until: float) -> str:
    """`output` is one that is wrong, or empty if that is not known."""
    # A kernel that hangs does so in many probes.
    limits = replace(kit.limits, hung_after=kit.limits.hung_after / 5, share=until)
    program = Program(subject.irc(kit, "--target", "cpu", "--emit", "ir"))
    plain, is_exact = replace(subject, feed_back={}), subject.cases.get(output, ("", False))[1]

    def probe(*flags: str) -> str:
        binary = subject.compile(kit, "--target", f"cpu,{kit.device.target}", "--precision", precision, *flags)
        cut = replace(plain, cases={flags[-1]: ("", is_exact)}) if "--fetch" in flags else plain
        try:
            return pool.call(compare_devices, cut, binary, precision, run, limits=limits)
        except Failure as failure:
            return str(failure)
        finally:
            binary.unlink()

    def first_wrong(values: list[str]) -> tuple[str, str]:
        """The value and how, or two empty texts. Those before it are right."""
        for value, how in zip(values, kit.in_parallel(lambda value: probe("--fetch", value), values)):
            if how:
                return value, how
            right.add(value)
        return "", ""

    def computed(values: list[str]) -> list[str]:
        ops = [(value, program.makers[value]) for value in values if value in program.varying]
        return [value for value, op in ops if op.kind not in INPUTS and "-> vec" not in op.text]

    if not probe("--streams", "1"):
        return "it is right with --streams 1" if probe() else "the GPU agrees with the CPU"
    right: set[str] = set()
    ends = [program.outputs[output]] if output in program.outputs else list(program.outputs.values())
    culprit, how = first_wrong(ends)
    if not culprit:
        return "each output is right when it is compiled alone, so suspect the reuse of memory"
    verdict = "the first wrong op is"
    while True:
        # What leads to a right value is taken to be right, unless the culprit itself reads it.
        cleared = right.union(program.sources(right))
        suspects = [value for value in computed(program.sources([culprit])) if value not in cleared]
        operands = computed(program.tensors_in(program.makers[culprit].operands))
        if not (suspects := suspects or [value for value in operands if value not in right]):
            break
        try:
            found = first_wrong(spread(suspects, min(kit.jobs, MOST_PROBES)))
        except OutOfTime:
            verdict = "the time ran out; the earliest op found wrong is"
            break
        culprit, how = found if found[0] else (culprit, how)
    text = re.sub(r"stop_gradient:\[[^\]]*\],?", "", program.makers[culprit].text)
    return f"{verdict} {text}\n{how}"
