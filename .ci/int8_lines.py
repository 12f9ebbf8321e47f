"""Checks that the recogniser in int8 reads lines as it does in f32, from a smaller file.

    int8_lines.py TOOLS MODEL TEXT_LINES SCRATCH
"""

from __future__ import annotations

import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np

SAMPLES, LINES, LEAST_ALIKE, GREATEST_SIZE = 64, 200, 190, 0.6
tools, model, text_lines, scratch = map(Path, sys.argv[1:])


def run(*words: object) -> None:
    subprocess.run([*map(str, words)], check=True)


def read(binary: Path, *options: object) -> list[list[int]]:
    """The first class is the blank, and the last a space."""
    run(tools / "irc", model, "--target", "cpu", "-o", binary, *options)
    run(tools / "irrun", binary, "--feed", scratch / "lines.npz", "-o", scratch / "scores.npy")
    scores = np.load(scratch / "scores.npy", mmap_mode="r")
    return [[key for key, _ in groupby(line.argmax(1)) if 0 < key < line.shape[1] - 1] for line in scores]


run(sys.executable, text_lines, scratch / "samples.npz", SAMPLES, 0)
run(sys.executable, text_lines, scratch / "lines.npz", LINES, 1)
wide, narrow = scratch / "f32.bin", scratch / "int8.bin"
pairs = zip(read(wide), read(narrow, "--precision", "int8", "--calibrate", scratch / "samples.npz"))
alike, size = sum(exact == got for exact, got in pairs), narrow.stat().st_size / wide.stat().st_size
print(f"{alike} of {LINES} lines read alike, from a file of {size:.2f} times the size")
sys.exit(alike < LEAST_ALIKE or size > GREATEST_SIZE)
