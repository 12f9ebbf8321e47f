// The instructions that only compute, as loops over all lanes. None may trap: idle lanes hold anything.
#include "test/simgpu/ptx/ptx.h"
#include "test/simgpu/support.h"

#include <math.h>
#include <xxhash.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

static LaneOperation *operations[2048];

static LaneOperation **bucket_of(const char *name) {
    return &operations[XXH32(name, strlen(name), 0) % COUNT_OF(operations)];
}

const LaneOperation *ptx_lane_operation(const char *name) {
    const LaneOperation *operation = *bucket_of(name);
    while (operation && strcmp(operation->name, name) != 0)
        operation = operation->next;
    return operation;
}

static __attribute__((noinline)) void add_operation(LaneOperation *operation) {
    LaneOperation **bucket = bucket_of(operation->name);
    operation->next = *bucket;
    *bucket = operation;
}

// Narrow integers are written extended to 32 bits, and truncated when they are read.
#define ACCESSORS(T, Bits)                                                                                             \
    static inline T get_##T(const Row *row, int l) {                                                                   \
        union {                                                                                                        \
            Bits bits;                                                                                                 \
            T value;                                                                                                   \
        } both = {(Bits)(sizeof(T) == 8 ? (u64)row[1].lane[l] << 32 | row->lane[l] : row->lane[l])};                   \
        return both.value;                                                                                             \
    }                                                                                                                  \
    static inline void put_##T(Row *row, int l, T value) {                                                             \
        union {                                                                                                        \
            T value;                                                                                                   \
            Bits bits;                                                                                                 \
        } both = {value};                                                                                              \
        row->lane[l] = (u32)both.bits;                                                                                 \
        if (sizeof(T) == 8)                                                                                            \
            row[1].lane[l] = (u32)((u64)both.bits >> 32);                                                              \
    }

#define JOIN(a, b) a##b
#define DEFINE_NUMBERED(number, name, R, A, B, C, expression)                                                          \
    static void JOIN(compute_, number)(Row * result, const Row *ra, const Row *rb, const Row *rc, const Row *rd) {     \
        Row out[2];                                                                                                    \
        for (int l = 0; l < WARP; l++) {                                                                               \
            A a = get_##A(ra, l);                                                                                      \
            __attribute__((unused)) B b = get_##B(rb, l);                                                              \
            __attribute__((unused)) C c = get_##C(rc, l);                                                              \
            __attribute__((unused)) u32 d = get_u32(rd, l);                                                            \
            put_##R(out, l, (R)(expression));                                                                          \
        }                                                                                                              \
        for (int half = 0; half < (sizeof(R) == 8 ? 2 : 1); half++)                                                    \
            for (int l = 0; l < WARP; l++)                                                                             \
                result[half].lane[l] = out[half].lane[l];                                                              \
    }                                                                                                                  \
    __attribute__((constructor)) static void JOIN(register_, number)(void) {                                           \
        static LaneOperation operation = {name, JOIN(compute_, number), sizeof(R) == 8, NULL};                         \
        add_operation(&operation);                                                                                     \
    }

// The expression gives an R from a, b and c, of the types A, B and C, and from the u32 d.
#define DEFINE(name, R, A, B, C, expression) DEFINE_NUMBERED(__COUNTER__, name, R, A, B, C, expression)
#define UNIFORM(name, T, expression) DEFINE(name "." #T, T, T, T, T, expression)
#define TEST(name, T, expression) DEFINE(name "." #T, u32, T, T, T, (expression) ? ~0u : 0)
#define BITS(T) (8 * (u32)sizeof(T))

// clang-format off
ACCESSORS(u8, u8) ACCESSORS(u16, u16) ACCESSORS(u32, u32) ACCESSORS(u64, u64)
ACCESSORS(s8, s8) ACCESSORS(s16, s16) ACCESSORS(s32, s32) ACCESSORS(s64, s64)
ACCESSORS(f16, u16) ACCESSORS(f32, u32) ACCESSORS(f64, u64)
    // clang-format on

    static inline u64 low_bits(u32 count) {
    return count >= 64 ? ~0ull : (1ull << count) - 1;
}

static inline u64 extract_field(u64 value, u32 position, u32 length, u32 bits, bool is_signed) {
    u32 inside = position >= bits ? 0 : length < bits - position ? length : bits - position;
    u64 field = inside ? value >> position & low_bits(inside) : 0;
    bool negative = is_signed && length && (value >> (inside ? position + inside - 1 : bits - 1) & 1);
    return negative ? field | ~low_bits(inside) : field;
}

static inline u64 insert_field(u64 field, u64 into, u32 position, u32 length) {
    if (position >= 64)
        return into;
    u64 mask = low_bits(length) << position;
    return (into & ~mask) | (field << position & mask);
}

static inline u32 permute_bytes(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        u32 byte = bytes >> 8 * (selectors & 7) & 255;
        result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
    }
    return result;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int i = 0; i < 8; i++)
        result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

static inline u64 reverse_bits(u64 value, u32 bits) {
    u64 result = 0;
    for (u32 i = 0; i < bits; i++)
        result = result << 1 | (value >> i & 1);
    return result;
}

static inline u32 to_bf16(f32 value) {
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// clang-format off
#define ORDERED(T) \
    TEST("setp.eq", T, a == b) TEST("setp.ne", T, a < b || a > b) \
    TEST("setp.lt", T, a < b) TEST("setp.le", T, a <= b) TEST("setp.gt", T, a > b) TEST("setp.ge", T, a >= b)

// U is unsigned and safe from promotion to int; Wide holds any product.
#define INTEGER(T, U, Wide) \
    ORDERED(T) \
    UNIFORM("add", T, (U)a + (U)b) UNIFORM("sub", T, (U)a - (U)b) \
    UNIFORM("mul.lo", T, (U)a * (U)b) UNIFORM("mad.lo", T, (U)a * (U)b + (U)c) \
    UNIFORM("mul.hi", T, (Wide)a * b >> BITS(T)) UNIFORM("mad.hi", T, (U)((Wide)a * b >> BITS(T)) + (U)c) \
    UNIFORM("min", T, a < b ? a : b) UNIFORM("max", T, a > b ? a : b)

#define UNSIGNED(T, U, Wide) \
    INTEGER(T, U, Wide) \
    UNIFORM("div", T, b ? a / b : (T)-1) UNIFORM("rem", T, b ? a % b : (T)-1) \
    UNIFORM("and", T, a & b) UNIFORM("or", T, a | b) UNIFORM("xor", T, a ^ b) UNIFORM("not", T, ~a) \
    UNIFORM("mov", T, a) UNIFORM("cnot", T, !a) UNIFORM("cas", T, a == b ? c : a) UNIFORM("exch", T, ((void)a, b)) \
    DEFINE("selp." #T, T, T, T, u32, c ? a : b) \
    DEFINE("shl." #T, T, T, u32, u32, b < BITS(T) ? (U)a << b : 0) \
    DEFINE("shr." #T, T, T, u32, u32, b < BITS(T) ? a >> b : 0)

#define SIGNED(T, U, Wide) \
    INTEGER(T, U, Wide) \
    UNIFORM("div", T, b == -1 ? (T)-(U)a : b ? a / b : -1) UNIFORM("rem", T, b == -1 ? 0 : b ? a % b : -1) \
    UNIFORM("neg", T, -(U)a) UNIFORM("abs", T, a < 0 ? -(U)a : (U)a) \
    DEFINE("shr." #T, T, T, u32, u32, a >> (b < BITS(T) ? b : BITS(T) - 1))

UNSIGNED(u16, u32, u32) UNSIGNED(u32, u32, u64) UNSIGNED(u64, u64, unsigned __int128)
SIGNED(s16, u32, s32) SIGNED(s32, u32, s64) SIGNED(s64, u64, __int128)

#define WIDENING(T, Wide, U) \
    DEFINE("mul.wide." #T, Wide, T, T, T, (Wide)a * b) DEFINE("mad.wide." #T, U, T, T, U, (U)((Wide)a * b) + c)

WIDENING(u16, u32, u32) WIDENING(s16, s32, u32) WIDENING(u32, u64, u64) WIDENING(s32, s64, u64)

// The names with an underscore are steps that the decoder builds other instructions from.
#define WORD(T, S) \
    DEFINE("clz." #T, u32, T, T, T, a ? __builtin_clzll(a) - (64 - BITS(T)) : BITS(T)) \
    DEFINE("bfind." #T, u32, T, T, T, a ? 63 - __builtin_clzll(a) : -1) \
    DEFINE("bfind.shiftamt." #T, u32, T, T, T, a ? __builtin_clzll(a) - (64 - BITS(T)) : ~0u) \
    DEFINE("popc." #T, u32, T, T, T, __builtin_popcountll(a)) UNIFORM("brev", T, reverse_bits(a, BITS(T))) \
    DEFINE("bfe." #T, T, T, u8, u8, extract_field(a, b, c, BITS(T), false)) \
    DEFINE("bfe." #S, T, T, u8, u8, extract_field(a, b, c, BITS(T), true)) \
    DEFINE("bfi." #T, T, T, T, u8, insert_field(a, b, c, d & 255)) \
    DEFINE("add_with." #T, T, T, T, u32, a + b + c) DEFINE("sub_with." #T, T, T, T, u32, a - b - c) \
    DEFINE("add_carry." #T, u32, T, T, u32, a + b < a || a + b + c < c) \
    DEFINE("sub_carry." #T, u32, T, T, u32, a < b || a - b < c)

WORD(u32, s32) WORD(u64, s64)
UNIFORM("prmt", u32, permute_bytes((u64)b << 32 | a, c))
UNIFORM("lop3", u32, look_up_bits(a, b, c, d))
UNIFORM("shf.l.wrap", u32, ((u64)b << 32 | a) << (c & 31) >> 32)
UNIFORM("shf.r.wrap", u32, ((u64)b << 32 | a) >> (c & 31))
UNIFORM("shf.l.clamp", u32, ((u64)b << 32 | a) << (c < 32 ? c : 32) >> 32)
UNIFORM("shf.r.clamp", u32, ((u64)b << 32 | a) >> (c < 32 ? c : 32))

// The parts of a word are picked by shifts, and given their sign by the narrow types.
#define DOT_PRODUCTS(A, A16, A8, B, B8) \
    DEFINE("dp2a.lo." #A "." #B, u32, u32, u32, u32, c + (A16)a * (B8)b + (A16)(a >> 16) * (B8)(b >> 8)) \
    DEFINE("dp2a.hi." #A "." #B, u32, u32, u32, u32, c + (A16)a * (B8)(b >> 16) + (A16)(a >> 16) * (B8)(b >> 24)) \
    DEFINE("dp4a." #A "." #B, u32, u32, u32, u32, c + (A8)a * (B8)b + (A8)(a >> 8) * (B8)(b >> 8) + \
           (A8)(a >> 16) * (B8)(b >> 16) + (A8)(a >> 24) * (B8)(b >> 24))

DOT_PRODUCTS(u32, u16, u8, u32, u8) DOT_PRODUCTS(u32, u16, u8, s32, s8)
DOT_PRODUCTS(s32, s16, s8, u32, u8) DOT_PRODUCTS(s32, s16, s8, s32, s8)

#define SUM(x, y) ((x) + (y))
#define LESSER(x, y) ((x) < (y) ? (x) : (y))
#define GREATER(x, y) ((x) > (y) ? (x) : (y))
#define PAIRWISE(name, T, combine) \
    DEFINE(name "." #T "x2", u32, u32, u32, u32, (u16)combine((T)a, (T)b) | (u32)combine((T)(a >> 16), (T)(b >> 16)) << 16)
#define PAIRS(T) PAIRWISE("add", T, SUM) PAIRWISE("min", T, LESSER) PAIRWISE("max", T, GREATER)

PAIRS(u16) PAIRS(s16)

#define FIELDS(T, is_signed) \
    UNIFORM("sad", T, (u32)c + (a < b ? (u32)b - a : (u32)a - b)) \
    UNIFORM("mul24.lo", T, extract_field(a, 0, 24, 32, is_signed) * extract_field(b, 0, 24, 32, is_signed)) \
    UNIFORM("mad24.lo", T, extract_field(a, 0, 24, 32, is_signed) * extract_field(b, 0, 24, 32, is_signed) + c) \
    UNIFORM("szext.wrap", T, extract_field(a, 0, b & 31, 32, is_signed)) \
    UNIFORM("szext.clamp", T, extract_field(a, 0, b, 32, is_signed))

FIELDS(u32, false) FIELDS(s32, true)
UNIFORM("bmsk.wrap", u32, insert_field(~0u, 0, a & 31, b & 31)) UNIFORM("bmsk.clamp", u32, insert_field(~0u, 0, a, b))
UNIFORM("min.relu", s32, GREATER(LESSER(a, b), 0)) UNIFORM("max.relu", s32, GREATER(GREATER(a, b), 0))

// `f` is libm's suffix. min and max prefer a number to a NaN, and order the zeros.
#define REAL(T, f) \
    ORDERED(T) \
    TEST("setp.equ", T, !(a < b || a > b)) TEST("setp.neu", T, a != b) \
    TEST("setp.ltu", T, !(a >= b)) TEST("setp.leu", T, !(a > b)) \
    TEST("setp.gtu", T, !(a <= b)) TEST("setp.geu", T, !(a < b)) \
    TEST("setp.num", T, !isunordered(a, b)) TEST("setp.nan", T, isunordered(a, b)) \
    TEST("testp.finite", T, isfinite(a)) TEST("testp.infinite", T, isinf(a)) \
    TEST("testp.number", T, !isnan(a)) TEST("testp.notanumber", T, isnan(a)) \
    UNIFORM("add", T, a + b) UNIFORM("sub", T, a - b) UNIFORM("mul", T, a * b) UNIFORM("div", T, a / b) \
    UNIFORM("fma", T, fma##f(a, b, c)) UNIFORM("mad", T, fma##f(a, b, c)) \
    UNIFORM("neg", T, -a) UNIFORM("abs", T, fabs##f(a)) UNIFORM("copysign", T, copysign##f(b, a)) \
    UNIFORM("min", T, isnan(b) | (a < b) | ((a == b) & (copysign##f(1, a) < 0)) ? a : b) \
    UNIFORM("max", T, isnan(b) | (a > b) | ((a == b) & (copysign##f(1, a) > 0)) ? a : b) \
    UNIFORM("rcp", T, 1 / a) UNIFORM("sqrt", T, sqrt##f(a)) UNIFORM("rsqrt", T, 1 / sqrt(a)) \
    UNIFORM("round_rni", T, rint##f(a)) UNIFORM("round_rzi", T, trunc##f(a)) \
    UNIFORM("round_rmi", T, floor##f(a)) UNIFORM("round_rpi", T, ceil##f(a)) \
    UNIFORM("clamp_unit", T, a > 1 ? 1 : a > 0 ? a : 0)

REAL(f32, f) REAL(f64, )
UNIFORM("min.NaN", f32, isunordered(a, b) ? NAN : a < b || (a == b && signbit(a)) ? a : b)
UNIFORM("max.NaN", f32, isunordered(a, b) ? NAN : a > b || (a == b && signbit(b)) ? a : b)
UNIFORM("ex2", f32, exp2f(a)) UNIFORM("lg2", f32, log2f(a))
UNIFORM("sin", f32, sinf(a)) UNIFORM("cos", f32, cosf(a)) UNIFORM("tanh", f32, tanhf(a))
UNIFORM("flush_subnormal", u32, a & 0x7f800000 ? a : a & 0x80000000)

#define CONVERT(R, A) DEFINE("cvt." #R "." #A, R, A, A, A, a)
#define FROM_INTEGERS(R) \
    CONVERT(R, u8) CONVERT(R, u16) CONVERT(R, u32) CONVERT(R, u64) \
    CONVERT(R, s8) CONVERT(R, s16) CONVERT(R, s32) CONVERT(R, s64)
#define TO_REAL(R) FROM_INTEGERS(R) CONVERT(R, f16) CONVERT(R, f32) CONVERT(R, f64)

// A NaN becomes 0 unless either type has 64 bits, when it becomes the top bit alone.
#define SATURATE(R, A, low, high) \
    DEFINE("cvt." #R "." #A, R, A, A, A, \
           isnan(a) ? (R)(sizeof(R) == 8 || sizeof(A) == 8 ? 1ull << (BITS(R) - 1) : 0) \
           : a <= (A)(low) ? (R)(low) : a >= (A)(high) ? (R)(high) : (R)a)
#define TO_INTEGER(R, low, high) FROM_INTEGERS(R) SATURATE(R, f32, low, high) SATURATE(R, f64, low, high)

TO_INTEGER(u8, 0, UINT8_MAX) TO_INTEGER(s8, INT8_MIN, INT8_MAX)
TO_INTEGER(u16, 0, UINT16_MAX) TO_INTEGER(s16, INT16_MIN, INT16_MAX)
TO_INTEGER(u32, 0, UINT32_MAX) TO_INTEGER(s32, INT32_MIN, INT32_MAX)
TO_INTEGER(u64, 0, UINT64_MAX) TO_INTEGER(s64, INT64_MIN, INT64_MAX)
TO_REAL(f32) TO_REAL(f64)
CONVERT(f16, f32) CONVERT(f16, f64)
DEFINE("cvt.bf16.f32", u16, f32, f32, f32, to_bf16(a))
DEFINE("cvt.rna.tf32.f32", u32, u32, u32, u32, a << 1 > 0xff000000 ? 0x7fffe000 : (a + 0x1000) & ~0x1fffu)
DEFINE("cvt.f32.bf16", u32, u32, u32, u32, a << 16)
    // clang-format on
