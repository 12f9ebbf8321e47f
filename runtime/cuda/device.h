// What the parts of the CUDA device share.
#pragma once

#include "runtime/context.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"

// A segment at one set of sizes and addresses.
typedef struct {
    const FileInstruction *segment; // null for a free entry
    int64_t *key;                   // every value that its instructions take from registers and slots
    LibraryPlan **plans;            // for each of its instructions that is a call
    CUgraphExec graph;              // once it has been seen twice
    int captures;                   // those tried
    uint64_t last_use;
} Instance;

// The host runs at most so many segments ahead of the GPU. The instance that a new one replaces is therefore done.
enum { MAX_INSTANCES = 128, MAX_PENDING_SEGMENTS = MAX_INSTANCES / 4 };

// Written by the first kernel that meets bad data: the launch in the high half, and the number of its check.
typedef struct {
    uint64_t word;
    int64_t shown[2];
} KernelError;

// A call's weights in the layout of its library.
typedef struct {
    char *data;
    bool is_final; // they are constant, and have been packed
} PackedWeights;

struct Gpu {
    Driver driver;
    const Program *program;
    Residence *residence;
    int number;
    bool uses_graphs;
    CUdevice device;
    CUcontext context;
    int depth;                        // of irc_gpu_enter
    CUstreamCaptureMode callers_mode; // while entered
    CUmodule module;
    CUfunction *functions, finish[CALL_PRECISION_COUNT]; // one for each launch; and see kernels/cuda/prelude.cuh
    char *constants, *kernel_error;
    KernelError *seen_error; // pinned

    int stream_count, event_count;
    CUstream streams[FORMAT_MAX_STREAMS];
    CUevent *events, borders[FORMAT_MAX_STREAMS]; // the plan's, and those that fork and join the streams
    Memory workspaces[FORMAT_MAX_STREAMS];
    size_t workspace_limit; // of a plan; there is none until memory runs short
    PackedWeights *packed;  // one for each launch
    Libraries *libraries;

    Instance instances[MAX_INSTANCES];
    uint64_t clock;
    int pending_segments; // queued since the host last waited
    int64_t *values;      // room for a key, or for a kernel's parameters
    void **pointers;      // to each of those
};

static inline CUdeviceptr address(const char *data) { return (CUdeviceptr)(uintptr_t)data; }

static inline bool fail_in_call(const irc_context *context, const FileInstruction *in, irc_error *error) {
    const Program *program = context->program;
    return irc_fail_further(error, "; this is for %s", program_string(program, program->launches.items[in->a].name));
}

// gpu.c
// The caller's own CUDA context, if it has one, is current again between calls.
bool irc_gpu_enter(Gpu *gpu, irc_error *error);
void irc_gpu_leave(Gpu *gpu);
bool irc_clear_kernel_error(Gpu *gpu, irc_error *error);
// Until every stream is idle.
bool irc_drain_streams(Gpu *gpu, irc_error *error);

// segments.c
// All but the one that is running.
void irc_forget_instances(Gpu *gpu);
// What `queue` puts on the stream, as a graph; nothing runs. Null if that fails for any reason.
CUgraphExec irc_capture(Gpu *gpu, CUstream stream, bool (*queue)(void *work), void *work);

// calls.c
// Gives each call of the instance a plan, and each stream a workspace for its plans.
bool irc_plan_calls(irc_context *context, Instance *instance, irc_error *error);
void irc_release_plans(Instance *instance);
// Puts the next plan in the place of one that has declined to run. `error` has the reason, and keeps it if none is
// left.
bool irc_replace_plan(irc_context *context, const FileInstruction *in, LibraryPlan **plan, irc_error *error);

// tune.c
// The fastest plan that the library offers for a matmul or a conv.
LibraryPlan *irc_tuned_plan(irc_context *context, const FileInstruction *in, irc_error *error);

// queue.c
LibraryProblem irc_problem_of(const irc_context *context, const FileLaunch *call);
// Queues the copies that fill the call's PackedWeights.
bool irc_queue_packing(irc_context *context, const FileInstruction *in, const PlanFacts *facts, irc_error *error);
// Queues a call with its whole epilogue. Without a plan, the sum is over nothing.
CallOutcome irc_queue_plan(irc_context *context, const FileInstruction *in, LibraryPlan *plan, LibraryOperands operands,
                           irc_error *error);
// Puts a whole segment on the streams, with all of them joined to the first at the end.
bool irc_queue_segment(irc_context *context, Instance *instance, bool is_captured, irc_error *error);
