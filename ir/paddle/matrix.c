// Functions of a whole matrix that take many steps.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"
#include "ir/paddle/norm.h"

static bool require_square(Op *op) {
    const Value *x = operand(op, 0);
    return require_rank(op, 0, 2, MAX_RANK - 1) &&
           require_equal(op, extent(x, rank(x) - 2), shape_last(shape(x)), "the matrix is {0} by {1}, not square") &&
           require_real(op, 0);
}

static bool infer_inverse(Op *op) { return require_square(op) && infer_real_function(op); }

// [batch, rows, columns]
static Value *as_batch(Builder *b, Value *x) {
    const Dim *side = shape_last(shape(x));
    return build_view(b, x, SHAPE(volume(b->module, shape_range(shape(x), 0, rank(x) - 2)), side, side));
}

// For the matrix at the point being computed: the row from `k` on whose element in column `k` is the largest.
static const Expr *choose_pivot_row(Builder *b, Value *x, const Dim *k) {
    Shape at = indices_of(x);
    const Expr *size = expr_abs(expr_load(x, shape_with(at, 2, k)));
    size = expr_select(expr_less(at.dims[1], k), expr_like(size, -1), size);
    Value *pivots = build_arg_extreme(b, EXPR_MAX, shape_range(shape(x), 0, 2), 1U << 1, size);
    return expr_max(expr_load(pivots, SHAPE(at.dims[0], dim_like(k, 0))), expr_dim(k)); // all may be NaN
}

// One step of Gauss-Jordan elimination on [batch, rows, columns]: it clears column `k` but for a 1 in row `k`.
static Value *eliminate(Builder *b, const Op *op, Value *x, const Dim *k) {
    Shape at = indices_of(x);
    const Expr *row = expr_dim(at.dims[1]), *own = expr_dim(k), *pivot_row = choose_pivot_row(b, x, k);
    const Expr *pivot = load_picked(x, shape_with(at, 2, k), 1, pivot_row);
    pivot = expr_require(expr_cast(pivot, DT_BOOL), pivot, pivot, failure(op, "the matrix is singular"));
    const Expr *quotient = expr_div(load_picked(x, at, 1, pivot_row), pivot);
    const Expr *scaled = load_broadcast(build_map(b, shape_with(shape(x), 1, constant(op, 1)), quotient), shape(x));
    const Expr *swapped = expr_select(expr_eq(row, pivot_row), own, row);
    const Expr *cleared =
        expr_sub(load_picked(x, at, 1, swapped), expr_mul(load_picked(x, shape_with(at, 2, k), 1, swapped), scaled));
    return build_map(b, shape(x), expr_select(expr_eq(row, own), scaled, cleared));
}

// What turns the matrix into the identity turns the identity beside it into the inverse.
static Value *lower_inverse(Builder *b, Op *op) {
    Value *x = as_batch(b, operand(op, 0));
    const Dim *side = shape_last(shape(x));
    Shape batch = shape(x), wide = shape_with(batch, 2, dim_times(side, 2)), at = shape_indices(wide, 0);
    const Expr *identity = expr_eq(expr_dim(dim_add(at.dims[1], side)), expr_dim(at.dims[2]));
    const Expr *given = expr_cast(expr_load(x, at), DT_F64);
    Value *both = build_map(b, wide, expr_guard(expr_less(at.dims[2], side), given, expr_cast(identity, DT_F64)));
    Turns loop = begin_turns(b, side, 1, &both);
    end_turns(&loop, (Value *[]){eliminate(&loop.body, op, loop.carried[0], loop.turn)});
    at = shape_indices(batch, 0);
    return build_map(b, batch, expr_load(loop.carried[0], shape_with(at, 2, dim_add(at.dims[2], side))));
}

static Shape batch_extents(const Op *op) { return shape_range(shape(operand(op, 0)), 0, rank(operand(op, 0)) - 2); }

static bool infer_determinant(Op *op) {
    DType element = dtype(operand(op, 0));
    return require_square(op) && set_result(op, 0, element, batch_extents(op)) &&
           set_result(op, 1, element, batch_extents(op));
}

// Paddle declares the operand's shape.
static bool infer_slogdet(Op *op) {
    misdeclared(op)->types = 1;
    return require_square(op) &&
           set_result(op, 0, dtype(operand(op, 0)), shape_insert(batch_extents(op), 0, constant(op, 2)));
}

// Clears column `k` below the diagonal, and keeps the determinant: of two rows that change places, one is negated.
static Value *clear_below(Builder *b, Value *x, const Dim *k) {
    Shape at = indices_of(x), in_column = shape_with(at, 2, k);
    const Expr *row = expr_dim(at.dims[1]), *own = expr_dim(k), *pivot_row = choose_pivot_row(b, x, k);
    const Expr *swapped = expr_select(expr_eq(row, pivot_row), own, row),
               *pivot = load_picked(x, in_column, 1, pivot_row);
    const Expr *ratio = expr_div(load_picked(x, in_column, 1, swapped),
                                 expr_select(expr_cast(pivot, DT_BOOL), pivot, expr_like(pivot, 1)));
    const Expr *factor = load_broadcast(build_map(b, shape_with(shape(x), 2, dim_like(k, 1)), ratio), shape(x));
    const Expr *leading = load_picked(x, at, 1, pivot_row);
    const Expr *cleared = expr_sub(load_picked(x, at, 1, swapped), expr_mul(factor, leading));
    const Expr *raised = expr_select(expr_eq(pivot_row, own), leading, times(leading, -1));
    return build_map(b, shape(x),
                     expr_select(expr_lt(row, own), load_element(x), expr_select(expr_eq(row, own), raised, cleared)));
}

// [batch, side] of f64: the diagonal of a triangular matrix that has the operand's determinant.
static Value *build_pivots(Builder *b, const Op *op) {
    Value *x = build_cast(b, as_batch(b, operand(op, 0)), DT_F64);
    Turns loop = begin_turns(b, dim_plus(extent(x, 1), -1), 1, &x);
    end_turns(&loop, (Value *[]){clear_below(&loop.body, loop.carried[0], loop.turn)});
    Shape extents = shape_range(shape(x), 0, 2), at = shape_indices(extents, 0);
    return build_map(b, extents, expr_load(loop.carried[0], shape_insert(at, 2, at.dims[1])));
}

static Value *over_pivots(Builder *b, ExprKind combiner, const Value *pivots, const Expr *element) {
    return build_reduce(b, combiner, SHAPE(extent(pivots, 0)), SHAPE(extent(pivots, 1)), element);
}

static Value *lower_det(Builder *b, Op *op) {
    Value *pivots = build_pivots(b, op);
    return over_pivots(b, EXPR_MUL, pivots, load_element(pivots));
}

static Value *lower_slogdet(Builder *b, Op *op) {
    Value *pivots = build_pivots(b, op);
    const Expr *x = load_element(pivots);
    const Expr *sign = expr_select(above(x, 0), expr_like(x, 1), expr_select(below(x, 0), expr_like(x, -1), x));
    Value *signs = over_pivots(b, EXPR_MUL, pivots, sign),
          *logs = over_pivots(b, EXPR_ADD, pivots, expr_log(expr_abs(x)));
    if (op->kind->infer == infer_determinant) {
        set_lowered(b, op, 1, logs);
        return signs;
    }
    Shape both = SHAPE(constant(op, 2), extent(pivots, 0)), at = shape_indices(both, 0), place = SHAPE(at.dims[1]);
    return build_map(
        b, both, expr_select(expr_less(at.dims[0], constant(op, 1)), expr_load(signs, place), expr_load(logs, place)));
}

// The weight as a matrix whose rows are along `dim`.
static Shape as_matrix(const Op *op, int axis) {
    Shape extents = shape(operand(op, 0));
    return SHAPE(extents.dims[axis], volume(op->module, shape_drop(extents, 1U << axis)));
}

// The iterations are unrolled, so that the norm of a constant weight folds.
static bool infer_spectral_norm(Op *op) {
    enum { MOST_ITERATIONS = 1000 };
    int64_t iterations = attr_int(op, "power_iters");
    int axis;
    if (iterations < 0 || iterations > MOST_ITERATIONS)
        return op_error(op, "attribute 'power_iters' is %ld, but must be from 0 to %d", iterations, MOST_ITERATIONS);
    return require_rank(op, 0, 2, MAX_RANK - 1) && resolve_axis(op, attr_int(op, "dim"), rank(operand(op, 0)), &axis) &&
           require_vectors(op, 1, 1, as_matrix(op, axis).dims[0]) &&
           require_vectors(op, 2, 2, as_matrix(op, axis).dims[1]) && infer_real_function(op);
}

// The product of the weight and a vector that lies along `axes`, scaled to length 1.
static Value *unit_product(Builder *b, const Op *op, Value *vector, uint32_t axes) {
    Value *weight = operand(op, 0);
    Value *product = build_reduce_axes(b, EXPR_ADD, shape(weight), axes,
                                       expr_mul(load_element(weight), load_broadcast(vector, shape(weight))));
    const Expr *element = load_element(product);
    const Expr *squares = load_scalar(build_reduce_axes(b, EXPR_ADD, shape(product), ~0U, expr_mul(element, element)));
    return build_map(b, shape(product), expr_div(element, plus(expr_sqrt(squares), f32_attr(op, "eps"))));
}

static Value *lower_spectral_norm(Builder *b, Op *op) {
    Value *weight = operand(op, 0);
    uint32_t rows = 1U << axis_in(op, attr_int(op, "dim"), rank(weight));
    Value *u = build_view(b, build_cast(b, operand(op, 1), dtype(weight)), reduced_shape(op, ~rows, true));
    Value *v = build_view(b, build_cast(b, operand(op, 2), dtype(weight)), reduced_shape(op, rows, true));
    for (int64_t i = 0; i < attr_int(op, "power_iters"); i++) {
        v = unit_product(b, op, u, rows);
        u = unit_product(b, op, v, ~rows);
    }
    const Expr *outer = expr_mul(load_broadcast(u, shape(weight)), load_broadcast(v, shape(weight)));
    Value *norm = build_reduce_axes(b, EXPR_ADD, shape(weight), ~0U, expr_mul(load_element(weight), outer));
    return map_result(b, op, expr_div(load_element(weight), load_scalar(norm)));
}

OP(INVERSE, "pd_op.inverse", "x", "", "out", infer_inverse, lower_inverse)
OP(DET, "pd_op.det", "x", "", "out", infer_determinant, lower_det)
OP(SLOGDET, "pd_op.slogdet", "x", "", "out", infer_slogdet, lower_slogdet)
OP(SLOGDET_V2, "pd_op.slogdet_v2", "x", "", "sign logdet", infer_determinant, lower_slogdet)
OP(SPECTRAL_NORM, "pd_op.spectral_norm", "weight u v", "dim:int=0 power_iters:int=1 eps:real=1e-12", "out", infer_spectral_norm, lower_spectral_norm)
