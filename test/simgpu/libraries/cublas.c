// A stand-in for libcublasLt.so.13: matmul that sums in f32, with the argument checks that the real one makes only on a
// GPU.
#include "test/simgpu/libraries/support.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HANDLE, LAYOUT, OPERATION, PREFERENCE };
enum { A, B, C, D, MATRIX_COUNT, BIAS = MATRIX_COUNT, OPERAND_COUNT };
enum {
    WORKSPACE_ALIGNMENT = 256,
    VECTOR_BYTES = 16,
    MAX_BATCHES = 65535,
    ALGORITHMS = 3, // all alike
    FIRST_WITH_BF16 = 80,
};

typedef struct {
    uint32_t type;
    int32_t order, batches;
    uint64_t rows, columns;
    int64_t leading, batch_stride;
} Layout;

typedef struct {
    int32_t compute_type, scale_type, transposes[2];
    uint32_t epilogue;
    const void *bias;
} Operation;

typedef struct {
    uint64_t workspace_bytes;
    uint32_t alignments[MATRIX_COUNT], reduction_schemes;
} Preference;

// Like the greediest real algorithm, it relies on all that it was promised.
typedef struct {
    uint64_t workspace_bytes;
    uint32_t alignments[OPERAND_COUNT];
    uint32_t epilogue;
    bool is_bad;
} Algorithm;
_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm travels in the opaque struct");

typedef struct {
    Operation operation;
    Layout layouts[MATRIX_COUNT];
    float alpha, beta;
    int range_of[OPERAND_COUNT];
} Matmul;

static cublasStatus_t refuse(const char *function, const char *fault) {
    simgpu_report("%s: %s", function, fault);
    return CUBLAS_STATUS_INVALID_VALUE;
}

// Handles and descriptors

static cublasStatus_t create(const char *function, void *result, int kind, const void *initial, size_t bytes) {
    if (simgpu_should_fail(function))
        return CUBLAS_STATUS_ALLOC_FAILED;
    if (!result)
        return refuse(function, "the result pointer is null");
    if (kind == HANDLE && !simgpu_has_current_context())
        return refuse(function, "no context is current");
    if (kind == HANDLE && !simgpu_allow_unsafe_call(function))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    void *object = register_object(memcpy(allocate(bytes), initial, bytes), kind);
    memcpy(result, &object, sizeof object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(const char *function, void *object, int kind) {
    if (!is_live_object(object, kind))
        return refuse(function, "the object is not alive");
    if (kind == HANDLE && !simgpu_has_current_context())
        return refuse(function, "no context is current");
    unregister_object(object);
    free(object);
    bool failed = simgpu_should_fail(function) || (kind == HANDLE && !simgpu_allow_unsafe_call(function));
    return failed ? CUBLAS_STATUS_INTERNAL_ERROR : CUBLAS_STATUS_SUCCESS;
}

#define FIELD(kind, type, attribute, member) {kind, attribute, offsetof(type, member), sizeof((type *)0)->member}
static const struct {
    int kind, attribute;
    size_t offset, bytes;
} fields[] = {
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_TYPE, type),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_ORDER, order),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_ROWS, rows),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_COLS, columns),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_LD, leading),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches),
    FIELD(LAYOUT, Layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute_type),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale_type),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_TRANSA, transposes[A]),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_TRANSB, transposes[B]),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue),
    FIELD(OPERATION, Operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[A]),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[B]),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[C]),
    FIELD(PREFERENCE, Preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[D]),
};

static cublasStatus_t set(const char *function, void *object, int kind, int attribute, const void *value,
                          size_t bytes) {
    if (simgpu_should_fail(function))
        return CUBLAS_STATUS_INTERNAL_ERROR;
    if (!is_live_object(object, kind))
        return refuse(function, "the descriptor is not alive");
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        if (fields[i].kind != kind || fields[i].attribute != attribute)
            continue;
        if (!value || bytes != fields[i].bytes)
            return refuse(function, "the value is null or not of the attribute's size");
        memcpy((char *)object + fields[i].offset, value, bytes);
        return CUBLAS_STATUS_SUCCESS;
    }
    return refuse(function, "the stand-in lacks this attribute");
}

// The real cuDNN, at work behind its stand-in, finds this library too. It gets what it would get with no GPU.
static bool is_in_real_cudnn(const void *code) {
    Dl_info place;
    return dladdr(code, &place) && strstr(place.dli_fname, "libcudnn_");
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    if (is_in_real_cudnn(__builtin_return_address(0)))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    return create(__func__, handle, HANDLE, "", 1);
}

size_t cublasLtGetVersion(void) { return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(__func__, handle, HANDLE); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *result, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    Layout layout = {type, CUBLASLT_ORDER_COL, 1, rows, columns, leading, 0};
    return create(__func__, result, LAYOUT, &layout, sizeof layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void *value,
                                                size_t bytes) {
    return set(__func__, layout, LAYOUT, attribute, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(__func__, layout, LAYOUT); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *result, cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
    Operation operation = {compute_type, scale_type, {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT, NULL};
    return create(__func__, result, OPERATION, &operation, sizeof operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    return set(__func__, operation, OPERATION, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
    return destroy(__func__, operation, OPERATION);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *result) {
    Preference preference = {0, {256, 256, 256, 256}, CUBLASLT_REDUCTION_SCHEME_MASK};
    return create(__func__, result, PREFERENCE, &preference, sizeof preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t bytes) {
    return set(__func__, preference, PREFERENCE, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return destroy(__func__, preference, PREFERENCE);
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_INTERNAL_ERROR";
    }
}

// The problem

// A matrix as the product sees it, after any transpose.
typedef struct {
    int64_t rows, columns, row_stride, column_stride, batch_stride;
} View;

static View view_of(const Matmul *matmul, int matrix) {
    const Layout *layout = &matmul->layouts[matrix];
    bool is_row_major = layout->order == CUBLASLT_ORDER_ROW;
    View view = {(int64_t)layout->rows, (int64_t)layout->columns, is_row_major ? layout->leading : 1,
                 is_row_major ? 1 : layout->leading, layout->batch_stride};
    if (matrix <= B && matmul->operation.transposes[matrix] != CUBLAS_OP_N)
        return (View){view.columns, view.rows, view.column_stride, view.row_stride, view.batch_stride};
    return view;
}

static int64_t offset_in(View view, int64_t batch, int64_t row, int64_t column) {
    return batch * view.batch_stride + row * view.row_stride + column * view.column_stride;
}

static int64_t elements_spanned(View view, int64_t batches) {
    return offset_in(view, batches - 1, view.rows - 1, view.columns - 1) + 1;
}

static Element element_of(const Matmul *matmul) {
    uint32_t type = matmul->layouts[D].type;
    return type == CUDA_R_16F ? ELEMENT_F16 : type == CUDA_R_16BF ? ELEMENT_BF16 : ELEMENT_F32;
}

static const char *layout_fault(const Layout *layout) {
    if ((layout->type != CUDA_R_32F && layout->type != CUDA_R_16F && layout->type != CUDA_R_16BF) ||
        (layout->order != CUBLASLT_ORDER_COL && layout->order != CUBLASLT_ORDER_ROW))
        return "the stand-in has only f32, f16 and bf16 matrices in row or column order";
    if (layout->rows < 1 || layout->columns < 1 || layout->batches < 1)
        return "a matrix is empty";
    if (layout->rows > INT32_MAX || layout->columns > INT32_MAX || layout->leading > INT32_MAX)
        return "an extent needs more than 32 bits";
    if (layout->leading < (int64_t)(layout->order == CUBLASLT_ORDER_COL ? layout->rows : layout->columns))
        return "a leading dimension is too small";
    return layout->batch_stride < 0 ? "a batch stride is negative" : NULL;
}

static const char *operation_fault(const Operation *operation) {
    int32_t type = operation->compute_type;
    if (operation->scale_type != CUDA_R_32F ||
        (type != CUBLAS_COMPUTE_32F && type != CUBLAS_COMPUTE_32F_PEDANTIC && type != CUBLAS_COMPUTE_32F_FAST_TF32))
        return "the stand-in computes only in f32 and TF32";
    if ((uint32_t)operation->transposes[A] > CUBLAS_OP_C || (uint32_t)operation->transposes[B] > CUBLAS_OP_C)
        return "a transpose is not a cublasOperation_t";
    uint32_t epilogue = operation->epilogue;
    if (epilogue != CUBLASLT_EPILOGUE_DEFAULT && (epilogue == 0 || epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS))
        return "the stand-in's only epilogues are bias and relu";
    return epilogue & CUBLASLT_EPILOGUE_BIAS && !operation->bias ? "the bias pointer is not set" : NULL;
}

static const char *shape_fault(const Matmul *matmul) {
    View a = view_of(matmul, A), b = view_of(matmul, B), c = view_of(matmul, C), d = view_of(matmul, D);
    if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns || c.rows != d.rows || c.columns != d.columns)
        return "the matrices' extents do not agree";
    const Layout *layouts = matmul->layouts;
    for (int matrix = A; matrix < D; matrix++)
        if (layouts[matrix].batches != layouts[D].batches || layouts[matrix].type != layouts[D].type)
            return "the batch counts or the types differ";
    if (layouts[D].type != CUDA_R_32F && matmul->operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32)
        return "TF32 is for matrices of f32";
    if (layouts[C].order != layouts[D].order)
        return "C and D differ in order";
    return layouts[D].batches > 1 && d.batch_stride < elements_spanned(d, 1) ? "the batches of D overlap" : NULL;
}

// Fills `matmul` and returns null, or says what is wrong.
static const char *read_problem(Matmul *matmul, cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                const cublasLtMatrixLayout_t *layouts) {
    if (!simgpu_has_current_context())
        return "no context is current";
    if (!is_live_object(handle, HANDLE) || !is_live_object(operation, OPERATION))
        return "the handle or the operation is not alive";
    memcpy(&matmul->operation, operation, sizeof matmul->operation);
    const char *fault = operation_fault(&matmul->operation);
    for (int matrix = A; !fault && matrix < MATRIX_COUNT; matrix++) {
        if (!is_live_object(layouts[matrix], LAYOUT))
            return "a layout is not alive";
        fault = layout_fault(memcpy(&matmul->layouts[matrix], layouts[matrix], sizeof(Layout)));
    }
    return fault ? fault : shape_fault(matmul);
}

static bool is_supported(const Matmul *matmul) {
    const Layout *d = &matmul->layouts[D];
    bool is_fused = matmul->operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
    return d->batches <= MAX_BATCHES && (d->type != CUDA_R_16BF || simgpu_architecture() >= FIRST_WITH_BF16) &&
           !(is_fused && (is_fusion_refused() || d->order == CUBLASLT_ORDER_ROW));
}

static uint32_t alignment_of(uint64_t bits) {
    bits |= VECTOR_BYTES;
    return (uint32_t)(bits & -bits);
}

// What a real GPU answered to this question, as offers of "state,workspace,waves,algorithm", or null.
static const char *recorded_offers(const Matmul *matmul, const Preference *preference) {
    View a = view_of(matmul, A), d = view_of(matmul, D);
    char key[256];
    snprintf(key, sizeof key,
             "cublasLt type=%u compute=%d epilogue=%u batches=%d m=%" PRId64 " n=%" PRId64 " k=%" PRId64
             " workspace=%" PRIu64 ":",
             matmul->layouts[D].type, matmul->operation.compute_type, matmul->operation.epilogue,
             matmul->layouts[D].batches, d.rows, d.columns, a.columns, preference->workspace_bytes);
    return simgpu_recorded(key);
}

// Gives what follows the offer. Its algorithm means nothing here.
static const char *read_offer(const char *text, cublasLtMatmulHeuristicResult_t *result) {
    char *end;
    result->state = (cublasStatus_t)strtol(text, &end, 10);
    result->workspaceSize = strtoull(end + (*end == ','), &end, 10);
    result->wavesCount = strtof(end + (*end == ','), &end);
    return strchrnul(end, ' ');
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int capacity,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    if (simgpu_should_fail(__func__))
        return CUBLAS_STATUS_INTERNAL_ERROR;
    Matmul matmul = {0};
    const char *fault = read_problem(&matmul, handle, operation, (cublasLtMatrixLayout_t[]){a, b, c, d});
    if (fault)
        return refuse(__func__, fault);
    if (!is_live_object(preference, PREFERENCE) || capacity < 1 || !results || !count)
        return refuse(__func__, "the preference is not alive, or there is no room for a result");
    *count = 0;
    if (!is_supported(&matmul))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const Preference *promised = (const void *)preference;
    Algorithm algorithm = {.epilogue = matmul.operation.epilogue};
    for (int matrix = A; matrix < MATRIX_COUNT; matrix++) {
        uint32_t alignment = algorithm.alignments[matrix] = promised->alignments[matrix];
        if (alignment < element_size(element_of(&matmul)) || alignment & (alignment - 1))
            return refuse(__func__, "an alignment is not a power of two that holds an element");
    }
    if (element_of(&matmul) != ELEMENT_F32 && promised->reduction_schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        return refuse(__func__, "the preference allows partial sums in 16 bits, which the stand-in would hide");
    algorithm.alignments[BIAS] = alignment_of(device_address(matmul.operation.bias));
    const char *recorded = recorded_offers(&matmul, promised);
    for (; *count < capacity && (recorded ? *recorded : *count < ALGORITHMS); ++*count) {
        cublasLtMatmulHeuristicResult_t *result = &results[*count];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = promised->workspace_bytes, .wavesCount = 1};
        recorded = recorded ? read_offer(recorded, result) : NULL;
        algorithm.workspace_bytes = result->workspaceSize;
        algorithm.is_bad = *count < bad_plan_count();
        memcpy(&result->algo, &algorithm, sizeof algorithm);
    }
    return *count ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

// Running

static float finish(const Matmul *matmul, void *const *data, float sum, int64_t at_in_c, int64_t row) {
    float value = matmul->alpha * sum;
    if (matmul->beta != 0)
        value += matmul->beta * load_element(data[matmul->range_of[C]], at_in_c, element_of(matmul));
    if (matmul->operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
        value += load_element(data[matmul->range_of[BIAS]], row, element_of(matmul));
    return matmul->operation.epilogue & CUBLASLT_EPILOGUE_RELU && value < 0 ? 0 : value;
}

// Each column of D is a column of B, taken as a row, times the transpose of A.
static void multiply(const void *context, void *const *data) {
    const Matmul *matmul = context;
    View a = view_of(matmul, A), b = view_of(matmul, B), c = view_of(matmul, C), d = view_of(matmul, D);
    Element type = element_of(matmul);
    const void *a_data = data[matmul->range_of[A]], *b_data = data[matmul->range_of[B]];
    void *d_data = data[matmul->range_of[D]];
    Product product = product_create(a.columns, a.rows, matmul->operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32);
    for (int64_t batch = 0; batch < matmul->layouts[D].batches; batch++) {
        for (int64_t k = 0; k < a.columns; k++)
            for (int64_t row = 0; row < a.rows; row++)
                product_set_weight(&product, k, row, load_element(a_data, offset_in(a, batch, row, k), type));
        for (int64_t column = 0; column < d.columns; column++) {
            for (int64_t k = 0; k < b.rows; k++)
                product.row[k] = load_element(b_data, offset_in(b, batch, k, column), type);
            product_multiply_row(&product);
            for (int64_t row = 0; row < d.rows; row++)
                store_element(d_data, offset_in(d, batch, row, column), type,
                              finish(matmul, data, product.sums[row], offset_in(c, batch, row, column), row));
        }
    }
    product_destroy(&product);
}

typedef struct {
    SimRange ranges[OPERAND_COUNT + 2];
    int count;
} Ranges;

static const char *add_operands(Ranges *list, Matmul *matmul, const Algorithm *algorithm, const void *const *pointers) {
    for (int operand = A; operand < OPERAND_COUNT; operand++) {
        if ((operand == C && matmul->beta == 0) || (operand == BIAS && !(algorithm->epilogue & CUBLASLT_EPILOGUE_BIAS)))
            continue;
        CUdeviceptr address = device_address(pointers[operand]);
        if (!address || address % algorithm->alignments[operand])
            return "an operand is null, or less aligned than the heuristic was told";
        int64_t elements = operand == BIAS ? (int64_t)matmul->layouts[D].rows
                                           : elements_spanned(view_of(matmul, operand), matmul->layouts[D].batches);
        matmul->range_of[operand] = list->count;
        list->ranges[list->count++] =
            (SimRange){address, elements * element_size(element_of(matmul)), operand == D ? SIM_WRITE : SIM_READ};
    }
    int out = matmul->range_of[D];
    bool is_in_place = matmul->beta != 0 && pointers[C] == pointers[D] &&
                       matmul->layouts[C].leading == matmul->layouts[D].leading &&
                       matmul->layouts[C].batch_stride == matmul->layouts[D].batch_stride;
    for (int i = 0; i < list->count; i++)
        if (i != out && !(is_in_place && i == matmul->range_of[C]) &&
            ranges_overlap(list->ranges[i], list->ranges[out]))
            return "D overlaps an input";
    return NULL;
}

// Touching both ends finds a workspace that is short or shared, without the cost of tracking all of it.
static const char *add_workspace(Ranges *list, const Algorithm *algorithm, CUdeviceptr address, size_t bytes) {
    if (bytes < algorithm->workspace_bytes)
        return "the workspace is smaller than the algorithm needs";
    if (bytes > 0 && (!address || address % WORKSPACE_ALIGNMENT))
        return "the workspace is null or not aligned to 256 bytes";
    if (bytes >= 2 * sizeof(float)) {
        list->ranges[list->count++] = (SimRange){address, sizeof(float), SIM_SCRATCH};
        list->ranges[list->count++] = (SimRange){address + bytes - sizeof(float), sizeof(float), SIM_SCRATCH};
    }
    return NULL;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    if (simgpu_should_fail(__func__))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (!alpha || !beta)
        return refuse(__func__, "alpha or beta is null");
    Matmul matmul = {.alpha = *(const float *)alpha, .beta = *(const float *)beta};
    const char *fault =
        read_problem(&matmul, handle, operation, (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout});
    if (fault)
        return refuse(__func__, fault);
    if (!is_supported(&matmul))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    // With no algorithm, the heuristic runs with the default preferences.
    Algorithm algorithm = {0, {256, 256, 256, 256, sizeof(float)}, .epilogue = matmul.operation.epilogue};
    if (chosen)
        memcpy(&algorithm, chosen, sizeof algorithm);
    if (algorithm.epilogue != matmul.operation.epilogue)
        return refuse(__func__, "the algorithm was not chosen for this operation");
    if (algorithm.is_bad)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    Ranges list = {0};
    fault = add_operands(&list, &matmul, &algorithm, (const void *[]){a, b, c, d, matmul.operation.bias});
    if (!fault)
        fault = add_workspace(&list, &algorithm, device_address(workspace), workspace_bytes);
    if (fault)
        return refuse(__func__, fault);
    CUresult result = simgpu_enqueue(stream, __func__, list.ranges, list.count, multiply, &matmul, sizeof matmul);
    return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
