// From plans to the bytes of model.bin.
#pragma once

#include "passes/plan/plan.h"
#include "runtime/format.h"

#include <math.h>

// How to launch one compiled kernel.
typedef struct {
    VEC(const char *) failures; // a message for each check on data that it makes
    uint32_t entry;             // on the host: its offset in the image
    VEC(const Expr *) scalars;  // f32 constants that it takes after its symbols, so that more kernels are the same
    WorkSharing sharing;
    unsigned features;        // of the CPU, that it uses
    const Dim *scratch_bytes; // for each thread; may be null
    const char *name, *label; // on the GPU; the label starts the name, where the op's own does not
    const Dim *blocks;
    int phases;
    const Dim *more_phases; // that the run's sizes add; may be null
    Dims integers; // of a library call, in the order that format.h gives; of a group, or of a plugin's own kernel
} KernelInfo;

// A compiler can do something with 0 and the powers of two, and little with any other f32.
static inline bool suits_argument(const Expr *constant) {
    return constant->dtype == DT_F32 && isnormal(constant->constant.real) &&
           fabs(frexp(constant->constant.real, &(int){0})) != 0.5;
}

// Where a tensor stands among a kernel's tensors: the operands in order, and then the result.
static inline int tensor_argument(const Op *op, const Value *tensor) {
    int index = 0;
    while (index < op->operands.count && operand(op, index) != tensor)
        index++;
    return index;
}

// Where an atom stands among the integers that a kernel takes, or -1 if the kernel has to compute it.
static inline int symbol_argument(const Instr *launch, const Atom *atom) {
    int index = atom_is_leaf(atom) ? launch->symbols.count - 1 : -1;
    while (index >= 0 && launch->symbols.items[index] != atom)
        index--;
    return index;
}

// The number, from 1, by which the kernel reports that the check with this message failed.
static inline int failure_number(Arena *arena, KernelInfo *kernel, const char *message) {
    for (int i = 0; i < kernel->failures.count; i++)
        if (kernel->failures.items[i] == message)
            return i + 1;
    PUSH(arena, kernel->failures, message);
    return kernel->failures.count;
}

typedef struct {
    int architecture; // as in sm_90
    bool is_ptx;
    const char *bytes;
    size_t size;
} GpuImage;

// The generated code as text, which --emit asks for in place of a binary.
typedef enum { LISTING_NONE, LISTING_LLVM, LISTING_ASM, LISTING_CUDA, LISTING_PTX } Listing;

// It lives as long as the plan's module.
typedef struct {
    Listing listing; // the caller's to set
    Strings listed;
    KernelInfo *kernels; // one for each instruction of the plan; those of launches are filled in
    const CpuTarget *cpu;
    const char *cpu_needed;
    const uint8_t *image;
    size_t image_size;
    VEC(GpuImage) gpu_images;
} Code;

// May be null. The last call has `done` equal to `total`.
typedef void Progress(const char *what, int done, int total);
typedef VEC(int) Architectures;

// Every plan has host code, which comes first.
MUST_CHECK bool compile_host_code(const Plan *plan, const CpuTarget *cpu, int threads, Progress *progress, Code *code);
MUST_CHECK bool compile_gpu_code(const Plan *plan, Architectures architectures, Progress *progress, Code *code);
// Null where this irc can compile for a GPU.
const char *why_no_gpu_code(void);

// One model, compiled for one kind of device.
typedef struct {
    Plan plan;
    Code code;
} Compiled;

// A program that is not wanted has no module. Errors in writing are left on the stream. Unless it `prepacks`, the
// file holds the weights in one layout, from which the loader makes the others.
void write_model(const Compiled programs[PROGRAM_COUNT], bool prepacks, FILE *out);
