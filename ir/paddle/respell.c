// Control flow that other ops can express, and that nothing after the reader therefore has to know.
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"

static bool is_named(const Op *op, const char *name) { return text_equal(op->name, name); }

// What the block saves for its backward pass goes on a stack, which is left alone if anything pops it.
static void drop_saved_tensors(Block *forward) {
    FOR_OPS (op, forward) {
        Op *stack = is_named(op, "cf.tuple_push") && operand(op, 0) ? operand(op, 0)->op : NULL;
        if (!stack || op->results.count || op->blocks.count || !is_named(stack, "cf.stack_create"))
            continue;
        op_erase(op);
        if (!stack->blocks.count && !used_result(stack))
            op_erase(stack);
    }
}

static bool uses_only_what_it_sees(Op *op, void *context) {
    FOR_EACH (value, op->operands)
        if (*value && !block_encloses((*value)->block, op->block))
            return op_error(op, "%%%s is out of scope: it is defined inside another block", value_name(*value));
    FOR_EACH (block, op->blocks)
        FOR_EACH (value, op->results)
            FOR_EACH (user, (*value)->users)
                if (block_encloses(*block, (*user)->block))
                    return op_error(*user, "%%%s is out of scope: it is defined later", value_name(*value));
    return true;
}

// An `assign` takes over the declared type, so that it is checked. A value from outside stays the same variable.
static void forward_result(Op *pylayer, Value *old, Value *yielded) {
    if (yielded->block != pylayer->blocks.items[0] || !old->declared || old->declared->kind != TYPE_TENSOR) {
        replace_uses(old, yielded);
        return;
    }
    Builder b = builder_after(pylayer);
    Op *assign = build_op_on(&b, OP_ASSIGN, yielded);
    op_add_result(assign, (Type){0})->declared = old->declared;
    replace_uses(old, result(assign, 0));
}

// A pylayer gives a block a gradient of its author's. Without gradients it is just that block.
static bool inline_pylayer(Op *op) {
    Block *forward = op->blocks.count ? op->blocks.items[0] : NULL;
    Op *yield = forward && forward->last && forward->last->kind == OP_YIELD ? forward->last : NULL;
    if (!forward || (forward->args.count && forward->args.count != op->operands.count))
        return op_error(op, "it must have a block, with no arguments or one for each operand");
    if ((yield ? yield->operands.count : 0) != op->results.count)
        return op_error(op, "its block must end by yielding %d values", op->results.count);
    for (int i = 0; i < forward->args.count; i++)
        if (operand(op, i))
            replace_uses(forward->args.items[i], operand(op, i));
    for (int i = 0; i < op->results.count; i++) {
        if (operand(yield, i))
            forward_result(op, result(op, i), operand(yield, i));
        else if (result(op, i)->users.count)
            return op_error(yield, "operand %d is absent", i);
    }
    while (op->blocks.count > 1) { // the backward block
        FOR_OPS_BACKWARDS (inner, op->blocks.items[op->blocks.count - 1])
            op_erase(inner);
        op->blocks.count--;
    }
    drop_saved_tensors(forward);
    FOR_OPS (inner, forward)
        if (inner != yield)
            op_move_before(inner, op);
    op_erase(op);
    return true;
}

// Paddle 2 runs each side of a branch under its own condition, and then selects by a mask of 0 or 1.
static bool select_by_branch(Op *op) {
    if (op->operands.count != 3 || !operand(op, 0) || op->results.count != 1 || op->blocks.count)
        return op_error(op, "it takes a mask and two values, and has one result");
    Builder b = builder_before(op);
    Op *condition = build_op_on(&b, OP_CAST, operand(op, 0));
    set_word(condition, "dtype", "bool");
    for (int chosen = 2; chosen > 0; chosen--)
        build_op_on(&(Builder){b.module, op_add_block(op), NULL, b.location}, OP_YIELD, operand(op, chosen));
    op_truncate_operands(op, 0);
    op_add_operand(op, op_add_result(condition, (Type){0}));
    op_set_kind(op, OP_IF);
    return true;
}

bool respell_control_flow(Module *module) {
    Ops found = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0))
        if ((*op)->kind == OP_UNKNOWN && text_is_one_of((*op)->name, "pd_op.pylayer pd_op.select_input"))
            PUSH(&module->scratch, found, *op);
    // Inlining would hide these faults from the verifier.
    if (found.count && !walk_ops(module->body, uses_only_what_it_sees, NULL))
        return false;
    while (found.count) {
        Op *op = found.items[--found.count];
        if (!(is_named(op, "pd_op.pylayer") ? inline_pylayer : select_by_branch)(op))
            return false;
    }
    return true;
}
