"""A program, its ops and values, and the builder that adds to it. Each object is a handle, and holds no copy."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, NoReturn, Union, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._tensors import DTYPES
from ._formulas import Dim, Expr, Extent, Term, as_dim, as_expr, as_extent
from ._link import Handle, Scope, dtype_code
from ._plan import Plan

Operand = Union["Value", Sequence["Value"], ArrayLike, None]
Results = Union["Value", Sequence["Value"]]
Pattern = Callable[["Builder", "Op"], Union[Results, bool, None]]


def _as_list(results: Results) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)


def _chain(following: Callable[[Op | None], Op | None]) -> list[Op]:
    ops: list[Op] = []
    while op := following(ops[-1] if ops else None):
        ops.append(op)
    return ops


def _spell(value: object) -> str:
    """An attribute as IR text."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (np.dtype, type)):
        return DTYPES[dtype_code(value)].name.replace("uint16", "bfloat16")
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, (int, float)):
        return repr(value).lower()
    hint = "; give open extents as an operand, as in b.reshape(x, [x.shape[0], -1])" * isinstance(value, Dim)
    raise TypeError(f"{value!r} cannot be an attribute{hint}")


def _spell_all(attrs: Mapping[str, object]) -> str:
    return ",".join(f"{name}:{_spell(value)}" for name, value in attrs.items())


class Value(Handle, letter="v"):
    """A result of an op, or an argument of a loop. Indexing it gives the expression that loads an element."""

    __iter__ = None
    __array_ufunc__ = None

    @property
    def name(self) -> str:
        return cast(str, self._call("value_name"))

    @property
    def op(self) -> Op | None:
        """The op that defines it; None for a loop's argument."""
        return cast("Op | None", self._call("defining_op"))

    @property
    def users(self) -> list[Op]:
        return list(dict.fromkeys(self._call("user", i) for i in range(self._call("user_count"))))

    @property
    def dtype(self) -> np.dtype[Any]:
        if not (code := self._call("dtype_of")):
            raise TypeError(f"{self!r} is no tensor")
        return DTYPES[code]

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(as_extent(self._call("extent", axis)) for axis in range(self._call("rank")))

    @property
    def is_constant(self) -> bool:
        return self._call("known_data") is not None

    @property
    def data(self) -> NDArray[Any]:
        """A read-only copy of a constant's elements. Assigning to it gives a weight new ones.

        They bring their dtype, but for NumPy's defaults: f64 goes into any float, and i64 into any type that holds it.
        """
        if not self.is_constant:
            raise ValueError(f"the elements of {self!r} are not known while compiling")
        shape, dtype = cast("tuple[int, ...]", self.shape), self.dtype
        size = int(np.prod(shape)) * dtype.itemsize
        array = np.frombuffer(self._scope.call("known_data", self, size=size), dtype).reshape(shape)
        array.flags.writeable = False
        return array

    @data.setter
    def data(self, array: ArrayLike) -> None:
        elements, own = np.asarray(array), self.dtype
        if (elements.dtype == np.float64 and own.kind == "f") or (
            elements.dtype == np.int64 and own != np.uint16 and (elements.astype(own) == elements).all()
        ):
            elements = elements.astype(own)
        self._rewriter()._call("set_data", self, elements)

    def _rewriter(self) -> Builder:
        return op.before() if (op := self.op) else cast(Builder, self._scope.rewriter)

    def replace_uses(self, replacement: Value, users: Iterable[Op] | None = None) -> None:
        """Everywhere, by a value of the same type; or in `users`, by one of any type."""
        if users is None:
            self._rewriter()._call("replace_uses", self, replacement)
        for user in users or ():
            for index, operand in reversed(list(enumerate(user.operands))):
                if operand == self:
                    user.operands[index] = replacement

    def __getitem__(self, position: Term | tuple[Term, ...]) -> Expr:
        indices = position if isinstance(position, tuple) else (position,)
        return cast(Expr, self._call("expr_gather", [as_expr(self._scope, index) for index in indices]))

    def __repr__(self) -> str:
        return f"<%{self.name}: {self._call('type_text')}>" if self._scope.thread else "<stale Value>"


class Operands(Sequence[Value]):
    """Those of an op, which may be assigned to. One that is absent is None."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def __len__(self) -> int:
        return cast(int, self._op._call("operand_count"))

    @overload
    def __getitem__(self, index: int) -> Value: ...
    @overload
    def __getitem__(self, index: slice) -> list[Value]: ...
    def __getitem__(self, index: int | slice) -> Value | list[Value]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        return cast(Value, self._op._call("operand", chosen))

    def __setitem__(self, index: int, operand: Operand) -> None:
        b = self._op.before()
        b._call("set_operand", self._op, range(len(self))[index], b._operand(operand, [self[index]]))

    def __repr__(self) -> str:
        return repr(list(self))


class _Items(list[Any]):
    """The items of an attribute. It is a copy, so an edit would be lost."""

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise TypeError("an attribute's list cannot be changed in place; assign a new one to op.attrs[name]")

    __setitem__ = __delitem__ = append = extend = insert = pop = remove = clear = reverse = sort = _refuse


class Attrs(Mapping[str, Any]):
    """Those of an op, which may be assigned to."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def __iter__(self) -> Iterator[str]:
        index = 0
        while name := self._op._call("attr_name", index):
            yield name
            index += 1

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _read(self, name: str, *item: int) -> Any:
        suffix = "_item" if item else ""
        kind = self._op._call(f"attr_kind{suffix}", name, *item)
        if not kind:
            raise KeyError(name)
        if kind == "list":
            return _Items(self._read(name, i) for i in range(self._op._call("attr_count", name)))
        if kind == "data":
            return self._op.result.data
        found = self._op._call(f"attr_{'int' if kind == 'bool' else kind}{suffix}", name, *item)
        return bool(found) if kind == "bool" else as_extent(found) if kind == "dim" else found

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __setitem__(self, name: str, value: object) -> None:
        if isinstance(value, Expr):
            self._op.before()._call("op_set_expr", self._op, name, value)
        else:
            self._op.before()._call("set_attrs", self._op, _spell_all({name: value}))

    def __repr__(self) -> str:
        return repr(dict(self))


class Block(NamedTuple):
    """A block as it was when it was asked for. Its `ops` leave out its `end`, the yield."""

    args: list[Value]
    ops: list[Op]
    end: Op


class Op(Handle, letter="o"):
    @property
    def name(self) -> str:
        """As "pd_op.relu"."""
        return cast(str, self._call("op_name"))

    @property
    def sources(self) -> list[str]:
        """The ops of the model that it came from, as "conv2d:12"."""
        return cast(str, self._call("op_sources")).split()

    @property
    def is_erased(self) -> bool:
        return cast(bool, self._call("is_erased"))

    @property
    def operands(self) -> Operands:
        return Operands(self)

    @property
    def attrs(self) -> Attrs:
        return Attrs(self)

    @property
    def results(self) -> list[Value]:
        return [self._call("result", i) for i in range(self._call("result_count"))]

    @property
    def result(self) -> Value:
        """The first."""
        return self.results[0]

    @property
    def parent(self) -> Op | None:
        """The branch or loop that holds it."""
        return cast("Op | None", self._call("parent_op"))

    @property
    def blocks(self) -> list[Block]:
        def block(index: int) -> Block:
            args = (self._call("loop_argument", i) for i in range(len(self.results)))
            ops = _chain(functools.partial(self._call, "next_in_block", index))
            return Block([arg for arg in args if arg], ops, self._call("yield_of", index))

        return [block(index) for index in range(self._call("block_count"))]

    def before(self) -> Builder:
        return cast(Builder, self._scope.call("rewriter_at", self._scope.program, 0, self))

    def after(self) -> Builder:
        return cast(Builder, self._scope.call("rewriter_at", self._scope.program, 1, self))

    def replace(self, replacements: Results) -> None:
        """Replaces its first results, and erases it unless another is used."""
        results, given = self.results, _as_list(replacements)
        if len(given) > len(results):
            raise ValueError(f"{self.name} has {len(results)} results, but is replaced by {len(given)}")
        for result, replacement in zip(results, given):
            result.replace_uses(replacement)
        if not any(result.users for result in results):
            self.erase()

    def erase(self) -> None:
        self.before()._call("erase_op", self)

    def choose_kernel(self, name: str) -> None:
        """For a core.matmul, core.conv or core.rnn, on the devices that the kernel is for."""
        self.before()._call("choose_kernel", self, name)

    def require_equal(self, a: Extent, b: Extent, message: str) -> None:
        """In an inference: an error or a check at run time. {0} and {1} in the message stand for a and b."""
        self._call("require_equal", as_dim(self._scope, a), as_dim(self._scope, b), message)

    def require_at_most(self, a: Extent, b: Extent, message: str) -> None:
        self._call("require_at_most", as_dim(self._scope, a), as_dim(self._scope, b), message)

    def error(self, message: str) -> NoReturn:
        """Fails the pass, with an error at the op's place in the model."""
        self._call("op_error", message)
        raise AssertionError("a call that reports an error raises")

    def __repr__(self) -> str:
        return f"<{' '.join([self.name, 'from', *self.sources])}>" if self._scope.thread else "<stale Op>"


class ValueMap(Handle, letter="p"):
    """From values to those that clones use in their place. A value that has no entry stands for itself."""

    __iter__ = None

    def __getitem__(self, value: Value) -> Value:
        return cast(Value, self._call("mapped", value))

    def __setitem__(self, value: Value, replacement: Value) -> None:
        self._call("map_value", value, replacement)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The source of a C function and of a CUDA kernel, both of this name, as irc_add_kernel describes them."""

    name: str
    operands: str
    c: str | None = None
    cuda: str | None = None


class Builder(Handle, letter="r"):
    """Adds ops at one place. `b.relu(x)` is short for `b.op("pd_op.relu", x)`, and so for any other pd_op."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.op, f"pd_op.{name}")

    def _integer(self, extent: Extent, others: Iterable[object]) -> Value:
        """An i64 tensor of one element. An open extent is read from the shape of another operand, or of an input."""
        if not isinstance(extent, Dim):
            return self.constant([extent], np.int64)
        for x in (*others, *self._scope.program.inputs.values()):
            if isinstance(x, Value) and extent in x.shape:
                return self.slice(self.shape64(x), axes=[0], starts=(axis := x.shape.index(extent)), ends=axis + 1)
        raise ValueError(f"{extent!r} is no extent of an operand or an input; compute it by ops, from b.shape64(x)")

    def _operand(self, given: Any, others: Iterable[object]) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, (list, tuple)) and any(isinstance(item, Dim) for item in given):
            given = [self._integer(item, others) for item in given]
        if isinstance(given, (list, tuple)) and any(isinstance(item, Value) for item in given):
            return self.op("builtin.combine", *given)
        if isinstance(given, Dim):
            return self._integer(given, others)
        array = np.asarray(given)
        if array.dtype == object:
            raise TypeError(f"an operand is a Value, a list of them or a constant, not {given!r}")
        if isinstance(given, (np.ndarray, np.generic)) or (array.ndim and array.dtype.kind != "f"):
            return self.constant(array)
        dtypes = (each.dtype for each in others if isinstance(each, Value) and each._call("dtype_of"))
        like = next((dtype for dtype in dtypes if dtype.kind != "b" and array.dtype.kind != "b"), None)
        if like == np.uint16:
            return self.op("pd_op.cast", self.constant(array, np.float32), dtype=like)
        fits = like is not None and (like.kind == "f" or (array.dtype.kind != "f" and array.astype(like) == array))
        return self.constant(array, like if fits else np.float32 if array.dtype.kind == "f" else None)

    def op(self, name: str, /, *operands: Operand, **attrs: object) -> Value:
        """Builds a pd_op or an op of a plugin, and gives its first result."""
        values = [self._operand(operand, operands) for operand in operands]
        return cast(Value, self._call("build_op", name, values, _spell_all(attrs)))

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return cast(Value, self._call("build_constant", np.asarray(data, dtype)))

    def unpack(self, tensors: Value) -> list[Value]:
        """Takes apart a list, such as a split gives."""
        return cast(Op, self.op("builtin.split", tensors).op).results

    def clone(self, op: Op, mapping: ValueMap | None = None) -> Op:
        """Copies the op with its blocks, and enters the copy's results in the mapping."""
        return cast(Op, self._call("clone_op", op, mapping))

    def branch(
        self, condition: Value, then: Callable[[Builder], Results], otherwise: Callable[[Builder], Results]
    ) -> list[Value]:
        """An `if`. Each function builds a block, and returns what it yields."""
        bodies = iter((then, otherwise))

        def fill(inside: Builder, op: Op) -> bool:
            return cast(bool, inside._call("yield", _as_list(next(bodies)(inside))))

        return cast(Op, self._scope.call("build_if", self, condition, callback=fill)).results

    def loop(self, condition: Value, initial: Sequence[Value], body: Callable[..., Sequence[Value]]) -> list[Value]:
        """A `while`. `body` takes a builder and the carried values, and returns the next condition and their next."""

        def fill(inside: Builder, op: Op) -> bool:
            return cast(bool, inside._call("yield", _as_list(body(inside, *op.blocks[0].args))))

        return cast(Op, self._scope.call("build_while", self, condition, initial, callback=fill)).results

    def match(self, value: Value, *names: str) -> Op | None:
        """The op that defines the value, if it has one of the names. Otherwise --why-not says so."""
        return cast("Op | None", self._call("match", value, " ".join(names)))

    def decline(self, reason: str) -> bool:
        """Returns False, and keeps the reason for --why-not."""
        return cast(bool, self._call("decline", reason))

    def indices(self, extents: Sequence[Extent], first: int = 0) -> tuple[Extent, ...]:
        """The positions along loops of these extents, numbered from `first`."""
        dims = (as_dim(self._scope, extent) for extent in extents)
        return tuple(as_extent(self._scope.call("dim_index", axis, dim)) for axis, dim in enumerate(dims, first))

    def expr(self, term: Term, dtype: DTypeLike | None = None) -> Expr:
        if dtype is not None and isinstance(term, float):
            return cast(Expr, self._call("expr_constant", dtype_code(dtype), term))
        return as_expr(self._scope, term) if dtype is None else as_expr(self._scope, term).cast(dtype)

    def so_far(self, dtype: DTypeLike) -> Expr:
        """IR text's `result`: in an epilogue the total, and in a scatter the element that is replaced."""
        return cast(Expr, self._call("expr_result", dtype_code(dtype)))

    def core(
        self, name: str, /, *operands: Value, shape: Sequence[Extent] = (), dtype: DTypeLike | None = None, **attrs: Any
    ) -> Op:
        """Builds any core op, as "core.scan". By default its dtype is that of its epilogue, its body or its operand."""
        scope = self._scope
        formulas: list[tuple[str, Expr | None, list[Dim]]] = []
        for key, given in list(attrs.items()):
            if isinstance(given, (Expr, Dim)):
                formulas.append((key, as_expr(scope, attrs.pop(key)), []))
            elif isinstance(given, (list, tuple)) and any(isinstance(item, Dim) for item in given):
                formulas.append((key, None, [as_dim(scope, item) for item in attrs.pop(key)]))
        exprs = {key: expr for key, expr, _ in formulas}
        typed = [each for each in (exprs.get("epilogue"), exprs.get("body"), *operands) if each is not None]
        code = dtype_code(dtype) if dtype is not None else dtype_code(typed[0].dtype) if typed else 0
        extents = [as_dim(scope, extent) for extent in shape]
        return cast(Op, self._call("build_core", name, operands, code, extents, formulas, _spell_all(attrs)))

    def kernel(
        self,
        kernel: Kernel,
        /,
        *operands: Value,
        shape: Sequence[Extent],
        tasks: Extent,
        dtype: DTypeLike | None = None,
        integers: Sequence[Extent] = (),
        reals: Sequence[float] = (),
    ) -> Value:
        """Calls a plugin's own kernel. By default its result has the dtype of its first operand."""
        extents, numbers = ([as_dim(self._scope, each) for each in dims] for dims in (shape, integers))
        count = as_dim(self._scope, tasks)
        code = dtype_code(operands[0].dtype if dtype is None else dtype)
        return cast(Value, self._call("build_kernel", kernel.name, operands, code, extents, count, numbers, reals))

    def map(self, shape: Sequence[Extent], body: Callable[..., Term]) -> Value:
        """`body` at each position, which it takes as its arguments."""
        return self.core("core.map", shape=shape, body=self.expr(body(*self.indices(shape)))).result

    def reduce(
        self, combiner: str, shape: Sequence[Extent], space: Sequence[Extent], body: Callable[..., Term]
    ) -> Value:
        """`body` combined by "add", "mul", "min" or "max" over `space`, whose indices follow those of the position."""
        expr = self.expr(body(*self.indices([*shape, *space])))
        return self.core("core.reduce", shape=shape, space=list(space), combiner=combiner, body=expr).result


class Named(MutableMapping[str, Value]):
    """A program's inputs, outputs or parameters, in order. `del` removes one."""

    def __init__(self, scope: Scope, role: str) -> None:
        self._scope, self._role = scope, role

    def _ops(self) -> dict[str, Op]:
        ops = _chain(functools.partial(self._scope.call, f"next_{self._role}", self._scope.program))
        named = self._scope.latest_lists[self._role] = {op._call("name_in_model"): op for op in ops}
        return named

    def _find(self, name: str) -> Op:
        op = self._scope.latest_lists.get(self._role, {}).get(name)
        return cast(Op, op) if op and not op.is_erased else self._ops()[name]

    def __getitem__(self, name: str) -> Value:
        op = self._find(name)
        return op.operands[0] if self._role == "output" else op.result

    def __setitem__(self, name: str, value: Value) -> None:
        raise TypeError(f"use program.add_{self._role}, or change one through its `data` or `replace_uses`")

    def __delitem__(self, name: str) -> None:
        op = self._find(name)
        op.before()._call("remove_from_model", op)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops())

    def __len__(self) -> int:
        return len(self._ops())

    def __repr__(self) -> str:
        return repr(dict(self))


class Outputs(Named):
    """Assigning adds an output, or changes the value of one."""

    def __setitem__(self, name: str, value: Value) -> None:
        if op := self._ops().get(name):
            op.operands[0] = value
        else:
            self._scope.rewriter._call("add_output", name, value)


def offer(pattern: Pattern, b: Builder, op: Op) -> bool:
    outcome = pattern(b, op)
    if outcome is None or isinstance(outcome, (bool, np.bool_)):
        return bool(outcome)
    op.replace(outcome)
    return True


class Program(Handle, letter="m"):
    @property
    def is_lowered(self) -> bool:
        return cast(bool, self._call("is_lowered"))

    def ops(self, *names: str) -> Iterator[Op]:
        """Those that it has now, of these names or of any, in order. One that is erased meanwhile is skipped."""
        found = _chain(lambda op: self._call("next_op", op, " ".join(names) or None))
        return (op for op in found if not op.is_erased)

    @property
    def inputs(self) -> Named:
        return Named(self._scope, "input")

    @property
    def outputs(self) -> Outputs:
        return Outputs(self._scope, "output")

    @property
    def parameters(self) -> Named:
        return Named(self._scope, "parameter")

    @property
    def plan(self) -> Plan:
        """For a pass after make_plan."""
        return cast(Plan, self._call("plan_of"))

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[Extent]) -> Value:
        """An extent of -1 is open, and so is one that is open elsewhere."""
        extents = [-1 if isinstance(extent, Dim) else extent for extent in shape]
        return cast(Value, self._scope.rewriter._call("add_input", name, dtype_code(dtype), extents))

    def add_parameter(self, name: str, data: ArrayLike) -> Value:
        return cast(Value, self._scope.rewriter._call("add_parameter", name, np.asarray(data)))

    def at_end(self) -> Builder:
        return cast(Builder, self._call("rewriter_at_end"))

    def new_mapping(self) -> ValueMap:
        return cast(ValueMap, self._call("new_mapping"))

    def infer(self) -> None:
        """Brings all types up to date after edits that change some."""
        self._call("infer")

    def apply(self, pattern: Pattern, *names: str, once: bool = False) -> None:
        """Offers the pattern each op of these names, or of any, round after round until it declines them all."""
        function = "apply_once" if once else "apply"
        self._scope.call(function, self, " ".join(names) or None, callback=functools.partial(offer, pattern))
