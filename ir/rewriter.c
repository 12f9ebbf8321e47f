#include "ir/rewriter.h"

#include "ir/expr.h"
#include "ir/signature.h"

#include <assert.h>

static void link_op(Op *op, Block *block, Op *before) {
    op->module->edits++;
    op->block = block;
    op->next = before;
    op->previous = before ? before->previous : block->last;
    *(op->previous ? &op->previous->next : &block->first) = op;
    *(before ? &before->previous : &block->last) = op;
    FOR_EACH (value, op->results)
        (*value)->block = block;
}

static void unlink_op(Op *op) {
    *(op->previous ? &op->previous->next : &op->block->first) = op->next;
    *(op->next ? &op->next->previous : &op->block->last) = op->previous;
    op->block = NULL;
    op->module->edits++;
}

Op *build_op(Builder *builder, const OpKind *kind) {
    Op *op = NEW(&builder->module->arena, Op, 1);
    *op = (Op){kind, kind->name, .location = builder->location, .module = builder->module};
    link_op(op, builder->block, builder->before);
    return op;
}

Op *build_op_on(Builder *builder, const OpKind *kind, Value *x) {
    Op *op = build_op(builder, kind);
    op_add_operand(op, x);
    return op;
}

void op_set_kind(Op *op, const OpKind *kind) {
    op->kind = kind;
    op->name = kind->name;
}

Value *op_add_result(Op *op, Type type) {
    Value *value = NEW(&op->module->arena, Value, 1);
    *value = (Value){.op = op, .block = op->block, .type = type};
    PUSH(&op->module->arena, op->results, value);
    return value;
}

// A value may have very many users, and passes go through them in order, so the search starts where the last ended.
static void drop_user(Value *value, const Op *user) {
    int at = value->users.count - 1;
    for (int step = 0; value->users.items[at] != user; step = (step <= 0) - step) // 0, 1, -1, 2, -2 ...
        if (value->latest_dropped + step >= 0 && value->latest_dropped + step < value->users.count)
            at = value->latest_dropped + step;
    if (at < --value->users.count)
        value->latest_dropped = at;
    value->users.items[at] = value->users.items[value->users.count];
}

void op_set_operand(Op *op, int index, Value *value) {
    if (op->operands.items[index])
        drop_user(op->operands.items[index], op);
    op->module->edits++;
    op->operands.items[index] = value;
    if (value)
        PUSH(&op->module->arena, value->users, op);
}

void op_add_operand(Op *op, Value *value) {
    PUSH(&op->module->arena, op->operands, NULL);
    op_set_operand(op, op->operands.count - 1, value);
}

void op_truncate_operands(Op *op, int count) {
    while (op->operands.count > count) {
        op_set_operand(op, op->operands.count - 1, NULL);
        op->operands.count--;
    }
}

static void drop_value(Values *values, int index) {
    for (values->count--; index < values->count; index++)
        values->items[index] = values->items[index + 1];
}

static void drop_operand(Op *op, int index) {
    op_set_operand(op, index, NULL);
    drop_value(&op->operands, index);
}

void op_drop_result(Op *op, int index) {
    FOR_EACH (block, op->blocks)
        drop_operand((*block)->last, index + is_loop(op));
    if (is_loop(op)) {
        drop_operand(op, index + 1);
        drop_value(&op->blocks.items[0]->args, index);
    }
    drop_value(&op->results, index);
}

Block *op_add_block(Op *op) {
    Block *block = NEW(&op->module->arena, Block, 1);
    block->owner = op;
    PUSH(&op->module->arena, op->blocks, block);
    return block;
}

Value *block_add_arg(Block *block) {
    Arena *arena = &block->owner->module->arena;
    Value *value = NEW(arena, Value, 1);
    value->block = block;
    PUSH(arena, block->args, value);
    return value;
}

static void add_loaded_operands(Op *op, int named, const Expr *expr) {
    Arena scratch = {0};
    FOR_ALL (node, expr_nodes_in(&scratch, expr)) {
        bool wanted = (*node)->kind == EXPR_LOAD;
        for (int i = named; wanted && i < op->operands.count; i++)
            wanted = operand(op, i) != (*node)->tensor;
        if (wanted)
            op_add_operand(op, (*node)->tensor);
    }
    arena_free(&scratch);
}

void op_set_expr(Op *op, const char *name, const Expr *expr) {
    attr_set(op, (Attr){name, ATTR_EXPR, .expr = expr});
    int named = named_operand_count(op);
    op_truncate_operands(op, named);
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR && attr->expr->loads)
            add_loaded_operands(op, named, attr->expr);
}

static Op *last_built(const Builder *builder) {
    return builder->before ? builder->before->previous : builder->block->last;
}

Trial begin_trial(const Builder *builder) { return (Trial){*builder, last_built(builder), builder->module->edits}; }

void abandon_trial(Trial trial) {
    while (last_built(&trial.builder) != trial.previous)
        op_erase(last_built(&trial.builder));
    trial.builder.module->edits = trial.edits;
}

void op_move_before(Op *op, Op *place) {
    unlink_op(op);
    link_op(op, place->block, place);
}

void op_erase(Op *op) {
    FOR_EACH (block, op->blocks)
        FOR_OPS_BACKWARDS (inner, *block)
            op_erase(inner);
    FOR_EACH (value, op->results)
        assert(!(*value)->users.count);
    op_truncate_operands(op, 0);
    unlink_op(op);
}

typedef struct {
    OperandChoice *choose;
    void *context;
} Redirection;

static const Expr *redirect_load(const Expr *expr, void *context) {
    const Redirection *r = context;
    Value *chosen = expr->kind == EXPR_LOAD ? r->choose(expr->tensor, r->context) : NULL;
    return chosen && chosen != expr->tensor ? expr_gather(chosen, expr->args) : expr;
}

void replace_operands(Op *user, OperandChoice *choose, void *context) {
    for (int i = 0; i < user->operands.count; i++) {
        Value *chosen = operand(user, i) ? choose(operand(user, i), context) : NULL;
        if (chosen != operand(user, i))
            op_set_operand(user, i, chosen);
    }
    FOR_EACH (attr, user->attrs)
        if (attr->kind == ATTR_EXPR)
            attr->expr = expr_rewrite(attr->expr, redirect_load, &(Redirection){choose, context});
    FOR_EACH (attr, user->attrs)
        if (attr->kind == ATTR_EXPR)
            op_set_expr(user, attr->name, attr->expr);
}

static Value *second_for_first(Value *value, void *context) {
    Value **pair = context;
    return value == pair[0] ? pair[1] : value;
}

void replace_uses(Value *value, Value *replacement) {
    if (!replacement->name)
        replacement->name = value->name;
    while (value != replacement && value->users.count)
        replace_operands(value->users.items[value->users.count - 1], second_for_first, (Value *[]){value, replacement});
}
