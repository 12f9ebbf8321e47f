"""The methods of Config that only set or get a value, are ignored, or are refused. Names and defaults are Paddle's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import DeviceError, Error
from ._enums import Precision
from ._process import OTHER_DEVICE

# Each setting is read by the method of its name.
READABLE: dict[str, Any] = {
    "model_dir": "",
    "prog_file": "",
    "params_file": "",
    "model_from_memory": False,
    "cpu_math_library_num_threads": 1,
    "use_gpu": False,
    "gpu_device_id": 0,
    "memory_pool_init_size_mb": 100,
    "fraction_of_gpu_memory_for_pool": 0.0,
    "onednn_enabled": True,
    "onednn_int8_enabled": False,
    "openvino_engine_enabled": False,
    "tensorrt_engine_enabled": False,
    "tensorrt_precision_mode": Precision.Float32,
    "tensorrt_optimization_level": 3,
    "tensorrt_dla_enabled": False,
    "tensorrt_dynamic_shape_enabled": False,
    "tensorrt_explicit_quantization_enabled": False,
    "tensorrt_inspector_enabled": False,
    "tensorrt_varseqlen_enabled": False,
    "tuned_tensorrt_dynamic_shape": False,
    "trt_allow_build_at_runtime": False,
    "shape_range_info_collected": False,
    "shape_range_info_path": "",
    "ir_optim": True,
    "new_ir_enabled": False,
    "glog_info_disabled": False,
    "specify_input_name": False,
    "use_feed_fetch_ops_enabled": False,
    "onnxruntime_enabled": False,
    "lite_engine_enabled": False,
    "use_opencl": False,
    "use_npu": False,
    "npu_device_id": 0,
    "use_xpu": False,
    "xpu_device_id": 0,
}

# No method reads these.
HIDDEN: dict[str, Any] = {
    "threads": None,
    "gpu_precision": Precision.Float32,
    "openvino_precision": Precision.Float32,
    "onednn_bfloat16": False,
    "bfloat16_ops": frozenset(),
    "int8_ops": frozenset(),
    "ops_in_f32": frozenset(),
    "tensorrt_ops_in_f32": frozenset(),
    "ops_outside_tensorrt": frozenset(),
    "low_precision_io": False,
    "profile": False,
}

# Each takes its method's arguments, and gives the settings that change.
SETTERS: dict[str, Callable[..., dict[str, Any]]] = {
    "set_prog_file": lambda path: {"prog_file": str(path)},
    "set_params_file": lambda path: {"params_file": str(path)},
    "set_cpu_math_library_num_threads": lambda threads: {"cpu_math_library_num_threads": threads, "threads": threads},
    "disable_gpu": lambda: {"use_gpu": False},
    "enable_profile": lambda: {"profile": True},
    "enable_low_precision_io": lambda x=True: {"low_precision_io": bool(x)},
    "exp_disable_mixed_precision_ops": lambda ops: {"ops_in_f32": frozenset(ops)},
    "enable_onednn": lambda: {"onednn_enabled": True},
    "disable_onednn": lambda: {"onednn_enabled": False},
    "enable_onednn_bfloat16": lambda: {"onednn_bfloat16": True},
    "set_bfloat16_op": lambda ops: {"bfloat16_ops": frozenset(ops)},
    "enable_onednn_int8": lambda onednn_int8_enabled_op_types=(): {
        "onednn_int8_enabled": True,
        "int8_ops": frozenset(onednn_int8_enabled_op_types),
    },
    "enable_mkldnn_int8": lambda mkldnn_int8_enabled_op_types=(): SETTERS["enable_onednn_int8"](
        mkldnn_int8_enabled_op_types
    ),
    "enable_openvino_engine": lambda inference_precision=Precision.Float32: {
        "openvino_engine_enabled": True,
        "openvino_precision": Precision(inference_precision),
    },
    "exp_disable_tensorrt_ops": lambda ops: {"ops_outside_tensorrt": frozenset(ops)},
    # The rest change only what a getter says.
    "switch_ir_optim": lambda x=True: {"ir_optim": bool(x)},
    "switch_specify_input_names": lambda x=True: {"specify_input_name": bool(x)},
    "enable_new_ir": lambda x=True: {"new_ir_enabled": bool(x)},
    "disable_glog_info": lambda: {"glog_info_disabled": True},
    "set_tensorrt_optimization_level": lambda level: {"tensorrt_optimization_level": level},
    "enable_tensorrt_dla": lambda dla_core=0: {"tensorrt_dla_enabled": True},
    "enable_tensorrt_explicit_quantization": lambda: {"tensorrt_explicit_quantization_enabled": True},
    "enable_tensorrt_inspector": lambda inspector_serialize=False: {"tensorrt_inspector_enabled": True},
    "collect_shape_range_info": lambda path: {"shape_range_info_collected": True, "shape_range_info_path": str(path)},
    "enable_tuned_tensorrt_dynamic_shape": lambda shape_range_info_path="", allow_build_at_runtime=True: {
        "tuned_tensorrt_dynamic_shape": True,
        "shape_range_info_path": str(shape_range_info_path),
        "trt_allow_build_at_runtime": bool(allow_build_at_runtime),
    },
    "set_trt_dynamic_shape_info": (
        lambda min_input_shape=(), max_input_shape=(), optim_input_shape=(), disable_trt_plugin_fp16=False: {
            "tensorrt_dynamic_shape_enabled": bool(min_input_shape)
        }
    ),
}

# These tune Paddle's own engines, and change no answer.
IGNORED = """
    enable_memory_optim enable_new_executor enable_cinn set_optimization_level switch_ir_debug switch_use_feed_fetch_ops
    delete_pass enable_custom_passes set_optim_cache_dir enable_save_optim_model use_optimized_model set_exec_stream
    set_onednn_cache_capacity set_onednn_op disable_onednn_fc_passes
    enable_onnxruntime disable_onnxruntime enable_ort_optimization
    enable_tensorrt_memory_optim exp_disable_tensorrt_dynamic_shape_ops exp_disable_tensorrt_subgraph
    exp_specify_tensorrt_subgraph_precision exp_enable_mixed_precision_ops exp_enable_use_cutlass
    exp_sparse_conv_using_buffer
"""

INNER_VALUES = "irrun keeps no inner values; name the one that you need in irrun.compile(fetch=), or irc --fetch"
PACKED_SEQUENCES = (
    "irrun does not take packed sequences; leave this out, and feed the padded batch that the model declares"
)

# Names, the error that they raise, and what to do instead.
REFUSED: list[tuple[str, type[Error], str]] = [
    (
        """enable_custom_device enable_xpu set_xpu_device_id set_xpu_config xpu_config enable_npu enable_ipu
        set_ipu_config set_ipu_custom_info load_ipu_config enable_lite_engine enable_opencl nnadapter enable_dlnne""",
        DeviceError,
        OTHER_DEVICE,
    ),
    ("enable_tensorrt_varseqlen enable_tensorrt_oss", Error, PACKED_SEQUENCES),
    ("mark_trt_engine_outputs", Error, INNER_VALUES),
    (
        "enable_quantizer quantizer_config",
        Error,
        "call enable_mkldnn_int8(), and save sample inputs beside the program, under its stem and .calibration.npz",
    ),
    ("dist_config set_dist_config", Error, "irrun runs a model on one device; export it whole"),
    ("to_native_config", Error, "irrun has no NativeConfig; call the Config's own getters, or summary()"),
]

# Earlier names, which Paddle 3 mostly still has.
ALIASES = {
    "enable_mkldnn": "enable_onednn",
    "disable_mkldnn": "disable_onednn",
    "mkldnn_enabled": "onednn_enabled",
    "mkldnn_int8_enabled": "onednn_int8_enabled",
    "enable_mkldnn_bfloat16": "enable_onednn_bfloat16",
    "set_mkldnn_cache_capacity": "set_onednn_cache_capacity",
    "set_mkldnn_op": "set_onednn_op",
    "disable_mkldnn_fc_passes": "disable_onednn_fc_passes",
    "tensorrt_oss_enabled": "tensorrt_varseqlen_enabled",
}
