// How large a float can get, as far as the ops before it tell.
#pragma once

#include "passes/pass.h"

// The greatest magnitude in a constant of f32. Infinity, unless it is there and finite throughout.
double constant_peak(const Value *constant);
// Whether the expression, in the op that gives `value`, is never NaN or infinite, whatever the model is fed.
bool is_always_finite(const Value *value, const Expr *expr);
