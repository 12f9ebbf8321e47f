"""The jobs of docs/examples/passes, done as their reader would, and held to NumPy on both devices.

test/python runs these with the programs of the build, and test/wheel with those of the installed wheel. Each provides
the fixture `programs`, the folder that holds irc and irrun.
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, STAND_IN, call, failed, load_arrays, succeeded
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal


@dataclass
class Reader:
    """Works in a copy of the examples, outside the checkout."""

    programs: Path
    folder: Path
    device: str

    @property
    def target(self):
        return "--target", {"cpu": "cpu", "cuda": "cuda:sm_90"}[self.device]

    def attempt(self, program, *words, **env):
        env = {"IRC_PYTHON": sys.executable, "LD_LIBRARY_PATH": str(STAND_IN), **env}
        return call(self.programs / program, *words, cwd=self.folder, env=env)

    def call(self, program, *words, **env):
        return succeeded(self.attempt(program, *words, **env))

    def irc(self, *words, **env):
        return self.call("irc", *words, *self.target, **env).stdout

    def find_and_reduce(self, model, feed):
        flags = "--plugin", "planted.rules", *self.target, "--check"
        assert "the pass planted of planted.rules is at fault" in failed(self.attempt("irc", model, *flags, feed))
        self.call("iropt", model, "--reduce", *flags, feed, "-o", "small.ir")
        assert (self.folder / "small.ir").read_text().count(") = ") < 10
        assert "pd_op.hardswish: the first value" in failed(self.attempt("irc", "small.ir", *flags, "small.feed.npz"))

    def build(self, name):
        cflags = self.call("irc", "--cflags").stdout.split()
        succeeded(call("cc", "-shared", "-fPIC", "-Werror", *cflags, f"{name}.c", "-o", f"{name}.so", cwd=self.folder))
        return f"{name}.so"

    def save(self, name, **arrays):
        np.savez(self.folder / name, **arrays)

    def run(self, model, plugin, feeds, **env):
        self.irc(model, "--plugin", plugin, "-o", "model.bin", **env)
        self.save("feeds.npz", **feeds)
        self.call("irrun", "model.bin", "--device", self.device, "--feed", "feeds.npz", "-o", "out.npz")
        return load_arrays(self.folder / "out.npz")


@pytest.fixture(params=["cpu", "cuda"])
def reader(programs, tmp_path, request):
    if request.param == "cuda" and not (STAND_IN / "libcuda.so.1").exists():
        pytest.skip("the stand-in GPU is not built")
    return Reader(programs, shutil.copytree(ROOT / "docs/examples/passes", tmp_path / "passes"), request.param)


@pytest.fixture
def normal():
    random = np.random.default_rng(7)
    return lambda *shape: random.standard_normal(shape, np.float32)


def conv(x, w, pad=0):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows.astype(float), w)


def test_fusing_a_layer_norm(reader, normal):
    x, gain, bias = normal(2, 3, 8), normal(8), normal(8)
    assert (
        "pd_op.layer_norm"
        in reader.call("iropt", "layer_norm.ir", "--plugin", "layer_norm.rules", "--pass", "layer_norm").stdout
    )
    got = reader.run("layer_norm.ir", "layer_norm.rules", {"x": x, "gain": gain, "bias": bias})
    want = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.001) * gain + bias
    assert_allclose(got["y"], want, rtol=1e-5, atol=1e-5)


def test_an_op_by_its_body(reader, normal):
    x, gate = normal(3, 4), normal(3, 4)
    got = reader.run("gated.ir", "gated.rules", {"x": x, "gate": gate})
    assert_allclose(got["y"], x * np.exp(gate) / np.exp(gate).sum(0), rtol=1e-5)


def test_finding_and_isolating_a_wrong_rule(reader, normal):
    reader.save("feed.npz", x=normal(2, 4))
    reader.find_and_reduce("planted.ir", "feed.npz")


def test_merging_a_lora(reader, normal):
    x, w, down, up = normal(5, 2), normal(2, 2), normal(2, 3), normal(3, 2)
    reader.save("merge_lora.npz", w=w)
    reader.save("lora.npz", **{"w.lora_A": down, "w.lora_B": up, "alpha": 6})
    got = reader.run("merge_lora.ir", "merge_lora.py", {"x": x}, LORA="lora.npz")
    assert_allclose(got["y"], x @ w + 2 * (x @ down) @ up, rtol=1e-5, atol=1e-5)


def test_pruning_channels(reader, normal):
    x, first, second = normal(2, 3, 6, 6), normal(8, 3, 3, 3), normal(4, 8, 1, 1)
    weak = [0, 3, 4, 6]
    first[weak] *= 0.1
    bias, mean, variance, gain, shift = each = normal(5, 8, 1, 1)
    variance[:] = abs(variance) + 0.5
    vectors = dict(zip(["bias", "mean", "variance", "gain", "shift"], each.reshape(5, 8)))
    reader.save("prune_channels.npz", first=first, second=second, **vectors)
    active = np.maximum((conv(x, first) + bias - mean) / np.sqrt(variance + 1e-5) * gain + shift, 0)
    assert active[:, weak].any()
    active[:, weak] = 0
    got = reader.run("prune_channels.ir", "prune_channels.py", {"x": x})
    assert_allclose(got["y"], conv(active, second), rtol=1e-5, atol=1e-5)


def test_a_picture_goes_in_and_classes_come_out(reader):
    picture = np.random.default_rng(7).integers(0, 256, (2, 2, 9, 3), np.uint8)
    got = reader.run("picture_to_text.ir", "picture_to_text.py", {"picture": picture})
    odds = np.exp((picture / 127.5 - 1).sum(axis=1))
    assert list(got) == ["classes", "scores"]
    assert_array_equal(got["classes"], odds.argmax(-1))
    assert_allclose(got["scores"], odds.max(-1) / odds.sum(-1), rtol=1e-5)


def test_an_op_with_its_own_kernels(reader, normal):
    x = normal(3, 300)
    medians = np.median(sliding_window_view(np.pad(x, [(0, 0), (2, 2)], "edge"), 5, 1), -1)
    assert_array_equal(reader.run("median.ir", reader.build("median"), {"x": x})["y"], x - medians)


def test_unrolling_a_loop(reader, normal):
    plugin, steps = reader.build("unroll"), [normal(5)]
    assert "core.while" in reader.irc("unroll.ir", "--emit", "kernels")
    assert "core.while" not in reader.irc("unroll.ir", "--plugin", plugin, "--emit", "kernels")
    for _ in range(3):
        steps.append(np.tanh(steps[-1] + steps[0]))
    assert_allclose(reader.run("unroll.ir", plugin, {"x": steps[0]})["y"], np.concatenate(steps), rtol=1e-5)


def test_choosing_the_kernel_of_a_conv(reader, normal):
    x, thin, wide, point = normal(1, 3, 24, 24), normal(32, 3, 3, 3), normal(32, 32, 3, 3) / 16, normal(4, 32, 1, 1)
    reader.save("three.npz", thin=thin, wide=wide, point=point)
    (reader.folder / "three.ir").write_text("""{
        (%x) = pd_op.data () {name:"x"} -> tensor<1x3x24x24xf32>
        (%thin) = builtin.parameter () {parameter_name:"thin"}
        (%wide) = builtin.parameter () {parameter_name:"wide"}
        (%point) = builtin.parameter () {parameter_name:"point"}
        (%a) = pd_op.conv2d (%x, %thin) {paddings:[1,1]}
        (%b) = pd_op.conv2d (%a, %wide) {paddings:[1,1]}
        (%y) = pd_op.conv2d (%b, %point)
        () = pd_op.fetch (%y) {name:"y"}
    }""")
    changes = {
        "cpu": {"cpu.winograd": -1, "cpu.conv": 1},
        "cuda": {"cuda.tiled_conv": -1, "cuda.product": -1, "cuda.conv": 2},
    }[reader.device]
    before = reader.irc("three.ir", "--emit", "kernels")
    after = reader.irc("three.ir", "--emit", "kernels", "--plugin", "direct_convs.py")
    assert {op: after.count(f'"{op}"') - before.count(f'"{op}"') for op in changes} == changes
    got = reader.run("three.ir", "direct_convs.py", {"x": x})
    assert_allclose(got["y"], conv(conv(conv(x, thin, 1), wide, 1), point), rtol=1e-4, atol=1e-4)
