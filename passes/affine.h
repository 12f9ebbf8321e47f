// The steps by which an expression scales and shifts one of its parts by constants.
#pragma once

#include "passes/pass.h"

// The part `node` equals `start * scale + shift`.
typedef struct {
    const Expr *node, *scale, *shift;
} Affine;
typedef VEC(Affine) AffineSteps;

// Whether it loads only constants, and varies along no other loops than these.
bool is_fixed_along(const Expr *expr, uint32_t axes);
// `start` itself, and what `expr` has made of it after each step whose other operand is fixed along `axes`.
AffineSteps affine_steps(const Expr *expr, const Expr *start, uint32_t axes);
static inline Affine last_step(AffineSteps steps) { return steps.items[steps.count - 1]; }
// The same for a product's epilogue and its sums, with each scale and shift over one loop: the columns.
AffineSteps affine_epilogue(const Op *product);
