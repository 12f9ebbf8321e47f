// The part of irc_pass.h that changes a model's inputs and outputs.
#include "ir/infer.h"
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "passes/api/api.h"
#include "passes/needs.h"

const char *irc_name_in_model(const irc_op *op) {
    if (!has_trait(op, IS_INPUT | IS_OUTPUT | IS_PARAMETER))
        return "";
    return has_trait(op, IS_PARAMETER) ? parameter_name(op)
                                       : attr_text(op, op->kind == OP_SHADOW_OUTPUT ? "output_name" : "name");
}

bool may_change_model(const Builder *b) {
    return (!b->module->errors && !current_pass(b->module)->is_expanding) ||
           REFUSE(b, "the lowering of an op cannot change inputs, outputs or weights");
}

bool is_new_name(const Builder *b, const char *name, unsigned traits) {
    if (!name || !*name)
        return REFUSE(b, "an input, an output or a parameter needs a name");
    FOR_ALL (op, list_ops(&b->module->scratch, b->module->body, traits))
        if (text_equal(irc_name_in_model(*op), name))
            return REFUSE(*op, "the name '%s' is taken", name);
    return true;
}

void note_new_outputs(Module *module) {
    FOR_ALL (op, list_ops(&module->scratch, module->body, HAS_EFFECT))
        if ((*op)->kind == OP_CORE_CHECK)
            set_outputs_of_check(*op, ALL_OUTPUTS);
}

// Moves the inputs to the start, in their order, and gives the first op after them.
static Op *gather_inputs(Module *module) {
    Op *rest = NULL;
    FOR_OPS (op, module->body)
        if (!is_input(op))
            rest = rest ? rest : op;
        else if (rest)
            op_move_before(op, rest);
    return rest;
}

irc_value *irc_add_input(irc_rewriter *rewriter, const char *name, irc_dtype dtype, int rank, const int64_t *extents) {
    Module *module = rewriter->module;
    Type *type = NEW(&module->arena, Type, 1);
    if (!may_change_model(rewriter) || !is_new_name(rewriter, name, IS_INPUT) ||
        !take_type(rewriter, dtype, rank, extents, true, type))
        return NULL;
    Builder b = {module, module->body, gather_inputs(module), rewriter->location};
    Op *op = build_op(&b, module->is_lowered ? OP_CORE_INPUT : OP_DATA);
    set_string(op, "name", name = module_text(module, "%s", name));
    Value *value = op_add_result(op, *type);
    if (module->is_lowered) {
        for (int i = 0; i < rank; i++)
            if (extents[i] < 0)
                value->type.shape.dims[i] = dim_input_symbol(&module->dims, name, i);
    } else {
        value->declared = type;
        set_ints(op, "shape", rank, extents);
        set_string(op, "dtype", dtype_name(type->dtype));
    }
    return infer_new_op(op) ? value : NULL;
}

irc_op *irc_add_output(irc_rewriter *rewriter, const char *name, irc_value *value) {
    Module *module = rewriter->module;
    if (!may_change_model(rewriter) || !is_new_name(rewriter, name, IS_OUTPUT) ||
        !may_use(rewriter, value, "the output"))
        return NULL;
    if ((!irc_dtype_of(value) || value->block != module->body) &&
        !REFUSE(rewriter, "%%%s cannot be an output: it is no tensor of the outermost block", value_name(value)))
        return NULL;
    Op *op = build_op_on(&(Builder){module, module->body, NULL, value->op->location}, OP_CORE_OUTPUT, value);
    set_string(op, "name", module_text(module, "%s", name));
    note_new_outputs(module);
    return op;
}

// Once lowered, an op may need an input for its extents alone.
static bool leaves_extents_alone(Op *op, void *input) {
    Arena *arena = &op->module->scratch;
    FOR_ALL (symbol, unfold_symbols(arena, op_symbols(arena, op), NULL, NULL))
        if (op != input && (*symbol)->input && attr_is(input, "name", (*symbol)->input))
            return REFUSE(op, "the input '%s' is removed while this op needs %s", (*symbol)->input, (*symbol)->name);
    return true;
}

// Those that lead to nothing, as the ops of an output that has been removed do.
static void erase_idle_users(const Value *value) {
    Arena *arena = &module_of(value)->scratch;
    Ops ops = list_ops(arena, module_of(value)->body, 0);
    Map follows = {0};
    map_put_pointer(arena, &follows, value->op, value);
    FOR_EACH (op, ops)
        FOR_EACH (used, (*op)->operands)
            if (*used && (*used)->op && map_find_pointer(&follows, (*used)->op))
                map_put_pointer(arena, &follows, *op, value);
    for (int i = ops.count - 1; ops.items[i] != value->op; i--) {
        Op *op = ops.items[i];
        if (map_find_pointer(&follows, op) && !used_result(op) && !has_trait(op, IS_STRUCTURE & ~IS_LIST))
            op_erase(op);
    }
}

bool irc_remove_from_model(irc_rewriter *rewriter, irc_op *op) {
    Module *module = rewriter->module;
    if (!may_change_model(rewriter) || !may_change(rewriter, op))
        return false;
    if (!has_trait(op, IS_INPUT | IS_OUTPUT | IS_PARAMETER))
        return REFUSE(op, "%s is no input, output or parameter", op->name);
    if (is_output(op) && list_ops(&module->scratch, module->body, IS_OUTPUT).count == 1)
        return REFUSE(op, "'%s' is the last output; add another before it is removed", irc_name_in_model(op));
    if (is_output(op) && used_result(op))
        replace_uses(result(op, 0), operand(op, 0));
    if (!is_output(op))
        erase_idle_users(result(op, 0));
    if (used_result(op))
        return REFUSE(used_result(op)->users.items[0], "'%s' is removed while this op uses it", irc_name_in_model(op));
    if (is_input(op) && module->is_lowered && !walk_ops(module->body, leaves_extents_alone, op))
        return false;
    if (is_output(op))
        note_new_outputs(module);
    op_erase(op);
    return true;
}
