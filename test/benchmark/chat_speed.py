#!/usr/bin/env python3
"""Time the Llama of docs/examples/chat.py under each --weights, and compare its scores with those of its own weights.

It needs what the example needs. With --gguf it also times llama.cpp's `llama-bench`, which must be on the PATH.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "build/tools/python"), str(ROOT / "docs/examples")]
import chat  # noqa: E402

PROMPT, STEPS, ROUNDS = 256, 64, 3


def scores_of(llama, model, steps):
    """Gives the scores after each list of tokens in turn."""
    context = model.context()
    for name in llama.caches:
        context.feed_back(f"{name}.grown", name)
    caches = dict.fromkeys(llama.caches, np.zeros((1, llama.key_heads, 0, llama.head_size), np.float32))
    for tokens in steps:
        yield context.run({"tokens": [tokens], **caches})["scores"][0]
        caches = {}


def log_probabilities(llama, model, tokens):
    scores = np.float64(list(scores_of(llama, model, ([token] for token in tokens))))
    return scores - np.logaddexp.reduce(scores, 1, keepdims=True)


def our_rates(llama, model, tokens):
    start = time.perf_counter()
    steps = [tokens[:PROMPT], *([token] for token in tokens[:STEPS])]
    ends = [time.perf_counter() for _ in scores_of(llama, model, steps)]
    return PROMPT / (ends[0] - start), STEPS / (ends[-1] - ends[0])


def their_rates(file, threads):
    """With its fused attention or without, whichever is faster."""

    def rate(*flags):
        command = ["llama-bench", "-m", file, "-t", threads, "-r", 1, "-o", "json", "-fa", "0,1", *flags]
        rows = json.loads(subprocess.run([*map(str, command)], capture_output=True, check=True).stdout)
        return max(row["avg_ts"] for row in rows)

    return rate("-p", PROMPT, "-n", 0), rate("-p", 0, "-n", STEPS, "-d", PROMPT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--gguf", type=Path, nargs="*", default=[])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    folder = Path(chat.snapshot_download(args.model, allow_patterns=chat.FILES))
    llama = chat.Llama(json.loads((folder / "config.json").read_bytes()))
    llama.op("fetch", llama.scores, name="scores")
    tokenizer = chat.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    tokens = tokenizer.encode(" ".join((ROOT / "LICENSE").read_text().split())).ids[:PROMPT]
    racers, exact = {}, None
    with tempfile.TemporaryDirectory() as cache:
        for kind in "bf16", "int8", "int4":
            options = {"weights": kind, "device": "cpu", "threads": args.threads, "cache": Path(cache, kind)}
            model = chat.compile_llama(llama, folder / "model.safetensors", **options)
            got = log_probabilities(llama, model, tokens)
            exact = got if exact is None else exact
            size = max(file.stat().st_size for file in Path(cache, kind).rglob("*"))
            title = f"{kind}: {size / 1e6:.0f} MB, divergence {(np.exp(exact) * (exact - got)).sum(1).mean():.4f}"
            racers[title] = lambda model=model: our_rates(llama, model, tokens)
    for file in args.gguf:
        racers[f"{file.name}: {file.stat().st_size / 1e6:.0f} MB"] = lambda file=file: their_rates(file, args.threads)
    best = np.max([[race() for race in racers.values()] for _ in range(ROUNDS)], 0)
    for title, (prompt, decoding) in zip(racers, best):
        print(f"{title}, prompt {prompt:.0f} and decoding {decoding:.0f} tokens a second")


if __name__ == "__main__":
    main()
