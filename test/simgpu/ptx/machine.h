// The state of a running launch: run.c schedules its lanes and access.c reaches its memory.
#pragma once

#include "test/simgpu/ptx/ptx.h"
#include "test/simgpu/support.h"

#include <setjmp.h>

#define ALL_LANES UINT32_MAX
#define FOR_LANES(l, mask)                                                                                             \
    for (uint32_t rest_ = (mask), l; rest_ && (l = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

typedef struct {
    Row *rows;
    uint8_t *local;
    uint32_t first_thread;
    uint32_t live, at_barrier, at_shuffle; // sets of lanes
    uint32_t next[WARP];                   // where each lane resumes
} Warp;

// The last accesses of a grain of shared memory.
typedef struct {
    uint64_t write_phase, read_phase;
    uint16_t writer, reader;
    bool is_atomic;
} SharedGrain;

typedef struct {
    Launch *launch;
    uint64_t block;
    uint64_t phase, first_phase; // a phase ends at each barrier and with each block
    SharedGrain *grains;
    uint32_t grain_bytes; // those of the smallest access so far
    uint32_t local_stride;
    jmp_buf failure;
} Machine;

_Noreturn void machine_fault(Machine *machine, const Instruction *instruction, uint32_t thread, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
// Where the kernel sees the start of a window. It is aligned just as the device address is.
static inline uint64_t window_address(const Launch *launch, uint64_t window) {
    return window_base(window) + launch->windows[window].begin % 256;
}
void machine_access(Machine *machine, Warp *warp, const Instruction *instruction, uint32_t mask);
// For the whole warp.
void machine_matrix(Machine *machine, Warp *warp, const Instruction *instruction);
