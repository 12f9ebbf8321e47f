// Ops that repeat, mirror, rotate or mask a tensor's elements.
#include "ir/paddle/axes.h"
#include "ir/paddle/indexing.h"

static bool expansion_target(Op *op, Shape *target) {
    if (op->kind == OP_EXPAND)
        return operand_integers(op, 1, target);
    if (!operand(op, 1) && !require_result_rank(op, attr_count(op, "target_shape")))
        return false;
    *target = operand(op, 1) ? shape(operand(op, 1)) : attr_shape(op, "target_shape");
    return true;
}

// In a target that is given as numbers, -1 keeps the operand's extent.
static bool infer_expand(Op *op) {
    const Value *x = operand(op, 0);
    Shape target = {0};
    if (!expansion_target(op, &target))
        return false;
    if (target.rank < rank(x))
        return op_error(op, "the target has rank %d, which is below the operand's %d", target.rank, rank(x));
    for (int i = 0; i < rank(x); i++) {
        const Dim **wanted = &target.dims[target.rank - rank(x) + i], *own = extent(x, i);
        if (!require_at_most(op, constant(op, -1), *wanted, "the target has the negative extent {1}"))
            return false;
        if (dim_is_constant(*wanted) || (*wanted)->facts.late)
            *wanted = dim_if_negative(*wanted, own, *wanted);
    }
    return require_expands_to(op, shape(x), target) && require_extents(op, target) &&
           set_result(op, 0, dtype(x), target);
}

static Value *lower_expand(Builder *b, Op *op) {
    return map_result(b, op, load_broadcast(operand(op, 0), shape(result(op, 0))));
}

// The extents that all the tensors of a list are expanded to.
static bool shared_extents(Op *op, Values items, Shape *extents) {
    *extents = (Shape){0};
    if (op->kind == OP_MESHGRID && !require_result_rank(op, items.count))
        return false;
    FOR_EACH (item, items) {
        if (op->kind == OP_MESHGRID && rank(*item) > 1)
            return op_error(op, "each tensor must have rank 0 or 1, not %d", rank(*item));
        if (op->kind == OP_MESHGRID)
            shape_append(extents, element_count(*item));
        else if (!broadcast_shapes(op, *extents, shape(*item), extents))
            return false;
    }
    return true;
}

static bool infer_expand_all(Op *op) {
    Values items = list_items(operand(op, 0));
    Shape extents;
    if (!shared_extents(op, items, &extents))
        return false;
    begin_list(result(op, 0));
    FOR_EACH (item, items)
        add_list_item(result(op, 0), dtype(*item), extents);
    return true;
}

static Value *lower_expand_all(Builder *b, Op *op) {
    Values items = list_items(operand(op, 0));
    for (int i = 0; i < items.count; i++) {
        Value *x = items.items[i];
        Shape extents = shape(result(op, 0)->items.items[i]);
        const Expr *element =
            op->kind == OP_MESHGRID ? expr_load(x, shape_indices(shape(x), i)) : load_broadcast(x, extents);
        set_lowered_item(result(op, 0), i, build_map(b, extents, element));
    }
    return result(op, 0);
}

// The shorter of the shape and the counts is filled up with ones in front.
static bool infer_tile(Op *op) {
    Shape x = shape(operand(op, 0)), counts;
    if (!operand_integers(op, 1, &counts) || !require_extents(op, counts))
        return false;
    Shape extents = x.rank > counts.rank ? x : counts;
    for (int back = 1; back <= x.rank && back <= counts.rank; back++)
        extents.dims[extents.rank - back] = dim_mul(x.dims[x.rank - back], counts.dims[counts.rank - back]);
    return set_result(op, 0, dtype(operand(op, 0)), extents);
}

static Value *lower_tile(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape all = result_indices(op), at = shape_range(all, all.rank - rank(x), all.rank);
    for (int i = 0; i < at.rank; i++)
        at.dims[i] = dim_mod(at.dims[i], extent(x, i));
    return map_result(b, op, expr_load(x, at));
}

// A positive `output_size` states the length that the repeats come to.
static bool infer_repeat_interleave(Op *op) {
    const Value *x = operand(op, 0);
    int axis;
    if (!require_rank(op, 0, 1, MAX_RANK - 1) || !resolve_axis(op, attr_int(op, "axis"), rank(x), &axis))
        return false;
    const Dim *length = late_extent(result(op, 0), 0), *stated = constant(op, attr_int(op, "output_size"));
    if (op->kind == OP_REPEAT_INTERLEAVE) {
        if (!require_extents(op, SHAPE(constant(op, attr_int(op, "repeats")))))
            return false;
        length = dim_times(extent(x, axis), attr_int(op, "repeats"));
    } else if (!require_indices(op, 1) || !require_shape(op, 1, SHAPE(extent(x, axis)))) {
        return false;
    }
    Check is_as_stated = {CHECK_EQUAL, length, stated, "the repeats come to {0}, but 'output_size' is {1}", true};
    return (dim_value(stated) <= 0 || require(op, is_as_stated)) &&
           set_result(op, 0, dtype(x), shape_with(shape(x), axis, length));
}

static Value *lower_repeat_interleave(Builder *b, Op *op) {
    Value *x = operand(op, 0), *repeats = operand(op, 1);
    int axis = axis_in(op, attr_int(op, "axis"), rank(x));
    Shape at = result_indices(op);
    if (!repeats)
        return map_result(b, op, expr_load(x, shape_with(at, axis, dim_over(at.dims[axis], attr_int(op, "repeats")))));
    const Dim *length = extent(result(op, 0), axis);
    build_binding(b, length, build_total_length(b, op, repeats));
    return map_result(b, op,
                      load_picked(x, at, axis, expr_load(build_owners(b, repeats, length), SHAPE(at.dims[axis]))));
}

// How far each axis of `extents` turns. With no axes given, the tensor turns as one row.
static bool rotation_of(Op *op, Shape *extents, Shape *turns) {
    int named = attr_count(op, "axis");
    Shape shifts;
    *extents = *turns = named ? shape(operand(op, 0)) : SHAPE(element_count(operand(op, 0)));
    for (int i = 0; i < turns->rank; i++)
        turns->dims[i] = constant(op, 0);
    if (!operand_integers(op, 1, &shifts))
        return false;
    if (shifts.rank != (named ? named : 1))
        return op_error(op, "it has %d shifts for %d axes", shifts.rank, named);
    for (int i = 0, axis = 0; i < shifts.rank && turns->rank; i++) {
        if (named && !resolve_axis(op, attr_item(op, "axis", i)->integer, turns->rank, &axis))
            return false;
        turns->dims[axis] = dim_add(turns->dims[axis], shifts.dims[i]);
    }
    return true;
}

static bool infer_roll(Op *op) {
    Shape extents, turns;
    return rotation_of(op, &extents, &turns) && set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 0)));
}

static Value *lower_roll(Builder *b, Op *op) {
    Shape extents, turns;
    rotation_of(op, &extents, &turns);
    Shape at = shape_indices(extents, 0);
    for (int i = 0; i < at.rank; i++) {
        const Dim *source = dim_sub(at.dims[i], dim_mod(turns.dims[i], extents.dims[i]));
        at.dims[i] = dim_if_negative(source, dim_add(source, extents.dims[i]), source);
    }
    return build_map(b, extents, expr_load(build_reshape(b, operand(op, 0), extents), at));
}

static bool infer_flip(Op *op) {
    uint32_t axes;
    return named_axes_of(op, &axes) && set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 0)));
}

static Value *lower_flip(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    uint32_t axes;
    named_axes_of(op, &axes);
    Shape at = result_indices(op);
    for (int i = 0; i < at.rank; i++)
        if (axes >> i & 1)
            at.dims[i] = dim_sub(dim_plus(extent(x, i), -1), at.dims[i]);
    return map_result(b, op, expr_load(x, at));
}

static bool infer_triangle(Op *op) {
    if (attr_int(op, "diagonal") < INT32_MIN || attr_int(op, "diagonal") > INT32_MAX)
        return op_error(op, "attribute 'diagonal' is %ld, but must fit in 32 bits", attr_int(op, "diagonal"));
    return require_rank(op, 0, 2, MAX_RANK - 1) && set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 0)));
}

static Value *lower_triangle(Builder *b, Op *op) {
    Shape at = result_indices(op);
    const Dim *column = shape_last(at), *diagonal = dim_plus(at.dims[at.rank - 2], attr_int(op, "diagonal"));
    const Expr *x = load_element(operand(op, 0)), *zero = expr_zero(b->module, x->dtype);
    const Expr *is_cut = op->kind == OP_TRIL ? expr_less(diagonal, column) : expr_less(column, diagonal);
    return map_result(b, op, expr_select(is_cut, zero, x));
}

OP(EXPAND, "pd_op.expand", "x shape#", "", "out", infer_expand, lower_expand, COPIES_FIRST)
OP(EXPAND_AS, "pd_op.expand_as", "x y?", "target_shape:ints=[]", "out", infer_expand, lower_expand, COPIES_FIRST)
OP(TILE, "pd_op.tile", "x repeat_times#", "", "out", infer_tile, lower_tile, COPIES_FIRST)
OP(FLIP, "pd_op.flip", "x axis#", "", "out", infer_flip, lower_flip, COPIES_FIRST)
OP(TRIL, "pd_op.tril", "x", "diagonal:int=0", "out", infer_triangle, lower_triangle, COPIES_FIRST)
OP(TRIU, "pd_op.triu", "x", "diagonal:int=0", "out", infer_triangle, lower_triangle, COPIES_FIRST)
OP(BROADCAST_TENSORS, "pd_op.broadcast_tensors", "input[]", "", "out", infer_expand_all, lower_expand_all)
OP(MESHGRID, "pd_op.meshgrid", "inputs[]", "", "out", infer_expand_all, lower_expand_all)
OP(REPEAT_INTERLEAVE, "pd_op.repeat_interleave", "x", "repeats:int axis:int output_size:int=-1", "out", infer_repeat_interleave, lower_repeat_interleave)
OP(REPEAT_INTERLEAVE_WITH_TENSOR_INDEX, "pd_op.repeat_interleave_with_tensor_index", "x repeats", "axis:int output_size:int=-1", "out", infer_repeat_interleave, lower_repeat_interleave)
OP(ROLL, "pd_op.roll", "x shifts#", "axis:ints=[]", "out", infer_roll, lower_roll, COPIES_FIRST)
OP(REVERSE, "pd_op.reverse", "x axis#", "", "out", infer_flip, lower_flip)
