"""The GPU kit, run from the tree on the stand-in. CI also runs it as it is packed."""

import importlib.util
import json
import re
import sys

import numpy as np
import pytest
from cases.products import conv
from harness import BUILD, ROOT, call
from modes import needs_cuda, on_stand_in

pytestmark = needs_cuda

TEXT = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x2x3x-1xf32>
(%filters) = builtin.parameter () {parameter_name:"filters"}
(%w) = builtin.parameter () {parameter_name:"w"}
(%bent) = pd_op.tanh (%x)
(%side) = pd_op.sigmoid (%x)
(%convolved) = pd_op.conv2d (%bent, %filters) {paddings:[1,0]}
(%both) = pd_op.add (%convolved, %side)
(%rows) = pd_op.transpose (%both) {perm:[0,1,3,2]}
(%product) = pd_op.matmul (%rows, %w)
(%grown) = pd_op.exp (%product)
(%y) = pd_op.softmax (%grown)
() = pd_op.fetch (%side) {name:"side"}
() = pd_op.fetch (%y) {name:"y"}"""


@pytest.fixture
def case(work):
    """A case folder named mine, with a run that must be refused."""
    random, folder = np.random.default_rng(0), work / "mine"
    x, filters, w = (random.uniform(-1, 1, shape).astype(np.float32) for shape in [(1, 2, 3, 5), (2, 2, 3, 1), (3, 4)])
    side = 1 / (1 + np.exp(-x))
    grown = np.exp(np.exp((conv(np.tanh(x), filters, paddings=(1, 0)) + side).swapaxes(2, 3) @ w))
    folder.mkdir()
    (folder / "model.ir").write_text(f"{{\n{TEXT}\n}}\n")
    np.savez(folder / "model.npz", filters=filters, w=w)
    np.savez(folder / "feed.npz", x=x)
    np.savez(folder / "bad.npz", x=x[0])
    np.savez(folder / "want.npz", **{"0": side, "1": (grown / grown.sum(-1, keepdims=True)).astype(np.float32)})
    runs = [{"feed": "feed.npz", "want": "want.npz"}, {"feed": "bad.npz", "refuse": ["must be|wants", "'x'"]}]
    described = {"programs": ["model.ir"], "runs": runs, "bench": [{"x": [2, 2, 3, 11]}]}
    (folder / "case.json").write_text(json.dumps(described))
    return folder


def kit(work, *words, status=0, **settings):
    """Gives the report. Programs in the folder tools are found first."""
    env = on_stand_in(**settings).env | {"PYTHONPATH": f"{BUILD}/tools/python:{ROOT}/test"}
    env["PATH"] = f"{work / 'tools'}:/usr/bin:/bin"
    done = call(sys.executable, ROOT / "tools/gpu_kit/run.py", *words, cwd=work.folder, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    assert status == 2 or done.stdout == (work / "report.txt").read_text()
    return done.stdout + done.stderr


def test_a_folder_is_checked_and_timed_under_its_name(work, case):
    report = kit(work, "--model", case, "--no-quick", "mine", "creation")
    expected = [
        "THIS IS THE STAND-IN",
        "\n1. ",
        "passed  mine f32: the largest error is",
        "passed  ops/creation: ",
        "\n2. ",
        *(f"passed  mine {row}, 2x2x3x11: in NumPy" for row in ("f16", "f32", "tf32", "f16 tuned", "tf32 tuned")),
        "\n3. ",
        *(
            f"passed  mine {row}: the answers agree"
            for row in ("f16, 2x3x11x2 by 3x1x2x2", "tf32, 2x2x11x3 by 3x4, hardswish")
        ),
        "\n4. ",
        "passed  mine f16, new widths: over ",
        "passed  mine f16, two threads: the answers are right",
        "\n5. ",
        "the stand-in, not a GPU:\n",
        " 0 failed",
    ]
    assert re.search(".*".join(map(re.escape, expected)), report, re.DOTALL), report
    plans = (work / "report.plans").read_text().splitlines()
    assert len(set(plans)) == len(plans) and {"cudnn device", "cublasLt"} <= set(
        re.findall("cudnn device|cublasLt", str(plans))
    )
    assert " 0 failed" in kit(
        work, "--report", "report.txt", "conv", REPLAY=(work / "report.plans").rename(work / "saved")
    )


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "op"),
    [("cublasLtMatmul", '(%product) = "pd_op.matmul"'), ("cudnnBackendExecute", '(%convolved) = "pd_op.conv2d"')],
)
def test_a_wrong_answer_is_narrowed_to_its_first_wrong_op(work, case, name, op):
    report = kit(work, "--model", case, "--products=libraries", "mine", status=1, WRONG=name)
    assert "FAILED  mine f32: feed.npz, queued: y differs in" in report
    assert f"why     mine f32: the first wrong op is {op}" in report


def test_a_product_that_differs_from_the_librarys_fails(work, case):
    report = kit(work, "--model", case.parent, "mine", status=1, WRONG="cublasLtMatmul")
    assert "passed  mine f16: " in report and re.search("FAILED  mine f16, .* by 3x4.*: beside the library's", report)


def test_a_wrong_case_is_named_among_its_family(work):
    report = kit(work, "matmul", "creation", status=1, WRONG="cublasLtMatmul")
    assert re.search(r"FAILED  ops/matmul: .* it is of matmul\(f32", report) and "passed  ops/creation" in report
    assert re.search(r'why     ops/matmul f32: the first wrong op is .*"pd_op.matmul"', report)


def test_a_fault_on_the_gpu_ends_only_its_own_check(work):
    report = kit(work, "--jobs", "1", "matmul", "depthwise", status=1, FAIL="cublasLtCreate")
    assert re.search(r"FAILED  ops/matmul: .*cublasLtCreate failed.*\n +simgpu: failing cublasLtCreate", report)
    assert "passed  ops/depthwise" in report


def test_answers_that_find_no_time_are_no_success(work):
    assert "skipped ops/creation: the time ran out" in kit(work, "--seconds", "0.001", "creation", status=1)


# Each prints what the real tool does, for the kernels that irrun names.
NCU = """
metrics = sys.argv[sys.argv.index("--metrics") + 1].split(",")
assert sys.argv[sys.argv.index("--clock-control") + 1] == "none"
rows = [["ID", "Kernel Name", *metrics], ["", "", "ns"]]
rows += [[i, name, f"{1000 * (i + 1):,}", *[7.25] * len(metrics[1:])] for i, name in enumerate([*kernels, "gemm(int)"])]
print("==PROF== Connected to process 1")
csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows(rows)
"""
SANITIZER = """
assert {f"kne={name}" for name in kernels} <= set(sys.argv)
print("========= COMPUTE-SANITIZER")
if "memcheck" in sys.argv:
    print("========= Invalid __global__ read of size 4 bytes\\n========= ERROR SUMMARY: 1 error")
    sys.exit(1)
print("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)")
"""


def install(work, name, body):
    (work / "tools").mkdir(exist_ok=True)
    (work / "tools" / name).write_text(f"""#!{sys.executable}
import csv, subprocess, sys
command = sys.argv[next(i for i, word in enumerate(sys.argv) if word.endswith("/irrun")) :]
subprocess.run(command, check=True)
kernels = [line.split()[0] for line in subprocess.check_output([*command[:2], "--kernels"], text=True).splitlines()]
{body}""")
    (work / "tools" / name).chmod(0o755)


def test_nvidias_tools_are_asked_about_the_slowest_kernels(work, case):
    install(work, "ncu", NCU)
    install(work, "compute-sanitizer", SANITIZER)
    report = kit(work, "--model", case, "mine", status=1)
    assert re.search(
        r"ncu: \d launches take .*\n.* us in  1 of gemm: 7% of the cores' .*\n.* of \w+ <- .*softmax", report
    )
    assert "FAILED  mine f16, memcheck: ERROR SUMMARY: 1 error\n        Invalid __global__ read" in report
    assert re.search(r"passed  mine f16, racecheck: \d kernels; RACECHECK SUMMARY: 0 hazards", report)


def test_tools_that_cannot_run_are_no_failure_of_ircs(work, case):
    install(work, "ncu", "sys.exit('==ERROR== Failed to initialize the profiler')")
    install(work, "compute-sanitizer", "sys.exit('========= Error: Device not supported\\n========= ERROR SUMMARY: 1')")
    report = kit(work, "--model", case, "mine")
    assert "Failed to initialize the profiler" in report and report.endswith("0 failed, 3 skipped\n")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="this Python has no PyTorch")
def test_pytorch_runs_the_same_networks(work, case):
    report = kit(work, "--model", case, "lcnet", "encoder", "resnet50", "detector", "lstm", "decode", "decode16")
    assert report.count("PyTorch gives the same answer") == 21 and "PyTorch is not timed" not in report


def test_a_wrong_argument_is_named(work):
    assert "there is no case.json in it" in kit(work, "--model", work.folder, status=2)
    assert "nothing is named resnet5" in kit(work, "resnet5", status=2)
