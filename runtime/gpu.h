// The GPU, as the rest of the runtime sees it. runtime/cuda implements it, or no_cuda.c in a build without CUDA.
#pragma once

#include "runtime/model.h"

typedef struct Gpu Gpu;

typedef enum {
    GPU_READY,
    GPU_ABSENT,   // the machine has no driver or no GPU
    GPU_UNSUITED, // it has one that cannot run this program
    GPU_FAILED,
} GpuStatus;

// The architectures of this machine's GPUs, as 90 for sm_90. `count` says how many fit, and then how many there are.
GpuStatus irc_gpu_architectures(int *architectures, int *count, irc_error *error);

// Loads the kernels and constants of the model's CUDA program. Unless it gives GPU_READY, `error` says why.
GpuStatus irc_gpu_open(const irc_model *model, const irc_options *options, Gpu **opened, irc_error *error);
void irc_gpu_close(Gpu *gpu);
// An address on the GPU.
char *irc_gpu_constants(const Gpu *gpu);

// Memory on the GPU, or pinned memory of the host. Freeing waits for the GPU.
char *irc_gpu_allocate(Gpu *gpu, bool on_gpu, size_t bytes, irc_error *error);
void irc_gpu_free(Gpu *gpu, bool on_gpu, char *data);

// Frees the libraries' workspaces, and the graphs that use them. False if there were none.
bool irc_gpu_release_workspaces(irc_context *context);
typedef struct {
    size_t count, bytes, to_pitch, from_pitch;
} Rows;
// Waits until it is done. At least one side is on the GPU.
bool irc_gpu_copy(Gpu *gpu, void *to, bool to_gpu, const void *from, bool from_gpu, Rows rows, irc_error *error);
// Makes later work follow what is now queued on the caller's stream.
bool irc_gpu_follow(Gpu *gpu, void *stream, irc_error *error);

// The work may still be pending if it neither touches the host's memory nor can fail. After a failure the GPU is idle.
bool irc_gpu_run_segment(irc_context *context, const FileInstruction *segment, irc_error *error);
// Until no segment is pending.
bool irc_gpu_wait(Gpu *gpu, irc_error *error);
