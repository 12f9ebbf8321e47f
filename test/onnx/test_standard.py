"""The standard's own node tests, with every extent of their inputs left open where the op allows it."""

import warnings

import numpy as np
import onnx
import pytest
from harness import Model
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}
# Their answers are random, or they take much time and add nothing to the ops that they are made of.
LEFT_OUT = ("training", "bernoulli", "expanded")


def arrays_of(test):
    sides = [
        [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in side] for side in test.data_sets[0]
    ]
    is_plain = all(isinstance(v, np.ndarray | np.generic) and v.dtype.name in DTYPES for side in sides for v in side)
    return [list(map(np.asarray, side)) for side in sides] if is_plain else None


with warnings.catch_warnings(action="ignore"):
    TESTS = [t for t in collect_testcases() if arrays_of(t) and not any(word in t.name for word in LEFT_OUT)]


def opened(test):
    """Short lists and scalars after the first input become constants, as exporters write them."""
    model, feeds = onnx.ModelProto.FromString(test.model.SerializeToString()), {}
    for index, (port, array) in enumerate(zip(list(model.graph.input), arrays_of(test)[0], strict=True)):
        if index and array.ndim <= 1 and array.size <= 10:
            model.graph.input.remove(port)
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
            continue
        feeds[port.name] = array
        for extent in port.type.tensor_type.shape.dim:
            extent.Clear()
    return model, feeds


@pytest.mark.sampled
@pytest.mark.parametrize("test", TESTS, ids=lambda test: test.name.removeprefix("test_"))
def test_the_answer_is_right_or_a_cause_is_named(work, test):
    model, feeds = opened(test)
    onnx.save(model, work / "model.onnx")
    done = work.irc("model.onnx", "--target", "cpu", "-o", "model.bin")
    done = done if done.returncode else Model(work / "model.bin").launch(feeds)
    if done.returncode:
        assert done.returncode == 1 and "error: " in done.stderr and "fault in irc" not in done.stderr
        pytest.skip(done.stderr.partition("error: ")[2].splitlines()[0])
    inputs, outputs = arrays_of(test)
    tolerance = 5e-3 if any(array.dtype == np.float16 for array in inputs + outputs) else 1e-3
    with np.load(work / "out.npz") as got:
        for name, wanted in zip(got.files, outputs, strict=True):
            assert (got[name].dtype, got[name].shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                finite = wanted[np.isfinite(wanted)].astype(float)
                spread = np.sqrt(np.mean(finite**2)) if finite.size else 0
                np.testing.assert_allclose(got[name].astype(float), wanted, rtol=tolerance, atol=tolerance * spread)
            else:
                np.testing.assert_array_equal(got[name], wanted)
