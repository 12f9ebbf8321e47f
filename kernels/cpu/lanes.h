// Vectors of integers, for the templates that search rather than multiply.
#pragma once

#include "kernels/cpu/template.h"

#define VECTOR_OF(type) type __attribute__((ext_vector_type(LANES), aligned(sizeof(type))))

// A comparison gives one too, with -1 in each lane where it holds.
typedef VECTOR_OF(int32_t) Integers;

INLINE Integers lane_numbers(void) {
    Integers numbers = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE Integers choose(Integers mask, Integers then, Integers otherwise) { return (mask & then) | (~mask & otherwise); }

// A bit for each lane in which a comparison holds.
INLINE uint64_t lanes_set(Integers mask) {
    enum { BITS = LANES < 8 ? 8 : LANES };
    typedef int32_t Padded __attribute__((ext_vector_type(BITS)));
    Padded whole_bytes = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) whole_bytes[lane] = mask[lane];
    typedef bool Flags __attribute__((ext_vector_type(BITS)));
    Flags flags = __builtin_convertvector(whole_bytes, Flags);
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &flags, BITS / 8);
    return bits;
}
