// One run of the program, as some of the passes leave it.
#include "codegen/driver/check.h"
#include "ir/core/storage.h"
#include "ir/print.h"
#include "passes/needs.h"
#include "runtime/io/feeds.h"

#include <stdlib.h>

bool read_feeds(Strings files, Arrays *arrays) {
    FOR_EACH (file, files)
        if (!read_feed(*file, arrays))
            return false;
    return true;
}

static bool fits(const irc_tensor *tensor, const Value *input) {
    bool does = (DType)tensor->dtype == dtype(input) && tensor->rank == rank(input);
    for (int i = 0; does && i < tensor->rank; i++)
        does = !dim_is_constant(extent(input, i)) || dim_is(extent(input, i), tensor->shape[i]);
    return does;
}

static const char *list_feeds(Module *module, const Arrays *feeds) {
    const char *list = "";
    char type[256];
    FOR_EACH (feed, *feeds)
        list = text_append(&module->arena, list, ", ",
                           module_text(module, "%s%s%s", feed->name ? feed->name : "", feed->name ? ": " : "",
                                       irc_tensor_type(&feed->tensor, type, sizeof type)));
    return *list ? list : "none";
}

// A pass may change the inputs, so feeds go by type as well as by name, and some may be left over.
const char *match_feeds(Module *module, const Arrays *feeds, Arrays *matched) {
    Ops inputs = list_ops(&module->scratch, module->body, IS_INPUT);
    Map needs = find_needs(&module->scratch, module), taken = {0};
    *matched = (Arrays){.items = NEW(&module->arena, Array, inputs.count)};
    FOR_EACH (input, inputs) {
        const char *name = attr_text(*input, "name");
        const Array *named = NULL, *bare = NULL;
        FOR_EACH (feed, *feeds) {
            if (!fits(&feed->tensor, result(*input, 0)) || (feed->name && !text_equal(feed->name, name)))
                continue;
            if (feed->name && named)
                return module_text(module, "the input '%s' is fed twice", name);
            named = feed->name ? feed : named;
            bare = !bare && !feed->name && !map_find_pointer(&taken, feed) ? feed : bare;
        }
        bool is_needed = outputs_needing(&needs, *input);
        const Array *chosen = named || !is_needed ? named : bare;
        if (!chosen && is_needed)
            return module_text(module, "no feed fits the input '%s', which is %s; the feeds are %s", name,
                               open_type_text(module, &result(*input, 0)->type), list_feeds(module, feeds));
        if (chosen) {
            map_put_pointer(&module->scratch, &taken, chosen, chosen);
            matched->items[matched->count++] = (Array){(char *)name, chosen->tensor};
        }
    }
    return NULL;
}

int output_named(const Run *run, const char *name) {
    int index = irc_output_count(run->model) - 1;
    while (index >= 0 && !text_equal(irc_output_name(run->model, index), name))
        index--;
    return index;
}

Options enabled_only(Arena *arena, Options options) {
    Steps enabled = {0};
    FOR_EACH (step, options.registry.pipeline)
        if (is_enabled(step, &options))
            PUSH(arena, enabled, *step);
    options.registry.pipeline = enabled;
    options.explained = (Strings){0};
    return options;
}

// Until kernel selection has had its turn, products run as the loops that define them.
static bool products_as_loops(Module *module) {
    return irc_apply_once(module, "core.matmul core.conv", replace_by_loops, "--check");
}

// The operands of each op, as the run's last pass found them.
typedef struct {
    Map of_ops;
} OldOperands;

static bool note_operands(Module *module) {
    FOR_OPS (op, module->body) {
        Values *operands = NEW(&module->arena, Values, 1);
        FOR_EACH (value, op->operands)
            PUSH(&module->arena, *operands, *value);
        map_put_pointer(&module->arena, &MODULE_TABLE(module, OldOperands)->of_ops, op, operands);
    }
    return true;
}

// `named` is the value itself, or one that it has replaced.
static void show_value(Module *module, Map *shown, Value *value, const Value *named) {
    if (!named->name || value->type.kind != TYPE_TENSOR || !is_dense(value) || map_find_text(shown, named->name))
        return;
    map_put_text(&module->scratch, shown, named->name, value);
    Op *output = build_op_on(&(Builder){module, module->body, NULL, named->op->location}, OP_CORE_OUTPUT, value);
    set_string(output, "name", module_text(module, "%%%s", named->name));
}

// Names tell which values should agree. A replacement takes over the name; or if it has one, its users show whose
// place it has taken, unless their expressions order their operands.
static bool output_named_values(Module *module) {
    Map shown = {0};
    FOR_OPS (op, module->body) {
        const Values *old =
            module->is_lowered ? NULL : map_find_pointer(&MODULE_TABLE(module, OldOperands)->of_ops, op);
        for (int i = 0; old && i < old->count; i++)
            if (operand(op, i) && old->items[i] && old->items[i]->op && !old->items[i]->op->block)
                show_value(module, &shown, operand(op, i), old->items[i]);
        FOR_EACH (value, op->results)
            if ((*value)->users.count && !is_input(op) && !op->weights)
                show_value(module, &shown, *value, *value);
    }
    return true;
}

static bool list_plugin_ops(Module *module) {
    Run *run = current_pass(module)->context;
    Map needs = find_needs(&module->scratch, module);
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0)) {
        const char *plugin = map_find_text(&run->recipe.options.registry.ops_of_plugins, (*op)->kind->name);
        if (plugin)
            PUSH(&module->arena, run->plugin_ops,
                 (PluginOp){(*op)->location, (*op)->name, plugin, outputs_needing(&needs, *op)});
    }
    return true;
}

// The later of the run's last step and the named one.
static int not_before(const Recipe *recipe, const char *name) {
    Steps steps = recipe->options.registry.pipeline;
    int index = (int)(find_step(steps, name) - steps.items);
    return recipe->last > index ? recipe->last : index;
}

#define EXTRA_STEP(pass) ((Step){#pass, pass, STAGE_CORE, .context = run})

static Options options_of_run(Run *run) {
    const Recipe *recipe = &run->recipe;
    Arena *arena = &run->module->arena;
    Options options = recipe->options;
    Steps all = options.registry.pipeline, steps = {0};
    options.optimize &= all.items[recipe->last].stage == STAGE_PLAN;
    bool is_yet_to_show = recipe->shows_values;
    for (int i = 0; i < all.count; i++) {
        Step step = all.items[i];
        if (is_yet_to_show &&
            (i > not_before(recipe, "choose_outputs") || step.run == choose_places || step.stage == STAGE_PLAN)) {
            PUSH(arena, steps, EXTRA_STEP(output_named_values));
            is_yet_to_show = false;
        }
        if (is_yet_to_show && i && i == recipe->last && step.stage > STAGE_IR)
            PUSH(arena, steps, EXTRA_STEP(note_operands));
        if (text_equal(step.name, "lower_to_core"))
            PUSH(arena, steps, EXTRA_STEP(list_plugin_ops));
        if (step.run == select_kernels && i > recipe->last)
            PUSH(arena, steps, EXTRA_STEP(products_as_loops));
        bool runs = i <= recipe->last || step.conditions & NEEDED;
        step.conditions &= ON_CPU | ON_GPU;
        if (runs)
            PUSH(arena, steps, step);
        if (recipe->checks_bounds && i == not_before(recipe, "lower_to_core"))
            PUSH(arena, steps, EXTRA_STEP(check_bounds));
    }
    options.registry.pipeline = steps;
    return options;
}

static irc_model *open_compiled(const Compiled *compiled, bool for_gpu, irc_error *error) {
    Compiled programs[PROGRAM_COUNT] = {0};
    programs[for_gpu ? PROGRAM_CUDA : PROGRAM_CPU] = *compiled;
    char *bytes = NULL;
    size_t size;
    FILE *file = open_memstream(&bytes, &size);
    if (file)
        write_model(programs, true, file);
    if (!file || ferror(file) || fclose(file))
        out_of_memory();
    irc_model *model = irc_model_load(bytes, size, error);
    free(bytes);
    return model;
}

static bool open_context(Run *run, const Compiled *compiled) {
    bool for_gpu = run->recipe.options.for_gpu;
    irc_error error;
    irc_options settings = {.device = for_gpu ? IRC_DEVICE_CUDA : IRC_DEVICE_CPU};
    return ((run->model = open_compiled(compiled, for_gpu, &error)) &&
            (run->context = irc_context_create(run->model, &settings, &error))) ||
           program_error(run->module, "--check cannot run it: %s", error.message);
}

Outcome feed_run(Run *run, const Arrays *feeds) {
    irc_error error;
    Arrays matched;
    if ((run->problem = match_feeds(run->module, feeds, &matched)))
        return NOT_FED;
    irc_reset_state(run->context);
    irc_tensor *inputs = NEW(&run->module->arena, irc_tensor, irc_input_count(run->model) + 1);
    for (int i = 0; i < irc_input_count(run->model); i++)
        FOR_EACH (feed, matched)
            inputs[i] = text_equal(feed->name, irc_input_name(run->model, i)) ? feed->tensor : inputs[i];
    hold_responsible(run->recipe.plugin || !run->plugin_ops.count ? run->recipe.plugin
                                                                  : run->plugin_ops.items[0].plugin,
                     "as --check runs the program with its code");
    bool has_run = irc_run(run->context, inputs, &error);
    hold_responsible(NULL, NULL);
    if (has_run)
        return RAN;
    if ((run->problem = explain_bounds(run->module, &error, &run->place)))
        return OUT_OF_BOUNDS;
    run->problem = module_text(run->module, "%s", error.message);
    return FAILS;
}

static bool is_rounded(const Options *options) {
    const char *pass = options->for_gpu                       ? "lower_precision"
                       : options->precision == PRECISION_INT8 ? "quantise"
                                                              : "use_bf16";
    return (options->precision != PRECISION_F32 && find_step(options->registry.pipeline, pass)) ||
           (options->weights > WEIGHTS_F32 && find_step(options->registry.pipeline, "narrow_weights"));
}

bool compile_run(Run *run, Command *command, Recipe recipe) {
    *run = (Run){recipe, command, .module = new_module(command, false)};
    Module *module = run->module;
    module->op_kinds = &run->recipe.options.registry.ops;
    module->is_quiet = recipe.may_not_compile;
    Options options = options_of_run(run);
    run->is_rounded = is_rounded(&options);
    Compiled compiled = {0};
    if (!load_model(module, command) || !plan_module(module, &options, &compiled.plan))
        return false;
    module->is_quiet = false;
    return generate_code(command, &options, &compiled) && open_context(run, &compiled);
}

Outcome start_run(Run *run, Command *command, Recipe recipe, const Arrays *feeds) {
    return compile_run(run, command, recipe) ? feed_run(run, feeds) : NOT_COMPILED;
}

void end_run(Run *run) {
    irc_context_destroy(run->context);
    irc_model_close(run->model);
    if (run->module)
        module_destroy(run->module);
    *run = (Run){0};
}
