// Restates each member of a group as a kernel over its box. The ops and values made here are only for the emitter.
#include "codegen/host/group_code.h"
#include "ir/core/storage.h"

static Op *detached(const Op *op) {
    Arena *arena = &op->module->arena;
    Op *copy = NEW(arena, Op, 1);
    *copy = (Op){op->kind, op->name, op->location, .results = op->results, .blocks = op->blocks, .module = op->module};
    FOR_EACH (value, op->operands)
        PUSH(arena, copy->operands, *value);
    FOR_EACH (attr, op->attrs)
        if (!text_equal(attr->name, "home"))
            attr_set(copy, *attr);
    return copy;
}

Op *with_stored_loads(const Op *op) {
    Op *copy = detached(op);
    for (int i = named_operand_count(op); i < op->operands.count; i++)
        copy->operands.items[i] = owner_of(operand(op, i));
    FOR_EACH (attr, copy->attrs)
        if (attr->kind == ATTR_EXPR)
            attr->expr = as_stored(attr->expr);
    return copy;
}

// `home` may be null.
static Value *stand_in(const Value *like, Shape extents, const Expr *home) {
    Module *module = module_of(like);
    Op *op = NEW(&module->arena, Op, 1);
    *op = (Op){home ? OP_CORE_ALIAS : OP_CORE_ROOM, .module = module};
    if (home)
        attr_set(op, (Attr){"home", ATTR_EXPR, .expr = home});
    return op_add_result(op, tensor_type(dtype(like), extents));
}

static const Callee *callee_of(const GroupCode *group, const Value *value) {
    FOR_EACH (callee, group->callees)
        if (callee->held && result(callee->member.op, 0) == value)
            return callee;
    return NULL;
}

// A span keeps its positions, since the caller moves the pointer back by where it starts.
static const Expr *load_held(const Expr *expr, void *group) {
    const Callee *callee = expr->kind == EXPR_LOAD ? callee_of(group, expr->tensor) : NULL;
    if (!callee)
        return expr;
    const Expr *position[MAX_RANK] = {0};
    for (int axis = 0; axis < expr->count; axis++)
        position[axis] =
            callee->member.box.points >> axis & 1 ? expr_dim(constant(callee->member.op, 0)) : expr->args[axis];
    return expr_gather(callee->held, position);
}

static const Dim *start_along(const Box *box, int axis, const Value *value) {
    return is_whole_along(box, axis) ? dim_like(extent(value, axis), 0) : box->first[axis];
}

static Value *part_of(GroupCode *group, Value *value, const Box *box) {
    Shape extents = box_extents(box, value), at = shape_indices(extents, 0);
    for (int axis = 0; axis < at.rank; axis++)
        at.dims[axis] = dim_add(at.dims[axis], start_along(box, axis, value));
    return stand_in(value, extents, as_stored(expr_rewrite(expr_load(value, at), load_held, group)));
}

static Box within_tensor(Box box, const Value *value) {
    if (box.span >= 0 && box.may_overhang) {
        const Dim **first = &box.first[box.span];
        *first = dim_max(*first, dim_like(*first, 0));
        box.last = dim_max(dim_min(box.last, dim_plus(extent(value, box.span), -1)), dim_plus(*first, -1));
    }
    return box;
}

// A conv's windows start where they did in the whole input.
static void move_padding(Op *conv, const Op *whole, const Box *computed, const Box *read) {
    const Dim *pads[2];
    for (int i = 0; i < 2; i++)
        pads[i] = dim_sub(dim_add(pad_along(whole, i), start_along(read, i + 1, operand(whole, 0))),
                          dim_times(start_along(computed, i + 1, result(whole, 0)), stride_along(whole, i)));
    set_dim_list(conv, "pads", 2, pads);
}

static Op *over_box(GroupCode *group, const Op *whole, const Box *box) {
    Op *op = detached(whole);
    op->results = part_of(group, result(whole, 0), box)->op->results;
    Shape at = indices_of(result(op, 0));
    const Dim *indices[MAX_AXES] = {0};
    for (int axis = 0; axis < at.rank; axis++)
        indices[axis] = dim_add(at.dims[axis], start_along(box, axis, result(whole, 0)));
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR)
            attr->expr = expr_rewrite(expr_substitute(attr->expr, indices), load_held, group);
    for (int i = 0; i < op->operands.count; i++) {
        Value **value = &op->operands.items[i];
        if (i >= named_operand_count(op)) {
            *value = callee_of(group, *value) ? callee_of(group, *value)->held : *value;
            continue;
        }
        Box read = within_tensor(box_read(group->kernels, whole, box, i), *value);
        if (i == 0 && attr_find(op, "pads"))
            move_padding(op, whole, box, &read);
        *value = part_of(group, *value, &read);
    }
    return op;
}

// Of its slots, the emitter asks only whether it writes over an operand.
static Instr launch_of(GroupCode *group, const Callee *callee, Atoms symbols) {
    const Member *member = &callee->member;
    Arena *arena = &member->op->module->arena;
    Box box = member->box;
    for (int axis = 0; axis < MAX_RANK; axis++)
        box.first[axis] = symbols.items[axis]->dim;
    if (box.span >= 0) {
        box.first[box.span] = dim_times(box.first[box.span], member->unit);
        box.last =
            dim_plus(dim_add(box.first[box.span], dim_times(symbols.items[MAX_RANK]->dim, length_unit(member))), -1);
    }
    Instr launch = {INSTR_LAUNCH, over_box(group, member->op, &box), .symbols = symbols};
    Slot *written = NEW(arena, Slot, 1);
    PUSH(arena, launch.writes, (Access){.slot = written});
    FOR_EACH (value, member->op->operands)
        PUSH(arena, launch.reads, (Access){.slot = *value == member->overwrites ? written : NULL});
    return launch;
}

GroupCode *split_group(KernelKinds kernels, const Instr *launch) {
    Module *module = launch->op->module;
    Arena *arena = &module->arena;
    GroupCode *group = NEW(arena, GroupCode, 1);
    *group = (GroupCode){kernels, .held_bytes = constant(launch->op, 0)};
    Atoms symbols = {0};
    for (int i = 0; i <= MAX_RANK; i++)
        PUSH(arena, symbols, dim_as_atom(dim_late_symbol(&module->dims, i == MAX_RANK)));
    FOR_EACH (symbol, launch->symbols)
        PUSH(arena, symbols, *symbol);

    Ops ops = list_ops(arena, launch->op->blocks.items[0], IS_KERNEL);
    Members members = tile_members(arena, kernels, ops, tiling_of(launch->op));
    const Member *last = &members.items[members.count - 1];
    FOR_EACH (member, members) {
        Callee callee = {*member, .offset = group->held_bytes};
        if (member != last && result(member->op, 0) != last->overwrites)
            callee.held = stand_in(result(member->op, 0), held_extents(member), NULL);
        if (callee.held && member->overwrites)
            callee.offset = callee_of(group, member->overwrites)->offset;
        else if (callee.held)
            group->held_bytes = dim_add(
                callee.offset, dim_times(dim_ceil_div(byte_count(callee.held), constant(launch->op, CACHE_LINE_BYTES)),
                                         CACHE_LINE_BYTES));
        PUSH(arena, group->callees, callee);
    }
    FOR_EACH (callee, group->callees)
        callee->launch = launch_of(group, callee, symbols);
    return group;
}
