#include "ir/range.h"

#include <math.h>

enum { FARTHEST = 6 };

static Range range_within(const Expr *expr, int depth) {
    Range any = {-INFINITY, INFINITY, .is_whole = !dtype_is_float(expr->dtype), dtype_is_float(expr->dtype)};
    if (expr->dtype == DT_I8 || expr->dtype == DT_U8)
        return expr->dtype == DT_I8 ? (Range){INT8_MIN, INT8_MAX, true, false} : (Range){0, UINT8_MAX, true, false};
    if (expr->dtype != DT_F32 || !depth)
        return any;
    if (expr->kind == EXPR_CONSTANT) {
        double value = expr->constant.real;
        return isnan(value) ? any : (Range){value, value, value == rint(value), false};
    }
    bool rounds = expr->kind == EXPR_RINT || expr->kind == EXPR_FLOOR;
    if (!rounds && expr->kind != EXPR_CAST && expr->kind != EXPR_MIN && expr->kind != EXPR_MAX)
        return any;
    Range a = range_within(expr->args[0], depth - 1);
    if (expr->count == 1)
        return rounds ? (Range){floor(a.low), ceil(a.high), true, a.may_be_nan} : a;
    // Both give their second operand where either is NaN.
    Range b = range_within(expr->args[1], depth - 1);
    Range both = {.is_whole = a.is_whole && b.is_whole, b.may_be_nan};
    if (expr->kind == EXPR_MIN)
        both.low = fmin(a.low, b.low), both.high = a.may_be_nan ? b.high : fmin(a.high, b.high);
    else
        both.low = a.may_be_nan ? b.low : fmax(a.low, b.low), both.high = fmax(a.high, b.high);
    return both;
}

Range expr_range(const Expr *expr) { return range_within(expr, FARTHEST); }
