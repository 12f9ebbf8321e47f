// Fails every call of the driver, cuBLASLt and cuDNN in turn, on the stand-in: test_gpu_failures failing_model.bin
#include "test/simgpu/standin.h"
#include "test/unit/failing_model.h"

#include <dlfcn.h>

enum { RUNS = 2 }; // the first run plans, and the second captures

static size_t live_library_objects(const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(library);
    size_t count = ((size_t (*)(void))dlsym(library, "simgpu_live_library_objects"))();
    dlclose(library);
    return count;
}

static size_t live_objects(void) {
    return simgpu_live_objects() + live_library_objects("libcublasLt.so.13") + live_library_objects("libcudnn.so.9");
}

// Gives whether the caller saw an error. A context that reported one must give the right answer when it runs again.
static bool live_once(const float right[OUTPUTS]) {
    irc_error error = {0};
    irc_context *context = irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CUDA}, &error);
    bool has_failed = !context;
    assert_true(context || (error.status && error.message[0]));
    for (int i = 0; context && i < RUNS; i++) {
        float answer[OUTPUTS];
        if (!run(context, answer, &error)) {
            assert_true(!has_failed && error.status && error.message[0]);
            has_failed = true;
            if (!run(context, answer, &error))
                fail_msg("after %s failed, the next run fails too: %s", simgpu_failed_call(), error.message);
        }
        assert_memory_equal(answer, right, sizeof answer);
        if (has_failed)
            break;
    }
    irc_context_destroy(context);
    return has_failed;
}

static void test_every_call_may_fail(void **state) {
    (void)state;
    irc_error error;
    float right[OUTPUTS];
    irc_context *context = irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CUDA}, &error);
    assert_true(context && run(context, right, &error));
    irc_context_destroy(context);

    int calls = 0, errors = 0, for_graphs = 0;
    do {
        size_t before = live_objects();
        simgpu_fail_call(++calls);
        bool is_reported = live_once(right);
        bool is_for_graph = simgpu_failed_call() && strstr(simgpu_failed_call(), "Capture");
        assert_false(is_reported && is_for_graph); // the work is queued without one
        errors += is_reported, for_graphs += is_for_graph;
        // Nothing can be freed in a CUDA context that cannot be entered.
        bool is_locked_out = simgpu_failed_call() && !strcmp(simgpu_failed_call(), "cuCtxPushCurrent");
        if (!is_locked_out && live_objects() != before)
            fail_msg("call %d, of %s, leaves %zu objects", calls, simgpu_failed_call(), live_objects() - before);
    } while (simgpu_failed_call());
    // The others are calls that release something, or that try an engine which the next one stands in for.
    print_message("%d calls failed in turn, and %d of them were reported\n", calls - 1, errors);
    assert_true(errors > (calls - for_graphs) / 2);
}

int main(int argc, char **argv) {
    irc_error error;
    if (argc != 2 || !(model = irc_model_open(argv[1], &error)))
        return 2;
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_call_may_fail)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    irc_model_close(model);
    return failures;
}
