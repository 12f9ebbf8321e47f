// Ops that write at positions that come from data. Where positions repeat, the updates apply in order.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"

// The updates of a scatter: one for each point of `space`, of which only the first `ordered` axes can repeat a
// position.
typedef struct {
    Shape space;
    int ordered;
    Position position;
    const Expr *value;
} Updates;

static Value *store(Builder *b, Value *x, Updates updates, const Expr *stored) {
    return build_scatter(b, shape(x), load_element(x), updates.space, updates.ordered,
                         offset_within(b->module, shape(x), updates.position), expr_cast(stored, dtype(x)));
}

static Value *combine(Builder *b, Value *x, Updates updates, ExprKind combiner) {
    return store(b, x, updates, expr_binary(combiner, updates.value, expr_result(b->module, dtype(x))));
}

// Combines the updates with each other, and not with the elements that they replace.
static Value *combine_afresh(Builder *b, Value *x, Updates updates, ExprKind combiner) {
    const Expr *identity = expr_constant(b->module, dtype(x), combiner_identity(combiner, dtype(x)));
    return combine(b, store(b, x, updates, identity), updates, combiner);
}

// Updates over `extents` whose positions differ from their own only along `axis`, which becomes the first loop. `at`
// gets the point being stored.
static Updates updates_along(const Value *x, Shape extents, int axis, Shape *at) {
    Shape space = shape_insert(shape_drop(extents, 1U << axis), 0, extents.dims[axis]);
    Shape loops = shape_indices(space, rank(x));
    *at = shape_insert(shape_drop(loops, 1), axis, loops.dims[0]);
    return (Updates){.space = space, .ordered = 1};
}

static bool set_updated(Op *op, int values) {
    const Value *x = operand(op, 0);
    return require_same_dtype(op, x, operand(op, values)) && set_result(op, 0, dtype(x), shape(x));
}

static const Dim *list_length(const Op *op) {
    return rank(operand(op, 1)) ? extent(operand(op, 1), 0) : constant(op, 1);
}

// The updates of whole slices of operand 0, which operand 1 lists and operand 2 holds.
static Updates listed_updates(const Op *op, int axis) {
    Value *x = operand(op, 0), *values = operand(op, 2);
    Shape at;
    Updates updates = updates_along(x, shape_with(shape(x), axis, list_length(op)), axis, &at);
    updates.position =
        position_with(at, axis, signed_index(op, listed_index(operand(op, 1), at.dims[axis]), extent(x, axis)));
    updates.value = expr_load(values, rank(values) < at.rank ? shape_drop(at, 1U << axis) : at);
    return updates;
}

// Rows of updates beyond the number of indices are unused.
static bool infer_scatter(Op *op) {
    const Value *x = operand(op, 0), *values = operand(op, 2);
    if (!require_rank(op, 0, 1, MAX_RANK - 1) || !require_index_list(op, 1))
        return false;
    if (!rank(operand(op, 1)) && rank(values) < rank(x))
        return require_shape(op, 2, shape_drop(shape(x), 1)) && set_updated(op, 2);
    return require_rank(op, 2, rank(x), rank(x)) && require_shape(op, 2, shape_with(shape(x), 0, extent(values, 0))) &&
           require_at_most(op, list_length(op), extent(values, 0), "there are {0} indices, but {1} updates") &&
           set_updated(op, 2);
}

static Value *lower_scatter(Builder *b, Op *op) {
    Updates updates = listed_updates(op, 0);
    return attr_bool(op, "overwrite") ? store(b, operand(op, 0), updates, updates.value)
                                      : combine_afresh(b, operand(op, 0), updates, EXPR_ADD);
}

static bool infer_index_add(Op *op) {
    const Value *x = operand(op, 0);
    int axis;
    return require_rank(op, 0, 1, MAX_RANK - 1) && require_index_list(op, 1) &&
           resolve_axis(op, attr_int(op, "axis"), rank(x), &axis) &&
           require_shape(op, 2, shape_with(shape(x), axis, list_length(op))) && set_updated(op, 2);
}

static Value *lower_index_add(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return combine(b, x, listed_updates(op, axis_in(op, attr_int(op, "axis"), rank(x))), EXPR_ADD);
}

static bool infer_scatter_nd_add(Op *op) {
    Shape extents;
    return indexed_shape(op, &extents) && require_shape(op, 2, extents) && set_updated(op, 2);
}

static Value *lower_scatter_nd_add(Builder *b, Op *op) {
    Value *x = operand(op, 0), *indices = operand(op, 1), *values = operand(op, 2);
    Shape at = shape_indices(shape(values), rank(x));
    Updates updates = {shape(values), rank(indices) - 1, indexed_position(op, x, indices, at), expr_load(values, at)};
    return combine(b, x, updates, EXPR_ADD);
}

static bool infer_put_along_axis(Op *op) {
    int axis;
    return require_indices(op, 1) && require_rank(op, 0, 1, MAX_RANK - 1) &&
           resolve_axis(op, attr_int(op, "axis"), rank(operand(op, 0)), &axis) && require_indices_within(op, 0, axis) &&
           require_indices_within(op, 2, -1) && set_updated(op, 2);
}

// A mean of integers is rounded down.
static Value *divide_by_counts(Builder *b, Value *sums, Updates updates, bool counts_self) {
    updates.value = expr_constant(b->module, DT_I64, (Scalar){1});
    Value *counts = combine(b, build_map(b, shape(sums), expr_like(updates.value, counts_self)), updates, EXPR_ADD);
    const Expr *sum = load_element(sums), *count = expr_max(load_element(counts), updates.value);
    if (dtype_is_float(sum->dtype))
        return build_map(b, shape(sums), expr_div(sum, expr_cast(count, dtype_computed(sum->dtype))));
    sum = expr_cast(sum, DT_I64);
    const Expr *mean = expr_div(sum, count), *is_rounded_up = expr_lt(sum, expr_mul(mean, count));
    return build_map(b, shape(sums), expr_sub(mean, expr_cast(is_rounded_up, DT_I64)));
}

static Value *lower_put_along_axis(Builder *b, Op *op) {
    Value *x = operand(op, 0), *indices = operand(op, 1);
    int axis = axis_in(op, attr_int(op, "axis"), rank(x));
    Shape at;
    Updates updates = updates_along(x, shape(indices), axis, &at);
    updates.position = position_with(at, axis, signed_index(op, expr_load(indices, at), extent(x, axis)));
    updates.value = expr_load(operand(op, 2), at);
    if (attr_is(op, "reduce", "assign"))
        return store(b, x, updates, updates.value);
    const char *how = attr_text(op, "reduce");
    ExprKind combiner = text_is_one_of(how, "add mean") ? EXPR_ADD
                        : text_equal(how, "amin")       ? EXPR_MIN
                        : text_equal(how, "amax")       ? EXPR_MAX
                                                        : EXPR_MUL;
    bool includes_self = attr_bool(op, "include_self");
    Value *combined = (includes_self ? combine : combine_afresh)(b, x, updates, combiner);
    return text_equal(how, "mean") ? divide_by_counts(b, combined, updates, includes_self) : combined;
}

// The extents that the indices of an index_put broadcast to, followed by those of the axes that they leave.
static bool put_space(Op *op, Values indices, Shape *space) {
    Shape x = shape(operand(op, 0));
    *space = (Shape){0};
    FOR_EACH (index, indices)
        if (!broadcast_shapes(op, *space, shape(*index), space))
            return false;
    if (!require_result_rank(op, space->rank + x.rank - indices.count))
        return false;
    *space = shape_join(*space, shape_range(x, indices.count, x.rank));
    return require_expands_to(op, shape(operand(op, 2)), *space);
}

// Whether one mask picks the places and all get the same value, so that nothing needs counting.
static bool is_masked_fill(const Op *op) {
    Values indices = list_items(operand(op, 1));
    if (indices.count != 1 || dtype(indices.items[0]) != DT_BOOL)
        return false;
    Shape values = shape(operand(op, 2));
    int leading = values.rank - (rank(operand(op, 0)) - rank(indices.items[0]));
    return leading <= 0 || dim_is(volume(op->module, shape_range(values, 0, leading)), 1);
}

// A mask stands for one vector of indices for each of its axes. Their length is unknown until the mask is counted.
static bool infer_index_put(Op *op) {
    const Value *x = operand(op, 0);
    Values indices = list_items(operand(op, 1));
    int depth = 0;
    bool has_mask = false;
    FOR_EACH (index, indices) {
        bool is_mask = dtype(*index) == DT_BOOL && rank(*index);
        if (!is_mask && !dtype_is_index(dtype(*index)))
            return op_error(op, "each index must hold i32 or i64, or be a mask of rank 1 or more");
        if (depth + (is_mask ? rank(*index) : 1) > rank(x))
            return op_error(op, "the indices cover more than the operand's %d axes", rank(x));
        for (int i = 0; is_mask && i < rank(*index); i++)
            if (!require_equal(op, extent(*index, i), extent(x, depth + i), "a mask of {0} is on an axis of {1}"))
                return false;
        depth += is_mask ? rank(*index) : 1;
        has_mask |= is_mask;
    }
    if (is_masked_fill(op))
        return require_expands_to(op, shape(operand(op, 2)), shape_range(shape(x), depth, rank(x))) &&
               set_updated(op, 2);
    Shape space;
    return (has_mask || put_space(op, indices, &space)) && set_updated(op, 2);
}

static Values indices_without_masks(Builder *b, Values given) {
    Values indices = {0};
    FOR_EACH (index, given) {
        if (dtype(*index) != DT_BOOL) {
            PUSH(&b->module->arena, indices, *index);
            continue;
        }
        Value *offsets = build_selection(b, *index, dim_late_symbol(&b->module->dims, 0));
        for (int i = 0; i < rank(*index); i++)
            PUSH(&b->module->arena, indices,
                 build_map(b, shape(offsets), coordinate_of(load_element(offsets), shape(*index), i)));
    }
    return indices;
}

static Value *put_under_mask(Builder *b, Op *op, Value *mask) {
    const Expr *old = load_element(operand(op, 0));
    Shape rest = shape_range(shape(result(op, 0)), rank(mask), rank(result(op, 0)));
    const Expr *value = load_expanded(operand(op, 2), rest, shape_indices(rest, rank(mask)));
    return map_result(b, op,
                      expr_select(load_element(mask), attr_bool(op, "accumulate") ? expr_add(old, value) : value, old));
}

static Value *lower_index_put(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Values given = list_items(operand(op, 1));
    if (is_masked_fill(op))
        return put_under_mask(b, op, given.items[0]);
    Values indices = indices_without_masks(b, given);
    Shape space;
    op->checks.count = 0; // those that follow need the masks' counts, and so come after them
    if (!put_space(op, indices, &space))
        return NULL;
    FOR_EACH (check, op->checks)
        build_check(b, *check);
    Shape at = shape_indices(space, rank(x)), places = shape_range(space, 0, space.rank - rank(x) + indices.count);
    bool is_one_mask = given.count == 1 && dtype(given.items[0]) == DT_BOOL;
    Updates updates = {space, is_one_mask ? 0 : places.rank, .value = load_expanded(operand(op, 2), space, at)};
    for (int i = 0; i < indices.count; i++)
        updates.position.at[i] =
            signed_index(op, load_expanded(indices.items[i], places, shape_indices(places, rank(x))), extent(x, i));
    for (int i = indices.count; i < rank(x); i++)
        updates.position.at[i] = expr_dim(at.dims[places.rank + i - indices.count]);
    return attr_bool(op, "accumulate") ? combine(b, x, updates, EXPR_ADD) : store(b, x, updates, updates.value);
}

// With weights other than f32 the sums are f64, though Paddle declares them as the weights.
static bool infer_bincount(Op *op) {
    const Value *weights = operand(op, 1);
    const Dim *least;
    if (weights && result(op, 0)->declared && result(op, 0)->declared->dtype == dtype(weights))
        misdeclared(op)->dtypes = 1;
    return require_indices(op, 0) && require_rank(op, 0, 1, 1) &&
           (!weights || require_shape(op, 1, shape(operand(op, 0)))) && operand_integer(op, 2, &least) &&
           require_extents(op, SHAPE(least)) &&
           set_result(op, 0,
                      !weights                   ? DT_I64
                      : dtype(weights) == DT_F32 ? DT_F32
                                                 : DT_F64,
                      SHAPE(dim_max(late_extent(result(op, 0), 0), least)));
}

static Value *lower_bincount(Builder *b, Op *op) {
    Value *x = operand(op, 0), *weights = operand(op, 1), *out = result(op, 0);
    const Expr *bin = expr_cast(load_element(x), DT_I64), *zero = expr_like(bin, 0), *one = expr_like(bin, 1);
    bin = expr_require(expr_in_range(bin, constant(op, INT64_MAX / 2)), bin, bin,
                       failure(op, "the element {0} is negative or too large"));
    const Expr *needed = load_scalar(build_reduce_axes(b, EXPR_MAX, shape(x), 1, expr_add(bin, one)));
    build_binding(b, late_extent(out, 0), expr_max(needed, zero));
    Shape at = shape_indices(shape(x), 1);
    Updates updates = {shape(x),
                       1,
                       {{expr_cast(expr_load(x, at), DT_I64)}},
                       expr_cast(weights ? expr_load(weights, at) : one, dtype(out))};
    return combine(b, map_result(b, op, zero), updates, EXPR_ADD);
}

static bool infer_histogram(Op *op) {
    const Value *weights = operand(op, 1);
    const Dim *bins = constant(op, attr_int(op, "bins"));
    double low = f32_attr(op, "min"), high = f32_attr(op, "max");
    if (!isfinite(low) || !isfinite(high) || high < low)
        return op_error(op, "the range from %g to %g must be finite and must not fall", low, high);
    return require_at_most(op, constant(op, 1), bins, "attribute 'bins' is {1}, but must be positive") &&
           (!weights || require_shape(op, 1, shape(operand(op, 0)))) &&
           set_result(op, 0, weights || attr_bool(op, "density") ? DT_F32 : DT_I64, SHAPE(bins));
}

// The lower and the upper end of the bins. An empty range stands for that of the data, and is widened if still empty.
static void histogram_range(Builder *b, const Op *op, Value *x, const Expr *ends[2]) {
    const Expr *element = load_element(x);
    for (int i = 0; i < 2; i++)
        ends[i] = attr_real(op, "min") != attr_real(op, "max")
                      ? expr_like(element, f32_attr(op, i ? "max" : "min"))
                      : load_scalar(build_reduce_axes(b, i ? EXPR_MAX : EXPR_MIN, shape(x), 1, element));
    const Expr *margin = expr_cast(expr_eq(ends[0], ends[1]), dtype(x));
    ends[0] = expr_sub(ends[0], margin);
    ends[1] = expr_add(ends[1], margin);
}

static Value *lower_histogram(Builder *b, Op *op) {
    Value *given = operand(op, 0), *weights = operand(op, 1), *out = result(op, 0);
    Value *x =
        build_flat(b, build_cast(b, given, dtype_is_float(dtype(given)) ? dtype_computed(dtype(given)) : DT_F64));
    const Expr *ends[2];
    histogram_range(b, op, x, ends);
    Shape at = shape_indices(shape(x), 1);
    double bins = (double)attr_int(op, "bins");
    const Expr *element = expr_load(x, at), *span = expr_sub(ends[1], ends[0]),
               *zero = expr_zero(b->module, dtype(out));
    const Expr *is_finite = expr_lt(span, expr_like(span, INFINITY));
    const Expr *checked_span =
        expr_require(is_finite, span, span, failure(op, "the range of the elements is not finite"));
    const Expr *bin =
        clamp(expr_cast(expr_div(times(expr_sub(element, ends[0]), bins), checked_span), DT_I64), 0, bins - 1);
    const Expr *counts = expr_and(expr_le(ends[0], element), expr_le(element, ends[1]));
    const Expr *weight = weights ? expr_cast(expr_load(build_flat(b, weights), at), dtype(out)) : expr_like(zero, 1);
    Updates updates = {shape(x), 1, {{expr_select(counts, bin, expr_like(bin, -1))}}, weight};
    Value *sums = combine(b, map_result(b, op, zero), updates, EXPR_ADD);
    if (!attr_bool(op, "density"))
        return sums;
    const Expr *total = load_scalar(build_reduce_axes(b, EXPR_ADD, shape(sums), 1, load_element(sums)));
    return map_result(b, op, expr_div(load_element(sums), expr_mul(total, times(expr_cast(span, DT_F32), 1 / bins))));
}

OP(SCATTER, "pd_op.scatter", "x index updates", "overwrite:bool=true", "out", infer_scatter, lower_scatter)
OP(INDEX_ADD, "pd_op.index_add", "x index add_value", "axis:int=0", "out", infer_index_add, lower_index_add)
OP(SCATTER_ND_ADD, "pd_op.scatter_nd_add", "x index updates", "", "out", infer_scatter_nd_add, lower_scatter_nd_add)
OP(PUT_ALONG_AXIS, "pd_op.put_along_axis", "arr indices values", "axis:int reduce:assign|add|mul|multiply|mean|amin|amax=assign include_self:bool=true", "out", infer_put_along_axis, lower_put_along_axis)
OP(INDEX_PUT, "pd_op.index_put", "x indices[] value", "accumulate:bool=false", "out", infer_index_put, lower_index_put)
OP(BINCOUNT, "pd_op.bincount", "x weights? minlength#", "", "out", infer_bincount, lower_bincount)
OP(HISTOGRAM, "pd_op.histogram", "input weight?", "bins:int=100 min:real=0 max:real=0 density:bool=false", "out", infer_histogram, lower_histogram)
