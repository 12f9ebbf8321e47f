"""Forms of ops that exports hold and the standard's tests lack, against ONNX Runtime, with open extents."""

import itertools

import numpy as np
import onnxruntime
import pytest
from harness import Model, succeeded
from onnx_files import model, node, port

pytestmark = pytest.mark.sampled
random = np.random.default_rng(0)


def reals(*shape):
    return random.standard_normal(shape).astype(np.float32)


def codes(dtype, *shape):
    """Weights have seven bits, since ONNX Runtime's sums of wider ones saturate on some CPUs."""
    return random.integers(*((0, 256) if dtype == "uint8" else (-64, 64)), shape).astype(dtype)


def compare(work, nodes, outputs, weights, feeds, opset=21, tolerance=1e-4):
    """An extent is open where the feeds differ in it. Gives the kernels that were chosen."""
    inputs = []
    for name, first in feeds[0].items():
        extents = zip(*(feed[name].shape for feed in feeds), strict=True)
        inputs.append(port(name, first.dtype, [each[0] if len(set(each)) == 1 else None for each in extents]))
    data = model(nodes, inputs, outputs, weights, opset)
    (work / "model.onnx").write_bytes(data)
    succeeded(work.irc("model.onnx", "--target", "cpu", "-o", "model.bin"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options)
    for feed in feeds:
        got = Model(work / "model.bin").run(feed)
        for (name, array), wanted in zip(got.items(), session.run(None, feed), strict=True):
            slack = tolerance * (wanted.dtype.kind == "f")
            np.testing.assert_allclose(array, wanted, rtol=slack, atol=slack, err_msg=name, strict=True)
    return succeeded(work.irc("model.onnx", "--target", "cpu", "--emit", "kernels")).stdout


def each_variant(op, inputs, variants):
    """The nodes, and their outputs."""
    nodes = [node(op, inputs, f"y{i}", **attributes) for i, attributes in enumerate(variants)]
    return nodes, ", ".join(f"y{i}" for i in range(len(nodes)))


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def images(channels, axes=2):
    return [{"x": reals(rows, channels, *sizes[:axes])} for rows, sizes in ((1, (7, 10, 5)), (2, (12, 9, 6)))]


MAPPINGS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize(
    ("inputs", "given"),
    [("x, , s", np.float32([1, 1, 2, 3])), ("x, , s", np.float32([1, 1, 0.7, 1.3])), ("x, , , s", [1, 2, 5, 17])],
)
def test_resize(work, inputs, given):
    variants = grid(coordinate_transformation_mode=MAPPINGS, mode=["linear", "cubic"])
    variants += grid(coordinate_transformation_mode=MAPPINGS, nearest_mode=["floor", "round_prefer_floor"])
    feeds = [{"x": feed["x"][:1]} for feed in images(2)]
    compare(work, *each_variant("Resize", inputs, variants), {"s": given}, feeds)


def test_resize_of_opset_10(work):
    variants = grid(mode=["nearest", "linear"])
    compare(work, *each_variant("Resize", "x, s", variants), {"s": np.float32([1, 1, 0.6, 2.5])}, images(2), 10)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(work, op, axes):
    steps = {"strides": [2, 1, 3][:axes], "group": 2}
    variants = [steps | {"auto_pad": side} for side in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    variants.append(steps | {"dilations": [2, 2, 1][:axes], "pads": [1, 0, 1][:axes] + [0, 2, 1][:axes]})
    weights = {"w": reals(4, 2, *[3, 2, 3][:axes]), "b": reals(4)}
    compare(work, *each_variant(op, "x, w, b", variants), weights, images(4, axes))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools(work, op):
    own = {"count_include_pad": [0, 1]} if op == "AveragePool" else {"dilations": [[1, 1], [2, 1]]}
    variants = grid(kernel_shape=[[3, 2]], strides=[[2, 3]], pads=[[0, 0, 0, 0], [1, 1, 0, 1]], ceil_mode=[0, 1], **own)
    compare(work, *each_variant(op, "x", variants), {}, images(3))


def test_a_window_that_overhangs_a_small_image_gives_one_output(work):
    nodes = [node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2, 2])]
    compare(work, nodes, "y", {}, [{"x": reals(1, 2, 1, 6)}, {"x": reals(1, 2, 4, 5)}])


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {}),
        ("LSTM", {"clip": 0.5, "input_forget": 1}),
        (
            "LSTM",
            {"activations": ["HardSigmoid", "Tanh", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_recurrent_layers(work, op, attributes, direction):
    ways, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * 5
    attributes = {name: value * ways if isinstance(value, list) else value for name, value in attributes.items()}
    weights = {"w": reals(ways, gates, 4) / 2, "r": reals(ways, gates, 5) / 2, "b": reals(ways, 2 * gates)}
    outputs = "y, last_h, last_c" if op == "LSTM" else "y, last_h"
    nodes = [node(op, "x, w, r, b, lengths, h", outputs, hidden_size=5, direction=direction, **attributes)]
    feeds = [
        {"x": reals(max(n), len(n), 4), "lengths": np.int32(n), "h": reals(ways, len(n), 5)} for n in ([3], [2, 6, 1])
    ]
    compare(work, nodes, outputs, weights, feeds)


def test_the_state_of_one_row_is_joined_in_place(work):
    weights = {"w": reals(1, 128, 4), "r": reals(1, 128, 32) / 4}
    nodes = [
        node("Tanh", "s", "h"),
        node("Sin", "s", "c"),
        node("LSTM", "x, w, r, , , h, c", "y, a, b", hidden_size=32),
    ]
    compare(work, nodes, "y, a, b", weights, [{"x": reals(steps, 1, 4), "s": reals(1, 1, 32)} for steps in (2, 5)])


def test_a_quantised_lstm_is_the_lstm_of_its_decoded_weights(work):
    coded = {"w": codes("int8", 2, 4, 20), "r": codes("int8", 2, 5, 20), "s": abs(reals(2)) / 99, "z": np.int8([1, -2])}
    shift, scale = coded["z"][:, None, None], coded["s"][:, None, None]
    plain = {name * 2: ((coded[name] - shift) * scale).transpose(0, 2, 1).copy() for name in "wr"}
    sizes = {"hidden_size": 5, "direction": "bidirectional"}
    nodes = [node("com.microsoft.DynamicQuantizeLSTM", "x, w, r, , , , , , s, z, s, z", "y", **sizes)]
    nodes.append(node("LSTM", "x, ww, rr", "wanted", **sizes))
    (work / "model.onnx").write_bytes(model(nodes, [port("x", shape=[3, 2, 4])], "y, wanted", coded | plain))
    succeeded(work.irc("model.onnx", "--target", "cpu", "-o", "model.bin"))
    got = Model(work / "model.bin").run({"x": reals(3, 2, 4)})
    np.testing.assert_allclose(got["y"], got["wanted"], atol=1e-6)


def test_suppression_of_boxes(work):
    weights = {"most": [7], "overlap": np.float32([0.3]), "least": np.float32([-0.5])}
    feeds = [{"boxes": reals(rows, n, 4), "scores": reals(rows, 3, n)} for rows, n in ((1, 5), (2, 200))]
    compare(work, [node("NonMaxSuppression", "boxes, scores, most, overlap, least", "y")], "y", weights, feeds)


def test_regions_of_several_images_in_any_order(work):
    nodes = [node("RoiAlign", "x, boxes, images", "y", output_height=2, output_width=3, sampling_ratio=2)]
    feeds = [
        {"x": reals(3, 2, 9, 8), "boxes": np.sort(abs(reals(len(images), 4)) * 4), "images": np.int64(images)}
        for images in ([2, 0, 2, 1], [1])
    ]
    compare(work, nodes, "y", {}, feeds)


@pytest.mark.parametrize(
    "shift", [np.zeros(48, np.int8), np.uint8(171), np.arange(48, dtype=np.uint8) * 5], ids=["none", "one", "each"]
)
def test_dynamic_quantisation_takes_the_integer_kernel(work, shift):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q, scale, zero"),
        node("MatMulInteger", "q, w, zero, shift", "sums"),
        node("Cast", "sums", "y", to=1),
    ]
    weights, feeds = {"w": codes(shift.dtype.name, 320, 48), "shift": shift}, [{"x": reals(2, n, 320)} for n in (1, 9)]
    assert "cpu.dot_matmul" in compare(work, nodes, "y", weights, feeds, tolerance=0)


def test_an_integer_conv_with_a_bias_is_summed_in_f32(work):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q, scale, zero"),
        node("ConvInteger", "q, w, zero, shift", "sums", pads=[1] * 4),
        node("Add", "sums, b", "biased"),
        node("Cast", "biased", "y", to=1),
    ]
    weights = {"w": codes("uint8", 16, 32, 3, 3), "shift": np.uint8(120), "b": np.int32(reals(16, 1, 1) * 999)}
    assert "f64" not in compare(work, nodes, "y", weights, images(32), tolerance=0)


def test_long_sums_of_integers_are_exact(work):
    feeds = [{"x": np.full((n, 3001), 255, np.uint8)} for n in (1, 2)]
    compare(work, [node("MatMulInteger", "x, w", "y")], "y", {"w": np.full((3001, 8), 63, np.int8)}, feeds)


def test_both_static_forms_take_the_integer_kernel(work):
    weights = {"w": codes("int8", 16, 8, 3, 3), "steps": abs(reals(16)) / 99, "zeros": np.zeros(16, np.int8)}
    weights |= {"step": np.float32(0.03), "zero": np.uint8(120), "coarse": np.float32(4), "b": np.int32(reals(16) * 99)}
    quantised = node("QuantizeLinear", "x, step, zero", "q")
    decoded = [node("DequantizeLinear", "q, step, zero", "d"), node("DequantizeLinear", "w, steps, zeros", "f", axis=0)]
    fused = node("QLinearConv", "q, step, zero, w, steps, zeros, coarse, zero, b", "y", pads=[1] * 4)
    for nodes in ([quantised, *decoded, node("Conv", "d, f", "y", pads=[1] * 4)], [quantised, fused]):
        assert "cpu.dot_conv" in compare(work, nodes, "y", weights, images(8))


def test_transforms_of_open_lengths(work):
    nodes = [node("DFT", "x", "y", onesided=1), node("STFT", "x, step, window", "z")]
    weights = {"step": np.int64(5), "window": reals(12)}
    compare(work, nodes, "y, z", weights, [{"x": reals(2, n, 1)} for n in (32, 47)], tolerance=1e-3)
