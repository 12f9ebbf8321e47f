// Runs the program after each pass, and holds each run to the one before it, or to the outputs that are expected.
#include "codegen/driver/check.h"

#include <stdlib.h>

// A point in the pipeline at which the program is run.
typedef struct {
    const char *name; // null for one that is there only to be compared with
    Recipe recipe;
    Effect effect;
} Stop;

typedef struct {
    Command *command;
    ProgramId id;
    bool seeks_one_fault;
    Arrays feeds, expected;
    Strings all_outputs; // under --fetch: those that positions refer to
    VEC(Stop) stops;
    Strings left_out;
    Run runs[2], *before;                // null until one has run
    enum { UNMET, MET, OUTDATED } truth; // whether a run has given the expected outputs, and the next should too
} Checker;

PRINTF_LIKE(3, 4)
static void say(const Checker *c, const Stop *stop, const char *format, ...) {
    if (!stop->name)
        return;
    printf("%-4s %-24s ", program_name(c->command, c->id), stop->name);
    WITH_ARGUMENTS(format, vprintf(format, arguments));
    putchar('\n');
    fflush(stdout);
}

static const char *culprit(const Checker *c, const Stop *stop) {
    const char *plugin = stop->recipe.plugin;
    return arena_printf(&c->command->arena, plugin ? "the pass %s of %s" : "the pass %s",
                        stop->name ? stop->name : "before this one", plugin);
}

// Whether a plugin's pass is yet to come; or one that changes inputs, outputs or parameters.
static bool awaits_plugin(const Checker *c, const Stop *stop, bool with_changes) {
    while (++stop < c->stops.items + c->stops.count)
        if (with_changes ? stop->effect.changes : stop->recipe.plugin)
            return true;
    return false;
}

// The output that an expected array stands for, by its name or else its position.
static const char *expected_name(const Checker *c, const Run *run, const Array *array) {
    if (array->name && output_named(run, array->name) >= 0)
        return array->name;
    char *end = "";
    long position = array->name ? strtol(array->name, &end, 10) : array - c->expected.items;
    int count = c->all_outputs.count ? c->all_outputs.count : irc_output_count(run->model);
    if (*end || position < 0 || position >= count)
        return array->name ? array->name : "";
    return c->all_outputs.count ? c->all_outputs.items[position] : irc_output_name(run->model, (int)position);
}

// How the run misses the expected outputs, or null. `outputs` gets the one that does.
static const char *miss(const Checker *c, const Run *run, uint64_t *outputs) {
    int compared = 0;
    FOR_EACH (array, c->expected) {
        const char *name = expected_name(c, run, array);
        int index = output_named(run, name);
        if (index < 0 && is_named(c->all_outputs, name))
            continue;
        if (index < 0)
            return module_text(run->module, "there is no output for the expected array '%s'", name);
        irc_tensor is = irc_output(run->context, index);
        const char *how = difference(run, &array->tensor, &is, "should be");
        *outputs = how ? output_bit(index) : 0;
        if (how)
            return module_text(run->module, "the output '%s' is not as expected: %s", name, how);
        compared++;
    }
    return compared ? NULL : "none of the outputs has an expected array";
}

// The expected outputs are those of the program as it was read, or as a pass has changed it on purpose.
static bool meets_expected(Checker *c, const Stop *stop, const Run *run) {
    uint64_t outputs = 0;
    const char *how = miss(c, run, &outputs);
    if (!how || (c->truth == UNMET && awaits_plugin(c, stop, true))) {
        say(c, stop, how ? "%s; a later pass may make it so" : "agrees with the expected outputs", how);
        c->truth = how ? UNMET : MET;
        return true;
    }
    say(c, stop, "differs");
    program_error(run->module, "after %s, %s", culprit(c, stop), how);
    if (c->truth == MET)
        note_at(run->module, (Location){0}, "each pass stays within the tolerance, and together they do not");
    else if (outputs && !note_suspects(run, NULL, outputs) && !stop->recipe.plugin)
        note_at(run->module, (Location){0},
                "no plugin has a part in it; if the feeds and the weights are those that "
                "gave the expected outputs, this is a fault in irc");
    return false;
}

static bool agrees_with_before(Checker *c, const Stop *stop, const Run *run) {
    const char *excused = "", *how = NULL;
    int agreeing = 0;
    // New weights are as often a fold that has gone wrong as a new model, so the user must say which.
    bool is_meant = is_named(c->command->changers, stop->name) || (c->expected.count && c->truth == UNMET);
    uint64_t may_differ = stop->effect.excused | (is_meant ? stop->effect.reweighted : 0);
    for (int i = 0; i < irc_output_count(run->model); i++) {
        const char *name = irc_output_name(run->model, i);
        int index = output_named(c->before, name);
        irc_tensor is = irc_output(run->context, i), was = irc_output(c->before->context, index);
        how = index < 0 ? "it is new" : difference(run, &was, &is, "was");
        agreeing += !how;
        if (how && !(may_differ & output_bit(i))) {
            say(c, stop, "differs");
            program_error(run->module, "the pass %s changes the output '%s': %s", stop->name, name, how);
            if (stop->recipe.plugin)
                note_at(run->module, (Location){0}, "%s is at fault", culprit(c, stop));
            if (stop->effect.reweighted & output_bit(i))
                note_at(run->module, (Location){0},
                        "it changes %s; if the outputs are meant to follow, give --may-change %s", stop->effect.changes,
                        stop->name);
            if (!c->seeks_one_fault)
                note_first_value(c->before, run, &c->feeds);
            return false;
        }
        if (how)
            excused = text_append(&run->module->arena, excused, ", ", module_text(run->module, "'%s'", name));
    }
    if (*excused)
        say(c, stop, "changes %s, so %s cannot be compared%s", stop->effect.changes, excused,
            agreeing ? "; the rest agrees" : "");
    else if (stop->effect.changes)
        say(c, stop, "agrees, and changes %s", stop->effect.changes);
    else
        say(c, stop, "agrees");
    if (c->truth == MET && (*excused || irc_output_count(run->model) != irc_output_count(c->before->model))) {
        say(c, stop, "leaves the expected outputs behind: they are those of the model before it");
        c->truth = OUTDATED;
    }
    return true;
}

static bool compare(Checker *c, const Stop *stop, const Run *run) {
    bool is_last = stop == &c->stops.items[c->stops.count - 1];
    if (c->before && !agrees_with_before(c, stop, run))
        return false;
    if (c->expected.count &&
        (c->truth == UNMET ? !c->before || stop->effect.changes : c->truth == MET && is_last && c->before))
        return meets_expected(c, stop, run);
    if (!c->before)
        say(c, stop, "stays within bounds; --expect would check its numbers");
    return true;
}

static void report_failure(const Checker *c, const Stop *stop, const Run *run, Outcome outcome) {
    if (outcome == OUT_OF_BOUNDS) {
        say(c, stop, "goes out of bounds");
        error_at(run->module, run->place, "%s makes it go out of bounds: %s", culprit(c, stop), run->problem);
        note_suspects(run, &run->place, 0);
    } else if (outcome != NOT_COMPILED) {
        program_error(run->module, "the run fails %s%s: %s", stop->recipe.last ? "after " : "before any pass",
                      stop->recipe.last ? culprit(c, stop) : "", run->problem);
    }
}

// Whether the check can go on without this run. It starts with the first program that it can compile and feed.
static bool passes_over(Checker *c, const Stop *stop, const Run *run, Outcome outcome) {
    if (stop->recipe.may_not_compile || (outcome == NOT_COMPILED && run->module->is_quiet)) {
        say(c, stop, "is not checked: the program does not compile without a later pass");
    } else if (outcome == NOT_FED && !c->before && awaits_plugin(c, stop, true)) {
        say(c, stop, "is not checked: %s", run->problem);
    } else if (outcome == NOT_FED && c->before && stop->effect.changes) {
        say(c, stop, "is left out of the check: %s", run->problem);
        PUSH(&c->command->arena, c->left_out, stop->name);
    } else {
        return false;
    }
    return true;
}

static Outcome visit(Checker *c, const Stop *stop) {
    Run *run = &c->runs[c->before == c->runs];
    Recipe recipe = stop->recipe;
    recipe.options.disabled = c->left_out;
    recipe.may_not_compile |= !c->before && awaits_plugin(c, stop, false);
    end_run(run);
    Outcome outcome = start_run(run, c->command, recipe, &c->feeds);
    if (outcome == RAN && !compare(c, stop, run))
        return DIFFERS;
    if (outcome == RAN && c->before)
        end_run(c->before);
    if (outcome == RAN)
        c->before = run;
    else if (!passes_over(c, stop, run, outcome))
        return report_failure(c, stop, run, outcome), outcome;
    return RAN;
}

static void add_stop(Checker *c, Stop stop) { PUSH(&c->command->arena, c->stops, stop); }

// Whether a plugin has taken the place of a needed pass, or of an op that the program has.
static bool overrules_irc(Command *command, const irc_registry *built_in) {
    bool does = false;
    FOR_EACH (step, command->options.registry.pipeline)
        does |= step->plugin && step->conditions & NEEDED;
    Module *module = new_module(command, false);
    if (read_program(module, command->source.program))
        FOR_ALL (op, list_ops(&module->scratch, module->body, 0))
            does |= plugin_of(command, *op) && map_find_text(&built_in->ops, (*op)->kind->name);
    module_destroy(module);
    return does;
}

// The passes that no program does without are part of every run. Their own truth is the expected outputs, or irc's
// own ops and passes where a plugin has taken their place; and on a GPU it is the CPU.
static void add_first_stops(Checker *c, const Options *options) {
    Command *command = c->command;
    Options host = options_for(command, options->for_gpu ? PROGRAM_CPU : c->id);
    host.cpu = options->for_gpu ? cpu_target_of_host() : host.cpu;
    host.precision = PRECISION_F32;
    if (command->plugins.count && !c->expected.count) {
        Options own = host;
        own.registry = built_in_registry(&command->arena);
        if (overrules_irc(command, &own.registry))
            add_stop(c, (Stop){.recipe = {enabled_only(&command->arena, own), .may_not_compile = true}});
    }
    add_stop(c, (Stop){"lower_to_core", .recipe = {enabled_only(&command->arena, host), .checks_bounds = true}});
    if (options->for_gpu)
        add_stop(c, (Stop){"choose_places", .recipe = {.options = *options}});
}

static bool plan_stops(Checker *c, const Fault *sought) {
    Command *command = c->command;
    Options options = enabled_only(&command->arena, options_for(command, c->id));
    Steps steps = options.registry.pipeline;
    int first = c->seeks_one_fault ? sought->step : 0, last = c->seeks_one_fault ? sought->step : steps.count - 1;
    Effect *effects = NEW(&command->arena, Effect, steps.count);
    if (last && !survey_steps(command, options, last, effects))
        return false;
    if (!first)
        add_first_stops(c, &options);
    for (int i = first ? first : 1; i <= last; i++) {
        const Step *step = &steps.items[i];
        bool plans = step->stage == STAGE_PLAN;
        if (plans ? !options.optimize && !step->plugin
                  : !effects[i].edits || (step->conditions & NEEDED && step->run != select_kernels))
            continue;
        if (i == first)
            add_stop(c, (Stop){.recipe = {options, .last = i - 1}});
        add_stop(c,
                 (Stop){step->name, {options, i, step->plugin, .checks_bounds = step->plugin && !plans}, effects[i]});
    }
    return true;
}

static bool list_all_outputs(Checker *c) {
    Options options = c->command->options;
    options.fetches = options.explained = (Strings){0};
    Module *module = new_module(c->command, false);
    bool ok = load_model(module, c->command) &&
              run_passes(module, &options, (Strings){(const char *[]){"choose_outputs"}, 1, 1});
    FOR_OPS (op, module->body)
        if (op->kind == OP_CORE_OUTPUT)
            PUSH(&c->command->arena, c->all_outputs, arena_printf(&c->command->arena, "%s", attr_text(op, "name")));
    module_destroy(module);
    return ok;
}

bool check_passes(Command *command, ProgramId id, Fault *fault) {
    Checker c = {command, id, .seeks_one_fault = fault->outcome != RAN};
    bool ok = read_feeds(command->check_feeds, &c.feeds) && read_feeds(command->expected, &c.expected) &&
              (!c.expected.count || !command->options.fetches.count || list_all_outputs(&c)) && plan_stops(&c, fault);
    *fault = (Fault){.outcome = ok ? RAN : NOT_COMPILED};
    for (int i = 0; i < c.stops.count && fault->outcome == RAN; i++)
        *fault = (Fault){visit(&c, &c.stops.items[i]), id, c.stops.items[i].recipe.last};
    end_run(&c.runs[0]);
    end_run(&c.runs[1]);
    free_arrays(&c.feeds);
    free_arrays(&c.expected);
    return fault->outcome == RAN;
}
