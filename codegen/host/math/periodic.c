// The circular functions, their inverses and the remainder, in f32.
#include "codegen/host/math/coefficients.h"
#include "codegen/host/math/functions.h"

// x + x^3 P(x^2)
static Lanes odd_polynomial(Emitter *e, Lanes x, Lanes square, const double *terms, int count) {
    return multiply_add(e, multiply(e, x, square), polynomial(e, square, terms, count), x);
}

// x = n pi/2 + r, with an integer n that leaves r within 0.83.
typedef struct {
    Lanes n;            // in the low bits
    Lanes sine, cosine; // of r
} Quadrant;

// n pi/2 is taken off in parts. Their products must not be rounded, which takes a fused multiply-add or else f64.
static Quadrant quadrant_of(Emitter *e, Lanes x) {
    static const double fused_parts[] = {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
                        wide_parts[] = {0x1.921fb544p0, 0x1.0b4611a626331p-34};
    bool is_wide = is_first_x86(e->cpu);
    DType dtype = is_wide ? DT_F64 : DT_F32;
    Lanes r = emit_cast(e, x, DT_F32, dtype), rounder = like(e, r, is_wide ? ROUNDER_F64 : ROUNDER_F32);
    Lanes biased = scale_add(e, r, M_2_PI, rounder), n = subtract(e, biased, rounder);
    for (int i = 0; i < (is_wide ? COUNT(wide_parts) : COUNT(fused_parts)); i++)
        r = scale_add(e, n, -(is_wide ? wide_parts : fused_parts)[i], r);
    r = emit_cast(e, r, dtype, DT_F32);
    Lanes square = multiply(e, r, r);
    return (Quadrant){is_wide ? emit_cast(e, reinterpret(e, biased, DT_I64), DT_I64, DT_I32)
                              : reinterpret(e, biased, DT_I32),
                      odd_polynomial(e, r, square, sin_terms, COUNT(sin_terms)),
                      multiply_add(e, square, POLYNOMIAL(e, square, cos_terms), like(e, x, 1))};
}

static Lanes is_odd(Emitter *e, Lanes n) { return has_sign_bit(e, shift_left(e, n, 31)); }

// Negates x where the top bit of `bits` is set.
static Lanes flip_sign(Emitter *e, Lanes x, Lanes bits) {
    Lanes sign = both(e, reinterpret(e, bits, DT_I32), bits_like(e, x, 1U << 31));
    return reinterpret(e, LLVMBuildXor(e->builder, reinterpret(e, x, DT_I32), sign, ""), DT_F32);
}

static Lanes sine_in(Emitter *e, Quadrant q) {
    return flip_sign(e, choose(e, is_odd(e, q.n), q.cosine, q.sine), shift_left(e, q.n, 30));
}

// A huge angle needs more digits of pi than the parts have.
static Lanes unless_huge(Emitter *e, ExprKind kind, Lanes x, Lanes y) {
    return libm_where(e, is_above(e, magnitude(e, x), 0x1p20), kind, x, NULL, y);
}

Lanes sin_f32(Emitter *e, Lanes x) {
    return unless_huge(e, EXPR_SIN, x, flip_sign(e, sine_in(e, quadrant_of(e, magnitude(e, x))), x));
}

Lanes cos_f32(Emitter *e, Lanes x) {
    Quadrant q = quadrant_of(e, magnitude(e, x));
    q.n = LLVMBuildAdd(e->builder, q.n, bits_like(e, x, 1), "");
    return unless_huge(e, EXPR_COS, x, sine_in(e, q));
}

Lanes tan_f32(Emitter *e, Lanes x) {
    Quadrant q = quadrant_of(e, magnitude(e, x));
    Lanes odd = is_odd(e, q.n), y = divide(e, choose(e, odd, q.cosine, q.sine), choose(e, odd, q.sine, q.cosine));
    return unless_huge(e, EXPR_TAN, x, flip_sign(e, flip_sign(e, y, shift_left(e, q.n, 31)), x));
}

// The first part is the nearest f32.
static const double half_pi_high = 0x1.921fb6p0, half_pi_low = M_PI_2 - 0x1.921fb6p0;

// quarters * pi/2 - x
static Lanes short_of(Emitter *e, int quarters, Lanes x) {
    return add(e, subtract(e, like(e, x, quarters * half_pi_low), x), like(e, x, quarters * half_pi_high));
}

// asin(|x|) where x is near 0, and elsewhere acos(|x|), which is 2 asin(sqrt((1 - |x|) / 2)).
static Lanes lesser_arc(Emitter *e, Lanes x, Lanes is_near) {
    Lanes size = magnitude(e, x), far = scale_add(e, size, -0.5, like(e, x, 0.5));
    Lanes sine = choose(e, is_near, size, emit_unary(e, EXPR_SQRT, DT_F32, far));
    Lanes arc = odd_polynomial(e, sine, choose(e, is_near, multiply(e, x, x), far), asin_terms, COUNT(asin_terms));
    return choose(e, is_near, arc, add(e, arc, arc));
}

Lanes asin_f32(Emitter *e, Lanes x) {
    Lanes is_near = is_below(e, magnitude(e, x), 0.5), arc = lesser_arc(e, x, is_near);
    return with_sign_of(e, choose(e, is_near, arc, short_of(e, 1, arc)), x);
}

Lanes acos_f32(Emitter *e, Lanes x) {
    Lanes is_near = is_below(e, magnitude(e, x), 0.5), arc = lesser_arc(e, x, is_near);
    return choose(e, is_near, short_of(e, 1, with_sign_of(e, arc, x)),
                  choose(e, is_below(e, x, 0), short_of(e, 2, arc), arc));
}

// The angle of a point in the first quadrant, from the nearer axis. The quotient would be NaN at the origin, and
// between two infinities.
static Lanes first_angle(Emitter *e, Lanes rise, Lanes run) {
    Lanes is_steep = emit_binary(e, EXPR_LT, DT_F32, run, rise);
    Lanes slope = divide(e, choose(e, is_steep, run, rise), choose(e, is_steep, rise, run));
    Lanes angle = odd_polynomial(e, slope, multiply(e, slope, slope), atan_terms, COUNT(atan_terms));
    return choose(e, emit_binary(e, EXPR_EQ, DT_F32, run, rise),
                  choose(e, is_exactly(e, run, 0), run, like(e, run, M_PI_4)),
                  choose(e, is_steep, short_of(e, 1, angle), angle));
}

Lanes atan_f32(Emitter *e, Lanes x) { return with_sign_of(e, first_angle(e, magnitude(e, x), like(e, x, 1)), x); }

Lanes atan2_f32(Emitter *e, Lanes y, Lanes x) {
    Lanes angle = first_angle(e, magnitude(e, y), magnitude(e, x));
    return with_sign_of(e, choose(e, has_sign_bit(e, x), short_of(e, 2, angle), angle), y);
}

// A quotient under 2^24 is rounded up to the next integer at worst, which leaves a rest below 0. The rest is exact as
// long as the product is not rounded, which takes a fused multiply-add or else f64.
Lanes fmod_f32(Emitter *e, Lanes x, Lanes y) {
    DType wide = is_first_x86(e->cpu) ? DT_F64 : DT_F32;
    Lanes size = magnitude(e, x), period = magnitude(e, y), quotient = divide(e, size, period);
    Lanes taken = LLVMBuildFNeg(e->builder, emit_unary(e, EXPR_FLOOR, DT_F32, quotient), "");
    Lanes rest = multiply_add(e, emit_cast(e, taken, DT_F32, wide), emit_cast(e, period, DT_F32, wide),
                              emit_cast(e, size, DT_F32, wide));
    rest = emit_cast(e, rest, wide, DT_F32);
    rest = with_sign_of(e, choose(e, is_below(e, rest, 0), add(e, rest, period), rest), x);
    return libm_where(e, is_above(e, quotient, 0x1p24 - 1), EXPR_FMOD, x, y,
                      choose(e, emit_binary(e, EXPR_LT, DT_F32, size, period), x, rest));
}
