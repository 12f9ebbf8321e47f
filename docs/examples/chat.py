"""Answers a question with a small Llama from Hugging Face. It needs neither Paddle nor PyTorch.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python chat.py "Why is the sky blue?" --weights int4

The network is written out as pd_op text. Each layer's keys and values stay on the device, and grow with each token.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import irrun
import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

FILES = ["config.json", "tokenizer.json", "model.safetensors"]
STORED_AS = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}  # irrun takes uint16 for bf16
PROMPT = """<|im_start|>system
You are a helpful assistant.<|im_end|>
<|im_start|>user
{}<|im_end|>
<|im_start|>assistant
"""


class Program:
    """IR text in the making. A value is its name, such as "%7"."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def op(self, kind: str, /, *operands: str, gives: str = "", **attributes: Any) -> str:
        value, kind = f"%{len(self.lines)}", kind if "." in kind else f"pd_op.{kind}"
        entries = ", ".join(f"{name}:{json.dumps(given)}" for name, given in attributes.items())
        self.lines.append(f"({value}) = {kind} ({', '.join(operands)}) {{{entries}}}{gives and f' -> {gives}'}")
        return value

    def concat(self, *parts: str, axis: int) -> str:
        return self.op("concat", self.op("builtin.combine", *parts), axis=axis)

    def weight(self, name: str) -> str:
        return self.op("cast", self.op("builtin.parameter", parameter_name=f"{name}.weight"), dtype="float32")

    def text(self) -> str:
        return "\n".join(["{", *self.lines, "}"])


class Llama(Program):
    """From some tokens, and the keys and values of those before them, to the likeliest next token."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_size = config.get("head_dim") or config["hidden_size"] // self.heads
        self.epsilon = config["rms_norm_eps"]
        op, layers = self.op, [f"model.layers.{number}" for number in range(config["num_hidden_layers"])]

        tokens = op("data", name="tokens", gives="tensor<1x-1xi64>")
        names = [f"{layer}.self_attn.{part}" for layer in layers for part in ("keys", "values")]
        cache_type = f"tensor<1x{self.key_heads}x-1x{self.head_size}xf32>"
        self.caches = {name: op("data", name=name, gives=cache_type) for name in names}

        known = op("slice", op("shape64", self.caches[names[0]]), axes=[0], starts=[2], ends=[3])
        end = op("add", known, op("numel", tokens))
        places = op("unsqueeze", op("arange", known, end, step=1), axis=[1])
        is_later = op("greater_than", op("arange", op("full", shape=[1], value=0, dtype="int64"), end, step=1), places)
        self.mask = op("scale", op("cast", is_later, dtype="float32"), scale=-1e9)
        rates = 2 * [config["rope_theta"] ** (-lane / self.head_size) for lane in range(0, self.head_size, 2)]
        turns = op("assign_value", shape=[self.head_size], dtype="float32", values=rates)
        angles = op("multiply", op("cast", places, dtype="float32"), turns)
        self.cos, self.sin = op("cos", angles), op("sin", angles)

        table = self.weight("model.embed_tokens")
        x = op("embedding", tokens, table)
        for layer in layers:
            x = op("add", x, self.attend(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn"))
            x = op("add", x, self.feed_forward(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp"))
        last = self.norm(op("slice", x, axes=[1], starts=[-1], ends=[sys.maxsize], decrease_axis=[1]), "model.norm")
        words = table if config.get("tie_word_embeddings") else self.weight("lm_head")
        self.scores = op("matmul", last, words, transpose_y=True)
        op("fetch", op("argmax", self.scores, axis=1), name="next")

    def norm(self, x: str, name: str) -> str:
        return self.op("rms_norm", x, self.weight(name), epsilon=self.epsilon)

    def linear(self, x: str, name: str) -> str:
        return self.op("matmul", x, self.weight(name), transpose_y=True)

    def feed_forward(self, x: str, name: str) -> str:
        gated = self.op("swiglu", self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj"))
        return self.linear(gated, f"{name}.down_proj")

    def attend(self, x: str, name: str) -> str:
        op = self.op
        queries = self.rotate(self.split_heads(x, f"{name}.q_proj", self.heads))
        keys = self.remember(self.rotate(self.split_heads(x, f"{name}.k_proj", self.key_heads)), f"{name}.keys")
        values = self.remember(self.split_heads(x, f"{name}.v_proj", self.key_heads), f"{name}.values")
        scores = op("scale", op("matmul", queries, self.share(keys), transpose_y=True), scale=self.head_size**-0.5)
        mixed = op("matmul", op("softmax", op("add", scores, self.mask)), self.share(values))
        joined = op("reshape", op("transpose", mixed, perm=[0, 2, 1, 3]), shape=[1, -1, self.heads * self.head_size])
        return self.linear(joined, f"{name}.o_proj")

    def split_heads(self, x: str, name: str, heads: int) -> str:
        split = self.op("reshape", self.linear(x, name), shape=[1, -1, heads, self.head_size])
        return self.op("transpose", split, perm=[0, 2, 1, 3])

    def rotate(self, x: str) -> str:
        """Turns each lane together with its partner in the other half, by an angle that tells the token's place."""
        op, half = self.op, self.head_size // 2
        low, high = (op("slice", x, axes=[3], starts=[start], ends=[start + half]) for start in (0, half))
        across = self.concat(op("scale", high, scale=-1), low, axis=3)
        return op("add", op("multiply", x, self.cos), op("multiply", across, self.sin))

    def remember(self, x: str, name: str) -> str:
        grown = self.concat(self.caches[name], x, axis=2)
        self.op("fetch", grown, name=f"{name}.grown")
        return grown

    def share(self, x: str) -> str:
        """Each head of keys or values serves several of queries."""
        copies = [1, 1, self.heads // self.key_heads, 1, 1]
        tiled = self.op("tile", self.op("unsqueeze", x, axis=[2]), repeat_times=copies)
        return self.op("reshape", tiled, shape=[1, self.heads, -1, self.head_size])


def compile_llama(llama: Llama, tensors: Path, **options: Any) -> irrun.Model:
    """irrun.compile keeps the result, so the next question starts sooner."""
    weights: dict[str, Any] = {
        name: np.frombuffer(tensor["data"], STORED_AS[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in sorted(safetensors.deserialize(tensors.read_bytes()))
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "llama.ir").write_text(llama.text())
        np.savez(Path(folder, "llama.npz"), **weights)
        return irrun.compile(Path(folder, "llama.ir"), **options)


def continuation(llama: Llama, model: irrun.Model, tokens: list[int]) -> Iterator[int]:
    context = model.context()
    for name in llama.caches:
        context.feed_back(f"{name}.grown", name)
    # Only the first step is given the caches. Later ones find them where the step before left them.
    caches = dict.fromkeys(llama.caches, np.zeros((1, llama.key_heads, 0, llama.head_size), np.float32))
    while True:
        tokens, caches = context.run({"tokens": [tokens], **caches})["next"].tolist(), {}
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--weights", choices=["f16", "bf16", "int8", "int4"], default="int8")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N")
    parser.add_argument("--tokens", type=int, default=256, help="the most that the answer may have")
    args = parser.parse_args()

    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{args.model}: it has no {missing[0]}")
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") != "llama" or any(map(config.get, ["rope_scaling", "attention_bias", "mlp_bias"])):
        parser.error(f"{args.model}: it must be a Llama without biases or rope_scaling")
    llama, tokenizer = Llama(config), Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    model = compile_llama(llama, folder / "model.safetensors", weights=args.weights, device=args.device)

    stream = tokenizer.decode_stream(skip_special_tokens=True)  # it holds back a token that ends within a character
    prompt = tokenizer.encode(PROMPT.format(args.question)).ids
    for token in islice(continuation(llama, model, prompt), args.tokens):
        if np.isin(token, config["eos_token_id"]):
            break
        print(stream.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
