"""Random networks of the layers that groups, homes and the special products are for. Their answers come from NumPy."""

import numpy as np
from cases.products import conv, conv_transpose
from numpy.lib.stride_tricks import sliding_window_view


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def normalised(x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 0.5)


def pooled(x, kind):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf if kind == "max" else 0)
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return windows.max((4, 5)) if kind == "max" else windows.mean((4, 5))


class Network:
    """A value is a name. `channels` has the one extent of each that the layers must know."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines, self.weights, self.steps, self.channels, self.outputs = [], {}, [], {}, []

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def op(self, name, reference, *operands, channels=None, spelled=None, extra="", **attributes):
        value = f"v{len(self.steps)}"
        spelled = spelled or ", ".join(f"%{operand}" for operand in operands)
        written = ",".join(f"{key}:{str(item).lower()}".replace("'", '"') for key, item in attributes.items())
        self.lines.append(f"(%{value}{extra}) = pd_op.{name} ({spelled}) {{{written}}}")
        self.steps.append((value, reference, operands))
        self.channels[value] = channels or self.channels[operands[0]]
        return value

    def weight(self, *shape, terms=4):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.float32(self.random.normal(size=shape) / np.sqrt(terms))
        self.lines.append(f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}}')
        return name

    def data(self, name, shape, channels):
        extents = "x".join(map(str, shape))
        self.lines.append(f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{extents}xf32>')
        self.channels[name] = channels
        return name

    def fetch(self, x):
        if x not in self.outputs:
            self.lines.append(f'() = pd_op.fetch (%{x}) {{name:"{x}"}}')
            self.outputs.append(x)

    def add(self, x, y):
        return self.op("add", np.add, x, y)

    def activate(self, x, name=None):
        functions = {
            "relu": lambda x: np.maximum(x, 0),
            "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
            "silu": lambda x: x / (1 + np.exp(-x)),
            "tanh": np.tanh,
        }
        name = name or self.choose("relu", *functions)
        return self.op(name, functions[name], x)

    def concat(self, axis, *pieces):
        listed = f"list{len(self.steps)}"
        self.lines.append(f"(%{listed}) = builtin.combine ({', '.join(f'%{piece}' for piece in pieces)})")
        channels = sum(self.channels[piece] for piece in pieces)
        return self.op("concat", lambda *all: np.concatenate(all, axis), *pieces, spelled=f"%{listed}", axis=axis,
                       channels=channels)  # fmt: skip

    def part(self, x, axis, start, end):
        return self.op("slice", lambda x: x.take(range(start, end), axis), x, axes=[axis], starts=[start], ends=[end],
                       channels=end - start)  # fmt: skip

    def reshape(self, x, *shape, channels=None):
        def reference(x):
            return x.reshape([x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)])

        return self.op("reshape", reference, x, shape=list(shape), channels=channels)

    def transpose(self, x, *order):
        return self.op("transpose", lambda x: x.transpose(order), x, perm=list(order))

    def softmax(self, x, axis):
        return self.op("softmax", lambda x: softmax(x, axis), x, axis=axis)

    @property
    def text(self):
        return "\n".join(self.lines)

    def answers(self, feeds):
        values = {name: np.float64(array) for name, array in (feeds | self.weights).items()}
        for value, reference, operands in self.steps:
            values[value] = reference(*(values[operand] for operand in operands))
        return [values[output] for output in self.outputs]


class Convolutional(Network):
    def conv(self, x, columns, window=1, stride=1, groups=1, dilation=1):
        depth, pad = self.channels[x] // groups, window // 2 * dilation
        geometry = {"strides": [stride] * 2, "paddings": [pad] * 2, "dilations": [dilation] * 2, "groups": groups}
        filters = self.weight(columns, depth, window, window, terms=depth * window**2)
        x = self.op("conv2d", lambda x, w: conv(x, w, **geometry), x, filters, channels=columns, **geometry)
        return self.add(x, self.weight(columns, 1, 1))

    def width(self):
        return self.choose(3, 8, 16, 20, 24, 35, 48, 64, 96)

    def plain(self, x):
        window, stride, dilation = self.choose((1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 2, 1), (1, 2, 1))
        return self.activate(self.conv(x, self.width(), window, stride, dilation=dilation))

    def grouped(self, x):
        groups = self.choose(*(n for n in range(1, self.channels[x] + 1) if self.channels[x] % n == 0))
        return self.conv(x, groups * self.choose(1, 2, 3), self.choose(1, 3, 7), self.choose(1, 2), groups)

    def inverted_residual(self, x):
        stride, wide = self.choose(1, 1, 2), self.activate(self.conv(x, self.width()))
        wide = self.conv(wide, self.channels[wide], self.choose(3, 3, 5), stride, self.channels[wide])
        narrow = self.conv(self.activate(wide), self.channels[x])
        return self.add(narrow, x) if stride == 1 else narrow

    def dense_block(self, x):
        for _ in range(self.choose(1, 2, 3)):
            x = self.concat(1, x, self.conv(self.activate(x), self.choose(16, 19, 32), self.choose(1, 3)))
        return x

    def branches(self, x):
        kind = self.choose("max", "avg")
        pool = self.op("pool2d", lambda x: pooled(x, kind), x, pooling_type=kind, kernel_size=[3, 3], strides=[1, 1],
                       paddings=[1, 1], exclusive=False)  # fmt: skip
        sides = [self.activate(self.conv(x, self.width(), window)) for window in (1, 3)]
        if self.choose(True, False, False):
            self.fetch(sides[0])
        return self.concat(1, sides[0], pool, sides[1])

    def halves(self, x):
        x = self.conv(x, self.choose(32, 50, 128))
        half = self.channels[x] // 2
        return self.concat(1, self.part(x, 1, 0, half), self.conv(self.part(x, 1, half, 2 * half), half))

    def enlarged(self, x):
        columns, window = self.choose(1, 8, 24), self.choose(2, 3, 4)
        geometry = {"strides": [2, 2], "paddings": [(window - 1) // 2] * 2}
        x = self.conv(x, self.width(), 1, 2)
        filters = self.weight(self.channels[x], columns, window, window, terms=self.channels[x])
        return self.op("conv2d_transpose", lambda x, w: conv_transpose(x, w, **geometry), x, filters, channels=columns,
                       **geometry)  # fmt: skip

    def excited(self, x):
        mean = self.op("mean", lambda x: x.mean((2, 3), keepdims=True), x, axis=[2, 3], keepdim=True)
        return self.op("multiply", np.multiply, x, self.activate(self.conv(mean, self.channels[x]), "tanh"))

    def shares(self, x):
        return self.add(self.softmax(x, self.choose(1, 3)), x)

    def build(self, is_open):
        channels = self.width()
        self.shapes = [(n, channels, *self.random.integers(1, most, 2)) for n, most in [(1, 90), (2, 30), (3, 4)]]
        self.shapes = self.shapes if is_open else [(2, channels, *self.random.integers(20, 60, 2))]
        x = self.data("x", (-1, channels, -1, -1) if is_open else self.shapes[0], channels)
        layers = [self.plain, self.grouped, self.inverted_residual, self.inverted_residual, self.dense_block,
                  self.branches, self.halves, self.enlarged, self.excited, self.shares]  # fmt: skip
        for _ in range(3):
            x = self.choose(*layers)(x)
        self.fetch(x)
        return self


class Transformer(Network):
    def matmul(self, x, y, transpose_y=False, channels=None):
        def reference(x, y):
            return x @ (y.swapaxes(-1, -2) if transpose_y else y)

        return self.op("matmul", reference, x, y, transpose_y=transpose_y, channels=channels)

    def linear(self, x, columns):
        weights = self.weight(self.channels[x], columns, terms=self.channels[x])
        return self.add(self.matmul(x, weights, channels=columns), self.weight(columns))

    def norm(self, x):
        return self.op("layer_norm", lambda x: normalised(x, -1), x, begin_norm_axis=2, epsilon=0.5)

    def attention(self, x):
        heads, size = self.choose(1, 2, 5), self.choose(4, 16, 20, 64)
        width, source = heads * size, self.choose(x, "memory")
        if source == x and self.choose(True, False):
            joined = self.linear(x, 3 * width)
            parts = [self.part(joined, 2, i * width, (i + 1) * width) for i in range(3)]
        else:
            parts = [self.linear(each, width) for each in (x, source, source)]
        q, k, v = (self.transpose(self.reshape(part, 0, 0, heads, size), 0, 2, 1, 3) for part in parts)
        scores = self.op("scale", lambda x: x / 8, self.matmul(q, k, True), scale=0.125)
        if source == x and self.choose(True, False):
            scores = self.op("tril", np.tril, scores)
        mixed = self.transpose(self.matmul(self.softmax(scores, -1), v), 0, 2, 1, 3)
        return self.add(self.linear(self.reshape(mixed, 0, 0, width, channels=width), self.channels[x]), x)

    def mlp(self, x):
        wide = self.activate(self.linear(x, self.choose(40, 64, 200, 1024)))
        if self.choose(True, False, False):
            wide = self.op("multiply", np.multiply, wide, self.linear(x, self.channels[wide]))
        return self.add(self.linear(wide, self.channels[x]), x)

    def classes(self, x):
        return self.softmax(self.linear(x, self.choose(2, 3, 77, 700)), self.choose(-1, -1, 1))

    def joined(self, x):
        return self.concat(2, self.linear(x, self.choose(16, 33)), self.activate(self.linear(x, 64)), x)

    def build(self, is_open):
        channels, length = self.choose(12, 32, 72, 128), int(self.random.integers(40, 400))
        self.shapes = [(1, length, channels)]
        self.shapes += [(2, int(self.random.integers(5, 60)), channels), (3, self.choose(1, 2, 4), channels)] * is_open
        shape = (-1, -1, channels) if is_open else self.shapes[0]
        x = self.data("x", shape, channels)
        self.data("memory", shape, channels)
        for _ in range(3):
            x = self.choose(self.attention, self.attention, self.mlp, self.norm, self.classes, self.joined)(x)
        self.fetch(x)
        return self
