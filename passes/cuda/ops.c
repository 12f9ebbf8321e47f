#include "passes/cuda/ops.h"

#include "ir/formula.h"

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
        const Atom *atom = dim_as_atom(position.dims[i]);
        bool is_index = atom && atom->kind == ATOM_INDEX && atom->axis < all.rank &&
                        position.dims[i] == all.dims[atom->axis] && atom->args[0] == extent(load->tensor, i);
        if (!is_index && !dim_is(extent(load->tensor, i), 1))
            return false;
    }
    return true;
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

static Shape conv_steps(const Op *op) { return shape_range(shape(operand(op, 1)), 1, 4); }
static Shape rnn_steps(const Op *op) { return SHAPE(dim_div(element_count(operand(op, 1)), extent(result(op, 0), 2))); }
static Shape attention_steps(const Op *op) { return SHAPE(dim_times(attr_shape(op, "value_space").dims[0], 2)); }

enum { GENERATED = KERNEL_TRAITS | IS_CHOSEN, CALLED = GENERATED | IS_LIBRARY_CALL | IS_TILED };
#define FINISH "relu:bool residual:bool tf32:bool"
OP(CUDA_MATMUL, "cuda.matmul", "x y ...", FINISH, "out", NULL, .traits = CALLED, .steps = matmul_steps)
OP(CUDA_CONV, "cuda.conv", "x filter ...", CONV_GEOMETRY " " FINISH, "out", NULL, .traits = CALLED, .steps = conv_steps)
OP(CUDA_RNN, "cuda.rnn", "x weights state lengths", "tf32:bool mode:" CELL, "out", NULL, .traits = CALLED, .steps = rnn_steps)
OP(CUDA_ROWS, "cuda.rows", "...", "row_axes:int body:expr", "out", verify_expressions, .traits = GENERATED | HAS_STAGES)
OP(CUDA_ATTENTION, "cuda.attention", "...", "query_axis:int column_axis:int floored:bool=false query_space:dims query_body:expr key_space:dims key_body:expr score_space:dims score_body:expr value_space:dims value_body:expr epilogue:expr", "out", verify_attention, .traits = GENERATED | STAGES_OPERANDS, .steps = attention_steps)
