// Special functions, which the core has no expression for. All are computed in f64.
#include "ir/paddle/elementwise.h"

// Winitzki's closed form is right to three digits, and each of Halley's steps about triples that.
static const Expr *inverse_erf(const Expr *x) {
    const double a = 0.147;
    const Expr *size = expr_abs(x), *log = expr_unary(EXPR_LOG1P, times(expr_mul(x, x), -1));
    const Expr *t = plus(times(log, 0.5), M_2_PI / a);
    const Expr *y = expr_sqrt(expr_sub(expr_mul(t, t), times(log, 1 / a)));
    y = expr_sqrt(expr_abs(expr_sub(y, t)));
    for (int i = 0; i < 3; i++) {
        const Expr *slope = times(expr_exp(times(expr_mul(y, y), -1)), M_2_SQRTPI);
        const Expr *step = expr_div(expr_sub(expr_unary(EXPR_ERF, y), size), slope);
        y = expr_sub(y, expr_div(step, plus(expr_mul(y, step), 1)));
    }
    y = expr_select(expr_eq(size, expr_like(x, 1)), expr_like(x, INFINITY), y);
    return expr_select(below(x, 0), times(y, -1), y);
}

// Stirling's series. A small argument is first raised by Gamma(x + 1) = x Gamma(x).
static const Expr *log_gamma_of_positive(const Expr *x) {
    enum { LARGE = 10 };
    static const double series[] = {-691.0 / 360360, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12};
    const Expr *one = expr_like(x, 1), *z = expr_select(below(x, LARGE), plus(x, LARGE), x);
    const Expr *product = x, *sum = expr_like(x, 0), *inverse_square = expr_div(one, expr_mul(z, z));
    for (int i = 1; i < LARGE; i++)
        product = expr_mul(product, plus(x, i));
    for (int i = 0; i < COUNT(series); i++)
        sum = plus(expr_mul(sum, inverse_square), series[i]);
    const Expr *leading = plus(expr_mul(plus(z, -0.5), plus(expr_log(z), -1)), (log(2 * M_PI) - 1) / 2);
    return expr_sub(expr_add(leading, expr_div(sum, z)), expr_log(expr_select(below(x, LARGE), product, one)));
}

// Below 0, Gamma(x) Gamma(1 - x) = pi / sin(pi x). The series would miss the exact zeros at 1 and 2 by a little.
static const Expr *log_gamma(const Expr *x) {
    const Expr *fraction = expr_abs(expr_sub(x, expr_unary(EXPR_RINT, x)));
    const Expr *sine = expr_select(is_nan(fraction), expr_like(x, 0), expr_unary(EXPR_SIN, times(fraction, M_PI)));
    const Expr *mirrored = expr_select(above(x, -0x1p53), plus(times(x, -1), 1), expr_like(x, 1));
    const Expr *y = log_gamma_of_positive(expr_select(below(x, 0), mirrored, x));
    y = expr_select(below(x, 0), expr_sub(expr_log(expr_div(expr_like(x, M_PI), sine)), y), y);
    const Expr *is_root = expr_or(expr_eq(x, expr_like(x, 1)), expr_eq(x, expr_like(x, 2)));
    return expr_select(is_root, expr_like(x, 0), y);
}

UNARY(erfinv, inverse_erf(expr_cast(x, DT_F64)))
UNARY(lgamma, log_gamma(expr_cast(x, DT_F64)))

OP(ERFINV, "pd_op.erfinv", "x", "", "out", infer_real_function, lower_erfinv)
OP(LGAMMA, "pd_op.lgamma", "x", "", "out", infer_real_function, lower_lgamma)
OP(GAMMALN, "pd_op.gammaln", "x", "", "out", infer_real_function, lower_lgamma)
