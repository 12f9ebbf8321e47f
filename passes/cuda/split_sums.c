// A long reduction with few results would occupy few blocks of a GPU. This cuts it into parts that blocks take
// separately, and joins those: global pooling, the values of attention's decoding step, the sum or peak of a tensor.
#include "passes/cuda/ops.h"
#include "passes/inlining.h"

enum {
    PARTS = 16,
    LONG_SUM = 1024,
    FEW_SUMS = 1 << 16,
    RUN = 8192, // the length of a part, where so few results need more parts the longer they are
    FEW_RESULTS = 1024,
    VERY_FEW_RESULTS = 4,
    LITTLE_WORK = 1 << 20, // the steps of a user that may as well add the parts up itself, each time it needs the sum
    DWARFING = 128,        // about the multiprocessors of a GPU
};

static double work_of(const Op *reduce) {
    return typical_value(element_count(result(reduce, 0))) * typical_value(volume(reduce->module, space_of(reduce)));
}

// Then one block is done with it in about the time that the whole GPU takes for the other.
static bool is_dwarfed(const Op *op) {
    const Op *user = sole_user(result(op, 0)), *maker = op->operands.count == 1 ? operand(op, 0)->op : NULL;
    return (user && user->kind == OP_CORE_REDUCE && work_of(user) >= DWARFING * work_of(op)) ||
           (maker && maker->kind == OP_CORE_REDUCE && work_of(maker) >= DWARFING * work_of(op));
}

// Each part takes `each` steps of the space's axes from `axis` to before `end`, which count as one.
static Value *build_parts(Builder *b, const Op *op, int axis, int end, const Dim *parts, const Dim *each) {
    Reduction r = reduction_of(op);
    Shape extents = shape_insert(shape(result(op, 0)), 0, parts), cut = shape_range(r.space, axis, end);
    Shape space =
        shape_join(shape_range(r.space, 0, axis), shape_insert(shape_range(r.space, end, r.space.rank), 0, each));
    Shape at = shape_indices(extents, 0), within = shape_indices(space, extents.rank);
    const Dim *step = dim_add(dim_mul(at.dims[0], each), within.dims[axis]), *indices[MAX_AXES] = {0};
    Shape position = shape_join(shape_join(shape_range(within, 0, axis), shape_position(cut, step)),
                                shape_range(within, axis + 1, within.rank));
    for (int i = 1; i < at.rank + position.rank; i++)
        indices[i - 1] = i < at.rank ? at.dims[i] : position.dims[i - at.rank];
    const Expr *term = expr_substitute(r.body, indices);
    if (dim_mul(parts, each) != volume(op->module, cut))
        term = expr_guard(expr_less(step, volume(op->module, cut)), term,
                          expr_constant(op->module, term->dtype, combiner_identity(r.combiner, term->dtype)));
    Value *sums = build_reduce(b, r.combiner, extents, space, term);
    give_reason(sums->op, "generated: the parts of a long reduction, so that more blocks share it");
    return sums;
}

static bool join_by_reduce(Builder *b, Op *op, Value *parts) {
    Shape at = indices_of(result(op, 0));
    Value *whole = build_reduce(b, combiner_of(op), shape(result(op, 0)), SHAPE(extent(parts, 0)),
                                expr_load(parts, shape_insert(at, 0, dim_index(at.rank, extent(parts, 0)))));
    whole->type = result(op, 0)->type;
    set_epilogue(whole->op, epilogue_of(op));
    return irc_replace_op(b, op, whole);
}

// A map can join its user.
static bool join_by_map(Builder *b, Op *op, Value *parts) {
    Value *out = result(op, 0);
    const Expr *total = NULL;
    for (int part = 0; part < PARTS; part++) {
        const Expr *next = expr_load(parts, shape_insert(indices_of(out), 0, constant(op, part)));
        total = total ? expr_add(total, next) : next;
    }
    Value *whole =
        build_map(b, shape(out), expr_replace(epilogue_of(op), expr_result(op->module, total->dtype), total));
    irc_replace_op(b, op, whole);
    Op *user = sole_user(whole);
    if (user && user->block == whole->block &&
        (user->kind == OP_CORE_REDUCE ? work_of(user) <= LITTLE_WORK : is_vector(user)))
        inline_map(user, whole);
    return true;
}

static bool split(irc_rewriter *r, Op *op, void *context) {
    Reduction sum = reduction_of(op);
    const Dim *length = volume(op->module, sum.space);
    double results = typical_value(element_count(result(op, 0)));
    bool adds_floats = sum.combiner == EXPR_ADD && dtype_is_float(sum.body->dtype);
    if (!sum.body->loads || rank(result(op, 0)) + 1 >= MAX_RANK)
        return irc_decline(r, "it reads no tensor, or has too many axes");
    if (length->facts.high < (adds_floats ? LONG_SUM : 2 * RUN) || results > (adds_floats ? FEW_SUMS : FEW_RESULTS))
        return irc_decline(r, "it is short, or has results enough to fill the GPU");
    if (is_dwarfed(op))
        return irc_decline(r, "a reduction beside it does far more work");
    if (results <= VERY_FEW_RESULTS && length->facts.high > (int64_t)PARTS * RUN)
        return join_by_reduce(
            r, op, build_parts(r, op, 0, sum.space.rank, dim_ceil_div(length, constant(op, RUN)), constant(op, RUN)));
    int axis = 0;
    while (axis < sum.space.rank - 1 && sum.space.dims[axis]->facts.high < PARTS)
        axis++;
    const Dim *count = constant(op, PARTS);
    Value *parts = build_parts(r, op, axis, axis + 1, count, dim_ceil_div(sum.space.dims[axis], count));
    return adds_floats ? join_by_map(r, op, parts) : join_by_reduce(r, op, parts);
}

bool split_sums(Module *module) { return irc_apply_once(module, "core.reduce", split, NULL); }
