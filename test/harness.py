"""Drives the built irc and irrun as a user does. IRC_BUILD names the build folder; by default it is build/."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("IRC_BUILD", ROOT / "build")).resolve()
IRC, IRRUN = BUILD / "tools/irc", BUILD / "tools/irrun"
STAND_IN = BUILD / "test/simgpu"


def call(*command, cwd=None, env=None, **options):
    """Runs a program to its end. `env` is added to the environment. Death by a signal fails the test."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        **options,
    )
    assert done.returncode >= 0, f"{command[0]} died of signal {-done.returncode}:\n{done.stderr}"
    assert not re.search(r"\wSanitizer: |: runtime error: ", done.stderr), done.stderr
    return done


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done


def failed(done, status=1):
    """Gives the message of a program that must have failed."""
    assert done.returncode == status, f"exit status {done.returncode}, not {status}:\n{done.stderr}"
    assert "error: " in done.stderr, done.stderr
    return done.stderr


def load_arrays(path):
    with np.load(path) as archive:
        return {name: archive[name] for name in archive.files}


@dataclass
class Model:
    path: Path

    def launch(self, feeds, *flags, env=None):
        """Runs irrun on named arrays; the outputs go to out.npz beside the model."""
        folder = self.path.parent
        np.savez(folder / "feeds.npz", **feeds)
        (folder / "out.npz").unlink(missing_ok=True)
        return call(IRRUN, self.path.name, "--feed", "feeds.npz", "-o", "out.npz", *flags, cwd=folder, env=env)

    def run(self, feeds, *flags, env=None):
        """Gives the outputs by name, in the program's order."""
        succeeded(self.launch(feeds, *flags, env=env))
        return load_arrays(self.path.parent / "out.npz")

    def run_error(self, feeds, *flags, env=None):
        """Gives the message of a run that must fail and leave no output."""
        message = failed(self.launch(feeds, *flags, env=env))
        assert not (self.path.parent / "out.npz").exists()
        return message


@dataclass
class Workspace:
    """A folder in which the programs run, so that messages name files by short paths."""

    folder: Path
    programs: Path = IRC.parent  # where irc is

    def __truediv__(self, name):
        return self.folder / name

    def irc(self, *words, **options):
        return call(self.programs / "irc", *words, cwd=self.folder, **options)

    def irrun(self, *words, **options):
        return call(IRRUN, *words, cwd=self.folder, **options)

    def write_program(self, text, weights=None):
        """Writes model.ir, with the outer braces added if they are missing, and its weights as model.npz."""
        (self / "model.ir").write_text(text if text.lstrip().startswith("{") else f"{{\n{text}\n}}\n", encoding="utf-8")
        (self / "model.npz").unlink(missing_ok=True)
        if weights:
            np.savez(self / "model.npz", **weights)
        return "model.ir"

    def _translate(self, text, weights, *flags):
        target = [] if "--target" in flags else ["--target", "cpu"]
        level = [] if "--cpu" in flags else ["--cpu", "native"]  # a second one would double the time, and never run
        return self.irc(self.write_program(text, weights), *target, *level, *flags)

    def compile(self, text, *flags, weights=None, name="model.bin"):
        """Compiles IR text, for the CPU unless `flags` has a --target."""
        succeeded(self._translate(text, weights, "-o", name, *flags))
        return Model(self / name)

    def compile_error(self, text, *flags, weights=None):
        """Gives the message of a compilation that must fail and leave no output."""
        message = failed(self._translate(text, weights, "-o", "refused.bin", *flags))
        assert not (self / "refused.bin").exists()
        return message

    def emit(self, text, stage, *flags, weights=None):
        return succeeded(self._translate(text, weights, "--emit", stage, *flags)).stdout
