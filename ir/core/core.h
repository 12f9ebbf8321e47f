// The core dialect: the few ops that every pd_op is lowered to. docs/architecture.md defines each.
//
// Tensors are dense and row-major. In an op's expressions, loop `k` runs over axis `k` of the result, and the loops
// over the `space` of a reduce or a scatter are numbered on from there.
#pragma once

#include "ir/expr.h"
#include "ir/rewriter.h"

Value *build_constant(Builder *b, Type type, const void *data);
Value *build_view(Builder *b, Value *x, Shape extents);
Value *build_map(Builder *b, Shape extents, const Expr *body);
// `combiner` is EXPR_ADD, EXPR_MUL, EXPR_MIN or EXPR_MAX. A NaN wins in all.
Value *build_reduce(Builder *b, ExprKind combiner, Shape extents, Shape space, const Expr *body);
// Inclusive, along the last axis. Floats may also be combined by EXPR_LOG_ADD_EXP.
Value *build_scan(Builder *b, ExprKind combiner, Shape extents, const Expr *body);
// Fills the result with `base`, then stores `body` at offset `target` for each point of `space`, unless the target is
// negative, which a plain Dim must never be. In the body, expr_result is the element that it replaces. Two points may
// have the same target only if they differ along none but the first `ordered` axes of the space: those loops run in
// order, and the others in parallel.
Value *build_scatter(Builder *b, Shape extents, const Expr *base, Shape space, int ordered, const Expr *target,
                     const Expr *body);
// Which elements of each row are kept, deciding from first to last: one is kept if it is a `candidate` and no earlier
// one that was kept `removes` it. In `removes`, the earlier one's index is the loop after those of the result, and
// expr_result is the number kept so far, as an i64.
Value *build_sieve(Builder *b, Shape extents, const Expr *candidate, const Expr *removes);
// The i64 indices that sort the last axis: ascending, stable, NaN last.
Value *build_sort(Builder *b, Value *keys);
// [..., M, K] times [K, N], or times [..., K, N] with the same leading extents.
Value *build_matmul(Builder *b, Value *x, Value *y);

// [N, H, W, C] with a filter [KH, KW, C / groups, O]. The result's extents imply the padding at the far ends.
typedef struct {
    int64_t strides[2], dilations[2], groups;
    const Dim *pads[2], *output[2];
} ConvGeometry;
Value *build_conv(Builder *b, Value *x, Value *filter, ConvGeometry geometry);

// One layer of a recurrent net, forwards in time. `x` is [T, B, I] and `state` [S, B, H]: h, and for an LSTM then c.
// The weights are Paddle's four, [gates * H, I], [gates * H, H] and two of [gates * H]. The results are h at each step,
// [T, B, H], and the last row of the state after them all, which is undefined where T is 0.
typedef enum { CELL_RELU, CELL_TANH, CELL_LSTM, CELL_GRU } Cell;
enum { RNN_INPUT_WEIGHTS = 2, RNN_STATE_WEIGHTS, RNN_INPUT_BIAS, RNN_STATE_BIAS, RNN_OPERANDS };
Op *build_rnn(Builder *b, Cell cell, Value *const operands[RNN_OPERANDS]);
Cell cell_of(const Op *op);
static inline int gate_count(Cell cell) { return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1; }
static inline int state_count(Cell cell) { return cell == CELL_LSTM ? 2 : 1; }

// Binds `symbols` to the elements of `x`.
void build_read(Builder *b, Value *x, int count, const Dim *const *symbols);
// A symbol that holds 64 new random bits each time the run passes here.
const Dim *build_draw(Builder *b);
void build_check(Builder *b, Check check);

// Conveniences made of the above.

// The element of `x` at the point being computed, where the result has the extents of `x`.
const Expr *load_element(Value *x);
Value *build_cast(Builder *b, Value *x, DType to);
// Axis `k` of the result is axis `order[k]` of `x`.
Value *build_transpose(Builder *b, Value *x, const int *order);
// A map where that needs no division, so that it can fuse; otherwise a view.
Value *build_reshape(Builder *b, Value *x, Shape extents);
// Reduces `body`, which is written over `extents`, along `axes`; they stay in the result with extent 1.
Value *build_reduce_axes(Builder *b, ExprKind combiner, Shape extents, uint32_t axes, const Expr *body);

// A `while` of a known number of turns, whose carried values keep their types.
typedef struct {
    Builder body;
    const Dim *turn, *turns; // the first counts from 0, and is bound within the body
    Value **carried;         // within the body; and after end_turns, the loop's results
} Turns;
Turns begin_turns(Builder *b, const Dim *turns, int count, Value *const *initial);
void end_turns(Turns *loop, Value *const *next);

ExprKind combiner_of(const Op *op);
Scalar combiner_identity(ExprKind combiner, DType dtype);
Check check_of(const Op *op);
static inline bool is_constant(const Value *value) { return defined_by(value, OP_CORE_CONSTANT); }
static inline const void *constant_data(const Value *value) { return attr_find(value->op, "data")->data; }
// Whether the op is launched, rather than being a name for memory, a step on the host or control flow.
static inline bool is_kernel(const Op *op) { return op->kind >= OP_CORE_MAP; }
static inline bool is_cpu_template(const Op *op) { return op->kind >= OP_CPU_MATMUL && op->kind <= OP_CPU_DEPTHWISE; }
static inline bool is_library_call(const Op *op) { return op->kind >= OP_CUDA_MATMUL && op->kind <= OP_CUDA_RNN; }
// Records why a kernel or a place was chosen, for --emit kernels.
static inline void give_reason(Op *op, const char *text) { attr_set(op, (Attr){"reason", ATTR_STRING, .text = text}); }
// The symbols that the op's extents and expressions use. An opaque atom stands for those within it.
Atoms op_symbols(Arena *arena, const Op *op);

// A reduce, matmul or conv as the plain loops that define it.
typedef struct {
    ExprKind combiner;
    Shape space;
    const Expr *body;
} Reduction;
Reduction reduction_of(const Op *op);
// The core.reduce that computes a matmul or a conv, epilogue included.
Value *build_as_loops(Builder *b, const Op *op);

// cuda.rows is a map whose body also uses the totals of some reductions, its stages. Each stage is computed once for a
// row, which is a position along `row_axes`, and may use the stages before it.
void rows_add_stage(Op *op, Reduction stage);
int rows_stage_count(const Op *op);
Reduction rows_stage(const Op *op, int number);

// cuda.tiled_conv is a core.conv whose operands are expressions. The loops of each space follow the result's four:
// the source's rows, columns and channels, and the filter's rows, columns and depth.
enum { TILED_SOURCE_AXIS = 4 };

// cuda.attention is softmax(score) times the values. The result's axes are the queries, the columns of a value, and
// any others. The spaces are [depth] for a query, [keys, depth] for a key, and [keys] for a score and a value. In the
// score, expr_result is the product of the query and the key. If it is `floored`, the softmax is that of
// floored_exponent.
static inline bool stages_operands(const Op *op) { return op->kind >= OP_CUDA_TILED_CONV; }
