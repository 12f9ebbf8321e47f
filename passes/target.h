// The kinds of CPU that code can be generated for.
#pragma once

#include "ir/support.h"

typedef enum { ARCH_X86_64, ARCH_AARCH64 } Architecture;

// What a core of any of them can be counted on to have to itself.
enum { PRIVATE_CACHE_BYTES = 512 << 10, CACHE_LINE_BYTES = 64 };

// Instructions beyond a level, which only the kernels of narrow numbers use: dot products of bytes, and of bf16.
enum { CPU_DOTS = 1, CPU_BF16 = 2 };

typedef struct {
    const char *name, *level; // the latter is what a machine must have
    Architecture architecture;
    const char *llvm_cpu, *llvm_tuning;
    int lanes;     // f32 elements in a vector register
    int registers; // vector registers that a kernel can fill with its own values
    unsigned features;
} CpuTarget;

static inline bool is_split_target(const CpuTarget *cpu) {
    return cpu->lanes == 16 && !text_equal(cpu->level, "x86-64-v4");
}

// Of two targets, the one at the higher address is to be preferred. "native" names this machine's.
const CpuTarget *cpu_target_named(const char *name);
// The level that every CPU of the same architecture can run.
const CpuTarget *cpu_target_baseline(const CpuTarget *cpu);
// The best that this machine can run.
const CpuTarget *cpu_target_of_host(void);
// What a machine must have to run code that uses these of the target's features, as "x86-64-v4+vnni".
const char *cpu_needed(Arena *arena, const CpuTarget *cpu, unsigned features);
// For a kernel that uses one of them, or none.
const char *llvm_features(const CpuTarget *cpu, unsigned features);
// The first x86-64 has neither a fused multiply-add nor an instruction that rounds.
static inline bool is_first_x86(const CpuTarget *cpu) {
    return cpu->architecture == ARCH_X86_64 && cpu == cpu_target_baseline(cpu);
}
