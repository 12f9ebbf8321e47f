// Which passes edit the program, and which change what it is a function of. Outputs may rightly differ after those.
#include "codegen/driver/check.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "passes/needs.h"

// An input, an output or a parameter.
typedef struct {
    const char *label, *identity; // the second is the same for as long as no pass changes it
    const Op *op;
} Terminal;

typedef struct {
    VEC(Terminal) all;
    Map identities;
} Terminals;

typedef struct {
    const Command *command;
    Steps steps;
    Effect *effects;
    int64_t edits;
    Terminals before;
} Survey;

// A rewrite may spell the extents of an output anew, and may leave a parameter unused.
static Terminal terminal_of(const Op *op) {
    Module *module = op->module;
    if (has_trait(op, IS_PARAMETER))
        return (Terminal){module_text(module, "the parameter '%s'", parameter_name(op)),
                          module_text(module, "%s %lx", parameter_name(op),
                                      op->weights ? data_digest(result(op, 0), op->weights) : 0),
                          op};
    const char *name = irc_name_in_model(op);
    const char *type = is_input(op) ? open_type_text(module, &result(op, 0)->type)
                                    : module_text(module, "%d %d", dtype(operand(op, 0)), rank(operand(op, 0)));
    return (Terminal){module_text(module, "the %s '%s'", is_input(op) ? "input" : "output", name),
                      module_text(module, "%p %s %s", (const void *)op, name, type), op};
}

static Terminals terminals_of(Module *module) {
    Terminals terminals = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_INPUT | IS_OUTPUT | IS_PARAMETER)) {
        Terminal terminal = terminal_of(*op);
        PUSH(&module->arena, terminals.all, terminal);
        map_put_text(&module->arena, &terminals.identities, terminal.identity, *op);
    }
    return terminals;
}

// Before the lowering, the constants that a rewrite builds are parameters with such names.
static bool is_mere_constant(const Op *parameter) { return text_starts_with(parameter_name(parameter), "constant."); }

static void find_changes(const Survey *s, Module *module, Effect *effect) {
    Terminals after = terminals_of(module);
    Map needs = find_needs(&module->scratch, module);
    Strings labels = {0};
    FOR_EACH (terminal, after.all) {
        bool is_new = !map_find_text(&s->before.identities, terminal->identity);
        effect->edits |= is_new;
        bool is_parameter = has_trait(terminal->op, IS_PARAMETER);
        if (!is_new || (is_parameter && is_mere_constant(terminal->op)))
            continue;
        PUSH(&module->scratch, labels, terminal->label);
        *(is_parameter ? &effect->reweighted : &effect->excused) |= outputs_needing(&needs, terminal->op);
    }
    FOR_EACH (terminal, s->before.all) {
        if (map_find_text(&after.identities, terminal->identity) || has_trait(terminal->op, IS_PARAMETER) ||
            is_named(labels, terminal->label))
            continue;
        PUSH(&module->scratch, labels, terminal->label);
        effect->excused |= is_input(terminal->op) ? ALL_OUTPUTS : 0;
    }
    if (labels.count)
        effect->changes = arena_printf(s->command->options.registry.arena, labels.count > 1 ? "%s and %d more" : "%s",
                                       labels.items[0], labels.count - 1);
}

static bool note_effect(Module *module, const PassRun *run, void *context) {
    Survey *s = context;
    const Step *step = &s->steps.items[run->number - 1];
    Effect *effect = &s->effects[run->number - 1];
    effect->edits = module->edits > s->edits;
    s->edits = module->edits;
    if (step->plugin && !(step->conditions & NEEDED))
        find_changes(s, module, effect);
    if (run->number < s->steps.count && step[1].plugin)
        s->before = terminals_of(module);
    return true;
}

bool survey_steps(Command *command, Options options, int last, Effect *effects) {
    if (last < options.registry.pipeline.count)
        options.registry.pipeline.count = last + 1;
    Survey survey = {command, options.registry.pipeline, .effects = effects};
    Module *module = new_module(command, false);
    PUSH(&module->arena, options.hooks, (PassHook){note_effect, &survey});
    bool ok = load_model(module, command) && run_pipeline(module, &options, STAGE_KERNELS);
    module_destroy(module);
    return ok;
}
