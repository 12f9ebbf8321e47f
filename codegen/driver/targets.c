#include "codegen/driver/targets.h"

#include "ir/report.h"

#include <stdlib.h>

static void add_gpu(Arena *arena, Targets *targets, int architecture) {
    FOR_EACH (present, targets->gpus)
        if (*present == architecture)
            return;
    PUSH(arena, targets->gpus, architecture);
}

static bool parse_target(Arena *arena, const char *text, Targets *targets) {
    const char *number = text_starts_with(text, "cuda:sm_") ? text + strlen("cuda:sm_") : "";
    size_t digits = strspn(number, "0123456789");
    if (text_equal(text, "cpu"))
        targets->cpu = true;
    else if (text_equal(text, "cuda"))
        targets->local_gpus = true;
    else if ((digits == 2 || digits == 3) && !number[digits])
        add_gpu(arena, targets, (int)strtol(number, NULL, 10));
    else
        return complain("irc", "--target takes cpu, cuda or cuda:sm_NN, joined by commas, not '%s'", text);
    return true;
}

static bool parse_level(Arena *arena, const char *text, Targets *targets) {
    const CpuTarget *level = cpu_target_named(text);
    if (!level)
        return complain("irc",
                        "--cpu takes native, x86-64, x86-64-v3[+vnni], x86-64-v4[+vnni[+bf16]] or aarch64[+dot], "
                        "joined by commas, not '%s'",
                        text);
    for (int i = 0; level && i < COUNT(targets->levels) && targets->levels[i] != level; i++) {
        const CpuTarget *other = targets->levels[i];
        if (!other || other < level) {
            targets->levels[i] = level;
            level = other;
        }
    }
    return true;
}

static bool parse_list(Arena *arena, const char *list, bool (*parse)(Arena *, const char *, Targets *),
                       Targets *targets) {
    for (;; list++) {
        size_t length = strcspn(list, ",");
        if (!parse(arena, arena_copy_text(arena, list, length), targets))
            return false;
        if (!*(list += length))
            return true;
    }
}

bool parse_targets(Arena *arena, const char *list, Targets *targets) {
    targets->is_given = true;
    return parse_list(arena, list, parse_target, targets);
}

bool parse_cpu_levels(Arena *arena, const char *list, Targets *targets) {
    targets->are_levels_given = true;
    memset((void *)targets->levels, 0, sizeof targets->levels);
    return parse_list(arena, list, parse_level, targets);
}

void find_local_gpus(Targets *targets) {
    targets->local.is_known = true;
    targets->local.count = MAX_GPUS;
    targets->local.status =
        irc_gpu_architectures(targets->local.architectures, &targets->local.count, &targets->local.error);
}

bool resolve_targets(Arena *arena, Targets *targets) {
    targets->cpu |= !targets->is_given;
    if (!wants_local_gpus(targets))
        return true;
    if (!targets->local.is_known)
        find_local_gpus(targets);
    GpuStatus status = targets->local.status;
    const char *obstacle = status == GPU_READY ? why_no_gpu_code() : targets->local.error.message;
    for (int i = 0; !obstacle && i < targets->local.count; i++)
        add_gpu(arena, targets, targets->local.architectures[i]);
    if (obstacle && targets->is_given)
        return complain("irc", "--target cuda: %s%s", obstacle,
                        status == GPU_READY ? "" : "; to compile for another machine, name its GPU, as in cuda:sm_90");
    if (obstacle && status != GPU_ABSENT)
        warn_that("irc", "compiling for the CPU alone: %s", obstacle);
    return true;
}

void add_fallback_level(Targets *targets, Precision precision) {
    const CpuTarget *avx2 = cpu_target_named("x86-64-v3"), *own = targets->levels[0];
    targets->has_fallback = !targets->are_levels_given && own->architecture == ARCH_X86_64 && own > avx2 &&
                            precision != PRECISION_INT8 && precision != PRECISION_BF16;
    if (targets->has_fallback)
        targets->levels[1] = avx2;
}

bool check_precision(const Targets *targets, Precision precision) {
    enum { FIRST_WITH_BF16 = 80 };
    if ((precision == PRECISION_TF32 || precision == PRECISION_F16) && !targets->gpus.count)
        return complain("irc",
                        "this --precision is for GPUs, and no --target names one, as cuda:sm_90 does; the CPU has "
                        "bf16 and int8, and --weights f16");
    if (precision == PRECISION_INT8 && !targets->cpu)
        return complain("irc", "--precision int8 is for the CPU; a GPU has f16 and bf16, and --weights int8");
    if (precision == PRECISION_INT8 && targets->gpus.count)
        warn_that("irc", "--precision int8 is for the CPU, so the code for the GPU stays in f32");
    if (precision == PRECISION_BF16 && !targets->gpus.count && !(targets->levels[0]->features & CPU_BF16))
        warn_that("irc", "%s has no products of bf16, so the model stays in f32; --weights bf16 would halve it",
                  targets->levels[0]->name);
    FOR_EACH (architecture, targets->gpus)
        if (precision == PRECISION_BF16 && *architecture < FIRST_WITH_BF16)
            return complain("irc",
                            "--precision bf16 needs sm_%d or later, and the targets include sm_%d; use f16 there",
                            FIRST_WITH_BF16, *architecture);
    return true;
}

void print_targets(const Targets *targets) {
    printf("--target %s", targets->cpu ? "cpu" : "");
    for (int i = 0; i < targets->gpus.count; i++)
        printf("%scuda:sm_%d", i || targets->cpu ? "," : "", targets->gpus.items[i]);
    for (int i = 0; i < COUNT(targets->levels) && targets->levels[i]; i++)
        printf("%s%s", i ? "," : " --cpu ", targets->levels[i]->name);
    putchar('\n');
}
