// Softmax and the normalisations.
#include "ir/paddle/norm.h"

#include "ir/paddle/transformer.h"

bool infer_softmax(Op *op) {
    int axis;
    return resolve_axis(op, attr_int(op, "axis"), rank(operand(op, 0)), &axis) && infer_real_function(op);
}

static int chosen_axis(Op *op) { return axis_in(op, attr_int(op, "axis"), rank(operand(op, 0))); }

// The element less the greatest of its row, whose exponential cannot overflow.
static const Expr *below_peak(Builder *b, Value *x, int axis, Floor floor) {
    const Expr *peak = load_broadcast(build_reduce_axes(b, EXPR_MAX, shape(x), 1U << axis, load_element(x)), shape(x));
    if (floor == FLOOR_NONE)
        return expr_sub(load_element(x), peak);
    bool in_vectors = floor == FLOOR_IN_VECTORS && dtype(x) == DT_F32 && rank(x) &&
                      dim_is(volume(b->module, shape_range(shape(x), axis + 1, rank(x))), 1);
    return floored_exponent(load_element(x), peak, in_vectors ? extent(x, axis) : NULL);
}

const Expr *softmax_along(Builder *b, Value *x, int axis, Floor floor) {
    Value *powers = build_map(b, shape(x), expr_exp(below_peak(b, x, axis, floor)));
    Value *sum = build_reduce_axes(b, EXPR_ADD, shape(x), 1U << axis, load_element(powers));
    Value *inverse = build_map(b, shape(sum), expr_div(expr_like(load_element(sum), 1), load_element(sum)));
    return expr_mul(load_element(powers), load_broadcast(inverse, shape(x)));
}

const Expr *log_softmax_along(Builder *b, Value *x, int axis, Floor floor) {
    const Expr *shifted = below_peak(b, x, axis, floor);
    return expr_sub(shifted, load_broadcast(log_of_sum_of_exp(b, shape(x), 1U << axis, shifted), shape(x)));
}

static Value *lower_softmax(Builder *b, Op *op) {
    return map_result(b, op, softmax_along(b, operand(op, 0), chosen_axis(op), FLOOR_IN_VECTORS));
}

static Value *lower_log_softmax(Builder *b, Op *op) {
    return map_result(b, op, log_softmax_along(b, operand(op, 0), chosen_axis(op), FLOOR_PLAIN));
}

bool require_vectors(Op *op, int first, int last, const Dim *count) {
    for (int i = first; i <= last; i++) {
        const char *name = operand_name(op, i);
        if (operand(op, i) &&
            (!require_real(op, i) ||
             !require_equal(op, element_count(operand(op, i)), count,
                            module_text(op->module, "operand '%s' has {0} elements, but must have {1}", name))))
            return false;
    }
    return true;
}

const Expr *apply_vector(ExprKind kind, const Expr *x, Value *vector, const Dim *offset) {
    if (!vector)
        return x;
    return expr_binary(kind, x,
                       expr_cast(expr_load(vector, shape_position(shape(vector), offset)), dtype_computed(x->dtype)));
}

static const Expr *inverse_deviation(const Expr *variance, double epsilon) {
    return expr_div(expr_like(variance, 1), expr_sqrt(plus(variance, epsilon)));
}

static Normalised normalise(Builder *b, Value *x, uint32_t axes, bool centres, double epsilon) {
    Normalised n = {.mean = centres ? centre_along(b, x, axes) : NULL};
    const Expr *centred = centres ? expr_sub(load_element(x), load_broadcast(n.mean, shape(x))) : load_element(x);
    n.variance = mean_along(b, x, axes, expr_mul(centred, centred));
    n.inverse_deviation = build_map(b, shape(n.variance), inverse_deviation(load_element(n.variance), epsilon));
    n.element = expr_mul(centred, load_broadcast(n.inverse_deviation, shape(x)));
    return n;
}

static const Expr *scale_and_shift(const Expr *x, Value *scale, Value *bias, const Dim *offset) {
    return apply_vector(EXPR_ADD, apply_vector(EXPR_MUL, x, scale, offset), bias, offset);
}

Normalised normalise_rows(Builder *b, Value *x, RowNorm norm) {
    Normalised n = normalise(b, x, (1U << rank(x)) - (1U << norm.first_axis), norm.centres, norm.epsilon);
    Shape row = shape_range(shape(x), norm.first_axis, rank(x));
    n.element = scale_and_shift(n.element, norm.scale, norm.bias,
                                offset_in(b->module, row, shape_indices(row, norm.first_axis)));
    return n;
}

// The operands from `first_vector` on weigh each row, and the results from `first_statistic` on have one element a row.
static bool infer_row_norm(Op *op, int64_t first_axis, int first_vector, int first_statistic) {
    const Value *x = operand(op, 0);
    if (first_axis < 0 || first_axis >= rank(x))
        return op_error(op, "begin_norm_axis %ld is out of range for rank %d", first_axis, rank(x));
    for (int i = first_statistic; i < op->results.count; i++)
        set_result(op, i, dtype_computed(dtype(x)), shape_range(shape(x), 0, (int)first_axis));
    return infer_real_function(op) &&
           require_vectors(op, first_vector, op->operands.count - 1,
                           volume(op->module, shape_range(shape(x), (int)first_axis, rank(x))));
}

static bool infer_layer_norm(Op *op) { return infer_row_norm(op, attr_int(op, "begin_norm_axis"), 1, 1); }

static Value *lower_layer_norm(Builder *b, Op *op) {
    RowNorm norm = {(int)attr_int(op, "begin_norm_axis"), true, f32_attr(op, "epsilon"), operand(op, 1),
                    operand(op, 2)};
    Normalised n = normalise_rows(b, operand(op, 0), norm);
    set_lowered(b, op, 1, n.mean);
    set_lowered(b, op, 2, n.variance);
    return map_result(b, op, n.element);
}

// An empty `normalized_shape` stands for the last axis.
static int first_rms_axis(const Op *op) {
    int count = attr_count(op, "normalized_shape");
    return rank(operand(op, 0)) - (count ? count : 1);
}

static bool infer_rms_norm(Op *op) {
    int first = first_rms_axis(op);
    if (first < 0)
        return op_error(op, "attribute 'normalized_shape' has more axes than the operand");
    for (int i = 0; i < attr_count(op, "normalized_shape"); i++)
        if (!require_equal(op, constant(op, attr_item(op, "normalized_shape", i)->integer),
                           extent(operand(op, 0), first + i),
                           "attribute 'normalized_shape' has the extent {0} where the operand has {1}"))
            return false;
    return infer_row_norm(op, first, 1, 1);
}

static Value *lower_rms_norm(Builder *b, Op *op) {
    RowNorm norm = {first_rms_axis(op), false, attr_real(op, "epsilon"), .scale = operand(op, 1)};
    Normalised n = normalise_rows(b, operand(op, 0), norm);
    set_lowered(b, op, 1, n.inverse_deviation);
    return map_result(b, op, n.element);
}

// The norm of x + bias + residual, a sum that is also the second result.
static bool infer_residual_norm(Op *op) {
    const Value *x = operand(op, 0), *residual = operand(op, 2);
    int64_t first = attr_int(op, "begin_norm_axis");
    if (!infer_row_norm(op, first, 3, 2) ||
        !require_vectors(op, 1, 1, volume(op->module, shape_range(shape(x), (int)first, rank(x)))) ||
        (residual && (!require_same_dtype(op, x, residual) || !require_shape(op, 2, shape(x)))))
        return false;
    for (int i = 2; op->kind == OP_FUSED_LAYER_NORM && i < op->results.count; i++)
        set_result(op, i, dtype(result(op, i)), SHAPE(element_count(result(op, i))));
    return set_result(op, 1, dtype(x), shape(x)) && infer_quantised_output(op, "quant_scale");
}

static Value *lower_residual_norm(Builder *b, Op *op) {
    Value *x = operand(op, 0), *residual = operand(op, 2);
    RowNorm norm = {(int)attr_int(op, "begin_norm_axis"), op->kind == OP_FUSED_LAYER_NORM, f32_attr(op, "epsilon"),
                    operand(op, 3), operand(op, 4)};
    Shape row = shape_range(shape(x), norm.first_axis, rank(x));
    const Expr *term = expr_widen(load_element(x));
    if (residual)
        term = expr_add(
            term, times(expr_load(residual, result_indices(op)), norm.centres ? f32_attr(op, "residual_alpha") : 1));
    term = apply_vector(EXPR_ADD, term, operand(op, 1), offset_in(b->module, row, shape_indices(row, norm.first_axis)));
    Value *sum = build_map(b, shape(x), term);
    Normalised n = normalise_rows(b, sum, norm);
    set_lowered(b, op, 1, sum);
    set_lowered(b, op, 2, norm.centres ? n.mean : n.inverse_deviation);
    set_lowered(b, op, 3, n.variance);
    // With neither weight nor bias, Paddle only adds.
    return map_result(b, op,
                      quantise_output(op, "quant_scale", norm.scale || norm.bias ? n.element : load_element(sum)));
}

static int channel_axis(const Op *op) {
    const Attr *layout = attr_find(op, op->kind == OP_AFFINE_CHANNEL ? "data_layout" : "data_format");
    return layout && text_equal(layout->text, "NHWC") ? rank(operand(op, 0)) - 1 : 1;
}

static bool infer_channel_norm(Op *op) {
    return require_rank(op, 0, 2, 5) && infer_real_function(op) &&
           require_vectors(op, 1, op->operands.count - 1, extent(operand(op, 0), channel_axis(op)));
}

static Value *lower_instance_norm(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Normalised n = normalise(b, x, (1U << rank(x)) - 4, true, f32_attr(op, "epsilon"));
    return map_result(b, op, scale_and_shift(n.element, operand(op, 1), operand(op, 2), result_indices(op).dims[1]));
}

bool require_groups(Op *op, const Dim *channels, int64_t groups) {
    if (groups < 1)
        return op_error(op, "attribute 'groups' is %ld, but must be positive", groups);
    return require_equal(op, dim_mod(channels, constant(op, groups)), constant(op, 0),
                         "the channels do not divide into the groups: {0} are left");
}

static bool infer_group_norm(Op *op) {
    const Value *x = operand(op, 0);
    if (!infer_channel_norm(op) || !require_groups(op, extent(x, channel_axis(op)), attr_int(op, "groups")))
        return false;
    Shape statistics = SHAPE(extent(x, 0), constant(op, attr_int(op, "groups")));
    return set_result(op, 1, dtype_computed(dtype(x)), statistics) &&
           set_result(op, 2, dtype_computed(dtype(x)), statistics);
}

// The axis of channels becomes two: the group, and the channel within it.
static Value *lower_group_norm(Builder *b, Op *op) {
    int axis = channel_axis(op);
    const Dim *groups = constant(op, attr_int(op, "groups")), *width = dim_div(extent(operand(op, 0), axis), groups);
    Shape extents = shape_insert(shape_with(shape(operand(op, 0)), axis, width), axis, groups);
    Normalised n = normalise(b, build_reshape(b, operand(op, 0), extents), (1U << extents.rank) - 2 - (1U << axis),
                             true, attr_real(op, "epsilon"));
    set_lowered(b, op, 1, n.mean);
    set_lowered(b, op, 2, n.variance);
    const Dim *channel = dim_add(dim_mul(dim_index(axis, groups), width), dim_index(axis + 1, width));
    return build_map(b, extents, scale_and_shift(n.element, operand(op, 1), operand(op, 2), channel));
}

static bool has_own_statistics(const Op *op) {
    return !attr_bool(op, "use_global_stats") && (!attr_bool(op, "is_test") || attr_bool(op, "trainable_statistics"));
}

static bool only_updates(const Op *user, const Value *running) {
    return user->kind == OP_BATCH_NORM && has_own_statistics(user) && operand(user, 0) != running &&
           operand(user, 3) != running && operand(user, 4) != running;
}

// With its own statistics, Paddle also updates the running ones, which matters only if something reads them.
static bool infer_batch_norm(Op *op) {
    for (int i = 1; i <= 2 && has_own_statistics(op); i++)
        FOR_EACH (user, operand(op, i)->users)
            if (!only_updates(*user, operand(op, i)))
                return op_error(op,
                                "it would update %%%s as in training, and the program reads that; export the model "
                                "after calling eval()",
                                value_name(operand(op, i)));
    return infer_channel_norm(op);
}

// As in Paddle, a batch of one pixel passes through.
static const Expr *normalise_batch(Builder *b, Op *op, const Dim *channel) {
    Value *x = operand(op, 0);
    uint32_t axes = (1U << rank(x)) - 1 - (1U << channel_axis(op));
    const Expr *element = normalise(b, x, axes, true, f32_attr(op, "epsilon")).element;
    return expr_select(expr_less(volume(b->module, shape_drop(shape(x), ~axes)), constant(op, 2)), load_element(x),
                       scale_and_shift(element, operand(op, 3), operand(op, 4), channel));
}

// The mean comes off first, since a large factor would magnify its rounding. The factors fold to constants.
static Value *lower_batch_norm(Builder *b, Op *op) {
    const Dim *channel = result_indices(op).dims[channel_axis(op)];
    if (has_own_statistics(op))
        return map_result(b, op, normalise_batch(b, op, channel));
    Value *x = operand(op, 0), *variance = operand(op, 2);
    Shape channels = SHAPE(element_count(variance));
    const Dim *c = dim_index(0, channels.dims[0]);
    const Expr *inverse =
        inverse_deviation(expr_cast(expr_load(variance, shape_position(shape(variance), c)), dtype_computed(dtype(x))),
                          f32_attr(op, "epsilon"));
    Value *factors = build_map(b, channels, apply_vector(EXPR_MUL, inverse, operand(op, 3), c));
    const Expr *centred = apply_vector(EXPR_SUB, load_element(x), operand(op, 1), channel);
    return map_result(b, op, scale_and_shift(centred, factors, operand(op, 4), channel));
}

static Value *lower_affine_channel(Builder *b, Op *op) {
    return map_result(
        b, op, scale_and_shift(arg(op, 0), operand(op, 1), operand(op, 2), result_indices(op).dims[channel_axis(op)]));
}

static bool infer_l2_normalise(Op *op) {
    return infer_softmax(op) &&
           set_result(op, 1, dtype(operand(op, 0)), reduced_shape(op, 1U << chosen_axis(op), true));
}

static Value *lower_l2_normalise(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Value *sum =
        build_reduce_axes(b, EXPR_ADD, shape(x), 1U << chosen_axis(op), expr_mul(load_element(x), load_element(x)));
    Value *length = build_map(b, shape(sum), expr_sqrt(plus(load_element(sum), f32_attr(op, "epsilon"))));
    set_lowered(b, op, 1, length);
    return map_result(b, op, expr_div(load_element(x), load_broadcast(length, shape(x))));
}

OP(SOFTMAX, "pd_op.softmax", "x", "axis:int=-1", "out", infer_softmax, lower_softmax)
OP(LOG_SOFTMAX, "pd_op.log_softmax", "x", "axis:int=-1", "out", infer_softmax, lower_log_softmax)
OP(LAYER_NORM, "pd_op.layer_norm", "x scale? bias?", "epsilon:real=1e-5 begin_norm_axis:int=1", "out mean variance", infer_layer_norm, lower_layer_norm)
OP(BATCH_NORM, "pd_op.batch_norm_", "x mean variance scale? bias?", "is_test:bool=true momentum:real=0.9 epsilon:real=1e-5 data_format:NCHW|NHWC|AnyLayout=NCHW use_global_stats:bool=false trainable_statistics:bool=false", "out mean_out variance_out saved_mean saved_variance reserve_space", infer_batch_norm, lower_batch_norm)
OP(INSTANCE_NORM, "pd_op.instance_norm", "x scale? bias?", "epsilon:real=1e-5", "y saved_mean saved_variance", infer_channel_norm, lower_instance_norm)
OP(GROUP_NORM, "pd_op.group_norm", "x scale? bias?", "epsilon:real=1e-5 groups:int data_format:NCHW|NHWC=NCHW", "y mean variance", infer_group_norm, lower_group_norm)
OP(AFFINE_CHANNEL, "pd_op.affine_channel", "x scale bias", "data_layout:NCHW|NHWC=NCHW", "out", infer_channel_norm, lower_affine_channel)
OP(RMS_NORM, "pd_op.rms_norm", "x scale?", "normalized_shape:ints=[] epsilon:real=1e-5", "y invvar", infer_rms_norm, lower_rms_norm)
OP(FUSED_RMS_NORM, "pd_op.fused_rms_norm_quant", "x bias? residual? norm_weight norm_bias?", "epsilon:real=1e-5 begin_norm_axis:int=1 quant_scale:real=-1 " QUANTISED_OUTPUT, "out residual_out inv_var", infer_residual_norm, lower_residual_norm)
OP(FUSED_LAYER_NORM, "pd_op.fused_bias_residual_layernorm", "x bias? residual? norm_weight? norm_bias?", "epsilon:real=1e-5 residual_alpha:real=1 begin_norm_axis:int=1 quant_scale:real=-1 " QUANTISED_OUTPUT, "out residual_out mean variance", infer_residual_norm, lower_residual_norm)
OP(L2_NORMALISE, "pd_op.norm", "x", "axis:int=1 epsilon:real=1e-10 is_test:bool=false", "out norm", infer_l2_normalise, lower_l2_normalise)
