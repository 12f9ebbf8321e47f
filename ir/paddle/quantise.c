// Quantisation, computed in float.
#include "ir/paddle/transformer.h"

bool infer_quantised_output(Op *op, const char *scale) {
    if (attr_real(op, scale) <= 0)
        return true;
    if (attr_real(op, "quant_max_bound") > INT8_MAX || attr_real(op, "quant_min_bound") < INT8_MIN)
        return op_error(op, "'quant_max_bound' and 'quant_min_bound' must fit in i8; fp8 results are not supported");
    return set_result(op, 0, DT_I8, shape(result(op, 0)));
}

// Type 0 takes halves to the even neighbour.
static const Expr *round_by_type(const Expr *x, int64_t type) {
    return type ? round_half_away(x) : expr_unary(EXPR_RINT, x);
}

const Expr *quantise_output(const Op *op, const char *scale, const Expr *element) {
    if (attr_real(op, scale) <= 0)
        return element;
    double highest = f32_attr(op, "quant_max_bound");
    const Expr *steps = round_by_type(times(element, highest * f32_attr(op, scale)), attr_int(op, "quant_round_type"));
    return clamp(steps, f32_attr(op, "quant_min_bound"), highest);
}

static bool require_settled_range(Op *op, int64_t axis) {
    if (attr_find(op, "is_test") && !attr_bool(op, "is_test"))
        return op_error(op,
                        "is_test:false (observing the range) is not supported; export the model after calling eval()");
    return axis < rank(operand(op, 0)) ||
           op_error(op, "quant_axis %ld is out of range for rank %d", axis, rank(operand(op, 0)));
}

// A negative `quant_axis` means one scale for the whole tensor. Paddle's grid is symmetric: it ignores the zero point.
static bool infer_quantize_linear(Op *op) {
    const Value *x = operand(op, 0), *scale = operand(op, 1);
    int64_t axis = attr_int(op, "quant_axis");
    if (!require_settled_range(op, axis))
        return false;
    if (attr_int(op, "qmax") < 1)
        return op_error(op, "attribute 'qmax' is %ld, but must be positive", attr_int(op, "qmax"));
    bool keeps_dtype = op->kind == OP_QUANTIZE_LINEAR || attr_bool(op, "only_observer");
    return (op->kind != OP_QUANTIZE_LINEAR || require_real(op, 0)) &&
           require_vectors(op, 1, 1, axis < 0 ? constant(op, 1) : extent(x, (int)axis)) &&
           set_result(op, 0, dtype(keeps_dtype ? x : scale), shape(x));
}

static const Expr *load_scale(const Op *op) {
    int axis = (int)attr_int(op, "quant_axis");
    Value *scales = operand(op, 1);
    const Dim *channel = attr_int(op, "quant_axis") < 0 ? constant(op, 0) : result_indices(op).dims[axis];
    return expr_cast(expr_load(scales, shape_position(shape(scales), channel)), dtype_computed(dtype(result(op, 0))));
}

// The nearest number that has `fraction_bits` bits after its leading one, and an exponent of at least `least_exponent`.
static const Expr *round_to_small_float(const Expr *x, int fraction_bits, int least_exponent) {
    const Expr *exponent = expr_floor(expr_unary(EXPR_LOG2, expr_abs(x)));
    exponent = expr_max(exponent, expr_like(x, least_exponent));
    const Expr *unit = expr_binary(EXPR_POW, expr_like(x, 2), plus(exponent, -fraction_bits));
    return expr_mul(expr_unary(EXPR_RINT, expr_div(x, unit)), unit);
}

// Paddle knows the two fp8 formats by their greatest values.
enum { E4M3_MAX = 448, E5M2_MAX = 57344 };

// The step of the grid that is nearest to `x`, where `scale` lies `qmax` steps from 0.
static const Expr *quantise(const Expr *x, const Expr *scale, int64_t qmax, int64_t type) {
    const Expr *inverse = expr_div(expr_like(scale, 1), expr_select(above(scale, 1e-30), scale, plus(scale, 1e-6)));
    const Expr *steps = expr_mul(times(inverse, (double)qmax), x);
    if (!type && (qmax == E4M3_MAX || qmax == E5M2_MAX)) {
        steps = clamp(steps, (double)-qmax, (double)qmax);
        return qmax == E4M3_MAX ? round_to_small_float(steps, 3, -6) : round_to_small_float(steps, 2, -14);
    }
    return round_by_type(clamp(steps, (double)-qmax - !type, (double)qmax), type);
}

static const Expr *dequantise(const Expr *steps, const Expr *scale, int64_t qmax) {
    return expr_div(expr_mul(expr_cast(steps, scale->dtype), scale), expr_like(scale, (double)qmax));
}

static Value *lower_quantize_linear(Builder *b, Op *op) {
    if (attr_bool(op, "only_observer"))
        return operand(op, 0);
    return map_result(b, op, quantise(arg(op, 0), load_scale(op), attr_int(op, "qmax"), attr_int(op, "round_type")));
}

static Value *lower_dequantize_linear(Builder *b, Op *op) {
    if (attr_bool(op, "only_observer"))
        return operand(op, 0);
    return map_result(b, op, dequantise(arg(op, 0), load_scale(op), attr_int(op, "qmax")));
}

static int64_t channel_axis(const Op *op) { return attr_find(op, "quant_axis") ? attr_int(op, "quant_axis") : -1; }

// Quantisation-aware training leaves these, which round to the grid and scale back. The scale is the operand after x,
// or else the greatest magnitude of the tensor or of each channel.
static bool infer_fake_quantize(Op *op) {
    const Value *x = operand(op, 0);
    int64_t axis = channel_axis(op);
    if (attr_int(op, "bit_length") < 2 || attr_int(op, "bit_length") > 32)
        return op_error(op, "attribute 'bit_length' is %ld, but must be from 2 to 32", attr_int(op, "bit_length"));
    return require_settled_range(op, axis) && (!operand(op, 1) || require_vectors(op, 1, 1, constant(op, 1))) &&
           infer_real_function(op) &&
           (operand(op, 1) || set_result(op, 1, dtype(x), SHAPE(axis < 0 ? constant(op, 1) : extent(x, (int)axis))));
}

static Value *lower_fake_quantize(Builder *b, Op *op) {
    Value *x = operand(op, 0), *scales = operand(op, 1);
    if (!scales) {
        int64_t axis = channel_axis(op);
        uint32_t axes = axis < 0 ? ~0U : ~(1U << axis);
        scales = build_reduce_axes(b, EXPR_MAX, shape(x), axes, expr_abs(load_element(x)));
        set_lowered(b, op, 1, scales);
    }
    const Expr *scale =
        expr_cast(operand(op, 1) ? load_scalar(scales) : load_broadcast(scales, shape(x)), dtype_computed(dtype(x)));
    int64_t qmax = ((int64_t)1 << (attr_int(op, "bit_length") - 1)) - 1;
    return map_result(b, op,
                      dequantise(quantise(load_element(x), scale, qmax, attr_int(op, "round_type")), scale, qmax));
}

#define QUANTISATION                                                                                                   \
    "quant_axis:int=0 bit_length:int=8 qmin:int=-128 qmax:int=127 round_type:int=0 is_test:bool=true "                 \
    "only_observer:bool=false"
OP(QUANTIZE_LINEAR, "pd_op.quantize_linear", "x scale zero_point? in_accum? in_state?", QUANTISATION, "y out_state out_accum out_scale", infer_quantize_linear, lower_quantize_linear)
OP(DEQUANTIZE_LINEAR, "pd_op.dequantize_linear", "x scale zero_point? in_accum? in_state?", QUANTISATION, "y out_state out_accum out_scale", infer_quantize_linear, lower_dequantize_linear)
OP(FAKE_QUANTIZE, "pd_op.fake_quantize_dequantize_abs_max", "x", "bit_length:int=8 round_type:int=1", "out out_scale", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_QUANTIZE_CHANNELS, "pd_op.fake_channel_wise_quantize_dequantize_abs_max", "x", "bit_length:int=8 round_type:int=1 quant_axis:int=0", "out out_scale", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_QUANTIZE_AVERAGED, "pd_op.fake_quantize_dequantize_moving_average_abs_max", "x in_scale in_accum? in_state?", "moving_rate:real=0.9 bit_length:int=8 is_test:bool=false round_type:int=1", "out out_scale out_state out_accum", infer_fake_quantize, lower_fake_quantize)
