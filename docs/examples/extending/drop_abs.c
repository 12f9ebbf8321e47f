// A pass: abs(abs(x)) is abs(x).
#include "passes/pass.h"

static const Expr *simplify(const Expr *expr, void *context) {
    return expr->kind == EXPR_ABS && expr->args[0]->kind == EXPR_ABS ? expr->args[0] : expr;
}

static bool rewrite(Builder *b, Op *map, void *context) {
    const Expr *body = expr_rewrite(body_of(map), simplify, NULL);
    if (body == body_of(map))
        return irc_decline(b, "it takes no abs of an abs");
    op_set_expr(map, "body", body);
    return true;
}

static bool drop_abs(Module *module) { return irc_apply_once(module, "core.map", rewrite, NULL); }

EXTENSION(registry) {
    Step step = {"drop_abs", drop_abs, .conditions = AT_O2, "drops an abs of an abs"};
    add_pass(registry, step, IRC_AFTER, "fuse");
}
