// Operands that hold integers, as a tensor or a list of tensors.
#include "ir/paddle/family.h"

// A list that is too long to have been followed may still be a weight.
void read_contents(Value *value) {
    if (value->contents)
        return;
    Module *module = module_of(value);
    const void *weights = has_known_elements(value) ? value->op->weights : NULL;
    value->is_read = !weights;
    value->contents = NEW(&module->arena, const Dim *, content_count(value));
    for (int i = 0; i < content_count(value); i++)
        value->contents[i] = weights ? dim_constant(&module->dims, scalar_load(weights, i, dtype(value)).integer)
                                     : dim_late_symbol(&module->dims, INT64_MIN);
}

static bool append_integers(Op *op, int index, Value *value, bool may_read, int most, Dims *integers) {
    const Dim *count = element_count(value);
    if (!dtype_is_index(dtype(value)) || rank(value) > 1 || !dim_is_constant(count) ||
        dim_value(count) > most - integers->count)
        return refuse_operand(op, index,
                              module_text(op->module, "hold a fixed number of i32 or i64, %d at most", most));
    if (may_read)
        read_contents(value);
    for (int i = 0; i < dim_value(count); i++) {
        if (!value->contents || !(may_read || dim_is_constant(value->contents[i])))
            return op_error(op, "operand '%s' must be a constant", operand_name(op, index));
        PUSH(&op->module->arena, *integers, value->contents[i]);
    }
    return true;
}

// In a list of integers each tensor holds one, even if only the run can show that, as of counts[i:i + 1].
static bool settle_as_single(Op *combine, int index) {
    Value *item = operand(combine, index);
    if (dim_is_constant(element_count(item)))
        return true;
    Builder b = builder_before(combine);
    Op *reshape = build_op_on(&b, OP_RESHAPE, item);
    set_ints(reshape, "shape", 1, (int64_t[]){1});
    op_set_operand(combine, index, op_add_result(reshape, (Type){0}));
    return infer_new_op(reshape);
}

static bool integers_of(Op *op, int index, bool may_read, int most, Dims *integers) {
    Value *value = operand(op, index);
    // The translator from Paddle 2 makes a column of a list of single integers.
    if (defined_by(value, OP_STACK) && rank(value) == 2 && dim_is(extent(value, 1), 1) && !attr_int(value->op, "axis"))
        value = operand(value->op, 0);
    for (int i = 0; defined_by(value, OP_COMBINE) && i < value->op->operands.count; i++)
        if (!settle_as_single(value->op, i))
            return false;
    Values parts = value->type.kind == TYPE_LIST ? list_items(value) : (Values){&value, 1, 1};
    *integers = (Dims){0};
    FOR_EACH (part, parts)
        if (!append_integers(op, index, *part, may_read, most, integers))
            return false;
    return true;
}

static bool integers_as_shape(Op *op, int index, bool may_read, Shape *integers) {
    Dims all;
    bool ok = integers_of(op, index, may_read, MAX_RANK - 1, &all);
    *integers = shape_of(all.count, all.items);
    return ok;
}

bool operand_integer_list(Op *op, int index, Dims *integers) {
    return integers_of(op, index, true, MAX_LISTED, integers);
}

bool operand_integers(Op *op, int index, Shape *integers) { return integers_as_shape(op, index, true, integers); }

bool operand_constants(Op *op, int index, Shape *integers) { return integers_as_shape(op, index, false, integers); }

bool operand_axis(Op *op, int index, int rank, int *axis) {
    Shape given;
    *axis = 0;
    if (!operand_constants(op, index, &given))
        return false;
    return given.rank == 1 ? resolve_axis(op, dim_value(given.dims[0]), rank, axis)
                           : refuse_operand(op, index, "have one element");
}
