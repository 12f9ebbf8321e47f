// The updates of a scatter that may collide must apply in order, which would leave a GPU with one thread for many of
// them. A stable sort of their targets brings together those that do collide, so that each target can have a thread.
#include "passes/cuda/ops.h"

enum {
    MANY_UPDATES = 512,
    ENOUGH_THREADS = 1 << 14,
};

// The target without what the `parallel` loops only add to it, so that one sort serves all their points.
static const Expr *without_offsets(const Expr *target, uint32_t parallel) {
    const Expr *const *args = target->args;
    if (!(target->axes & parallel))
        return target;
    if (target->kind == EXPR_ADD)
        return expr_add(without_offsets(args[0], parallel), without_offsets(args[1], parallel));
    if (target->kind == EXPR_SELECT && !(args[0]->axes & parallel) && args[2] == expr_like(target, -1))
        return expr_select(args[0], without_offsets(args[1], parallel), args[2]);
    if (target->kind != EXPR_DIM)
        return target;
    const Dim *zeros[MAX_AXES] = {0};
    for (int axis = 0; axis < MAX_AXES; axis++)
        zeros[axis] = parallel >> axis & 1 ? dim_like(target->dim, 0) : NULL;
    const Dim *rest = dim_substitute(target->dim, zeros);
    return dim_sub(target->dim, rest)->facts.axes & ~parallel ? target : expr_dim(rest);
}

static bool sort_targets(Builder *b, Op *op, void *context) {
    int first = rank(result(op, 0)), count = (int)attr_int(op, "ordered");
    Shape space = space_of(op), at = shape_indices(space, first), ordered = shape_range(space, 0, count);
    const Dim *updates = volume(b->module, ordered);
    if (updates->facts.high < MANY_UPDATES || attr_find(op, "order_body") || integer_addend(op))
        return irc_decline(b, "it has few updates that may collide, or adds integers, for which any order will do");
    if (typical_value(volume(b->module, shape_range(space, count, space.rank))) >= ENOUGH_THREADS)
        return irc_decline(b, "its other axes fill the GPU");
    const Expr *key = without_offsets(target_of(op), ~0U << (first + count));
    Shape rows = {0}, row = {0};
    const Dim *indices[MAX_AXES] = {0};
    for (int i = count; i < space.rank; i++) {
        if (key->axes >> (first + i) & 1) {
            indices[first + i] = dim_index(rows.rank, space.dims[i]);
            shape_append(&rows, space.dims[i]), shape_append(&row, at.dims[i]);
        }
    }
    Shape update = shape_position(ordered, dim_index(rows.rank, updates));
    memcpy((void *)&indices[first], (void *)update.dims, (size_t)count * sizeof(Dim *));
    shape_append(&rows, updates);
    shape_append(&row, offset_in(b->module, ordered, shape_range(at, 0, count)));
    Value *order = build_gpu_sort(b, build_map(b, rows, expr_substitute(key, indices)), updates, false);
    set_dims(op, "order_space", space);
    op_set_expr(op, "order_body", expr_load(order, row));
    return true;
}

bool sort_scatters(Module *module) { return irc_apply_once(module, "core.scatter", sort_targets, NULL); }
