// The core ops. They carry their types, so there is nothing to infer: each is checked for what its builder ensures and
// passes rely on. Operands after the named ones are the tensors that the expressions load.
#include "ir/core/core.h"
#include "ir/formula.h"
#include "ir/infer.h"
#include "ir/print.h"

static bool misfit(const Op *op) { return op_error(op, "its operands, attributes and result do not fit together"); }

// Two extents that are spelt differently may still be held equal by a check.
static bool may_equal(const Dim *a, const Dim *b) { return a == b || !dim_is_constant(dim_sub(a, b)); }

static bool may_have(const Value *value, DType wanted, Shape extents) {
    bool may = dtype(value) == wanted && rank(value) == extents.rank;
    for (int i = 0; may && i < extents.rank; i++)
        may = may_equal(extent(value, i), extents.dims[i]);
    return may;
}

static bool verify_expr(const Op *op, const Attr *attr) {
    const Value *out = result(op, 0);
    bool is_epilogue = text_equal(attr->name, "epilogue"), is_outer = text_is_one_of(attr->name, "epilogue base home");
    const Attr *space = attr_find(op, space_attribute(&op->module->arena, attr->name));
    int loops = rank(out) + (!is_outer && space ? space->list.count : 0);
    if (!has_trait(op, HAS_STAGES) && attr->expr->axes >> loops)
        return op_error(op, "its %s uses a loop that it does not have", attr->name);
    bool has_result = is_epilogue || text_is_one_of(attr->name, "score_body decode_body") ||
                      (base_of(op) && text_equal(attr->name, "body"));
    if ((is_epilogue && attr->expr->may_fail) || (!has_result && attr->expr->uses_result))
        return op_error(op, "its %s holds a node that cannot stand there", attr->name);
    if (text_equal(attr->name, "home") && !(attr->expr->kind == EXPR_LOAD && load_offset(attr->expr)))
        return op_error(op, "its home must be a load at a position that does not depend on data");
    if (is_epilogue && op->kind == OP_CORE_REDUCE) {
        DType total = body_of(op)->dtype;
        FOR_ALL (node, expr_nodes(attr->expr))
            if ((*node)->kind == EXPR_RESULT && (*node)->dtype != total)
                return op_error(op, "its epilogue reads a result of %s, but its body gives %s",
                                dtype_name((*node)->dtype), dtype_name(total));
    }
    bool is_stored = is_outer || (text_equal(attr->name, "body") && !epilogue_of(op));
    if (is_stored && attr->expr->dtype != dtype(out))
        return op_error(op, "its %s gives %s, but its result holds %s", attr->name, dtype_name(attr->expr->dtype),
                        dtype_name(dtype(out)));
    return true;
}

bool verify_expressions(Op *op) {
    if (attr_find(op, "space") && attr_count(op, "space") > MAX_RANK)
        return misfit(op);
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR && !verify_expr(op, attr))
            return false;
    FOR_ALL (node, op_expr_nodes(op)) {
        if ((*node)->kind != EXPR_LOAD)
            continue;
        bool listed = false;
        FOR_EACH (value, op->operands)
            listed |= *value == (*node)->tensor;
        if (!listed || (*node)->count != rank((*node)->tensor) || (*node)->dtype != dtype((*node)->tensor))
            return op_error(op, "its load of %%%s does not fit its operands", value_name((*node)->tensor));
    }
    return true;
}

static bool verify_check(Op *op) { return attr_count(op, "operands") == 2 || misfit(op); }

static bool verify_draw(Op *op) { return symbols_of(op).count == 1 || misfit(op); }

static bool verify_read(Op *op) {
    const Value *x = operand(op, 0);
    return (dtype_is_index(dtype(x)) && dim_is(element_count(x), symbols_of(op).count)) || misfit(op);
}

static bool verify_copy(Op *op) { return type_equal(&operand(op, 0)->type, &result(op, 0)->type) || misfit(op); }

static bool verify_view(Op *op) {
    const Value *x = operand(op, 0), *out = result(op, 0);
    bool is_known = shape_is_constant(shape(x)) && shape_is_constant(shape(out));
    return (dtype(x) == dtype(out) && (!is_known || dim_proves_at_most(element_count(out), element_count(x)))) ||
           misfit(op);
}

static bool verify_along_rows(Op *op) { return rank(result(op, 0)) ? verify_expressions(op) : misfit(op); }

static bool verify_scan(Op *op) {
    return attr_int(op, "axis") < 0 && attr_int(op, "axis") >= -rank(result(op, 0)) ? verify_expressions(op)
                                                                                    : misfit(op);
}

static bool verify_sort(Op *op) {
    const Value *keys = operand(op, 0), *out = result(op, 0);
    if (!rank(keys) || rank(out) != rank(keys) || dtype_is_half(dtype(keys)))
        return misfit(op);
    const Dim *places = shape_last(shape(out));
    return (may_have(out, DT_I64, shape_with(shape(keys), rank(keys) - 1, places)) &&
            !dim_proves_at_most(dim_plus(shape_last(shape(keys)), 1), places)) ||
           misfit(op);
}

// A place costs as much as passing over some dozens of the keys that get none.
static Shape sort_steps(const Op *op) {
    return SHAPE(dim_div(shape_last(shape(operand(op, 0))), dim_times(shape_last(shape(result(op, 0))), 64)));
}

static bool verify_matmul(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1), *out = result(op, 0);
    if (!rank(x) || rank(out) != rank(x) || rank(y) < 2 || (rank(y) > 2 && rank(y) != rank(x)))
        return misfit(op);
    Shape weights =
        shape_join(shape_range(shape(x), 0, rank(y) - 2), SHAPE(shape_last(shape(x)), shape_last(shape(out))));
    return may_have(y, dtype(x), weights) &&
                   may_have(x, dtype(x), shape_with(shape(out), rank(x) - 1, shape_last(shape(x))))
               ? verify_expressions(op)
               : misfit(op);
}

static bool verify_conv(Op *op) {
    const Value *x = operand(op, 0), *filter = operand(op, 1), *out = result(op, 0);
    bool fits =
        dtype(x) == dtype(filter) && rank(x) == 4 && rank(filter) == 4 && rank(out) == 4 && groups_of(op) > 0 &&
        attr_count(op, "strides") == 2 && attr_count(op, "dilations") == 2 && attr_count(op, "pads") == 2 &&
        may_equal(extent(out, 0), extent(x, 0)) && may_equal(extent(out, 3), extent(filter, 3)) &&
        may_equal(extent(x, 3), dim_times(extent(filter, 2), groups_of(op))) &&
        may_equal(dim_mod(extent(out, 3), dim_like(extent(out, 3), groups_of(op))), dim_like(extent(out, 3), 0));
    return fits ? verify_expressions(op) : misfit(op);
}

static bool verify_rnn(Op *op) {
    const Value *x = operand(op, 0), *state = operand(op, 1);
    if (rank(x) != 3 || rank(state) != 3 || !dtype_is_float(dtype(x)) || dtype_is_half(dtype(x)) || !result(op, 1))
        return misfit(op);
    const Dim *rows = extent(x, 1), *hidden = extent(state, 2), *gates = dim_times(hidden, gate_count(cell_of(op)));
    const Shape wanted[] = {shape(x),
                            SHAPE(dim_like(rows, state_count(cell_of(op))), rows, hidden),
                            SHAPE(gates, extent(x, 2)),
                            SHAPE(gates, hidden),
                            SHAPE(gates),
                            SHAPE(gates),
                            SHAPE(extent(x, 0), rows, hidden),
                            SHAPE(rows, hidden)};
    bool fits = true;
    for (int i = 0; i < COUNT(wanted); i++)
        fits &= may_have(i < RNN_OPERANDS ? operand(op, i) : result(op, i - RNN_OPERANDS), dtype(x), wanted[i]);
    return fits || misfit(op);
}

// A branch, a loop or a loop's yield has a condition first. Each other operand has the type of the value that receives
// it, but for the extents that the receiver binds to symbols.
static bool verify_handover(Op *sender, Values receivers) {
    int first = sender->operands.count - receivers.count;
    const Value *condition = operand(sender, 0);
    if (first && (dtype(condition) != DT_BOOL || !may_equal(element_count(condition), constant(sender, 1))))
        return op_error(sender, "the condition is %s, but must be one boolean", type_of(condition));
    for (int i = 0; i < receivers.count; i++) {
        const Value *sent = operand(sender, first + i), *receiver = receivers.items[i];
        bool fits = dtype(sent) == dtype(receiver) && rank(sent) == rank(receiver);
        for (int axis = 0; fits && axis < rank(sent); axis++)
            fits = bound_symbol(receiver, axis) || extent(sent, axis) == extent(receiver, axis);
        if (!fits)
            return op_error(sender, "value %d is %s, but is received as %s", i, type_of(sent), type_of(receiver));
    }
    return true;
}

static bool verify_control_flow(Op *op) {
    bool ok = verify_handover(op, op->blocks.items[0]->args);
    FOR_EACH (block, op->blocks)
        ok = ok && infer_block(*block) && verify_handover((*block)->last, is_loop(op) ? (*block)->args : op->results);
    return ok;
}

void lower_control_flow(Op *op) {
    op_set_kind(op, is_branch(op) ? OP_CORE_IF : is_loop(op) ? OP_CORE_WHILE : OP_CORE_YIELD);
    op->attrs.count = 0;
}

OP(CORE_INPUT, "core.input", "", "name:string fed_back:dims=", "out", NULL, .traits = IS_CORE | IS_INPUT)
OP(CORE_OUTPUT, "core.output", "x", "name:string extents:dims=", "", NULL, .traits = IS_CORE | IS_OUTPUT)
OP(CORE_CONSTANT, "core.constant", "", "data:data", "out", NULL, .traits = IS_CORE | IS_PURE)
OP(CORE_STATE, "core.state", "initial", "", "out", verify_copy, .traits = IS_CORE)
OP(CORE_STORE, "core.store", "x state", "", "", NULL, .traits = IS_CORE | IS_STORE)
OP(CORE_CHECK, "core.check", "", "relation:equal|at_most|broadcasts operands:dims message:string", "", verify_check, .traits = IS_CORE | HAS_EFFECT)
OP(CORE_READ, "core.read", "x", "symbols:dims", "", verify_read, .traits = IS_CORE | HAS_EFFECT)
OP(CORE_DRAW, "core.draw", "", "symbols:dims", "", verify_draw, .traits = IS_CORE | HAS_EFFECT)
OP(CORE_IF, "core.if", "cond", "", "...", verify_control_flow, .traits = IS_CORE | IS_BRANCH, .source_name = "pd_op.if")
OP(CORE_WHILE, "core.while", "cond ...", "", "...", verify_control_flow, .traits = IS_CORE | IS_LOOP, .source_name = "pd_op.while")
OP(CORE_YIELD, "core.yield", "...", "", "", NULL, .traits = IS_CORE | IS_YIELD, .source_name = "cf.yield")
OP(CORE_RNN, "core.rnn", "x state input_weights state_weights input_bias state_bias", "mode:" CELL, "out last", verify_rnn, .traits = IS_CORE)
OP(CORE_COPY, "core.copy", "x", "", "out", verify_copy, .traits = IS_CORE | IS_CHOSEN)
OP(CORE_VIEW, "core.view", "x", "", "out", verify_view, .traits = IS_CORE | IS_PURE)
OP(CORE_MAP, "core.map", "...", "body:expr", "out", verify_expressions, .traits = KERNEL_TRAITS | MAY_OVERWRITE)
OP(CORE_REDUCE, "core.reduce", "...", "combiner:add|mul|min|max space:dims body:expr epilogue:expr", "out", verify_expressions, .traits = KERNEL_TRAITS, .steps = space_of)
OP(CORE_SCAN, "core.scan", "...", "combiner:add|mul|min|max|logaddexp body:expr axis:int=-1", "out", verify_scan, .traits = KERNEL_TRAITS)
OP(CORE_SCATTER, "core.scatter", "...", "base:expr space:dims ordered:int target:expr body:expr", "out", verify_expressions, .traits = KERNEL_TRAITS | MAY_OVERWRITE)
OP(CORE_SIEVE, "core.sieve", "...", "base:expr space:dims body:expr", "out", verify_along_rows, .traits = KERNEL_TRAITS, .steps = space_of)
OP(CORE_SORT, "core.sort", "keys", "descending:bool=false", "out", verify_sort, .traits = KERNEL_TRAITS, .steps = sort_steps)
OP(CORE_MATMUL, "core.matmul", "x y ...", "epilogue:expr", "out", verify_matmul, .traits = KERNEL_TRAITS)
OP(CORE_CONV, "core.conv", "x filter ...", CONV_GEOMETRY " epilogue:expr", "out", verify_conv, .traits = KERNEL_TRAITS)
