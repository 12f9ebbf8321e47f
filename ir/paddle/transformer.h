// What the fused layers of transformers share.
#pragma once

#include "ir/paddle/norm.h"

// The ring of devices that a layer is split across must be none.
MUST_CHECK bool require_one_device(Op *op);
// What the attribute `compute_dtype` names for an i32 operand, or DT_NONE.
DType compute_dtype(const Op *op);
// The element of x * weight + bias. The bias may be null.
const Expr *project(Builder *b, Value *x, Value *weight, bool transpose_weight, Value *bias);
// Layer norm along the last axis.
Value *normalise_last(Builder *b, Value *x, double epsilon, Value *scale, Value *bias);

// The element of `x` at `at`, turned together with its partner along the last axis. That axis is cut into chunks of
// `2 * distance` lanes, and partners lie `distance` apart within one.
const Expr *rotate_lanes(Value *x, Shape at, const Dim *distance, const Expr *cosine, const Expr *sine);

// The optional i8 output of fused ops. It is chosen by a positive attribute named `scale`, and shaped by
// `quant_round_type`, `quant_max_bound` and `quant_min_bound`.
// Call it once the first result has the type that it would have unquantised.
MUST_CHECK bool infer_quantised_output(Op *op, const char *scale);
const Expr *quantise_output(const Op *op, const char *scale, const Expr *element);

typedef struct {
    const Expr *rate;
    bool is_test, upscales; // what is kept is scaled up in training; otherwise everything is scaled down in inference
    const Expr *seed;       // null for new numbers on each run
} Dropout;

// `element` is written over `extents`.
const Expr *apply_dropout(Builder *b, Shape extents, const Expr *element, Dropout dropout);
// From the attributes of a fused op: `rate`, and those named PREFIX_implementation, PREFIX_fix_seed and `seed`.
Dropout dropout_named(const Op *op, const char *prefix, const char *rate, const char *seed, Value *seed_tensor);
