"""Runs a program on the stand-in GPU, and gives what that counted."""

import json

import numpy as np
from cases import Case, batch
from cases.case import f32, tensor, weight
from cases.products import conv
from cases.reduction import softmax
from harness import Model, failed, load_arrays, succeeded
from modes import on_stand_in

# Both libraries, generated kernels, one that can meet bad data, and branches for several streams.
PROGRAM = batch(
    [
        Case(
            "three branches",
            """(%c) = pd_op.conv2d (%x, %filters) {data_format:"NHWC",paddings:[1,0]}
            (%rectified) = pd_op.relu (%c)
            (%product) = pd_op.matmul (%x, %w)
            (%biased) = pd_op.add (%product, %b)
            (%shares) = pd_op.softmax (%x)
            (%sum) = pd_op.add (%rectified, %biased)
            (%joined) = pd_op.multiply (%sum, %shares)
            (%out) = pd_op.gather (%joined, %picks) {axis:3}""",
            lambda x, picks, filters, w, b: (
                softmax(x)
                * (np.moveaxis(conv(np.moveaxis(x, 3, 1), filters, paddings=[1, 0]), 1, 3).clip(0) + x @ w + b)
            )[..., picks],
            {"x": f32("n", 3, "w", 4), "picks": tensor("i64", 5, low=0, high=4)}
            | {"filters": weight(f32(4, 4, 3, 1)), "w": weight(f32(4, 4)), "b": weight(f32(4))},
        )
    ]
)
FEEDS = PROGRAM.rounds[0][0]
FOR_BOTH = ("--target", "cpu,cuda:sm_90", "--products", "libraries")
CUDA = ("--device", "cuda")


def environment(**settings):
    return on_stand_in(**settings).env


def observe(model, *flags, program=PROGRAM, **settings):
    """Gives the finished process and what the stand-in counted. No run may leak, or leave a wrong answer."""
    counts_file, out = model.path.with_name("counts.json"), model.path.with_name("out.npz")
    counts_file.write_text('{"calls": {}, "kernels": 0, "leaked": {}}')  # for a run that never opens the driver
    feeds, expected = program.rounds[0]
    done = model.launch(feeds, *flags, env=environment(STATS=counts_file, **settings))
    counts = json.loads(counts_file.read_text())
    # Nothing can be freed in a context that cannot be entered. Releasing the context is all that is left to do.
    is_locked_out = "failing cuCtxPushCurrent" in done.stderr and "cuDevicePrimaryCtxRelease" in counts["calls"]
    assert is_locked_out or not any(counts["leaked"].values()), f"{settings}: {counts['leaked']}"
    if done.returncode:
        assert failed(done).count("error: ") == 1 and not out.exists()
    else:
        assert program.mismatches(load_arrays(out), expected) == [], settings
    return done, counts


def counted(model, *flags, **settings):
    done, counts = observe(model, *flags, **settings)
    assert succeeded(done).stderr == ""
    return counts


def refusal(model, *flags, **settings):
    return failed(observe(model, *flags, **settings)[0])


def beside_the_cpu(work, net, *flags, is_compiled=False, **settings):
    """Gives the outputs of a Network on the stand-in, those on the CPU in f32, and what the stand-in counted."""
    if not is_compiled:
        target = () if "--target" in flags else ("--target", "cuda:sm_90")
        work.compile(net.text(), *target, *flags, weights=net.weights)
        work.compile(net.text(), "-O0", weights=net.weights, name="cpu.bin")
    got = Model(work / "model.bin").run(net.feeds, *CUDA, env=environment(STATS=work / "counts.json", **settings))
    return got, Model(work / "cpu.bin").run(net.feeds), json.loads((work / "counts.json").read_text())


def error_of(got, wanted):
    """The largest, as a part of an element's size plus the root mean square."""
    assert got.dtype == wanted.dtype and got.shape == wanted.shape
    known = ~np.isnan(wanted)
    assert np.array_equal(np.isnan(got), ~known)
    return np.max(np.abs(got - wanted)[known] / (np.abs(wanted[known]) + np.sqrt(np.mean(wanted[known] ** 2))))
