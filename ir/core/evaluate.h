// A plain evaluator of core ops. It folds constants, and is the reference for generated code.
#pragma once

#include "ir/ir.h"

// Whether the op is a core kernel whose operands are constants and which uses no symbol.
bool can_evaluate(const Op *op);
// The result's data, owned by the module; null if the op fails on its data or memory runs out.
const void *evaluate(const Op *op);
// The constant that a map would give; null where that cannot be had.
Value *build_evaluated(Builder *b, Shape extents, const Expr *body);
