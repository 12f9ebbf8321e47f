// Where a pass must keep the last bit of a float. docs/rounding.md states the rule that this serves.
#pragma once

#include "passes/patterns.h"

// What the program goes on to magnify: by rounding it to a whole number, comparing it, taking it from its like, or
// bringing it to the edge of a function's domain. It describes the module as it was when it was found.
typedef struct {
    Arena arena; // for the caller to free
    Map values, kinds;
} Magnified;

Magnified find_magnified(Module *module);
// As irc_apply_once, with the module's Magnified as the pattern's context.
bool apply_knowing_magnified(Module *module, const char *ops, irc_pattern *pattern);
static inline bool is_magnified(const Magnified *magnified, const Value *value) {
    return map_find_pointer(&magnified->values, value) != NULL;
}
// The kinds of the op's nodes whose values are magnified, one bit each.
uint64_t magnified_kinds(const Magnified *magnified, const Op *op);
static inline bool has_magnified_sums(const Magnified *magnified, const Op *op) {
    return magnified_kinds(magnified, op) >> EXPR_RESULT & 1;
}

// Why the terms of a product with constant f32 weights may only be reordered; null if they may be rounded anew.
const char *why_keep_terms(const Magnified *magnified, const Op *product);
