"""Networks of the usual kinds as IR text, with weights drawn from a seed, and cases too large for the test suite."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from cases.case import Case, f32, op_text, single, tensor


@dataclass
class Image:
    value: str
    channels: int


@dataclass
class Network:
    """Weights are scaled to keep activations near 1, so that the answer depends on the input at any depth."""

    lines: list[str] = field(default_factory=list)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    feeds: dict[str, np.ndarray] = field(default_factory=dict)
    feed_back: dict[str, str] = field(default_factory=dict)  # from outputs to inputs
    random: np.random.RandomState = field(default_factory=lambda: np.random.RandomState(0))

    def text(self) -> str:
        return "{\n" + "".join(self.lines) + "}\n"

    def op(self, kind: str, *operands: str, **attributes: Any) -> str:
        result = f"%{len(self.lines)}"
        self.lines.append(op_text(result, kind, ", ".join(operands), **attributes))
        return result

    def listed(self, *values: str) -> str:
        result = f"%{len(self.lines)}"
        self.lines.append(f"({result}) = builtin.combine ({', '.join(values)})\n")
        return result

    def output(self, value: str, name: str = "out") -> None:
        self.lines.append(f'() = pd_op.fetch ({value}) {{name:"{name}"}}\n')

    def input(self, name: str, declared: str, feed: np.ndarray) -> str:
        self.feeds[name] = feed
        self.lines.append(f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{declared}>\n')
        return f"%{name}"

    def picture(self, declared: str, *shape: int) -> Image:
        return Image(self.input("picture", declared, self.random.standard_normal(shape).astype(np.float32)), shape[1])

    def weight(self, shape: Sequence[int], deviation: float, mean: float = 0) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = (mean + deviation * math.sqrt(3) * self.random.uniform(-1, 1, shape)).astype(np.float32)
        self.lines.append(f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}}\n')
        return f"%{name}"

    def conv(
        self, x: Image, channels: int, size: int, stride: Sequence[int] = (1, 1), groups: int = 1, gain: float = 1
    ) -> Image:
        """With batch norm after it."""
        depth = x.channels // groups
        filters = self.weight([channels, depth, size, size], gain * math.sqrt(2 / (depth * size * size)))
        value = self.op("conv2d", x.value, filters, strides=stride, paddings=[size // 2] * 2, groups=groups)
        statistics = [self.weight([channels], 0.1, mean) for mean in (0, 1, 1, 0)]
        return Image(self.op("batch_norm_", value, *statistics), channels)

    def each(self, kind: str, x: Image, *others: Image, **attributes: Any) -> Image:
        """An op that keeps the channels."""
        return Image(self.op(kind, x.value, *(other.value for other in others), **attributes), x.channels)

    def concat(self, parts: Sequence[Image]) -> Image:
        joined = self.op("concat", self.listed(*(part.value for part in parts)), axis=1)
        return Image(joined, sum(part.channels for part in parts))

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        weights, bias = self.weight([inputs, outputs], inputs**-0.5), self.weight([outputs], 0.1)
        return self.op("add", self.op("matmul", x, weights), bias)

    def layer_norm(self, x: str, width: int) -> str:
        return self.op("layer_norm", x, self.weight([width], 0.1, 1), self.weight([width], 0.1), begin_norm_axis=2)


def squeeze_and_excite(net: Network, x: Image) -> Image:
    means = net.each("pool2d", x, pooling_type="avg", kernel_size=[1, 1], adaptive=True)
    squeezed = net.each("relu", net.conv(means, x.channels // 4, 1))
    return net.each("multiply", x, net.each("hardsigmoid", net.conv(squeezed, x.channels, 1), slope=1 / 6))


def lcnet(small: bool) -> Network:
    """A net like LCNet that gives each column of a line of text the probabilities of the letters."""
    net = Network()
    batch, width, unit, repeats, letters = (2, 32, 4, 1, 50) if small else (1, 320, 32, 3, 6000)
    x = net.each("hardswish", net.conv(net.picture("-1x3x48x-1xf32", batch, 3, 48, width), unit, 3, (2, 2)))
    for factor, size, stride in [(2, 3, (1, 1)), (4, 3, (2, 1)), (8, 5, (2, 2)), (16, 5, (2, 1))]:
        for repeat in range(repeats):
            x = net.each("hardswish", net.conv(x, x.channels, size, (1, 1) if repeat else stride, x.channels))
            if size == 5 and not repeat:
                x = squeeze_and_excite(net, x)
            x = net.each("relu", net.conv(x, unit * factor, 1))
    pooled = net.op("pool2d", x.value, pooling_type="avg", kernel_size=[3, 2], strides=[3, 2])
    columns = net.op("transpose", net.op("squeeze", pooled, axis=[2]), perm=[0, 2, 1])
    net.output(net.op("softmax", net.linear(net.layer_norm(columns, x.channels), x.channels, letters)))
    return net


def inception(net: Network, x: Image, channels: int) -> Image:
    def layer(source: Image, size: int) -> Image:
        return net.each("relu", net.conv(source, channels // 4, size))

    pooled = net.each("pool2d", x, pooling_type="avg", kernel_size=[3, 3], paddings=[1, 1])
    return net.concat([layer(x, 1), layer(layer(x, 1), 3), layer(layer(x, 1), 5), layer(pooled, 1)])


def detector(small: bool) -> Network:
    """Inception blocks under a feature pyramid, whose branches can run side by side. It marks each pixel."""
    net = Network()
    side, unit = (32, 8) if small else (640, 32)
    x = net.each("relu", net.conv(net.picture("-1x3x-1x-1xf32", 1, 3, side, side), unit, 3, (2, 2)))
    levels = []
    for factor in (2, 4, 6, 8):
        x = inception(net, net.each("pool2d", x, pooling_type="max", kernel_size=[2, 2], strides=[2, 2]), unit * factor)
        levels.append(net.conv(x, 2 * unit, 1))
    for i in (2, 1, 0):
        levels[i] = net.each("add", levels[i], net.each("nearest_interp", levels[i + 1], scale=[2, 2]))
    x = net.concat([net.each("nearest_interp", net.conv(x, unit, 3), scale=[2**i] * 2) for i, x in enumerate(levels)])
    x = net.conv(x, unit, 3)
    for channels in (unit, 1):
        filters = net.weight([x.channels, channels, 2, 2], 0.3 * x.channels**-0.5)
        x = Image(net.op("conv2d_transpose", net.op("relu", x.value), filters, strides=[2, 2]), channels)
    net.output(net.op("sigmoid", x.value))
    return net


def attention(net: Network, x: str, width: int, heads: int) -> str:
    def per_head() -> str:
        parts = net.op("reshape", net.linear(x, width, width), shape=[0, 0, heads, width // heads])
        return net.op("transpose", parts, perm=[0, 2, 1, 3])

    q, k, v = per_head(), per_head(), per_head()
    scores = net.op("scale", net.op("matmul", q, k, transpose_y=True), scale=(width / heads) ** -0.5)
    mixed = net.op("matmul", net.op("softmax", scores), v)
    mixed = net.op("transpose", mixed, perm=[0, 2, 1, 3])
    return net.linear(net.op("reshape", mixed, shape=[0, 0, width]), width, width)


def encoder(small: bool) -> Network:
    """A transformer encoder like BERT."""
    net = Network()
    batch, length, width, heads, layers, words = (2, 9, 32, 2, 2, 100) if small else (1, 128, 384, 6, 6, 8000)
    tokens = net.input("tokens", "-1x-1xi64", net.random.randint(words, size=(batch, length), dtype=np.int64))
    x = net.op("embedding", tokens, net.weight([words, width], 1))
    for _ in range(layers):
        x = net.layer_norm(net.op("add", x, attention(net, x, width, heads)), width)
        hidden = net.op("gelu", net.linear(x, width, 4 * width))
        x = net.layer_norm(net.op("add", x, net.linear(hidden, 4 * width, width)), width)
    net.output(x)
    return net


def resnet50(small: bool) -> Network:
    net = Network()
    side, unit, repeats, classes = (32, 8, (1, 2), 10) if small else (224, 64, (3, 4, 6, 3), 1000)
    x = net.each("relu", net.conv(net.picture("-1x3x-1x-1xf32", 1, 3, side, side), unit, 7, (2, 2)))
    x = net.each("pool2d", x, pooling_type="max", kernel_size=[3, 3], strides=[2, 2], paddings=[1, 1])
    for stage, count in enumerate(repeats):
        for block in range(count):
            width, stride = unit << stage, (2, 2) if stage and not block else (1, 1)
            shortcut = x if block else net.conv(x, 4 * width, 1, stride)
            x = net.each("relu", net.conv(net.each("relu", net.conv(x, width, 1)), width, 3, stride))
            x = net.each("relu", net.each("add", net.conv(x, 4 * width, 1, gain=0.2), shortcut))
    means = net.op("pool2d", x.value, pooling_type="avg", kernel_size=[1, 1], adaptive=True)
    net.output(net.linear(net.op("reshape", means, shape=[0, x.channels]), x.channels, classes))
    return net


def lstm(small: bool) -> Network:
    """Layers of LSTM cells, each followed by a projection, as in speech recognition."""
    net = Network()
    steps, width, cells, projected, layers = (5, 8, 16, 8, 2) if small else (250, 80, 768, 256, 3)
    x = net.input("frames", f"-1x1x{width}xf32", net.random.standard_normal((steps, 1, width)).astype(np.float32))
    for _ in range(layers):
        zeros, sizes = net.weight([1, 1, cells], 0), {"input_size": width, "hidden_size": cells}
        weights = [net.weight([4 * cells, depth], depth**-0.5) for depth in (width, cells)]
        weights += [net.weight([4 * cells], 0.1) for _ in range(2)]
        hidden = net.op("rnn", x, net.listed(zeros, zeros), net.listed(*weights), mode="LSTM", **sizes)
        x, width = net.linear(hidden, cells, projected), projected
    net.output(x)
    return net


def decode(small: bool, precision: str = "f32") -> Network:
    """One step of attention at the end of a full cache, which is of the given precision and is fed back."""
    net = Network()
    rows, heads, steps, lanes = (1, 2, 1024, 64) if small else (8, 32, 2048, 128)
    kind = np.float16 if precision == "f16" else np.float32
    one_row = net.random.standard_normal((2, 1, heads, steps, lanes)).astype(kind)
    step = net.random.standard_normal((rows, 3 * heads * lanes)).astype(kind)
    x = net.input("x", f"-1x{3 * heads * lanes}x{precision}", step)
    cache = net.input("cache", f"2x-1x{heads}x{steps}x{lanes}x{precision}", one_row.repeat(rows, 1))
    lengths = net.input("lengths", "-1x1xi32", np.full((rows, 1), steps - 1, np.int32))
    operands = ", ".join([x, cache, *["<<NULL VALUE>>"] * 3, lengths])
    net.lines.append(op_text("%out, %updated", "masked_multihead_attention_", operands))
    net.output("%out")
    net.feed_back = {"updated": "cache"}
    net.lines.append('() = pd_op.fetch (%updated) {name:"updated"}\n')
    return net


PRECISIONS = ("f16", "f32", "tf32")
# What builds each, given whether to be small, and the precisions that it runs in.
NETWORKS: dict[str, tuple[Callable[[bool], Network], tuple[str, ...]]] = {
    **{network.__name__: (network, PRECISIONS) for network in (lcnet, encoder, resnet50, detector, lstm)},
    "decode": (decode, ("f32",)),
    "decode16": (partial(decode, precision="f16"), ("f16",)),
}


def large_cases() -> list[Case]:
    """At -O0, where the table is really stored."""
    side, rows = 46400, 70000
    table = Case(
        "more than 2^31 elements",
        f"""(%table) = pd_op.add (%x, %y)
        (%out) = pd_op.max (%table) {{axis:[1]}}
        (%out1) = pd_op.slice (%table) {{axes:[0],starts:[{side - 1}],ends:[{side}]}}""",
        lambda x, y: (x[:, 0] + y.max(), x[-1:] + y),
        {"x": tensor("u8", side, 1, high=100), "y": tensor("u8", side, high=100)},
    )
    return [
        table,
        # More than the 65535 blocks of a grid's second and third axes.
        single("sum", lambda x: x.sum(1), f32(rows, 70, low=0), axis=[1]),
        single("cumsum", lambda x: x.cumsum(1), f32(rows, 40, low=0), axis=1),
        single("transpose", lambda x: x.swapaxes(1, 2), f32(rows, 3, 5), perm=[0, 2, 1], exact=True),
        single("matmul", np.matmul, f32(rows, 2, 3), f32(rows, 3, 2)),
    ]
