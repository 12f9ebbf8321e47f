// What the ops share that add a border to their first operand. The attribute `mode`, if any, says what fills it.
#pragma once

#include "ir/paddle/family.h"

// For each axis, the elements added before and after it. A negative amount crops.
typedef struct {
    Shape before, after;
} Border;

MUST_CHECK bool infer_bordered(Op *op, const Border *border);
Value *build_bordered(Builder *b, const Op *op, const Border *border, const Expr *fill);
