"""Quantisation in float."""

import numpy as np

from .case import Case, f32, given, single, tensor


def quantised(values, scale, wanted, **attributes):
    operands = given("f32", values), given("f32", scale), f32(1)
    return single("quantize_linear", lambda *_: np.float64(wanted), *operands, exact=True, **attributes)


def quantisations():
    values = [[-30, 2.5, 1.5], [0.25, -0.5, 9.5]]
    yield quantised(values, [8], [[-9, 2, 2], [0, 0, 8]], quant_axis=-1, qmax=8)
    yield quantised(values, [8], [[-8, 3, 2], [0, -1, 8]], quant_axis=-1, qmax=8, round_type=1)
    yield quantised(values, [32, 0], [[-119, 10, 6], [127, -128, 127]])
    yield quantised(values, [64, 4, 16], [[-60, 79, 12], [0, -16, 75]], quant_axis=1)
    yield quantised(values, [8], values, quant_axis=-1, only_observer=True)
    yield quantised([-3, 0.5, 1.5, 0.3, 2e-5, 0], [2], [-448, 112, 320, 64, 2.0**-8, 0], quant_axis=-1, qmax=448)
    yield quantised([-3, 0.3, 1.1], [2], [-57344, 8192, 32768], quant_axis=-1, qmax=57344)
    x, coarse = given("f32", [[-3, 0.3, 1], [1, 0.5, 0]]), {"bit_length": 4}
    wanted = np.array([[-21, 3, 6], [6, 3, 0]]) / 7, [3.0]
    yield single("fake_quantize_dequantize_abs_max", lambda _: wanted, x, outputs=2, **coarse)
    by_column = np.array([[-21, 2, 7], [6, 3.5, 0]]) / 7, [3, 0.5, 1]
    name = "fake_channel_wise_quantize_dequantize_abs_max"
    yield single(name, lambda _: by_column, x, quant_axis=1, outputs=2, **coarse)
    name, clipped = "fake_quantize_dequantize_moving_average_abs_max", np.array([[-16, 2, 8], [8, 4, 0]]) / 7
    yield single(name, lambda *_: clipped, x, given("f32", [2]), is_test=True, round_type=0, **coarse)
    yield single("dequantize_linear", lambda x, s: x * s / 7, f32("z", 3), f32(1), quant_axis=-1, qmax=7)
    body = "(%out) = pd_op.dequantize_linear_ (%x, %s) {qmax:7}\n(%out1) = pd_op.abs (%x)"
    yield Case("the in-place form leaves x", body, lambda x, s: (x * s / 7, abs(x)), {"x": f32(3), "s": f32(3)})
    for dtype in ("f16", "f32", "f64"):
        operands = tensor("i8", 4, "z", 2), tensor(dtype, 4)
        yield single("dequantize_linear", lambda x, s: x * s[:, None, None] / 127, *operands)


def fake_quantisations():
    x, coarse = given("f32", [[-3, 0.3, 1], [1, 0.5, 0]]), {"bit_length": 4, "outputs": 2, "exact": True}
    whole, by_column = np.float64([[-7, 1, 2], [2, 1, 0]]), np.float64([[-7, 4, 7], [2, 7, 0]])
    yield single("fake_quantize_abs_max", lambda _: (whole, [3.0]), x, **coarse)
    name = "fake_channel_wise_quantize_abs_max"
    yield single(name, lambda _: (by_column, [3, 0.5, 1]), x, quant_axis=1, is_test=True, **coarse)
    x, scale = given("f32", [-9, 2.5, -0.5, 1.5, 9]), given("f32", [7])
    for name in ("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max_"):
        for round_type, steps in enumerate(np.float64([[-8, 2, 0, 2, 7], [-7, 3, -1, 2, 7]])):
            yield single(name, lambda _, s, q=steps: (q, s), x, scale, is_test=True, round_type=round_type, **coarse)
    body = "(%out) = pd_op.fake_quantize_range_abs_max_ (%x, %s) {is_test:true,bit_length:4}\n(%out1) = pd_op.abs (%x)"
    yield Case("the in-place range form leaves x", body, lambda x, s, q=steps: (q, abs(x)), {"x": x, "s": scale})
    yield single("moving_average_abs_max_scale", lambda x: x, f32("z", 3), is_test=True, exact=True)

    yield single("fake_dequantize_max_abs", lambda x, s: x * s / 300.5, f32("z", 3), f32(1), max_range=300.5)
    yield single("dequantize_abs_max", lambda x, s: x * s / 127, tensor("i8", "z", 3), f32(1), max_range=127.0)
    name, x = "fake_channel_wise_dequantize_max_abs", f32(2, 3, "z", 4)
    yield single(name, lambda x, s: x * s[:, None, None, None] / 127, x, [f32(2)])
    yield single(name, lambda x, s: x * s[:, None, None] / 7, x, [f32(3)], quant_axis=1, quant_bits=[4])
    yield single(name, lambda x, s, t: x * s[:, None, None] * t / 127**2, x, [f32(3), f32(1)], quant_bits=[8, 8])
    yield single(name, lambda x, s, t: x * s * t / 889, x, [f32(4), f32(1)], quant_bits=[4, 8], x_num_col_dims=3)


FAMILIES = {"quantisation": quantisations, "fake_quantisation": fake_quantisations}
