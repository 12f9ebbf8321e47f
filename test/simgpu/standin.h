// What the stand-in driver, libcuda.so.1, offers to the stand-in libraries.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    CUdeviceptr address;
    size_t bytes;
    enum { SIM_READ, SIM_WRITE, SIM_SCRATCH } use; // scratch conflicts like a write, and is left undefined
} SimRange;

// `data[i]` is where the host can reach range `i`.
typedef void SimWork(const void *context, void *const *data);

// Queues native work like a kernel: it is ordered, captured and checked as one that touches all of each range.
// The name, the ranges and the context are copied.
CUresult simgpu_enqueue(CUstream stream, const char *name, const SimRange *ranges, int range_count, SimWork *work,
                        const void *context, size_t context_bytes);
// Counts a call of `function`. True if SIMGPU_FAIL asks for this one to fail.
bool simgpu_should_fail(const char *function);
// For a test within the process: as SIMGPU_FAIL=*:nth, counting from now and printing nothing. Then the function that
// was failed, or null; and how many allocations, streams, events, graphs and modules are alive.
void simgpu_fail_call(int nth);
const char *simgpu_failed_call(void);
size_t simgpu_live_objects(void);
bool simgpu_has_current_context(void);
// As 90 for sm_90.
int simgpu_architecture(void);
// For a call that allocates or synchronises: false, after spoiling the capture, if one forbids it now.
bool simgpu_allow_unsafe_call(const char *function);
// For a call that waits for the whole context. That spoils every capture in it, whichever thread began it, and is then
// refused.
bool simgpu_synchronize_context(const char *function);
// Counts a plan that cuDNN has built.
void simgpu_count_plan(bool was_compiled, bool uses_tensor_cores, bool transforms, size_t workspace_bytes);
// What follows `key` in the first line of SIMGPU_REPLAY that starts with it, or null.
const char *simgpu_recorded(const char *key);
// Reports a broken rule, which makes the process fail.
void simgpu_report(const char *format, ...) __attribute__((format(printf, 1, 2)));
