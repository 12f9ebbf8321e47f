"""irrun.compile: runs irc, unless the cache has the result."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from . import _cache, _programs
from .errors import CompileError
from .model import Model, Options, _settings

if TYPE_CHECKING:
    from .passes._plugin import Definition

_PROGRAMS, _WEIGHTS = (".json", ".ir"), (".pdiparams", ".npz")
_OLD_WEIGHTS = "__params__", "params"
_OWN_OPTIONS = "optimize", "passes", "cache", "share"


def _check(status: int, printed: bytes) -> None:
    text = printed.decode(errors="replace").rstrip()
    if status:
        raise CompileError(text or f"irc ended with status {status}")
    if text:
        warnings.warn(text, RuntimeWarning, stacklevel=3)


def _irc(*words: str | os.PathLike[str]) -> str:
    done = subprocess.run([_programs.compiler(), *words], capture_output=True, env=_programs.environment(), check=False)
    _check(done.returncode, done.stderr)
    return done.stdout.decode(errors="replace")


def _irc_with_passes(passes: list[Definition], before: list[str], after: list[str | Path]) -> None:
    """This thread runs the passes whenever irc asks. An exception of theirs is raised again, with its traceback."""
    from .passes._link import Link, Refusal
    from .passes._plugin import Plugin

    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as log:
        link = Link(ours, Plugin(lambda: passes).answer)
        words = [_programs.compiler(), *before, f"--plugin=python:{theirs.fileno()}", *after]
        irc = subprocess.Popen(words, stderr=log, pass_fds=[theirs.fileno()], env=_programs.environment())
        try:
            theirs.close()
            link.serve()
            irc.wait()
        finally:
            irc.kill()
            irc.wait()
        if link.error and not isinstance(link.error, Refusal):
            raise link.error
        log.seek(0)
        try:
            _check(irc.returncode, log.read())
        except CompileError as error:
            raise error.with_traceback(link.error.__traceback__ if link.error else None) from None


@functools.cache
def _compiler_identity() -> bytes:
    """The start of an ELF file holds its build ID, which is a digest of the rest. A wheel's irc only calls libirc."""
    starts = b""
    for path in _programs.compiler(), *_programs.LIBRARIES.glob("libirc.so.*"):
        with path.open("rb") as file:
            starts += file.read(4096)
    return starts


@functools.cache
def _machines(*asked: str) -> tuple[str, ...]:
    """irc's options with "native" and "cuda" spelled out. irc looks for GPUs, so that this process can still fork."""
    return tuple(_irc("--print-targets", *asked).split())


@functools.cache
def _shaping_options() -> dict[str, tuple[str, str]]:
    """By keyword, the flag and the form of each of irc's options that shape a model.bin."""
    rows = (line.split() for line in _irc("--list-options").splitlines())
    return {name.replace("-", "_"): (f"--{name}", form) for name, form in rows}


def _values_of(given: Any, form: str) -> list[str]:
    """A list repeats an option that may be repeated, and is otherwise joined by commas. A mapping holds shapes."""
    if isinstance(given, Mapping):
        values = [f"{name}={'x'.join(map(str, extents))}" for name, extents in sorted(given.items())]
    else:
        is_many = isinstance(given, Iterable) and not isinstance(given, (str, bytes))
        values = [os.fsdecode(each) if "file" in form else str(each) for each in (given if is_many else [given])]
    return values if form in ("values", "files") or not values else [",".join(values)]


def _translate(options: Mapping[str, Any]) -> tuple[list[str], list[tuple[str, Path]]]:
    """irc's words for the keywords, in an order of their own: those that name no file, and those that do."""
    flags: list[str] = []
    files: list[tuple[str, Path]] = []
    for keyword, given in sorted(options.items()):
        try:
            flag, form = _shaping_options()["plugin" if keyword == "plugins" else keyword]
        except KeyError:
            known = ", ".join(sorted([*_shaping_options(), *Options.__annotations__, *_OWN_OPTIONS]))
            raise TypeError(f"compile() has no option '{keyword}'; it takes {known}") from None
        if given is None:
            continue
        if form == "switch":
            flags += [flag] if given else []
        elif "file" in form:
            if isinstance(given, Mapping) or hasattr(given, "__array__"):
                raise TypeError(f"compile() takes '{keyword}' as the names of files; numpy.savez writes arrays to one")
            files += [(flag, Path(value)) for value in _values_of(given, form) if value]
        else:
            flags += [f"{flag}={value}" for value in _values_of(given, form)]
    return flags, files


def _download(name: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise CompileError(f"hf:{name} needs huggingface_hub; pip install 'irrun[hf]'") from None
    repository, _, revision = name.partition("@")
    patterns = [f"*{suffix}" for suffix in (*_PROGRAMS, *_WEIGHTS, ".pdmodel", "__model__", *_OLD_WEIGHTS)]
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise CompileError(f"hf:{name}: {error}") from error


@contextlib.contextmanager
def _as_file(onnx: bytes | bytearray | memoryview) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="irrun-") as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(onnx)
        yield path


def _metadata_of(onnx: Path | bytes) -> Any:
    with _as_file(onnx) if isinstance(onnx, bytes) else contextlib.nullcontext(onnx) as path:
        return json.loads(_irc("--emit=metadata", "--", path))


def _external_files_of(source: Path) -> list[Path]:
    """An ONNX file may have any name, and irc refuses to describe one of another format."""
    if source.is_file() and source.suffix not in _PROGRAMS:
        with contextlib.suppress(CompileError):
            return [path for name in _metadata_of(source)["external_files"] if (path := source.parent / name).is_file()]
    return []


def _is_pdmodel(path: Path) -> bool:
    return (path.suffix == ".pdmodel" or path.name in ("__model__", "model")) and path.is_file()


def _files_named_in(program: bytes, folder: Path) -> list[Path]:
    named = [path for path in sorted(folder.iterdir()) if os.fsencode(path.name) in program]
    inner = [
        path for path in named if path.is_dir() and not path.is_symlink() and os.fsencode(f"{path.name}/") in program
    ]
    return named + [file for path in inner for file in _files_named_in(program, path)]


def _weights_of(program: Path) -> list[Path]:
    """Paddle 2 has further names for them, and may give each parameter a file. Its programs start with a line feed."""
    found = [program.with_suffix(suffix) for suffix in _WEIGHTS]
    if program.suffix in _PROGRAMS or any(map(Path.is_file, found)) or not program.is_file():
        return found
    found = [program.with_name(name) for name in _OLD_WEIGHTS]
    if any(map(Path.is_file, found)) or not (contents := program.read_bytes()).startswith(b"\n"):
        return found
    return _files_named_in(contents, program.parent)


def _files_of(source: Path) -> list[Path]:
    """Every file that irc might read for this model."""
    listed = sorted(source.iterdir()) if source.is_dir() else []
    programs = [path for path in listed if path.suffix in _PROGRAMS or _is_pdmodel(path)] if listed else [source]
    return [path for program in programs for path in (program, *_weights_of(program)) if path.is_file()]


def compile(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    optimize: bool = True,
    passes: Definition | Iterable[Definition] = (),
    cache: str | os.PathLike[str] | bool = True,
    share: bool = False,
    **keywords: Any,
) -> Model:
    """Compiles a model, or takes it from the cache.

    source    a folder, a .json, a .pdmodel, IR text, an .onnx or its bytes, or
              "hf:OWNER/NAME[@REVISION]" on Hugging Face
    optimize  False is irc's -O0
    passes    functions of an irrun.passes.Program, or what that module's decorators make
    cache     a folder, or False for none; by default $IRRUN_CACHE, or else ~/.cache/irrun
    share     map the cache's entry, so that processes hold its weights once
    keywords  how it runs, as for `load`; and each of `irc --list-options`, such as precision="f16" or keep_f32=[...]
    """
    if isinstance(source, (bytes, bytearray, memoryview)):
        with _as_file(source) as file:
            return compile(file, optimize=optimize, passes=passes, cache=cache, share=share, **keywords)
    options = cast(Options, {name: keywords.pop(name) for name in Options.__annotations__ if name in keywords})
    _settings(**options)
    if keywords.get("target") is None and options.get("device") == "cpu":
        keywords["target"] = "cpu"
    keywords.setdefault("prepack", share)
    machines, _ = _translate({name: keywords.pop(name) for name in ("target", "cpu") if name in keywords})
    shaping, named = _translate(keywords)
    spelled = _machines(*machines, *(word for word in shaping if word.startswith("--precision")))
    # Where no level is given, irc chooses, and takes plugins into account.
    chosen = spelled if any(word.startswith("--cpu") for word in machines) else spelled[: spelled.index("--cpu")]
    flags = [*shaping, *([] if optimize else ["-O0"])]
    path = _download(source[3:]) if isinstance(source, str) and source.startswith("hf:") else Path(source)
    functions = list(passes) if isinstance(passes, Iterable) else [passes]

    def key() -> str:
        files = [(file.name, file) for file in (*_files_of(path), *_external_files_of(path))] + named
        digests = ((role, _cache.digest_of(file)) for role, file in files)
        levels = [spelled, chosen] if keywords.get("plugins") or keywords.get("plugin") else spelled
        return _cache.key_of([_compiler_identity(), levels, flags, *digests])

    def write(output: Path) -> None:
        words = [*chosen, *flags, *(f"{flag}={file}" for flag, file in named)]
        if functions:
            _irc_with_passes(functions, words, ["-o", output, "--", path])
        else:
            _irc(*words, "-o", output, "--", path)

    # No key can cover all that Python may read.
    runs_python = functions or any(flag == "--plugin" and file.suffix == ".py" for flag, file in named)
    # irc says what is wrong with a path that is missing, and a pipe can be read only once.
    has_files = (path.is_dir() or path.is_file()) and all(file.is_file() for _, file in named)
    if cache is False or runs_python or not has_files:
        return Model(_cache.uncached(write), options)
    folder = _cache.default_folder() if cache is True else Path(cache)
    return Model(_cache.cached(folder, key, write, share), options)
