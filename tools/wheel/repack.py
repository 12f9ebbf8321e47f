"""repack.py BUILD WHEEL FOLDER: makes the two manylinux wheels, irrun and irrun-runtime, of the one that pip built."""

from __future__ import annotations

import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from notices import write_notices

OLDEST_PYTHON = "cp310"  # the Py_LIMITED_API of the extension module
PLATFORM = f"manylinux_2_28_{platform.machine()}"
# All that the runtime's wheel keeps of the package's bin/, include/ and lib/.
RUNTIME_FILES = "bin/irrun", "include/irrun.h", "lib/libirrun.*", "lib/pkgconfig/irrun.pc", "lib/cmake/irrun/*"


def run(tool: str, *words: str | Path) -> None:
    done = subprocess.run([tool, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{tool} failed")


def substitute(file: Path, pattern: str, replacement: str) -> None:
    text = file.read_text(encoding="utf-8")
    changed, count = re.subn(pattern, replacement, text, count=1, flags=re.MULTILINE)
    if not count:
        sys.exit(f"{file.name} has nothing like {pattern}")
    file.write_text(changed, encoding="utf-8")


def leave_out_compiler(info: Path) -> Path:
    """Gives the new dist-info folder. The Python modules all stay, so that each can say what is missing."""
    package = info.with_name("irrun")
    kept = {path for pattern in RUNTIME_FILES for path in package.glob(pattern)}
    for folder in "bin", "include", "lib":
        for path in sorted((package / folder).rglob("*"), reverse=True):
            if path.is_file() and path not in kept:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
    for command in "irc", "iropt":
        substitute(info / "entry_points.txt", rf"^{command} = .*\n", "")
    substitute(info / "METADATA", "^Name: .*", "Name: irrun-runtime")
    substitute(info / "METADATA", "^Summary: .*", "Summary: Runs models that irc has compiled")
    return info.rename(info.with_name(info.name.replace("irrun", "irrun_runtime")))


def add_notices(build: Path, info: Path, with_compiler: bool) -> None:
    licenses = info / "licenses"
    write_notices(build, licenses / "third-party", with_compiler)
    files = sorted(path.relative_to(licenses) for path in licenses.rglob("*") if path.is_file())
    substitute(info / "METADATA", r"^License-File: .*\n", "".join(f"License-File: {file}\n" for file in files))


def repack(build: Path, wheel: Path, destination: Path, with_compiler: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("wheel", "unpack", wheel, "--dest", scratch)
        (info,) = scratch.glob("*/*.dist-info")
        info = info if with_compiler else leave_out_compiler(info)
        add_notices(build, info, with_compiler)
        substitute(info / "WHEEL", r"^Tag: cp\d+-abi3-", f"Tag: {OLDEST_PYTHON}-abi3-")
        run("wheel", "pack", info.parent, "--dest-dir", scratch)
        run("auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-w", destination, *scratch.glob("*.whl"))


if __name__ == "__main__":
    build, wheel, destination = map(Path, sys.argv[1:])
    repack(build, wheel, destination, with_compiler=True)
    repack(build, wheel, destination, with_compiler=False)
