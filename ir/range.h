// What is known of an expression's values without evaluating it.
#pragma once

#include "ir/expr.h"

typedef struct {
    double low, high;
    bool is_whole, may_be_nan;
} Range;

// It follows only clamps, roundings and casts.
Range expr_range(const Expr *expr);
