"""Code for CPUs that this machine may not have."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import test_math
from cases import FAMILIES, batch
from cases.case import DTYPES, dtype_of
from harness import ROOT, call, succeeded
from modes import check_program, needs_x86
from narrow_programs import coarse, held_narrow, quantised

# The families with hand-written kernels, calls into libm, or code that depends on the width of a vector.
KERNEL_FAMILIES = ["unary", "reduction", "order", "norm", "matmul", "conv", "depthwise", "graph"]
CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
ORDER = [None, *DTYPES]  # of irc_dtype


@pytest.fixture(scope="module")
def arm_runner(tmp_path_factory):
    if not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)):
        pytest.skip("AArch64 needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
    runner = tmp_path_factory.mktemp("aarch64") / "run_raw"
    sources = [Path(__file__).with_name("run_raw.c"), *(ROOT / "runtime").glob("*.c")]
    # xxHash is only a header, so the host's serves.
    flags = [
        "-O1",
        "-static",
        "-D_GNU_SOURCE",
        "-DXXH_INLINE_ALL",
        '-DIRC_VERSION=""',
        f"-I{ROOT}",
        "-idirafter",
        "/usr/include",
    ]
    succeeded(call(CROSS_COMPILER, *flags, *sources, "-lm", "-pthread", "-o", runner))
    return runner


def pack(array):
    return np.array([ORDER.index(dtype_of(array)), array.ndim, *array.shape], np.int64).tobytes() + array.tobytes()


def unpack(stream):
    def take(dtype, count):
        return np.frombuffer(stream.read(np.dtype(dtype).itemsize * count), dtype)

    dtype, rank = take(np.int64, 2)
    shape = take(np.int64, rank)
    return take(DTYPES[ORDER[dtype]], shape.prod()).reshape(shape)


def emulate(runner, model, feeds, outputs):
    packed = b"".join(map(pack, feeds.values()))
    done = subprocess.run([EMULATOR, runner, model.path], input=packed, capture_output=True, check=False)
    stream = io.BytesIO(succeeded(done).stdout)
    return {name: unpack(stream) for name in outputs}


@pytest.mark.sampled
@pytest.mark.parametrize("family", KERNEL_FAMILIES)
def test_aarch64_under_qemu(work, arm_runner, family):
    program = batch(FAMILIES[family]())
    model = work.compile(program.text, "--cpu", "aarch64", weights=program.weights)
    check_program(program, lambda feeds: emulate(arm_runner, model, feeds, program.cases))


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["quantised", "held", "int8", "int4"])
@pytest.mark.parametrize("level", ["aarch64+dot", "aarch64"])
def test_narrow_numbers_on_aarch64(work, arm_runner, level, kind):
    random = np.random.default_rng(0)
    if kind.startswith("int"):
        p = coarse(random)
        flags, tolerance = ["--weights", kind], 0.01
    else:
        p = held_narrow(random) if kind == "held" else quantised(lambda shape: random.integers(-128, 128, shape))
        flags, tolerance = [], 0
    model, names = (
        work.compile(p.text, "--cpu", level, *flags, weights=p.weights),
        [f"y{i}" for i in range(len(p.answers))],
    )
    p.check(
        lambda feeds: emulate(arm_runner, model, feeds, names),
        lambda shape: random.integers(-1, 2, shape),
        [0, 2],
        tolerance,
    )


def test_the_errors_of_functions_on_aarch64(work, arm_runner):
    x, (a, b) = test_math.singles()[::7].copy(), test_math.pairs()
    model = work.compile(test_math.SINGLES, "--cpu", "aarch64")
    test_math.check_singles(emulate(arm_runner, model, {"x": x}, test_math.OF_ONE), x, test_math.stated_errors())
    model = work.compile(test_math.PAIRS, "--cpu", "aarch64")
    test_math.check_pairs(emulate(arm_runner, model, {"x": a, "y": b}, test_math.OF_TWO), a, b)


@pytest.mark.sampled
@needs_x86
@pytest.mark.parametrize("family", KERNEL_FAMILIES)
def test_avx512_compiles_and_runs_where_it_can(work, family):
    program = batch(FAMILIES[family]())
    model = work.compile(program.text, "--cpu", "x86-64-v4", weights=program.weights)
    features = set(Path("/proc/cpuinfo").read_text().split())
    if features >= {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}:
        check_program(program, model.run)
    else:
        assert "compiled for x86-64-v4, which this machine's CPU cannot run" in model.run_error(program.rounds[0][0])


@pytest.mark.sampled
@needs_x86
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4-split"])
@pytest.mark.parametrize("family", KERNEL_FAMILIES)
def test_tiles_of_8_and_16_lanes_with_avx2(work, family, cpu):
    program = batch(FAMILIES[family]())
    check_program(program, work.compile(program.text, "--cpu", cpu, weights=program.weights).run)


@needs_x86
def test_the_loader_takes_the_best_level_that_the_machine_has(work):
    # Only a level with FMA leaves the product unrounded.
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<1x2xf32>
        (%y) = pd_op.data () {name:"y"} -> tensor<2x1xf32>
        (%out) = pd_op.matmul (%x, %y)
        () = pd_op.fetch (%out) {name:"out"}"""
    feeds = {"x": np.float32([[1, 1 + 2**-12]]), "y": np.float32([[-1], [1 + 2**-12]])}
    fused, plain = 2**-11 + 2**-24, 2**-11
    assert work.compile(text, "--cpu", "x86-64,aarch64,x86-64-v3").run(feeds)["out"] == fused
    assert work.compile(text, "--cpu", "aarch64,x86-64").run(feeds)["out"] == plain
