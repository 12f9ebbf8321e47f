// Arithmetic, comparisons and logic, element by element.
#include "ir/paddle/elementwise.h"

static bool like_operand(Op *op) { return set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 0))); }

static bool require_number(Op *op) { return require_dtype(op, 0, dtype(operand(op, 0)) != DT_BOOL, "numbers"); }

bool infer_real_function(Op *op) { return require_real(op, 0) && like_operand(op); }

bool infer_number_function(Op *op) { return require_number(op) && like_operand(op); }

static bool infer_binary(Op *op, DType element) {
    Shape both;
    return require_same_dtype(op, operand(op, 0), operand(op, 1)) &&
           broadcast_shapes(op, shape(operand(op, 0)), shape(operand(op, 1)), &both) &&
           set_result(op, 0, element, both);
}

static bool infer_comparison(Op *op) { return infer_binary(op, DT_BOOL); }

static bool has_modest_contents(const Value *value) {
    bool modest = value->contents != NULL;
    for (int i = 0; modest && i < content_count(value); i++)
        modest = is_modest(value->contents[i]);
    return modest;
}

typedef const Dim *DimOperation(const Dim *, const Dim *);

// A division that rounds down is one step for Dims, though its lowering takes many. Null where it could fail.
static DimOperation *dim_operation(const Op *op) {
    const Value *y = operand(op, 1);
    if (!IS_ANY_OF(op, OP_FLOOR_DIVIDE, OP_REMAINDER) || !has_modest_contents(operand(op, 0)) ||
        !has_modest_contents(y))
        return NULL;
    bool can_divide = true;
    for (int i = 0; i < content_count(y); i++)
        can_divide &= y->contents[i]->facts.low > 0;
    return !can_divide ? NULL : op->kind == OP_REMAINDER ? dim_mod : dim_div;
}

static bool infer_arithmetic(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    bool has_logical_meaning =
        op->kind == OP_ADD || op->kind == OP_MULTIPLY || op->kind == OP_DIVIDE || op->kind == OP_COPYSIGN;
    if (!(has_logical_meaning || require_number(op)) || !infer_binary(op, dtype(x)))
        return false;
    DimOperation *apply = dim_operation(op);
    const Dim **contents = apply ? new_contents(op) : NULL;
    for (int i = 0; contents && i < content_count(result(op, 0)); i++)
        contents[i] = apply(x->contents[i % content_count(x)], y->contents[i % content_count(y)]);
    return true;
}

// Of i32 and i64 these give f32, though Paddle declares the operand's dtype.
static bool infer_exp_or_log(Op *op) {
    misdeclared(op)->dtypes = dtype_is_index(dtype(operand(op, 0)));
    return misdeclared(op)->dtypes ? set_result(op, 0, DT_F32, shape(operand(op, 0))) : infer_real_function(op);
}

static bool infer_atan2(Op *op) {
    DType element = dtype(operand(op, 0));
    return dtype_is_index(element) ? infer_binary(op, DT_F64) : require_real(op, 0) && infer_binary(op, element);
}

static bool infer_predicate(Op *op) { return set_result(op, 0, DT_BOOL, shape(operand(op, 0))); }

static bool infer_bitwise(Op *op) {
    DType element = dtype(operand(op, 0));
    return require_dtype(op, 0, !dtype_is_float(element), "integers or booleans") &&
           (operand(op, 1) ? infer_binary(op, element) : like_operand(op));
}

static bool infer_where(Op *op) {
    const Value *condition = operand(op, 0), *x = operand(op, 1), *y = operand(op, 2);
    Shape sides, all;
    return require_dtype(op, 0, dtype(condition) == DT_BOOL, "booleans") && require_same_dtype(op, x, y) &&
           broadcast_shapes(op, shape(x), shape(y), &sides) && broadcast_shapes(op, shape(condition), sides, &all) &&
           set_result(op, 0, dtype(x), all);
}

static bool infer_cast(Op *op) { return set_result_of_given_dtype(op, shape(operand(op, 0))) && copy_contents(op); }

static bool is_real(const Expr *x) { return dtype_is_float(x->dtype); }

static const Expr *as_result(const Op *op, const Expr *x) { return expr_cast(x, dtype(result(op, 0))); }

static const Expr *truth(const Expr *x) { return expr_cast(x, DT_BOOL); }

static const Expr *negation(const Expr *x) { return expr_eq(x, expr_like(x, 0)); }

static const Expr *compare_to_infinity(ExprKind kind, const Expr *x) {
    const Expr *real = is_real(x) ? x : expr_cast(x, DT_F32);
    return expr_binary(kind, expr_abs(real), expr_like(real, INFINITY));
}

// A NaN on either side wins.
static const Expr *extreme(ExprKind kind, const Expr *x, const Expr *y) {
    return is_real(x) ? expr_select(is_nan(x), x, expr_binary(kind, x, y)) : expr_binary(kind, x, y);
}

static const Expr *divisor(const Op *op, const Expr *y) {
    return is_real(y) ? y : expr_require(truth(y), y, y, failure(op, "an integer is divided by zero"));
}

// With the sign of x.
static const Expr *truncated_remainder(const Expr *x, const Expr *y) {
    return is_real(x) ? expr_binary(EXPR_FMOD, x, y) : expr_sub(x, expr_mul(expr_div(x, y), y));
}

// Whether truncating x / y rounded it up.
static const Expr *rounds_up(const Expr *x, const Expr *y) {
    const Expr *rest = truncated_remainder(x, y);
    return expr_and(truth(rest), expr_ne(below(rest, 0), below(y, 0)));
}

// With the sign of y.
static const Expr *floored_remainder(const Expr *x, const Expr *y) {
    const Expr *rest = truncated_remainder(x, y);
    return expr_select(rounds_up(x, y), expr_add(rest, y), rest);
}

// Floats go by the exact remainder, since x / y may round up to a whole number. A division by 0 leaves none.
static const Expr *floor_divide(const Expr *x, const Expr *y) {
    const Expr *multiple = expr_select(truth(y), expr_sub(x, truncated_remainder(x, y)), x);
    const Expr *whole = is_real(x) ? expr_unary(EXPR_RINT, expr_div(multiple, y)) : expr_div(x, y);
    return expr_sub(whole, expr_cast(rounds_up(x, y), whole->dtype));
}

// As pow takes it: without the sign of a zero or of an infinity.
static const Expr *square_root(const Expr *x) {
    return expr_abs(expr_select(expr_eq(x, expr_like(x, -INFINITY)), x, expr_sqrt(x)));
}

// The common exponents take a step or two, which overflow only where the power does.
const Expr *real_power(const Expr *x, const Expr *y) {
    const Expr *square = expr_mul(x, x), *inverse = expr_div(expr_like(x, 1), x);
    const struct {
        double exponent;
        const Expr *power;
    } common[] = {{1, x},
                  {2, square},
                  {3, expr_mul(square, x)},
                  {4, expr_mul(square, square)},
                  {0.5, square_root(x)},
                  {-1, inverse},
                  {-2, expr_mul(inverse, inverse)},
                  {-0.5, expr_div(expr_like(x, 1), square_root(x))}};
    for (int i = 0; i < COUNT(common); i++)
        if (y == expr_like(x, common[i].exponent))
            return common[i].power;
    return expr_binary(EXPR_POW, x, y);
}

// Integers go through f64, as in Paddle.
static const Expr *power(const Expr *x, const Expr *y) {
    if (is_real(x))
        return real_power(x, y);
    if (y == expr_like(x, 2))
        return expr_mul(x, x);
    return expr_unary(EXPR_RINT, expr_binary(EXPR_POW, expr_cast(x, DT_F64), expr_cast(y, DT_F64)));
}

static const Expr *round_down(const Expr *x) { return is_real(x) ? expr_floor(x) : x; }

static const Expr *round_up(const Expr *x) { return is_real(x) ? times(round_down(times(x, -1)), -1) : x; }

// Halves go to the even neighbour.
static const Expr *round_to(const Expr *x, int64_t decimals) {
    const Expr *unit = expr_like(x, pow(10, fabs((double)decimals)));
    if (!is_real(x))
        return x;
    return decimals < 0 ? expr_mul(expr_unary(EXPR_RINT, expr_div(x, unit)), unit)
                        : expr_div(expr_unary(EXPR_RINT, expr_mul(x, unit)), unit);
}

static const Expr *sign(const Expr *x) {
    return expr_select(above(x, 0), expr_like(x, 1), expr_select(below(x, 0), expr_like(x, -1), x));
}

static const Expr *round_to_zero(const Expr *x) { return expr_select(below(x, 0), round_up(x), round_down(x)); }

// Adding a whole half would round the number just under a half up to 1.
const Expr *round_half_away(const Expr *x) {
    const Expr *size = expr_floor(plus(expr_abs(x), x->dtype == DT_F64 ? nextafter(0.5, 0) : nextafterf(0.5F, 0)));
    return expr_select(below(x, 0), times(size, -1), size);
}

// A zero shows its sign in its reciprocal.
static const Expr *copy_sign(const Expr *x, const Expr *y) {
    const Expr *is_negative = is_real(y) ? expr_or(below(y, 0), below(expr_div(expr_like(y, 1), y), 0)) : below(y, 0);
    return expr_select(is_negative, times(expr_abs(x), -1), expr_abs(x));
}

// A NaN loses to a number.
static const Expr *extreme_number(ExprKind kind, const Expr *x, const Expr *y) {
    return expr_select(is_nan(y), x, expr_binary(kind, x, y));
}

// A count that is negative, or the width or more, shifts every bit out.
static const Expr *shift(ExprKind kind, const Expr *x, const Expr *count, bool is_arithmetic) {
    int width = 8 * dtype_size(x->dtype);
    const Expr *shifted = expr_binary(kind, x, count), *emptied = expr_like(x, 0);
    if (kind == EXPR_SHIFT_RIGHT && is_arithmetic) {
        emptied = expr_select(below(x, 0), expr_like(x, -1), emptied);
    } else if (kind == EXPR_SHIFT_RIGHT) {
        const Expr *top = expr_binary(EXPR_SHIFT_LEFT, expr_like(x, 2), expr_sub(expr_like(x, width - 1), count));
        shifted = expr_binary(EXPR_BIT_AND, shifted, expr_sub(top, expr_like(x, 1)));
    }
    return expr_select(expr_in_range(expr_cast(count, DT_I64), dim_constant(&x->module->dims, width)), shifted,
                       emptied);
}

// Half of e^|x|, as a product so that it overflows no earlier than the hyperbolic functions do.
static const Expr *half_exp_of_size(const Expr *x) {
    const Expr *root = expr_exp(times(expr_abs(x), 0.5));
    return expr_mul(times(root, 0.5), root);
}

static const Expr *hyperbolic_cosine(const Expr *x) {
    return expr_add(half_exp_of_size(x), expr_div(expr_like(x, 0.25), half_exp_of_size(x)));
}

// Past this, x * x swamps 1 in every dtype, and may overflow.
static const double huge = 0x1p30;

// log(1 + near), which is log(2 * size) for a huge size.
static const Expr *inverse_hyperbolic(const Expr *size, const Expr *near) {
    const Expr *is_huge = above(size, huge), *log = expr_unary(EXPR_LOG1P, expr_select(is_huge, size, near));
    return expr_select(is_huge, plus(log, M_LN2), log);
}

// An odd function that is 0 at 0, from its value at |x|.
static const Expr *made_odd(const Expr *x, const Expr *at_size) {
    return expr_select(below(x, 0), times(at_size, -1), expr_select(truth(x), at_size, x));
}

static const Expr *inverse_sinh(const Expr *x) {
    const Expr *size = expr_abs(x), *square = expr_mul(x, x);
    const Expr *near = expr_add(size, expr_div(square, plus(expr_sqrt(plus(square, 1)), 1)));
    return made_odd(x, inverse_hyperbolic(size, near));
}

static const Expr *inverse_cosh(const Expr *x) {
    const Expr *excess = plus(x, -1);
    return inverse_hyperbolic(x, expr_add(excess, expr_mul(expr_sqrt(excess), expr_sqrt(plus(x, 1)))));
}

static const Expr *inverse_tanh(const Expr *x) {
    const Expr *size = expr_abs(x), *excess = expr_div(times(size, 2), expr_sub(expr_like(x, 1), size));
    return made_odd(x, times(expr_unary(EXPR_LOG1P, excess), 0.5));
}

static const Expr *logit(const Expr *x, double margin) {
    const Expr *p = margin != 0 ? clamp(x, margin, 1 - margin) : x;
    return expr_log(expr_div(p, expr_sub(expr_like(p, 1), p)));
}

// Measured from the nearer end, so that both are exact.
static const Expr *interpolate(const Expr *x, const Expr *y, const Expr *weight) {
    const Expr *is_near = below(expr_abs(weight), 0.5);
    return expr_add(expr_select(is_near, x, y),
                    expr_mul(expr_select(is_near, weight, plus(weight, -1)), expr_sub(y, x)));
}

// Paddle has a tolerance in f32 and f64, under which the floor of a softmax equals 0.
const Expr *are_equal(const Expr *x, const Expr *y) {
    const Expr *same = expr_eq(x, y);
    return is_real(x) && !dtype_is_half(x->dtype) ? expr_or(same, below(expr_abs(expr_sub(x, y)), 1e-15)) : same;
}

const Expr *are_close(const Op *op, Shape extents) {
    const Expr *x = expr_cast(load_broadcast(operand(op, 0), extents), DT_F64),
               *y = expr_cast(load_broadcast(operand(op, 1), extents), DT_F64);
    const Expr *allowed = expr_add(expr_cast(load_scalar(operand(op, 3)), DT_F64),
                                   expr_mul(expr_cast(load_scalar(operand(op, 2)), DT_F64), expr_abs(y)));
    const Expr *gap = expr_abs(expr_sub(x, y));
    const Expr *close = expr_or(expr_eq(x, y), expr_and(expr_le(gap, allowed), below(gap, INFINITY)));
    return attr_bool(op, "equal_nan") ? expr_or(close, expr_and(is_nan(x), is_nan(y))) : close;
}

// clang-format off
BINARY(add, expr_add(x, y))
BINARY(subtract, expr_sub(x, y))
BINARY(multiply, expr_mul(x, y))
BINARY(divide, (x->dtype == DT_BOOL ? expr_and : expr_div)(x, divisor(op, y)))
BINARY(floor_divide, floor_divide(x, divisor(op, y)))
BINARY(remainder, floored_remainder(x, divisor(op, y)))
BINARY(maximum, extreme(EXPR_MAX, x, y))
BINARY(minimum, extreme(EXPR_MIN, x, y))
BINARY(elementwise_pow, power(x, y))
BINARY(atan2, expr_binary(EXPR_ATAN2, as_result(op, x), as_result(op, y)))
BINARY(trunc_divide, round_to_zero(expr_div(x, divisor(op, y))))
BINARY(fmax, extreme_number(EXPR_MAX, x, y))
BINARY(fmin, extreme_number(EXPR_MIN, x, y))
BINARY(copysign, x->dtype == DT_BOOL ? x : copy_sign(x, y))
BINARY(heaviside, expr_select(truth(x), expr_cast(above(x, 0), y->dtype), y))
BINARY(lerp, interpolate(x, y, arg(op, 2)))

BINARY(equal, are_equal(x, y))
BINARY(not_equal, negation(are_equal(x, y)))
BINARY(less_than, expr_lt(x, y))
BINARY(less_equal, expr_le(x, y))
BINARY(greater_than, expr_lt(y, x))
BINARY(greater_equal, expr_le(y, x))
UNARY(isnan, is_nan(x))
UNARY(isinf, compare_to_infinity(EXPR_EQ, x))
UNARY(isfinite, compare_to_infinity(EXPR_LT, x))

BINARY(logical_and, expr_and(truth(x), truth(y)))
BINARY(logical_or, expr_or(truth(x), truth(y)))
BINARY(logical_xor, expr_ne(truth(x), truth(y)))
UNARY(logical_not, negation(x))
BINARY(bitwise_and, expr_binary(EXPR_BIT_AND, x, y))
BINARY(bitwise_or, expr_binary(EXPR_BIT_OR, x, y))
BINARY(bitwise_xor, expr_binary(EXPR_BIT_XOR, x, y))
UNARY(bitwise_not, expr_binary(EXPR_BIT_XOR, x, expr_like(x, -1)))
BINARY(bitwise_left_shift, shift(EXPR_SHIFT_LEFT, x, y, attr_bool(op, "is_arithmetic")))
BINARY(bitwise_right_shift, shift(EXPR_SHIFT_RIGHT, x, y, attr_bool(op, "is_arithmetic")))
UNARY(where, expr_select(x, arg(op, 1), arg(op, 2)))

UNARY(cast, x)
UNARY(increment, plus(x, f32_attr(op, "value")))
UNARY(abs, expr_abs(x))
UNARY(sign, sign(x))
UNARY(floor, round_down(x))
UNARY(ceil, round_up(x))
UNARY(trunc, round_to_zero(x))
UNARY(rint, round_to(x, 0))
UNARY(round, round_to(x, attr_int(op, "decimals")))
UNARY(square, expr_mul(x, x))
UNARY(pow, power(x, expr_like(x, attr_real(op, "y"))))
UNARY(reciprocal, expr_div(expr_like(x, 1), x))
UNARY(rsqrt, expr_div(expr_like(x, 1), expr_sqrt(x)))
UNARY(sqrt, expr_sqrt(x))
UNARY(exp, expr_exp(as_result(op, x)))
UNARY(expm1, expr_unary(EXPR_EXPM1, as_result(op, x)))
UNARY(log, expr_log(as_result(op, x)))
UNARY(log2, expr_unary(EXPR_LOG2, as_result(op, x)))
UNARY(log10, expr_unary(EXPR_LOG10, as_result(op, x)))
UNARY(log1p, expr_unary(EXPR_LOG1P, as_result(op, x)))
UNARY(erf, expr_unary(EXPR_ERF, x))
UNARY(sin, expr_unary(EXPR_SIN, x))
UNARY(cos, expr_unary(EXPR_COS, x))
UNARY(tan, expr_unary(EXPR_TAN, x))
UNARY(asin, expr_unary(EXPR_ASIN, x))
UNARY(acos, expr_unary(EXPR_ACOS, x))
UNARY(atan, expr_unary(EXPR_ATAN, x))
UNARY(tanh, expr_tanh(x))
UNARY(sinh, expr_mul(expr_tanh(x), hyperbolic_cosine(x)))
UNARY(cosh, hyperbolic_cosine(x))
UNARY(asinh, inverse_sinh(x))
UNARY(acosh, inverse_cosh(x))
UNARY(atanh, inverse_tanh(x))
UNARY(logit, logit(x, attr_real(op, "eps")))
// clang-format on

static bool infer_shift(Op *op) { return require_number(op) && infer_bitwise(op); }

static bool infer_lerp(Op *op) {
    Shape all;
    return require_real(op, 0) && infer_binary(op, dtype(operand(op, 0))) &&
           require_same_dtype(op, operand(op, 0), operand(op, 2)) &&
           broadcast_shapes(op, shape(result(op, 0)), shape(operand(op, 2)), &all) &&
           set_result(op, 0, dtype(operand(op, 0)), all);
}

static bool infer_isclose(Op *op) {
    return require_one_element(op, 2) && require_one_element(op, 3) && infer_comparison(op);
}

static Value *lower_isclose(Builder *b, Op *op) { return map_result(b, op, are_close(op, shape(result(op, 0)))); }

// As in Paddle, the shape comes from the first term that is neither a scalar nor empty. A scalar does not broadcast:
// Paddle reads past its end.
static bool infer_add_n(Op *op) {
    Values terms = list_items(operand(op, 0));
    if (!terms.count)
        return op_error(op, "the list is empty");
    const Value *model = terms.items[0];
    bool has_scalar = false;
    FOR_EACH (term, terms) {
        has_scalar |= !rank(*term);
        if (!require_same_dtype(op, terms.items[0], *term))
            return false;
        if (rank(*term) && (!rank(model) || dim_is(element_count(model), 0)))
            model = *term;
        if (rank(*term) && !require_shape_of(op, *term, shape(model), "a term"))
            return false;
    }
    return (!has_scalar || require_at_most(op, element_count(model), constant(op, 1),
                                           "a term beside a scalar must have one element, not {0}")) &&
           set_result(op, 0, dtype(model), shape(model));
}

// A partial sum keeps the dtype that it is computed in, so the parts round as one sum would.
static Value *lower_add_n(Builder *b, Op *op) {
    Values terms = list_items(operand(op, 0));
    const Value *out = result(op, 0);
    const Expr *sum = NULL;
    for (int i = 0; i < terms.count; i++) {
        Value *item = terms.items[i];
        if (dim_is(element_count(item), 0) && !shape_equal(shape(item), shape(out)))
            continue;
        if (sum && i % MAX_JOINED == 0)
            sum = load_element(build_map(b, shape(out), sum));
        const Expr *term = expr_load(item, shape_range(result_indices(op), 0, rank(item)));
        sum = sum ? expr_add(sum, term) : term;
    }
    return map_result(b, op, sum);
}

static const Expr *scalar_like(const Expr *x, const Op *op, int index) {
    return expr_cast(load_scalar(operand(op, index)), dtype_computed(x->dtype));
}

static bool infer_scale(Op *op) { return require_one_element(op, 1) && like_operand(op); }

// Both scalars are first converted to the dtype of x, so integers scaled by 0.5 give 0.
static Value *lower_scale(Builder *b, Op *op) {
    const Expr *x = arg(op, 0), *factor = scalar_like(x, op, 1), *bias = expr_like(x, f32_attr(op, "bias"));
    if (factor == expr_like(x, 1) && bias == expr_like(x, 0))
        return operand(op, 0);
    return map_result(b, op,
                      attr_bool(op, "bias_after_scale") ? expr_add(expr_mul(x, factor), bias)
                                                        : expr_mul(expr_add(x, bias), factor));
}

static bool infer_clip(Op *op) {
    return require_one_element(op, 1) && require_one_element(op, 2) && infer_number_function(op);
}

static Value *lower_clip(Builder *b, Op *op) {
    const Expr *x = arg(op, 0), *low = scalar_like(x, op, 1), *high = scalar_like(x, op, 2);
    // The check is a map of its own, so that with constant bounds it folds away.
    const Expr *checked = expr_require(expr_le(low, high), low, high, failure(op, "min is greater than max"));
    return map_result(b, op, between(x, load_element(build_map(b, (Shape){0}, checked)), high));
}

const Expr *checked_probability(const Op *op, const Expr *p) {
    const Expr *valid = expr_and(expr_le(expr_like(p, 0), p), expr_le(p, expr_like(p, 1)));
    return expr_require(valid, p, p, failure(op, "a probability is not between 0 and 1"));
}

OP(ADD, "pd_op.add", "x y", "", "out", infer_arithmetic, lower_add, IS_ARITHMETIC | COMMUTES)
OP(SUBTRACT, "pd_op.subtract", "x y", "", "out", infer_arithmetic, lower_subtract, IS_ARITHMETIC)
OP(MULTIPLY, "pd_op.multiply", "x y", "", "out", infer_arithmetic, lower_multiply, IS_ARITHMETIC | COMMUTES)
OP(DIVIDE, "pd_op.divide", "x y", "", "out", infer_arithmetic, lower_divide, IS_ARITHMETIC)
OP(EQUAL, "pd_op.equal", "x y", "", "out", infer_comparison, lower_equal, COMPARES | COMMUTES)
OP(NOT_EQUAL, "pd_op.not_equal", "x y", "", "out", infer_comparison, lower_not_equal, COMPARES | COMMUTES)
OP(LESS_THAN, "pd_op.less_than", "x y", "", "out", infer_comparison, lower_less_than, COMPARES)
OP(LESS_EQUAL, "pd_op.less_equal", "x y", "", "out", infer_comparison, lower_less_equal, COMPARES)
OP(GREATER_THAN, "pd_op.greater_than", "x y", "", "out", infer_comparison, lower_greater_than, COMPARES)
OP(GREATER_EQUAL, "pd_op.greater_equal", "x y", "", "out", infer_comparison, lower_greater_equal, COMPARES)
OP(FLOOR_DIVIDE, "pd_op.floor_divide", "x y", "", "out", infer_arithmetic, lower_floor_divide)
OP(REMAINDER, "pd_op.remainder", "x y", "", "out", infer_arithmetic, lower_remainder)
OP(MAXIMUM, "pd_op.maximum", "x y", "", "out", infer_arithmetic, lower_maximum, COPIES_ALL | COMMUTES)
OP(MINIMUM, "pd_op.minimum", "x y", "", "out", infer_arithmetic, lower_minimum, COPIES_ALL | COMMUTES)
OP(ELEMENTWISE_POW, "pd_op.elementwise_pow", "x y", "", "out", infer_arithmetic, lower_elementwise_pow)
OP(ATAN2, "pd_op.atan2", "x y", "", "out", infer_atan2, lower_atan2)
OP(LOGICAL_AND, "pd_op.logical_and", "x y", "", "out", infer_comparison, lower_logical_and, TESTS_TRUTH | COMMUTES)
OP(LOGICAL_OR, "pd_op.logical_or", "x y", "", "out", infer_comparison, lower_logical_or, TESTS_TRUTH | COMMUTES)
OP(LOGICAL_XOR, "pd_op.logical_xor", "x y", "", "out", infer_comparison, lower_logical_xor, TESTS_TRUTH | COMMUTES)
OP(LOGICAL_NOT, "pd_op.logical_not", "x", "", "out", infer_predicate, lower_logical_not, TESTS_TRUTH)
OP(BITWISE_AND, "pd_op.bitwise_and", "x y", "", "out", infer_bitwise, lower_bitwise_and, COMMUTES)
OP(BITWISE_OR, "pd_op.bitwise_or", "x y", "", "out", infer_bitwise, lower_bitwise_or, COMMUTES)
OP(BITWISE_XOR, "pd_op.bitwise_xor", "x y", "", "out", infer_bitwise, lower_bitwise_xor, COMMUTES)
OP(BITWISE_NOT, "pd_op.bitwise_not", "x", "", "out", infer_bitwise, lower_bitwise_not)
OP(ISNAN, "pd_op.isnan", "x", "", "out", infer_predicate, lower_isnan)
OP(ISINF, "pd_op.isinf", "x", "", "out", infer_predicate, lower_isinf)
OP(ISFINITE, "pd_op.isfinite", "x", "", "out", infer_predicate, lower_isfinite)
OP(WHERE, "pd_op.where", "condition x y", "", "out", infer_where, lower_where)
OP(CLIP, "pd_op.clip", "x min max", "", "out", infer_clip, lower_clip, COPIES_ALL)
OP(INCREMENT, "pd_op.increment", "x", "value:real=1", "out", infer_number_function, lower_increment, IS_ARITHMETIC)
OP(POW, "pd_op.pow", "x", "y:number=1", "out", infer_number_function, lower_pow)
OP(ROUND, "pd_op.round", "x", "decimals:int=0", "out", infer_number_function, lower_round, IS_ARITHMETIC)
OP(SIGN, "pd_op.sign", "x", "", "out", infer_number_function, lower_sign)
OP(FLOOR, "pd_op.floor", "x", "", "out", infer_number_function, lower_floor, IS_ARITHMETIC)
OP(CEIL, "pd_op.ceil", "x", "", "out", infer_number_function, lower_ceil, IS_ARITHMETIC)
OP(TRUNC, "pd_op.trunc", "x", "", "out", infer_number_function, lower_trunc, IS_ARITHMETIC)
OP(RECIPROCAL, "pd_op.reciprocal", "x", "", "out", infer_real_function, lower_reciprocal)
OP(RSQRT, "pd_op.rsqrt", "x", "", "out", infer_real_function, lower_rsqrt)
OP(LOG, "pd_op.log", "x", "", "out", infer_exp_or_log, lower_log)
OP(LOG2, "pd_op.log2", "x", "", "out", infer_exp_or_log, lower_log2)
OP(LOG10, "pd_op.log10", "x", "", "out", infer_exp_or_log, lower_log10)
OP(LOG1P, "pd_op.log1p", "x", "", "out", infer_exp_or_log, lower_log1p)
OP(EXPM1, "pd_op.expm1", "x", "", "out", infer_exp_or_log, lower_expm1)
OP(TAN, "pd_op.tan", "x", "", "out", infer_real_function, lower_tan)
OP(ASIN, "pd_op.asin", "x", "", "out", infer_real_function, lower_asin)
OP(ACOS, "pd_op.acos", "x", "", "out", infer_real_function, lower_acos)
OP(ATAN, "pd_op.atan", "x", "", "out", infer_real_function, lower_atan)
OP(CAST, "pd_op.cast", "x", "dtype:dtype", "out", infer_cast, lower_cast, COPIES_FIRST)
OP(SCALE, "pd_op.scale", "x scale", "bias:real=0 bias_after_scale:bool=true", "out", infer_scale, lower_scale, IS_ARITHMETIC)
OP(ABS, "pd_op.abs", "x", "", "out", infer_number_function, lower_abs, IS_ARITHMETIC)
OP(SQUARE, "pd_op.square", "x", "", "out", infer_number_function, lower_square)
OP(SQRT, "pd_op.sqrt", "x", "", "out", infer_real_function, lower_sqrt)
OP(EXP, "pd_op.exp", "x", "", "out", infer_exp_or_log, lower_exp)
OP(ERF, "pd_op.erf", "x", "", "out", infer_real_function, lower_erf)
OP(SIN, "pd_op.sin", "x", "", "out", infer_real_function, lower_sin)
OP(COS, "pd_op.cos", "x", "", "out", infer_real_function, lower_cos)
OP(TANH, "pd_op.tanh", "x", "", "out", infer_real_function, lower_tanh)
OP(SINH, "pd_op.sinh", "x", "", "out", infer_real_function, lower_sinh)
OP(COSH, "pd_op.cosh", "x", "", "out", infer_real_function, lower_cosh)
OP(ASINH, "pd_op.asinh", "x", "", "out", infer_real_function, lower_asinh)
OP(ACOSH, "pd_op.acosh", "x", "", "out", infer_real_function, lower_acosh)
OP(ATANH, "pd_op.atanh", "x", "", "out", infer_real_function, lower_atanh)
OP(LOGIT, "pd_op.logit", "x", "eps:real=1e-6", "out", infer_real_function, lower_logit)
OP(RINT, "pd_op.rint", "x", "", "out", infer_number_function, lower_rint, IS_ARITHMETIC)
OP(TRUNC_DIVIDE, "pd_op.trunc_divide", "x y", "", "out", infer_arithmetic, lower_trunc_divide)
OP(FMAX, "pd_op.fmax", "x y", "", "out", infer_arithmetic, lower_fmax, COMMUTES)
OP(FMIN, "pd_op.fmin", "x y", "", "out", infer_arithmetic, lower_fmin, COMMUTES)
OP(COPYSIGN, "pd_op.copysign", "x y", "", "out", infer_arithmetic, lower_copysign)
OP(HEAVISIDE, "pd_op.heaviside", "x y", "", "out", infer_arithmetic, lower_heaviside)
OP(BITWISE_LEFT_SHIFT, "pd_op.bitwise_left_shift", "x y", "is_arithmetic:bool=true", "out", infer_shift, lower_bitwise_left_shift)
OP(BITWISE_RIGHT_SHIFT, "pd_op.bitwise_right_shift", "x y", "is_arithmetic:bool=true", "out", infer_shift, lower_bitwise_right_shift)
OP(LERP, "pd_op.lerp", "x y weight", "", "out", infer_lerp, lower_lerp)
OP(ISCLOSE, "pd_op.isclose", "x y rtol atol", "equal_nan:bool=false", "out", infer_isclose, lower_isclose)
OP(ADD_N, "pd_op.add_n", "inputs[]", "", "out", infer_add_n, lower_add_n)
