// Exponentials, logarithms and their kin in f32. None of them branches.
#include "codegen/host/math/coefficients.h"
#include "codegen/host/math/functions.h"

#include <float.h>

enum { FRACTION_BITS = 23, BIAS = 127, EXPONENT_MASK = 0x7f800000, BITS_OF_ONE = 0x3f800000 };

// The first part has so few bits that its product with an exponent is exact. Both are positive, so an infinite
// exponent gives no NaN.
static const double ln2_high = 0x1.62e4p-1, ln2_low = M_LN2 - 0x1.62e4p-1;

// x = n ln(2) + r, with the nearest integer n.
typedef struct {
    Lanes biased; // its low bits are n + bias
    Lanes r;
} Reduced;

static Reduced reduce(Emitter *e, Lanes x, int bias) {
    Lanes rounder = like(e, x, ROUNDER_F32 + bias), biased = scale_add(e, x, M_LOG2E, rounder);
    Lanes n = subtract(e, biased, rounder);
    return (Reduced){biased, scale_add(e, n, -ln2_low, scale_add(e, n, -ln2_high, x))};
}

// 2^(n + bias - BIAS)
static Lanes power_of_two(Emitter *e, Reduced x) {
    return reinterpret(e, shift_left(e, x.biased, FRACTION_BITS), DT_F32);
}

// Whether x is max(c, ...) for a constant c of at least `low`, as in a softmax.
static bool has_floor(Lanes x, double low) {
    LLVMValueRef test = LLVMIsASelectInst(x) ? LLVMIsAFCmpInst(LLVMGetOperand(x, 0)) : NULL;
    if (!test || LLVMGetFCmpPredicate(test) != LLVMRealOLT || LLVMGetOperand(test, 0) != LLVMGetOperand(x, 2) ||
        LLVMGetOperand(test, 1) != LLVMGetOperand(x, 1) || !LLVMIsConstant(LLVMGetOperand(x, 1)))
        return false;
    LLVMValueRef floor = lanes_of(x) == 1 ? LLVMGetOperand(x, 1) : LLVMGetAggregateElement(LLVMGetOperand(x, 1), 0);
    return LLVMIsAConstantFP(floor) && LLVMConstRealGetDouble(floor, &(LLVMBool){0}) >= low;
}

// Where the result is not subnormal, 2^(n - 1) is an f32. The bits are those of the general way.
static Lanes normal_exp(Emitter *e, Lanes x) {
    double doubled[COUNT(exp_terms)];
    for (int i = 0; i < COUNT(doubled); i++)
        doubled[i] = 2 * exp_terms[i];
    Reduced parts = reduce(e, at_most(e, x, 89), BIAS - 1);
    return multiply(e, multiply_add(e, POLYNOMIAL(e, parts.r, doubled), parts.r, like(e, x, 2)),
                    power_of_two(e, parts));
}

// 2^n goes in as two factors, since it can lie outside f32 where the product does not. At the lower limit both are 0,
// so a masked score causes no underflow, which is slow on some CPUs.
Lanes exp_f32(Emitter *e, Lanes x) {
    if (has_floor(x, -86))
        return normal_exp(e, x);
    Reduced parts = reduce(e, at_most(e, at_least(e, x, -2 * BIAS * M_LN2), 89), 2 * BIAS);
    Lanes first = both(e, shift_left(e, parts.biased, FRACTION_BITS - 1), bits_like(e, x, EXPONENT_MASK));
    Lanes second = subtract_bits(e, shift_left(e, parts.biased, FRACTION_BITS), first);
    Lanes y = multiply_add(e, POLYNOMIAL(e, parts.r, exp_terms), parts.r, like(e, x, 1));
    return multiply(e, multiply(e, y, reinterpret(e, first, DT_F32)), reinterpret(e, second, DT_F32));
}

// (e^x - 1) * 2^scale, for an x that keeps 2^(n + scale) within f32.
static Lanes scaled_expm1(Emitter *e, Lanes x, int scale) {
    Reduced parts = reduce(e, x, BIAS + scale);
    Lanes r = parts.r, power = power_of_two(e, parts);
    return multiply_add(e, multiply_add(e, POLYNOMIAL(e, r, expm1_terms), multiply(e, r, r), r), power,
                        subtract(e, power, like(e, x, ldexp(1, scale))));
}

Lanes expm1_f32(Emitter *e, Lanes x) {
    Lanes half = scaled_expm1(e, at_most(e, at_least(e, x, -20), 89), -1);
    return choose(e, is_below(e, magnitude(e, x), 0x1p-25), x, add(e, half, half));
}

// With y = e^(2|x|) - 1, it is y / (y + 2), which cancels nowhere and never passes 1.
Lanes tanh_f32(Emitter *e, Lanes x) {
    Lanes size = magnitude(e, x), y = scaled_expm1(e, at_most(e, add(e, size, size), 20), 0);
    return with_sign_of(e, divide(e, y, add(e, y, like(e, x, 2))), x);
}

Lanes erf_f32(Emitter *e, Lanes x) {
    Lanes size = magnitude(e, x), square = multiply(e, x, x);
    Lanes y =
        divide(e, multiply(e, size, POLYNOMIAL(e, square, erf_above_terms)), POLYNOMIAL(e, square, erf_below_terms));
    return with_sign_of(e, choose(e, is_above(e, size, 3.92), like(e, x, 1), at_most(e, y, 1)), x);
}

// x = 2^exponent * (1 + excess), with that factor between the roots of 1/2 and 2. For an x that is not positive and
// finite, the exponent is its logarithm, and the excess some finite number.
typedef struct {
    Lanes exponent, excess;
    Lanes field; // the exponent, in its place among the bits
} Split;

// `normal` is x * 2^raised.
static Split split_normal(Emitter *e, Lanes x, Lanes normal, Lanes raised) {
    enum { BITS_OF_ROOT_OF_HALF = 0x3f3504f3 };
    Lanes bits = reinterpret(e, normal, DT_I32);
    Lanes field =
        both(e, subtract_bits(e, bits, bits_like(e, x, BITS_OF_ROOT_OF_HALF)), bits_like(e, x, ~0U << FRACTION_BITS));
    Lanes exponent = emit_cast(e, LLVMBuildAShr(e->builder, field, bits_like(e, x, FRACTION_BITS), ""), DT_I32, DT_F32);
    exponent = choose(e, is_below(e, x, INFINITY), subtract(e, exponent, raised), x);
    exponent = choose(e, is_exactly(e, x, 0), like(e, x, -INFINITY), exponent);
    // All ones are a NaN.
    Lanes negative = LLVMBuildSExt(e->builder, is_below(e, x, 0), LLVMTypeOf(bits), "");
    return (Split){reinterpret(e, either(e, reinterpret(e, exponent, DT_I32), negative), DT_F32),
                   subtract(e, reinterpret(e, subtract_bits(e, bits, field), DT_F32), like(e, x, 1)), field};
}

static Split split(Emitter *e, Lanes x) {
    Lanes is_tiny = is_below(e, x, FLT_MIN);
    return split_normal(e, x, choose(e, is_tiny, multiply(e, x, like(e, x, 1 << FRACTION_BITS)), x),
                        choose(e, is_tiny, like(e, x, FRACTION_BITS), like(e, x, 0)));
}

// `sum` + ln(1 + f) - f
static Lanes plus_log_terms(Emitter *e, Lanes f, Lanes sum) {
    return multiply_add(e, POLYNOMIAL(e, f, log_terms), multiply(e, f, f), sum);
}

// ln(2^exponent * (1 + f))
static Lanes log_of_parts(Emitter *e, Lanes exponent, Lanes f) {
    return scale_add(e, exponent, ln2_high, plus_log_terms(e, f, scale_add(e, exponent, ln2_low, f)));
}

Lanes log_f32(Emitter *e, Lanes x) {
    Split parts = split(e, x);
    return log_of_parts(e, parts.exponent, parts.excess);
}

Lanes log2_f32(Emitter *e, Lanes x) {
    Split parts = split(e, x);
    return scale_add(e, plus_log_terms(e, parts.excess, parts.excess), M_LOG2E, parts.exponent);
}

// log10(2) is in two parts, as ln(2) is.
Lanes log10_f32(Emitter *e, Lanes x) {
    const double high = 0x1.344p-2, low = M_LN2 / M_LN10 - high;
    Split parts = split(e, x);
    Lanes rest = scale_add(e, plus_log_terms(e, parts.excess, parts.excess), M_LOG10E,
                           multiply(e, parts.exponent, like(e, x, low)));
    return scale_add(e, parts.exponent, high, rest);
}

// What the sum 1 + x rounds away is added to its excess again.
Lanes log1p_f32(Emitter *e, Lanes x) {
    Lanes one = like(e, x, 1), sum = add(e, x, one), lost = subtract(e, x, subtract(e, sum, one));
    Split parts = split_normal(e, sum, sum, like(e, x, 0));
    Lanes scale = reinterpret(e, subtract_bits(e, bits_like(e, x, BITS_OF_ONE), parts.field), DT_F32);
    Lanes restored = choose(e, is_below(e, magnitude(e, x), 0x1p24), multiply(e, lost, scale), like(e, x, 0));
    return with_sign_of(e, log_of_parts(e, parts.exponent, add(e, parts.excess, restored)), x);
}

// In f64, and good to 37 bits. So a power is exact where it can be, as pow(9, 0.5) is.
static Lanes wide_log2(Emitter *e, Lanes x) {
    Split parts = split(e, x);
    Lanes excess = emit_cast(e, parts.excess, DT_F32, DT_F64),
          s = divide(e, excess, add(e, excess, like(e, excess, 2)));
    return multiply_add(e, s, POLYNOMIAL(e, multiply(e, s, s), log2_terms),
                        emit_cast(e, parts.exponent, DT_F32, DT_F64));
}

// Of an f64, to 29 bits. Beyond the limit, f32 has only 0 and infinity.
static Lanes wide_exp2(Emitter *e, Lanes x) {
    enum { LIMIT = 200, WIDE_FRACTION_BITS = 52, WIDE_BIAS = 1023 };
    x = at_most(e, at_least(e, x, -LIMIT), LIMIT);
    Lanes rounder = like(e, x, ROUNDER_F64 + WIDE_BIAS), biased = add(e, x, rounder);
    Lanes t = subtract(e, x, subtract(e, biased, rounder));
    Lanes power = LLVMBuildShl(e->builder, reinterpret(e, biased, DT_I64),
                               splat(e, int64(e, WIDE_FRACTION_BITS), lanes_of(x)), "");
    return multiply(e, multiply_add(e, POLYNOMIAL(e, t, exp2_terms), t, like(e, x, 1)), reinterpret(e, power, DT_F64));
}

static Lanes has_fraction(Emitter *e, Lanes x) {
    return emit_binary(e, EXPR_NE, DT_F32, emit_unary(e, EXPR_RINT, DT_F32, x), x);
}

// The special cases are those of C. What depends on y alone leaves the loop where y is fixed.
Lanes pow_f32(Emitter *e, Lanes x, Lanes y) {
    Lanes size = magnitude(e, x), log = wide_log2(e, size);
    Lanes power = emit_cast(e, wide_exp2(e, multiply(e, log, emit_cast(e, y, DT_F32, DT_F64))), DT_F64, DT_F32);
    Lanes is_fractional = has_fraction(e, y);
    Lanes is_odd =
        both(e, LLVMBuildNot(e->builder, is_fractional, ""), has_fraction(e, multiply(e, y, like(e, y, 0.5))));
    Lanes sign = both(e, reinterpret(e, x, DT_I32), choose(e, is_odd, bits_like(e, x, 1U << 31), bits_like(e, x, 0)));
    power = reinterpret(e, either(e, reinterpret(e, power, DT_I32), sign), DT_F32);
    Lanes is_complex = both(e, is_fractional, both(e, is_below(e, x, 0), is_below(e, size, INFINITY)));
    Lanes base = choose(e, is_exactly(e, magnitude(e, y), INFINITY), size, x);
    return choose(e, either(e, is_exactly(e, y, 0), is_exactly(e, base, 1)), like(e, x, 1),
                  choose(e, is_complex, like(e, x, NAN), power));
}
