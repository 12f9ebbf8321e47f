"""The networks that are exported. All but Whisper and GPT-2 are small, with random weights."""

from typing import NamedTuple

import torch
import torchvision
import transformers
from torch import nn

NETWORKS = {}


class Network(NamedTuple):
    module: nn.Module
    axes: dict  # for each input in order, the names of its open axes
    outputs: list
    feeds: list  # tuples of inputs. The first is the exporter's example


def network(make):
    NETWORKS[make.__name__] = make
    return make


class Calling(nn.Module):
    """Exporters take tensors in order and give a tuple of them, so `call(inner, *tensors)` adapts the rest."""

    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call
        self.eval()

    def forward(self, *tensors):
        return self.call(self.inner, *tensors)


def tokens(batch, length, vocabulary=100):
    return torch.randint(3, vocabulary, (batch, length))


def padding_mask(batch, length):
    return (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()


def pictures(*sizes):
    return [(torch.rand(batch, 3, height, width),) for batch, height, width in sizes]


def with_statistics(module, *sample):
    """With fresh statistics the signal fades from layer to layer, until any answer is near the right one."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    module(*sample)
    return module.eval()


PICTURE = {"picture": {0: "batch", 2: "height", 3: "width"}}
TEXT = {0: "batch", 1: "length"}


def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()


def spectrograms(batch):
    time = torch.arange(48000) / 16000
    chirps = [torch.sin(2000 * (1 + i) * time * (1 + time)).numpy() for i in range(batch)]
    return transformers.WhisperFeatureExtractor()(chirps, sampling_rate=16000, return_tensors="pt").input_features


@network
def whisper_encoder():
    module = Calling(whisper().model.encoder, lambda encoder, features: encoder(features).last_hidden_state)
    return Network(module, {"features": {0: "batch"}}, ["states"], [(spectrograms(2),), (spectrograms(1),)])


@network
def whisper_decoder():
    def call(model, ids, states):
        mask = torch.ones_like(ids)  # with none it looks for packed sequences, by an op that TorchScript cannot export
        return model(decoder_input_ids=ids, decoder_attention_mask=mask, encoder_outputs=(states,), use_cache=False)[0]

    model = whisper()
    states = model.model.encoder(spectrograms(1)).last_hidden_state
    prompt = torch.tensor([[50258, 50259, 50359, 50363, 440, 2446]])
    feeds = [(prompt[:, :4].repeat(2, 1), states.reshape(2, 750, -1)), (prompt, states), (prompt[:, :1], states)]
    axes = {"ids": TEXT, "states": {0: "batch", 1: "frames"}}
    return Network(Calling(model, call), axes, ["logits"], feeds)


def decoder_with_cache(model, heads, width):
    """After the example, the feeds are the steps of one decoding from an empty cache."""

    def call(model, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    module = Calling(model, call)
    names = [f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")]
    feeds = [(tokens(2, 3), torch.ones(2, 8, dtype=torch.long), *(torch.randn(2, heads, 5, width) for _ in names))]
    ids, past = tokens(1, 6), [torch.zeros(1, heads, 0, width) for _ in names]
    for length in range(6, 10):
        feeds.append((ids, torch.ones(1, length, dtype=torch.long), *past))
        logits, *past = module(*feeds[-1])
        ids = logits[:, -1:].argmax(-1)
    axes = {"ids": TEXT, "mask": {0: "batch", 1: "total"}} | {f"past.{n}": {0: "batch", 2: "past"} for n in names}
    return Network(module, axes, ["logits", *(f"present.{name}" for name in names)], feeds)


@network
def gpt2_with_cache():
    return decoder_with_cache(transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"), 12, 64)


SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL["initializer_range"] = 0.1  # by default attention is all but uniform


@network
def llama_with_cache():
    config = transformers.LlamaConfig(vocab_size=100, num_key_value_heads=2, **SMALL)
    return decoder_with_cache(transformers.LlamaForCausalLM(config), 2, 16)


@network
def bert():
    model = transformers.BertModel(transformers.BertConfig(vocab_size=100, **SMALL))
    module = Calling(model, lambda model, ids, mask: model(ids, mask).to_tuple())
    feeds = [(tokens(*size), padding_mask(*size)) for size in [(2, 9), (3, 21), (1, 1)]]
    return Network(module, {"ids": TEXT, "mask": TEXT}, ["states", "pooled"], feeds)


@network
def t5():
    config = transformers.T5Config(vocab_size=100, d_model=64, d_kv=16, d_ff=96, num_layers=2, num_heads=4)
    module = Calling(
        transformers.T5ForConditionalGeneration(config),
        lambda model, ids, mask, answer: model(ids, mask, answer, use_cache=False).logits,
    )
    feeds = [(tokens(b, n), padding_mask(b, n), tokens(b, m)) for b, n, m in [(2, 9, 5), (3, 150, 20), (1, 4, 1)]]
    return Network(module, {"ids": TEXT, "mask": TEXT, "answer": {0: "batch", 1: "written"}}, ["logits"], feeds)


@network
def vit():
    """Its table of positions is resized to the picture, bicubically."""
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **SMALL))
    module = Calling(model, lambda model, picture: model(picture, interpolate_pos_encoding=True).to_tuple())
    return Network(module, PICTURE, ["states", "pooled"], pictures((2, 48, 40), (1, 24, 64), (3, 32, 32)))


def on_pictures(module, outputs):
    module = with_statistics(module, torch.rand(8, 3, 96, 96))
    return Network(module, PICTURE, outputs, pictures((2, 96, 80), (1, 75, 131), (3, 64, 64)))


@network
def resnet():
    return on_pictures(torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 10), ["logits"])


@network
def mobilenet_v3():
    return on_pictures(torchvision.models.mobilenet_v3_small(num_classes=10, width_mult=0.5), ["logits"])


@network
def segmenter():
    """LR-ASPP, which resizes twice to extents that only the run knows."""
    stem = torchvision.models.mobilenet_v3_small(width_mult=0.5, dilated=True).features[:6]
    backbone = torchvision.models._utils.IntermediateLayerGetter(stem, {"1": "low", "5": "high"})
    model = torchvision.models.segmentation.LRASPP(backbone, stem[1].out_channels, stem[5].out_channels, 5, 16)
    return on_pictures(Calling(model, lambda model, picture: model(picture)["out"]), ["classes"])


@network
def faster_rcnn():
    """It suppresses boxes twice, with RoiAlign between."""
    detection = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1))
    backbone.out_channels = 16
    model = detection.FasterRCNN(
        with_statistics(backbone, torch.rand(2, 3, 64, 64)),
        min_size=96,
        max_size=160,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1, 2),)),
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=20,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
    )
    for weights in model.rpn.parameters():  # or the scores would be so alike that rounding orders them
        nn.init.normal_(weights, std=0.05)
    module = Calling(model, lambda model, picture: tuple(model([picture])[0].values()))
    feeds = [(torch.rand(3, *size),) for size in [(80, 100), (120, 90), (64, 64)]]
    return Network(module, {"picture": {1: "height", 2: "width"}}, ["boxes", "labels", "scores"], feeds)


class Detector(nn.Module):
    """One stage: a box and a score for each cell, a threshold, and suppression."""

    def __init__(self):
        super().__init__()
        self.cells = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 5, 3, 2, 1))

    def forward(self, picture):
        cells = self.cells(picture)[0]
        rows, columns = torch.meshgrid(torch.arange(cells.shape[1]), torch.arange(cells.shape[2]), indexing="ij")
        centres = 8 * (torch.stack([columns, rows]) + cells[:2].sigmoid())
        boxes = torch.cat([centres - 12 * cells[2:4].exp(), centres + 12 * cells[2:4].exp()]).flatten(1).T
        scores = cells[4].flatten().sigmoid()
        boxes, scores = boxes[scores > 0.5], scores[scores > 0.5]
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        return boxes[kept], scores[kept]


@network
def detector():
    module = with_statistics(Detector(), torch.rand(2, 3, 64, 64))
    feeds = pictures((1, 96, 80), (1, 75, 131), (1, 160, 160))
    return Network(module, {"picture": {2: "height", 3: "width"}}, ["boxes", "scores"], feeds)


class Crnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.columns = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d((4, 2)))
        self.lstm = nn.LSTM(32, 24, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(48, 20, batch_first=True)
        self.letters = nn.Linear(20, 11)

    def forward(self, picture):
        states, last = self.gru(self.lstm(self.columns(picture).flatten(1, 2).transpose(1, 2))[0])
        return self.letters(states).log_softmax(-1), last


@network
def crnn():
    module, feeds = with_statistics(Crnn(), torch.rand(2, 3, 16, 32)), pictures((2, 16, 12), (1, 16, 75), (3, 16, 2))
    return Network(module, {"picture": {0: "batch", 3: "width"}}, ["letters", "last"], feeds)


@torch.jit.script_if_tracing
def scripted_growth(x, weights):
    turns = torch.zeros((), dtype=torch.long)
    while x.abs().sum() < 500:
        x, turns = 1.25 * x + (x @ weights).tanh(), turns + 1
    return x.sqrt().nan_to_num() if x.mean() > 0 else x @ weights, turns


def functional_growth(x, weights):
    x, turns = torch.while_loop(
        lambda x, turns: x.abs().sum() < 500,
        lambda x, turns: (1.25 * x + (x @ weights).tanh(), turns + 1),
        (x, torch.zeros((), dtype=torch.long)),
    )
    return torch.cond(x.mean() > 0, lambda x: x.sqrt().nan_to_num(), lambda x: x @ weights, (x,)), turns


@network
def loop():
    """A loop and a branch that depend on the data. Each exporter needs them written in its own way."""

    def call(layer, x):
        return (functional_growth if torch.compiler.is_exporting() else scripted_growth)(x, layer.weight)

    feeds = [(torch.randn(3, 8),), (torch.randn(1, 8) + 2,), (torch.randn(7, 8) - 2,), (torch.full((2, 8), 99.0),)]
    return Network(Calling(nn.Linear(8, 8), call), {"x": {0: "batch"}}, ["y", "turns"], feeds)


class Restorer(nn.Module):
    """The layers of networks that make pictures from pictures."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.InstanceNorm2d(8, affine=True), nn.PReLU(8)
        )
        self.middle = nn.Sequential(nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.GroupNorm(2, 8), nn.Mish())
        self.flow = nn.ConvTranspose2d(16, 2, 3, 2, 1, output_padding=1)
        self.up = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1, padding_mode="replicate"), nn.PixelShuffle(2))

    def forward(self, picture):
        near = self.down(picture)
        far = nn.functional.interpolate(self.middle(near), near.shape[2:])
        grid = self.flow(torch.cat([near, far], 1)).tanh().permute(0, 2, 3, 1)
        return self.up(nn.functional.grid_sample(picture, grid, align_corners=False))


@network
def restorer():
    return on_pictures(Restorer(), ["restored"])


@network
def wav2vec2():
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**convolutions, **SMALL))
    module = Calling(model, lambda model, sound: model(sound).logits)
    feeds = [(torch.randn(size),) for size in [(2, 400), (1, 1603), (3, 20)]]
    return Network(module, {"sound": {0: "batch", 1: "samples"}}, ["logits"], feeds)


@network
def swin():
    """Its windows are padded, rolled and masked. Both exporters fix the picture's size."""
    module = torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=10).eval()
    return Network(module, {"picture": {0: "batch"}}, ["logits"], pictures((2, 44, 52), (1, 44, 52), (3, 44, 52)))


@network
def deberta():
    """Its attention gathers by relative position."""
    relative = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    model = transformers.DebertaV2Model(transformers.DebertaV2Config(vocab_size=100, **relative, **SMALL))
    module = Calling(model, lambda model, ids, mask: model(ids, mask).last_hidden_state)
    feeds = [(tokens(*size), padding_mask(*size)) for size in [(2, 9), (3, 21), (1, 2)]]
    return Network(module, {"ids": TEXT, "mask": TEXT}, ["states"], feeds)
