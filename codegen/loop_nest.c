#include "codegen/loop_nest.h"

enum { MAX_CUTS = 64 };

static bool can_merge(const Expr *node, int outer, int inner, const Dim *inner_extent) {
    uint32_t both = 1U << outer | 1U << inner;
    const Dim *offset = node->kind == EXPR_LOAD ? load_offset(node) : NULL;
    if (offset) {
        const Dim *outer_stride = dim_stride(offset, outer), *inner_stride = dim_stride(offset, inner);
        return outer_stride && inner_stride && !(outer_stride->facts.axes & both) &&
               outer_stride == dim_mul(inner_stride, inner_extent);
    }
    for (int i = 0; i < node->count; i++)
        if (node->args[i]->kind == EXPR_DIM && node->args[i]->axes & both)
            return false;
    return true;
}

static bool all_can_merge(Exprs exprs, int outer, int inner, const Dim *inner_extent) {
    FOR_EACH (expr, exprs) {
        if ((*expr)->kind == EXPR_DIM && (*expr)->axes & (1U << outer | 1U << inner))
            return false;
        FOR_ALL (node, expr_nodes(*expr))
            if (!can_merge(*node, outer, inner, inner_extent))
                return false;
    }
    return true;
}

Nest merge_loops(Shape extents, int first_axis, Exprs exprs) {
    Nest nest = {0};
    for (int i = 0; i < extents.rank; i++) {
        const Dim *extent = extents.dims[i];
        if (dim_is(extent, 1))
            continue;
        if (nest.count && all_can_merge(exprs, nest.axes[nest.count - 1], first_axis + i, extent))
            extent = dim_mul(nest.extents[--nest.count], extent);
        nest.axes[nest.count] = first_axis + i;
        nest.extents[nest.count++] = extent;
    }
    return nest;
}

bool walks_contiguously(const Expr *expr, int axis) {
    bool moves = false;
    FOR_ALL (node, expr_nodes(expr)) {
        if ((*node)->kind == EXPR_GUARD && (*node)->args[0]->axes >> axis & 1)
            return false;
        if ((*node)->kind != EXPR_LOAD || !((*node)->axes >> axis & 1))
            continue;
        const Dim *stride = load_offset(*node) ? dim_stride(load_offset(*node), axis) : NULL;
        if (!stride || stride->facts.low < 0 || stride->facts.high > 1)
            return false;
        moves = true;
    }
    return moves;
}

int64_t cut_of(const Expr *node, int axis, const Dim *extent) {
    if ((node->kind != EXPR_LT && node->kind != EXPR_LE) || node->args[0]->kind != EXPR_DIM ||
        node->args[1]->kind != EXPR_DIM)
        return 0;
    const Dim *excess = dim_plus(dim_sub(node->args[0]->dim, node->args[1]->dim), -(node->kind == EXPR_LE));
    const Dim *index = dim_index(axis, extent), *rising = dim_sub(index, excess), *falling = dim_add(index, excess);
    return dim_is_constant(rising) ? dim_value(rising) : dim_is_constant(falling) ? dim_value(falling) + 1 : 0;
}

Cuts find_cuts(const Expr *expr, int axis, const Dim *extent) {
    Cuts cuts = {0};
    Exprs nodes = expr_nodes(expr);
    for (int64_t last = 0; dim_is_constant(extent) && cuts.count <= MAX_CUTS;) {
        int64_t next = dim_value(extent);
        FOR_EACH (node, nodes) {
            int64_t cut = cut_of(*node, axis, extent);
            next = cut > last && cut < next ? cut : next;
        }
        if (next == dim_value(extent))
            return cuts;
        PUSH(&expr->module->arena, cuts, last = next);
    }
    return (Cuts){0};
}
