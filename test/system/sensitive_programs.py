"""Seeded random programs on which a careless optimisation shows, of four kinds.

Each is a chain of steps over a picture. A step draws its weights once and gives a function, so that it can be applied
to two operands alike.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from cases.case import op_text

F32 = np.float32
EXACT_SUMS = 2**22  # whole numbers whose magnitudes add up to less have one sum in any order
NOT_WHOLE = np.inf


@dataclass
class Picture:
    name: str
    shape: tuple  # batch, channels, height, width
    bound: float = NOT_WHOLE  # of its magnitude, if it holds whole numbers


@dataclass
class Draft:
    """A program in the making. Its names start with `prefix`, so that many can be compiled as one."""

    prefix: str
    rng: np.random.Generator
    has_whole_weights: bool = False
    lines: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    feeds: dict = field(default_factory=dict)
    outputs: list = field(default_factory=list)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def op(self, name, *operands, **attributes):
        result = f"%{self.prefix}{len(self.lines)}"
        self.lines.append(op_text(result, name, ", ".join(operands), **attributes))
        return result

    def constant(self, values):
        name = f"{self.prefix}{len(self.lines)}"
        self.weights[name] = F32(values)
        self.lines.append(f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}}\n')
        return f"%{name}"

    def feed(self, values, bound=NOT_WHOLE):
        name, is_open = f"{self.prefix}{len(self.lines)}", self.pick(True, False)
        extents = "x".join("-1" if is_open and axis != 1 else str(size) for axis, size in enumerate(values.shape))
        self.feeds[name] = F32(values)
        self.lines.append(f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{extents}xf32>\n')
        return Picture(f"%{name}", values.shape, bound)

    def fetch(self, value):
        self.outputs.append(f"{self.prefix}out{len(self.outputs)}")
        self.lines.append(f'() = pd_op.fetch ({value}) {{name:"{self.outputs[-1]}"}}\n')

    def filter(self, *shape, depth):
        if self.has_whole_weights:
            return self.constant(self.pick(np.ones(shape), self.rng.integers(-2, 3, shape)))
        return self.constant(self.rng.normal(size=shape) / np.sqrt(depth))

    def picture_shape(self):
        return self.pick(1, 2), self.pick(3, 16, 16, 24, 32), self.pick(9, 14, 20), self.pick(10, 13, 24)


# Steps that add many terms up.


def conv(d, x, padded=True):
    n, channels, height, width = x.shape
    window = d.pick((3, 3), (3, 3), (3, 3), (5, 5), (1, 3), (1, 7), (1, 1))
    window = window if padded or min(height, width) > max(window) + 1 else (1, 1)
    groups = d.pick(1, 1, 1, channels)
    columns, depth = d.pick(4, 16, 24, 35) if groups == 1 else channels, channels // groups * window[0] * window[1]
    weights, pads = d.filter(columns, channels // groups, *window, depth=depth), [side // 2 * padded for side in window]
    shape = n, columns, height + 2 * pads[0] - window[0] + 1, width + 2 * pads[1] - window[1] + 1
    return lambda y: Picture(d.op("conv2d", y.name, weights, paddings=pads, groups=groups), shape, y.bound * 2 * depth)


def added_convs(d, x):
    channels = x.shape[1]
    wide, narrow = (d.filter(channels, channels, side, side, depth=10 * channels) for side in (3, 1))

    def apply(y):
        terms = d.op("conv2d", y.name, wide, paddings=[1, 1]), d.op("conv2d", y.name, narrow)
        return replace(y, name=d.op("add", *terms), bound=y.bound * 20 * channels)

    return apply


def transposed_conv(d, x):
    (n, channels, *plane), side, stride = x.shape, d.pick(2, 3, 4), d.pick(1, 2) if max(x.shape[2:]) < 25 else 1
    weights = d.filter(channels, 8, side, side, depth=channels * side)
    shape = n, 8, *((size - 1) * stride + side for size in plane)
    return lambda y: Picture(
        d.op("conv2d_transpose", y.name, weights, strides=[stride] * 2), shape, y.bound * 2 * channels * side**2
    )


def linear(d, x):
    channels, columns = x.shape[1], d.pick(1, 16, 20)
    weights = d.filter(channels, columns, depth=channels)

    def apply(y):
        product = d.op("matmul", d.op("transpose", y.name, perm=[0, 2, 3, 1]), weights)
        shape = y.shape[0], columns, *y.shape[2:]
        return Picture(d.op("transpose", product, perm=[0, 3, 1, 2]), shape, y.bound * 2 * channels)

    return apply


def average(d, x):
    return lambda y: Picture(d.op("pool2d", y.name, kernel_size=[3, 3], paddings=[1, 1], pooling_type="avg"), y.shape)


PRODUCTS = conv, conv, conv, added_convs, transposed_conv, linear


# Steps that work element by element, or only move or choose elements.


def affine(d, x):
    name = d.pick("add", "subtract", "multiply", "divide")
    values = d.pick(d.rng.uniform(0.5, 2, (x.shape[1], 1, 1)), [d.pick(3, 7, 9, 49, 255, 0.1)], [d.pick(1, 2, 0.5)])
    other = d.constant(values)
    return lambda y: Picture(d.op(name, y.name, other), y.shape)


def scale(d, x):
    attributes = {"scale": d.pick(1 / 3, 1 / 9, 0.1, -1.0, 3.0), "bias": d.pick(0.0, 0.5, -1.0)}
    return lambda y: Picture(d.op("scale", y.name, **attributes), y.shape)


def batch_norm(d, x):
    vectors = [d.constant(d.rng.uniform(0.5, 2, x.shape[1])) for _ in range(4)]
    return lambda y: Picture(d.op("batch_norm_", y.name, *vectors), y.shape)


def activation(d, x):
    name = d.pick("relu", "relu", "leaky_relu", "hardswish", "sigmoid", "tanh", "gelu", "abs")
    return lambda y: Picture(d.op(name, y.name), y.shape, y.bound if name in ("relu", "abs") else NOT_WHOLE)


def function(d, x):
    name = d.pick("square", "sin", "erf", "tanh", "swish", "atan", "softplus")
    return lambda y: Picture(d.op(name, y.name), y.shape)


def movement(d, x):
    return d.pick(
        lambda y: replace(y, name=d.op("flip", y.name, axis=[3])),
        lambda y: replace(y, name=d.op("pool2d", y.name, kernel_size=[3, 3], paddings=[1, 1], pooling_type="max")),
        lambda y: Picture(d.op("transpose", y.name, perm=[0, 1, 3, 2]), (*y.shape[:2], *y.shape[:1:-1]), y.bound),
    )


AFFINE = affine, affine, scale, batch_norm
ELEMENTWISE = *AFFINE, *AFFINE, activation, movement


def follow(d, pictures, steps, most):
    for _ in range(d.rng.integers(most + 1)):
        step = d.pick(*steps)(d, pictures[0])
        pictures = [step(picture) for picture in pictures]
    return pictures


def magnify(d, y):
    """A step after which the last bit shows."""
    level, rounder = d.constant([d.pick(0, 1, 2, -1)]), d.constant([12582912])
    return d.pick(
        lambda: d.op(d.pick("floor", "ceil", "round", "trunc", "sign"), y.name),
        lambda: d.op("cast", y.name, dtype=d.pick("int32", "int64", "bool")),
        lambda: d.op(d.pick("equal", "less_than", "greater_equal"), y.name, level),
        lambda: d.op("subtract", d.op("add", y.name, rounder), rounder),
        lambda: d.op("remainder", y.name, d.constant([1])),
        lambda: d.op("argmax", y.name, axis=d.pick(1, 3)),
        lambda: d.op("sqrt", d.op("subtract", y.name, level)),
    )()


# The four kinds.


def whole_numbers(d):
    """Every sum is exact, so every bit is fixed."""
    d.has_whole_weights = True
    shape = d.picture_shape()
    x = d.feed(
        d.pick(d.rng.integers(-3, 4, shape), np.broadcast_to(d.rng.integers(0, 4, shape[:2])[..., None, None], shape)),
        3,
    )
    for _ in range(d.pick(1, 1, 2)):
        y = d.pick(*PRODUCTS)(d, x)(x)
        x = y if y.bound < EXACT_SUMS else x
        (x,) = follow(d, [x], [movement], 1)
    x = average(d, x)(x) if x.bound * 9 < EXACT_SUMS and d.rng.random() < 0.1 else x
    d.fetch(magnify(d, *follow(d, [x], ELEMENTWISE, 3)))


def equal_operands(d):
    """The same steps on equal operands, though one may be a constant, or have other users on the way."""
    values, is_constant = d.rng.normal(size=d.picture_shape()), d.rng.random() < 0.25
    pair = [d.feed(values), Picture(d.constant(values), values.shape) if is_constant else d.feed(values)]
    if not is_constant and d.rng.random() < 0.6:
        pair = list(map(d.pick(*PRODUCTS)(d, pair[0]), pair))
    for _ in range(d.pick(1, 2, 3)):
        if d.rng.random() < 0.3:
            d.fetch(d.pick(*pair).name)
        pair = list(map(d.pick(*ELEMENTWISE, function, function)(d, pair[0]), pair))
    a, b = (picture.name for picture in pair)
    d.fetch(
        d.pick(
            lambda: d.op("subtract", a, b),
            lambda: d.op("sqrt", d.op("subtract", d.op("multiply", a, a), d.op("multiply", b, b))),
            lambda: d.op("add", d.op("multiply", a, b), d.op("multiply", d.op("scale", b, scale=-1.0), a)),
            lambda: d.op("less_than", a, b),
        )()
    )


def constant_features(d):
    """Each channel is one number all over the picture, which is then taken from itself in one way or another."""
    shape = d.picture_shape()
    features = F32(d.rng.uniform(-1, 1, shape[1]) * d.pick(1, 2024, 70000))
    x = d.feed(np.broadcast_to(features[:, None, None], shape))
    if d.rng.random() < 0.25:
        mean, variance, gain = (
            d.constant(features),
            d.constant(0 * features),
            d.constant(d.rng.uniform(0.5, 2, shape[1])),
        )
        if d.pick(True, False):  # a conv that hands its input on
            x.name = d.op("conv2d", x.name, d.constant(np.eye(shape[1])[..., None, None]))
        return d.fetch(d.op("batch_norm_", x.name, mean, variance, gain, d.constant(0 * features)))
    if d.rng.random() < 0.3:
        (x,) = follow(d, [x], ELEMENTWISE, 2)
        absent = ["<<NULL VALUE>>"] * 2
        name, attributes = d.pick(
            ("instance_norm", {}), ("layer_norm", {"begin_norm_axis": 2}), ("group_norm", {"groups": shape[1]})
        )
        return d.fetch(d.op(name, x.name, *absent, **attributes))
    (y,) = follow(d, [conv(d, x, padded=False)(x)], ELEMENTWISE, 3)
    other = d.pick(
        lambda: d.op("flip", y.name, axis=[2, 3]),
        lambda: d.op("pool2d", y.name, kernel_size=[3, 3], paddings=[1, 1], pooling_type="max"),
    )()
    return d.fetch(d.op(d.pick("subtract", "less_than"), y.name, other))


def ordinary_layers(d):
    """A few layers of a usual network, in whose one input an element is to be poisoned."""
    values, size = d.rng.normal(size=d.picture_shape()), d.pick(1, 1, 1, 1e-4, 255)
    x = d.feed(d.pick(values, np.maximum(values, 0)) * size)
    for _ in range(d.pick(1, 1, 2)):
        y = d.pick(*PRODUCTS, average)(d, x)(x)
        # A shift or a squashing function would hide the size of its operand, by which ordinary rounding goes.
        (y,) = follow(d, [y], ELEMENTWISE if size == 1 else [movement], 3)
        x = replace(y, name=d.op("add", y.name, x.name)) if y.shape == x.shape and d.pick(True, False) else y
    d.fetch(x.name)


def draw(kind, seed):
    draft = Draft(f"s{seed}_", np.random.default_rng(seed))
    kind(draft)
    return draft
