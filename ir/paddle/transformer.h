// What the fused layers of transformers share.
#pragma once

#include "ir/paddle/norm.h"
#include "ir/paddle/random.h"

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
