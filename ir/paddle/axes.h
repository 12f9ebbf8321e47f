// What the ops that work along axes share. A set of axes has one bit for each.
#pragma once

#include "ir/paddle/family.h"

// The axes that operand 1 names.
bool named_axes_of(Op *op, uint32_t *axes);
// The extents of the op's first operand, with `axes` dropped or kept as 1.
Shape reduced_shape(const Op *op, uint32_t axes, bool keep);
const Expr *count_along(const Value *x, uint32_t axes, DType dtype);
// These keep the axes, with extent 1.
Value *mean_along(Builder *b, const Value *x, uint32_t axes, const Expr *element);
// The mean that a norm takes from `x`. It is summed in f64, so equal elements have no spread for the norm to magnify.
Value *centre_along(Builder *b, Value *x, uint32_t axes);
Value *log_of_sum_of_exp(Builder *b, Shape extents, uint32_t axes, const Expr *exponent);
// The first offset along the axes that holds the extreme. As in Paddle, a NaN is never chosen over a number.
Value *build_arg_extreme(Builder *b, ExprKind combiner, Shape extents, uint32_t axes, const Expr *element);

// A scalar becomes a vector of one.
Value *at_least_vector(Builder *b, Value *x);
// The other axes keep their order. A negative axis counts from the end, and a scalar is taken as a vector.
Value *move_axis(Builder *b, Value *x, int from, int to);
