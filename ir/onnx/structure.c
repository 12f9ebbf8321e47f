// Inputs, branches, and what a loop gathers.
#include "ir/paddle/array.h"
#include "ir/paddle/carried.h"
#include "ir/paddle/family.h"
#include "ir/print.h"

static bool infer_onnx_input(Op *op) {
    return attr_bool(op, "lacks_rank")
               ? op_error(op, "the file gives input '%s' no rank; give it with --shape, where -1 is an open extent", attr_text(op, "name"))
               : infer_input(op);
}

static bool infer_refused(Op *op) { return error_at(op->module, op->location, "%s", attr_text(op, "cause")); }

static bool is_in_loop(const Op *op) {
    while (op && !is_loop(op))
        op = op->block->owner;
    return op;
}

// Has the run fail where the other branch is due.
static bool assert_side(Op *op, int side, const char *reason) {
    Builder b = builder_before(op);
    Op *test = build_op_on(&b, side ? op_kind_named(op->module, "pd_op.logical_not") : OP_ASSIGN, operand(op, 0));
    if (!infer_new_op(test))
        return false;
    Op *assertion = build_op_on(&b, OP_ASSERT, result(test, 0));
    set_string(assertion, "message", module_text(op->module, "only its %s branch was compiled, since %s, but this run takes the other",
                           side ? "else" : "then", reason));
    return infer_new_op(assertion);
}

// Puts the ops of an inferred branch in the op's place.
static bool take_side(Op *op, int side) {
    Block *block = op->blocks.items[side];
    for (int i = 0; i < op->results.count; i++)
        replace_uses(result(op, i), operand(block->last, i));
    FOR_OPS (inner, block) {
        if (is_yield(inner))
            break;
        op_move_before(inner, op);
        FOR_EACH (value, inner->results)
            FOR_EACH (item, (*value)->items)
                (*item)->block = op->block;
    }
    op_erase(op);
    return true;
}

// Exporters write an If where the rank of a result depends on an extent, as that of a squeeze does. Only the branch that
// is taken need make sense, so one whose condition is known is replaced by that branch. Within a loop the condition
// is known only of the first turn.
static bool infer_onnx_if(Op *op) {
    const Value *condition = operand(op, 0);
    bool is_known = dtype(condition) == DT_BOOL && condition->contents && content_count(condition) == 1;
    int side = is_known && dim_is(condition->contents[0], 0);
    if (!infer_block(op->blocks.items[side]))
        return false;
    if (is_known && !is_in_loop(op))
        return take_side(op, side);
    Quiet quiet = begin_quiet(op->module);
    op->module->is_quiet = is_known || quiet.was_quiet;
    bool makes_sense = infer_block(op->blocks.items[!side]);
    if (!is_known)
        quiet.errors = op->module->errors;
    end_quiet(quiet);
    if (!makes_sense)
        return is_known && assert_side(op, side, "the other does not fit the first turn") && take_side(op, side);
    for (int i = 0; i < op->results.count; i++)
        if (!are_joinable(operand(op->blocks.items[0]->last, i), operand(op->blocks.items[1]->last, i)))
            return assert_side(op, side, "they give different ranks or dtypes") && take_side(op, side);
    op_set_kind(op, OP_IF);
    return OP_IF->infer(op);
}

OP(ONNX_INPUT, "onnx.input", "", "name:string extent_names:string= lacks_rank:bool=false", "out", infer_onnx_input, lower_input, IS_INPUT)
OP(ONNX_IF, "onnx.If", "cond", "", "...", infer_onnx_if, NULL, IS_BRANCH)
OP(ONNX_GATHERED, "onnx.gathered", "array@", "axis:int=0 use_stack:bool=true may_be_empty:bool=true", "out", infer_array_to_tensor, lower_array_to_tensor)
OP(ONNX_REFUSED, "onnx.refused", "", "cause:string", "out", infer_refused, NULL)
