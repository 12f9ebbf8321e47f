#include "passes/pass.h"

static bool has_no_effect(Op *op, void *context) { return !has_trait(op, HAS_EFFECT); }

// Once shape arithmetic is lowered, control flow can be needed for the symbols that it binds and nothing else.
static bool is_dead(const Op *op) {
    bool is = !has_trait(op, IS_BOUNDARY | IS_YIELD | HAS_EFFECT) && !used_result(op);
    FOR_EACH (block, op->blocks)
        is = is && !op->module->is_lowered && walk_ops(*block, has_no_effect, NULL);
    return is;
}

static void drop_dead_results(Op *op) {
    for (int i = op->results.count - 1; i >= 0 && op->blocks.count && !op->module->is_lowered; i--)
        if (!result(op, i)->users.count && (is_branch(op) || !op->blocks.items[0]->args.items[i]->users.count))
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

void remove_dead_code(Module *module) {
    sweep(module->body);
    module_release_unused_data(module);
}
