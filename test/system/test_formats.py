"""The files that earlier releases wrote still run. docs/format.md says how those in test/formats/ are made."""

import platform
import re
import shlex
import shutil

import numpy as np
import pytest
from cases.products import conv
from harness import ROOT, Model, call, load_arrays, succeeded
from modes import needs_cuda, on_stand_in

FORMATS = ROOT / "test/formats"


def kept(pattern):
    return pytest.mark.parametrize("path", sorted(FORMATS.glob(pattern)), ids=lambda path: path.name)


def check(run):
    weights = load_arrays(FORMATS / "source.npz")
    for shape in [(1, 4, 5, 7), (3, 4, 2, 9)]:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        scores = np.maximum(conv(x, weights["filter"], paddings=[1, 1]), 0).mean((2, 3)) @ weights["dense"]
        chances = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        got = run({"x": x})
        assert list(got) == ["logs", "grown", "where"]
        np.testing.assert_allclose(got["logs"], np.log(chances), rtol=1e-4)
        np.testing.assert_allclose(got["grown"], chances * 2 ** np.ceil(np.log2(100 / chances.max())), rtol=1e-4)
        np.testing.assert_array_equal(got["where"], np.argwhere(scores > 0))


def copied(work, path):
    shutil.copy(path, work / "model.bin")
    return Model(work / "model.bin")


@kept(f"v*-{platform.machine()}.bin")
def test_a_binary_on_the_cpu(work, path):
    check(lambda feeds: copied(work, path).run(feeds, "--device", "cpu"))


@needs_cuda
@kept(f"v*-{platform.machine()}.bin")
def test_a_binary_on_the_stand_in(work, path):
    check(lambda feeds: on_stand_in().run(copied(work, path), feeds))


@kept("moves-v*.bin")
def test_weights_that_are_laid_out_at_the_start(work, path):
    """Its weights count from 0 to 12 sevenths and from -7 to 7, again and again."""
    x = np.random.default_rng(0).normal(size=(2, 32, 12, 12)).astype(np.float32)
    filters, codes = np.resize(np.arange(13) / 7, (48, 32, 3, 3)), np.resize(np.arange(-7, 8), (48, 203))
    wanted = conv(np.float64(x), filters).mean((2, 3)) @ codes
    np.testing.assert_allclose(copied(work, path).run({"x": x})["y"], wanted, atol=1e-4 * abs(wanted).max())


@kept("v*.ir")
def test_printed_text(work, path):
    succeeded(work.irc(path, "--params", FORMATS / "source.npz", "--target", "cpu", "-o", "model.bin"))
    check(Model(work / "model.bin").run)


def test_printed_text_whose_numbers_look_rounded_is_migrated(work):
    text = (FORMATS / "million-v1.ir").read_text()
    assert "rounded to six digits" in work.compile_error(text)
    command = re.search(r"sed -i .* model.ir", (ROOT / "docs/format.md").read_text())[0]
    succeeded(call(*shlex.split(command), cwd=work.folder))
    assert work.compile((work / "model.ir").read_text()).run({"x": np.int64([3000004])})["rest"] == 4
