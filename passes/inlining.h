// Substituting a map into the ops that load it, which layout choice and fusion share.
#pragma once

#include "passes/pass.h"

// A fused expression is kept to about this many nodes, which bounds code size and compile time.
enum { MAX_FUSED_NODES = 128 };
// So few cost less than the element's way through memory, even if they are computed several times.
enum { MAX_CHEAP_NODES = 14 };

// The body of the map, or the epilogue of the other op, that gives a value of f32; or null.
const Expr *definition_of(const Value *value);
// A map that only moves elements, or makes them from indices, so that repeating it in each user costs nothing.
bool is_free_map(const Value *value);
// A map that is cheaper to compute a few times over than to store and load again.
bool is_light_map(const Value *value);
// The body of the map that `load` reads, at the position that it reads. Null where expr_inline gives that, or where the
// index arithmetic would grow too intricate.
const Expr *inlined_load(const Expr *load);
// Replaces the op's loads of `value`, a map, by its body. Returns whether it could.
bool inline_map(Op *op, Value *value);
// Inlines the free maps that the op loads. Returns false if that leaves a plain copy, which is then erased.
bool inline_free_maps(Builder *b, Op *op);
// Whether the op is a kernel that reaches the value only through its expressions.
bool only_loads(const Op *op, const Value *value);
// The input that the map, which gives an output, copies and goes on from along an open extent; or null.
Value *extended_input(const Op *map, int *axis);
// The loops of `extents` that have more than one step, as bits from `first_axis`.
uint32_t varying_axes(Shape extents, int first_axis);
// The node among `nodes` that uses `child`, if nothing else does and it does so once.
const Expr *only_parent(Exprs nodes, const Expr *child);
