// The kernels for a GPU that its own passes make or change.
#pragma once

#include "passes/pass.h"

// The first three are library calls. A matmul or a conv may go on to a bias, and then a residual.
extern const OpKind OP_CUDA_MATMUL[1], OP_CUDA_CONV[1], OP_CUDA_RNN[1], OP_CUDA_ROWS[1], OP_CUDA_ATTENTION[1];

// cuda.rows is a map whose body also uses the totals of some reductions, its stages. Each stage is computed once for a
// row, which is a position along `row_axes`, and may use the stages before it.
void rows_add_stage(Op *op, Reduction stage);
// Whether the load, in the loops of `out`, reads a reduce at plain indices: one element for each position along its
// axes.
bool reads_row_totals(const Expr *load, const Value *out);
int rows_stage_count(const Op *op);
Reduction rows_stage(const Op *op, int number);

// cuda.attention is softmax(score) times the values. The result's axes are the queries, the columns of a value, and
// any others. The spaces are [depth] for a query, [keys, depth] for a key, and [keys] for a score and a value. In the
// score, expr_result is the product of the query and the key. If it is `floored`, the softmax is that of
// floored_exponent. This makes one of a core.group, or declines.
irc_pattern replace_by_attention;

// Whether the expression `body` of a kernel that stages its operands gives f32, over so many loops of its own.
bool has_staged_operand(const Op *op, const char *body, int loops);
