#!/usr/bin/env python3
"""Check and time irc on this machine's first GPU, and write a report as it goes. Run it from the unpacked kit."""

from __future__ import annotations

import argparse
import math
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import irrun
import numpy as np
from answers import Answers, Entry
from cases import FAMILIES
from kit import Kit
from machine import Device, Unusable, find_device, find_libraries
from models import NETWORKS, PRECISIONS, large_cases
from processes import Limits
from products import Products
from profilers import Profilers
from report import Report
from serving import serve_all
from speed import Speed
from subjects import Subject, from_cases, from_folder, from_network

SECONDS, HUNG_AFTER, HUNG_ON_STAND_IN = 300, 60, 900
# The share of the time by which each part stops beginning work.
ANSWERS, NARROWING, SPEED, PRODUCTS, SERVING, PROFILES = 0.2, 0.3, 0.5, 0.7, 0.8, 0.9
MOST_JOBS, MOST_WORKERS = 16, 4
STAND_IN_NOTICE = (
    "THIS IS THE STAND-IN, NOT A GPU. It simulates the driver and the libraries on the CPU.\n"
    "Its results say nothing about real hardware, and its times are the simulator's."
)
OWN_NETWORKS, OWN_FAMILIES = [f"kit/{name}" for name in NETWORKS], [f"ops/{name}" for name in (*FAMILIES, "large")]


def entries_of(kit: Kit, folders: dict[str, Path], own: Sequence[str]) -> tuple[list[Entry], list[Entry]]:
    """The whole models, the user's first; and the families of ops."""

    def network(name: str) -> Subject:
        build, precisions = NETWORKS[name.partition("/")[2]]
        return from_network(kit, name, build(kit.is_quick), precisions)

    def family(name: str) -> Subject:
        is_large = name == "ops/large"
        return from_cases(kit, name, large_cases() if is_large else list(FAMILIES[name.partition("/")[2]]()), is_large)

    models = [Entry(name, partial(from_folder, kit, name, folder), PRECISIONS) for name, folder in folders.items()]
    models += [Entry(n, partial(network, n), NETWORKS[n.partition("/")[2]][1]) for n in own if n in OWN_NETWORKS]
    return models, [Entry(name, partial(family, name)) for name in own if name in OWN_FAMILIES]


def ask(kit: Kit, models: Sequence[Entry], families: Sequence[Entry], plan_log: Path) -> bool:
    """Gives whether every answer was checked."""
    report = kit.report
    pool = kit.pool(min(kit.jobs, MOST_WORKERS), IRC_PLAN_LOG=str(plan_log))
    answers, speed, profilers = Answers(kit, pool), Speed(kit, pool), Profilers(kit)

    report.heading("1. Are the answers right? Each is checked as it is queued, captured and replayed")
    first = [(entry, each) for each in ("f32", "f16", "tf32") for entry in models if each in entry.precisions]
    answers.check_all([*first, *((entry, "f32") for entry in families)], ANSWERS, always=len(first))
    if answers.waiting:
        report.say(f"{len(answers.waiting)} more are left until the end")
    answers.narrow_wrong(NARROWING)
    timed = [entry.subject for entry in models if entry.subject and entry.subject.timed]
    compiled = [subject for subject in timed if subject.binary(subject.precisions[0]).exists()]

    unlogged = kit.pool(1)  # writing the log would count towards the time of a new width
    report.heading("2. How fast is it?")
    speed.race_all(timed, SPEED)

    report.heading("3. Are irc's own products faster, or the libraries'?")
    Products(kit, pool).race_all(compiled, PRODUCTS)
    pool.stop()

    report.heading("4. What do new widths cost, and do two threads work?")
    serve_all(kit, unlogged, compiled, SERVING)
    unlogged.stop()

    report.heading("5. What do NVIDIA's tools say of the slowest kernels?")
    profilers.profile_all(compiled, PROFILES)
    if answers.waiting or answers.wrong:
        report.heading("The rest of the answers")
        answers.check_all(answers.waiting, 1)
        answers.narrow_wrong(1)
    profilers.sanitize_all(compiled + [e.subject for e in families if e.subject and e.subject.binary("f32").exists()])
    return "skipped" not in answers.outcomes.values()


def run(args: argparse.Namespace, device: Device, report: Report, scratch: Path) -> bool:
    libraries, paths = find_libraries()
    report.say(f"{STAND_IN_NOTICE}\n" * device.is_stand_in + f"device: {device.description}")
    report.say(f"host: {platform.platform()}, Python {platform.python_version()}, NumPy {np.__version__}")
    report.say("\n".join(f"library: {path.resolve()}" for path in libraries))
    environment = os.environ | {"LD_LIBRARY_PATH": paths, "XDG_CACHE_HOME": str(scratch)}
    limits = Limits(report, HUNG_ON_STAND_IN if device.is_stand_in else HUNG_AFTER)
    is_quick = device.is_stand_in if args.quick is None else args.quick
    kit = Kit(device, report, limits, scratch, environment, args.jobs, is_quick, args.products)
    if is_quick:
        report.say("quick: the kit's networks are small, and a time is that of one run")
    own = [name for name in args.own if args.names or name != "ops/large" or not kit.is_quick]
    plan_log = args.report.resolve().with_suffix(".plans")
    plan_log.write_bytes(b"")
    try:
        is_complete = ask(kit, *entries_of(kit, args.folders, own), plan_log)
    finally:
        for worker in kit.workers:
            worker.stop()
    plan_log.write_bytes(b"".join(dict.fromkeys(plan_log.read_bytes().splitlines(keepends=True))))
    report.say(f"\nWhat the libraries offered is in {plan_log}; SIMGPU_REPLAY gives it to the stand-in.")
    report.say(
        f"In {report.elapsed():.0f} s, on {'the stand-in, not a GPU' if device.is_stand_in else device.description}:"
    )
    report.say("{passed} passed, {FAILED} failed, {skipped} skipped".format_map(report.counts))
    return is_complete and not report.counts["FAILED"]


def parse_arguments() -> argparse.Namespace:
    own = [*OWN_NETWORKS, *OWN_FAMILIES]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of the kit's own, only these; the part before / may be left out: {' '.join(own)}")
    add("--model", type=Path, action="append", default=[], metavar="FOLDER", help="add a case, or a folder of cases")
    add("--quick", action=argparse.BooleanOptionalAction, help="small networks and few runs; the stand-in's default")
    add("--products", choices=["auto", "own", "libraries"], default="auto", help="as for irc, in all but question 3")
    add("--report", type=Path, default=Path("report.txt"), help="by default report.txt")
    add("--seconds", type=float, help=f"the time to keep to; by default {SECONDS}, and none on the stand-in")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), MOST_JOBS), help="compilers at a time")
    args = parser.parse_args()
    args.folders = {}
    for given in map(Path.resolve, args.model):
        if not (cases := [*given.glob("case.json")] or sorted(given.glob("*/case.json"))):
            parser.error(f"--model {given}: there is no case.json in it")
        for folder in (case.parent for case in cases):
            if args.folders.setdefault(folder.name, folder) != folder:
                parser.error(f"--model {folder}: {args.folders[folder.name]} has the same name")
    if unknown := set(args.names) - {*own, *args.folders, *(name.partition("/")[2] for name in own)}:
        parser.error(f"nothing is named {', '.join(sorted(unknown))}")
    if args.jobs < 1 or args.report.suffix == ".plans":
        parser.error(
            "--jobs must be at least 1" if args.jobs < 1 else "the suffix .plans is for the file beside the report"
        )
    args.own = [name for name in own if not args.names or {name, name.partition("/")[2]} & set(args.names)]
    return args


def main() -> int:
    args = parse_arguments()
    try:
        file = args.report.open("w", encoding="utf-8")
    except OSError as error:
        sys.exit(f"{args.report}: error: {error.strerror}")
    with file, tempfile.TemporaryDirectory() as scratch:
        report, version = Report(file, args.seconds or SECONDS), Path(__file__).with_name("VERSION")
        report.say(f"irc GPU kit, {version.read_text().strip() if version.exists() else irrun.__version__}")
        try:
            device = find_device()
            if device.is_stand_in and not args.seconds:
                report.seconds = math.inf
            return 0 if run(args, device, report, Path(scratch)) else 1
        except Unusable as error:
            report.say(f"error: {error}")
            return 1


if __name__ == "__main__":
    sys.exit(main())
