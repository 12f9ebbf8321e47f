#include "passes/target.h"

#include "runtime/cpu.h"

// Levels rather than models, so that one model.bin serves every machine of a kind and has the same bytes on each.
#define V3 "x86-64-v3", ARCH_X86_64, "x86-64-v3", "znver3"
#define V4 "x86-64-v4", ARCH_X86_64, "x86-64-v4", "znver4"
#define ARM "aarch64", ARCH_AARCH64, "generic", "neoverse-n1"
static const CpuTarget targets[] = {
    {"x86-64", "x86-64", ARCH_X86_64, "x86-64", "generic", 4, 14, 0}, // without FMA, products need registers too
    // For tests: the tiles of AVX-512, with each vector split in two, and the features spelt out.
    {"x86-64-v4-split", V3, 16, 32, 0},
    {"x86-64-v4-split+vnni+bf16", V3, 16, 32, CPU_DOTS | CPU_BF16},
    {"x86-64-v3", V3, 8, 16, 0},
    {"x86-64-v3+vnni", V3, 8, 16, CPU_DOTS},
    {"x86-64-v4", V4, 16, 32, 0},
    {"x86-64-v4+vnni", V4, 16, 32, CPU_DOTS},
    {"x86-64-v4+vnni+bf16", V4, 16, 32, CPU_DOTS | CPU_BF16},
    {"aarch64", ARM, 4, 32, 0},
    {"aarch64+dot", ARM, 4, 32, CPU_DOTS},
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
    const CpuTarget *best = &targets[COUNT(targets) - 1];
    while (best > targets && !irc_machine_runs(best->name))
        best--;
    return best;
}

const char *cpu_needed(Arena *arena, const CpuTarget *cpu, unsigned features) {
    features = is_split_target(cpu) ? 0 : features;
    const char *dots = cpu->architecture == ARCH_X86_64 ? "+vnni" : "+dot";
    return arena_printf(arena, "%s%s%s", cpu->level, features & CPU_DOTS ? dots : "",
                        features & CPU_BF16 ? "+bf16" : "");
}

const char *llvm_features(const CpuTarget *cpu, unsigned features) {
    if (cpu->architecture == ARCH_AARCH64)
        return features ? "+neon,+dotprod" : "+neon";
    if (!features || is_split_target(cpu))
        return "";
    return features == CPU_BF16 ? "+avx512bf16" : cpu->lanes == 16 ? "+avx512vnni" : "+avxvnni";
}
