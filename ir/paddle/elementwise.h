// The shorthand that elementwise lowerings are written in.
#pragma once

#include "ir/paddle/family.h"

#include <math.h>

// An operand's element, broadcast to the result.
static inline const Expr *arg(const Op *op, int index) {
    return load_broadcast(operand(op, index), shape(result(op, 0)));
}

// Each defines lower_NAME, for an op whose element is an expression of `x`, or of `x` and `y`.
// clang-format off
#define UNARY(name, ...) \
    static Value *lower_##name(Builder *b, Op *op) { const Expr *x = arg(op, 0); return map_result(b, op, __VA_ARGS__); }
#define BINARY(name, ...) \
    static Value *lower_##name(Builder *b, Op *op) { \
        const Expr *x = arg(op, 0), *y = arg(op, 1); \
        return map_result(b, op, __VA_ARGS__); \
    }
// clang-format on

// Attributes that Paddle stores as f32 mean the f32 nearest to their text.
static inline double f32_attr(const Op *op, const char *name) { return (float)attr_real(op, name); }

static inline const Expr *plus(const Expr *x, double addend) { return expr_add(x, expr_like(x, addend)); }
static inline const Expr *times(const Expr *x, double factor) { return expr_mul(x, expr_like(x, factor)); }
static inline const Expr *above(const Expr *x, double limit) { return expr_lt(expr_like(x, limit), x); }
static inline const Expr *below(const Expr *x, double limit) { return expr_lt(x, expr_like(x, limit)); }
static inline const Expr *is_nan(const Expr *x) { return expr_ne(x, x); }

// NaN passes through.
static inline const Expr *between(const Expr *x, const Expr *low, const Expr *high) {
    return expr_min(high, expr_max(low, x));
}
static inline const Expr *clamp(const Expr *x, double low, double high) {
    return between(x, expr_like(x, low), expr_like(x, high));
}

// What equal gives.
const Expr *are_equal(const Expr *x, const Expr *y);
// What isclose gives at each point of `extents`.
const Expr *are_close(const Op *op, Shape extents);
// What pow gives of floats, in fewer steps where `y` is a common constant.
const Expr *real_power(const Expr *x, const Expr *y);
const Expr *round_half_away(const Expr *x);
// Fails the run unless `p` is in [0, 1].
const Expr *checked_probability(const Op *op, const Expr *p);

// activation.c
const Expr *relu(const Expr *x);
const Expr *sigmoid(const Expr *x);
const Expr *swish(const Expr *x);
const Expr *gelu(const Expr *x, bool approximate);
const Expr *logsigmoid(const Expr *x);
