// Ops that draw random numbers. An element is a hash of its offset and of a key that the run draws for the op, so it is
// the same on any device and with any number of threads.
#include "ir/paddle/transformer.h"

#include "ir/paddle/indexing.h"

static const Expr *bits(Module *module, uint64_t value) {
    return expr_constant(module, DT_I64, (Scalar){(int64_t)value});
}

static const Expr *top_bits(const Expr *x, int count) {
    return expr_binary(EXPR_BIT_AND, expr_binary(EXPR_SHIFT_RIGHT, x, expr_like(x, 64 - count)),
                       bits(x->module, UINT64_MAX >> (64 - count)));
}

// SplitMix64, which can start anywhere in its sequence: the number at `counter` of those that follow from `key`.
static const Expr *random_bits(const Expr *key, const Dim *counter) {
    Module *module = key->module;
    const Expr *z = expr_add(key, expr_mul(expr_dim(dim_plus(counter, 1)), bits(module, 0x9e3779b97f4a7c15)));
    z = expr_mul(expr_binary(EXPR_BIT_XOR, z, top_bits(z, 34)), bits(module, 0xbf58476d1ce4e5b9));
    z = expr_mul(expr_binary(EXPR_BIT_XOR, z, top_bits(z, 37)), bits(module, 0x94d049bb133111eb));
    return expr_binary(EXPR_BIT_XOR, z, top_bits(z, 33));
}

// In [0, 1), and exact in `dtype`, so that storing it cannot round it up to 1.
static const Expr *random_fraction(const Expr *key, const Dim *counter, DType dtype) {
    int digits = dtype == DT_F64 ? 53 : dtype == DT_F16 ? 11 : dtype == DT_BF16 ? 8 : 24;
    // Most CPUs convert no vectors of i64.
    const Expr *whole = expr_cast(top_bits(random_bits(key, counter), digits), digits < 32 ? DT_I32 : DT_I64);
    return times(expr_cast(whole, dtype_computed(dtype)), ldexp(1, -digits));
}

static const Dim *counter_over(Builder *b, Shape extents) {
    return offset_in(b->module, extents, shape_indices(extents, 0));
}

static const Expr *drawn_key(Builder *b) { return expr_dim(build_draw(b)); }

// As in Paddle, a seed other than 0 gives the same numbers on every run.
static const Expr *key_of(Builder *b, const Op *op) {
    return attr_int(op, "seed") ? bits(b->module, (uint64_t)attr_int(op, "seed")) : drawn_key(b);
}

static const Expr *result_fraction(Builder *b, const Op *op, const Expr *key, DType dtype) {
    return random_fraction(key, counter_over(b, shape(result(op, 0))), dtype);
}

static bool infer_random_reals(Op *op) {
    return infer_empty(op) && (dtype_is_float(dtype(result(op, 0))) ||
                               op_error(op, "attribute 'dtype' is %s, but must be a float", attr_text(op, "dtype")));
}

static bool infer_uniform(Op *op) {
    return require_one_element(op, 1) && require_one_element(op, 2) && infer_random_reals(op);
}

static Value *lower_uniform(Builder *b, Op *op) {
    const Expr *fraction = result_fraction(b, op, key_of(b, op), dtype(result(op, 0)));
    const Expr *low = expr_cast(load_scalar(operand(op, 1)), fraction->dtype),
               *high = expr_cast(load_scalar(operand(op, 2)), fraction->dtype);
    return map_result(b, op, expr_add(low, expr_mul(fraction, expr_sub(high, low))));
}

static const Expr *random_exponential(const Expr *key, const Dim *counter, DType dtype) {
    return times(expr_unary(EXPR_LOG1P, times(random_fraction(key, counter, dtype), -1)), -1);
}

// The Box-Muller transform.
static Value *lower_gaussian(Builder *b, Op *op) {
    DType computed = dtype_computed(dtype(result(op, 0)));
    const Expr *key = key_of(b, op);
    const Dim *first = dim_times(counter_over(b, shape(result(op, 0))), 2);
    const Expr *radius = expr_sqrt(times(random_exponential(key, first, computed), 2));
    const Expr *angle = times(random_fraction(key, dim_plus(first, 1), computed), 2 * M_PI);
    const Expr *normal = expr_mul(radius, expr_unary(EXPR_COS, angle));
    return map_result(b, op, plus(times(normal, f32_attr(op, "std")), f32_attr(op, "mean")));
}

static bool infer_randint(Op *op) {
    int64_t span;
    if (__builtin_sub_overflow(attr_int(op, "high"), attr_int(op, "low"), &span) || span < 1)
        return op_error(op, "'high' must be above 'low', by less than 2^63");
    return infer_empty(op);
}

static Value *lower_randint(Builder *b, Op *op) {
    const Expr *span = bits(b->module, (uint64_t)(attr_int(op, "high") - attr_int(op, "low")));
    const Expr *drawn = top_bits(random_bits(drawn_key(b), counter_over(b, shape(result(op, 0)))), 63);
    const Expr *rest = expr_sub(drawn, expr_mul(expr_div(drawn, span), span));
    return map_result(b, op, expr_add(rest, bits(b->module, (uint64_t)attr_int(op, "low"))));
}

static bool infer_randperm(Op *op) {
    Shape extents = SHAPE(constant(op, attr_int(op, "n")));
    return require_extents(op, extents) && set_result_of_given_dtype(op, extents);
}

static Value *lower_randperm(Builder *b, Op *op) {
    return build_sort(b, build_map(b, shape(result(op, 0)), random_bits(drawn_key(b), result_indices(op).dims[0])));
}

static Value *lower_bernoulli(Builder *b, Op *op) {
    const Expr *p = checked_probability(op, expr_widen(arg(op, 0)));
    return map_result(b, op, expr_lt(result_fraction(b, op, drawn_key(b), p->dtype), p));
}

static bool infer_multinomial(Op *op) {
    const Value *x = operand(op, 0);
    Shape samples;
    return require_real(op, 0) && require_rank(op, 0, 1, 2) && require_one_element(op, 1) &&
           operand_integers(op, 1, &samples) && require_extents(op, samples) &&
           require_at_most(op, attr_bool(op, "replacement") ? constant(op, 1) : samples.dims[0], shape_last(shape(x)),
                           "it needs {0} classes, but there are {1}") &&
           set_result(op, 0, DT_I64, shape_with(shape(x), rank(x) - 1, samples.dims[0]));
}

// A sample is the number of running totals that a uniform share of the row's weight reaches.
static Value *sample_independently(Builder *b, const Op *op, Value *weights) {
    Value *totals = build_scan(b, EXPR_ADD, shape(weights), load_element(weights));
    Shape at = result_indices(op);
    const Expr *all = expr_load(totals, shape_with(at, at.rank - 1, dim_plus(shape_last(shape(weights)), -1)));
    all = expr_require(above(all, 0), all, all, failure(op, "every weight of a row is zero"));
    Value *shares = build_map(b, shape(result(op, 0)), expr_mul(result_fraction(b, op, drawn_key(b), DT_F64), all));
    return build_search(b, totals, shares, true);
}

// Each class waits an exponential time at the rate of its weight, and the first to arrive are taken.
static Value *sample_distinct(Builder *b, const Op *op, Value *weights) {
    const Expr *wait = random_exponential(drawn_key(b), counter_over(b, shape(weights)), DT_F64);
    Value *waits = build_map(b, shape(weights), expr_div(wait, load_element(weights)));
    Shape at = result_indices(op);
    const Expr *taken = load_element(build_first_places(b, waits, shape_last(shape(result(op, 0))), false));
    return map_result(b, op,
                      expr_require(above(load_picked(weights, at, at.rank - 1, taken), 0), taken, taken,
                                   failure(op, "a row has fewer positive weights than there are samples")));
}

static Value *lower_multinomial(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    const Expr *weight = expr_cast(load_element(x), DT_F64);
    const Expr *valid = expr_and(expr_le(expr_like(weight, 0), weight), below(weight, INFINITY));
    Value *weights =
        build_map(b, shape(x), expr_require(valid, weight, weight, failure(op, "a weight is negative or not finite")));
    bool is_independent = attr_bool(op, "replacement") || dim_is(shape_last(shape(result(op, 0))), 1);
    return (is_independent ? sample_independently : sample_distinct)(b, op, weights);
}

static bool infer_gumbel_softmax(Op *op) {
    return (attr_real(op, "temperature") > 0 || op_error(op, "attribute 'temperature' must be positive")) &&
           infer_softmax(op);
}

// The hard form marks the first of a row's greatest.
static Value *lower_gumbel_softmax(Builder *b, Op *op) {
    Shape extents = shape(result(op, 0));
    int axis = axis_in(op, attr_int(op, "axis"), extents.rank);
    const Expr *x = expr_widen(arg(op, 0)),
               *wait = random_exponential(drawn_key(b), counter_over(b, extents), x->dtype);
    const Expr *noisy = expr_sub(x, expr_log(plus(wait, 1e-20)));
    Value *logits = build_map(b, extents, expr_div(noisy, expr_like(x, f32_attr(op, "temperature"))));
    if (!attr_bool(op, "hard") || !extents.rank)
        return map_result(b, op, softmax_along(b, logits, axis, FLOOR_IN_VECTORS));
    Value *peak = build_reduce_axes(b, EXPR_MAX, extents, 1U << axis, load_element(logits));
    const Expr *index = expr_dim(result_indices(op).dims[axis]);
    const Expr *is_peak = expr_eq(load_element(logits), load_broadcast(peak, extents));
    Value *first = build_reduce_axes(b, EXPR_MIN, extents, 1U << axis,
                                     expr_select(is_peak, index, count_along(logits, 1U << axis, DT_I64)));
    return map_result(b, op, expr_eq(index, load_broadcast(first, extents)));
}

static const Expr *dropout_seed(const Op *op, Value *tensor, const char *is_fixed, const char *seed) {
    if (tensor)
        return expr_cast(load_scalar(tensor), DT_I64);
    return attr_bool(op, is_fixed) ? bits(op->module, (uint64_t)attr_int(op, seed)) : NULL;
}

Dropout dropout_named(const Op *op, const char *prefix, const char *rate, const char *seed, Value *seed_tensor) {
    Arena *arena = &op->module->arena;
    return (Dropout){expr_constant(op->module, DT_F32, attr_scalar(attr_find(op, rate), DT_F32)),
                     attr_bool(op, "is_test"),
                     attr_is(op, arena_printf(arena, "%s_implementation", prefix), "upscale_in_train"),
                     dropout_seed(op, seed_tensor, arena_printf(arena, "%s_fix_seed", prefix), seed)};
}

static const Expr *is_kept(Builder *b, Shape extents, Dropout dropout) {
    const Expr *fraction =
        random_fraction(dropout.seed ? dropout.seed : drawn_key(b), counter_over(b, extents), DT_F32);
    return expr_le(expr_cast(dropout.rate, DT_F32), fraction);
}

const Expr *apply_dropout(Builder *b, Shape extents, const Expr *element, Dropout dropout) {
    const Expr *rate = expr_cast(dropout.rate, DT_F32);
    const Expr *share = expr_cast(expr_sub(expr_like(rate, 1), rate), dtype_computed(element->dtype));
    if (rate == expr_like(rate, 0))
        return element;
    if (dropout.is_test)
        return dropout.upscales ? element : expr_mul(element, share);
    return expr_select(is_kept(b, extents, dropout), dropout.upscales ? expr_div(element, share) : element,
                       expr_like(element, 0));
}

static bool infer_dropout(Op *op) {
    return (!operand(op, 1) || require_one_element(op, 1)) && require_one_element(op, 2) && infer_real_function(op) &&
           (attr_bool(op, "is_test") || set_result(op, 1, DT_U8, shape(operand(op, 0))));
}

static Value *lower_dropout(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Dropout dropout = {load_scalar(operand(op, 2)), attr_bool(op, "is_test"), attr_is(op, "mode", "upscale_in_train"),
                       dropout_seed(op, operand(op, 1), "fix_seed", "seed")};
    if (!dropout.is_test) {
        dropout.seed = dropout.seed ? dropout.seed : drawn_key(b); // the mask must see the same numbers
        Value *rate = build_map(b, (Shape){0}, checked_probability(op, expr_cast(dropout.rate, DT_F32)));
        dropout.rate = load_element(rate);
        set_lowered(b, op, 1, build_map(b, shape(x), is_kept(b, shape(x), dropout)));
    }
    const Expr *dropped = apply_dropout(b, shape(x), load_element(x), dropout);
    return dropped == load_element(x) ? x : map_result(b, op, dropped);
}

// In inference the slope is the middle of its range.
static Value *lower_rrelu(Builder *b, Op *op) {
    const Expr *x = expr_widen(arg(op, 0));
    const Expr *fraction =
        attr_bool(op, "is_test") ? expr_like(x, 0.5) : result_fraction(b, op, drawn_key(b), x->dtype);
    const Expr *slope = plus(times(fraction, f32_attr(op, "upper") - f32_attr(op, "lower")), f32_attr(op, "lower"));
    return map_result(b, op, expr_select(below(x, 0), expr_mul(x, slope), x));
}

OP(DROPOUT, "pd_op.dropout", "x seed_tensor? p", "is_test:bool=false mode:" DROPOUT_MODE " seed:int=0 fix_seed:bool=false", "out mask", infer_dropout, lower_dropout, MAY_DRAW)
OP(UNIFORM, "pd_op.uniform", "shape# min max", "dtype:dtype=float32 seed:int=0", "out", infer_uniform, lower_uniform, MAY_DRAW)
OP(GAUSSIAN, "pd_op.gaussian", "shape#", "mean:real=0 std:real=1 seed:int=0 dtype:dtype=float32", "out", infer_random_reals, lower_gaussian, MAY_DRAW)
OP(RANDINT, "pd_op.randint", "shape#", "low:int=0 high:int dtype:dtype=int64", "out", infer_randint, lower_randint, MAY_DRAW)
OP(RANDPERM, "pd_op.randperm", "", "n:int dtype:dtype=int64", "out", infer_randperm, lower_randperm, MAY_DRAW)
OP(BERNOULLI, "pd_op.bernoulli", "x", "", "out", infer_real_function, lower_bernoulli, MAY_DRAW)
OP(MULTINOMIAL, "pd_op.multinomial", "x num_samples#", "replacement:bool=false", "out", infer_multinomial, lower_multinomial, MAY_DRAW)
OP(RRELU, "pd_op.rrelu", "x", "lower:real=0.125 upper:real=0.3333333333333333 is_test:bool=false", "out noise", infer_real_function, lower_rrelu, MAY_DRAW)
OP(GUMBEL_SOFTMAX, "pd_op.gumbel_softmax", "x", "temperature:real=1 hard:bool=false axis:int=-1", "out", infer_gumbel_softmax, lower_gumbel_softmax, MAY_DRAW)
