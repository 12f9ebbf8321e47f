"""Products of narrow numbers. All are small multiples of powers of two, so every kernel must give the same bits."""

from dataclasses import dataclass, field

import numpy as np
from cases.products import conv

# Channels in and out; then the window, strides and dilations.
CONVS = [
    (48, 40, (3, 3), (1, 1), (1, 1)),
    (37, 19, (2, 5), (2, 1), (1, 2)),
    (3, 32, (7, 7), (2, 2), (1, 1)),
    (96, 70, (1, 1), (1, 1), (1, 1)),
    (24, 24, (3, 3), (1, 2), (1, 1)),
]
ROWS, PICTURES = (1, 3, 7, 131), ((1, 1, 1), (1, 2, 3), (2, 9, 5), (1, 5, 37))


def as_bf16(array):
    """It cuts the other bits off."""
    return (np.float32(array).view(np.uint32) >> 16).astype(np.uint16)


@dataclass
class Products:
    """A program with an input and an output for each product."""

    lines: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    answers: list = field(default_factory=list)  # for each: its channels, whether it is a conv, and its function

    @property
    def text(self):
        return "\n".join(self.lines)

    def op(self, name, *operands, attributes="", gives=""):
        value = f"%{len(self.lines)}"
        name = name if "." in name else f"pd_op.{name}"
        self.lines.append(f"({value}) = {name} ({', '.join(operands)}) {{{attributes}}}{gives and ' -> ' + gives}")
        return value

    def parameter(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.ascontiguousarray(array)
        return self.op("builtin.parameter", attributes=f'parameter_name:"{name}"')

    def widened(self, array):
        return self.op("cast", self.parameter(array), attributes="dtype:float32")

    def input(self, extents):
        return self.op("data", attributes=f'name:"x{len(self.answers)}"', gives=f"tensor<{extents}xf32>")

    def output(self, value, *answer):
        self.op("fetch", value, attributes=f'name:"y{len(self.answers)}"')
        self.answers.append(answer)

    def matmul(self, weights, matrix, before=lambda x: x, attributes=""):
        product = self.op("matmul", before(self.input(f"-1x{len(matrix)}")), weights, attributes=attributes)
        self.output(product, len(matrix), False, lambda x: x @ np.float64(matrix))

    def conv(self, weights, filters, strides, dilations, before=lambda x: x):
        paddings = [taps // 2 * step for taps, step in zip(filters.shape[2:], dilations)]
        geometry = {"strides": list(strides), "paddings": paddings, "dilations": list(dilations)}
        x = before(self.input(f"-1x{filters.shape[1]}x-1x-1"))
        product = self.op("conv2d", x, weights, attributes=",".join(f"{key}:{each}" for key, each in geometry.items()))
        self.output(product, filters.shape[1], True, lambda x: conv(np.float64(x), np.float64(filters), **geometry))

    def check(self, run, draw, rounds=(0, 1, 2, 3), tolerance=0):
        """`run` takes feeds and gives outputs; `draw` gives an input of some shape."""
        for turn in rounds:
            batch, *picture = PICTURES[turn]
            shapes = [(batch, size, *picture) if is_conv else (ROWS[turn], size) for size, is_conv, _ in self.answers]
            feeds = {f"x{i}": np.float32(draw(shape)) for i, shape in enumerate(shapes)}
            outputs = run(feeds)
            for i, (_, _, answer) in enumerate(self.answers):
                wanted = answer(feeds[f"x{i}"])
                limit = tolerance * np.abs(wanted).max()
                np.testing.assert_allclose(outputs[f"y{i}"], wanted, 0, limit, err_msg=f"y{i} at {shapes[i]}")


def held_narrow(random):
    """Each way in which a program may hold narrow weights."""
    p = Products()

    def codes(low, high, *shape):
        return random.integers(low, high + 1, shape)

    def scales(*shape):
        return np.float32(2.0 ** random.integers(-2, 2, shape))

    halves = codes(-100, 100, 133, 45) / 4
    p.matmul(p.widened(np.float16(halves)), halves)
    p.matmul(p.widened(as_bf16(halves.T)), halves, attributes="transpose_y:true")
    joined = p.op("builtin.combine", *(p.widened(as_bf16(part)) for part in (halves, -halves, halves)))
    p.matmul(p.op("concat", joined, attributes="axis:1"), np.hstack([halves, -halves, halves]))
    for low, high, dtype in (-128, 127, np.int8), (0, 255, np.uint8), (-8, 7, np.int8):
        own, by_column = codes(low, high, 99, 50), scales(50)
        p.matmul(p.op("multiply", p.widened(dtype(own)), p.parameter(by_column)), own * by_column)
    own, zeros, by_group = codes(0, 15, 3, 64, 33), np.float32(codes(0, 15, 3, 1, 33)), scales(3, 1, 33)
    grouped = p.op(
        "multiply", p.op("subtract", p.widened(np.uint8(own)), p.parameter(zeros)), p.widened(as_bf16(by_group))
    )
    p.matmul(p.op("reshape", grouped, attributes="shape:[192,33]"), ((own - zeros) * by_group).reshape(192, 33))
    for depth, columns, window, *steps in CONVS[:2]:
        own, by_filter = codes(-128, 127, columns, depth, *window), scales(columns, 1, 1, 1)
        p.conv(p.op("multiply", p.widened(np.int8(own)), p.parameter(by_filter)), own * by_filter, *steps)
    return p


def plain(draw):
    """Weights of f32, for --weights and --precision to narrow."""
    p = Products()
    for shape in (96, 83), (133, 40):
        p.matmul(p.parameter(matrix := np.float32(draw(shape))), matrix)
    for depth, columns, window, *steps in CONVS:
        p.conv(p.parameter(filters := np.float32(draw((columns, depth, *window)))), filters, *steps)
    return p


def coarse(random):
    """Weights of f32 that lose nothing at 4 bits, and at 8 next to nothing."""
    return plain(lambda shape: random.choice([-8, 4, 2, 0], shape, p=[0.7, 0.1, 0.1, 0.1]))


def quantised(draw):
    """As Paddle's quantisers leave it. An input's step is 1, and `draw` gives the weights' codes."""
    p = Products()

    def rounded(x):
        top = p.parameter(np.float32([127]))
        steps = p.op("quantize_linear", x, top, attributes="quant_axis:-1")
        return p.op("dequantize_linear", steps, top, attributes="quant_axis:-1")

    for shape in (96, 83), (133, 8):
        p.matmul(p.parameter(matrix := np.float32(draw(shape)) / 8), matrix, rounded)
    for depth, columns, window, *steps in CONVS:
        filters = draw((columns, depth, *window))
        p.conv(p.widened(np.int8(filters)), filters, *steps, rounded)
    return p
