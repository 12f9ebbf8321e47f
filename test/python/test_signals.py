"""Ctrl-C and other signals during a run or a compile. The work is endless, so a signal that is ignored hangs."""

import sys

import pytest
from harness import ROOT, STAND_IN, call, succeeded

PRELUDE = """
import os, signal, sys, numpy as np, irrun
signal.signal(signal.SIGINT, signal.default_int_handler)

def is_interrupted(work, after=0.2):
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    try:
        signal.setitimer(signal.ITIMER_REAL, after)
        work()
    except KeyboardInterrupt:
        return True

def step(wait):
    cache, log, row = np.zeros((4, 64), "f4"), np.zeros(0, "f4"), np.ones((1, 64), "f4")
    return {"cache": cache, "log": log, "row": row, "at": np.int64([0]), "wait": np.array(wait)}
"""
DECODER = ROOT / "test/unit/cache_model.ir"
NEEDS_CUDA = pytest.mark.skipif(not (STAND_IN / "libcuda.so.1").exists(), reason="this build has no CUDA")


def run_script(script, *arguments, env=None):
    succeeded(call(sys.executable, "-c", PRELUDE + script, *arguments, env=env, timeout=60))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def test_ctrl_c_ends_a_run(device):
    script = """
model = irrun.compile(sys.argv[1], device=sys.argv[2])
model.run(step(False))
assert is_interrupted(lambda: model.run(step(True)))
assert model.run(step(False))["new_log"] == 64
"""
    run_script(script, DECODER, device, env={"LD_LIBRARY_PATH": str(STAND_IN)} if device == "cuda" else None)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_one_long_kernel(source, threads):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x1xf32>
        (%row) = pd_op.transpose (%x) {perm:[1,0]}
        (%gaps) = pd_op.subtract (%x, %row)
        (%far) = pd_op.abs (%gaps)
        (%y) = pd_op.sum (%far) {axis:[1]}
        () = pd_op.fetch (%y) {name:"y"}"""
    script = """
model = irrun.compile(sys.argv[1], device="cpu", threads=int(sys.argv[2]))
assert is_interrupted(lambda: model.run(np.zeros((2_000_000, 1), "f4")))
x = np.arange(40_000, dtype="f4")[:, None] % 2  # in several slices too
assert (model.run(x)["y"] == 20_000).all()
"""
    run_script(script, source(text), threads)


def test_a_handler_that_returns_lets_the_run_go_on():
    script = """
model = irrun.compile(sys.argv[1])
context, seen = model.context(), []

def tick(*_):
    seen.append(model.run(step(False))["new_log"][0])
    if len(seen) >= 3:
        context.cancel()
    signal.setitimer(signal.ITIMER_REAL, 0.05)

signal.signal(signal.SIGALRM, tick)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    context.run(step(True))
except irrun.CancelledError:
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
assert seen[:3] == [64] * 3
"""
    run_script(script, DECODER)


def test_ctrl_c_at_any_moment_leaves_the_context_free_and_unbound():
    script = """
context, feeds, log = irrun.compile(sys.argv[1], device="cpu", threads=1).context(), step(False), np.zeros(1, "f4")

def run_for_ever():
    while True:
        context.run(feeds, out={"new_log": log})

for i in range(2000):
    assert is_interrupted(run_for_ever, after=1e-4 + 1e-7 * i)
    log[0] = 0
    assert context.run(feeds)["new_log"] == 64 and log[0] == 0
"""
    run_script(script, DECODER)


def test_ctrl_c_ends_a_predictors_run():
    script = """
from irrun.paddle.inference import Config, create_predictor
predictor = create_predictor(Config(sys.argv[1]))

def run(wait):
    for name, value in step(wait).items():
        predictor.get_input_handle(name).copy_from_cpu(value)
    predictor.run()
    return predictor.get_output_handle("new_log").copy_to_cpu()

assert is_interrupted(lambda: run(True)) and run(False) == 64
"""
    run_script(script, DECODER)


def test_ctrl_c_ends_a_compile_and_its_irc(work):
    script = """
os.mkfifo(sys.argv[2])  # irc waits for its writer
irrun.compile(sys.argv[1])
assert is_interrupted(lambda: irrun.compile(sys.argv[2]))
try:
    os.wait()
except ChildProcessError:
    pass
"""
    run_script(script, DECODER, work / "endless.ir")
