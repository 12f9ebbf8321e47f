"""The programs that come with the package, and the commands that start them."""

from __future__ import annotations

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from .errors import CompileError

FOLDER, LIBRARIES = Path(__file__).parent / "bin", Path(__file__).parent / "lib"


def compiler() -> Path:
    if not (FOLDER / "irc").exists():
        raise CompileError(
            "irrun-runtime has no compiler. Give irrun.load a model.bin that was compiled elsewhere, "
            "or uninstall irrun-runtime and install the full wheel, irrun"
        )
    return FOLDER / "irc"


def environment() -> dict[str, str]:
    """irc starts this Python for a .py plugin, unless the user has named another."""
    return {"IRC_PYTHON": sys.executable, **os.environ}


def _become(file: str, name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execve(FOLDER / file, [name, *sys.argv[1:]], environment())


irc = partial(_become, "irc", "irc")
iropt = partial(_become, "irc", "iropt")
irrun = partial(_become, "irrun", "irrun")
