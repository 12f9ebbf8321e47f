"""Config.enable_profile: irrun's profile of a predictor's last run."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .. import _programs
from ..model import Model


class Profile:
    def __init__(self) -> None:
        self._last: tuple[Model, list[np.ndarray]] | None = None

    def record(self, model: Model, feeds: Mapping[str, np.ndarray]) -> None:
        self._last = model, [feeds[info.name].copy() for info in model.inputs]

    def report(self) -> None:
        """The command repeats that run, so the script's own runs are not slowed by timing them."""
        if not self._last:
            return
        model, feeds = self._last
        with tempfile.TemporaryDirectory(prefix="irrun-") as folder:
            Path(folder, "model.bin").write_bytes(bytes(model))
            words = [f"--device={model._options['device']}", f"--threads={model._options['threads']}"]
            for index, array in enumerate(feeds):
                np.save(Path(folder, f"{index}.npy"), array)
                words.append(f"--feed={index}.npy")
            command = [str(_programs.FOLDER.absolute() / "irrun"), "model.bin", "--profile", *words]
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
        print(f"Profile of the last run of {model}\n{done.stdout}", end="")
        print(done.stderr, end="", file=sys.stderr)
