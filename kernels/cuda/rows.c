// A softmax or a norm as one GPU kernel, in which the threads that reduce a row go on to write it. The reduces of the
// group become its stages, and the maps are computed wherever they are read.
#include "passes/cuda/ops.h"
#include "passes/groups.h"
#include "passes/inlining.h"
#include "passes/kernel.h"

typedef struct {
    Op *map;
    uint32_t row_axes;
    VEC(Reduction) stages;
    Map expanded;
} Group;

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
    if (expr->kind != EXPR_LOAD || expr->tensor->block != group->map->block)
        return expr;
    const Expr *expanded = map_find_pointer(&group->expanded, expr);
    if (!expanded && defined_by(expr->tensor, OP_CORE_MAP)) {
        const Expr *body = inlined_load(expr);
        expanded = body ? expr_rewrite(body, expand, group) : expr;
    } else if (!expanded) {
        expanded = expr->axes == group->row_axes && reads_row_totals(expr, result(group->map, 0))
                       ? make_stage(group, expr)
                       : expr;
    }
    map_put_pointer(&expr->module->scratch, &group->expanded, expr, expanded);
    return expanded;
}

static double cost(Builder *b, const Op *op) {
    FOR_MEMBERS(member, op)
    if (!IS_ANY_OF(member, OP_CORE_MAP, OP_CORE_REDUCE))
        return irc_decline(b, "it has more than maps and reduces");
    return last_member(op)->kind == OP_CORE_MAP ? 0.5 : irc_decline(b, "it does not end in a map");
}

// A member that the stages still load stays, as a kernel of its own.
static bool build(Builder *b, Op *op, void *context) {
    Tiling tiling = tiling_of(op);
    Group group = {last_member(op), .row_axes = tiling.outer_axes | (tiling.axis < 0 ? 0 : 1U << tiling.axis)};
    Ops members = list_ops(&b->module->scratch, group.map->block, IS_KERNEL);
    const Expr *body = expr_rewrite(body_of(group.map), expand, &group);
    dissolve_group(op);
    Builder before = builder_before(group.map);
    Op *rows = build_op(&before, OP_CUDA_ROWS);
    set_int(rows, "row_axes", group.row_axes);
    FOR_EACH (stage, group.stages)
        rows_add_stage(rows, *stage);
    op_set_expr(rows, "body", body);
    give_reason(rows, "generated: one kernel reduces each row and then writes it");
    replace_uses(result(group.map, 0), op_add_result(rows, result(group.map, 0)->type));
    for (int i = members.count - 1; i >= 0; i--)
        if (!used_result(members.items[i]))
            op_erase(members.items[i]);
    return true;
}

static const KernelKind rows = {"rows", ON_GPU, "core.group", "fuse_rows", cost, .build = build};

EXTENSION(registry) { add_kernel(registry, &rows); }
