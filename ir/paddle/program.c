// The program's boundary and structure: inputs, parameters, outputs, copies and lists.
#include "ir/limits.h"
#include "ir/paddle/family.h"
#include "ir/print.h"

static bool infer_identity(Op *op) {
    return set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 0))) && copy_contents(op);
}

static Value *lower_identity(Builder *b, Op *op) { return operand(op, 0); }

static bool require_plain_tensor(Op *op, const Type *type, int64_t lowest) {
    bool ok = type->kind == TYPE_TENSOR && type->dtype;
    for (int i = 0; i < type->shape.rank; i++)
        ok &= dim_value(type->shape.dims[i]) >= lowest;
    return ok || op_error(op,
                          "the type %s is not supported here; irc takes dense tensors of booleans, integers and reals "
                          "with at most %d axes, and sparse ones are out of its scope",
                          type_text(op->module, type), MAX_FILE_RANK);
}

// In lowered dumps the attributes of `data` can be stale, so the result type overrules them.
bool declared_input_type(Op *op, Type *type) {
    const Type *declared = result(op, 0)->declared;
    if (!declared && op->kind != OP_DATA)
        return op_error(op, "its result type must be given");
    *type = declared ? *declared : tensor_type(attr_dtype(op, "dtype"), (Shape){0});
    return (declared || shape_attribute(op, -1, &type->shape)) && require_plain_tensor(op, type, -1);
}

bool infer_input(Op *op) {
    Value *value = result(op, 0);
    if (!declared_input_type(op, &value->type))
        return false;
    for (int i = 0; i < rank(value); i++) {
        if (dim_is(extent(value, i), -1) && !bound_symbol(value, i))
            bind_symbol(value, i, dim_input_symbol(&op->module->dims, attr_text(op, "name"), i));
        if (bound_symbol(value, i))
            value->type.shape.dims[i] = bound_symbol(value, i);
    }
    return true;
}

Value *lower_input(Builder *b, Op *op) {
    Op *input = build_op(b, OP_CORE_INPUT);
    attr_set(input, *attr_find(op, "name"));
    return op_add_result(input, result(op, 0)->type);
}

static bool infer_parameter(Op *op) {
    Value *value = result(op, 0);
    if (op->weights)
        return true;
    if (!value->declared)
        return op_error(op, "it needs a result type, or weights to take one from");
    value->type = *value->declared;
    return require_plain_tensor(op, &value->type, 0);
}

static Value *lower_parameter(Builder *b, Op *op) {
    if (!result(op, 0)->users.count) // such as the dropout state of an rnn, which no file holds
        return result(op, 0);
    if (!op->weights) {
        op_error(op, "parameter '%s' has no weights", attr_text(op, "parameter_name"));
        return NULL;
    }
    Value *weights = build_constant(b, result(op, 0)->type, op->weights);
    if (!is_state(result(op, 0)))
        return weights;
    Op *state = build_op_on(b, OP_CORE_STATE, weights);
    return op_add_result(state, weights->type);
}

static bool infer_store(Op *op) {
    const Value *x = operand(op, 0), *parameter = operand(op, 1);
    const char *fault = module_text(op->module, "parameter '%s' is %s, and must stay so to be kept between runs",
                                    attr_text(op, "parameter_name"), type_of(parameter));
    if (dtype(x) != dtype(parameter) || rank(x) != rank(parameter))
        return op_error(op, "%s, but becomes %s", fault, type_of(x));
    fault = module_text(op->module, "%s, but an extent of {1} becomes {0}", message_literal(&op->module->arena, fault));
    for (int i = 0; i < rank(x); i++)
        if (!require_equal(op, extent(x, i), extent(parameter, i), fault))
            return false;
    return true;
}

static Value *lower_store(Builder *b, Op *op) {
    Value *x = build_view(b, operand(op, 0), shape(operand(op, 1)));
    Op *store = build_op_on(b, OP_CORE_STORE, x);
    op_add_operand(store, operand(op, 1));
    return x;
}

static bool infer_combine(Op *op) {
    Type list = {.kind = TYPE_LIST};
    FOR_EACH (item, op->operands)
        PUSH(&op->module->arena, list.items, &(*item)->type);
    result(op, 0)->type = list;
    return true;
}

OP(DATA, "pd_op.data", "", "name:string shape:ints=[] dtype:string=float32", "out", infer_input, lower_input, IS_INPUT)
OP(FEED, "pd_op.feed", "", "name:string col:int=0", "out", infer_input, lower_input, IS_INPUT)
OP(PARAMETER, "builtin.parameter", "", "parameter_name:string", "out", infer_parameter, lower_parameter, IS_PARAMETER)
OP(SET_PARAMETER, "builtin.set_parameter", "x parameter?", "parameter_name:string", "", infer_store, lower_store, IS_STORE)
OP(FETCH, "pd_op.fetch", "x", "name:string col:int=-1", "out", infer_identity, lower_identity, IS_OUTPUT)
OP(SHADOW_OUTPUT, "builtin.shadow_output", "x", "output_name:string", "", NULL, NULL, IS_OUTPUT)
OP(COMBINE, "builtin.combine", "...", "", "out", infer_combine, NULL, IS_LIST | COPIES_ALL)
OP(ASSIGN, "pd_op.assign", "x", "", "out", infer_identity, lower_identity, COPIES_FIRST)
OP(MEMCPY, "pd_op.memcpy", "x", "dst_place_type:int=0", "out", infer_identity, lower_identity, COPIES_FIRST)
OP(MEMCPY_D2H, "pd_op.memcpy_d2h", "x", "dst_place_type:int=0", "out", infer_identity, lower_identity, COPIES_FIRST)
OP(MEMCPY_H2D, "pd_op.memcpy_h2d", "x", "dst_place_type:int=0", "out", infer_identity, lower_identity, COPIES_FIRST)
OP(SHADOW_FEED, "pd_op.shadow_feed", "x", "dst_place_type:int=0", "out", infer_identity, lower_identity)
OP(ASSIGN_OUT, "pd_op.assign_out", "x output", "", "out=output", infer_identity, lower_identity, COPIES_FIRST)
OP(SHARE_DATA, "pd_op.share_data", "x", "", "out", infer_identity, lower_identity, COPIES_FIRST)
OP(PRINT, "pd_op.print", "in", "first_n:int=-1 message:string= summarize:int=-1 print_tensor_name:bool=true print_tensor_type:bool=true print_tensor_shape:bool=true print_tensor_layout:bool=true print_tensor_lod:bool=true print_phase:string=BOTH is_forward:bool=true", "out", infer_identity, lower_identity)
