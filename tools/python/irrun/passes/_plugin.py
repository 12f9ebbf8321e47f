"""What a plugin defines, and serving it to irc."""

from __future__ import annotations

import dataclasses
import os
import re
import select
import signal
import socket
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Union, cast

from numpy.typing import DTypeLike

from .. import __version__
from ._formulas import Extent, as_dim
from ._graph import Kernel, Op, Pattern, Program, offer
from ._link import Kind, Link, Scope, dtype_code

TensorType = tuple[DTypeLike, Sequence[Extent]]
Inference = Callable[[Op], Union[TensorType, list[TensorType]]]
PassFunction = Callable[[Program], object]


_KEPT_NAMES = "pd_op.if", "pd_op.while"  # which match the core's too


def _is_core(name: str) -> bool:
    """Outputs are the core's from before the lowering."""
    return name.startswith("core.") and name != "core.output"


@dataclasses.dataclass(frozen=True)
class Pass:
    """A function of a program, and its place in the pipeline."""

    name: str
    run: PassFunction
    description: str = ""
    other: str = "lower_to_core"
    is_after: bool = False
    takes: tuple[str, ...] = ()  # the ops of its pattern

    def __call__(self, program: Program) -> None:
        # A model may be core text, so a pass that stands just before the lowering may meet a lowered program too.
        is_late = program.is_lowered and (self.is_after or self.other not in ("lower_to_core", "choose_outputs"))
        if self.takes and all(name.startswith("pd_op.") and name not in _KEPT_NAMES for name in self.takes) and is_late:
            raise ValueError(f"{self.name} runs after lower_to_core, where there is no {' or '.join(self.takes)}")
        if self.takes and all(map(_is_core, self.takes)) and not program.is_lowered:
            raise ValueError(f"{self.name} runs before lower_to_core, where there is no {' or '.join(self.takes)}")
        self.run(program)


@dataclasses.dataclass(frozen=True)
class OpDefinition:
    name: str
    operands: str
    attributes: str
    results: str
    infer: Inference
    lower: Pattern


def _as_pass(function: Callable[..., object]) -> Pass:
    if isinstance(function, Pass):
        return function
    if not callable(function):
        raise TypeError(f"a pass is a function of a program, not {function!r}")
    named = getattr(function, "func", function)  # of a partial
    name = re.sub(r"[^\w.]", "", getattr(named, "__name__", type(named).__name__), flags=re.ASCII)
    return Pass(name, function, (named.__doc__ or "").strip().partition("\n")[0])


def before(other: str) -> Callable[[PassFunction], Pass]:
    """Makes a function of a program a pass, which runs before the first run of the pass `other`."""
    return lambda function: dataclasses.replace(_as_pass(function), other=other, is_after=False)


def after(other: str) -> Callable[[PassFunction], Pass]:
    return lambda function: dataclasses.replace(_as_pass(function), other=other, is_after=True)


def pattern(*names: str, once: bool = False) -> Callable[[Pattern], Pass]:
    """Makes a pass that applies a pattern. Unless `before` or `after` places it, it runs where a rule would."""

    def make(function: Pattern) -> Pass:
        made = dataclasses.replace(
            _as_pass(function), run=lambda program: program.apply(function, *names, once=once), takes=names
        )
        return after("fold_constants")(made) if names and all(map(_is_core, names)) else made

    return make


def _like_first_operand(op: Op) -> TensorType:
    return op.operands[0].dtype, op.operands[0].shape


def define_op(
    name: str, operands: str, attributes: str = "", results: str = "out", infer: Inference = _like_first_operand
) -> Callable[[Pattern], OpDefinition]:
    """Makes a function the lowering of a new op. `infer` gives the dtype and shape of its result, or a list of such."""
    return lambda lower: OpDefinition(name, operands, attributes, results, infer, lower)


Definition = Union[PassFunction, OpDefinition, Kernel]


class Plugin:
    """`load` gives the definitions once irc asks for them, so that irc reports what it raises."""

    def __init__(self, load: Callable[[], Iterable[Definition]]) -> None:
        self._load = load
        self._passes: dict[str, Pass] = {}
        self._ops: dict[str, OpDefinition] = {}

    def _register(self, scope: Scope, registry: int) -> None:
        add = scope.handle("g", registry)._call
        latest: dict[str, str] = {}  # of those that follow each pass, so that they run in the order given
        for each in self._load():
            if isinstance(each, Kernel):
                add("add_kernel", each.name, each.operands, each.c, each.cuda)
                continue
            if isinstance(each, OpDefinition):
                self._ops[each.name] = each
                add("add_op", each.name, each.operands, each.attributes, each.results)
                continue
            step = _as_pass(each)
            name = f"{step.name}.{len(self._passes)}" if step.name in self._passes else step.name
            self._passes[name] = step
            other = latest.get(step.other, step.other) if step.is_after else step.other
            add("add_pass", name, step.is_after, other, step.description)
            if step.is_after:
                latest[step.other] = name

    def answer(self, scope: Scope, kind: Kind, name: str, subject: int, address: int) -> bool:
        op = scope.handle("o", address)
        if kind == Kind.REGISTER:
            if name != __version__:
                raise ImportError(f"irc {name} cannot work with the package irrun {__version__}")
            self._register(scope, subject)
        elif kind == Kind.PASS:
            self._passes[name](scope.program)
        elif kind == Kind.LOWER:
            return offer(self._ops[name].lower, scope.handle("r", subject), op)
        else:
            inferred = self._ops[name].infer(op)
            for index, (dtype, shape) in enumerate(inferred if isinstance(inferred, list) else [inferred]):
                op._call("set_result", index, dtype_code(dtype), [as_dim(scope, extent) for extent in shape])
        return True


def _definitions_in(path: str) -> list[Definition]:
    """Runs the file as a module, with its folder first in the path as for a script."""
    sys.argv[:], sys.path[:0] = [path], [os.path.dirname(os.path.abspath(path))]
    module = sys.modules["__irc_plugin__"] = types.ModuleType("__irc_plugin__")
    module.__file__ = path
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    found = [each for each in vars(module).values() if isinstance(each, (Pass, OpDefinition, Kernel))]
    if not found:
        raise ImportError(f"{path} defines nothing by irrun.passes.before, after, pattern or define_op")
    return cast("list[Definition]", list(dict.fromkeys(found)))


def _outlive_briefly(connection: int) -> None:
    """A busy pass would not notice that irc has died."""
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    poll.poll()
    time.sleep(2)  # for an orderly exit
    os._exit(1)


def serve_file(path: str, connection: int) -> None:
    """The main function of the process that irc starts."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it as silently as irc
    os.set_inheritable(connection, False)
    threading.Thread(target=_outlive_briefly, args=[connection], daemon=True).start()
    with socket.socket(fileno=connection) as end:
        os.register_at_fork(after_in_child=end.close)  # or irc would not see this process end
        Link(end, Plugin(lambda: _definitions_in(path)).answer).serve()
