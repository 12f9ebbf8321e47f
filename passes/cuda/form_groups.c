// The groups that a GPU has kernels for: a softmax or a norm, whose tiles are rows, and a product with such a group
// and with the product before that, as in attention.
#include "passes/cuda/ops.h"
#include "passes/groups.h"
#include "passes/inlining.h"

enum {
    MOST_MEMBERS = 8,
    FEW_ROWS = 256, // with so few that are so long, a block for each would leave most of the GPU idle
    LONG_ROW = 1 << 16,
};

// An embedding checks its ids, which attention could not.
static bool is_checked_lookup(const Value *value) {
    bool is = defined_by(value, OP_CORE_MAP) && body_of(value->op)->may_fail &&
              expr_node_count(body_of(value->op)) <= MAX_FUSED_NODES / 2;
    for (int i = 0; is && i < value->op->operands.count; i++)
        is = !has_trait(operand(value->op, i)->op, IS_PRODUCT);
    return is;
}

// A residual sum, a mask or a lookup, which each stage can work out again as it passes along the row.
static bool feeds_rows(const Value *value, const Value *out) {
    if (!(is_light_map(value) || is_checked_lookup(value)) || element_count(value) != element_count(out) ||
        !rank(value))
        return false;
    FOR_ALL (node, expr_nodes(body_of(value->op)))
        for (int i = 0; (*node)->kind == EXPR_LOAD && i < (*node)->count - 1; i++)
            if ((*node)->args[i]->axes >> (rank(value) - 1) & 1)
                return false;
    return true;
}

static bool joins_rows(Ops members, void *out) {
    const Op *op = members.items[0];
    bool follows_reduce = false;
    FOR_EACH (value, op->operands)
        follows_reduce |= defined_by(*value, OP_CORE_REDUCE);
    return op->kind == OP_CORE_REDUCE ||
           (op->kind == OP_CORE_MAP && (follows_reduce || feeds_rows(result(op, 0), out)));
}

// One step along each of the axes.
static Tiling by_rows(const Op *op, uint32_t axes) {
    int last = axes ? 31 - __builtin_clz(axes) : -1;
    return (Tiling){axes & ~(1U << (last & 31)), last, 1, constant(op, 1)};
}

// The innermost axis must lie within a row, so that neighbouring threads touch neighbouring elements.
static bool group_rows(Builder *b, Op *map, void *context) {
    if (is_group(map->block->owner))
        return false;
    Value *out = result(map, 0);
    Ops members = gather_members(map, MOST_MEMBERS, joins_rows, out);
    FOR_ALL (node, expr_nodes(body_of(map))) {
        if (!reads_row_totals(*node, out) || !is_among(members, (*node)->tensor->op) ||
            (varying_axes(shape(out), 0) & ~(*node)->axes) <= (*node)->axes)
            continue;
        double rows = typical_value(element_count((*node)->tensor));
        if (rows < FEW_ROWS && typical_value(element_count(out)) >= rows * LONG_ROW)
            return irc_decline(b, "its few long rows are better shared among blocks");
        return build_group(members, by_rows(map, (*node)->axes)) != NULL;
    }
    return irc_decline(b, "it writes no rows that were reduced for it alone");
}

// The second product takes the rows, and they the first.
static bool joins_products(Ops members, void *context) {
    const Op *op = members.items[0];
    return members.count == 2 ? is_group(op) && operand(members.items[1], 0) == result(op, 0)
                              : op->kind == OP_CUDA_MATMUL && result(op, 0) != operand(members.items[2], 1);
}

static bool group_products(Builder *b, Op *product, void *context) {
    if (is_group(product->block->owner))
        return false;
    Ops members = gather_members(product, 3, joins_products, NULL);
    Shape extents = shape(result(product, 0));
    return members.count == 3
               ? build_group(members, by_rows(product, varying_axes(shape_range(extents, 0, extents.rank - 1), 0))) !=
                     NULL
               : irc_decline(b, "its input is no group of rows over another product");
}

bool form_gpu_groups(Module *module) {
    return apply_backwards(module, "core.map", group_rows, NULL) &&
           apply_backwards(module, "cuda.matmul", group_products, NULL);
}
