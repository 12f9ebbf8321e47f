"""Print each program after every pass, on both devices; read that text back, and insist that it prints the same.

The arguments after the folder of programs are folders that hold cases, as the corpus's `check` takes them.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGETS = ("cpu", "cuda:sm_90")


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="surrogateescape", check=False)


def programs_in(folders: list[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Each program that is meant to run, with the option that names its weights."""
    for file in sorted(file for folder in folders for file in folder.rglob("case.json")):
        case = json.loads(file.read_text(encoding="utf-8"))
        weights = ["--params", str(file.parent / case["params"])] if "params" in case else []
        yield from ((file.parent / name, weights) for name in case["programs"] if "refuse" not in case)


def problem_with(tools: Path, program: Path, weights: list[str], targets: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        done = run(tools / "irc", program, *weights, "--target", targets, "--emit", "kernels", "--dump-dir", folder)
        if done.returncode:
            return done.stderr
        # Most passes leave a small program as it is.
        stages = {path.read_text("utf-8", "surrogateescape"): path for path in sorted(Path(folder).iterdir())}
        for text, path in stages.items():
            again = run(tools / "iropt", path, *(weights if needs_weights(text, path) else []))
            if again.returncode or again.stdout != text:
                changes = list(difflib.unified_diff(text.splitlines(), again.stdout.splitlines(), n=0, lineterm=""))
                return f"{path.name}:\n" + (again.stderr if again.returncode else "\n".join(changes[2:8]))
    return None if stages else "nothing was printed"


def needs_weights(text: str, path: Path) -> bool:
    return "builtin.parameter" in text and "remove_mutation" in path.name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--target", default=",".join(TARGETS))
    args = parser.parse_args()
    passed = failed = 0
    programs = list(programs_in(args.folders))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        problems = pool.map(lambda case: problem_with(args.tools, case[0], case[1], args.target), programs)
        for (program, _), problem in zip(programs, problems):
            passed, failed = passed + (not problem), failed + bool(problem)
            if problem:
                print(f"{program}: {problem}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or not passed)


if __name__ == "__main__":
    sys.exit(main())
