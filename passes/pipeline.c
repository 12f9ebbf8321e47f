#include "passes/pipeline.h"

#include "ir/paddle/lost_digits.h"
#include "ir/verify.h"
#include "passes/plan/buffers.h"

#include <string.h>
#include <time.h>

// clang-format off
#define RUN(stage, pass, conditions, description) {#pass, pass, STAGE_##stage, conditions, description, NULL, NULL}
static const Step pipeline[] = {
    RUN(IR,      remove_mutation,    NEEDED,          "turns in-place ops into SSA, through nested blocks"),
    RUN(CORE,    choose_outputs,     NEEDED,          "orders the outputs, and applies --fetch"),
    RUN(CORE,    lower_to_core,      NEEDED,          "replaces each pd_op by core ops"),
    RUN(CORE,    fold_constants,     ALWAYS,          "computes what depends on constants alone"),
    RUN(CORE,    merge_duplicates,   AT_O2,           "merges equal ops, and drops repeated checks"),
    RUN(CORE,    hoist_invariants,   AT_O2,           "moves out of a loop what every turn would repeat"),
    RUN(CORE,    choose_layouts,     AT_O2,           "sinks transposes until they cancel"),
    RUN(CORE,    fuse,               AT_O2,           "inlines maps, and makes them epilogues"),
    RUN(CORE,    fold_scales,        AT_O2,           "moves constant scales and shifts into weights"),
    RUN(CORE,    merge_convs,        AT_O2,           "makes one conv of several that are added"),
    RUN(KERNELS, use_winograd,       AT_O2 | ON_CPU,  "computes dense convs with fewer multiplies"),
    RUN(KERNELS, select_recurrences, NEEDED,          "makes each recurrent layer a library call or a loop"),
    RUN(KERNELS, select_cpu_kernels, NEEDED | ON_CPU, "picks a template and a tile for each product"),
    RUN(KERNELS, generate_convs,     AT_O2 | ON_GPU,  "makes kernels of the convs that wait for memory"),
    RUN(KERNELS, select_gpu_kernels, NEEDED | ON_GPU, "picks a library call or loops for each product"),
    RUN(KERNELS, fold_constants,     ALWAYS,          "packs the constant weights"),
    RUN(KERNELS, merge_matmuls,      AT_O2 | ON_GPU,  "makes one matmul of several that share their input"),
    RUN(KERNELS, hoist_invariants,   AT_O2,           "packs other weights before the loop that uses them"),
    RUN(KERNELS, fuse,               AT_O2,           "joins the packing of other weights to what computes them"),
    RUN(KERNELS, merge_duplicates,   AT_O2,           "merges weights that are packed alike"),
    RUN(KERNELS, fuse_rows,          AT_O2 | ON_GPU,  "makes a softmax or a norm one kernel"),
    RUN(KERNELS, fuse_attention,     AT_O2 | ON_GPU,  "makes one kernel of two matmuls and the softmax between them"),
    RUN(KERNELS, split_sums,         AT_O2 | ON_GPU,  "shares a long sum with few results among more blocks"),
    RUN(KERNELS, fuse,               AT_O2 | ON_GPU,  "joins maps to those kernels"),
    RUN(KERNELS, lower_precision,    ON_GPU,          "applies --precision"),
    RUN(KERNELS, make_views,         AT_O2,           "turns plain copies into views"),
    RUN(KERNELS, choose_places,      NEEDED | ON_GPU, "puts each value on the host or the GPU, and adds copies"),
};
// clang-format on

bool is_named(Names names, const char *name) {
    FOR_EACH (each, names)
        if (text_equal(*each, name))
            return true;
    return false;
}

Steps built_in_pipeline(Arena *arena) {
    Steps steps = {0};
    for (int i = 0; i < COUNT(pipeline); i++)
        PUSH(arena, steps, pipeline[i]);
    return steps;
}

void insert_step(Arena *arena, Steps *steps, int index, Step step) {
    PUSH(arena, *steps, step);
    memmove(&steps->items[index + 1], &steps->items[index], (size_t)(steps->count - 1 - index) * sizeof step);
    steps->items[index] = step;
}

const Step *find_step(Steps steps, const char *name) {
    FOR_EACH (step, steps)
        if (text_equal(step->name, name))
            return step;
    return NULL;
}

void list_passes(Steps steps, FILE *out) {
    static const char *const stages[] = {[STAGE_IR] = "ir", [STAGE_CORE] = "core", [STAGE_KERNELS] = "kernels"};
    FOR_EACH (step, steps) {
        const char *device = step->conditions & ON_CPU ? "cpu" : step->conditions & ON_GPU ? "gpu" : "";
        fprintf(out, "%-20s %-7s %-3s %-3s %s\n", step->name, stages[step->stage],
                step->conditions & AT_O2 ? "-O2" : "", device, step->description);
    }
}

bool is_enabled(const Step *step, const Options *options) {
    int met = NEEDED | (options->optimize ? AT_O2 : 0) | (options->for_gpu ? ON_GPU : ON_CPU);
    return !(step->conditions & ~met) && !is_named(options->disabled, step->name);
}

static bool is_for_any_device(Op *op, void *context) {
    (void)context;
    return (op->kind < OP_CPU_MATMUL && op->kind != OP_CORE_COPY &&
            (!op->results.count || result(op, 0)->place == PLACE_HOST)) ||
           op_error(op, "a device has been chosen for this op; irc starts from the stages ir and core, and iropt reads "
                        "this one");
}

bool can_enter_pipeline(Module *module) { return walk_ops(module->body, is_for_any_device, NULL); }

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool blame(Module *module, const Step *step, bool has_run) {
    if (step->plugin && module->errors)
        note_at(module, (Location){0}, "the pass %s of %s %s", step->name, step->plugin,
                has_run ? "broke the program" : "failed");
    else if (step->plugin)
        error_at(module, (Location){0}, "the pass %s of %s failed, and does not say why", step->name, step->plugin);
    else if (has_run && !module->dims.overflowed)
        error_at(module, (Location){0}, "this is a fault in irc: the pass %s broke the program", step->name);
    return false;
}

static bool run_step(Module *module, const Options *options, const Step *step, int *count) {
    module->pass = step->name;
    module->explains = is_named(options->explained, step->name);
    double start = seconds_now();
    if (!(step->plugin ? step->of_plugin(module) : step->run(module, options)) || module->errors)
        return blame(module, step, false);
    PassRun run = {step->name, ++*count, seconds_now() - start};
    // The user's program is first verified whole, dead code included, and that stays until --fetch has had its choice.
    // Later failures are the pass's, but for sizes that overflow.
    if (step->stage > STAGE_IR)
        remove_dead_code(module, options);
    if (!verify_module(module)) {
        if (run.number == 1)
            note_lost_digits(module);
        return run.number > 1 && blame(module, step, true);
    }
    // Before the program can be printed, and again once --fetch may have made an output of what was dead.
    if ((run.number == 1 || step->run == choose_outputs) && !check_lost_digits(module))
        return false;
    FOR_EACH (hook, options->hooks)
        if (!hook->after_pass(module, &run, hook->context))
            return false;
    return true;
}

bool run_pipeline(Module *module, const Options *options, Stage last) {
    int count = 0;
    FOR_EACH (step, options->pipeline)
        if (step->stage <= last && is_enabled(step, options) && !run_step(module, options, step, &count))
            return false;
    return true;
}

bool run_passes(Module *module, const Options *options, Names names) {
    const Step *pending = options->pipeline.items;
    int count = 0;
    if (!run_step(module, options, pending++, &count))
        return false;
    FOR_EACH (name, names) {
        const Step *step = find_step(options->pipeline, *name);
        for (; pending <= step && !module->is_lowered; pending++)
            if (pending->conditions == NEEDED && !run_step(module, options, pending, &count))
                return false;
        if (step->conditions != NEEDED && !run_step(module, options, step, &count))
            return false;
    }
    return true;
}

Plan make_plan(Module *module, const Options *options) {
    Plan plan = {.module = module};
    Buffers buffers = find_buffers(module);
    if (options->optimize) {
        reuse_in_place(&buffers);
        move_in_loops(&buffers);
    }
    isolate_boundaries(&buffers);
    int streams = options->for_gpu && options->optimize ? options->streams : 1;
    assign_slots(&buffers, &plan, !options->optimize ? SHARE_NEVER : streams > 1 ? SHARE_IF_ORDERED : SHARE_IF_DEAD);
    list_boundaries(&buffers, &plan);
    lower_to_instructions(&buffers, &plan);
    arena_free(&buffers.arena);
    if (options->for_gpu)
        form_segments(&plan, streams);
    return plan;
}
