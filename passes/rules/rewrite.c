// The pass that a file's rules make. A replacement is built on trial, and stays if it can take the match's place.
#include "ir/paddle/family.h"
#include "ir/print.h"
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

static bool is_among(Ops ops, const Op *op) {
    FOR_EACH (each, ops)
        if (*each == op)
            return true;
    return false;
}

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

// Of two ops in one block.
static bool precedes(Rewriting *r, const Op *a, const Op *b) {
    uint64_t position = position_of(r, a);
    if (position != position_of(r, b))
        return position < position_of(r, b);
    for (a = a->next; a && a != b && position_of(r, a) == position;)
        a = a->next;
    return a == b;
}

static Op *ancestor_in(const Block *block, Op *op) {
    while (op->block != block)
        op = op->block->owner;
    return op;
}

// ---- Whether the replacement can stay

// The matched ops that nothing will use, each before those that it uses.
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

static bool types_agree(Match *m) {
    FOR_EACH (pair, m->rule->replacements) {
        const Value *value = value_at(m, pair->matched), *replacement = value_at(m, pair->made);
        Location place = pair->made->location;
        if (!value || !value->users.count)
            continue;
        if (!replacement || is_replaced(m, replacement))
            return give_up(m, place, "%%%s would be replaced by %s", pair->made->name,
                           replacement ? "a value that is itself replaced" : "an absent operand");
        Truth agree = have_one_type(value, replacement);
        if (agree == IS_FALSE)
            return rule_error(m, place, "%%%s is %s, but is replaced by %s; 'where' can leave such a case out",
                              pair->made->name, type_of(value), type_of(replacement));
        if (agree == IS_OPEN)
            return give_up(m, place, "%%%s is %s, and only the run can tell whether %s is the same", pair->made->name,
                           type_of(value), type_of(replacement));
    }
    return true;
}

// The op before which the new ones go: the last of the match, or an earlier one that needs them. Null if none does.
static Op *find_place(Rewriting *r, const Match *m, Ops doomed) {
    Op *place = m->root;
    bool is_needed = false;
    for (int i = 0; i < m->rule->search.count; i++)
        if (m->rule->search.items[i].is_user && precedes(r, place, m->ops[i]))
            place = m->ops[i];
    FOR_EACH (pair, m->rule->replacements) {
        const Value *value = value_at(m, pair->matched);
        for (int i = 0; value && i < value->users.count; i++) {
            Op *user = value->users.items[i];
            if (is_among(doomed, user))
                continue;
            is_needed = true;
            if (value->op != place && precedes(r, ancestor_in(place->block, user), place))
                place = ancestor_in(place->block, user);
        }
    }
    return is_needed ? place : NULL;
}

static bool is_ready(Rewriting *r, const Match *m, Ops made, const Value *value, const Op *place) {
    if (!value || is_among(made, value->op))
        return true;
    return !is_replaced(m, value) && (!value->op || value->block != place->block || precedes(r, value->op, place));
}

static bool can_stay(Rewriting *r, Match *m, Ops made, Ops doomed, Op **place) {
    Location rule = m->rule->text.name.location;
    bool draws = false;
    FOR_EACH (op, made)
        draws |= has_trait(*op, MAY_DRAW);
    for (int i = 0; draws && i < m->rule->search.count; i++)
        if (has_trait(m->ops[i], MAY_DRAW) && !is_among(doomed, m->ops[i]))
            return give_up(m, m->rule->search.items[i].statement->op.location,
                           "%s has other users, which must see the same random numbers", m->ops[i]->name);
    FOR_EACH (pair, m->rule->replacements)
        if (value_at(m, pair->matched) && value_at(m, pair->matched)->block != m->root->block)
            return give_up(m, pair->matched->location, "%%%s is in another block", pair->matched->name);
    if (!(*place = find_place(r, m, doomed)))
        return give_up(m, rule, "nothing uses what it replaces");
    bool are_ready = true;
    FOR_EACH (op, made)
        FOR_EACH (value, (*op)->operands)
            are_ready = are_ready && is_ready(r, m, made, *value, *place);
    FOR_EACH (pair, m->rule->replacements)
        are_ready = are_ready && is_ready(r, m, made, value_at(m, pair->made), *place);
    return are_ready || give_up(m, rule, "a value that it replaces is used before the replacement can be computed");
}

// ---- Rewriting

static bool commit(Rewriting *r, Match *m, Ops made, Ops doomed, Op *place) {
    Arena *scratch = &m->module->scratch;
    uint64_t position = position_of(r, place);
    for (int i = 0; i < made.count; i++) {
        op_move_before(made.items[i], place);
        PUSH(scratch, r->pending, made.items[made.count - 1 - i]);
        map_add_bits(scratch, &r->positions, made.items[i], position);
    }
    FOR_EACH (pair, m->rule->replacements) {
        Value *value = value_at(m, pair->matched);
        if (value && value->users.count && !replace_value(value, value_at(m, pair->made)))
            return false;
    }
    FOR_EACH (op, doomed)
        if (!used_result(*op))
            op_erase(*op);
    if (++r->rewrites - r->earlier <= SPARE_REWRITES + r->size &&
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
    if (build_body(m) && types_agree(m)) {
        Ops made = {0}, doomed = find_doomed(m);
        Op *place = NULL;
        for (Op *op = trial.previous ? trial.previous->next : b.block->first; op != m->root; op = op->next)
            PUSH(&m->module->scratch, made, op);
        if (can_stay(r, m, made, doomed, &place))
            return commit(r, m, made, doomed, place);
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

bool apply_rules(Module *module) {
    Arena *scratch = &module->scratch;
    Rewriting r = {.rules = *(Rules *)current_pass(module)->context};
    FOR_ALL (op, list_ops(scratch, module->body, 0))
        map_add_bits(scratch, &r.positions, *op, (uint64_t)++r.size);
    int slots = 0;
    FOR_EACH (rule, r.rules)
        slots = (*rule)->slot_count > slots ? (*rule)->slot_count : slots;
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
