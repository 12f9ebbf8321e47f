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
    static const char *const stages[] = {[STAGE_IR] = "ir", [STAGE_CORE] = "core", [STAGE_KERNELS] = "kernels"};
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

static bool run_step(Module *module, const Options *options, const Step *step, int *count) {
    int own = step->conditions & (ON_CPU | ON_GPU);
    *current_pass(module) = (CurrentPass){step->name, options, step->context, own ? own : device_of(options),
                                          .explains = is_named(options->explained, step->name)};
    double start = seconds_now();
    if (!step->run(module) || module->errors)
        return blame(module, step, false);
    arena_free(&module->scratch);
    module->pass_tables = (Map){0};
    PassRun run = {step->name, ++*count, seconds_now() - start};
    // The user's program is first verified whole, dead code included, and that stays until --fetch has had its choice.
    if (step->stage > STAGE_IR)
        remove_dead_code(module);
    if (!(step->verify ? step->verify : verify_module)(module))
        return !step->verify && blame(module, step, true);
    FOR_EACH (hook, options->hooks)
        if (!hook->after_pass(module, &run, hook->context))
            return false;
    return true;
}

bool run_pipeline(Module *module, const Options *options, Stage last) {
    int count = 0;
    FOR_EACH (step, options->registry.pipeline)
        if (step->stage <= last && is_enabled(step, options) && !run_step(module, options, step, &count))
            return false;
    return true;
}

bool run_passes(Module *module, const Options *options, Strings names) {
    const Step *pending = options->registry.pipeline.items;
    int count = 0;
    if (!run_step(module, options, pending++, &count))
        return false;
    FOR_EACH (name, names) {
        const Step *step = find_step(options->registry.pipeline, *name);
        for (; pending <= step && !module->is_lowered; pending++)
            if (pending->conditions == NEEDED && !run_step(module, options, pending, &count))
                return false;
        if (step->conditions != NEEDED && !run_step(module, options, step, &count))
            return false;
    }
    return true;
}
