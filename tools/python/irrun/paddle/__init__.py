"""As much of `paddle` as scripts use to run an exported model, so that they run on irrun with no paddlepaddle.

import irrun.paddle
irrun.paddle.install()
from paddleocr import PaddleOCR

`python -m irrun.paddle PROGRAM ...` does the same for a program that is left as it is.
"""

from __future__ import annotations

import sys
from types import ModuleType

from ..errors import Error
from . import inference, search_path
from ._modules import StandIn, become_paddle

__all__ = ["inference", "install"]


def install() -> None:
    """Makes `import paddle` find this stand-in, even if paddlepaddle is installed. Call it before that import."""
    if isinstance(sys.modules.get("paddle"), StandIn):
        return
    if "paddle" in sys.modules:
        raise Error("the real paddle has been imported already; call irrun.paddle.install() before that")
    become_paddle(ModuleType("paddle"))
    sys.path.append(search_path.FOLDER)  # for importlib.metadata
