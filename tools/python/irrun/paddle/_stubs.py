"""What stands for a call that is ignored or refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from ..errors import Error


def ignored(*_: object, **__: object) -> None:
    """This tunes Paddle's own engine, and changes no answer."""


def refused(name: str, advice: str, error: type[Error] = Error) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise error(f"{name}: {advice}")

    return refuse
