// Reductions and scans along axes.
#include "ir/paddle/axes.h"
#include "ir/paddle/elementwise.h"

static bool reduced_axes_of(Op *op, uint32_t *axes) {
    uint32_t all = (1U << rank(operand(op, 0))) - 1, named = 0;
    bool takes_all = has_flag(op, "flatten") || has_flag(op, "reduce_all") || has_flag(op, "asvector");
    bool ok = takes_all || op->operands.count == 1 || named_axes_of(op, &named);
    *axes = named ? named & all : all;
    return ok;
}

static uint32_t reduced_axes(Op *op) {
    uint32_t axes;
    reduced_axes_of(op, &axes);
    return axes;
}

static bool infer_reduction(Op *op, DType element, const char *keep, bool needs_elements) {
    uint32_t axes;
    if (!reduced_axes_of(op, &axes))
        return false;
    for (int i = 0; needs_elements && i < rank(operand(op, 0)); i++)
        if (axes >> i & 1 &&
            !require_at_most(op, constant(op, 1), extent(operand(op, 0), i), "a reduced axis is empty"))
            return false;
    return set_result(op, 0, element, reduced_shape(op, axes, has_flag(op, keep)));
}

static DType dtype_of_sum(const Value *x) { return dtype(x) == DT_BOOL || dtype(x) == DT_I32 ? DT_I64 : dtype(x); }

static bool infer_sum(Op *op) {
    DType given = attr_dtype(op, "dtype");
    return infer_reduction(op, given ? given : dtype_of_sum(operand(op, 0)), "keepdim", false);
}

static bool infer_plain_reduction(Op *op) { return infer_reduction(op, dtype(operand(op, 0)), "keepdim", false); }

static bool infer_extreme(Op *op) { return infer_reduction(op, dtype(operand(op, 0)), "keepdim", true); }

static bool infer_logical_reduction(Op *op) {
    const Type *declared = result(op, 0)->declared;
    misdeclared(op)->dtypes = declared && declared->dtype == dtype(operand(op, 0)); // as Paddle declares it
    return infer_reduction(op, DT_BOOL, "keepdim", false);
}

static Value *reduce_operand(Builder *b, Op *op, ExprKind combiner) {
    Value *x = operand(op, 0);
    return build_reduce_axes(b, combiner, shape(x), reduced_axes(op), expr_cast(load_element(x), dtype(result(op, 0))));
}

// Paddle converts the sum of 16-bit floats, but each element of other types.
static Value *lower_sum(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return dtype_is_half(dtype(x)) ? build_reduce_axes(b, EXPR_ADD, shape(x), reduced_axes(op), load_element(x))
                                   : reduce_operand(b, op, EXPR_ADD);
}

static Value *lower_nansum(Builder *b, Op *op) {
    const Expr *x = expr_widen(load_element(operand(op, 0)));
    return build_reduce_axes(b, EXPR_ADD, shape(operand(op, 0)), reduced_axes(op),
                             expr_cast(expr_select(is_nan(x), expr_like(x, 0), x), dtype(result(op, 0))));
}

static bool infer_reduce_as(Op *op) {
    const Value *x = operand(op, 0), *target = operand(op, 1);
    return require_broadcasts_to(op, target, shape(x), "the target") &&
           set_result(op, 0, dtype_of_sum(x), shape(target));
}

// An open extent of the target may turn out to be 1, so each axis has a loop, which takes one step if the axis stays.
static Value *lower_reduce_as(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape kept = result_indices(op), space = shape(x), at = {0};
    for (int i = 0, own = kept.rank - rank(x); i < rank(x); i++, own++) {
        if (own >= 0)
            space.dims[i] = if_zero(dim_plus(extent(result(op, 0), own), -1), extent(x, i), constant(op, 1));
        shape_append(&at,
                     dim_add(own >= 0 ? kept.dims[own] : constant(op, 0), dim_index(kept.rank + i, space.dims[i])));
    }
    return build_reduce(b, EXPR_ADD, shape(result(op, 0)), space,
                        expr_widen(expr_cast(expr_load(x, at), dtype(result(op, 0)))));
}

static Value *lower_prod(Builder *b, Op *op) { return reduce_operand(b, op, EXPR_MUL); }

static Value *lower_max(Builder *b, Op *op) { return reduce_operand(b, op, EXPR_MAX); }

static Value *lower_min(Builder *b, Op *op) { return reduce_operand(b, op, EXPR_MIN); }

// Paddle takes the mean of integers in f32, and casts it back.
static Value *lower_mean(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return mean_along(b, x, reduced_axes(op), expr_cast(load_element(x), dtype_is_float(dtype(x)) ? dtype(x) : DT_F32));
}

static bool infer_real_reduction(Op *op) {
    return require_real(op, 0) && infer_reduction(op, dtype(operand(op, 0)), "keepdim", false);
}

// `unbiased` only repeats what the correction says. As in Paddle, a scalar gives 0 whatever that is, and so do fewer
// elements than the correction.
static Value *lower_variance(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    uint32_t axes = reduced_axes(op);
    const Expr *gap = expr_sub(load_element(x), load_broadcast(centre_along(b, x, axes), shape(x)));
    Value *squares = build_reduce_axes(b, EXPR_ADD, shape(x), axes, expr_mul(gap, gap));
    const Expr *count = count_along(x, axes, gap->dtype), *freedom = plus(count, -attr_real(op, "correction"));
    const Expr *divisor =
        expr_select(expr_and(below(freedom, 0), above(count, 0)), expr_like(gap, INFINITY), relu(freedom));
    const Expr *variance = expr_div(load_element(squares), rank(x) ? divisor : expr_like(gap, 1));
    return build_map(b, shape(squares), op->kind == OP_STD ? expr_sqrt(variance) : variance);
}

// What is subtracted before taking exponentials. An infinite peak is not, since that would give NaN.
static Value *finite_peaks(Builder *b, Value *peaks) {
    const Expr *top = load_element(peaks);
    return build_map(b, shape(peaks), expr_select(below(expr_abs(top), INFINITY), top, expr_like(top, 0)));
}

static Value *lower_logsumexp(Builder *b, Op *op) {
    Value *x = operand(op, 0), *peak = build_reduce_axes(b, EXPR_MAX, shape(x), reduced_axes(op), load_element(x));
    Value *shift = finite_peaks(b, peak);
    Value *rest =
        log_of_sum_of_exp(b, shape(x), reduced_axes(op), expr_sub(load_element(x), load_broadcast(shift, shape(x))));
    return build_map(b, shape(peak), expr_add(load_element(shift), load_element(rest)));
}

// Order 0 counts the elements that are not zero.
static Value *norm_of_elements(Builder *b, Shape extents, uint32_t axes, const Expr *element, double order) {
    const Expr *size = expr_abs(element);
    if (isinf(order))
        return build_reduce_axes(b, order > 0 ? EXPR_MAX : EXPR_MIN, extents, axes, size);
    if (order == 0 || order == 1)
        return build_reduce_axes(b, EXPR_ADD, extents, axes,
                                 order == 1 ? size : expr_cast(expr_cast(size, DT_BOOL), size->dtype));
    Value *sum =
        build_reduce_axes(b, EXPR_ADD, extents, axes,
                          order == 2 ? expr_mul(size, size) : expr_binary(EXPR_POW, size, expr_like(size, order)));
    const Expr *total = load_element(sum);
    return build_map(b, shape(sum),
                     order == 2 ? expr_sqrt(total) : expr_binary(EXPR_POW, total, expr_like(total, 1 / order)));
}

// The norm of `order` of an expression over `extents`. As in Paddle, that of no elements is 0 whatever the order.
static Value *norm_along(Builder *b, Shape extents, uint32_t axes, const Expr *element, double order) {
    Value *norms = norm_of_elements(b, extents, axes, element, order);
    if (order >= 0 && !isinf(order))
        return norms;
    const Dim *count = volume(b->module, shape_drop(extents, ~axes));
    const Expr *norm = load_element(norms);
    return build_map(b, shape(norms), expr_select(expr_less(dim_like(count, 0), count), norm, expr_like(norm, 0)));
}

static Value *norm_of_operand(Builder *b, Op *op, double order) {
    return norm_along(b, shape(operand(op, 0)), reduced_axes(op), load_element(operand(op, 0)), order);
}

// Epsilon serves only the gradient.
static Value *lower_p_norm(Builder *b, Op *op) { return norm_of_operand(b, op, f32_attr(op, "porder")); }

static bool infer_frobenius_norm(Op *op) {
    return require_real(op, 0) && infer_reduction(op, dtype(operand(op, 0)), "keep_dim", false);
}

static Value *lower_frobenius_norm(Builder *b, Op *op) { return norm_of_operand(b, op, 2); }

static Value *lower_l1_norm(Builder *b, Op *op) { return norm_of_operand(b, op, 1); }

// Scales down each slice over `axes` whose norm is above the limit.
static Value *limit_norms(Builder *b, Op *op, uint32_t axes, double order) {
    Value *x = operand(op, 0);
    double limit = f32_attr(op, "max_norm");
    const Expr *norm = load_broadcast(norm_along(b, shape(x), axes, load_element(x), order), shape(x));
    const Expr *factor = expr_select(above(norm, limit), expr_div(expr_like(norm, limit), norm), expr_like(norm, 1));
    return map_result(b, op, expr_mul(load_element(x), factor));
}

static bool infer_renorm(Op *op) {
    int axis;
    return (attr_real(op, "p") > 0 || op_error(op, "attribute 'p' is %g, but must be positive", attr_real(op, "p"))) &&
           resolve_axis(op, attr_int(op, "axis"), rank(operand(op, 0)), &axis) && infer_real_function(op);
}

static Value *lower_renorm(Builder *b, Op *op) {
    return limit_norms(b, op, ~(1U << axis_in(op, attr_int(op, "axis"), rank(operand(op, 0)))), f32_attr(op, "p"));
}

static Value *lower_clip_by_norm(Builder *b, Op *op) { return limit_norms(b, op, ~0U, 2); }

static bool infer_squared_l2_norm(Op *op) {
    return require_real(op, 0) && set_result(op, 0, dtype(operand(op, 0)), SHAPE(constant(op, 1)));
}

static Value *lower_squared_l2_norm(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return build_reduce_axes(b, EXPR_ADD, shape(x), ~0U, expr_mul(load_element(x), load_element(x)));
}

static bool infer_over_pair(Op *op, DType element) {
    Shape both;
    return require_same_dtype(op, operand(op, 0), operand(op, 1)) &&
           broadcast_shapes(op, shape(operand(op, 0)), shape(operand(op, 1)), &both) &&
           set_result(op, 0, element, (Shape){0});
}

static bool infer_dist(Op *op) { return require_real(op, 0) && infer_over_pair(op, dtype(operand(op, 0))); }

static Value *lower_dist(Builder *b, Op *op) {
    Shape both = broadcast_extents(shape(operand(op, 0)), shape(operand(op, 1)));
    const Expr *gap = expr_sub(load_broadcast(operand(op, 0), both), load_broadcast(operand(op, 1), both));
    return norm_along(b, both, ~0U, gap, f32_attr(op, "p"));
}

static bool infer_allclose(Op *op) {
    return require_one_element(op, 2) && require_one_element(op, 3) && infer_over_pair(op, DT_BOOL);
}

static Value *lower_allclose(Builder *b, Op *op) {
    Shape both = broadcast_extents(shape(operand(op, 0)), shape(operand(op, 1)));
    return build_reduce_axes(b, EXPR_MIN, both, ~0U, are_close(op, both));
}

static bool infer_equal_all(Op *op) {
    misdeclared(op)->dtypes = 1; // Paddle declares its default, f32
    return require_same_dtype(op, operand(op, 0), operand(op, 1)) && set_result(op, 0, DT_BOOL, (Shape){0});
}

// Tensors of different shapes are unequal, so only what they have in common is compared.
static Value *lower_equal_all(Builder *b, Op *op) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    const Expr *alike = expr_constant(b->module, DT_BOOL, (Scalar){rank(x) == rank(y)});
    if (rank(x) != rank(y))
        return map_result(b, op, alike);
    Shape common = {0};
    for (int i = 0; i < rank(x); i++) {
        shape_append(&common, dim_min(extent(x, i), extent(y, i)));
        alike = expr_and(alike, expr_eq(expr_dim(extent(x, i)), expr_dim(extent(y, i))));
    }
    Shape at = shape_indices(common, 0);
    Value *all = build_reduce_axes(b, EXPR_MIN, common, ~0U, are_equal(expr_load(x, at), expr_load(y, at)));
    return map_result(b, op, expr_and(alike, load_scalar(all)));
}

static bool index_dtype_of(Op *op, DType *element) {
    *element = attr_dtype(op, "dtype") ? attr_dtype(op, "dtype") : DT_I64;
    return dtype_is_index(*element) ||
           op_error(op, "attribute 'dtype' is %s, but must be int32 or int64", attr_text(op, "dtype"));
}

static bool infer_arg_extreme(Op *op) {
    DType element;
    int axis;
    if (!index_dtype_of(op, &element))
        return false;
    bool flatten = attr_bool(op, "flatten");
    if (!flatten && !operand_axis(op, 1, rank(operand(op, 0)), &axis))
        return false;
    if (!flatten && !rank(operand(op, 0)) && attr_bool(op, "keepdims")) // Paddle keeps the axis that a scalar lacks
        return set_result(op, 0, element, SHAPE(constant(op, 1)));
    return infer_reduction(op, element, "keepdims", true) &&
           require_countable(op, 0, volume(op->module, shape_drop(shape(operand(op, 0)), ~reduced_axes(op))));
}

static Value *lower_arg_extreme(Builder *b, Op *op, ExprKind combiner) {
    return build_arg_extreme(b, combiner, shape(operand(op, 0)), reduced_axes(op), load_element(operand(op, 0)));
}

static Value *lower_argmax(Builder *b, Op *op) { return lower_arg_extreme(b, op, EXPR_MAX); }

static Value *lower_argmin(Builder *b, Op *op) { return lower_arg_extreme(b, op, EXPR_MIN); }

static bool infer_cumulative(Op *op) {
    const Value *x = operand(op, 0);
    bool flatten = has_flag(op, "flatten");
    int axis;
    misdeclared(op)->axes = flatten && is_open_in_file(x, 0, rank(x));
    return require_dtype(op, 0, dtype(x) != DT_BOOL, "numbers") && operand_axis(op, 1, flatten ? 1 : rank(x), &axis) &&
           set_result(op, 0, dtype(x), flatten ? SHAPE(element_count(x)) : shape(x));
}

static Value *reverse_along(Builder *b, Value *x, int axis) {
    Shape at = indices_of(x);
    at.dims[axis] = dim_sub(dim_plus(extent(x, axis), -1), at.dims[axis]);
    return build_map(b, shape(x), expr_load(x, at));
}

// `identity` is what an exclusive scan starts with.
static Value *lower_cumulative(Builder *b, Op *op, double identity) {
    int axis;
    if (!operand_axis(op, 1, rank(result(op, 0)), &axis))
        return NULL;
    Value *x = at_least_vector(b, build_reshape(b, operand(op, 0), shape(result(op, 0))));
    if (attr_bool(op, "reverse"))
        x = reverse_along(b, x, axis);
    const Expr *element = load_element(x);
    if (attr_bool(op, "exclusive")) {
        Shape at = indices_of(x);
        element =
            expr_guard(expr_less(constant(op, 0), at.dims[axis]),
                       expr_load(x, shape_with(at, axis, dim_plus(at.dims[axis], -1))), expr_like(element, identity));
    }
    // In f32, a long row's logarithm would stop growing.
    Value *totals = op->kind == OP_LOGCUMSUMEXP
                        ? build_scan_along(b, EXPR_LOG_ADD_EXP, shape(x), axis, expr_cast(element, DT_F64))
                        : build_scan_along(b, op->kind == OP_CUMPROD ? EXPR_MUL : EXPR_ADD, shape(x), axis, element);
    return attr_bool(op, "reverse") ? reverse_along(b, totals, axis) : totals;
}

static Value *lower_cumsum(Builder *b, Op *op) { return lower_cumulative(b, op, 0); }

static Value *lower_cumprod(Builder *b, Op *op) { return lower_cumulative(b, op, 1); }

static bool infer_logcumsumexp(Op *op) { return require_real(op, 0) && infer_cumulative(op); }

static Value *lower_logcumsumexp(Builder *b, Op *op) { return lower_cumulative(b, op, -INFINITY); }

static bool infer_running_extreme(Op *op) {
    const Value *x = operand(op, 0);
    DType element;
    int axis;
    return infer_cumulative(op) && index_dtype_of(op, &element) && set_result(op, 1, element, shape(x)) &&
           operand_axis(op, 1, rank(x), &axis) && (!rank(x) || require_countable(op, 1, extent(x, axis)));
}

// The index is that of the last element so far that equals the extreme or is NaN.
static Value *lower_running_extreme(Builder *b, Op *op, ExprKind combiner) {
    int axis;
    if (!operand_axis(op, 1, rank(result(op, 0)), &axis))
        return NULL;
    Value *x = at_least_vector(b, operand(op, 0));
    const Expr *element = load_element(x), *index = expr_dim(indices_of(x).dims[axis]);
    Value *extremes = build_scan_along(b, combiner, shape(x), axis, element);
    const Expr *leads = expr_or(expr_eq(element, load_element(extremes)), is_nan(element));
    set_lowered(b, op, 1,
                build_scan_along(b, EXPR_MAX, shape(x), axis, expr_select(leads, index, expr_like(index, 0))));
    return extremes;
}

static Value *lower_cummax(Builder *b, Op *op) { return lower_running_extreme(b, op, EXPR_MAX); }

static Value *lower_cummin(Builder *b, Op *op) { return lower_running_extreme(b, op, EXPR_MIN); }

OP(SUM, "pd_op.sum", "x axis#", "dtype:dtype=Undefined keepdim:bool=false", "out", infer_sum, lower_sum)
OP(MEAN, "pd_op.mean", "x axis#", "keepdim:bool=false", "out", infer_plain_reduction, lower_mean)
OP(MEAN_ALL, "pd_op.mean_all", "x", "", "out", infer_real_reduction, lower_mean)
OP(PROD, "pd_op.prod", "x axis#", "keepdim:bool=false reduce_all:bool=false", "out", infer_plain_reduction, lower_prod)
OP(MAX, "pd_op.max", "x axis#", "keepdim:bool=false", "out", infer_extreme, lower_max)
OP(MIN, "pd_op.min", "x axis#", "keepdim:bool=false", "out", infer_extreme, lower_min)
OP(AMAX, "pd_op.amax", "x axis#", "keepdim:bool=false", "out", infer_extreme, lower_max)
OP(AMIN, "pd_op.amin", "x axis#", "keepdim:bool=false", "out", infer_extreme, lower_min)
OP(ANY, "pd_op.any", "x axis#", "keepdim:bool=false", "out", infer_logical_reduction, lower_max)
OP(ALL, "pd_op.all", "x axis#", "keepdim:bool=false", "out", infer_logical_reduction, lower_min)
OP(LOGSUMEXP, "pd_op.logsumexp", "x axis#", "keepdim:bool=false reduce_all:bool=false", "out", infer_real_reduction, lower_logsumexp)
OP(ARGMAX, "pd_op.argmax", "x axis#", "keepdims:bool=false flatten:bool=false dtype:dtype=int64", "out", infer_arg_extreme, lower_argmax)
OP(ARGMIN, "pd_op.argmin", "x axis#", "keepdims:bool=false flatten:bool=false dtype:dtype=int64", "out", infer_arg_extreme, lower_argmin)
OP(CUMSUM, "pd_op.cumsum", "x axis#", "flatten:bool=false exclusive:bool=false reverse:bool=false", "out", infer_cumulative, lower_cumsum)
OP(CUMPROD, "pd_op.cumprod", "x dim#", "exclusive:bool=false reverse:bool=false", "out", infer_cumulative, lower_cumprod)
OP(CUMMAX, "pd_op.cummax", "x axis#", "dtype:dtype=int64", "out indices", infer_running_extreme, lower_cummax)
OP(CUMMIN, "pd_op.cummin", "x axis#", "dtype:dtype=int64", "out indices", infer_running_extreme, lower_cummin)
OP(P_NORM, "pd_op.p_norm", "x axis#", "porder:real=2 epsilon:real=1e-12 keepdim:bool=false asvector:bool=false", "out", infer_real_reduction, lower_p_norm)
OP(FROBENIUS_NORM, "pd_op.frobenius_norm", "x axis#", "keep_dim:bool=false reduce_all:bool=false", "out", infer_frobenius_norm, lower_frobenius_norm)
OP(L1_NORM, "pd_op.l1_norm", "x", "", "out", infer_real_reduction, lower_l1_norm)
OP(DIST, "pd_op.dist", "x y", "p:real=2", "out", infer_dist, lower_dist)
OP(ALLCLOSE, "pd_op.allclose", "x y rtol atol", "equal_nan:bool=false", "out", infer_allclose, lower_allclose)
OP(EQUAL_ALL, "pd_op.equal_all", "x y", "", "out", infer_equal_all, lower_equal_all)
OP(SQUARED_L2_NORM, "pd_op.squared_l2_norm", "x", "", "out", infer_squared_l2_norm, lower_squared_l2_norm)
OP(LOGCUMSUMEXP, "pd_op.logcumsumexp", "x axis#", "flatten:bool=false exclusive:bool=false reverse:bool=false", "out", infer_logcumsumexp, lower_logcumsumexp)
OP(NANSUM, "pd_op.nansum", "x axis#", "dtype:dtype=Undefined keepdim:bool=false", "out", infer_sum, lower_nansum)
OP(VAR, "pd_op.var", "x axis#", "keepdim:bool=false unbiased:bool=true correction:real=1", "out", infer_real_reduction, lower_variance)
OP(STD, "pd_op.std", "x axis#", "keepdim:bool=false unbiased:bool=true correction:real=1", "out", infer_real_reduction, lower_variance)
OP(REDUCE_AS, "pd_op.reduce_as", "x target", "", "out", infer_reduce_as, lower_reduce_as)
OP(RENORM, "pd_op.renorm", "x", "p:real axis:int max_norm:real", "out", infer_renorm, lower_renorm)
OP(CLIP_BY_NORM, "pd_op.clip_by_norm", "x", "max_norm:real", "out", infer_real_function, lower_clip_by_norm)
