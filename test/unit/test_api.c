// The C API: test_api api_model.bin cpu|cuda. The model gives rows = (x + 1)[order] and places = nonzero(order).
#include "runtime/irrun.h"
#include "test/unit/unit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COLUMNS = 4, MOST_ROWS = 100000, CALLERS = 8, SHAPES = 100 };
enum { ROWS, PLACES, SAME };

static const char *model_path;
static irc_device device;
// Row i of x holds i, and an order of n rows is the last n of these, so it reverses them.
static int64_t x[MOST_ROWS][COLUMNS], descending[MOST_ROWS];

// The linker sends the runtime's allocations here (--wrap), to be counted and to fail on request.
static atomic_int allocations, failing_allocation;
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define WRAP(name, parameters, arguments, failure)                                                                     \
    void *__real_##name parameters;                                                                                    \
    void *__wrap_##name parameters { return ++allocations == failing_allocation ? (failure) : __real_##name arguments; }
WRAP(malloc, (size_t size), (size), NULL)
WRAP(calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(realloc, (void *old, size_t size), (old, size), NULL)
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
WRAP(mmap64, (void *at, size_t size, int access, int flags, int file, off_t from),
     (at, size, access, flags, file, from), MAP_FAILED)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static irc_context *create_context(const irc_model *model, int threads, irc_error *error) {
    return irc_context_create(model, &(irc_options){.device = device, .threads = threads}, error);
}

typedef struct {
    irc_model *model;
    irc_context *context;
    irc_error error;
} Fixture;

static int set_up(void **state) {
    Fixture *f = *state = calloc(1, sizeof *f);
    return !f || !(f->model = irc_model_open(model_path, &f->error)) ||
           !(f->context = create_context(f->model, 2, &f->error));
}

static int tear_down(void **state) {
    Fixture *f = *state;
    irc_context_destroy(f->context);
    irc_model_close(f->model);
    free(f);
    return 0;
}

static irc_tensor matrix(int64_t rows) { return (irc_tensor){IRC_I64, 2, {rows, COLUMNS}, .data = x}; }

static irc_tensor order(int64_t rows) {
    return (irc_tensor){IRC_I64, 1, {rows}, .data = descending + MOST_ROWS - rows};
}

// Whether the outputs are those of `passes` runs, each of which reverses the rows and adds one.
static bool outputs_are_right(const irc_context *context, int64_t count, int passes) {
    irc_tensor rows = irc_output(context, ROWS), places = irc_output(context, PLACES), same = irc_output(context, SAME);
    bool right = rows.shape[0] == count && same.shape[0] == count && places.shape[0] == (count ? count - 1 : 0);
    for (int64_t i = 0; right && i < count * COLUMNS; i++)
        right = ((const int64_t *)rows.data)[i] == (passes % 2 ? count - 1 - i / COLUMNS : i / COLUMNS) + passes;
    for (int64_t i = 0; right && i < count; i++)
        right = ((const int64_t *)same.data)[i] == count - 1 - i &&
                (i == count - 1 || ((const int64_t *)places.data)[i] == i);
    return right;
}

static bool runs_right(irc_context *context, int64_t count, irc_error *error) {
    return irc_run(context, (irc_tensor[]){matrix(count), order(count)}, error) && outputs_are_right(context, count, 1);
}

static void the_model_describes_itself(void **state) {
    const Fixture *f = *state;
    irc_tensor type = irc_input_type(f->model, 0);
    char text[32];
    assert_int_equal(irc_input_count(f->model), 2);
    assert_int_equal(irc_output_count(f->model), 3);
    assert_string_equal(irc_input_name(f->model, 1), "order");
    assert_string_equal(irc_output_name(f->model, PLACES), "places");
    assert_string_equal(irc_tensor_type(&type, text, sizeof text), "i64[-1,4]");
    assert_int_equal(irc_tensor_bytes(&type), SIZE_MAX);
    type = irc_output_type(f->model, PLACES);
    assert_string_equal(irc_tensor_type(&type, text, sizeof text), "i64[-1,1]");
    assert_string_equal(irc_input_extent(f->model, 0, 1), "4");
    assert_string_equal(irc_output_extent(f->model, ROWS, 0), "order.0");
    assert_null(irc_output_extent(f->model, ROWS, 2));
    assert_null(irc_input_name(f->model, 2));
    assert_false(irc_model_has_state(f->model));
    assert_int_equal(irc_output_type(f->model, -1).dtype, 0);
}

// x is shared by all these runs, so they also show that the program's write to it does not reach the caller's array.
static void one_context_serves_every_shape(void **state) {
    Fixture *f = *state;
    static const int64_t counts[] = {3, 0, MOST_ROWS, 1, 777, 0, 778, MOST_ROWS};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        assert_true(runs_right(f->context, counts[i], &f->error));
}

// More shapes than a GPU's cache of graphs holds, each run often enough to be captured, and then all of them again.
static void many_shapes_in_turn(void **state) {
    Fixture *f = *state;
    for (int run = 0; run < 2 * 3 * SHAPES; run++)
        assert_true(runs_right(f->context, SHAPES - run / 3 % SHAPES, &f->error));
}

static void outputs_can_be_fed_back(void **state) {
    Fixture *f = *state;
    assert_true(runs_right(f->context, 1001, &f->error));
    for (int passes = 2; passes < 7; passes++) {
        irc_tensor inputs[] = {irc_output(f->context, ROWS), irc_output(f->context, SAME)};
        assert_true(irc_run(f->context, inputs, &f->error));
        assert_true(outputs_are_right(f->context, 1001, passes));
    }
}

static void assert_refused(Fixture *f, irc_tensor first, irc_tensor second, const char *message) {
    assert_false(irc_run(f->context, (irc_tensor[]){first, second}, &f->error));
    assert_int_equal(f->error.status, IRC_BAD_INPUT);
    if (!strstr(f->error.message, message))
        fail_msg("the message is: %s", f->error.message);
    assert_true(runs_right(f->context, 9, &f->error));
}

static void a_context_outlives_failed_runs(void **state) {
    Fixture *f = *state;
    assert_refused(f, matrix(4), order(5), "index 4 is out of range for an axis of 4");
    assert_refused(f, order(5), order(5), "input 'x' must be i64[-1,4], but was given i64[5]");
    assert_refused(f, (irc_tensor){IRC_I64, 2, {5, COLUMNS}, .data = NULL}, order(5), "input 'x' has no data");
    assert_refused(f, matrix(-1), order(5), "negative or too large");
    assert_refused(f, matrix(INT64_MAX / 2), order(5), "negative or too large");
}

static void *call_repeatedly(void *model) {
    irc_error error;
    irc_context *context = create_context(model, 2, &error);
    bool right = context != NULL;
    for (int64_t count = 1; right && count < MOST_ROWS; count += count / 2 + 1)
        right = runs_right(context, count, &error);
    irc_context_destroy(context);
    return right ? model : NULL;
}

static void threads_share_a_model(void **state) {
    const Fixture *f = *state;
    pthread_t callers[CALLERS];
    void *results[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_repeatedly, f->model), 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], &results[i]);
    for (int i = 0; i < CALLERS; i++)
        assert_non_null(results[i]);
}

// Nor does a smaller shape.
static void a_repeated_run_allocates_nothing(void **state) {
    Fixture *f = *state;
    allocations = 0;
    assert_true(runs_right(f->context, 5000, &f->error));
    assert_int_not_equal(allocations, 0);
    allocations = 0;
    for (int run = 0; run < 5; run++)
        assert_true(runs_right(f->context, 5000 - 1249 * run, &f->error));
    assert_int_equal(allocations, 0);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    for (int failing = 1;; failing++) {
        irc_error error = {0};
        allocations = 0;
        failing_allocation = failing;
        irc_model *model = irc_model_open(model_path, &error);
        irc_context *context = model ? create_context(model, 2, &error) : NULL;
        bool ran = context && runs_right(context, 50, &error) &&
                   irc_run(context, (irc_tensor[]){irc_output(context, ROWS), order(50)}, &error);
        bool was_reached = allocations >= failing;
        failing_allocation = 0;
        assert_true(ran ? outputs_are_right(context, 50, 2) : was_reached && *error.message);
        assert_true(!context || runs_right(context, 60, &error));
        irc_context_destroy(context);
        irc_model_close(model);
        if (!was_reached)
            return;
    }
}

static void a_model_loads_from_memory(void **state) {
    Fixture *f = *state;
    static char bytes[1 << 20];
    FILE *file = fopen(model_path, "rb");
    assert_non_null(file);
    // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): a failed assertion of cmocka does not return
    size_t size = fread(bytes + 1, 1, sizeof bytes - 1, file);
    fclose(file);
    assert_null(irc_model_load(bytes + 1, size - 1, &f->error));
    assert_int_equal(f->error.status, IRC_BAD_FILE);
    irc_model *model = irc_model_load(bytes + 1, size, &f->error);
    size_t loaded_size;
    assert_memory_equal(irc_model_bytes(model, &loaded_size), bytes + 1, size);
    assert_int_equal(loaded_size, size);
    memset(bytes, 0, sizeof bytes);
    irc_context *context = create_context(model, 1, &f->error);
    assert_true(runs_right(context, 20, &f->error));
    irc_context_destroy(context);
    irc_model_close(model);
}

static void memory_is_capped_and_given_back(void **state) {
    Fixture *f = *state;
    enum { LIMIT = 1 << 20 };
    irc_context *context = irc_context_create(f->model, &(irc_options){device, .memory_limit = LIMIT}, &f->error);
    assert_false(runs_right(context, MOST_ROWS, &f->error));
    assert_int_equal(f->error.status, IRC_OUT_OF_MEMORY);
    assert_true(runs_right(context, 1000, &f->error));
    assert_in_range(irc_memory_used(context), sizeof x[0] * 1000, LIMIT);
    irc_release_memory(context);
    assert_int_equal(irc_memory_used(context), 0);
    assert_true(runs_right(context, 1000, &f->error));
    irc_context_destroy(context);
}

static void a_forked_process_can_use_a_context(void **state) {
    Fixture *f = *state;
    assert_true(runs_right(f->context, MOST_ROWS, &f->error));
    pid_t child = fork();
    if (!child) {
        bool ran = runs_right(f->context, MOST_ROWS, &f->error);
        irc_context_destroy(f->context);
        _exit(device == IRC_DEVICE_CPU ? !ran : f->error.status != IRC_DEVICE_ERROR);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void a_wrong_thread_count_is_refused(void **state) {
    Fixture *f = *state;
    assert_null(create_context(f->model, -1, &f->error));
    assert_non_null(strstr(f->error.message, "threads is -1"));
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    model_path = argv[1];
    device = strcmp(argv[2], "cuda") == 0 ? IRC_DEVICE_CUDA : IRC_DEVICE_CPU;
    for (int i = 0; i < MOST_ROWS; i++) {
        descending[i] = MOST_ROWS - 1 - i;
        for (int j = 0; j < COLUMNS; j++)
            x[i][j] = i;
    }
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(the_model_describes_itself),
        TEST(one_context_serves_every_shape),
        TEST(many_shapes_in_turn),
        TEST(outputs_can_be_fed_back),
        TEST(a_context_outlives_failed_runs),
        TEST(threads_share_a_model),
        TEST(a_repeated_run_allocates_nothing),
        TEST(each_allocation_may_fail),
        TEST(a_model_loads_from_memory),
        TEST(memory_is_capped_and_given_back),
        TEST(a_forked_process_can_use_a_context),
        TEST(a_wrong_thread_count_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
