"""Which of the libraries' plans a call gets. The real cuDNN ranks them, for the device that the stand-in describes."""

import json
import re
import sys

import numpy as np
import pytest
from cases import Case, batch
from cases.case import f32, weight
from cases.products import conv, convolved, product
from cases.recurrent import net
from harness import BUILD, call, succeeded
from modes import check_program, needs_cuda, on_stand_in
from observing import CUDA, FEEDS, FOR_BOTH, PROGRAM, counted, environment, refusal

pytestmark = [needs_cuda, pytest.mark.sampled]
MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_choices_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def compiled(work, program, *flags):
    return work.compile(program.text, "--target=cuda:sm_75", "--products=libraries", *flags, weights=program.weights)


def plans_of(work, program, *compile_flags, flags=()):
    """For a precision that the program's own tolerance does not allow."""
    env = environment(STATS=work / "counts.json")
    compiled(work, program, *compile_flags).run(program.rounds[0][0], *CUDA, *flags, env=env)
    return json.loads((work / "counts.json").read_text())["plans"]


@pytest.mark.parametrize("precision", ["f32", "tf32", "f16"])
@pytest.mark.parametrize("after", ["pd_op.relu (%c)", "pd_op.add (%c, %x)"])
def test_engines_that_compile_are_taken_only_when_tuning(work, precision, after):
    body = f'(%c) = pd_op.conv2d (%x, %w) {{data_format:"NHWC",paddings:[1,1]}}\n(%out) = {after}'
    program = batch([Case("no bias", body, lambda x, w: x, {"x": f32(1, 8, 8, 16), "w": weight(f32(16, 16, 3, 3))})])
    usual, tuned = (plans_of(work, program, "--precision", precision, flags=flags) for flags in ([], ["--tune"]))
    assert usual["built"] == 1 and usual["compiled"] == 0 < tuned["compiled"]


def test_a_compiled_engine_applies_the_epilogue(work, tmp_path):
    """The choice on disk is set to the first place of the second list."""
    operands = {"x": f32(1, 16, 6, 6), "w": weight(f32(16, 16, 3, 3))}
    body = "(%c) = pd_op.conv2d (%x, %w)\n(%out) = pd_op.relu (%c)"
    program = batch([Case("conv and relu", body, lambda x, w: np.maximum(conv(x, w), 0), operands)])
    model = compiled(work, program)
    assert "finish_f32" in counted(model, *CUDA, program=program)["by_kernel"]
    counted(model, *CUDA, "--tune", program=program)
    (choice,) = (tmp_path / "cache/irc/plans").iterdir()
    choice.write_text("2002\n")
    counts = counted(model, *CUDA, "--tune", program=program)
    assert counts["plans"]["compiled"] == counts["library_calls"] == 1 and "finish_f32" not in counts["by_kernel"]


@pytest.mark.parametrize(("channels", "patch"), [(3, 16), (1, 14)])
def test_the_patch_conv_of_a_vit_keeps_its_tensor_cores(work, channels, patch):
    filters = weight(f32(768, channels, patch, patch))
    program = batch([convolved("conv2d", f32(1, channels, 224, 224), filters, strides=[patch, patch])])
    plans = plans_of(work, program, "--precision", "f16")
    assert plans["built"] == plans["tensor_core"] == 1


@pytest.mark.parametrize("architecture", [75, 80, 86])
def test_no_engine_transforms_its_input(work, architecture):
    """These GPUs are offered Winograd first, of the engines that use no tensor core."""
    program = batch([convolved("conv2d", f32(1, 56, 56, 64), weight(f32(64, 64, 3, 3)), "NHWC", paddings=[1, 1])])
    plans = counted(compiled(work, program), *CUDA, program=program, ARCH=architecture)["plans"]
    assert plans["built"] == 1 and plans["winograd_or_fft"] == 0


@pytest.fixture(scope="module")
def large():
    """Its first strict engine transposes 25 MiB in and 25 MiB out, through the workspace."""
    return batch([convolved("conv2d", f32(32, 40, 40, 128), weight(f32(128, 128, 1, 2)), "NHWC")])


def test_the_workspace_is_as_large_as_the_first_plan_asks(work, large):
    plans = counted(compiled(work, large), *CUDA, program=large)["plans"]
    assert plans["built"] == 1 and plans["largest_workspace"] > 32 * MIB


def test_a_gpu_with_no_room_for_a_workspace_takes_another_plan(work, large):
    assert counted(compiled(work, large), *CUDA, program=large, MEMORY=60 * MIB)["plans"]["built"] > 1


WITHIN_A_LIMIT = """
import sys, irrun, numpy as np
model, rows = irrun.load(sys.argv[1]), np.ones((6000, 64), np.float32)
def used(limit, *counts):
    context = model.context(memory_limit=limit)
    assert all((context.run(rows[:count])["c0_out"] == 64).all() for count in counts)
    return context.memory_used
roomy, tight = used(None, 1), used(1 << 20, 1)
tensors = used(None, 6000) - (32 << 20)
print(roomy > 32 << 20, tight <= 1 << 20, used(tensors, 1, 6000) == used(tensors, 6000, 1) == tensors)
"""


def test_workspaces_keep_within_the_memory_limit_and_make_way_for_tensors(work):
    program = batch([product(f32("n", 64), weight(f32(64, 64, low=1, high=1)))])
    env = environment() | {"PYTHONPATH": str(BUILD / "tools/python")}
    done = call(sys.executable, "-c", WITHIN_A_LIMIT, compiled(work, program).path, env=env)
    assert succeeded(done).stdout == "True True True\n"


@pytest.mark.parametrize("flags", [[], ["--no-graph"], ["--tune"]], ids=str)
def test_a_plan_that_fails_has_a_successor(work, flags):
    model = work.compile(PROGRAM.text, *FOR_BOTH, weights=PROGRAM.weights)
    good, bad = (counted(model, *CUDA, "--repeat", "3", *flags, BAD_PLANS=count) for count in (0, 2))
    assert bad["graph_launches"] == 2 * (flags != ["--no-graph"]) and (flags or bad["kernels"] == good["kernels"])


def test_a_successor_that_finds_no_room_is_passed_over(work):
    """The plan that fails needs no workspace, and the three after it need more than this GPU has left."""
    program = batch([convolved("conv2d", f32(1, 56, 56, 64), weight(f32(64, 64, 1, 2)), "NHWC")])
    model = compiled(work, program)
    roomy, tight = (counted(model, *CUDA, program=program, BAD_PLANS=1, MEMORY=size) for size in (9 * MIB, 2 * MIB))
    assert roomy["plans"]["built"] == 2 < tight["plans"]["built"]


def test_a_call_whose_plans_all_fail_is_named(work):
    model = work.compile(PROGRAM.text, *FOR_BOTH, weights=PROGRAM.weights)
    assert re.search("failed with CU.*_NOT_SUPPORTED.*; this is for ", refusal(model, *CUDA, BAD_PLANS=1000))


@pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN_TANH"])
def test_recurrent_states_are_aligned_whatever_their_size(work, cell):
    program, mode = batch([net(cell, f32("k", "n", 2), hidden) for hidden in (1, 3, 4)]), on_stand_in()
    model = mode.compile(work, program.text, program.weights)
    check_program(program, lambda feeds: mode.run(model, feeds))


@pytest.mark.parametrize(("cells", "runnable"), [(8, 3), (16, 2)])
def test_the_persistent_algorithms_compete_when_tuning(work, tmp_path, cells, runnable):
    """The stand-in's last takes at most 8 cells. Each that runs is called 4 times, then 3 times 4 for timing."""
    program = batch([net("LSTM", f32(3, 2, 4), cells)])
    model = compiled(work, program)
    assert counted(model, *CUDA, "--tune", program=program)["library_calls"] == 16 * runnable + 1
    (choice,) = (tmp_path / "cache/irc/plans").iterdir()
    choice.write_text("1\n")
    assert counted(model, *CUDA, "--tune", program=program)["library_calls"] == 1


def test_the_stand_in_replays_the_log_of_another_gpu(work):
    model = compiled(work, PROGRAM)
    first, second = work / "first.log", work / "second.log"
    model.run(FEEDS, *CUDA, env=environment(ARCH=86) | {"IRC_PLAN_LOG": str(first)})
    assert '"deviceVer":860' in first.read_text() and "cudnn conv strict f32 x=2x3x19x4" in first.read_text()
    # As from a GPU with fewer cores, whose cuBLASLt has no bias and wants less workspace.
    recorded = re.sub(r"(epilogue=4 .*:).*", r"\1", first.read_text()).replace('Count":132', 'Count":84')
    (matmul,) = re.findall(r"cublasLt .*epilogue=4 .*:", recorded)
    first.write_text(f"{recorded}{matmul.replace('epilogue=4', 'epilogue=1')} 15,0,0,0 0,4096,0.5,0\n")
    model.run(FEEDS, *CUDA, env=environment(REPLAY=first) | {"IRC_PLAN_LOG": str(second)})
    replayed = second.read_text()
    assert '"deviceVer":860' in replayed and '"multiProcessorCount":84' in replayed and f"{matmul}\n" in replayed
    assert re.search(r"epilogue=1 .*: 15,0,0,\S+ 0,4096,0.5,\S+\n", replayed)
    assert counted(model, *CUDA, REPLAY=first)["by_kernel"]["finish_f32"]["launches"] == 2
    assert "IRC_PLAN_LOG names" in model.run_error(FEEDS, *CUDA, env=environment() | {"IRC_PLAN_LOG": str(first / "x")})
