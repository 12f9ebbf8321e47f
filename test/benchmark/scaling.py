#!/usr/bin/env python3
"""How irc's time and memory grow with the size of a program: each kind is compiled at sizes a factor 10 apart."""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

IRC = Path(os.environ.get("IRC_BUILD", Path(__file__).resolve().parents[2] / "build")) / "tools/irc"
Lines = Iterator[str]


def data(name: str, element_type: str) -> str:
    return f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{element_type}>'


def fetch(name: str) -> str:
    return f'() = pd_op.fetch (%{name}) {{name:"y_{name}"}}'


def joined(op: str, names: list[str]) -> Lines:
    yield f"(%all) = builtin.combine ({', '.join(f'%{name}' for name in names)})"
    yield "(%y) = pd_op." + op.replace("@", "%all")
    yield fetch("y")


def chain(steps: list[str], extents: str, count: int) -> Lines:
    """Takes the steps in turn, again and again. In a step, @ is the value before it and $ a number of its own."""
    yield data("v0", extents + "xf32")
    yield data("w", "16x16xf32")
    yield data("filter", "4x4x3x3xf32")
    yield data("order", "12xi64")
    for i in range(count):
        yield f"(%v{i + 1}) = pd_op." + steps[i % len(steps)].replace("@", f"%v{i}").replace("$", str(1 + i / count))
    yield fetch(f"v{count}")


def many_inputs(step: str, extents: str, count: int) -> Lines:
    """A chain in which each step takes a new input, $."""
    yield data("v0", extents + "xf32")
    yield data("mask", extents + "xb")
    for i in range(count // 2):
        yield data(f"x{i}", extents + "xf32")
        yield from step.replace("@", f"%v{i}").replace("$", f"%x{i}").replace("^", f"%v{i + 1}").split(";")
    yield fetch(f"v{count // 2}")


def wide(op: str, extents: str, count: int) -> Lines:
    for i in range(count):
        yield data(f"x{i}", extents + "xf32")
    yield from joined(op, [f"x{i}" for i in range(count)])


def branches(count: int) -> Lines:
    """Side by side, and joined only at the end."""
    yield data("x", "-1x16xf32")
    yield data("w", "16x16xf32")
    for i in range(count // 2):
        yield f"(%a{i}) = pd_op.scale (%x) {{scale:{i + 2}}}\n(%b{i}) = pd_op.matmul (%a{i}, %w)"
    yield from joined("concat (@) {axis:1}", [f"b{i}" for i in range(count // 2)])


def outputs(count: int) -> Lines:
    yield data("x", "-1x16xf32")
    for i in range(count // 2):
        yield f"(%a{i}) = pd_op.scale (%x) {{scale:{i + 2}}}"
        yield fetch(f"a{i}")


def conditions(count: int) -> Lines:
    yield data("v0", "-1x16xf32")
    yield data("c", "b")
    for i in range(count // 4):
        yield f"""(%v{i + 1}) = pd_op.if (%c) -> tensor<-1x16xf32> {{
            (%t{i}) = pd_op.add (%v{i}, %v0)
            () = cf.yield (%t{i})
        }} else {{ () = cf.yield (%v{i}) }}"""
    yield fetch(f"v{count // 4}")


def padded(mode: str) -> list[str]:
    return [
        f'pad3d (@) {{paddings:[1,2,2,1,0,0],mode:"{mode}"}}',
        "slice (@) {axes:[3,4],starts:[1,2],ends:[-2,-1]}",
    ]


ELEMENTWISE = ["scale (@) {scale:$}", "tanh (@)", "add (@, %v0)", "relu (@)"]
LAYERS = ["matmul (@, %w)", "relu (@)", "softmax (@)", "reshape (@) {shape:[-1,16]}", "add (@, %v0)"]
# Steps that only move elements, so that their indices nest. A static tensor keeps its extents over a round of them.
MOVES = {
    "reflect": padded("reflect"),
    "replicate": padded("replicate"),
    "circular": padded("circular"),
    "zeros": padded("constant"),
    "roll": ["roll (@) {shifts:[5,1],axis:[3,4]}", "flip (@) {axis:[3]}"],
    "tile": [
        "tile (@) {repeat_times:[1,1,1,1,3]}",
        "strided_slice (@) {axes:[4],starts:[1],ends:[1000000],strides:[3]}",
    ],
}
IMAGE_MOVES = {
    "resize": ["nearest_interp (@) {scale:[1.5,1.5]}", "nearest_interp (@) {scale:[0.67,0.67]}"],
    "reshape": ["transpose (@) {perm:[0,3,1,2]}", "reshape (@) {shape:[0,4,-1,12]}"],
    "shuffle": [
        "pixel_shuffle (@) {upscale_factor:2}",
        "transpose (@) {perm:[0,1,3,2]}",
        "pixel_unshuffle (@) {downscale_factor:2}",
        "channel_shuffle (@) {groups:2}",
    ],
    "gather": ["index_select (@, %order) {axis:3}", "transpose (@) {perm:[0,1,3,2]}"],
    "pool": [
        'pool2d (@) {kernel_size:[3,3],strides:[2,2],paddings:[1,1],pooling_type:"max"}',
        "conv2d (@, %filter) {paddings:[4,4]}",
    ],
}
CONCAT = "(^_list) = builtin.combine (@, $);(^) = pd_op.concat (^_list) {axis:0}"

KINDS: dict[str, Callable[[int], Lines]] = {
    "elementwise": partial(chain, ELEMENTWISE, "-1x16"),
    "layers": partial(chain, LAYERS, "-1x16"),
    "branches": branches,
    "outputs": outputs,
    "conditions": conditions,
    "add_static": partial(many_inputs, "(^) = pd_op.add (@, $)", "4x16"),
    "add_open": partial(many_inputs, "(^) = pd_op.add (@, $)", "-1x16"),
    "where_open": partial(many_inputs, "(^) = pd_op.where (%mask, @, $)", "-1x-1"),
    "append_open": lambda count: many_inputs(CONCAT, "-1x16", 2 * count // 3),
    "add_n_static": partial(wide, "add_n (@)", "4x16"),
    "add_n_open": partial(wide, "add_n (@)", "-1x16"),
    "concat_open": partial(wide, "concat (@) {axis:0}", "-1x16"),
    "stack_open": partial(wide, "stack (@) {axis:1}", "-1x16"),
}
for moves, leading in ((MOVES, "1x1x2"), (IMAGE_MOVES, "1x4")):
    for name, steps in moves.items():
        KINDS[f"{name}_static"] = partial(chain, steps, leading + "x12x12")
        KINDS[f"{name}_open"] = partial(chain, steps, leading + "x-1x-1")


def cost(lines: Lines, folder: Path, flags: list[str]) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of one compilation."""
    with (folder / "model.ir").open("w") as file:
        file.write("{\n")
        file.writelines(line + "\n" for line in lines)
        file.write("}\n")
    process = subprocess.Popen([IRC, folder / "model.ir", "-o", folder / "model.bin", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("irc failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def growth(figures: list[float], unit: str, digits: int) -> str:
    factor = f" ({figures[-1] / figures[-2]:4.1f}x)" if len(figures) > 1 else ""
    return " ->".join(f"{figure:7.{digits}f}" for figure in figures) + f" {unit}{factor}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to irc.", allow_abbrev=False)
    parser.add_argument("--kinds", default=",".join(KINDS), help="by default %(default)s")
    parser.add_argument("--sizes", default="1000,10000", help="in ops; by default %(default)s")
    args, flags = parser.parse_known_args()
    flags += [] if "--target" in flags else ["--target", "cpu"]
    with tempfile.TemporaryDirectory() as folder:
        for kind in args.kinds.split(","):
            costs = [cost(KINDS[kind](int(size)), Path(folder), flags) for size in args.sizes.split(",")]
            seconds, megabytes = map(list, zip(*costs, strict=True))
            print(f"{kind:17}{growth(seconds, 's', 2)},{growth(megabytes, 'MB', 0)}", flush=True)


if __name__ == "__main__":
    main()
