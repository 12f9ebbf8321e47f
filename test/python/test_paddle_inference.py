"""The stand-in for paddle.inference. test/paddle compares it with Paddle, and test/wheel runs PaddleOCR on it."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import irrun
import numpy as np
import pytest
from harness import STAND_IN, call, succeeded
from irrun.paddle import _config, _config_calls
from irrun.paddle.inference import (
    Config,
    DataType,
    PlaceType,
    PrecisionType,
    PredictorPool,
    convert_to_mixed_precision,
    create_predictor,
)

DOUBLE = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x3xf32>
    (%y) = pd_op.add (%x, %x)
    () = pd_op.fetch (%y) {name:"y"}"""
PRODUCT = """(%w) = builtin.parameter () {parameter_name:"w"} -> tensor<128x64xf32>
    (%x) = pd_op.data () {name:"x"} -> tensor<-1x128xf32>
    (%y) = pd_op.matmul (%x, %w)
    () = pd_op.fetch (%y) {name:"y"}"""
W, X = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in [(128, 64), (4, 128)])


@pytest.fixture
def config(source):
    return Config(source(DOUBLE))


def handles(predictor):
    (x,), (y,) = predictor.get_input_names(), predictor.get_output_names()
    return predictor.get_input_handle(x), predictor.get_output_handle(y)


def answer(predictor, array):
    x, y = handles(predictor)
    x.copy_from_cpu(array)
    predictor.run()
    return y.copy_to_cpu()


def narrowing(words):
    return sorted(word for word in map(str, words) if word.startswith(("--precision", "--weights", "--keep-f32")))


def test_handles_are_taken_early_and_shared_by_threads(config):
    predictor = create_predictor(config)
    x, y = handles(predictor)
    assert (y.shape(), y.type()) == ([-1, 3], DataType.FLOAT32)
    with pytest.raises(irrun.BadInputError, match="run the predictor first"):
        y.copy_to_cpu()
    together = threading.Barrier(4)

    def doubled(rows):
        x.reshape([rows, 3])
        x.copy_from_cpu(np.full((rows, 3), rows, np.float32))
        together.wait()
        predictor.run()
        together.wait()
        return y.copy_to_cpu().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(doubled, range(1, 5))) == [[[2 * rows] * 3] * rows for rows in range(1, 5)]


def test_a_feed_may_differ_from_the_declared_extents_as_in_paddle(config):
    predictor = create_predictor(config)
    x, y = handles(predictor)
    for width in 3, 5, 7:
        x.copy_from_cpu(np.ones((2, width), np.float32))
        predictor.run()
        assert y.copy_to_cpu().tolist() == [[2] * width] * 2


def test_no_more_threads_start_than_there_are_cores(config):
    config.set_cpu_math_library_num_threads(1000)
    predictor = create_predictor(config)
    before = len(os.listdir("/proc/self/task"))
    handles(predictor)[0].copy_from_cpu(np.ones((1, 3), np.float32))
    predictor.run()
    assert len(os.listdir("/proc/self/task")) - before < len(os.sched_getaffinity(0))


def test_a_run_on_another_thread_replaces_an_output_that_was_never_read(config):
    predictor = create_predictor(config)
    x, y = handles(predictor)
    x.copy_from_cpu(np.zeros((1, 3), np.float32))
    predictor.run()
    x.copy_from_cpu(np.ones((1, 3), np.float32))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.run).result()
    assert y.copy_to_cpu().tolist() == [[2, 2, 2]]


def test_a_pool_and_its_clones_share_their_compiles(config, compiles, cache):
    pool = PredictorPool(config, 2)
    for predictor in pool.retrieve(0), pool.retrive(1), pool.retrieve(1).clone():
        for entry in cache.glob("*.bin"):
            entry.unlink()
        assert answer(predictor, np.ones((1, 5), np.float32)).tolist() == [[2] * 5]
    assert len(compiles) == 2


def test_a_model_in_memory_stays_out_of_the_cache(source, cache):
    config, program = Config(), source(DOUBLE).read_bytes()
    config.set_model_buffer(program + b"junk", len(program), b"", 0)
    assert answer(create_predictor(config), np.ones((1, 5), np.float32)).tolist() == [[2] * 5]
    assert not cache.exists()


def test_integers_of_another_width_are_taken_if_they_fit(source):
    path = source(DOUBLE.replace("f32", "i32"))
    predictor = create_predictor(Config(path, path.with_suffix(".pdiparams")))  # which a model of no weights lacks
    assert answer(predictor, np.int64([[1, 2, 3]])).tolist() == [[2, 4, 6]]
    with pytest.raises(irrun.BadInputError, match="must be int32"):
        answer(predictor, np.int64([[1, 2, 1 << 40]]))


def test_what_cannot_be_honoured_says_what_to_do(config, work):
    for names, error, _ in _config_calls.REFUSED:
        for name in names.split():
            with pytest.raises(error, match=f"Config.{name}: .*(; |call )"):
                getattr(config, name)()
    predictor = create_predictor(config)
    x, y = handles(predictor)
    narrow_io = Config(config)
    narrow_io.enable_low_precision_io()
    for advice, action in {
        "call set_model": lambda: create_predictor(Config()),
        "other: there is no .json and no .pdmodel": lambda: Config(work.folder, "other"),
        "given as 9, but it has 2": lambda: Config().set_model_buffer(b"ab", 9, b"", 0),
        "only under PrecisionType.Half": lambda: create_predictor(narrow_io),
        "'x' has no value; call copy_from_cpu": lambda: (x.reshape([1, 3]), predictor.run()),
        "a tensor for each of": lambda: predictor.run([]),
        "run once for each": lambda: x.set_lod([[0, 2, 5]]),
        "keeps no LoD": lambda: (x.set_lod([[0, 5]]), y.lod()),
        "tokenise": lambda: x.copy_from_cpu(["text"]),
        "is an output": lambda: y.share_external_data(X),
        "irc --fetch": lambda: predictor.register_output_hook(print),
        "at least one": lambda: PredictorPool(config, 0),
    }.items():
        with pytest.raises(irrun.Error, match=advice):
            action()


def test_without_a_gpu_it_warns_and_stays_on_the_cpu(config, monkeypatch):
    monkeypatch.setattr(_config, "has_gpu", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        config.enable_use_gpu(100, 0, PrecisionType.Half)
    with pytest.warns(UserWarning, match="TensorRT is passed over"):
        config.enable_tensorrt_engine(precision_mode=PrecisionType.Half)
    assert not config.use_gpu() and "Float32" in config.summary()


@pytest.mark.filterwarnings("ignore:.*(no products of bf16|products are in int8)")
def test_onednns_precisions_become_ircs(source, compiles):
    path = source(PRODUCT, {"w": W})
    config = Config(path)
    config.enable_mkldnn_bfloat16()
    config.set_bfloat16_op({"conv2d"})
    create_predictor(config)
    config.enable_mkldnn_int8({"fc"})
    with pytest.warns(UserWarning, match="only narrows its weights"):
        narrow = answer(create_predictor(config), X)
    np.savez(path.with_suffix(".calibration.npz"), x=X)
    create_predictor(config)
    path.write_text(path.read_text().replace('"y"', '"quantize_linear"'))  # how a quantised export is known
    create_predictor(config)
    assert list(map(narrowing, compiles)) == [
        ["--keep-f32=matmul", "--precision=bf16"],
        ["--weights=int8"],
        ["--precision=int8"],
        [],
    ]
    np.testing.assert_array_equal(narrow, irrun.compile(path, weights="int8", device="cpu").run(X)["quantize_linear"])


def test_a_converted_model_keeps_its_precision_until_it_is_replaced(source, work, compiles):
    old, new = (source(PRODUCT, {"w": W}), work / "model.npz"), (work / "half/m.ir", work / "half/m.npz")
    convert_to_mixed_precision(*old, *new, PrecisionType.Half, PlaceType.CPU, False, {"feed", "reshape"})
    got = answer(create_predictor(Config(work / "half")), X.astype(np.float16))
    wanted = (X.astype(np.float16).astype(float) @ W.astype(np.float16)).astype(np.float16)
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, wanted, rtol=2**-10)
    new[0].write_text(new[0].read_text() + "\n")
    create_predictor(Config(*new))
    assert list(map(narrowing, compiles)) == [["--weights=f16"], []]
    (work / "half/m.precision").write_text("[]")
    with pytest.raises(irrun.BadFileError, match="m.precision: it cannot be read"):
        create_predictor(Config(*new))


def test_the_profile_is_printed_when_the_predictor_goes(config, capsys):
    config.enable_profile()
    predictor = create_predictor(config)
    answer(predictor, np.ones((1, 3), np.float32))
    assert not capsys.readouterr().out
    del predictor
    assert "  add (core." in capsys.readouterr().out


def test_install_makes_import_find_it():
    script = """import importlib.metadata, importlib.util, sys, irrun.paddle
assert "paddle" not in sys.modules
irrun.paddle.install()
irrun.paddle.install()
import paddle.inference
print(paddle.inference.Config is irrun.paddle.inference.Config, importlib.util.find_spec("paddle").name)
print(hasattr(paddle, "jit"), importlib.metadata.version("paddlepaddle") == paddle.__version__)
from paddle.io import Dataset
class Lines(Dataset): pass
for action in Lines, lambda: paddle.to_tensor(1) == 1, lambda: paddle.to_tensor([1]).argmax():
    try:
        action()
    except Exception as error:
        print(str(error).rpartition("; ")[2].split()[0])"""
    assert succeeded(call(sys.executable, "-c", script)).stdout == "True paddle\nFalse True\nuse\ncompute\ncompute\n"


@pytest.mark.skipif(not (STAND_IN / "libcuda.so.1").exists(), reason="this build has no CUDA")
def test_a_gpu_is_used_and_tensorrts_precision_is_ircs(source, work):
    script = """import shutil, numpy as np, irrun.paddle
irrun.paddle.install()
import paddle
from paddle.inference import Config, PrecisionType, create_predictor
from paddle.tensorrt.export import Input, PrecisionMode, TensorRTConfig, convert
x = np.load("x.npy")

def answer(*model, precision=PrecisionType.Float32, tensorrt=None, kept=()):
    config = Config(*model)
    config.enable_use_gpu(100, 0, precision)
    if tensorrt:
        config.enable_tensorrt_engine(precision_mode=tensorrt)
        config.exp_disable_tensorrt_ops(kept)
    return create_predictor(config).run([paddle.to_tensor(x)])[0].numpy().tolist()

def ircs(**options):
    return irrun.compile("model.json", params="model.npz", target="cuda", device="cuda", **options).run(x)["y"].tolist()

shutil.copy("model.ir", "model.json")
files = "model.json", "model.npz"
half = answer(*files, precision=PrecisionType.Half)
assert half == answer(*files, tensorrt=PrecisionType.Half) == ircs(precision="f16")
assert half != answer(*files, tensorrt=PrecisionType.Half, kept=["matrix_multiply", "linear_0.tmp_0"])
assert half != answer(*files, tensorrt=PrecisionType.Int8) == ircs(precision="f16", weights="int8")
convert("model", TensorRTConfig([Input((x, x, x))], save_model_dir="trt/m", precision_mode=PrecisionMode.FP16))
assert half == answer("trt/m.json", "model.npz")
print(paddle.get_device(), paddle.device.cuda.device_count())"""
    source(PRODUCT, {"w": W})
    np.save(work / "x.npy", X)
    done = call(sys.executable, "-c", script, cwd=work.folder, env={"LD_LIBRARY_PATH": str(STAND_IN)})
    assert succeeded(done).stdout == "gpu:0 1\n"


def test_install_comes_too_late_after_the_real_paddle(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", os)
    with pytest.raises(irrun.Error, match="imported already"):
        irrun.paddle.install()


def test_a_predictor_never_takes_up_other_files(config, source, cache):
    predictor = create_predictor(config)
    x, y = handles(predictor)
    source(DOUBLE.replace("add", "multiply"))
    for entry in cache.glob("*.bin"):
        entry.write_bytes(b"")
    x.copy_from_cpu(np.ones((1, 5), np.float32))
    with pytest.raises(irrun.CompileError, match="files have changed"):
        predictor.run()
    x.copy_from_cpu(np.ones((1, 3), np.float32))
    predictor.run()
    assert y.copy_to_cpu().tolist() == [[2, 2, 2]]
