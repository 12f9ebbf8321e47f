// Calling cuDNN: what its convs and its recurrent layers share.
#pragma once

#include "runtime/cuda/library_kind.h"
#include "runtime/model.h"

#include <cudnn.h>

#define CUDNN_FUNCTIONS(X)                                                                                             \
    X(cudnnBackendCreateDescriptor)                                                                                    \
    X(cudnnBackendDestroyDescriptor)                                                                                   \
    X(cudnnBackendExecute)                                                                                             \
    X(cudnnBackendFinalize)                                                                                            \
    X(cudnnBackendGetAttribute)                                                                                        \
    X(cudnnBackendSetAttribute)                                                                                        \
    X(cudnnCreate)                                                                                                     \
    X(cudnnCreateDropoutDescriptor)                                                                                    \
    X(cudnnCreateRNNDataDescriptor)                                                                                    \
    X(cudnnCreateRNNDescriptor)                                                                                        \
    X(cudnnCreateTensorDescriptor)                                                                                     \
    X(cudnnDestroy)                                                                                                    \
    X(cudnnDestroyDropoutDescriptor)                                                                                   \
    X(cudnnDestroyRNNDataDescriptor)                                                                                   \
    X(cudnnDestroyRNNDescriptor)                                                                                       \
    X(cudnnDestroyTensorDescriptor)                                                                                    \
    X(cudnnGetErrorString)                                                                                             \
    X(cudnnGetLastErrorString)                                                                                         \
    X(cudnnGetRNNTempSpaceSizes)                                                                                       \
    X(cudnnGetRNNWeightParams)                                                                                         \
    X(cudnnGetRNNWeightSpaceSize)                                                                                      \
    X(cudnnGetVersion)                                                                                                 \
    X(cudnnRNNForward)                                                                                                 \
    X(cudnnSetDropoutDescriptor)                                                                                       \
    X(cudnnSetRNNDataDescriptor)                                                                                       \
    X(cudnnSetRNNDescriptor_v8)                                                                                        \
    X(cudnnSetStream)                                                                                                  \
    X(cudnnSetTensorNdDescriptor)

typedef struct {
    CUDNN_FUNCTIONS(LIBRARY_FIELD)
} Cudnn;

// A run of calls that stops at its first failure: after one, the helpers below do nothing.
typedef struct {
    const Cudnn *api;
    cudnnHandle_t handle;
    cudnnStatus_t status;
    irc_error *error;
} Calls;

static inline bool is_going(const Calls *calls) { return calls->status == CUDNN_STATUS_SUCCESS; }

static inline bool is_out_of_memory(cudnnStatus_t status) {
    return status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
           status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

static inline bool is_unsupported(cudnnStatus_t status) {
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

void irc_cudnn_record(Calls *calls, cudnnStatus_t status, const char *function);
#define CALL(calls, function, ...)                                                                                     \
    (is_going(calls) ? irc_cudnn_record(calls, (calls)->api->function(__VA_ARGS__), #function) : (void)0)

// Work that is not cuDNN's has failed, and has set the error.
static inline void stop(Calls *calls) { calls->status = CUDNN_STATUS_INTERNAL_ERROR; }

typedef cudnnBackendDescriptor_t Descriptor;

#define SET(calls, descriptor, name, type, count, values)                                                              \
    CALL(calls, cudnnBackendSetAttribute, descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values)
#define GET(calls, descriptor, name, type, capacity, count, values)                                                    \
    CALL(calls, cudnnBackendGetAttribute, descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, capacity, count, values)
#define LINK(calls, descriptor, name, other) SET(calls, descriptor, name, BACKEND_DESCRIPTOR, 1, &(Descriptor){other})

static inline Descriptor create(Calls *calls, cudnnBackendDescriptorType_t type) {
    Descriptor descriptor = NULL;
    CALL(calls, cudnnBackendCreateDescriptor, type, &descriptor);
    return is_going(calls) ? descriptor : NULL;
}

static inline Descriptor finalize(Calls *calls, Descriptor descriptor) {
    CALL(calls, cudnnBackendFinalize, descriptor);
    return descriptor;
}

static inline void destroy(const Cudnn *api, Descriptor descriptor) {
    if (descriptor)
        api->cudnnBackendDestroyDescriptor(descriptor);
}

extern const LibrarySymbol irc_cudnn_symbols[];
size_t irc_cudnn_version(const void *api);
bool irc_cudnn_create_handle(LibraryStream *on, irc_error *error);
void irc_cudnn_destroy_handle(const LibraryStream *on);

// The fields of a LibraryKind that do not depend on the kind of call.
#define CUDNN_LIBRARY                                                                                                  \
    .file = "libcudnn.so.9", .title = "cuDNN 9", .pip_package = "nvidia-cudnn-cu13", .symbols = irc_cudnn_symbols,     \
    .symbol_count = sizeof(Cudnn) / sizeof(void *), .version = irc_cudnn_version,                                      \
    .create_handle = irc_cudnn_create_handle, .destroy_handle = irc_cudnn_destroy_handle
