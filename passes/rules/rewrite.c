// The pass that a file's rules make. A replacement is built on trial, and stays if it can take the match's place.
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/groups.h"
#include "passes/rules/rules.h"

// Rules are taken for endless when one op leads to more rewrites than the program has ops, or all lead to many more.
enum { SPARE_REWRITES = 1000, REWRITES_PER_OP = 16 };

typedef struct {
    Rules rules;
    Bound *bound;
    Op **ops;
    Map positions; // of the ops; new ones share that of the op that follows them
    Map tried;     // the rules whose last op the program has
    Ops pending;
    int64_t size;              // of the program at the start
    int64_t rewrites, earlier; // in all, and before the op that is offered
} Rewriting;

// What one rewrite would do.
typedef struct {
    Ops made, doomed;
    VEC(Replacement) needed;
    Op *place; // before which the new ops go
} Change;

static bool is_replaced(const Match *m, const Value *value) {
    FOR_EACH (pair, m->rule->replacements)
        if (value && value_at(m, pair->matched) == value)
            return true;
    return false;
}

// ---- Order

static uint64_t position_of(Rewriting *r, const Op *op) {
    while (op->next && !map_find_bits(&r->positions, op))
        op = op->next;
    return map_find_bits(&r->positions, op);
}

// Of two ops in one block. Where they share a position, it walks on from both until one meets the other.
static bool precedes(Rewriting *r, const Op *a, const Op *b) {
    if (position_of(r, a) != position_of(r, b))
        return position_of(r, a) < position_of(r, b);
    const Op *from_a = a, *from_b = b;
    while (from_a && from_b && from_a != b && from_b != a)
        from_a = from_a->next, from_b = from_b->next;
    return from_a && from_b != a;
}

static Op *ancestor_in(const Block *block, Op *op) {
    while (op->block != block)
        op = op->block->owner;
    return op;
}

// ---- Whether the replacement can stay

// The matched ops that nothing will use.
static Ops find_doomed(const Match *m) {
    Ops doomed = {0};
    for (int count = -1; doomed.count > count;) {
        count = doomed.count;
        for (int i = 0; i < m->rule->search.count; i++) {
            Op *op = m->ops[i];
            bool is = !is_among(doomed, op) && !has_trait(op, IS_INPUT);
            FOR_EACH (value, op->results)
                for (int j = 0; is && j < (*value)->users.count && !is_replaced(m, *value); j++)
                    is = is_among(doomed, (*value)->users.items[j]);
            if (is)
                PUSH(&m->module->scratch, doomed, op);
        }
    }
    return doomed;
}

// An extent that is read from data is a new symbol each time that it is read.
static Truth have_one_type(const Value *value, const Value *replacement) {
    const Type *a = &value->type, *b = &replacement->type;
    if (a->kind != b->kind || a->dtype != b->dtype || a->shape.rank != b->shape.rank ||
        a->items.count != b->items.count)
        return IS_FALSE;
    Truth all = a->kind == TYPE_TENSOR || type_equal(a, b) ? IS_TRUE : IS_OPEN;
    for (int i = 0; all && i < a->shape.rank; i++) {
        const Dim *was = a->shape.dims[i], *is = b->shape.dims[i];
        if (was != is && !(was == bound_symbol(value, i) && is->facts.late))
            all = dim_is_constant(dim_sub(was, is)) ? IS_FALSE : IS_OPEN;
    }
    return all;
}

// A value that only doomed ops use needs no replacement, whatever the second block gives its name.
static bool is_needed(const Value *value, Ops doomed) {
    for (int i = 0; value && i < value->users.count; i++)
        if (!is_among(doomed, value->users.items[i]))
            return true;
    return false;
}

static bool may_replace(Match *m, Replacement pair) {
    const Value *value = value_at(m, pair.matched), *replacement = value_at(m, pair.made);
    const char *name = pair.made->name;
    Location place = pair.made->location;
    if (value->block != m->root->block || is_state(value))
        return give_up(m, place, "%%%s is %s", name, is_state(value) ? "written by the program" : "in another block");
    if (!replacement)
        return give_up(m, place, "%%%s would be replaced by an absent operand", name);
    Truth agree = have_one_type(value, replacement);
    if (agree == IS_FALSE)
        return rule_error(m, place, "%%%s is %s, but is replaced by %s; 'where' can leave such a case out", name,
                          type_of(value), type_of(replacement));
    return agree == IS_TRUE || give_up(m, place, "%%%s is %s, and only the run can tell whether %s is the same", name,
                                       type_of(value), type_of(replacement));
}

static bool keeps_draws(Match *m, const Change *change) {
    bool draws = false;
    FOR_EACH (op, change->made)
        draws |= has_trait(*op, MAY_DRAW);
    for (int i = 0; draws && i < m->rule->search.count; i++)
        if (has_trait(m->ops[i], MAY_DRAW) && !is_among(change->doomed, m->ops[i]))
            return give_up(m, m->rule->search.items[i].statement->op.location,
                           "%s has other users, which must see the same random numbers", m->ops[i]->name);
    return true;
}

// The last op of the match, or an earlier one that needs a replacement.
static Op *find_place(Rewriting *r, const Match *m, const Change *change) {
    Op *place = m->root;
    for (int i = 0; i < m->rule->search.count; i++)
        if (m->rule->search.items[i].is_user && m->ops[i]->block == place->block && precedes(r, place, m->ops[i]))
            place = m->ops[i];
    FOR_EACH (pair, change->needed)
        FOR_EACH (user, value_at(m, pair->matched)->users)
            if (!is_among(change->doomed, *user) && precedes(r, ancestor_in(place->block, *user), place))
                place = ancestor_in(place->block, *user);
    return place;
}

static bool is_ready(Rewriting *r, const Match *m, const Change *change, const Value *value) {
    if (!value || is_among(change->made, value->op))
        return true;
    return !is_replaced(m, value) &&
           (!value->op || value->block != m->root->block || precedes(r, value->op, change->place));
}

static bool can_stay(Rewriting *r, Match *m, Change *change) {
    Location rule = m->rule->text.name.location;
    change->doomed = find_doomed(m);
    FOR_EACH (pair, m->rule->replacements) {
        if (!is_needed(value_at(m, pair->matched), change->doomed))
            continue;
        if (!may_replace(m, *pair))
            return false;
        PUSH(&m->module->scratch, change->needed, *pair);
    }
    if (!change->needed.count)
        return give_up(m, rule, "nothing uses what it replaces");
    change->place = find_place(r, m, change);
    bool are_ready = true;
    FOR_EACH (op, change->made)
        FOR_EACH (value, (*op)->operands)
            are_ready &= is_ready(r, m, change, *value);
    FOR_EACH (pair, change->needed)
        are_ready &= is_ready(r, m, change, value_at(m, pair->made));
    return are_ready ? keeps_draws(m, change)
                     : give_up(m, rule, "a value that it replaces is used before the replacement can be computed");
}

// ---- Rewriting

static bool commit(Rewriting *r, Match *m, const Change *change) {
    Arena *scratch = &m->module->scratch;
    Ops made = change->made;
    uint64_t position = position_of(r, change->place);
    for (int i = 0; i < made.count; i++) {
        op_move_before(made.items[i], change->place);
        map_add_bits(scratch, &r->positions, made.items[i], position);
        PUSH(scratch, r->pending, made.items[made.count - 1 - i]);
    }
    bool is_stale = false;
    FOR_EACH (op, change->doomed) // they may use each other
        op_truncate_operands(*op, 0);
    FOR_EACH (pair, change->needed)
        is_stale |= replace_value(value_at(m, pair->matched), value_at(m, pair->made));
    FOR_EACH (op, change->doomed)
        op_erase(*op);
    if (is_stale && !infer_block(m->module->body))
        return false;
    r->rewrites++;
    if (r->rewrites - r->earlier <= SPARE_REWRITES + r->size &&
        r->rewrites <= SPARE_REWRITES + REWRITES_PER_OP * r->size)
        return true;
    return rule_error(m, m->rule->text.name.location,
                      "the rule %s never settles: the rules keep matching what they have made",
                      m->rule->text.name.name);
}

static bool replace_match(Rewriting *r, Match *m) {
    Builder b = builder_before(m->root);
    Trial trial = begin_trial(&b);
    m->obstacle = NULL;
    if (build_body(m)) {
        Change change = {0};
        for (Op *op = trial.previous ? trial.previous->next : b.block->first; op != m->root; op = op->next)
            PUSH(&m->module->scratch, change.made, op);
        if (can_stay(r, m, &change))
            return commit(r, m, &change);
    }
    abandon_trial(trial);
    return false;
}

static bool try_rules(Builder *b, Rewriting *r, Op *op) {
    FOR_EACH (each, r->rules) {
        const Rule *rule = *each;
        if (rule->search.items[0].statement->kind != op->kind)
            continue;
        Match m = {rule, op, op->module, r->bound, .ops = r->ops};
        bool has_rewritten = match_pattern(&m) && replace_match(r, &m);
        if (op->module->errors)
            note_at(op->module, op->location, "the rule %s was tried here", rule->text.name.name);
        if (current_pass(op->module)->explains)
            map_put_pointer(&op->module->scratch, &r->tried, rule, rule);
        if (has_rewritten || op->module->errors)
            return has_rewritten;
        if (m.obstacle)
            irc_decline(b, "rule %s, at %s:%d:%d: %s", rule->text.name.name, rule->path, m.place.line, m.place.column,
                        m.obstacle);
    }
    return false;
}

// What is made is offered at once, so that a chain of rewrites does not take a round of the whole program for each.
static bool rewrite(Builder *b, Op *op, void *context) {
    Rewriting *r = context;
    r->earlier = r->rewrites;
    bool has_rewritten = try_rules(b, r, op);
    while (r->pending.count && !b->module->errors)
        if ((op = r->pending.items[--r->pending.count])->block)
            try_rules(b, r, op);
    return has_rewritten;
}

static void note_rule(Module *module, const Rule *rule, const char *text) {
    Origin program = report_in(module, (Origin){rule->path, rule->source});
    note_at(module, rule->text.name.location, "rule %s %s", rule->text.name.name, text);
    report_in(module, program);
}

// A rule holds the kinds that its names had when it was loaded.
static bool are_current(Module *module, const Rule *rule, Statements statements) {
    FOR_EACH (s, statements)
        if (s->kind && op_kind_named(module, s->kind->name) != s->kind)
            return rule_error(&(Match){rule, .module = module}, s->op.location,
                              "a later plugin defines this op anew; give that plugin first");
    return true;
}

bool apply_rules(Module *module) {
    Arena *scratch = &module->scratch;
    Rewriting r = {.rules = *(Rules *)current_pass(module)->context};
    FOR_ALL (op, list_ops(scratch, module->body, 0))
        map_add_bits(scratch, &r.positions, *op, (uint64_t)++r.size);
    int slots = 0;
    FOR_EACH (rule, r.rules) {
        if (!are_current(module, *rule, (*rule)->text.pattern) || !are_current(module, *rule, (*rule)->text.body))
            return false;
        slots = (*rule)->slot_count > slots ? (*rule)->slot_count : slots;
    }
    r.bound = NEW(scratch, Bound, slots);
    r.ops = NEW(scratch, Op *, slots); // each op of a pattern has a result
    if (r.rules.count && !irc_apply(module, NULL, rewrite, &r))
        return false;
    FOR_EACH (rule, r.rules)
        if (current_pass(module)->explains && !map_find_pointer(&r.tried, *rule))
            note_rule(module, *rule,
                      arena_printf(scratch, "is never tried: the program has no %s",
                                   (*rule)->search.items[0].statement->kind->name));
    return true;
}
