"""Paddle's ops in PyTorch, in the forms that the usual models have. Each gives the op's first result, or a tuple.

A form that is misread here shows as a wrong answer, and PyTorch is then not timed.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from program import Op
from report import Skipped

if TYPE_CHECKING:
    from twin import Twin


class Call:
    """An op at work. `call[i]` is an operand as a tensor, and `call.name` an attribute."""

    def __init__(self, twin: Twin, op: Op) -> None:
        self.twin, self.op, self.torch, self.F = twin, op, twin.torch, twin.torch.nn.functional

    def __getitem__(self, index: int) -> Any:
        return self.twin.tensor(self.op.operands[index]) if index < len(self.op.operands) else None

    def __getattr__(self, name: str) -> Any:
        return self.op.attributes[name]

    def numbers(self, index: int) -> list[Any]:
        """An operand that is constant, on the host."""
        members = self.twin.program.tensors_in([self.op.operands[index]])
        return [number for member in members for number in self.twin.arrays[member].ravel().tolist()]

    def once(self, make: Callable[[], Any]) -> Any:
        key = "made for", self.op.results[0]
        if key not in self.twin.kept:
            self.twin.kept[key] = make()
        return self.twin.kept[key]


def conv(c: Call) -> Any:
    paddings = c.paddings if len(c.paddings) == 2 else c.paddings[::2]
    if c.padding_algorithm != "EXPLICIT":
        paddings = c.padding_algorithm.lower()
    return c.F.conv2d(c[0], c[1], c[2], c.strides, paddings, c.dilations, c.groups)


def conv_transpose(c: Call) -> Any:
    return c.F.conv_transpose2d(c[0], c[1], None, c.strides, c.paddings, c.output_padding or 0, c.groups, c.dilations)


def vision() -> Any:
    try:
        return importlib.import_module("torchvision.ops")
    except ImportError:
        raise Skipped("it needs torchvision") from None


def deformable_conv(c: Call) -> Any:
    return vision().deform_conv2d(c[0], c[1], c[2], None, c.strides, c.paddings, c.dilations, c[3])


def roi_align(c: Call) -> Any:
    images = c.once(lambda: c.torch.arange(len(c[2]), device=c[2].device).repeat_interleave(c[2]))
    regions = c.torch.cat([images[:, None].to(c[1]), c[1]], 1)
    size = c.pooled_height, c.pooled_width
    return vision().roi_align(c[0], regions, size, c.spatial_scale, c.sampling_ratio, c.aligned)


def scatter_add(c: Call) -> Any:
    if c[1].shape[-1] == 1:
        return c[0].index_add(0, c[1].flatten(), c[2].flatten(0, c[1].dim() - 2))
    return c[0].index_put(c[1].unbind(-1), c[2], accumulate=True)


def pool(c: Call) -> Any:
    is_max = c.pooling_type == "max"
    if c.adaptive or c.global_pooling:
        return (c.F.adaptive_max_pool2d if is_max else c.F.adaptive_avg_pool2d)(c[0], c.op.shape[2:])
    x, window, paddings = c[0], c.numbers(1), c.paddings
    if c.padding_algorithm == "SAME":
        x, paddings = c.F.pad(x, [0, window[1] - 1, 0, window[0] - 1], "replicate"), 0
    elif not any(paddings):
        window = list(map(min, window, x.shape[2:]))
    if is_max:
        return c.F.max_pool2d(x, window, c.strides, paddings, ceil_mode=c.ceil_mode)
    return c.F.avg_pool2d(x, window, c.strides, paddings, c.ceil_mode, not c.exclusive)


def scale(c: Call) -> Any:
    (factor,), x = c.numbers(1), c[0]
    bias = c.bias if c.bias_after_scale else c.bias * factor
    scaled = x if factor == 1 else x * factor
    return (scaled + bias if bias else scaled).to(x.dtype)


def part(c: Call) -> Any:
    index = [slice(None)] * c[0].dim()
    for axis, start, end in zip(c.axes, c.numbers(1), c.numbers(2)):
        index[axis] = slice(start, end)
    return c[0][tuple(index)].reshape(c.op.shape)


def attention(c: Call) -> Any:
    return c.F.scaled_dot_product_attention(c[0], c[1] if c.transpose_y else c[1].mT, c[2], c[3], scale=c.scale)


def recurrent(c: Call) -> Any:
    def make() -> Any:
        kind = {"LSTM": c.torch.nn.LSTM, "GRU": c.torch.nn.GRU}[c.mode]
        layers = kind(c.input_size, c.hidden_size, c.num_layers, bidirectional=c.is_bidirec).to(c[0]).eval()
        weights, half = c[2], len(c[2]) // 2  # Paddle lists all the matrices before all the biases
        in_order = [each for i in range(0, half, 2) for each in weights[i : i + 2] + weights[half + i : half + i + 2]]
        for parameter, given in zip(layers.parameters(), in_order):
            parameter.copy_(given)
        return layers

    return c.once(make)(c[0], tuple(c[1]) if c.mode == "LSTM" else c[1][0])[0]


def decoding_step(c: Call) -> Any:
    """The cache stays on the device, as it does in irrun."""

    def make() -> Any:
        keys, values = c.twin.arrays[c.op.operands[1]]
        lanes = 16 // keys.itemsize  # of a key, that Paddle keeps together
        keys = keys.reshape(*keys.shape[:2], -1, keys.shape[2], lanes).swapaxes(2, 3).reshape(values.shape)
        return [c.torch.tensor(half, device=c.twin.device) for half in (keys, values)]

    (keys, values), position = c.once(make), c.numbers(5)[0]
    query, keys[:, :, position], values[:, :, position] = c[0].view(len(keys), 3, keys.shape[1], -1).unbind(1)
    seen = slice(position + 1)
    return c.F.scaled_dot_product_attention(query[:, :, None], keys[:, :, seen], values[:, :, seen]).flatten(1)


def plain(name: str) -> Callable[[Call], Any]:
    """An op of PyTorch's that takes the same operands."""
    return lambda c: getattr(c.F if hasattr(c.F, name) else c.torch, name)(*(c[i] for i in range(len(c.op.operands))))


SAME_NAMES = "abs add cos divide exp hardswish linear log maximum minimum mish multiply nonzero relu relu6 rsqrt sigmoid silu sin sqrt square subtract tanh"  # noqa: E501
FUNCTIONS: dict[str, Callable[[Call], Any]] = {
    **{name: plain(name) for name in SAME_NAMES.split()},
    **dict.fromkeys(["flatten", "reshape", "squeeze", "unsqueeze"], lambda c: c[0].reshape(c.op.shape)),
    "argmax": lambda c: c[0].argmax(*c.numbers(1)).reshape(c.op.shape),
    "assign": lambda c: c[0],
    "attention": attention,
    "batch_norm": lambda c: c.F.batch_norm(c[0], c[1], c[2], c[3], c[4], eps=c.epsilon),
    "bilinear_interp": lambda c: c.F.interpolate(c[0], c.op.shape[2:], mode="bilinear", align_corners=c.align_corners),
    "cast": lambda c: c.twin.arrange(c[0].to(getattr(c.torch, c.dtype))),
    "combine": lambda c: [c[i] for i in range(len(c.op.operands))],
    "concat": lambda c: c.torch.cat(c[0], *c.numbers(1)),
    "conv2d": conv,
    "conv2d_transpose": conv_transpose,
    "conv3d": lambda c: c.F.conv3d(c[0], c[1], None, c.strides, c.paddings, c.dilations, c.groups),
    "cumsum": lambda c: c[0].cumsum(*c.numbers(1)),
    "deformable_conv": deformable_conv,
    "depthwise_conv2d": conv,
    "dropout": lambda c: c[0] if c.mode == "upscale_in_train" else c[0] * (1 - c.numbers(2)[0]),
    "elementwise_pow": plain("pow"),
    "embedding": plain("embedding"),
    "gather_nd": lambda c: c[0][c[1].unbind(-1)],
    "gelu": lambda c: c.F.gelu(c[0], approximate="tanh" if c.approximate else "none"),
    "greater_than": plain("gt"),
    "grid_sample": lambda c: c.F.grid_sample(c[0], c[1], c.mode, c.padding_mode, c.align_corners),
    "group_norm": lambda c: c.F.group_norm(c[0], c.groups, c[1], c[2], c.epsilon),
    "hardsigmoid": lambda c: c.F.hardsigmoid(c[0] if abs(6 * c.slope - 1) < 1e-6 else c[0] * (6 * c.slope)),
    "instance_norm": lambda c: c.F.instance_norm(c[0], weight=c[1], bias=c[2], eps=c.epsilon),
    "layer_norm": lambda c: c.F.layer_norm(c[0], c.op.shape[c.begin_norm_axis :], c[1], c[2], c.epsilon),
    "masked_multihead_attention": decoding_step,
    "matmul": lambda c: (c[0].mT if c.transpose_x else c[0]) @ (c[1].mT if c.transpose_y else c[1]),
    "mean": lambda c: c[0].mean(c.numbers(1) or None).reshape(c.op.shape),
    "nearest_interp": lambda c: c.F.interpolate(c[0], c.op.shape[2:]),
    "p_norm": lambda c: c.torch.linalg.vector_norm(c[0], c.porder, c.numbers(1)).reshape(c.op.shape),
    "pad3d": lambda c: c.F.pad(c[0], c.numbers(1), c.mode),
    "pixel_shuffle": lambda c: c.F.pixel_shuffle(c[0], c.upscale_factor),
    "pool2d": pool,
    "rnn": recurrent,
    "roi_align": roi_align,
    "roll": lambda c: c[0].roll(c.numbers(1), c.axis),
    "scale": scale,
    "scatter_nd_add": scatter_add,
    "slice": part,
    "softmax": lambda c: c[0].softmax(c.axis),
    "softplus": lambda c: c.F.softplus(c[0], c.beta, c.threshold),
    "sum": lambda c: c[0].sum(c.numbers(1) or None).reshape(c.op.shape),
    "swish": plain("silu"),
    "topk": lambda c: tuple(c[0].topk(*c.numbers(1), c.axis, c.largest)),
    "transpose": lambda c: c[0].permute(c.perm),
}
