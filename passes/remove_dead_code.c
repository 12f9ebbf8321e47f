#include "ir/rewriter.h"
#include "passes/passes.h"

static bool is_no_assertion(Op *op, void *context) {
    (void)context;
    return op->kind != OP_ASSERT;
}

static bool is_dead(const Op *op) {
    if (is_input(op) || is_output(op) || is_store(op) || op->kind == OP_YIELD || op->kind == OP_CORE_CHECK ||
        op->kind == OP_CORE_READ || op->kind == OP_CORE_DRAW || op->kind == OP_ASSERT)
        return false;
    // Once shape arithmetic is lowered, control flow can be needed for the symbols that it binds and nothing else.
    if (op->blocks.count && op->module->is_lowered)
        return false;
    FOR_EACH (value, op->results)
        if ((*value)->users.count)
            return false;
    FOR_EACH (block, op->blocks)
        if (!walk_ops(*block, is_no_assertion, NULL))
            return false;
    return true;
}

static void drop_dead_results(Op *op) {
    for (int i = op->results.count - 1; i >= 0 && op->blocks.count && !op->module->is_lowered; i--)
        if (!result(op, i)->users.count && (op->kind == OP_IF || !op->blocks.items[0]->args.items[i]->users.count))
            op_drop_result(op, i);
}

static void sweep(Block *block) {
    FOR_OPS_BACKWARDS (op, block) {
        if (is_dead(op)) {
            op_erase(op);
            continue;
        }
        drop_dead_results(op);
        FOR_EACH (inner, op->blocks)
            sweep(*inner);
    }
}

bool remove_dead_code(Module *module, const Options *options) {
    (void)options;
    sweep(module->body);
    module_release_unused_data(module);
    return true;
}
