// The most that a program may ask for. docs/reliability.md states these.
#pragma once

#include "ir/ir.h"

#define MAX_PROGRAM_BYTES ((int64_t)1 << 30)
#define MAX_WEIGHTS_BYTES ((int64_t)1 << 40)
#define MAX_TENSOR_BYTES ((int64_t)1 << 48)
// Folding may add this much to the constants, and FOLDING_GROWTH times their size.
#define FOLDING_BYTES ((int64_t)256 << 20)
enum { MAX_OPS = 1000000, MAX_NESTING = 100, MAX_FILE_RANK = MAX_RANK - 1, FOLDING_GROWTH = 4 };

// For the readers: fails once a file has given too many ops.
static inline bool count_op(Module *module, Location location, int *count) {
    return ++*count <= MAX_OPS || error_at(module, location, "the program exceeds the limit of %d ops", MAX_OPS);
}
