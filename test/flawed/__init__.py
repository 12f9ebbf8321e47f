"""The plugin of this folder, which the tests of --check, --reduce and crashes share."""

import functools
from pathlib import Path

import numpy as np
from harness import IRC, call, succeeded

X = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
BY = np.float32([1, -2, 0.5, 3])
SHIFTED = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
(%by) = builtin.parameter () {parameter_name:"by"} -> tensor<4xf32>
(%sine) = pd_op.sin (%x)
(%sum) = my.shift (%sine, %by)
(%exp) = pd_op.exp (%sum)
() = pd_op.fetch (%sine) {name:"sine"}
() = pd_op.fetch (%exp) {name:"y"}"""
ADDED = SHIFTED.replace("my.shift", "pd_op.add")


@functools.cache
def built(folder):
    flags = succeeded(call(IRC, "--cflags")).stdout.split()
    source = Path(__file__).with_name("flawed.c")
    succeeded(call("cc", "-shared", "-fPIC", *flags, source, "-o", folder / "flawed.so"))
    return folder / "flawed.so"


def set_up(work, text=SHIFTED, by=BY):
    """Leaves my.so, model.ir with its weights, and feed.npz in the workspace."""
    (work / "my.so").symlink_to(built(work.folder.parent))
    np.savez(work / "feed.npz", x=X)
    return work.write_program(text, {"by": by})


def run(work, program, flaw, *words, env=None):
    env = {"FLAW": flaw, **(env or {})}
    return call(IRC.with_name(program), *words, "--plugin", "my.so", cwd=work.folder, env=env)
