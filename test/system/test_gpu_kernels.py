"""irc's own products, chains of convs and attention on the stand-in GPU, beside the CPU's answers in f32.

IRC_SEEDS=FIRST:LAST draws other networks.
"""

import os

import numpy as np
import pytest
from gpu_kit.models import Image, Network, squeeze_and_excite
from modes import needs_cuda
from observing import beside_the_cpu, error_of

pytestmark = needs_cuda
SEEDS = range(*map(int, os.environ.get("IRC_SEEDS", "0:3").split(":")))
# Sixteen units in the last place of a factor, for some products in a row; and for f32, a sum in another order.
TOLERANCES = {"f32": 2e-5, "tf32": 2.0**-7, "f16": 2.0**-7, "bf16": 2.0**-4}


def drawn_convs(net, random, name):
    """Depthwise, thin and dense convs in a row, of any sizes, and then a matmul."""

    def any_of(*options):
        return options[random.integers(len(options))]

    shape = [any_of(1, 2), any_of(3, 8, 20, 72), any_of(1, 3, 7, 12), any_of(1, 5, 19, 34)]
    declared = "x".join("-1" if axis != 1 and any_of(0, 1) else str(size) for axis, size in enumerate(shape))
    x = Image(net.input(name, f"{declared}xf32", random.standard_normal(shape).astype(np.float32)), shape[1])
    for _ in range(any_of(2, 3, 4)):
        stride, kind = any_of((1, 1), (1, 1), (2, 1), (2, 2)), any_of("depthwise", "depthwise", 1, 1, 1, 3, "gate")
        if kind == "depthwise":
            x = net.conv(x, x.channels, any_of(3, 5), stride, x.channels)
        elif kind != "gate":
            x = net.conv(x, any_of(4, 6, 16, 17, 40, 72, 88), kind, stride if kind == 3 or any_of(0, 0, 1) else (1, 1))
        elif x.channels >= 4:
            x = squeeze_and_excite(net, x)
        x = net.each(any_of("hardswish", "tanh"), x)
    net.output(x.value, f"{name}_image") if any_of(0, 1) else None
    pixels = net.op("transpose", x.value, perm=[0, 2, 3, 1])
    net.output(net.linear(pixels, x.channels, any_of(1, 7, 48, 130)), name)


@pytest.mark.sampled
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_networks(work, seed, precision):
    net, random = Network(), np.random.default_rng([seed, len(precision), ord(precision[1])])
    for number in range(3):
        drawn_convs(net, random, f"x{number}")
    got, wanted, counts = beside_the_cpu(work, net, "--precision", precision, "--products", "own", SEED=seed)
    errors = {name: error_of(got[name], wanted[name]) for name in wanted}
    assert max(errors.values()) <= TOLERANCES[precision] and not counts["library_calls"], errors


def test_a_pixel_of_three_channels(work):
    """NVRTC loads four, and marks the last as unused."""
    net = Network()
    x = Image(net.input("x", "1x3x12x5xf32", net.random.standard_normal((1, 3, 12, 5)).astype(np.float32)), 3)
    for _ in range(2):
        x = net.each("hardswish", net.conv(x, 4, 1))
    net.output(x.value, "y")
    got, wanted, _ = beside_the_cpu(work, net)
    assert error_of(got["y"], wanted["y"]) <= TOLERANCES["f32"]


@pytest.mark.parametrize(("precision", "architecture"), [("f16", 75), ("tf32", 75), ("tf32", 80), ("bf16", 120)])
def test_a_depthwise_conv_and_its_1x1_are_one_launch(work, precision, architecture):
    net = Network()
    x = net.each("hardswish", net.conv(net.picture("-1x80x-1x-1xf32", 1, 80, 9, 11), 80, 3, groups=80))
    net.output(net.op("transpose", net.each("relu", net.conv(x, 72, 1)).value, perm=[0, 2, 3, 1]))
    flags = "--target", f"cuda:sm_{architecture}", "--precision", precision
    got, wanted, counts = beside_the_cpu(work, net, *flags, ARCH=architecture)
    assert 1e-5 < error_of(got["out"], wanted["out"]) <= TOLERANCES[precision]
    assert (counts["kernels"], counts["library_calls"]) == (1, 0)


def test_one_option_sends_all_products_to_the_libraries(work):
    net = Network()
    x = squeeze_and_excite(net, net.conv(net.conv(net.picture("1x4x5x6xf32", 1, 4, 5, 6), 8, 3), 80, 1))
    net.output(net.linear(net.conv(x, 8, 1).value, 6, 5))
    got, wanted, counts = beside_the_cpu(work, net, "--products", "libraries")
    assert error_of(got["out"], wanted["out"]) <= TOLERANCES["f32"]
    # In strict f32, only the conv with a window is cuDNN's.
    assert (counts["library_calls"], counts["plans"]["built"]) == (6, 1)
    assert "--products takes auto, own or libraries, not 'mine'" in work.irc("model.ir", "--products=mine").stderr


def attention(net, name, queries, keys, head, mask=None):
    """Whether an extent is open goes by its sign."""

    def heads(letter, steps):
        feed = net.random.standard_normal((2, abs(steps), 2, head)).astype(np.float32)
        return net.input(name + letter, f"2x{max(steps, -1)}x2x{head}xf32", feed)

    q, k, v = heads("q", queries), heads("k", keys), heads("v", keys)
    if mask is None or mask == "causal":
        net.output(net.op("flash_attn", q, k, v, causal=mask == "causal", is_test=True), name)
        return
    q, k, v = (net.op("transpose", each, perm=[0, 2, 1, 3]) for each in (q, k, v))
    added = np.where(net.random.uniform(size=(2, 1, abs(queries), abs(keys))) < 0.5, mask, 0).astype(np.float32)
    added[0, 0, 0], added[1, ..., :70], added[1, ..., -1] = mask, mask, 0  # a whole row, and whole tiles of keys
    scores = net.op("scale", net.op("matmul", q, k, transpose_y=True), scale=head**-0.5)
    masked = net.op("add", scores, net.input(name + "m", f"2x1x{max(queries, -1)}x{max(keys, -1)}xf32", added))
    net.output(net.op("matmul", net.op("softmax", masked), v), name)


@pytest.mark.parametrize("precision", ["f32", "f16", pytest.param("bf16", marks=pytest.mark.sampled)])
def test_attention(work, precision):
    net = Network()
    attention(net, "odd", -37, -75, 15)
    attention(net, "causal", 70, 133, 32, "causal")
    attention(net, "wide", 17, 40, 128, "causal")
    attention(net, "masked", 33, 80, 64, -np.inf)
    attention(net, "step", 1, -1100, 64, "causal")
    attention(net, "steps", -3, -200, 24, -np.inf)
    got, wanted, counts = beside_the_cpu(work, net, "--precision", precision)
    errors = {name: error_of(got[name], wanted[name]) for name in wanted}
    assert max(errors.values()) <= TOLERANCES[precision], errors
    assert (min(errors.values()) > 1e-5) == (precision != "f32"), errors
    assert not counts["library_calls"] and sum(name.startswith("attention") for name in counts["by_kernel"]) == 6


def test_causal_attention_leaves_out_the_keys_that_no_query_of_a_block_sees(work):
    def sectors(mask):
        attention(net := Network(), "y", 256, 256, 16, mask)
        return beside_the_cpu(work, net, "--precision", "f16")[2]["by_kernel"]["attention_0"]["sectors"]

    assert sectors("causal") < 0.7 * sectors(None)
