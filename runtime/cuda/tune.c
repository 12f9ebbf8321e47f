// Chooses among a library's plans by timing them, and remembers the choice on disk.
//
// A choice is a place in the order of plans. What that order depends on names the file.
#include "runtime/cuda/device.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { CALLS_PER_TIMING = 4, TIMINGS = 3 };
enum { READY_CANDIDATES = 8, COMPILED_CANDIDATES = 4, NO_PLACE = -1 };

static bool cannot_keep(const char *path, irc_error *error) {
    return irc_fail(error, IRC_DEVICE_ERROR, "tuning cannot write %s: %s; set XDG_CACHE_HOME to a folder that it can",
                    path, strerror(errno));
}

// Makes the folders on the way.
static bool find_file(const irc_context *context, const LibraryProblem *problem, char path[PATH_MAX],
                      irc_error *error) {
    Gpu *gpu = context->gpu;
    struct {
        LibraryProblem problem;
        size_t version, workspace_limit, memory_limit;
        char gpu[256];
    } key = {*problem, irc_library_version(gpu->libraries, (CallKind)problem->kind, error), gpu->workspace_limit,
             context->options.memory_limit, ""};
    if (!key.version || !CU(&gpu->driver, cuDeviceGetName, key.gpu, sizeof key.gpu - 1, gpu->device))
        return false;
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache;
    if ((!has_cache && !home) || snprintf(path, PATH_MAX, "%s%s/irc/plans/%016" PRIx64, has_cache ? cache : home,
                                          has_cache ? "" : "/.cache", XXH3_64bits(&key, sizeof key)) >= PATH_MAX)
        return irc_fail(error, IRC_DEVICE_ERROR, "tuning has no folder for its results; set XDG_CACHE_HOME");
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        if (mkdir(path, 0700) && errno != EEXIST)
            return cannot_keep(path, error);
    }
    return true;
}

// NO_PLACE where there is none, or the file is damaged.
static int read_choice(const char *path) {
    FILE *file = fopen(path, "re");
    char text[8] = "", *end = text;
    long place = file && fgets(text, sizeof text, file) ? strtol(text, &end, 10) : NO_PLACE;
    if (file)
        fclose(file);
    return end > text && *end == '\n' && place >= 0 ? (int)place : NO_PLACE;
}

// A reader takes only a whole line, so processes need no lock.
static bool write_choice(const char *path, int place, irc_error *error) {
    FILE *file = fopen(path, "we");
    bool is_written = file && fprintf(file, "%d\n", place) > 0;
    return (file && fclose(file) == 0 && is_written) || cannot_keep(path, error);
}

// The call's real operands are not computed yet, and its result may still hold another's. So it runs on zeros.
typedef struct {
    irc_context *context;
    const FileInstruction *in;
    LibraryProblem problem;
    Memory tensors, workspace;
    LibraryOperands operands;
    LibraryPlan *plan;
} Bench;

static LibraryPlan *acquire(const Bench *bench, int from, bool may_compile, irc_error *error) {
    Gpu *gpu = bench->context->gpu;
    return irc_library_acquire(gpu->libraries, &bench->problem, (PlanTerms){from, may_compile, gpu->workspace_limit},
                               (int)bench->in->d, error);
}

static bool set_up(Bench *bench, irc_error *error) {
    irc_context *context = bench->context;
    const FileLaunch *call = &context->program->launches.items[bench->in->a];
    size_t largest = 0;
    for (size_t i = 0; i < launch_tensor_count(call); i++) {
        size_t bytes = (size_t)context->registers[launch_tensors(context->program, call)[2 * i + 1]];
        largest = bytes > largest ? bytes : largest;
    }
    bool is_rnn = bench->problem.kind == CALL_RNN;
    if (is_rnn) { // its weights have the library's layout
        LibraryPlan *first = acquire(bench, 0, false, error);
        if (!first)
            return false;
        largest = irc_plan_facts(first)->packed_bytes > largest ? irc_plan_facts(first)->packed_bytes : largest;
        irc_library_release(first);
    }
    largest = round_up(largest, FORMAT_ALIGNMENT);
    const RnnSizes *rnn = &bench->problem.rnn;
    if (!irc_grow(context, &bench->tensors, (int64_t)(2 * largest) + (is_rnn ? 4 * rnn->rows : 0), error))
        return false;
    CUdeviceptr zeros = address(bench->tensors.data), lengths = zeros + 2 * largest;
    bench->operands = (LibraryOperands){.x = zeros,
                                        .weights = zeros,
                                        .bias = bench->problem.has_bias ? zeros : 0,
                                        .out = zeros + largest,
                                        .state = is_rnn ? zeros : 0,
                                        .lengths = is_rnn ? lengths : 0,
                                        .residual = bench->problem.has_residual ? zeros : 0};
    const Driver *cu = &context->gpu->driver;
    CUstream stream = context->gpu->streams[bench->in->d];
    return CU(cu, cuMemsetD8Async, zeros, 0, largest, stream) &&
           (!is_rnn || CU(cu, cuMemsetD32Async, lengths, (unsigned)rnn->steps, (size_t)rnn->rows, stream));
}

static bool queue_calls(void *work) {
    const Bench *bench = work;
    bool ok = true;
    for (int i = 0; ok && i < CALLS_PER_TIMING; i++)
        ok = irc_queue_plan(bench->context, bench->in, bench->plan, bench->operands, &(irc_error){0}) == CALL_MADE;
    return ok;
}

// As a graph where it can be, so that the host's cost of a call does not hide the GPU's. A plan that finds no room or
// declines to run takes forever.
static bool time_plan(Bench *bench, double *seconds, irc_error *error) {
    Gpu *gpu = bench->context->gpu;
    const Driver *cu = &gpu->driver;
    CUstream stream = gpu->streams[bench->in->d];
    int64_t workspace_bytes = (int64_t)irc_plan_facts(bench->plan)->workspace_bytes;
    bool runs = irc_grow(bench->context, &bench->workspace, workspace_bytes, &(irc_error){0});
    bench->operands.workspace = address(bench->workspace.data);
    runs = runs && queue_calls(bench);
    bool ok = CU(cu, cuStreamSynchronize, stream);
    Graph calls = ok && runs ? irc_capture(gpu, stream, queue_calls, bench) : (Graph){0};
    *seconds = INFINITY;
    for (int i = 0; ok && runs && i < TIMINGS; i++) {
        double start = irc_now();
        runs = calls.executable ? cu->cuGraphLaunch(calls.executable, stream) == CUDA_SUCCESS : queue_calls(bench);
        ok = CU(cu, cuStreamSynchronize, stream);
        double taken = irc_now() - start;
        *seconds = runs && taken < *seconds ? taken : *seconds;
    }
    irc_destroy_graph(gpu, &calls);
    return ok;
}

// Engines that compile have a count of their own, so the plan that an untuned run takes is always a candidate.
static bool find_fastest(Bench *bench, int *fastest, irc_error *error) {
    double least = INFINITY, seconds;
    bool ok = true;
    for (int from = 0, ready = 0, compiled = 0; ok && ready < READY_CANDIDATES;) {
        if (!(bench->plan = acquire(bench, from, compiled < COMPILED_CANDIDATES, &(irc_error){0})))
            break;
        const PlanFacts *facts = irc_plan_facts(bench->plan);
        ok = time_plan(bench, &seconds, error);
        if (seconds < least) {
            least = seconds;
            *fastest = facts->place;
        }
        ++*(facts->was_compiled ? &compiled : &ready);
        from = facts->place + 1;
        irc_library_release(bench->plan);
    }
    return ok;
}

// With no room for the bench, there is no choice.
static bool measure(Bench *bench, int *fastest, irc_error *error) {
    Gpu *gpu = bench->context->gpu;
    bool ok = irc_gpu_wait(gpu, error) &&
              (set_up(bench, error) ? find_fastest(bench, fastest, error) : error->status == IRC_OUT_OF_MEMORY);
    ok = irc_drain_streams(gpu, ok ? error : &(irc_error){0}) && ok;
    irc_release(bench->context, &bench->tensors);
    irc_release(bench->context, &bench->workspace);
    return ok;
}

LibraryPlan *irc_tuned_plan(irc_context *context, const FileInstruction *in, irc_error *error) {
    Bench bench = {context, in, irc_problem_of(context, &context->program->launches.items[in->a]),
                   .tensors.kind = MEMORY_GPU, .workspace.kind = MEMORY_GPU};
    char path[PATH_MAX];
    if (!find_file(context, &bench.problem, path, error))
        return NULL;
    int place = read_choice(path);
    LibraryPlan *plan = place == NO_PLACE ? NULL : acquire(&bench, place, true, &(irc_error){0});
    if (plan && irc_plan_facts(plan)->place == place)
        return plan;
    irc_library_release(plan);
    place = NO_PLACE;
    if (!measure(&bench, &place, error) || (place != NO_PLACE && !write_choice(path, place, error)))
        return NULL;
    return acquire(&bench, place == NO_PLACE ? 0 : place, true, error);
}
