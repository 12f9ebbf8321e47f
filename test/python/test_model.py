"""Models and contexts: what they take, what they give, and how they bear threads, forks and pickling."""

import multiprocessing
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import irrun
import numpy as np
import pytest
from harness import BUILD, IRC, ROOT, STAND_IN, call, succeeded

PROGRAM = """(%x) = pd_op.data () {name:"pictures"} -> tensor<-1x3xf32>
    (%at) = pd_op.data () {name:"at"} -> tensor<-1xi64>
    (%sums) = pd_op.sum (%x) {axis:[1]}
    (%rows) = pd_op.gather (%x, %at) {axis:0}
    () = pd_op.fetch (%sums) {name:"sums"}
    () = pd_op.fetch (%rows) {name:"rows"}"""
X, AT = np.arange(12, dtype=np.float32).reshape(4, 3), np.int64([3, 0])
DECODER = ROOT / "test/unit/cache_model.ir"
DIGITS = ROOT / "docs/examples/digits"
COUNTER = """(%n) = builtin.parameter () {parameter_name:"n"}
    (%next) = pd_op.scale_ (%n) {scale:1,bias:1}
    () = pd_op.fetch (%next) {name:"n"}"""


@pytest.fixture
def model(source):
    return irrun.compile(source(PROGRAM), device="cpu")


def is_right(outputs, x=X, at=AT):
    return (
        list(outputs) == ["sums", "rows"] and (outputs["sums"] == x.sum(1)).all() and (outputs["rows"] == x[at]).all()
    )


class Foreign:
    """Another library's tensor, which offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def step(at, wait=False):
    return {"row": np.full((1, 64), at + 1, np.float32), "at": [at], "wait": wait}


EMPTY = {"cache": np.zeros((4, 64), np.float32), "log": np.zeros(0, np.float32)}


def test_the_interface(model):
    assert model.inputs == (("pictures", np.float32, ("pictures.0", 3)), ("at", np.int64, ("at.0",)))
    assert model.outputs[1] == irrun.TensorInfo("rows", np.float32, ("at.0", 3))
    assert "pictures: float32[pictures.0,3]" in repr(model)
    assert call(IRC, "--version").stdout.split()[1] == irrun.__version__


@pytest.mark.parametrize(
    "given",
    [
        X,
        X.tolist(),
        np.asfortranarray(X),
        X.astype(">f4"),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.frombuffer(X.tobytes(), np.float32).reshape(4, 3),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 3),
        Foreign(X),
        Foreign(np.asfortranarray(X)),
        memoryview(X),
    ],
    ids=["dense", "list", "fortran", "swapped", "strided", "read-only", "unaligned", "dlpack", "dlpack-f", "buffer"],
)
def test_a_feed_may_have_any_layout(model, given):
    assert is_right(model.run({"at": AT, "pictures": given}))
    assert is_right(model.run([given, [3, 0]]))


@pytest.mark.parametrize(
    ("name", "dtype"),
    zip(["b", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"], "?BbhiqeHfd"),
)
def test_every_dtype_goes_in_and_out(source, name, dtype):
    model = irrun.compile(
        source(f'(%x) = pd_op.data () {{name:"x"}} -> tensor<-1x{name}>\n() = pd_op.fetch (%x) {{name:"y"}}')
    )
    for x in np.array([0, 1, 77], dtype), np.zeros(0, dtype):
        y = model.run(x)["y"]
        assert y.dtype == x.dtype and np.array_equal(x, y) and not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("feeds", "expected"),
    [
        ({"picture": X}, "no input named 'picture'; did you mean 'pictures'"),
        ({"pictures": X}, "'at'"),
        ([X, AT, AT], "more feeds than inputs"),
        ([X.astype(np.float64), AT], "input 'pictures' must be float32, but was given float64"),
        ([X, [0.5]], "input 'at' must be int64, but was given float64"),
        ([X, "text"], "input 'at' must be int64"),
        ([X.T, AT], r"input 'pictures' must be f32\[-1,3\], but was given f32\[3,4\]"),
        ([np.zeros((1,) * 11, np.float32), AT], "input 'pictures': no tensor has that dtype and rank"),
        ([X, [4]], "out of range"),
    ],
)
def test_a_bad_feed_raises_and_the_model_works_after(model, feeds, expected):
    with pytest.raises(irrun.BadInputError, match=expected):
        model.run(feeds)
    assert is_right(model.run([X, AT]))


def test_outputs_outlive_later_runs_and_the_model(source):
    model = irrun.compile(source(PROGRAM))
    first = model.run([X, AT])
    model.run([-X, AT])
    del model
    assert is_right(first)


def test_large_outputs_are_arrays_of_their_own(source):
    text = PROGRAM + '\n() = pd_op.fetch (%rows) {name:"again"}'
    context, at = irrun.compile(source(text), device="cpu").context(), np.arange(500_000) % 4
    first = context.run([X, at])
    with pytest.raises(irrun.Error, match="out of range"):
        context.run([X, at + 1])
    second = context.run([-X, at])
    second["again"][:] = 0
    del context
    assert (first["rows"] == X[at]).all() and (first["again"] == X[at]).all() and (second["rows"] == -X[at]).all()


def test_fetch_needs_only_its_own_inputs(model):
    assert list(model.run({"pictures": X}, fetch="sums")) == ["sums"]
    assert is_right(model.run([X, AT]))
    with pytest.raises(irrun.BadInputError, match="did you mean 'sums'"):
        model.run([X, AT], fetch=["sum"])


def test_outputs_go_into_the_callers_memory(model):
    sums, rows = np.empty(4, np.float32), np.empty((2, 3), np.float32)
    outputs = model.run([X, AT], out={"sums": sums, "rows": Foreign(rows)})
    assert outputs["sums"] is sums and is_right({"sums": sums, "rows": rows})
    for unfit in np.empty(3, np.float32), np.empty(5, np.float32), np.empty(4, np.int32), X[:, 0], [0] * 4:
        with pytest.raises(irrun.BadInputError, match="'sums'"):
            model.run([X, AT], out={"sums": unfit})
    model.run([-X, AT])
    assert (sums == X.sum(1)).all()


def test_an_output_is_fed_back():
    context = irrun.compile(DECODER).context()
    context.feed_back("new_cache", "cache")
    context.feed_back("new_log", "log")
    assert list(context.run(EMPTY | step(0))) == ["idled"]
    context.run(step(1))
    assert context.run(step(2), fetch="new_log")["new_log"].tolist() == [6 * 64, 3 * 64, 64]
    context.reset()
    with pytest.raises(irrun.BadInputError, match="'cache'"):
        context.run(step(0))


def test_state_belongs_to_a_context(source):
    model = irrun.compile(source(COUNTER, {"n": np.float32([0])}))
    with pytest.raises(irrun.Error, match="keeps state"):
        model.run()
    a, b = model.context(), model.context()
    assert [context.run()["n"][0] for context in (a, a, b, a)] == [1, 2, 1, 3]
    a.reset()
    assert a.run()["n"] == 1


def test_the_gil_is_released_and_a_run_can_be_cancelled():
    context = irrun.compile(DECODER).context()
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(context.run, EMPTY | step(0, wait=True))
        while not context.memory_used:
            os.sched_yield()
        with pytest.raises(irrun.Error, match="in use by another thread"):
            context.run(EMPTY | step(0))
        while not endless.done():
            context.cancel()
    assert isinstance(endless.exception(), irrun.CancelledError)
    assert context.run(EMPTY | step(0))["new_log"] == 64


def test_limits_raise_their_own_errors(model):
    with pytest.raises(irrun.TimedOutError, match="timeout of 0.01 s"):
        irrun.compile(DECODER, timeout=0.01).run(EMPTY | step(0, wait=True))
    context = model.context(memory_limit=1 << 20)
    with pytest.raises(irrun.OutOfMemoryError):
        context.run([X, np.zeros(1 << 20, np.int64)])
    assert is_right(context.run([X, AT]))
    with pytest.raises(irrun.DeviceError):
        model.context(device="cuda")


@pytest.mark.parametrize(
    "option", [{"device": "gpu"}, {"threads": 0}, {"threads": 10**6}, {"seed": -1}, {"timeout": -1}]
)
def test_a_bad_option_is_refused(model, option):
    with pytest.raises(irrun.BadInputError, match=next(iter(option))):
        model.context(**option)


def test_memory_and_threads_are_given_back(source):
    model = irrun.compile(source(PROGRAM), threads=3)
    model.run([X, np.zeros(1 << 20, np.int64)])
    assert model.memory_used >= 12 << 20
    model.release_memory()
    assert model.memory_used == 0 and is_right(model.run([X, AT]))
    references = sys.getrefcount(X)
    model.run([X, AT])
    assert sys.getrefcount(X) == references
    context = weakref.ref(model._idle[0])
    del model
    assert context() is None, "only the collector of cycles would end its threads"


def test_load_takes_a_path_or_bytes(work):
    path = work.compile(PROGRAM).path
    assert is_right(irrun.load(path).run([X, AT])) and is_right(irrun.load(path.read_bytes()).run([X, AT]))
    assert bytes(irrun.load(path)) == path.read_bytes()
    with pytest.raises(irrun.BadFileError, match="absent.bin: .*No such file"):
        irrun.load(work / "absent.bin")
    with pytest.raises(irrun.BadFileError):
        irrun.load(path.read_bytes()[:-9])


def test_eight_threads_with_their_own_shapes_give_the_serial_answers():
    model, random = irrun.compile(DIGITS, threads=2), np.random.default_rng(0)
    batches = [random.uniform(0, 16, (1 + 7 * i, 1, 8, 8)).astype(np.float32) for i in range(8)]
    serial, start = [model.run(batch)["fetch_name_1"] for batch in batches], threading.Barrier(8)

    def agrees(i):
        start.wait()
        return all(np.array_equal(model.run(batches[j % 8])["fetch_name_1"], serial[j % 8]) for j in range(i, i + 40))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agrees, range(8)))


def test_a_pickled_model_needs_neither_source_nor_cache(model, work, cache):
    pickled = pickle.dumps(model)
    for file in work / "model.ir", *cache.iterdir():
        file.unlink()
    assert is_right(pickle.loads(pickled).run([X, AT]))
    with pytest.raises(TypeError, match="pickle its model"):
        pickle.dumps(model.context())


def test_a_forked_process_goes_on_with_its_parents_model():
    model, batch = irrun.compile(DIGITS, device="cpu", threads=2), np.load(DIGITS / "sample.npy").repeat(64, axis=0)
    expected = model.run(batch)["fetch_name_1"]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(model.run(batch)["fetch_name_1"], expected))
    )
    child.start()
    assert np.array_equal(model.run(batch)["fetch_name_1"], expected)
    child.join()
    assert child.exitcode == 0


ON_THE_GPU = """
import sys, irrun, numpy as np
from gpu_kit.device_array import DeviceArray

context = irrun.compile(sys.argv[1]).context()
context.run([np.ones((2, 3), np.float32), [1]])
x, sums = DeviceArray(np.float32([[1, 2, 3], [4, 5, 6]])), DeviceArray(np.zeros(2, np.float32))
rows = context.run([x, [1]], out={"sums": sums}, **eval(sys.argv[2]))["rows"]
print(context.device, rows.tolist(), sums.read().tolist())
"""


@pytest.mark.skipif(not (BUILD / "test/simgpu/libcuda.so.1").exists(), reason="this build has no CUDA")
@pytest.mark.parametrize("options", [{}, {"stream": 0}, {"stream": 1}], ids=str)
def test_tensors_on_the_gpu_are_read_and_written_there(source, options):
    """The uploads are still pending on the default stream when the run starts."""
    env = {"LD_LIBRARY_PATH": str(STAND_IN), "PYTHONPATH": f"{BUILD}/tools/python:{ROOT}/tools"}
    done = call(sys.executable, "-c", ON_THE_GPU, source(PROGRAM), options, env=env)
    assert succeeded(done).stdout == "cuda [[4.0, 5.0, 6.0]] [6.0, 15.0]\n"


WEIGHTED = """(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>
    (%w) = builtin.parameter () {parameter_name:"w"} -> tensor<600001xf32>
    (%y) = pd_op.add (%x, %w)
    () = pd_op.fetch (%y) {name:"y"}"""


def weights_of(value):
    return {"w": np.arange(600001, dtype=np.float32) + value}


def has_weights(model, value):
    return np.array_equal(model.run([[0]])["y"], weights_of(value)["w"])


@pytest.mark.parametrize("origin", ["path", "buffer", "new entry", "old entry"])
def test_a_model_does_not_depend_on_its_file(work, cache, origin):
    other = work.compile(WEIGHTED, weights=weights_of(2)).path.read_bytes()
    path = work.compile(WEIGHTED, weights=weights_of(1)).path
    buffer = bytearray(path.read_bytes())
    if "entry" in origin:
        for _ in range(1 + (origin == "old entry")):
            model = irrun.compile(work / "model.ir", device="cpu")
        (path,) = cache.glob("*.bin")
    else:
        model = irrun.load(path if origin == "path" else buffer)
    contents = path.read_bytes()
    path.write_bytes(other)
    buffer[:] = other
    assert has_weights(model, 1)
    with path.open("wb") as file:
        assert has_weights(pickle.loads(pickle.dumps(model)), 1)
        file.write(bytes(model))
    assert path.read_bytes() == contents


def test_an_empty_feed_may_lie_anywhere(source):
    model = irrun.compile(source('(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>\n() = pd_op.fetch (%x) {name:"y"}'))
    assert model.run(np.frombuffer(bytes(9), np.float32, 0, offset=1))["y"].shape == (0,)


def test_sharing_maps_the_file(work, cache):
    path = work.compile(WEIGHTED, weights=weights_of(1)).path
    models = irrun.load(path, share=True), irrun.compile(work / "model.ir", share=True)
    assert all(str(file) in Path("/proc/self/maps").read_text() for file in (path, *cache.glob("*.bin")))
    work.compile(WEIGHTED, weights=weights_of(2))  # irc renames its output into place
    assert all(has_weights(model, 1) for model in models)


def test_an_output_over_an_input_spares_the_output_that_returns_it(source):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>
        (%y) = pd_op.add (%x, %x)
        () = pd_op.fetch (%y) {name:"y"}
        () = pd_op.fetch (%x) {name:"same"}"""
    model, x = irrun.compile(source(text)), np.float32([1, 2])
    assert model.run(x, out={"y": x})["same"].tolist() == [1, 2] and x.tolist() == [2, 4]
    with pytest.raises(irrun.BadInputError, match="outputs 'y' and 'same' are bound to memory that overlaps"):
        model.run([[5, 6]], out={"y": x, "same": x})
    assert x.tolist() == [2, 4]


@pytest.mark.parametrize(("device", "seeds"), [("cpu", 40), ("cuda", 16)])
def test_feeds_and_outputs_overlap_at_random(work, device, seeds):
    if device == "cuda" and not (STAND_IN / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA")
    env = {"LD_LIBRARY_PATH": str(STAND_IN), "PYTHONPATH": f"{BUILD}/tools/python:{ROOT}/tools"}
    succeeded(call(sys.executable, ROOT / "test/python/overlapping.py", device, seeds, cwd=work.folder, env=env))
