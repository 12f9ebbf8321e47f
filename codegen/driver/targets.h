// irc's --target and --cpu.
#pragma once

#include "codegen/codegen.h"
#include "runtime/gpu.h"

typedef struct {
    bool is_given, cpu, local_gpus, are_levels_given;
    bool has_fallback;                     // the second level was not asked for
    const CpuTarget *levels[PROGRAM_CUDA]; // the best first; the rest are null
    Architectures gpus;
    struct {
        bool is_known;
        GpuStatus status;
        int count, architectures[MAX_GPUS];
        irc_error error;
    } local;
} Targets;

static inline bool wants_local_gpus(const Targets *targets) { return !targets->is_given || targets->local_gpus; }
void find_local_gpus(Targets *targets);

// These report their own errors.
bool parse_targets(Arena *arena, const char *list, Targets *targets);
bool parse_cpu_levels(Arena *arena, const char *list, Targets *targets);
// Applies the default, and adds this machine's GPUs where they are asked for.
bool resolve_targets(Arena *arena, Targets *targets);
// Unless --cpu is given, a file for a CPU beyond AVX2 also gets code for that. Not in int8, whose weights would lose a
// bit for it, nor in bf16, for which they would be stored in f32 too.
void add_fallback_level(Targets *targets, Precision precision);
// Whether the targets have that precision.
bool check_precision(const Targets *targets, Precision precision);
// To standard output, as options that give the same result on any machine.
void print_targets(const Targets *targets);
