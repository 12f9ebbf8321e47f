#include "passes/manager.h"

#include "ir/infer.h"

#include <time.h>

bool is_named(Strings names, const char *name) {
    FOR_EACH (each, names)
        if (text_equal(*each, name))
            return true;
    return false;
}

const Step *find_step(Steps steps, const char *name) {
    FOR_EACH (step, steps)
        if (text_equal(step->name, name))
            return step;
    return NULL;
}

void list_passes(Steps steps, FILE *out) {
    static const char *const stages[] = {
        [STAGE_IR] = "ir", [STAGE_CORE] = "core", [STAGE_KERNELS] = "kernels", [STAGE_PLAN] = "plan"};
    FOR_EACH (step, steps) {
        const char *device = step->conditions & ON_CPU ? "cpu" : step->conditions & ON_GPU ? "gpu" : "";
        fprintf(out, "%-20s %-7s %-3s %-3s %s\n", step->name, stages[step->stage],
                step->conditions & AT_O2 ? "-O2" : "", device, step->description);
    }
}

static int device_of(const Options *options) { return options->for_gpu ? ON_GPU : ON_CPU; }

bool is_enabled(const Step *step, const Options *options) {
    int met = NEEDED | (options->optimize ? AT_O2 : 0) | device_of(options);
    return !(step->conditions & ~met) && !is_named(options->disabled, step->name);
}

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
        program_error(module, "the pass %s of %s failed, and does not say why", step->name, step->plugin);
    else if (has_run && !module->dims.overflowed)
        program_error(module, "this is a fault in irc: the pass %s broke the program", step->name);
    return false;
}

static Activity activity;

Activity current_activity(void) { return activity; }

static bool run_and_verify(Module *module, const Options *options, const Step *step, PassRun *run) {
    int own = step->conditions & (ON_CPU | ON_GPU);
    *current_pass(module) = (CurrentPass){step->name, options, step->context, own ? own : device_of(options),
                                          .explains = is_named(options->explained, step->name)};
    double start = seconds_now();
    if (!step->run(module) || module->errors)
        return blame(module, step, false);
    arena_free(&module->scratch);
    module->pass_tables = (Map){0};
    run->seconds = seconds_now() - start;
    activity.is_verifying = true;
    // The user's program is first verified whole, dead code included, and that stays until --fetch has had its choice.
    if (step->stage > STAGE_IR && step->stage < STAGE_PLAN)
        remove_dead_code(module);
    if ((step->verify ? step->verify : verify_module)(module) &&
        (!step->plugin || step->stage != STAGE_KERNELS || verify_homes(module, options->registry.kernels)))
        return true;
    return (step->plugin || !step->verify) && blame(module, step, true);
}

static bool run_step(Module *module, const Options *options, const Step *step, int *count) {
    PassRun run = {step->name, .number = ++*count};
    activity = (Activity){module, .step = step};
    bool ok = run_and_verify(module, options, step, &run);
    activity = (Activity){0};
    FOR_EACH (hook, options->hooks)
        ok = ok && hook->after_pass(module, &run, hook->context);
    return ok;
}

// The step that applies --fetch, if that is given.
static const Step *fetching_step(const Options *options) {
    return options->fetches.count ? find_step(options->registry.pipeline, "choose_outputs") : NULL;
}

bool run_pipeline(Module *module, const Options *options, Stage last) {
    int count = 0;
    FOR_EACH (step, options->registry.pipeline)
        if ((step->stage <= last || step == fetching_step(options)) && is_enabled(step, options) &&
            !run_step(module, options, step, &count))
            return false;
    return true;
}

// Runs those of the steps from `*pending` to `last` that bring the module into the form that `last` works on.
static bool catch_up(Module *module, const Options *options, const Step **pending, const Step *last, int *count) {
    for (; last && *pending <= last; ++*pending) {
        bool is_due = module->is_lowered ? *pending == fetching_step(options) : (*pending)->conditions == NEEDED;
        if (is_due && !run_step(module, options, *pending, count))
            return false;
    }
    return true;
}

bool run_passes(Module *module, const Options *options, Strings names) {
    const Step *pending = options->registry.pipeline.items;
    int count = 0;
    if (!run_step(module, options, pending++, &count))
        return false;
    FOR_EACH (name, names) {
        const Step *step = find_step(options->registry.pipeline, *name);
        bool is_caught_up_with = step->conditions == NEEDED && step->stage < STAGE_KERNELS;
        if (!catch_up(module, options, &pending, step, &count) ||
            (!is_caught_up_with && !run_step(module, options, step, &count)))
            return false;
    }
    return catch_up(module, options, &pending, fetching_step(options), &count);
}
