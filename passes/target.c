#include "passes/target.h"

// Levels rather than models, so that one model.bin serves every machine of a kind and has the same bytes on each.
static const CpuTarget targets[] = {
    {"x86-64", "x86-64", ARCH_X86_64, "x86-64", "generic", 4, 14}, // without FMA, products need registers too
    // For tests: the tiles of AVX-512, with each vector split in two.
    {"x86-64-v4-split", "x86-64-v3", ARCH_X86_64, "x86-64-v3", "znver3", 16, 32},
    {"x86-64-v3", "x86-64-v3", ARCH_X86_64, "x86-64-v3", "znver3", 8, 16},
    {"x86-64-v4", "x86-64-v4", ARCH_X86_64, "x86-64-v4", "znver4", 16, 32},
    {"aarch64", "aarch64", ARCH_AARCH64, "generic", "neoverse-n1", 4, 32},
};

const CpuTarget *cpu_target_named(const char *name) {
    for (int i = 0; i < COUNT(targets); i++)
        if (text_equal(name, targets[i].name))
            return &targets[i];
    return text_equal(name, "native") ? cpu_target_of_host() : NULL;
}

const CpuTarget *cpu_target_baseline(const CpuTarget *cpu) {
    return cpu_target_named(cpu->architecture == ARCH_X86_64 ? "x86-64" : "aarch64");
}

const CpuTarget *cpu_target_of_host(void) {
#ifdef __x86_64__
    return cpu_target_named(__builtin_cpu_supports("x86-64-v4")   ? "x86-64-v4"
                            : __builtin_cpu_supports("x86-64-v3") ? "x86-64-v3"
                                                                  : "x86-64");
#else
    return cpu_target_named("aarch64");
#endif
}
