"""The package is the one in the build folder, here and in the interpreters that the tests start."""

import sys

import pytest
from harness import BUILD

sys.path.insert(0, str(BUILD / "tools/python"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "tools/python"))
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """The calls of irc that wrote a model."""
    from irrun import compiler  # once the path leads to it

    calls, irc = [], compiler._irc
    monkeypatch.setattr(compiler, "_irc", lambda *words: ("-o" in words and calls.append(words), irc(*words))[1])
    return calls


@pytest.fixture
def source(work):
    """Writes IR text, and gives its path."""
    return lambda text, weights=None: work / work.write_program(text, weights)
