// Gives each map and reduce the layout of the main tensor that it reads, followed by a transpose back to the layout
// that its users expect. The users inline that transpose and do the same, so it sinks until it meets its inverse. Convs
// are lowered channels-last between transposes; this is what keeps a whole network channels-last.
#include "passes/inlining.h"

// A load that follows every axis of the result; a computed tensor for choice, since constants are few and small. A
// concat prefers a piece that is no input, so that its kernel can store it in place.
static const Expr *main_load(const Op *op, uint32_t axes) {
    const Expr *best = NULL;
    FOR_ALL (node, expr_nodes(body_of(op)))
        if ((*node)->kind == EXPR_LOAD && ((*node)->axes & axes) == axes &&
            (!best || ((is_constant(best->tensor) || (is_input(best->tensor->op) && body_of(op)->kind == EXPR_GUARD)) &&
                       !is_constant((*node)->tensor))))
            best = *node;
    return best;
}

typedef struct {
    Shape extents;
    const Dim *old_indices[MAX_AXES]; // each old loop index in terms of the new loops
    Shape new_position;               // each new axis in terms of the old loops
} Layout;

static bool add_axis(Layout *layout, const Dim *size, const Dim *old_index) {
    shape_append(&layout->extents, size);
    shape_append(&layout->new_position, old_index);
    return layout->extents.rank < MAX_RANK;
}

// Orders the result's axes as the load meets them, and copies the source's axes of extent 1.
static bool layout_like(const Value *out, const Expr *load, uint32_t unplaced, Layout *layout) {
    for (int i = 0; i < load->count; i++) {
        const Dim *source = extent(load->tensor, i);
        if (dim_is(source, 1) && !(load->args[i]->axes & unplaced) && !add_axis(layout, source, dim_like(source, 0)))
            return false;
        for (int axis = 0; axis < rank(out); axis++) {
            if (!((load->args[i]->axes & unplaced) >> axis & 1))
                continue;
            unplaced &= ~(1U << axis);
            layout->old_indices[axis] = dim_index(layout->extents.rank, extent(out, axis));
            if (!add_axis(layout, extent(out, axis), dim_index(axis, extent(out, axis))))
                return false;
        }
    }
    return true;
}

static bool relayout(irc_rewriter *rewriter, Op *op) {
    if (op->kind != OP_CORE_MAP && op->kind != OP_CORE_REDUCE)
        return is_kernel(op) && irc_decline(rewriter, "%s has a layout of its own", op->name);
    if (extended_input(op, &(int){0}))
        return irc_decline(rewriter, "it is a cache, which keeps its layout from run to run");
    Value *out = result(op, 0);
    uint32_t axes = varying_axes(shape(out), 0);
    // The other axes are left out of the new layout, which must not turn an empty tensor into one with elements.
    bool others_are_single = dim_is(volume(op->module, shape_drop(shape(out), axes)), 1);
    const Expr *load = is_free_map(out) || !others_are_single ? NULL : main_load(op, axes);
    Layout layout = {0};
    if (!load || !layout_like(out, load, axes, &layout))
        return irc_decline(rewriter, "it only moves elements, or reads no tensor along all its axes");
    if (shape_equal(layout.new_position, indices_of(out)))
        return irc_decline(rewriter, "it has the layout of what it reads");
    Value *moved;
    if (op->kind == OP_CORE_MAP) {
        moved = build_map(rewriter, layout.extents, expr_substitute(body_of(op), layout.old_indices));
    } else {
        Reduction r = reduction_of(op);
        for (int i = 0; i < r.space.rank; i++)
            layout.old_indices[rank(out) + i] = dim_index(layout.extents.rank + i, r.space.dims[i]);
        moved =
            build_reduce(rewriter, r.combiner, layout.extents, r.space, expr_substitute(r.body, layout.old_indices));
        moved->type.dtype = dtype(out);
        set_epilogue(moved->op, expr_substitute(epilogue_of(op), layout.old_indices));
    }
    moved->name = out->name;
    out->name = NULL;
    return irc_replace_op(rewriter, op, build_map(rewriter, shape(out), expr_load(moved, layout.new_position)));
}

static bool sink_transposes(irc_rewriter *rewriter, Op *op, void *context) {
    int64_t edits = op->module->edits;
    return (is_kernel(op) && !inline_free_maps(rewriter, op)) || relayout(rewriter, op) || op->module->edits > edits;
}

bool choose_layouts(Module *module) { return irc_apply_once(module, NULL, sink_transposes, NULL); }
