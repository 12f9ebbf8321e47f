#!/usr/bin/python3
"""Times every op on one thread, and lists those furthest from what memory traffic and arithmetic allow.

    test/benchmark/op_speed.py [NAME...] [--over 5] [--keep FOLDER]

A name is an op, a pattern such as 'log*', or a family of sized_ops.py. docs/op-speed.md explains the figures.
"""

import argparse
import ctypes
import fnmatch
import functools
import math
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import BUILD, Workspace, call, succeeded  # noqa: E402
from sized_ops import FAMILIES  # noqa: E402

sys.path.insert(0, str(BUILD / "tools/python"))
import irrun  # noqa: E402

# Enough sums in the widest registers that no multiply-add waits for another.
PEAK = """
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
long multiply_adds(int turns) {
    volatile Vector outside = {0};
    Vector factor = outside, sums[12];
    for (int i = 0; i < 12; i++)
        sums[i] = outside;
    for (int turn = 0; turn < turns; turn++)
        for (int i = 0; i < 12; i++)
            sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < 12; i++)
        outside = sums[i];
    return turns * (sizeof sums / sizeof(float));
}
"""


def fastest(action, seconds):
    best, runs, end = math.inf, 0, time.perf_counter() + seconds
    while runs < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        action()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best


def peak_rate(folder):
    """Multiply-adds of f32 in a second."""
    flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
    succeeded(call("cc", *flags, "-xc", "-", "-o", folder / "peak.so", input=PEAK))
    loop = functools.partial(ctypes.CDLL(folder / "peak.so").multiply_adds, 10**6)
    return loop() / fastest(loop, 0.2)


@functools.cache
def bandwidth(octaves):
    """Bytes read and written in a second, by a copy that touches 2^octaves of them."""
    source, target = np.ones((2, int(2**octaves) // 2), np.uint8)
    return 2 * source.nbytes / fastest(lambda: np.copyto(target, source), 0.1)


def arrays_of(entry, weights):
    """The entry's weights, or its inputs."""
    rng = np.random.default_rng(0)
    chosen = {name: operand for name, operand in entry.operands.items() if operand.is_weight == weights}
    return {name: np.ascontiguousarray(operand.make(rng, {})) for name, operand in chosen.items()}


def build(entry, folder):
    work = Workspace(folder / entry.name)
    work.folder.mkdir(parents=True, exist_ok=True)
    return work.compile(entry.text(), weights=arrays_of(entry, True)).path


def measure(entry, path, peak):
    """The seconds that the op takes, and those that its traffic and its arithmetic need."""
    context, feeds = irrun.load(path, device="cpu", threads=1).context(), arrays_of(entry, False)
    outputs = context.run(feeds)
    seconds = fastest(lambda: context.run(feeds, out=outputs), 0.04)
    inputs = [*feeds.values(), *arrays_of(entry, True).values()]
    read, written = [array.nbytes for array in inputs], sum(array.nbytes for array in outputs.values())
    if entry.reads is not None:
        read[0] = min(read[0], entry.reads * written)
    traffic, largest = sum(read) + written, max(array.size for array in [*inputs, *outputs.values()])
    return (
        seconds,
        traffic / bandwidth(round(2 * math.log2(traffic)) / 2),
        (entry.each * largest + entry.besides) / peak,
    )


def chosen_entries(parser, names):
    def is_named(name, family, entry):
        return name == family.__name__ or fnmatch.fnmatch(entry.name, name)

    every = [(family, entry) for family in FAMILIES for entry in family()]
    for name in names:
        if not any(is_named(name, *pair) for pair in every):
            parser.error(f"no op or family is named {name}")
    return [entry for family, entry in every if any(is_named(name, family, entry) for name in names or "*")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--over", type=float, default=0, help="list only the ops that are more than so many times off")
    parser.add_argument(
        "--keep", type=Path, help="leave each op's program and feed in this folder, for irrun --profile"
    )
    options = parser.parse_args()
    entries = chosen_entries(parser, options.names)
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = list(pool.map(functools.partial(build, folder=options.keep or Path(temporary)), entries))
        peak, rows = peak_rate(Path(temporary)), []
        for entry, path in zip(entries, paths):
            seconds, traffic, arithmetic = measure(entry, path, peak)
            rows.append((seconds / max(traffic, arithmetic), seconds, traffic, arithmetic, entry.name))
            if options.keep:
                np.savez(path.with_name("feed.npz"), **arrays_of(entry, False))
    print(f"peak {2 * peak / 1e9:.0f} GFLOP/s; a copy of 4 MiB moves {bandwidth(23.0) / 1e9:.0f} GB/s")
    print("times off        ms   traffic  arithmetic  op")
    for off, *times, name in sorted(rows, reverse=True):
        if off > options.over:
            print("{:9.1f} {:9.3f} {:9.3f} {:11.3f}  {}".format(off, *(1e3 * part for part in times), name))
    ratios = [row[0] for row in rows]
    print(
        f"{len(rows)} ops: the median is {np.median(ratios):.1f} times off, and {sum(r > 5 for r in ratios)} are over 5"
    )


if __name__ == "__main__":
    main()
