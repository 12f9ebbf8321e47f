// Inputs, branches, and what a loop gathers.
#include "ir/limits.h"
#include "ir/onnx/onnx.h"
#include "ir/onnx/reader.h"
#include "ir/paddle/array.h"
#include "ir/paddle/carried.h"

#include <ctype.h>

static const char *listed_name(const Op *input, int axis) {
    const char *names =
        input->kind == OP_ONNX_INPUT && attr_find(input, "extent_names") ? attr_text(input, "extent_names") : "";
    for (; axis && *names; names++)
        axis -= *names == ',';
    return arena_copy_text(&input->module->scratch, names, strcspn(names, ","));
}

// Exporters also write such things as "?", or "dynamic" for every axis, which say nothing of equal extents.
static bool has_extent_named(const Op *input, int axis, const char *name) {
    bool has = text_equal(listed_name(input, axis), name) && (isalpha((unsigned char)*name) || *name == '_') &&
               !text_is_one_of(name, "None none unk unknown dynamic");
    for (int other = 0; has && other < MAX_FILE_RANK; other++)
        has = other == axis || !text_equal(listed_name(input, other), name);
    return has;
}

// Extents of one name are one extent: that which --shape has given any of them, or else the symbol of the first.
static const Dim *extent_named(Module *module, const char *name) {
    const Dim *first = NULL;
    FOR_OPS (op, module->body) {
        const Type *type =
            op->kind == OP_ONNX_INPUT && strstr(attr_text(op, "extent_names"), name) ? result(op, 0)->declared : NULL;
        for (int axis = 0; type && axis < type->shape.rank; axis++) {
            if (!has_extent_named(op, axis, name))
                continue;
            if (!dim_is(type->shape.dims[axis], -1))
                return type->shape.dims[axis];
            first = first ? first : bound_symbol(result(op, 0), axis);
        }
    }
    return first;
}

static bool infer_onnx_input(Op *op) {
    Value *value = result(op, 0);
    if (attr_bool(op, "lacks_rank"))
        return op_error(op, "the file gives input '%s' no rank; give it with --shape, where -1 is an open extent",
                        attr_text(op, "name"));
    if (!infer_input(op))
        return false;
    for (int axis = 0; axis < rank(value) && !MODULE_TABLE(op->module, Declarations)->retype; axis++)
        if (!dim_is_constant(extent(value, axis)) && has_extent_named(op, axis, listed_name(op, axis)))
            value->type.shape.dims[axis] = extent_named(op->module, listed_name(op, axis));
    return true;
}

static void declare_extents(Value *input, Shape extents) {
    Type *type = NEW(&input->op->module->arena, Type, 1);
    *type = tensor_type(input->declared->dtype, extents);
    input->declared = type;
}

bool pin_onnx_extents(Module *module, const char *name, int rank, const int64_t *extents) {
    bool is_input_name = false, is_extent_name = false;
    FOR_OPS (op, module->body) {
        if (!is_input(op) || !attr_is(op, "name", name))
            continue;
        is_input_name = true;
        if (!has_flag(op, "lacks_rank") || !result(op, 0)->declared)
            continue;
        Shape open = {0};
        while (open.rank < rank)
            shape_append(&open, constant(op, -1));
        declare_extents(result(op, 0), open);
        set_bool(op, "lacks_rank", false);
    }
    FOR_OPS (op, module->body) {
        Value *input = op->kind == OP_ONNX_INPUT && rank == 1 && !is_input_name && *name ? result(op, 0) : NULL;
        for (int axis = 0; input && input->declared && axis < input->declared->shape.rank; axis++) {
            if (!text_equal(listed_name(op, axis), name))
                continue;
            declare_extents(input, shape_with(input->declared->shape, axis, constant(op, extents[0])));
            is_extent_name = true;
        }
    }
    return is_extent_name;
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
    set_string(assertion, "message",
               module_text(op->module, "only its %s branch was compiled, since %s, but this run takes the other",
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

// Exporters write an If where the rank of a result depends on an extent, as that of a squeeze does. Only the branch
// that is taken need make sense, so one whose condition is known is replaced by that branch. Within a loop the
// condition is known only of the first turn.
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
