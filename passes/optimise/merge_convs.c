// Two convs of one input whose results are only added are one conv with the sum of their filters, where one's window
// lies within the other's.
#include "passes/exactness.h"
#include "passes/inlining.h"

// The largest sum that `term` is a term of, and that is all that uses it.
static const Expr *sum_around(const Expr *root, const Expr *term) {
    Exprs nodes = expr_nodes(root);
    for (const Expr *parent; (parent = only_parent(nodes, term)) && parent->kind == EXPR_ADD;)
        term = parent;
    return term;
}

static bool is_plain_conv(const Op *op) {
    return op && op->kind == OP_CORE_CONV && is_constant(operand(op, 1)) && dtype(operand(op, 1)) == DT_F32 &&
           shape_is_constant(attr_shape(op, "pads")) && dilation_along(op, 0) == 1 && dilation_along(op, 1) == 1;
}

// Where the window of `inner` starts in that of `outer`.
static const Dim *margin(const Op *outer, const Op *inner, int axis) {
    return dim_sub(pad_along(outer, axis), pad_along(inner, axis));
}

static bool covers(const Op *outer, const Op *inner) {
    bool does = true;
    for (int i = 0; i < 2; i++)
        does &= dim_value(margin(outer, inner, i)) >= 0 &&
                dim_proves_at_most(dim_add(margin(outer, inner, i), extent(operand(inner, 1), i)),
                                   extent(operand(outer, 1), i));
    return does;
}

static bool is_added_to(const Op *op, Value *addend) {
    const Op *other = addend->op;
    if (!is_plain_conv(other) || sole_user(addend) != op || other->block != op->block ||
        operand(other, 0) != operand(op, 0) || groups_of(other) != groups_of(op) ||
        !type_equal(&addend->type, &result(op, 0)->type) ||
        !shape_equal(attr_shape(other, "strides"), attr_shape(op, "strides")))
        return false;
    const Expr *own = epilogue_of(op), *others = epilogue_of(other), *sum = expr_result(op->module, DT_F32);
    FOR_ALL (node, expr_nodes(own))
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == addend && *node != load_element(addend))
            return false;
    // The other's terms are added up apart from its sums, so two of them might cancel where they would have rounded.
    bool has_one_term = others == sum || (others->kind == EXPR_ADD && only_parent(expr_nodes(others), sum) == others);
    return has_one_term && sum_around(own, sum) == sum_around(own, load_element(addend));
}

static bool absorb(Op *op, Op *other) {
    const Op *outer = covers(op, other) ? op : other, *inner = outer == op ? other : op;
    Value *filter = operand(outer, 1);
    Shape at = indices_of(filter);
    const Expr *inside = expr_true(op->module), *zero = expr_zero(op->module, DT_F32);
    for (int i = 0; i < 2; i++) {
        at.dims[i] = dim_sub(at.dims[i], margin(outer, inner, i));
        inside = expr_and(inside, expr_in_range(expr_dim(at.dims[i]), extent(operand(inner, 1), i)));
    }
    Builder b = builder_before(op);
    Value *both = build_evaluated(
        &b, shape(filter), expr_add(load_element(filter), expr_guard(inside, expr_load(operand(inner, 1), at), zero)));
    if (!both)
        return false;
    const Expr *rest = expr_replace(epilogue_of(other), expr_result(op->module, DT_F32), zero);
    attr_set(op, *attr_find(outer, "pads"));
    op_set_operand(op, 1, both);
    set_epilogue(op, expr_replace(epilogue_of(op), load_element(result(other, 0)), rest));
    op_absorb_location(op, other->location);
    op_erase(other);
    return true;
}

static bool merge_into(irc_rewriter *r, Op *op, void *context) {
    if (has_magnified_sums(op))
        return irc_decline(r, WHY_MAGNIFIED);
    bool merged = false;
    for (int i = 2; is_plain_conv(op) && i < op->operands.count; i++) {
        Op *other = operand(op, i)->op;
        if (is_added_to(op, operand(op, i)) && (covers(op, other) || covers(other, op)) && absorb(op, other)) {
            merged = true;
            i = 1; // the operands have changed
        }
    }
    return merged ||
           irc_decline(r, "it is not added to a conv of the same input, with a window within or around its own");
}

bool merge_convs(Module *module) { return irc_apply_once(module, "core.conv", merge_into, NULL); }
