"""Replays what the fuzzers have found, and a sample of their seeds."""

from itertools import islice
from pathlib import Path

import pytest
from harness import BUILD, call, succeeded
from seeds import SEEDS


@pytest.mark.parametrize("target", SEEDS)
def test_findings_and_seeds(tmp_path, target):
    files = sorted(Path(__file__).parent.glob(f"findings/{target}-*"))
    for number, seed in enumerate(islice(SEEDS[target](), 0, None, {"text": 25, "pdmodel": 5}.get(target, 1))):
        files.append(tmp_path / str(number))
        files[-1].write_bytes(seed)
    env = {"IRC_FUZZ": target, "ASAN_OPTIONS": "allocator_may_return_null=1"}
    done = succeeded(call(BUILD / "test/fuzz/fuzz", *files, env=env))
    assert (done.stdout + done.stderr).count("Executed ") == len(files)
