// Activation functions.
#include "ir/paddle/norm.h"

// The floor changes no bit of the sum, and spares the CPU's exp its care for subnormal numbers.
static const Expr *over_one_plus_exp(const Expr *numerator, const Expr *x) {
    return expr_div(numerator, plus(expr_exp(expr_max(expr_like(x, LEAST_EXPONENT), x)), 1));
}

// NaN gives 0, as in Paddle.
const Expr *relu(const Expr *x) { return expr_max(x, expr_like(x, 0)); }

const Expr *sigmoid(const Expr *x) { return over_one_plus_exp(expr_like(x, 1), times(x, -1)); }

const Expr *swish(const Expr *x) { return over_one_plus_exp(x, times(x, -1)); }

// The approximate form has (1 + tanh(u)) / 2, which is the sigmoid of 2u.
const Expr *gelu(const Expr *x, bool approximate) {
    const double slope = -2 * M_2_SQRTPI * M_SQRT1_2;
    if (approximate)
        return over_one_plus_exp(x, expr_mul(x, plus(times(expr_mul(x, x), slope * 0.044715), slope)));
    return expr_mul(times(x, 0.5), plus(expr_unary(EXPR_ERF, times(x, M_SQRT1_2)), 1));
}

static const Expr *unless_positive(const Expr *x, const Expr *otherwise) {
    return expr_select(above(x, 0), x, otherwise);
}

static const Expr *elu(const Expr *x, const Expr *exponent, double alpha) {
    return unless_positive(x, times(plus(expr_exp(exponent), -1), alpha));
}

static const Expr *log_one_plus_exp(const Expr *x) { return expr_unary(EXPR_LOG1P, expr_exp(x)); }

static const Expr *softplus(const Expr *x, double beta, double threshold) {
    const Expr *scaled = times(x, beta);
    return expr_select(above(scaled, threshold), x, expr_div(log_one_plus_exp(scaled), expr_like(x, beta)));
}

// tanh(log(1 + e)) is n / (n + 2), for n = e (e + 2). Past `saturated` it is 1 in every dtype, as tanh(x) is.
static const Expr *mish(const Expr *x, double threshold) {
    const double saturated = 20;
    if (threshold < saturated)
        return expr_mul(x, expr_tanh(softplus(x, 1, threshold)));
    const Expr *power = expr_exp(expr_min(expr_like(x, saturated), x)), *n = expr_mul(power, plus(power, 2));
    return expr_mul(x, expr_div(n, plus(n, 2)));
}

// The exponent is never positive, so nothing overflows.
const Expr *logsigmoid(const Expr *x) {
    return expr_sub(expr_min(expr_like(x, 0), x), log_one_plus_exp(times(expr_abs(x), -1)));
}

// clang-format off
UNARY(relu, relu(x))
UNARY(relu6, clamp(x, 0, 6))
UNARY(leaky_relu, unless_positive(x, times(x, attr_real(op, "negative_slope"))))
UNARY(elu, elu(x, x, f32_attr(op, "alpha")))
UNARY(celu, elu(x, expr_div(x, expr_like(x, f32_attr(op, "alpha"))), f32_attr(op, "alpha")))
UNARY(selu, times(elu(x, x, f32_attr(op, "alpha")), f32_attr(op, "scale")))
UNARY(gelu, gelu(x, attr_bool(op, "approximate")))
UNARY(sigmoid, sigmoid(x))
UNARY(swish, swish(x))
UNARY(logsigmoid, logsigmoid(x))
UNARY(softplus, softplus(x, attr_real(op, "beta"), attr_real(op, "threshold")))
UNARY(mish, mish(x, f32_attr(op, "lambda")))
UNARY(softsign, expr_div(x, plus(expr_abs(x), 1)))
UNARY(hardsigmoid, clamp(plus(times(x, f32_attr(op, "slope")), f32_attr(op, "offset")), 0, 1))
UNARY(hardswish, expr_mul(x, times(clamp(plus(x, 3), 0, 6), 1.0 / 6))) // x + 3 is exact where it cancels
UNARY(hardtanh, clamp(x, f32_attr(op, "t_min"), f32_attr(op, "t_max")))
UNARY(softshrink, expr_sub(x, clamp(x, -f32_attr(op, "threshold"), f32_attr(op, "threshold"))))
UNARY(tanh_shrink, expr_sub(x, expr_tanh(x)))
UNARY(stanh, times(expr_tanh(times(x, f32_attr(op, "scale_a"))), f32_attr(op, "scale_b")))
// clang-format on

static uint32_t prelu_axes_of(const Op *op) {
    if (attr_is(op, "mode", "channel"))
        return 1U << (is_channels_last(op) ? rank(operand(op, 0)) - 1 : 1);
    return attr_is(op, "mode", "all") ? 0 : ~1U;
}

static bool infer_prelu(Op *op) {
    const Value *x = operand(op, 0), *alpha = operand(op, 1);
    if (!attr_is(op, "mode", "all") && !require_rank(op, 0, attr_is(op, "mode", "channel") ? 2 : 1, MAX_RANK - 1))
        return false;
    const Dim *count = volume(op->module, shape_drop(shape(x), ~prelu_axes_of(op)));
    return require_same_dtype(op, x, alpha) && infer_real_function(op) &&
           require_equal(op, element_count(alpha), count, "operand 'alpha' has {0} elements, but its mode needs {1}");
}

static Value *lower_prelu(Builder *b, Op *op) {
    uint32_t others = ~prelu_axes_of(op);
    Value *slopes = build_reshape(b, operand(op, 1), shape_drop(shape(result(op, 0)), others));
    const Expr *x = arg(op, 0), *slope = expr_load(slopes, shape_drop(result_indices(op), others));
    return map_result(b, op, unless_positive(x, expr_mul(x, slope)));
}

// Without `y`, the gate is the first half of the last axis of x, and y the second.
static bool infer_swiglu(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    if (y)
        return require_same_dtype(op, x, y) && require_shape(op, 1, shape(x)) && infer_real_function(op);
    if (!require_real(op, 0) || !require_rank(op, 0, 1, MAX_RANK - 1))
        return false;
    const Dim *width = shape_last(shape(x)), *half = dim_over(width, 2);
    return require_equal(op, width, dim_times(half, 2), "the last extent is {0}, but must be even") &&
           set_result(op, 0, dtype(x), shape_with(shape(x), rank(x) - 1, half));
}

static Value *lower_swiglu(Builder *b, Op *op) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    Shape at = result_indices(op);
    const Expr *gated =
        y ? expr_load(y, at)
          : expr_load(x, shape_with(at, at.rank - 1, dim_add(shape_last(at), shape_last(shape(result(op, 0))))));
    return map_result(b, op, expr_mul(swish(expr_load(x, at)), gated));
}

static bool infer_maxout(Op *op) {
    const Value *x = operand(op, 0);
    int64_t groups = attr_int(op, "groups");
    int axis;
    return require_real(op, 0) && require_rank(op, 0, 4, 4) && resolve_axis(op, attr_int(op, "axis"), 4, &axis) &&
           require_groups(op, extent(x, axis), groups) &&
           set_result(op, 0, dtype(x), shape_with(shape(x), axis, dim_over(extent(x, axis), groups)));
}

static Value *lower_maxout(Builder *b, Op *op) {
    Shape at = result_indices(op), space = SHAPE(constant(op, attr_int(op, "groups")));
    int axis = axis_in(op, attr_int(op, "axis"), at.rank);
    at.dims[axis] = dim_add(dim_mul(at.dims[axis], space.dims[0]), dim_index(at.rank, space.dims[0]));
    return build_reduce(b, EXPR_MAX, shape(result(op, 0)), space, expr_load(operand(op, 0), at));
}

OP(RELU, "pd_op.relu", "x", "", "out", infer_real_function, lower_relu)
OP(RELU6, "pd_op.relu6", "x", "", "out", infer_real_function, lower_relu6)
OP(SIGMOID, "pd_op.sigmoid", "x", "", "out", infer_real_function, lower_sigmoid)
OP(SILU, "pd_op.silu", "x", "", "out", infer_real_function, lower_swish)
OP(SWISH, "pd_op.swish", "x", "", "out", infer_real_function, lower_swish)
OP(HARDSIGMOID, "pd_op.hardsigmoid", "x", "slope:real=0.2 offset:real=0.5", "out", infer_real_function, lower_hardsigmoid)
OP(HARDSWISH, "pd_op.hardswish", "x", "", "out", infer_real_function, lower_hardswish)
OP(GELU, "pd_op.gelu", "x", "approximate:bool=false", "out", infer_real_function, lower_gelu)
OP(LEAKY_RELU, "pd_op.leaky_relu", "x", "negative_slope:real=0.02", "out", infer_real_function, lower_leaky_relu)
OP(ELU, "pd_op.elu", "x", "alpha:real=1", "out", infer_real_function, lower_elu)
OP(CELU, "pd_op.celu", "x", "alpha:real=1", "out", infer_real_function, lower_celu)
OP(SELU, "pd_op.selu", "x", "scale:real=1.0507009873554805 alpha:real=1.6732632423543772", "out", infer_real_function, lower_selu)
OP(SOFTPLUS, "pd_op.softplus", "x", "beta:real=1 threshold:real=20", "out", infer_real_function, lower_softplus)
OP(MISH, "pd_op.mish", "x", "lambda:real=20", "out", infer_real_function, lower_mish)
OP(LOGSIGMOID, "pd_op.logsigmoid", "x", "", "out", infer_real_function, lower_logsigmoid)
OP(SOFTSIGN, "pd_op.softsign", "x", "", "out", infer_real_function, lower_softsign)
OP(TANH_SHRINK, "pd_op.tanh_shrink", "x", "", "out", infer_real_function, lower_tanh_shrink)
OP(HARDTANH, "pd_op.hardtanh", "x", "t_min:real=0 t_max:real=24", "out", infer_real_function, lower_hardtanh)
OP(SOFTSHRINK, "pd_op.softshrink", "x", "threshold:real=0.5", "out", infer_real_function, lower_softshrink)
OP(PRELU, "pd_op.prelu", "x alpha", "data_format:NCHW|NHWC=NCHW mode:all|channel|element=all", "out", infer_prelu, lower_prelu)
OP(STANH, "pd_op.stanh", "x", "scale_a:real=0.67 scale_b:real=1.7159", "out", infer_real_function, lower_stanh)
OP(SWIGLU, "pd_op.swiglu", "x y?", "", "out", infer_swiglu, lower_swiglu)
OP(MAXOUT, "pd_op.maxout", "x", "groups:int axis:int=1", "out", infer_maxout, lower_maxout)
