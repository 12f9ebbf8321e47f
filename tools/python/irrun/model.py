"""Compiled models, and the contexts that run them."""

from __future__ import annotations

import difflib
import itertools
import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

import numpy as np

from . import _native
from ._tensors import DEFAULT_STREAM, DTYPES, TensorInfo, array_in, lend_input, lend_output
from .errors import BadFileError, BadInputError, Error

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    """How a model runs."""

    device: str  # "auto", "cpu", "cuda" or "cuda:N"
    threads: int | None  # of each context; by default the cores that the process may use
    graph: bool  # whether GPU work may be replayed as a CUDA graph
    tune: bool  # whether to time the GPU libraries' plans for each new shape, and keep the choices on disk
    seed: int  # of the random ops
    memory_limit: int | None  # in bytes, for each context
    timeout: float | None  # in seconds, for each run


def _settings(
    *,
    device: str = "auto",
    threads: int | None = None,
    graph: bool = True,
    tune: bool = False,
    seed: int = 0,
    memory_limit: int | None = None,
    timeout: float | None = None,
) -> tuple[int, int, int, bool, bool, int, int, float]:
    """The options as irc_options has them."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise BadInputError(f"the device is auto, cpu or cuda[:N], not '{device}'")
    for name, limit in ("threads", threads), ("memory_limit", memory_limit), ("timeout", timeout):
        if limit is not None and not limit > 0:
            raise BadInputError(f"{name} must be positive or None, not {limit}")
    if not 0 <= seed < 2**64:
        raise BadInputError(f"the seed is a number from 0 to 2^64 - 1, not {seed}")
    kind, _, gpu = device.partition(":")
    code = ("auto", "cpu", "cuda").index(kind)
    return code, int(gpu or 0), threads or 0, graph, tune, operator.index(seed), int(memory_limit or 0), timeout or 0


class _Indices(dict[str, int]):
    """The positions of inputs or of outputs, by name."""

    def __init__(self, role: str, tensors: Iterable[TensorInfo]) -> None:
        super().__init__((tensor.name, index) for index, tensor in enumerate(tensors))
        self.role = role

    def __missing__(self, name: str) -> NoReturn:
        hint = "".join(f"did you mean '{near}'? " for near in difflib.get_close_matches(str(name), self, 1))
        raise BadInputError(f"there is no {self.role} named {name!r}; {hint}the model has {list(self)}")


class Model:
    """A compiled model, from irrun.compile or irrun.load. Threads may share it, and it can be pickled."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    has_state: bool

    def __init__(self, native: _native.Model, options: Options) -> None:
        _settings(**options)
        self._native, self._options = native, options
        inputs, outputs, self.has_state = native.interface()
        self.inputs = tuple(TensorInfo(name, DTYPES[dtype], shape) for name, dtype, shape in inputs)
        self.outputs = tuple(TensorInfo(name, DTYPES[dtype], shape) for name, dtype, shape in outputs)
        self._input_index, self._output_index = _Indices("input", self.inputs), _Indices("output", self.outputs)
        # A context is in this list only while it is idle. Nothing is locked, so a fork may come at any moment.
        self._idle: list[Context] = []
        self._seeds = itertools.count(options.get("seed", 0))

    def run(
        self,
        feeds: Any = (),
        *,
        fetch: str | Iterable[str] | None = None,
        out: Mapping[str, Any] | None = None,
        stream: int = DEFAULT_STREAM,
    ) -> dict[str, Any]:
        """As Context.run, on a context that no other thread is using. One is made if there is none."""
        try:
            context = self._idle.pop()
        except IndexError:
            if self.has_state:
                raise Error(
                    "this model keeps state from run to run; make a context with model.context(), and run that"
                ) from None
            context = self.context(seed=next(self._seeds) % 2**64)
        try:
            return context.run(feeds, fetch=fetch, out=out, stream=stream)
        finally:
            self._idle.append(context)

    def context(self, **options: Unpack[Options]) -> Context:
        """A new context, with the model's options unless others are given."""
        return Context(self, {**self._options, **options})

    @property
    def memory_used(self) -> int:
        """The bytes held by the contexts that `run` has made and that are idle."""
        return sum(context.memory_used for context in self._idle.copy())

    def release_memory(self) -> None:
        """Gives back the memory of the contexts that `run` has made and that are idle."""
        taken = []
        try:
            while True:
                taken.append(self._idle.pop())
                taken[-1].release_memory()
        except IndexError:
            self._idle += reversed(taken)

    def __bytes__(self) -> bytes:
        """The contents of its model.bin."""
        return self._native.contents()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (bytes(self), self._options)

    def __repr__(self) -> str:
        def listed(tensors: Iterable[TensorInfo]) -> str:
            return ", ".join(f"{name}: {dtype}[{','.join(map(str, shape))}]" for name, dtype, shape in tensors)

        return f"<irrun.Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


class Context:
    """The memory, threads and state of one caller. Model.context makes it."""

    def __init__(self, model: Model, options: Options) -> None:
        # It does not refer to the Model, so that no cycle keeps a dropped model's memory and threads alive.
        self._native = _native.Context(model._native, *_settings(**options))
        self._inputs, self._input_index = model.inputs, model._input_index
        self._outputs, self._output_index = model.outputs, model._output_index
        self._fed_back: set[int] = set()
        self._returned = list(range(len(model.outputs)))

    def run(
        self,
        feeds: Any = (),
        *,
        fetch: str | Iterable[str] | None = None,
        out: Mapping[str, Any] | None = None,
        stream: int = DEFAULT_STREAM,
    ) -> dict[str, Any]:
        """Runs the model with the GIL released, and gives its outputs by name, in the program's order.

        feeds   a dict by name, a list in the model's order, or one tensor: NumPy arrays, or anything with __dlpack__
        fetch   compute only these outputs; inputs that they do not need may be left out
        out     tensors to write outputs into, by name; the others come as new NumPy arrays
        stream  the CUDA stream on which tensors on the GPU are made ready; 0 and 1 both name the default stream
        """
        if stream < 0:
            raise BadInputError(f"a stream is the address of a CUDA stream, or 0 for the default one, not {stream}")
        stream = stream or DEFAULT_STREAM  # to DLPack and to libirrun, 0 is no stream
        capsules: list[object] = [None] * len(self._inputs)
        for index, value in self._place(feeds):
            if value is not None:
                capsules[index] = lend_input(value, self._inputs[index], stream)
        targets = {self._output_index[name]: target for name, target in out.items()} if out else {}
        with self._native:
            wanted, returned = (b"", self._returned) if fetch is None else self._select(fetch, targets)
            if targets:
                self._run_into(targets, capsules, wanted, stream)
            else:
                self._native.run(capsules, wanted, stream)
            return {self._outputs[i].name: targets[i] if i in targets else self._array_of(i) for i in returned}

    def _place(self, feeds: Any) -> Iterable[tuple[int, Any]]:
        if isinstance(feeds, (dict, Mapping)):
            return [(self._input_index[name], value) for name, value in feeds.items()]
        in_order = feeds if isinstance(feeds, (list, tuple)) else [feeds]
        if len(in_order) > len(self._inputs):
            raise BadInputError(f"there are more feeds than inputs; the model has {list(self._input_index)}")
        return enumerate(in_order)

    def _select(self, fetch: str | Iterable[str], targets: Iterable[int]) -> tuple[bytes, list[int]]:
        """A flag for each output that is to be computed, and the indices of those to be returned."""
        returned = {*targets, *(self._output_index[name] for name in ([fetch] if isinstance(fetch, str) else fetch))}
        return bytes(i in returned or i in self._fed_back for i in range(len(self._outputs))), sorted(returned)

    def _array_of(self, index: int) -> np.ndarray:
        dtype, shape = self._native.output_type(index)
        if taken := self._native.take_output(index):
            return array_in(*taken, DTYPES[dtype], shape)
        array = np.empty(shape, DTYPES[dtype])
        self._native.copy_output(index, array.__array_struct__)
        return array

    def _run_into(self, targets: Mapping[int, Any], capsules: list[object], wanted: bytes, stream: int) -> None:
        for index in self._fed_back & targets.keys():
            raise BadInputError(f"output '{self._outputs[index].name}' is fed back, so it cannot be in `out` too")
        lent = {index: lend_output(target, self._outputs[index], stream) for index, target in targets.items()}
        shapes = {}
        for index, capsule in lent.items():
            name, dtype, _ = self._outputs[index]
            given, shapes[index] = self._native.bind(index, capsule)
            if DTYPES[given] != dtype:
                raise BadInputError(f"output '{name}' is {dtype}, but its memory is {DTYPES[given]}")
        self._native.run(capsules, wanted, stream)
        for index, given_shape in shapes.items():
            name, shape = self._outputs[index].name, self._native.output_type(index)[1]
            if shape != given_shape:
                raise BadInputError(f"output '{name}' has the shape {shape}, but its memory has {given_shape}")

    def feed_back(self, output: str, input: str) -> None:
        """Keeps an output on the device, and feeds it to `input` in each later run that does not give that input.

        It is updated in place where the program allows. `run` no longer returns it, unless `fetch` names it.
        """
        index = self._output_index[output]
        with self._native:
            self._native.feed_back(index, self._input_index[input])
            self._fed_back.add(index)
            self._returned = [i for i in self._returned if i != index]

    def reset(self) -> None:
        """Makes the next run like the first: in its state, its random numbers and what is fed back."""
        with self._native:
            self._native.reset()

    def cancel(self) -> None:
        """Makes the run in progress, if there is one, raise CancelledError. Any thread may call it."""
        self._native.cancel()

    def release_memory(self) -> None:
        """Gives back all memory but the state and what is fed back."""
        with self._native:
            self._native.release_memory()

    @property
    def memory_used(self) -> int:
        """The bytes held for tensors and workspaces, on the host and the GPU. The weights are the model's."""
        return self._native.memory_used()

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda"."""
        return "cuda" if self._native.is_on_gpu() else "cpu"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a context cannot be pickled; pickle its model, and make a context from that")


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, *, share: bool = False, **options: Unpack[Options]
) -> Model:
    """Opens a model.bin, given its path or its contents. It holds native code: trust it as you would a library.

    The model has a copy of its own. With `share` a file is mapped instead, so that processes hold its weights once;
    nothing may then write to that file while the model lives.
    """
    if isinstance(source, (bytes, bytearray, memoryview)):
        return Model(_native.Model(bytes(source), False), options)
    path = os.fsencode(source)
    if b"\0" in path:
        raise BadFileError(f"{source!r}: a path cannot hold a null character")
    try:
        return Model(_native.Model(path, True, share), options)
    except BadFileError as error:
        raise BadFileError(f"{os.fspath(source)}: {error}") from None


def _unpickle(contents: bytes, options: Options) -> Model:
    return load(contents, **options)
