"""Python as models write it, control flow above all, for paddle.jit.save to convert. Parameters name the inputs."""

import paddle
from paddle import nn
from paddle.nn import functional as F

SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


@script
def branches_with_early_returns(x):
    if x.mean() > 0:
        return x.exp()
    elif x.shape[0] > 2 and not x.max() < 0:
        return x * 2
    return x - 1


@script
def branch_on_a_size(picture):
    if picture.shape[2] % 2 == 1 or picture.shape[3] < 7:
        picture = F.pad(picture, [0, 1, 0, 1])
    return F.max_pool2d(picture, 2), (picture if picture.sum() > 0 else -picture)


@script
def name_bound_in_one_branch(x):
    if x.shape[0] > 1:
        rest = x[1:].sum(0)
        x = x + rest
    return x


@script
def break_and_continue(x):
    total = paddle.zeros([4, 6])
    for row in range(x.shape[0]):
        if x[row, 0, 0] < -0.5:
            continue
        total += x[row]
        if total.abs().sum() > 25:
            break
    return total


@script
def until_it_converges(w):
    target = w.abs() + 1
    root, turns = target, 0
    while (root * root - target).abs().max() > 1e-3:
        root, turns = (root + target / root) / 2, turns + 1
    return root, turns


@script
def nested_loops(x):
    total = paddle.zeros([4, 6])
    for row in range(x.shape[0]):
        for column in range(row + 1):
            total = total * 0.5 + x[row] * x[column]
    return total


@script
def over_the_rows_of_a_tensor(x, ids):
    total = paddle.zeros([6])
    for number, row in enumerate(x):
        total = total + row[0] * number
    for word in ids:
        total = total * 0.5 + x[0, word]
    return total


@script
def backwards_in_steps(picture):
    total = picture[:, :, 0]
    for row in range(picture.shape[2] - 1, 0, -2):
        total = total.tanh() + picture[:, :, row]
    return total


@script
def list_that_grows(x, w):
    states, state = [], paddle.zeros([4, 6])
    for step in range(x.shape[0]):
        state = paddle.tanh(x[step] + state @ w)
        states.append(state)
    return paddle.stack(states), paddle.concat(states, axis=1), states[-1]


@script
def list_of_uneven_pieces(x):
    kept = []
    for row in range(x.shape[0]):
        scores = x[row].flatten()
        kept.append(scores[scores > 0.5])
    return paddle.concat(kept)


@script
def cache_that_grows_from_a_fixed_size(w, ids):
    cache = before = w[:1]
    for word in ids:
        chances = F.softmax(cache @ w[word])
        before, cache = cache, paddle.concat([cache, (chances @ cache + w[word]).unsqueeze(0)])
    return cache, before


@script
def nothing_detected(x):
    found = paddle.nonzero(x.flatten() > 2.2)
    if found.shape[0] == 0:
        return paddle.full([1], -1.0)
    return paddle.gather_nd(x.flatten(), found)


@script
def sums_that_start_as_numbers(x):
    total, weighted = 0, 0.0
    for row in range(x.shape[0]):
        total = total + x[row]
        for column in range(row + 1):
            weighted += x[row, 1:3] * x[column, 0, 0]
    return total, weighted


@script
def misdeclared_in_a_loop(ids):
    most = paddle.zeros([], "int64")
    for end in range(ids.shape[0]):
        words, counts = paddle.unique(ids[: end + 1], return_counts=True)
        most = most + counts.max()
    return most, words


@script
def one_batch_against_heads(x, w):
    product = x[:2].reshape([2, 1, 4, 6]) @ paddle.stack([w, w * 2, w.T])
    return F.softmax(product, 1), paddle.linalg.multi_dot([x[:, 0], w, w, w[0]])


class RoundsForwards(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return paddle.round(x * 4), x.exp()

    @staticmethod
    def backward(context, rounded, grown):
        return rounded + grown * context.saved_tensor()[0].exp()


@script
def asserts_prints_and_a_pylayer(x):
    total = x[0]
    for row in range(x.shape[0]):
        assert x[row].abs().max() < 100
        print(row)
        total = total + paddle.multiply(*RoundsForwards.apply(x[row]))
    return total


@script
def conversions(x):
    scale = float(x.shape[0]) / 2
    return x * scale + int(x.max())


@script
def cases(x, ids):
    chosen = paddle.static.nn.switch_case(ids[0], {0: lambda: x + 1, 1: lambda: x * 2}, default=lambda: -x)
    return paddle.static.nn.case([(x.sum() > 3, lambda: chosen.sum()), (x.sum() > 0, lambda: chosen.max())])


@script
def operators(x, ids):
    return 2**x, 1 / (x * x + 1), 7 // (ids + 1), 5 % (ids + 1), ids / 2, x + ids[0], ids.all(), ~(x > 0) | (x > 1)


@script
def indexing_by_tensors(x, ids):
    ids = ids % 2
    return x[ids], x[:, ids, 1:4], x[ids, :, ids], x[ids[:, None], ids], x[x > 0], x[x[:, 0, 0] > 0], x[ids[0], ::-1]


@script
def assigning_by_tensors(x, w, ids):
    y = x.clone()
    y[ids % 2] = 1.5
    y[:, ids, ::2] = x[:, :1, :3]
    y[x > 1] = 0.0
    y[ids[0] % 2] += w[:4]
    return y, paddle.diagonal_scatter(w, w[0]), paddle.masked_scatter(x, x > 0, y)


@script
class GreedyAttentionDecoder(nn.Layer):
    """As table and text recognisers end: it fills buffers until every row has given the end token."""

    def __init__(self):
        super().__init__()
        self.cell, self.score, self.classify = nn.GRUCell(6 + 5, 6), nn.Linear(6, 1), nn.Linear(6, 5)

    def forward(self, x):
        batch = x.shape[0]
        hidden, token = paddle.zeros([batch, 6]), paddle.zeros([batch], "int32")
        chances, tokens = paddle.zeros([batch, 9, 5]), paddle.zeros([batch, 9], "int64")
        for step in range(paddle.to_tensor(9)):
            weights = F.softmax(self.score(paddle.tanh(x + hidden.unsqueeze(1))), axis=1)
            hidden, _ = self.cell(paddle.concat([(weights * x).sum(1), F.one_hot(token, 5)], 1), hidden)
            chances[:, step, :] = self.classify(hidden)
            token = chances[:, step].argmax(axis=1, dtype="int32")
            tokens[:, step] = token.astype("int64")
            if (tokens == 4).any(-1).all():
                break
        return F.softmax(chances[:, : step + 1]), tokens


@script
class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.cell, self.classify = nn.Embedding(7, 6), nn.GRUCell(6, 6), nn.Linear(6, 7)

    def forward(self, x):
        batch, beams = x.shape[0], 3
        hidden, tokens = x[:, :beams].reshape([-1, 6]), paddle.zeros([batch, beams], "int64")
        totals, words, parents = paddle.zeros([batch, beams]), [], []
        for _step in range(batch + 2):
            hidden, _ = self.cell(self.words(tokens.flatten()), hidden)
            scores = totals.unsqueeze(-1) + F.log_softmax(self.classify(hidden)).reshape([-1, beams, 7])
            totals, best = paddle.topk(scores.flatten(1), beams)
            tokens, parent = best % 7, best // 7
            hidden = hidden[(parent + paddle.arange(batch).unsqueeze(1) * beams).flatten()]
            words.append(tokens)
            parents.append(parent)
        return F.gather_tree(paddle.stack(words), paddle.stack(parents)), totals


@script
class CellsOverAnOpenLength(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells = nn.BiRNN(nn.LSTMCell(6, 5), nn.LSTMCell(6, 5), time_major=True)

    def forward(self, x):
        return self.cells(x)[0]


@script
class CountsItsCalls(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x):
        self.calls += 1
        return x * (self.calls > 0).astype("float32")


@script
class DeformableDetector(nn.Layer):
    """As RT-DETR ends: anchors, a choice of queries, deformable attention and the best boxes."""

    def __init__(self):
        super().__init__()
        self.score, self.box, self.offsets = nn.Linear(4, 3), nn.Linear(4, 4), nn.Linear(4, 2 * 3 * 2)

    def forward(self, picture):
        batch, _, height, width = paddle.shape(picture)
        memory = picture.flatten(2).transpose([0, 2, 1])
        rows, columns = paddle.meshgrid(paddle.arange(height, dtype="float32"), paddle.arange(width, dtype="float32"))
        centres = (paddle.stack([columns, rows], -1) + 0.5) / paddle.to_tensor([width, height]).astype("float32")
        anchors = paddle.concat([centres, paddle.ones_like(centres) * 0.05], -1).reshape([1, -1, 4])
        valid = ((anchors > 0.01) * (anchors < 0.9)).all(-1, keepdim=True)
        anchors = paddle.where(valid, paddle.log(anchors / (1 - anchors)), paddle.to_tensor(float("inf")))

        best = paddle.topk(self.score(memory).max(-1), 5, axis=1)[1]
        best = paddle.stack([paddle.arange(batch).unsqueeze(-1).tile([1, 5]), best], axis=-1)
        queries, boxes = paddle.gather_nd(memory, best), F.sigmoid(paddle.gather_nd(self.box(memory) + anchors, best))
        places = boxes[:, :, None, None, :2] + self.offsets(queries).reshape([0, 0, 2, 3, 2]) * 0.1
        grid = (2 * places - 1).transpose([0, 2, 1, 3, 4]).flatten(0, 1)
        sampled = F.grid_sample(picture.reshape([batch * 2, 2, height, width]), grid, align_corners=False)
        queries += sampled.mean(-1).reshape([batch, 4, 5]).transpose([0, 2, 1])

        scores, index = paddle.topk(F.sigmoid(self.score(queries)).flatten(1), 4)
        boxes = paddle.take_along_axis(boxes, (index // 3).unsqueeze(-1), 1)
        return paddle.concat([(index % 3).unsqueeze(-1).astype("float32"), scores.unsqueeze(-1), boxes], -1)


@script
class ShiftedWindows(nn.Layer):
    """A Swin block over a picture of any size."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiHeadAttention(4, 2)

    def forward(self, picture):
        _, _, height, width = picture.shape
        x = F.pad(picture, [0, (3 - width % 3) % 3, 0, (3 - height % 3) % 3]).transpose([0, 2, 3, 1])
        rows, columns = x.shape[1] // 3, x.shape[2] // 3
        regions = paddle.zeros([1, rows * 3, columns * 3, 1])
        for number, part in enumerate([slice(0, -3), slice(-3, -1), slice(-1, None)]):
            regions[:, part, :, :] = number
        x = (paddle.roll(x, (-1, -1), (1, 2)) + regions).reshape([-1, rows, 3, columns, 3, 4])
        x = self.attention(x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 9, 4]))
        x = (
            x.reshape([-1, rows, columns, 3, 3, 4])
            .transpose([0, 1, 3, 2, 4, 5])
            .reshape([-1, rows * 3, columns * 3, 4])
        )
        return paddle.roll(x, (1, 1), (1, 2))[:, :height, :width]


@script
class TransformerDecoderWithItsCache(nn.Layer):
    def __init__(self):
        super().__init__()
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(6, 2, 8), 1)

    def forward(self, x):
        cache, y = self.decoder.gen_cache(x), x[:, :1]
        for _step in range(x.shape[0]):
            y, cache = self.decoder(y, x, cache=cache)
        return y


@script
def transforms_and_determinants(x, w):
    spectrum = paddle.fft.fftshift(paddle.fft.fft2(x, s=(5, 4), norm="ortho"))
    turned = paddle.fft.ifft(spectrum * (1 + 2j) / (spectrum.abs() + 1), axis=1)
    real = paddle.fft.hfft(turned.conj(), n=9), paddle.fft.rfft(x.flatten(), norm="ortho").abs()
    return paddle.as_real(turned), real, paddle.linalg.det(w), paddle.linalg.slogdet(x[:, :, :4])


@script
class SpectralLayers(nn.Layer):
    """A Fourier neural operator with complex weights, and a signal's way through its short-time spectrum."""

    def __init__(self):
        super().__init__()
        self.register_buffer("modes", paddle.as_complex(paddle.randn([4, 4, 2, 2])))
        self.spectrogram = paddle.audio.features.Spectrogram(n_fft=8, hop_length=3)

    def forward(self, x):
        kept = paddle.zeros([x.shape[0], 4, 4], "complex64")
        kept[:, :, :2] = paddle.einsum("bix,iox->box", paddle.fft.rfft(x)[:, :, :2], self.modes)
        kept[:, :, 2] = 1j
        signal = paddle.fft.irfft(kept).flatten(1)
        restored = paddle.signal.istft(paddle.signal.stft(x[0].reshape([2, 12]), 8, 2) * 0.5, 8, 2)
        return signal, self.spectrogram(signal), restored
