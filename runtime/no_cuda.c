// Stands for runtime/cuda in a build without it. No Gpu is ever opened, so only the first two functions are reached.
#include "runtime/gpu.h"

static bool refuse(irc_error *error) {
    return irc_fail(error, IRC_DEVICE_ERROR,
                    "this build has no CUDA support; install the CUDA 13 toolkit and cuDNN 9, and build it again");
}

GpuStatus irc_gpu_architectures(int *architectures, int *count, irc_error *error) {
    *count = 0;
    refuse(error);
    return GPU_ABSENT;
}

GpuStatus irc_gpu_open(const irc_model *model, const irc_options *options, Gpu **opened, irc_error *error) {
    *opened = NULL;
    refuse(error);
    return GPU_ABSENT;
}

void irc_gpu_close(Gpu *gpu) {}

char *irc_gpu_constants(const Gpu *gpu) { return NULL; }

char *irc_gpu_allocate(Gpu *gpu, bool on_gpu, size_t bytes, irc_error *error) {
    refuse(error);
    return NULL;
}

void irc_gpu_free(Gpu *gpu, bool on_gpu, char *data) {}

bool irc_gpu_run_segment(irc_context *context, const FileInstruction *segment, irc_error *error) {
    return refuse(error);
}

bool irc_gpu_wait(Gpu *gpu, irc_error *error) { return true; }

bool irc_gpu_release_workspaces(irc_context *context) { return false; }

bool irc_gpu_copy(Gpu *gpu, void *to, bool to_gpu, const void *from, bool from_gpu, Rows rows, irc_error *error) {
    return refuse(error);
}

bool irc_gpu_follow(Gpu *gpu, void *stream, irc_error *error) { return refuse(error); }
