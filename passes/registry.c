// Takes the ops, passes and kernels that irc's own files and plugins add.
#include "ir/report.h"
#include "passes/kernel.h"
#include "passes/manager.h"

static void refuse(irc_registry *registry, const char *what, const char *name, const char *problem) {
    registry->failed =
        !complain(registry->plugin ? registry->plugin : "irc", "the %s '%s' cannot be added: %s", what, name, problem);
}

static const char *copy_of(const irc_registry *registry, const char *text) {
    return arena_printf(registry->arena, "%s", text ? text : "");
}

static bool is_word(const char *text, const char *also) {
    for (const char *c = text; *c; c++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_", *c) && !strchr(also, *c))
            return false;
    return *text != 0;
}

static const char *why_no_pass(Steps pipeline, const Step *step, irc_side side, const Step *other) {
    if (!is_word(step->name, ".") || text_equal(step->name, "all") || !step->run)
        return "it needs a function, and a name of letters, digits, _ and dots";
    if (!other)
        return "the pass that it is to stand next to does not exist; see --list-passes";
    if (side == IRC_BEFORE && other == pipeline.items)
        return "nothing runs before the first pass, after which types are inferred";
    bool is_between = other->run == (side == IRC_BEFORE ? make_plan : choose_places);
    return is_between ? "nothing runs after choose_places, until make_plan is done" : NULL;
}

void add_pass(irc_registry *registry, Step step, irc_side side, const char *other) {
    Steps *steps = &registry->pipeline;
    const Step *neighbour = find_step(*steps, other), *namesake = find_step(*steps, step.name);
    const char *problem =
        namesake && namesake->plugin ? "a pass of that name exists" : why_no_pass(*steps, &step, side, neighbour);
    if (problem) {
        refuse(registry, "pass", step.name, problem);
        return;
    }
    step.stage = neighbour->stage;
    step.verify = step.stage == STAGE_PLAN ? verify_plan : step.verify;
    step.conditions |= neighbour->conditions & (ON_CPU | ON_GPU);
    step.plugin = registry->plugin;
    int index = (int)(namesake ? namesake - steps->items : neighbour - steps->items + (side != IRC_BEFORE));
    if (!namesake) {
        PUSH(registry->arena, *steps, step);
        memmove(&steps->items[index + 1], &steps->items[index], (size_t)(steps->count - 1 - index) * sizeof step);
    }
    steps->items[index] = step;
}

void irc_add_pass(irc_registry *registry, const char *name, irc_side side, const char *other, const char *description,
                  irc_pass *pass) {
    Step step = {copy_of(registry, name), pass, .description = copy_of(registry, description),
                 .context = registry->context};
    if (find_step(registry->pipeline, step.name))
        refuse(registry, "pass", step.name, "a pass of that name exists");
    else
        add_pass(registry, step, side, copy_of(registry, other));
}

void add_kernel(irc_registry *registry, const KernelKind *kernel) {
    FOR_EACH (known, registry->kernels)
        if (text_equal((*known)->name, kernel->name)) {
            *known = kernel;
            return;
        }
    PUSH(registry->arena, registry->kernels, kernel);
}

// A plugin's op takes the place of a pd_op, so that it goes on working when irc gains one of that name.
void add_ops(irc_registry *registry, const OpKind *const *first, const OpKind *const *end) {
    for (const OpKind *const *kind = first; kind < end; kind++) {
        const char *name = (*kind)->name;
        const OpKind *old = map_find_text(&registry->ops, name);
        bool is_new_kernel = old && old->traits & (*kind)->traits & IS_CHOSEN;
        if (map_find_text(&registry->ops_of_plugins, name) ||
            (old && old->traits & (IS_STRUCTURE | IS_CORE) && !is_new_kernel))
            refuse(registry, "op", name, "the compiler or another plugin needs that name");
        map_put_text(registry->arena, &registry->ops, name, *kind);
        if (registry->plugin)
            map_put_text(registry->arena, &registry->ops_of_plugins, name, registry->plugin);
    }
}

// Whether the blank-separated fields are all names, with any of `marks` after them.
static bool are_names(const char *fields, const char *marks) {
    return !*fields || (is_word(fields, marks) && fields[0] != ' ' && !strstr(fields, "  "));
}

static bool are_attributes(Arena *arena, const char *fields) {
    for (size_t length; *fields; fields += length + (fields[length] == ' ')) {
        char *name = arena_copy_text(arena, fields, length = strcspn(fields, " ")), *kind = strchr(name, ':');
        if (!kind)
            return false;
        *kind++ = 0;
        char *fallback = strchr(kind, '=');
        if (fallback)
            *fallback++ = 0;
        bool is_list = text_is_one_of(kind, "ints reals");
        if (!is_word(name, "") || !(is_list || strchr(kind, '|') || text_is_one_of(kind, "bool int real string dtype")))
            return false;
        if (fallback && (is_list ? *fallback != '[' || !text_ends_with(fallback, "]") ||
                                       fallback[1 + strspn(fallback + 1, "-0123456789,")] != ']'
                                 : *fallback == '['))
            return false;
    }
    return true;
}

static const char *why_no_op(Arena *arena, const OpKind *kind) {
    if (!is_word(kind->name, ".") || !kind->infer || !kind->expand)
        return "it needs both functions, and a name of letters, digits, _ and dots";
    if (!are_names(kind->operands, " ?") || !are_names(kind->results, " ") || !*kind->results)
        return "its operands and results must be names with one blank between them, and it needs a result";
    return are_attributes(arena, kind->attributes)
               ? NULL
               : "its attributes must be name:kind or name:kind=default, of known kinds";
}

typedef struct {
    OpKind kind;
    void *context;
} AddedOp;

void *context_of_op(const Op *op) { return ((const AddedOp *)op->kind)->context; }

void irc_add_op(irc_registry *registry, const char *name, const char *operands, const char *attributes,
                const char *results, irc_inference *infer, irc_pattern *lower) {
    AddedOp *added = NEW(registry->arena, AddedOp, 1);
    added->context = registry->context;
    OpKind *kind = &added->kind;
    *kind = (OpKind){copy_of(registry, name),
                     copy_of(registry, operands),
                     copy_of(registry, attributes),
                     copy_of(registry, results),
                     infer,
                     .expand = lower};
    const OpKind *kinds[] = {kind};
    const char *problem = why_no_op(registry->arena, kind);
    if (problem)
        refuse(registry, "op", kind->name, problem);
    else
        add_ops(registry, kinds, kinds + 1);
}
