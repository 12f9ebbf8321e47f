// An activation is often nearly 0, so a shift after it takes up most of the digits that a narrow type has. Where only a
// product of each pixel alone reads it, the shift goes through the weights into that product's bias.
#include "passes/cuda/ops.h"
#include "passes/kept.h"

#include <math.h>

// 0 unless the expression is one number.
static double number_in(const Expr *expr) {
    if (expr->kind == EXPR_LOAD && is_constant(expr->tensor) && dim_is(element_count(expr->tensor), 1))
        return scalar_load(constant_data(expr->tensor), 0, DT_F32).real;
    return expr->kind == EXPR_CONSTANT ? expr->constant.real : 0;
}

// Whether it is 0 wherever a relu in it cuts off, as hardswish and its multiples are.
static bool is_rectified(const Expr *expr, int depth) {
    const Expr *const *args = expr->args;
    if (expr->kind == EXPR_MAX)
        return args[0] == expr_like(expr, 0) || args[1] == expr_like(expr, 0);
    return depth && (expr->kind == EXPR_MUL || expr->kind == EXPR_MIN || expr->kind == EXPR_DIV) &&
           (is_rectified(args[0], depth - 1) || (expr->kind != EXPR_DIV && is_rectified(args[1], depth - 1)));
}

static bool carry_shift(Builder *b, Op *op, void *context) {
    Value *x = operand(op, 0), *weights = operand(op, 1);
    bool takes_pixels = op->kind == OP_CORE_MATMUL ? rank(weights) == 2 : is_pointwise_conv(op);
    if (!takes_pixels || !is_constant(weights) || dtype(x) != DT_F32 || dim_is(element_count(weights), 0) ||
        is_kept(op))
        return irc_decline(b, "it is no product of each pixel by constant weights that is rounded");
    const Expr *shifted = x->op && x->users.count == 1 ? epilogue_of(x->op) : NULL;
    double shift = shifted && shifted->kind == EXPR_ADD ? number_in(shifted->args[1]) : 0;
    if (!isnormal(shift) || !is_rectified(shifted->args[0], 4))
        return irc_decline(b, "its input is no shifted activation that it alone reads");

    const Dim *width = shape_last(shape(weights));
    int64_t columns = dim_value(width);
    Biased old = find_bias(op);
    const float *data = constant_data(weights);
    float *bias = module_allocate(b->module, (size_t)columns * sizeof(float));
    for (int64_t column = 0; bias && column < columns; column++) {
        double sum = 0;
        for (int64_t i = column; i < dim_value(element_count(weights)); i += columns)
            sum += data[i];
        bias[column] = (float)(shift * sum + (old.bias ? ((const float *)constant_data(old.bias))[column] : 0));
        if (!isfinite(bias[column]))
            return irc_decline(b, "its bias would not be finite");
    }
    if (!bias)
        return irc_decline(b, "there is no memory for its bias");
    const Expr *added = expr_load(build_constant(b, tensor_type(DT_F32, SHAPE(width)), bias),
                                  SHAPE(shape_last(indices_of(result(op, 0)))));
    set_epilogue(op, expr_replace(epilogue_of(op), old.sum, expr_add(expr_result(b->module, DT_F32), added)));
    set_epilogue(x->op, shifted->args[0]);
    x->name = NULL; // it no longer is the value that the program named
    return true;
}

bool carry_shifts(Module *module) {
    return precision_on_gpu(options_of(module)) == PRECISION_F32 ||
           irc_apply_once(module, "core.conv core.matmul", carry_shift, NULL);
}
