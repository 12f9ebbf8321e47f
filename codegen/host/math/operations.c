// Arithmetic and conversions on scalars and vectors.
#include "codegen/host/math/functions.h"

// From 2^23 on, or 2^52 in f64, every number is whole, so adding that much rounds.
static LLVMValueRef round_by_adding(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x) {
    double whole = dtype == DT_F32 ? 0x1p23 : 0x1p52;
    LLVMValueRef size = magnitude(e, x), rounded = subtract(e, add(e, size, like(e, x, whole)), like(e, x, whole));
    LLVMValueRef nearest = choose(e, is_below(e, size, whole), with_sign_of(e, rounded, x), x);
    if (kind == EXPR_RINT)
        return nearest;
    return subtract(e, nearest, choose(e, emit_binary(e, EXPR_LT, dtype, x, nearest), like(e, x, 1), like(e, x, 0)));
}

LLVMValueRef emit_unary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x) {
    static Lanes (*const in_f32[])(Emitter *, Lanes) = {
        [EXPR_EXP] = exp_f32,   [EXPR_EXPM1] = expm1_f32, [EXPR_TANH] = tanh_f32, [EXPR_ERF] = erf_f32,
        [EXPR_LOG] = log_f32,   [EXPR_LOG1P] = log1p_f32, [EXPR_LOG2] = log2_f32, [EXPR_LOG10] = log10_f32,
        [EXPR_SIN] = sin_f32,   [EXPR_COS] = cos_f32,     [EXPR_TAN] = tan_f32,   [EXPR_ASIN] = asin_f32,
        [EXPR_ACOS] = acos_f32, [EXPR_ATAN] = atan_f32};
    if (!dtype_is_float(dtype)) { // only abs takes integers
        LLVMValueRef lowest_is_poison = LLVMConstNull(value_type(e, DT_BOOL, 1));
        return dtype_is_signed(dtype) ? call_intrinsic(e, "llvm.abs", (LLVMValueRef[]){x, lowest_is_poison}, 2) : x;
    }
    if (kind == EXPR_ABS)
        return magnitude(e, x);
    if (kind == EXPR_SQRT)
        return call_intrinsic(e, "llvm.sqrt", &x, 1);
    if (kind == EXPR_FLOOR || kind == EXPR_RINT)
        return is_first_x86(e->cpu) ? round_by_adding(e, kind, dtype, x)
                                    : call_intrinsic(e, kind == EXPR_FLOOR ? "llvm.floor" : "llvm.rint", &x, 1);
    return dtype == DT_F32 ? in_f32[kind](e, x) : call_libm(e, kind, x, NULL);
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
        return dtype == DT_F32 ? (kind == EXPR_POW     ? pow_f32
                                  : kind == EXPR_ATAN2 ? atan2_f32
                                                       : fmod_f32)(e, a, b)
                               : call_libm(e, kind, a, b);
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

static LLVMValueRef convert_number(Emitter *e, LLVMValueRef x, DType from, DType to) {
    LLVMTypeRef type = value_type(e, to, lanes_of(x));
    if (dtype_is_float(from) && dtype_is_float(to))
        return LLVMBuildFPCast(e->builder, x, type, "");
    if (dtype_is_float(to))
        return (dtype_is_signed(from) ? LLVMBuildSIToFP : LLVMBuildUIToFP)(e->builder, x, type, "");
    if (dtype_is_float(from))
        return LLVMBuildIntCast2(e->builder, truncate_real(e, x, to == DT_I64 ? DT_I64 : DT_I32), type, true, "");
    return LLVMBuildIntCast2(e->builder, x, type, dtype_is_signed(from), "");
}

// Before AVX-512, x86 converts between i64 and floats one lane at a time. Numbers that all fit i32 go by way of that.
static LLVMValueRef convert_through_i32(Emitter *e, LLVMValueRef x, DType from, DType to) {
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef narrow = value_type(e, DT_I32, lanes_of(x));
    LLVMValueRef word = from == DT_I64 ? LLVMBuildTrunc(b, x, narrow, "") : LLVMBuildFPToSI(b, x, narrow, "");
    LLVMValueRef fits = from == DT_I64 ? compare(e, EXPR_EQ, from, x, convert_number(e, word, DT_I32, from))
                                       : is_below(e, magnitude(e, x), 0x1p31);
    Branch branch = branch_begin(e, in_any_lane(e, LLVMBuildNot(b, fits, "")));
    branch_else(e, &branch, convert_number(e, x, from, to));
    return branch_end(e, &branch, convert_number(e, word, DT_I32, to));
}

LLVMValueRef emit_cast(Emitter *e, LLVMValueRef x, DType from, DType to) {
    if (from == to)
        return x;
    if (dtype_is_half(from))
        return emit_cast(e, widen_half(e, x, from), DT_F32, to);
    if (dtype_is_half(to))
        return narrow_to_half(e, emit_cast(e, x, from, DT_F32), to);
    if (to == DT_BOOL)
        return compare(e, EXPR_NE, from, x, LLVMConstNull(LLVMTypeOf(x)));
    bool is_slow = e->cpu->architecture == ARCH_X86_64 && !text_equal(e->cpu->level, "x86-64-v4") && lanes_of(x) >= 4 &&
                   (from == DT_I64 ? dtype_is_float(to) : to == DT_I64 && dtype_is_float(from));
    return (is_slow ? convert_through_i32 : convert_number)(e, x, from, to);
}
