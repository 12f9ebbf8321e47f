// Deciding the loops of a map or a reduce: which axes merge, which is vectorised, and where it is cut.
#pragma once

#include "ir/expr.h"

// The loops that remain of some axes, outermost first. A loop may run on past the extent of its own axis to cover the
// axes merged into it, whose indices then stay 0: the offsets come out the same.
typedef struct {
    int count, axes[MAX_RANK];
    const Dim *extents[MAX_RANK];
} Nest;

// The loops over `extents`, numbered from `first_axis`, for a kernel that evaluates `exprs`.
Nest merge_loops(Shape extents, int first_axis, Exprs exprs);
// For a load, how far its offset moves with each step along `axis`; null where that is not fixed.
const Dim *load_stride(const Expr *load, int axis);
// Whether it is 0 or 1.
static inline bool is_unit_stride(const Dim *stride) {
    return stride && stride->facts.low >= 0 && stride->facts.high <= 1;
}
// Whether whole vectors and shuffles serve it better than single loads.
enum { WIDEST_STRIDE = 4 };
static inline bool is_small_stride(const Dim *stride) {
    return stride && stride->count && dim_is_constant(stride) && dim_value(stride) >= -WIDEST_STRIDE &&
           dim_value(stride) <= WIDEST_STRIDE;
}
// Whether every load in `expr` either stays put along `axis` or moves to the next element, and one does move.
bool walks_contiguously(const Expr *expr, int axis);

// For a comparison of Dims, what is negative just where it holds. Null for any other node.
const Dim *shortfall_of(const Expr *node);
// Where `index + c < d` or `d < index + c` changes its answer; 0 if the node is no such comparison.
int64_t cut_of(const Expr *node, int axis, const Dim *extent);
