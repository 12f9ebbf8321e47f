// The totals of a reduction.
#include "codegen/host/loops.h"
#include "codegen/host/walk.h"

LLVMValueRef combine(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next) {
    DType dtype = r.body->dtype;
    LLVMValueRef combined = emit_binary(e, r.combiner, dtype, next, total);
    if (r.combiner == EXPR_ADD || r.combiner == EXPR_MUL || !dtype_is_float(dtype))
        return combined;
    return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_NE, dtype, next, next), next, combined, "");
}

LLVMValueRef new_total(Emitter *e, Reduction r, int lanes) {
    return new_variable(
        e, splat(e, scalar_constant(e, r.body->dtype, combiner_identity(r.combiner, r.body->dtype)), lanes));
}

void add_to(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next) {
    LLVMBuildStore(e->builder, combine(e, r, variable_value(e, total), next), total);
}

LLVMValueRef combine_lanes(Emitter *e, Reduction r, LLVMValueRef vector) {
    for (int half = lanes_of(vector) / 2; half && 2 * half == lanes_of(vector); half /= 2)
        vector = combine(e, r, lane_range(e, vector, 0, half), lane_range(e, vector, half, half));
    LLVMValueRef total = lane_of(e, vector, 0);
    for (int lane = 1; lane < lanes_of(vector); lane++)
        total = combine(e, r, total, lane_of(e, vector, lane));
    return total;
}

// A transpose in which each stage halves the number of vectors.
LLVMValueRef combine_each(Emitter *e, Reduction r, LLVMValueRef *vectors) {
    for (int run = lanes_of(vectors[0]) / 2; run; run /= 2)
        for (int i = 0; i < run; i++) {
            exchange_runs(e, &vectors[i], &vectors[i + run], run);
            vectors[i] = combine(e, r, vectors[i], vectors[i + run]);
        }
    return vectors[0];
}

Total begin_total(Emitter *e, Reduction r, int lanes) {
    bool compares_floats = (r.combiner == EXPR_MIN || r.combiner == EXPR_MAX) && dtype_is_float(r.body->dtype);
    return (Total){new_total(e, r, lanes),
                   compares_floats ? new_variable(e, LLVMConstNull(value_type(e, r.body->dtype, lanes))) : NULL};
}

static DType bits_type(DType real) { return real == DT_F64 ? DT_I64 : DT_I32; }

// A comparison gives all ones, which is itself a NaN. So one instruction both keeps the note and adds to it.
void add_term(Emitter *e, Reduction r, Total total, LLVMValueRef next) {
    LLVMBuilderRef b = e->builder;
    LLVMBuildStore(b, emit_binary(e, r.combiner, r.body->dtype, next, variable_value(e, total.value)), total.value);
    if (!total.has_nan)
        return;
    LLVMValueRef is_nan = LLVMBuildFCmp(b, LLVMRealUNO, variable_value(e, total.has_nan), next, "");
    LLVMValueRef ones = LLVMBuildSExt(b, is_nan, value_type(e, bits_type(r.body->dtype), lanes_of(next)), "");
    LLVMBuildStore(b, LLVMBuildBitCast(b, ones, LLVMTypeOf(next), ""), total.has_nan);
}

// `neutral` stands in for the lanes that do not exist, unless it is null.
static LLVMValueRef walk_term(Walk *w, const Expr *term, const Scalar *neutral) {
    Emitter *e = w->e;
    int lanes = w->point->lanes;
    LLVMValueRef value = splat(e, walk_expr(w, term), lanes);
    if (!neutral || !w->mask)
        return value;
    return LLVMBuildSelect(e->builder, w->mask, value, splat(e, scalar_constant(e, term->dtype, *neutral), lanes), "");
}

void add_terms(Emitter *e, Reduction r, const Point *point, Terms terms) {
    Walk w = begin_walk(e, point);
    Scalar identity = combiner_identity(r.combiner, r.body->dtype), *neutral = terms.mixes_lanes ? &identity : NULL;
    for (int i = 0; i < terms.bodies.count; i++) {
        const Expr *body = terms.bodies.items[i];
        Total total = terms.totals[i % terms.total_count];
        if (!allows_multiply_adds(e->op) || body->kind != EXPR_MUL || !dtype_is_float(body->dtype)) {
            add_term(e, r, total, walk_term(&w, body, neutral));
            continue;
        }
        LLVMValueRef left = walk_term(&w, body->args[0], neutral), right = walk_term(&w, body->args[1], neutral);
        LLVMValueRef args[] = {left, right, variable_value(e, total.value)};
        LLVMBuildStore(e->builder, call_intrinsic(e, "llvm.fmuladd", args, 3), total.value);
    }
}

LLVMValueRef end_total(Emitter *e, Reduction r, Total total) {
    LLVMValueRef value = variable_value(e, total.value);
    if (!total.has_nan)
        return value;
    LLVMValueRef note = variable_value(e, total.has_nan);
    LLVMValueRef nan = splat(e, scalar_constant(e, r.body->dtype, (Scalar){.real = NAN}), lanes_of(value));
    return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_NE, r.body->dtype, note, note), nan, value, "");
}
