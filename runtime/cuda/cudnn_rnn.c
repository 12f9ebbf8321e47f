// One direction of a recurrent layer through cuDNN's RNN API.
#include "runtime/cuda/cudnn_calls.h"

#include <stdlib.h>
#include <string.h>

enum { STATE_ALIGNMENT = 16 };

// The persistent ones keep the weights on the chip from step to step, and take only some sizes.
static const cudnnRNNAlgo_t algorithms[] = {CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_ALGO_PERSIST_STATIC,
                                            CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H};

typedef struct {
    RnnSizes sizes;
    cudnnDataType_t type;
    cudnnMathType_t math;
    size_t element_bytes;
    cudnnDropoutDescriptor_t no_dropout;
    cudnnRNNDescriptor_t layer;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias; // cuDNN describes a piece of the weights in the last two
    size_t step_bytes, library_bytes;            // of one state; and of the workspace, the part that is cuDNN's
} RnnCall;

static cudnnRNNMode_t mode_of(const RnnSizes *sizes) {
    static const cudnnRNNMode_t modes[] = {CUDNN_RNN_RELU, CUDNN_RNN_TANH, CUDNN_LSTM, CUDNN_GRU};
    return modes[sizes->cell];
}

// A projection as wide as the state means none.
static void describe_layer(Calls *calls, RnnCall *call, cudnnRNNAlgo_t algorithm) {
    const RnnSizes *sizes = &call->sizes;
    const int hidden = (int)sizes->hidden, extents[] = {1, (int)sizes->rows, hidden},
              strides[] = {extents[1] * hidden, hidden, 1};
    CALL(calls, cudnnCreateDropoutDescriptor, &call->no_dropout);
    CALL(calls, cudnnSetDropoutDescriptor, call->no_dropout, calls->handle, 0, NULL, 0, 0);
    CALL(calls, cudnnCreateRNNDescriptor, &call->layer);
    CALL(calls, cudnnSetRNNDescriptor_v8, call->layer, algorithm, mode_of(sizes), CUDNN_RNN_DOUBLE_BIAS,
         CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, call->type, CUDNN_DATA_FLOAT, call->math, (int)sizes->inputs, hidden,
         hidden, 1, call->no_dropout, CUDNN_RNN_PADDED_IO_DISABLED);
    CALL(calls, cudnnCreateTensorDescriptor, &call->state);
    CALL(calls, cudnnSetTensorNdDescriptor, call->state, call->type, 3, extents, strides);
}

// With rows of one length, the packed layout is the dense one.
static void describe_sequences(Calls *calls, const RnnCall *call, int64_t width, const int *lengths,
                               cudnnRNNDataDescriptor_t *data) {
    CALL(calls, cudnnCreateRNNDataDescriptor, data);
    CALL(calls, cudnnSetRNNDataDescriptor, *data, call->type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
         (int)call->sizes.steps, (int)call->sizes.rows, (int)width, lengths, NULL);
}

// cuDNN numbers the gates as Paddle orders them, first for the input and then for the state. Given no weight space, it
// answers with offsets.
static void locate_weights(Calls *calls, RnnCall *call, PlanFacts *needs) {
    const int gates = mode_of(&call->sizes) == CUDNN_LSTM ? 4 : mode_of(&call->sizes) == CUDNN_GRU ? 3 : 1;
    const size_t bias_bytes = (size_t)call->sizes.hidden * call->element_bytes;
    size_t next_matrix = 0, next_bias = gates * bias_bytes * (size_t)(call->sizes.inputs + call->sizes.hidden);
    CALL(calls, cudnnCreateTensorDescriptor, &call->matrix);
    CALL(calls, cudnnCreateTensorDescriptor, &call->bias);
    CALL(calls, cudnnGetRNNWeightSpaceSize, calls->handle, call->layer, &needs->packed_bytes);
    for (int id = 0; id < 2 * gates; id++) {
        void *matrix = NULL, *bias = NULL;
        CALL(calls, cudnnGetRNNWeightParams, calls->handle, call->layer, 0, needs->packed_bytes, NULL, id, call->matrix,
             &matrix, call->bias, &bias);
        size_t matrix_bytes = bias_bytes * (size_t)(id < gates ? call->sizes.inputs : call->sizes.hidden);
        needs->pieces[needs->piece_count++] = (WeightPiece){next_matrix, (uintptr_t)matrix, matrix_bytes};
        needs->pieces[needs->piece_count++] = (WeightPiece){next_bias, (uintptr_t)bias, bias_bytes};
        next_matrix += matrix_bytes;
        next_bias += bias_bytes;
    }
}

// The first c and the last state lie whole steps from an aligned address. Where that misaligns them, cuDNN gets copies,
// which follow its part of the workspace. This is the offset of one.
static size_t spare_state(const RnnCall *call, size_t index) {
    size_t bytes = call->step_bytes % STATE_ALIGNMENT ? round_up(call->step_bytes, FORMAT_ALIGNMENT) : 0;
    return round_up(call->library_bytes, FORMAT_ALIGNMENT) + index * bytes;
}

static CallOutcome make_call_at(const LibraryStream *on, const LibraryProblem *problem, int place, LibraryCall *made,
                                irc_error *error) {
    const RnnSizes *sizes = &problem->rnn;
    made->facts.place = place;
    if (sizes->steps * sizes->rows > INT32_MAX / (sizes->inputs > sizes->hidden ? sizes->inputs : sizes->hidden)) {
        irc_fail(error, IRC_DEVICE_ERROR, "cuDNN takes sequences of fewer than 2^31 elements; feed a smaller batch");
        return CALL_FAILED;
    }
    RnnCall *call = made->state = calloc(1, sizeof *call);
    int *lengths = call ? calloc((size_t)sizes->rows, sizeof *lengths) : NULL;
    if (!lengths) {
        irc_out_of_memory(error);
        return CALL_FAILED;
    }
    for (int64_t i = 0; i < sizes->rows; i++)
        lengths[i] = (int)sizes->steps;
    call->sizes = *sizes;
    call->element_bytes = (size_t)element_bytes(problem);
    call->type = problem->precision == CALL_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    // The default allows TF32, which FMA math forbids.
    call->math = problem->precision == CALL_F16    ? CUDNN_TENSOR_OP_MATH
                 : problem->precision == CALL_TF32 ? CUDNN_DEFAULT_MATH
                                                   : CUDNN_FMA_MATH;
    Calls calls = {.api = on->api, .handle = on->handle, .error = error};
    describe_layer(&calls, call, algorithms[place]);
    describe_sequences(&calls, call, sizes->inputs, lengths, &call->x);
    describe_sequences(&calls, call, sizes->hidden, lengths, &call->y);
    free(lengths);
    locate_weights(&calls, call, &made->facts);
    CALL(&calls, cudnnGetRNNTempSpaceSizes, calls.handle, call->layer, CUDNN_FWD_MODE_INFERENCE, call->x,
         &call->library_bytes, &(size_t){0});
    call->step_bytes = (size_t)(sizes->rows * sizes->hidden) * call->element_bytes;
    made->facts.workspace_bytes = spare_state(call, 2);
    return is_going(&calls) ? CALL_MADE : CALL_FAILED;
}

static void destroy_call(const void *functions, void *made) {
    const Cudnn *api = functions;
    RnnCall *call = made;
#define DESTROY(kind, descriptor) ((descriptor) ? (void)api->cudnnDestroy##kind##Descriptor(descriptor) : (void)0)
    DESTROY(Tensor, call->bias);
    DESTROY(Tensor, call->matrix);
    DESTROY(Tensor, call->state);
    DESTROY(RNNData, call->y);
    DESTROY(RNNData, call->x);
    DESTROY(RNN, call->layer);
    DESTROY(Dropout, call->no_dropout);
#undef DESTROY
    free(call);
}

static bool is_packed_alike(const PlanFacts *a, const PlanFacts *b) {
    return a->packed_bytes == b->packed_bytes && !memcmp(a->pieces, b->pieces, sizeof a->pieces);
}

// Weights are packed once for all plans, so another algorithm must want them as the standard one does.
static CallOutcome make_call(const LibraryStream *on, const LibraryProblem *problem, const CallRequest *request,
                             LibraryCall *made, irc_error *error) {
    CallOutcome outcome = make_call_at(on, problem, 0, made, error);
    if (outcome != CALL_MADE || !request->terms.from)
        return outcome;
    const PlanFacts standard = made->facts;
    for (int place = request->terms.from; place < (int)(sizeof algorithms / sizeof *algorithms); place++) {
        if (made->state)
            destroy_call(on->api, made->state);
        *made = (LibraryCall){0};
        if (make_call_at(on, problem, place, made, error) == CALL_MADE && is_packed_alike(&made->facts, &standard))
            return CALL_MADE;
    }
    return CALL_DECLINED;
}

static bool run_call(const LibraryStream *on, const LibraryCall *made, LibraryOperands operands, irc_error *error) {
    const RnnCall *call = made->state;
    const size_t bytes = call->step_bytes;
    const bool has_c = mode_of(&call->sizes) == CUDNN_LSTM, is_copied = bytes % STATE_ALIGNMENT;
    const CUdeviceptr own_c = operands.state + bytes, own_last = operands.out + (size_t)call->sizes.steps * bytes;
    const CUdeviceptr c = is_copied ? operands.workspace + spare_state(call, 0) : own_c;
    const CUdeviceptr last = is_copied ? operands.workspace + spare_state(call, 1) : own_last;
    if (is_copied && has_c && !CU(on->driver, cuMemcpyDtoDAsync, c, own_c, bytes, on->stream))
        return false;
    Calls calls = {.api = on->api, .handle = on->handle, .error = error};
    CALL(&calls, cudnnRNNForward, calls.handle, call->layer, CUDNN_FWD_MODE_INFERENCE, device_pointer(operands.lengths),
         call->x, device_pointer(operands.x), call->y, device_pointer(operands.out), call->state,
         device_pointer(operands.state), device_pointer(has_c ? 0 : last), call->state, device_pointer(has_c ? c : 0),
         device_pointer(has_c ? last : 0), made->facts.packed_bytes, device_pointer(operands.weights),
         call->library_bytes, device_pointer(operands.workspace), 0, NULL);
    return is_going(&calls) && (!is_copied || CU(on->driver, cuMemcpyDtoDAsync, own_last, last, bytes, on->stream));
}

const LibraryKind irc_cudnn_rnn_kind = {CUDNN_LIBRARY, .list_count = 1, .make_call = make_call,
                                        .destroy_call = destroy_call, .run_call = run_call};
