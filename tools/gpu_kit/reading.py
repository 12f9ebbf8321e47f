"""Says in words what a PaddleOCR model has answered."""

from __future__ import annotations

from pathlib import Path

import numpy as np

TEXT_THRESHOLD, LEAST_SIDE = 0.3, 3


def text_of(chances: np.ndarray, keys: Path) -> str:
    """A run of one class counts once, and class 0 is no character."""
    alphabet, best = ["", *keys.read_text(encoding="utf-8").splitlines(), " "], chances.argmax(-1)
    return "".join(alphabet[i] for i in best[np.diff(best, prepend=0) != 0]).strip()


def boxes_of(chances: np.ndarray) -> list[tuple[int, ...]]:
    """The left, top, right and bottom of each connected region."""
    pixels, boxes = {(int(x), int(y)) for y, x in np.argwhere(chances > TEXT_THRESHOLD)}, []
    while pixels:
        region = [pixels.pop()]
        for x, y in region:
            near = pixels.intersection((x + i, y + j) for i in (-1, 0, 1) for j in (-1, 0, 1))
            pixels -= near
            region += near
        low, high = np.min(region, 0), np.max(region, 0) + 1
        if min(high - low) >= LEAST_SIDE:
            boxes.append((*low.tolist(), *high.tolist()))
    return sorted(boxes, key=lambda box: (box[1], box[0]))


def reading_of(output: np.ndarray, folder: Path) -> str:
    """Of the first picture; empty for a model of another kind."""
    settings = folder / "inference.yml"
    if (folder / "keys.txt").is_file() and output.ndim == 3:
        return f'reads "{text_of(output[0], folder / "keys.txt")}"'
    if settings.is_file() and b"DBPostProcess" in settings.read_bytes() and output.ndim == 4:
        boxes = boxes_of(output[0, 0])
        return f"finds {len(boxes)} boxes: " + " ".join(",".join(map(str, box)) for box in boxes[:8])
    return ""
