// The kernels that a plugin brings as source: a C function for the host, a CUDA kernel for a GPU, or both.
//
// Each is an op of its own. The IR holds only its name, so no model can bring code into the compiler.
#pragma once

#include "codegen/codegen.h"

typedef struct {
    OpKind op;
    KernelKind kind;
    const char *function, *c_source, *cuda_source, *plugin;
} OwnKernel;

// Null for any other op.
const OwnKernel *own_kernel_of(const Op *op);
// Statements of C or CUDA that call its function, where the launch's tensors are p0, p1, ... and its integers n0, n1,
// ... The first of those is the number of tasks, and the last are the bits of reals. `range` is null, or two arguments.
const char *own_call(Arena *arena, const Op *op, const char *function, const char *range);
