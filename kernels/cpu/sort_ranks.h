// Keys as ranks: integers whose ascending order is the one wanted, whatever the dtype and the direction. The two zeros
// have one rank, and so have all NaNs. A 64-bit key has a wide rank, and a coarse one that may tie with other keys'.
#pragma once

#include "kernels/cpu/sort.h"

#define OWN_FIELDS SORT_FIELDS
#include "kernels/cpu/lanes.h"

enum { LAST_RANK = INT32_MAX };

typedef VECTOR_OF(int64_t) WideIntegers;

INLINE bool is_wide(const Problem *p) { return p->key_bytes == 8; }

INLINE int64_t wide_rank(const Problem *p, int64_t bits) {
    int64_t size = bits & INT64_MAX, infinity = 0x7ff0000000000000;
    int64_t rank = !p->is_float ? bits : size > infinity ? INT64_MAX : bits < 0 ? -size : size;
    return p->descends ? ~rank : rank;
}

INLINE Integers float_ranks(Integers bits) {
    Integers size = bits & INT32_MAX, sign = bits >> 31;
    return choose(size > 0x7f800000, LAST_RANK, (size ^ sign) - sign);
}

INLINE Integers ascending_ranks(const Problem *p, const char *keys) {
    typedef VECTOR_OF(double) Doubles;
    typedef VECTOR_OF(int16_t) Shorts;
    typedef VECTOR_OF(int8_t) Bytes;
    if (is_wide(p) && p->is_float)
        return float_ranks((Integers) __builtin_convertvector(*(const Doubles *)keys, Vector));
    if (is_wide(p)) {
        WideIntegers raised = __builtin_elementwise_max(*(const WideIntegers *)keys, (WideIntegers)INT32_MIN);
        return __builtin_convertvector(__builtin_elementwise_min(raised, (WideIntegers)INT32_MAX), Integers);
    }
    if (p->key_bytes == 4)
        return p->is_float ? float_ranks(*(const Integers *)keys) : *(const Integers *)keys;
    if (p->key_bytes == 2)
        return __builtin_convertvector(*(const Shorts *)keys, Integers);
    return __builtin_convertvector(*(const Bytes *)keys, Integers) & (p->is_signed ? -1 : UINT8_MAX);
}

// Some keys within a tensor.
typedef struct {
    const char *first, *tensor_end;
} Keys;

INLINE Keys keys_from(const Problem *p, const KernelArg *args, int64_t offset) {
    const char *all = args[0].pointer;
    return (Keys){all + offset * p->key_bytes, all + p->rows * p->depth * p->key_bytes};
}

INLINE Integers ranks_at(const Problem *p, Keys keys, int64_t index) {
    Integers ranks = ascending_ranks(p, keys.first + index * p->key_bytes);
    return p->descends ? ~ranks : ranks;
}

// The same for a vector that may reach past `end`. The lanes there come last.
INLINE Integers ranks_before(const Problem *p, Keys keys, int64_t index, int64_t end) {
    int64_t copy[LANES] = {0}, count = least(end - index, LANES);
    keys.first += index * p->key_bytes;
    if (__builtin_expect(keys.tensor_end - keys.first < LANES * p->key_bytes, 0))
        keys.first = __builtin_memcpy(copy, keys.first, (uint64_t)(count * p->key_bytes));
    return choose(lane_numbers() < (int32_t)count, ranks_at(p, keys, 0), LAST_RANK);
}

// In each lane, the least rank among the vectors that start at `index` and every `step` keys from there to `end`.
INLINE Integers least_ranks(const Problem *p, Keys keys, int64_t index, int64_t step, int64_t end) {
    Integers found = LAST_RANK;
    ROLLED for (; index + LANES <= end; index += step) found =
        __builtin_elementwise_min(found, ranks_at(p, keys, index));
    return index < end ? __builtin_elementwise_min(found, ranks_before(p, keys, index, end)) : found;
}
