"""The plan: the instructions that `irc --emit plan` prints."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple, cast

from ._link import Handle

if TYPE_CHECKING:
    from ._graph import Op


class Instruction(NamedTuple):
    """An instruction as it was when it was asked for. Slots go by their numbers."""

    kind: str  # "launch", "call", "upload", "wait", "sync" and so on
    op: Op | None
    stream: int | None  # None on the host
    reads: list[int]
    writes: int | None


class Plan(Handle, letter="q"):
    """A sequence of instructions, which are edited by their indices. irc checks the edits when the pass ends."""

    def __len__(self) -> int:
        return cast(int, self._call("plan_length"))

    def __getitem__(self, index: int) -> Instruction:
        at = range(len(self))[index]
        slots = (self._call("instr_reads", at, operand) for operand in itertools.count())
        stream, writes = (
            None if (found := self._call(f"instr_{name}", at)) < 0 else found for name in ("stream", "writes")
        )
        reads = list(itertools.takewhile(lambda slot: slot >= 0, slots))
        return Instruction(self._call("instr_kind", at), self._call("instr_op", at), stream, reads, writes)

    def __delitem__(self, index: int) -> None:
        """Of a record or a wait."""
        self._call("plan_erase", range(len(self))[index])

    def move(self, index: int, to: int) -> None:
        self._call("plan_move", index, to)

    def set_stream(self, index: int, stream: int) -> None:
        self._call("plan_set_stream", index, stream)

    def add_wait(self, earlier: int, later: int) -> None:
        """Adds a record after one instruction and a wait before the other."""
        self._call("plan_add_wait", earlier, later)

    def set_slot(self, index: int, slot: int | None = None) -> None:
        """Gives what the instruction writes another slot of the arena, by default a new one."""
        self._call("plan_set_slot", index, -1 if slot is None else slot)
