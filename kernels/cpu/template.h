// A template is compiled to LLVM bitcode when irc is built. For each op, irc defines the functions declared here,
// inlines them and optimises the whole for the target, so loops over fields of the Problem get constant bounds.
#pragma once

#include "kernels/abi.h"
#include "kernels/problem.h"

#include <stdbool.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

typedef float Vector __attribute__((ext_vector_type(LANES), aligned(4)));

typedef struct {
#define X(field) int64_t field;
    PROBLEM_FIELDS(X)
#ifdef OWN_FIELDS // which a template may define before it includes this
    OWN_FIELDS(X)
#endif
#undef X
} Problem;

void describe(const KernelArg *args, Problem *problem);
// Where a named operand starts, or one matrix of it. It may be a part of the tensor that `args` points to.
const float *operand_at(const KernelArg *args, int64_t operand, int64_t batch);
// Stores the op's `weight_body` for each column of a panel, at step `k` of the depth.
void decode(const KernelArg *args, int64_t panel, int64_t k, void *to);
// Applies the epilogue to `count` sums and stores them in `row` of the result, from `column` on.
void finish(const KernelArg *args, int64_t row, int64_t column, int64_t count, const float *sums);
// Asks the cache for what `finish` will touch there, unless it should have that already.
void foresee(const KernelArg *args, int64_t row, int64_t column);

Kernel kernel;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
// For natural numbers, whose division is cheaper.
INLINE int64_t over(int64_t a, int64_t b) { return (int64_t)((uint64_t)a / (uint64_t)b); }
INLINE int64_t modulo(int64_t a, int64_t b) { return (int64_t)((uint64_t)a % (uint64_t)b); }
INLINE int64_t ceil_over(int64_t a, int64_t b) { return over(a + b - 1, b); }
INLINE bool in_range(int64_t index, int64_t extent) { return (uint64_t)index < (uint64_t)extent; }

// Lane `i` of the result is the sum of the lanes of v[i]. The array is overwritten.
INLINE Vector sums_of_lanes(Vector v[LANES]) {
    UNROLLED for (int count = LANES / 2; count; count /= 2)
        UNROLLED for (int i = 0; i < LANES / 2; i++) if (i < count) {
        Vector even, odd;
        even.lo = v[2 * i].even, even.hi = v[2 * i + 1].even;
        odd.lo = v[2 * i].odd, odd.hi = v[2 * i + 1].odd;
        v[i] = even + odd;
    }
    return v[0];
}

// The last `count` of the floats before `end`, with zeros in the lanes before them.
INLINE Vector last_lanes(const float *end, int64_t count) {
    typedef int32_t Lanes __attribute__((ext_vector_type(LANES)));
    Lanes numbers;
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return (Vector)((Lanes) * (const Vector *)(end - LANES) & (numbers >= (int32_t)(LANES - count)));
}

// Declares `task` for each of this part's share of `count` tasks.
#define FOR_TASKS(task, count)                                                                                         \
    for (int64_t task = over((count) * part, parts), last_ = over((count) * (part + 1), parts); task < last_; task++)
// The same, `taken` tasks at a time: at most `longest`, and never across a multiple of `period`.
#define FOR_RUNS(task, taken, count, period, longest)                                                                  \
    for (int64_t task = over((count) * part, parts), last_ = over((count) * (part + 1), parts), taken;                 \
         task < last_ && (taken = least(least(last_ - task, (period) - modulo(task, period)), longest));               \
         task += taken)
