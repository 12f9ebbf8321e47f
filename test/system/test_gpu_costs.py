"""What a warm run costs on the stand-in GPU, in counts: launches, waits, sectors and spills."""

from functools import partial

import numpy as np
import pytest
from benchmark.gpu_counts import PTXAS, count_warm_run, spilled_bytes
from gpu_kit.models import Network, decode, encoder, squeeze_and_excite
from modes import needs_cuda

pytestmark = needs_cuda
STREAMING = ("map", "rows", "depthwise", "chain")


def mobile_blocks(small):
    """A dense conv, depthwise and thin ones, squeeze and excite, and a transposed conv."""
    net = Network()
    x = net.picture("-1x3x-1x-1xf32", 1, 3, 32, 64)
    x = net.each("hardswish", net.conv(net.each("hardswish", net.conv(x, 16, 3, (2, 2))), 32, 3))
    x = squeeze_and_excite(net, net.each("hardswish", net.conv(x, 32, 5, groups=32)))
    x = net.each("hardswish", net.conv(net.each("hardswish", net.conv(x, 48, 1)), 48, 3, (2, 1), 48))
    net.output(net.op("sigmoid", net.op("conv2d_transpose", x.value, net.weight([48, 1, 2, 2], 0.1), strides=[2, 2])))
    return net


@pytest.mark.parametrize(
    ("build", "precision", "launches", "streaming"),
    [
        (mobile_blocks, "f16", 6, STREAMING),
        (encoder, "f16", 15, STREAMING),
        (partial(decode, precision="f16"), "f16", 7, (*STREAMING, "reduce")),
        (decode, "f32", 6, (*STREAMING, "reduce")),
    ],
)
def test_a_warm_run(work, build, precision, launches, streaming):
    net = build(True)
    model = work.compile(net.text(), "--target", "cuda:sm_90", "--precision", precision, weights=net.weights)
    np.savez(work / "feeds.npz", **net.feeds)
    counts = count_warm_run(model.path, work / "feeds.npz")
    assert (counts.launches, counts.graph_launches, counts.waits) == (launches, 1, 1)
    waste = {name: times for name, times in counts.waste().items() if name.startswith(streaming)}
    assert waste and max(waste.values()) <= 1.25, waste
    if not PTXAS:
        pytest.skip("spills are not counted: there is no ptxas")
    spills = spilled_bytes(model.path)
    assert set(spills) >= set(counts.sectors) and not any(spills.values())


def test_scattered_loads_are_counted(work):
    """Each of a warp's 32 loads has a sector to itself, where four would hold them; its stores fill four."""
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<64x8xf32>
    (%y) = pd_op.slice (%x) {axes:[1],starts:[0],ends:[1]}
    () = pd_op.fetch (%y) {name:"y"}"""
    np.savez(work / "feeds.npz", x=np.zeros((64, 8), np.float32))
    counts = count_warm_run(work.compile(text, "--target", "cuda:sm_90").path, work / "feeds.npz")
    assert list(counts.sectors.values()) == [(2 * (32 + 4), 2 * (4 + 4))]
    assert counts.moved_bytes == (63 * 8 + 1 + 64) * 4
