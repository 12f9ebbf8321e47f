// The core dialect: the few ops that every other is lowered to. docs/architecture.md defines each.
//
// Tensors are dense and row-major. In an op's expressions, loop `k` runs over axis `k` of the result, and the loops
// over the `space` of a reduce or a scatter are numbered on from there.
#pragma once

#include "ir/expr.h"
#include "ir/rewriter.h"
#include "ir/signature.h"

extern const OpKind OP_CORE_INPUT[1], OP_CORE_OUTPUT[1], OP_CORE_CONSTANT[1], OP_CORE_STATE[1], OP_CORE_STORE[1],
    OP_CORE_CHECK[1], OP_CORE_READ[1], OP_CORE_DRAW[1], OP_CORE_IF[1], OP_CORE_WHILE[1], OP_CORE_YIELD[1],
    OP_CORE_RNN[1], OP_CORE_COPY[1], OP_CORE_VIEW[1], OP_CORE_MAP[1], OP_CORE_REDUCE[1], OP_CORE_SCAN[1],
    OP_CORE_SCATTER[1], OP_CORE_SIEVE[1], OP_CORE_SORT[1], OP_CORE_MATMUL[1], OP_CORE_CONV[1];

// The traits of core ops, and of the kernels that are chosen for them.
enum {
    IS_PURE = FIRST_CORE_TRAIT,        // its result follows from its operands and attributes alone
    IS_KERNEL = FIRST_CORE_TRAIT << 1, // it is launched, unlike a name for memory, a step on the host or control flow
    MAY_OVERWRITE = FIRST_CORE_TRAIT << 2,   // its result may take the place of a tensor that it loads in step
    IS_CHOSEN = FIRST_CORE_TRAIT << 3,       // for one device
    IS_TILED = FIRST_CORE_TRAIT << 4,        // a product that does not wait for memory
    IS_LIBRARY_CALL = FIRST_CORE_TRAIT << 5, //
    STAGES_OPERANDS = FIRST_CORE_TRAIT << 6, // a product that computes each element of an operand once for a tile
    HAS_STAGES = FIRST_CORE_TRAIT << 7,      // its expressions use the totals of reductions, with loops of their own
    KERNEL_TRAITS = IS_CORE | IS_PURE | IS_KERNEL,
    IS_PRODUCT = IS_TILED | STAGES_OPERANDS,
};
static inline bool is_kernel(const Op *op) { return has_trait(op, IS_KERNEL); }
static inline bool is_library_call(const Op *op) { return has_trait(op, IS_LIBRARY_CALL); }

// Parts of attribute lists.
#define CELL "RNN_RELU|RNN_TANH|LSTM|GRU"
#define CONV_GEOMETRY "strides:ints dilations:ints pads:dims groups:int"
// The inference of a kernel that has nothing more to check.
Inference verify_expressions;

// The attributes, by functions whose names the C compiler checks. What an op lacks is null or empty.
static inline const Expr *expr_if_any(const Attr *attr) { return attr ? attr->expr : NULL; }
static inline const Expr *body_of(const Op *op) { return expr_if_any(attr_find(op, "body")); }
static inline const Expr *epilogue_of(const Op *op) { return expr_if_any(attr_find(op, "epilogue")); }
static inline const Expr *base_of(const Op *op) { return expr_if_any(attr_find(op, "base")); }
static inline const Expr *target_of(const Op *op) { return expr_if_any(attr_find(op, "target")); }
static inline void set_epilogue(Op *op, const Expr *expr) { op_set_expr(op, "epilogue", expr); }
static inline Attrs symbols_of(const Op *op) { return attr_items(attr_find(op, "symbols")); }
// These are for an op that has them.
static inline Shape space_of(const Op *op) { return attr_shape(op, "space"); }
static inline int64_t groups_of(const Op *op) { return attr_int(op, "groups"); }
static inline int64_t stride_along(const Op *op, int axis) { return attr_item(op, "strides", axis)->integer; }
static inline int64_t dilation_along(const Op *op, int axis) { return attr_item(op, "dilations", axis)->integer; }
static inline const Dim *pad_along(const Op *op, int axis) { return attr_item(op, "pads", axis)->dim; }

Value *build_constant(Builder *b, Type type, const void *data);
Value *build_view(Builder *b, Value *x, Shape extents);
Value *build_map(Builder *b, Shape extents, const Expr *body);
// `combiner` is EXPR_ADD, EXPR_MUL, EXPR_MIN or EXPR_MAX. A NaN wins in all.
Value *build_reduce(Builder *b, ExprKind combiner, Shape extents, Shape space, const Expr *body);
// Inclusive, along the last axis or the one given. Floats may also be combined by EXPR_LOG_ADD_EXP.
Value *build_scan(Builder *b, ExprKind combiner, Shape extents, const Expr *body);
Value *build_scan_along(Builder *b, ExprKind combiner, Shape extents, int axis, const Expr *body);
int scanned_axis(const Op *op);
// Fills the result with `base`, then stores `body` at offset `target` for each point of `space`, unless the target is
// negative, which a plain Dim must never be. In the body, expr_result is the element that it replaces. Two points may
// have the same target only if they differ along none but the first `ordered` axes of the space: those loops run in
// order, and the others in parallel.
Value *build_scatter(Builder *b, Shape extents, const Expr *base, Shape space, int ordered, const Expr *target,
                     const Expr *body);
// Makes a scatter leave as they are the elements that it does not store, whatever its base.
static inline void leave_unfilled(Op *scatter) { set_bool(scatter, "unfilled", true); }
static inline bool is_unfilled(const Op *op) { return attr_find(op, "unfilled") != NULL; }
// Which elements of each row are kept, deciding from first to last: one is kept if it is a `candidate` and no earlier
// one that was kept `removes` it. In `removes`, the earlier one's index is the loop after those of the result, and
// expr_result is the number kept so far, as an i64.
Value *build_sieve(Builder *b, Shape extents, const Expr *candidate, const Expr *removes);
// The i64 indices that sort the last axis: ascending, stable, NaN last.
Value *build_sort(Builder *b, Value *keys);
// Only the first `places` of them, which is no more than there are keys. Descending, it is still stable, with NaN
// first.
Value *build_first_places(Builder *b, Value *keys, const Dim *places, bool descending);
// [..., M, K] times [K, N], or times [..., K, N] with the same leading extents.
Value *build_matmul(Builder *b, Value *x, Value *y);

// [N, H, W, C] with a filter [KH, KW, C / groups, O]. The result's extents imply the padding at the far ends.
typedef struct {
    int64_t strides[2], dilations[2], groups;
    const Dim *pads[2], *output[2];
} ConvGeometry;
Value *build_conv(Builder *b, Value *x, Value *filter, ConvGeometry geometry);

// One layer of a recurrent net, forwards in time. `x` is [T, B, I] and `state` [S, B, H]: h, and for an LSTM then c.
// The weights are four, [gates * H, I], [gates * H, H] and two of [gates * H]. The results are h at each step,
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
// Those that the op's inference has left, before the op.
static inline void build_checks(Op *op) {
    Builder b = builder_before(op);
    FOR_EACH (check, op->checks)
        build_check(&b, *check);
}
// Makes another dialect's branch, loop or yield the core's.
void lower_control_flow(Op *op);

// Conveniences made of the above.

// The element of `x` at the point being computed, where the result has the extents of `x`.
const Expr *load_element(Value *x);
// The element of `x` that a view of these extents has at a position.
const Expr *load_viewed(Value *x, Shape extents, Shape at);
Value *build_cast(Builder *b, Value *x, DType to);
// Axis `k` of the result is axis `order[k]` of `x`.
Value *build_transpose(Builder *b, Value *x, const int *order);
// A map where that needs no division, so that it can fuse; otherwise a view.
Value *build_reshape(Builder *b, Value *x, Shape extents);
// Reduces `body`, which is written over `extents`, along `axes`; they stay in the result with extent 1.
Value *build_reduce_axes(Builder *b, ExprKind combiner, Shape extents, uint32_t axes, const Expr *body);

// x[index], along the first axis.
Value *build_part(Builder *b, Value *x, const Dim *index);
// `x` in the corner of a tensor of zeros.
Value *build_padded(Builder *b, Value *x, Shape extents);

// The exponent of a softmax that takes none below this, so that no share is 0 and its logarithm is finite.
enum { LEAST_EXPONENT = -64 };
// `length` is that of a row that Paddle's vector code takes, or null.
const Expr *floored_exponent(const Expr *score, const Expr *peak, const Dim *length);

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
// Of an input or an output. One that extends an input may lie in a larger tensor; see append_in_place.c.
static inline Shape boundary_extents(const Op *op) {
    return attr_find(op, "extents") ? attr_shape(op, "extents") : shape(is_input(op) ? result(op, 0) : operand(op, 0));
}
// Records why a kernel or a place was chosen, for --emit kernels.
static inline void give_reason(Op *op, const char *text) { set_string(op, "reason", text); }

// The evaluator, which folds constants.

// One operation from EXPR_ABS to EXPR_LE. A unary one ignores `b`.
Scalar apply_operation(ExprKind kind, DType operands, Scalar a, Scalar b);
// Whether the op is a core kernel whose operands are constants and which uses no symbol.
bool can_evaluate(const Op *op);
// The result's data, owned by the module; null if the op fails on its data or memory runs out.
const void *evaluate(const Op *op);
// The constant that a map would give; null where that cannot be had.
Value *build_evaluated(Builder *b, Shape extents, const Expr *body);

// A reduce, matmul or conv as the plain loops that define it.
typedef struct {
    ExprKind combiner;
    Shape space;
    const Expr *body;
} Reduction;
Reduction reduction_of(const Op *op);
static inline Shape matmul_steps(const Op *op) { return SHAPE(shape_last(shape(operand(op, 0)))); }
// The core.reduce that computes a matmul or a conv, epilogue included.
Value *build_as_loops(Builder *b, const Op *op);
// Marks a reduce as the sum of a matmul or a conv, whose products need not be rounded.
static inline void allow_multiply_adds(Op *reduce) { set_bool(reduce, "multiply_adds", true); }
static inline bool allows_multiply_adds(const Op *op) { return attr_find(op, "multiply_adds") != NULL; }
