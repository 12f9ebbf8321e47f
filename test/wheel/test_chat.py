"""docs/examples/chat.py, on a tiny Llama with random weights."""

import json
import sys

import numpy as np
import pytest
from cases.case import narrow, widen
from harness import ROOT, call, failed, succeeded
from tokenizers import Tokenizer

WORDS, WIDTH, HIDDEN, HEADS, KEY_HEADS, HEAD, LAYERS = 96, 64, 96, 4, 2, 16, 2
CONFIG = {
    "model_type": "llama", "hidden_size": WIDTH, "num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS,
    "num_hidden_layers": LAYERS, "rms_norm_eps": 1e-5, "rope_theta": 100, "eos_token_id": -1,
}  # fmt: skip
LAYER = {
    "input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH],
    "self_attn.q_proj": [WIDTH, WIDTH], "self_attn.o_proj": [WIDTH, WIDTH],
    "self_attn.k_proj": [KEY_HEADS * HEAD, WIDTH], "self_attn.v_proj": [KEY_HEADS * HEAD, WIDTH],
    "mlp.gate_proj": [HIDDEN, WIDTH], "mlp.up_proj": [HIDDEN, WIDTH], "mlp.down_proj": [WIDTH, HIDDEN],
}  # fmt: skip
QUESTION, STEPS = " ".join(f"w{n}" for n in range(5, 90, 4)), 12
TEMPLATE = f"""<|im_start|>system You are a helpful assistant.<|im_end|>
<|im_start|>user {QUESTION}<|im_end|> <|im_start|>assistant"""


def write_llama(folder):
    """Gives the weights. Word n of the vocabulary is "wn", and any other is w0."""
    shapes = {"model.embed_tokens": [WORDS, WIDTH], "lm_head": [WORDS, WIDTH], "model.norm": [WIDTH]}
    shapes |= {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in LAYER.items()}
    rng, header, data, weights = np.random.default_rng(0), {}, b"", {}
    for name, shape in shapes.items():
        stored = narrow(rng.normal(len(shape) == 1, 0.4, shape), "bf16")
        offsets = [len(data), len(data) + stored.nbytes]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        data, weights[name] = data + stored.tobytes(), widen(stored)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    model = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(WORDS)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return weights


def next_token(weights, tokens, head):
    """From all the tokens so far, with no cache."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def heads(x, name):
        split = (x @ weights[name].T).reshape(len(x), -1, HEAD).swapaxes(0, 1)
        return split.repeat(HEADS // len(split), 0)

    def as_turned_pairs(x):
        angles = np.outer(range(len(tokens)), 100 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
        return (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * angles)

    x = weights["model.embed_tokens"][tokens]
    for layer in (f"model.layers.{n}" for n in range(LAYERS)):
        q, k, v = (heads(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.{part}_proj") for part in "qkv")
        shares = np.tril(np.exp((as_turned_pairs(q) @ as_turned_pairs(k).conj().swapaxes(1, 2)).real / HEAD**0.5))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(-1, WIDTH)
        x = x + mixed @ weights[f"{layer}.self_attn.o_proj"].T
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ weights[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{layer}.mlp.down_proj"].T
    return int(np.argmax(weights[head] @ norm(x[-1], "model.norm")))


def chat(folder, **config):
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    options = "--model", folder, "--tokens", STEPS, "--weights", "bf16", "--device", "cpu"
    return call(sys.executable, ROOT / "docs/examples/chat.py", QUESTION, *options, env={"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize("head", ["model.embed_tokens", "lm_head"])
def test_the_answer_is_that_of_a_plain_llama(tmp_path, head):
    weights = write_llama(tmp_path)
    tokens = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).compile().encode(TEMPLATE).ids
    for _ in range(STEPS):
        tokens.append(next_token(weights, tokens, head))
    answer, is_tied = tokens[-STEPS:], head != "lm_head"
    assert len(set(answer)) > STEPS // 2
    assert succeeded(chat(tmp_path, tie_word_embeddings=is_tied)).stdout.split() == [f"w{n}" for n in answer]
    ended = succeeded(chat(tmp_path, tie_word_embeddings=is_tied, eos_token_id=answer[5]))
    assert ended.stdout.split() == [f"w{n}" for n in answer[: answer.index(answer[5])]]


def test_other_models_are_refused(tmp_path):
    assert "it has no tokenizer.json" in failed(chat(tmp_path), 2)
    write_llama(tmp_path)
    assert "it must be a Llama without biases" in failed(chat(tmp_path, attention_bias=True), 2)
