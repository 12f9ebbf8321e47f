// Softmax, which unlike Paddle's has no floor under its exponents.
#include "ir/paddle/norm.h"

// With `flatten`, as before opset 13, a row is all the axes from `axis` on.
static Value *normalise(Builder *b, Op *op, const Expr *(*along)(Builder *, Value *, int, Floor)) {
    Value *x = operand(op, 0);
    int axis = axis_in(op, attr_int(op, "axis"), rank(x));
    if (has_flag(op, "flatten") && axis < rank(x) - 1)
        x = build_reshape(b, x, shape_insert(shape_range(shape(x), 0, axis), axis, volume(b->module, shape_range(shape(x), axis, rank(x)))));
    return build_map(b, shape(x), along(b, x, axis, FLOOR_NONE));
}

static Value *lower_softmax(Builder *b, Op *op) { return normalise(b, op, softmax_along); }

static Value *lower_log_softmax(Builder *b, Op *op) { return normalise(b, op, log_softmax_along); }

OP(ONNX_SOFTMAX, "onnx.Softmax", "input", "axis:int=-1 flatten:int=0", "output", infer_softmax, lower_softmax)
OP(ONNX_LOG_SOFTMAX, "onnx.LogSoftmax", "input", "axis:int=-1 flatten:int=0", "output", infer_softmax, lower_log_softmax)
