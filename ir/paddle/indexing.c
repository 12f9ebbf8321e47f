#include "ir/paddle/indexing.h"

#include "ir/paddle/elementwise.h"

Position position_of(Shape at) {
    Position position = {0};
    for (int i = 0; i < at.rank; i++)
        position.at[i] = expr_dim(at.dims[i]);
    return position;
}

Position position_with(Shape at, int axis, const Expr *index) {
    Position position = position_of(at);
    position.at[axis] = index;
    return position;
}

const Expr *load_picked(Value *x, Shape at, int axis, const Expr *index) {
    return load_from(x, position_with(at, axis, index));
}

const Expr *offset_within(Module *module, Shape extents, Position position) {
    const Dim *known = dim_constant(&module->dims, 0);
    const Expr *computed = expr_zero(module, DT_I64);
    for (int i = 0; i < extents.rank; i++) {
        const Dim *stride = volume(module, shape_range(extents, i + 1, extents.rank));
        if (position.at[i]->kind == EXPR_DIM)
            known = dim_add(known, dim_mul(position.at[i]->dim, stride));
        else
            computed = expr_add(computed, expr_mul(position.at[i], expr_dim(stride)));
    }
    return expr_add(computed, expr_dim(known));
}

const Expr *coordinate_of(const Expr *offset, Shape extents, int axis) {
    Module *module = offset->module;
    const Dim *stride = volume(module, shape_range(extents, axis + 1, extents.rank));
    const Expr *steps = dim_is(stride, 1) ? offset : expr_div(offset, expr_dim(stride));
    const Expr *size = expr_dim(extents.dims[axis]);
    return axis ? expr_sub(steps, expr_mul(expr_div(steps, size), size)) : steps;
}

const Expr *pick_option(const Dim *index, int count, const Expr *const *options) {
    const Expr *picked = options[count - 1];
    for (int i = count - 2; i >= 0; i--)
        picked = expr_select(expr_less(index, dim_like(index, i + 1)), options[i], picked);
    return picked;
}

static const Expr *index_from(const Op *op, const Expr *index, const Dim *lowest, const Dim *size) {
    const Expr *limit = expr_dim(size);
    const Expr *valid = expr_and(expr_le(expr_dim(lowest), index), expr_lt(index, limit));
    return expr_require(valid, index, limit, failure(op, "index {0} is out of range for an axis of {1}"));
}

const Expr *natural_index(const Op *op, const Expr *index, const Dim *size) {
    return index_from(op, expr_cast(index, DT_I64), constant(op, 0), size);
}

const Expr *signed_index(const Op *op, const Expr *index, const Dim *size) {
    index = index_from(op, expr_cast(index, DT_I64), dim_times(size, -1), size);
    return expr_select(expr_lt(index, expr_like(index, 0)), expr_add(index, expr_dim(size)), index);
}

const Expr *listed_index(Value *indices, const Dim *i) {
    return expr_load(indices, shape_range(SHAPE(i, dim_like(i, 0)), 0, rank(indices)));
}

Position indexed_position(const Op *op, Value *x, Value *indices, Shape at) {
    int leading = rank(indices) - 1, depth = (int)dim_value(extent(indices, leading));
    Position position = {0};
    for (int i = 0; i < rank(x); i++) {
        Shape in_row = shape_insert(shape_range(at, 0, leading), leading, constant(op, i));
        position.at[i] = i < depth ? signed_index(op, expr_load(indices, in_row), extent(x, i))
                                   : expr_dim(at.dims[leading + i - depth]);
    }
    return position;
}

bool require_indices(Op *op, int index) {
    return require_dtype(op, index, dtype_is_index(dtype(operand(op, index))), "i32 or i64");
}

bool require_index_list(Op *op, int index) {
    const Value *indices = operand(op, index);
    return require_rank(op, index, 0, 2) && require_indices(op, index) &&
           (rank(indices) < 2 || require_equal(op, extent(indices, 1), constant(op, 1),
                                               "a matrix of indices must have one column, not {0}"));
}

bool require_result_rank(Op *op, int rank) {
    return rank < MAX_RANK || op_error(op, "the result's rank is above the limit of %d", MAX_RANK - 1);
}

bool operand_integer(Op *op, int index, const Dim **integer) {
    Shape integers = {0};
    bool ok = operand_integers(op, index, &integers) &&
              (integers.rank == 1 ||
               op_error(op, "operand '%s' must hold one integer, not %d", operand_name(op, index), integers.rank));
    *integer = integers.dims[0];
    return ok;
}

bool indexed_shape(Op *op, Shape *extents) {
    Shape x = shape(operand(op, 0)), indices = shape(operand(op, 1));
    *extents = (Shape){0};
    if (!require_indices(op, 1) || !require_rank(op, 1, 1, MAX_RANK - 1))
        return false;
    if (!dim_is_constant(shape_last(indices)) || dim_value(shape_last(indices)) > x.rank)
        return op_error(op, "a row of indices has %s elements, but must have a fixed number, %d at most",
                        dim_text(shape_last(indices)), x.rank);
    Shape rest = shape_range(x, (int)dim_value(shape_last(indices)), x.rank);
    if (!require_result_rank(op, indices.rank - 1 + rest.rank))
        return false;
    *extents = shape_join(shape_range(indices, 0, indices.rank - 1), rest);
    return true;
}

bool require_indices_within(Op *op, int other, int except) {
    const Value *indices = operand(op, 1);
    if (!require_rank(op, other, rank(indices), rank(indices)))
        return false;
    for (int i = 0; i < rank(indices); i++)
        if (i != except &&
            !require_at_most(op, extent(indices, i), extent(operand(op, other), i),
                             module_text(op->module, "axis %d of the indices is {0}, but that of '%s' is {1}", i,
                                         operand_name(op, other))))
            return false;
    return true;
}

bool require_expands_to(Op *op, Shape own, Shape target) {
    const char *message = "an extent of {0} cannot be expanded to {1}";
    for (int back = 1; back <= own.rank; back++) {
        const Dim *from = own.dims[own.rank - back];
        const Dim *to = back <= target.rank ? target.dims[target.rank - back] : constant(op, 1);
        if (!require(op, (Check){CHECK_BROADCASTS, from, to, .message = message}) ||
            !require_equal(op, dim_broadcast(from, to), to, message))
            return false;
    }
    return true;
}

const Expr *load_expanded(Value *x, Shape target, Shape at) {
    while (target.rank < rank(x)) {
        target = shape_insert(target, 0, dim_like(extent(x, 0), 1));
        at = shape_insert(at, 0, dim_like(extent(x, 0), 0));
    }
    return expr_load(x, shape_broadcast_position(shape(x), target, at));
}

void build_binding(Builder *b, const Dim *symbol, const Expr *number) {
    build_read(b, build_map(b, (Shape){0}, expr_cast(number, DT_I64)), 1, &symbol);
}

// The elements that are set come first in a stable sort.
Value *build_selection(Builder *b, Value *flags, const Dim *count) {
    Value *flat = build_flat(b, build_cast(b, flags, DT_BOOL));
    build_read(b, build_reduce_axes(b, EXPR_ADD, shape(flat), 1, expr_cast(load_element(flat), DT_I64)), 1, &count);
    return build_first_places(b, flat, count, true);
}

static const Expr *comes_before(const Expr *item, const Expr *value, bool or_equal) {
    if (item->dtype != value->dtype) {
        DType common = dtype_is_float(item->dtype) || dtype_is_float(value->dtype) ? DT_F64 : DT_I64;
        item = expr_cast(item, common);
        value = expr_cast(value, common);
    }
    return expr_or(expr_binary(or_equal ? EXPR_LE : EXPR_LT, item, value), expr_ne(value, value));
}

// Adds `stride` to what has been `found` if the block of that length from there lies wholly before the value. The row
// must not be empty.
static const Expr *pass_block(Value *sorted, Value *values, bool or_equal, const Expr *found, int64_t stride) {
    const Dim *length = shape_last(shape(sorted));
    Shape row = shape_range(indices_of(values), 0, rank(sorted) - 1);
    const Expr *probe = plus(found, (double)stride - 1), *last = expr_dim(dim_plus(length, -1));
    const Expr *item = load_picked(sorted, shape_join(row, SHAPE(length)), row.rank, expr_min(probe, last));
    const Expr *is_passed = expr_and(expr_le(probe, last), comes_before(item, load_element(values), or_equal));
    return expr_select(is_passed, expr_like(found, (double)stride), expr_like(found, 0));
}

// A sum passes the whole blocks of a very long row. Then each map halves the block a few times.
Value *build_search(Builder *b, Value *sorted, Value *values, bool or_equal) {
    enum { BRANCHES = 32, BLOCK = BRANCHES * BRANCHES * BRANCHES };
    const Dim *length = shape_last(shape(sorted)), *blocks = dim_over(length, BLOCK);
    const Expr *found = expr_zero(b->module, DT_I64);
    if (!dim_is(blocks, 0)) {
        const Expr *start = expr_dim(dim_times(dim_index(rank(values), blocks), BLOCK));
        found = load_element(build_reduce(b, EXPR_ADD, shape(values), SHAPE(blocks),
                                          pass_block(sorted, values, or_equal, start, BLOCK)));
    }
    for (int64_t least = BLOCK / BRANCHES; least; least /= BRANCHES) {
        const Expr *further = found;
        for (int64_t stride = least * BRANCHES / 2; stride >= least; stride /= 2)
            if (stride <= length->facts.high)
                further = expr_add(further, pass_block(sorted, values, or_equal, further, stride));
        const Expr *is_long_enough = expr_less(dim_like(length, least - 1), length);
        if (further != found)
            found = load_element(build_map(b, shape(values), expr_guard(is_long_enough, further, found)));
    }
    return build_map(b, shape(values), found);
}

const Expr *build_total_length(Builder *b, const Op *op, Value *lengths) {
    const Expr *length = expr_cast(load_element(lengths), DT_I64);
    const Dim *limit = constant(op, (int64_t)INT32_MAX + 1); // so that the sum cannot overflow
    length = expr_require(expr_in_range(length, limit), length, length,
                          failure(op, "a count is {0}, but must be from 0 to 2^31"));
    return load_scalar(build_reduce_axes(b, EXPR_ADD, shape(lengths), 1, length));
}

Value *build_owners(Builder *b, Value *lengths, const Dim *total) {
    Value *ends = build_scan(b, EXPR_ADD, shape(lengths), expr_cast(load_element(lengths), DT_I64));
    return build_search(b, ends, build_map(b, SHAPE(total), expr_dim(dim_index(0, total))), true);
}
