#include "runtime/cpu.h"

#include <string.h>
#include <sys/auxv.h>

bool irc_machine_runs(const char *cpu) {
    const struct {
        const char *name;
        bool runs;
    } known[] = {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
        {"x86-64", true},
        {"x86-64-v3", HAS("x86-64-v3")},
        {"x86-64-v3+vnni", HAS("x86-64-v3") && HAS("avxvnni")},
        {"x86-64-v4", HAS("x86-64-v4")},
        {"x86-64-v4+vnni", HAS("x86-64-v4") && HAS("avx512vnni")},
        {"x86-64-v4+bf16", HAS("x86-64-v4") && HAS("avx512bf16")},
        {"x86-64-v4+vnni+bf16", HAS("x86-64-v4") && HAS("avx512vnni") && HAS("avx512bf16")},
#else
        {"aarch64", true},
        {"aarch64+dot", getauxval(AT_HWCAP) & HWCAP_ASIMDDP},
#endif
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(cpu, known[i].name) == 0)
            return known[i].runs;
    return false;
}
