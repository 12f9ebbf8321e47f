// How large a float can get, as far as the ops before it tell.
#pragma once

#include "passes/pass.h"

// Whether the expression, in the op that gives `value`, is never NaN or infinite, whatever the model is fed.
bool is_always_finite(const Value *value, const Expr *expr);
