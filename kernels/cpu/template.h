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
// Applies the epilogue to `count` sums and stores them in `row` of the result, from `column` on.
void finish(const KernelArg *args, int64_t row, int64_t column, int64_t count, const float *sums);
// Asks the cache for what `finish` will touch there, unless it should have that already.
void foresee(const KernelArg *args, int64_t row, int64_t column);
// For sorting: whether element `a` of the keys comes strictly before element `b`.
int32_t precedes(const KernelArg *args, int64_t a, int64_t b);

Kernel kernel;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
// For natural numbers, whose division is cheaper.
INLINE int64_t over(int64_t a, int64_t b) { return (int64_t)((uint64_t)a / (uint64_t)b); }
INLINE int64_t modulo(int64_t a, int64_t b) { return (int64_t)((uint64_t)a % (uint64_t)b); }
INLINE int64_t ceil_over(int64_t a, int64_t b) { return over(a + b - 1, b); }
INLINE bool in_range(int64_t index, int64_t extent) { return (uint64_t)index < (uint64_t)extent; }

// Declares `task` for each of this part's share of `count` tasks.
#define FOR_TASKS(task, count)                                                                                         \
    for (int64_t task = over((count) * part, parts), last_ = over((count) * (part + 1), parts); task < last_; task++)
