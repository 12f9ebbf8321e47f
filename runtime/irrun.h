// libirrun: opens a model.bin and runs it. docs/c-api.md is the guide.
//
// A model is read-only and may be shared between threads. A context belongs to one caller at a time. A function that
// can fail returns false or null and fills in `error`; what it was called on stays usable.
#ifndef IRRUN_H
#define IRRUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// As "0.1.0".
const char *irc_version(void);

typedef enum {
    IRC_OK,
    IRC_BAD_FILE,
    IRC_BAD_INPUT, // an argument, or a tensor's type, extents or elements
    IRC_OUT_OF_MEMORY,
    IRC_DEVICE_ERROR, // the machine cannot run the file, or its GPU failed
    IRC_CANCELLED,
    IRC_TIMED_OUT,
} irc_status;

typedef struct {
    irc_status status;
    char message[1024];
} irc_error;

// Tensors

typedef enum {
    IRC_BOOL = 1,
    IRC_U8,
    IRC_I8,
    IRC_I16,
    IRC_I32,
    IRC_I64,
    IRC_F16,
    IRC_BF16,
    IRC_F32,
    IRC_F64,
} irc_dtype;

enum { IRC_MAX_RANK = 10 };

// Dense and row-major. All zeros is no tensor.
typedef struct {
    irc_dtype dtype;
    int rank;
    int64_t shape[IRC_MAX_RANK];
    const void *data;
    bool on_gpu; // `data` is an address on the context's GPU
} irc_tensor;

const char *irc_dtype_name(irc_dtype dtype);
size_t irc_dtype_size(irc_dtype dtype);
// SIZE_MAX if an extent is negative or the size overflows.
size_t irc_tensor_bytes(const irc_tensor *tensor);
// Writes the type as "f32[1,3,48,-1]" and returns `text`.
const char *irc_tensor_type(const irc_tensor *tensor, char *text, size_t size);

// Models

typedef struct irc_model irc_model;

// The file holds native code: open only what you would also load as a shared library. It is read whole, and the model
// does not depend on it afterwards.
irc_model *irc_model_open(const char *path, irc_error *error);
// Maps the file instead, so that processes share one copy of the weights. Until the model is closed, replace the file
// only by renaming another over it: writing to it changes the answers or ends the process.
irc_model *irc_model_open_shared(const char *path, irc_error *error);
// From the bytes of a model.bin, which are copied.
irc_model *irc_model_load(const void *bytes, size_t size, irc_error *error);
// After all its contexts.
void irc_model_close(irc_model *model);
// The model.bin as it was loaded, for irc_model_load in another process. The bytes last until the model is closed.
const void *irc_model_bytes(const irc_model *model, size_t *size);
// Whether the program writes parameters, so that a run depends on its context's earlier ones.
bool irc_model_has_state(const irc_model *model);

// Where an index is out of range, these give null, or no tensor.
int irc_input_count(const irc_model *model);
int irc_output_count(const irc_model *model);
const char *irc_input_name(const irc_model *model, int index);
const char *irc_output_name(const irc_model *model, int index);
// With -1 for each open extent, and no data.
irc_tensor irc_input_type(const irc_model *model, int index);
irc_tensor irc_output_type(const irc_model *model, int index);
// An extent as text: "48", "x.3" for axis 3 of input x, "div(x.3+3,4)", or "s0" for one that the data decides.
const char *irc_input_extent(const irc_model *model, int index, int axis);
const char *irc_output_extent(const irc_model *model, int index, int axis);

// Contexts

typedef struct irc_context irc_context;

typedef enum {
    IRC_DEVICE_AUTO, // a GPU if the file and the machine allow, or else the CPU
    IRC_DEVICE_CPU,
    IRC_DEVICE_CUDA,
} irc_device;

// All zeros gives the defaults.
typedef struct {
    irc_device device;
    int gpu;              // which, counting from 0
    int threads;          // on the CPU; by default as many as the cores that the process may use
    bool no_graph;        // never replay GPU work as a CUDA graph
    bool tune;            // time the GPU libraries' plans for each new shape, and keep the choices on disk
    uint64_t seed;        // of the random ops: one seed gives one sequence of runs, on any device
    size_t memory_limit;  // on irc_memory_used; a run that needs more fails
    double timeout;       // in seconds; a run that takes longer fails
    uint64_t reserved[8]; // zeros
} irc_options;

// `options` may be null. On success, `error` is empty, unless IRC_DEVICE_AUTO passed over a GPU: then it says why.
irc_context *irc_context_create(const irc_model *model, const irc_options *options, irc_error *error);
void irc_context_destroy(irc_context *context);
// IRC_DEVICE_CPU or IRC_DEVICE_CUDA.
irc_device irc_context_device(const irc_context *context);

// `inputs` has one tensor for each input of the model. They are read where they lie, and written only where an output
// is bound to the same memory. All work is done when this returns.
__attribute__((warn_unused_result)) bool irc_run(irc_context *context, const irc_tensor *inputs, irc_error *error);
// After a run that succeeded; an output that was left out is no tensor. The data lasts until the
// context runs again, and may be an input of that run. Where the program returns an input as it is, the data may be the
// caller's own.
irc_tensor irc_output(const irc_context *context, int index);
// Copies that output, from whichever device it is on, to the host's memory.
bool irc_copy_output(irc_context *context, int index, void *data, size_t capacity, irc_error *error);

// Makes later runs compute only the outputs for which `wanted` is true, and the state. Null, or none, means all.
void irc_select_outputs(irc_context *context, const bool *wanted);
// False where the selected outputs do not depend on the input; a run then ignores its tensor.
bool irc_needs_input(const irc_context *context, int index);

// Makes later runs leave an output in the caller's memory, and fail if it does not fit. It may overlap any input,
// but a run fails before it writes if two outputs overlap. With null `data` the output stays in the context's own
// memory, on the GPU if `on_gpu`.
bool irc_bind_output(irc_context *context, int index, void *data, size_t capacity, bool on_gpu, irc_error *error);
// Has later runs on the CPU ask `provide` for the memory of each output that is not bound, if the inputs' extents
// settle its size. Null memory leaves it in the context's own, as does a null `provide`. irc_output says where it ended
// up.
typedef void *irc_provider(void *argument, int output, size_t bytes);
void irc_provide_outputs(irc_context *context, irc_provider *provide, void *argument);
// Keeps an output on the context's device, and feeds it to `input` in each later run that gives no tensor for that.
// It is updated in place where the program allows, so after a failed run the input must be given again.
bool irc_feed_back(irc_context *context, int output, int input, irc_error *error);
// Makes later runs follow the work that is queued on this CUstream when they start, so that the caller need not wait
// for it. CU_STREAM_LEGACY names the default stream, and null none.
void irc_follow_stream(irc_context *context, void *stream);

// A parameter that the program writes keeps its value from run to run, and a run that fails leaves it as it was.
// This makes the next run like the context's first, in its random numbers and what is fed back too.
void irc_reset_state(irc_context *context);
// The bytes that the context holds for tensors and workspaces, on the host and the GPU. The weights are the model's.
size_t irc_memory_used(const irc_context *context);
// Gives back all of that but the state and what is fed back. The last run's other outputs are lost.
void irc_release_memory(irc_context *context);
// Ends the run in progress, if there is one. Any thread may call it, and so may a signal handler.
void irc_cancel(irc_context *context);
// Has later runs call `goes_on` about every 50 ms, on the thread that called irc_run. If it gives false, the run ends
// as after irc_cancel. It must not use the context otherwise. Null stops that.
typedef bool irc_poller(void *argument);
void irc_poll(irc_context *context, irc_poller *goes_on, void *argument);

// DLPack. `dl_tensor` points to a DLTensor, such as the one in a DLManagedTensorVersioned. Neither call copies.

bool irc_tensor_from_dlpack(const irc_context *context, const void *dl_tensor, irc_tensor *tensor, irc_error *error);
// The DLTensor's shape points into `tensor`, and its strides into `strides`.
void irc_tensor_to_dlpack(const irc_context *context, const irc_tensor *tensor, int64_t strides[IRC_MAX_RANK],
                          void *dl_tensor);

// Profiles

// An instruction that has just run: a kernel, a copy, or a segment of work on the GPU.
typedef struct {
    int instruction;
    const char *description, *sources; // the latter names the ops of the program that it came from
    double start, seconds;             // by CLOCK_MONOTONIC
    int64_t flops, bytes;              // of its matmuls and convs, were they computed directly; of all its tensors
} irc_step;
typedef void irc_tracer(const irc_step *step, void *argument);
// Has later runs call `tracer` after each step; null stops that.
void irc_trace(irc_context *context, irc_tracer *tracer, void *argument);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
