"""Merges a LoRA into a model's weights:  LORA=lora.npz irc MODEL --plugin merge_lora.py -o model.bin

For each parameter NAME that it adapts, of shape [in, out], the file has NAME.lora_A, [in, rank], and NAME.lora_B,
[rank, out]. It may also have `alpha`, which is otherwise the rank.
"""

import os

import numpy as np
from irrun import passes


@passes.before("lower_to_core")
def merge_lora(program: passes.Program) -> None:
    """adds a low-rank update to each weight that has one"""
    with np.load(os.environ["LORA"]) as lora:
        for name in (key.removesuffix(".lora_A") for key in lora if key.endswith(".lora_A")):
            weight, down, up = program.parameters[name], lora[f"{name}.lora_A"], lora[f"{name}.lora_B"]
            update = down @ up * (lora.get("alpha", len(up)) / len(up))
            if update.shape != weight.shape:
                raise ValueError(f"the update of {name} has the shape {update.shape}, not {weight.shape}")
            weight.data = weight.data + update
