// Fusion is substitution. A map goes into the one op that loads it, and a map of the result of a reduce, matmul or conv
// becomes that op's epilogue.
#include "passes/affine.h"
#include "passes/coding.h"
#include "passes/inlining.h"

// The one position at which the op loads `value`, if the op is its only user and stands in the same block.
static const Expr *only_load(const Op *op, const Value *value) {
    if (!value->op || sole_user(value) != op || value->block != op->block)
        return NULL;
    const Expr *load = NULL;
    FOR_ALL (node, op_expr_nodes(op)) {
        if ((*node)->kind != EXPR_LOAD || (*node)->tensor != value)
            continue;
        if (load)
            return NULL;
        load = *node;
    }
    return load;
}

// Whether the load moves both with the result and with a further loop along one axis, as under a window.
static bool slides(const Op *op, const Expr *load) {
    uint32_t outer = (1U << rank(result(op, 0))) - 1;
    bool does = false;
    for (int i = 0; i < load->count; i++)
        does |= load->args[i]->axes & outer && load->args[i]->axes & ~outer;
    return does;
}

// Whether each element is read about once. Under a broadcast, a resize or a window it would be computed many times.
static bool reads_once(const Op *op, const Expr *load) {
    const Value *out = result(op, 0);
    uint32_t outer = varying_axes(shape(out), 0);
    uint32_t inner = op->kind == OP_CORE_REDUCE ? varying_axes(space_of(op), rank(out)) : 0;
    Shape position;
    if (load->axes != (outer | inner) || !load_position(load, &position) || slides(op, load))
        return false;
    for (int i = 0; i < position.rank; i++) {
        uint32_t axes = position.dims[i]->facts.axes;
        for (int axis = 0; axis < MAX_AXES; axis++)
            if (axes >> axis & 1 && !dim_stride(position.dims[i], axis))
                return false;
    }
    return true;
}

// On a GPU the map that ends a norm or a softmax can be one kernel with the reductions before it, unless it is lost in
// a kernel that goes across the rows.
static bool would_break_rows(const Op *op, const Expr *load) {
    if (op->kind == OP_CORE_MAP || !options_of(op->module)->for_gpu)
        return false;
    FOR_ALL (node, expr_nodes(body_of(load->tensor->op))) {
        if ((*node)->kind != EXPR_LOAD || !defined_by((*node)->tensor, OP_CORE_REDUCE) ||
            (varying_axes(shape(load->tensor), 0) & ~(*node)->axes) <= (*node)->axes)
            continue;
        for (int i = 0; i < load->count; i++)
            if (op->kind != OP_CORE_REDUCE || ((*node)->axes >> i & 1 && load->args[i]->axes >> rank(result(op, 0))))
                return true;
    }
    return false;
}

// A staged operand is computed once for each tile that it is in, however often the kernel then reads it; but once for
// each tap where it is the windows that are staged.
static bool takes_in(const Op *op, const Value *map) {
    const Expr *load = defined_by(map, OP_CORE_MAP) ? only_load(op, map) : NULL;
    if (!load || would_break_rows(op, load))
        return false;
    if (has_trait(op, STAGES_OPERANDS))
        return is_light_map(map) && (!slides(op, load) || expr_node_count(body_of(map->op)) <= MAX_CHEAP_NODES);
    bool may_land_in_epilogue = epilogue_of(op) && epilogue_of(op)->loads;
    return !may_land_in_epilogue && reads_once(op, load);
}

// Only the rows that are gathered need decoding, whatever else uses the table.
static bool gathers_from_decoded(const Op *op, const Value *map) {
    return is_light_map(map) && is_fixed_along(body_of(map->op), ~0U) && gathers_from(op, map);
}

static void become_epilogue(Builder *b, Op *map) {
    const Expr *body = body_of(map);
    Value *out = result(map, 0);
    for (int i = map->operands.count - 1; i >= 0 && !body->may_fail; i--) {
        Value *value = operand(map, i);
        const Expr *load = only_load(map, value);
        if (!load || !epilogue_of(value->op) || !shape_equal(shape(value), shape(out)) || load != load_element(value))
            continue;
        const Expr *epilogue = expr_replace(body, load, epilogue_of(value->op));
        if (expr_node_count(epilogue) > MAX_FUSED_NODES)
            continue;
        op_move_before(value->op, map);
        op_absorb_location(value->op, map->location);
        set_epilogue(value->op, epilogue);
        value->type = out->type;
        value->name = NULL;
        irc_replace_op(b, map, value);
        return;
    }
}

// About the first operand that fusion could have reached.
static const char *why_apart(const Op *op) {
    FOR_EACH (each, op->operands) {
        const Value *value = *each;
        if (!defined_by(value, OP_CORE_MAP) && !(op->kind == OP_CORE_MAP && value->op && epilogue_of(value->op)))
            continue;
        if (op->kind != OP_CORE_MAP && op->kind != OP_CORE_REDUCE)
            return "only a map or a reduce takes in the map before it";
        if (sole_user(value) != op || value->block != op->block)
            return "its operand has other users, or is computed in an outer block";
        if (!only_load(op, value) || !reads_once(op, only_load(op, value)))
            return "it reads the elements of its operand more than once";
        return "it moves elements or checks them where an epilogue cannot, or the fused expression would be too large";
    }
    return "no operand comes from an op that it could join";
}

// Grouped heads are a view of a map that repeats rows. As one map, their users find each row where it first lay.
static bool absorb_repeats(Builder *b, Op *view) {
    Value *repeated = operand(view, 0);
    Shape extents = shape(result(view, 0));
    if (!is_free_map(repeated) || !body_of(repeated->op)->loads || !extents.rank || !rank(repeated) ||
        !(varying_axes(shape(repeated), 0) & ~body_of(repeated->op)->axes) ||
        shape_last(extents) != shape_last(shape(repeated)) || element_count(repeated) != volume(b->module, extents))
        return false;
    const Expr *body = inlined_load(load_viewed(repeated, extents, shape_indices(extents, 0)));
    return body && irc_replace_op(b, view, build_map(b, extents, body));
}

// Positions are often made as the running sum of ones.
static bool count_directly(Builder *b, Op *scan) {
    const Expr *step = body_of(scan);
    Value *out = result(scan, 0);
    if (combiner_of(scan) != EXPR_ADD || !dtype_is_index(step->dtype) || step->dtype == DT_BOOL ||
        step->axes >> scanned_axis(scan) & 1)
        return false;
    const Expr *count = expr_dim_as(step->dtype, dim_plus(indices_of(out).dims[scanned_axis(scan)], 1));
    return irc_replace_op(b, scan, build_map(b, shape(out), expr_mul(count, step)));
}

static bool fuse_into(irc_rewriter *r, Op *op, void *context) {
    if (op->kind == OP_CORE_VIEW)
        return absorb_repeats(r, op);
    if (!is_kernel(op))
        return false;
    int64_t edits = op->module->edits;
    if (!inline_free_maps(r, op) || (op->kind == OP_CORE_SCAN && count_directly(r, op)))
        return true;
    bool may_take_in = op->kind == OP_CORE_MAP || op->kind == OP_CORE_REDUCE || has_trait(op, STAGES_OPERANDS);
    for (int i = 0; may_take_in && i < op->operands.count; i++)
        if ((takes_in(op, operand(op, i)) || gathers_from_decoded(op, operand(op, i))) &&
            inline_map(op, operand(op, i)))
            i = -1; // the operands have changed
    if (op->kind == OP_CORE_MAP)
        become_epilogue(r, op);
    return op->module->edits > edits || (current_pass(op->module)->explains && irc_decline(r, "%s", why_apart(op)));
}

bool fuse(Module *module) { return irc_apply_once(module, NULL, fuse_into, NULL); }
