// Ops that move elements, and whose axes or results are too many for a body to name.
#include "ir/paddle/indexing.h"

#include "ir/paddle/padding.h"

// The amounts are all those before the axes, and then all those after them.
static bool border_of(Op *op, Border *border) {
    Shape axes = {0}, none = shape(operand(op, 0));
    Dims amounts;
    for (int i = 0; i < none.rank; i++) {
        none.dims[i] = constant(op, 0);
        shape_append(&axes, constant(op, i));
    }
    *border = (Border){none, none};
    if (!operand_integer_list(op, 1, &amounts) || (operand(op, 3) && !operand_constants(op, 3, &axes)))
        return false;
    if (amounts.count != 2 * axes.rank || (axes.rank && !none.rank))
        return op_error(op, "operand 'pads' must have %d elements, not %d", 2 * axes.rank, amounts.count);
    for (int i = 0, axis; i < axes.rank; i++) {
        if (!resolve_axis(op, dim_value(axes.dims[i]), none.rank, &axis))
            return false;
        border->before.dims[axis] = amounts.items[i];
        border->after.dims[axis] = amounts.items[axes.rank + i];
    }
    return true;
}

static bool infer_pad(Op *op) {
    Border border;
    return border_of(op, &border) && (!operand(op, 2) || require_one_element(op, 2)) && infer_bordered(op, &border);
}

static Value *lower_pad(Builder *b, Op *op) {
    Border border;
    border_of(op, &border);
    return build_bordered(b, op, &border, operand(op, 2) ? load_scalar(operand(op, 2)) : expr_zero(b->module, DT_I64));
}

// Without sizes the pieces are equal, but the last may be shorter.
static bool pieces_of(Op *op, int *axis, Dims *sizes) {
    const Value *x = operand(op, 0);
    int count = op->results.count;
    *sizes = (Dims){0};
    *axis = 0;
    if (!require_rank(op, 0, 1, MAX_RANK - 1) || !resolve_axis(op, attr_int(op, "axis"), rank(x), axis) ||
        (operand(op, 1) && !operand_integer_list(op, 1, sizes)))
        return false;
    const Dim *whole = extent(x, *axis), *rest = whole;
    bool is_even = !sizes->count && !attr_int(op, "num_outputs"), is_given = sizes->count;
    for (int i = 0; !is_given && i < count; i++) {
        const Dim *each = (is_even ? dim_div : dim_ceil_div)(whole, constant(op, count));
        PUSH(&op->module->arena, *sizes,
             is_even ? each : dim_max(dim_min(each, dim_sub(whole, dim_times(each, i))), constant(op, 0)));
    }
    if (!count || sizes->count != count || (attr_int(op, "num_outputs") && attr_int(op, "num_outputs") != count))
        return op_error(op, "it has %d results, which is not the number of its pieces", count);
    FOR_EACH (size, *sizes) {
        if (!require_extents(op, SHAPE(*size)))
            return false;
        rest = dim_sub(rest, *size);
    }
    return require_equal(op, dim_sub(whole, rest), whole, "the pieces take {0} elements, but the axis has {1}");
}

static bool infer_split(Op *op) {
    int axis;
    Dims sizes;
    bool ok = pieces_of(op, &axis, &sizes);
    const Value *x = operand(op, 0);
    const Dim **contents = rank(x) == 1 ? x->contents : NULL;
    FOR_EACH (size, sizes)
        contents = dim_is_constant(*size) ? contents : NULL;
    for (int i = 0; ok && i < sizes.count; i++) {
        set_result(op, i, dtype(x), shape_with(shape(x), axis, sizes.items[i]));
        if (contents && !result(op, i)->is_read)
            result(op, i)->contents = contents;
        contents = contents ? contents + dim_value(sizes.items[i]) : NULL;
    }
    return ok;
}

static Value *lower_split(Builder *b, Op *op) {
    int axis = axis_in(op, attr_int(op, "axis"), rank(operand(op, 0)));
    const Dim *start = constant(op, 0);
    Value *first = NULL;
    for (int i = 0; i < op->results.count; start = dim_add(start, extent(result(op, i++), axis))) {
        Shape at = indices_of(result(op, i));
        Value *piece = build_map(b, shape(result(op, i)),
                                 expr_load(operand(op, 0), shape_with(at, axis, dim_add(at.dims[axis], start))));
        if (i)
            set_lowered(b, op, i, piece);
        first = first ? first : piece;
    }
    return first;
}

static int batch_axes(const Op *op) { return attr_find(op, "batch_dims") ? (int)attr_int(op, "batch_dims") : 0; }

// The extents that the rows of the indices pick. Their first axes may be the data's own.
static bool picked_shape(Op *op, Shape *extents) {
    Shape x = shape(operand(op, 0)), indices = shape(operand(op, 1));
    int64_t batch = attr_find(op, "batch_dims") ? attr_int(op, "batch_dims") : 0;
    *extents = (Shape){0};
    if (!require_indices(op, 1) || !require_rank(op, 1, 1, MAX_RANK - 1))
        return false;
    if (batch < 0 || batch >= indices.rank)
        return op_error(op, "attribute 'batch_dims' is %ld, but the indices have rank %d", batch, indices.rank);
    if (!dim_is_constant(shape_last(indices)) || dim_value(shape_last(indices)) > x.rank - batch)
        return op_error(op, "a row of indices has %s elements, but must have a fixed number, %ld at most",
                        dim_text(shape_last(indices)), x.rank - batch);
    for (int i = 0; i < batch; i++)
        if (!require_equal(op, x.dims[i], indices.dims[i], "the data and the indices have batches of {0} and {1}"))
            return false;
    Shape rest = shape_range(x, (int)(batch + dim_value(shape_last(indices))), x.rank);
    if (!require_result_rank(op, indices.rank - 1 + rest.rank))
        return false;
    *extents = shape_join(shape_range(indices, 0, indices.rank - 1), rest);
    return true;
}

static Position picked_position(const Op *op, Shape at) {
    Value *x = operand(op, 0), *indices = operand(op, 1);
    int leading = rank(indices) - 1, batch = batch_axes(op), end = batch + (int)dim_value(extent(indices, leading));
    Position position = {0};
    for (int i = 0; i < rank(x); i++) {
        Shape in_row = shape_insert(shape_range(at, 0, leading), leading, constant(op, i - batch));
        position.at[i] = i >= batch && i < end ? signed_index(op, expr_load(indices, in_row), extent(x, i))
                                               : expr_dim(at.dims[i < batch ? i : leading + i - end]);
    }
    return position;
}

static bool infer_gather_nd(Op *op) {
    Shape extents;
    return picked_shape(op, &extents) && set_result(op, 0, dtype(operand(op, 0)), extents);
}

static Value *lower_gather_nd(Builder *b, Op *op) {
    return map_result(b, op, load_from(operand(op, 0), picked_position(op, result_indices(op))));
}

static bool infer_scatter_nd(Op *op) {
    const Value *x = operand(op, 0);
    Shape extents;
    return picked_shape(op, &extents) && require_shape(op, 2, extents) && require_same_dtype(op, x, operand(op, 2)) &&
           set_result(op, 0, dtype(x), shape(x));
}

static Value *lower_scatter_nd(Builder *b, Op *op) {
    Value *x = operand(op, 0), *updates = operand(op, 2);
    Shape at = shape_indices(shape(updates), rank(x));
    const Expr *stored = expr_load(updates, at);
    if (!attr_is(op, "reduction", "none"))
        stored = expr_binary(expr_kind_named(attr_text(op, "reduction")), stored, expr_result(b->module, dtype(x)));
    return build_scatter(b, shape(x), load_element(x), shape(updates), rank(operand(op, 1)) - 1,
                         offset_within(b->module, shape(x), picked_position(op, at)), expr_cast(stored, dtype(x)));
}

OP(ONNX_RESHAPE, "onnx.Reshape", "data shape#", "allowzero:int=0", "reshaped", infer_reshape, lower_reshape, COPIES_FIRST)
OP(ONNX_PAD, "onnx.Pad", "data pads# constant_value? axes#?", "mode:constant|reflect|edge|wrap=constant", "output", infer_pad, lower_pad)
OP(ONNX_SPLIT, "onnx.Split", "input split#?", "axis:int=0 num_outputs:int=0", "...", infer_split, lower_split)
OP(ONNX_GATHER_ND, "onnx.GatherND", "data indices", "batch_dims:int=0", "output", infer_gather_nd, lower_gather_nd)
OP(ONNX_SCATTER_ND, "onnx.ScatterND", "data indices updates", "reduction:none|add|mul|max|min=none", "output", infer_scatter_nd, lower_scatter_nd)
