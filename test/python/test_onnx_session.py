"""irrun.onnx, and irrun.compile on ONNX files."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import irrun
import irrun.onnx as ort
import numpy as np
import pytest
from harness import IRC, STAND_IN, call, succeeded
from irrun import _native
from onnx_files import external, field, function, graph, model, node, port

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.float32([[1, -2], [3, 4], [-5, 6]])


def scaling(shape=("batch", 2), weight=None, **more):
    nodes = [node("Mul", "x, w", "y"), node("Relu", "y", "z")]
    outputs = [port("y", shape=shape), port("z")]
    return model(nodes, [port("x", shape=shape)], outputs, {"w": weight or np.float32(2)}, **more)


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="model.onnx"):
        (tmp_path / name).write_bytes(contents)
        return tmp_path / name

    return save


def test_a_path_and_its_bytes_are_one_model(saved, compiles):
    path = saved(scaling())
    for source in path, str(path), scaling():
        np.testing.assert_array_equal(ort.InferenceSession(source).run(None, {"x": X})[0], 2 * X)
        np.testing.assert_array_equal(irrun.compile(source, target="cpu", cpu="native").run(X)["y"], 2 * X)
    assert len(compiles) == 1


def test_outputs_come_in_the_order_of_their_names():
    session = ort.InferenceSession(scaling())
    y, z = 2 * X, np.maximum(2 * X, 0)
    for names, wanted in (None, [y, z]), ([], [y, z]), (["z", "y", "z"], [z, y, z]), (["z"], [z]):
        np.testing.assert_array_equal(session.run(names, {"x": X, "absent": None}, ort.RunOptions()), wanted)


def test_it_tells_what_the_file_declares():
    inputs = [port("x", shape=["batch", None, 2]), port("w", shape=[]), port("n", "int64", []), port("any", "bool")]
    outputs = [port("y", shape=["batch", "?", 2])]
    contents = model([node("Mul", "x, w", "y")], inputs, outputs, {"w": np.float32(2)}, metadata={"letters": "a\n字"})
    session = ort.InferenceSession(contents + field(2, b"caf\xe9") + field(5, 7))
    assert [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["batch", None, 2]),
        ("n", "tensor(int64)", []),
        ("any", "tensor(bool)", []),
        ("y", "tensor(float)", ["batch", "?", 2]),
    ]
    meta = session.get_modelmeta()
    assert meta.custom_metadata_map == {"letters": "a\n字"}
    assert (meta.producer_name, meta.graph_name, meta.version) == ("caf?", "graph", 7)


def test_the_metadata_lists_external_files_wherever_they_are_named(saved, tmp_path):
    def outside(location):
        return external(location, "float32", [], location=location)

    branch = graph([], [], "inner", {"inner": outside("inner")})
    constant = node("Constant", "", "c") + field(5, field(1, "value") + field(5, outside("called")))
    weights = {name: outside(name) for name in ("main", "missing", f"../{tmp_path.name}/main")}
    nodes = [node("If", "c", "y", then_branch=branch, else_branch=branch), node("my.Unknown", "y", "z")]
    path = saved(model(nodes, "c", "z", weights, functions=[function("my.F", "", "c", [constant])]))
    for name in "main", "inner", "called":
        saved(b"", name)
    succeeded(call(IRC, path, "--emit", "metadata", "-o", tmp_path / "about.json"))
    assert json.loads((tmp_path / "about.json").read_text())["external_files"] == ["main", "inner", "called"]


@pytest.mark.parametrize("name", ["model.onnx", "unnamed"])
def test_external_data_is_in_the_key(saved, compiles, name):
    path = saved(scaling(weight=external("w", "float32", [], location="weights")), name)
    for factor in 3, 5, 3:
        saved(np.float32(factor).tobytes(), "weights")
        np.testing.assert_array_equal(ort.InferenceSession(path).run(["y"], {"x": X}), [factor * X])
    assert len(compiles) == 2


def test_an_input_without_a_rank_is_compiled_for_each_that_is_fed(saved, compiles):
    path = saved(scaling(shape=None))
    session = ort.InferenceSession(path)
    path.unlink()
    for x in X, X[0], X[:1], X[0, 0, ...], X[1]:
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], x + x, strict=True)
    assert len(compiles) == 3


def of_one_name(*nodes):
    return model(list(nodes), [port("a", shape=["n"]), port("b", shape=["n"])], "y", {"one": np.float32([1])})


def test_extents_of_one_name_may_differ(compiles):
    session = ort.InferenceSession(of_one_name(node("Concat", "a, b", "y", axis=0)))
    for b, count in ([3, 4], 1), ([3], 2), ([3, 4, 5], 2), ([5, 6], 2):
        assert session.run(None, {"a": [1, 2], "b": b})[0].tolist() == [1, 2, *b] and len(compiles) == count


def test_extents_of_one_name_may_have_to_differ():
    nodes = node("Concat", "a, one", "longer", axis=0), node("MatMul", "longer, b", "y")
    assert ort.InferenceSession(of_one_name(*nodes)).run(None, {"a": [2], "b": [3, 4]}) == [10]


def test_a_later_compile_never_takes_another_model(saved):
    path = saved(of_one_name(node("Concat", "a, b", "y", axis=0)))
    session = ort.InferenceSession(path)
    saved(of_one_name(node("Concat", "b, a, a", "y", axis=0)))
    with pytest.raises(irrun.CompileError, match="have changed since the session was made"):
        session.run(None, {"a": [1, 2], "b": [3]})
    assert session.run(None, {"a": [1], "b": [3]})[0].tolist() == [1, 3]


def test_threads_share_a_session_and_keep_their_results(compiles):
    session = ort.InferenceSession(scaling(shape=None))
    feeds = [np.full((1 + i % 2 * 100_000, 2), i, np.float32) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(["y"], {"x": x})[0], feeds))
    assert all(np.array_equal(y, 2 * x) for x, y in zip(feeds, results)) and len(compiles) == 1


@pytest.mark.parametrize("asked, threads", [(0, None), (1, 1), (10_000, _native.usable_cores())])
def test_the_number_of_threads_is_honoured(asked, threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = asked
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    (compiled,) = ort.InferenceSession(scaling(), options)._models.values()
    assert compiled._options["threads"] == threads and ort.SessionOptions().intra_op_num_threads == 0


@pytest.mark.parametrize("has_gpu", [False, True])
def test_cuda_is_taken_where_there_is_a_gpu(saved, has_gpu):
    if has_gpu and not (STAND_IN / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA")
    script = f"""if True:
        import sys, irrun.onnx
        irrun.onnx.install()
        import onnxruntime as ort
        session = ort.InferenceSession(sys.argv[1], providers=[("{CUDA}", dict(device_id="0")), "{CPU}"])
        print(ort.get_device(), *session.get_providers(), session.run(["y"], dict(x=[[1, 2]]))[0])
        print(*(each.context().device for each in session._models.values()))"""
    env = {"LD_LIBRARY_PATH": str(STAND_IN)} if has_gpu else {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    done = succeeded(call(sys.executable, "-c", script, saved(scaling()), env=env))
    assert done.stdout == (f"GPU {CUDA} {CPU} [[2. 4.]]\ncuda\n" if has_gpu else f"CPU {CPU} [[2. 4.]]\ncpu\n")
    assert (f"{CUDA} is passed over" in done.stderr) != has_gpu


def test_the_inner_modules_can_be_imported():
    script = """if True:
        import importlib.util, irrun.onnx
        irrun.onnx.install()
        irrun.onnx.install()
        from onnxruntime.capi import _pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime") and InvalidArgument is irrun.BadInputError
        print(_pybind_state.get_available_providers()[-1])"""
    assert succeeded(call(sys.executable, "-c", script)).stdout == f"{CPU}\n"


def test_errors_say_what_to_do(monkeypatch, tmp_path):
    session, stopped = ort.InferenceSession(scaling()), ort.RunOptions()
    stopped.terminate = True
    monkeypatch.setitem(sys.modules, "onnxruntime", np)
    for attempt, kind, message in [
        (lambda: session.run(None, {}), ValueError, r"lacks the inputs \['x'\]"),
        (lambda: session.run(["q"], {"x": X}), ValueError, "no output named 'q'"),
        (lambda: session.run(None, {"x": X.astype(float)}), ValueError, "must be float32"),
        (lambda: session.run(None, {"x": X}, stopped), irrun.CancelledError, "terminate"),
        (session.io_binding, irrun.Error, r"call run\(\)"),
        (lambda: ort.OrtValue, AttributeError, "NumPy arrays"),
        (lambda: ort.SessionOptions().add_initializer("w", X), irrun.Error, "save them in the model's file"),
        (lambda: ort.InferenceSession(tmp_path / "none.onnx"), irrun.CompileError, "No such file"),
        (lambda: ort.InferenceSession(scaling()[:-9]), irrun.CompileError, "not a whole ONNX model"),
        (ort.install, irrun.Error, "imported already"),
    ]:
        with pytest.raises(kind, match=message):
            attempt()
