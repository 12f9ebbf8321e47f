"""Serves a folder of models over the Open Inference Protocol: python -m irrun.serve FOLDER"""

import sys

from .._programs import FOLDER


def main() -> None:
    try:
        from .command import parse_command_line

        options = parse_command_line()
        del sys.argv[1:]  # importing KServe parses them as its own
        from .server import serve
    except ModuleNotFoundError as error:
        wheel = "irrun" if (FOLDER / "irc").exists() else "irrun-runtime"
        sys.exit(f"irrun-serve: error: {error.name} is missing; pip install '{wheel}[serve]'")
    serve(options)
