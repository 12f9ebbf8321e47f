"""python -m irrun.paddle: starts Python again on a program, with the stand-in first on its path."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from typing import NoReturn

from .search_path import FOLDER

_USAGE = """usage: python -m irrun.paddle SCRIPT [ARG...]
       python -m irrun.paddle COMMAND [ARG...]
       python -m irrun.paddle -m MODULE [ARG...]

Runs a program that was written for Paddle Inference on irrun. In it and in its
child processes, `import paddle` finds irrun's stand-in. For example:

  python -m irrun.paddle paddleocr ocr -i page.png"""


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"irrun.paddle: error: {message}", file=sys.stderr)
    sys.exit(status)


def _is_python(path: str) -> bool:
    """Where Python's path does not suit a #! line, pip has the shell start it from the second line."""
    with open(path, "rb") as file:
        first, second = file.readline(4096), file.readline(4096)
    if first.startswith(b"#!"):
        return b"python" in first or second.startswith(b"'''exec'")
    return b"\0" not in first


def _find(name: str) -> str:
    """The commands of this Python's environment count even if it has not been activated."""
    if os.path.isfile(os.path.join(name, "__main__.py")) or (os.path.exists(name) and name.endswith(".py")):
        return name
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    path = name if os.path.isfile(name) else shutil.which(name, path=folders)
    if not path:
        _fail(f"{name}: there is no such script, and no such command in this environment or on PATH")
    if not _is_python(path):
        _fail(f"{path} is not a Python script; name the script that it starts, or run it with PYTHONPATH={FOLDER}")
    return path


def _interpreter_options() -> list[str]:
    """What came before -m, which may end a group such as -um."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    group = (last if last.startswith("-") else options.pop()).partition("m")[0]
    return options if group == "-" else [*options, group]


def main() -> None:
    if len(sys.argv) < 2:
        _fail(f"no program is given\n{_USAGE}", 2)
    program, *arguments = sys.argv[1:]
    if program in ("-h", "--help"):
        print(_USAGE)
        return
    if program.startswith("-") and program not in ("-m", "-c"):
        _fail(f"'{program}' is not an option; Python's own go before -m irrun.paddle", 2)
    if sys.flags.ignore_environment:
        _fail("the stand-in is found through PYTHONPATH, so leave out -E and -I, or call irrun.paddle.install()", 2)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))
    try:
        found = program if program.startswith("-") else _find(program)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}")
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), found, *arguments])


if __name__ == "__main__":
    main()
