// Quantisation, computed in float.
#include "ir/paddle/quantise.h"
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

static bool require_settled_range(Op *op) {
    return attr_bool(op, "is_test") ||
           op_error(op, "is_test:false (observing the range) is not supported; export the model after calling eval()");
}

static bool require_axis(Op *op, int64_t axis) {
    return axis < rank(operand(op, 0)) ||
           op_error(op, "quant_axis %ld is out of range for rank %d", axis, rank(operand(op, 0)));
}

// A negative `quant_axis` means one scale for the whole tensor. Paddle's grid is symmetric: it ignores the zero point.
static bool infer_quantize_linear(Op *op) {
    const Value *x = operand(op, 0), *scale = operand(op, 1);
    int64_t axis = attr_int(op, "quant_axis");
    if (!require_settled_range(op) || !require_axis(op, axis))
        return false;
    if (attr_int(op, "qmax") < 1)
        return op_error(op, "attribute 'qmax' is %ld, but must be positive", attr_int(op, "qmax"));
    bool keeps_dtype = op->kind == OP_QUANTIZE_LINEAR || attr_bool(op, "only_observer");
    return (op->kind != OP_QUANTIZE_LINEAR || require_real(op, 0)) &&
           require_vectors(op, 1, 1, axis < 0 ? constant(op, 1) : extent(x, (int)axis)) &&
           set_result(op, 0, dtype(keeps_dtype ? x : scale), shape(x));
}

static const Expr *load_scale(const Op *op, Value *scales, int64_t axis) {
    const Dim *channel = axis < 0 ? constant(op, 0) : result_indices(op).dims[axis];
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

// The steps in 1, where a scale lies `qmax` steps from 0.
static Value *build_densities(Builder *b, const Op *op, Value *scales, int64_t qmax) {
    const Expr *scale = expr_cast(load_element(scales), dtype_computed(dtype(result(op, 0))));
    const Expr *inverse = expr_div(expr_like(scale, 1), expr_select(above(scale, 1e-30), scale, plus(scale, 1e-6)));
    return build_map(b, shape(scales), times(inverse, (double)qmax));
}

// The step of the grid that is nearest to the op's operand.
static const Expr *quantise(const Op *op, const Expr *density, int64_t qmax) {
    const Expr *steps = expr_mul(density, arg(op, 0));
    int64_t type = attr_int(op, "round_type");
    if (!type && (qmax == E4M3_MAX || qmax == E5M2_MAX)) {
        steps = clamp(steps, (double)-qmax, (double)qmax);
        return qmax == E4M3_MAX ? round_to_small_float(steps, 3, -6) : round_to_small_float(steps, 2, -14);
    }
    // Either way it ends in a clamp and a rint, by which kernel selection knows the range.
    return expr_unary(EXPR_RINT, clamp(type ? round_half_away(steps) : steps, (double)-qmax - !type, (double)qmax));
}

static const Expr *dequantise(const Expr *steps, const Expr *scale, double qmax) {
    return expr_div(expr_mul(expr_cast(steps, scale->dtype), scale), expr_like(scale, qmax));
}

static Value *lower_quantize_linear(Builder *b, Op *op) {
    if (attr_bool(op, "only_observer"))
        return operand(op, 0);
    int64_t qmax = attr_int(op, "qmax");
    Value *densities = build_densities(b, op, operand(op, 1), qmax);
    return map_result(b, op, quantise(op, load_scale(op, densities, attr_int(op, "quant_axis")), qmax));
}

static Value *lower_dequantize_linear(Builder *b, Op *op) {
    if (attr_bool(op, "only_observer"))
        return operand(op, 0);
    const Expr *scale = load_scale(op, operand(op, 1), attr_int(op, "quant_axis"));
    return map_result(b, op, dequantise(arg(op, 0), scale, (double)attr_int(op, "qmax")));
}

static int64_t channel_axis(const Op *op) { return attr_find(op, "quant_axis") ? attr_int(op, "quant_axis") : -1; }

static bool require_bits(Op *op, const char *attribute, int64_t bits) {
    return (bits >= 2 && bits <= 32) ||
           op_error(op, "attribute '%s' is %ld, but must be from 2 to 32", attribute, bits);
}

static int64_t greatest_step(int64_t bits) { return ((int64_t)1 << (bits - 1)) - 1; }

// The scale of a fake_quantize op is the operand after x, or else the greatest magnitude of the tensor or of each
// channel. It is also the second result.
static bool infer_fake_quantize(Op *op) {
    const Value *x = operand(op, 0), *given = operand(op, 1);
    int64_t axis = channel_axis(op);
    if (!require_bits(op, "bit_length", attr_int(op, "bit_length")) || !require_axis(op, axis) ||
        !infer_real_function(op))
        return false;
    if (!given)
        return set_result(op, 1, dtype(x), SHAPE(axis < 0 ? constant(op, 1) : extent(x, (int)axis)));
    return require_settled_range(op) && require_vectors(op, 1, 1, constant(op, 1)) &&
           set_result(op, 1, dtype(given), shape(given));
}

static Value *lower_fake_scales(Builder *b, Op *op) {
    Value *x = operand(op, 0), *scales = operand(op, 1);
    if (!scales) {
        int64_t axis = channel_axis(op);
        uint32_t axes = axis < 0 ? ~0U : ~(1U << axis);
        scales = build_reduce_axes(b, EXPR_MAX, shape(x), axes, expr_abs(load_element(x)));
    }
    set_lowered(b, op, 1, scales);
    return scales;
}

static const Expr *load_fake_scale(const Op *op, Value *scales) {
    const Value *x = operand(op, 0);
    return expr_cast(operand(op, 1) ? load_scalar(scales) : load_broadcast(scales, shape(x)), dtype_computed(dtype(x)));
}

static const Expr *fake_steps(Builder *b, const Op *op, Value *scales) {
    int64_t qmax = greatest_step(attr_int(op, "bit_length"));
    return quantise(op, load_fake_scale(op, build_densities(b, op, scales, qmax)), qmax);
}

static Value *lower_fake_quantize(Builder *b, Op *op) {
    return map_result(b, op, fake_steps(b, op, lower_fake_scales(b, op)));
}

static Value *lower_fake_round_trip(Builder *b, Op *op) {
    Value *scales = lower_fake_scales(b, op);
    double qmax = (double)greatest_step(attr_int(op, "bit_length"));
    return map_result(b, op, dequantise(fake_steps(b, op, scales), load_fake_scale(op, scales), qmax));
}

// The result has the dtype of x, or for integers that of the scale.
static bool infer_dequantize_by_range(Op *op) {
    const Value *x = operand(op, 0);
    return require_vectors(op, 1, 1, constant(op, 1)) &&
           set_result(op, 0, dtype(dtype_is_float(dtype(x)) ? x : operand(op, 1)), shape(x));
}

static Value *lower_dequantize_by_range(Builder *b, Op *op) {
    return map_result(b, op, dequantise(arg(op, 0), load_scale(op, operand(op, 1), -1), f32_attr(op, "max_range")));
}

// One scale is that of each channel of a weight. Two follow a product: those of its weight, and that of its input.
static int64_t dequantised_axis(const Op *op) {
    return attr_int(op, list_items(operand(op, 1)).count == 1 ? "quant_axis" : "x_num_col_dims");
}

static bool infer_dequantize_channels(Op *op) {
    Values scales = list_items(operand(op, 1));
    Attrs bits = attr_items(attr_find(op, "quant_bits"));
    if (scales.count < 1 || scales.count > 2 || bits.count < scales.count)
        return op_error(op, "it takes one or two scales and 'quant_bits' for each, but has %d and %d", scales.count,
                        bits.count);
    int64_t axis = dequantised_axis(op);
    if (axis < 0 || axis >= rank(operand(op, 0)))
        return op_error(op, "the channels' axis %ld is out of range for rank %d", axis, rank(operand(op, 0)));
    for (int i = 0; i < scales.count; i++)
        if (!require_bits(op, "quant_bits", bits.items[i].integer) ||
            !require_same_dtype(op, operand(op, 0), scales.items[i]) ||
            !require_equal(op, element_count(scales.items[i]), i ? constant(op, 1) : extent(operand(op, 0), (int)axis),
                           module_text(op->module, "scale %d has {0} elements, but must have {1}", i)))
            return false;
    return infer_real_function(op);
}

static Value *lower_dequantize_channels(Builder *b, Op *op) {
    Values scales = list_items(operand(op, 1));
    const Expr *scaled = arg(op, 0);
    double range = 1;
    for (int i = 0; i < scales.count; i++) {
        scaled = expr_mul(scaled, load_scale(op, scales.items[i], i ? -1 : dequantised_axis(op)));
        range *= (double)greatest_step(attr_item(op, "quant_bits", i)->integer);
    }
    return map_result(b, op, expr_div(scaled, expr_like(scaled, range)));
}

static Value *lower_observer(Builder *b, Op *op) { return operand(op, 0); }

bool is_only_dequantised(const Value *value) {
    FOR_EACH (user, value->users)
        if ((*user)->kind != OP_DEQUANTIZE_LINEAR || operand(*user, 1) == value || attr_bool(*user, "only_observer"))
            return false;
    return value->users.count;
}

bool is_only_a_scale(const Value *value) {
    FOR_EACH (user, value->users) {
        const Op *op = *user;
        bool takes_scale = op->kind->infer == infer_quantize_linear || op->kind->infer == infer_fake_quantize ||
                           op->kind->infer == infer_dequantize_by_range || op->kind->infer == infer_dequantize_channels;
        if (op->kind == OP_COMBINE ? !is_only_a_scale(result(op, 0)) : !takes_scale || operand(op, 0) == value)
            return false;
    }
    return value->users.count;
}

#define QUANTISATION                                                                                                   \
    "quant_axis:int=0 bit_length:int=8 qmin:int=-128 qmax:int=127 round_type:int=0 is_test:bool=true "                 \
    "only_observer:bool=false"
OP(QUANTIZE_LINEAR, "pd_op.quantize_linear", "x scale zero_point? in_accum? in_state?", QUANTISATION, "y out_state out_accum out_scale", infer_quantize_linear, lower_quantize_linear)
OP(DEQUANTIZE_LINEAR, "pd_op.dequantize_linear", "x scale zero_point? in_accum? in_state?", QUANTISATION, "y out_state out_accum out_scale", infer_quantize_linear, lower_dequantize_linear)
#define GRID "bit_length:int=8 round_type:int=1"
#define MOVING_AVERAGE "moving_rate:real=0.9 is_test:bool=false"
OP(FAKE_QUANTIZE, "pd_op.fake_quantize_abs_max", "x", GRID, "out out_scale", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_QUANTIZE_CHANNELS, "pd_op.fake_channel_wise_quantize_abs_max", "x", GRID " quant_axis:int=0 is_test:bool=false", "out out_scale", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_QUANTIZE_RANGE, "pd_op.fake_quantize_range_abs_max", "x in_scale iter?", GRID " window_size:int=10000 is_test:bool=false", "out out_scale out_scales", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_QUANTIZE_AVERAGED, "pd_op.fake_quantize_moving_average_abs_max", "x in_scale in_accum? in_state?", GRID " " MOVING_AVERAGE, "out out_scale out_state out_accum", infer_fake_quantize, lower_fake_quantize)
OP(FAKE_ROUND_TRIP, "pd_op.fake_quantize_dequantize_abs_max", "x", GRID, "out out_scale", infer_fake_quantize, lower_fake_round_trip)
OP(FAKE_ROUND_TRIP_CHANNELS, "pd_op.fake_channel_wise_quantize_dequantize_abs_max", "x", GRID " quant_axis:int=0", "out out_scale", infer_fake_quantize, lower_fake_round_trip)
OP(FAKE_ROUND_TRIP_AVERAGED, "pd_op.fake_quantize_dequantize_moving_average_abs_max", "x in_scale in_accum? in_state?", GRID " " MOVING_AVERAGE, "out out_scale out_state out_accum", infer_fake_quantize, lower_fake_round_trip)
OP(FAKE_DEQUANTIZE, "pd_op.fake_dequantize_max_abs", "x scale", "max_range:real", "out", infer_dequantize_by_range, lower_dequantize_by_range)
OP(DEQUANTIZE_ABS_MAX, "pd_op.dequantize_abs_max", "x scale", "max_range:real", "out", infer_dequantize_by_range, lower_dequantize_by_range)
OP(FAKE_DEQUANTIZE_CHANNELS, "pd_op.fake_channel_wise_dequantize_max_abs", "x scales[]", "quant_bits:ints=[8] quant_axis:int=0 x_num_col_dims:int=1", "out", infer_dequantize_channels, lower_dequantize_channels)
OP(OBSERVE_SCALE, "pd_op.moving_average_abs_max_scale", "x in_accum? in_state?", MOVING_AVERAGE, "out out_scale out_state out_accum", infer_real_function, lower_observer)
