"""Winograd convs against the direct sum, within the bound that docs/rounding.md gives."""

import numpy as np
import pytest
from cases.products import conv
from modes import HOST_LEVELS

BOUND = 5e-5  # of an element's size plus the result's root mean square

# Channels in and out, the window, the padding and the dilations. They leave parts of vectors, panels, chunks and
# slices over.
LAYERS = [
    (32, 24, 3, 3, [1, 1], [1, 1]), (65, 70, 3, 3, [0, 2], [1, 1]), (192, 150, 3, 3, [1, 1], [1, 1]),
    (48, 32, 5, 5, [2, 2], [1, 1]), (32, 33, 9, 9, [4, 4], [1, 1]), (40, 32, 7, 7, [0, 6, 5, 1], [1, 1]),
    (64, 64, 1, 7, [0, 3], [1, 1]), (64, 64, 4, 1, [1, 0], [1, 1]), (48, 40, 3, 3, [2, 4], [2, 3]),
]  # fmt: skip


def all_layers(rng):
    lines, weights = [], {}
    for i, (depth, columns, height, width, paddings, dilations) in enumerate(LAYERS):
        weights[f"w{i}"] = rng.normal(size=(columns, depth, height, width)).astype(np.float32)
        lines.append(f"""(%x{i}) = pd_op.data () {{name:"x{i}"}} -> tensor<-1x{depth}x-1x-1xf32>
            (%w{i}) = builtin.parameter () {{parameter_name:"w{i}"}}
            (%y{i}) = pd_op.conv2d (%x{i}, %w{i}) {{paddings:{paddings},dilations:{dilations}}}
            () = pd_op.fetch (%y{i}) {{name:"y{i}"}}""")
    return "\n".join(lines), weights


@pytest.mark.sampled
@pytest.mark.parametrize("cpu", HOST_LEVELS)
def test_winograd_agrees_with_the_direct_sum(work, cpu):
    rng = np.random.default_rng(0)
    text, weights = all_layers(rng)
    assert work.emit(text, "kernels", "--cpu", cpu, weights=weights).count('"cpu.winograd"') == len(LAYERS)
    model = work.compile(text, "--cpu", cpu, weights=weights)
    for threads, (batch, height, width) in enumerate([(1, 3, 1), (2, 31, 22), (3, 5, 9)], 1):
        feeds = {f"x{i}": rng.random((batch, layer[0], height, width), np.float32) for i, layer in enumerate(LAYERS)}
        for i, got in enumerate(model.run(feeds, "--threads", str(threads)).values()):
            wanted = conv(np.float64(feeds[f"x{i}"]), np.float64(weights[f"w{i}"]), (1, 1), *LAYERS[i][4:])
            assert got.shape == wanted.shape
            assert (abs(got - wanted) <= BOUND * (abs(wanted) + np.sqrt(np.mean(wanted**2)))).all(), LAYERS[i]


@pytest.mark.sampled
@pytest.mark.parametrize("cpu", HOST_LEVELS)
def test_an_outlier_spoils_no_output_that_does_not_read_it(work, cpu):
    rng = np.random.default_rng(1)
    text, weights = all_layers(rng)
    for filters in weights.values():  # this channel's usual size must not hide an outlier in another
        filters[:, 0] /= 1e6
    model = work.compile(text, "--cpu", cpu, weights=weights)
    outliers = [np.nan, np.inf, -3.4e38, 1e12, 1e5, 3e3, 300, 30]
    feeds = {f"x{i}": rng.random((len(outliers), layer[0], 17, 14), np.float32) for i, layer in enumerate(LAYERS)}
    for x in feeds.values():
        x[:, 0] *= 1e6
        for picture, outlier in zip(x, outliers):
            picture[tuple(rng.integers([1, 0, 0], picture.shape))] = outlier
    for i, got in enumerate(model.run(feeds).values()):
        x, filters = np.float64(feeds[f"x{i}"]), np.float64(weights[f"w{i}"])
        wanted = conv(x, filters, (1, 1), *LAYERS[i][4:])
        usual = np.nanmedian(abs(wanted)) * 1.5
        with np.errstate(all="ignore"):
            is_right = (abs(got - wanted) <= BOUND * (abs(wanted) + usual)) | (got == np.float32(wanted))
        assert (is_right | np.isnan(got) & np.isnan(wanted)).all(), LAYERS[i]
