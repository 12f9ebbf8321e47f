"""Calls the functions of irc_pass.h in the process of irc. passes/api/python.c is the other end."""

from __future__ import annotations

import enum
import operator
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._tensors import DTYPES
from ..errors import CompileError, Error
from ._signatures import SIGNATURES

_WORDS, _MAX_RANK = 16, 10
_REQUEST = struct.Struct(f"4q{_WORDS}q2dq{_WORDS}s")
_FUNCTION_AT, _WORDS_AT, _OUT_AT = 16, 32, _REQUEST.size - _WORDS - 8
_MESSAGE = struct.Struct("5q")
_GIVES = {"f": -2, "s": -3}  # and -1 for a word


class Kind(enum.IntEnum):
    RESULT, REFUSAL, REGISTER, PASS, INFER, LOWER, PATTERN = range(7)


class StaleHandleError(Error):
    """An op, a value or the like is used after its pass has ended, or from another thread."""


class Refusal(CompileError):
    """irc has reported an error in a call, or has gone."""


def dtype_code(dtype: DTypeLike) -> int:
    name = dtype if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name
    for code, known in DTYPES.items():
        if known.name == name.replace("bfloat16", "uint16"):
            return code
    raise TypeError(f"irc has no dtype {name}")


class Handle:
    """Something of irc's, by its address. It is good until the end of the pass that got it."""

    _classes: ClassVar[dict[str, type[Handle]]] = {}

    def __init_subclass__(cls, letter: str) -> None:
        Handle._classes[letter] = cls

    def __init__(self, scope: Scope, address: int) -> None:
        self._scope, self._address = scope, address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self._scope, self._address) == (other._scope, other._address)

    def __hash__(self) -> int:
        return hash(self._address)

    def _call(self, function: str, *arguments: object) -> Any:
        return self._scope.call(function, self, *arguments)


class Registry(Handle, letter="g"):
    pass


class _Pointer(NamedTuple):
    """An offset into a request, which irc turns into an address."""

    offset: int


class _Request:
    def __init__(self) -> None:
        self.image = bytearray(_REQUEST.size)
        self.pointers: list[int] = []

    def put(self, data: bytes | memoryview) -> _Pointer:
        start = len(self.image)
        self.image += data
        self.image += bytes(8 - len(self.image) % 8)  # which also ends a text
        return _Pointer(start)

    def text(self, text: str) -> _Pointer:
        if not isinstance(text, str) or "\0" in text:
            raise TypeError(f"expected a string without NUL, not {text!r}")
        return self.put(text.encode(errors="surrogateescape"))

    def _place(self, words: Sequence[int | _Pointer], start: int) -> list[int]:
        self.pointers += [start + 8 * i for i, word in enumerate(words) if isinstance(word, _Pointer)]
        return [word.offset if isinstance(word, _Pointer) else word for word in words]

    def array(self, words: Sequence[int | _Pointer]) -> _Pointer:
        return self.put(struct.pack(f"{len(words)}q", *self._place(words, len(self.image))))

    def finish(
        self, function: str | None, words: list[int | _Pointer], gives: int = -1, real: float = 0, letters: str = ""
    ) -> bytearray:
        (name,) = self._place([self.text(function) if function else 0], _FUNCTION_AT)
        placed = self._place(words, _WORDS_AT) + [0] * (_WORDS - len(words))
        self.image += struct.pack(f"{len(self.pointers)}q", *self.pointers)
        head = len(self.image), len(self.pointers), name, gives
        _REQUEST.pack_into(self.image, 0, *head, *placed, real, 0, 0, letters.encode())
        return self.image


def _integer(number: Any, bits: int) -> int:
    if not -(1 << bits - 1) <= operator.index(number) < 1 << bits - 1:
        raise OverflowError(f"{number} does not fit in {bits} bits")
    return operator.index(number)


class Scope:
    """One call from irc, with the calls back that it leads to."""

    def __init__(self, link: Link, module: int) -> None:
        self.link, self.module = link, module
        self.thread: int | None = threading.get_ident()
        self.latest_lists: dict[str, dict[str, Any]] = {}  # of inputs, outputs and parameters, to spare calls
        self.out = b""  # what the latest function wrote

    def handle(self, letter: str, address: int) -> Any:
        return Handle._classes[letter](self, address) if address else None

    @property
    def program(self) -> Any:
        return self.handle("m", self.module)

    @cached_property
    def rewriter(self) -> Any:
        return self.call("rewriter_at_end", self.program)

    @cached_property
    def any_op(self) -> Any:
        return self.call("next_op", self.program, None, None)

    def _address(self, letter: str, given: Any) -> int:
        if given is not None and not isinstance(given, Handle._classes.get(letter, Handle)):
            raise TypeError(f"expected {Handle._classes[letter].__name__}, not {given!r}")
        if given is not None and given._scope is not self:
            raise StaleHandleError(f"this {type(given).__name__} is from another pass, or an earlier run of this one")
        return 0 if given is None else int(given._address)

    def _words(self, request: _Request, letter: str, given: Any) -> list[int | _Pointer]:
        if letter in "il":
            return [_integer(given, 32 if letter == "i" else 64)]
        if letter in "sn":
            return [0 if letter == "n" and given is None else request.text(given)]
        if letter == "F":
            return [request.text("%s"), request.text(given)]
        if letter == "t":
            extents = (*given.shape, *[0] * _MAX_RANK)[:_MAX_RANK]
            dense = np.ascontiguousarray(given, given.dtype.newbyteorder("="))
            data = request.put(dense.reshape(-1).view(np.uint8).data)
            return [request.array([dtype_code(given.dtype) | given.ndim << 32, *extents, data, 0])]
        if letter in "VDELK":
            items = [word for item in given for word in self._words(request, letter.lower(), item)]
            return [len(given), request.array(items)]
        if letter == "R":
            return [len(given), request.put(struct.pack(f"{len(given)}d", *given))]
        if letter == "k":
            return [word for part in zip("seD", given) for word in self._words(request, *part)]
        return [self._address(letter, given)]

    def call(
        self, function: str, *arguments: object, size: int = 0, callback: Callable[..., bool] | None = None
    ) -> Any:
        """`size` is that of the bytes to fetch, and `callback` takes a rewriter and an op."""
        if self.thread != threading.get_ident():
            raise StaleHandleError("a program can be used only during the pass that got it, and by that thread")
        takes, gives = SIGNATURES[function].split()
        request, given, letters, real = _Request(), iter(arguments), "", 0.0
        words: list[int | _Pointer] = []
        for letter in takes:
            if letter == "f":
                real = float(next(given))  # type: ignore[arg-type]
            elif letter in "*CPIWN":
                words.append(_Pointer(_OUT_AT) if letter == "*" else 0)
            else:
                words += self._words(request, letter, next(given))
            letters = letters.ljust(len(words), letter)
        image = request.finish(f"irc_{function}", words, size or _GIVES.get(gives, -1), real, letters)
        word, out, payload = self.link.exchange(image, callback)
        self.out = struct.pack("q", out)
        if gives in "sz":
            return None if not word else payload if gives == "z" else payload.decode(errors="surrogateescape")
        if gives in "bilf":  # the rest of a narrow result's word is undefined
            return struct.unpack_from({"b": "?", "l": "q", "f": "d"}.get(gives, gives), struct.pack("q", word))[0]
        return None if gives == "-" else self.handle(gives, word)


def _describe(error: BaseException, with_traceback: bool) -> str:
    """Without the frames of this package, which are of no use to the author of a pass."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if Path(frame.filename).parent != Path(__file__).parent]
    if not with_traceback:
        return "".join(shown.format_exception_only()).rstrip()
    if isinstance(error, Refusal):
        return "this is the call\n" + "".join(shown.stack.format()).rstrip()
    return "Python raises an exception\n" + "".join(shown.format()).rstrip()


class Link:
    """`answer` takes the scope, the kind and name of what irc calls, and the addresses of a rewriter and an op."""

    def __init__(self, connection: socket.socket, answer: Callable[[Scope, Kind, str, int, int], bool]) -> None:
        self._socket, self._answer = connection, answer
        self._scope: Scope | None = None
        self.error: Exception | None = None  # the latest that a callback has raised

    def _transfer(self, request: bytearray | None) -> tuple[Kind, list[int], bytearray]:
        """Sends the request, if any, and waits for the next message."""
        try:
            self._socket.sendall(request or b"", socket.MSG_NOSIGNAL)
            kind, size, *words = _MESSAGE.unpack(self._receive(_MESSAGE.size))
            return Kind(kind), words, self._receive(size)
        except BaseException as error:  # a signal's handler too, after which the two ends would be out of step
            self._socket.shutdown(socket.SHUT_RDWR)
            if isinstance(error, ConnectionError):
                raise Refusal("irc has ended") from None
            raise

    def _receive(self, size: int) -> bytearray:
        received = bytearray(size)
        rest = memoryview(received)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise ConnectionError
            rest = rest[count:]
        return received

    def _run(self, function: Callable[..., bool], *arguments: object, is_outermost: bool) -> bytearray:
        """Gives the request that ends the callback."""
        request = _Request()
        try:
            return request.finish(None, [int(function(*arguments))])
        except Exception as error:
            self.error = error
            return request.finish(None, [0, request.text(_describe(error, is_outermost).replace("\0", ""))])

    def exchange(self, request: bytearray, callback: Callable[..., bool] | None) -> tuple[int, int, bytearray]:
        scope, earlier = self._scope, self.error
        assert scope
        while True:
            kind, words, payload = self._transfer(request)
            if kind == Kind.RESULT:
                return words[0], words[1], payload
            if kind == Kind.REFUSAL:
                raise self.error if self.error and self.error is not earlier else Refusal("irc refuses this call")
            if kind == Kind.PATTERN and callback:
                arguments = scope.handle("r", words[1]), scope.handle("o", words[2])
                request = self._run(callback, *arguments, is_outermost=False)
            else:
                request = self._run(self._answer, scope, kind, payload.decode(), *words[1:], is_outermost=False)

    def serve(self) -> None:
        """Answers irc until it ends."""
        request = None
        while True:
            try:
                kind, words, payload = self._transfer(request)
            except Refusal:
                return
            scope = self._scope = Scope(self, words[0])
            try:
                request = self._run(self._answer, scope, kind, payload.decode(), *words[1:], is_outermost=True)
            finally:
                scope.thread = None
