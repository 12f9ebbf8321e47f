// A group of a matmul, a softmax of any function of it, and a matmul of that becomes one GPU kernel, whose scores never
// reach memory. It follows fuse_rows, which has already gathered the scale, the mask and the softmax into one op.
#include "passes/cuda/ops.h"
#include "passes/exactness.h"
#include "passes/groups.h"
#include "passes/inlining.h"

enum { WIDEST_HEAD = 128 }; // a tile of keys and one of values must fit in shared memory

typedef struct {
    Op *mix, *softmax; // the second matmul, and the op before it
    const Expr *score; // over the softmax's rows and its stage's loop
    bool is_floored;
    const Expr *product; // the load in it of the first matmul
    Shape at;            // its position
    Op *last;            // `mix`, or the transpose of it
    int axes[MAX_RANK];  // the axis of the result for each of those of `mix`
} Attention;

static bool is_plain_matmul(const Value *value, const Op *user) {
    return defined_by(value, OP_CUDA_MATMUL) && value->op->operands.count == 2 && !attr_bool(value->op, "relu") &&
           rank(operand(value->op, 1)) == rank(value) &&
           (!user || (sole_user(value) == user && value->block == user->block));
}

static bool is_head(const Dim *width) {
    return dim_is_constant(width) && dim_value(width) >= 1 && dim_value(width) <= WIDEST_HEAD;
}

// What the op takes the softmax of along its last axis, or null.
static const Expr *score_of(const Op *rows, bool *is_floored) {
    const Value *out = result(rows, 0);
    int last = rank(out) - 1;
    if (rows_stage_count(rows) != 2 || dtype(out) != DT_F32)
        return NULL;
    Reduction peak = rows_stage(rows, 0), total = rows_stage(rows, 1);
    if (peak.combiner != EXPR_MAX || total.combiner != EXPR_ADD || peak.body->dtype != DT_F32 || peak.body->may_fail ||
        !shape_equal(peak.space, SHAPE(extent(out, last))) || !shape_equal(total.space, peak.space) ||
        attr_int(rows, "row_axes") != varying_axes(shape_range(shape(out), 0, last), 0))
        return NULL;
    const Expr *top = expr_stage(rows->module, DT_F32, 0), *power = expr_exp(expr_sub(peak.body, top));
    if ((*is_floored = total.body != power))
        power = expr_exp(floored_exponent(peak.body, top, extent(out, last)));
    const Expr *share = expr_mul(power, expr_div(expr_like(power, 1), expr_stage(rows->module, DT_F32, 1)));
    const Dim *in_row[MAX_AXES] = {0};
    in_row[last + 1] = dim_index(last, extent(out, last));
    return total.body == power && body_of(rows) == expr_substitute(share, in_row) ? peak.body : NULL;
}

// The queries may not move with the key, nor the keys with the query.
static bool find_product(Attention *a) {
    Exprs nodes = expr_nodes(a->score);
    FOR_EACH (node, nodes) {
        if ((*node)->kind != EXPR_LOAD ||
            (a->product ? a->product->tensor != (*node)->tensor : !is_plain_matmul((*node)->tensor, a->softmax)))
            continue;
        if (a->product)
            return false;
        a->product = *node;
    }
    // Under a guard, the position may be out of range.
    FOR_EACH (node, nodes) {
        Exprs guarded = (*node)->kind == EXPR_GUARD ? expr_nodes(*node) : (Exprs){0};
        FOR_EACH (inner, guarded)
            if (*inner == a->product)
                return false;
    }
    if (!a->product || !load_position(a->product, &a->at))
        return false;
    int loops = rank(result(a->mix, 0));
    uint32_t query = 1U << (loops - 2), key = 1U << loops;
    for (int i = 0; i < a->at.rank; i++)
        if (a->at.dims[i]->facts.axes & (i == a->at.rank - 1 ? query : i == a->at.rank - 2 ? key : query | key))
            return false;
    return true;
}

// The heads usually go back beside each other, which the kernel can do as it stores.
static void find_transpose(Attention *a) {
    Value *mixed = result(a->mix, 0);
    Op *user = sole_user(mixed);
    int axes[MAX_RANK];
    uint32_t taken = 0;
    Shape position;
    a->last = a->mix;
    for (int i = 0; i < rank(mixed); i++)
        a->axes[i] = i;
    if (!user || user->kind != OP_CORE_MAP || user->block != a->mix->block || rank(result(user, 0)) != rank(mixed) ||
        body_of(user)->kind != EXPR_LOAD || !load_position(body_of(user), &position))
        return;
    for (int i = 0; i < rank(mixed); i++) {
        int axis = 0;
        while (axis < rank(mixed) && (taken >> axis & 1 || extent(result(user, 0), axis) != extent(mixed, i) ||
                                      position.dims[i] != dim_index(axis, extent(mixed, i))))
            axis++;
        if (axis == rank(mixed))
            return;
        taken |= 1U << (axes[i] = axis);
    }
    a->last = user;
    for (int i = 0; i < rank(mixed); i++)
        a->axes[i] = axes[i];
}

static void set_part(Op *op, const Attention *a, const char *name, Shape space, const Expr *body) {
    const Value *mixed = result(a->mix, 0);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 0; i < rank(mixed); i++)
        indices[i] = dim_index(a->axes[i], extent(mixed, i));
    Arena *arena = &op->module->arena;
    set_dims(op, arena_printf(arena, "%s_space", name), space);
    op_set_expr(op, arena_printf(arena, "%s_body", name), expr_substitute(body, indices));
}

static Value *build_attention(const Attention *a) {
    Value *queries = operand(a->product->tensor->op, 0), *keys = operand(a->product->tensor->op, 1),
          *values = operand(a->mix, 1);
    int loops = rank(values), last = a->at.rank - 1;
    const Dim *length = shape_last(shape(operand(a->mix, 0))), *depth = shape_last(shape(queries));
    Builder b = builder_before(a->last);
    b.location = a->softmax->location;
    Op *op = build_op(&b, OP_CUDA_ATTENTION);
    op_add_result(op, result(a->last, 0)->type);
    set_int(op, "query_axis", a->axes[loops - 2]);
    set_int(op, "column_axis", a->axes[loops - 1]);
    set_bool(op, "floored", a->is_floored);
    set_bool(op, "in_parts", false);
    set_word(op, "factors", "f32");
    const Expr *sum = expr_result(op->module, DT_F32);
    set_part(op, a, "query", SHAPE(depth), expr_load(queries, shape_with(a->at, last, dim_index(loops, depth))));
    set_part(op, a, "key", SHAPE(length, depth),
             expr_load(keys, shape_with(a->at, last - 1, dim_index(loops + 1, depth))));
    set_part(op, a, "score", SHAPE(length), expr_replace(a->score, a->product, sum));
    Shape mixed_at = shape_indices(shape(result(a->mix, 0)), 0);
    set_part(op, a, "value", SHAPE(length),
             expr_load(values, shape_with(mixed_at, loops - 2, dim_index(loops, length))));
    set_epilogue(op, sum);
    op_absorb_location(op, a->product->tensor->op->location);
    op_absorb_location(op, a->mix->location);
    give_reason(op, "generated: attention, whose scores stay on the chip");
    return result(op, 0);
}

bool replace_by_attention(Builder *r, Op *group, void *context) {
    Op *op = last_member(group);
    if (op->kind != OP_CUDA_MATMUL)
        return irc_decline(r, "it does not end in a product");
    Value *shares = operand(op, 0);
    Attention a = {op, .softmax = shares->op};
    if (!is_plain_matmul(result(op, 0), NULL) || !defined_by(shares, OP_CUDA_ROWS) || sole_user(shares) != op ||
        shares->block != op->block || operand(op, 1) == shares || !(a.score = score_of(a.softmax, &a.is_floored)))
        return irc_decline(r, "it is not a plain product with a softmax that nothing else uses");
    if (!find_product(&a))
        return irc_decline(r, "the scores do not come from a plain product that nothing else uses");
    if (!is_head(shape_last(shape(operand(a.product->tensor->op, 0)))) || !is_head(shape_last(shape(result(op, 0)))))
        return irc_decline(r, "its heads are not known to have at most %d elements", WIDEST_HEAD);
    if (is_magnified(result(group, 0)))
        return irc_decline(r, WHY_MAGNIFIED);
    dissolve_group(group);
    find_transpose(&a);
    replace_uses(result(a.last, 0), build_attention(&a));
    return true;
}
