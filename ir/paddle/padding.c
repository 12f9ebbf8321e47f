// Ops that add a border to a tensor.
#include "ir/paddle/padding.h"

static bool is_mode(const Op *op, const char *modes) {
    return text_is_one_of(attr_find(op, "mode") ? attr_text(op, "mode") : "constant", modes);
}

static bool border_of_every_axis(Op *op, Border *border) {
    int axes = rank(operand(op, 0));
    if (!require_ints(op, "paddings", 2 * axes, 0) || !require_one_element(op, 1))
        return false;
    for (int i = 0; i < 2 * axes; i++)
        shape_append(i % 2 ? &border->after : &border->before, constant(op, attr_item(op, "paddings", i)->integer));
    return true;
}

// The pairs run from the last spatial axis to the first. A negative amount crops.
static bool border_of_volume(Op *op, Border *border) {
    Shape given;
    if (!require_rank(op, 0, 5, 5) || !operand_integers(op, 1, &given))
        return false;
    if (given.rank != 6)
        return op_error(op, "operand 'paddings' must have 6 elements, not %d", given.rank);
    for (int axis = 0, pair = attr_is(op, "data_format", "NDHWC") ? 6 : 8; axis < 5; axis++, pair -= 2) {
        bool is_spatial = pair >= 0 && pair < 6;
        shape_append(&border->before, is_spatial ? given.dims[pair] : constant(op, 0));
        shape_append(&border->after, is_spatial ? given.dims[pair + 1] : constant(op, 0));
    }
    return true;
}

static bool border_of(Op *op, Border *border) {
    *border = (Border){0};
    return op->kind == OP_PAD ? border_of_every_axis(op, border) : border_of_volume(op, border);
}

static const Dim *kept_extent(const Border *border, int axis, const Dim *size) {
    const Dim *zero = dim_like(size, 0);
    return dim_add(size, dim_add(dim_min(border->before.dims[axis], zero), dim_min(border->after.dims[axis], zero)));
}

bool infer_bordered(Op *op, const Border *border) {
    Shape extents = shape(operand(op, 0));
    for (int i = 0; i < extents.rank; i++) {
        const Dim *size = extents.dims[i], *widest = dim_max(border->before.dims[i], border->after.dims[i]);
        extents.dims[i] = dim_add(size, dim_add(border->before.dims[i], border->after.dims[i]));
        if (is_mode(op, "constant") || dim_is(widest, 0))
            continue;
        const Dim *needed = is_mode(op, "reflect") ? dim_plus(widest, 1) : constant(op, 1);
        if (!require_at_most(op, needed, is_mode(op, "wrap") ? kept_extent(border, i, size) : size,
                             "the border needs an axis of at least {0} elements, not {1}"))
            return false;
    }
    return require_extents(op, extents) && set_result(op, 0, dtype(operand(op, 0)), extents);
}

// The element that stands for `index`, which may lie off the axis.
static const Dim *folded_index(const Op *op, const Border *border, int axis, const Dim *index) {
    const Dim *size = extent(operand(op, 0), axis), *last = dim_plus(size, -1);
    if (is_mode(op, "circular"))
        return dim_mod(index, size);
    if (is_mode(op, "wrap")) { // around what cropping has left
        const Dim *zero = constant(op, 0), *first = dim_sub(zero, dim_min(border->before.dims[axis], zero));
        return dim_add(first, dim_mod(dim_sub(index, first), kept_extent(border, axis, size)));
    }
    if (is_mode(op, "replicate edge"))
        return dim_min(dim_max(index, constant(op, 0)), last);
    return dim_min(dim_max(index, dim_times(index, -1)), dim_sub(dim_times(last, 2), index));
}

Value *build_bordered(Builder *b, const Op *op, const Border *border, const Expr *fill) {
    Value *x = operand(op, 0);
    Shape at = result_indices(op);
    const Expr *inside = expr_true(b->module);
    for (int i = 0; i < at.rank; i++) {
        at.dims[i] = dim_sub(at.dims[i], border->before.dims[i]);
        if (is_mode(op, "constant"))
            inside = expr_and(inside, expr_in_range(expr_dim(at.dims[i]), extent(x, i)));
        else if (!dim_is(dim_max(border->before.dims[i], border->after.dims[i]), 0))
            at.dims[i] = folded_index(op, border, i, at.dims[i]);
    }
    return map_result(b, op, expr_guard(inside, expr_load(x, at), expr_cast(fill, dtype(x))));
}

static bool infer_pad(Op *op) {
    Border border;
    return border_of(op, &border) && infer_bordered(op, &border);
}

static Value *lower_pad(Builder *b, Op *op) {
    Border border;
    border_of(op, &border);
    DType element = dtype(operand(op, 0));
    return build_bordered(b, op, &border,
                          op->kind == OP_PAD
                              ? load_scalar(operand(op, 1))
                              : expr_constant(b->module, element, attr_scalar(attr_find(op, "pad_value"), element)));
}

OP(PAD, "pd_op.pad", "x pad_value", "paddings:ints", "out", infer_pad, lower_pad, COPIES_ALL)
OP(PAD3D, "pd_op.pad3d", "x paddings#", "mode:constant|reflect|replicate|circular=constant pad_value:real=0 data_format:NCDHW|NDHWC=NCDHW", "out", infer_pad, lower_pad, COPIES_FIRST | COPIES_ATTRIBUTE)
