"""Each allocation and each write fails in turn, and the process is killed at each of them."""

import itertools
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness import BUILD, IRC, IRRUN, ROOT, call, failed, succeeded

DIGITS = ROOT / "docs/examples/digits"
PROGRAM = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
    (%w) = builtin.parameter () {parameter_name:"w"} -> tensor<4xf32>
    (%y) = pd_op.add (%x, %w)
    () = pd_op.fetch (%y) {name:"y"}"""
COMMANDS = {
    "text": (IRC, "model.ir", "--target", "cpu", "-o", "out/file"),
    "json": (IRC, DIGITS, "--emit", "ir", "-o", "out/file"),
    "run": (IRRUN, "model.bin", "--feed", "x.npz", "--cast", "--threads", "2", "-o", "out/file"),
    "run-moves": (IRRUN, ROOT / "test/formats/moves-v5.bin", "--feed", "moves.npy", "--threads", "1", "-o", "out/file"),
    "run-npy": (IRRUN, "model.bin", "--feed", "x=x.npy", "--threads", "1", "-o", "out/file"),
}
# Jansson allocates for every token, always through one function.
STEPS = {"json": 97}


@pytest.fixture(params=COMMANDS)
def trial(request, work):
    """The command, what it writes when nothing fails, and which calls to fail. Its output file exists already."""
    work.compile(PROGRAM, weights={"w": np.ones(4, np.float32)})
    np.savez_compressed(work / "x.npz", x=np.ones((5000, 4), order="F"))
    np.save(work / "x.npy", np.ones((5000, 4), np.float32))
    np.save(work / "moves.npy", np.ones((1, 32, 4, 4), np.float32))
    (work / "out").mkdir()
    succeeded(call(*COMMANDS[request.param], cwd=work.folder))
    whole = (work / "out/file").read_bytes()
    (work / "out/file").write_bytes(b"old")
    return COMMANDS[request.param], whole, STEPS.get(request.param, 1)


def failing(command):
    return [BUILD / f"test/faults/failing_{command[0].name}", *command[1:]]


def take_output(work):
    contents = (work / "out/file").read_bytes()
    (work / "out/file").write_bytes(b"old")
    return contents


def test_each_call_may_fail(work, trial):
    command, whole, step = trial
    refusals = 0
    for number in itertools.count(1, step):
        done = call(*failing(command), cwd=work.folder, env={"IRC_FAIL_AT": str(number)})
        refusals += done.returncode and bool(failed(done))
        assert take_output(work) == (b"old" if done.returncode else whole), done.stdout
        assert os.listdir(work / "out") == ["file"]
        if "injected" not in done.stdout:
            break
    assert refusals > 10 and not done.returncode


@pytest.mark.sampled
def test_a_kill_leaves_the_old_file(work, trial):
    command, whole, step = trial
    for number in itertools.count(1, step):
        env = {**os.environ, "IRC_FAIL_AT": str(number), "IRC_KILL": "1"}
        done = subprocess.run(failing(command), cwd=work.folder, env=env, capture_output=True, check=False)
        assert done.returncode in (0, -signal.SIGKILL)
        assert take_output(work) == (b"old" if done.returncode else whole)
        for path in (work / "out").glob(".*"):  # between its naming and its renaming, the new file is whole
            assert path.read_bytes() == whole
            path.unlink()
        if not done.returncode:
            break
    assert number > 10


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


@pytest.mark.sampled
def test_the_disk_may_fill_at_any_point(work, trial):
    command, whole, _ = trial
    for room in [*range(0, len(whole), 4096), len(whole) - 1]:
        done = call(*command, cwd=work.folder, preexec_fn=limited(resource.RLIMIT_FSIZE, room))
        assert "out/file: error: cannot write it: File too large" in failed(done)
        assert take_output(work) == b"old" and os.listdir(work / "out") == ["file"]
    assert "No space left" in failed(call(*command[:-1], "/dev/full", cwd=work.folder))


@pytest.mark.skipif(b"__asan_init" in IRC.read_bytes(), reason="ASan cannot run in a limited address space")
def test_llvm_may_run_out_of_memory(work):
    def attempt(*words, megabytes):
        limit = limited(resource.RLIMIT_AS, int(megabytes * 2**20))
        return subprocess.run([IRC, *words], cwd=work.folder, preexec_fn=limit, capture_output=True, check=False)

    start = 1024  # becomes the least in which the libraries load
    for step in 2.0 ** np.arange(9, -3, -1):
        start -= 0 if attempt("--version", megabytes=start - step).returncode else step
    for size in itertools.count(start, 0.25):
        done = attempt(DIGITS, "--target", "cpu", "-o", "model.bin", megabytes=size)
        if not done.returncode:
            break
        assert done.returncode == 1 and b"memory" in done.stderr and not (work / "model.bin").exists(), done.stderr
    assert size > start
