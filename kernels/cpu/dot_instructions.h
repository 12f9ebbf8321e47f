// The instructions that sum several products in each lane. Those that a CPU lacks are never reached on it. Where a
// vector `is_split` in two, for tests, the newer ones are spelt out in older.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#pragma clang attribute push(__attribute__((target("avx512bw,avx512vnni,avx512bf16,avxvnni"))), apply_to = function)
#else
#include <arm_neon.h>
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#endif

#include "kernels/cpu/lanes.h"

typedef int16_t Words __attribute__((ext_vector_type(2 * LANES)));

#if LANES == 16
#define X86(name, a, b)                                                                                                \
    (p->is_split                                                                                                       \
         ? joined(_mm256_##name((__m256i)(a).lo, (__m256i)(b).lo), _mm256_##name((__m256i)(a).hi, (__m256i)(b).hi))    \
         : (Integers)_mm512_##name((__m512i)(a), (__m512i)(b)))
INLINE Integers joined(__m256i low, __m256i high) {
    Integers both;
    both.lo = (__typeof__(both.lo))low, both.hi = (__typeof__(both.hi))high;
    return both;
}
#elif LANES == 8
#define X86(name, a, b) (Integers) _mm256_##name((__m256i)(a), (__m256i)(b))
#else
#define X86(name, a, b) (Integers) _mm_##name((__m128i)(a), (__m128i)(b))
#endif

// Two products of i16 in each lane. With VNNI, LLVM makes one instruction of this and the sum that follows.
INLINE Integers dot_words(const Problem *p, Integers a, Integers b) {
#ifdef __x86_64__
    return X86(madd_epi16, a, b);
#else
    return (Integers)vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                                vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#endif
}

// Four products of bytes. On x86, those of `a` have no sign.
INLINE Integers add_dot_bytes(const Problem *p, Integers sums, Integers a, Integers b) {
#ifdef __aarch64__
    return (Integers)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
#elif LANES == 16
    if (p->is_split)
        return sums + dot_words(p, a & 0xff00ff, (Integers)((Words)b << 8 >> 8)) +
               dot_words(p, a >> 8 & 0xff00ff, (Integers)((Words)b >> 8));
    return (Integers)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
#elif LANES == 8
    return (Integers)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
#else
    return sums;
#endif
}

// The same in two steps, for x86 without VNNI. The first gives two sums of 16 bits, which saturate.
INLINE Integers dot_pairs(const Problem *p, Integers a, Integers b) {
#ifdef __x86_64__
    return X86(maddubs_epi16, a, b);
#else
    return 0;
#endif
}

INLINE Integers add_pairs(const Problem *p, Integers pairs) { return dot_words(p, pairs, 0x10001); }

INLINE Vector add_dot_bf16(const Problem *p, Vector sums, Integers a, Integers b) {
#if LANES == 16
    if (!p->is_split)
        return (Vector)_mm512_dpbf16_ps((__m512)sums, (__m512bh)a, (__m512bh)b);
#endif
    return sums + (Vector)(a & ~0xffff) * (Vector)(b & ~0xffff) + (Vector)(a << 16) * (Vector)(b << 16);
}
