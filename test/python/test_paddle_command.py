"""python -m irrun.paddle PROGRAM"""

import sys

import pytest
from harness import call, failed, succeeded

WITNESS = """import sys
print(__name__, sys.argv, sys.path[0], sys.flags.optimize, "numpy" in sys.modules)
raise SystemExit(7) if "exit" in sys.argv else ValueError("the script's own")
"""
FAMILY = """import multiprocessing, subprocess, sys
from paddle.inference import get_version

def report():
    print(get_version().split()[3][:5], flush=True)

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-c", "import family; family.report()"], check=True)
"""


def launch(work, *words, **options):
    return call(sys.executable, "-m", "irrun.paddle", *words, cwd=work.folder, **options)


@pytest.mark.parametrize("program", [["tools/witness.py", "--help", "a b"], ["-m", "tools.witness", "exit"]])
def test_a_program_runs_as_under_plain_python(work, program):
    (work / "tools").mkdir()
    (work / "tools/witness.py").write_text(WITNESS)
    plain, ours = (
        call(sys.executable, *words, *program, cwd=work.folder) for words in (["-O"], ["-Om", "irrun.paddle"])
    )
    assert plain.stdout.startswith("__main__") and plain.returncode
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_a_command_and_its_children_find_the_stand_in(work):
    (work / "bin").mkdir()
    (work / "family.py").write_text(FAMILY)
    (work / "bin/family").write_text(f"#!/usr/bin/env python3\n{FAMILY}")
    (work / "bin/family").chmod(0o755)
    assert succeeded(launch(work, "family", env={"PATH": str(work / "bin")})).stdout == "irrun\nirrun\n"


def test_what_is_no_python_program_is_refused(work):
    (work / "run.sh").write_text("#!/bin/sh\npython infer.py\n")
    assert "missing.py: there is no such script" in failed(launch(work, "missing.py"))
    assert "run.sh is not a Python script" in failed(launch(work, "run.sh"))
    assert "true is not a Python script" in failed(launch(work, "true"))
    assert "usage:" in failed(launch(work), status=2)
