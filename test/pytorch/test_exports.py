"""Each network, by each of PyTorch's exporters, is compiled once and gives PyTorch's answers at several shapes."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import export
from harness import BUILD, IRC, call, succeeded
from networks import NETWORKS

sys.path.insert(0, str(BUILD / "tools/python"))
import irrun  # noqa: E402

TOLERANCE = 1e-5  # as a share of an output's greatest magnitude
# These magnify rounding: PyTorch's own answers lie 4e-5 and 2e-5 from those that it gives in f64.
TOLERANCES = {"whisper_encoder": 1.5e-4, "restorer": 5e-5}
EXPORTS = [(name, exporter) for name in NETWORKS for exporter in ("dynamo", "torchscript")]
EXPORTS += [("bert", "dynamo23"), ("llama_with_cache", "dynamo23")]
EXPORTS.remove(("faster_rcnn", "dynamo"))  # torch.export refuses torchvision's test for there being no boxes


@pytest.fixture(scope="module", params=EXPORTS, ids="-".join)
def folder(request, tmp_path_factory):
    folder = Path(os.environ.get("IRC_EXPORTS") or tmp_path_factory.getbasetemp(), "-".join(request.param))
    if not (folder / "want0.npz").exists():
        export(*request.param, folder)
    return folder


def runs_in(folder):
    paths = zip(sorted(folder.glob("feed*.npz")), sorted(folder.glob("want*.npz")), strict=True)
    return [(dict(np.load(feed)), dict(np.load(want))) for feed, want in paths]


def greatest_error(outputs, wanted):
    errors = [0.0]
    for name, got in outputs.items():
        want = wanted[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape) and want.size, name
        if want.dtype.kind == "f":
            errors.append(np.abs(got - want).max() / np.abs(want).max())
        else:
            np.testing.assert_array_equal(got, want, name)
    return np.max(errors)


def errors_of_decoding(model, steps):
    """The cache starts empty, and from then on is irc's own. It is fetched only at the end, so that it stays put."""
    context = model.context()
    for output in model.outputs[1:]:
        context.feed_back(output.name, output.name.replace("present", "past"))
    for number, (feeds, wanted) in enumerate(steps, 1):
        assert number > 1 or not feeds["past.0.key"].size
        fed = {name: feed for name, feed in feeds.items() if number == 1 or not name.startswith("past")}
        yield greatest_error(context.run(fed, fetch=list(wanted) if number == len(steps) else "logits"), wanted)


def test_it_agrees_with_pytorch(folder):
    model, runs = irrun.compile(folder / "model.onnx", target="cpu", cache=False), runs_in(folder)
    assert [output.name for output in model.outputs] == list(runs[0][1])
    assert len({tuple(feed.shape for feed in feeds.values()) for feeds, _ in runs}) > 1
    errors = [greatest_error(model.run(feeds), wanted) for feeds, wanted in runs]
    if caches := sum(output.name.startswith("present") for output in model.outputs):
        errors += errors_of_decoding(model, runs[1:])
        kernels = succeeded(call(IRC, folder / "model.onnx", "--target", "cpu", "--emit", "kernels")).stdout
        assert kernels.count("a cache:") == caches
    print(f"{folder.name}: the greatest error is {np.max(errors):.1e}")
    assert np.max(errors) <= TOLERANCES.get(folder.name.partition("-")[0], TOLERANCE)
