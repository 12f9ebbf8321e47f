// One caller's memory, threads and GPU.
#pragma once

#include "kernels/abi.h"
#include "runtime/gpu.h"
#include "runtime/pool.h"

#include <stdatomic.h>
#include <sys/types.h>

// Memory that grows to the largest size asked of it.
typedef struct {
    enum { MEMORY_HOST, MEMORY_PINNED, MEMORY_GPU } kind;
    char *data;
    size_t capacity;
} Memory;

typedef struct {
    char *data;
    bool on_gpu; // a slot of the host may stand for memory on the GPU, where it is only copied
    Memory own;  // of a growable slot
    size_t room; // of an arena slot
} SlotState;

// Where an output goes.
typedef struct {
    char *data;               // the caller's memory, if any
    size_t capacity, claimed; // the latter is what this run may fill
    bool on_gpu;
    bool is_kept; // in one of these, taken in turn, so that it can be an input of the next run
    Memory kept[2];
    char *target;     // in this run, once that is settled
    irc_tensor value; // from the last run
    size_t pitch;     // of a cache that lies with room to spare; see caches.c
} Binding;

typedef struct {
    irc_tensor tensor; // in this run; none if it is not needed
    int fed_back;      // 1 + the output that it takes by default, or 0
    bool is_extended;  // in place, by that output
    size_t pitch;      // that it then had
} Input;

struct irc_context {
    const irc_model *model;
    const Program *program;
    irc_options options; // with the number of threads settled
    Pool *pool;
    pid_t process;        // whose threads the pool has
    Gpu *gpu;             // null on the CPU
    void *stream;         // the caller's
    Memory arenas[2];     // on the host, and on the GPU
    Memory staging[2];    // copies of inputs that cannot be read where they lie: those of the latest run, and a spare
    Memory scratch;       // for the kernels
    size_t scratch_bytes; // of each thread, in the latest launch
    size_t memory_used;
    SlotState *slots;
    Input *inputs;
    Binding *outputs;
    int64_t *registers;
    KernelArg *args;
    uint64_t draws;
    double deadline, next_poll;
    atomic_bool is_cancelled;
    irc_poller *poller;
    void *poller_argument;
    irc_provider *provider;
    void *provider_argument;
    irc_tracer *tracer;
    void *tracer_argument;
    OutputSet wanted; // empty where the caller has not chosen
};

static inline bool is_skipped(const irc_context *context, OutputSet unneeded_by) {
    return context->wanted && !(context->wanted & ~unneeded_by);
}

static inline bool is_wanted(const irc_context *context, size_t output) {
    return !is_skipped(context, ~output_set_of((uint32_t)output));
}

static inline bool lies_in(const Memory *memory, const void *data) {
    return memory->data && (uintptr_t)data - (uintptr_t)memory->data < memory->capacity;
}

// Whether GPU kernels and libraries can work in it.
static inline bool is_aligned(const void *data) { return (uintptr_t)data % FORMAT_ALIGNMENT == 0; }

// memory.c. What the memory held is lost if it has to grow.
bool irc_grow(irc_context *context, Memory *memory, int64_t bytes, irc_error *error);
// The same for a tensor, outside a segment. If there is no room, the GPU's workspaces make way.
bool irc_reserve(irc_context *context, Memory *memory, int64_t bytes, irc_error *error);
// The same, for an output that is kept on one device or the other.
bool irc_keep_in(irc_context *context, Memory *memory, bool on_gpu, int64_t bytes, irc_error *error);
void irc_release(irc_context *context, Memory *memory);
bool irc_lay_out_arenas(irc_context *context, irc_error *error);
bool irc_reserve_scratch(irc_context *context, size_t bytes, irc_error *error);
// Outside a segment.
bool irc_copy(irc_context *context, void *to, bool to_gpu, const irc_tensor *from, irc_error *error);
// Whether it lies in memory that the next run works in.
bool irc_holds(const irc_context *context, const void *data);
// With `all`, the state too.
void irc_release_tensors(irc_context *context, bool all);

// inputs.c and outputs.c. Once the arenas are laid out, slots are pointed at the caller's memory where that is safe.
bool irc_take_inputs(irc_context *context, const irc_tensor *inputs, irc_error *error);
// Whether the program returns the input as it is, while an output may go to its memory. The run then reads a copy.
bool irc_is_input_at_risk(const irc_context *context, size_t index);
void irc_redirect_inputs(irc_context *context);
bool irc_redirect_outputs(irc_context *context, irc_error *error);
bool irc_deliver_outputs(irc_context *context, irc_error *error);
void irc_forget_outputs(irc_context *context);

// caches.c
// Whether this run, which is `given` these inputs or none, extends the input in place.
bool irc_is_extended(const irc_context *context, size_t index, const irc_tensor *given);
// Makes the output's target memory of so many bytes that holds the rows of its input.
bool irc_place_cache(irc_context *context, size_t index, size_t bytes, irc_error *error);
// Makes the output's value an ordinary tensor.
bool irc_close_up(irc_context *context, size_t index, irc_error *error);

bool irc_interpret(irc_context *context, irc_error *error);
bool irc_launch(irc_context *context, const FileLaunch *record, int64_t work, irc_error *error);

// stopping.c
void irc_start_clocks(irc_context *context);
// False once the run is to end early. Only the caller's thread may ask.
bool irc_may_go_on(irc_context *context, irc_error *error);

// trace.c
double irc_now(void);
void irc_report_step(const irc_context *context, const FileInstruction *in, double start);
