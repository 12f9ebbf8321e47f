// Functions of a whole matrix that take many steps.
#include "ir/paddle/indexing.h"
#include "ir/paddle/norm.h"

static bool infer_inverse(Op *op) {
    const Value *x = operand(op, 0);
    return require_rank(op, 0, 2, MAX_RANK - 1) &&
           require_equal(op, extent(x, rank(x) - 2), shape_last(shape(x)), "the matrix is {0} by {1}, not square") &&
           infer_real_function(op);
}

// One step of Gauss-Jordan elimination on [batch, rows, columns]: it clears column `k` but for a 1 in row `k`.
static Value *eliminate(Builder *b, const Op *op, Value *x, const Dim *k) {
    Shape rows = shape_range(shape(x), 0, 2), at = indices_of(x);
    const Expr *row = expr_dim(at.dims[1]), *own = expr_dim(k);
    const Expr *size = expr_abs(expr_load(x, shape_with(at, 2, k)));
    size = expr_select(expr_less(at.dims[1], k), expr_like(size, -1), size);
    Value *pivots = build_arg_extreme(b, EXPR_MAX, rows, 1U << 1, size);
    const Expr *pivot_row = expr_load(pivots, SHAPE(at.dims[0], constant(op, 0)));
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
    Value *x = operand(op, 0);
    const Dim *side = shape_last(shape(x)), *count = volume(b->module, shape_range(shape(x), 0, rank(x) - 2));
    Shape batch = SHAPE(count, side, side), wide = shape_with(batch, 2, dim_times(side, 2)),
          at = shape_indices(wide, 0);
    const Expr *identity = expr_eq(expr_dim(dim_add(at.dims[1], side)), expr_dim(at.dims[2]));
    const Expr *given = expr_cast(expr_load(build_view(b, x, batch), at), DT_F64);
    Value *both = build_map(b, wide, expr_guard(expr_less(at.dims[2], side), given, expr_cast(identity, DT_F64)));
    Turns loop = begin_turns(b, side, 1, &both);
    end_turns(&loop, (Value *[]){eliminate(&loop.body, op, loop.carried[0], loop.turn)});
    at = shape_indices(batch, 0);
    return build_map(b, batch, expr_load(loop.carried[0], shape_with(at, 2, dim_add(at.dims[2], side))));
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
OP(SPECTRAL_NORM, "pd_op.spectral_norm", "weight u v", "dim:int=0 power_iters:int=1 eps:real=1e-12", "out", infer_spectral_norm, lower_spectral_norm)
