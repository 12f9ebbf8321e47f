// The cuDNN stand-in's descriptors. Each wraps a real one and remembers what the real library accepted for it.
#pragma once

#include "test/simgpu/libraries/support.h"

#include <cudnn.h>
#include <stdatomic.h>

#pragma GCC visibility push(hidden)

// The kinds of live object.
enum { HANDLE, DESCRIPTOR, DROPOUT_DESCRIPTOR, TENSOR_DESCRIPTOR, RNN_DESCRIPTOR, RNN_DATA_DESCRIPTOR };

struct cudnnContext {
    CUstream stream;
    cudnnBackendDescriptor_t device; // real; it takes the handle's place in planning
};

// Reports the fault, and gives the status for it.
cudnnStatus_t refuse(const char *function, const char *fault);
// Null if the handle can be used now.
const char *handle_fault(cudnnHandle_t handle);

typedef struct Attribute {
    struct Attribute *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    void *values;
} Attribute;

typedef struct {
    cudnnBackendDescriptor_t real;
    cudnnBackendDescriptorType_t type;
    atomic_int references; // the caller's, and one for each attribute that names it
    Attribute *attributes; // the latest first
    bool is_finalized;
    // Of a plan. One that compiles has no real one behind it, since that would need a driver to load its kernel.
    bool is_tf32, was_compiled, has_run, is_bad;
    int64_t workspace_bytes;
} Descriptor;

static inline const Attribute *find_attribute(const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = descriptor->attributes;
    while (attribute && attribute->name != name)
        attribute = attribute->next;
    return attribute;
}

static inline const Descriptor *linked(const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = find_attribute(descriptor, name);
    return attribute ? *(Descriptor **)attribute->values : NULL;
}

// Queues what the plan's graph describes. Returns null, with the driver's answer in `result`, or says what is wrong.
const char *enqueue_graph(CUstream stream, const Descriptor *plan, const Descriptor *pack, CUresult *result);

#pragma GCC visibility pop
