// Dropout, for the ops that include it.
#pragma once

#include "ir/paddle/family.h"

typedef struct {
    const Expr *rate;
    bool is_test, upscales; // what is kept is scaled up in training; otherwise everything is scaled down in inference
    const Expr *seed;       // null for new numbers on each run
} Dropout;

// `element` is written over `extents`.
const Expr *apply_dropout(Builder *b, Shape extents, const Expr *element, Dropout dropout);
// From the attributes of a fused op: `rate`, and those named PREFIX_implementation, PREFIX_fix_seed and `seed`.
Dropout dropout_named(const Op *op, const char *prefix, const char *rate, const char *seed, Value *seed_tensor);
