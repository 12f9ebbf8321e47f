// Turns in-place ops into plain SSA. A value that is written is treated as a variable: later uses see the latest write,
// and an `if` or a `while` that writes a variable of an outer block gains a result for it. A parameter that is written
// is state: the program ends by storing its last value, for the next run.
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"

// The variable that the op writes this result to, or null.
static Value *variable_of(const Op *op, int result_index) {
    return writes_operand(op) ? written_operand(op, result_index) : NULL;
}

static Op *parameter_named(const Map *parameters, const Op *mention) {
    return map_find_text(parameters, parameter_name(mention));
}

// The result of an in-place op is the variable itself, so writing to it again writes the same variable.
static bool alias_results(Op *op, void *parameters) {
    if (op->kind == OP_SET_PARAMETER) {
        const Op *parameter = parameter_named(parameters, op);
        if (!parameter)
            return op_error(op, "the program has no parameter '%s'", attr_text(op, "parameter_name"));
        op->kind = OP_ASSIGN_OUT;
        set_writes_operand(op, true);
        op_set_operand(op, 1, result(parameter, 0));
        op_add_result(op, (Type){0});
    }
    for (int i = 0; i < op->results.count; i++)
        if (variable_of(op, i))
            replace_uses(result(op, i), variable_of(op, i));
    if (op->kind == OP_SHARE_DATA)
        set_writes_operand(op, false);
    return true;
}

// Leaves one mention of each written parameter, at the start of the program, and stores it at the end.
static void keep_state(Module *module, Ops mentions, const Map *parameters, Map *written) {
    FOR_EACH (mention, mentions)
        if (map_find_pointer(written, result(*mention, 0)))
            map_put_pointer(&module->scratch, written, result(parameter_named(parameters, *mention), 0), *mention);
    FOR_EACH (mention, mentions) {
        Op *kept = parameter_named(parameters, *mention);
        if (!map_find_pointer(written, result(kept, 0)))
            continue;
        if (*mention != kept) {
            replace_uses(result(*mention, 0), result(kept, 0));
            op_erase(*mention);
            continue;
        }
        if (kept != module->body->first)
            op_move_before(kept, module->body->first);
        Op *end = NULL; // text that was printed after choose_outputs ends with its outputs
        for (Op *op = module->body->last; op->kind == OP_CORE_OUTPUT; op = op->previous)
            end = op;
        Op *store = build_op(&(Builder){module, module->body, end, kept->location}, OP_SET_PARAMETER);
        attr_set(store, *attr_find(kept, "parameter_name"));
        op_add_operand(store, result(kept, 0));
        op_add_operand(store, result(kept, 0));
    }
}

// A list names variables rather than their values, so one that holds a written variable is made anew for each use.
static bool renew_lists(Op *op, void *written) {
    for (int i = 0; i < op->operands.count; i++) {
        const Value *list = operand(op, i);
        if (!list || !defined_by(list, OP_COMBINE) || list->op == op->previous)
            continue;
        bool may_be_stale = false;
        FOR_EACH (item, list->op->operands)
            may_be_stale |= map_find_pointer(written, *item) != NULL;
        if (!may_be_stale)
            continue;
        Builder b = builder_before(op);
        Op *renewed = build_op(&b, OP_COMBINE);
        FOR_EACH (item, list->op->operands)
            op_add_operand(renewed, *item);
        op_set_operand(op, i, op_add_result(renewed, (Type){0}));
    }
    return true;
}

typedef struct {
    const Op *outer;
    Values variables;
} Writes;

static bool note_outer_writes(Op *op, void *context) {
    Writes *writes = context;
    for (int i = 0; i < op->results.count; i++) {
        Value *variable = variable_of(op, i);
        bool wanted = variable && block_encloses(variable->block, writes->outer->block);
        FOR_EACH (known, writes->variables)
            wanted &= *known != variable;
        if (wanted)
            PUSH(&op->module->scratch, writes->variables, variable);
    }
    return true;
}

static Value *latest(const Map *versions, Value *variable) {
    Value *version = map_find_pointer(versions, variable);
    return version ? version : variable;
}

static void rename_in_block(Map *versions, Block *block);

static void rename_in_regions(Map *versions, Op *op) {
    Arena *arena = &op->module->scratch;
    Writes writes = {.outer = op};
    FOR_EACH (block, op->blocks)
        walk_ops(*block, note_outer_writes, &writes);
    Values on_entry = {0};
    FOR_EACH (variable, writes.variables)
        PUSH(arena, on_entry, latest(versions, *variable));
    FOR_EACH (block, op->blocks) {
        for (int i = 0; i < on_entry.count; i++) {
            if (is_loop(op))
                op_add_operand(op, on_entry.items[i]);
            map_put_pointer(arena, versions, writes.variables.items[i],
                            is_loop(op) ? block_add_arg(*block) : on_entry.items[i]);
        }
        rename_in_block(versions, *block);
        FOR_EACH (variable, writes.variables)
            op_add_operand((*block)->last, latest(versions, *variable));
    }
    FOR_EACH (variable, writes.variables)
        map_put_pointer(arena, versions, *variable, op_add_result(op, (Type){0}));
}

static void rename_in_block(Map *versions, Block *block) {
    FOR_OPS (op, block) {
        Arena *arena = &op->module->scratch;
        Value **variables = NEW(arena, Value *, writes_operand(op) ? op->results.count : 0);
        for (int i = 0; writes_operand(op) && i < op->results.count; i++)
            variables[i] = variable_of(op, i);
        // A store's second operand is the parameter as the run found it.
        for (int i = 0; i < (op->kind == OP_SET_PARAMETER ? 1 : op->operands.count); i++)
            op_set_operand(op, i, latest(versions, operand(op, i)));
        rename_in_regions(versions, op);
        if (op->kind == OP_ASSIGN_OUT && writes_operand(op)) {
            map_put_pointer(arena, versions, variables[0], operand(op, 0));
            op_erase(op);
            continue;
        }
        for (int i = 0; writes_operand(op) && i < op->results.count; i++)
            if (variables[i])
                map_put_pointer(arena, versions, variables[i], result(op, i));
        op->name = op->kind->name;
    }
}

bool remove_mutation(Module *module) {
    Map parameters = {0}, written = {0};
    Ops mentions = module_parameters(module);
    FOR_EACH (mention, mentions)
        if (!parameter_named(&parameters, *mention))
            map_put_text(&module->scratch, &parameters, parameter_name(*mention), *mention);
    if (!walk_ops(module->body, alias_results, &parameters))
        return false;
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0))
        for (int i = 0; i < (*op)->results.count; i++)
            if (variable_of(*op, i))
                map_put_pointer(&module->scratch, &written, variable_of(*op, i), *op);
    keep_state(module, mentions, &parameters, &written);
    walk_ops(module->body, renew_lists, &written);
    rename_in_block(&(Map){0}, module->body);
    *MODULE_TABLE(module, InPlace) = (InPlace){0};
    return true;
}
