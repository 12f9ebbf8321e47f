// Ops that read or write a regular range of a tensor.
#include "ir/paddle/indexing.h"

// Along each axis of the operand: the first element taken, the step to the next, and how many.
typedef struct {
    Shape starts, steps, extents;
    uint32_t dropped_axes;
} Slicing;

// A bound counts from the end if it is negative, and stops at the ends of the axis.
static const Dim *clamp_bound(const Dim *bound, const Dim *size, bool is_start) {
    // Exports write "to the end" as the largest i32, which text rounds to this.
    const int64_t far = 2147480000;
    if (dim_is_constant(bound) && !dim_is_constant(size)) {
        int64_t given = dim_value(bound);
        if (given >= far || given <= -far)
            return given > 0 ? size : dim_like(size, 0);
        // A start beyond the axis, or an end before it, leaves nothing however far out it is.
        if (is_start ? given >= 0 : given < 0)
            return is_start ? bound : dim_add(bound, size);
    }
    if (dim_is(bound, 0) || bound->facts.low >= 0)
        return dim_is(bound, 0) ? bound : dim_min(bound, size);
    // The run computes both sides, so the one not taken must not overflow on the largest i64 either.
    const Dim *zero = dim_like(size, 0), *from_end = dim_max(dim_add(dim_min(bound, zero), size), zero);
    return dim_if_negative(bound, from_end, dim_min(bound, size));
}

// A range that runs backwards is one that runs forwards over the mirrored axis, in which bound i becomes -1 - i.
static const Dim *mirror_if_backwards(const Dim *step, const Dim *bound) {
    if (step->facts.low >= 0)
        return bound;
    const Dim *far = dim_like(bound, INT64_MAX / 2), *near = dim_max(dim_min(bound, far), dim_times(far, -1));
    return dim_if_negative(step, dim_sub(dim_like(bound, -1), near), bound);
}

typedef struct {
    const Dim *start, *end, *step;
} Range;

static bool take_range(Op *op, Slicing *slicing, int axis, Range range) {
    const Dim *size = extent(operand(op, 0), axis), *zero = constant(op, 0);
    const Dim *given_end = mirror_if_backwards(range.step, range.end), *end = clamp_bound(given_end, size, false);
    const Dim *start = clamp_bound(mirror_if_backwards(range.step, range.start), size, true);
    if (op->kind == OP_SLICE && slicing->dropped_axes >> axis & 1) // x[-1] is written as the range from -1 to 0
        end = dim_if_negative(range.start, if_zero(range.end, size, end), end);
    bool is_prefix = dim_is(start, 0) && !(dim_is_constant(given_end) && dim_value(given_end) < 0);
    const Dim *span = is_prefix ? end : dim_max(dim_sub(end, start), zero);
    const Dim *stride = dim_max(range.step, dim_times(range.step, -1));
    slicing->starts.dims[axis] = dim_if_negative(range.step, dim_sub(dim_plus(size, -1), start), start);
    slicing->steps.dims[axis] = range.step;
    slicing->extents.dims[axis] = dim_plus(dim_div(dim_plus(span, -1), stride), 1);
    return require_at_most(op, constant(op, 1), stride, "a step is 0");
}

static bool dropped_axes_of(Op *op, uint32_t *axes) {
    const Attr *given = attr_find(op, op->kind == OP_SLICE ? "decrease_axis" : "decrease_axes");
    for (int i = 0, axis; given && i < given->list.count; i++) {
        if (!resolve_axis(op, given->list.items[i].integer, rank(operand(op, 0)), &axis))
            return false;
        *axes |= 1U << axis;
    }
    return true;
}

// The op's last operands are the starts, the ends and, unless it is a plain slice, the steps.
static bool slicing_of(Op *op, Slicing *slicing) {
    Shape x = shape(operand(op, 0)), starts, ends, steps = {0};
    int count = attr_count(op, "axes"), first = op->kind == OP_SET_VALUE_WITH_TENSOR ? 2 : 1;
    bool has_steps = op->kind != OP_SLICE;
    *slicing = (Slicing){x, x, x, 0};
    for (int i = 0; i < x.rank; i++) {
        slicing->starts.dims[i] = constant(op, 0);
        slicing->steps.dims[i] = constant(op, 1);
    }
    if (!require_rank(op, 0, count || !has_steps, MAX_RANK - 1) || !operand_integers(op, first, &starts) ||
        !operand_integers(op, first + 1, &ends) || (has_steps && !operand_integers(op, first + 2, &steps)) ||
        !dropped_axes_of(op, &slicing->dropped_axes))
        return false;
    if (starts.rank != count || ends.rank != count)
        return op_error(op, "it has %d axes, %d starts and %d ends", count, starts.rank, ends.rank);
    if (has_steps && steps.rank != count)
        return op_error(op, "it has %d axes and %d steps", count, steps.rank);
    for (int i = 0, axis; i < count; i++)
        if (!resolve_axis(op, attr_item(op, "axes", i)->integer, x.rank, &axis) ||
            !take_range(op, slicing, axis,
                        (Range){starts.dims[i], ends.dims[i], has_steps ? steps.dims[i] : constant(op, 1)}))
            return false;
    return true;
}

// Where the range's element `at` lies in the operand. `at` lacks the axes in `missing`.
static Shape sliced_position(const Slicing *slicing, Shape at, uint32_t missing) {
    Shape position = slicing->starts;
    for (int axis = 0, kept = 0; axis < position.rank; axis++)
        if (!(missing >> axis & 1))
            position.dims[axis] = dim_add(position.dims[axis], dim_mul(at.dims[kept++], slicing->steps.dims[axis]));
    return position;
}

// One computed bound spoils what Paddle declares for all the axes that are cut, as in x[i, 1:3].
static void doubt_cut_axes(Op *op, uint32_t dropped) {
    if (op->kind != OP_SLICE || !(is_computed_in_file(operand(op, 1)) || is_computed_in_file(operand(op, 2))))
        return;
    FOR_EACH (given, attr_find(op, "axes")->list) {
        uint32_t bit = 1U << axis_in(op, given->integer, rank(operand(op, 0)));
        misdeclared(op)->axes |= (bit & ~dropped) >> __builtin_popcount(dropped & (bit - 1));
    }
}

static bool infer_slice(Op *op) {
    const Value *x = operand(op, 0);
    Slicing slicing;
    if (!slicing_of(op, &slicing))
        return false;
    for (int i = 0; i < rank(x); i++)
        if (slicing.dropped_axes >> i & 1 &&
            !require_equal(op, slicing.extents.dims[i], constant(op, 1),
                           "an index is out of range: it picks {0} elements of an axis that is dropped, not one"))
            return false;
    set_result(op, 0, dtype(x), shape_drop(slicing.extents, slicing.dropped_axes));
    doubt_cut_axes(op, slicing.dropped_axes);
    // Programs translated from Paddle 2, which had no rank 0, declare one element instead.
    const Type *declared = result(op, 0)->declared;
    if (!rank(result(op, 0)) && declared && shape_equal(declared->shape, SHAPE(constant(op, 1))))
        misdeclared(op)->axes = ~0U;
    return true;
}

static Value *lower_slice(Builder *b, Op *op) {
    Slicing slicing;
    slicing_of(op, &slicing);
    return map_result(b, op,
                      expr_load(operand(op, 0), sliced_position(&slicing, result_indices(op), slicing.dropped_axes)));
}

// An extent of -1 takes the rest of the axis.
static bool infer_crop(Op *op) {
    const Value *x = operand(op, 0);
    Shape extents, starts;
    if (!operand_integers(op, 1, &extents) || !operand_integers(op, 2, &starts))
        return false;
    if (extents.rank != rank(x) || starts.rank != rank(x))
        return op_error(op, "it has %d extents and %d offsets for %d axes", extents.rank, starts.rank, rank(x));
    for (int i = 0; i < rank(x); i++) {
        const Dim *rest = dim_sub(extent(x, i), starts.dims[i]);
        extents.dims[i] = if_zero(dim_plus(extents.dims[i], 1), rest, extents.dims[i]);
        if (!require_at_most(op, extents.dims[i], rest, "it takes {0} elements, but {1} follow the offset"))
            return false;
    }
    return require_extents(op, starts) && require_extents(op, extents) && set_result(op, 0, dtype(x), extents);
}

static Value *lower_crop(Builder *b, Op *op) {
    Shape at = result_indices(op), starts;
    if (!operand_integers(op, 2, &starts))
        return NULL;
    for (int i = 0; i < at.rank; i++)
        at.dims[i] = dim_add(at.dims[i], starts.dims[i]);
    return map_result(b, op, expr_load(operand(op, 0), at));
}

// The range's extents, or a position in it, as the assigned value meets them: without the dropped axes, and with
// `filler` for each new axis.
static bool as_value_sees(Op *op, const Slicing *slicing, Shape range, int64_t filler, Shape *seen) {
    int added = 0, count = attr_count(op, "none_axes");
    *seen = (Shape){0};
    if (!require_result_rank(op, shape_drop(range, slicing->dropped_axes).rank + count))
        return false;
    for (int axis = 0; axis <= range.rank; axis++) {
        for (; added < count && (axis == range.rank || attr_item(op, "none_axes", added)->integer <= axis); added++)
            shape_append(seen, constant(op, filler));
        if (axis < range.rank && !(slicing->dropped_axes >> axis & 1))
            shape_append(seen, range.dims[axis]);
    }
    return true;
}

static bool assigned_shape(Op *op, Shape *extents) {
    if (op->kind == OP_SET_VALUE_WITH_TENSOR) {
        *extents = shape(operand(op, 1));
        return require_same_dtype(op, operand(op, 0), operand(op, 1));
    }
    return shape_attribute(op, 0, extents) &&
           require_equal(op, constant(op, attr_count(op, "values")), volume(op->module, *extents),
                         "it has {0} values, but their shape has {1}");
}

// An index out of range makes the range empty, and nothing is written.
static bool infer_set_value(Op *op) {
    const Value *x = operand(op, 0);
    Slicing slicing;
    Shape own, target;
    if (!slicing_of(op, &slicing) || !assigned_shape(op, &own) ||
        !as_value_sees(op, &slicing, slicing.extents, 1, &target))
        return false;
    return require_expands_to(op, own, target) && set_result(op, 0, dtype(x), shape(x));
}

static Value *assigned_value(Builder *b, Op *op) {
    if (op->kind == OP_SET_VALUE_WITH_TENSOR)
        return operand(op, 1);
    DType element = dtype(operand(op, 0));
    void *data = NEW(&b->module->arena, Scalar, attr_count(op, "values"));
    for (int i = 0; i < attr_count(op, "values"); i++)
        scalar_store(data, i, element, attr_scalar(attr_item(op, "values", i), element));
    return build_constant(b, tensor_type(element, attr_shape(op, "shape")), data);
}

// A scatter, so that where the operand dies the cost is that of the range alone.
static Value *lower_set_value(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Slicing slicing;
    slicing_of(op, &slicing);
    Shape at = shape_indices(slicing.extents, rank(x)), target, in_target;
    as_value_sees(op, &slicing, slicing.extents, 1, &target);
    as_value_sees(op, &slicing, at, 0, &in_target);
    const Dim *offset = offset_in(b->module, shape(x), sliced_position(&slicing, at, 0));
    return build_scatter(b, shape(x), load_element(x), slicing.extents, 0, expr_dim(offset),
                         load_expanded(assigned_value(b, op), target, in_target));
}

#define RANGE "axes:ints decrease_axes:ints=[] none_axes:ints=[]"
OP(SLICE, "pd_op.slice", "input starts# ends#", "axes:ints infer_flags:ints=[] decrease_axis:ints=[]", "out", infer_slice, lower_slice, COPIES_FIRST)
OP(STRIDED_SLICE, "pd_op.strided_slice", "x starts# ends# strides#", "axes:ints", "out", infer_slice, lower_slice, COPIES_FIRST)
OP(CROP, "pd_op.crop", "x shape# offsets#", "", "out", infer_crop, lower_crop)
OP(SET_VALUE, "pd_op.set_value", "x starts# ends# steps#", RANGE " shape:ints=[1] values:reals", "out", infer_set_value, lower_set_value, COPIES_FIRST | COPIES_ATTRIBUTE)
OP(SET_VALUE_WITH_TENSOR, "pd_op.set_value_with_tensor", "x values starts# ends# steps#", RANGE, "out", infer_set_value, lower_set_value)
