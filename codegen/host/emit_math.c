// Arithmetic on scalars and vectors. In f32, exp, tanh and erf are inlined, and good to a few units in the last place.
#include "codegen/host/emitter.h"

#include <math.h>

static LLVMValueRef like(Emitter *e, LLVMValueRef x, double value) {
    return splat(e, LLVMConstReal(LLVMTypeOf(lane_of(e, LLVMGetPoison(LLVMTypeOf(x)), 0)), value), lanes_of(x));
}

static LLVMValueRef bits_like(Emitter *e, LLVMValueRef x, uint32_t value) {
    return splat(e, LLVMConstInt(value_type(e, DT_I32, 1), value, false), lanes_of(x));
}

static LLVMValueRef reinterpret(Emitter *e, LLVMValueRef x, DType dtype) {
    return LLVMBuildBitCast(e->builder, x, value_type(e, dtype, lanes_of(x)), "");
}

static LLVMValueRef multiply_add(Emitter *e, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
    return call_intrinsic(e, "llvm.fmuladd", (LLVMValueRef[]){a, b, c}, 3);
}

static LLVMValueRef is_below(Emitter *e, LLVMValueRef x, double limit) {
    return LLVMBuildFCmp(e->builder, LLVMRealOLT, x, like(e, x, limit), "");
}

// The coefficients go from the constant term up.
static LLVMValueRef polynomial(Emitter *e, LLVMValueRef x, const double *coefficients, int count) {
    LLVMValueRef sum = like(e, x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        sum = multiply_add(e, sum, x, like(e, x, coefficients[i]));
    return sum;
}

static LLVMValueRef power_of_two(Emitter *e, LLVMValueRef exponent) {
    LLVMValueRef biased = LLVMBuildAdd(e->builder, exponent, bits_like(e, exponent, 127), "");
    return reinterpret(e, LLVMBuildShl(e->builder, biased, bits_like(e, exponent, 23), ""), DT_F32);
}

// e^x = 2^n * e^r, with n the integer nearest to x / ln 2 and e^r by its Taylor series.
static LLVMValueRef exp_f32(Emitter *e, LLVMValueRef x) {
    static const double series[] = {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720};
    const double ln2_high = 0x1.63p-1, rounder = 0x1.8p23; // adding `rounder` leaves an integer in the low bits
    LLVMBuilderRef b = e->builder;
    LLVMValueRef vanishes = is_below(e, x, -104), zero = like(e, x, 0);
    x = LLVMBuildSelect(b, vanishes, zero, emit_binary(e, EXPR_MIN, DT_F32, like(e, x, 89), x), "");
    LLVMValueRef shifted = multiply_add(e, x, like(e, x, M_LOG2E), like(e, x, rounder));
    LLVMValueRef n = LLVMBuildFSub(b, shifted, like(e, x, rounder), "");
    LLVMValueRef r = multiply_add(e, n, like(e, x, ln2_high - M_LN2), multiply_add(e, n, like(e, x, -ln2_high), x));
    // 2^n goes in as two factors, since it can lie outside f32 where the product does not.
    LLVMValueRef whole =
        LLVMBuildSub(b, reinterpret(e, shifted, DT_I32), reinterpret(e, like(e, x, rounder), DT_I32), "");
    LLVMValueRef half = LLVMBuildAShr(b, whole, bits_like(e, x, 1), "");
    LLVMValueRef y = LLVMBuildFMul(b, polynomial(e, r, series, COUNT(series)), power_of_two(e, half), "");
    return LLVMBuildSelect(b, vanishes, zero,
                           LLVMBuildFMul(b, y, power_of_two(e, LLVMBuildSub(b, whole, half, "")), ""), "");
}

// An odd function: a series in x^2 near zero, where `far`, its value at |x|, has lost its relative accuracy.
static LLVMValueRef odd_function(Emitter *e, LLVMValueRef x, const double *series, int count, LLVMValueRef far) {
    LLVMValueRef near =
        LLVMBuildFMul(e->builder, x, polynomial(e, LLVMBuildFMul(e->builder, x, x, ""), series, count), "");
    LLVMValueRef is_near = is_below(e, call_intrinsic(e, "llvm.fabs", &x, 1), 0.5);
    return LLVMBuildSelect(e->builder, is_near, near, call_intrinsic(e, "llvm.copysign", (LLVMValueRef[]){far, x}, 2),
                           "");
}

static LLVMValueRef tanh_f32(Emitter *e, LLVMValueRef x) {
    static const double series[] = {1,           -1.0 / 3,         2.0 / 15,         -17.0 / 315,
                                    62.0 / 2835, -1382.0 / 155925, 21844.0 / 6081075};
    LLVMBuilderRef b = e->builder;
    LLVMValueRef size = call_intrinsic(e, "llvm.fabs", &x, 1), one = like(e, x, 1);
    LLVMValueRef denominator = LLVMBuildFAdd(b, exp_f32(e, LLVMBuildFAdd(b, size, size, "")), one, "");
    return odd_function(e, x, series, COUNT(series),
                        LLVMBuildFSub(b, one, LLVMBuildFDiv(b, like(e, x, 2), denominator, ""), ""));
}

// Away from zero, Hastings's approximation (Abramowitz and Stegun 7.1.26), which is within 1.5e-7.
static LLVMValueRef erf_f32(Emitter *e, LLVMValueRef x) {
    static const double series[] = {M_2_SQRTPI,       -M_2_SQRTPI / 3,  M_2_SQRTPI / 10,
                                    -M_2_SQRTPI / 42, M_2_SQRTPI / 216, -M_2_SQRTPI / 1320};
    static const double tail[] = {0, -0.254829592, 0.284496736, -1.421413741, 1.453152027, -1.061405429};
    LLVMBuilderRef b = e->builder;
    LLVMValueRef size = call_intrinsic(e, "llvm.fabs", &x, 1), one = like(e, x, 1);
    LLVMValueRef t = LLVMBuildFDiv(b, one, multiply_add(e, size, like(e, x, 0.3275911), one), "");
    LLVMValueRef bell = exp_f32(e, LLVMBuildFNeg(b, LLVMBuildFMul(b, x, x, ""), ""));
    return odd_function(e, x, series, COUNT(series), multiply_add(e, polynomial(e, t, tail, COUNT(tail)), bell, one));
}

// Lane by lane. `y` is null for a function of one argument.
static LLVMValueRef call_libm(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x, LLVMValueRef y) {
    const char *name = module_text(e->module, "%s%s", expr_kind_name(kind), dtype == DT_F32 ? "f" : "");
    unsigned count = y ? 2 : 1;
    LLVMTypeRef scalar = value_type(e, dtype, 1);
    LLVMTypeRef type = LLVMFunctionType(scalar, (LLVMTypeRef[]){scalar, scalar}, count, false);
    LLVMValueRef callee = LLVMGetNamedFunction(e->unit, name), all = NULL;
    if (!callee) {
        callee = LLVMAddFunction(e->unit, name, type);
        // Otherwise LLVM may turn it into a function that is not imported.
        add_attribute(e, callee, LLVMAttributeFunctionIndex, "nobuiltin", 0);
    }
    for (int lane = 0; lane < lanes_of(x); lane++) {
        LLVMValueRef args[] = {lane_of(e, x, lane), y ? lane_of(e, y, lane) : NULL};
        all = with_lane(e, all, lanes_of(x), lane, LLVMBuildCall2(e->builder, type, callee, args, count, ""));
    }
    return all;
}

LLVMValueRef emit_unary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x) {
    if (!dtype_is_float(dtype)) { // only abs takes integers
        LLVMValueRef lowest_is_poison = LLVMConstNull(value_type(e, DT_BOOL, 1));
        return dtype_is_signed(dtype) ? call_intrinsic(e, "llvm.abs", (LLVMValueRef[]){x, lowest_is_poison}, 2) : x;
    }
    switch (kind) {
    case EXPR_ABS: return call_intrinsic(e, "llvm.fabs", &x, 1);
    case EXPR_SQRT: return call_intrinsic(e, "llvm.sqrt", &x, 1);
    case EXPR_FLOOR: return call_intrinsic(e, "llvm.floor", &x, 1);
    case EXPR_RINT: return call_intrinsic(e, "llvm.rint", &x, 1);
    default: break;
    }
    if (dtype == DT_F32 && (kind == EXPR_EXP || kind == EXPR_TANH || kind == EXPR_ERF))
        return (kind == EXPR_EXP ? exp_f32 : kind == EXPR_TANH ? tanh_f32 : erf_f32)(e, x);
    return call_libm(e, kind, dtype, x, NULL);
}

static LLVMValueRef compare(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef a, LLVMValueRef b) {
    static const struct {
        LLVMRealPredicate real;
        LLVMIntPredicate with_sign, without_sign;
    } predicates[] = {[EXPR_EQ] = {LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ},
                      [EXPR_NE] = {LLVMRealUNE, LLVMIntNE, LLVMIntNE},
                      [EXPR_LT] = {LLVMRealOLT, LLVMIntSLT, LLVMIntULT},
                      [EXPR_LE] = {LLVMRealOLE, LLVMIntSLE, LLVMIntULE}};
    if (dtype_is_float(dtype))
        return LLVMBuildFCmp(e->builder, predicates[kind].real, a, b, "");
    return LLVMBuildICmp(e->builder,
                         dtype_is_signed(dtype) ? predicates[kind].with_sign : predicates[kind].without_sign, a, b, "");
}

// The lowest value over -1 would trap.
static LLVMValueRef divide_signed(Emitter *e, LLVMValueRef a, LLVMValueRef b) {
    LLVMValueRef minus_one = LLVMConstAllOnes(LLVMTypeOf(b)),
                 negates = LLVMBuildICmp(e->builder, LLVMIntEQ, b, minus_one, "");
    LLVMValueRef safe = LLVMBuildSelect(e->builder, negates, LLVMBuildNeg(e->builder, minus_one, ""), b, "");
    return LLVMBuildSelect(e->builder, negates, LLVMBuildNeg(e->builder, a, ""), LLVMBuildSDiv(e->builder, a, safe, ""),
                           "");
}

static LLVMValueRef shift(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x, LLVMValueRef count) {
    LLVMValueRef widest = splat(e, scalar_constant(e, dtype, (Scalar){8 * dtype_size(dtype) - 1}), lanes_of(x));
    LLVMOpcode opcode = kind == EXPR_SHIFT_LEFT ? LLVMShl : dtype_is_signed(dtype) ? LLVMAShr : LLVMLShr;
    return LLVMBuildBinOp(e->builder, opcode, x, LLVMBuildAnd(e->builder, count, widest, ""), "");
}

// Equal infinities are no distance apart, though their difference is NaN.
static LLVMValueRef log_add_exp(Emitter *e, DType dtype, LLVMValueRef a, LLVMValueRef b) {
    LLVMValueRef gap = emit_unary(e, EXPR_ABS, dtype, emit_binary(e, EXPR_SUB, dtype, a, b));
    gap = LLVMBuildSelect(e->builder, compare(e, EXPR_EQ, dtype, a, b), like(e, a, 0), gap, "");
    LLVMValueRef ratio = emit_unary(e, EXPR_EXP, dtype, LLVMBuildFNeg(e->builder, gap, ""));
    return emit_binary(e, EXPR_ADD, dtype, emit_binary(e, EXPR_MAX, dtype, a, b),
                       emit_unary(e, EXPR_LOG1P, dtype, ratio));
}

LLVMValueRef emit_binary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef a, LLVMValueRef b) {
    static const struct {
        LLVMOpcode real, integer, boolean;
    } opcodes[] = {[EXPR_ADD] = {LLVMFAdd, LLVMAdd, LLVMOr},       [EXPR_SUB] = {LLVMFSub, LLVMSub, LLVMXor},
                   [EXPR_MUL] = {LLVMFMul, LLVMMul, LLVMAnd},      [EXPR_DIV] = {LLVMFDiv, LLVMUDiv, LLVMAnd},
                   [EXPR_BIT_AND] = {.integer = LLVMAnd, LLVMAnd}, [EXPR_BIT_OR] = {.integer = LLVMOr, LLVMOr},
                   [EXPR_BIT_XOR] = {.integer = LLVMXor, LLVMXor}};
    if (kind == EXPR_LOG_ADD_EXP)
        return log_add_exp(e, dtype, a, b);
    if (kind == EXPR_POW || kind == EXPR_ATAN2 || kind == EXPR_FMOD)
        return call_libm(e, kind, dtype, a, b);
    if (kind == EXPR_SHIFT_LEFT || kind == EXPR_SHIFT_RIGHT)
        return shift(e, kind, dtype, a, b);
    if (expr_is_comparison(kind))
        return compare(e, kind, dtype, a, b);
    if (kind == EXPR_MIN || kind == EXPR_MAX)
        return LLVMBuildSelect(
            e->builder, compare(e, EXPR_LT, dtype, kind == EXPR_MIN ? a : b, kind == EXPR_MIN ? b : a), a, b, "");
    if (!dtype_is_float(dtype))
        return kind == EXPR_DIV && dtype_is_signed(dtype)
                   ? divide_signed(e, a, b)
                   : LLVMBuildBinOp(e->builder, dtype == DT_BOOL ? opcodes[kind].boolean : opcodes[kind].integer, a, b,
                                    "");
    return LLVMBuildBinOp(e->builder, opcodes[kind].real, a, b, ""); // with no flags, so each is rounded on its own
}

static LLVMTypeRef half_type(Emitter *e, int lanes) {
    LLVMTypeRef half = LLVMHalfTypeInContext(e->context);
    return lanes == 1 ? half : LLVMVectorType(half, (unsigned)lanes);
}

static LLVMValueRef widen_half(Emitter *e, LLVMValueRef x, DType from) {
    LLVMBuilderRef b = e->builder;
    if (from == DT_F16)
        return LLVMBuildFPExt(b, LLVMBuildBitCast(b, x, half_type(e, lanes_of(x)), ""),
                              value_type(e, DT_F32, lanes_of(x)), "");
    return reinterpret(e, LLVMBuildShl(b, emit_cast(e, x, DT_I16, DT_I32), bits_like(e, x, 16), ""), DT_F32);
}

static LLVMValueRef narrow_to_half(Emitter *e, LLVMValueRef x, DType to) {
    LLVMBuilderRef b = e->builder;
    if (to == DT_F16)
        return reinterpret(e, LLVMBuildFPTrunc(b, x, half_type(e, lanes_of(x)), ""), DT_I16);
    LLVMValueRef bits = reinterpret(e, x, DT_I32), sixteen = bits_like(e, x, 16);
    LLVMValueRef to_even = LLVMBuildAnd(b, LLVMBuildLShr(b, bits, sixteen, ""), bits_like(e, x, 1), "");
    LLVMValueRef rounded =
        LLVMBuildLShr(b, LLVMBuildAdd(b, bits, LLVMBuildAdd(b, to_even, bits_like(e, x, 0x7fff), ""), ""), sixteen, "");
    return emit_cast(e, LLVMBuildSelect(b, compare(e, EXPR_NE, DT_F32, x, x), bits_like(e, x, 0x7fff), rounded, ""),
                     DT_I32, DT_I16);
}

static LLVMValueRef truncate_real(Emitter *e, LLVMValueRef x, DType to) {
    LLVMBuilderRef b = e->builder;
    double limit = to == DT_I64 ? 0x1p63 : 0x1p31;
    LLVMValueRef highest = splat(e, scalar_constant(e, to, combiner_identity(EXPR_MIN, to)), lanes_of(x));
    LLVMValueRef whole = LLVMBuildFPToSI(b, x, value_type(e, to, lanes_of(x)), "");
    whole = LLVMBuildSelect(b, is_below(e, x, limit), whole, highest, "");
    return LLVMBuildSelect(b, LLVMBuildFCmp(b, LLVMRealOGE, x, like(e, x, -limit), ""), whole,
                           LLVMBuildNot(b, highest, ""), "");
}

LLVMValueRef emit_cast(Emitter *e, LLVMValueRef x, DType from, DType to) {
    LLVMTypeRef type = value_type(e, to, lanes_of(x));
    if (from == to)
        return x;
    if (dtype_is_half(from))
        return emit_cast(e, widen_half(e, x, from), DT_F32, to);
    if (dtype_is_half(to))
        return narrow_to_half(e, emit_cast(e, x, from, DT_F32), to);
    if (to == DT_BOOL)
        return compare(e, EXPR_NE, from, x, LLVMConstNull(LLVMTypeOf(x)));
    if (dtype_is_float(from) && dtype_is_float(to))
        return LLVMBuildFPCast(e->builder, x, type, "");
    if (dtype_is_float(to))
        return (dtype_is_signed(from) ? LLVMBuildSIToFP : LLVMBuildUIToFP)(e->builder, x, type, "");
    if (dtype_is_float(from))
        return LLVMBuildIntCast2(e->builder, truncate_real(e, x, to == DT_I64 ? DT_I64 : DT_I32), type, true, "");
    return LLVMBuildIntCast2(e->builder, x, type, dtype_is_signed(from), "");
}
