"""Where a predictor's model comes from: files, or bytes in memory."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..compiler import _PROGRAMS, _files_of, _is_pdmodel
from ..errors import BadFileError

StrPath = str | os.PathLike[str]


def files_with_prefix(prefix: StrPath) -> tuple[str, str]:
    """The program and the weights."""
    stem = os.fspath(prefix)
    for suffix in ".json", ".pdmodel":
        if os.path.isfile(stem + suffix):
            return stem + suffix, f"{stem}.pdiparams"
    raise BadFileError(f"{stem}: there is no .json and no .pdmodel with this prefix")


class Files:
    """A program or its folder, and perhaps its weights."""

    def __init__(self, program: StrPath, params: StrPath = "") -> None:
        self._path, self._params = Path(program).absolute(), Path(params).absolute() if params else None
        self.name = str(self._path)
        # Scripts name the weights even of a model that has none, and so no such file.
        if self._params and self._params == self._path.with_suffix(".pdiparams") and not self._params.exists():
            self._params = None

    @contextlib.contextmanager
    def for_irc(self) -> Iterator[dict[str, Any]]:
        """Keywords of irrun.compile."""
        yield {"source": self._path, "params": self._params}

    def version(self) -> object:
        files = filter(None, [*_files_of(self._path), self._params])
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, filter(os.path.exists, files))]

    def _programs(self) -> list[Path]:
        files = _files_of(self._path)
        return [file for file in files if file == self._path or file.suffix in _PROGRAMS or _is_pdmodel(file)]

    def mentions(self, pattern: bytes) -> bool:
        """Every format of program holds the names of its ops as text."""
        return any(re.search(pattern, program.read_bytes()) for program in self._programs())

    def beside(self, suffix: str) -> Path | None:
        """The file that has the program's stem and this suffix, if there is one."""
        return next(filter(Path.is_file, (program.with_suffix(suffix) for program in self._programs())), None)


class Buffers:
    """Scripts hold a model in memory to keep it off the disk, so it stays out of the cache."""

    name = "the model in memory"

    def __init__(self, program: bytes, params: bytes) -> None:
        self._program, self._params = program, params

    @contextlib.contextmanager
    def for_irc(self) -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryDirectory(prefix="irrun-") as folder:
            program, params = Path(folder, "prog_buffer"), Path(folder, "params_buffer")
            program.write_bytes(self._program)
            params.write_bytes(self._params)
            yield {"source": program, "params": params if self._params else None, "cache": False}

    def version(self) -> object:
        return None

    def mentions(self, pattern: bytes) -> bool:
        return bool(re.search(pattern, self._program))

    def beside(self, suffix: str) -> Path | None:
        return None


Source = Files | Buffers
