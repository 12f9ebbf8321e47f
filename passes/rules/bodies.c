// An op that is defined by other ops. Its inference builds them on trial, and its lowering builds them for good.
#include "ir/infer.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

// `results` gets one for each that the kind has.
static bool instantiate(Op *op, Value **results) {
    const Rule *rule = rule_of(op->kind);
    const Definition *text = &rule->text;
    Arena slots = {0};
    Match m = {rule, op, op->module, .bound = NEW(&slots, Bound, rule->slot_count)};
    for (int i = 0; i < text->operands.count; i++)
        m.bound[i].value = operand(op, i);
    for (int i = 0; i < text->attributes.count; i++)
        m.bound[text->operands.count + i].attr = *attr_find(op, text->attributes.items[i].key.name);
    bool ok = conditions_hold(&m) && build_body(&m);
    for (int i = 0; ok && i < text->results.count; i++) {
        const Phrase *name = text->results.items[i];
        results[i] = m.bound[name->slot].value;
        if (!results[i] || results[i]->type.kind != TYPE_TENSOR)
            ok = rule_error(&m, name->location, "%%%s is %s, but the result of an op must be a tensor", name->name,
                            results[i] ? type_of(results[i]) : "absent");
    }
    arena_free(&slots);
    if (!ok && rule->path)
        note_at(op->module, op->location, "its body fails here");
    return ok;
}

// What the body reads from data gets new symbols in each trial, so the op has its own for those.
bool infer_by_body(Op *op) {
    Value *results[signature_count(op->kind->results)];
    int symbols = op->module->dims.late_symbol_count;
    Builder b = builder_before(op);
    Trial trial = begin_trial(&b);
    bool ok = instantiate(op, results), has_read = op->module->dims.late_symbol_count > symbols;
    for (int i = 0; ok && i < op->results.count; i++) {
        Value *value = result(op, i);
        value->type = results[i]->type;
        for (int axis = 0; has_read && axis < rank(value); axis++)
            if (extent(value, axis)->facts.late)
                value->type.shape.dims[axis] = late_extent(value, axis);
        if (!has_read && !value->is_read)
            value->contents = results[i]->contents;
    }
    abandon_trial(trial);
    return ok;
}

// Bodies within the body go at once, since the core ops of later ones take the extents that these end up with.
bool expand_body(Builder *b, Op *op, void *context) {
    Value *results[signature_count(op->kind->results)];
    Op *previous = op->previous;
    if (!instantiate(op, results))
        return false;
    for (int i = 0; i < op->results.count; i++)
        if (!replace_value(result(op, i), results[i]))
            return false;
    for (Op *made = previous ? previous->next : op->block->first, *next; made != op; made = next) {
        next = made->next;
        if (!rule_of(made->kind))
            continue;
        FOR_EACH (check, made->checks)
            build_check(&(Builder){b->module, made->block, made, made->location}, *check);
        if (!expand_body(b, made, context))
            return false;
    }
    op_erase(op);
    return true;
}
