// The kernels for a GPU that its own passes make or change.
#pragma once

#include "passes/pass.h"

// The first three are library calls. A matmul or a conv may go on to a bias, and then a residual.
extern const OpKind OP_CUDA_MATMUL[1], OP_CUDA_CONV[1], OP_CUDA_RNN[1], OP_CUDA_TILED_CONV[1], OP_CUDA_PRODUCT[1],
    OP_CUDA_ROWS[1], OP_CUDA_ATTENTION[1];

#define WHY_LIBRARIES "--products sends it to a library"

// cuda.tiled_conv is a core.conv whose operands are expressions. The loops of each space follow the result's four: the
// source's rows, columns and channels, and the filter's rows, columns and depth. A block computes a `box` of the
// result.
//
// cuda.product sums a source times a weight over one space, with both rounded to the type of its `factors`. The source
// is the same along the result's last axis, and the weight along all others. As a `vector`, it takes one row at a time.

static inline bool is_vector(const Op *op) { return op->kind == OP_CUDA_PRODUCT && attr_bool(op, "vector"); }

// cuda.rows is a map whose body also uses the totals of some reductions, its stages. Each stage is computed once for a
// row, which is a position along `row_axes`, and may use the stages before it.
void rows_add_stage(Op *op, Reduction stage);
// Whether the load, in the loops of `out`, reads a reduce at plain indices: one element for each position along its
// axes, unless a run broadcasts it.
bool reads_row_totals(const Expr *load, const Value *out);
int rows_stage_count(const Op *op);
Reduction rows_stage(const Op *op, int number);

// cuda.attention is softmax(score) times the values. The result's axes are the queries, the columns of a value, and
// any others. The spaces are [depth] for a query, [keys, depth] for a key, and [keys] for a score and a value. In the
// score, expr_result is the product of the query and the key. If it is `floored`, the softmax is that of
// floored_exponent. If it is `in_parts`, the result's first axis shares out the keys, and each row of sums is not
// divided, but followed by their floors, the greatest score and the divisor. This makes one of a core.group, or
// declines.
irc_pattern replace_by_attention;

// The tensor, if `expr` is one f32 for each column of the op's result.
Value *as_bias(const Op *op, const Expr *expr);
// How a product's epilogue starts: the node that adds a constant for each column, or else just expr_result.
typedef struct {
    const Expr *sum;
    Value *bias;
} Biased;
Biased find_bias(const Op *op);
// Whether the op is a dense conv that takes each pixel alone, and so a matmul.
bool is_pointwise_conv(const Op *op);
// Constant f32 weights, each rounded to one of its two neighbours in that precision. Null if memory runs out.
Value *build_balanced(Builder *b, Value *weights, Precision precision);
// What a scatter adds to its target, if that is an integer for which a GPU has atomics.
const Expr *integer_addend(const Op *scatter);
// A core.sort with room for whole rows, of which it writes only the first places.
Value *build_gpu_sort(Builder *b, Value *keys, const Dim *needed, bool descending);
// Whether the expression `body` of a kernel that stages its operands gives f32, over so many loops of its own.
bool has_staged_operand(const Op *op, const char *body, int loops);
