"""Pooling and resizing."""

import numpy as np

from .case import f32, given, single, tensor
from .products import in_layout, paddings_of


def sliding_spans(size, taps, step, pads, ceil_mode):
    """For each output along an axis: its range in the image, and its length with the padding."""
    count = (size + sum(pads) - taps + (step - 1) * ceil_mode) // step + 1
    starts = [i * step - pads[0] for i in range(count)]
    return [(slice(max(start, 0), start + taps), min(start + taps, size + pads[0]) - start) for start in starts]


def adaptive_spans(size, count):
    return [(slice(i * size // count, -(-(i + 1) * size // count)), None) for i in range(count)]


def pool(x, pooling_type, kernel_size, strides=(1, 1), paddings=(0, 0), padding_algorithm="EXPLICIT", **flags):
    image = x.shape[2:]
    if flags.get("global_pooling") or flags.get("adaptive"):
        rows, columns = map(adaptive_spans, image, kernel_size if flags.get("adaptive") else (1, 1))
    else:
        pads = paddings_of(image, kernel_size, strides, paddings, padding_algorithm)
        rows, columns = map(sliding_spans, image, kernel_size, strides, pads, [flags.get("ceil_mode", False)] * 2)
    out = np.zeros((*x.shape[:2], len(rows), len(columns)))
    for i, j in np.ndindex(out.shape[2:]):
        window = x[:, :, rows[i][0], columns[j][0]]
        count = np.prod(window.shape[2:]) if flags.get("exclusive", True) else rows[i][1] * columns[j][1]
        out[:, :, i, j] = window.max((2, 3)) if pooling_type == "max" else window.sum((2, 3)) / count
    return out


def pooled(x, data_format="NCHW", **attributes):
    reference = in_layout(lambda image: pool(image, **attributes), data_format)
    return single("pool2d", reference, x, data_format=data_format, **attributes)


def nearest(x, sizes=None, scale=None, align_corners=False):
    """The source index is computed in f32."""
    for axis, size in enumerate(x.shape[2:]):
        count = sizes[axis] if scale is None else int(size * scale[axis])
        if align_corners:
            ratio = np.float32(size - 1) / np.float32(max(count - 1, 1))
        else:
            ratio = np.float32(size) / np.float32(count) if scale is None else np.float32(1 / scale[axis])
        places = ratio * np.arange(count, dtype=np.float32)
        x = np.take(x, (places.astype(np.float64) + 0.5 * align_corners).astype(int), axis + 2)
    return x


def resizes():
    def resized(x, reference, *operands, data_format="NCHW", **attributes):
        reference = in_layout(reference, data_format)
        return single("nearest_interp", reference, x, *operands, exact=True, data_format=data_format, **attributes)

    image = f32("n", 3, "h", "w")
    yield resized(image, lambda x: nearest(x, scale=[2, 4]), scale=[2, 4])
    yield resized(image, lambda x: nearest(x, scale=[1.5, 0.75]), scale=[1.5, 0.75])
    yield resized(image, lambda x: nearest(x, [7, 23]), out_h=7, out_w=23)
    yield resized(image, lambda x: nearest(x, [1, 13], align_corners=True), out_h=1, out_w=13, align_corners=True)
    yield resized(image, nearest, tensor("i32", 2, low=1, high=30))
    yield resized(image, lambda x, *sizes: nearest(x, sizes), None, [given("i64", 4), given("i64", 11)])
    yield resized(tensor("u8", 1, "h", 5, 19), lambda x: nearest(x, scale=[2, 2]), data_format="NHWC", scale=[2, 2])


def pools_and_resizes():
    image = f32("n", 5, "h", "w")
    for kind in ("max", "avg"):
        yield pooled(image, pooling_type=kind, kernel_size=[2, 2], strides=[2, 2])
        yield pooled(image, pooling_type=kind, kernel_size=[3, 3], strides=[2, 1], paddings=[1, 1])
        yield pooled(image, pooling_type=kind, kernel_size=[3, 3], strides=[2, 2], ceil_mode=True)
        yield pooled(image, pooling_type=kind, kernel_size=[3, 4], strides=[2, 3], padding_algorithm="SAME")
        yield pooled(image, pooling_type=kind, kernel_size=[4, 7], adaptive=True)
        yield pooled(image, pooling_type=kind, kernel_size=[7, 5], paddings=[3, 2])  # one axis at a time
        yield pooled(image, pooling_type=kind, kernel_size=[9, 9], strides=[2, 1], paddings=[4, 4], exclusive=False)
        yield pooled(image, pooling_type=kind, kernel_size=[2, 2], global_pooling=True)
        yield pooled(f32("z", 4, 6, 19), "NHWC", pooling_type=kind, kernel_size=[2, 3], paddings=[1, 0, 0, 2])
        for dtype in ("f16", "f64"):
            yield pooled(tensor(dtype, 1, 2, 5, 5), pooling_type=kind, kernel_size=[2, 2])
    yield pooled(image, pooling_type="avg", kernel_size=[3, 3], strides=[2, 2], paddings=[1, 1], exclusive=False)
    yield pooled(image, pooling_type="avg", kernel_size=[1, 1], adaptive=True)
    yield pooled(f32(1, 2, 4, 4, low=-9, high=-1), pooling_type="max", kernel_size=[3, 3], paddings=[1, 1])
    yield from resizes()


FAMILIES = {"image": pools_and_resizes}
