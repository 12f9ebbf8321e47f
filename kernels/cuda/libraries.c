// Dense f32 products go to cuBLASLt and cuDNN. For a matmul or a conv they can add a bias and a residual and apply
// relu. The rest of the epilogue becomes a map after the call.
#include "passes/cuda/ops.h"
#include "passes/kernel.h"
#include "runtime/format.h"

// Tensor cores take rows of 16-bit floats in multiples of 16 bytes. A result's rows that need padding get whole
// sectors. The depth gets no more than it needs: with 3 channels as 16, cuDNN has no tensor-core engine for ViT.
enum { CORE_MULTIPLE = 8, SECTOR_MULTIPLE = 16 };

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
    const Expr *epilogue = epilogue_of(op), *taken = expr_result(op->module, DT_F32);
    Split split = {.rest = expr_replace(epilogue, taken, called)};
    FOR_ALL (item, expr_nodes(epilogue)) { // a node comes after its arguments, so the sums are met before the relu
        const Expr *node = *item;
        bool adds = node->kind == EXPR_ADD && (node->args[0] == taken || node->args[1] == taken);
        const Expr *addend = adds ? node->args[node->args[0] == taken] : NULL;
        Split longer = split;
        if (addend && !split.bias && as_bias(op, addend))
            longer.bias = addend->tensor;
        else if (addend && !split.residual && takes_residual && as_residual(op, addend))
            longer.residual = addend->tensor;
        else if (!(longer.relu = node == expr_max(taken, expr_like(taken, 0)) ||
                                 (node == epilogue && node == expr_max(expr_like(taken, 0), taken))))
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

static Value *pad_axis(Builder *b, Value *x, int axis, const Dim *size) {
    return extent(x, axis) == size ? x : build_padded(b, x, shape_with(shape(x), axis, size));
}

// The pixels that a 1x1 conv takes.
static Value *pixels_taken(Builder *b, const Op *conv) {
    Value *x = operand(conv, 0);
    if (is_pointwise_conv(conv))
        return x;
    Reduction sum = reduction_of(conv);
    const Dim *indices[MAX_AXES] = {[6] = dim_index(3, shape_last(sum.space))};
    return build_map(b, shape_with(shape(result(conv, 0)), 3, shape_last(sum.space)),
                     expr_substitute(sum.body->args[0], indices));
}

static bool call_product(Builder *b, Op *op, bool is_conv) {
    Value *x = operand(op, 0), *weights = operand(op, 1);
    if (!is_conv && op->kind == OP_CORE_CONV) {
        x = pixels_taken(b, op);
        weights = build_reshape(b, weights, shape_range(shape(weights), 2, 4));
    }
    Shape out = shape(result(op, 0));
    const Dim *columns = shape_last(out);
    int last = rank(weights) - 1;
    if (precision_on_gpu(options_of(b->module)) >= PRECISION_F16 && is_constant(weights) &&
        (!is_conv || groups_of(op) == 1) && shape_last(shape(x)) == extent(weights, last - 1)) {
        const Dim *depth = padded_extent(extent(weights, last - 1), CORE_MULTIPLE);
        columns = padded_extent(extent(weights, last), SECTOR_MULTIPLE);
        x = pad_axis(b, x, rank(x) - 1, depth);
        weights = pad_axis(b, pad_axis(b, weights, last - 1, depth), last, columns);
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
            call, is_whole ? split.bias
                           : pad_axis(&before, build_reshape(&before, split.bias, SHAPE(shape_last(out))), 0, columns));
    if (split.residual)
        op_add_operand(call, split.residual);
    FOR_EACH (attr, op->attrs)
        if (attr->kind != ATTR_EXPR && is_conv)
            attr_set(call, *attr);
    set_bool(call, "relu", split.relu);
    set_bool(call, "residual", split.residual != NULL);
    set_bool(call, "tf32", false);
    give_reason(call, is_conv ? "cuDNN: a dense conv, channels last" : "cuBLASLt: a matmul");
    return irc_replace_op(b, op,
                          is_whole && split.rest == load_element(called) ? called : build_map(b, out, split.rest));
}

static bool call_cublas(Builder *b, Op *op, void *context) { return call_product(b, op, false); }

static bool call_cudnn(Builder *b, Op *op, void *context) { return call_product(b, op, true); }

// The four weights end to end, which the runtime deals out into the layout that cuDNN asks for.
static Value *join_weights(Builder *b, const Op *op) {
    const Dim *end = dim_constant(&b->module->dims, 0);
    for (int i = RNN_INPUT_WEIGHTS; i < RNN_OPERANDS; i++)
        end = dim_add(end, element_count(operand(op, i)));
    const Dim *total = end, *index = dim_index(0, total);
    const Expr *element = NULL;
    for (int i = RNN_OPERANDS - 1; i >= RNN_INPUT_WEIGHTS; i--) {
        Value *part = operand(op, i);
        const Dim *start = dim_sub(end, element_count(part));
        const Expr *own = expr_load(build_view(b, part, SHAPE(element_count(part))), SHAPE(dim_sub(index, start)));
        element = element ? expr_guard(expr_less(index, end), own, element) : own;
        end = start;
    }
    return build_map(b, SHAPE(total), element);
}

// The call has one result: the outputs, and the last state as a step after them.
static bool call_rnn(Builder *b, Op *op, void *context) {
    Value *x = operand(op, 0), *weights = join_weights(b, op), *out = result(op, 0);
    const Dim *steps = extent(x, 0);
    Value *lengths = build_map(b, SHAPE(extent(x, 1)), expr_dim_as(DT_I32, steps));
    Op *call = build_op(b, OP_CUDA_RNN);
    Value *operands[] = {x, weights, operand(op, 1), lengths};
    for (int i = 0; i < COUNT(operands); i++)
        op_add_operand(call, operands[i]);
    attr_set(call, *attr_find(op, "mode"));
    set_bool(call, "tf32", false);
    give_reason(call, "cuDNN: one direction of a recurrent layer");
    Value *both = op_add_result(call, tensor_type(DT_F32, shape_with(shape(out), 0, dim_plus(steps, 1))));
    replace_uses(out, build_map(b, shape(out), expr_load(both, indices_of(out))));
    replace_uses(result(op, 1), build_part(b, both, steps));
    return irc_erase_op(b, op);
}

static double cost(Builder *b, const Op *op) {
    if (dtype(operand(op, 0)) != DT_F32)
        return irc_decline(b, "the libraries are used for f32");
    if (op->kind == OP_CORE_CONV && groups_of(op) > 1 && dim_is(extent(operand(op, 1), 2), 1))
        return irc_decline(b, "a depthwise conv waits for memory, so it keeps its whole epilogue");
    return TILED_COST;
}

// In strict f32, cuDNN's engines for channels last transpose their operands on each call.
static double matmul_cost(Builder *b, const Op *op) {
    if (op->kind == OP_CORE_MATMUL)
        return cost(b, op);
    const Value *filter = operand(op, 1);
    if (groups_of(op) != 1 || !dim_is(extent(filter, 0), 1) || !dim_is(extent(filter, 1), 1))
        return irc_decline(b, "it is no dense conv of 1x1");
    return cost(b, op) * (precision_on_gpu(options_of(b->module)) == PRECISION_F32 ? 0.9 : 1.1);
}

// The integers of a call, in the order that format.h gives.

static void add(Binding *binding, Shape integers) {
    for (int i = 0; i < integers.rank; i++)
        PUSH(integers.dims[i]->pool->arena, binding->own, integers.dims[i]);
}

static void begin_call(const Op *op, CallKind kind, Binding *binding) {
    DType stored = dtype(result(op, 0));
    bool finishes = kind != CALL_RNN, has_residual = finishes && attr_bool(op, "residual");
    const int64_t start[] = {kind,
                             stored == DT_F16        ? CALL_F16
                             : stored == DT_BF16     ? CALL_BF16
                             : attr_bool(op, "tf32") ? CALL_TF32
                                                     : CALL_F32,
                             finishes && op->operands.count > 2 + has_residual, has_residual,
                             finishes && attr_bool(op, "relu")};
    for (int i = 0; i < COUNT(start); i++)
        add(binding, SHAPE(constant(op, start[i])));
}

static void describe_matmul(const Op *op, Binding *binding) {
    Shape x = shape(operand(op, 0));
    int batch_rank = rank(operand(op, 1)) - 2;
    begin_call(op, CALL_MATMUL, binding);
    add(binding, SHAPE(volume(op->module, shape_range(x, 0, batch_rank)),
                       volume(op->module, shape_range(x, batch_rank, x.rank - 1)), shape_last(x),
                       shape_last(shape(result(op, 0)))));
}

static void describe_conv_call(const Op *op, Binding *binding) {
    Shape x = shape(operand(op, 0)), weights = shape(operand(op, 1)), out = shape(result(op, 0));
    begin_call(op, CALL_CONV, binding);
    add(binding, SHAPE(x.dims[0], x.dims[1], x.dims[2], out.dims[1], out.dims[2], dim_like(x.dims[0], groups_of(op)),
                       weights.dims[3], weights.dims[0], weights.dims[1], weights.dims[2]));
    add(binding,
        shape_join(shape_join(attr_shape(op, "strides"), attr_shape(op, "dilations")), attr_shape(op, "pads")));
}

static void describe_rnn(const Op *op, Binding *binding) {
    Shape x = shape(operand(op, 0));
    begin_call(op, CALL_RNN, binding);
    add(binding, SHAPE(dim_like(x.dims[0], cell_of(op)), x.dims[0], x.dims[1], x.dims[2], extent(result(op, 0), 2)));
}

static const KernelKind calls[] = {
    {"cublas", ON_GPU, "core.matmul core.conv", NULL, matmul_cost, call_cublas, OP_CUDA_MATMUL,
     .describe = describe_matmul},
    {"cudnn", ON_GPU, "core.conv", NULL, cost, call_cudnn, OP_CUDA_CONV, .describe = describe_conv_call},
    {"cudnn_rnn", ON_GPU, "core.rnn", "select_recurrences", cost, call_rnn, OP_CUDA_RNN, .describe = describe_rnn},
};

EXTENSION(registry) {
    for (int i = 0; i < COUNT(calls); i++)
        add_kernel(registry, &calls[i]);
}
