"""Each op of docs/ops.md at a size that a model gives it, with the arithmetic that it cannot do without.

Arithmetic is counted in steps: one add, comparison or multiply-add of one element.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
from cases.case import Tensor, f32, given, single, tensor, weight

FUNCTION = 16  # steps of an exp, a log or a sine: a reduction and a polynomial
DRAW = 12  # steps of a hash that gives a random number

UNTIMED = {
    "it computes nothing: it is control flow, or the program's structure": (
        "cf.yield assert if while builtin.combine builtin.slice builtin.split builtin.parameter builtin.set_parameter "
        "builtin.shadow_output data feed fetch print"
    ),
    "it gives a few numbers that follow from extents or attributes": (
        "assign_value full_int_array is_empty numel shape shape64"
    ),
    "it has no operand, so it is computed while compiling": "full tril_indices triu_indices",
    "complex values become pairs, and these ops the transforms, functions and copies that are timed": (
        "as_complex as_real complex conj fft_c2c fft_c2r fft_r2c imag real"
    ),
    "tensor arrays become the copies, slices and joins that are timed": (
        "array_length array_read array_remove array_to_tensor array_write assign_array create_array slice_array "
        "slice_array_dense"
    ),
}


@dataclass
class Entry:
    name: str
    body: str
    operands: dict
    fetched: list
    each: float  # steps for each element of the largest tensor
    besides: float  # further steps
    reads: float | None  # of the first operand it need read only so many bytes for each that it writes

    def text(self):
        lines = [
            f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}}'
            if operand.is_weight
            else f'(%{name}) = pd_op.data () {{name:"{name}"}} -> {operand.type_text()}'
            for name, operand in self.operands.items()
        ]
        lines += [self.body, *(f'() = pd_op.fetch (%{name}) {{name:"{name}"}}' for name in self.fetched)]
        return "{\n" + "\n".join(lines) + "\n}\n"


def ops(names, *operands, each=1, besides=0, reads=None, outputs=1, last=False, pieces=0, **attributes):
    """Operands are as for `single`. With `last` only the last output counts; with `pieces` the first is a list."""
    for name in names.split():
        case = single(name, None, *operands, outputs=outputs, **attributes)
        body, fetched = case.body, re.findall(r"%(out\d*)", case.body)[-1 if last else 0 :]
        if pieces:
            fetched = [f"piece{i}" for i in range(pieces)]
            body += f"(%{', %'.join(fetched)}) = builtin.split (%out)"
        yield Entry(name, body, case.operands, fetched, each, besides, reads)


def number(value, dtype="f32"):
    return weight(given(dtype, [value]))


def indices(limit, *shape):
    return tensor("i64", *shape, low=0, high=limit)


def learned(*shape):
    return weight(f32(*shape, low=0.01, high=0.1))


def boxes(*shape, side=600):
    def draw(rng, _):
        corner = rng.uniform(0, 0.7 * side, (*shape, 2))
        return np.concatenate([corner, corner + rng.uniform(0.03, 0.3, corner.shape) * side], -1)

    return Tensor("f32", (*shape, 4), draw)


def sparse_scores(*shape):
    return Tensor("f32", shape, lambda rng, extents: rng.random(extents) ** 300)


def sorting(length):
    """Steps for each element: a comparison and a move on each level."""
    return 2 * math.log2(length)


ROWS, WIDTH = 1024, 1024
X, UNIT, POSITIVE = f32(ROWS, WIDTH), f32(ROWS, WIDTH, low=0.01, high=0.99), f32(ROWS, WIDTH, low=1, high=9)
INTEGERS, MASK, ROW = tensor("i32", ROWS, WIDTH, low=0, high=32), tensor("b", ROWS, WIDTH), learned(WIDTH)
IMAGE, VOLUME, CHANNELS = f32(1, 64, 128, 128), f32(1, 32, 16, 48, 48), learned(64)
FEATURES, TOKENS = f32(1, 128, 56, 56), f32(1, 256, 512)


def elementwise():
    yield from ops("relu relu6 leaky_relu hardtanh hardshrink thresholded_relu softshrink softsign", X, each=3)
    yield from ops("hardsigmoid hardswish abs ceil floor rint round trunc sign square reciprocal increment", X, each=3)
    yield from ops("isfinite isinf isnan", X)
    yield from ops("sqrt rsqrt", POSITIVE, each=4)
    yield from ops("celu elu selu gelu sigmoid silu swish mish stanh tanh_shrink", X, each=FUNCTION)
    yield from ops("exp expm1 erf sin cos tan atan sinh cosh tanh asinh", X, each=FUNCTION)
    yield from ops("asin acos atanh logit log log2 log10 log1p", UNIT, each=FUNCTION)
    yield from ops("acosh", POSITIVE, each=FUNCTION)
    yield from ops("softplus logsigmoid erfinv", UNIT, each=2 * FUNCTION)
    yield from ops("lgamma gammaln", POSITIVE, each=2 * FUNCTION)
    yield from ops("pow", POSITIVE, y=0.3, each=2 * FUNCTION)
    yield from ops("elementwise_pow", POSITIVE, X, each=2 * FUNCTION)
    yield from ops("atan2 swiglu", X, X, each=FUNCTION)
    yield from ops("add subtract multiply divide maximum minimum fmax fmin copysign heaviside", X, X)
    yield from ops("equal not_equal less_than less_equal greater_than greater_equal", X, X)
    yield from ops("floor_divide trunc_divide remainder", X, POSITIVE, each=8)
    yield from ops("logical_and logical_or logical_xor", MASK, MASK, each=0)
    yield from ops("logical_not", MASK, each=0)
    yield from ops("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", INTEGERS, INTEGERS)
    yield from ops("bitwise_not", INTEGERS)
    yield from ops("cast", X, dtype="int32")
    yield from ops("scale", X, number(3), bias=1)
    yield from ops("clip", X, number(-1), number(1))
    yield from ops("isclose allclose", X, X, number(1e-5, "f64"), number(1e-8, "f64"), each=5)
    yield from ops("lerp", X, X, UNIT)
    yield from ops("where", MASK, X, X)
    yield from ops("masked_fill", X, MASK, number(0))
    yield from ops("add_n", [X, X, X])
    yield from ops("prelu", IMAGE, CHANNELS, mode="channel")
    yield from ops("maxout", IMAGE, groups=2)
    yield from ops("quantize_linear dequantize_linear", X, ROW, None, each=5)
    yield from ops("fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", X, each=8)
    yield from ops("fake_quantize_dequantize_moving_average_abs_max", X, number(2), is_test=True, each=6)
    yield from ops("fake_quantize_abs_max fake_channel_wise_quantize_abs_max", X, each=6)
    yield from ops("fake_quantize_range_abs_max", X, number(2), is_test=True, each=4)
    yield from ops("fake_quantize_moving_average_abs_max", X, number(2), is_test=True, each=4)
    yield from ops("fake_dequantize_max_abs dequantize_abs_max", X, number(2), max_range=127.0, each=2)
    yield from ops("fake_channel_wise_dequantize_max_abs", X, [ROW], each=2)
    yield from ops("moving_average_abs_max_scale", X, is_test=True)
    codes = tensor("i8", WIDTH, WIDTH)
    yield from ops("weight_quantize", X, outputs=2, each=8)
    yield from ops("weight_dequantize", codes, ROW, each=2)
    yield from ops("weight_only_linear", f32(1, WIDTH), weight(codes), None, ROW, weight_dtype="int8", each=2)
    yield from ops("llm_int8_linear", f32(1, WIDTH), weight(codes), None, ROW, each=2)


def creation():
    shape, one = [ROWS, WIDTH], given("f32", [1])
    yield from ops("assign memcpy memcpy_d2h memcpy_h2d shadow_feed share_data", X)
    yield from ops("assign_out", X, X, reads=0)
    yield from ops("arange", given("i64", [0]), given("i64", [2**20]), given("i64", [1]))
    yield from ops("empty", given("i64", shape))
    yield from ops("eye", given("i64", [ROWS]), given("i64", [WIDTH]))
    yield from ops("empty_like", X, reads=0)
    yield from ops("fill full_like", X, one, reads=0)
    yield from ops("refill full_batch_size_like", X, shape=shape, value=1, reads=0)
    yield from ops("full_with_tensor", one, shape=shape)
    yield from ops("linspace", one, given("f32", [9]), number=[2**20])
    yield from ops("logspace", one, given("f32", [9]), number(2**20, "i32"), number(2), each=FUNCTION)
    yield from ops("one_hot", indices(WIDTH, ROWS), num_classes=[WIDTH])
    yield from ops("sequence_mask", indices(WIDTH, ROWS), max_len=[WIDTH])
    yield from ops("bernoulli", UNIT, each=DRAW)
    yield from ops("rrelu", X, each=DRAW)
    yield from ops("dropout", X, None, number(0.1), each=DRAW)
    yield from ops("uniform", weight(given("i64", shape)), number(0), number(1), each=DRAW)
    yield from ops("randint", shape=shape, high=1000, each=DRAW)
    yield from ops("gaussian", shape=shape, each=DRAW + 2 * FUNCTION)
    yield from ops("gumbel_softmax", X, each=DRAW + 3 * FUNCTION)
    yield from ops("multinomial", f32(8, 32000, low=0), num_samples=[1], each=2)
    yield from ops("randperm", n=100000, each=DRAW)


def movement():
    yield from ops("flatten", IMAGE)
    yield from ops("reshape", X, shape=[-1, 64])
    yield from ops("squeeze unsqueeze", IMAGE, axis=[0])
    yield from ops("transpose", IMAGE, perm=[0, 2, 3, 1])
    yield from ops("concat stack", [FEATURES] * 3, axis=1)
    yield from ops("split", X, sections=[256, 768], axis=[1], pieces=2)
    yield from ops("split_with_num", X, num=4, axis=[1], pieces=4)
    yield from ops("unbind unstack", f32(ROWS, 4, 256), axis=1, pieces=4)
    yield from ops("broadcast_tensors", [f32(ROWS, 1), f32(1, WIDTH)], pieces=2)
    yield from ops("meshgrid", [f32(ROWS), f32(WIDTH)], pieces=2)
    yield from ops("expand", f32(ROWS, 1), shape=[ROWS, WIDTH])
    yield from ops("expand_as", f32(1, WIDTH), target_shape=[ROWS, WIDTH])
    yield from ops("tile", f32(256, 256), repeat_times=[4, 4])
    yield from ops("flip reverse", X, axis=[1])
    yield from ops("roll", f32(1, 112, 112, 96), shifts=[-3, -3], axis=[1, 2])
    yield from ops("repeat_interleave", f32(ROWS, 512), repeats=2, axis=1)
    yield from ops("repeat_interleave_with_tensor_index", f32(ROWS, 256), indices(8, ROWS), axis=0)
    yield from ops("tril triu fill_diagonal", X)
    yield from ops("diag", f32(ROWS))
    yield from ops("diag_embed", f32(64, 128))
    yield from ops("diagonal", f32(16384, 8, 8), axis1=1, axis2=2)
    yield from ops("trace", f32(16384, 8, 8), axis1=1, axis2=2)
    yield from ops("fill_diagonal_tensor", X, f32(ROWS))
    yield from ops("pad", IMAGE, number(0), paddings=[0, 0, 0, 0, 1, 1, 1, 1])
    yield from ops("pad3d", VOLUME, paddings=[1] * 6, mode="reflect")
    yield from ops("channel_shuffle", IMAGE, groups=2)
    yield from ops("shuffle_channel", IMAGE, group=2)
    yield from ops("pixel_shuffle", IMAGE, upscale_factor=2)
    yield from ops("pixel_unshuffle", IMAGE, downscale_factor=2)
    yield from ops("temporal_shift", f32(8, 64, 56, 56), seg_num=8)
    yield from ops("crop", IMAGE, shape=[1, 64, 100, 100], offsets=[0, 0, 9, 9], reads=1)
    yield from ops("slice", X, axes=[1], starts=[100], ends=[900], reads=1)
    yield from ops("strided_slice", IMAGE, axes=[2, 3], starts=[0, 0], ends=[128, 128], strides=[2, 2])
    part = {"axes": [1], "starts": [100], "ends": [612], "steps": [1]}
    yield from ops("set_value", X, values=[1], **part)
    yield from ops("set_value_with_tensor", X, f32(ROWS, 512), **part)


def indexing():
    table, chosen, places = f32(8192, 256), indices(8192, 4096), indices(WIDTH, ROWS, 256)
    yield from ops("embedding embedding_with_scaled_gradient", indices(4096, 4096), learned(4096, 256))
    yield from ops("gather index_select", table, chosen, axis=0, reads=1)
    yield from ops("gather_nd", f32(64, 128, 256), indices(64, 4096, 2), reads=1)
    yield from ops("index_sample", X, places)
    yield from ops("take_along_axis", X, places, axis=1)
    yield from ops("multiplex", [X, X], indices(2, ROWS, 1), reads=0)
    yield from ops("gather_tree", indices(30000, 256, 64, 8), indices(8, 256, 64, 8))
    yield from ops("masked_select", X, MASK)
    yield from ops("nonzero", MASK)
    yield from ops("bincount", indices(1000, 2**20), None, minlength=[0])
    yield from ops("histogram", X, min=-2, max=2, each=4)
    yield from ops("index_add", table, chosen, f32(4096, 256))
    yield from ops("index_put", table, [chosen], f32(4096, 256))
    yield from ops("scatter", table, chosen, f32(4096, 256))
    yield from ops("scatter_nd_add", table, indices(8192, 4096, 1), f32(4096, 256))
    yield from ops("put_along_axis", X, places, f32(ROWS, 256), axis=1)


def reductions():
    yield from ops("sum mean max min amax amin prod nansum frobenius_norm p_norm argmax argmin", UNIT, axis=[1], each=2)
    yield from ops("std var", X, axis=[1], each=3)
    yield from ops("all any", MASK, axis=[1], each=0)
    yield from ops("mean_all l1_norm squared_l2_norm", X)
    yield from ops("dist equal_all", X, X, each=2)
    yield from ops("reduce_as", X, f32(1, WIDTH))
    yield from ops("clip_by_norm", X, max_norm=1, each=2)
    yield from ops("renorm", X, p=2, axis=0, max_norm=1, each=2)
    yield from ops("logsumexp", X, axis=[1], each=FUNCTION)
    yield from ops("cumsum", X, axis=[1])
    yield from ops("cumprod", f32(ROWS, WIDTH, low=0.99, high=1.01), dim=[1])
    yield from ops("cummax cummin", X, axis=[1], outputs=2, each=2)
    yield from ops("logcumsumexp", f32(256, WIDTH), axis=[1], each=2 * FUNCTION)
    rows = f32(256, WIDTH)
    yield from ops("argsort mode", rows, outputs=2, each=sorting(WIDTH))
    yield from ops("median nanmedian", rows, axis=[1], each=8)
    yield from ops("kthvalue", rows, k=100, outputs=2, each=8)
    yield from ops("topk", f32(32, 32000), k=[50], outputs=2)
    ascending = given("f32", np.linspace(-2, 2, WIDTH))
    yield from ops("searchsorted", ascending, rows, each=sorting(WIDTH))
    yield from ops("unique", indices(5000, 100000), each=sorting(100000))
    yield from ops("unique_consecutive", indices(2, 2**19))


def norms_and_losses():
    labels = indices(WIDTH, ROWS, 1)
    yield from ops("softmax log_softmax", X, each=FUNCTION + 3)
    yield from ops("fused_softmax_mask", f32(1, 16, 256, 256), f32(1, 1, 256, 256), each=FUNCTION + 4)
    yield from ops("fused_softmax_mask_upper_triangle", f32(1, 16, 256, 256), each=FUNCTION / 2)
    yield from ops("affine_channel instance_norm", IMAGE, CHANNELS, CHANNELS, each=4)
    yield from ops("group_norm", IMAGE, CHANNELS, CHANNELS, groups=32, each=4)
    yield from ops("batch_norm_", IMAGE, *[CHANNELS] * 4)
    yield from ops("norm", IMAGE, each=2)
    yield from ops("layer_norm", X, ROW, ROW, each=5)
    yield from ops("rms_norm", X, ROW, normalized_shape=[WIDTH], each=3)
    yield from ops("fused_bias_residual_layernorm fused_rms_norm_quant", X, ROW, X, ROW, ROW, outputs=2, each=7)
    yield from ops("fused_bias_dropout_residual_layer_norm", X, X, ROW, ROW, ROW, is_test=True, each=7)
    yield from ops("fused_bias_act", X, ROW, each=FUNCTION)
    angles = f32(1, ROWS, 1, 64)
    yield from ops("fused_rotary_position_embedding", f32(1, ROWS, 16, 64), None, None, angles, angles, each=2)
    yield from ops("bce_loss sigmoid_cross_entropy_with_logits", UNIT, UNIT, each=2 * FUNCTION)
    yield from ops("log_loss", f32(2**20, 1, low=0, high=1), f32(2**20, 1, low=0, high=1), each=2 * FUNCTION)
    yield from ops("kldiv_loss", X, UNIT, each=FUNCTION)
    yield from ops("huber_loss", X, X, each=5)
    yield from ops("label_smooth", UNIT, epsilon=0.1)
    yield from ops("cross_entropy_with_softmax margin_cross_entropy", UNIT, labels, outputs=2, each=FUNCTION + 3)
    yield from ops("nll_loss", f32(65536, 16), indices(16, 65536))


def products():
    a, b, batch = f32(256, 512), learned(512, 512), f32(12, 128, 128)
    dense, attended = 256 * 512 * 512, 8 * 256 * 256 * (2 * 64 + FUNCTION)
    yield from ops("matmul", a, b, besides=dense)
    yield from ops("linear_v2 fused_gemm_epilogue", a, b, learned(512), besides=dense)
    yield from ops("addmm", a, a, b, besides=dense)
    yield from ops("multi_dot", [a, b, b], besides=2 * dense)
    yield from ops("bmm", batch, batch, each=128)
    yield from ops("baddbmm", batch, batch, batch, each=128)
    yield from ops("einsum", [batch, batch], equation="bik,bjk->bij", each=128)
    yield from ops("bilinear", f32(256, 64), f32(256, 64), learned(32, 64, 64), besides=256 * 32 * 64 * 65)
    yield from ops("mv", X, f32(WIDTH))
    yield from ops("dot", X, X)
    yield from ops("cross", f32(2**18, 3), f32(2**18, 3), axis=1, each=2)
    yield from ops("kron", f32(32, 32), f32(32, 32))
    yield from ops("inverse", f32(64, 32, 32), each=32)
    yield from ops("det slogdet slogdet_v2", f32(64, 32, 32), each=11)
    yield from ops("fourier", X, X, outputs=2, each=3 * math.log2(WIDTH))
    yield from ops("on_parts", X, X, X, X, function="multiply", outputs=2, each=4)
    yield from ops("angle", X)
    yield from ops("frame", f32(2**18), frame_length=512, hop_length=128)
    yield from ops("overlap_add", f32(512, 2048), hop_length=128)
    yield from ops("spectral_norm", X, ROW, ROW, each=4)
    heads = f32(1, 256, 8, 64)
    yield from ops("flash_attn memory_efficient_attention", heads, heads, heads, besides=attended)
    layer = TOKENS, None, None, learned(3, 8, 64, 512), None, None, None, b
    yield from ops("fused_attention", *layer, is_test=True, outputs=20, last=True, besides=4 * dense + attended)
    layer = TOKENS, None, None, learned(512, 2048), None, learned(2048, 512)
    yield from ops("fused_feedforward", *layer, is_test=True, besides=8 * dense)
    step = f32(1, 3 * 16 * 64), f32(2, 1, 16, 1024, 64), None, None, None, given("i32", [[1000]])
    yield from ops("masked_multihead_attention_", *step, outputs=2)
    lstm = f32(100, 8, 256), [f32(1, 8, 256)] * 2, [learned(1024, 256)] * 2 + [ROW] * 2
    yield from ops("rnn", *lstm, mode="LSTM", input_size=256, hidden_size=256, is_test=True, besides=800 * 512 * 1024)
    tagged = f32(16, 128, 32), learned(32, 32), given("i64", [128] * 16)
    yield from ops("viterbi_decode", *tagged, outputs=2, each=3 * 32)


def windows():
    same, doubling = {"paddings": [1, 1]}, {"strides": [2, 2], "paddings": [1, 1]}
    small = f32(1, 32, 8, 24, 24)
    yield from ops("conv2d", FEATURES, learned(128, 128, 3, 3), **doubling, each=128 * 9 / 4)
    yield from ops("conv2d_transpose", f32(1, 128, 28, 28), learned(128, 64, 4, 4), **doubling, each=128 * 4)
    yield from ops("depthwise_conv2d", IMAGE, learned(64, 1, 3, 3), groups=64, **same, each=9)
    yield from ops(
        "depthwise_conv2d_transpose", f32(1, 64, 64, 64), learned(64, 1, 4, 4), groups=64, **doubling, each=4
    )
    yield from ops("conv3d", small, learned(32, 32, 3, 3, 3), paddings=[1, 1, 1], each=32 * 27)
    yield from ops("conv3d_transpose", small, learned(32, 32, 2, 2, 2), strides=[2, 2, 2], each=32)
    deformed = f32(1, 64, 56, 56), f32(1, 18, 56, 56), learned(64, 64, 3, 3), f32(1, 9, 56, 56)
    yield from ops("deformable_conv", *deformed, **same, each=(64 + 4) * 9)
    planar, spatial = {"kernel_size": [3, 3], **doubling}, {"kernel_size": [2, 2, 2], "strides": [2, 2, 2]}
    yield from ops("pool2d", IMAGE, pooling_type="max", **planar, each=9 / 4)
    yield from ops("pool3d", VOLUME, pooling_type="avg", **spatial)
    yield from ops("lp_pool2d", IMAGE, norm_type=2, **planar, each=9 / 4)
    yield from ops("max_pool2d_with_index", IMAGE, outputs=2, **planar, each=3 * 9 / 4)
    yield from ops("max_pool3d_with_index", VOLUME, outputs=2, **spatial, each=3)
    yield from ops("fractional_max_pool2d", IMAGE, output_size=[90, 90], random_u=0.3)
    yield from ops("fractional_max_pool3d", VOLUME, output_size=[11, 34, 34], random_u=0.3)
    corners = np.arange(128 * 128).reshape(128, 128)[::2, ::2]
    places = given("i32", np.broadcast_to(corners, (1, 64, 64, 64)))
    yield from ops("unpool", f32(1, 64, 64, 64), places, output_size=[128, 128])
    places = given("i32", np.broadcast_to(corners.reshape(16, 16, 16), (1, 32, 16, 16, 16)))
    yield from ops("unpool3d", f32(1, 32, 16, 16, 16), places, output_size=[32, 32, 32])
    patches = {"kernel_sizes": [3, 3], "paddings": [1, 1, 1, 1]}
    yield from ops("unfold", f32(1, 32, 64, 64), **patches)
    yield from ops("fold", f32(1, 32 * 9, 64 * 64), output_sizes=[64, 64], **patches)


def resampling():
    picture, size = f32(1, 64, 64, 64), {"out_h": 128, "out_w": 128}
    yield from ops("nearest_interp", picture, **size)
    yield from ops("bilinear_interp", picture, **size, each=3)
    yield from ops("bicubic_interp", picture, **size, each=6)
    yield from ops("linear_interp", f32(1, 128, 4000), out_w=8000, each=2)
    yield from ops("trilinear_interp", f32(1, 32, 8, 24, 24), out_d=16, out_h=48, out_w=48, each=4)
    yield from ops("interp_antialias", f32(1, 3, 600, 600), out_h=224, out_w=224, each=3)
    yield from ops("affine_grid", f32(8, 2, 3), output_shape=[8, 3, 256, 256], each=2)
    yield from ops("grid_sample", IMAGE, f32(1, 128, 128, 2, low=-1, high=1), each=4)
    regions = f32(1, 196, 50, 50), boxes(100, side=50), given("i32", [100])
    bins = {"pooled_height": 7, "pooled_width": 7}
    yield from ops("roi_align", *regions, **bins, sampling_ratio=2, each=16)
    yield from ops("roi_pool", *regions, **bins, each=5)
    yield from ops("psroi_pool", *regions, **bins, output_channels=4)


def detection():
    priors = {"min_sizes": [30], "max_sizes": [60], "aspect_ratios": [2, 3], "variances": [0.1, 0.1, 0.2, 0.2]}
    yield from ops("prior_box", f32(1, 1, 150, 150), f32(1, 1, 300, 300), outputs=2, **priors)
    decoded = boxes(8732), f32(8732, 4), f32(16, 8732, 4)
    yield from ops("box_coder", *decoded, code_type="decode_center_size", each=FUNCTION / 2 + 4)
    head = f32(1, 255, 52, 52), given("i32", [[416, 416]])
    yield from ops("yolo_box", *head, anchors=[10, 13, 16, 30, 33, 23], class_num=80, outputs=2, each=FUNCTION)
    levels = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224}
    yield from ops("distribute_fpn_proposals", boxes(20000), **levels, pieces=4, each=FUNCTION / 2)
    overlap = 16  # steps for a pair of boxes; each box meets half of those that are kept
    yield from ops("nms", boxes(2000), threshold=0.5, besides=2000 * 860 * overlap / 2)
    found, kept = (boxes(1, 8400), sparse_scores(1, 80, 8400)), {"nms_top_k": 400, "keep_top_k": 100}
    yield from ops("multiclass_nms3 matrix_nms", *found, score_threshold=0.05, **kept, besides=80 * 84**2 * overlap / 2)
    anchors = boxes(50, 50, 15)
    proposed = f32(1, 15, 50, 50), f32(1, 60, 50, 50, low=-0.2, high=0.2), given("f32", [[600, 600]]), anchors
    limits = {"pre_nms_top_n": 2000, "post_nms_top_n": 1000, "nms_thresh": 0.7, "min_size": 1}
    yield from ops("generate_proposals", *proposed, f32(50, 50, 15, 4, low=1), **limits, besides=1000**2 * overlap / 2)


FAMILIES = (
    elementwise,
    creation,
    movement,
    indexing,
    reductions,
    norms_and_losses,
    products,
    windows,
    resampling,
    detection,
)


def entries():
    return [entry for family in FAMILIES for entry in family()]
