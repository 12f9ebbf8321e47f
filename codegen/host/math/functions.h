// The functions of libm in f32, as inlined code for any number of lanes, and the shorthand that they are written in.
// docs/rounding.md states their errors. A lane's value depends on no other lane, nor on how many there are.
#pragma once

#include "codegen/host/emitter.h"

#include <math.h>

typedef LLVMValueRef Lanes;

// exponential.c
Lanes exp_f32(Emitter *e, Lanes x);
Lanes expm1_f32(Emitter *e, Lanes x);
Lanes tanh_f32(Emitter *e, Lanes x);
Lanes erf_f32(Emitter *e, Lanes x);
Lanes log_f32(Emitter *e, Lanes x);
Lanes log1p_f32(Emitter *e, Lanes x);
Lanes log2_f32(Emitter *e, Lanes x);
Lanes log10_f32(Emitter *e, Lanes x);
Lanes pow_f32(Emitter *e, Lanes x, Lanes y);

// periodic.c
Lanes sin_f32(Emitter *e, Lanes x);
Lanes cos_f32(Emitter *e, Lanes x);
Lanes tan_f32(Emitter *e, Lanes x);
Lanes asin_f32(Emitter *e, Lanes x);
Lanes acos_f32(Emitter *e, Lanes x);
Lanes atan_f32(Emitter *e, Lanes x);
Lanes atan2_f32(Emitter *e, Lanes y, Lanes x);
Lanes fmod_f32(Emitter *e, Lanes x, Lanes y);

// libm.c. `y` is null for a function of one argument.
Lanes call_libm(Emitter *e, ExprKind kind, Lanes x, Lanes y);
// `usual`, but for libm's value in the lanes that are `rare`. It calls nothing where none is.
Lanes libm_where(Emitter *e, Lanes rare, ExprKind kind, Lanes x, Lanes y, Lanes usual);

static inline LLVMTypeRef lane_type(Lanes x) {
    return lanes_of(x) == 1 ? LLVMTypeOf(x) : LLVMGetElementType(LLVMTypeOf(x));
}
static inline Lanes like(Emitter *e, Lanes x, double value) {
    return splat(e, LLVMConstReal(lane_type(x), value), lanes_of(x));
}
static inline Lanes bits_like(Emitter *e, Lanes x, uint32_t value) {
    return splat(e, LLVMConstInt(value_type(e, DT_I32, 1), value, false), lanes_of(x));
}
static inline Lanes reinterpret(Emitter *e, Lanes x, DType dtype) {
    return LLVMBuildBitCast(e->builder, x, value_type(e, dtype, lanes_of(x)), "");
}

// clang-format off
#define OF_TWO(name, opcode) \
    static inline Lanes name(Emitter *e, Lanes a, Lanes b) { return LLVMBuildBinOp(e->builder, opcode, a, b, ""); }
OF_TWO(add, LLVMFAdd) OF_TWO(subtract, LLVMFSub) OF_TWO(multiply, LLVMFMul) OF_TWO(divide, LLVMFDiv)
OF_TWO(both, LLVMAnd) OF_TWO(either, LLVMOr) OF_TWO(subtract_bits, LLVMSub)
#undef OF_TWO
#define TEST(name, predicate) \
    static inline Lanes name(Emitter *e, Lanes x, double limit) { \
        return LLVMBuildFCmp(e->builder, predicate, x, like(e, x, limit), ""); \
    }
TEST(is_below, LLVMRealOLT) TEST(is_above, LLVMRealOGT) TEST(is_exactly, LLVMRealOEQ)
#undef TEST
    // clang-format on

    static inline Lanes choose(Emitter *e, Lanes condition, Lanes then, Lanes otherwise) {
    return LLVMBuildSelect(e->builder, condition, then, otherwise, "");
}
// For a branch. A lane that is not in use may hold poison.
static inline LLVMValueRef in_any_lane(Emitter *e, Lanes condition) {
    return any_lane(e, LLVMBuildFreeze(e->builder, condition, ""));
}
// These two let NaN through.
static inline Lanes at_least(Emitter *e, Lanes x, double low) {
    return choose(e, is_below(e, x, low), like(e, x, low), x);
}
static inline Lanes at_most(Emitter *e, Lanes x, double high) {
    return choose(e, is_above(e, x, high), like(e, x, high), x);
}
static inline Lanes magnitude(Emitter *e, Lanes x) { return call_intrinsic(e, "llvm.fabs", &x, 1); }
static inline Lanes with_sign_of(Emitter *e, Lanes x, Lanes sign) {
    return call_intrinsic(e, "llvm.copysign", (Lanes[]){x, sign}, 2);
}
static inline Lanes has_sign_bit(Emitter *e, Lanes x) {
    return LLVMBuildICmp(e->builder, LLVMIntSLT, reinterpret(e, x, DT_I32), bits_like(e, x, 0), "");
}
static inline Lanes shift_left(Emitter *e, Lanes x, uint32_t count) {
    return LLVMBuildShl(e->builder, reinterpret(e, x, DT_I32), bits_like(e, x, count), "");
}
static inline Lanes multiply_add(Emitter *e, Lanes a, Lanes b, Lanes c) {
    return call_intrinsic(e, "llvm.fmuladd", (Lanes[]){a, b, c}, 3);
}
static inline Lanes scale_add(Emitter *e, Lanes x, double factor, Lanes addend) {
    return multiply_add(e, x, like(e, x, factor), addend);
}

// Horner's rule in x^2 over pairs of terms, which halves the chain of steps that wait for each other.
static inline Lanes polynomial(Emitter *e, Lanes x, const double *terms, int count) {
    Lanes square = multiply(e, x, x), sum = count % 2 ? like(e, x, terms[count - 1]) : NULL;
    for (int i = count / 2 * 2 - 2; i >= 0; i -= 2) {
        Lanes pair = scale_add(e, x, terms[i + 1], like(e, x, terms[i]));
        sum = sum ? multiply_add(e, sum, square, pair) : pair;
    }
    return sum;
}
#define POLYNOMIAL(e, x, terms) polynomial(e, x, terms, COUNT(terms))

// Adding one of these to a small number rounds it to an integer, and leaves that in the low bits.
#define ROUNDER_F32 0x1.8p23
#define ROUNDER_F64 0x1.8p52
