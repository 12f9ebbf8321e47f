#include "ir/core/group.h"

#include "ir/infer.h"

Tiling tiling_of(const Op *group) {
    Tiling tiling = {0, -1, attr_int(group, "grain"), attr_item(group, "tile", 0)->dim};
    FOR_ALL (axis, attr_items(attr_find(group, "axes"))) {
        tiling.outer_axes |= tiling.axis < 0 ? 0 : 1U << tiling.axis;
        tiling.axis = (int)axis->integer;
    }
    return tiling;
}

static bool is_operand(const Op *op, const Value *value) {
    FOR_EACH (each, op->operands)
        if (*each == value)
            return true;
    return false;
}

Op *build_group(Ops members, Tiling tiling) {
    Op *last = members.items[members.count - 1];
    Builder b = builder_after(last);
    Op *group = build_op(&b, OP_CORE_GROUP);
    int64_t axes[MAX_RANK], count = 0;
    for (int axis = 0; axis <= tiling.axis; axis++)
        if (tiling.outer_axes >> axis & 1 || axis == tiling.axis)
            axes[count++] = axis;
    set_ints(group, "axes", (int)count, axes);
    set_int(group, "grain", tiling.grain);
    set_dims(group, "tile", SHAPE(tiling.tile));
    replace_uses(result(last, 0), op_add_result(group, result(last, 0)->type));
    result(last, 0)->name = NULL;

    Block *body = op_add_block(group);
    Op *yield = build_op_on(&(Builder){b.module, body, NULL, b.location}, OP_CORE_YIELD, result(last, 0));
    FOR_EACH (member, members) {
        op_move_before(*member, yield);
        op_absorb_location(group, (*member)->location);
        FOR_EACH (value, (*member)->operands)
            if ((*value)->block != body && !is_operand(group, *value))
                op_add_operand(group, *value);
    }
    return group;
}

void dissolve_group(Op *group) {
    Block *body = group->blocks.items[0];
    replace_uses(result(group, 0), operand(body->last, 0));
    while (body->first != body->last)
        op_move_before(body->first, group);
    op_erase(group);
}

static bool verify_tiling(const Op *group) {
    int64_t previous = -1;
    FOR_ALL (axis, attr_items(attr_find(group, "axes"))) {
        if (axis->integer <= previous || axis->integer >= rank(result(group, 0)))
            return op_error(group, "its axes must be some of its result's, in order");
        previous = axis->integer;
    }
    return (attr_int(group, "grain") > 0 && attr_int(group, "grain") <= INT32_MAX && attr_count(group, "tile") == 1 &&
            tiling_of(group).tile->facts.low > 0) ||
           op_error(group, "its grain and its one tile must be positive");
}

static bool verify_group(Op *group) {
    Block *body = group->blocks.items[0];
    const Value *last = operand(body->last, 0);
    if (!verify_tiling(group) || !infer_block(body))
        return false;
    if (last->op != body->last->previous || !type_equal(&last->type, &result(group, 0)->type))
        return op_error(group, "it must yield the result of its last member, which has the type of its own");
    FOR_MEMBERS(member, group) {
        if (!is_kernel(member))
            return op_error(member, "only a kernel can be a member of a group");
        FOR_EACH (value, member->operands)
            if ((*value)->block != body && !is_operand(group, *value))
                return op_error(member, "it uses %%%s, which is no operand of its group", value_name(*value));
    }
    return true;
}

OP(CORE_GROUP, "core.group", "...", "axes:ints grain:int tile:dims", "out", verify_group, .traits = IS_CORE | IS_KERNEL | IS_CHOSEN | HAS_BODY)
