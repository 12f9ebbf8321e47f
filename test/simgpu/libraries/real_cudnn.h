// The real cuDNN, loaded so that it behaves as on a machine with a driver and no GPU.
#pragma once

#include <cudnn.h>

#define REAL_FUNCTIONS(X)                                                                                              \
    X(cudnnBackendCreateDescriptor)                                                                                    \
    X(cudnnBackendDestroyDescriptor)                                                                                   \
    X(cudnnBackendFinalize)                                                                                            \
    X(cudnnBackendGetAttribute)                                                                                        \
    X(cudnnBackendSetAttribute)                                                                                        \
    X(cudnnCreateRNNDataDescriptor)                                                                                    \
    X(cudnnCreateRNNDescriptor)                                                                                        \
    X(cudnnCreateTensorDescriptor)                                                                                     \
    X(cudnnDestroyRNNDataDescriptor)                                                                                   \
    X(cudnnDestroyRNNDescriptor)                                                                                       \
    X(cudnnDestroyTensorDescriptor)                                                                                    \
    X(cudnnSetRNNDataDescriptor)                                                                                       \
    X(cudnnSetRNNDescriptor_v8)                                                                                        \
    X(cudnnSetTensorNdDescriptor)                                                                                      \
    X(cudnnGetVersion)                                                                                                 \
    X(cudnnGetErrorString)                                                                                             \
    X(cudnnGetLastErrorString)

#define REAL_FIELD(name) __typeof__(name) *name;
typedef struct {
    REAL_FUNCTIONS(REAL_FIELD)
} RealCudnn;

// Loads it on the first call, and ends the process if it cannot.
__attribute__((visibility("hidden"))) const RealCudnn *real(void);
