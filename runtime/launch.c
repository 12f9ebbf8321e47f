// Runs one kernel on the host, in parts that the threads share.
#include "runtime/context.h"

#include <pthread.h>
#include <string.h>

// About four microseconds of multiply-adds: less is not worth handing to another thread.
enum { WORK_PER_PART = 1 << 17 };

// A long part is done in slices of some hundredths of a second, between which the run can be stopped.
enum { WORK_PER_SLICE = 1 << 30, MOST_SLICES = 1 << 12 };

typedef struct {
    Kernel *kernel;
    irc_context *context;
    int64_t divisible_work; // none where the kernel runs in one piece
    irc_error *error;
    atomic_bool is_stopped;
    pthread_mutex_t lock;
    int32_t failure; // of the earliest part that failed, so that the message does not depend on timing
    int64_t failed_part, shown[2];
} Launch;

static void run_slice(Launch *launch, int64_t part, int64_t parts, int thread) {
    const irc_context *context = launch->context;
    int64_t shown[2];
    int32_t failure = launch->kernel(context->args, part, parts, shown,
                                     (float *)(context->scratch.data + (size_t)thread * context->scratch_bytes));
    if (!failure)
        return;
    pthread_mutex_lock(&launch->lock);
    if (!launch->failure || part < launch->failed_part) {
        launch->failure = failure;
        launch->failed_part = part;
        memcpy(launch->shown, shown, sizeof shown);
    }
    pthread_mutex_unlock(&launch->lock);
}

static void run_part(void *argument, int64_t part, int64_t parts, int thread) {
    Launch *launch = argument;
    if (launch->divisible_work < WORK_PER_SLICE) {
        run_slice(launch, part, parts, thread);
        return;
    }
    int64_t wanted = launch->divisible_work / WORK_PER_SLICE / parts + 1,
            slices = wanted < MOST_SLICES ? wanted : MOST_SLICES;
    for (int64_t i = 0; i < slices && !atomic_load(&launch->is_stopped); i++) {
        run_slice(launch, part * slices + i, parts * slices, thread);
        if (thread == 0 && !irc_may_go_on(launch->context, launch->error))
            atomic_store(&launch->is_stopped, true);
    }
}

bool irc_launch(irc_context *context, const FileLaunch *record, int64_t work, irc_error *error) {
    if (!irc_may_go_on(context, error))
        return false;
    const Program *program = context->program;
    KernelArg *arg = context->args;
    for (size_t i = 0; i < launch_tensor_count(record); i++)
        arg++->pointer = context->slots[launch_tensors(program, record)[2 * i]].data;
    for (size_t i = 0; i < record->registers; i++)
        arg++->integer = context->registers[launch_registers(program, record)[i]];
    Launch state = {.kernel = (Kernel *)((char *)program->code + record->entry),
                    .context = context,
                    .divisible_work = record->sharing == SHARED_NOT ? 0 : work,
                    .error = error,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    int64_t most = record->sharing == SHARED_FINELY   ? INT64_MAX
                   : record->sharing == SHARED_EVENLY ? context->options.threads
                                                      : 1;
    irc_pool_run(context->pool, work / WORK_PER_PART < most ? work / WORK_PER_PART : most, run_part, &state);
    if (state.is_stopped)
        return false;
    return !state.failure ||
           irc_fail_showing(error, launch_failure(program, record, (uint32_t)state.failure), state.shown);
}
