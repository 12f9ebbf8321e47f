// Convs with few channels in each group, as generated loops whose vectors run along the lines of each channel's plane.
// That is the caller's layout, so a conv between two such tensors converts neither.
#include "passes/inlining.h"
#include "passes/kernel.h"

static const int to_planes[] = {0, 3, 1, 2}, from_planes[] = {0, 2, 3, 1};

static bool steps_by_one(const Expr *load, int axis) {
    const Dim *stride = load_offset(load) ? dim_stride(load_offset(load), axis) : NULL;
    return stride && dim_is(stride, 1);
}

static bool comes_from_planes(const Value *x) {
    return is_free_map(x) && body_of(x->op)->kind == EXPR_LOAD && steps_by_one(body_of(x->op), 2);
}

static bool goes_to_planes(const Value *out) {
    const Op *map = sole_user(out);
    FOR_ALL (node, map && map->kind == OP_CORE_MAP ? expr_nodes(body_of(map)) : (Exprs){0})
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == out)
            return rank(result(map, 0)) && (*node)->args[2]->kind == EXPR_DIM &&
                   (*node)->args[2]->dim == shape_last(indices_of(result(map, 0)));
    return false;
}

static double cost(Builder *b, const Op *op) {
    const Value *filter = operand(op, 1), *out = result(op, 0);
    int64_t lanes = options_of(b->module)->cpu->lanes;
    if (dtype(filter) != DT_F32 || extent(filter, 2)->facts.high >= 2 * lanes ||
        dim_over(extent(filter, 3), groups_of(op))->facts.high >= lanes || extent(out, 2)->facts.high < 2 * lanes)
        return irc_decline(b, "it needs long lines of f32, and few channels in each group");
    if (stride_along(op, 1) == 1 && dilation_along(op, 0) == 1 && comes_from_planes(operand(op, 0)) &&
        goes_to_planes(out))
        return 0.9 * TILED_COST; // the loops are slower than a tile, but two transposes go
    return 2 * extent(filter, 3)->facts.high <= lanes && extent(operand(op, 0), 3)->facts.high < lanes
               ? 2 * TILED_COST
               : irc_decline(b, "its input and its result would have to be transposed");
}

static bool build(Builder *b, Op *op, void *context) {
    Value *out = result(op, 0);
    Shape extents = shape(out);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 0; i < extents.rank; i++) {
        extents.dims[i] = extent(out, to_planes[i]);
        indices[to_planes[i]] = dim_index(i, extents.dims[i]);
    }
    Reduction r = reduction_of(op);
    Value *planes = build_reduce(b, r.combiner, extents, r.space, expr_substitute(r.body, indices));
    planes->type.dtype = dtype(out);
    set_epilogue(planes->op, expr_substitute(epilogue_of(op), indices));
    allow_multiply_adds(planes->op);
    give_reason(planes->op, "generated loops along the lines of each plane");
    return irc_replace_op(b, op, build_transpose(b, planes, from_planes));
}

static const KernelKind planar = {"planar", ON_CPU, "core.conv", .cost = cost, build};

EXTENSION(registry) { add_kernel(registry, &planar); }
