// How the interpreter calls a host kernel, generated or not.
#pragma once

#include <stdint.h>

// The arguments are the operands, the result, the values of the kernel's symbols, and the bits of some f32 constants.
typedef union {
    void *pointer;
    int64_t integer;
} KernelArg;

// A kernel cuts its own work into `parts` and does the one numbered `part`; it never starts a thread.
// It returns 0, or on bad data 1 + the number of the check that failed, with two values for the message in `shown`.
// `scratch` is the thread's own, and holds nothing from one call to the next.
typedef int32_t Kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch);
