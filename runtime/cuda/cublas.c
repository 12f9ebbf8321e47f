// Matmul through cuBLASLt.
//
// A row-major matrix is its own transpose in column-major order, so out = x * y is computed as out' = y' * x': the
// library's A is the weights and its B is x. That also puts the bias, one entry a row of D, along our columns.
#include "runtime/cuda/library_kind.h"
#include "runtime/model.h"

#include <cublasLt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CUBLAS_FUNCTIONS(X)                                                                                            \
    X(cublasLtCreate)                                                                                                  \
    X(cublasLtDestroy)                                                                                                 \
    X(cublasLtGetStatusName)                                                                                           \
    X(cublasLtGetVersion)                                                                                              \
    X(cublasLtMatmul)                                                                                                  \
    X(cublasLtMatmulAlgoGetHeuristic)                                                                                  \
    X(cublasLtMatmulDescCreate)                                                                                        \
    X(cublasLtMatmulDescDestroy)                                                                                       \
    X(cublasLtMatmulDescSetAttribute)                                                                                  \
    X(cublasLtMatmulPreferenceCreate)                                                                                  \
    X(cublasLtMatmulPreferenceDestroy)                                                                                 \
    X(cublasLtMatmulPreferenceSetAttribute)                                                                            \
    X(cublasLtMatrixLayoutCreate)                                                                                      \
    X(cublasLtMatrixLayoutDestroy)                                                                                     \
    X(cublasLtMatrixLayoutSetAttribute)

typedef struct {
    CUBLAS_FUNCTIONS(LIBRARY_FIELD)
} Cublas;

#define SYMBOL(name) {#name, offsetof(Cublas, name)},
static const LibrarySymbol symbols[] = {CUBLAS_FUNCTIONS(SYMBOL)};

enum {
    OFFERS = 8,
    ADVISED_WORKSPACE = 32 << 20, // NVIDIA's figure for Hopper, which is the largest
};

typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t weights, x, out;
    cublasLtMatmulAlgo_t algorithm;
    bool has_bias, has_residual;
} MatmulCall;

static bool check(const Cublas *api, cublasStatus_t status, const char *function, irc_error *error) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return true;
    irc_fail(error, status == CUBLAS_STATUS_ALLOC_FAILED ? IRC_OUT_OF_MEMORY : IRC_DEVICE_ERROR, "%s failed with %s",
             function, api->cublasLtGetStatusName(status));
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        irc_fail_further(error, ": out of memory; free some on the GPU or feed smaller inputs");
    if (status == CUBLAS_STATUS_NOT_INITIALIZED)
        irc_fail_further(error, ": the GPU may be out of memory, or its driver too old for this cuBLASLt");
    return false;
}

// Uses the `api` and `error` in scope.
#define CALL(function, ...) check(api, api->function(__VA_ARGS__), #function, error)

static size_t version(const void *api) { return ((const Cublas *)api)->cublasLtGetVersion(); }

static bool create_handle(LibraryStream *on, irc_error *error) {
    const Cublas *api = on->api;
    cublasLtHandle_t handle = NULL;
    if (!CALL(cublasLtCreate, &handle))
        return false;
    on->handle = handle;
    return true;
}

static void destroy_handle(const LibraryStream *on) {
    const Cublas *api = on->api;
    api->cublasLtDestroy(on->handle);
}

static cudaDataType type_of(const LibraryProblem *problem) {
    static const cudaDataType types[] = {
        [CALL_F32] = CUDA_R_32F, [CALL_TF32] = CUDA_R_32F, [CALL_F16] = CUDA_R_16F, [CALL_BF16] = CUDA_R_16BF};
    return types[problem->precision];
}

// CUBLAS_COMPUTE_32F is strict.
static cublasComputeType_t compute_type_of(const LibraryProblem *problem) {
    return problem->precision == CALL_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// The bias has the type of the result.
static uint32_t epilogue_of(const LibraryProblem *problem) {
    static const uint32_t epilogues[2][2] = {{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_RELU},
                                             {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS}};
    return epilogues[problem->has_bias != 0][problem->has_relu != 0];
}

// Describes dense row-major matrices of `rows` by `columns`, as their transposes.
static bool describe_matrices(const Cublas *api, cublasLtMatrixLayout_t *layout, const LibraryProblem *problem,
                              int64_t rows, int64_t columns, irc_error *error) {
    int32_t batches = (int32_t)problem->matmul.batches;
    if (!CALL(cublasLtMatrixLayoutCreate, layout, type_of(problem), columns, rows, columns))
        return false;
    if (batches == 1)
        return true;
    int64_t stride = rows * columns;
    return CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
                sizeof batches) &&
           CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                sizeof stride);
}

static bool set_bias(const Cublas *api, const MatmulCall *call, CUdeviceptr address, irc_error *error) {
    const void *bias = device_pointer(address);
    return !call->has_bias ||
           CALL(cublasLtMatmulDescSetAttribute, call->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
}

static bool describe_operation(const Cublas *api, MatmulCall *call, const LibraryProblem *problem, irc_error *error) {
    uint32_t epilogue = epilogue_of(problem);
    // The heuristic reads only the alignment from the bias pointer. The real one is set before each run.
    const CUdeviceptr aligned_like_bias = 256;
    return CALL(cublasLtMatmulDescCreate, &call->operation, compute_type_of(problem), CUDA_R_32F) &&
           CALL(cublasLtMatmulDescSetAttribute, call->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                sizeof epilogue) &&
           set_bias(api, call, aligned_like_bias, error);
}

static uint64_t workspace_for(const CallRequest *request) {
    return request->terms.workspace_limit < ADVISED_WORKSPACE ? request->terms.workspace_limit : ADVISED_WORKSPACE;
}

static bool state_preferences(const Cublas *api, cublasLtMatmulPreference_t preference, const LibraryProblem *problem,
                              const CallRequest *request, irc_error *error) {
    const MatmulSizes *sizes = &problem->matmul;
    // The promised alignment must hold for the start of every row.
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        int64_t row_length;
    } matrices[] = {{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, sizes->columns},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, sizes->depth},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, sizes->columns},
                    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, sizes->columns}};
    for (size_t i = 0; i < sizeof matrices / sizeof *matrices; i++) {
        uint32_t bytes = (uint32_t)alignment_after(request->alignment, matrices[i].row_length * element_bytes(problem));
        if (!CALL(cublasLtMatmulPreferenceSetAttribute, preference, matrices[i].attribute, &bytes, sizeof bytes))
            return false;
    }
    uint64_t workspace = workspace_for(request);
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE; // the others add partial sums in the result's type
    return (element_bytes(problem) == sizeof(float) ||
            CALL(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
                 sizeof schemes)) &&
           CALL(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
                sizeof workspace);
}

static CallOutcome decline(const MatmulSizes *sizes, const char *reason, irc_error *error) {
    irc_fail(error, IRC_DEVICE_ERROR, "cuBLASLt cannot multiply %" PRId64 "x%" PRId64 " by %" PRId64 "x%" PRId64 ": %s",
             sizes->rows, sizes->depth, sizes->depth, sizes->columns, reason);
    return CALL_DECLINED;
}

// The question is put in the library's own terms, where m counts our columns.
static bool log_offers(const LibraryProblem *problem, const CallRequest *request,
                       const cublasLtMatmulHeuristicResult_t *offers, int count, irc_error *error) {
    char text[OFFERS * 256] = "";
    size_t used = 0;
    for (const cublasLtMatmulHeuristicResult_t *offer = offers; offer < offers + count; offer++) {
        used += (size_t)snprintf(text + used, sizeof text - used, " %d,%zu,%g", (int)offer->state, offer->workspaceSize,
                                 (double)offer->wavesCount);
        for (size_t i = 0; i < sizeof offer->algo.data / sizeof *offer->algo.data; i++)
            used += (size_t)snprintf(text + used, sizeof text - used, ",%" PRIx64, offer->algo.data[i]);
    }
    const MatmulSizes *sizes = &problem->matmul;
    return irc_log_line(error,
                        "cublasLt type=%d compute=%d epilogue=%u batches=%" PRId64 " m=%" PRId64 " n=%" PRId64
                        " k=%" PRId64 " workspace=%" PRIu64 ":%s",
                        (int)type_of(problem), (int)compute_type_of(problem), epilogue_of(problem), sizes->batches,
                        sizes->columns, sizes->rows, sizes->depth, workspace_for(request), text);
}

static CallOutcome choose_algorithm(const LibraryStream *on, LibraryCall *made, cublasLtMatmulPreference_t preference,
                                    const LibraryProblem *problem, const CallRequest *request, irc_error *error) {
    const Cublas *api = on->api;
    MatmulCall *call = made->state;
    cublasLtMatmulHeuristicResult_t offers[OFFERS] = {0};
    int count = 0;
    cublasStatus_t status = api->cublasLtMatmulAlgoGetHeuristic(
        on->handle, call->operation, call->weights, call->x, call->out, call->out, preference, OFFERS, offers, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        count = 0;
    else if (!check(api, status, "cublasLtMatmulAlgoGetHeuristic", error))
        return CALL_FAILED;
    if (irc_plan_log() && !log_offers(problem, request, offers, count, error))
        return CALL_FAILED;
    for (int place = request->terms.from; place < count; place++) {
        if (offers[place].state != CUBLAS_STATUS_SUCCESS)
            continue;
        call->algorithm = offers[place].algo;
        made->facts = (PlanFacts){place, .workspace_bytes = offers[place].workspaceSize};
        return CALL_MADE;
    }
    return decline(&problem->matmul, "it offers no algorithm on this GPU", error);
}

static CallOutcome make_call(const LibraryStream *on, const LibraryProblem *problem, const CallRequest *request,
                             LibraryCall *made, irc_error *error) {
    const Cublas *api = on->api;
    const MatmulSizes *sizes = &problem->matmul;
    if (sizes->depth > INT32_MAX || sizes->columns > INT32_MAX)
        return decline(sizes, "a row must have fewer than 2^31 elements", error);
    MatmulCall *call = made->state = calloc(1, sizeof *call);
    if (!call) {
        irc_out_of_memory(error);
        return CALL_FAILED;
    }
    call->has_bias = problem->has_bias;
    call->has_residual = problem->has_residual;
    cublasLtMatmulPreference_t preference = NULL;
    bool described = describe_operation(api, call, problem, error) &&
                     describe_matrices(api, &call->weights, problem, sizes->depth, sizes->columns, error) &&
                     describe_matrices(api, &call->x, problem, sizes->rows, sizes->depth, error) &&
                     describe_matrices(api, &call->out, problem, sizes->rows, sizes->columns, error) &&
                     CALL(cublasLtMatmulPreferenceCreate, &preference) &&
                     state_preferences(api, preference, problem, request, error);
    CallOutcome outcome = described ? choose_algorithm(on, made, preference, problem, request, error) : CALL_FAILED;
    if (preference)
        api->cublasLtMatmulPreferenceDestroy(preference);
    return outcome;
}

static void destroy_call(const void *functions, void *made) {
    const Cublas *api = functions;
    MatmulCall *call = made;
    const cublasLtMatrixLayout_t layouts[] = {call->weights, call->x, call->out};
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (layouts[i])
            api->cublasLtMatrixLayoutDestroy(layouts[i]);
    if (call->operation)
        api->cublasLtMatmulDescDestroy(call->operation);
    free(call);
}

static bool run_call(const LibraryStream *on, const LibraryCall *made, LibraryOperands operands, irc_error *error) {
    const Cublas *api = on->api;
    const MatmulCall *call = made->state;
    const float alpha = 1, beta = call->has_residual; // with a beta of 0, C is not read
    void *out = device_pointer(operands.out), *c = call->has_residual ? device_pointer(operands.residual) : out;
    return set_bias(api, call, operands.bias, error) &&
           CALL(cublasLtMatmul, on->handle, call->operation, &alpha, device_pointer(operands.weights), call->weights,
                device_pointer(operands.x), call->x, &beta, c, call->out, out, call->out, &call->algorithm,
                device_pointer(operands.workspace), made->facts.workspace_bytes, on->stream);
}

const LibraryKind irc_cublas_kind = {
    .file = "libcublasLt.so.13",
    .title = "cuBLAS 13",
    .pip_package = "nvidia-cublas",
    .symbols = symbols,
    .symbol_count = sizeof symbols / sizeof *symbols,
    .list_count = 1,
    .version = version,
    .create_handle = create_handle,
    .destroy_handle = destroy_handle,
    .make_call = make_call,
    .destroy_call = destroy_call,
    .run_call = run_call,
};
