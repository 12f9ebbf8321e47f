// Opens cuBLASLt and cuDNN on demand, cuts problems down to calls that they accept, and caches the plans.
#include "runtime/cuda/library_kind.h"
#include "runtime/model.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_RELEASED_PLANS = 256,
    MAX_BATCHES = 65535, // a batch may become the z extent of a grid
    OPERAND_ALIGNMENT = 256,
};

typedef struct {
    const LibraryKind *kind;
    void *file, *api; // null until it is first needed
    void **handles;   // by stream
} Library;

struct Libraries {
    Library for_call[CALL_KIND_COUNT];
    const Driver *driver;
    CUstream *streams;
    int stream_count;
    int64_t max_elements;
    LibraryPlan *plans; // the most recently acquired first
};

// Distances between neighbouring slices of each operand, in elements.
typedef struct {
    int64_t x, weights, out;
} Steps;

// A problem as `rounds` runs of `units` (images, batches or rows), of which one call takes `units_per_call`.
typedef struct {
    int64_t rounds, units, units_per_call;
    Steps round_steps, unit_steps;
    bool by_rows;
} Slicing;

struct LibraryPlan {
    LibraryPlan *next;
    LibraryProblem problem;
    PlanTerms terms;
    Library *library;
    Slicing slicing;
    LibraryCall full_call, short_call; // the second takes the units left over, if any
    PlanFacts facts;
    int64_t users;
};

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

// Opening

static bool find_symbols(const LibraryKind *kind, void *file, char *api) {
    for (size_t i = 0; i < kind->symbol_count; i++) {
        void *function = dlsym(file, kind->symbols[i].name);
        if (!function)
            return false;
        memcpy(api + kind->symbols[i].offset, &function, sizeof function);
    }
    return true;
}

static bool open_library(Library *library, irc_error *error) {
    if (library->api)
        return true;
    const LibraryKind *kind = library->kind;
    void *api = calloc(kind->symbol_count, sizeof(void *));
    if (!api)
        return irc_out_of_memory(error);
    // These libraries leave thread-local destructors and exit handlers behind, so their code must stay mapped.
    void *file = dlopen(kind->file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (file && find_symbols(kind, file, api)) {
        library->file = file;
        library->api = api;
        return true;
    }
    irc_fail(error, IRC_DEVICE_ERROR,
             "this model needs %s on the GPU: install it from NVIDIA's toolkit packages or with `pip install %s`, "
             "and add the folder that holds %s to LD_LIBRARY_PATH (%s)",
             kind->title, kind->pip_package, kind->file, dlerror());
    if (file)
        dlclose(file);
    free(api);
    return false;
}

static LibraryStream on_stream(const Libraries *libraries, const Library *library, int stream) {
    return (LibraryStream){library->api, library->handles[stream], libraries->driver, libraries->streams[stream]};
}

// cuDNN opens cuBLASLt itself, and aborts the process if that fails.
static bool open_for(Libraries *libraries, Library *library, irc_error *error) {
    return open_library(&libraries->for_call[CALL_MATMUL], error) && open_library(library, error);
}

static bool ready_stream(Libraries *libraries, Library *library, int stream, irc_error *error) {
    // NVIDIA asks that a process's first cuDNN handle be made before other threads make theirs.
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    if (library->handles[stream])
        return true;
    if (!open_for(libraries, library, error))
        return false;
    LibraryStream on = on_stream(libraries, library, stream);
    pthread_mutex_lock(&one_at_a_time);
    bool is_created = library->kind->create_handle(&on, error);
    pthread_mutex_unlock(&one_at_a_time);
    if (!is_created)
        return false;
    library->handles[stream] = on.handle;
    return true;
}

static void close_library(const Libraries *libraries, Library *library) {
    if (library->api) {
        for (int stream = 0; stream < libraries->stream_count; stream++) {
            LibraryStream on = on_stream(libraries, library, stream);
            if (on.handle)
                library->kind->destroy_handle(&on);
        }
        dlclose(library->file);
    }
    free(library->api);
    free(library->handles);
}

// Slicing

static int64_t units_that_fit(Steps steps, int64_t max_elements) {
    return max_elements / larger(steps.x, larger(steps.weights, steps.out));
}

// Most kernels of both libraries index with 32 bits. A single image or row beyond that is left for them to judge.
static Slicing choose_slicing(const LibraryProblem *problem, int64_t max_elements) {
    Slicing slicing = {.rounds = 1, .units = 1, .units_per_call = 1};
    if (problem->kind == CALL_RNN)
        return slicing;
    int64_t max_units = INT32_MAX;
    if (problem->kind == CALL_CONV) {
        const ConvSizes *conv = &problem->conv;
        slicing.units = conv->images;
        slicing.unit_steps = (Steps){conv->height * conv->width * conv->groups * conv->depth, 0,
                                     conv->out_height * conv->out_width * conv->columns};
    } else {
        const MatmulSizes *matmul = &problem->matmul;
        Steps batch = {matmul->rows * matmul->depth, matmul->depth * matmul->columns, matmul->rows * matmul->columns};
        if (units_that_fit(batch, max_elements) > 0) {
            slicing.units = matmul->batches;
            slicing.unit_steps = batch;
            max_units = MAX_BATCHES;
        } else {
            slicing = (Slicing){.rounds = matmul->batches, .round_steps = batch, .by_rows = true};
            slicing.units = matmul->rows;
            slicing.unit_steps = (Steps){matmul->depth, 0, matmul->columns};
        }
    }
    int64_t fitting = larger(1, units_that_fit(slicing.unit_steps, max_elements));
    slicing.units_per_call = smaller(slicing.units, smaller(fitting, max_units));
    return slicing;
}

static int64_t alignment_after_steps(int64_t alignment, Steps steps, int64_t bytes) {
    return alignment_after(alignment, (steps.x * bytes) | (steps.weights * bytes) | (steps.out * bytes));
}

static int64_t slice_alignment(const Slicing *slicing, int64_t element_size) {
    int64_t alignment = OPERAND_ALIGNMENT;
    if (slicing->rounds > 1)
        alignment = alignment_after_steps(alignment, slicing->round_steps, element_size);
    if (slicing->units > slicing->units_per_call)
        alignment = alignment_after_steps(alignment, slicing->unit_steps, slicing->units_per_call * element_size);
    return alignment;
}

// `bytes` is the number of steps times the size of an element.
static LibraryOperands advance(LibraryOperands operands, Steps steps, int64_t bytes) {
    operands.x += (CUdeviceptr)(bytes * steps.x);
    operands.weights += (CUdeviceptr)(bytes * steps.weights);
    operands.out += (CUdeviceptr)(bytes * steps.out);
    operands.residual += (CUdeviceptr)(bytes * steps.out);
    return operands;
}

// Plans

static CallOutcome make_call(const LibraryPlan *plan, const LibraryStream *on, CallRequest request, int64_t units,
                             LibraryCall *call, irc_error *error) {
    LibraryProblem slice = plan->problem;
    if (!plan->facts.finishes)
        slice.has_bias = slice.has_residual = slice.has_relu = false;
    if (slice.kind == CALL_CONV) {
        slice.conv.images = units;
    } else if (plan->slicing.by_rows) {
        slice.matmul.batches = 1;
        slice.matmul.rows = units;
    } else if (slice.kind == CALL_MATMUL) {
        slice.matmul.batches = units;
    }
    request.alignment = slice_alignment(&plan->slicing, element_bytes(&slice));
    return plan->library->kind->make_call(on, &slice, &request, call, error);
}

static void destroy_calls(LibraryPlan *plan) {
    const Library *library = plan->library;
    if (plan->full_call.state)
        library->kind->destroy_call(library->api, plan->full_call.state);
    if (plan->short_call.state)
        library->kind->destroy_call(library->api, plan->short_call.state);
    plan->full_call = plan->short_call = (LibraryCall){0};
}

// The order of plans goes through each of the library's lists twice: with the epilogue, and then without. So a good
// engine and a kernel after it come before a last resort that does both.
static CallOutcome make_calls(LibraryPlan *plan, const LibraryStream *on, int stretch, irc_error *error) {
    const int start = stretch * MAX_OFFERS;
    const bool finishes = plan->facts.finishes = stretch % 2 == 0;
    const int64_t left_over = plan->slicing.units % plan->slicing.units_per_call;
    CallRequest request = {plan->terms, .list = stretch / 2};
    request.terms.from = (int)larger(0, plan->terms.from - start);
    CallOutcome outcome = make_call(plan, on, request, plan->slicing.units_per_call, &plan->full_call, error);
    if (outcome == CALL_MADE && left_over > 0)
        outcome = make_call(plan, on, request, left_over, &plan->short_call, error);
    if (outcome != CALL_MADE) {
        destroy_calls(plan);
        return outcome;
    }
    plan->facts = plan->full_call.facts;
    plan->facts.place += start;
    plan->facts.finishes = finishes;
    if (plan->short_call.facts.workspace_bytes > plan->facts.workspace_bytes)
        plan->facts.workspace_bytes = plan->short_call.facts.workspace_bytes;
    return CALL_MADE;
}

static LibraryPlan *create_plan(const Libraries *libraries, Library *library, const LibraryProblem *problem,
                                PlanTerms terms, int stream, irc_error *error) {
    LibraryPlan *plan = malloc(sizeof *plan);
    if (!plan) {
        irc_out_of_memory(error);
        return NULL;
    }
    *plan = (LibraryPlan){.problem = *problem, .terms = terms, .library = library};
    plan->slicing = choose_slicing(problem, libraries->max_elements);
    LibraryStream on = on_stream(libraries, library, stream);
    irc_error reason = {IRC_DEVICE_ERROR, "the library has no further plan"}; // a declined attempt is not the caller's
    CallOutcome outcome = CALL_DECLINED;
    for (int stretch = terms.from / MAX_OFFERS; outcome == CALL_DECLINED && stretch < 2 * library->kind->list_count;
         stretch++)
        if (stretch % 2 == 0 || has_epilogue(problem))
            outcome = make_calls(plan, &on, stretch, &reason);
    if (outcome == CALL_MADE)
        return plan;
    *error = reason;
    free(plan);
    return NULL;
}

static bool is_same_problem(const LibraryProblem *a, const LibraryProblem *b) {
    static const size_t sizes[] = {
        [CALL_MATMUL] = sizeof a->matmul, [CALL_CONV] = sizeof a->conv, [CALL_RNN] = sizeof a->rnn};
    return memcmp(a, b, offsetof(LibraryProblem, conv) + sizes[a->kind]) == 0;
}

// A plan that was the first under some terms is the first under any narrower ones that it meets.
static bool is_first_under(const LibraryPlan *plan, PlanTerms terms) {
    const PlanFacts *facts = &plan->facts;
    return plan->terms.from <= terms.from && terms.from <= facts->place && facts->was_compiled <= terms.may_compile &&
           terms.may_compile <= plan->terms.may_compile &&
           (plan->problem.kind == CALL_RNN ||
            (facts->workspace_bytes <= terms.workspace_limit && terms.workspace_limit <= plan->terms.workspace_limit));
}

static LibraryPlan *take_cached_plan(Libraries *libraries, const LibraryProblem *problem, PlanTerms terms) {
    for (LibraryPlan **link = &libraries->plans; *link; link = &(*link)->next) {
        LibraryPlan *plan = *link;
        if (is_same_problem(&plan->problem, problem) && is_first_under(plan, terms)) {
            *link = plan->next;
            return plan;
        }
    }
    return NULL;
}

static void trim_released_plans(Libraries *libraries, int keep) {
    for (LibraryPlan **link = &libraries->plans; *link;) {
        LibraryPlan *plan = *link;
        if (plan->users > 0 || keep-- > 0) {
            link = &plan->next;
            continue;
        }
        *link = plan->next;
        destroy_calls(plan);
        free(plan);
    }
}

// The interface

Libraries *irc_libraries_create(const Driver *driver, const CUstream *streams, int stream_count) {
    Libraries *libraries = malloc(sizeof *libraries);
    if (!libraries)
        return NULL;
    *libraries = (Libraries){
        .for_call = {[CALL_MATMUL].kind = &irc_cublas_kind,
                     [CALL_CONV].kind = &irc_cudnn_conv_kind,
                     [CALL_RNN].kind = &irc_cudnn_rnn_kind},
        .driver = driver,
        .streams = calloc(stream_count, sizeof(CUstream)),
        .stream_count = stream_count,
        .max_elements = INT32_MAX,
    };
    bool ok = libraries->streams != NULL;
    for (Library *library = libraries->for_call; ok && library < libraries->for_call + CALL_KIND_COUNT; library++) {
        library->handles = calloc(stream_count, sizeof(void *));
        ok = library->handles != NULL;
    }
    if (!ok) {
        irc_libraries_destroy(libraries);
        return NULL;
    }
    memcpy(libraries->streams, streams, stream_count * sizeof(CUstream));
    return libraries;
}

void irc_libraries_destroy(Libraries *libraries) {
    if (!libraries)
        return;
    trim_released_plans(libraries, 0);
    for (int kind = CALL_KIND_COUNT - 1; kind >= 0; kind--)
        close_library(libraries, &libraries->for_call[kind]);
    free(libraries->streams);
    free(libraries);
}

void irc_libraries_limit_elements(Libraries *libraries, int64_t max_elements) {
    libraries->max_elements = max_elements;
}

size_t irc_library_version(Libraries *libraries, CallKind kind, irc_error *error) {
    Library *library = &libraries->for_call[kind];
    return open_for(libraries, library, error) ? library->kind->version(library->api) : 0;
}

LibraryPlan *irc_library_acquire(Libraries *libraries, const LibraryProblem *problem, PlanTerms terms, int stream,
                                 irc_error *error) {
    Library *library = &libraries->for_call[problem->kind];
    if (!ready_stream(libraries, library, stream, error))
        return NULL;
    LibraryPlan *plan = take_cached_plan(libraries, problem, terms);
    if (!plan) {
        trim_released_plans(libraries, MAX_RELEASED_PLANS);
        plan = create_plan(libraries, library, problem, terms, stream, error);
        if (!plan)
            return NULL;
    }
    plan->users++;
    plan->next = libraries->plans;
    libraries->plans = plan;
    return plan;
}

void irc_library_release(LibraryPlan *plan) {
    if (plan)
        plan->users--;
}

const PlanFacts *irc_plan_facts(const LibraryPlan *plan) { return &plan->facts; }

bool irc_library_run(Libraries *libraries, LibraryPlan *plan, int stream, LibraryOperands operands, irc_error *error) {
    const Slicing *slicing = &plan->slicing;
    LibraryStream on = on_stream(libraries, plan->library, stream);
    int64_t size = element_bytes(&plan->problem);
    for (int64_t round = 0; round < slicing->rounds; round++) {
        LibraryOperands start = advance(operands, slicing->round_steps, round * size);
        for (int64_t unit = 0; unit < slicing->units; unit += slicing->units_per_call) {
            const LibraryCall *call =
                slicing->units - unit >= slicing->units_per_call ? &plan->full_call : &plan->short_call;
            if (!plan->library->kind->run_call(&on, call, advance(start, slicing->unit_steps, unit * size), error))
                return false;
        }
    }
    return true;
}
