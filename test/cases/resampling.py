"""Reading images between their pixels."""

from functools import partial
from itertools import product

import numpy as np

from .case import Tensor, f32, given, single, tensor, weight
from .products import in_layout

F = np.float32


def cubic(distance, a):
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def kernel(method, distance, a):
    return cubic(distance, a) if method == "bicubic" else np.maximum(1 - np.abs(distance), 0)


def resampling_matrix(method, size, count, scale, align_corners=False, align_mode=1, antialias=False):
    """The weight of each source pixel in each output. Places are computed in f32."""
    ratio = F(size - 1) / F(max(count - 1, 1)) if align_corners else F(1 / scale) if scale else F(size) / F(count)
    if count == 1 and (align_corners or (method in ("bilinear", "bicubic") and not antialias)):
        ratio = F(0)
    index = np.arange(count, dtype=F)[:, None]
    if antialias:
        weights = kernel(method, (np.arange(size) + 0.5 - ratio * (index + 0.5)) / max(ratio, 1), -0.5)
        return weights / weights.sum(1, keepdims=True)
    is_centred = not align_corners and (method == "bicubic" or align_mode == 0)
    places = (ratio * (index + F(0.5)) - F(0.5) if is_centred else ratio * index).astype(np.float64)
    sources = np.arange(-2, size + 3)
    return kernel(method, sources - places, -0.75) @ np.eye(size)[sources.clip(0, size - 1)]


def resized(x, method, sizes=None, scale=None, **how):
    sizes = [int(size * factor) for size, factor in zip(x.shape[2:], scale)] if sizes is None else list(sizes)
    if sizes == list(x.shape[2:]):
        return x
    for axis, count in enumerate(sizes):
        matrix = resampling_matrix(method, x.shape[2 + axis], count, None if scale is None else scale[axis], **how)
        x = np.moveaxis(np.tensordot(x, matrix, (2 + axis, 1)), -1, 2 + axis)
    return x


def interp(method, x, sizes=None, scale=None, data_format="NCHW", antialias=False, **how):
    reference = partial(resized, method=method, sizes=sizes, scale=scale, antialias=antialias, **how)
    size = {"scale": scale} if scale else dict(zip(("out_w", "out_h", "out_d"), sizes[::-1]))
    name = "interp_antialias" if antialias else f"{method}_interp"
    return single(
        name, in_layout(reference, data_format), x, interp_method=method, data_format=data_format, **size, **how
    )


def interpolations():
    image = f32("n", 2, "h", "w")
    for method in ("bilinear", "bicubic"):
        for how in ({"align_mode": 0}, {"align_mode": 1}, {"align_corners": True}):
            yield interp(method, image, [7, 19], **how)
        yield interp(method, image, scale=[1.1, 0.7], align_mode=0)
        yield interp(method, f32(1, "h", 5, 9), [1, 12], data_format="NHWC", align_mode=0)
        yield interp(method, image, [4, 9], antialias=True)
        yield interp(method, f32(1, 2, 13, 41), [5, 11], align_mode=0)
    yield interp("bilinear", f32(1, 1, 5, 90), scale=[1.1, 0.7])
    yield interp("bilinear", f32(1, 1, "h", 5), scale=[1.05, 1.1], align_mode=0)
    yield interp("bilinear", f32("z", 1, 9, 5), scale=[0.5, 2], antialias=True)
    for dtype in ("f16", "bf16", "f64"):
        yield interp("bilinear", tensor(dtype, 1, 2, 3, 4), scale=[2, 4], align_mode=0)
    yield interp("linear", f32("z", 3, "w"), [11], align_mode=0)
    yield interp("linear", f32(2, "w", 3), [1], data_format="NHWC", align_mode=0)
    yield interp("trilinear", f32(1, 2, "n", 4, "h"), scale=[2, 0.5, 1.5], align_mode=0)
    yield interp("trilinear", f32(1, 3, "h", 4, 2), [5, 1, 3], data_format="NHWC", align_corners=True)
    linear = partial(resized, method="bilinear")
    yield single("bilinear_interp", lambda x, n: linear(x, sizes=n), image, tensor("i32", 2, low=1, high=20))
    scales = f32(2, low=0.5, high=2)
    yield single("bilinear_interp", lambda x, s: linear(x, scale=s), image, None, None, scales)
    yield single("bilinear_interp", lambda x: x, given("f32", [[[[1, np.inf, 2]]]]), out_h=1, out_w=3)
    pixels = given("u8", [[[[0, 10, 255]]]])
    yield single("bilinear_interp", lambda x: np.uint8([[[[0, 5, 10, 132, 255, 255]]]]), pixels, scale=[1, 2])
    yield single("nearest_interp", lambda x: x.repeat(2, 2)[..., ::2], f32(1, 2, "n", 3, 6), scale=[2, 1, 0.5])
    yield single("nearest_interp", lambda x, s: x.repeat(2, 2).repeat(2, 3), image, None, None, given("f32", [2]))


def sampled(image, places):
    """One image, [channel, ...], read at arrays of places, one for each axis. It is 0 outside."""
    total = 0
    for corner in product((0, 1), repeat=len(places)):
        pixels = [np.floor(place).astype(int) + step for place, step in zip(places, corner)]
        share = 1
        for place, pixel, size in zip(places, pixels, image.shape[1:]):
            share = share * (1 - np.abs(place - pixel)) * (pixel >= 0) * (pixel < size)
        total = total + share * image[(slice(None), *(p.clip(0, n - 1) for p, n in zip(pixels, image.shape[1:])))]
    return total


def grid_sample(x, grid, mode, padding_mode, align_corners):
    places = []
    for coordinate, size in zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[2:]):
        if padding_mode == "reflection":
            coordinate = 1 - np.abs((coordinate + 1) % 4 - 2)
        place = (coordinate + 1) / 2 * (size - align_corners) - 0.5 * (not align_corners)
        place = place if padding_mode == "zeros" else place.clip(0, size - 1)
        places.append(np.rint(place) if mode == "nearest" else place)
    return np.stack([sampled(image, [place[i] for place in places]) for i, image in enumerate(x)])


def affine_grid(theta, shape, align_corners):
    axes = [np.linspace(-1, 1, size) * (1 if align_corners else 1 - 1 / size) for size in shape[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(shape[2:])], -1)
    return np.einsum("...j,nij->n...i", points, theta)


def deformable_conv(x, offsets, filters, mask=None, *, strides, paddings, dilations, deformable_groups, groups):
    rows, columns = np.indices(offsets.shape[2:])
    offsets = offsets.reshape(len(x), deformable_groups, *filters.shape[2:], 2, *rows.shape)
    mask = np.ones_like(offsets[..., 0, :, :]) if mask is None else mask.reshape(offsets[..., 0, :, :].shape)
    out = np.zeros((len(x), len(filters), *rows.shape))
    for n, *tap in np.ndindex(len(x), *filters.shape[2:]):
        plain = np.array(
            [at * s + t * d - p for at, s, t, d, p in zip((rows, columns), strides, tap, dilations, paddings)]
        )
        parts = enumerate(np.split(x[n], deformable_groups))
        seen = np.concatenate([sampled(part, plain + offsets[(n, g, *tap)]) * mask[(n, g, *tap)] for g, part in parts])
        pairs = zip(np.split(filters[(..., *tap)], groups), np.split(seen, groups))
        out[n] += np.concatenate([np.tensordot(own, part, 1) for own, part in pairs])
    return out


def sixteenths(dtype, *shape, reach):
    """Places that f32 holds exactly, so that the reference picks the same pixels."""
    return Tensor(dtype, shape, lambda rng, extents: (rng.integers(-8 * reach, 8 * reach, extents) * 2 + 1) / 16)


def samplings():
    for mode, padding_mode, align_corners in product(
        ("bilinear", "nearest"), ("zeros", "border", "reflection"), (True, False)
    ):
        how = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        grid = sixteenths("f32", "n", 2, 5, 2, reach=2 if padding_mode == "zeros" else 5)
        yield single("grid_sample", partial(grid_sample, **how), f32("n", 2, "k", "h"), grid, **how)
    how = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": False}
    for dtype in ("f16", "f64"):
        operands = tensor(dtype, 2, 2, 3, "h", 4), sixteenths(dtype, 2, "n", 1, 3, 3, reach=1)
        yield single("grid_sample", partial(grid_sample, **how), *operands, **how)
    for image in (f32(1, 35, 5, 4), f32(1, 2, 17, 9)):  # many channels, and many more pixels than samples
        yield single("grid_sample", partial(grid_sample, **how), image, sixteenths("f32", 1, 2, 3, 2, reach=2), **how)
    far = given("f32", [[[[1e30, 0], [0, -1e30]]]])
    yield single("grid_sample", lambda x, grid: np.zeros((1, 1, 1, 2)), f32(1, 1, 2, 2), far)

    for corners in (True, False):
        reference = partial(affine_grid, align_corners=corners)
        yield single("affine_grid", reference, f32("z", 2, 3), tensor("i32", 4, low=2, high=12), align_corners=corners)
        yield single(
            "affine_grid", reference, tensor("f64", 2, 3, 4), given("i64", [2, 1, 2, 3, 4]), align_corners=corners
        )

    plain = {"strides": [1, 1], "paddings": [1, 0], "dilations": [1, 1], "deformable_groups": 1, "groups": 1}
    operands = f32("n", 9, "h", 4), sixteenths("f32", "n", 6, "h", 4, reach=3), weight(f32(5, 9, 3, 1))
    yield single("deformable_conv", partial(deformable_conv, **plain), *operands, im2col_step=1, **plain)
    grouped = {"strides": [2, 1], "paddings": [0, 1], "dilations": [1, 2], "deformable_groups": 3, "groups": 2}
    operands = f32(2, 6, 6, 5), f32(2, 24, 3, 5), f32(6, 3, 2, 2), f32(2, 12, 3, 5)
    yield single("deformable_conv", partial(deformable_conv, **grouped), *operands, im2col_step=1, **grouped)


def roi_align(x, boxes, counts=None, *, pooled_height, pooled_width, spatial_scale, sampling_ratio, aligned):
    out = np.zeros((len(boxes), x.shape[1], pooled_height, pooled_width))
    for r, image in enumerate(x.repeat(len(boxes) if counts is None else counts, 0)):
        box, axes, shares = boxes[r].reshape(2, 2)[:, ::-1] * spatial_scale - 0.5 * aligned, [], []
        for (start, end), bins, size in zip(box.T, out.shape[2:], x.shape[2:]):
            length = (end - start if aligned else max(end - start, 1)) / bins
            samples = sampling_ratio if sampling_ratio > 0 else int(np.ceil(length))
            places = start + length * (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples)
            axes.append(places.clip(0, size - 1))
            shares.append((places >= -1) * (places <= size) / max(samples, 1))
        seen = sampled(image, np.broadcast_arrays(axes[0][:, :, None, None], axes[1]))
        out[r] = np.einsum("ciajb,ia,jb->cij", seen, *shares)
    return out


def bins_of(start, end, bins, size):
    edges = start + np.arange(bins + 1) * (end - start) / bins
    return [slice(*np.clip([np.floor(low), np.ceil(high)], 0, size).astype(int)) for low, high in zip(edges, edges[1:])]


def region_pool(x, boxes, counts, by_position, scale):
    """Two bins along each axis."""
    out = np.zeros((len(boxes), x.shape[1] // (4 if by_position else 1), 2, 2))
    found = np.full(out.shape, -1)
    offsets = np.arange(x[0, 0].size).reshape(x.shape[2:])
    for r, image in enumerate(x.repeat(counts, 0)):
        box = (np.round(boxes[r]) + [0, 0, 1, 1]) * scale if by_position else np.round(boxes[r] * scale) + [0, 0, 1, 1]
        rows, columns = bins_of(*box[1::2], 2, x.shape[2]), bins_of(*box[::2], 2, x.shape[3])
        for c, i, j in np.ndindex(out.shape[1:]):
            seen = image[4 * c + 2 * i + j if by_position else c, rows[i], columns[j]]
            if seen.size:
                out[r, c, i, j] = seen.mean() if by_position else seen.max()
                found[r, c, i, j] = offsets[rows[i], columns[j]].flat[seen.argmax()]
    return out if by_position else (out, found)


def boxes(*shape, reach=20, longest=12, start=-4, dtype="f32"):
    def draw(rng, extents):
        corners = rng.uniform(start, reach, [*extents[:-1], 2])
        return np.concatenate([corners, corners + rng.uniform(0.1 * longest, longest, corners.shape)], -1)

    return Tensor(dtype, (*shape, 4), draw)


def regions():
    counts = given("i32", [4, 0, 3])
    for aligned, ratio in product((True, False), (-1, 2)):
        how = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned}
        yield single("roi_align", partial(roi_align, **how), f32(3, 2, "h", "w"), boxes(7), counts, **how)
    how["sampling_ratio"] = -1
    yield single("roi_align", partial(roi_align, **how), tensor("f64", 1, 9, 5, 6), boxes("z", dtype="f64"), **how)
    how = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": 0.5}
    operands = f32(3, 8, "h", "w"), boxes(7), counts
    yield single("roi_pool", partial(region_pool, by_position=False, scale=0.5), *operands, outputs=2, **how)
    yield single("psroi_pool", partial(region_pool, by_position=True, scale=0.5), *operands, output_channels=2, **how)


FAMILIES = {"interpolation": interpolations, "sampling": samplings, "region": regions}
