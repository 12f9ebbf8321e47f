"""Elementwise ops, casts, copies and fills."""

import math

import numpy as np

from .case import DTYPES, FLOATS, NUMBERS, PADDLE_NAMES, Case, f32, given, single, tensor

erf = np.vectorize(math.erf, otypes=[np.float64])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hardswish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def gelu(x):
    return x * (1 + erf(x / math.sqrt(2))) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def stored(attribute):
    """Paddle keeps these attributes as f32."""
    return float(np.float32(attribute))


REAL_FUNCTIONS = [
    ("sqrt", np.sqrt, {}),
    ("exp", np.exp, {}),
    ("erf", erf, {}),
    ("sin", np.sin, {}),
    ("cos", np.cos, {}),
    ("tanh", np.tanh, {}),
    ("relu", lambda x: np.maximum(x, 0), {}),
    ("relu6", lambda x: np.clip(x, 0, 6), {}),
    ("sigmoid", sigmoid, {}),
    ("silu", lambda x: x * sigmoid(x), {}),
    ("swish", lambda x: x * sigmoid(x), {}),
    ("hardsigmoid", lambda x: np.clip(x * stored(0.2) + 0.5, 0, 1), {}),
    ("hardsigmoid", lambda x: np.clip(x * stored(0.1666667) + 0.25, 0, 1), {"slope": 0.1666667, "offset": 0.25}),
    ("hardswish", hardswish, {}),
    ("gelu", gelu, {}),
    ("gelu", tanh_gelu, {"approximate": True}),
]


def unary():
    for name, reference, attributes in REAL_FUNCTIONS:
        yield single(name, reference, f32("z", 37, low=-8, high=8), **attributes)
        for dtype in ("f16", "bf16", "f64"):
            yield single(name, reference, tensor(dtype, 19, low=-7, high=7), **attributes)
    for dtype in NUMBERS:
        yield single("abs", np.abs, tensor(dtype, 67), exact=True)
        yield single("square", np.square, tensor(dtype, 67))
    yield single("abs", np.abs, given("i32", [-(2**31), -1, 0]))
    yield single("tanh", np.tanh, f32())
    yield single("exp", np.exp, f32(3, 0, 2))
    odd = given("f32", [np.nan, np.inf, -np.inf, -0.0, 100, -100])
    yield single("relu", lambda x: np.where(x > 0, x, 0), odd, exact=True)
    yield single("relu6", lambda x: np.clip(x, 0, 6), odd, exact=True)
    yield single("sigmoid", sigmoid, odd)
    yield from scalings()


def scalings():
    for dtype in FLOATS:
        yield single("scale", lambda x: x * 1.5 - 0.25, tensor(dtype, "w"), scale=1.5, bias=-0.25)
    yield single("scale", lambda x: (x + 3) * -2, f32(5, 3), scale=-2, bias=3, bias_after_scale=False)
    yield single("scale", lambda x, factor: x * factor + 1, f32("n", 9), f32(1), bias=1)
    yield single("scale", lambda x: x, f32(9), scale=1, exact=True)
    yield single("scale", lambda x: x * 3 + 2, tensor("i32", 21), scale=3, bias=2)
    # Both scalars become integers first.
    yield single("scale", lambda x: x * 0 + 1, tensor("i64", 5), scale=0.5, bias=1.75)
    yield single("dropout", lambda x: x * 0.75, f32("w"), None, p=0.25, is_test=True)
    yield single("dropout", lambda x: x, f32(7), None, p=0.25, is_test=True, mode="upscale_in_train", exact=True)


def divide(x, y):
    """Integers are divided towards zero."""
    if x.dtype.kind == "f":
        return x / y
    return np.asarray(x // y + ((x % y != 0) & ((x < 0) != (y < 0)))).astype(x.dtype)


COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less_than": np.less,
    "less_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_equal": np.greater_equal,
}

BROADCASTS = [
    ((), ()),
    ((), (3, 5)),
    ((5, 1, 9), (3, 1)),
    ((2, 3, 4, 17), (3, 1, 1)),
    ((1, 2, 1, 2, 1, 2, 1, 2, 3), (2, 1, 2, 1, 2, 1, 2, 1, 3)),
    ((0, 3), (1, 3)),
    (("n", "z", 5), (5,)),
    (("n", 1, "w"), ("h", 1)),
    (("h", "w"), ("h", "w")),
    # Whether these broadcast is known only when they are fed.
    (("h", "w"), ("h", "u")),
    (("u", 3), ("w", 3)),
]


def binary():
    for dtype in NUMBERS:
        for name, reference in {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}.items():
            yield single(name, reference, tensor(dtype, 37), tensor(dtype, 37))
        yield single("divide", divide, tensor(dtype, 37), tensor(dtype, 37, low=1, high=9))
    yield single("add", np.logical_or, tensor("b", 37), tensor("b", 37))
    yield single("multiply", np.logical_and, tensor("b", 37), tensor("b", 37))
    yield single("divide", np.logical_and, tensor("b", 37), given("b", [True]))
    yield single("divide", divide, given("i32", [7, -7, 7, -7, -(2**31)]), given("i32", [2, 2, -2, -2, -1]))
    yield single("divide", divide, given("f32", [1, -1, 0, np.inf]), given("f32", [0, 0, 0, np.inf]))
    for dtype in DTYPES:
        yield single("less_than", np.less, tensor(dtype, 37), tensor(dtype, 37))
    for name, reference in COMPARISONS.items():
        yield single(name, reference, tensor("i64", "w", low=-1, high=2), tensor("i64", 3, 1, low=-1, high=2))
        edges = [np.nan, -np.inf, -0.0, 0.0, 1.0, np.inf]
        yield single(name, reference, given("f32", edges), given("f32", np.reshape(edges, (-1, 1))))
    for left, right in BROADCASTS:
        yield single("subtract", np.subtract, f32(*left), f32(*right))


def cast(source, dtype):
    def reference(x):
        return np.trunc(x).astype(np.int64) if x.dtype.kind == "f" and dtype[0] in "iu" else x

    return single("cast", reference, source, dtype=PADDLE_NAMES[dtype], results=(dtype,), exact=True)


def casts():
    for source in DTYPES:
        for target in DTYPES:
            yield cast(tensor(source, 19, low=-120, high=120) if source in FLOATS else tensor(source, 19), target)
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8]
    edges = given("f32", [*ties, 65519, 65520, 2.0**-24, 2.0**-25, 1e-40, 3.4e38, 0, -0.0, np.inf, -np.inf, np.nan])
    for target in ("f16", "bf16", "f64", "b"):
        yield cast(edges, target)
    yield cast(given("f16", [2.0**-24, -(2.0**-14), 65504, np.inf, np.nan]), "f32")


def creation():
    for dtype, name in PADDLE_NAMES.items():
        yield single("full", lambda: np.full((3, 7), 3), shape=[3, 7], value=3, dtype=name, results=(dtype,))
    yield single("full", lambda: np.float64(0.1), shape=[], value=0.1, dtype="float64", results=("f64",), exact=True)
    yield single("full", lambda: np.full((70, 71), -np.inf), shape=[70, 71], value=-np.inf)
    yield single("full", lambda: np.zeros((0, 2)), shape=[0, 2], value=1)
    yield single("full", lambda: np.array([2**53 + 1]), shape=[1], value=2**53 + 1, dtype="int64")
    yield single("full_int_array", lambda: np.array([2**40, -1, 0]), value=[2**40, -1, 0])
    yield single("full_int_array", lambda: np.zeros(0, np.int32), value=[], dtype="int32")
    yield single("full_like", lambda x: np.full(x.shape, 2.5), f32("z", "w"), value=2.5)
    yield single("full_like", lambda x, v: np.full(x.shape, v, np.int32), f32("n"), f32(1, high=99), dtype="int32")
    yield single("shape", lambda x: np.array(x.shape, np.int32), f32("n", 3, "z"))
    yield single("shape64", lambda x: np.array(x.shape, np.int64), tensor("u8", "h", "w"))
    yield single("shape64", lambda x: np.zeros(0, np.int64), f32())
    for name in ("assign", "memcpy_d2h", "memcpy_h2d", "shadow_feed"):
        yield single(name, lambda x: x, tensor("i16", "z", 3))
    twice = '(%out) = "pd_op.relu" (%x)\n(%out1) = "pd_op.relu" (%x)\n(%out2) = "pd_op.assign" (%out)'
    yield Case("one value as three outputs", twice, lambda x: (np.maximum(x, 0),) * 3, {"x": f32("w")})


FAMILIES = {"unary": unary, "binary": binary, "cast": casts, "creation": creation}
