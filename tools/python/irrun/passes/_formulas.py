"""Extents and indices that are not constant, and what a core op computes at one point."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Union, cast

import numpy as np
from numpy.typing import DTypeLike

from .._tensors import DTYPES
from ._link import Handle, Scope, dtype_code

if TYPE_CHECKING:
    from ._graph import Value

Extent = Union["Dim", int]
Term = Union["Expr", "Dim", float]


def as_dim(scope: Scope, extent: Extent) -> Dim:
    return extent if isinstance(extent, Dim) else cast(Dim, scope.call("dim_constant", scope.any_op, extent))


def as_extent(dim: Dim) -> Extent:
    return cast(int, struct.unpack("q", dim._scope.out)[0]) if dim._call("dim_is_constant") else dim


def as_expr(scope: Scope, term: Term, beside: Term | None = None) -> Expr:
    """A number or a dim takes the dtype of an expression beside it. Alone it is an i64, or for a float an f32."""
    if isinstance(term, Expr):
        return term
    is_real = isinstance(term, (float, np.floating))
    like = cast(Expr, beside._call("expr_like", 0)) if isinstance(beside, Expr) else None
    if not is_real:
        whole = cast(Expr, scope.call("expr_dim", scope.rewriter, as_dim(scope, cast(Extent, term))))
        return whole.cast(like.dtype) if like is not None else whole
    if like is not None and like.dtype.kind != "f":
        raise TypeError(f"{term} cannot be combined with {like.dtype}; cast that first")
    dtype = np.float32 if like is None else like.dtype
    return cast(Expr, scope.call("expr_constant", scope.rewriter, dtype_code(dtype), term))


def _dim_operator(name: str, swaps: bool = False) -> Callable[[Dim, Extent], Extent]:
    def apply(self: Dim, other: Extent) -> Extent:
        if not isinstance(other, (Dim, int, np.integer)):
            return NotImplemented
        pair = self, as_dim(self._scope, other)
        return as_extent(self._scope.call(f"dim_{name}", *pair[:: -1 if swaps else 1]))

    return apply


def _expr_operator(kind: str, swaps: bool = False) -> Callable[[Dim | Expr, Term], Expr]:
    def apply(self: Dim | Expr, other: Term) -> Expr:
        pair = as_expr(self._scope, self, other), as_expr(self._scope, other, self)
        return cast(Expr, self._scope.call("expr_binary", kind, *pair[:: -1 if swaps else 1]))

    return apply


class Dim(Handle, letter="d"):
    """An open extent, a loop's index, or arithmetic on those. `==` says whether two are provably equal."""

    __add__ = __radd__ = _dim_operator("add")
    __mul__ = __rmul__ = _dim_operator("mul")
    __sub__, __rsub__ = _dim_operator("sub"), _dim_operator("sub", swaps=True)
    __floordiv__, __rfloordiv__ = _dim_operator("div"), _dim_operator("div", swaps=True)
    min, max = _dim_operator("min"), _dim_operator("max")
    __lt__, __gt__ = _expr_operator("lt"), _expr_operator("lt", swaps=True)
    __le__, __ge__ = _expr_operator("le"), _expr_operator("le", swaps=True)

    def __mod__(self, other: Extent) -> Extent:
        return self - self // other * other

    def __repr__(self) -> str:
        return cast(str, self._call("dim_text")) if self._scope.thread else "<stale Dim>"


class Expr(Handle, letter="e"):
    """A scalar expression. `==` says whether two are the same; `apply("eq", other)` compares their values."""

    __array_ufunc__ = None  # so that NumPy's numbers leave arithmetic to this class

    __add__, __radd__ = _expr_operator("add"), _expr_operator("add", swaps=True)
    __sub__, __rsub__ = _expr_operator("sub"), _expr_operator("sub", swaps=True)
    __mul__, __rmul__ = _expr_operator("mul"), _expr_operator("mul", swaps=True)
    __truediv__, __rtruediv__ = _expr_operator("div"), _expr_operator("div", swaps=True)
    __and__, __or__ = _expr_operator("bit_and"), _expr_operator("bit_or")
    __lt__, __gt__ = _expr_operator("lt"), _expr_operator("lt", swaps=True)
    __le__, __ge__ = _expr_operator("le"), _expr_operator("le", swaps=True)

    def __neg__(self) -> Expr:
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until the model runs; use its guard()")

    def apply(self, kind: str, other: Term | None = None) -> Expr:
        """A function of IR text, such as "sqrt" or "max"."""
        if other is None:
            return cast(Expr, self._scope.call("expr_unary", kind, self))
        return _expr_operator(kind)(self, other)

    def cast(self, dtype: DTypeLike) -> Expr:
        return cast(Expr, self._call("expr_cast", dtype_code(dtype)))

    def guard(self, then: Term, otherwise: Term) -> Expr:
        """Of a condition. Only the side that is taken is evaluated, so it can protect a load."""
        sides = as_expr(self._scope, then, otherwise), as_expr(self._scope, otherwise, then)
        return cast(Expr, self._call("expr_guard", *sides))

    def replace(self, part: Expr, replacement: Term) -> Expr:
        return cast(Expr, self._call("expr_replace", part, as_expr(self._scope, replacement, part)))

    @property
    def kind(self) -> str:
        return cast(str, self._call("expr_kind"))

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._call("expr_dtype")]

    @property
    def args(self) -> list[Expr]:
        found: list[Expr] = []
        while (arg := self._call("expr_arg", len(found))) is not None:
            found.append(arg)
        return found

    @property
    def tensor(self) -> Value | None:
        """That which a load reads."""
        return cast("Value | None", self._call("expr_tensor"))

    @property
    def number(self) -> float | None:
        """That of a constant."""
        return cast(float, struct.unpack("d", self._scope.out)[0]) if self._call("expr_is_constant") else None

    def __repr__(self) -> str:
        if not self._scope.thread:
            return "<stale Expr>"
        return repr(self.number) if self.kind == "constant" else f"<Expr {self.kind} of {self.dtype}>"
