// Loss functions.
#include "ir/paddle/indexing.h"
#include "ir/paddle/norm.h"

static bool require_labels(Op *op) {
    DType label = dtype(operand(op, 1));
    return require_dtype(op, 1, !dtype_is_float(label) && label != DT_BOOL, "integers");
}

// The second operand is like the first.
static bool infer_pointwise_loss(Op *op) {
    return require_same_dtype(op, operand(op, 0), operand(op, 1)) && require_shape(op, 1, shape(operand(op, 0))) &&
           infer_real_function(op);
}

static const Expr *load_target(const Op *op) {
    return expr_load(operand(op, 1), shape_indices(shape(operand(op, 0)), 0));
}

// The label at each point of `rows`, which has as many elements as the labels do.
static const Expr *load_label(Builder *b, const Op *op, Shape rows) {
    return expr_cast(load_element(build_reshape(b, operand(op, 1), rows)), DT_I64);
}

static const Expr *checked_label(const Op *op, const Expr *label, const Dim *classes) {
    return expr_require(expr_in_range(label, classes), label, expr_dim(classes),
                        failure(op, "label {0} is out of range for {1} classes"));
}

// The element of `x` that has `label` along `axis`, in loops over the same axes with that one of extent 1.
static const Expr *load_at_label(const Op *op, Value *x, int axis, const Expr *label) {
    return load_picked(x, indices_of(x), axis, checked_label(op, label, extent(x, axis)));
}

static const Expr *is_ignored(const Op *op, const Expr *label) {
    return expr_eq(label, expr_constant(op->module, DT_I64, (Scalar){attr_int(op, "ignore_index")}));
}

static const Expr *unless_ignored(const Op *op, const Expr *label, const Expr *value) {
    return expr_guard(is_ignored(op, label), expr_like(value, 0), value);
}

static Shape rows_along(const Op *op, int axis) { return shape_with(shape(operand(op, 0)), axis, constant(op, 1)); }

static bool infer_softmax_and_loss(Op *op, int axis, bool has_soft_labels) {
    Shape rows = rows_along(op, axis);
    return (has_soft_labels ? infer_pointwise_loss(op)
                            : infer_real_function(op) && require_labels(op) &&
                                  require_equal(op, element_count(operand(op, 1)), volume(op->module, rows),
                                                "there are {0} labels for {1} rows")) &&
           set_result(op, 1, dtype(operand(op, 0)), rows);
}

static bool infer_cross_entropy(Op *op) {
    int axis;
    return require_rank(op, 0, 1, MAX_RANK - 1) &&
           resolve_axis(op, attr_int(op, "axis"), rank(operand(op, 0)), &axis) &&
           infer_softmax_and_loss(op, axis, attr_bool(op, "soft_label"));
}

static Value *lower_cross_entropy(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    int axis = axis_in(op, attr_int(op, "axis"), rank(x));
    bool use_softmax = attr_bool(op, "use_softmax");
    const Expr *log = use_softmax ? log_softmax_along(b, x, axis, FLOOR_IN_VECTORS) : expr_log(load_element(x));
    // Paddle keeps this finite, so that a class of probability 0 and weight 0 adds nothing.
    Value *surprises = build_map(b, shape(x), expr_min(expr_like(log, 1e20), times(log, -1)));
    if (attr_bool(op, "soft_label")) {
        set_lowered(
            b, op, 1,
            build_reduce_axes(b, EXPR_ADD, shape(x), 1U << axis, expr_mul(load_element(surprises), load_target(op))));
    } else {
        const Expr *label = load_label(b, op, rows_along(op, axis));
        set_lowered(
            b, op, 1,
            build_map(b, rows_along(op, axis), unless_ignored(op, label, load_at_label(op, surprises, axis, label))));
    }
    return use_softmax ? map_result(b, op, expr_exp(log)) : x;
}

static bool infer_margin_cross_entropy(Op *op) {
    if (attr_int(op, "nranks") != 1 || attr_int(op, "rank") != 0)
        return op_error(op, "nranks:%ld with rank:%ld is not supported; the classes must all be on one device",
                        attr_int(op, "nranks"), attr_int(op, "rank"));
    return require_rank(op, 0, 1, MAX_RANK - 1) && infer_softmax_and_loss(op, rank(operand(op, 0)) - 1, false);
}

static Value *lower_margin_cross_entropy(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    int axis = rank(x) - 1;
    Shape rows = rows_along(op, axis);
    const Expr *label = load_label(b, op, rows), *cosine = load_at_label(op, x, axis, label);
    if (f32_attr(op, "margin1") != 1 || f32_attr(op, "margin2") != 0)
        cosine = expr_unary(
            EXPR_COS, plus(times(expr_unary(EXPR_ACOS, cosine), f32_attr(op, "margin1")), f32_attr(op, "margin2")));
    Value *penalised = build_map(b, rows, plus(cosine, -f32_attr(op, "margin3")));
    const Expr *is_label = expr_eq(label, expr_dim(shape_last(result_indices(op))));
    const Expr *logit = expr_select(is_label, load_broadcast(penalised, shape(x)), load_element(x));
    Value *logits = build_map(b, shape(x), times(logit, f32_attr(op, "scale")));
    Value *logs = build_map(b, shape(x), log_softmax_along(b, logits, axis, FLOOR_NONE));
    set_lowered(b, op, 1, build_map(b, rows, times(load_at_label(op, logs, axis, label), -1)));
    return map_result(b, op, expr_exp(load_element(logs)));
}

static bool infer_nll_loss(Op *op) {
    const Value *x = operand(op, 0);
    if (!require_real(op, 0) || !require_rank(op, 0, 2, MAX_RANK - 1))
        return false;
    Shape rows = shape_drop(shape(x), 1U << 1);
    return require_labels(op) && require_shape(op, 1, rows) && require_vectors(op, 2, 2, extent(x, 1)) &&
           (!operand(op, 2) || require_rank(op, 2, 1, 1)) &&
           set_result(op, 0, dtype(x), attr_is(op, "reduction", "none") ? rows : (Shape){0});
}

static Value *lower_nll_loss(Builder *b, Op *op) {
    Value *x = operand(op, 0), *weights = operand(op, 2);
    Shape rows = rows_along(op, 1);
    const Expr *label = load_label(b, op, rows), *picked = expr_widen(load_at_label(op, x, 1, label));
    const Expr *weight =
        weights ? expr_cast(load_at_label(op, weights, 0, label), picked->dtype) : expr_like(picked, 1);
    const Expr *loss = unless_ignored(op, label, times(expr_mul(picked, weight), -1));
    if (attr_is(op, "reduction", "none"))
        return build_map(b, rows, loss);
    Value *sum = build_reduce_axes(b, EXPR_ADD, rows, ~0U, loss);
    if (attr_is(op, "reduction", "sum"))
        return sum;
    const Expr *total = load_scalar(build_reduce_axes(b, EXPR_ADD, rows, ~0U, unless_ignored(op, label, weight)));
    return map_result(b, op,
                      expr_select(expr_cast(total, DT_BOOL), expr_div(load_scalar(sum), total), load_scalar(sum)));
}

// -(target * log_yes + (1 - target) * log_no)
static const Expr *binary_entropy(const Expr *target, const Expr *log_yes, const Expr *log_no) {
    return expr_sub(expr_mul(plus(target, -1), log_no), expr_mul(target, log_yes));
}

static const Expr *log_at_least(const Expr *x, double least) { return expr_max(expr_like(x, least), expr_log(x)); }

static Value *lower_bce_loss(Builder *b, Op *op) {
    const Expr *p = checked_probability(op, expr_widen(arg(op, 0)));
    return map_result(
        b, op,
        binary_entropy(load_target(op), log_at_least(p, -100), log_at_least(expr_sub(expr_like(p, 1), p), -100)));
}

static Value *lower_log_loss(Builder *b, Op *op) {
    const Expr *p = arg(op, 0), *rest = expr_sub(expr_like(p, 1), p);
    double epsilon = f32_attr(op, "epsilon");
    return map_result(b, op,
                      binary_entropy(load_target(op), expr_log(plus(p, epsilon)), expr_log(plus(rest, epsilon))));
}

static bool infer_sigmoid_cross_entropy(Op *op) {
    const Value *x = operand(op, 0), *weights = operand(op, 2);
    return infer_pointwise_loss(op) &&
           (!weights || (require_same_dtype(op, x, weights) && require_shape(op, 2, shape(x))));
}

static Value *lower_sigmoid_cross_entropy(Builder *b, Op *op) {
    const Expr *x = arg(op, 0), *target = load_target(op);
    const Expr *loss = binary_entropy(target, logsigmoid(x), logsigmoid(times(x, -1)));
    if (operand(op, 2)) // Paddle's API has already made it 1 + (weight - 1) * target
        loss = expr_sub(loss, expr_mul(plus(expr_load(operand(op, 2), result_indices(op)), -1), logsigmoid(x)));
    if (attr_bool(op, "normalize")) {
        // Paddle ignores a target that truncates to the index, but still counts it unless it equals the index.
        const Expr *counts = above(expr_abs(plus(target, -(double)attr_int(op, "ignore_index"))), 1e-6);
        Value *counted = build_reduce_axes(b, EXPR_ADD, shape(result(op, 0)), ~0U, expr_cast(counts, loss->dtype));
        loss = expr_div(loss, load_scalar(counted));
    }
    return map_result(b, op, expr_select(is_ignored(op, expr_cast(target, DT_I64)), expr_like(loss, 0), loss));
}

static bool infer_huber_loss(Op *op) {
    return infer_pointwise_loss(op) && set_result(op, 1, dtype(operand(op, 0)), shape(operand(op, 0)));
}

static Value *lower_huber_loss(Builder *b, Op *op) {
    const Expr *residual = expr_sub(load_target(op), arg(op, 0)), *size = expr_abs(residual);
    double delta = f32_attr(op, "delta");
    set_lowered(b, op, 1, map_result(b, op, residual));
    return map_result(
        b, op, expr_select(above(size, delta), times(plus(size, -delta / 2), delta), times(expr_mul(size, size), 0.5)));
}

static bool infer_kldiv_loss(Op *op) {
    return infer_pointwise_loss(op) &&
           (attr_is(op, "reduction", "none") || set_result(op, 0, dtype(operand(op, 0)), (Shape){0}));
}

static Value *lower_kldiv_loss(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    const Expr *target = load_target(op), *loss;
    if (attr_bool(op, "log_target"))
        loss = expr_mul(expr_exp(target), expr_sub(target, load_element(x)));
    else
        loss = expr_select(expr_le(target, expr_like(target, 0)), expr_like(target, 0),
                           expr_mul(target, expr_sub(expr_log(target), load_element(x))));
    if (attr_is(op, "reduction", "none"))
        return map_result(b, op, loss);
    uint32_t averaged = attr_is(op, "reduction", "mean") ? ~0U : attr_is(op, "reduction", "batchmean");
    Value *sum = build_reduce_axes(b, EXPR_ADD, shape(x), ~0U, loss);
    return map_result(b, op, expr_div(load_scalar(sum), count_along(x, averaged, dtype(sum))));
}

static bool infer_label_smooth(Op *op) {
    return require_rank(op, 0, 1, MAX_RANK - 1) && infer_real_function(op) &&
           require_vectors(op, 1, 1, shape_last(shape(operand(op, 0))));
}

static Value *lower_label_smooth(Builder *b, Op *op) {
    const Expr *x = arg(op, 0), *share = expr_like(x, f32_attr(op, "epsilon"));
    share = operand(op, 1)
                ? apply_vector(EXPR_MUL, share, operand(op, 1), shape_last(result_indices(op)))
                : expr_div(share, count_along(operand(op, 0), 1U << (rank(operand(op, 0)) - 1), share->dtype));
    return map_result(b, op, expr_add(times(x, 1 - f32_attr(op, "epsilon")), share));
}

OP(CROSS_ENTROPY, "pd_op.cross_entropy_with_softmax", "input label", "soft_label:bool=false use_softmax:bool=true numeric_stable_mode:bool=true ignore_index:int=-100 axis:int=-1", "softmax loss", infer_cross_entropy, lower_cross_entropy)
OP(MARGIN_CROSS_ENTROPY, "pd_op.margin_cross_entropy", "logits label", "return_softmax:bool=false ring_id:int=0 rank:int=0 nranks:int=1 margin1:real=1 margin2:real=0.5 margin3:real=0 scale:real=64", "softmax loss", infer_margin_cross_entropy, lower_margin_cross_entropy)
OP(NLL_LOSS, "pd_op.nll_loss", "input label weight?", "ignore_index:int=-100 reduction:none|mean|sum=mean", "out total_weight", infer_nll_loss, lower_nll_loss)
OP(BCE_LOSS, "pd_op.bce_loss", "input label", "", "out", infer_pointwise_loss, lower_bce_loss)
OP(LOG_LOSS, "pd_op.log_loss", "input label", "epsilon:real=1e-4", "out", infer_pointwise_loss, lower_log_loss)
OP(SIGMOID_CROSS_ENTROPY, "pd_op.sigmoid_cross_entropy_with_logits", "x label pos_weight?", "normalize:bool=false ignore_index:int=-100", "out", infer_sigmoid_cross_entropy, lower_sigmoid_cross_entropy)
OP(HUBER_LOSS, "pd_op.huber_loss", "input label", "delta:real=1", "out residual", infer_huber_loss, lower_huber_loss)
OP(KLDIV_LOSS, "pd_op.kldiv_loss", "x label", "reduction:none|mean|sum|batchmean=mean log_target:bool=false", "out", infer_kldiv_loss, lower_kldiv_loss)
OP(LABEL_SMOOTH, "pd_op.label_smooth", "label prior_dist?", "epsilon:real=0", "out", infer_label_smooth, lower_label_smooth)
