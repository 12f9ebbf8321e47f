// The CUDA driver, reached through dlopen so that one irrun serves machines with and without one.
#pragma once

#include "runtime/gpu.h"

#include <cuda.h>

// cuda.h renames many of these by macro, to the versions that its prototypes describe; the expansion follows that.
// clang-format off
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) \
    X(cuCtxPopCurrent) X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
    X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemsetD8Async) X(cuModuleLoadData) \
    X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel) X(cuStreamCreate) X(cuStreamDestroy) \
    X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) \
    X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuThreadExchangeStreamCaptureMode) X(cuStreamGetCaptureInfo) \
    X(cuGraphExecKernelNodeSetParams) X(cuGraphExecMemcpyNodeSetParams) X(cuGraphExecUpdate) X(cuGraphCreate) \
    X(cuGraphConditionalHandleCreate) X(cuGraphAddNode) X(cuStreamBeginCaptureToGraph) X(cuMemsetD32Async)
// clang-format on

typedef struct {
#define X(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    DRIVER_FUNCTIONS(X)
#undef X
} Driver;

// Also counts the GPUs. The driver stays loaded, as it must once it has started.
GpuStatus irc_driver_open(Driver *driver, int *gpu_count, irc_error *error);
bool irc_driver_architecture(const Driver *driver, int gpu, CUdevice *device, int *architecture, irc_error *error);

// True for CUDA_SUCCESS; anything else becomes a message that says what to do.
bool irc_driver_check(const Driver *driver, CUresult result, const char *function, irc_error *error);
// Calls a driver function. It uses the `error` that is in scope.
#define CU(driver, function, ...) irc_driver_check(driver, (driver)->function(__VA_ARGS__), #function, error)
