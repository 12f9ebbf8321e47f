// What the parts of the CUDA device share.
#pragma once

#include "runtime/context.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"

// What a segment's instructions take from registers and slots.
typedef struct {
    int64_t *form;   // what no update of a graph can change: which instructions run, and the libraries' problems
    int64_t *values; // the rest
    size_t *starts;  // of each instruction's values, and their end
    size_t form_count, value_count, node_count;
} Key;

typedef struct {
    CUgraphExec executable; // null where there is no graph
    CUgraph source;
    CUgraphNode *nodes; // of the source: the generated kernels and the copies, in the order of the instructions
    int64_t *values;    // of the Key that it now runs for
    CUgraphConditionalHandle condition;
} Graph;

// A segment in one form.
typedef struct {
    const FileInstruction *segment; // null for a free entry
    int64_t *form;
    LibraryPlan **plans; // for each of its instructions that is a call
    Graph graph;         // once it has been seen twice
    int failed_captures;
    uint64_t last_use;
} Instance;

// The host runs at most so many segments ahead of the GPU. The instance that a new one replaces is therefore done.
enum { MAX_INSTANCES = 128, MAX_PENDING_SEGMENTS = MAX_INSTANCES / 4 };

// Written by the first kernel that meets bad data: the launch in the high half, and the number of its check.
typedef struct {
    uint64_t word;
    int64_t shown[2];
    int64_t turns; // of the loop that is running, which repeat_turn counts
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
    CUfunction *functions, finish[CALL_PRECISION_COUNT],
        repeat_turn; // one for each launch; and see kernels/cuda/prelude.cuh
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
    int64_t releases;     // of memory, after which an address may stand for other memory
    Key key;              // of the segment that is running
    int64_t *values;      // room for a kernel's parameters
    void **pointers;      // to each of those
};

static inline CUdeviceptr address(const char *data) { return (CUdeviceptr)(uintptr_t)data; }

static inline bool is_turn(const FileInstruction *segment) { return segment->b != 0; }

// Whether it is the download by which a turn of a loop tells the host whether to go on.
static inline bool is_condition(const irc_context *context, const FileInstruction *segment, const FileInstruction *in) {
    return is_turn(segment) && in->opcode == OPCODE_GPU_COPY && !context->slots[in->a].on_gpu;
}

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

// graphs.c. Where these fail, for any reason, the work can still be queued as it stands.
// What `queue` puts on the stream, as a graph; nothing runs.
Graph irc_capture(Gpu *gpu, CUstream stream, bool (*queue)(void *work), void *work);
bool irc_capture_segment(irc_context *context, Instance *instance, const Key *key);
bool irc_update_graph(irc_context *context, Instance *instance, const Key *key);
void irc_destroy_graph(Gpu *gpu, Graph *graph);

// calls.c
// Gives each call of the instance a plan, and each stream a workspace for its plans.
bool irc_plan_calls(irc_context *context, Instance *instance, irc_error *error);
void irc_release_plans(Instance *instance);
// Puts the next plan in the place of one that has declined to run. `error` has the reason, and keeps it if none is
// left.
bool irc_replace_plan(irc_context *context, const FileInstruction *in, LibraryPlan **plan, irc_error *error);

// tune.c
// The fastest plan that the library offers.
LibraryPlan *irc_tuned_plan(irc_context *context, const FileInstruction *in, irc_error *error);

// queue.c
LibraryProblem irc_problem_of(const irc_context *context, const FileLaunch *call);
// Queues the copies that fill the call's PackedWeights.
bool irc_queue_packing(irc_context *context, const FileInstruction *in, const PlanFacts *facts, irc_error *error);
// Queues a call with its whole epilogue. Without a plan, the sum is over nothing.
CallOutcome irc_queue_plan(irc_context *context, const FileInstruction *in, LibraryPlan *plan, LibraryOperands operands,
                           irc_error *error);
// How many generated kernels or copies the instruction comes to in this run.
int64_t irc_node_count(const irc_context *context, const FileInstruction *in);

typedef struct {
    CUfunction function;
    unsigned blocks, threads;
} KernelCall;
// These two leave the kernel's parameters in gpu->values.
KernelCall irc_kernel_call(irc_context *context, const FileInstruction *in, int64_t phase);
KernelCall irc_repeat_call(irc_context *context, const Graph *graph, const FileInstruction *condition);

typedef struct {
    irc_context *context;
    Instance *instance;
    bool is_captured;
    CUgraphNode *next_node; // where a capture is to note its nodes, if anywhere
} Queueing;
// Puts a whole segment on the streams, with all of them joined to the first at the end. A captured turn of a loop ends
// in the kernel that repeats it, and leaves its downloads to irc_queue_downloads.
bool irc_queue_segment(Queueing *queueing, irc_error *error);
bool irc_queue_downloads(irc_context *context, const FileInstruction *segment, irc_error *error);
