// The part of irc_pass.h that reads and builds branches and loops.
#include "ir/infer.h"
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/api/api.h"

int irc_block_count(const irc_op *op) { return op ? op->blocks.count : 0; }

static const Block *block_of(const Op *op, int index) {
    if (op && (index < 0 || index >= op->blocks.count))
        REFUSE(op, "%s has no block %d", op->name, index);
    return index >= 0 && index < irc_block_count(op) ? op->blocks.items[index] : NULL;
}

irc_op *irc_next_in_block(const irc_op *op, int block, const irc_op *after) {
    const Block *held = block_of(op, block);
    if (!held || (after && after->block != held && !REFUSE(op, "the op to go on from is not in block %d", block)))
        return NULL;
    Op *next = after ? after->next : held->first;
    return is_yield(next) ? NULL : next;
}

irc_op *irc_yield_of(const irc_op *op, int block) { return block_of(op, block) ? block_of(op, block)->last : NULL; }

irc_value *irc_loop_argument(const irc_op *loop, int index) {
    const Block *body = block_of(loop, 0);
    return body && index >= 0 && index < body->args.count ? body->args.items[index] : NULL;
}

irc_op *irc_parent_op(const irc_op *op) { return op && op->block ? op->block->owner : NULL; }

static bool add_operands(const Builder *b, Op *op, int count, Value *const *values) {
    for (int i = 0; i < count; i++) {
        if (!may_use(b, values[i], "a value that is handed on"))
            return false;
        op_add_operand(op, values[i]);
    }
    return reaches_operands(op) && op_check_operand_kinds(op);
}

bool irc_yield(irc_rewriter *inside, int count, irc_value *const *values) {
    if (!may_build(inside))
        return false;
    const Op *owner = inside->block->owner;
    if (!owner || owner != inside->module->focus)
        return REFUSE(inside, "only the function that fills a new block yields");
    if (is_loop(owner) && count != owner->operands.count)
        return REFUSE(inside, "the loop must yield its condition and %d values, not %d in all", owner->results.count,
                      count);
    op_truncate_operands(inside->block->last, 0);
    return add_operands(inside, inside->block->last, count, values);
}

// A block has a yield from the start, so the program is whole whatever the function does with it.
static Op *add_block(Op *op) {
    Builder end = {op->module, op_add_block(op), NULL, op->location};
    return build_op(&end, op->module->is_lowered ? OP_CORE_YIELD : OP_YIELD);
}

static bool fill_block(Op *op, int index, irc_body *body, void *context) {
    Module *module = op->module;
    const Op *outer = module->focus;
    module->focus = op;
    bool ok = body && body(irc_rewriter_at(module, IRC_BEFORE, op->blocks.items[index]->last), op, context);
    module->focus = outer;
    return (ok && op->block && !module->errors) ||
           REFUSE(op, "the function that fills block %d of %s fails, or erases it", index, op->name);
}

// A core.if carries its types. An extent on which the blocks differ is a new symbol.
static Type joined_type(Value *joined, const Value *then, const Value *otherwise) {
    Type type = then->type;
    for (int i = 0; i < rank(then) && rank(then) == rank(otherwise); i++)
        if (extent(then, i) != extent(otherwise, i))
            type.shape.dims[i] = late_extent(joined, i);
    return type;
}

irc_op *irc_build_if(irc_rewriter *rewriter, irc_value *condition, irc_body *then, irc_body *otherwise, void *context) {
    if (!may_build(rewriter))
        return NULL;
    Op *op = build_op(rewriter, rewriter->module->is_lowered ? OP_CORE_IF : OP_IF);
    const Op *first = add_block(op), *second = add_block(op);
    if (!add_operands(rewriter, op, 1, &condition) || !fill_block(op, 0, then, context) ||
        !fill_block(op, 1, otherwise, context))
        return NULL;
    if (first->operands.count != second->operands.count &&
        !REFUSE(op, "the blocks of an if yield %d and %d values", first->operands.count, second->operands.count))
        return NULL;
    for (int i = 0; i < first->operands.count; i++) {
        Value *joined = op_add_result(op, (Type){0});
        joined->type = joined_type(joined, operand(first, i), operand(second, i));
    }
    return infer_op(op) ? op : NULL;
}

// The core ops in its body have been built for the first turn's extents.
static bool keeps_types(const Op *loop) {
    for (int i = 1; i < loop->operands.count; i++) {
        const Value *first = operand(loop, i), *next = operand(loop->blocks.items[0]->last, i);
        if (!type_equal(&first->type, &next->type))
            return REFUSE(loop,
                          "value %d of a loop starts as %s, and must stay so from the lowering on, but becomes %s",
                          i - 1, type_of(first), type_of(next));
    }
    return true;
}

irc_op *irc_build_while(irc_rewriter *rewriter, irc_value *condition, int count, irc_value *const *initial,
                        irc_body *body, void *context) {
    if (!may_build(rewriter))
        return NULL;
    Op *op = build_op(rewriter, rewriter->module->is_lowered ? OP_CORE_WHILE : OP_WHILE), *yield = add_block(op);
    if (!add_operands(rewriter, op, 1, &condition) || !add_operands(rewriter, op, count, initial))
        return NULL;
    op_add_operand(yield, condition);
    for (int i = 0; i < count; i++) {
        Value *arg = block_add_arg(yield->block);
        arg->type = op_add_result(op, initial[i]->type)->type;
        op_add_operand(yield, arg);
    }
    bool ok =
        fill_block(op, 0, body, context) &&
        (operand(yield, 0) != condition || REFUSE(op, "the loop yields no new condition, so it would never end")) &&
        (!has_fixed_types(op->module) || keeps_types(op));
    return ok && infer_op(op) ? op : NULL;
}
