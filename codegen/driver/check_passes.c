// irc --check. The program as each pass leaves it is finished in the plainest way, compiled and run, so this needs to
// know no op and no kernel.
#include "codegen/driver/command.h"
#include "runtime/io/feeds.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Command *command;
    ProgramId id;
    Steps steps;   // those that the command line asks for
    bool *changes; // for each, whether it edits the program
    int selection; // the step that selects kernels
    int64_t edits;
} Checker;

// The program after one step, and what it gave. The step after the last is the making of an optimised plan.
typedef struct {
    Module *module;
    irc_model *model;
    irc_context *context;
    Arrays feeds;
    bool is_rounded; // --precision has been applied
} Run;

static void end_run(Run *run) {
    irc_context_destroy(run->context);
    irc_model_close(run->model);
    free_arrays(&run->feeds);
    if (run->module)
        module_destroy(run->module);
    *run = (Run){0};
}

// Until kernel selection has had its turn, products run as the loops that define them.
static bool products_as_loops(Module *module) {
    return irc_apply_once(module, "core.matmul core.conv", replace_by_loops, "--check");
}

// A rewrite hands a value's name to its replacement, so names tell which values should agree.
static bool output_named_values(Module *module) {
    FOR_OPS (op, module->body)
        FOR_EACH (value, op->results) {
            if (!(*value)->name || !(*value)->users.count || (*value)->type.kind != TYPE_TENSOR || is_input(op) ||
                op->weights)
                continue;
            Op *output = build_op_on(&(Builder){module, module->body, NULL, op->location}, OP_CORE_OUTPUT, *value);
            set_string(output, "name", module_text(module, "%%%s", (*value)->name));
        }
    return true;
}

static Options options_through(const Checker *c, Arena *arena, int last, bool shows_inner_values) {
    Options options = options_for(c->command, c->id);
    options.optimize &= last == c->steps.count;
    options.registry.pipeline = (Steps){0};
    options.explained = (Strings){0};
    const Step showing = {"output_named_values", output_named_values, .stage = STAGE_CORE};
    for (int i = 0; i < c->steps.count; i++) {
        Step step = c->steps.items[i];
        bool is_needed = step.conditions & NEEDED;
        if (shows_inner_values && (i == last + 1 || step.run == choose_places)) {
            PUSH(arena, options.registry.pipeline, showing);
            shows_inner_values = false;
        }
        if (i == c->selection && i > last)
            PUSH(arena, options.registry.pipeline, (Step){"products_as_loops", products_as_loops, .stage = step.stage});
        step.conditions = ALWAYS;
        if (i <= last || is_needed)
            PUSH(arena, options.registry.pipeline, step);
    }
    if (shows_inner_values)
        PUSH(arena, options.registry.pipeline, showing);
    return options;
}

static irc_model *open_compiled(const Compiled *compiled, bool for_gpu, irc_error *error) {
    Compiled programs[PROGRAM_COUNT] = {0};
    programs[for_gpu ? PROGRAM_CUDA : PROGRAM_CPU] = *compiled;
    char *bytes = NULL;
    size_t size;
    FILE *file = open_memstream(&bytes, &size);
    if (file)
        write_model(programs, file);
    if (!file || ferror(file) || fclose(file))
        out_of_memory();
    irc_model *model = irc_model_load(bytes, size, error);
    free(bytes);
    return model;
}

static const char *name_of(const Checker *c, int step) {
    return step < c->steps.count ? c->steps.items[step].name : "make_plan";
}

static bool run_after(const Checker *c, int last, bool shows_inner_values, Run *run) {
    Command *command = c->command;
    Module *module = run->module = new_module(command, false);
    Options options = options_through(c, &module->arena, last, shows_inner_values);
    run->is_rounded = options.precision != PRECISION_F32 && find_step(options.registry.pipeline, "lower_precision");
    Compiled compiled = {0};
    if (!load_model(module, command) || !plan_module(module, &options, &compiled.plan) ||
        !generate_code(command, &options, &compiled))
        return false;
    irc_error error;
    irc_options settings = {.device = options.for_gpu ? IRC_DEVICE_CUDA : IRC_DEVICE_CPU};
    if (!(run->model = open_compiled(&compiled, options.for_gpu, &error)) ||
        !(run->context = irc_context_create(run->model, &settings, &error)))
        return complain(command->source.name, "--check cannot run it: %s", error.message);
    irc_tensor *inputs = NEW(&module->arena, irc_tensor, irc_input_count(run->model) + 1);
    if (!gather_feeds(run->model, run->context, command->check_feeds, &run->feeds, inputs))
        return false;
    return irc_run(run->context, inputs, &error) ||
           complain(command->source.name, "the run fails %s%s: %s", last ? "after the pass " : "before any pass",
                    last ? name_of(c, last) : "", error.message);
}

// An inner value that --precision has narrowed still counts.
static bool have_one_type(const irc_tensor *a, const irc_tensor *b) {
    bool is_narrowed = a->dtype == IRC_F32 && dtype_is_half((DType)b->dtype);
    return (a->dtype == b->dtype || is_narrowed) && a->rank == b->rank &&
           !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

static double root_mean_square(const void *data, int64_t count, DType dtype) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double element = scalar_load(data, i, dtype).real;
        sum += isfinite(element) ? element * element : 0;
    }
    return sqrt(sum / (double)(count ? count : 1));
}

static const char *element_text(Arena *arena, Scalar element, DType dtype) {
    return dtype_is_float(dtype) ? arena_printf(arena, "%.7g", element.real)
                                 : arena_printf(arena, "%ld", element.integer);
}

// How two tensors differ, or null if they agree.
static const char *difference(Command *command, const irc_tensor *was, const irc_tensor *is, bool is_rounded) {
    Arena *arena = &command->arena;
    char types[2][256];
    if (!have_one_type(was, is))
        return arena_printf(arena, "it was %s, and is %s", irc_tensor_type(was, types[0], sizeof types[0]),
                            irc_tensor_type(is, types[1], sizeof types[1]));
    DType dtype = (DType)was->dtype;
    int64_t count = (int64_t)irc_tensor_bytes(was) / dtype_size(dtype), wrong = 0, first = 0;
    double tolerance = command->tolerance >= 0 ? command->tolerance
                       : is_rounded            ? 5e-2
                       : dtype_is_half(dtype)  ? 2e-2
                                               : 1e-3;
    double usual = dtype_is_float(dtype) ? root_mean_square(was->data, count, dtype) : 0;
    for (int64_t i = 0; i < count; i++) {
        Scalar a = scalar_load(was->data, i, dtype), b = scalar_load(is->data, i, (DType)is->dtype);
        bool is_close =
            dtype_is_float(dtype) &&
            (isnan(a.real) ? isnan(b.real)
                           : isfinite(a.real) && fabs(a.real - b.real) <= tolerance * (fabs(a.real) + usual));
        if (a.integer != b.integer && !is_close && !wrong++)
            first = i;
    }
    return wrong ? arena_printf(arena, "%ld of %ld elements differ; element %ld was %s, and is %s", wrong, count, first,
                                element_text(arena, scalar_load(was->data, first, dtype), dtype),
                                element_text(arena, scalar_load(is->data, first, (DType)is->dtype), dtype))
                 : NULL;
}

static int output_named(const irc_model *model, const char *name) {
    int index = irc_output_count(model) - 1;
    while (index >= 0 && !text_equal(irc_output_name(model, index), name))
        index--;
    return index;
}

typedef struct {
    const char *name, *how;
} Finding;

// The first of the outputs from `first` on that differs. An inner value may rightly vanish or change its layout.
static Finding compare(Command *command, const Run *before, const Run *after, int first) {
    for (int i = first; i < irc_output_count(after->model); i++) {
        const char *name = irc_output_name(after->model, i);
        int index = first ? output_named(before->model, name) : i;
        irc_tensor is = irc_output(after->context, i),
                   was = index < 0 ? (irc_tensor){0} : irc_output(before->context, index);
        const char *how = first && !have_one_type(&was, &is) ? NULL : difference(command, &was, &is, after->is_rounded);
        if (how)
            return (Finding){arena_printf(&command->arena, "%s", name), how};
    }
    return (Finding){0};
}

// The output that shows a value has the place of the op that computes it.
static void suggest_keeping(const Op *output) {
    const char *sources = sources_text(output);
    note_at(output->module, (Location){0}, "its kernel does %s; try --keep-f32 %.*s", sources,
            (int)strcspn(sources, " "), sources);
}

static void report_first_op(const Checker *c, int earlier, int guilty, int outputs) {
    Run before = {0}, after = {0};
    if (run_after(c, earlier, true, &before) && run_after(c, guilty, true, &after)) {
        Finding found = compare(c->command, &before, &after, outputs);
        for (Op *op = after.module->body->last; found.name && op; op = op->previous)
            if (is_output(op) && attr_is(op, "name", found.name)) {
                note_at(after.module, op->location, "the first value to differ is %s: %s", found.name, found.how);
                if (c->steps.count > guilty && c->steps.items[guilty].run == lower_precision)
                    suggest_keeping(op);
                break;
            }
    }
    end_run(&before);
    end_run(&after);
}

// The needed steps but kernel selection have been part of every run from the first.
static bool is_worth_a_run(const Checker *c, int step) {
    if (step == c->steps.count)
        return c->command->options.optimize;
    return c->changes[step] && (step == c->selection || !(c->steps.items[step].conditions & NEEDED));
}

static bool compare_runs(const Checker *c) {
    Run before = {0}, after = {0};
    bool ok = run_after(c, 0, false, &before);
    for (int step = 1, earlier = 0; ok && step <= c->steps.count; step++) {
        if (!is_worth_a_run(c, step) || !(ok = run_after(c, step, false, &after)))
            continue;
        Finding found = compare(c->command, &before, &after, 0);
        printf("%-4s %-24s %s\n", program_name(c->command, c->id), name_of(c, step), found.name ? "differs" : "agrees");
        fflush(stdout);
        end_run(&before);
        before = after;
        after = (Run){0};
        if (found.name) {
            ok = program_error(before.module, "the pass %s changes the output '%s': %s", name_of(c, step), found.name,
                               found.how);
            report_first_op(c, earlier, step, irc_output_count(before.model));
        }
        earlier = step;
    }
    end_run(&before);
    end_run(&after);
    return ok;
}

static bool note_changes(Module *module, const PassRun *run, void *context) {
    Checker *c = context;
    c->changes[run->number - 1] = module->edits > c->edits;
    c->edits = module->edits;
    return true;
}

bool check_passes(Command *command, ProgramId id) {
    Checker c = {command, id, .selection = -1};
    Options options = options_for(command, id);
    FOR_EACH (step, options.registry.pipeline) {
        if (!is_enabled(step, &options))
            continue;
        if (step->run == select_kernels)
            c.selection = c.steps.count;
        PUSH(&command->arena, c.steps, *step);
    }
    c.changes = NEW(&command->arena, bool, c.steps.count);
    PUSH(&command->arena, options.hooks, (PassHook){note_changes, &c});
    options.explained = (Strings){0};
    Module *module = new_module(command, false);
    bool ok = load_model(module, command) && run_pipeline(module, &options, STAGE_PLAN);
    module_destroy(module);
    return ok && compare_runs(&c);
}
