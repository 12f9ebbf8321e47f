#include "passes/boxes.h"

#include "ir/core/storage.h"

enum { GREATEST_UNIT = 16 };

static const Box whole = {.span = -1};

Shape box_extents(const Box *box, const Value *value) {
    Shape extents = shape(value);
    for (int axis = 0; axis < extents.rank; axis++)
        if (!is_whole_along(box, axis))
            extents.dims[axis] = axis == box->span ? box_length(box) : dim_like(extents.dims[axis], 1);
    return extents;
}

// The least box around it that is points, then perhaps a span, and then whole from some axis before `limit` on.
static Box contiguous_hull(Box box, const Value *value, int limit) {
    int axis = 0;
    while (axis < limit && (box.points >> axis & 1 || dim_is(extent(value, axis), 1)))
        axis++;
    box.points &= (1U << axis) - 1;
    box.span = box.span <= axis && box.span < limit ? box.span : -1;
    return box;
}

bool is_contiguous(const Box *box, const Value *value) {
    Box hull = contiguous_hull(*box, value, rank(value));
    return hull.points == box->points && hull.span == box->span;
}

typedef struct {
    const Dim *low, *high; // both null where nothing is known
} Bounds;

static Bounds bounds_of(const Dim *dim, const Box *box);

static Bounds bounds_of_atom(const Atom *atom, const Box *box) {
    if (atom->kind == ATOM_INDEX && (atom->axis >= MAX_RANK || is_whole_along(box, atom->axis)))
        return (Bounds){dim_like(atom->dim, 0), dim_plus(atom->args[0], -1)};
    if (atom->kind == ATOM_INDEX)
        return (Bounds){box->first[atom->axis], atom->axis == box->span ? box->last : box->first[atom->axis]};
    if (atom->kind != ATOM_MIN && atom->kind != ATOM_MAX && atom->kind != ATOM_DIV)
        return (Bounds){0};
    Bounds a = bounds_of(atom->args[0], box), b = bounds_of(atom->args[1], box);
    if (!a.low || !b.low || (atom->kind == ATOM_DIV && (b.low != b.high || b.low->facts.low < 0)))
        return (Bounds){0};
    return (Bounds){dim_apply(atom->kind, a.low, b.low, NULL), dim_apply(atom->kind, a.high, b.high, NULL)};
}

// Over a box of the loops, and all steps of the loops that the box does not name.
static Bounds bounds_of(const Dim *dim, const Box *box) {
    Bounds sum = {dim_like(dim, 0), dim_like(dim, 0)};
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        const Dim *factor = dim_like(dim, term->factor), *one = dim_like(dim, 1);
        Bounds moving = {one, one};
        for (int i = 0; i < term->degree; i++) {
            const Atom *atom = term->atoms[i];
            Bounds own = atom->facts.axes ? bounds_of_atom(atom, box) : (Bounds){atom->dim, atom->dim};
            if (!own.low || (own.low != own.high && moving.low != moving.high))
                return (Bounds){0};
            if (own.low == own.high)
                factor = dim_mul(factor, own.low);
            else
                moving = own;
        }
        bool rises = factor->facts.low >= 0;
        if (!rises && factor->facts.high > 0 && moving.low != moving.high)
            return (Bounds){0};
        sum.low = dim_add(sum.low, dim_mul(factor, rises ? moving.low : moving.high));
        sum.high = dim_add(sum.high, dim_mul(factor, rises ? moving.high : moving.low));
    }
    return sum;
}

// A load that is `guarded` may name a position outside its tensor.
static Box box_loaded(const Expr *load, const Box *computed, bool guarded) {
    Box box = whole;
    uint32_t along_span = computed->span < 0 ? 0 : 1U << computed->span;
    for (int axis = 0; axis < load->count; axis++) {
        const Dim *position = load->args[axis]->kind == EXPR_DIM ? load->args[axis]->dim : NULL;
        Bounds bounds = position ? bounds_of(position, computed) : (Bounds){0};
        if (!bounds.low)
            continue;
        bool overhangs = guarded && !(position->facts.low >= 0 &&
                                      dim_proves_at_most(dim_plus(position, 1), extent(load->tensor, axis)));
        box.first[axis] = bounds.low;
        if (position->facts.axes & along_span && box.span < 0) {
            box.span = axis;
            box.last = bounds.high;
            box.may_overhang = overhangs;
        } else if (position->facts.axes && !(position->facts.axes & ~computed->points) && !overhangs) {
            box.points |= 1U << axis;
        }
    }
    return box;
}

static Box box_around(Box a, const Box *b) {
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (a.points >> axis & 1 && !(b->points >> axis & 1 && a.first[axis] == b->first[axis]))
            a.points &= ~(1U << axis);
    a.span = a.span == b->span ? a.span : -1;
    if (a.span >= 0) {
        a.first[a.span] = dim_min(a.first[a.span], b->first[a.span]);
        a.last = dim_max(a.last, b->last);
        a.may_overhang |= b->may_overhang;
    }
    return a;
}

bool computes_boxes(KernelKinds kernels, const Op *op) {
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR && attr->expr->may_fail) // which failure comes first would depend on the tiles
            return false;
    const KernelKind *kernel = is_kernel(op) ? kernel_of(kernels, op) : NULL;
    return kernel ? kernel->reading && kernel->reading(op, 0) : IS_ANY_OF(op, OP_CORE_MAP, OP_CORE_REDUCE);
}

Box box_read(KernelKinds kernels, const Op *op, const Box *computed, int index) {
    const Value *value = operand(op, index);
    if (index < named_operand_count(op)) {
        const Expr *load = kernel_of(kernels, op)->reading(op, index);
        return load ? contiguous_hull(box_loaded(load, computed, true), value, rank(value) - 1) : whole;
    }
    Exprs nodes = op_expr_nodes(op);
    bool guarded = false, is_first = true;
    FOR_EACH (node, nodes)
        guarded |= (*node)->kind == EXPR_GUARD;
    Box box = whole;
    FOR_EACH (node, nodes)
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == value) {
            Box loaded = box_loaded(*node, computed, guarded);
            box = is_first ? loaded : box_around(box, &loaded);
            is_first = false;
        }
    return box;
}

static Box first_tile(const Value *out, Tiling tiling, const Dim *grains_before) {
    Box box = {tiling.outer_axes, .span = tiling.axis};
    for (int axis = 0; axis < rank(out); axis++)
        box.first[axis] = dim_index(axis, extent(out, axis));
    if (box.span >= 0) {
        box.first[box.span] = dim_times(grains_before, tiling.grain);
        box.last = dim_plus(dim_times(dim_add(grains_before, tiling.tile), tiling.grain), -1);
    }
    return box;
}

static Box box_needed(KernelKinds kernels, Members members, int index) {
    Box box = whole;
    bool is_first = true;
    for (const Member *user = members.items + index + 1; user < members.items + members.count; user++)
        for (int i = 0; i < user->op->operands.count; i++)
            if (operand(user->op, i) == result(members.items[index].op, 0)) {
                Box read = box_read(kernels, user->op, &user->box, i);
                box = is_first ? read : box_around(box, &read);
                is_first = false;
            }
    return box;
}

// A span whose length changes from tile to tile has no known capacity, so the whole axis takes its place.
static Member settle(Op *op, Box box, const Dim *next_tile) {
    const Value *out = result(op, 0);
    if (box.span >= 0 && box_length(&box)->facts.axes)
        box.span = -1;
    Member member = {op, .box = named_operand_count(op) ? contiguous_hull(box, out, rank(out) - 1) : box};
    if (member.box.span >= 0) {
        const Dim *indices[MAX_AXES] = {[TILE_LOOP] = next_tile};
        member.capacity = dim_min(box_length(&box), extent(out, box.span));
        member.overlaps = !dim_proves_at_most(dim_plus(box.last, 1), dim_substitute(box.first[box.span], indices));
        member.unit =
            dividing_unit(box.first[box.span], dividing_unit(box_length(&box), member.overlaps ? 1 : GREATEST_UNIT));
    }
    return member;
}

static bool are_same(const Box *a, const Box *b) {
    bool are = a->points == b->points && a->span == b->span && a->span >= 0 && a->last == b->last;
    for (int axis = 0; are && axis < MAX_RANK; axis++)
        are = is_whole_along(a, axis) || a->first[axis] == b->first[axis];
    return are;
}

static bool can_overwrite(const Member *map, const Member *earlier, const Member *end) {
    Value *old = result(earlier->op, 0), *out = result(map->op, 0);
    bool can = map->op->kind == OP_CORE_MAP && !map->overlaps && are_same(&map->box, &earlier->box) &&
               shape_equal(shape(old), shape(out)) && dtype_size(dtype(old)) == dtype_size(dtype(out)),
         is_read = false;
    for (const Member *later = map + 1; can && later < end; later++)
        FOR_EACH (value, later->op->operands)
            can &= *value != old;
    FOR_ALL (node, can ? expr_nodes(body_of(map->op)) : (Exprs){0})
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == old)
            is_read = true, can &= *node == load_element(old);
    return can && is_read;
}

// A map's arithmetic then hides the wait for the result's memory.
static bool can_lie_in_result(const Member *earlier, const Member *last) {
    return earlier->op->kind == OP_CORE_MAP && !earlier->overwrites && !home_of(result(last->op, 0)) &&
           is_contiguous(&last->box, result(last->op, 0));
}

Members tile_members(Arena *arena, KernelKinds kernels, Ops ops, Tiling tiling) {
    Members members = {NEW(arena, Member, ops.count), ops.count, ops.count};
    const Dim *grains = dim_index(TILE_LOOP, dim_like(tiling.tile, INT64_MAX));
    for (int i = ops.count - 1; i >= 0; i--) {
        members.items[i].op = ops.items[i];
        Box box =
            i == ops.count - 1 ? first_tile(result(ops.items[i], 0), tiling, grains) : box_needed(kernels, members, i);
        members.items[i] = settle(ops.items[i], box, dim_add(grains, tiling.tile));
    }
    for (Member *member = members.items, *end = member + members.count; member < end; member++)
        for (const Member *earlier = members.items; earlier < member; earlier++)
            if (can_overwrite(member, earlier, end) && (member < end - 1 || can_lie_in_result(earlier, member)))
                member->overwrites = result(earlier->op, 0);
    return members;
}

Shape held_extents(const Member *member) {
    Shape extents = box_extents(&member->box, result(member->op, 0));
    return member->box.span < 0 ? extents : shape_with(extents, member->box.span, member->capacity);
}
