// The driver that offers ops to a pattern, and holds the pattern to its word.
#include "ir/infer.h"
#include "passes/needs.h"
#include "passes/pass.h"

#include <stdio.h>

// A pattern is taken for endless when it exceeds either limit. Both grow with the number of ops at the start.
enum { SPARE_ROUNDS = 100, SPARE_REWRITES = 1000, REWRITES_PER_OP = 16 };

typedef struct {
    Op *op;
    const char *reason;
} Refusal;

// Each reason that --why-not will give. Those of the op being offered come last, and have no `op` yet.
typedef VEC(Refusal) Refusals;

typedef struct {
    Module *module;
    const char *op_names;
    irc_pattern *pattern;
    void *context;
    bool goes_backwards;
    CurrentPass *pass;
    Refusals *refusals;
    Arena round;
    Ops ops;
    int rewrites;
    const Op *last_rewritten;
} Driver;

bool misuse_at(Module *module, Location location, const char *format, ...) {
    if (module->errors)
        return false;
    WITH_ARGUMENTS(format, error_at(module, module->focus ? module->focus->location : location, "%s",
                                    arena_vprintf(&module->arena, format, arguments)));
    return false;
}

// A reason that quotes an earlier one takes its place.
static void add_reason(Module *module, const char *reason) {
    Refusals *all = PASS_TABLE(module, Refusals);
    int kept = all->count;
    while (kept && !all->items[kept - 1].op)
        kept--;
    for (int i = kept; i < all->count; i++)
        if (!strstr(reason, all->items[i].reason))
            all->items[kept++] = all->items[i];
    all->count = kept;
    PUSH(&module->scratch, *all, (Refusal){.reason = reason});
}

static bool is_explained(const CurrentPass *pass) {
    return pass->explains && is_named(pass->options->explained, pass->name);
}

bool irc_decline(irc_rewriter *rewriter, const char *format, ...) {
    CurrentPass *pass = current_pass(rewriter->module);
    if (!pass->explains && !pass->is_expanding)
        return false;
    WITH_ARGUMENTS(format, pass->reason = arena_vprintf(&rewriter->module->scratch, format, arguments));
    if (is_explained(pass))
        add_reason(rewriter->module, pass->reason);
    return false;
}

bool are_op_names(Module *module, const char *names) {
    for (size_t length; names && *(names += strspn(names, " ")); names += length) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)(length = strcspn(names, " ")), names);
        if (op_kind_named(module, name) != OP_UNKNOWN)
            continue;
        Op spelt = {.module = module};
        module->dialect->identify(&spelt, name);
        return misuse(module, "there is no op named '%s'%s%s", name, spelt.kind == OP_UNKNOWN ? "" : "; a pass sees ",
                      spelt.kind == OP_UNKNOWN ? "" : spelt.kind->name);
    }
    return true;
}

bool has_name(const Op *op, const char *names) {
    return text_is_one_of(op->name, names) || (op->kind->source_name && text_is_one_of(op->kind->source_name, names));
}

irc_op *irc_match(irc_rewriter *rewriter, const irc_value *value, const char *op_names) {
    if (value && value->op && has_name(value->op, op_names))
        return value->op;
    if (value && are_op_names(rewriter->module, op_names))
        irc_decline(rewriter, "%%%s comes from %s, not from %s", value->name ? value->name : "?",
                    value->op ? value->op->name : "a loop", op_names);
    return NULL;
}

static bool offer(Driver *d, Op *op) {
    Module *module = d->module;
    CurrentPass *pass = d->pass;
    Builder rewriter = builder_before(op);
    pass->reason = NULL;
    int64_t edits = module->edits;
    int earlier = d->refusals->count;
    module->focus = op;
    bool rewrote = d->pattern(&rewriter, op, d->context);
    module->focus = NULL;
    if (module->errors)
        return false;
    if (rewrote != (module->edits > edits))
        return op_error(op, "a pattern of the pass %s %s", pass->name,
                        rewrote ? "says that it rewrote this op, but edited nothing"
                                : "edited the program and then declined this op; it must decide before it builds");
    if (rewrote) {
        d->rewrites++;
        d->last_rewritten = op;
        d->refusals->count = earlier;
    } else if (d->op_names && d->refusals->count == earlier && is_explained(pass)) {
        add_reason(module, "it gives no reason");
    }
    for (int i = earlier; i < d->refusals->count; i++)
        d->refusals->items[i].op = op;
    return true;
}

// The ops are listed first, since a pattern may erase any of them.
static bool run_round(Driver *d) {
    d->refusals->count = 0;
    arena_free(&d->round);
    d->ops = list_ops(&d->round, d->module->body, 0);
    for (int i = 0; i < d->ops.count; i++) {
        Op *op = d->ops.items[d->goes_backwards ? d->ops.count - 1 - i : i];
        if (op->block && (!d->op_names || has_name(op, d->op_names)) && !offer(d, op))
            return false;
    }
    return true;
}

// An expansion may know more of its results than the op's inference did, so each later op is inferred again before its
// own turn. `earlier` is the number of rewrites before this round.
static bool expand_block(Driver *d, Block *block, int earlier) {
    Ops ops = {0};
    FOR_OPS (op, block)
        PUSH(&d->round, ops, op);
    FOR_EACH (each, ops) {
        Op *op = *each;
        int rewrites = d->rewrites;
        if (op->block && rewrites > earlier && !infer_op(op))
            return false;
        for (int i = 0; op->block && i < op->blocks.count; i++)
            if (!expand_block(d, op->blocks.items[i], earlier))
                return false;
        if ((d->rewrites > rewrites && !infer_op(op)) || (op->block && op->kind->expand && !offer(d, op)))
            return false;
    }
    return true;
}

static bool run_expansions(Driver *d) {
    arena_free(&d->round);
    d->ops = list_ops(&d->round, d->module->body, 0);
    return expand_block(d, d->module->body, d->rewrites);
}

static bool settle(Driver *d) {
    for (int round = 0, size = 0, before = -1; d->rewrites > before; round++) {
        before = d->rewrites;
        if (!(d->pass->is_expanding ? run_expansions : run_round)(d))
            return false;
        size = round ? size : d->ops.count;
        if (round > SPARE_ROUNDS + size || d->rewrites > SPARE_REWRITES + REWRITES_PER_OP * size)
            return op_error(d->last_rewritten,
                            "a pattern of the pass %s never settles: after %d rewrites it still rewrites this op",
                            d->pass->name, d->rewrites);
        // A lowering may need an op for the extents that it brings, and nothing else.
        if (d->rewrites > before && !d->pass->is_expanding)
            remove_dead_code(d->module);
    }
    return true;
}

static bool drive(Driver d, bool rounds(Driver *)) {
    if (d.module->focus)
        return misuse(d.module, "a pattern cannot apply another");
    d.pass = current_pass(d.module);
    d.refusals = PASS_TABLE(d.module, Refusals);
    bool ok = are_op_names(d.module, d.op_names) && rounds(&d);
    for (int i = 0; ok && i < d.refusals->count; i++)
        note_at(d.module, d.refusals->items[i].op->location, "%s declines: %s", d.pass->name,
                d.refusals->items[i].reason);
    arena_free(&d.round);
    return ok;
}

bool irc_apply(irc_module *module, const char *op_names, irc_pattern *pattern, void *context) {
    return drive((Driver){module, op_names, pattern, .context = context}, settle);
}

bool irc_apply_once(irc_module *module, const char *op_names, irc_pattern *pattern, void *context) {
    return drive((Driver){module, op_names, pattern, .context = context}, run_round);
}

bool apply_backwards(Module *module, const char *op_names, irc_pattern *pattern, void *context) {
    return drive((Driver){module, op_names, pattern, context, .goes_backwards = true}, run_round);
}

// The checks that an op leaves serve only the outputs that need it.
static bool expand(Builder *rewriter, Op *op, void *context) {
    const CurrentPass *pass = current_pass(op->module);
    Map *needs = context;
    if (!needs->count)
        *needs = find_needs(&op->module->scratch, op->module);
    uint64_t outputs = outputs_needing(needs, op);
    Op *before = op->previous, *after = op->next;
    FOR_EACH (check, op->checks)
        if (!check->after || !check->a->facts.late) // such an extent has no value yet
            build_check(rewriter, *check);
    if (!op->kind->expand(rewriter, op, NULL))
        return misuse(op->module, "its plugin does not lower it: %s",
                      pass->reason ? pass->reason : "it gives no reason");
    if (used_result(op))
        return misuse(op->module, "its plugin's lowering leaves %%%s in use", value_name(used_result(op)));
    if (op->block)
        op_erase(op);
    if (!outputs || (before && !before->block) || (after && !after->block)) // a plugin may erase further ops
        return true;
    for (Op *made = before ? before->next : rewriter->block->first; made != after; made = made->next)
        if (made->kind == OP_CORE_CHECK)
            set_outputs_of_check(made, outputs);
    return true;
}

bool expand_ops(Module *module) {
    current_pass(module)->is_expanding = true;
    return drive((Driver){module, .pattern = expand, &(Map){0}}, settle);
}
