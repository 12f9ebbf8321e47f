// Dims and expressions as text that reads back exactly. docs/ir.md has the notation.
#pragma once

#include "ir/expr.h"

// What `i0`, `i1`, ... run over in one expression of an op, and the dtype that a plain `result` has.
typedef struct {
    const Dim *extents[MAX_AXES];
    DType result;
} Loops;
// The attribute that holds the further loops of the expression `name`: `space` for `body`, `a_space` for `a_body`.
const char *space_attribute(Arena *arena, const char *name);
Loops loops_of(const Op *op, const char *name);
// An expression attribute in which each index has the range of the op's loop, whatever loop it was made for.
static inline const Expr *with_own_indices(const Op *op, const Attr *attr) {
    Loops loops = loops_of(op, attr->name);
    const Dim *indices[MAX_AXES] = {0};
    for (int axis = 0; axis < MAX_AXES && loops.extents[axis]; axis++)
        indices[axis] = dim_index(axis, loops.extents[axis]);
    return expr_substitute(attr->expr, indices);
}

// Whether a dim and an expression can both be written as `name(...)`.
bool is_ambiguous_call(ExprKind kind);
// The length of the name at `text`.
size_t name_length(const char *text);

// All zeros but for the module is the state at the start of one.
typedef struct {
    Module *module;
    Map spellings;                 // of the atoms that depend on no loop
    VEC(const char *) definitions; // as "e0 = div(x.2,2)", for the caller to print
} FormulaPrinter;

const char *formula_of_dim(FormulaPrinter *printer, const Dim *dim);
const char *formula_of_expr(FormulaPrinter *printer, Loops loops, const Expr *expr);
// With C's escapes for quotes, backslashes and line ends.
const char *quoted_text(Arena *arena, const char *text);
