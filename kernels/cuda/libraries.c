// Dense f32 matmuls and convs go to cuBLASLt and cuDNN, which can add a bias and a residual and apply relu. The rest of
// the epilogue becomes a map after the call. All other work is generated.
#include "passes/passes.h"
#include "passes/patterns.h"

// Tensor cores take rows of 16-bit floats in multiples of 16 bytes. A result's rows that need padding get whole
// sectors. The depth gets no more than it needs: with 3 channels as 16, cuDNN has no tensor-core engine for ViT.
enum { CORE_MULTIPLE = 8, SECTOR_MULTIPLE = 16 };

// The tensor, if `expr` is one f32 for each column of the op's result.
static Value *as_bias(const Op *op, const Expr *expr) {
    Shape out = shape(result(op, 0));
    bool fits = expr->kind == EXPR_LOAD && element_count(expr->tensor) == shape_last(out) &&
                load_offset(expr) == dim_index(out.rank - 1, shape_last(out));
    return fits ? expr->tensor : NULL;
}

// The tensor, if `expr` is one f32 for each element of the op's result.
static Value *as_residual(const Op *op, const Expr *expr) {
    bool fits = expr->kind == EXPR_LOAD && element_count(expr->tensor) == element_count(result(op, 0)) &&
                load_offset(expr) == load_offset(load_element(result(op, 0)));
    return fits ? expr->tensor : NULL;
}

// The start of an epilogue that the library takes over, and what remains in terms of the call's result.
typedef struct {
    Value *bias, *residual;
    bool relu;
    const Expr *rest;
} Split;

static Split split_epilogue(const Op *op, const Expr *called, bool takes_residual) {
    const Expr *epilogue = attr_expr(op, "epilogue"), *taken = expr_result(op->module, DT_F32);
    Split split = {.rest = expr_replace(epilogue, taken, called)};
    Exprs nodes = expr_nodes(epilogue);
    FOR_EACH (item, nodes) { // a node comes after its arguments, so the sums are met before the relu
        const Expr *node = *item;
        bool adds = node->kind == EXPR_ADD && (node->args[0] == taken || node->args[1] == taken);
        const Expr *addend = adds ? node->args[node->args[0] == taken] : NULL;
        Split longer = split;
        if (addend && !split.bias && as_bias(op, addend))
            longer.bias = addend->tensor;
        else if (addend && !split.residual && takes_residual && as_residual(op, addend))
            longer.residual = addend->tensor;
        else if (!(longer.relu = node == expr_binary(EXPR_MAX, taken, expr_like(taken, 0))))
            continue;
        longer.rest = expr_replace(epilogue, node, called);
        if (!split.relu && !longer.rest->uses_result) {
            split = longer;
            taken = node;
        }
    }
    return split;
}

static const Dim *padded_extent(const Dim *size, int multiple) {
    return dim_value(size) % CORE_MULTIPLE ? dim_times(dim_ceil_div(size, dim_like(size, multiple)), multiple) : size;
}

// With zeros.
static Value *build_padded(Builder *b, Value *x, int axis, const Dim *size) {
    if (extent(x, axis) == size)
        return x;
    Shape extents = shape_with(shape(x), axis, size), at = shape_indices(extents, 0);
    const Expr *element = expr_load(x, at);
    return build_map(b, extents,
                     expr_guard(expr_less(b->module, at.dims[axis], extent(x, axis)), element, expr_like(element, 0)));
}

static Value *call_library(Builder *b, const Op *op, const Options *options) {
    bool is_conv = op->kind == OP_CORE_CONV;
    Value *x = operand(op, 0), *weights = operand(op, 1);
    Shape out = shape(result(op, 0));
    const Dim *columns = shape_last(out);
    int last = rank(weights) - 1;
    if (options->precision >= PRECISION_F16 && is_constant(weights) && (!is_conv || attr_int(op, "groups") == 1) &&
        shape_last(shape(x)) == extent(weights, last - 1)) {
        const Dim *depth = padded_extent(extent(weights, last - 1), CORE_MULTIPLE);
        columns = padded_extent(extent(weights, last), SECTOR_MULTIPLE);
        x = build_padded(b, x, rank(x) - 1, depth);
        weights = build_padded(b, build_padded(b, weights, last - 1, depth), last, columns);
    }
    weights = is_conv ? build_transpose(b, weights, (int[]){3, 0, 1, 2}) : weights;
    Op *call = build_op(b, is_conv ? OP_CUDA_CONV : OP_CUDA_MATMUL);
    Value *called = op_add_result(call, tensor_type(DT_F32, shape_with(out, out.rank - 1, columns)));
    bool is_whole = columns == shape_last(out);
    Split split = split_epilogue(op, expr_load(called, shape_indices(out, 0)), is_whole);
    Builder before = builder_before(call);
    op_add_operand(call, x);
    op_add_operand(call, weights);
    if (split.bias)
        op_add_operand(
            call, is_whole
                      ? split.bias
                      : build_padded(&before, build_reshape(&before, split.bias, SHAPE(shape_last(out))), 0, columns));
    if (split.residual)
        op_add_operand(call, split.residual);
    FOR_EACH (attr, op->attrs)
        if (attr->kind != ATTR_EXPR)
            attr_set(call, *attr);
    attr_set(call, (Attr){"relu", ATTR_BOOL, .integer = split.relu});
    attr_set(call, (Attr){"residual", ATTR_BOOL, .integer = split.residual != NULL});
    attr_set(call, (Attr){"tf32", ATTR_BOOL, .integer = false});
    give_reason(call, is_conv ? "cuDNN: a dense conv, channels last" : "cuBLASLt: a matmul");
    return is_whole && split.rest == load_element(called) ? called : build_map(b, out, split.rest);
}

static const char *reason_to_generate(const Op *op) {
    if (dtype(operand(op, 0)) != DT_F32)
        return "generated: the libraries are used for f32";
    if (op->kind == OP_CORE_CONV && attr_int(op, "groups") > 1 && dim_is(extent(operand(op, 1), 2), 1))
        return "generated: a depthwise conv waits for memory, so it keeps its whole epilogue";
    return NULL;
}

static bool select_for(irc_rewriter *r, Op *op, void *options) {
    const char *reason = reason_to_generate(op);
    Value *chosen = reason ? build_as_loops(&r->builder, op) : call_library(&r->builder, op, options);
    if (reason)
        give_reason(chosen->op, reason);
    return irc_replace_op(r, op, chosen);
}

bool select_gpu_kernels(Module *module, const Options *options) {
    return irc_apply_once(module, "core.matmul core.conv", select_for, (void *)options);
}
