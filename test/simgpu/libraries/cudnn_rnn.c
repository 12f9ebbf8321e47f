// The cuDNN stand-in's RNN API, for one f32 or f16 layer in one direction over rows of equal length. The real library
// judges the descriptors. The weight space is scrambled and has gaps, so that a caller must ask where each piece lies.
// The gaps are read too.
#include "test/simgpu/libraries/cudnn_descriptor.h"
#include "test/simgpu/libraries/real_cudnn.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    cudnnRNNMode_t mode;
    int64_t inputs, hidden;
    bool is_tf32;
    Element type;
    cudnnRNNAlgo_t algorithm;
} Layer;

// Any of the four kinds of descriptor.
typedef struct {
    void *real;
    bool is_set;
    Layer layer;
    int64_t extents[3]; // of a tensor, or the steps, rows and width of sequences
    Element type;
} Object;

#define FAIL_ON_REQUEST()                                                                                              \
    if (simgpu_should_fail(__func__))                                                                                  \
    return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED

static bool is_known(cudnnDataType_t type) { return type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF; }
static Element element_of(cudnnDataType_t type) { return type == CUDNN_DATA_HALF ? ELEMENT_F16 : ELEMENT_F32; }

static Object *create(int kind, void *wrapped) {
    Object *object = register_object(allocate(sizeof *object), kind);
    object->real = wrapped;
    return object;
}

static Object *live(const void *descriptor, int kind) {
    return is_live_object(descriptor, kind) ? (Object *)descriptor : NULL;
}

static const Object *ready(const void *descriptor, int kind) {
    const Object *object = live(descriptor, kind);
    return object && object->is_set ? object : NULL;
}

static cudnnStatus_t destroy(const char *function, Object *object) {
    if (!object)
        return refuse(function, "the descriptor is not alive");
    unregister_object(object);
    free(object);
    return simgpu_should_fail(function) ? CUDNN_STATUS_INTERNAL_ERROR : CUDNN_STATUS_SUCCESS;
}

#define WRAPPED_DESCRIPTOR(Name, kind)                                                                                 \
    cudnnStatus_t cudnnCreate##Name##Descriptor(cudnn##Name##Descriptor_t *result) {                                   \
        FAIL_ON_REQUEST();                                                                                             \
        cudnnStatus_t status = real()->cudnnCreate##Name##Descriptor(result);                                          \
        if (!status)                                                                                                   \
            *result = (void *)create(kind, *result);                                                                   \
        return status;                                                                                                 \
    }                                                                                                                  \
    cudnnStatus_t cudnnDestroy##Name##Descriptor(cudnn##Name##Descriptor_t descriptor) {                               \
        Object *object = live(descriptor, kind);                                                                       \
        if (object)                                                                                                    \
            real()->cudnnDestroy##Name##Descriptor(object->real);                                                      \
        return destroy(__func__, object);                                                                              \
    }

WRAPPED_DESCRIPTOR(Tensor, TENSOR_DESCRIPTOR)
WRAPPED_DESCRIPTOR(RNN, RNN_DESCRIPTOR)
WRAPPED_DESCRIPTOR(RNNData, RNN_DATA_DESCRIPTOR)

// The real library cannot set one of these without a device.
cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t *result) {
    FAIL_ON_REQUEST();
    *result = (void *)create(DROPOUT_DESCRIPTOR, NULL);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t descriptor) {
    return destroy(__func__, live(descriptor, DROPOUT_DESCRIPTOR));
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float rate,
                                        void *states, size_t bytes, unsigned long long seed) {
    (void)seed;
    FAIL_ON_REQUEST();
    Object *object = live(descriptor, DROPOUT_DESCRIPTOR);
    if (!object || handle_fault(handle) || rate != 0 || states || bytes)
        return refuse(__func__,
                      "the descriptor or the handle cannot be used, or there is dropout, which the stand-in lacks");
    object->is_set = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t descriptor, cudnnDataType_t type, int rank,
                                         const int extents[], const int strides[]) {
    FAIL_ON_REQUEST();
    Object *object = live(descriptor, TENSOR_DESCRIPTOR);
    if (!object || !is_known(type) || rank != 3 || strides[2] != 1 || strides[1] != extents[2] ||
        strides[0] != extents[1] * extents[2])
        return refuse(__func__, "the descriptor is not alive, or the tensor is not a dense 3-D one of f32 or f16");
    cudnnStatus_t status = real()->cudnnSetTensorNdDescriptor(object->real, type, rank, extents, strides);
    *object = (Object){object->real, !status, .extents = {extents[0], extents[1], extents[2]}, element_of(type)};
    return status;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t descriptor, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t mode,
                                       cudnnRNNBiasMode_t biases, cudnnDirectionMode_t directions,
                                       cudnnRNNInputMode_t input_mode, cudnnDataType_t type, cudnnDataType_t precision,
                                       cudnnMathType_t math, int32_t inputs, int32_t hidden, int32_t projection,
                                       int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    FAIL_ON_REQUEST();
    Object *object = live(descriptor, RNN_DESCRIPTOR);
    if (!object || !ready(dropout, DROPOUT_DESCRIPTOR))
        return refuse(__func__, "a descriptor is not alive");
    if (biases != CUDNN_RNN_DOUBLE_BIAS || directions != CUDNN_UNIDIRECTIONAL || input_mode != CUDNN_LINEAR_INPUT ||
        !is_known(type) || precision != CUDNN_DATA_FLOAT || projection != hidden || layers != 1)
        return refuse(__func__, "the stand-in has only one plain layer in one direction, computed in f32");
    cudnnStatus_t status =
        real()->cudnnSetRNNDescriptor_v8(object->real, algorithm, mode, biases, directions, input_mode, type, precision,
                                         math, inputs, hidden, projection, layers, NULL, flags);
    *object = (Object){object->real, !status,
                       .layer = {mode, inputs, hidden, math != CUDNN_FMA_MATH, element_of(type), algorithm}};
    return status;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t descriptor, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int rows, int width,
                                        const int lengths[], void *fill) {
    FAIL_ON_REQUEST();
    Object *object = live(descriptor, RNN_DATA_DESCRIPTOR);
    bool is_dense = is_known(type) && layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
    for (int i = 0; i < rows; i++)
        is_dense &= lengths[i] == steps;
    if (!object || !is_dense)
        return refuse(__func__, "the descriptor is not alive, or the rows are not packed floats of one length");
    cudnnStatus_t status =
        real()->cudnnSetRNNDataDescriptor(object->real, type, layout, steps, rows, width, lengths, fill);
    *object = (Object){object->real, !status, .extents = {steps, rows, width}, element_of(type)};
    return status;
}

// The weight space

enum { MAX_GATES = 4, GAP = 12 };

static int gate_count(const Layer *layer) { return layer->mode == CUDNN_LSTM ? 4 : layer->mode == CUDNN_GRU ? 3 : 1; }

static int64_t depth_of(const Layer *layer, int id) { return id < gate_count(layer) ? layer->inputs : layer->hidden; }

// In elements. The pieces run from the last id to the first, each a gap, the bias and then the matrix. Id -1 is the
// end.
static int64_t start_of(const Layer *layer, int id) {
    int64_t start = 0;
    for (int later = id + 1; later < 2 * gate_count(layer); later++)
        start += GAP + layer->hidden * (1 + depth_of(layer, later));
    return id < 0 ? start : start + GAP;
}

static size_t weight_bytes(const Layer *layer) { return start_of(layer, -1) * element_size(layer->type); }

// It grows with the sequences as the real library's does, but so fast that a small test outgrows a workspace.
static size_t workspace_bytes(const Layer *layer, const Object *x) {
    return (size_t)x->extents[0] * (x->extents[1] * layer->hidden * MAX_GATES * sizeof(float) + (1 << 18));
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, size_t *bytes) {
    FAIL_ON_REQUEST();
    const Object *rnn = ready(descriptor, RNN_DESCRIPTOR);
    if (!rnn || handle_fault(handle))
        return refuse(__func__, "the descriptor or the handle cannot be used");
    *bytes = weight_bytes(&rnn->layer);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, int32_t layer,
                                      size_t bytes, const void *space, int32_t id, cudnnTensorDescriptor_t matrix,
                                      void **matrix_address, cudnnTensorDescriptor_t bias, void **bias_address) {
    FAIL_ON_REQUEST();
    const Object *rnn = ready(descriptor, RNN_DESCRIPTOR);
    if (!rnn || handle_fault(handle) || !live(matrix, TENSOR_DESCRIPTOR) || !live(bias, TENSOR_DESCRIPTOR))
        return refuse(__func__, "a descriptor or the handle cannot be used");
    if (layer != 0 || id < 0 || id >= 2 * gate_count(&rnn->layer) || bytes < weight_bytes(&rnn->layer))
        return refuse(__func__, "there is no such piece, or the weight space is too small");
    uintptr_t start = (uintptr_t)space + start_of(&rnn->layer, id) * element_size(rnn->layer.type);
    *bias_address = (void *)start;
    *matrix_address = (void *)(start + rnn->layer.hidden * element_size(rnn->layer.type));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, cudnnForwardMode_t mode,
                                        cudnnRNNDataDescriptor_t data, size_t *workspace, size_t *reserve) {
    FAIL_ON_REQUEST();
    const Object *rnn = ready(descriptor, RNN_DESCRIPTOR), *x = ready(data, RNN_DATA_DESCRIPTOR);
    if (!rnn || !x || handle_fault(handle) || mode != CUDNN_FWD_MODE_INFERENCE)
        return refuse(__func__, "a descriptor or the handle cannot be used, or the mode is not inference");
    *workspace = workspace_bytes(&rnn->layer, x);
    *reserve = 0;
    return CUDNN_STATUS_SUCCESS;
}

// Execution

// The ranges of a call. Those of the states may be absent.
enum { LENGTHS, X, WEIGHTS, FIRST_H, FIRST_C, Y, LAST_H, LAST_C, WORKSPACE, ROLES };

typedef struct {
    Layer layer;
    int64_t steps, rows;
    int range_of[ROLES]; // -1 for one that is absent
    int64_t elements[ROLES];
} Forward;

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// `sums` are those of the input's gates and then of the state's.
static void update(cudnnRNNMode_t mode, const float *sums, float *h, float *c) {
    if (mode == CUDNN_LSTM) {
        *c = sigmoid(sums[1] + sums[5]) * *c + sigmoid(sums[0] + sums[4]) * tanhf(sums[2] + sums[6]);
        *h = sigmoid(sums[3] + sums[7]) * tanhf(*c);
    } else if (mode == CUDNN_GRU) {
        float kept = sigmoid(sums[1] + sums[4]);
        *h = kept * *h + (1 - kept) * tanhf(sums[2] + sigmoid(sums[0] + sums[3]) * sums[5]);
    } else {
        *h = mode == CUDNN_RNN_RELU ? fmaxf(sums[0] + sums[1], 0) : tanhf(sums[0] + sums[1]);
    }
}

static void run_row(const Forward *f, float *const *data, Product *products, int64_t row) {
    const Layer *layer = &f->layer;
    const int ids = 2 * gate_count(layer);
    const size_t bytes = layer->hidden * sizeof(float);
    float *state[] = {allocate(bytes), allocate(bytes)};
    for (int i = 0; i < 2; i++)
        if (data[FIRST_H + i])
            memcpy(state[i], data[FIRST_H + i] + row * layer->hidden, bytes);
    for (int64_t at = row; at < f->steps * f->rows; at += f->rows) {
        for (int id = 0; id < ids; id++) {
            memcpy(products[id].row, id < ids / 2 ? data[X] + at * layer->inputs : state[0],
                   products[id].depth * sizeof(float));
            product_multiply_row(&products[id]);
        }
        for (int64_t j = 0; j < layer->hidden; j++) {
            float sums[2 * MAX_GATES] = {0};
            for (int id = 0; id < ids; id++)
                sums[id] = products[id].sums[j] + data[WEIGHTS][start_of(layer, id) + j];
            update(layer->mode, sums, &state[0][j], &state[1][j]);
            for (int i = 0; i < 2; i++) { // the state is stored between steps
                char stored[sizeof(float)] __attribute__((aligned(4)));
                store_element(stored, 0, layer->type, state[i][j]);
                state[i][j] = load_element(stored, 0, layer->type);
            }
        }
        memcpy(data[Y] + at * layer->hidden, state[0], bytes);
    }
    for (int i = 0; i < 2; i++) {
        if (data[LAST_H + i])
            memcpy(data[LAST_H + i] + row * layer->hidden, state[i], bytes);
        free(state[i]);
    }
}

static void run_forward(const void *context, void *const *ranges) {
    const Forward *f = context;
    const Layer *layer = &f->layer;
    float *data[ROLES] = {0}; // copies in f32
    for (int role = X; role < WORKSPACE; role++) {
        data[role] = f->range_of[role] < 0 ? NULL : allocate(f->elements[role] * sizeof(float));
        for (int64_t i = 0; data[role] && role < Y && i < f->elements[role]; i++)
            data[role][i] = load_element(ranges[f->range_of[role]], i, layer->type);
    }
    Product products[2 * MAX_GATES];
    for (int id = 0; id < 2 * gate_count(layer); id++) {
        const int64_t depth = depth_of(layer, id);
        products[id] = product_create(depth, layer->hidden, layer->is_tf32);
        for (int64_t i = 0; i < depth * layer->hidden; i++)
            product_set_weight(&products[id], i % depth, i / depth,
                               data[WEIGHTS][start_of(layer, id) + layer->hidden + i]);
    }
    for (int64_t row = 0; row < f->rows; row++) {
        if (((const int32_t *)ranges[f->range_of[LENGTHS]])[row] != f->steps)
            simgpu_report("cudnnRNNForward: the lengths on the device are not those of the descriptor");
        run_row(f, data, products, row);
    }
    for (int id = 0; id < 2 * gate_count(layer); id++)
        product_destroy(&products[id]);
    for (int role = X; role < WORKSPACE; role++) {
        for (int64_t i = 0; data[role] && role >= Y && i < f->elements[role]; i++)
            store_element(ranges[f->range_of[role]], i, layer->type, data[role][i]);
        free(data[role]);
    }
}

static bool has_extents(const Object *object, Element type, int64_t first, int64_t second, int64_t third) {
    return object && object->type == type && object->extents[0] == first && object->extents[1] == second &&
           object->extents[2] == third;
}

static cudnnStatus_t enqueue(CUstream stream, Forward *f, const SimRange *by_role) {
    SimRange ranges[ROLES];
    int count = 0;
    for (int role = 0; role < ROLES; role++) {
        f->range_of[role] = by_role[role].address ? count : -1;
        f->elements[role] = (int64_t)(by_role[role].bytes / element_size(f->layer.type));
        if (!by_role[role].address)
            continue;
        for (int i = 0; by_role[role].use != SIM_READ && i < count; i++)
            if (ranges_overlap(ranges[i], by_role[role]))
                return refuse("cudnnRNNForward", "a result overlaps another operand");
        ranges[count++] = by_role[role];
    }
    CUresult result = simgpu_enqueue(stream, "cudnnRNNForward", ranges, count, run_forward, f, sizeof *f);
    return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, cudnnForwardMode_t mode,
                              const int32_t lengths[], cudnnRNNDataDescriptor_t x_descriptor, const void *x,
                              cudnnRNNDataDescriptor_t y_descriptor, void *y, cudnnTensorDescriptor_t h_descriptor,
                              const void *first_h, void *last_h, cudnnTensorDescriptor_t c_descriptor,
                              const void *first_c, void *last_c, size_t weight_space_bytes, const void *weights,
                              size_t given_workspace_bytes, void *workspace, size_t reserve_bytes, void *reserve) {
    FAIL_ON_REQUEST();
    const Object *rnn = ready(descriptor, RNN_DESCRIPTOR), *input = ready(x_descriptor, RNN_DATA_DESCRIPTOR);
    if (!rnn || !input || handle_fault(handle) || mode != CUDNN_FWD_MODE_INFERENCE || reserve_bytes || reserve)
        return refuse(__func__, "a descriptor or the handle cannot be used, or the call is not for inference");
    Forward f = {rnn->layer, input->extents[0], .rows = input->extents[1]};
    const int64_t hidden = f.layer.hidden;
    // The real limits depend on the GPU. These only show that a caller copes with some.
    if (f.layer.algorithm != CUDNN_RNN_ALGO_STANDARD &&
        hidden > (f.layer.algorithm == CUDNN_RNN_ALGO_PERSIST_STATIC ? 64 : 8))
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (input->extents[2] != f.layer.inputs || input->type != f.layer.type ||
        !has_extents(ready(y_descriptor, RNN_DATA_DESCRIPTOR), f.layer.type, f.steps, f.rows, hidden) ||
        !has_extents(ready(h_descriptor, TENSOR_DESCRIPTOR), f.layer.type, 1, f.rows, hidden) ||
        (f.layer.mode == CUDNN_LSTM &&
         !has_extents(ready(c_descriptor, TENSOR_DESCRIPTOR), f.layer.type, 1, f.rows, hidden)))
        return refuse(__func__, "the descriptors' types and extents do not fit together");
    if (!lengths || !x || !y || !weights || !workspace || weight_space_bytes < weight_bytes(&f.layer) ||
        given_workspace_bytes < workspace_bytes(&f.layer, input))
        return refuse(__func__, "an operand is null, or the weight space or the workspace is too small");
    const size_t size = element_size(f.layer.type), step_bytes = f.rows * hidden * size;
    SimRange ranges[ROLES] = {
        [LENGTHS] = {device_address(lengths), f.rows * sizeof *lengths, SIM_READ},
        [X] = {device_address(x), f.steps * f.rows * f.layer.inputs * size, SIM_READ},
        [WEIGHTS] = {device_address(weights), weight_bytes(&f.layer), SIM_READ},
        [FIRST_H] = {device_address(first_h), step_bytes, SIM_READ},
        [FIRST_C] = {device_address(first_c), step_bytes, SIM_READ},
        [Y] = {device_address(y), f.steps * step_bytes, SIM_WRITE},
        [LAST_H] = {device_address(last_h), step_bytes, SIM_WRITE},
        [LAST_C] = {device_address(last_c), step_bytes, SIM_WRITE},
        [WORKSPACE] = {device_address(workspace), given_workspace_bytes, SIM_SCRATCH},
    };
    for (int role = X; role < ROLES; role++)
        if (ranges[role].address % 16)
            return refuse(__func__, "an operand is misaligned: it must be aligned to 16 bytes");
    return enqueue(handle->stream, &f, ranges);
}
