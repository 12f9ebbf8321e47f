// A long sum with few results would occupy few blocks of a GPU. This cuts it into parts that blocks take separately,
// and a map that adds them up: global pooling, and the values of attention's decoding step.
#include "passes/inlining.h"

enum {
    PARTS = 16,
    LONG_SUM = 1024,
    FEW_RESULTS = 1 << 16,
    LITTLE_WORK = 1 << 20, // the steps of a user that may as well add the parts up itself, each time it needs the sum
};

static Value *build_parts(Builder *b, const Op *op, int axis, int parts) {
    Reduction r = reduction_of(op);
    Shape extents = shape_insert(shape(result(op, 0)), 0, dim_like(r.space.dims[0], parts));
    const Dim *whole = r.space.dims[axis], *each = dim_ceil_div(whole, extents.dims[0]);
    Shape space = shape_with(r.space, axis, each);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 1; i < extents.rank; i++)
        indices[i - 1] = dim_index(i, extents.dims[i]);
    for (int i = 0; i < space.rank; i++)
        indices[extents.rank - 1 + i] = dim_index(extents.rank + i, space.dims[i]);
    const Dim **step = &indices[extents.rank - 1 + axis];
    *step = dim_add(dim_mul(dim_index(0, extents.dims[0]), each), *step);
    const Expr *term = expr_substitute(r.body, indices);
    Value *sums =
        build_reduce(b, EXPR_ADD, extents, space, expr_guard(expr_less(*step, whole), term, expr_like(term, 0)));
    give_reason(sums->op, "generated: the parts of a long sum, so that more blocks share it");
    return sums;
}

static bool is_small_reduce(const Op *op) {
    return op && op->kind == OP_CORE_REDUCE &&
           typical_value(element_count(result(op, 0))) * typical_value(volume(op->module, space_of(op))) <= LITTLE_WORK;
}

static bool split(irc_rewriter *r, Op *op, void *context) {
    Reduction sum = reduction_of(op);
    Value *out = result(op, 0);
    if (sum.combiner != EXPR_ADD || !dtype_is_float(sum.body->dtype) || !sum.body->loads || rank(out) + 1 >= MAX_RANK)
        return irc_decline(r, "it is not a sum of a tensor of floats");
    if (volume(op->module, sum.space)->facts.high < LONG_SUM || typical_value(element_count(out)) > FEW_RESULTS)
        return irc_decline(r, "it is short, or has results enough to fill the GPU");
    int axis = 0;
    while (axis < sum.space.rank - 1 && sum.space.dims[axis]->facts.high < PARTS)
        axis++;
    Value *parts = build_parts(r, op, axis, PARTS);
    const Expr *total = NULL;
    for (int part = 0; part < PARTS; part++) {
        const Expr *next = expr_load(parts, shape_insert(indices_of(out), 0, constant(op, part)));
        total = total ? expr_add(total, next) : next;
    }
    const Expr *body = expr_replace(epilogue_of(op), expr_result(op->module, total->dtype), total);
    Value *whole = build_map(r, shape(out), body);
    irc_replace_op(r, op, whole);
    if (is_small_reduce(sole_user(whole)) && sole_user(whole)->block == whole->block)
        inline_map(sole_user(whole), whole);
    return true;
}

bool split_sums(Module *module) { return irc_apply_once(module, "core.reduce", split, NULL); }
