"""Runs a program in PyTorch, op by op, and times it as a CUDA graph. Only a worker imports PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from program import INPUTS, Program
from report import Skipped
from subjects import Arrays, Run, Subject, read_answers, read_arrays
from timing import WARM_RUNS, median_milliseconds
from twin_fusion import fuse
from twin_ops import FUNCTIONS, Call

LAYOUTS = ("channels last", "channels first")
SLACK = 2  # its answer only has to show that it ran the same network, and at f16 it rounds after every op


@dataclass
class Terms:
    device: str
    precision: str
    tune: bool
    is_quick: bool


def constants_of(program: Program) -> list[str]:
    """The values that the twin must be given."""
    ends = list(program.outputs.values())
    needed = {*ends, *program.sources(ends)}
    computed = [op for op in program.varying_ops if needed.intersection(op.results)]
    if lacking := sorted({op.kind for op in computed} - set(FUNCTIONS)):
        raise Skipped(f"the kit cannot run {', '.join(lacking)} in it")
    operands = program.tensors_in([*ends, *(value for op in computed for value in op.operands)])
    # A parameter that is not persistable, such as an RNN's dropout state, has no weights.
    saved = (value for value in operands if program.makers[value].attributes.get("persistable") != [False])
    return [value for value in dict.fromkeys(saved) if value not in program.varying]


class Twin:
    def __init__(self, subject: Subject, program: Program, arrays: Arrays, terms: Terms, layout: str) -> None:
        """`arrays` has the constants by value, and the feeds by name."""
        self.torch: Any = importlib.import_module("torch")
        self.device, self.is_half, self.is_channels_last = terms.device, terms.precision == "f16", layout == LAYOUTS[0]
        self.program = program
        self.inputs = {op.results[0]: op.name for op in program.ops if op.kind in INPUTS}
        self.arrays = arrays | {value: arrays[name] for value, name in self.inputs.items()}
        self.outputs = [value for name, value in program.outputs.items() if name not in subject.feed_back]
        self.ops = fuse(program, self.arrays, self.outputs)
        self.last_users = {value: op for op in self.ops for value in op.operands}
        self.kept: dict[Any, Any] = {}  # what ops make once, such as weights on the device
        self.values: dict[str, Any] = {}

    def arrange(self, tensor: Any) -> Any:
        tensor = tensor.half() if self.is_half and tensor.is_floating_point() else tensor
        is_picture = self.is_channels_last and tensor.dim() == 4
        return tensor.contiguous(memory_format=self.torch.channels_last) if is_picture else tensor

    def tensor(self, value: str) -> Any:
        if value in self.values or not value:
            return self.values.get(value)
        if value not in self.arrays:
            return [self.tensor(member) for member in self.program.makers[value].operands]
        if value not in self.kept:
            self.kept[value] = self.arrange(self.torch.tensor(self.arrays[value], device=self.device))
        return self.kept[value]

    def __call__(self, inputs: dict[str, Any], dtypes: Sequence[Any]) -> list[Any]:
        self.values = {value: self.arrange(inputs[name]) for value, name in self.inputs.items() if name in inputs}
        for op in self.ops:
            made = FUNCTIONS[op.kind](Call(self, op))
            self.values.update(zip(op.results, made if isinstance(made, tuple) else [made]))
            for value in op.operands:  # as in a module, so that memory is used again and stays in the cache
                if self.last_users[value] is op and value not in self.outputs:
                    self.values.pop(value, None)
        return [self.tensor(value).to(dtype).contiguous() for value, dtype in zip(self.outputs, dtypes)]


def as_graph(torch: Any, work: Callable[[], None]) -> Callable[[], None]:
    """What replays the work and waits for it. A capture must be warmed up away from the default stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_RUNS):
            work()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        work()
    current = torch.cuda.current_stream()

    def replay() -> None:
        graph.replay()
        current.synchronize()

    return replay


def as_launches(torch: Any, work: Callable[[], None]) -> Callable[[], None]:
    """For work with a size that depends on data, which PyTorch cannot capture."""

    def run() -> None:
        work()
        torch.cuda.current_stream().synchronize()

    return run


def time_twin(twin: Twin, feeds: Arrays, answers: Arrays, terms: Terms) -> tuple[list[float], list[Arrays]]:
    """The times and the outputs, with tensors in NumPy and then on the GPU. Like irrun, it stages in pinned memory."""
    torch, on_gpu = twin.torch, terms.device == "cuda"

    def pinned(array: np.ndarray) -> Any:
        return torch.tensor(array).pin_memory() if on_gpu else torch.tensor(array)

    staged, fetched = (
        {name: pinned(feed) for name, feed in feeds.items()},
        [pinned(np.zeros_like(a)) for a in answers.values()],
    )
    inputs = {name: torch.tensor(feed, device=terms.device) for name, feed in feeds.items()}
    dtypes = [tensor.dtype for tensor in fetched]
    results: list[Any] = []

    def compute() -> None:
        results[:] = twin(inputs, dtypes)

    def compute_with_copies() -> None:
        for name, tensor in staged.items():
            inputs[name].copy_(tensor, non_blocking=True)
        for tensor, result in zip(fetched, twin(inputs, dtypes)):
            tensor.copy_(result, non_blocking=True)

    launch = as_launches if any(op.kind == "nonzero" for op in twin.ops) else as_graph
    with_copies, without = (launch(torch, work) if on_gpu else work for work in (compute_with_copies, compute))
    ins, outs = {name: tensor.numpy() for name, tensor in staged.items()}, [tensor.numpy() for tensor in fetched]

    def from_numpy() -> Arrays:
        for name, feed in feeds.items():
            ins[name][...] = feed
        with_copies()
        return {name: array.copy() for name, array in zip(answers, outs)}

    times = [median_milliseconds(work, terms.is_quick) for work in (from_numpy, without)]
    left_there = {name: result.cpu().numpy() for name, result in zip(answers, results)}
    return times, [from_numpy(), left_there]


def race(
    subject: Subject, run: Run, program: Program, constants: Path, terms: Terms, layouts: Sequence[str]
) -> tuple[str, list[float]]:
    """In a worker. Gives the faster layout, and its times."""
    torch: Any = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = terms.tune
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = terms.precision == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    given, answers, found = read_arrays(run.feed), read_answers(run), {}
    arrays = read_arrays(constants) | given
    feeds = {name: feed for name, feed in given.items() if name not in subject.feed_back.values()}
    has_convs = any("conv" in op.kind for op in program.ops)
    for layout in layouts if has_convs else LAYOUTS[1:]:
        with torch.no_grad():
            found[layout], checked = time_twin(Twin(subject, program, arrays, terms, layout), feeds, answers, terms)
        for outputs in checked:
            if wrong := subject.mismatches(outputs, answers, terms.precision, SLACK):
                raise Skipped(f"its output {next(iter(wrong.values()))}")
    return min(found.items(), key=lambda item: item[1][-1])
