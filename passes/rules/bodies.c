// An op that is defined by other ops. Its inference builds them on trial, and its lowering builds them for good.
#include "ir/infer.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

bool instantiate(Op *op, Value **results) {
    const Rule *rule = rule_of(op->kind);
    const Definition *text = &rule->text;
    Arena slots = {0};
    Match m = {rule, op, op->module, .bound = NEW(&slots, Bound, rule->slot_count)};
    for (int i = 0; i < text->operands.count; i++)
        m.bound[i].value = operand(op, i);
    for (int i = 0; i < text->attributes.count; i++)
        m.bound[text->operands.count + i].attr = *attr_find(op, text->attributes.items[i].key.name);
    bool is_taken = conditions_hold(&m), ok = is_taken && build_body(&m);
    for (int i = 0; ok && i < text->results.count; i++) {
        const Phrase *name = text->results.items[i];
        results[i] = m.bound[name->slot].value;
        if (!results[i] || results[i]->type.kind == TYPE_LIST)
            ok = rule_error(&m, name->location, "%%%s is %s, but the result of an op must be a tensor", name->name,
                            results[i] ? type_of(results[i]) : "absent");
    }
    arena_free(&slots);
    if (!ok && rule->path && (is_taken || m.has_failed))
        note_at(op->module, op->location, "its %s here", is_taken ? "body fails" : "condition fails");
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
        for (int axis = 0; has_read && value->type.kind == TYPE_TENSOR && axis < rank(value); axis++)
            if (extent(value, axis)->facts.late)
                value->type.shape.dims[axis] = late_extent(value, axis);
        if (!has_read && !value->is_read)
            value->contents = results[i]->is_read ? NULL : results[i]->contents;
        value->reals = results[i]->reals;
    }
    abandon_trial(trial);
    return ok;
}

bool expand_body(Builder *b, Op *op, void *context) {
    Value *results[signature_count(op->kind->results)];
    if (!instantiate(op, results))
        return false;
    for (int i = 0; i < op->results.count; i++)
        replace_value(result(op, i), results[i]);
    op_erase(op);
    return true;
}
