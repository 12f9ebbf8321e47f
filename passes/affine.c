#include "passes/affine.h"

#include "passes/inlining.h"

bool is_fixed_along(const Expr *expr, uint32_t axes) {
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && !is_constant((*node)->tensor))
            return false;
    return !expr->uses_result && !(expr->axes & ~axes);
}

AffineSteps affine_steps(const Expr *expr, const Expr *start, uint32_t axes) {
    Exprs nodes = expr_nodes(expr);
    Affine affine = {start, expr_like(start, 1), expr_like(start, 0)};
    AffineSteps steps = {0};
    for (;;) {
        PUSH(&expr->module->scratch, steps, affine);
        const Expr *parent = only_parent(nodes, affine.node);
        if (!parent || parent->count != 2)
            return steps;
        bool on_left = parent->args[0] == affine.node;
        bool scales = parent->kind == EXPR_MUL || (parent->kind == EXPR_DIV && on_left);
        bool shifts = parent->kind == EXPR_ADD || (parent->kind == EXPR_SUB && on_left);
        const Expr *other = parent->args[on_left];
        if (!(scales || shifts) || !is_fixed_along(other, axes))
            return steps;
        affine = (Affine){parent, scales ? expr_binary(parent->kind, affine.scale, other) : affine.scale,
                          expr_binary(parent->kind, affine.shift, other)};
    }
}

AffineSteps affine_epilogue(const Op *product) {
    int last = rank(result(product, 0)) - 1;
    AffineSteps steps = affine_steps(epilogue_of(product), expr_result(product->module, DT_F32), 1U << last);
    const Dim *indices[MAX_AXES] = {0};
    indices[last] = dim_index(0, extent(result(product, 0), last));
    FOR_EACH (step, steps)
        *step = (Affine){step->node, expr_substitute(step->scale, indices), expr_substitute(step->shift, indices)};
    return steps;
}
