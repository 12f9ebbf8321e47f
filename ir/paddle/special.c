// Special functions, which the core has no expression for. In f32 they are fitted, and in f64 they converge.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/special_coefficients.h"

// The terms go from the constant one up.
static const Expr *polynomial(const Expr *x, const double *terms, int count) {
    const Expr *sum = expr_like(x, terms[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        sum = plus(expr_mul(sum, x), terms[i]);
    return sum;
}
#define POLYNOMIAL(x, terms) polynomial(x, terms, COUNT(terms))

// 1 - x^2 is taken as a product, which loses no digits near 1.
static const Expr *inverse_erf_f32(const Expr *x) {
    const Expr *w = times(expr_log(expr_mul(expr_sub(expr_like(x, 1), x), plus(x, 1))), -1);
    const Expr *far = expr_select(below(w, INFINITY), POLYNOMIAL(plus(expr_sqrt(w), -3), erfinv_far_terms), w);
    return expr_mul(x, expr_select(below(w, 4), POLYNOMIAL(w, erfinv_near_terms), far));
}

// Winitzki's closed form is right to three digits, and each of Halley's steps about triples that.
static const Expr *inverse_erf_f64(const Expr *x) {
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

// Stirling's series to `count` terms, for a large z.
static const Expr *stirling(const Expr *z, int count) {
    static const double series[] = {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360};
    const Expr *inverse = expr_div(expr_like(z, 1), z);
    const Expr *leading = plus(expr_mul(plus(z, -0.5), plus(expr_log(z), -1)), (log(2 * M_PI) - 1) / 2);
    return expr_add(leading, expr_mul(inverse, polynomial(expr_mul(inverse, inverse), series, count)));
}

// Both raise a small positive argument by Gamma(x + 1) = x Gamma(x). Both are exact at the roots, 1 and 2.
static const Expr *positive_log_gamma_f32(const Expr *x) {
    const Expr *is_raised = below(x, 1), *t = expr_select(is_raised, x, plus(x, -1));
    const Expr *rest = expr_div(POLYNOMIAL(t, lgamma_above_terms), POLYNOMIAL(t, lgamma_below_terms));
    const Expr *fitted = expr_sub(expr_mul(expr_mul(t, plus(t, -1)), rest), expr_min(expr_log(x), expr_like(x, 0)));
    return expr_select(below(x, 8), plus(fitted, 0), stirling(x, 2)); // the sum turns -0 into 0
}

static const Expr *positive_log_gamma_f64(const Expr *x) {
    enum { LARGE = 10 };
    const Expr *product = x, *is_raised = below(x, LARGE);
    for (int i = 1; i < LARGE; i++)
        product = expr_mul(product, plus(x, i));
    const Expr *y = expr_sub(stirling(expr_select(is_raised, plus(x, LARGE), x), 6),
                             expr_log(expr_select(is_raised, product, expr_like(x, 1))));
    const Expr *is_root = expr_or(expr_eq(x, expr_like(x, 1)), expr_eq(x, expr_like(x, 2)));
    return expr_select(is_root, expr_like(x, 0), y);
}

// Below 0, Gamma(x) Gamma(-x) = -pi / (x sin(pi x)). Next to 0, where that would underflow, the sign does not matter.
static const Expr *log_gamma(const Expr *x) {
    const Expr *size = expr_abs(x), *fraction = expr_abs(expr_sub(x, expr_unary(EXPR_RINT, x)));
    const Expr *y = (x->dtype == DT_F32 ? positive_log_gamma_f32 : positive_log_gamma_f64)(size);
    const Expr *sine = times(expr_unary(EXPR_SIN, times(fraction, M_PI)), M_1_PI);
    const Expr *mirrored = times(expr_add(expr_log(expr_mul(size, sine)), y), -1);
    const Expr *negative = expr_select(above(fraction, 0), mirrored, expr_like(x, INFINITY));
    return expr_guard(below(x, -0x1p-60), negative, y);
}

UNARY(erfinv, (x->dtype == DT_F64 ? inverse_erf_f64 : inverse_erf_f32)(expr_widen(x)))
UNARY(lgamma, log_gamma(expr_widen(x)))

OP(ERFINV, "pd_op.erfinv", "x", "", "out", infer_real_function, lower_erfinv)
OP(LGAMMA, "pd_op.lgamma", "x", "", "out", infer_real_function, lower_lgamma)
OP(GAMMALN, "pd_op.gammaln", "x", "", "out", infer_real_function, lower_lgamma)
