// The place of the first greatest or least element. Core ops find the extreme, and then the least place that holds it;
// this kernel does both in one pass.
#include "kernels/cpu/rows.h"

static Shape row_steps(const Op *op) { return SHAPE(extent(operand(op, 0), 1)); }

OP(CPU_LOCATE, "cpu.locate", "x", "combiner:min|max", "out", NULL, .traits = KERNEL_TRAITS | IS_CHOSEN, .steps = row_steps)

// The reduce whose result the op looks for, if the two are what build_arg_extreme makes of a tensor of f32.
static const Op *extreme_sought(const Op *op) {
    const Expr *body = body_of(op);
    Shape space = space_of(op);
    if (combiner_of(op) != EXPR_MIN || body->kind != EXPR_SELECT || body->args[0]->kind != EXPR_EQ ||
        body->args[1] != expr_dim(shape_offset(&op->module->dims, space, shape_indices(space, rank(result(op, 0))))) ||
        body->args[2] != expr_dim(volume(op->module, space)))
        return NULL;
    const Expr *element = body->args[0]->args[0], *sought = body->args[0]->args[1];
    if (sought->kind != EXPR_LOAD || !defined_by(sought->tensor, OP_CORE_REDUCE) || sought->dtype != DT_F32 ||
        sought != load_element(sought->tensor) || !shape_equal(shape(sought->tensor), shape(result(op, 0))))
        return NULL;
    const Op *extreme = sought->tensor->op;
    ExprKind combiner = combiner_of(extreme);
    bool matches = (combiner == EXPR_MIN || combiner == EXPR_MAX) && body_of(extreme) == element &&
                   shape_equal(space_of(extreme), space) && epilogue_of(extreme)->kind == EXPR_RESULT &&
                   element->kind == combiner &&
                   element->args[1] == expr_constant(op->module, DT_F32, combiner_identity(combiner, DT_F32));
    return matches ? extreme : NULL;
}

static bool locate(Builder *b, Op *op, void *context) {
    const Op *extreme = extreme_sought(op);
    if (!extreme)
        return irc_decline(b, "it is no argmax or argmin of f32");
    const Expr *load = body_of(extreme)->args[0];
    Shape rows = shape(result(op, 0)), extents;
    if (!reads_as_rows(load, rows, space_of(op), &extents))
        return irc_decline(b, "its rows are not those of one tensor");
    Op *search = build_op_on(b, OP_CPU_LOCATE, build_view(b, load->tensor, extents));
    set_word(search, "combiner", expr_kind_name(combiner_of(extreme)));
    Value *places = op_add_result(search, tensor_type(DT_I64, rows));
    const Expr *finished = expr_replace(epilogue_of(op), expr_result(b->module, DT_I64), load_element(places));
    return irc_replace_op(b, op, build_map(b, rows, finished));
}

static bool locate_extremes(Module *module) { return irc_apply_once(module, "core.reduce", locate, NULL); }

static void describe(const Op *op, Binding *binding) {
    const Value *x = operand(op, 0);
    Problem *p = &binding->problem;
    p->batches = extent(x, 0), p->depth = extent(x, 1), p->columns = extent(x, 2);
    PUSH(&op->module->arena, binding->own, constant(op, combiner_of(op) == EXPR_MAX));
}

extern const Embedded extreme_template[];
static const KernelKind kernel = {"locate", ON_CPU, .op = OP_CPU_LOCATE, extreme_template, describe};

EXTENSION(registry) {
    Step step = {"locate_extremes", locate_extremes, .conditions = AT_O2 | ON_CPU,
                 "makes an argmax or an argmin one pass"};
    add_pass(registry, step, IRC_BEFORE, "select_recurrences");
    add_kernel(registry, &kernel);
}
