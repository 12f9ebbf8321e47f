"""The stand-in for paddle.inference. test/wheel runs PaddleOCR itself on it."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import irrun
import numpy as np
import pytest
from harness import STAND_IN, call, succeeded
from irrun.paddle.inference import Config, DataType, PrecisionType, create_predictor

DOUBLE = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x3xf32>
    (%y) = pd_op.add (%x, %x)
    () = pd_op.fetch (%y) {name:"y"}"""


@pytest.fixture
def config(source):
    return Config(source(DOUBLE))


def handles(predictor):
    (x,), (y,) = predictor.get_input_names(), predictor.get_output_names()
    return predictor.get_input_handle(x), predictor.get_output_handle(y)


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


def test_what_irrun_lacks_is_refused_or_warned_of(config):
    with pytest.raises(irrun.DeviceError, match="no TensorRT"):
        config.enable_tensorrt_engine(workspace_size=1 << 30)
    with pytest.raises(irrun.DeviceError, match="NVIDIA"):
        config.enable_xpu()
    with pytest.warns(UserWarning, match="own dtypes"):
        config.enable_use_gpu(100, 0, PrecisionType.Half)


def test_install_makes_import_find_it():
    script = """import importlib.util, irrun.paddle
irrun.paddle.install()
irrun.paddle.install()
import paddle.inference
print(paddle.inference.Config.__module__, importlib.util.find_spec("paddle").name, hasattr(paddle, "nn"))
from paddle.tensorrt.export import convert"""
    done = call(sys.executable, "-c", script)
    assert done.stdout == "irrun.paddle.inference paddle False\n" and "irrun has no TensorRT" in done.stderr
    succeeded(call(sys.executable, "-c", "import sys, irrun.paddle; assert 'paddle' not in sys.modules"))


@pytest.mark.skipif(not (STAND_IN / "libcuda.so.1").exists(), reason="this build has no CUDA")
def test_a_gpu_is_found_and_used(source):
    script = """import sys, numpy as np, irrun.paddle
irrun.paddle.install()
import paddle
config = paddle.inference.Config(sys.argv[1])
config.enable_use_gpu(100, 0)
predictor = paddle.inference.create_predictor(config)
predictor.get_input_handle("x").copy_from_cpu(np.ones((1, 3), np.float32))
predictor.run()
print(paddle.get_device(), paddle.device.cuda.device_count() > 0, predictor.get_output_handle("y").copy_to_cpu())"""
    done = call(sys.executable, "-c", script, source(DOUBLE), env={"LD_LIBRARY_PATH": str(STAND_IN)})
    assert succeeded(done).stdout == "gpu:0 True [[2. 2. 2.]]\n"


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
