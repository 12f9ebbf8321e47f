// Runs the runtime's matmul and conv on the stand-ins, against plain loops.
#include "runtime/cuda/library_kind.h"
#include "test/simgpu/standin.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <cublasLt.h>
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SUCCEEDS(call) assert_int_equal(call, 0)

enum { STREAMS = 2, WORKSPACE_BYTES = 32 << 20 };

static const PlanTerms usual = {.workspace_limit = WORKSPACE_BYTES};

typedef struct {
    Driver driver;
    CUstream streams[STREAMS];
    CUdeviceptr workspaces[STREAMS];
    Libraries *libraries;
} Device;

typedef struct {
    float *host;
    CUdeviceptr device;
    size_t bytes;
} Array;

typedef struct {
    Array x, weights, bias, out, residual;
} Operands;

// These two replace the driver's for the libraries, so that one process can meet many failures.
static long calls_before_failure = -1;
static int broken_rules;

bool simgpu_should_fail(const char *function) {
    (void)function;
    return calls_before_failure-- == 0;
}

void simgpu_report(const char *format, ...) {
    (void)format;
    broken_rules++;
}

static void wait_for(const Device *device) {
    for (int i = 0; i < STREAMS; i++)
        SUCCEEDS(cuStreamSynchronize(device->streams[i]));
}

// Values use all of their mantissas, so that TF32 shows.
static Array random_array(const Device *device, int64_t count) {
    Array array = {.host = calloc(count, sizeof(float)), .bytes = count * sizeof(float)};
    assert_non_null(array.host);
    for (int64_t i = 0; i < count; i++)
        array.host[i] = (float)(2 * drand48() - 1);
    SUCCEEDS(cuMemAlloc(&array.device, array.bytes));
    SUCCEEDS(cuMemcpyHtoDAsync(array.device, array.host, array.bytes, device->streams[0]));
    wait_for(device);
    return array;
}

static void download(const Device *device, Array array) {
    wait_for(device);
    SUCCEEDS(cuMemcpyDtoHAsync(array.host, array.device, array.bytes, device->streams[0]));
    wait_for(device);
}

static void free_operands(Operands operands) {
    const Array arrays[] = {operands.x, operands.weights, operands.bias, operands.out, operands.residual};
    for (size_t i = 0; i < COUNT(arrays); i++) {
        SUCCEEDS(cuMemFree(arrays[i].device));
        free(arrays[i].host);
    }
}

static Operands random_operands(const Device *device, const LibraryProblem *problem) {
    const ConvSizes *c = &problem->conv;
    const MatmulSizes *m = &problem->matmul;
    if (problem->kind == CALL_CONV)
        return (Operands){random_array(device, c->images * c->height * c->width * c->groups * c->depth),
                          random_array(device, c->columns * c->window_height * c->window_width * c->depth),
                          random_array(device, c->columns),
                          random_array(device, c->images * c->out_height * c->out_width * c->columns),
                          random_array(device, c->images * c->out_height * c->out_width * c->columns)};
    return (Operands){random_array(device, m->batches * m->rows * m->depth),
                      random_array(device, m->batches * m->depth * m->columns), random_array(device, m->columns),
                      random_array(device, m->batches * m->rows * m->columns),
                      random_array(device, m->batches * m->rows * m->columns)};
}

static double matmul_at(const MatmulSizes *m, const float *x, const float *weights, int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t k = 0; k < m->depth; k++)
        sum += (double)x[row * m->depth + k] * weights[(row / m->rows * m->depth + k) * m->columns + column];
    return sum;
}

static double conv_at(const ConvSizes *c, const float *x, const float *weights, int64_t pixel, int64_t column) {
    int64_t image = pixel / c->out_width / c->out_height, group = column / (c->columns / c->groups);
    double sum = 0;
    for (int64_t r = 0; r < c->window_height; r++) {
        for (int64_t s = 0; s < c->window_width; s++) {
            int64_t h = pixel / c->out_width % c->out_height * c->stride_y + r * c->dilation_y - c->pad_top;
            int64_t w = pixel % c->out_width * c->stride_x + s * c->dilation_x - c->pad_left;
            for (int64_t k = 0; k < c->depth && h >= 0 && h < c->height && w >= 0 && w < c->width; k++)
                sum += (double)x[(((image * c->height + h) * c->width + w) * c->groups + group) * c->depth + k] *
                       weights[((column * c->window_height + r) * c->window_width + s) * c->depth + k];
        }
    }
    return sum;
}

static const double tolerance = 2e-5; // TF32 is off by some 1e-3

static void compare(const Device *device, const LibraryProblem *problem, Operands operands, bool is_finished) {
    download(device, operands.out);
    const float *x = operands.x.host, *weights = operands.weights.host;
    int64_t columns = (int64_t)(operands.bias.bytes / sizeof(float));
    for (int64_t i = 0; i < (int64_t)(operands.out.bytes / sizeof(float)); i++) {
        double expected = problem->kind == CALL_CONV
                              ? conv_at(&problem->conv, x, weights, i / columns, i % columns)
                              : matmul_at(&problem->matmul, x, weights, i / columns, i % columns);
        if (is_finished && problem->has_bias)
            expected += operands.bias.host[i % columns];
        if (is_finished && problem->has_residual)
            expected += operands.residual.host[i];
        if (is_finished && problem->has_relu)
            expected = fmax(expected, 0);
        if (!(fabs(operands.out.host[i] - expected) <= tolerance))
            fail_msg("element %ld is %.7g, not %.7g", (long)i, operands.out.host[i], expected);
    }
}

static LibraryPlan *acquire(const Device *device, const LibraryProblem *problem, int stream) {
    irc_error error;
    LibraryPlan *plan = irc_library_acquire(device->libraries, problem, usual, stream, &error);
    if (!plan)
        fail_msg("%s", error.message);
    return plan;
}

static LibraryOperands addresses_of(const Device *device, int stream, Operands operands) {
    return (LibraryOperands){operands.x.device,
                             operands.weights.device,
                             operands.bias.device,
                             operands.out.device,
                             .workspace = device->workspaces[stream],
                             .residual = operands.residual.device};
}

static void run(const Device *device, LibraryPlan *plan, int stream, Operands operands) {
    irc_error error;
    if (!irc_library_run(device->libraries, plan, stream, addresses_of(device, stream, operands), &error))
        fail_msg("%s", error.message);
}

// Runs one plan on every stream at once, and returns whether it finishes.
static bool check(const Device *device, const LibraryProblem *problem) {
    LibraryPlan *plans[STREAMS];
    Operands operands[STREAMS];
    for (int stream = 0; stream < STREAMS; stream++) {
        plans[stream] = acquire(device, problem, stream);
        assert_ptr_equal(plans[stream], plans[0]);
        operands[stream] = random_operands(device, problem);
    }
    bool finishes = irc_plan_facts(plans[0])->finishes;
    for (int stream = 0; stream < STREAMS; stream++)
        run(device, plans[stream], stream, operands[stream]);
    for (int stream = 0; stream < STREAMS; stream++) {
        compare(device, problem, operands[stream], finishes);
        free_operands(operands[stream]);
        irc_library_release(plans[stream]);
    }
    return finishes;
}

static const LibraryProblem problems[] = {
    {.matmul = {1, 1, 1, 1}},
    {.matmul = {1, 33, 64, 48}},
    {.matmul = {5, 7, 13, 19}},
    {.matmul = {3, 1, 31, 2}},
    // images, size, result's size, groups, depth, columns, window, strides, dilations, near padding
    {.kind = CALL_CONV, .conv = {1, 8, 8, 8, 8, 1, 16, 32, 3, 3, 1, 1, 1, 1, 1, 1}},
    {.kind = CALL_CONV, .conv = {2, 16, 16, 16, 16, 1, 8, 64, 3, 3, 1, 1, 1, 1, 1, 1}}, // the heuristics favour TF32
    {.kind = CALL_CONV, .conv = {3, 1, 1, 1, 1, 1, 7, 5, 1, 1, 1, 1, 1, 1, 0, 0}},
    {.kind = CALL_CONV, .conv = {5, 9, 7, 5, 7, 3, 3, 6, 3, 1, 2, 1, 1, 1, 1, 0}},    // groups
    {.kind = CALL_CONV, .conv = {2, 11, 13, 9, 5, 1, 3, 17, 2, 3, 1, 3, 4, 2, 1, 2}}, // dilation
    {.kind = CALL_CONV, .conv = {1, 8, 6, 4, 6, 1, 5, 3, 3, 2, 2, 1, 1, 1, 0, 0}},    // padding at the far ends only
    {.kind = CALL_CONV, .conv = {1, 6, 8, 6, 3, 2, 1, 4, 3, 2, 1, 3, 1, 1, 2, 1}},    // and at the near ends only
};

static void check_every_problem(const Device *device, bool has_bias, bool has_residual, bool has_relu, bool may_fuse) {
    for (size_t i = 0; i < COUNT(problems); i++) {
        LibraryProblem problem = problems[i];
        problem.has_bias = has_bias;
        problem.has_residual = has_residual;
        problem.has_relu = has_relu;
        bool finishes = check(device, &problem);
        // cuDNN has no engine but those that it compiles that applies a relu or a residual without a bias.
        if (has_bias || !(has_relu || has_residual) || problem.kind != CALL_CONV)
            assert_int_equal(finishes, may_fuse);
    }
}

static void test_every_epilogue(void **state) {
    for (int epilogue = 0; epilogue < 8; epilogue++)
        check_every_problem(*state, epilogue & 1, epilogue & 4, epilogue & 2, true);
}

static void test_refused_fusion_gives_plain_plans(void **state) {
    SUCCEEDS(setenv("SIMGPU_NO_FUSION", "1", true));
    check_every_problem(*state, true, true, true, false);
}

static void test_large_problems_are_cut(void **state) {
    const Device *device = *state;
    check(device, &(LibraryProblem){.has_bias = true, .matmul = {65535 + 2, 1, 3, 1}});
    // By batches and by images with some left over, and by rows.
    irc_libraries_limit_elements(device->libraries, 1200);
    check_every_problem(device, true, true, true, true);
    check(device, &(LibraryProblem){.has_bias = true, .matmul = {3, 101, 29, 7}});
}

static void test_plans_can_be_captured(void **state) {
    const Device *device = *state;
    for (size_t i = 0; i < COUNT(problems); i += 3) {
        LibraryPlan *plan = acquire(device, &problems[i], 1);
        Operands operands = random_operands(device, &problems[i]);
        CUgraph graph;
        CUgraphExec executable;
        SUCCEEDS(cuStreamBeginCapture(device->streams[1], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        run(device, plan, 1, operands);
        SUCCEEDS(cuStreamEndCapture(device->streams[1], &graph));
        SUCCEEDS(cuGraphInstantiate(&executable, graph, 0));
        SUCCEEDS(cuGraphLaunch(executable, device->streams[1]));
        compare(device, &problems[i], operands, true);
        SUCCEEDS(cuGraphExecDestroy(executable));
        SUCCEEDS(cuGraphDestroy(graph));
        free_operands(operands);
        irc_library_release(plan);
    }
}

static size_t live_objects(const char *file) {
    void *library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return 0;
    size_t (*count)(void) = dlsym(library, "simgpu_live_library_objects");
    assert_non_null(count);
    size_t live = count();
    dlclose(library);
    return live;
}

static size_t all_live_objects(void) { return live_objects("libcublasLt.so.13") + live_objects("libcudnn.so.9"); }

static const LibraryProblem one_of_each[] = {
    {.has_bias = 1, .has_relu = 1, .matmul = {2, 5, 16, 16}},
    {.kind = CALL_CONV, .has_bias = 1, .has_relu = 1, .conv = {1, 4, 4, 4, 4, 1, 8, 8, 3, 3, 1, 1, 1, 1, 1, 1}},
};

// A failure gives a message, or the right result if it came while cleaning up; it never leaks.
static void test_each_call_may_fail(void **state) {
    const Device *device = *state;
    for (const LibraryProblem *problem = one_of_each; problem < one_of_each + COUNT(one_of_each); problem++) {
        int failures = 0;
        for (long call = 0; call == 0 || calls_before_failure < 0; call++) {
            Operands operands = random_operands(device, problem);
            Libraries *libraries = irc_libraries_create(&device->driver, device->streams, STREAMS);
            irc_error error = {0};
            calls_before_failure = call;
            LibraryPlan *plan = irc_library_acquire(libraries, problem, usual, 0, &error);
            bool ran = plan && irc_library_run(libraries, plan, 0, addresses_of(device, 0, operands), &error);
            if (ran)
                compare(device, problem, operands, true);
            assert_int_equal(strstr(error.message, " failed with CU") != NULL, !ran);
            failures += !ran;
            irc_library_release(plan);
            irc_libraries_destroy(libraries);
            assert_int_equal(all_live_objects(), 0);
            free_operands(operands);
        }
        assert_true(failures > 10);
    }
}

static void test_stand_ins_refuse_bad_operands(void **state) {
    const Device *device = *state;
    for (const LibraryProblem *problem = one_of_each; problem < one_of_each + COUNT(one_of_each); problem++) {
        LibraryPlan *plan = acquire(device, problem, 0);
        Operands operands = random_operands(device, problem);
        const LibraryOperands good = addresses_of(device, 0, operands);
        LibraryOperands bad[] = {good, good, good, good};
        bad[0].x += sizeof(float);
        bad[1].bias += sizeof(float);
        bad[2].bias = 0;
        bad[3].out = good.x;
        for (size_t i = 0; i < COUNT(bad); i++, broken_rules = 0) {
            assert_false(irc_library_run(device->libraries, plan, 0, bad[i], &(irc_error){0}));
            assert_int_equal(broken_rules, 1);
        }
        free_operands(operands);
        irc_library_release(plan);
    }
}

static void test_only_released_plans_are_evicted(void **state) {
    const Device *device = *state;
    LibraryPlan *held = acquire(device, &problems[2], 0);
    size_t live[2];
    for (int half = 0; half < 2; half++) {
        for (int64_t rows = 1; rows <= 500; rows++)
            irc_library_release(acquire(device, &(LibraryProblem){.matmul = {1, rows, 2, half + 1}}, 0));
        live[half] = live_objects("libcublasLt.so.13");
    }
    assert_int_equal(live[0], live[1]);
    Operands operands = random_operands(device, &problems[2]);
    run(device, held, 0, operands);
    compare(device, &problems[2], operands, true);
    free_operands(operands);
    irc_library_release(held);
}

static void test_overlong_rows_are_refused(void **state) {
    const Device *device = *state;
    irc_error error;
    assert_null(
        irc_library_acquire(device->libraries, &(LibraryProblem){.matmul = {1, 1, 1ll << 31, 1}}, usual, 0, &error));
    assert_string_equal(error.message, "cuBLASLt cannot multiply 1x2147483648 by 2147483648x1: "
                                       "a row must have fewer than 2^31 elements");
}

// The mean error in out = 2 x' w' - out, where x is row-major with padded rows and w is column-major.
static double error_of_general_matmul(const Device *device, cublasComputeType_t compute_type) {
    enum { M = 5, N = 3, K = 40, PADDED = M + 2 };
    Operands operands = {random_array(device, K * PADDED), random_array(device, N * K), random_array(device, 1),
                         random_array(device, M * N), random_array(device, 1)};
    const int32_t by_rows = CUBLASLT_ORDER_ROW, transposed = CUBLAS_OP_T;
    const float alpha = 2, beta = -1;
    double expected[M * N], error = 0;
    for (int i = 0; i < M * N; i++) {
        expected[i] = beta * operands.out.host[i];
        for (int k = 0; k < K; k++)
            expected[i] += (double)alpha * operands.x.host[k * PADDED + i % M] * operands.weights.host[k * N + i / M];
    }
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3];
    SUCCEEDS(cublasLtCreate(&handle));
    SUCCEEDS(cublasLtMatmulDescCreate(&operation, compute_type, CUDA_R_32F));
    SUCCEEDS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    SUCCEEDS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &transposed, sizeof transposed));
    SUCCEEDS(cublasLtMatrixLayoutCreate(&layouts[0], CUDA_R_32F, K, M, PADDED));
    SUCCEEDS(cublasLtMatrixLayoutSetAttribute(layouts[0], CUBLASLT_MATRIX_LAYOUT_ORDER, &by_rows, sizeof by_rows));
    SUCCEEDS(cublasLtMatrixLayoutCreate(&layouts[1], CUDA_R_32F, N, K, N));
    SUCCEEDS(cublasLtMatrixLayoutCreate(&layouts[2], CUDA_R_32F, M, N, M));
    void *out = device_pointer(operands.out.device);
    SUCCEEDS(cublasLtMatmul(handle, operation, &alpha, device_pointer(operands.x.device), layouts[0],
                            device_pointer(operands.weights.device), layouts[1], &beta, out, layouts[2], out,
                            layouts[2], NULL, NULL, 0, device->streams[0]));
    download(device, operands.out);
    for (int i = 0; i < M * N; i++)
        error += fabs(operands.out.host[i] - expected[i]) / (M * N);
    for (size_t i = 0; i < COUNT(layouts); i++)
        SUCCEEDS(cublasLtMatrixLayoutDestroy(layouts[i]));
    SUCCEEDS(cublasLtMatmulDescDestroy(operation));
    SUCCEEDS(cublasLtDestroy(handle));
    free_operands(operands);
    return error;
}

static void test_stand_in_honours_layouts_and_tf32(void **state) {
    assert_true(error_of_general_matmul(*state, CUBLAS_COMPUTE_32F) < tolerance);
    double rounded = error_of_general_matmul(*state, CUBLAS_COMPUTE_32F_FAST_TF32);
    assert_true(rounded > 10 * tolerance && rounded < 1e-2);
}

static int open_device(void **state) {
    Device *device = *state = calloc(1, sizeof *device);
    assert_non_null(device);
    srand48(1);
    calls_before_failure = -1;
    broken_rules = 0;
    CUcontext context;
    assert_int_equal(irc_driver_open(&device->driver, &(int){0}, &(irc_error){0}), GPU_READY);
    SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));
    SUCCEEDS(cuCtxPushCurrent(context));
    for (int i = 0; i < STREAMS; i++) {
        SUCCEEDS(cuStreamCreate(&device->streams[i], CU_STREAM_NON_BLOCKING));
        SUCCEEDS(cuMemAlloc(&device->workspaces[i], WORKSPACE_BYTES));
    }
    device->libraries = irc_libraries_create(&device->driver, device->streams, STREAMS);
    assert_non_null(device->libraries);
    return 0;
}

static int close_device(void **state) {
    Device *device = *state;
    irc_libraries_destroy(device->libraries);
    assert_int_equal(all_live_objects(), 0);
    assert_int_equal(broken_rules, 0);
    for (int i = 0; i < STREAMS; i++) {
        SUCCEEDS(cuStreamDestroy(device->streams[i]));
        SUCCEEDS(cuMemFree(device->workspaces[i]));
    }
    SUCCEEDS(cuCtxPopCurrent(&(CUcontext){NULL}));
    SUCCEEDS(cuDevicePrimaryCtxRelease(0));
    free(device);
    return unsetenv("SIMGPU_NO_FUSION");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_epilogue),
        TEST(test_refused_fusion_gives_plain_plans),
        TEST(test_large_problems_are_cut),
        TEST(test_plans_can_be_captured),
        TEST(test_each_call_may_fail),
        TEST(test_stand_ins_refuse_bad_operands),
        TEST(test_only_released_plans_are_evicted),
        TEST(test_overlong_rows_are_refused),
        TEST(test_stand_in_honours_layouts_and_tf32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
