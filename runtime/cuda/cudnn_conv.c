// Conv through cuDNN's backend API: describe a graph, ask the heuristics for engines, and take the first that suits.
#include "runtime/cuda/cudnn_calls.h"

#include <inttypes.h>
#include <stdlib.h>

// The tensors' ids. The last three are virtual: they lie between fused operations and have no memory.
enum {
    TENSOR_X = 1,
    TENSOR_WEIGHTS,
    TENSOR_OUT,
    TENSOR_BIAS,
    TENSOR_RESIDUAL,
    TENSOR_CONVOLVED,
    TENSOR_ADDED,
    TENSOR_BIASED
};

enum {
    MAX_DESCRIPTORS = 19, // a plan's: eight tensors, four operations with their settings, graph, configuration, plan
    MAX_ALIGNMENT = 16,   // no engine gains from more
};

typedef struct {
    Descriptor owned[MAX_DESCRIPTORS]; // a descriptor may refer to those that it was made from, so all are kept
    int owned_count;
    Descriptor plan;
    bool has_bias, has_residual;
} ConvCall;

static Descriptor keep(ConvCall *call, Descriptor descriptor) { return call->owned[call->owned_count++] = descriptor; }

// The graph

typedef struct {
    Calls *calls;
    ConvCall *call;
    const ConvSizes *sizes;
    int64_t alignment;
    cudnnDataType_t stored; // the virtual tensors are f32
} GraphBuilder;

static const cudnnDataType_t f32 = CUDNN_DATA_FLOAT;

// cuDNN lists extents in NCHW order whatever the layout; the strides make it channels-last.
static Descriptor describe_tensor(const GraphBuilder *builder, int64_t id, int64_t count, int64_t height, int64_t width,
                                  int64_t channels) {
    Calls *calls = builder->calls;
    const int64_t extents[] = {count, channels, height, width};
    const int64_t strides[] = {height * width * channels, 1, width * channels, channels};
    const bool is_virtual = id >= TENSOR_CONVOLVED;
    Descriptor tensor = keep(builder->call, create(calls, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    SET(calls, tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, is_virtual ? &f32 : &builder->stored);
    SET(calls, tensor, TENSOR_DIMENSIONS, INT64, 4, extents);
    SET(calls, tensor, TENSOR_STRIDES, INT64, 4, strides);
    SET(calls, tensor, TENSOR_UNIQUE_ID, INT64, 1, &id);
    SET(calls, tensor, TENSOR_BYTE_ALIGNMENT, INT64, 1, &builder->alignment);
    SET(calls, tensor, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual);
    return finalize(calls, tensor);
}

static Descriptor describe_result(const GraphBuilder *builder, int64_t id) {
    const ConvSizes *sizes = builder->sizes;
    return describe_tensor(builder, id, sizes->images, sizes->out_height, sizes->out_width, sizes->columns);
}

// Up to `stride` amounts give the same extent. The near end's is best, since many engines pad only evenly.
static int64_t far_padding(int64_t extent, int64_t out_extent, int64_t window, int64_t stride, int64_t dilation,
                           int64_t near_padding) {
    int64_t least = (out_extent - 1) * stride + (window - 1) * dilation + 1 - extent - near_padding;
    if (least <= near_padding && near_padding < least + stride)
        return near_padding;
    return least > 0 ? least : 0;
}

static Descriptor describe_window(const GraphBuilder *builder) {
    Calls *calls = builder->calls;
    const ConvSizes *sizes = builder->sizes;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t rank = 2, strides[] = {sizes->stride_y, sizes->stride_x};
    const int64_t dilations[] = {sizes->dilation_y, sizes->dilation_x}, near[] = {sizes->pad_top, sizes->pad_left};
    const int64_t far[] = {
        far_padding(sizes->height, sizes->out_height, sizes->window_height, strides[0], dilations[0], near[0]),
        far_padding(sizes->width, sizes->out_width, sizes->window_width, strides[1], dilations[1], near[1])};
    Descriptor window = keep(builder->call, create(calls, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR));
    SET(calls, window, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &f32);
    SET(calls, window, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode);
    SET(calls, window, CONVOLUTION_SPATIAL_DIMS, INT64, 1, &rank);
    SET(calls, window, CONVOLUTION_FILTER_STRIDES, INT64, rank, strides);
    SET(calls, window, CONVOLUTION_DILATIONS, INT64, rank, dilations);
    SET(calls, window, CONVOLUTION_PRE_PADDINGS, INT64, rank, near);
    SET(calls, window, CONVOLUTION_POST_PADDINGS, INT64, rank, far);
    return finalize(calls, window);
}

// The number of groups follows from the channels of x and of the filter.
static Descriptor describe_conv(const GraphBuilder *builder, Descriptor result) {
    Calls *calls = builder->calls;
    const ConvSizes *sizes = builder->sizes;
    const float alpha = 1, beta = 0;
    Descriptor x =
        describe_tensor(builder, TENSOR_X, sizes->images, sizes->height, sizes->width, sizes->groups * sizes->depth);
    Descriptor weights = describe_tensor(builder, TENSOR_WEIGHTS, sizes->columns, sizes->window_height,
                                         sizes->window_width, sizes->depth);
    Descriptor window = describe_window(builder);
    Descriptor conv = keep(builder->call, create(calls, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR));
    LINK(calls, conv, OPERATION_CONVOLUTION_FORWARD_X, x);
    LINK(calls, conv, OPERATION_CONVOLUTION_FORWARD_W, weights);
    LINK(calls, conv, OPERATION_CONVOLUTION_FORWARD_Y, result);
    LINK(calls, conv, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window);
    SET(calls, conv, OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, &alpha);
    SET(calls, conv, OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, &beta);
    return finalize(calls, conv);
}

// `second` is null for a unary operation.
static Descriptor describe_pointwise(const GraphBuilder *builder, cudnnPointwiseMode_t mode, Descriptor first,
                                     Descriptor second, Descriptor result) {
    Calls *calls = builder->calls;
    Descriptor settings = keep(builder->call, create(calls, CUDNN_BACKEND_POINTWISE_DESCRIPTOR));
    SET(calls, settings, POINTWISE_MODE, POINTWISE_MODE, 1, &mode);
    SET(calls, settings, POINTWISE_MATH_PREC, DATA_TYPE, 1, &f32);
    finalize(calls, settings);
    Descriptor operation = keep(builder->call, create(calls, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR));
    LINK(calls, operation, OPERATION_POINTWISE_PW_DESCRIPTOR, settings);
    LINK(calls, operation, OPERATION_POINTWISE_XDESC, first);
    if (second)
        LINK(calls, operation, OPERATION_POINTWISE_BDESC, second);
    LINK(calls, operation, OPERATION_POINTWISE_YDESC, result);
    return finalize(calls, operation);
}

// The residual comes before the bias, since that is the order of cuDNN's precompiled fused engines.
static Descriptor describe_graph(const GraphBuilder *builder, const LibraryProblem *problem) {
    Calls *calls = builder->calls;
    Descriptor value = describe_result(builder, has_epilogue(problem) ? TENSOR_CONVOLVED : TENSOR_OUT);
    Descriptor operations[4] = {describe_conv(builder, value)};
    int64_t count = 1;
    if (problem->has_residual) {
        Descriptor residual = describe_result(builder, TENSOR_RESIDUAL);
        Descriptor added = describe_result(builder, problem->has_bias || problem->has_relu ? TENSOR_ADDED : TENSOR_OUT);
        operations[count++] = describe_pointwise(builder, CUDNN_POINTWISE_ADD, value, residual, added);
        value = added;
    }
    if (problem->has_bias) {
        Descriptor bias = describe_tensor(builder, TENSOR_BIAS, 1, 1, 1, builder->sizes->columns);
        Descriptor biased = describe_result(builder, problem->has_relu ? TENSOR_BIASED : TENSOR_OUT);
        operations[count++] = describe_pointwise(builder, CUDNN_POINTWISE_ADD, value, bias, biased);
        value = biased;
    }
    if (problem->has_relu) {
        Descriptor out = describe_result(builder, TENSOR_OUT);
        operations[count++] = describe_pointwise(builder, CUDNN_POINTWISE_RELU_FWD, value, NULL, out);
    }
    Descriptor graph = keep(builder->call, create(calls, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
    SET(calls, graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, count, operations);
    SET(calls, graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &calls->handle);
    return finalize(calls, graph);
}

// The engine

// The second holds the engines of last resort.
static const cudnnBackendHeurMode_t lists[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
static const char *const precision_names[] = {
    [CALL_F32] = "strict f32", [CALL_TF32] = "TF32", [CALL_F16] = "f16", [CALL_BF16] = "bf16"};

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

// A precision lets an engine round its factors, and no more. Winograd's and Fourier's transforms also mix an input into
// results that do not read it, where an infinity or a huge value spoils them.
static unsigned unwanted_notes(const LibraryProblem *problem) {
    return NOTE(DOWN_CONVERT_INPUTS) | NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(NONDETERMINISTIC) | NOTE(WINOGRAD) |
           NOTE(FFT) | (problem->precision == CALL_F32 ? NOTE(TENSOR_CORE) : 0);
}

typedef struct {
    int64_t number;
    unsigned notes; // a bit for each numerical one
    bool compiles;
} Engine;

static unsigned read_notes(Calls *calls, Descriptor engine, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type) {
    enum { MAX_NOTES = 32 }; // a later cuDNN may know more than its header does
    unsigned notes[MAX_NOTES], bits = 0;
    int64_t count = 0;
    CALL(calls, cudnnBackendGetAttribute, engine, name, type, MAX_NOTES, &count, notes);
    for (int64_t i = 0; is_going(calls) && i < count && i < MAX_NOTES; i++)
        bits |= notes[i] < MAX_NOTES ? 1U << notes[i] : 0;
    return bits;
}

static Engine read_engine(Calls *calls, Descriptor configuration) {
    Engine facts = {0};
    Descriptor engine = create(calls, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    GET(calls, configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &(int64_t){0}, &engine);
    GET(calls, engine, ENGINE_GLOBAL_INDEX, INT64, 1, &(int64_t){0}, &facts.number);
    facts.notes = read_notes(calls, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
    facts.compiles = read_notes(calls, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE) &
                     1U << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    destroy(calls->api, engine);
    return facts;
}

// Null if the engine turns the problem down.
static Descriptor build_plan(Calls *calls, Descriptor configuration, int64_t *workspace) {
    Descriptor plan = create(calls, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    SET(calls, plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, &calls->handle);
    LINK(calls, plan, EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    bool is_described = is_going(calls);
    finalize(calls, plan);
    bool is_built = is_going(calls);
    // The heuristics only guess, and engines refuse with statuses of every category.
    if (is_described && !is_out_of_memory(calls->status))
        calls->status = CUDNN_STATUS_SUCCESS;
    if (is_built)
        GET(calls, plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &(int64_t){0}, workspace);
    if (is_built && is_going(calls))
        return plan;
    destroy(calls->api, plan);
    return NULL;
}

typedef struct {
    Calls *calls;
    const LibraryProblem *problem;
    const CallRequest *request;
    LibraryCall *made;
    Engine taken;
    bool passed_over_compiling;
} Search;

// The call owns the configuration once it is taken.
static bool take_if_suited(Search *search, Descriptor configuration, int place) {
    Calls *calls = search->calls;
    ConvCall *call = search->made->state;
    const PlanTerms *terms = &search->request->terms;
    Engine engine = read_engine(calls, configuration);
    if (engine.notes & unwanted_notes(search->problem))
        return false;
    if (engine.compiles && !terms->may_compile) {
        search->passed_over_compiling = true;
        return false;
    }
    int64_t workspace = 0;
    Descriptor plan = build_plan(calls, configuration, &workspace);
    if (!plan || (size_t)workspace > terms->workspace_limit) {
        destroy(calls->api, plan);
        return false;
    }
    keep(call, configuration);
    call->plan = keep(call, plan);
    search->taken = engine;
    search->made->facts = (PlanFacts){place, .was_compiled = engine.compiles, .workspace_bytes = (size_t)workspace};
    return true;
}

static void take_first_suited(Search *search, Descriptor heuristics) {
    Calls *calls = search->calls;
    Descriptor offers[MAX_OFFERS];
    int64_t capacity = 0, count = 0;
    GET(calls, heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &capacity, NULL);
    capacity = capacity < MAX_OFFERS ? capacity : MAX_OFFERS;
    if (!is_going(calls) || capacity == 0)
        return;
    for (int i = 0; i < capacity; i++)
        offers[i] = create(calls, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    GET(calls, heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, capacity, &count, offers);
    const ConvCall *call = search->made->state;
    for (int i = 0; i < capacity; i++)
        if (call->plan || i < search->request->terms.from || i >= count || !take_if_suited(search, offers[i], i))
            destroy(calls->api, offers[i]);
}

static void choose_engine(Search *search, Descriptor graph) {
    Calls *calls = search->calls;
    Descriptor heuristics = create(calls, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    LINK(calls, heuristics, ENGINEHEUR_OPERATION_GRAPH, graph);
    SET(calls, heuristics, ENGINEHEUR_MODE, HEUR_MODE, 1, &lists[search->request->list]);
    take_first_suited(search, finalize(calls, heuristics));
    destroy(calls->api, heuristics);
}

// Calls

static bool log_choice(const Search *search, irc_error *error) {
    const LibraryProblem *p = search->problem;
    const ConvSizes *c = &p->conv;
    const PlanFacts *facts = &search->made->facts;
    return irc_log_line(error,
                        "cudnn conv %s x=%ldx%ldx%ldx%ld filter=%ldx%ldx%ldx%ld stride=%ld,%ld dilation=%ld,%ld "
                        "pad=%ld,%ld bias=%ld residual=%ld relu=%ld: list=%d place=%d engine=%ld tensor_core=%d "
                        "compiled=%d workspace=%zu",
                        precision_names[p->precision], c->images, c->height, c->width, c->groups * c->depth, c->columns,
                        c->window_height, c->window_width, c->depth, c->stride_y, c->stride_x, c->dilation_y,
                        c->dilation_x, c->pad_top, c->pad_left, p->has_bias, p->has_residual, p->has_relu,
                        search->request->list, facts->place, search->taken.number,
                        (search->taken.notes & NOTE(TENSOR_CORE)) != 0, facts->was_compiled, facts->workspace_bytes);
}

static CallOutcome make_call(const LibraryStream *on, const LibraryProblem *problem, const CallRequest *request,
                             LibraryCall *made, irc_error *error) {
    ConvCall *call = made->state = calloc(1, sizeof *call);
    if (!call) {
        irc_out_of_memory(error);
        return CALL_FAILED;
    }
    static const cudnnDataType_t types[] = {[CALL_F32] = CUDNN_DATA_FLOAT,
                                            [CALL_TF32] = CUDNN_DATA_FLOAT,
                                            [CALL_F16] = CUDNN_DATA_HALF,
                                            [CALL_BF16] = CUDNN_DATA_BFLOAT16};
    call->has_bias = problem->has_bias;
    call->has_residual = problem->has_residual;
    irc_error last = {.message = "none was offered"};
    Calls calls = {.api = on->api, .handle = on->handle, .error = &last};
    const ConvSizes *sizes = &problem->conv;
    GraphBuilder builder = {&calls, call, sizes, alignment_after(request->alignment, MAX_ALIGNMENT),
                            types[problem->precision]};
    Search search = {&calls, problem, request, .made = made};
    choose_engine(&search, describe_graph(&builder, problem));
    if (call->plan)
        return !irc_plan_log() || log_choice(&search, error) ? CALL_MADE : CALL_FAILED;
    if (!is_going(&calls) && !is_unsupported(calls.status)) {
        *error = last;
        return CALL_FAILED;
    }
    irc_fail(error, IRC_DEVICE_ERROR,
             "cuDNN has no %s engine for a %" PRId64 "x%" PRId64 " conv from %" PRId64 "x%" PRId64 "x%" PRId64
             " to %" PRId64 " channels: %s",
             precision_names[problem->precision], sizes->window_height, sizes->window_width, sizes->height,
             sizes->width, sizes->groups * sizes->depth, sizes->columns,
             search.passed_over_compiling ? "its only ones are compiled for each shape, which --tune allows"
                                          : last.message);
    return CALL_DECLINED;
}

static void destroy_call(const void *api, void *made) {
    ConvCall *call = made;
    while (call->owned_count > 0)
        destroy(api, call->owned[--call->owned_count]);
    free(call);
}

static bool run_call(const LibraryStream *on, const LibraryCall *made, LibraryOperands operands, irc_error *error) {
    const ConvCall *call = made->state;
    int64_t ids[5] = {TENSOR_X, TENSOR_WEIGHTS, TENSOR_OUT}, count = 3;
    void *pointers[5] = {device_pointer(operands.x), device_pointer(operands.weights), device_pointer(operands.out)};
    if (call->has_bias) {
        ids[count] = TENSOR_BIAS;
        pointers[count++] = device_pointer(operands.bias);
    }
    if (call->has_residual) {
        ids[count] = TENSOR_RESIDUAL;
        pointers[count++] = device_pointer(operands.residual);
    }
    void *workspace = device_pointer(operands.workspace);
    Calls calls = {.api = on->api, .handle = on->handle, .error = error};
    Descriptor pack = create(&calls, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(&calls, pack, VARIANT_PACK_UNIQUE_IDS, INT64, count, ids);
    SET(&calls, pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, pointers);
    SET(&calls, pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    finalize(&calls, pack);
    CALL(&calls, cudnnBackendExecute, calls.handle, call->plan, pack);
    destroy(calls.api, pack);
    return is_going(&calls);
}

const LibraryKind irc_cudnn_conv_kind = {CUDNN_LIBRARY, .list_count = sizeof lists / sizeof *lists,
                                         .make_call = make_call, .destroy_call = destroy_call, .run_call = run_call};
