"""A deployer's script, which knows nothing of irrun. It saves what it sees, for test_inference.py to compare.

everyday_calls.py DIGITS OLD_MODEL RESULTS
"""

import importlib.metadata
import importlib.util
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import paddle.inference as paddle_infer
from paddle import inference
from paddle.inference import Config, DataType, PlaceType, PrecisionType, PredictorPool, create_predictor

digits, old, results = sys.argv[1:]
program, params = f"{digits}/model.json", f"{digits}/model.pdiparams"
pictures = np.load(f"{digits}/sample.npy")
seen = {}

GETTERS = """model_dir prog_file params_file model_from_memory cpu_math_library_num_threads use_gpu gpu_device_id
    use_xpu xpu_device_id memory_pool_init_size_mb fraction_of_gpu_memory_for_pool mkldnn_enabled onednn_enabled
    ir_optim mkldnn_int8_enabled onednn_int8_enabled openvino_engine_enabled onnxruntime_enabled new_ir_enabled
    glog_info_disabled specify_input_name use_feed_fetch_ops_enabled shape_range_info_collected shape_range_info_path
    tensorrt_engine_enabled tensorrt_precision_mode tensorrt_optimization_level tensorrt_dla_enabled
    tensorrt_dynamic_shape_enabled tensorrt_explicit_quantization_enabled tensorrt_inspector_enabled
    tensorrt_varseqlen_enabled tuned_tensorrt_dynamic_shape trt_allow_build_at_runtime"""
CALLS = [
    ("set_model", digits),
    ("set_model", digits, "model"),
    ("set_model", program, params),
    ("set_prog_file", program),
    ("set_params_file", params),
    ("set_cpu_math_library_num_threads", 100),
    ("enable_use_gpu", 100, 1, PrecisionType.Half),
    ("disable_gpu",),
    ("disable_mkldnn",),
    ("disable_onednn",),
    ("enable_mkldnn_int8", {"conv2d"}),
    ("enable_onednn_int8",),
    ("enable_mkldnn_bfloat16",),
    ("enable_openvino_engine",),
    ("enable_onnxruntime",),
    ("switch_ir_optim", False),
    ("switch_specify_input_names",),
    ("switch_use_feed_fetch_ops", True),
    ("enable_new_ir",),
    ("disable_glog_info",),
    ("collect_shape_range_info", "shapes.pbtxt"),
    ("enable_tuned_tensorrt_dynamic_shape", "shapes.pbtxt", False),
    ("enable_tuned_tensorrt_dynamic_shape",),
    ("set_trt_dynamic_shape_info", {"x": [1]}, {"x": [3]}, {"x": [2]}),
    ("set_tensorrt_optimization_level", 4),
    ("enable_tensorrt_dla",),
    ("enable_tensorrt_inspector",),
    ("enable_tensorrt_explicit_quantization",),
]


def settings(config):
    return {name: repr(getattr(config, name)()) for name in GETTERS.split()}


def fails(action, *arguments):
    try:
        action(*arguments)
    except Exception:
        return True
    return False


def tuned(config):
    config.disable_gpu()
    config.disable_mkldnn()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(1)
    config.switch_ir_optim(x=True)
    config.switch_use_feed_fetch_ops(False)
    config.set_optimization_level(opt_level=2)
    config.delete_pass("fc_fuse_pass")
    return config


def outputs(predictor):
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()}


def infer(predictor, *arrays):
    for name, array in zip(predictor.get_input_names(), arrays):
        handle = predictor.get_input_handle(name)
        handle.reshape(array.shape)
        handle.copy_from_cpu(array)
    predictor.run()
    return outputs(predictor)


def described(tensor):
    return [tensor.numpy(), list(tensor.shape), tensor.dtype == paddle.float32, isinstance(tensor, paddle.Tensor)]


seen["versions"] = [paddle.__version__, paddle.version.full_version, paddle.version.major, paddle.version.cuda()]
seen["probes"] = [importlib.metadata.version("paddlepaddle"), importlib.util.find_spec("paddle.inference").name]
seen["get_version"] = [line.split(": ")[0] for line in inference.get_version().splitlines()]
seen["no TensorRT"] = [inference.get_trt_compile_version(), inference.get_trt_runtime_version()]
seen["devices"] = [str(paddle.set_device("cpu")), paddle.get_device(), fails(paddle.set_device, "gpu")]
seen["builds"] = [paddle.is_compiled_with_cuda(), paddle.device.is_compiled_with_rocm(), paddle.is_compiled_with_xpu()]
seen["enums"] = [(str(each), int(each), each.name) for each in (Config.Precision.Half, DataType.INT64, PlaceType.GPU)]
seen["aliases"] = [Config.Precision is PrecisionType, Config.Int8 == PrecisionType.Int8, paddle_infer is inference]
seen["bytes"] = [inference.get_num_bytes_of_data_type(each) for each in (DataType.FLOAT32, DataType.INT64)]
seen["to_tensor"] = [described(paddle.to_tensor(each)) for each in ([1.5], [[1]], 2, True, np.ones(2), [np.ones(2)])]

seen["Config()"] = settings(Config())
seen["Config(dir)"] = settings(Config(digits))
seen["no such prefix"] = fails(Config, digits, "other")
for name, *arguments in CALLS:
    config = Config()
    getattr(config, name)(*arguments)
    seen[f"{name} of {len(arguments)}"] = [settings(config), settings(Config(config))]

config = Config()
builder = config.pass_builder()
builder.set_passes(["a", "b", "c"])
builder.append_pass("d")
builder.insert_pass(1, "e")
builder.delete_pass("b")
config.delete_pass("c")
seen["passes"] = [config.pass_builder().all_passes(), builder.debug_string()]

config = tuned(Config(digits, "model"))
seen["summary"] = [line.split()[3] for line in config.summary().splitlines() if "_file" in line or "math" in line]
predictor = create_predictor(config)
config.set_prog_file("changed too late")
seen["names"] = [predictor.get_input_names(), predictor.get_output_names(), fails(predictor.get_input_handle, "x")]
x, y = predictor.get_input_handle("pictures"), predictor.get_output_handle("fetch_name_1")
x.reshape([2, 1, 8, 8])
seen["reshaped"] = x.shape()
given = pictures.copy()
x.copy_from_cpu(given)
given[...] = 0
seen["run()"] = [predictor.run(), x.shape(), x.copy_to_cpu(), y.shape(), str(y.type()), y.lod(), outputs(predictor)]
first = y.copy_to_cpu()
y.copy_to_cpu()[...] = 0
seen["outputs are copies"] = y.copy_to_cpu()
x.reshape([3, 1, 8, 8])
predictor.run()
seen["fewer rows"] = [first, y.copy_to_cpu()]
seen["strided"] = infer(predictor, pictures[::-2].transpose(0, 1, 3, 2))
predictor.clear_intermediate_tensor()
predictor.try_shrink_memory()
seen["after shrinking"] = y.copy_to_cpu()
x.set_lod([[0, 4]])
seen["lod"] = x.lod()
x.set_lod([])

shared = paddle.to_tensor(pictures)
x.share_external_data(shared)
predictor.run()
seen["shared"] = outputs(predictor)
shared[0] = pictures[1]
predictor.run()
seen["shared and changed"] = outputs(predictor)
returned = predictor.run([paddle.to_tensor(pictures[:3])])
seen["run(tensors)"] = [[each.name, *described(each)] for each in returned] + [y.shape(), fails(predictor.run, [])]

with ThreadPoolExecutor(3) as threads:
    x.copy_from_cpu(pictures[2:7])
    threads.submit(predictor.run).result()
    seen["run on another thread"] = y.copy_to_cpu()
    batches = [pictures[:1], pictures[1:3], pictures[3:]]
    seen["clones"] = list(threads.map(infer, [predictor.clone() for _ in batches], batches))
    seen["clones have their own handles"] = y.copy_to_cpu()
    config = Config()
    config.set_model(program, params)
    pool = PredictorPool(tuned(config), 3)
    seen["pool"] = [*threads.map(infer, map(pool.retrieve, range(3)), batches), fails(pool.retrieve, 3)]

config = Config()
buffers = [Path(old, f"inference.{suffix}").read_bytes() for suffix in ("pdmodel", "pdiparams")]
config.set_model_buffer(buffers[0], len(buffers[0]), buffers[1], len(buffers[1]))
config.enable_profile()
seen["from memory"] = config.model_from_memory()
predictor = inference.Predictor(tuned(config))
seen["Paddle 2"] = infer(predictor, np.arange(12, dtype=np.float32).reshape(2, 2, 3), np.float32([3]))

paddle.enable_static()
Path(results).write_bytes(pickle.dumps(seen))
