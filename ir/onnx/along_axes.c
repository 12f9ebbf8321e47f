// Softmax, which unlike Paddle's has no floor under its exponents; and extremes, whose axes may be empty.
#include "ir/paddle/norm.h"

// With `flatten`, as before opset 13, a row is all the axes from `axis` on.
static Value *normalise(Builder *b, Op *op, const Expr *(*along)(Builder *, Value *, int, Floor)) {
    Value *x = operand(op, 0);
    int axis = axis_in(op, attr_int(op, "axis"), rank(x));
    if (has_flag(op, "flatten") && axis < rank(x) - 1)
        x = build_reshape(b, x,
                          shape_insert(shape_range(shape(x), 0, axis), axis,
                                       volume(b->module, shape_range(shape(x), axis, rank(x)))));
    return build_map(b, shape(x), along(b, x, axis, FLOOR_NONE));
}

// The peak's own 1 is kept out of the sum, where it would swamp the shares that a logarithm near 0 consists of.
static const Expr *log_share_along(Builder *b, Value *x, int axis, Floor floor) {
    Shape extents = shape(x);
    const Expr *peak = load_broadcast(build_reduce_axes(b, EXPR_MAX, extents, 1U << axis, load_element(x)), extents);
    const Expr *gap = expr_sub(load_element(x), peak), *zero = expr_like(gap, 0), *is_peak = expr_eq(gap, zero);
    Value *peaks = build_reduce_axes(b, EXPR_ADD, extents, 1U << axis, expr_cast(is_peak, gap->dtype));
    Value *others = build_reduce_axes(b, EXPR_ADD, extents, 1U << axis, expr_select(is_peak, zero, expr_exp(gap)));
    const Expr *excess = expr_add(plus(load_element(peaks), -1), load_element(others));
    return expr_sub(gap, load_broadcast(build_map(b, shape(others), expr_unary(EXPR_LOG1P, excess)), extents));
}

static Value *lower_softmax(Builder *b, Op *op) { return normalise(b, op, softmax_along); }

static Value *lower_log_softmax(Builder *b, Op *op) { return normalise(b, op, log_share_along); }

// No axes are all of them.
static bool reduced_axes(Op *op, uint32_t *axes) {
    bool ok = named_axes_of(op, axes);
    *axes = *axes ? *axes : ~0U;
    return ok;
}

static bool infer_extreme(Op *op) {
    uint32_t axes;
    return reduced_axes(op, &axes) &&
           set_result(op, 0, dtype(operand(op, 0)), reduced_shape(op, axes, attr_bool(op, "keepdim")));
}

static Value *lower_extreme(Builder *b, Op *op) {
    uint32_t axes;
    reduced_axes(op, &axes);
    return build_reduce_axes(b, combiner_of(op), shape(operand(op, 0)), axes, load_element(operand(op, 0)));
}

OP(ONNX_EXTREME, "onnx.extreme", "x axis#", "combiner:max|min keepdim:bool=false", "y", infer_extreme, lower_extreme)
OP(ONNX_SOFTMAX, "onnx.Softmax", "input", "axis:int=-1 flatten:int=0", "output", infer_softmax, lower_softmax)
OP(ONNX_LOG_SOFTMAX, "onnx.LogSoftmax", "input", "axis:int=-1 flatten:int=0", "output", infer_softmax, lower_log_softmax)
