// Softmax and the norms are reductions along a row followed by a map over it. This makes each such group one GPU
// kernel, in which the threads that reduce a row go on to write it.
#include "passes/cuda/ops.h"
#include "passes/inlining.h"

enum { MAX_MEMBERS = 8, MAX_DISTANCE = 64 };

typedef struct {
    Op *map;
    uint32_t row_axes;
    VEC(const Op *) members; // the map, and the ops whose results go nowhere else
    VEC(Reduction) stages;
    Map expanded;
} Group;

static bool is_member(const Group *group, const Op *op) {
    FOR_EACH (member, group->members)
        if (*member == op)
            return true;
    return false;
}

// A residual sum or a mask, which each stage can work out again as it passes along the row.
static bool feeds_rows(const Group *group, const Value *value) {
    if (!is_light_map(value) || element_count(value) != element_count(result(group->map, 0)) || !rank(value))
        return false;
    FOR_ALL (node, expr_nodes(body_of(value->op)))
        for (int i = 0; (*node)->kind == EXPR_LOAD && i < (*node)->count - 1; i++)
            if ((*node)->args[i]->axes >> (rank(value) - 1) & 1)
                return false;
    return true;
}

static bool may_join(const Group *group, const Op *op) {
    bool follows_reduce = false;
    FOR_EACH (value, op->operands)
        follows_reduce |= defined_by(*value, OP_CORE_REDUCE);
    if (op->kind != OP_CORE_REDUCE &&
        !(op->kind == OP_CORE_MAP && (follows_reduce || feeds_rows(group, result(op, 0)))))
        return false;
    FOR_EACH (user, result(op, 0)->users)
        if (!is_member(group, *user))
            return false;
    return true;
}

// Whether the load reads a member reduce at plain loop indices, one element for each position along the load's axes.
static bool reads_row_totals(const Group *group, const Expr *load) {
    Shape position, all = shape_indices(shape(result(group->map, 0)), 0);
    if (load->kind != EXPR_LOAD || !defined_by(load->tensor, OP_CORE_REDUCE) || !is_member(group, load->tensor->op) ||
        !load_position(load, &position))
        return false;
    for (int i = 0; i < position.rank; i++) {
        const Atom *atom = dim_as_atom(position.dims[i]);
        bool is_index = atom && atom->kind == ATOM_INDEX && atom->axis < all.rank &&
                        position.dims[i] == all.dims[atom->axis] && atom->args[0] == extent(load->tensor, i);
        if (!is_index && !dim_is(extent(load->tensor, i), 1))
            return false;
    }
    return true;
}

static const Expr *expand(const Expr *expr, void *context);

static const Expr *make_stage(Group *group, const Expr *load) {
    const Op *reduce = load->tensor->op;
    Reduction stage = reduction_of(reduce);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 0; i < load->count; i++)
        indices[i] = load->args[i]->dim;
    for (int i = 0; i < stage.space.rank; i++)
        indices[load->count + i] = dim_index(rank(result(group->map, 0)) + i, stage.space.dims[i]);
    stage.body = expr_rewrite(expr_substitute(stage.body, indices), expand, group);
    PUSH(&load->module->scratch, group->stages, stage);
    const Expr *total = expr_stage(load->module, stage.body->dtype, group->stages.count - 1);
    const Expr *epilogue = expr_substitute(epilogue_of(reduce), indices);
    return expr_rewrite(expr_replace(epilogue, expr_result(load->module, total->dtype), total), expand, group);
}

static const Expr *expand(const Expr *expr, void *context) {
    Group *group = context;
    if (expr->kind != EXPR_LOAD || !is_member(group, expr->tensor->op))
        return expr;
    const Expr *expanded = map_find_pointer(&group->expanded, expr);
    if (!expanded && defined_by(expr->tensor, OP_CORE_MAP)) {
        const Expr *body = inlined_load(expr);
        expanded = body ? expr_rewrite(body, expand, group) : expr;
    } else if (!expanded) {
        expanded = expr->axes == group->row_axes && reads_row_totals(group, expr) ? make_stage(group, expr) : expr;
    }
    map_put_pointer(&expr->module->scratch, &group->expanded, expr, expanded);
    return expanded;
}

// The innermost axis must lie within a row, so that neighbouring threads touch neighbouring elements.
static bool find_row_axes(Group *group) {
    uint32_t axes = varying_axes(shape(result(group->map, 0)), 0);
    FOR_ALL (node, expr_nodes(body_of(group->map)))
        if (reads_row_totals(group, *node) && (axes & ~(*node)->axes) > (*node)->axes) {
            group->row_axes = (*node)->axes;
            return true;
        }
    return false;
}

static void fuse_group_of(Op *map) {
    Arena *arena = &map->module->scratch;
    Group group = {.map = map};
    PUSH(arena, group.members, map);
    const Op *earlier = map->previous;
    for (int i = 0; earlier && i < MAX_DISTANCE && group.members.count < MAX_MEMBERS; i++, earlier = earlier->previous)
        if (may_join(&group, earlier))
            PUSH(arena, group.members, earlier);
    if (!find_row_axes(&group))
        return;
    const Expr *body = expr_rewrite(body_of(map), expand, &group);
    Builder b = builder_before(map);
    Op *rows = build_op(&b, OP_CUDA_ROWS);
    set_int(rows, "row_axes", group.row_axes);
    FOR_EACH (stage, group.stages)
        rows_add_stage(rows, *stage);
    op_set_expr(rows, "body", body);
    give_reason(rows, "generated: one kernel reduces each row and then writes it");
    irc_replace_op(&b, map, op_add_result(rows, result(map, 0)->type));
}

// From the last op back, so that a group is seen from its end.
static void fuse_in_block(Block *block) {
    FOR_OPS_BACKWARDS (op, block) {
        FOR_EACH (inner, op->blocks)
            fuse_in_block(*inner);
        if ((op->kind == OP_CORE_MAP || op->kind == OP_CORE_REDUCE) && !result(op, 0)->users.count)
            op_erase(op); // a group has taken it in
        else if (op->kind == OP_CORE_MAP)
            fuse_group_of(op);
    }
}

bool fuse_rows(Module *module) {
    fuse_in_block(module->body);
    return true;
}
