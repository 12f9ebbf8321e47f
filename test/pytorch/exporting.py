"""Exports a network, and writes PyTorch's own answers beside it."""

import numpy as np
import torch
from networks import NETWORKS, Calling


def by_torchscript(network, path, **names):
    torch.onnx.export(network.module, network.feeds[0], path, dynamo=False, dynamic_axes=network.axes, **names)


def by_dynamo(network, path, **names):
    shapes = tuple(network.axes.values())
    shapes = (shapes,) if isinstance(network.module, Calling) else shapes
    torch.onnx.export(network.module, network.feeds[0], path, dynamo=True, dynamic_shapes=shapes, **names)


def by_dynamo_for_opset_23(network, path, **names):
    """Attention, RMS normalisation and rotary embeddings are then single ops."""
    by_dynamo(network, path, opset_version=23, **names)


EXPORTERS = {"dynamo": by_dynamo, "dynamo23": by_dynamo_for_opset_23, "torchscript": by_torchscript}


@torch.no_grad()
def export(name, exporter, folder):
    """Writes model.onnx, and then feedN.npz and wantN.npz for each run."""
    torch.manual_seed(0)
    network = NETWORKS[name]()
    answers = [network.module(*feed) for feed in network.feeds]
    folder.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(network.axes), "output_names": network.outputs}
    EXPORTERS[exporter](network, folder / "model.onnx", **names)
    for run, (feed, answer) in enumerate(zip(network.feeds, answers)):
        np.savez(folder / f"feed{run}.npz", **dict(zip(network.axes, feed)))
        np.savez(folder / f"want{run}.npz", **dict(zip(network.outputs, answer if type(answer) is tuple else [answer])))
