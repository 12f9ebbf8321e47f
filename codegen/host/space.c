#include "codegen/host/space.h"

enum { GATHER_COST = 10 };

static const Expr *drop_settled_guard(const Expr *expr, void *context) {
    if (expr->kind != EXPR_GUARD || expr->args[0]->may_fail)
        return expr;
    FOR_ALL (condition, conjuncts_of(expr->args[0]))
        if (*condition == expr_zero(expr->module, DT_BOOL))
            return expr->args[2];
    return expr;
}

static const Expr *substitute(const Expr *expr, const Dim *const indices[MAX_AXES]) {
    return expr ? expr_rewrite(expr_substitute(expr, indices), drop_settled_guard, NULL) : NULL;
}

const Expr *with_index(const Expr *expr, int axis, const Dim *index) {
    const Dim *indices[MAX_AXES] = {0};
    indices[axis] = index;
    return substitute(expr, indices);
}

// `indices` gives each old index in terms of the new loops.
static Space rearranged(const Space *old, Shape extents, Shape steps, const Dim *const indices[MAX_AXES]) {
    return (Space){extents, steps, substitute(old->place, indices), substitute(old->value, indices),
                   substitute(old->body, indices)};
}

static int loop_count(const Space *space) { return space->extents.rank + space->steps.rank; }

Space with_innermost(Space space, int axis) {
    Space moved = space;
    bool is_step = axis >= space.extents.rank;
    int first = is_step ? space.extents.rank : 0, last = is_step ? loop_count(&space) - 1 : row_axis(&space);
    const Dim *indices[MAX_AXES] = {0};
    for (int old = axis; old <= last; old++) {
        int new = old == axis ? last : old - 1;
        (is_step ? moved.steps.dims : moved.extents.dims)[new - first] = extent_along(&space, old);
        indices[old] = dim_index(new, extent_along(&space, old));
    }
    return rearranged(&space, moved.extents, moved.steps, indices);
}

Space part_of(Space space, int axis, const Dim *from, const Dim *to) {
    const Dim *indices[MAX_AXES] = {0}, *length = dim_sub(to, from);
    indices[axis] = dim_add(dim_index(axis, length), from);
    return rearranged(&space, shape_with(space.extents, axis, length), space.steps, indices);
}

// A divisor of the index along `axis` by which the loop is worth splitting, or null.
static const Dim *divisor_in(const Dim *dim, int axis, const Dim *extent) {
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; i < term->degree; i++) {
            const Atom *atom = term->atoms[i];
            if (atom->kind == ATOM_INDEX || !(atom->facts.axes >> axis & 1))
                continue;
            const Dim *divisor = atom->kind == ATOM_DIV && dim_stride(atom->args[0], axis) ? atom->args[1] : NULL;
            if (divisor && !divisor->facts.axes && divisor != extent && divisor->facts.low >= 0 &&
                (atom->args[0] == dim_index(axis, extent) ||
                 (dim_is_constant(divisor) && dim_value(divisor) <= MOST_PHASES)) &&
                dim_is(dim_mod(extent, divisor), 0))
                return divisor;
            if ((divisor = divisor_in(atom->args[0], axis, extent)))
                return divisor;
        }
    return NULL;
}

static const Dim *divisor_of(const Space *space, int axis) {
    FOR_ALL (node, expr_nodes(space->body ? space->body : space->value)) {
        const Dim *offset = (*node)->kind == EXPR_LOAD ? load_offset(*node) : NULL;
        const Dim *divisor = offset ? divisor_in(offset, axis, space->extents.dims[axis]) : NULL;
        if (divisor)
            return divisor;
    }
    return NULL;
}

static Space split(Space space, int axis, const Dim *divisor) {
    const Dim *indices[MAX_AXES] = {0}, *quotient = dim_div(space.extents.dims[axis], divisor);
    indices[axis] = dim_add(dim_mul(dim_index(axis, quotient), divisor), dim_index(axis + 1, divisor));
    for (int later = axis + 1; later < loop_count(&space); later++)
        indices[later] = dim_index(later + 1, extent_along(&space, later));
    return rearranged(&space, shape_insert(shape_with(space.extents, axis, divisor), axis, quotient), space.steps,
                      indices);
}

static Shape renumbered(Nest nest, int first_axis, const Dim *indices[MAX_AXES]) {
    for (int i = 0; i < nest.count; i++)
        indices[nest.axes[i]] = dim_index(first_axis + i, nest.extents[i]);
    return shape_of(nest.count, nest.extents);
}

static Space merged(Space space) {
    const Expr *items[] = {space.place, space.value, space.body};
    Exprs exprs = {items, space.body ? 3 : 2, 3};
    const Dim *indices[MAX_AXES] = {0}, *one = dim_constant(&space.place->module->dims, 1);
    for (int axis = 0; axis < loop_count(&space); axis++)
        indices[axis] = dim_like(one, 0);
    Shape extents = renumbered(merge_loops(space.extents, 0, exprs), 0, indices);
    extents = extents.rank ? extents : SHAPE(one);
    Shape steps = renumbered(merge_loops(space.steps, space.extents.rank, exprs), extents.rank, indices);
    return rearranged(&space, extents, steps, indices);
}

Space simplified(Space space) {
    for (int axis = space.extents.rank - 1; axis >= 0 && space.extents.rank < MAX_RANK; axis--) {
        const Dim *divisor = divisor_of(&space, axis);
        if (divisor)
            space = split(space, axis++, divisor);
    }
    space = merged(space);
    for (int axis = 0; axis < row_axis(&space); axis++)
        if (load_cost(space.place, axis) == 1 && load_cost(space.place, row_axis(&space)) != 1)
            return with_innermost(space, axis);
    return space;
}

int load_cost(const Expr *load, int axis) {
    const Dim *stride = load_stride(load, axis);
    if (is_unit_stride(stride))
        return !dim_is(stride, 0);
    return is_small_stride(stride) ? 2 * (int)(dim_value(stride) < 0 ? -dim_value(stride) : dim_value(stride))
                                   : GATHER_COST;
}

int loads_cost(const Expr *expr, int axis) {
    int cost = 0;
    FOR_ALL (node, expr_nodes(expr))
        cost += (*node)->kind == EXPR_LOAD ? load_cost(*node, axis) : 0;
    return cost;
}

bool may_be_in_place(const Space *space) {
    FOR_ALL (node, expr_nodes(space->value)) {
        bool is_in_step = (*node)->kind == EXPR_LOAD && dtype_size((*node)->dtype) == dtype_size(space->place->dtype);
        for (int axis = 0; is_in_step && axis < space->extents.rank; axis++)
            is_in_step = load_stride(*node, axis) == load_stride(space->place, axis);
        if (is_in_step)
            return true;
    }
    return false;
}
