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
#if LANES < 8 // the flags must fill a byte
    typedef bool Flags __attribute__((ext_vector_type(8)));
    Flags flags = __builtin_convertvector(__builtin_shufflevector(mask, (Integers)0, 0, 1, 2, 3, 4, 5, 6, 7), Flags);
#else
    typedef bool Flags __attribute__((ext_vector_type(LANES)));
    Flags flags = __builtin_convertvector(mask, Flags);
#endif
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &flags, sizeof flags);
    return bits;
}
