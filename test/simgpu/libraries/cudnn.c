// A stand-in for libcudnn.so.9. Descriptors, heuristics and plans go to the real library, which judges them for a
// described device with no GPU present. Handles and execution, which would need one, are replaced.
#include "test/simgpu/libraries/cudnn_descriptor.h"
#include "test/simgpu/libraries/real_cudnn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cudnnStatus_t refuse(const char *function, const char *fault) {
    simgpu_report("%s: %s", function, fault);
    return CUDNN_STATUS_BAD_PARAM;
}

size_t cudnnGetVersion(void) { return real()->cudnnGetVersion(); }
const char *cudnnGetErrorString(cudnnStatus_t status) { return real()->cudnnGetErrorString(status); }
void cudnnGetLastErrorString(char *message, size_t bytes) { real()->cudnnGetLastErrorString(message, bytes); }

// Handles

// The device that was recorded, or else an H100 but for the architecture, which is the stand-in driver's.
static cudnnStatus_t describe_device(cudnnBackendDescriptor_t *device) {
    char h100[1024];
    snprintf(
        h100, sizeof h100,
        "{\"deviceVer\":%d,\"driverVer\":13000,\"deviceName\":\"simgpu\",\"cudaDeviceId\":0,\"pciDeviceId\":0,"
        "\"isTccDriver\":0,\"supportCoopLaunch\":1,\"warpSize\":32,\"multiProcessorCount\":132,\"maxCtasPerSM\":32,"
        "\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,"
        "\"maxSharedMemoryPerBlock\":49152,\"maxSharedMemoryPerBlockOptin\":232448,"
        "\"reservedSharedMemoryPerBlock\":1024,\"totalGlobalMem\":85000000000,\"l2CacheSize\":52428800,"
        "\"smClockRateKHz\":1980000,\"memClockRateKHz\":2619000,"
        "\"maxGridSize\":[2147483647,65535,65535],\"maxBlockSize\":[1024,1024,64]}",
        simgpu_architecture() * 10);
    const char *recorded = simgpu_recorded("cudnn device: "), *json = recorded ? recorded : h100;
    cudnnStatus_t status = real()->cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, device);
    if (status)
        return status;
    status = real()->cudnnBackendSetAttribute(*device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                              (int64_t)strlen(json), json);
    if (!status)
        status = real()->cudnnBackendFinalize(*device);
    if (status)
        real()->cudnnBackendDestroyDescriptor(*device);
    return status;
}

const char *handle_fault(cudnnHandle_t handle) {
    if (!is_live_object(handle, HANDLE))
        return "the handle is not alive";
    return simgpu_has_current_context() ? NULL : "no context is current";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *result) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    if (!result || !simgpu_has_current_context())
        return refuse(__func__, "the result pointer is null, or no context is current");
    if (!simgpu_allow_unsafe_call(__func__))
        return CUDNN_STATUS_NOT_INITIALIZED;
    cudnnBackendDescriptor_t device = NULL;
    cudnnStatus_t status = describe_device(&device);
    if (status)
        return status;
    *result = register_object(allocate(sizeof **result), HANDLE);
    (*result)->device = device;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    const char *fault = handle_fault(handle);
    if (fault)
        return refuse(__func__, fault);
    real()->cudnnBackendDestroyDescriptor(handle->device);
    unregister_object(handle);
    free(handle);
    bool failed = simgpu_should_fail(__func__) || !simgpu_synchronize_context(__func__);
    return failed ? CUDNN_STATUS_INTERNAL_ERROR : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR;
    const char *fault = handle_fault(handle);
    if (fault)
        return refuse(__func__, fault);
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

// Descriptors

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *result) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    if (!result)
        return refuse(__func__, "the result pointer is null");
    cudnnBackendDescriptor_t wrapped = NULL;
    cudnnStatus_t status = real()->cudnnBackendCreateDescriptor(type, &wrapped);
    if (status)
        return status;
    Descriptor *descriptor = allocate(sizeof *descriptor);
    *descriptor = (Descriptor){.real = wrapped, .type = type, .references = 1};
    *result = register_object(descriptor, DESCRIPTOR);
    return CUDNN_STATUS_SUCCESS;
}

static void release(Descriptor *descriptor) {
    if (--descriptor->references > 0)
        return;
    for (Attribute *attribute = descriptor->attributes, *next; attribute; attribute = next) {
        next = attribute->next;
        for (int64_t i = 0; attribute->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < attribute->count; i++)
            release(((Descriptor **)attribute->values)[i]);
        free(attribute->values);
        free(attribute);
    }
    free(descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t object) {
    if (!is_live_object(object, DESCRIPTOR))
        return refuse(__func__, "the descriptor is not alive");
    Descriptor *descriptor = object;
    cudnnStatus_t status = real()->cudnnBackendDestroyDescriptor(descriptor->real);
    unregister_object(descriptor);
    release(descriptor);
    return simgpu_should_fail(__func__) ? CUDNN_STATUS_INTERNAL_ERROR : status;
}

static size_t bytes_of(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE: return 8;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(void *);
    default: return 4;
    }
}

static void remember(Descriptor *descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     int64_t count, const void *values) {
    size_t bytes = count * bytes_of(type);
    Attribute *attribute = allocate(sizeof *attribute);
    *attribute = (Attribute){descriptor->attributes, name, type, count, memcpy(allocate(bytes), values, bytes)};
    descriptor->attributes = attribute;
    for (int64_t i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
        ((Descriptor *const *)values)[i]->references++;
}

// The real descriptors behind an array of ours, or null if one is not alive.
static cudnnBackendDescriptor_t *unwrap(Descriptor *const *descriptors, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!is_live_object(descriptors[i], DESCRIPTOR))
            return NULL;
    cudnnBackendDescriptor_t *wrapped = allocate(count * sizeof *wrapped);
    for (int64_t i = 0; i < count; i++)
        wrapped[i] = descriptors[i]->real;
    return wrapped;
}

// Any other attribute could change a result in a way that the stand-in would miss.
static bool is_understood(cudnnBackendAttributeName_t name) {
    static const cudnnBackendAttributeName_t spans[][2] = {
        {CUDNN_ATTR_POINTWISE_MODE, CUDNN_ATTR_POINTWISE_MATH_PREC},
        {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS},
        {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH},
        {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
        {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_ATTR_OPERATION_POINTWISE_YDESC},
        {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_ATTR_OPERATIONGRAPH_OPS},
        {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_ATTR_TENSOR_STRIDES},
        {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_ATTR_TENSOR_IS_VIRTUAL},
        {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_ATTR_VARIANT_PACK_WORKSPACE},
        {CUDNN_ATTR_DEVICEPROP_HANDLE, CUDNN_ATTR_DEVICEPROP_HANDLE},
    };
    for (size_t i = 0; i < sizeof spans / sizeof *spans; i++)
        if (spans[i][0] <= name && name <= spans[i][1])
            return true;
    return false;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    Descriptor *descriptor = object;
    if (!is_live_object(descriptor, DESCRIPTOR) || descriptor->is_finalized || count < 1 || !values)
        return refuse(__func__, "the descriptor is not alive or is finalized, or there are no values");
    if (!is_understood(name))
        return refuse(__func__, "the stand-in lacks this attribute");
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (type == CUDNN_TYPE_HANDLE) {
        if (count != 1 || (name != CUDNN_ATTR_EXECUTION_PLAN_HANDLE && name != CUDNN_ATTR_OPERATIONGRAPH_HANDLE &&
                           name != CUDNN_ATTR_DEVICEPROP_HANDLE))
            return refuse(__func__, "the attribute is not one handle");
    } else if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        cudnnBackendDescriptor_t *wrapped = unwrap(values, count);
        if (!wrapped)
            return refuse(__func__, "a value is not a live descriptor");
        status = real()->cudnnBackendSetAttribute(descriptor->real, name, type, count, wrapped);
        free(wrapped);
    } else {
        status = real()->cudnnBackendSetAttribute(descriptor->real, name, type, count, values);
    }
    if (!status)
        remember(descriptor, name, type, count, values);
    return status;
}

static cudnnHandle_t handle_of(const Descriptor *holder, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = holder ? find_attribute(holder, name) : NULL;
    return attribute ? *(cudnnHandle_t *)attribute->values : NULL;
}

// Each configuration inherits the graph, which is how a plan comes to know it.
static cudnnStatus_t offer_configurations(const Descriptor *heuristics, cudnnStatus_t status, int64_t *count,
                                          Descriptor *const *configurations, int64_t capacity) {
    if (status || !count)
        return status;
    const Descriptor *graph = linked(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    if (is_fusion_refused() && find_attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count > 1)
        *count = 0;
    for (int64_t i = 0; configurations && i < *count && i < capacity; i++)
        remember(configurations[i], CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph);
    return status;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity, int64_t *count,
                                       void *values) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    const Descriptor *descriptor = object;
    if (!is_live_object(descriptor, DESCRIPTOR) || capacity < 0)
        return refuse(__func__, "the descriptor is not alive, or the count is negative");
    if (descriptor->was_compiled && name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *count = 1;
        *(int64_t *)values = 0;
        return CUDNN_STATUS_SUCCESS;
    }
    cudnnBackendDescriptor_t *wrapped = NULL;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && values && !(wrapped = unwrap(values, capacity)))
        return refuse(__func__, "a descriptor to fill is not alive");
    cudnnHandle_t describing = handle_of(descriptor, CUDNN_ATTR_DEVICEPROP_HANDLE);
    cudnnStatus_t status = real()->cudnnBackendGetAttribute(describing ? describing->device : descriptor->real, name,
                                                            type, capacity, count, wrapped ? wrapped : values);
    free(wrapped);
    return name == CUDNN_ATTR_ENGINEHEUR_RESULTS ? offer_configurations(descriptor, status, count, values, capacity)
                                                 : status;
}

// Planning

// Finalizes `descriptor` for the device of the handle that `holder` was given.
static cudnnStatus_t finalize_for_device(const Descriptor *descriptor, cudnnBackendAttributeName_t device_name,
                                         const Descriptor *holder, cudnnBackendAttributeName_t handle_name) {
    cudnnHandle_t handle = handle_of(holder, handle_name);
    const char *fault = handle_fault(handle);
    if (fault)
        return refuse("cudnnBackendFinalize", fault);
    cudnnStatus_t status = real()->cudnnBackendSetAttribute(descriptor->real, device_name,
                                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle->device);
    return status ? status : real()->cudnnBackendFinalize(descriptor->real);
}

// Gives a bit for each note of the configuration's engine.
static cudnnStatus_t read_notes(const Descriptor *configuration, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, unsigned *bits) {
    cudnnBackendDescriptor_t engine = NULL;
    cudnnStatus_t status = real()->cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
    if (status)
        return status;
    int notes[32];
    int64_t count = 0;
    status = real()->cudnnBackendGetAttribute(configuration->real, CUDNN_ATTR_ENGINECFG_ENGINE,
                                              CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
    if (!status)
        status = real()->cudnnBackendGetAttribute(engine, name, type, sizeof notes / sizeof *notes, &count, notes);
    for (int64_t i = 0; !status && i < count; i++)
        *bits |= 1U << notes[i];
    real()->cudnnBackendDestroyDescriptor(engine);
    return status;
}

static cudnnStatus_t finalize_plan(Descriptor *plan) {
    const Descriptor *configuration = linked(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    if (!is_live_object(configuration, DESCRIPTOR) || !linked(configuration, CUDNN_ATTR_ENGINE_OPERATION_GRAPH))
        return refuse("cudnnBackendFinalize", "the plan has no live configuration from the heuristics");
    // Building a plan may compile and load kernels.
    if (!simgpu_allow_unsafe_call("cudnnBackendFinalize"))
        return CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
    unsigned numerical = 0, behaviour = 0;
    cudnnStatus_t status =
        read_notes(configuration, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &numerical);
    if (!status)
        status = read_notes(configuration, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, &behaviour);
    plan->was_compiled = behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1;
    if (!status && !plan->was_compiled)
        status =
            finalize_for_device(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    if (!status && !plan->was_compiled)
        status = real()->cudnnBackendGetAttribute(plan->real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                  CUDNN_TYPE_INT64, 1, &(int64_t){0}, &plan->workspace_bytes);
    bool on_tensor_cores = numerical >> CUDNN_NUMERICAL_NOTE_TENSOR_CORE & 1;
    bool transforms = numerical & (1U << CUDNN_NUMERICAL_NOTE_WINOGRAD | 1U << CUDNN_NUMERICAL_NOTE_FFT);
    // A transform's own error is not modelled. It rounds like TF32, so that a test notices.
    plan->is_tf32 = on_tensor_cores || transforms || numerical >> CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS & 1;
    if (!status)
        simgpu_count_plan(plan->was_compiled, on_tensor_cores, transforms, (size_t)plan->workspace_bytes);
    return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t object) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    Descriptor *descriptor = object;
    if (!is_live_object(descriptor, DESCRIPTOR))
        return refuse(__func__, "the descriptor is not alive");
    cudnnStatus_t status;
    if (descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        status = finalize_plan(descriptor);
    else if (descriptor->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        status = finalize_for_device(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                     linked(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH),
                                     CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    else if (descriptor->type == CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
        status = handle_fault(handle_of(descriptor, CUDNN_ATTR_DEVICEPROP_HANDLE))
                     ? refuse(__func__, "the stand-in describes only the device of a live handle")
                     : CUDNN_STATUS_SUCCESS;
    else
        status = real()->cudnnBackendFinalize(descriptor->real);
    descriptor->is_finalized |= !status;
    return status;
}

static bool is_ready(const Descriptor *descriptor, cudnnBackendDescriptorType_t type) {
    return is_live_object(descriptor, DESCRIPTOR) && descriptor->type == type && descriptor->is_finalized;
}

// The bad ones are the first that are run.
static bool is_bad(Descriptor *plan) {
    static atomic_int plans_run;
    if (!plan->has_run)
        plan->is_bad = plans_run++ < bad_plan_count();
    plan->has_run = true;
    return plan->is_bad;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
    if (simgpu_should_fail(__func__))
        return CUDNN_STATUS_EXECUTION_FAILED;
    if (!is_ready(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) ||
        !is_ready(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR))
        return refuse(__func__, "the plan or the variant pack is not alive and finalized");
    if (is_bad(plan))
        return CUDNN_STATUS_NOT_SUPPORTED;
    CUresult result = CUDA_SUCCESS;
    const char *fault = handle_fault(handle);
    if (!fault)
        fault = enqueue_graph(handle->stream, plan, pack, &result);
    if (fault)
        return refuse(__func__, fault);
    return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
}
