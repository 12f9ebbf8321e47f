"""A folder of compiled models, each named by a digest of all that went into it.

An entry appears by a rename and is never written again, so reading one takes no lock and no right to write.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import _native
from .errors import BadFileError


def default_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("IRRUN_CACHE") or Path(base, "irrun"))


def digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def key_of(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:40]


def _open(path: Path, share: bool) -> _native.Model | None:
    """An entry that is damaged counts as missing."""
    with contextlib.suppress(BadFileError):
        return _native.Model(os.fsencode(path), True, share)
    return None


@contextlib.contextmanager
def _turn_to_write(entry: Path) -> Iterator[None]:
    """Spares processes that start together from all compiling. Nothing else rests on it, so it may fail."""
    lock = entry.with_suffix(".lock")
    with lock.open("a") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink(missing_ok=True)
                fcntl.flock(file, fcntl.LOCK_UN)  # a fork may have copied the descriptor


def uncached(write: Callable[[Path], None]) -> _native.Model:
    with tempfile.TemporaryDirectory(prefix="irrun-") as folder:
        path = Path(folder, "model.bin")
        write(path)
        return _native.Model(os.fsencode(path), True)


def cached(folder: Path, key: Callable[[], str], write: Callable[[Path], None], share: bool) -> _native.Model:
    """The entry for the key. `write` makes it if it is missing."""
    entry = folder / f"{key()}.bin"
    if model := _open(entry, share):
        return model
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_turn_to_write(entry))
            if model := _open(entry, share):
                return model
            fresh = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=folder)), entry.name)
        except OSError as error:
            message = f"the cache {folder} lacks this model and cannot be written ({error.strerror}); compiling it anew"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            return uncached(write)
        write(fresh)
        model = _native.Model(os.fsencode(fresh), True, share)
        if key() == entry.stem:  # or else the sources changed meanwhile, and irc may have read either version
            fresh.replace(entry)
        return model
