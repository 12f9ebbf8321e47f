"""Finds the models of a folder, and loads one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .. import Error, Model, Options, compile, load
from .batching import why_not_batchable
from .settings import FILE_NAME, ModelSettings

_SUFFIXES = ".bin", ".onnx", ".pdmodel", ".ir"
_FILE_OPTIONS = "params", "calibrate", "plugin", "plugins"


class Source(NamedTuple):
    """All that a model is made from. When it differs, the model is loaded again."""

    paths: list[Path]  # more than one is an error
    settings: ModelSettings
    stamps: list[tuple[Path, int, int, int]]


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.isprintable()


def _files_in_options(folder: Path, options: dict[str, Any]) -> dict[str, list[Path]]:
    """They are named from the folder."""
    given = {key: options[key] for key in _FILE_OPTIONS if key in options}
    return {
        key: [folder / str(name) for name in (names if isinstance(names, list) else [names])]
        for key, names in given.items()
    }


def _stamps_of(paths: Iterable[Path]) -> list[tuple[Path, int, int, int]]:
    """By the time of the last change, which unlike the time of modification a copy cannot preserve."""
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError):
            for file in filter(_is_visible, sorted(path.rglob("*")) if path.is_dir() else [path]):
                if file.is_file():
                    status = file.stat()
                    stamps.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


def scan(folder: Path, settings: dict[str, ModelSettings], defaults: ModelSettings) -> dict[str, Source]:
    entries = sorted(filter(_is_visible, folder.iterdir()))
    found: dict[str, list[Path]] = {}
    for path in entries:
        if path.is_dir() or path.suffix in _SUFFIXES:
            found.setdefault(path.name if path.is_dir() else path.stem, []).append(path)
    sources = {}
    for name, paths in found.items():
        own = settings.get(name, defaults)
        beside = [path for path in entries if path.name.startswith(f"{name}.") and path.suffix not in _SUFFIXES]
        named = [path for files in _files_in_options(folder, own.compile).values() for path in files]
        sources[name] = Source(paths, own, _stamps_of([*paths, *filter(Path.is_file, beside), *named]))
    return sources


def load_model(source: Source) -> Model:
    (path, *others), settings = source.paths, source.settings
    if others:
        raise Error(f"{path} and {others[0]} would have the same name; remove one")
    options = Options(
        device=settings.device,
        threads=settings.threads or None,
        timeout=settings.timeout,
        memory_limit=settings.memory_limit,
    )
    if path.suffix == ".bin" and not path.is_dir():
        if settings.compile:
            raise Error(f"{path.with_name(FILE_NAME)}: compile: {path.name} is compiled already")
        model = load(path, **options)
    else:
        keywords = {"cpu": "native"} | settings.compile | _files_in_options(path.parent, settings.compile)
        try:
            model = compile(path, **options, **keywords)
        except TypeError as error:
            raise Error(f"{path.with_name(FILE_NAME)}: compile: {error}") from None
    if model.has_state:
        raise Error("it keeps state, which all callers would share; make the state an input and an output")
    if settings.max_batch > 1 and (reason := why_not_batchable(model)):
        raise Error(f"max_batch is {settings.max_batch}, but its requests cannot be joined: {reason}")
    return model
