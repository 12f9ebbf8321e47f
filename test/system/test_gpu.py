"""How the runtime uses a GPU, and what it says when it cannot. All of this runs on the stand-in of docs/simgpu.md."""

import json
import re
from functools import reduce

import numpy as np
import pytest
from cases import FAMILIES, Case, batch
from cases.case import f32, single, tensor, weight
from cases.movement import sparse
from cases.products import product
from cases.recurrent import net
from harness import IRRUN, STAND_IN, Model, Workspace, call, failed, succeeded
from modes import check_program, needs_cuda, on_stand_in
from observing import CUDA, FEEDS, FOR_BOTH, PROGRAM, counted, environment, observe, refusal

pytestmark = needs_cuda


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("both"))
    return work.compile(PROGRAM.text, *FOR_BOTH, weights=PROGRAM.weights)


def test_a_repeated_run_is_one_graph_launch_and_one_wait(model):
    few, many = (counted(model, *CUDA, "--repeat", count) for count in ("3", "10"))
    more = {
        name: count - few["calls"][name] for name, count in many["calls"].items() if not re.search("Ctx|Thread", name)
    }
    assert {name: count for name, count in more.items() if count} == {"cuGraphLaunch": 7, "cuStreamSynchronize": 7}
    assert many["kernels"] * 3 == few["kernels"] * 10 and many["library_calls"] == 20


def test_without_graphs_a_repeated_run_allocates_and_plans_nothing(model):
    once, many = (counted(model, *CUDA, "--no-graph", "--repeat", count) for count in ("1", "5"))
    grown = {name for name, count in many["calls"].items() if count != once["calls"][name]}
    assert many["graph_launches"] == 0 and "cuLaunchKernel" in grown
    assert not [name for name in grown if any(word in name for word in ("Alloc", "Free", "Heuristic", "Load"))]
    assert many["calls"]["cuStreamSynchronize"] - once["calls"]["cuStreamSynchronize"] == 4


@pytest.mark.parametrize("streams", [1, 2, 4])
def test_any_order_of_streams_gives_the_answer(work, streams):
    cases = [*FAMILIES["graph"](), *PROGRAM.cases.values()]
    program = batch(cases)
    compiled = on_stand_in("--streams", str(streams)).compile(work, program.text, program.weights)
    seeds = iter(range(100))
    for flags in (["--repeat", "3"], ["--repeat", "2", "--no-graph"]):

        def run(feeds, flags=flags):
            return compiled.run(feeds, *CUDA, *flags, env=environment(SEED=next(seeds), STATS=work / "counts.json"))

        check_program(program, run)
        assert json.loads((work / "counts.json").read_text())["streams"] == streams


def test_a_library_may_decline_the_bias_and_the_relu(model):
    # The softmax, the gather, and a kernel after each of the two calls.
    assert counted(model, *CUDA)["kernels"] < counted(model, *CUDA, NO_FUSION=1)["kernels"] == 4


def test_the_choice_of_device(model):
    assert counted(model)["kernels"] > 0
    assert counted(model, "--device", "cpu")["calls"] == {}
    assert counted(model, DEVICES=0)["kernels"] == 0
    assert counted(model, "--device", "cuda:1", DEVICES=2)["kernels"] > 0
    assert "there is no GPU cuda:2; this machine has 2" in refusal(model, "--device", "cuda:2", DEVICES=2)
    assert counted(model, *CUDA, ARCH=120)["kernels"] > 0  # a newer GPU takes the PTX


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"DRIVER_VERSION": 12040}, "it runs CUDA 12.4, and 13.0 is needed; update the NVIDIA driver"),
        ({"ARCH": 86}, "compile it with irc --target cuda:sm_86"),
    ],
)
def test_an_unsuited_gpu_is_refused_by_name_and_passed_over_aloud(model, settings, expected):
    assert expected in refusal(model, *CUDA, **settings)
    done, counts = observe(model, **settings)
    assert expected in succeeded(done).stderr and "warning" in done.stderr and counts["kernels"] == 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"DEVICES": 0}, "finds no GPU; check nvidia-smi"),
        ({"MEMORY": 1 << 10}, "out of memory on the GPU; free some, or feed a smaller batch"),
        ({"FAIL": "cuMemHostAlloc:1:2"}, "cannot be pinned"),
        ({"FAIL": "cuStreamSynchronize:2:700"}, "a kernel faulted"),
        ({"FAIL": "cuModuleLoadData:1:222"}, "update the NVIDIA driver"),
    ],
)
def test_a_failure_says_what_to_do(model, settings, expected):
    assert expected in refusal(model, *CUDA, **settings)


def test_a_gpu_that_fails_is_not_passed_over(model):
    assert "out of memory" in refusal(model, "--device", "auto", FAIL="cuMemAlloc:1:2")


def without(library, folder):
    """An empty file that is found first hides a library, the machine's own too."""
    (folder / library).touch()
    return {"LD_LIBRARY_PATH": f"{folder}:{STAND_IN}"}


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        ("libcuda.so.1", "there is no NVIDIA driver here"),
        ("libcublasLt.so.13", "this model needs cuBLAS"),
        ("libcudnn.so.9", "this model needs cuDNN"),
    ],
)
def test_a_missing_library_is_named(model, tmp_path, library, expected):
    message = model.run_error(FEEDS, *CUDA, env=without(library, tmp_path))
    assert expected in message and library in message and "install" in message


RELU = '(%x) = pd_op.data () {name:"x"} -> tensor<2xf32>\n(%y) = pd_op.relu (%x)\n() = pd_op.fetch (%y) {name:"y"}'
PAIR = {"x": np.array([-1, 2], np.float32)}


def test_only_the_libraries_that_a_model_needs_are_opened(work):
    compiled = on_stand_in().compile(work, RELU)
    env = without("libcudnn.so.9", work.folder) | without("libcublasLt.so.13", work.folder)
    assert compiled.run(PAIR, *CUDA, env=env)["y"].tolist() == [0, 2]
    assert "no code for the CPU" in compiled.run_error(PAIR, "--device", "cpu", env=env)
    assert "finds no GPU" in compiled.run_error(PAIR, env=environment(DEVICES=0))


def test_irc_compiles_for_the_gpus_that_it_finds(work):
    source, compiled, turing = work.write_program(RELU), Model(work / "model.bin"), environment(ARCH=75)
    succeeded(work.irc(source, "-o", "model.bin", env=turing))
    for device in ("cpu", "cuda"):
        assert compiled.run(PAIR, "--device", device, env=turing)["y"].tolist() == [0, 2]
    no_driver = without("libcuda.so.1", work.folder)
    assert "as in cuda:sm_90" in failed(work.irc(source, "--target", "cuda", "-o", "model.bin", env=no_driver))
    assert succeeded(work.irc(source, "-o", "model.bin", env=no_driver)).stderr == ""
    assert "no code for cuda" in compiled.run_error(PAIR, *CUDA, env=turing)
    assert "sm_35" in work.compile_error(RELU, "--target", "cuda:sm_35")


def test_the_same_input_gives_the_same_bytes(work, model):
    again = work.compile(PROGRAM.text, *FOR_BOTH, weights=PROGRAM.weights)
    assert again.path.read_bytes() == model.path.read_bytes()


def test_each_call_of_the_driver_and_cublas_may_fail(work):
    """Each run ends in one message or in the right answer, which `observe` checks, and breaks no rule of the driver.

    test/unit/test_gpu_failures.c does the same within one process, for cuDNN too."""
    late_size = single("nonzero", np.argwhere, sparse("i32", "w"))
    picked = single("gather", np.take, f32(9), tensor("i64", 5, low=0, high=9), axis=0)
    program = batch([product(f32("n", 4), weight(f32(4, 4))), late_size, picked])
    model, flags, statuses = on_stand_in().compile(work, program.text, program.weights), (*CUDA, "--repeat", "3"), []
    for name, count in counted(model, *flags, program=program)["calls"].items():
        for number in range(1, count + 1):
            done, _ = observe(model, *flags, program=program, FAIL=f"{name}:{number}")
            reports = [line for line in done.stderr.splitlines() if line.startswith("simgpu: ")]
            assert reports == [f"simgpu: failing {name}"], f"call {number}:\n{done.stderr}"
            statuses.append(done.returncode)
    assert statuses.count(1) > 20


@pytest.mark.parametrize(("kind", "packings"), [(weight, 1), (lambda operand: operand, 4)], ids=["constant", "fed"])
def test_recurrent_weights_are_packed_once_if_they_are_constant(work, kind, packings):
    program = batch([net("GRU", f32(5, 2, 3), 4, kind=kind)])
    compiled = on_stand_in().compile(work, program.text, program.weights)
    counts = counted(compiled, *CUDA, "--repeat", "4", program=program)
    assert counts["library_calls"] == 4 and counts["copies"]["device_to_device"] == 12 * packings


def counted_loop(turns):
    return Case(
        f"a loop of {turns} turns",
        f"""(%zero) = pd_op.full () {{shape:[],value:0,dtype:int64}}
        (%last) = pd_op.full () {{shape:[],value:{turns},dtype:int64}}
        (%go) = pd_op.less_than (%zero, %last)
        (%out, %turns) = pd_op.while (cond=%go, inputs=%x, %zero) {{
        ^%now, %i
            (%product) = pd_op.matmul (%now, %w)
            (%next) = pd_op.tanh (%product)
            (%j) = pd_op.increment (%i)
            (%again) = pd_op.less_than (%j, %last)
            () = cf.yield (%again, %next, %j)
        }}""",
        lambda x, w: reduce(lambda now, _: np.tanh(now @ w), range(turns), x),
        {"x": f32(2, 4, low=0), "w": weight(f32(4, 4, low=0))},
    )


def test_the_host_runs_ahead_of_a_loop_that_it_counts(work):
    """It waits after the upload, after the download, and once in 32 turns, so that a timeout still takes effect."""
    program = batch([counted_loop(100)])
    compiled = on_stand_in().compile(work, program.text, program.weights)
    few, many = (counted(compiled, *CUDA, "--repeat", count, program=program)["calls"] for count in ("4", "5"))
    assert many["cuGraphLaunch"] - few["cuGraphLaunch"] == 102
    assert many["cuStreamSynchronize"] - few["cuStreamSynchronize"] == 2 + 100 // 32


def test_a_workspace_grows_beneath_the_graphs_that_use_it(work):
    """The loop's turns are captured before the long sequence is planned."""
    program = batch([counted_loop(6), net("RNN_TANH", f32(200, 1, 2), 2)])
    compiled = on_stand_in("--streams", "1").compile(work, program.text, program.weights)
    assert counted(compiled, *CUDA, "--repeat", "2", program=program)["graph_launches"] > 0


def test_tuning_times_each_call_once_for_each_kind_of_gpu(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert counted(model, *CUDA)["library_calls"] == 2 and not list(tmp_path.iterdir())
    assert counted(model, *CUDA, "--tune")["library_calls"] > 50
    assert counted(model, *CUDA, "--tune")["library_calls"] == 2
    first, _ = (tmp_path / "irc/plans").iterdir()
    for damaged in ("damaged", "", "-1\n", "999\n", first.read_text().strip()):
        first.write_text(damaged)
        assert counted(model, *CUDA, "--tune")["library_calls"] > 2 and re.fullmatch(r"\d+\n", first.read_text())
    assert counted(model, *CUDA, "--tune", "--no-graph", ARCH=100)["graph_launches"] == 0
    assert len(list(first.parent.iterdir())) == 4
    monkeypatch.setenv("XDG_CACHE_HOME", str(first))
    assert "tuning cannot write" in refusal(model, *CUDA, "--tune")


def test_kernels_are_listed_by_the_names_that_a_profiler_sees(model):
    listed = succeeded(call(IRRUN, model.path, "--kernels")).stdout
    names = dict(line.split("  <- ") for line in listed.splitlines())
    assert set(names) == set(counted(model, *CUDA)["by_kernel"]) - {"finish_f32"}
    assert "softmax" in next(sources for name, sources in names.items() if name.startswith("rows_"))


def test_an_output_that_is_fed_back_stays_on_the_gpu(work):
    text = RELU.replace("pd_op.relu (%x)", "pd_op.scale (%x) {scale:2}")
    compiled, env = work.compile(text, "--target", "cpu,cuda:sm_90"), environment(STATS=work / "counts.json")
    for device in ("cpu", "cuda"):
        flags = "--device", device, "--repeat", "4", "--feed-back", "y=x"
        assert compiled.run(PAIR, *flags, env=env)["y"].tolist() == [-16, 32]
    copies = json.loads((work / "counts.json").read_text())["copies"]
    assert copies["host_to_device"] == copies["device_to_host"] == 1
    assert "--feed-back y=z: there is no such input" in compiled.run_error(PAIR, "--feed-back", "y=z", env=env)


def test_names_from_a_model_never_reach_the_generated_code(work):
    """Inputs, their open extents, weights, outputs, layers and the text of a check are all named to break C++."""
    name = "marked */ } @ #error"
    text = f"""(%marked) = pd_op.data () {{name:"{name} 1"}} -> tensor<-1xi64>
    (%table) = builtin.parameter () {{parameter_name:"{name} 2"}}
    (%marked_too) = pd_op.embedding (%marked, %table) {{struct_name:"{name} 3"}}
    (%shares) = pd_op.softmax (%marked_too) {{struct_name:"{name} 4"}}
    () = pd_op.fetch (%shares) {{name:"{name} 5"}}"""
    compiled = on_stand_in().compile(work, text, {f"{name} 2": np.zeros((3, 2), np.float32)})
    ptx = re.search(rb"\.version \d+\.\d+\n\.target[^\0]*", compiled.path.read_bytes())[0]
    assert b".entry rows_" in ptx and b"marked" not in ptx
    outputs = compiled.run({f"{name} 1": np.array([2])}, *CUDA, env=environment())
    assert outputs[f"{name} 5"].tolist() == [[0.5, 0.5]]
    assert "id 3 is out of range" in compiled.run_error({f"{name} 1": np.array([3])}, *CUDA, env=environment())
