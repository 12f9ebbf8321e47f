// Threads share a reduce by its results, so a long one with few results would keep to one thread. This cuts its steps
// into a fixed number of parts, which keeps the answer the same for any number of threads.
#include "passes/pass.h"

enum {
    PARTS = 16,
    PART_STEPS = 64, // a part is a multiple of this, and so of every vector
    LONG_REDUCE = 1 << 16,
    LIKELY_LONG = 1 << 11, // in typical steps, where those are open
    FEW_RESULTS = 4,
    FEW_COLUMNS = 64, // results that lie side by side in what is read, which a thread takes many at a time
};

static bool reads_columns(const Op *op) {
    FOR_ALL (node, expr_nodes(body_of(op)))
        if ((*node)->kind == EXPR_LOAD && (*node)->count &&
            (*node)->args[(*node)->count - 1]->axes >> rank(result(op, 0)))
            return false;
    return true;
}

// Whether finding the elements along `axis` takes no division.
static bool moves_evenly(const Expr *term, int axis) {
    FOR_ALL (node, expr_nodes(term))
        if ((*node)->kind == EXPR_LOAD && !(load_offset(*node) && dim_stride(load_offset(*node), axis)))
            return false;
    return true;
}

// The steps are laid end to end. Null unless the loads follow them evenly.
static Value *build_parts(Builder *b, const Op *op) {
    Reduction r = reduction_of(op);
    Shape extents = shape_insert(shape(result(op, 0)), 0, constant(op, PARTS));
    const Dim *steps = volume(op->module, r.space);
    const Dim *each = dim_times(dim_ceil_div(steps, constant(op, (int64_t)PARTS * PART_STEPS)), PART_STEPS);
    const Dim *step = dim_add(dim_mul(dim_index(0, extents.dims[0]), each), dim_index(extents.rank, each));
    Shape position = shape_position(r.space, step);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 1; i < extents.rank; i++)
        indices[i - 1] = dim_index(i, extents.dims[i]);
    for (int i = 0; i < position.rank; i++)
        indices[extents.rank - 1 + i] = position.dims[i];
    const Expr *term = expr_substitute(r.body, indices);
    if (!moves_evenly(term, extents.rank))
        return NULL;
    const Expr *nothing = expr_constant(op->module, term->dtype, combiner_identity(r.combiner, term->dtype));
    return build_reduce(b, r.combiner, extents, SHAPE(each), expr_guard(expr_less(step, steps), term, nothing));
}

static bool split(Builder *b, Op *op, void *context) {
    Value *out = result(op, 0);
    const Dim *steps = volume(op->module, space_of(op));
    if (steps->facts.high < LONG_REDUCE || typical_value(steps) < LIKELY_LONG || rank(out) + 1 >= MAX_RANK ||
        element_count(out)->facts.high > (reads_columns(op) ? FEW_COLUMNS : FEW_RESULTS))
        return irc_decline(b, "it is short, or has results enough for the threads");
    Value *parts = build_parts(b, op);
    if (!parts)
        return irc_decline(b, "its steps cannot be laid end to end");
    give_reason(parts->op, "generated: the parts of a long reduce, so that threads share it");
    const Expr *part = expr_load(parts, shape_insert(indices_of(out), 0, dim_index(rank(out), extent(parts, 0))));
    Value *whole = build_reduce(b, combiner_of(op), shape(out), SHAPE(extent(parts, 0)), part);
    whole->type = out->type;
    set_epilogue(whole->op, epilogue_of(op));
    return irc_replace_op(b, op, whole);
}

static bool split_reduces(Module *module) { return irc_apply_once(module, "core.reduce", split, NULL); }

EXTENSION(registry) {
    Step step = {"split_reduces", split_reduces, .conditions = AT_O2 | ON_CPU,
                 "shares a long reduce with few results among threads"};
    add_pass(registry, step, IRC_BEFORE, "make_views");
}
