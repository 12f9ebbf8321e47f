// Branches, loops and assertions.
#include "ir/paddle/array.h"
#include "ir/paddle/carried.h"
#include "ir/paddle/indexing.h"
#include "ir/print.h"

// A type that has not settled after so many turns is taken never to, as a rank that grows on each does not.
enum { MOST_TURNS_PEELED = 3 };

static bool require_condition(Op *op, const Value *condition) {
    if (condition->type.kind != TYPE_TENSOR || dtype(condition) != DT_BOOL)
        return op_error(op, "the condition is %s, but must be boolean", type_of(condition));
    return require_equal(op, element_count(condition), constant(op, 1), "the condition must have one element, not {0}");
}

static bool infer_assert(Op *op) { return require_condition(op, operand(op, 0)); }

static Value *lower_assert(Builder *b, Op *op) {
    const Dim *holds = dim_late_symbol(&b->module->dims, 0);
    build_binding(b, holds, load_scalar(operand(op, 0)));
    const char *message = *attr_text(op, "message") ? attr_text(op, "message") : "the assertion does not hold";
    build_check(b,
                (Check){CHECK_EQUAL, holds, constant(op, 1), .message = message_literal(&b->module->arena, message)});
    return operand(op, 0);
}

static bool refuse_join(Op *yield, int index, const Value *first, const Value *second) {
    return op_error(yield, "value %d is %s here, but %s on the other way in; only extents may differ", index,
                    type_of(second), type_of(first));
}

// Gives `joined` a type that covers `first` and `second`: an extent on which they differ becomes a symbol.
static bool join(Op *yield, int index, const Value *first, const Value *second, Value *joined) {
    if (!are_joinable(first, second))
        return refuse_join(yield, index, first, second);
    if (is_array(first))
        return join_arrays(yield, first->type, second->type, &joined->type);
    joined->type = first->type;
    for (int i = 0; i < rank(first); i++)
        if (bound_symbol(joined, i) || extent(first, i) != extent(second, i))
            joined->type.shape.dims[i] = late_extent(joined, i);
    return true;
}

static bool join_branches(Op *op) {
    Op *then = op->blocks.items[0]->last, *otherwise = op->blocks.items[1]->last;
    for (int i = 0; i < op->results.count; i++)
        if (!reconcile_branches(op, i) || !join(otherwise, i, operand(then, i), operand(otherwise, i), result(op, i)))
            return false;
    return true;
}

static bool infer_if(Op *op) {
    return require_condition(op, operand(op, 0)) && infer_block(op->blocks.items[0]) &&
           infer_block(op->blocks.items[1]) && join_branches(op);
}

static bool infer_first_turn(Op *op) {
    Block *body = op->blocks.items[0];
    for (int i = 0; i < body->args.count; i++) {
        Value *first = operand(op, i + 1), *arg = body->args.items[i];
        if (!join(op, i, first, first, arg) || !check_declared_type(op, arg, doubt_of(first)))
            return false;
    }
    return infer_block(body);
}

// The first carried value whose dtype or rank a turn changes, or -1.
static int first_retyped(const Op *op) {
    const Block *body = op->blocks.items[0];
    for (int i = 0; i < body->args.count; i++)
        if (!are_joinable(body->args.items[i], operand(body->last, i + 1)))
            return i;
    return -1;
}

// Starts from the hope that no carried extent changes, and tries again after each that does.
static bool settle_extents(Op *op) {
    Block *body = op->blocks.items[0];
    for (;;) {
        bool changed = false;
        for (int i = 0; i < body->args.count; i++) {
            Value *arg = body->args.items[i], before = *arg;
            if (!join(body->last, i, &before, operand(body->last, i + 1), arg))
                return false;
            bool grows = !type_equal(&before.type, &arg->type);
            changed |=
                add_doubt(arg, doubt_of(operand(body->last, i + 1)) | (grows && !is_array(arg) ? DOUBT_STALE : 0)) ||
                grows;
            add_doubt(result(op, i), doubt_of(arg));
            result(op, i)->type = arg->type;
        }
        if (!changed)
            return require_condition(body->last, operand(body->last, 0));
        if (!infer_block(body))
            return false;
    }
}

static bool infer_loop(Op *op, int turns_peeled);

static bool infer_peeled(Op *op, int turns_peeled) {
    Op *rest = peel_first_turn(op);
    for (Op *inner = rest->block->first; inner != rest; inner = inner->next)
        if (!infer_op(inner))
            return false;
    if (!infer_loop(rest, turns_peeled + 1))
        return false;
    for (int i = 0; i < op->results.count; i++)
        if (!reconcile_no_turn(op, i, result(rest, i)))
            return false;
    return join_branches(op);
}

static bool infer_loop(Op *op, int turns_peeled) {
    if (!require_condition(op, operand(op, 0)) || !infer_first_turn(op))
        return false;
    const Block *body = op->blocks.items[0];
    for (int index, tries = 0; (index = first_retyped(op)) >= 0; tries++) {
        Value *arg = body->args.items[index], *next = operand(body->last, index + 1);
        if (tries > op->results.count * op->results.count)
            return refuse_join(body->last, index, arg, next);
        if (is_ever_read(arg))
            return turns_peeled < MOST_TURNS_PEELED && can_peel(op) ? infer_peeled(op, turns_peeled)
                                                                    : refuse_join(body->last, index, arg, next);
        if (!reconcile_no_turn(op, index, next) || !infer_first_turn(op))
            return false;
    }
    return settle_extents(op);
}

static bool infer_while(Op *op) { return infer_loop(op, 0); }

OP(IF, "pd_op.if", "cond", "", "...", infer_if, NULL, IS_BRANCH)
OP(WHILE, "pd_op.while", "cond ...", "", "...", infer_while, NULL, IS_LOOP)
OP(YIELD, "cf.yield", "...", "", "", NULL, NULL, IS_YIELD)
OP(ASSERT, "pd_op.assert", "cond data[]?", "summarize:int=-1 message:string=", "", infer_assert, lower_assert, HAS_EFFECT)
