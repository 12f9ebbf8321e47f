"""The ways in which an exported model is compiled and run."""

import os

from harness import STAND_IN, Model, succeeded

# The arguments of irc and of irrun. The third run on a GPU replays a graph.
MODES = {
    "O0": (["--target", "cpu", "-O0"], ["--threads", "1"]),
    "O2": (["--target", "cpu"], ["--threads", "2", "--repeat", "2"]),
}
if (STAND_IN / "libcuda.so.1").exists():
    MODES["gpu"] = (["--target", "cuda:sm_90"], ["--device", "cuda", "--repeat", "3"])

ON_STAND_IN = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(STAND_IN), os.environ.get("LD_LIBRARY_PATH")]))}


def run_exported(work, mode, rounds, program="inference.json"):
    """Compiles the program once, and gives its list of outputs for each set of feeds."""
    compile_flags, run_flags = MODES[mode]
    succeeded(work.irc(program, "-o", "model.bin", *compile_flags))
    return [list(Model(work / "model.bin").run(feeds, *run_flags, env=ON_STAND_IN).values()) for feeds in rounds]
