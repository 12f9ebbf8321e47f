// Captures beside other threads, on the stand-in: test_gpu_threads failing_model.bin
#include "test/simgpu/standin.h"
#include "test/unit/failing_model.h"

#include <pthread.h>

// This takes the driver's place for the libraries, so that another thread can act in the middle of any of their calls.
static void *(*intrusion)(void *);
static void *intrusion_argument;
static int calls_before_intrusion, calls_made;

static void on_another_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, work, argument), 0);
    pthread_join(thread, NULL);
}

bool simgpu_should_fail(const char *function) {
    bool is_work = !strcmp(function, "cublasLtMatmul") || !strcmp(function, "cudnnBackendExecute") ||
                   !strcmp(function, "cudnnRNNForward");
    calls_made += is_work;
    if (is_work && intrusion && calls_before_intrusion-- == 0)
        on_another_thread(intrusion, intrusion_argument);
    return false;
}

static float right[OUTPUTS];

static irc_context *create_context(void) {
    irc_context *context = irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CUDA}, &(irc_error){0});
    assert_non_null(context);
    return context;
}

// Gives how many library calls were not replayed from a graph.
static int run_rightly(irc_context *context) {
    float answer[OUTPUTS];
    irc_error error;
    calls_made = 0;
    if (!run(context, answer, &error))
        fail_msg("%s", error.message);
    assert_memory_equal(answer, right, sizeof answer);
    return calls_made;
}

static void *destroy(void *context) {
    irc_context_destroy(context);
    return NULL;
}

// In any call of the first two runs, which capture the loop's turns and then the rest.
static void a_spoilt_capture_runs_without_a_graph(void **state) {
    (void)state;
    int calls = 0;
    for (bool has_intruded = true; has_intruded; calls += has_intruded) {
        irc_context *context = create_context(), *other = create_context();
        run_rightly(other);
        intrusion = destroy, intrusion_argument = other, calls_before_intrusion = calls;
        run_rightly(context);
        run_rightly(context);
        has_intruded = calls_before_intrusion < 0;
        intrusion = NULL;
        for (int i = 0; i < 3; i++) // the loop's two buffers change places from run to run
            run_rightly(context);
        assert_int_equal(run_rightly(context), 0);
        irc_context_destroy(context);
        irc_context_destroy(has_intruded ? NULL : other);
    }
    assert_true(calls >= 6);
}

// Gives its context if all went well.
static void *live_a_life(void *survivor) {
    irc_context *context = irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CUDA}, &(irc_error){0});
    float answer[OUTPUTS];
    bool ok = context != NULL;
    for (int i = 0; ok && i < 3; i++)
        ok = run(context, answer, &(irc_error){0}) && answer[0] == right[0];
    *(irc_context **)survivor = ok ? context : NULL;
    return NULL;
}

// PyTorch captures in the global mode by default.
static void a_capture_on_another_thread_is_left_alone(void **state) {
    (void)state;
    CUcontext primary;
    CUstream stream;
    CUgraph graph;
    irc_context *context = NULL;
    assert_false(cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxPushCurrent(primary) ||
                 cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) ||
                 cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    on_another_thread(live_a_life, (void *)&context);
    assert_non_null(context);
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
    irc_context_destroy(context);
}

int main(int argc, char **argv) {
    irc_error error;
    if (argc != 2 || !(model = irc_model_open(argv[1], &error)))
        return 2;
    irc_context *context = irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CUDA}, &error);
    if (!context || !run(context, right, &error))
        return 2;
    irc_context_destroy(context);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_spoilt_capture_runs_without_a_graph),
                                       cmocka_unit_test(a_capture_on_another_thread_is_left_alone)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    irc_model_close(model);
    return failures;
}
