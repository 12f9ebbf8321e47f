// Finds a pattern: first its ops, trying each order of operands that is allowed, then their attributes and conditions.
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

// So that no pattern makes the pass more than linear, a match looks at this many ops at most.
enum { MOST_TRIES = 4096, REPEATED_OPS = 3 };

Origin report_in(Module *module, Origin origin) {
    Origin before = {module->path, module->source};
    module->path = origin.path;
    module->source = origin.source;
    return before;
}

static bool may_go_on(const Match *m) { return m->tries < MOST_TRIES && !m->has_failed; }

bool rule_error(Match *m, Location place, const char *format, ...) {
    WITH_ARGUMENTS(format, const char *message = arena_vprintf(&m->module->scratch, format, arguments));
    if (!m->rule->path)
        return op_error(m->root, "%s", message);
    Origin program = report_in(m->module, (Origin){m->rule->path, m->rule->source});
    error_at(m->module, place, "%s", message);
    report_in(m->module, program);
    m->has_failed = true;
    return false;
}

static bool keeps_obstacle(const Match *m) {
    return m->rule->text.is_op || (current_pass(m->module)->explains && (!m->obstacle || m->progress > m->furthest));
}

bool give_up(Match *m, Location place, const char *format, ...) {
    if (!keeps_obstacle(m))
        return false;
    WITH_ARGUMENTS(format, m->obstacle = arena_vprintf(&m->module->scratch, format, arguments));
    m->place = place;
    m->furthest = m->progress;
    return m->rule->text.is_op && rule_error(m, place, "%s", m->obstacle);
}

// Leaves the arguments uncomputed where nobody asks why.
#define MISMATCH(place, ...) (keeps_obstacle(m) && give_up(m, place, __VA_ARGS__))

static const char *shown(Match *m, const Value *value) {
    if (value && value->name)
        return arena_printf(&m->module->scratch, "%%%s", value->name);
    return value ? "the operand" : "an absent operand";
}

// ---- Attributes

static bool match_phrase(Match *m, const Phrase *phrase, Attr attr);

static bool match_arguments(Match *m, const Phrase *call, const Expr *expr, bool is_turned) {
    for (int i = 0; i < expr->count; i++)
        if (!match_phrase(m, call->args.items[i], (Attr){.kind = ATTR_EXPR, .expr = expr->args[is_turned ? !i : i]}))
            return false;
    return true;
}

static bool match_operation(Match *m, const Phrase *call, const Expr *expr) {
    bool commutes = expr->kind == EXPR_ADD || expr->kind == EXPR_MUL || expr->kind == EXPR_EQ || expr->kind == EXPR_NE;
    return (expr->kind != EXPR_CAST || expr->dtype == dtype_from_name(call->name)) &&
           (match_arguments(m, call, expr, text_is_one_of(call->name, "> >=")) ||
            (commutes && ++m->tries && may_go_on(m) && match_arguments(m, call, expr, true)));
}

static bool match_phrase(Match *m, const Phrase *phrase, Attr attr) {
    if (phrase->is == PHRASE_VARIABLE && phrase->binds) {
        m->bound[phrase->slot] = (Bound){.attr = attr.kind == ATTR_LIST ? attr : as_scalar(attr)};
        m->bound[phrase->slot].loops = m->point ? m->point->loops : (Shape){0};
        return true;
    }
    if (phrase->is == PHRASE_LIST) {
        Attrs items = attr_items(&attr);
        bool fits = items.count == phrase->args.count;
        for (int i = 0; fits && i < items.count; i++)
            fits = match_phrase(m, phrase->args.items[i], items.items[i]);
        return fits;
    }
    if (phrase->is == PHRASE_CALL && attr.kind == ATTR_EXPR && operation_of(phrase)) {
        if (operation_of(phrase) == attr.expr->kind)
            return match_operation(m, phrase, attr.expr);
        if (phrase->binds)
            return false;
    }
    Attr wanted;
    return evaluate_phrase(m, phrase, &wanted) && attrs_equal(wanted, attr) == IS_TRUE;
}

static bool match_entry(Match *m, const Op *op, const Entry *entry) {
    Attr attr;
    Point point = {0};
    Location place = entry->key.location;
    const Value *value = entry->operand ? m->bound[entry->operand->slot].value : NULL;
    if (entry->operand && !(value && constant_attr(value, &attr)))
        return MISMATCH(place, "'%s' of %s is not a constant number or a short list", entry->key.name, op->name);
    attr = entry->operand ? attr : *attr_find(op, entry->key.name);
    if (attr.kind == ATTR_EXPR && !point_of(m, op, entry, &point))
        return false;
    m->point = attr.kind == ATTR_EXPR ? &point : NULL;
    bool matches = match_phrase(m, entry->phrase, attr);
    m->point = NULL;
    if (matches || attr.kind == ATTR_EXPR)
        return matches || (m->progress++, MISMATCH(place, "the %s of %s is another", entry->key.name, op->name));
    return MISMATCH(place, "'%s' of %s is %s%s", entry->key.name, op->name, attr_value_text(m->module, &attr),
                    entry->phrase->location.line ? "" : ", and not its default; name it in the rule");
}

static bool match_types(Match *m, Phrases values, Types types) {
    for (int i = 0; i < types.count; i++) {
        const Value *value = value_at(m, values.items[i]);
        if (!has_written_type(value, types.items[i]))
            return MISMATCH(values.items[i]->location, "%s is %s", shown(m, value), type_of(value));
    }
    return true;
}

static Op *op_of(const Match *m, const Statement *statement) {
    int place = 0;
    while (m->rule->search.items[place].statement != statement)
        place++;
    return m->ops[place];
}

// In the order of the text, which is that in which variables are bound.
static bool match_details(Match *m) {
    FOR_EACH (s, m->rule->text.pattern) {
        const Op *op = op_of(m, s);
        FOR_EACH (entry, s->entries) {
            m->progress++;
            if (!match_entry(m, op, entry))
                return false;
        }
        if (!match_types(m, s->operands, s->operand_types) || !match_types(m, s->results, s->result_types))
            return false;
        if (s->extents && !match_phrase(m, s->extents, shape_attr(m->module, shape(result(op, 0)))))
            return MISMATCH(s->extents->location, "%s is %s", shown(m, result(op, 0)), type_of(result(op, 0)));
    }
    return conditions_hold(m);
}

// ---- Ops

static bool is_literal(const Op *op) {
    for (int i = 0; op && i < op->operands.count; i++)
        if (operand(op, i))
            return false;
    return op && !has_trait(op, IS_INPUT | MAY_DRAW) && op->results.count == 1;
}

// A plugin's op does not say whether it draws.
static bool is_repeatable(const Op *op) {
    return op && op->kind->lower && !has_trait(op, IS_STRUCTURE | MAY_DRAW) && op->results.count == 1;
}

// An export makes a constant anew for each use, and computes `x - mean` as often as its author wrote it. That is
// followed through `depth` ops.
static bool are_same(const Value *a, const Value *b, int depth) {
    if (a == b || !a || !b || !(is_literal(a->op) || (depth && is_repeatable(a->op))) || !defined_by(b, a->op->kind))
        return a == b;
    bool same = type_equal(&a->type, &b->type) && a->op->operands.count == b->op->operands.count;
    FOR_EACH (attr, a->op->attrs) {
        const Attr *other = attr_find(b->op, attr->name);
        if (same && signature_index(a->op->kind->attributes, attr->name) >= 0)
            same = attr->kind == ATTR_DATA ? !memcmp(attr->data, other->data, (size_t)dim_value(byte_count(a)))
                                           : attrs_equal(*attr, *other) == IS_TRUE;
    }
    for (int i = 0; same && i < a->op->operands.count; i++)
        same = are_same(operand(a->op, i), operand(b->op, i), depth - 1);
    return same;
}

static bool bind_value(Match *m, const Phrase *phrase, Value *value, int depth) {
    if (phrase->binds)
        m->bound[phrase->slot] = (Bound){.value = value};
    const Value *wanted = value_at(m, phrase);
    return are_same(value, wanted, depth) ||
           MISMATCH(phrase->location, "it has %s where it needs %s", shown(m, value), shown(m, wanted));
}

static bool search_from(Match *m, int place);

// The operands that a core op only loads come in no order. `taken` has a bit for each that is spoken for.
static bool match_operands(Match *m, int place, int index, uint64_t taken) {
    const Statement *s = m->rule->search.items[place].statement;
    const Op *op = m->ops[place];
    if (index == s->operands.count)
        return search_from(m, place + 1);
    int first = index, end = index + 1;
    if (has_trait(op, COMMUTES) || (is_core(op) && index >= named_operand_count(op))) {
        first = is_core(op) ? named_operand_count(op) : 0;
        end = op->operands.count < 64 ? op->operands.count : 64;
    }
    for (int i = first; i < end && may_go_on(m); i++) {
        uint64_t bit = (uint64_t)1 << i % 64;
        m->progress = 2 * place + 1;
        m->tries += i > first;
        if (!(taken & bit && end > first + 1) &&
            bind_value(m, s->operands.items[index], operand(op, i), REPEATED_OPS) &&
            match_operands(m, place, index + 1, taken | bit))
            return true;
    }
    return false;
}

static bool match_op(Match *m, int place, Op *op) {
    const Statement *s = m->rule->search.items[place].statement;
    m->progress = 2 * place + 1;
    if (op->block != m->root->block && !is_literal(op))
        return MISMATCH(s->op.location, "%s is in another block", op->name);
    if (is_core(op) ? op->operands.count < s->operands.count : op->operands.count != s->operands.count)
        return MISMATCH(s->op.location, "%s has %d operands", op->name, op->operands.count);
    for (int i = 0; i < place; i++)
        if (m->ops[i] == op && !is_literal(op))
            return MISMATCH(s->op.location, "one %s would stand for two", op->name);
    m->ops[place] = op;
    for (int i = 0; i < s->results.count; i++) {
        const Phrase *value = s->results.items[i];
        if (value->name && !bind_value(m, value, result(op, i), 0))
            return false;
        if (value->name)
            m->bound[value->slot].is_left_out = !result(op, i);
    }
    return match_operands(m, place, 0, 0);
}

static bool search_from(Match *m, int place) {
    m->progress = 2 * place;
    if (place == m->rule->search.count)
        return match_details(m);
    Link link = m->rule->search.items[place];
    const Statement *s = link.statement;
    const Value *from = m->bound[link.from->slot].value;
    if (!link.is_user && from && defined_by(from, s->kind))
        return match_op(m, place, from->op);
    if (!link.is_user || !from)
        return MISMATCH(s->op.location, "%s comes from %s, not from %s", shown(m, from),
                        !from      ? "nothing"
                        : from->op ? from->op->name
                                   : "a loop",
                        s->kind->name);
    for (int i = 0; i < from->users.count && may_go_on(m); i++, m->tries++)
        if (from->users.items[i]->kind == s->kind && match_op(m, place, from->users.items[i]))
            return true;
    m->progress = 2 * place;
    return MISMATCH(s->op.location, "no further %s uses %s", s->kind->name, shown(m, from));
}

bool match_pattern(Match *m) {
    if (match_op(m, 0, m->root))
        return true;
    m->progress = INT32_MAX;
    return m->tries >= MOST_TRIES && MISMATCH(m->rule->text.name.location, "there are too many ways to try");
}
