"""onnxruntime.InferenceSession on irrun."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .. import _native
from ..compiler import _metadata_of, compile
from ..errors import BadInputError, CancelledError, CompileError, Error
from ..model import Model
from .options import CPU, CUDA, Providers, RunOptions, SessionOptions, choose_gpu


@dataclasses.dataclass
class NodeArg:
    """An input or an output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int


class InferenceSession:
    """Threads may share it. It compiles as it is made, and again for feeds that the file did not foretell."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        self._model_path = str(source) if isinstance(source, Path) else None  # private, but Optimum reads it
        self._metadata = _metadata_of(source)
        self._rankless = [port["name"] for port in self._metadata["inputs"] if port["shape"] is None]
        if isinstance(source, Path) and self._rankless and not self._metadata["external_files"]:
            source = source.read_bytes()  # the first compile waits for a feed, and the file may be gone by then
        self._source = source
        self._versions = self._versions_of_files()
        self._options = sess_options or SessionOptions()
        self._lock = threading.Lock()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._gpu = choose_gpu(providers, provider_options)
        self._models: dict[tuple[tuple[int, ...], bool], Model] = {}
        if not self._rankless:
            self._model_for(())

    def _versions_of_files(self) -> list[tuple[int, int, int]]:
        if isinstance(self._source, bytes):
            return []
        files = [self._source, *(self._source.parent / name for name in self._metadata["external_files"])]
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, filter(os.path.exists, files))]

    def _compile(self, ranks: tuple[int, ...], retype: bool) -> Model:
        if self._versions_of_files() != self._versions:
            raise CompileError(
                f"{self._model_path}: this needs another compile, but the model's files have changed since the session "
                "was made; make a new session"
            )
        return compile(
            self._source,
            target="cpu" if self._gpu is None else "cuda",
            cpu="native",  # it never leaves this machine
            device="cpu" if self._gpu is None else f"cuda:{self._gpu}",
            threads=min(max(self._options.intra_op_num_threads, 0), _native.usable_cores()) or None,
            shape={name: [-1] * rank for name, rank in zip(self._rankless, ranks, strict=True)},
            retype=retype,
        )

    def _model_for(self, ranks: tuple[int, ...], retype: bool = False) -> Model:
        """irc takes extents of one name to be equal, which is faster, unless `retype`. ONNX Runtime never does."""
        key = ranks, retype
        if key not in self._models:
            with self._lock:
                if key not in self._models:
                    try:
                        self._models[key] = self._compile(ranks, retype)
                    except CompileError:
                        if retype:
                            raise
                        self._models[key] = self._compile(ranks, True)
        return self._models[key]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives new arrays in the order of the names. With no names, it gives every output."""
        if run_options and run_options.terminate:
            raise CancelledError("the run's options have `terminate` set")
        feeds = {name: value for name, value in input_feed.items() if value is not None}
        if missing := [port["name"] for port in self._metadata["inputs"] if port["name"] not in feeds]:
            raise BadInputError(f"the feed lacks the inputs {missing}; it has {list(feeds)}")
        ranks = tuple(np.ndim(feeds[name]) for name in self._rankless)
        fetch = output_names or None
        try:
            outputs = self._model_for(ranks).run(feeds, fetch=fetch)
        except BadInputError as error:
            if "--retype" not in str(error):
                raise
            outputs = self._model_for(ranks, retype=True).run(feeds, fetch=fetch)
        return [outputs[name] for name in fetch or (port["name"] for port in self._metadata["outputs"])]

    def _ports(self, role: str) -> list[NodeArg]:
        return [
            NodeArg(port["name"], f"tensor({port['element'] or 'undefined'})", list(port["shape"] or ()))
            for port in self._metadata[role]
        ]

    def get_inputs(self) -> list[NodeArg]:
        return self._ports("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._ports("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Weights are compiled in, so no feed overrides one."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        fields = "producer", "domain", "description", "graph_name", "graph_description", "version"
        return ModelMetadata(dict(self._metadata["metadata"]), *(self._metadata[field] for field in fields))

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}} if self._gpu is None else {CUDA: {"device_id": str(self._gpu)}, CPU: {}}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """A run that fails is never tried on another provider."""

    def _refuse_binding(self, *_: object, **__: object) -> NoReturn:
        raise Error(
            "irrun.onnx has no I/O binding and no OrtValue; call run(), or use irrun.compile, whose models read "
            "tensors on the GPU, write into them with run(out=), and keep them there with Context.feed_back"
        )

    def run_async(self, *_: object, **__: object) -> NoReturn:
        raise Error("irrun.onnx has no run_async; give run() to a ThreadPoolExecutor, since it releases the GIL")

    def end_profiling(self) -> NoReturn:
        raise Error("irrun.onnx records no profile; compile the model with irc, and use irrun --profile")

    io_binding = run_with_iobinding = run_with_ort_values = _refuse_binding
