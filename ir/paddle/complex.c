// Complex numbers. As a program is read, pairs.c makes each complex value two real ones, and these ops others.
#include "ir/paddle/elementwise.h"

typedef struct {
    const Expr *re, *im;
} Complex;

static const Expr *negative(const Expr *x) { return times(x, -1); }

static const Expr *is_zero(const Expr *x) { return expr_eq(x, expr_like(x, 0)); }

static Complex from_real(const Expr *x) { return (Complex){x, expr_like(x, 0)}; }

static Complex either(const Expr *condition, Complex then, Complex otherwise) {
    return (Complex){expr_select(condition, then.re, otherwise.re), expr_select(condition, then.im, otherwise.im)};
}

static Complex multiply(Complex x, Complex y) {
    return (Complex){expr_sub(expr_mul(x.re, y.re), expr_mul(x.im, y.im)),
                     expr_add(expr_mul(x.re, y.im), expr_mul(x.im, y.re))};
}

// A power of two that brings the parts to where their squares neither overflow nor vanish.
static const Expr *safe_scale(Complex x) {
    const Expr *size = expr_add(expr_abs(x.re), expr_abs(x.im));
    double limit = size->dtype == DT_F64 ? 0x1p400 : 0x1p50, scale = size->dtype == DT_F64 ? 0x1p700 : 0x1p90;
    return expr_select(above(size, limit), expr_like(size, 1 / scale),
                       expr_select(below(size, 1 / limit), expr_like(size, scale), expr_like(size, 1)));
}

static Complex scaled(Complex x, const Expr *scale) { return (Complex){expr_mul(x.re, scale), expr_mul(x.im, scale)}; }

static const Expr *squared_size(Complex x) { return expr_add(expr_mul(x.re, x.re), expr_mul(x.im, x.im)); }

static const Expr *magnitude(Complex x) {
    return expr_div(expr_sqrt(squared_size(scaled(x, safe_scale(x)))), safe_scale(x));
}

static const Expr *angle(Complex x) { return expr_binary(EXPR_ATAN2, x.im, x.re); }

static Complex divide(Complex x, Complex y) {
    Complex modest = scaled(y, safe_scale(y));
    const Expr *size = squared_size(modest);
    Complex inverse = {expr_div(modest.re, size), expr_div(negative(modest.im), size)};
    return multiply(x, scaled(inverse, safe_scale(y)));
}

static Complex exponential(Complex x) {
    return scaled((Complex){expr_unary(EXPR_COS, x.im), expr_unary(EXPR_SIN, x.im)}, expr_exp(x.re));
}

static Complex logarithm(Complex x) { return (Complex){expr_log(magnitude(x)), angle(x)}; }

static Complex power(Complex x, Complex y) {
    Complex of_zero = from_real(expr_cast(expr_and(is_zero(y.re), is_zero(y.im)), x.re->dtype));
    const Expr *has_limit = expr_and(is_zero(magnitude(x)), expr_le(expr_like(y.re, 0), y.re));
    return either(has_limit, of_zero, exponential(multiply(y, logarithm(x))));
}

static Complex function_value(const Op *op, Complex x, Complex y) {
    const Complex one = from_real(expr_like(x.re, 1));
    if (attr_is(op, "function", "abs") || attr_is(op, "function", "angle"))
        return from_real(attr_is(op, "function", "abs") ? magnitude(x) : angle(x));
    if (attr_is(op, "function", "multiply") || attr_is(op, "function", "square"))
        return multiply(x, y);
    if (attr_is(op, "function", "divide") || attr_is(op, "function", "reciprocal"))
        return divide(operand(op, 2) ? x : one, y);
    if (attr_is(op, "function", "exp") || attr_is(op, "function", "log"))
        return attr_is(op, "function", "exp") ? exponential(x) : logarithm(x);
    if (attr_is(op, "function", "complex"))
        return x;
    return power(x, operand(op, 2) ? y : from_real(expr_like(x.re, 0.5)));
}

static bool infer_on_parts(Op *op) {
    const char *function = attr_text(op, "function");
    bool is_binary = text_is_one_of(function, "multiply divide elementwise_pow");
    if (is_binary != !!operand(op, 2) || is_binary != !!operand(op, 3))
        return op_error(op, "%s takes %s parts", function, is_binary ? "four" : "two");
    Shape extents = {0};
    FOR_EACH (part, op->operands)
        if (*part &&
            !(require_same_dtype(op, operand(op, 0), *part) && broadcast_shapes(op, extents, shape(*part), &extents)))
            return false;
    DType element = dtype(operand(op, 0));
    return require_real(op, 0) && set_result(op, 0, element, extents) && set_result(op, 1, element, extents);
}

static Value *lower_on_parts(Builder *b, Op *op) {
    Complex x = {expr_widen(arg(op, 0)), expr_widen(arg(op, 1))};
    Complex value =
        function_value(op, x, operand(op, 2) ? (Complex){expr_widen(arg(op, 2)), expr_widen(arg(op, 3))} : x);
    set_lowered(b, op, 1, map_result(b, op, value.im));
    return map_result(b, op, value.re);
}

// What is left of `angle`, `conj` and `real` has a real operand.
UNARY(angle, expr_select(is_nan(x), expr_widen(x), expr_select(below(x, 0), expr_like(x, M_PI), expr_like(x, 0))))
UNARY(same, x)

bool infer_unsplit(Op *op) {
    return op_error(op, "only a program as it is read has complex values; a pass builds pd_op.fourier or "
                        "pd_op.on_parts, which take their parts");
}

OP(ON_PARTS, "pd_op.on_parts", "x_re x_im y_re? y_im?", "function:complex|abs|angle|multiply|square|divide|reciprocal|exp|log|sqrt|elementwise_pow", "out_re out_im", infer_on_parts, lower_on_parts)
OP(ANGLE, "pd_op.angle", "x", "", "out", infer_real_function, lower_angle)
OP(CONJ, "pd_op.conj", "x", "", "out", infer_number_function, lower_same)
OP(REAL, "pd_op.real", "x", "", "out", infer_number_function, lower_same)
OP(IMAG, "pd_op.imag", "x", "", "out", infer_unsplit)
OP(COMPLEX, "pd_op.complex", "real imag", "", "out", infer_unsplit)
OP(AS_COMPLEX, "pd_op.as_complex", "x", "", "out", infer_unsplit)
OP(AS_REAL, "pd_op.as_real", "x", "", "out", infer_unsplit)
OP(FFT_C2C, "pd_op.fft_c2c", "x", "axes:ints forward:bool=true " NORMALIZATION, "out", infer_unsplit)
OP(FFT_R2C, "pd_op.fft_r2c", "x", "axes:ints forward:bool=true " NORMALIZATION " onesided:bool=true", "out", infer_unsplit)
OP(FFT_C2R, "pd_op.fft_c2r", "x", "axes:ints forward:bool=false " NORMALIZATION " last_dim_size:int=0", "out", infer_unsplit)
