"""The products other than matmul and conv."""

from functools import partial

import numpy as np

from .case import f32, given, single, tensor, weight


def einsum(equation, *operands):
    return single("einsum", partial(np.einsum, equation), list(operands), equation=equation)


def contractions():
    yield single("bmm", np.matmul, f32("z", 3, "k"), f32("z", "k", 5))
    yield single("mv", np.matmul, f32("h", 9), f32(9))
    yield single("addmm", lambda c, x, y: c / 2 + 2 * x @ y, f32(7), f32("z", 5), weight(f32(5, 7)), beta=0.5, alpha=2)
    yield single("addmm", lambda c, x, y: c + x @ y, *[tensor("f16", *s) for s in [("h", "u"), ("h", 5), (5, "w")]])
    yield single("addmm", lambda _, x, y: x @ y, given("f32", [np.nan]), f32(2, 3), f32(3, 2), beta=0)
    yield single("baddbmm", lambda c, x, y: c + x @ y, f32(1, 3, 1), f32("n", 3, 4), f32("n", 4, 2))
    for dtype in ("i32", "bf16", "f64"):
        yield single("dot", lambda x, y: (x * y).sum(-1, x.dtype), tensor(dtype, "n", "z"), tensor(dtype, "n", "z"))
        yield einsum("ij,kj->ik", tensor(dtype, 3, 4), tensor(dtype, 5, 4))
    yield single("dot", np.dot, f32("w", low=0), f32("w", low=0))
    yield single("linear_v2", lambda x, w, b: x @ w + b, f32("z", 2, 5), weight(f32(5, 3)), f32(3))
    yield single("linear_v2", lambda x, w, b: w @ x + b, f32(5), f32(3, 5), f32(1), transpose_weight=True)
    operands = f32("z", 3), f32("z", 4), f32(5, 3, 4), f32(1, 5)
    yield single("bilinear", lambda x, y, w, b: np.einsum("bi,oij,bj->bo", x, w, y) + b, *operands)
    for first, last in [(f32("z", 3), f32(4, 2)), (f32(3), f32(4))]:
        yield single("multi_dot", lambda x, y, z: x @ y @ z, [first, f32(3, 4), last])
    for shapes in [("n", "k"), ("k", "w"), ("w", "z"), ("z", 2)], [(9,), (9, 2), (2, 8), (8, 1), (1, 7), (7,)]:
        factors = [f32(*shape, low=0) for shape in shapes]
        yield single("multi_dot", lambda *all_factors: np.linalg.multi_dot(all_factors), factors)
    yield single("cross", lambda x, y: np.cross(x, y, axis=x.shape.index(3)), f32("n", 2, 3), f32("n", 2, 3))
    yield single("trace", lambda x: x.trace(-1, 2, 0), f32("z", 2, 4), offset=-1, axis1=2, axis2=0)
    yield single("kron", np.kron, f32("n", 3), f32(2, "z", 2))
    yield single("cross", partial(np.cross, axis=1), f32(2, 3, "z"), f32(2, 3, "z"))
    yield einsum("bqhd,bkhd->bhqk", f32("n", "h", 2, 5), f32("n", "w", 2, 5))
    yield einsum("...ij,...jk->...ki", f32("n", 1, 3, "z"), f32(4, "z", 2))
    yield einsum("abc,cbd", f32(2, 3, "k"), f32("k", 3, 5))
    yield einsum("ij,kl->lj", f32(2, "z"), f32(3, 4))
    yield einsum("i,j->ij", f32("z"), f32(3))
    yield einsum("ij,ij->", f32(2, "w", low=0), f32(2, "u", low=0))
    yield einsum("iij,j->i", f32(3, 3, 4), f32(4))
    yield einsum(",i->i", f32(), f32(4))
    yield einsum("i...k->k...", f32("z", 3, 2, 4))
    yield einsum("ii", f32("k", "k", low=0))


FAMILIES = {"contraction": contractions}
