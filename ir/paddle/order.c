// Ops that sort, and those that follow from an order.
#include "ir/paddle/axes.h"
#include "ir/paddle/indexing.h"

static bool infer_kthvalue(Op *op) {
    const Value *x = operand(op, 0);
    int axis;
    if (!resolve_axis(op, attr_int(op, "axis"), rank(x), &axis))
        return false;
    const Dim *k = constant(op, attr_int(op, "k")), *one = constant(op, 1);
    Shape extents = reduced_shape(op, 1U << axis, attr_bool(op, "keepdim"));
    return require_at_most(op, one, k, "k is {1}, but counts from 1") &&
           require_at_most(op, k, rank(x) ? extent(x, axis) : one, "k is {0}, but the axis has {1} elements") &&
           set_result(op, 0, dtype(x), extents) && set_result(op, 1, DT_I64, extents);
}

static bool infer_topk(Op *op) {
    const Value *x = operand(op, 0);
    Shape k;
    int axis;
    if (!resolve_axis(op, attr_int(op, "axis"), rank(x), &axis) || !require_one_element(op, 1) ||
        !operand_integers(op, 1, &k))
        return false;
    Shape extents = rank(x) ? shape_with(shape(x), axis, k.dims[0]) : shape(x);
    return require_at_most(op, constant(op, !rank(x)), k.dims[0], "k is {1}, but must be at least {0}") &&
           require_at_most(op, k.dims[0], rank(x) ? extent(x, axis) : constant(op, 1),
                           "k is {0}, but the axis has {1} elements") &&
           set_result(op, 0, dtype(x), extents) && set_result(op, 1, DT_I64, extents);
}

static bool infer_argsort(Op *op) {
    const Value *x = operand(op, 0);
    int axis;
    return resolve_axis(op, attr_int(op, "axis"), rank(x), &axis) && set_result(op, 0, dtype(x), shape(x)) &&
           set_result(op, 1, DT_I64, shape(x));
}

// The operand as the keys of a sort along the last axis.
static Value *keys_along(Builder *b, const Op *op, int axis) {
    Value *x = move_axis(b, operand(op, 0), axis, -1);
    return build_cast(b, x, dtype_computed(dtype(x)));
}

// Gives the op's results: the elements at `index` along the op's `axis`, and the indices. `index` is written over
// `extents`, in which that axis is the last.
static Value *set_picked(Builder *b, Op *op, int axis, Shape extents, const Expr *index) {
    Value *x = at_least_vector(b, operand(op, 0)), *indices = move_axis(b, build_map(b, extents, index), -1, axis);
    set_lowered(b, op, 1, indices);
    return build_map(b, shape(indices), load_picked(x, indices_of(indices), axis, load_element(indices)));
}

// Sorts the operand along its axis, and gives the values and the indices of places [first, first + count).
static Value *lower_sorted(Builder *b, Op *op, bool descending, int64_t first) {
    int axis;
    if (!resolve_axis(op, attr_int(op, "axis"), rank(operand(op, 0)), &axis))
        return NULL;
    Value *keys = keys_along(b, op, axis);
    int last = rank(keys) - 1;
    bool takes_one = op->kind == OP_KTHVALUE || !rank(result(op, 0));
    Shape extents = shape_with(shape(keys), last, takes_one ? constant(op, 1) : extent(result(op, 0), axis));
    Shape at = shape_indices(extents, 0);
    Value *order = build_first_places(b, keys, dim_plus(extents.dims[last], first), descending);
    return set_picked(b, op, axis, extents, expr_load(order, shape_with(at, last, dim_plus(at.dims[last], first))));
}

static Value *lower_kthvalue(Builder *b, Op *op) { return lower_sorted(b, op, false, attr_int(op, "k") - 1); }

static Value *lower_topk(Builder *b, Op *op) { return lower_sorted(b, op, attr_bool(op, "largest"), 0); }

static Value *lower_argsort(Builder *b, Op *op) { return lower_sorted(b, op, attr_bool(op, "descending"), 0); }

static bool infer_mode(Op *op) {
    const Value *x = operand(op, 0);
    int axis;
    if (!resolve_axis(op, attr_int(op, "axis"), rank(x), &axis))
        return false;
    Shape extents = reduced_shape(op, 1U << axis, attr_bool(op, "keepdim"));
    return (!rank(x) || require_at_most(op, constant(op, 1), extent(x, axis), "the axis is empty")) &&
           set_result(op, 0, dtype(x), extents) && set_result(op, 1, DT_I64, extents);
}

// In the sorted row, the first place that is furthest into its run of equal elements is the last occurrence of the
// least of the most frequent.
static Value *lower_mode(Builder *b, Op *op) {
    int axis = axis_in(op, attr_int(op, "axis"), rank(operand(op, 0)));
    Value *x = keys_along(b, op, axis), *order = build_sort(b, x);
    int last = rank(x) - 1;
    Shape at = indices_of(x), before = shape_with(at, last, dim_max(dim_plus(at.dims[last], -1), constant(op, 0)));
    const Expr *place = expr_dim(at.dims[last]), *zero = expr_like(place, 0);
    const Expr *is_start =
        expr_ne(load_picked(x, at, last, load_element(order)), load_picked(x, at, last, expr_load(order, before)));
    const Expr *depth =
        expr_sub(place, load_element(build_scan(b, EXPR_MAX, shape(x), expr_select(is_start, place, zero))));
    Value *deepest = build_reduce_axes(b, EXPR_MAX, shape(x), 1U << last, depth);
    const Expr *is_deepest = expr_eq(depth, load_broadcast(deepest, shape(x)));
    Value *first =
        build_reduce_axes(b, EXPR_MIN, shape(x), 1U << last, expr_select(is_deepest, place, expr_dim(extent(x, last))));
    return set_picked(b, op, axis, shape(first), load_picked(order, at, last, load_element(first)));
}

// With no axes named, it takes all.
static bool median_axes(Op *op, uint32_t *axes) {
    bool ok = named_axes_of(op, axes);
    *axes = *axes ? *axes : ~0U;
    return ok;
}

static const Dim *middle_count(const Op *op) { return constant(op, attr_is(op, "mode", "avg") ? 2 : 1); }

// The second result has the index of the lower middle element, and for a mean that of the upper one too.
static bool infer_median(Op *op) {
    const Value *x = operand(op, 0);
    uint32_t axes;
    if (!median_axes(op, &axes) || !require_rank(op, 0, 0, MAX_RANK - 2))
        return false;
    Shape extents = reduced_shape(op, axes, attr_bool(op, "keepdim"));
    return require_at_most(op, constant(op, 1), volume(op->module, shape_drop(shape(x), ~axes)),
                           "a reduced axis is empty") &&
           set_result(op, 0, dtype(x), extents) &&
           set_result(op, 1, DT_I64,
                      attr_is(op, "mode", "avg") ? shape_join(extents, SHAPE(middle_count(op))) : extents);
}

// A matrix that has the elements along `axes` in each row.
static Value *rows_along(Builder *b, Value *x, uint32_t axes) {
    int order[MAX_RANK] = {0}, placed = 0;
    for (uint32_t reduced = 0; reduced < 2; reduced++)
        for (int i = 0; i < rank(x); i++)
            if ((axes >> i & 1) == reduced)
                order[placed++] = i;
    return build_view(
        b, build_transpose(b, x, order),
        SHAPE(volume(b->module, shape_drop(shape(x), axes)), volume(b->module, shape_drop(shape(x), ~axes))));
}

// NaN sorts last. So the numbers come first, and a median that does not skip NaN takes the first element after them.
static Value *lower_median(Builder *b, Op *op) {
    uint32_t axes;
    median_axes(op, &axes);
    Value *rows = rows_along(b, build_cast(b, operand(op, 0), dtype_computed(dtype(operand(op, 0)))), axes);
    const Expr *is_number = expr_eq(load_element(rows), load_element(rows));
    Shape extents = SHAPE(extent(rows, 0), middle_count(op)), at = shape_indices(extents, 0);
    const Expr *numbers =
        load_broadcast(build_reduce_axes(b, EXPR_ADD, shape(rows), 1U << 1, expr_cast(is_number, DT_I64)), extents);
    const Expr *place = expr_div(expr_add(numbers, expr_dim(dim_plus(at.dims[1], -1))), expr_like(numbers, 2));
    if (op->kind == OP_MEDIAN)
        place = expr_select(expr_lt(numbers, expr_dim(extent(rows, 1))), numbers, place);
    Value *middles = build_map(b, extents, load_picked(build_sort(b, rows), at, 1, place));
    set_lowered(b, op, 1, middles);
    const Expr *lower = expr_load(middles, shape_with(at, 1, constant(op, 0)));
    const Expr *upper = expr_load(middles, shape_with(at, 1, dim_plus(extents.dims[1], -1)));
    const Expr *low = load_picked(rows, at, 1, lower), *sum = expr_add(low, load_picked(rows, at, 1, upper));
    return build_map(b, SHAPE(extents.dims[0]),
                     lower == upper ? low : expr_select(expr_eq(lower, upper), low, expr_div(sum, expr_like(sum, 2))));
}

static bool infer_searchsorted(Op *op) {
    const Value *sorted = operand(op, 0), *values = operand(op, 1);
    return require_rank(op, 0, 1, MAX_RANK - 1) &&
           (rank(sorted) == 1 ||
            (require_rank(op, 1, rank(sorted), rank(sorted)) &&
             require_shape(op, 1, shape_with(shape(sorted), rank(sorted) - 1, shape_last(shape(values)))))) &&
           set_result(op, 0, attr_bool(op, "out_int32") ? DT_I32 : DT_I64, shape(values)) &&
           require_countable(op, 0, shape_last(shape(sorted)));
}

static Value *lower_searchsorted(Builder *b, Op *op) {
    return build_search(b, operand(op, 0), operand(op, 1), attr_bool(op, "right"));
}

OP(TOPK, "pd_op.topk", "x k#", "axis:int=-1 largest:bool=true sorted:bool=true", "out indices", infer_topk, lower_topk)
OP(ARGSORT, "pd_op.argsort", "x", "axis:int=-1 descending:bool=false stable:bool=false", "out indices", infer_argsort, lower_argsort)
OP(KTHVALUE, "pd_op.kthvalue", "x", "k:int=1 axis:int=-1 keepdim:bool=false", "out indices", infer_kthvalue, lower_kthvalue)
OP(MODE, "pd_op.mode", "x", "axis:int=-1 keepdim:bool=false", "out indices", infer_mode, lower_mode)
OP(SEARCHSORTED, "pd_op.searchsorted", "sorted_sequence values", "out_int32:bool=false right:bool=false", "out", infer_searchsorted, lower_searchsorted)
OP(MEDIAN, "pd_op.median", "x axis#", "keepdim:bool=true mode:avg|min=avg", "out medians", infer_median, lower_median)
OP(NANMEDIAN, "pd_op.nanmedian", "x axis#", "keepdim:bool=true mode:avg|min=avg", "out medians", infer_median, lower_median)
