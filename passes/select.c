#include "passes/kernel.h"

// The attribute in which an op waits with the names of the kernels that passes have chosen for it, the latest first.
static const char CHOICES[] = "kernel";

typedef struct {
    Strings over; // for each kernel that always applies and has had its turn, the ops that it takes
} Selection;

bool is_past_selection(Module *module, const char *op_name) {
    FOR_EACH (names, MODULE_TABLE(module, Selection)->over)
        if (text_is_one_of(op_name, *names))
            return true;
    return false;
}

bool irc_choose_kernel(irc_rewriter *rewriter, irc_op *op, const char *name) {
    Module *module = rewriter->module;
    if (module->errors || !op || !op->block || !name)
        return misuse(module, "the op to choose a kernel for is erased, or it or the kernel is null");
    const char *known = "";
    const KernelKind *chosen = NULL;
    FOR_EACH (kernel, options_of(module)->registry.kernels)
        if (kernel_takes(*kernel, op)) {
            known = text_append(&module->scratch, known, ", ", (*kernel)->name);
            chosen = text_equal((*kernel)->name, name) ? *kernel : chosen;
        }
    if (!*known || is_past_selection(module, op->name))
        return op_error(
            op, "no kernel can be chosen for %s; choose for a product or an rnn, between lower_to_core and selection",
            op->name);
    if (!chosen)
        return op_error(op, "%s has no kernel '%s'; it has %s", op->name, name, known);
    const char *earlier = attr_find(op, CHOICES) ? irc_attr_text(op, CHOICES) : NULL;
    set_string(op, CHOICES, earlier ? module_text(module, "%s %s", name, earlier) : chosen->name);
    return true;
}

// The latest choice for the device of the pass, or null.
static const KernelKind *choice_for(const Op *op, const CurrentPass *pass) {
    if (!attr_find(op, CHOICES))
        return NULL;
    char *rest = arena_printf(&op->module->scratch, "%s", irc_attr_text(op, CHOICES));
    for (const char *name; (name = strtok_r(rest, " ", &rest));)
        FOR_EACH (kernel, pass->options->registry.kernels)
            if (text_equal((*kernel)->name, name) && (*kernel)->devices & pass->device && kernel_takes(*kernel, op))
                return *kernel;
    return NULL;
}

static bool is_candidate(const KernelKind *kernel, const CurrentPass *pass) {
    return kernel->takes && kernel->devices & pass->device && (!kernel->pass || text_equal(kernel->pass, pass->name));
}

static const char *with_loser(Module *module, const char *losers, const KernelKind *kernel, const char *reason) {
    return text_append(&module->scratch, losers, "; ",
                       arena_printf(&module->scratch, "%s: %s", kernel->name, reason ? reason : "it gives no reason"));
}

// Sets the cost of each kernel, or 0, and returns why those that declined did.
static const char *ask_costs(Builder *b, const Op *op, KernelKinds kernels, double *costs) {
    CurrentPass *pass = current_pass(b->module);
    const char *losers = "";
    for (int i = 0; i < kernels.count; i++) {
        const KernelKind *kernel = kernels.items[i];
        pass->reason = NULL;
        if (is_candidate(kernel, pass) && kernel_takes(kernel, op) &&
            !((costs[i] = kernel->cost ? kernel->cost(b, op) : 1) > 0))
            losers = with_loser(b->module, losers, kernel, pass->reason);
    }
    return losers;
}

// The first of the cheapest, or -1.
static int cheapest(const double *costs, int count) {
    int best = -1;
    for (int i = 0; i < count; i++)
        best = costs[i] > 0 && (best < 0 || costs[i] < costs[best]) ? i : best;
    return best;
}

static void explain_choice(const Op *op, KernelKinds kernels, const double *costs, int best, const char *losers) {
    for (int i = 0; i < kernels.count; i++)
        if (i != best && costs[i] > 0)
            losers =
                with_loser(op->module, losers, kernels.items[i],
                           arena_printf(&op->module->scratch, "it costs %.2g times as much", costs[i] / costs[best]));
    note_at(op->module, op->location, "%s chooses %s over %s", current_pass(op->module)->name,
            kernels.items[best]->name, losers);
}

static bool build_choice(Builder *b, Op *op, const KernelKind *kernel) {
    CurrentPass *pass = current_pass(b->module);
    pass->reason = NULL;
    if (!is_candidate(kernel, pass)) {
        irc_decline(b, "its pass %s has not run since the choice", kernel->pass);
    } else if (!kernel->cost || kernel->cost(b, op) > 0) {
        pass->reason = "a pass has chosen them";
        if (kernel->build(b, op, NULL)) {
            if (is_named(pass->options->explained, pass->name))
                note_at(b->module, op->location, "%s takes %s, which a pass has chosen", pass->name, kernel->name);
            return true;
        }
    }
    op_warning(op, "a pass has chosen the kernel %s, which does not apply: %s", kernel->name,
               pass->reason ? pass->reason : "it gives no reason");
    return false;
}

static bool select_for(Builder *b, Op *op, void *only_own) {
    CurrentPass *pass = current_pass(b->module);
    const KernelKind *choice = choice_for(op, pass);
    if (choice && only_own && !(choice->pass && is_candidate(choice, pass)))
        return irc_decline(b, "a pass has chosen %s", choice->name);
    if (attr_find(op, CHOICES)) // which counts as no edit, so the pattern may still decline
        attr_remove(op, CHOICES);
    if (choice && build_choice(b, op, choice))
        return true;
    KernelKinds kernels = pass->options->registry.kernels;
    double *costs = NEW(&b->module->scratch, double, kernels.count);
    const char *losers = ask_costs(b, op, kernels, costs);
    for (int best; (best = cheapest(costs, kernels.count)) >= 0; costs[best] = 0) {
        const KernelKind *kernel = kernels.items[best];
        if (only_own && !kernel->pass)
            return irc_decline(b, "%s", *losers ? losers : "a kernel of the last selection costs less");
        pass->reason = losers;
        if (kernel->build(b, op, NULL)) {
            if (is_named(pass->options->explained, pass->name))
                explain_choice(op, kernels, costs, best, losers);
            return true;
        }
        losers = with_loser(b->module, losers, kernel, pass->reason);
    }
    return irc_decline(b, "%s", losers);
}

static bool select_among(Module *module, bool only_own) {
    CurrentPass *pass = current_pass(module);
    const char *names = "";
    FOR_EACH (kernel, pass->options->registry.kernels) {
        if (!is_candidate(*kernel, pass) || only_own != ((*kernel)->pass != NULL))
            continue;
        names = text_append(&module->scratch, names, " ", (*kernel)->takes);
        if (!(*kernel)->cost)
            PUSH(&module->arena, MODULE_TABLE(module, Selection)->over, (*kernel)->takes);
    }
    pass->explains = true;
    return irc_apply_once(module, names, select_for, only_own ? module : NULL);
}

bool select_kernels(Module *module) { return select_among(module, false); }

bool select_own_kernels(Module *module) { return select_among(module, true); }

const KernelKind *kernel_of(KernelKinds kernels, const Op *op) {
    FOR_EACH (kernel, kernels)
        if ((*kernel)->op == op->kind && (*kernel)->devices & (place_of(result(op, 0)) == PLACE_GPU ? ON_GPU : ON_CPU))
            return *kernel;
    return NULL;
}

Binding binding_of(const KernelKind *kernel, const Op *op, const CpuTarget *cpu) {
#define X(field) .problem.field = constant(op, 1),
    Binding binding = {PROBLEM_FIELDS(X).cpu = cpu};
#undef X
    kernel->describe(op, &binding);
    return binding;
}

bool replace_by_loops(Builder *b, Op *op, void *reason) {
    Value *loops = build_as_loops(b, op);
    give_reason(loops->op,
                reason ? reason : module_text(b->module, "generated loops; %s", current_pass(b->module)->reason));
    return irc_replace_op(b, op, loops);
}

static const KernelKind loops = {"loops", ON_CPU | ON_GPU, "core.matmul core.conv", .build = replace_by_loops};

EXTENSION(registry) { add_kernel(registry, &loops); }
