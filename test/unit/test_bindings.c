// Working in the caller's memory, and ending a run early: test_bindings cache_model.bin cpu|cuda.
#include "runtime/dlpack.h"
#include "runtime/irrun.h"
#include "test/unit/unit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 500, WIDTH = 64, STEPS = 9 };
enum { CACHE, LOG, ROW, AT, WAIT, INPUTS };

static const char *model_path;
static irc_device device;

typedef struct {
    irc_model *model;
    irc_context *context;
    irc_error error;
    float cache[ROWS][WIDTH], log[STEPS + 1], row[WIDTH];
    int64_t at;
    bool wait;
    irc_tensor inputs[INPUTS];
} Fixture;

static int set_up(void **state) {
    Fixture *f = *state = calloc(1, sizeof *f);
    if (!f || !(f->model = irc_model_open(model_path, &f->error)))
        return 1;
    f->inputs[CACHE] = (irc_tensor){IRC_F32, 2, {ROWS, WIDTH}, .data = f->cache};
    f->inputs[LOG] = (irc_tensor){IRC_F32, 1, {0}, .data = f->log};
    f->inputs[ROW] = (irc_tensor){IRC_F32, 2, {1, WIDTH}, .data = f->row};
    f->inputs[AT] = (irc_tensor){IRC_I64, 1, {1}, .data = &f->at};
    f->inputs[WAIT] = (irc_tensor){IRC_BOOL, .data = &f->wait};
    for (int i = 0; i < WIDTH; i++)
        f->row[i] = 1;
    return !(f->context = irc_context_create(f->model, &(irc_options){.device = device}, &f->error));
}

static int tear_down(void **state) {
    Fixture *f = *state;
    irc_context_destroy(f->context);
    irc_model_close(f->model);
    free(f);
    return 0;
}

static void step(Fixture *f) {
    if (!irc_run(f->context, f->inputs, &f->error))
        fail_msg("%s", f->error.message);
    f->at++;
}

static void assert_log(const float *log) {
    for (int i = 0; i < STEPS; i++)
        assert_int_equal(log[i], WIDTH * (STEPS - i));
}

// The cache can be updated where it lies. The log moves along, so it has to be put together elsewhere first.
static void outputs_may_be_bound_to_the_memory_of_inputs(void **state) {
    Fixture *f = *state;
    assert_true(irc_bind_output(f->context, CACHE, f->cache, sizeof f->cache, false, &f->error));
    assert_true(irc_bind_output(f->context, LOG, f->log, sizeof f->log, false, &f->error));
    for (int i = 0; i < STEPS; i++, f->inputs[LOG].shape[0]++)
        step(f);
    assert_ptr_equal(irc_output(f->context, CACHE).data, f->cache);
    assert_true(f->cache[STEPS - 1][WIDTH - 1] == 1 && f->cache[STEPS][0] == 0);
    assert_log(f->log);

    f->inputs[LOG].shape[0] = STEPS + 1;
    assert_false(irc_run(f->context, f->inputs, &f->error));
    assert_string_equal(f->error.message, "output 'new_log' has 44 bytes, but is bound to 40");
}

static void outputs_do_not_overlap(void **state) {
    Fixture *f = *state;
    assert_true(irc_bind_output(f->context, CACHE, f->cache, sizeof f->cache, false, &f->error));
    assert_true(irc_bind_output(f->context, LOG, &f->cache[ROWS - 1][WIDTH - 1], sizeof(float), false, &f->error));
    assert_false(irc_run(f->context, f->inputs, &f->error));
    assert_non_null(strstr(f->error.message, "'new_cache' and 'new_log' are bound to memory that overlaps"));
    assert_true(f->cache[0][0] == 0);

    // What counts is the bytes that an output fills.
    f->inputs[CACHE].shape[0]--;
    step(f);
    assert_true(f->cache[0][0] == 1 && f->cache[ROWS - 1][WIDTH - 1] == WIDTH);
}

static void the_memory_of_an_earlier_output_cannot_be_bound(void **state) {
    Fixture *f = *state;
    assert_true(irc_feed_back(f->context, CACHE, CACHE, &f->error));
    step(f);
    for (int i = 0; i < irc_output_count(f->model); i++) {
        irc_tensor earlier = irc_output(f->context, i);
        assert_false(irc_bind_output(f->context, 2, (void *)earlier.data, 1, earlier.on_gpu, &f->error));
    }
}

static void outputs_are_fed_back_on_the_device(void **state) {
    Fixture *f = *state;
    assert_false(irc_feed_back(f->context, CACHE, LOG, &f->error));
    assert_true(irc_feed_back(f->context, CACHE, CACHE, &f->error) && irc_feed_back(f->context, LOG, LOG, &f->error));
    step(f);
    irc_tensor first = irc_output(f->context, CACHE);
    assert_int_equal(first.on_gpu, device == IRC_DEVICE_CUDA);
    f->inputs[CACHE] = f->inputs[LOG] = (irc_tensor){0};
    for (int i = 1; i < STEPS - 1; i++) {
        if (i == 3)
            irc_release_memory(f->context);
        step(f);
        assert_ptr_equal(irc_output(f->context, CACHE).data, first.data);
    }
    f->inputs[LOG] = irc_output(f->context, LOG);
    assert_true(irc_bind_output(f->context, LOG, NULL, 0, false, &f->error));
    step(f);
    assert_log(irc_output(f->context, LOG).data);
    assert_true(f->cache[0][0] == 0);
    assert_false(irc_copy_output(f->context, CACHE, f->cache, sizeof f->cache - 1, &f->error));
    assert_true(irc_copy_output(f->context, CACHE, f->cache, sizeof f->cache, &f->error));
    assert_true(f->cache[STEPS - 1][WIDTH - 1] == 1 && f->cache[STEPS][0] == 0);

    irc_reset_state(f->context);
    assert_false(irc_copy_output(f->context, CACHE, f->cache, sizeof f->cache, &f->error));
    assert_false(irc_run(f->context, f->inputs, &f->error));
    assert_non_null(strstr(f->error.message, "input 'cache' is not given"));
}

// Here the memory is another context's. `wait` steers the run, so it is fetched to the host.
static void inputs_on_the_gpu_are_not_written(void **state) {
    Fixture *f = *state;
    bool has_gpu = device == IRC_DEVICE_CUDA;
    for (int i = 0; i < irc_output_count(f->model); i++)
        assert_int_equal(irc_bind_output(f->context, i, NULL, 0, true, &f->error), has_gpu);
    step(f);
    f->inputs[CACHE] = irc_output(f->context, CACHE);
    f->inputs[LOG] = irc_output(f->context, LOG);
    f->inputs[WAIT] = irc_output(f->context, 2);
    irc_context *other = irc_context_create(f->model, &(irc_options){.device = device}, &f->error);
    for (; f->at < 4; f->at++) {
        assert_true(irc_run(other, f->inputs, &f->error));
        const float *log = irc_output(other, LOG).data;
        assert_true(log[0] == 2 * WIDTH && log[1] == WIDTH);
    }
    irc_context_destroy(other);
}

static void tensors_travel_by_dlpack(void **state) {
    Fixture *f = *state;
    int64_t strides[IRC_MAX_RANK];
    irc_tensor back;
    DLTensor dl;
    irc_tensor_to_dlpack(f->context, &f->inputs[CACHE], strides, &dl);
    assert_true(dl.device_type == DL_CPU && dl.code == DL_FLOAT && dl.bits == 32 && dl.strides[0] == WIDTH);
    dl.byte_offset = sizeof f->cache[0];
    assert_true(irc_tensor_from_dlpack(f->context, &dl, &back, &f->error));
    assert_true(back.dtype == IRC_F32 && back.shape[0] == ROWS && back.data == f->cache[1]);
    strides[0]++;
    assert_false(irc_tensor_from_dlpack(f->context, &dl, &back, &f->error));
    dl.strides = NULL;
    dl.device_type = DL_CUDA;
    assert_int_equal(irc_tensor_from_dlpack(f->context, &dl, &back, &f->error), device == IRC_DEVICE_CUDA);
}

static atomic_bool has_ended;

static void *cancel_until_ended(void *context) {
    while (!has_ended)
        irc_cancel(context);
    return NULL;
}

static void an_endless_run_can_be_ended(void **state) {
    Fixture *f = *state;
    pthread_t canceller;
    f->wait = true;
    assert_int_equal(pthread_create(&canceller, NULL, cancel_until_ended, f->context), 0);
    assert_false(irc_run(f->context, f->inputs, &f->error));
    has_ended = true;
    pthread_join(canceller, NULL);
    assert_int_equal(f->error.status, IRC_CANCELLED);

    irc_context *limited = irc_context_create(f->model, &(irc_options){device, .timeout = 0.01}, &f->error);
    assert_false(irc_run(limited, f->inputs, &f->error));
    assert_int_equal(f->error.status, IRC_TIMED_OUT);
    irc_context_destroy(limited);
    f->wait = false;
    step(f);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    model_path = argv[1];
    device = strcmp(argv[2], "cuda") == 0 ? IRC_DEVICE_CUDA : IRC_DEVICE_CPU;
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(outputs_may_be_bound_to_the_memory_of_inputs),
        TEST(outputs_do_not_overlap),
        TEST(the_memory_of_an_earlier_output_cannot_be_bound),
        TEST(outputs_are_fed_back_on_the_device),
        TEST(inputs_on_the_gpu_are_not_written),
        TEST(tensors_travel_by_dlpack),
        TEST(an_endless_run_can_be_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
