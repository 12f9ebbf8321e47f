"""The ops of the domain com.microsoft, against onnxruntime on the CPU."""

import numpy as np
import onnxruntime
import pytest
from harness import Model, failed, succeeded
from onnx import TensorProto, helper, numpy_helper

F32, F16, I32, I64, U8, I8 = np.float32, np.float16, np.int32, np.int64, np.uint8, np.int8
RUNS = [{"batch": 2, "length": 5, "past": 3}, {"batch": 3, "length": 1, "past": 6}]
# onnxruntime's GroupQueryAttention takes several tokens after a past only in a batch of one.
STEPS = [{"batch": 2, "length": 4, "past": 0}, RUNS[1], {"batch": 1, "length": 3, "past": 2}]
TOKENS = ("batch", "length", 32)
HEADS, HEAD = 2, 16


class Graph:
    """A model under construction. An extent is a number, or a sum of the names in RUNS, which is left open."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.weights, self.inputs, self.makers, self.outputs = [], [], [], {}, []

    def draw(self, shape, dtype=F32, low=-1, high=1):
        if np.issubdtype(dtype, np.floating):
            return np.asarray(self.random.uniform(low, high, shape), dtype)
        return np.asarray(self.random.integers(low, high, shape, endpoint=True), dtype)

    def input(self, shape, dtype=F32, low=-1, high=1, values=None):
        """`values` gives the elements from a run's extents, where they are not to be drawn."""

        def make(run):
            if values:
                return np.asarray(values(**run), dtype)
            extents = [n if isinstance(n, int) else sum(map({**run, "head": HEAD}.get, n.split("+"))) for n in shape]
            return self.draw(extents, dtype, low, high)

        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        self.makers[name] = make
        return name

    def constant(self, array, dtype=None):
        self.weights.append(numpy_helper.from_array(np.asarray(array, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, dtype=F32, low=-0.5, high=0.5):
        return self.constant(self.draw(shape, dtype, low, high))

    def nibbles(self, shape, signed):
        codes = self.draw(shape, I8, -8 * signed, 15 - 8 * signed).ravel().tolist()
        kind = TensorProto.INT4 if signed else TensorProto.UINT4
        self.weights.append(helper.make_tensor(f"w{len(self.weights)}", kind, shape, codes))
        return self.weights[-1].name

    def grid(self, scale, zero, dtype=U8):
        return self.constant(scale, F32), self.constant(zero, dtype)

    def node(self, op, *inputs, results=1, **attributes):
        """The op is of com.microsoft unless it starts with `onnx.`. `results` is a count, or a flag for each."""
        wanted = [True] * results if isinstance(results, int) else results
        names = [f"{op}_{len(self.nodes)}_{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)]
        domain = "" if op.startswith("onnx.") else "com.microsoft"
        self.nodes.append(helper.make_node(op.split(".")[-1], inputs, names, domain=domain, **attributes))
        return names[0] if results == 1 else list(filter(None, names))

    def check(self, op, *inputs, like=None, **options):
        """Makes the results outputs. `like` is their equivalent, where onnxruntime has the form only for GPUs."""
        names = self.node(op, *inputs, **options)
        for name in [names] if isinstance(names, str) else names:
            self.outputs.append((name, like or name))

    def serialised(self, outputs):
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed & set(filter(None, node.output)):
                nodes.insert(0, node)
                needed |= set(node.input)
        results = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)]
        for result in results:
            if result.name.startswith("MultiHeadAttention"):  # onnxruntime infers no type for its scores
                result.type.tensor_type.elem_type = TensorProto.FLOAT
        graph = helper.make_graph(nodes, "g", self.inputs, results, [w for w in self.weights if w.name in needed])
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def irc(self, work, *flags):
        (work / "model.onnx").write_bytes(self.serialised([name for name, _ in self.outputs]))
        return work.irc("model.onnx", "--target", "cpu", *flags)

    def kernels(self, work):
        return succeeded(self.irc(work, "--emit", "kernels")).stdout

    def feeds(self, run):
        return {name: make(run) for name, make in self.makers.items()}

    def compare(self, work, runs=RUNS):
        succeeded(self.irc(work, "-o", "model.bin"))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        theirs = [name for _, name in self.outputs]
        session = onnxruntime.InferenceSession(self.serialised(theirs), options)
        model = Model(work / "model.bin")
        for run in runs:
            feeds = self.feeds(run)
            got = model.run(feeds)
            for (name, _), want in zip(self.outputs, session.run(theirs, feeds)):
                assert_alike(got[name], want, name)
        return model


def assert_alike(got, want, name):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype in (U8, I8):  # a value that lies halfway between two codes may take either
        steps = np.abs(got.astype(int) - want)
        assert steps.max() <= 1 and np.count_nonzero(steps) <= 1 + steps.size // 50, name
    else:
        tolerance = {"float16": 4e-3, "float32": 2e-5}.get(want.dtype.name, 0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.fixture
def g():
    return Graph()


# ---- Layers


def test_activations(g, work):
    x, bias = g.input(TOKENS, low=-4, high=4), g.weight(32)
    g.check("Gelu", x)
    g.check("BiasGelu", x, bias)
    g.check("FastGelu", x)
    g.check("FastGelu", x, bias)
    g.check("QuickGelu", x)
    g.check("QuickGelu", x, alpha=1.0)
    biased, skip = g.node("onnx.Add", x, bias), g.input(TOKENS)
    g.check("BiasAdd", x, bias, skip, like=g.node("onnx.Add", biased, skip))
    left, right = g.node("onnx.Split", biased, results=2, axis=-1, num_outputs=2)
    g.check("BiasSplitGelu", x, bias, like=g.node("onnx.Mul", left, g.node("Gelu", right)))
    g.compare(work)


def test_fused_products(g, work):
    a, b, c = g.input(("batch", 8), low=-3, high=3), g.weight(6, 8), g.weight(6)
    for activation, parameters in {
        **{name: {} for name in ["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"]},
        **{name: {"activation_alpha": 0.3} for name in ["Elu", "LeakyRelu", "ThresholdedRelu"]},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.1},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
    }.items():
        g.check("FusedGemm", a, b, c, transB=1, alpha=0.5, beta=2.0, activation=activation, **parameters)
    image, filters = g.input(("batch", 4, "length", 6)), g.weight(6, 2, 3, 3)
    window = {"group": 2, "pads": [1, 1, 1, 1], "strides": [1, 2]}
    g.check("FusedConv", image, filters, c, activation="Clip", activation_params=[-0.2, 0.6], **window)
    g.check("FusedConv", image, filters, c, activation="HardSigmoid", activation_params=[0.3, 0.4], **window)
    g.check("FusedConv", image, filters, c, g.input(("batch", 6, "length", 3)), activation="Relu", **window)
    x, y = g.input(("batch", 2, "length", 4)), g.input(("length", "batch", 2, 4))
    g.check("FusedMatMul", x, x, transB=1, alpha=0.25)
    g.check("FusedMatMul", x, y, transA=1, transBatchB=1)
    g.check("FusedMatMul", y, x, transBatchA=1, transB=1)
    g.check("FusedMatMul", x, g.weight(4), transB=1)
    g.compare(work)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_layer_norms(g, work, dtype):
    x, skip = g.input(TOKENS, dtype), g.input(TOKENS, dtype)
    gamma, beta, bias = (g.weight(32, dtype=dtype) for _ in range(3))
    with_sum = [True, False, False, True]
    g.check("SkipLayerNormalization", x, skip, gamma, beta, bias, results=with_sum, epsilon=0.01)
    g.check("SkipLayerNormalization", x, g.input(TOKENS[1:], dtype), gamma)
    g.check("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, results=with_sum, epsilon=0.01)
    g.check("onnx.SimplifiedLayerNormalization", x, gamma, results=2, epsilon=0.01)
    g.compare(work)


def test_group_norm(g, work):
    x, gamma, beta = g.input(("batch", 8, "length", 3)), g.weight(8), g.weight(8)
    normed = g.node("onnx.GroupNormalization", x, gamma, beta, num_groups=2)
    g.check("GroupNorm", x, gamma, beta, groups=2, activation=0, channels_last=0, like=normed)
    last, silu = (g.node("onnx.Transpose", y, perm=[0, 2, 3, 1]) for y in (x, g.node("QuickGelu", normed, alpha=1.0)))
    g.check("GroupNorm", last, gamma, beta, groups=2, activation=1, like=silu)
    g.compare(work)


def test_embeddings(g, work):
    ids, segments, mask, positions = (g.input(TOKENS[:2], I32, 0, high) for high in (19, 1, 1, 9))
    shapes = [(20, 8), (10, 8), (2, 8), (8,), (8,)]
    tables = [g.weight(*shape) for shape in shapes]
    g.check("EmbedLayerNormalization", ids, segments, *tables, mask, results=3, epsilon=0.01)
    g.check("EmbedLayerNormalization", ids, "", *tables[:2], "", *tables[3:], "", positions, results=2)
    codes = [g.weight(*shape, dtype=U8, low=0, high=255) for shape in shapes]
    scales, zeros = zip(*(g.grid(0.01 + 0.002 * i, 120 + i) for i in range(5)))
    g.check("QEmbedLayerNormalization", ids, segments, *codes, mask, *scales, *zeros, results=2)
    g.compare(work)


# ---- Attention


def key_masks(g, keys):
    """Each form of mask, for keys of that extent."""

    def ends(batch, length, past):
        return np.maximum((length + past * ("past" in keys)) - np.arange(batch), 1)

    return [
        g.input(("batch",), I32, values=ends),
        g.input(("twice",), I32, values=lambda **run: [*ends(**run), *(ends(**run) // 2)]),
        g.input(("thrice",), I32, values=lambda **run: [*ends(**run), *range(2 * run["batch"] + 2)]),
        g.input(("batch", keys), I32, values=lambda **run: ~np.eye(run["batch"], ends(**run)[0], 1, bool)),
        g.input(("batch", "length", keys), I32, 0, 3),
    ]


def test_attention(g, work):
    x, weights, bias = g.input(TOKENS), g.weight(32, 96), g.weight(96)
    for mask in key_masks(g, "length"):
        g.check("Attention", x, weights, bias, mask, num_heads=HEADS, mask_filter_value=-3.0)
    scores = g.input((1, HEADS, "length", "length"))
    narrow = g.weight(32, 72), g.weight(72)
    g.check("Attention", x, *narrow, mask, "", scores, num_heads=HEADS, qkv_hidden_sizes=[32, 32, 8], scale=0.1)
    g.check("Attention", x, weights, bias, num_heads=HEADS, unidirectional=1)
    g.compare(work)


def test_attention_with_a_past(g, work):
    x, weights, bias = g.input(TOKENS), g.weight(32, 96), g.weight(96)
    past = g.input((2, "batch", HEADS, "past", HEAD))
    padded = g.input(("batch", "past+length"), I32, 0, 1)
    g.check(
        "Attention",
        x,
        weights,
        bias,
        padded,
        past,
        results=2,
        num_heads=HEADS,
        unidirectional=1,
        mask_filter_value=-3.0,
    )
    assert "a cache" in g.kernels(work)
    square, size = g.weight(3, 1, 9, 9, dtype=I32, low=0, high=1), g.node("onnx.Shape", padded)
    rows = g.node("onnx.Slice", square, g.constant([0, 0]), size, g.constant([0, 3]))
    span = g.node("onnx.Shape", past, start=3, end=4), g.node("onnx.Shape", padded, start=1)
    cut = g.node("onnx.Squeeze", g.node("onnx.Slice", rows, *span, g.constant([2])), g.constant([1]))
    whole = g.node("onnx.Slice", square, g.constant([0]), g.node("onnx.Shape", x, end=1))
    options = {"num_heads": HEADS, "mask_filter_value": -3.0}
    like, _ = g.node("Attention", x, weights, bias, cut, past, results=2, **options)
    g.check("Attention", x, weights, bias, whole, past, like=like, **options)
    g.compare(work, [*RUNS, {"batch": 1, "length": 4, "past": 0}])


def test_multi_head_attention(g, work):
    q, k, v, bias = g.input(TOKENS), g.input(TOKENS), g.input(TOKENS), g.weight(96)
    pasts = [g.input(("batch", HEADS, "past", HEAD)) for _ in range(2)]
    scores, masks = g.input(("batch", 1, "length", "past+length")), key_masks(g, "past+length")
    options = {"num_heads": HEADS, "mask_filter_value": -3.0}
    g.check("MultiHeadAttention", q, k, v, bias, masks[3], scores, *pasts, results=3, unidirectional=1, **options)
    assert g.kernels(work).count("a cache") == 2
    g.check("MultiHeadAttention", q, k, v, "", masks[0], "", *pasts, results=4, scale=0.1, **options)
    g.check("MultiHeadAttention", q, *pasts, bias, num_heads=HEADS)
    memory = g.input(("batch", "past", 32)), g.input(("batch", "past", 8))
    g.check("MultiHeadAttention", q, *memory, g.weight(72), num_heads=HEADS, unidirectional=1)
    split = [g.node("onnx.Reshape", x, g.constant([0, 0, HEADS, 1, HEAD])) for x in (q, k, v)]
    plain = g.node("MultiHeadAttention", q, k, v, num_heads=HEADS)
    g.check("MultiHeadAttention", g.node("onnx.Concat", *split, axis=3), num_heads=HEADS, like=plain)
    g.check("MultiHeadAttention", q, g.node("onnx.Concat", *split[1:], axis=3), num_heads=HEADS, like=plain)
    g.compare(work)


def test_rotary_embedding(g, work):
    x, heads = g.input(TOKENS), g.input(("batch", HEADS, "length", HEAD))
    positions, first = g.input(TOKENS[:2], I64, 0, 11), g.input((1,), I64, 1, 6)
    whole, half = ([g.weight(12, pairs), g.weight(12, pairs)] for pairs in (8, 4))
    g.check("RotaryEmbedding", x, positions, *whole)
    g.check("RotaryEmbedding", x, first, *half, num_heads=HEADS, rotary_embedding_dim=8, interleaved=1)
    g.check("RotaryEmbedding", heads, first, *whole)
    g.compare(work)


def group_query(g, room="past", lengths=None, total=None, packed=False, extra=(), dtype=F32, **attributes):
    """Four heads of queries share two of keys. The past's head size is open, as onnxruntime-genai leaves it."""
    widths = [8 * HEAD] if packed else [4 * HEAD, 2 * HEAD, 2 * HEAD]
    qkv = [g.input(("batch", "length", width), dtype) for width in widths] + [""] * (3 - len(widths))
    pasts = [g.input(("batch", 2, room, "head"), dtype) if room else "" for _ in range(2)]
    lengths = lengths or (lambda batch, length, past: [past + length] * batch)
    last = g.input(("batch",), I32, values=lambda **run: np.subtract(lengths(**run), 1))
    total = g.input((), I32, values=total or (lambda **run: max(lengths(**run))))
    g.check(
        "GroupQueryAttention", *qkv, *pasts, last, total, *extra, results=3, num_heads=4, kv_num_heads=2, **attributes
    )


def ragged(batch, length, past):
    return past + length - np.arange(batch)


def test_group_query_attention(g, work):
    whole = g.weight(16, 8), g.weight(16, 8)
    group_query(g, packed=True, extra=whole, do_rotary=1, local_window_size=3, softcap=0.7)
    assert g.kernels(work).count("a cache") == 2
    extra = *whole, g.input(TOKENS[:2], I64, 0, 9), g.input(("batch", 1, "length", "past+length"))
    group_query(g, extra=extra, do_rotary=1, rotary_interleaved=1, scale=0.1)
    group_query(g, dtype=F16)
    g.compare(work, STEPS)


def test_group_query_attention_with_rows_of_several_lengths(g, work):
    rotary = {"extra": (g.weight(16, 8), g.weight(16, 8)), "do_rotary": 1}
    group_query(g, room=6, lengths=ragged, **rotary)
    group_query(g, room=None, lengths=lambda batch, length, past: np.maximum(ragged(batch, length, 0), 1), **rotary)
    steps = [(3, 4, 0), (3, 1, 4), (3, 1, 6), (1, 3, 2)]
    g.compare(work, [dict(zip(RUNS[0], step)) for step in steps])


@pytest.mark.parametrize(("room", "cause"), [("past", "each row must fill a past"), (2, "seqlens_k does not fit")])
def test_lengths_that_do_not_fit_the_past(g, work, room, cause):
    group_query(g, room=room, lengths=ragged)
    succeeded(g.irc(work, "-o", "model.bin"))
    assert cause in Model(work / "model.bin").run_error(g.feeds(RUNS[1]))


# ---- Quantisation


def n_bits(g, bits, depth, columns, block, zeros=None, dtype=F32, bias=False):
    blocks = -(-depth // block)
    codes = g.weight(columns, blocks, block * bits // 8, dtype=U8, low=0, high=255)
    scales = g.weight(columns * blocks, dtype=dtype, low=-0.2 / 2**bits, high=0.2 / 2**bits)
    points = ""
    if zeros == "packed":
        points = g.weight(columns * -(-blocks * bits // 8), dtype=U8, low=0, high=255)
    elif zeros == "real":
        points = g.weight(columns, blocks, dtype=dtype, low=0, high=15)
    x, shifts = g.input(("batch", "length", depth), dtype), g.weight(columns, dtype=dtype) if bias else ""
    g.check("MatMulNBits", x, codes, scales, points, "", shifts, K=depth, N=columns, bits=bits, block_size=block)


@pytest.mark.parametrize(
    ("bits", "depth", "block", "options"),
    [
        (4, 512, 32, {}),
        (4, 400, 64, {"zeros": "packed", "bias": True}),
        (4, 512, 128, {"zeros": "real"}),
        (4, 512, 32, {"dtype": F16}),
        (8, 512, 32, {"zeros": "packed"}),
    ],
)
def test_n_bit_weights_stay_narrow(g, work, bits, depth, block, options):
    columns = 1024
    n_bits(g, bits, depth, columns, block, **options)
    assert "decoding" in g.kernels(work)
    model = g.compare(work)
    assert model.path.stat().st_size < depth * columns * (bits + 3) / 8


def test_small_n_bit_weights(g, work):
    n_bits(g, 8, 40, 3, 16)
    n_bits(g, 4, 16, 5, 32, zeros="packed")
    n_bits(g, 2, 80, 4, 16, zeros="packed")
    g.compare(work)


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_that_are_dequantised_in_blocks_stay_narrow(g, work, axis):
    scales = (16, 512) if axis == 0 else (512, 16)
    parts = g.nibbles((512, 512), True), g.weight(*scales, low=0.001, high=0.01), g.nibbles(scales, True)
    weights = g.node("onnx.DequantizeLinear", *parts, axis=axis, block_size=32)
    g.check("onnx.MatMul", g.input(("batch", 512)), g.node("onnx.Transpose", weights) if axis else weights)
    assert "decoding" in g.kernels(work)
    assert g.compare(work).path.stat().st_size < 512 * 512


def test_gather_block_quantized(g, work):
    ids, scales = g.input(TOKENS[:2], I64, -10, 9), g.weight(10, 3)
    for bits in (4, 8):
        codes = g.weight(10, 6 * bits, dtype=U8, low=0, high=255)
        for zeros in ("", g.weight(10, -(-3 * bits // 8), dtype=U8, low=0, high=255)):
            g.check("GatherBlockQuantized", codes, ids, scales, zeros, bits=bits, block_size=16)
    g.check("GatherBlockQuantized", g.nibbles((10, 40), False), ids, scales, block_size=16)
    g.check("GatherBlockQuantized", g.nibbles((10, 48), True), ids, scales, g.nibbles((10, 3), True), block_size=16)
    columns = g.nibbles((32, 10), True), ids, g.weight(2, 10, dtype=F16)
    g.check("GatherBlockQuantized", *columns, block_size=16, gather_axis=1, quantize_axis=0)
    g.compare(work)


def test_integer_products(g, work):
    def weights(*shape):  # of 7 bits, since onnxruntime's sums of larger ones saturate on AVX2
        return g.weight(*shape, dtype=I8, low=-63, high=63)

    x, codes, rows = g.input(("batch", "length", 64)), g.input(("batch", "length", 64), U8, 0, 255), ("batch", 64)
    scales, bias = g.weight(96, low=0.001, high=0.004), g.weight(96)
    scale, zero = g.input((), F32, 0.005, 0.01), g.input((), U8, 100, 150)
    g.check("DynamicQuantizeMatMul", x, weights(64, 96), scales, "", bias)
    g.check("DynamicQuantizeMatMul", x, g.weight(64, 96, dtype=U8, low=0, high=255), *g.grid(0.002, 128))
    g.check("MatMulIntegerToFloat", codes, weights(64, 96), scale, scales, zero, g.constant([0] * 96, I8), bias)
    mask, past = g.input(("batch", "past+length"), I32, 1, 1), g.input((2, "batch", HEADS, "past", HEAD))
    operands = codes, weights(64, 96), bias, scale, scales, mask, zero, "", past
    g.check("QAttention", *operands, results=2, num_heads=HEADS, unidirectional=1)
    a, sums = (g.input(rows, U8, 0, 255), *g.grid(0.01, 120)), g.weight(96, dtype=I32, low=-999, high=999)
    g.check("QGemm", *a, weights(96, 64), scales, g.constant([0] * 96, I8), sums, *g.grid(0.02, 130), transB=1)
    g.check(
        "QGemm", g.input(rows[::-1], U8, 0, 255), *a[1:], weights(64, 96), *g.grid(0.002, 0, I8), transA=1, alpha=0.5
    )
    assert g.kernels(work).count("integers") == 6
    g.compare(work)


@pytest.mark.parametrize(("dtype", "middle"), [(U8, 128), (I8, 0)])
def test_ops_on_codes(g, work, dtype, middle):
    def quantised(shape, scale, zero):
        return g.input(shape, dtype, middle - 128, middle + 127), *g.grid(scale, zero, dtype)

    image = "batch", 4, "length", 6
    a, b, row = quantised(image, 0.0213, middle - 9), quantised(image, 0.0171, middle), quantised((6,), 0.013, middle)
    out = g.grid(0.0317, middle + 5, dtype)
    g.check("QuantizeLinear", g.input(image), *out)
    g.check("DequantizeLinear", a[0], g.weight(4), g.weight(4, dtype=dtype, low=0, high=9), axis=1)
    g.check("QLinearAdd", *a, *row, *out)
    g.check("QLinearMul", *a, *b, *out)
    g.check("QLinearWhere", g.input(image, bool, 0, 1), *a, *b, *out)
    g.check("QLinearSigmoid", *a, *g.grid(1 / 256, middle - 128, dtype))
    g.check("QLinearLeakyRelu", *a, *out, alpha=0.2)
    zero = g.constant(0, dtype)
    g.check("QLinearLeakyRelu", *a[:2], "", out[0], like=g.node("QLinearLeakyRelu", *a[:2], zero, out[0], zero))
    g.check("QLinearConcat", *out, *a, *b, *a, axis=1)
    for opset in (11, 13):
        g.check("QLinearSoftmax", *a, *g.grid(1 / 256, middle - 128, dtype), axis=1, opset=opset)
    for last in (0, 1):
        g.check("QLinearGlobalAveragePool", *a, *out, channels_last=last)
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 2], "count_include_pad": last}
        g.check("QLinearAveragePool", *a, *out, channels_last=last, **window)
    g.compare(work)


# ---- Refusals

VALID = {
    "Attention": ([TOKENS, (32, 96), (96,)], {"num_heads": 2}),
    "QAttention": ([TOKENS, (32, 96), (96,), (), ()], {"num_heads": 2}),
    "MultiHeadAttention": ([TOKENS] * 3, {"num_heads": 2}),
    "GroupQueryAttention": ([TOKENS] * 3 + [None, None, ("batch",), ()], {"num_heads": 2, "kv_num_heads": 2}),
    "RotaryEmbedding": ([TOKENS, TOKENS[:2], (9, 8), (9, 8)], {}),
    "EmbedLayerNormalization": ([TOKENS[:2], None, (9, 8), (9, 8), None, (8,), (8,)], {}),
    "GroupNorm": ([(1, 2, 2, 4), (4,), (4,)], {"groups": 2}),
    "FusedGemm": ([(2, 2), (2, 2)], {}),
    "MatMulNBits": ([TOKENS, (4, 1, 16), (4,)], {"K": 32, "N": 4, "block_size": 32}),
    "GatherBlockQuantized": ([(4, 16), None, (4, 1)], {"block_size": 32}),
}


@pytest.mark.parametrize(
    ("op", "change", "cause"),
    [
        ("Attention", {"do_rotary": 1}, "do_rotary is not"),
        ("Attention", {"past_present_share_buffer": 1}, "past_present_share_buffer is not"),
        ("Attention", {0: (2, 3, 32), 3: (5,)}, "a mask of rank 1 must have"),
        ("Attention", {0: (2, 3, 32), 5: (2, 2, 3, 2)}, "a column for each key"),
        ("Attention", {"qkv_hidden_sizes": [40, 40, 16], 4: (2, "batch", 2, 3, 20)}, "keys and values of one size"),
        ("QAttention", {"do_rotary": 1}, "do_rotary is not"),
        ("QAttention", {"past_present_share_buffer": 1}, "past_present_share_buffer is not"),
        ("MultiHeadAttention", {8: (1,)}, "for a shared buffer"),
        ("MultiHeadAttention", {9: (1, 1, 4)}, "for a shared buffer"),
        ("MultiHeadAttention", {2: None}, "must be packed"),
        ("GroupQueryAttention", {11: (2,)}, "head_sink and smooth_softmax"),
        ("GroupQueryAttention", {"smooth_softmax": 1}, "head_sink and smooth_softmax"),
        ("GroupQueryAttention", {"k_quant_type": "PER_TENSOR"}, "a quantised cache"),
        ("GroupQueryAttention", {14: (16,), 15: (16,)}, "norms of queries and keys"),
        ("GroupQueryAttention", {16: ("batch",)}, "query_seqlens is not"),
        ("GroupQueryAttention", {"sliding_window_cache": 1}, "sliding_window_cache is not"),
        ("GroupQueryAttention", {"qk_output": 1}, "qk_output is not"),
        ("GroupQueryAttention", {"causal": 0}, "only causal attention"),
        ("RotaryEmbedding", {"scale": 2.0}, "a scale is not"),
        ("RotaryEmbedding", {"is_packed_batching": 1}, "is_packed_batching is not"),
        ("RotaryEmbedding", {1: (3,)}, "a matrix or a single number"),
        ("EmbedLayerNormalization", {"mask_index_type": 2}, "a mask index of lengths"),
        ("GroupNorm", {"activation": 2}, "1 for SiLU"),
        ("FusedGemm", {"activation": "ScaledTanh"}, "this activation is not"),
        ("MatMulNBits", {4: (32,)}, "g_idx is not"),
        ("MatMulNBits", {"weight_prepacked": 1}, "prepacked"),
        ("MatMulNBits", {"bits": 3, 1: (4, 1, 12)}, "2, 4 or 8 bits"),
        ("GatherBlockQuantized", {1: (2,), "quantize_axis": 0}, "along the axis of the blocks"),
        ("GatherBlockQuantized", {1: (2,), "quantize_axis": 0, "gather_axis": 1}, "packed along the last axis"),
    ],
)
def test_refusal(g, work, op, change, cause):
    """A change is to an attribute, or to the shape of the operand at a place."""
    shapes, attributes = VALID[op]
    shapes = {**dict(enumerate(shapes)), **{key: value for key, value in change.items() if isinstance(key, int)}}
    operands = [""] * (max(shapes) + 1)
    for place, shape in shapes.items():
        if shape is not None:
            operands[place] = g.input(shape, I32 if (op, place) == ("GatherBlockQuantized", 1) else F32)
    g.check(op, *operands, **attributes, **{key: value for key, value in change.items() if isinstance(key, str)})
    assert cause in failed(g.irc(work, "-o", "model.bin"))
