// A plugin for --check, --reduce and the reports of crashes. The variable FLAW names what it does.
#include "ir/infer.h"
#include "ir/paddle/paddle.h"
#include "passes/pass.h"

#include <stdlib.h>

static bool has(const char *flaw) { return getenv("FLAW") && text_is_one_of(flaw, getenv("FLAW")); }

static int descend(volatile const char *above) { // NOLINT(misc-no-recursion)
    volatile char frame[256] = {*above};
    return *above ? descend(frame) + frame[1] : 0;
}

static void end_if(const char *place) {
    if (!has(place))
        return;
    if (has("segfault"))
        *(volatile int *)8 = 1;
    if (has("overflow"))
        descend("x");
    if (has("abort"))
        abort();
    exit(0);
}

__attribute__((constructor)) static void load(void) { end_if("loading"); }

// my.shift(x, by) = x + by, along the last axis.
static bool infer_shift(irc_op *op) {
    end_if("inference");
    return set_result(op, 0, DT_F32, shape(operand(op, 0)));
}

static bool lower_shift(irc_rewriter *r, irc_op *op, void *context) {
    end_if("lowering");
    Value *x = operand(op, 0), *by = operand(op, 1);
    // This takes the range of `by` on trust, so it goes out of bounds where that is the shorter.
    const Dim *column = dim_plus(dim_index(rank(x) - 1, extent(by, 0)), has("off_by_one"));
    const Expr *body = (has("subtracts") ? expr_sub : expr_add)(load_element(x), expr_load(by, SHAPE(column)));
    return irc_replace_op(r, op, build_map(r, shape(x), body));
}

static Value *lower_twice(Builder *b, Op *op) {
    end_if("own_lowering");
    return build_map(b, shape(operand(op, 0)), expr_add(load_element(operand(op, 0)), load_element(operand(op, 0))));
}

OP(TWICE, "my.twice", "x", "", "out", infer_shift, lower_twice)

// The slope of hardsigmoid is 1/6, and not this.
static bool expand_hardswish(irc_rewriter *r, irc_op *op, void *context) {
    Value *gate = irc_build_op(r, "pd_op.hardsigmoid", IRC_VALUES(operand(op, 0)), "slope:0.2, offset:0.5");
    return irc_replace_op(r, op, irc_build_op(r, "pd_op.multiply", IRC_VALUES(operand(op, 0), gate), NULL));
}

static bool add_by_shift(irc_rewriter *r, irc_op *op, void *context) {
    end_if("pass");
    return has("uses_shift") &&
           irc_replace_op(r, op, irc_build_op(r, "my.shift", IRC_VALUES(operand(op, 0), operand(op, 1)), NULL));
}

static bool drop_addend(irc_rewriter *r, irc_op *op, void *context) { return irc_replace_op(r, op, operand(op, 0)); }

static void double_weights(Op *parameter) {
    for (int64_t i = 0; i < dim_value(element_count(result(parameter, 0))); i++)
        ((float *)parameter->weights)[i] *= 2;
}

static void take_bytes(Op *input) {
    Builder b = builder_after(input);
    Value *bytes = result(input, 0), *reals = irc_build_op(&b, "pd_op.cast", IRC_VALUES(bytes), "dtype:float32");
    replace_uses(bytes, reals);
    op_set_operand(reals->op, 0, bytes);
    Type *type = NEW(&input->module->arena, Type, 1);
    *type = *bytes->declared;
    type->dtype = DT_U8;
    bytes->declared = type;
}

static void give_argmax(Op *output) {
    Builder b = builder_before(output);
    op_set_operand(output, 0, irc_build_op(&b, "pd_op.argmax", IRC_VALUES(operand(output, 0)), "axis:-1"));
}

static bool early(Module *module) {
    if (has("doubles_weights"))
        double_weights(module_parameters(module).items[0]);
    if (has("takes_bytes"))
        take_bytes(list_ops(&module->arena, module->body, IS_INPUT).items[0]);
    if (has("gives_argmax"))
        give_argmax(list_ops(&module->arena, module->body, IS_OUTPUT).items[0]);
    return irc_apply(module, "pd_op.add", has("drops_addend") ? drop_addend : add_by_shift, NULL) &&
           (!has("wrong_slope") || irc_apply(module, "pd_op.hardswish", expand_hardswish, NULL));
}

static const Expr *next_element(const Expr *load, void *context) {
    Shape at;
    if (load->kind != EXPR_LOAD || load->count != 1 || !load_position(load, &at))
        return load;
    return expr_load(load->tensor, SHAPE(dim_plus(at.dims[0], 1)));
}

static const Expr *cos_for_sin(const Expr *expr, void *context) {
    return expr->kind == EXPR_SIN ? expr_unary(EXPR_COS, expr->args[0]) : expr;
}

static bool rewrite_expressions(Op *op, void *context) {
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR)
            op_set_expr(op, attr->name, expr_rewrite(attr->expr, has("late_load") ? next_element : cos_for_sin, NULL));
    return true;
}

static bool late(Module *module) {
    return !(has("late_load") || has("late_cos")) || walk_ops(module->body, rewrite_expressions, NULL);
}

EXTENSION(registry) {
    end_if("registering");
    irc_add_op(registry, "my.shift", "x by", "", "out", infer_shift, lower_shift);
    if (has("replaces_add"))
        irc_add_op(registry, "pd_op.add", "x y", "", "out", infer_shift, lower_shift);
    irc_add_pass(registry, "my.early", IRC_BEFORE, "lower_to_core", "", early);
    irc_add_pass(registry, "my.late", IRC_AFTER, "fuse", "", late);
}
