// Lowers every pd_op. It goes from last op to first, so that a lowering still sees its operands as they were inferred.
#include "ir/paddle/array.h"
#include "ir/paddle/family.h"
#include "passes/needs.h"
#include "passes/pass.h"

static void add_reads(Builder *b, const Values *values) {
    FOR_EACH (value, *values)
        if ((*value)->is_read && content_count(*value))
            build_read(b, *value, content_count(*value), (*value)->contents);
}

static bool lower_block(Block *block);

static bool lower_op(Op *op) {
    Builder before = builder_before(op), after = builder_after(op);
    FOR_EACH (check, op->checks)
        build_check(check->after ? &after : &before, *check);
    add_reads(&after, &op->results);
    FOR_EACH (value, op->results)
        add_reads(&after, &(*value)->items);
    FOR_EACH (block, op->blocks)
        if (!lower_block(*block))
            return false;
    if (has_trait(op, IS_CONTROL_FLOW))
        lower_control_flow(op);
    // A list that stayed would be searched once for each of its items, as they are replaced.
    if (has_trait(op, IS_LIST) && !used_result(op))
        op_erase(op);
    if (!op->kind->lower)
        return has_trait(op, IS_CORE | IS_LIST) || op_error(op, "it has no lowering");
    bool is_known = result(op, 0) && result(op, 0)->contents && !result(op, 0)->is_read && !op->weights;
    for (int i = 1; i < op->results.count; i++)
        is_known &= !result(op, i)->users.count;
    op->module->focus = op;
    Value *lowered = (is_known ? lower_contents : op->kind->lower)(&before, op);
    op->module->focus = NULL;
    if (!lowered)
        return false;
    set_lowered(&before, op, 0, lowered);
    op_erase(op);
    return true;
}

// Lowers an op of the outermost block, and marks the checks that it leaves with the outputs that need it.
static bool lower_outermost(Op *op, uint64_t outputs) {
    Block *block = op->block;
    Op *before = op->previous, *after = op->next;
    if (op->kind == OP_CORE_CHECK)
        return true;
    if (!lower_op(op))
        return false;
    for (Op *made = before ? before->next : block->first; made != after; made = made->next) {
        if (made->kind == OP_CORE_CHECK)
            set_outputs_of_check(made, outputs);
        FOR_EACH (inner, made->blocks)
            FOR_ALL (check, list_ops(&made->module->scratch, *inner, HAS_EFFECT))
                if ((*check)->kind == OP_CORE_CHECK)
                    set_outputs_of_check(*check, outputs);
    }
    return true;
}

static bool lower_block(Block *block) {
    add_reads(&(Builder){block->owner->module, block, block->first, block->owner->location}, &block->args);
    FOR_OPS_BACKWARDS (op, block)
        if (!lower_op(op))
            return false;
    return true;
}

bool lower_to_core(Module *module) {
    if (!expand_ops(module))
        return false;
    Map needs = find_needs(&module->scratch, module);
    module->is_lowered = true;
    expand_arrays(module->body);
    FOR_OPS_BACKWARDS (op, module->body)
        if (!lower_outermost(op, outputs_needing(&needs, op)))
            return false;
    return true;
}
