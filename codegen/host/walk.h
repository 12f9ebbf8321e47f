// What the files that emit an expression share.
#pragma once

#include "codegen/host/emitter.h"

// One walk over a DAG at one point.
typedef struct {
    Emitter *e;
    const Point *point;
    LLVMValueRef mask; // the lanes whose values are wanted, or null for all; the others must not load or fail
    Knowns known;
} Walk;

static inline LLVMValueRef recall(const Walk *w, const void *node) {
    FOR_EACH (known, w->known)
        if (known->node == node)
            return known->value;
    return NULL;
}

static inline LLVMValueRef remember(Walk *w, const void *node, LLVMValueRef value) {
    PUSH(&w->e->scratch, w->known, (Known){node, value});
    return value;
}

static inline Walk begin_walk(Emitter *e, const Point *point) {
    Walk w = {e, point, .mask = point->lanes > 1 ? point->mask : NULL};
    FOR_EACH (given, point->given)
        remember(&w, given->node, given->value);
    return w;
}

static inline bool varies(const Walk *w, const Expr *expr) {
    return w->point->lanes > 1 && (expr->axes >> w->point->axis & 1 || expr->uses_result);
}

// emit_dim.c
// At the first lane.
LLVMValueRef walk_dim(Walk *w, const Dim *dim);
// In each lane, as an i32 or an i64. Where the value does not fit, it wraps.
LLVMValueRef walk_dim_lanes(Walk *w, const Dim *dim, DType dtype);
// The mask of the lanes in which it is negative.
LLVMValueRef walk_is_negative(Walk *w, const Dim *dim);
static inline DType index_type(Facts facts) {
    return facts.low >= INT32_MIN && facts.high <= INT32_MAX ? DT_I32 : DT_I64;
}

// emit_expr.c: a scalar, unless it varies.
LLVMValueRef walk_expr(Walk *w, const Expr *expr);

// emit_memory.c
LLVMValueRef walk_load(Walk *w, const Expr *load);
// Whether it touches no memory at all under a mask without lanes.
bool is_masked_wholly(const Walk *w, const Expr *load);
