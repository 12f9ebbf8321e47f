#include "codegen/loop_nest.h"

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

const Dim *load_stride(const Expr *load, int axis) {
    const Dim *stride = dim_constant(&load->module->dims, 0);
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        if (index->kind != EXPR_DIM && index->axes >> axis & 1)
            return NULL;
        const Dim *step = index->kind == EXPR_DIM ? dim_stride(index->dim, axis) : dim_like(stride, 0);
        if (!step) // divisions in several indices may cancel in their sum
            return load_offset(load) ? dim_stride(load_offset(load), axis) : NULL;
        stride = dim_add(dim_mul(stride, extent(load->tensor, i)), step);
    }
    return stride;
}

bool walks_contiguously(const Expr *expr, int axis) {
    bool moves = false;
    FOR_ALL (node, expr_nodes(expr)) {
        if ((*node)->kind == EXPR_GUARD && (*node)->args[0]->axes >> axis & 1)
            return false;
        if ((*node)->kind != EXPR_LOAD || !((*node)->axes >> axis & 1))
            continue;
        const Dim *stride = load_offset(*node) ? dim_stride(load_offset(*node), axis) : NULL;
        if (!is_unit_stride(stride))
            return false;
        moves = true;
    }
    return moves;
}

// A program's own integers may have any size, and then their difference could overflow.
static bool is_moderate(const Expr *expr) {
    if (expr->kind != EXPR_DIM)
        return false;
    for (const Term *term = expr->dim->terms; term < expr->dim->terms + expr->dim->count; term++) {
        if (term->factor < -(1LL << 48) || term->factor > 1LL << 48)
            return false;
        for (int i = 0; i < term->degree; i++)
            if (term->atoms[i]->kind == ATOM_SYMBOL && term->atoms[i]->facts.low == INT64_MIN)
                return false;
    }
    return true;
}

const Dim *shortfall_of(const Expr *node) {
    if ((node->kind != EXPR_LT && node->kind != EXPR_LE) || !is_moderate(node->args[0]) || !is_moderate(node->args[1]))
        return NULL;
    return dim_plus(dim_sub(node->args[0]->dim, node->args[1]->dim), -(node->kind == EXPR_LE));
}

int64_t cut_of(const Expr *node, int axis, const Dim *extent) {
    const Dim *shortfall = shortfall_of(node);
    if (!shortfall)
        return 0;
    const Dim *index = dim_index(axis, extent), *rising = dim_sub(index, shortfall),
              *falling = dim_add(index, shortfall);
    return dim_is_constant(rising) ? dim_value(rising) : dim_is_constant(falling) ? dim_value(falling) + 1 : 0;
}
