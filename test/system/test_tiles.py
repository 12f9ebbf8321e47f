"""Kernels that pass tiles on, or share memory, agree with NumPy and stay within their tensors.

IRC_SEEDS=100:200 tries other random networks.
"""

import os
import re

import numpy as np
import pytest
from harness import succeeded
from system.modes import HOST_LEVELS
from system.networks import Convolutional, Transformer, softmax

SEEDS = range(*map(int, os.environ.get("IRC_SEEDS", "0:8").split(":")))


def check(work, network, *flags):
    """Gives the kernels. Each run is repeated, for the guard page on each side."""
    model = work.compile(network.text, *flags, weights=network.weights)
    inputs = re.findall(r'pd_op.data .*"(.*)"', network.text)
    for shape in network.shapes:
        feeds = {name: np.float32(network.random.normal(size=shape)) for name in inputs}
        alone, shared = (model.run(feeds, "--threads", count, "--repeat", "2") for count in "13")
        for (name, got), wanted in zip(alone.items(), network.answers(feeds), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4 * abs(wanted).max(initial=0), err_msg=f"{shape}")
            assert got.tobytes() == shared[name].tobytes(), shape
    return work.emit(network.text, "kernels", *flags, weights=network.weights)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Convolutional, Transformer])
def test_a_random_network(work, guard_pages, kind, seed):
    check(work, kind(seed).build(is_open=seed % 5 < 3), "--cpu", HOST_LEVELS[seed % len(HOST_LEVELS)])


@pytest.mark.parametrize(
    ("kind", "layer", "members"),
    [
        (Convolutional, "inverted_residual", r"cpu.conv.*cpu.depthwise.*cpu.\w*conv"),
        (Transformer, "attention", r"matmul.*core.reduce.*core.reduce.*matmul"),
        (Transformer, "mlp", r"matmul.*matmul"),
        (Transformer, "norm", r"core.reduce.*core.reduce.*core.map"),
    ],
)
def test_a_layer_is_one_group(work, guard_pages, kind, layer, members):
    network = kind(1)
    network.choose = lambda *options: options[-1 if layer == "mlp" else len(options) // 2 - 1]
    is_image = kind is Convolutional
    images, sequences = [(1, 24, 61, 70), (0, 24, 5, 5), (2, 24, 1, 1)], [(2, 333, 24), (0, 5, 24), (1, 1, 24)]
    network.shapes = images if is_image else sequences
    x = network.data("x", (-1, 24, -1, -1) if is_image else (-1, -1, 24), 24)
    network.fetch(getattr(network, layer)(x))
    groups = re.findall(r'"core.group".*?"core.yield"', check(work, network), re.DOTALL)
    assert any(re.search(members, group, re.DOTALL) for group in groups)


@pytest.mark.parametrize("level", HOST_LEVELS[1:] or HOST_LEVELS)
def test_a_masked_gather_stays_within_what_a_group_holds(work, guard_pages, level):
    network = Convolutional(0)
    network.shapes = [(1, 50, 300, 19)]
    network.fetch(network.transpose(network.softmax(network.data("x", network.shapes[0], 50), 3), 0, 2, 3, 1))
    assert '"core.group"' in check(work, network, "--cpu", level)


def test_like_pieces_of_a_concat_share_their_code(work):
    network = Transformer(0)
    network.shapes = [(2, 7, 12)]
    x = network.data("x", (-1, -1, 12), 12)
    network.fetch(network.concat(2, *(network.linear(x, 16) for _ in range(9))))
    check(work, network)
    assert work.emit(network.text, "llvm", weights=network.weights).count("@kernel(") == 1


def test_a_dense_block_copies_no_piece(work, guard_pages):
    network = Convolutional(0)
    network.shapes = [(2, 16, 9, 11), (0, 16, 3, 3)]
    x = network.conv(network.data("x", (-1, 16, -1, -1), 16), 32)
    for _ in range(3):
        x = network.concat(1, x, network.conv(x, 16))
    network.fetch(network.conv(x, 16))
    kernels = check(work, network)
    assert kernels.count('"core.room"') == 1 and kernels.count('"core.map"') == 2  # to channels-last and back


PLAIN = """(%scores) = pd_op.matmul (%q, %k) {transpose_y:true}
    (%scaled) = pd_op.scale (%scores) {scale:0.25}
    (%shares) = pd_op.softmax (%scaled)
    (%mixed) = pd_op.matmul (%shares, %v)"""
CAUSAL = """(%scores) = pd_op.matmul (%q, %k) {transpose_y:true}
    (%scaled) = pd_op.scale (%scores) {scale:0.25}
    (%low) = pd_op.full_like (%scaled) {value:-1e9}
    (%mask) = pd_op.triu (%low) {diagonal:1}
    (%masked) = pd_op.add (%scaled, %mask)
    (%shares) = pd_op.softmax (%masked)
    (%mixed) = pd_op.matmul (%shares, %v)"""
FUSED = "(%mixed) = pd_op.flash_attn (%q, %k, %v) {causal:true}"


@pytest.mark.parametrize(
    ("extents", "shape", "ops"),
    [
        ("-1x2x-1x16", (1, 2, 8192, 16), PLAIN),
        ("1x-1x16", (1, 8192, 16), CAUSAL),
        ("-1x16", (8192, 16), PLAIN),
        ("8192x16", (8192, 16), CAUSAL),
        ("-1x-1x1x16", (1, 8192, 1, 16), FUSED),
    ],
    ids=["heads", "one-head", "matrices", "fixed", "fused"],
)
def test_attention_takes_memory_in_proportion_to_its_length(work, extents, shape, ops):
    feeds = dict(zip("qkv", np.float32(np.random.default_rng(0).normal(size=(3, *shape)))))
    inputs = "".join(f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{extents}xf32>\n' for name in feeds)
    model = work.compile(f'{inputs}{ops}\n() = pd_op.fetch (%mixed) {{name:"mixed"}}')
    used = re.search(r"feeds used: (\S+) MiB", succeeded(model.launch(feeds, "--threads", "2", "--info")).stdout)
    assert float(used[1]) < 20  # the scores of one head are 256

    q, k, v, mixed = (each.reshape(-1, 8192, 16) for each in [*feeds.values(), model.run(feeds)["mixed"]])
    rows = np.arange(0, 8192, 97)
    scores = np.float64(q[:, rows]) @ k.swapaxes(1, 2) / 4
    scores[:, (ops != PLAIN) & (np.arange(8192) > rows[:, None])] = -np.inf
    np.testing.assert_allclose(mixed[:, rows], softmax(scores, -1) @ v, atol=1e-5)
