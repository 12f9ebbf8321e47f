// Carrying out a command: from the model to the product, for each device.
#include "codegen/driver/check.h"
#include "codegen/driver/picture.h"
#include "ir/limits.h"
#include "runtime/pool.h"

#include <stdlib.h>

Options options_for(const Command *command, ProgramId id) {
    Options options = command->options;
    options.for_gpu = id == PROGRAM_CUDA;
    options.cpu = command->targets.levels[options.for_gpu ? 0 : id];
    return options;
}

const char *program_name(const Command *command, ProgramId id) {
    const Targets *targets = &command->targets;
    return id == PROGRAM_CUDA                             ? "cuda"
           : targets->levels[1] && !targets->has_fallback ? targets->levels[id]->name
                                                          : "cpu";
}

bool plan_module(Module *module, const Options *options, Plan *plan) {
    bool ok = run_pipeline(module, options, STAGE_PLAN);
    *plan = *plan_of(module);
    plan->module = module;
    return ok;
}

bool generate_code(const Command *command, const Options *options, Compiled *compiled) {
    // Beside a GPU the host does only scalar work, so its code is made to run on any CPU.
    const CpuTarget *cpu = options->for_gpu ? cpu_target_baseline(options->cpu) : options->cpu;
    Progress *progress = command->progress;
    return compile_host_code(&compiled->plan, cpu, irc_usable_cores(), progress, &compiled->code) &&
           (!options->for_gpu || compile_gpu_code(&compiled->plan, command->targets.gpus, progress, &compiled->code));
}

// A program that is not wanted has no module.
typedef struct {
    Command *command;
    Compiled compiled[PROGRAM_COUNT];
    int count;
    View view;
} Product;

static bool draw_as_read(Module *module, const PassRun *run, void *view) {
    if (run->number == 1)
        ((View *)view)->as_read = graph_of(module);
    return true;
}

static bool makes_binary(const Command *command) {
    return !command->emits && (command->output || command->caller == LIBIRC);
}

static bool follow_plan(const char *path, Plan *plan) {
    size_t size;
    char *text = read_file(plan->module, path, (irc_bytes){0}, MAX_PROGRAM_BYTES, &size);
    bool ok = text && (strlen(text) == size || complain(path, "it has a zero byte; save it as UTF-8 text")) &&
              read_plan(plan, path, text);
    free(text);
    return ok;
}

static bool compile_for_device(Product *product, ProgramId id) {
    Command *command = product->command;
    Compiled *compiled = &product->compiled[id];
    Module *module = compiled->plan.module;
    Options options = options_for(command, id);
    if (!load_model(module, command))
        return false;
    watch_passes(command, module, id, &options);
    if (command->view) {
        PUSH(&module->arena, options.hooks, (PassHook){draw_as_read, &product->view});
        PUSH(&command->arena, product->view.plans, (NamedPlan){program_name(command, id), &compiled->plan});
    }
    if (is_iropt(command))
        return run_passes(module, &options, command->passes);
    if (command->stage != STAGE_PLAN)
        return run_pipeline(module, &options, command->stage);
    compiled->code.listing = command->listing;
    return plan_module(module, &options, &compiled->plan) &&
           (!command->plan || follow_plan(command->plan, &compiled->plan)) &&
           ((!makes_binary(command) && !command->listing) || generate_code(command, &options, compiled));
}

static bool write_product(FILE *file, void *context) {
    const Product *product = context;
    const Command *command = product->command;
    if (!command->emits)
        write_model(product->compiled, command->prepacks, file);
    for (ProgramId id = PROGRAM_CPU; command->emits && id < PROGRAM_COUNT; id++) {
        const Plan *plan = &product->compiled[id].plan;
        if (!plan->module)
            continue;
        if (product->count > 1)
            fprintf(file, "%s// %s\n", id ? "\n" : "", program_name(command, id));
        if (command->listing)
            FOR_EACH (text, product->compiled[id].code.listed)
                fputs(*text, file);
        else if (command->stage == STAGE_PLAN)
            print_plan(plan, file);
        else if (command->emits_dot)
            print_dot(plan->module, file);
        else
            print_program(plan->module, printed_form(command), file);
    }
    return true;
}

static bool deliver(Product *product) {
    Command *command = product->command;
    if (command->script)
        return reduce_module(command, product->compiled[PROGRAM_CPU].plan.module);
    if (is_iropt(command) && command->output)
        return write_program(command, product->compiled[PROGRAM_CPU].plan.module, NULL);
    if (command->output && command->stage == STAGE_IR &&
        !meets_no_stale_weights(command, product->compiled[PROGRAM_CPU].plan.module))
        return false;
    if (command->view && !write_whole_file(command->view, write_view, &product->view))
        return false;
    if (command->output)
        return write_whole_file(command->output, write_product, product);
    return (!command->emits && !makes_binary(command)) ||
           (write_product(command->out, product) && flush_output(command->program, command->out));
}

// The early stages are the same for all devices.
static bool is_wanted(const Command *command, ProgramId id) {
    const Targets *targets = &command->targets;
    if (command->stage < STAGE_KERNELS)
        return id == PROGRAM_CPU;
    if (lists_gpu_code(command))
        return id == PROGRAM_CUDA;
    return id == PROGRAM_CUDA ? targets->gpus.count > 0
                              : targets->cpu && targets->levels[id] && !(id && targets->has_fallback);
}

// It comes last and quietly, since the first level has shown all that there is to see of the model and the passes.
static bool add_fallback(Product *product) {
    Command *command = product->command;
    const Options options = options_for(command, PROGRAM_CPU + 1);
    if (text_equal(product->compiled[PROGRAM_CPU].code.cpu_needed, options.cpu->name))
        return true;
    Compiled *compiled = &product->compiled[PROGRAM_CPU + 1];
    Module *module = compiled->plan.module = new_module(command, false);
    module->is_quiet = true;
    return (load_model(module, command) && plan_module(module, &options, &compiled->plan) &&
            generate_code(command, &options, compiled)) ||
           complain(command->program, "the code for AVX2 could not be made; --cpu x86-64-v3 shows why");
}

// Passes change a module, so the model is read once for each device.
static bool compile(Command *command) {
    Product product = {.command = command, .view.model = command->source.name};
    bool ok = !command->calibration_feeds.count || command->stage < STAGE_KERNELS || calibrate(command);
    for (ProgramId id = PROGRAM_CPU; ok && id < PROGRAM_COUNT; id++) {
        if (!is_wanted(command, id))
            continue;
        product.compiled[id].plan.module = new_module(command, !product.count++);
        ok = compile_for_device(&product, id) &&
             (!command->check_feeds.count || is_iropt(command) || check_passes(command, id, &(Fault){0}));
    }
    if (ok && command->targets.has_fallback && is_wanted(command, PROGRAM_CPU))
        ok = add_fallback(&product);
    ok = ok && deliver(&product);
    for (int i = 0; i < PROGRAM_COUNT; i++)
        if (product.compiled[i].plan.module)
            module_destroy(product.compiled[i].plan.module);
    return ok;
}

static bool is_pass(const Command *command, const char *name) {
    return find_step(command->options.registry.pipeline, name) ||
           complain(command->program, "there is no pass named '%s'; see --list-passes", name);
}

static bool check_pass_names(const Command *command) {
    FOR_EACH (name, command->passes)
        if (!is_pass(command, *name))
            return false;
        else if (find_step(command->options.registry.pipeline, *name)->stage == STAGE_PLAN)
            return complain(command->program, "%s works on the plan, which irc --emit plan shows", *name);
    FOR_EACH (name, command->options.explained)
        if (!is_pass(command, *name))
            return false;
    FOR_EACH (name, command->changers)
        if (!is_pass(command, *name))
            return false;
    FOR_EACH (name, command->print_after)
        if (!text_equal(*name, "all") && !is_pass(command, *name))
            return false;
    FOR_EACH (name, command->options.disabled) {
        if (!is_pass(command, *name))
            return false;
        if (find_step(command->options.registry.pipeline, *name)->conditions & NEEDED)
            return complain(command->program, "%s cannot be disabled: no program compiles without it", *name);
    }
    return true;
}

bool load_plugins(Command *command) {
    bool ok = true;
    FOR_EACH (plugin, command->plugins) {
        hold_responsible(*plugin, "as it was loaded");
        ok = ok && load_plugin(&command->options.registry, *plugin);
    }
    hold_responsible(NULL, NULL);
    return ok;
}

// A plugin that is code would run once more than its author may expect, and may need this machine's level.
static bool may_add_fallback(const Command *command) {
    bool may =
        command->action == SHOW_TARGETS || (command->action == COMPILE && makes_binary(command) && !command->plan);
    FOR_EACH (plugin, command->plugins)
        may &= text_ends_with(*plugin, ".rules");
    return may;
}

static int carry_out(Command *command) {
    if (command->options.registry.failed || !load_plugins(command))
        return EXIT_BAD_INPUT;
    if (!check_pass_names(command))
        return EXIT_BAD_USAGE;
    if (command->action == COMPILE && command->emits_metadata)
        return describe_model(command) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
    if (command->action == COMPILE && command->summarises)
        return summarise_model(command) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
    bool needs_targets = command->action == SHOW_TARGETS || (command->action == COMPILE && !is_iropt(command));
    if (needs_targets && !resolve_targets(&command->arena, &command->targets))
        return EXIT_BAD_INPUT;
    if (may_add_fallback(command))
        add_fallback_level(&command->targets, command->options.precision);
    if (command->action == COMPILE && !check_precision(&command->targets, command->options.precision))
        return EXIT_BAD_USAGE;
    if (lists_gpu_code(command) && !command->targets.gpus.count) {
        complain(command->program, "this --emit needs a GPU to compile for, as in --target cuda:sm_90");
        return EXIT_BAD_USAGE;
    }
    int programs = 0;
    for (ProgramId id = PROGRAM_CPU; id < PROGRAM_COUNT; id++)
        programs += is_wanted(command, id);
    if (command->plan && programs > 1) {
        complain(command->program, "--plan is for one target; name it with --target, and one level with --cpu");
        return EXIT_BAD_USAGE;
    }
    if (command->action == COMPILE)
        return compile(command) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
    if (command->action == LIST_OPTIONS)
        list_shaping_options(command->out);
    else if (command->action == LIST_PASSES)
        list_passes(command->options.registry.pipeline, command->out);
    else
        print_targets(&command->targets);
    return flush_output(command->program, command->out) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}

int run_command(Command *command) {
    watch_for_crashes(command);
    int status = carry_out(command);
    watch_for_crashes(NULL);
    return status;
}
