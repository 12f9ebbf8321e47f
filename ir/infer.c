// The walk that infers types, and the helpers that inference functions share.
#include "ir/infer.h"

#include "ir/limits.h"
#include "ir/print.h"
#include "ir/signature.h"

// Contents are unbounded integers, and narrower tensors wrap.
static bool keep_contents_in_range(Op *op, Value *value) {
    if (!value->contents || value->is_read || dtype(value) != DT_I32)
        return true;
    for (int i = 0; i < content_count(value); i++)
        if (value->contents[i]->facts.low > INT32_MAX || value->contents[i]->facts.high < INT32_MIN) {
            value->contents = NULL;
            return true;
        }
    for (int i = 0; i < content_count(value); i++)
        if (!require_at_most(op, value->contents[i], constant(op, INT32_MAX), "{0} does not fit in i32") ||
            !require_at_most(op, constant(op, INT32_MIN), value->contents[i], "{1} does not fit in i32"))
            return false;
    return true;
}

static bool check_result(Op *op, int index) {
    Value *value = result(op, index);
    if (value->type.kind == TYPE_NONE)
        return !value->users.count || op_error(op, "result '%s' is used, but serves only training and is not computed",
                                               signature_name(&op->module->arena, op->kind->results, index));
    const Dim *bytes = value->type.kind == TYPE_TENSOR ? byte_count(value) : NULL;
    if (op->module->dims.overflowed)
        return op_error(op, "the size of %%%s is too large: it overflows 64 bits", value_name(value));
    if (bytes && dim_is_constant(bytes) && dim_value(bytes) > MAX_TENSOR_BYTES)
        return op_error(op, "the size of %%%s is too large: %ld bytes exceed the limit of %ld TiB for a tensor",
                        value_name(value), dim_value(bytes), MAX_TENSOR_BYTES >> 40);
    if (!index)
        op->module->dialect->follow_elements(op);
    return keep_contents_in_range(op, value) && (is_core(op) || op->module->dialect->check_declared(op, value));
}

// That of a plugin may go on after an error, or fail without one.
static bool run_inference(Op *op) {
    int errors = op->module->errors;
    const Op *outer = op->module->focus;
    op->module->focus = op;
    bool inferred = !op->kind->infer || op->kind->infer(op);
    op->module->focus = outer;
    FOR_EACH (value, op->results)
        inferred &= !op->kind->expand || (*value)->type.kind != TYPE_NONE;
    return op->module->errors == errors &&
           (inferred || op_error(op, "its plugin infers no type for a result, and does not say why"));
}

bool infer_op(Op *op) {
    op->checks.count = 0;
    FOR_EACH (value, op->results) {
        (*value)->reals = NULL;
        if (!(*value)->is_read)
            (*value)->contents = NULL;
    }
    if (!op_check_operand_kinds(op) || !run_inference(op))
        return false;
    for (int i = 0; op->block && i < op->results.count; i++)
        if (!check_result(op, i))
            return false;
    return true;
}

bool infer_new_op(Op *op) {
    Op *previous = op->previous;
    if (!op_conform(op))
        return false;
    for (Op *made = previous ? previous->next : op->block->first; made != op; made = made->next)
        if (!infer_op(made)) // a constant that an attribute stood for
            return false;
    return infer_op(op);
}

bool infer_block(Block *block) {
    FOR_OPS (op, block)
        if (!infer_op(op))
            return false;
    return true;
}

bool set_result(Op *op, int index, DType dtype, Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = dim_group(shape.dims[i]);
    if (result(op, index))
        result(op, index)->type = tensor_type(dtype, shape);
    return true;
}

const Dim *late_extent(Value *value, int axis) {
    if (!bound_symbol(value, axis))
        bind_symbol(value, axis, dim_late_symbol(&module_of(value)->dims, 0));
    return bound_symbol(value, axis);
}

static const char *fill_in(Arena *arena, Check check) {
    VEC(char) text = {0};
    for (const char *c = check.message; *c; c++) {
        if (c[0] == '{' && (c[1] == '0' || c[1] == '1') && c[2] == '}') {
            for (const char *shown = dim_text(c[1] == '0' ? check.a : check.b); *shown; shown++)
                PUSH(arena, text, *shown);
            c += 2;
        } else {
            PUSH(arena, text, *c);
            c += c[0] == '{' && c[1] == '{';
        }
    }
    PUSH(arena, text, '\0');
    return text.items;
}

bool require(Op *op, Check check) {
    const Dim *a = check.a, *b = check.b;
    bool holds, fails;
    if (check.relation == CHECK_AT_MOST) {
        holds = dim_proves_at_most(a, b);
        fails = !holds && dim_proves_at_most(dim_plus(b, 1), a);
    } else if (check.relation == CHECK_EQUAL) {
        holds = a == b;
        fails = !holds && dim_is_constant(dim_sub(a, b));
    } else {
        const Dim *both = dim_broadcast(a, b);
        holds = a == b || dim_is(a, 1) || dim_is(b, 1) || ((both == a || both == b) && !dim_is_constant(both));
        fails = !holds && dim_is_constant(a) && dim_is_constant(b);
    }
    Arena *arena = &op->module->arena;
    if (fails)
        return op_error(op, "%s", fill_in(arena, check));
    if (!holds)
        PUSH(arena, op->checks, check);
    return true;
}

bool require_equal(Op *op, const Dim *a, const Dim *b, const char *message) {
    return require(op, (Check){CHECK_EQUAL, a, b, .message = message});
}

bool require_at_most(Op *op, const Dim *a, const Dim *b, const char *message) {
    return require(op, (Check){CHECK_AT_MOST, a, b, .message = message});
}

bool require_extents(Op *op, Shape extents) {
    for (int i = 0; i < extents.rank; i++)
        if (!require_at_most(op, constant(op, 0), extents.dims[i],
                             "{1} is given as an extent or a count, but is negative"))
            return false;
    return true;
}

bool broadcast_shapes(Op *op, Shape a, Shape b, Shape *both) {
    *both = a.rank > b.rank ? a : b;
    for (int back = 1; back <= a.rank && back <= b.rank; back++) {
        const Dim *left = a.dims[a.rank - back], *right = b.dims[b.rank - back];
        if (!require(op, (Check){CHECK_BROADCASTS, left, right, .message = "extents {0} and {1} do not broadcast"}))
            return false;
        both->dims[both->rank - back] = dim_broadcast(left, right);
    }
    return true;
}

const char *operand_name(Op *op, int index) { return signature_name(&op->module->arena, op->kind->operands, index); }

bool refuse_operand(Op *op, int index, const char *wanted) {
    return op_error(op, "operand '%s' is %s, but must %s", operand_name(op, index), type_of(operand(op, index)),
                    wanted);
}

bool require_rank(Op *op, int index, int lowest, int highest) {
    const char *range = lowest == highest ? "have rank %d" : "have rank %d to %d";
    return (rank(operand(op, index)) >= lowest && rank(operand(op, index)) <= highest) ||
           refuse_operand(op, index, module_text(op->module, range, lowest, highest));
}

bool require_dtype(Op *op, int index, bool allowed, const char *wanted) {
    return allowed || refuse_operand(op, index, module_text(op->module, "hold %s", wanted));
}

bool require_real(Op *op, int index) {
    return require_dtype(op, index, dtype_is_float(dtype(operand(op, index))), "floats");
}

bool require_same_dtype(Op *op, const Value *a, const Value *b) {
    return dtype(a) == dtype(b) || op_error(op, "the operands must have one dtype, but are %s and %s",
                                            dtype_name(dtype(a)), dtype_name(dtype(b)));
}

bool require_one_element(Op *op, int index) {
    return require_equal(
        op, element_count(operand(op, index)), constant(op, 1),
        module_text(op->module, "operand '%s' must have one element, not {0}", operand_name(op, index)));
}

bool require_ints(Op *op, const char *attribute, int count, int64_t lowest) {
    const Attr *attr = attr_find(op, attribute);
    bool ok = attr->list.count == count;
    FOR_EACH (item, attr->list)
        ok &= item->integer >= lowest && item->integer <= INT32_MAX;
    return ok || op_error(op, "attribute '%s' is %s, but must be %d integers from %ld to 2^31", attribute,
                          attr_value_text(op->module, attr), count, lowest);
}

bool resolve_axis(Op *op, int64_t given, int rank, int *axis) {
    int span = rank ? rank : 1;
    *axis = 0;
    if (given < -span || given >= span)
        return op_error(op, "axis %ld is out of range for rank %d", given, rank);
    *axis = (int)(given < 0 ? given + span : given);
    return true;
}

Values list_items(const Value *list) { return has_trait(list->op, IS_LIST) ? list->op->operands : list->items; }

const Dim **new_contents(Op *op) {
    Value *value = result(op, 0);
    if (value->is_read || !dtype_is_index(dtype(value)) || rank(value) > 1 || !shape_is_constant(shape(value)) ||
        dim_value(element_count(value)) > MAX_CONTENTS)
        return NULL;
    return value->contents = NEW(&op->module->arena, const Dim *, content_count(value));
}

bool copy_contents(Op *op) {
    const Value *source = operand(op, 0);
    if (source->contents && element_count(source) == element_count(result(op, 0)) && new_contents(op))
        result(op, 0)->contents = source->contents;
    return true;
}
