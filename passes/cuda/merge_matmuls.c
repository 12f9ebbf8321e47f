// Matmuls of one input by constant weights, such as attention's three projections, become one with their columns side
// by side. Each user then reads its own part of the result.
#include "passes/cuda/ops.h"
#include "passes/inlining.h"
#include "passes/layouts.h"

// As the gate of a gated MLP is.
static bool loads_sibling(const Op *op) {
    bool loads = false;
    for (int i = 2; i < op->operands.count; i++)
        loads |= defined_by(operand(op, i), OP_CORE_MATMUL) && operand(operand(op, i)->op, 0) == operand(op, 0);
    return loads;
}

// An expression reads a part as cheaply as the whole. Any other user would need a copy.
static bool may_merge(const Op *op) {
    if (op->kind != OP_CORE_MATMUL || rank(operand(op, 1)) != 2 || !is_constant(operand(op, 1)) ||
        dtype(operand(op, 1)) != DT_F32 || attr_find(op, "kernel"))
        return false;
    bool is_loaded = true;
    FOR_EACH (user, result(op, 0)->users)
        is_loaded &= only_loads(*user, result(op, 0));
    return is_loaded || loads_sibling(op);
}

static int64_t width_of(const Op *op) { return dim_value(extent(operand(op, 1), 1)); }

// The weights or the biases of all the parts, side by side in `rows` rows. Null if memory runs out.
static const void *join_columns(Ops parts, bool of_biases, int64_t rows, int64_t columns) {
    Module *module = parts.items[0]->module;
    size_t bytes = (size_t)(rows * columns) * sizeof(float);
    Moves moves = {0};
    int64_t start = 0;
    FOR_EACH (part, parts) {
        int64_t width = width_of(*part);
        Move move = {{{rows, width, 1, 1, 1, 1, 1, 1},
                      {.bits = 32, .start = start, {columns, 1}},
                      .from = {.bits = 32, .strides = {width, 1}}},
                     .tensor = of_biases ? find_bias(*part).bias : operand(*part, 1)};
        arrange_loops(&move.file);
        if (rows && width)
            PUSH(&module->scratch, moves, move);
        start += width;
    }
    void *joined = module_allocate(module, bytes);
    if (joined)
        lay_out(module, moves, joined, bytes);
    return joined;
}

// What is left of each epilogue becomes a map.
static void hand_out(Ops parts, Value *whole) {
    int64_t end = dim_value(shape_last(shape(whole)));
    for (int i = parts.count - 1; i >= 0; i--) { // backwards, since an epilogue may load an earlier part
        Op *part = parts.items[i];
        Shape extents = shape(result(part, 0)), at = shape_indices(extents, 0);
        Builder b = builder_before(part);
        at = shape_with(at, at.rank - 1, dim_plus(shape_last(at), end -= width_of(part)));
        irc_replace_op(
            &b, part,
            build_map(&b, extents, expr_replace(epilogue_of(part), find_bias(part).sum, expr_load(whole, at))));
    }
}

static bool merge(irc_rewriter *r, Op *op, void *context) {
    if (!may_merge(op))
        return irc_decline(r, "its weights are not a constant matrix, or a user needs its result whole");
    Value *x = operand(op, 0);
    Ops parts = {0};
    bool has_bias = find_bias(op).bias;
    int64_t columns = 0;
    const Dim *depth = extent(operand(op, 1), 0);
    int unseen = x->users.count;
    for (Op *other = op; other && unseen; other = other->next) {
        unseen -= operand(other, 0) == x;
        if (operand(other, 0) == x && may_merge(other) && !find_bias(other).bias == !has_bias &&
            extent(operand(other, 1), 0) == depth) {
            PUSH(&op->module->scratch, parts, other);
            columns += width_of(other);
        }
    }
    if (parts.count < 2)
        return irc_decline(r, "no later matmul of the same input is like it");
    const void *weights = join_columns(parts, false, dim_value(depth), columns),
               *bias = has_bias ? join_columns(parts, true, 1, columns) : NULL;
    if (!weights || (has_bias && !bias))
        return irc_decline(r, "there is no memory for the joined weights");

    const Dim *width = constant(op, columns);
    Value *biases = has_bias ? build_constant(r, tensor_type(DT_F32, SHAPE(width)), bias) : NULL;
    Value *whole = build_matmul(r, x, build_constant(r, tensor_type(DT_F32, SHAPE(depth, width)), weights));
    if (has_bias)
        set_epilogue(whole->op,
                     expr_add(epilogue_of(whole->op), expr_load(biases, SHAPE(shape_last(indices_of(whole))))));
    for (int i = 1; i < parts.count; i++)
        op_absorb_location(whole->op, parts.items[i]->location);
    hand_out(parts, whole);
    return true;
}

bool merge_matmuls(Module *module) { return irc_apply_once(module, "core.matmul", merge, NULL); }
