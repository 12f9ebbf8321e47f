// Where a pass must keep the last bit of a float. docs/rounding.md states the rule that this serves.
#pragma once

#include "passes/pass.h"

// Whether the program goes on to magnify the value's last bit: by rounding it to a whole number, comparing it, taking
// it from its like, or bringing it to the edge of a function's domain. All answers in one pass describe the module as
// it was at the first question.
bool is_magnified(const Value *value);
// The kinds of the op's nodes whose values are magnified, one bit each.
uint64_t magnified_kinds(const Op *op);
static inline bool has_magnified_sums(const Op *op) { return magnified_kinds(op) >> EXPR_RESULT & 1; }
#define WHY_MAGNIFIED "a later step would magnify a change in the last bit"

// Why the terms of a product with constant f32 weights may only be reordered; null if they may be rounded anew.
const char *why_keep_terms(const Op *product);
