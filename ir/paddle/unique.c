// Ops that find the distinct elements, or slices, of a tensor. Each NaN is distinct.
#include "ir/paddle/indexing.h"

// Which of the op's results is which; -1 where it has none.
typedef struct {
    int firsts, inverse, counts;
} Roles;

static Roles roles_of(const Op *op) { return op->kind == OP_UNIQUE ? (Roles){1, 2, 3} : (Roles){-1, 1, 2}; }

// Whether the distinct elements come in the order in which they first occur.
static bool keeps_first_order(const Op *op) { return op->kind == OP_UNIQUE && !attr_bool(op, "is_sorted"); }

// The extents of the operand, flattened where no axis is given.
static bool compared_axis(Op *op, Shape *extents, int *axis) {
    const Value *x = operand(op, 0);
    *extents = attr_count(op, "axis") ? shape(x) : SHAPE(element_count(x));
    *axis = 0;
    if (attr_count(op, "axis") > 1)
        return op_error(op, "attribute 'axis' must have one element at most, not %d", attr_count(op, "axis"));
    return !attr_count(op, "axis") ||
           (require_rank(op, 0, 1, MAX_RANK - 1) && resolve_axis(op, attr_item(op, "axis", 0)->integer, rank(x), axis));
}

static bool infer_unique(Op *op) {
    DType index = attr_dtype(op, "dtype");
    Shape extents;
    int axis;
    if (!compared_axis(op, &extents, &axis))
        return false;
    if (!dtype_is_index(index))
        return op_error(op, "attribute 'dtype' must be int32 or int64");
    if (keeps_first_order(op) && !require_rank(op, 0, 1, 1))
        return false;
    const Dim *count = late_extent(result(op, 0), 0);
    for (int i = 0; i < op->results.count; i++) {
        const Type *declared = result(op, i)->declared;
        misdeclared(op)->dtypes |= (uint32_t)(declared && declared->dtype == DT_F32) << i; // Paddle's default
        set_result(op, i, index, SHAPE(i == roles_of(op).inverse ? extents.dims[axis] : count));
    }
    return set_result(op, 0, dtype(operand(op, 0)), shape_with(extents, axis, count)) &&
           require_countable(op, 1, extents.dims[axis]);
}

// The indices that sort the rows of a matrix, by a stable sort for each column from the last to the first.
static Value *order_of_rows(Builder *b, Value *rows, Value *identity) {
    const Dim *columns = extent(rows, 1);
    if (dim_is(columns, 1))
        return build_sort(b, build_view(b, build_cast(b, rows, dtype_computed(dtype(rows))), shape(identity)));
    Turns loop = begin_turns(b, columns, 1, &identity);
    Value *order = loop.carried[0];
    const Dim *column = dim_sub(dim_plus(columns, -1), loop.turn);
    const Expr *key = expr_widen(load_picked(rows, SHAPE(column, column), 0, load_element(order)));
    Value *moves = build_sort(&loop.body, build_map(&loop.body, shape(order), key));
    end_turns(&loop, (Value *[]){build_map(&loop.body, shape(order), load_item(order, load_element(moves)))});
    return loop.carried[0];
}

// For each place in `order`, whether its row differs from the one before.
static Value *starts_of_runs(Builder *b, Value *rows, Value *order) {
    Shape at = indices_of(rows);
    const Dim *zero = dim_like(at.dims[0], 0), *previous = dim_max(dim_plus(at.dims[0], -1), zero);
    const Expr *differs = expr_ne(load_picked(rows, at, 0, load_element(order)),
                                  load_picked(rows, at, 0, expr_load(order, SHAPE(previous))));
    Value *any = build_reduce(b, EXPR_MAX, shape(order), SHAPE(extent(rows, 1)), differs);
    return build_map(b, shape(order), expr_or(expr_less(at.dims[0], dim_plus(zero, 1)), load_element(any)));
}

static Value *run_numbers(Builder *b, Value *is_start, Value *order) {
    const Expr *one_if_start = expr_cast(load_element(is_start), DT_I64);
    Value *started = build_scan(b, EXPR_ADD, shape(order), one_if_start);
    Shape at = shape_indices(shape(order), 1);
    return build_scatter(b, shape(order), expr_like(one_if_start, 0), shape(order), 0, expr_load(order, at),
                         expr_sub(expr_load(started, at), expr_like(one_if_start, 1)));
}

static Value *run_lengths(Builder *b, Value *starts, const Dim *total) {
    const Dim *next = dim_plus(dim_index(0, extent(starts, 0)), 1);
    const Expr *end = expr_guard(expr_less(next, extent(starts, 0)), expr_load(starts, SHAPE(next)), expr_dim(total));
    return build_map(b, shape(starts), expr_sub(end, load_element(starts)));
}

static Value *lower_unique(Builder *b, Op *op) {
    Shape extents;
    int axis, exchanged[MAX_RANK] = {0};
    compared_axis(op, &extents, &axis);
    for (int i = 0; i < extents.rank; i++)
        exchanged[i] = i == axis ? 0 : i ? i : axis;
    const Dim *total = extents.dims[axis], *width = volume(b->module, shape_drop(extents, 1U << axis));
    Value *x = build_view(b, operand(op, 0), extents);
    Value *rows = build_view(b, build_transpose(b, x, exchanged), SHAPE(total, width));
    Value *order = build_map(b, SHAPE(total), expr_dim(dim_index(0, total)));
    if (op->kind == OP_UNIQUE)
        order = order_of_rows(b, rows, order);
    Value *is_start = starts_of_runs(b, rows, order),
          *starts = build_selection(b, is_start, extent(result(op, 0), axis));
    Value *firsts = build_map(b, shape(starts), load_item(order, load_element(starts)));
    Value *inverse = run_numbers(b, is_start, order), *counts = run_lengths(b, starts, total);
    if (keeps_first_order(op)) {
        Value *moves = build_sort(b, firsts);
        firsts = build_map(b, shape(starts), load_item(firsts, load_element(moves)));
        counts = build_map(b, shape(starts), load_item(counts, load_element(moves)));
        inverse = build_map(b, shape(inverse), load_item(build_sort(b, moves), load_element(inverse)));
    }
    Roles roles = roles_of(op);
    if (roles.firsts >= 0)
        set_lowered(b, op, roles.firsts, firsts);
    set_lowered(b, op, roles.inverse, inverse);
    set_lowered(b, op, roles.counts, counts);
    Shape at = result_indices(op);
    return map_result(b, op, load_picked(x, at, axis, expr_load(firsts, SHAPE(at.dims[axis]))));
}

#define UNIQUE_ATTRIBUTES "return_inverse:bool=false return_counts:bool=false axis:ints=[] dtype:dtype=int64"
OP(UNIQUE, "pd_op.unique", "x", UNIQUE_ATTRIBUTES " return_index:bool=false is_sorted:bool=true", "out indices inverse counts", infer_unique, lower_unique)
OP(UNIQUE_CONSECUTIVE, "pd_op.unique_consecutive", "x", UNIQUE_ATTRIBUTES, "out index counts", infer_unique, lower_unique)
