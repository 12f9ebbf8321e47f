"""Matrices that are kept as codes. test/paddle/test_quantised.py holds `weight_quantize` here to Paddle's."""

from functools import partial

import numpy as np

from .case import Tensor, f32, narrow, single, tensor, weight, widen


def round_away(x):
    return np.trunc(x + np.copysign(0.5, np.float64(x)))


def stored_order(rows, columns, bits, arch):
    """For each place in memory, the offset in the matrix of the element whose code is there."""
    offsets, pairs = np.arange(rows * columns).reshape(rows, columns), 16 // bits
    if arch != 70:
        shuffled = offsets.reshape(-1, pairs, 4, 2, columns).swapaxes(1, 2).reshape(rows, columns)
        offsets = shuffled.T.reshape(-1, pairs, rows // 64, 64).swapaxes(1, 2)
    return offsets.reshape(-1, pairs, 2).swapaxes(1, 2).ravel()


def spread(scales, rows, group_size):
    return scales if group_size < 0 else scales.repeat(group_size, 0)[:rows]


def weight_quantize(x, dtype, algo, arch, group_size):
    (rows, columns), bits = x.shape, int(algo[-1])
    most, x = 2 ** (bits - 1) - 1, np.float32(x)
    peaks = abs(x).max(0) if group_size < 0 else np.maximum.reduceat(abs(x), range(0, rows, group_size))
    scales = widen(narrow(peaks / np.float32(most), "f32" if algo == "llm.int8" else dtype))
    codes = round_away(np.nan_to_num(x / np.float32(spread(scales, rows, group_size)))).clip(-most, most)
    if algo == "llm.int8":
        return np.int8(codes.T), scales
    raised = np.uint8(codes + most + 1).ravel()[stored_order(rows, columns, bits, arch)]
    return (raised if bits == 8 else raised[::2] + 16 * raised[1::2]).view(np.int8).reshape(-1, rows), scales


def weight_dequantize(stored, scales, bits, arch, group_size):
    rows, raised = stored.shape[1], stored.view(np.uint8).ravel()
    raised = raised if bits == 8 else np.stack([raised % 16, raised // 16], 1).ravel()
    codes = np.empty(len(raised))
    codes[stored_order(rows, len(raised) // rows, bits, arch)] = raised - 2.0 ** (bits - 1)
    return codes.reshape(rows, -1) * spread(scales, rows, group_size)


def llm_int8_linear(x, codes, bias, scales):
    size, x32 = abs(x), np.float32(x)
    ranges = np.float32(np.where(size > 6, 0, size).max(-1, keepdims=True))
    rounded = round_away(np.nan_to_num(x32 * np.float32(127) * (1 / ranges))).clip(-127, 127) * ranges / 127
    return np.where((size > 6).any((0, 1)), x, rounded) @ (codes.T * scales) + bias


def with_outliers(rng, extents):
    x = rng.uniform(-2, 2, extents) * np.where(rng.random(extents) < 0.02, 20, 1)
    x[0, 0] = 0
    return x


# The bits, the arch, the group size, the dtype, and the rows.
LAYOUTS = [
    (8, 80, -1, "f16", 128), (4, 90, -1, "bf16", 128), (8, 75, 128, "f32", 192), (4, 86, 64, "f32", 192),
    (8, 70, 64, "bf16", 80), (4, 70, -1, "f16", 48),
]  # fmt: skip


def coded_matrices():
    for bits, arch, group_size, dtype, rows in LAYOUTS:
        algo = f"weight_only_int{bits}"
        attributes = {"algo": algo, "arch": arch, "group_size": group_size}
        x = Tensor(dtype, (rows, 16), lambda rng, extents: rng.normal(size=extents) * np.arange(16))
        reference = partial(weight_quantize, dtype=dtype, **attributes)
        yield single("weight_quantize", reference, x, outputs=2, exact=True, **attributes)

        matrix = partial(weight_dequantize, bits=bits, arch=arch, group_size=group_size)
        groups = [-(-rows // group_size)] * (group_size > 0)
        codes, scales = tensor("i8", 2 * bits, rows), tensor(dtype, *groups, 16, low=0.01, high=0.1)
        operands = tensor(dtype, "n", "z", rows), weight(codes), weight(tensor(dtype, 16)), weight(scales)
        attributes = {"weight_dtype": f"int{bits}", "arch": arch, "group_size": group_size}
        yield single("weight_only_linear", lambda x, c, b, s, m=matrix: x @ m(c, s) + b, *operands, **attributes)
        if arch != 70:
            yield single("weight_dequantize", matrix, codes, scales, algo=algo, group_size=group_size)

    matrix, codes = partial(weight_dequantize, bits=4, arch=80, group_size=-1), tensor("i8", 4, 64)
    operands = f32(64), codes, None, f32(8)
    yield single("weight_only_linear", lambda x, c, s: x @ matrix(c, s), *operands, weight_dtype="int4")
    attributes = {"algo": "weight_only_int4", "out_dtype": "float16"}
    yield single("weight_dequantize", matrix, codes, f32(8), results=("f16",), **attributes)
    reference = partial(weight_quantize, dtype="f16", algo="llm.int8", arch=80, group_size=-1)
    x = tensor("f16", "h", 16)
    yield single("weight_quantize", reference, x, outputs=2, results=("i8", "f32"), algo="llm.int8")
    for dtype in ("f16", "f32"):
        x, codes = Tensor(dtype, ("n", "h", 32), with_outliers), weight(tensor("i8", 5, 32))
        yield single("llm_int8_linear", llm_int8_linear, x, codes, tensor(dtype, 5), f32(5, low=0.01, high=0.1))


FAMILIES = {"weight_only": coded_matrices}
