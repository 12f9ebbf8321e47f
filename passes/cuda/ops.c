#include "passes/cuda/ops.h"

#include "ir/formula.h"
#include "passes/inlining.h"

static const char *stage_attr(const Op *op, int number, const char *part) {
    return module_text(op->module, "total%d_%s", number, part);
}

int rows_stage_count(const Op *op) {
    int count = 0;
    while (attr_find(op, stage_attr(op, count, "body")))
        count++;
    return count;
}

void rows_add_stage(Op *op, Reduction stage) {
    int number = rows_stage_count(op);
    set_word(op, stage_attr(op, number, "combiner"), expr_kind_name(stage.combiner));
    set_dims(op, stage_attr(op, number, "space"), stage.space);
    op_set_expr(op, stage_attr(op, number, "body"), stage.body);
}

Reduction rows_stage(const Op *op, int number) {
    return (Reduction){expr_kind_named(attr_text(op, stage_attr(op, number, "combiner"))),
                       attr_shape(op, stage_attr(op, number, "space")), attr_expr(op, stage_attr(op, number, "body"))};
}

bool reads_row_totals(const Expr *load, const Value *out) {
    Shape position, all = indices_of(out);
    if (load->kind != EXPR_LOAD || !defined_by(load->tensor, OP_CORE_REDUCE) || !load_position(load, &position))
        return false;
    for (int i = 0; i < position.rank; i++) {
        uint32_t axes = position.dims[i]->facts.axes;
        int axis = axes ? __builtin_ctz(axes) : MAX_AXES;
        const Dim *stride = axis < all.rank && axes == 1U << axis ? dim_stride(position.dims[i], axis) : NULL;
        bool is_index = stride && position.dims[i] == dim_mul(stride, all.dims[axis]) &&
                        (dim_is(stride, 1) ? extent(out, axis) == extent(load->tensor, i)
                                           : stride->facts.low == 0 && stride->facts.high == 1);
        if (!is_index && !dim_is(extent(load->tensor, i), 1))
            return false;
    }
    return true;
}

Value *as_bias(const Op *op, const Expr *expr) {
    Shape out = shape(result(op, 0));
    bool fits = expr->kind == EXPR_LOAD && element_count(expr->tensor) == shape_last(out) &&
                load_offset(expr) == dim_index(out.rank - 1, shape_last(out));
    return fits ? expr->tensor : NULL;
}

Biased find_bias(const Op *op) {
    const Expr *sum = expr_result(op->module, DT_F32), *next = only_parent(expr_nodes(epilogue_of(op)), sum);
    Value *bias = next && next->kind == EXPR_ADD ? as_bias(op, next->args[next->args[0] == sum]) : NULL;
    return bias && is_constant(bias) ? (Biased){next, bias} : (Biased){sum, NULL};
}

bool is_pointwise_conv(const Op *op) {
    bool is = op->kind == OP_CORE_CONV && groups_of(op) == 1;
    for (int i = 0; is && i < 2; i++)
        is = dim_is(extent(operand(op, 1), i), 1) && stride_along(op, i) == 1 && dim_is(pad_along(op, i), 0) &&
             extent(operand(op, 0), i + 1) == extent(result(op, 0), i + 1);
    return is;
}

const Expr *integer_addend(const Op *scatter) {
    const Expr *body = body_of(scatter);
    if (body->kind != EXPR_ADD || (body->dtype != DT_I32 && body->dtype != DT_I64))
        return NULL;
    int other = body->args[0]->kind == EXPR_RESULT;
    return body->args[!other]->kind == EXPR_RESULT && !body->args[other]->uses_result ? body->args[other] : NULL;
}

Value *build_gpu_sort(Builder *b, Value *keys, const Dim *needed, bool descending) {
    const Dim *length = shape_last(shape(keys));
    if (length->facts.high > UINT32_MAX)
        build_check(b, (Check){CHECK_AT_MOST, length, dim_like(length, UINT32_MAX),
                               .message = "a GPU sorts at most {1} elements in a row, not {0}"});
    Value *order = build_first_places(b, keys, length, descending);
    set_dims(order->op, "needed", SHAPE(needed));
    return order;
}

bool has_staged_operand(const Op *op, const char *body, int loops) {
    return attr_count(op, space_attribute(&op->module->arena, body)) == loops && attr_expr(op, body)->dtype == DT_F32;
}

static bool verify_attention(Op *op) {
    uint64_t queries = (uint64_t)attr_int(op, "query_axis"), columns = (uint64_t)attr_int(op, "column_axis"),
             axes = (uint64_t)rank(result(op, 0));
    bool fits = queries < axes && columns < axes && queries != columns && has_staged_operand(op, "query_body", 1) &&
                has_staged_operand(op, "key_body", 2) && has_staged_operand(op, "score_body", 1) &&
                has_staged_operand(op, "value_body", 1);
    return fits ? verify_expressions(op) : op_error(op, "its attributes do not describe attention in f32");
}

static bool has_constant_weights_space(const Op *op) {
    Shape space = attr_shape(op, "weight_space"), out = shape(result(op, 0));
    return space.rank && shape_is_constant(space) && dim_value(volume(op->module, space)) > 0 && out.rank &&
           dim_is_constant(shape_last(out)) && dim_value(shape_last(out)) > 0;
}

static bool verify_tiled_conv(Op *op) {
    bool fits = rank(result(op, 0)) == 4 && has_staged_operand(op, "source_body", 3) &&
                has_staged_operand(op, "weight_body", 3) && has_constant_weights_space(op) &&
                attr_count(op, "box") == 3 && attr_count(op, "strides") == 2 && attr_count(op, "dilations") == 2 &&
                attr_count(op, "pads") == 2;
    return fits ? verify_expressions(op) : op_error(op, "its attributes do not describe a planar conv of f32");
}

static bool verify_product(Op *op) {
    int loops = attr_count(op, "weight_space");
    bool fits = loops <= 3 && has_staged_operand(op, "source_body", loops) &&
                has_staged_operand(op, "weight_body", loops) && has_constant_weights_space(op) &&
                shape_equal(attr_shape(op, "source_space"), attr_shape(op, "weight_space")) &&
                (!attr_bool(op, "vector") || attr_is(op, "factors", "f32"));
    return fits ? verify_expressions(op) : op_error(op, "its attributes do not describe a dense product of f32");
}

static Shape weight_steps(const Op *op) { return attr_shape(op, "weight_space"); }
static Shape conv_steps(const Op *op) { return shape_range(shape(operand(op, 1)), 1, 4); }
static Shape rnn_steps(const Op *op) { return SHAPE(dim_div(element_count(operand(op, 1)), extent(result(op, 0), 2))); }
static Shape attention_steps(const Op *op) { return SHAPE(dim_times(attr_shape(op, "value_space").dims[0], 2)); }

enum { GENERATED = KERNEL_TRAITS | IS_CHOSEN, CALLED = GENERATED | IS_LIBRARY_CALL | IS_TILED };
#define FINISH "relu:bool residual:bool tf32:bool"
OP(CUDA_MATMUL, "cuda.matmul", "x y ...", FINISH, "out", NULL, .traits = CALLED, .steps = matmul_steps)
OP(CUDA_CONV, "cuda.conv", "x filter ...", CONV_GEOMETRY " " FINISH, "out", NULL, .traits = CALLED, .steps = conv_steps)
OP(CUDA_RNN, "cuda.rnn", "x weights state lengths", "tf32:bool mode:" CELL, "out", NULL, .traits = CALLED, .steps = rnn_steps)
#define OPERANDS "source_space:dims source_body:expr weight_space:dims weight_body:expr epilogue:expr"
OP(CUDA_TILED_CONV, "cuda.tiled_conv", "...", "box:ints depthwise:bool strides:ints dilations:ints pads:dims " OPERANDS, "out", verify_tiled_conv, .traits = GENERATED | STAGES_OPERANDS, .steps = weight_steps)
OP(CUDA_PRODUCT, "cuda.product", "...", "factors:f32|tf32|f16|bf16 vector:bool " OPERANDS, "out", verify_product, .traits = GENERATED | STAGES_OPERANDS, .steps = weight_steps)
OP(CUDA_ROWS, "cuda.rows", "...", "row_axes:int body:expr", "out", verify_expressions, .traits = GENERATED | HAS_STAGES)
OP(CUDA_ATTENTION, "cuda.attention", "...", "query_axis:int column_axis:int floored:bool=false in_parts:bool=false factors:f32|f16|bf16=f32 query_space:dims query_body:expr key_space:dims key_body:expr score_space:dims score_body:expr value_space:dims value_body:expr epilogue:expr", "out", verify_attention, .traits = GENERATED | STAGES_OPERANDS, .steps = attention_steps)
