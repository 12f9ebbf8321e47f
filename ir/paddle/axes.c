#include "ir/paddle/axes.h"

bool named_axes_of(Op *op, uint32_t *axes) {
    Shape given;
    *axes = 0;
    if (!operand_constants(op, 1, &given))
        return false;
    for (int i = 0, axis; i < given.rank; i++) {
        if (!resolve_axis(op, dim_value(given.dims[i]), rank(operand(op, 0)), &axis))
            return false;
        *axes |= 1U << axis;
    }
    return true;
}

Shape reduced_shape(const Op *op, uint32_t axes, bool keep) {
    Shape extents = shape(operand(op, 0));
    for (int i = 0; i < extents.rank; i++)
        if (axes >> i & 1)
            extents.dims[i] = constant(op, 1);
    return keep ? extents : shape_drop(extents, axes);
}

const Expr *count_along(const Value *x, uint32_t axes, DType dtype) {
    Module *module = module_of(x);
    return expr_dim_as(dtype, volume(module, shape_drop(shape(x), ~axes)));
}

Value *mean_along(Builder *b, const Value *x, uint32_t axes, const Expr *element) {
    Value *sum = build_reduce_axes(b, EXPR_ADD, shape(x), axes, element);
    return build_map(b, shape(sum), expr_div(load_element(sum), count_along(x, axes, dtype(sum))));
}

Value *centre_along(Builder *b, Value *x, uint32_t axes) {
    return build_cast(b, mean_along(b, x, axes, expr_cast(load_element(x), DT_F64)), dtype_computed(dtype(x)));
}

Value *log_of_sum_of_exp(Builder *b, Shape extents, uint32_t axes, const Expr *exponent) {
    Value *sum = build_reduce_axes(b, EXPR_ADD, extents, axes, expr_exp(exponent));
    return build_map(b, shape(sum), expr_log(load_element(sum)));
}

Value *build_arg_extreme(Builder *b, ExprKind combiner, Shape extents, uint32_t axes, const Expr *element) {
    element = expr_widen(element);
    if (dtype_is_float(element->dtype))
        element = expr_binary(combiner, element,
                              expr_constant(b->module, element->dtype, combiner_identity(combiner, element->dtype)));
    Value *extreme = build_reduce_axes(b, combiner, extents, axes, element);
    Shape along = shape_drop(extents, ~axes);
    const Dim *offset = offset_in(b->module, along, shape_drop(shape_indices(extents, 0), ~axes));
    const Expr *candidate = expr_select(expr_eq(element, load_broadcast(extreme, extents)), expr_dim(offset),
                                        expr_dim(volume(b->module, along)));
    return build_reduce_axes(b, EXPR_MIN, extents, axes, candidate);
}

Value *at_least_vector(Builder *b, Value *x) { return rank(x) ? x : build_reshape(b, x, SHAPE(element_count(x))); }

Value *move_axis(Builder *b, Value *x, int from, int to) {
    x = at_least_vector(b, x);
    from += from < 0 ? rank(x) : 0, to += to < 0 ? rank(x) : 0;
    int order[MAX_RANK] = {0};
    for (int i = 0, next = 0; i < rank(x); i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return from == to ? x : build_transpose(b, x, order);
}
