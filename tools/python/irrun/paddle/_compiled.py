"""The compiled model that a predictor and its clones share."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..compiler import compile
from ..errors import BadInputError, CompileError
from ..model import Model
from ._config import Config
from ._enums import Precision
from ._precision import options_for


class Compiled:
    def __init__(self, config: Config) -> None:
        if not (source := config._source()):
            raise BadInputError("the Config names no model; call set_model or set_model_buffer first")
        request, device = config._request(), config._device()
        if request.narrows_io and request.precision is not Precision.Half:
            raise BadInputError(
                f"{source.name}: irrun narrows inputs and outputs only under PrecisionType.Half, and this model runs "
                f"in {request.precision.name}; leave out enable_low_precision_io or keep_io_types=False, and feed f32"
            )
        self.source, self.narrows_io = source, request.narrows_io
        self._version = source.version()
        self._options: dict[str, Any] = {"target": device.partition(":")[0], "cpu": "native", "device": device}
        self._options |= options_for(request, source, device != "cpu")
        self._shapes: dict[str, list[int]] = {}
        self._lock = threading.Lock()
        self.model = self._compile({})

    def _compile(self, shapes: dict[str, list[int]]) -> Model:
        with self.source.for_irc() as files:
            return compile(**files, **self._options, shape=shapes)

    def model_for(self, feeds: Mapping[str, np.ndarray]) -> Model:
        """Paddle lets a feed differ from the declared extents, so those that do are opened, by compiling again."""
        with self._lock:
            opened = {}
            for name, _, declared in self.model.inputs:
                fed = feeds[name].shape if name in feeds else ()
                kept = [int(a) if a == b else -1 for a, b in zip(declared, fed, strict=False)]
                if len(fed) == len(declared) and kept.count(-1) > sum(isinstance(a, str) for a in declared):
                    opened[name] = kept
            if opened and not self.model.has_state:
                if self.source.version() != self._version:
                    raise CompileError(
                        f"{self.source.name}: the extents of {list(opened)} need another compile, but the "
                        "model's files have changed since this predictor was made; make a new predictor"
                    )
                self.model = self._compile(self._shapes | opened)
                self._shapes |= opened
            return self.model
