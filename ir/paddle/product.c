// Products of matrices and vectors.

#include "ir/paddle/norm.h"

static Shape batch_of(const Value *x) { return shape_range(shape(x), 0, rank(x) > 2 ? rank(x) - 2 : 0); }

static bool is_transposed(const Op *op, int side) {
    return side ? has_flag(op, "transpose_y") || has_flag(op, "transpose_weight") : has_flag(op, "transpose_x");
}

// Gives the result the type of the product of operands `first` and `first + 1`.
static bool infer_product(Op *op, int first) {
    const Value *left = operand(op, first), *right = operand(op, first + 1);
    if (!require_rank(op, first, 1, MAX_RANK - 1) || !require_rank(op, first + 1, 1, MAX_RANK - 1) ||
        !require_same_dtype(op, left, right) || !require_dtype(op, first, dtype(left) != DT_BOOL, "numbers"))
        return false;
    Shape batch, outer = {0};
    const Dim *inner[2];
    for (int side = 0; side < 2; side++) {
        Shape x = shape(operand(op, first + side));
        bool inner_is_last = x.rank == 1 || is_transposed(op, side) == side;
        inner[side] = x.dims[x.rank - (inner_is_last ? 1 : 2)];
        if (x.rank > 1)
            shape_append(&outer, x.dims[x.rank - (inner_is_last ? 2 : 1)]);
    }
    return require_equal(op, inner[0], inner[1], "the inner extents differ: {0} and {1}") &&
           broadcast_shapes(op, batch_of(left), batch_of(right), &batch) &&
           set_result(op, 0, dtype(left), shape_join(batch, outer));
}

// Paddle does not broadcast the batch that it declares. It takes that of the operand of higher rank, or else the
// greater of each two extents, where an open one counts as -1.
static bool infer_matmul(Op *op) {
    if (!infer_product(op, 0))
        return false;
    const Value *x = operand(op, 0), *y = operand(op, 1), *higher = rank(x) > rank(y) ? x : y;
    int x_axes = batch_of(x).rank, y_axes = batch_of(y).rank;
    bool is_open = is_open_in_file(x, 0, x_axes) || is_open_in_file(y, 0, y_axes);
    const Type *declared = result(op, 0)->declared;
    for (int i = 0; declared && x_axes && y_axes && i < batch_of(higher).rank && i < declared->shape.rank; i++) {
        bool is_passed_over = x_axes != y_axes ? dim_is(extent(higher, i), 1) : dim_is(extent(result(op, 0), i), 0);
        misdeclared(op)->axes |= (uint32_t)(dim_is(declared->shape.dims[i], 1) && (is_open || is_passed_over)) << i;
    }
    return true;
}

// One side of a product as matrices over the axes `batch`, untransposed and in the dtype that it is computed in.
static Value *as_matrices(Builder *b, Value *x, int side, bool transposed, Shape batch) {
    transposed &= rank(x) > 1;
    if (rank(x) == 1)
        x = build_reshape(b, x, shape_insert(shape(x), side, dim_like(extent(x, 0), 1)));
    int own = rank(x) - 2;
    Shape extents = shape_join(batch, SHAPE(extent(x, own + transposed), extent(x, own + !transposed)));
    Shape at = shape_indices(extents, 0);
    Shape source = shape_join(shape_broadcast_position(batch_of(x), batch, shape_range(at, 0, batch.rank)),
                              SHAPE(at.dims[batch.rank + transposed], at.dims[batch.rank + !transposed]));
    const Expr *element = expr_widen(expr_load(x, source));
    return shape_equal(extents, shape(x)) && element == load_element(x) ? x : build_map(b, extents, element);
}

Value *multiply_matrices(Builder *b, Value *x, bool transpose_x, Value *y, bool transpose_y) {
    Shape batch = broadcast_extents(batch_of(x), batch_of(y));
    Value *left = as_matrices(b, x, 0, transpose_x, batch);
    return build_matmul(b, left, as_matrices(b, y, 1, transpose_y, rank(y) > 2 ? batch : (Shape){0}));
}

static Value *lower_matmul(Builder *b, Op *op) {
    return multiply_matrices(b, operand(op, 0), is_transposed(op, 0), operand(op, 1), is_transposed(op, 1));
}

static bool infer_product_of_ranks(Op *op, int first, int x_rank, int y_rank) {
    return require_rank(op, first, x_rank, x_rank) && require_rank(op, first + 1, y_rank, y_rank) &&
           (x_rank < 3 || require_equal(op, extent(operand(op, first), 0), extent(operand(op, first + 1), 0),
                                        "the batches differ: {0} and {1}")) &&
           infer_product(op, first);
}

static bool infer_bmm(Op *op) { return infer_product_of_ranks(op, 0, 3, 3); }

static bool infer_mv(Op *op) { return infer_product_of_ranks(op, 0, 2, 1); }

static bool infer_addmm(Op *op) {
    int matrix_rank = op->kind == OP_BADDBMM ? 3 : 2;
    return require_real(op, 0) && require_same_dtype(op, operand(op, 0), operand(op, 1)) &&
           infer_product_of_ranks(op, 1, matrix_rank, matrix_rank) &&
           require_broadcasts_to(op, operand(op, 0), shape(result(op, 0)), "'input'");
}

// As in BLAS, a beta of 0 leaves the input unread, so that its NaNs do not spread.
static Value *lower_addmm(Builder *b, Op *op) {
    Value *product = multiply_matrices(b, operand(op, 1), false, operand(op, 2), false);
    const Expr *scaled = times(load_element(product), f32_attr(op, "alpha"));
    double beta = f32_attr(op, "beta");
    return map_result(b, op, beta == 0 ? scaled : expr_add(scaled, times(arg(op, 0), beta)));
}

static bool infer_linear(Op *op) {
    return require_real(op, 0) && require_rank(op, 1, 2, 2) && infer_product(op, 0) &&
           require_same_dtype(op, operand(op, 0), operand(op, 2)) &&
           require_broadcasts_to(op, operand(op, 2), shape(result(op, 0)), "'bias'");
}

static Value *lower_linear(Builder *b, Op *op) {
    return map_result(b, op,
                      expr_add(load_element(build_reshape(b, lower_matmul(b, op), shape(result(op, 0)))), arg(op, 2)));
}

static bool infer_bilinear(Op *op) {
    const Value *x = operand(op, 0), *weight = operand(op, 2);
    return require_real(op, 0) && require_rank(op, 0, 2, 2) && require_rank(op, 2, 3, 3) &&
           require_same_dtype(op, x, operand(op, 1)) && require_same_dtype(op, x, weight) &&
           require_shape(op, 0, SHAPE(extent(x, 0), extent(weight, 1))) &&
           require_shape(op, 1, SHAPE(extent(x, 0), extent(weight, 2))) &&
           require_vectors(op, 3, 3, extent(weight, 0)) &&
           set_result(op, 0, dtype(x), SHAPE(extent(x, 0), extent(weight, 0)));
}

static Value *lower_bilinear(Builder *b, Op *op) {
    Value *halfway = multiply_matrices(b, operand(op, 0), false, operand(op, 2), false);
    Shape at = result_indices(op), space = SHAPE(extent(halfway, 2));
    const Dim *k = dim_index(2, space.dims[0]);
    const Expr *term =
        expr_mul(expr_load(halfway, SHAPE(at.dims[1], at.dims[0], k)), expr_load(operand(op, 1), SHAPE(at.dims[0], k)));
    Value *sums = build_reduce(b, EXPR_ADD, shape(result(op, 0)), space, term);
    return map_result(b, op, apply_vector(EXPR_ADD, load_element(sums), operand(op, 3), at.dims[1]));
}

static bool infer_dot(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    return require_rank(op, 0, 1, 2) && require_same_dtype(op, x, y) &&
           require_dtype(op, 0, dtype(x) != DT_BOOL, "numbers") && require_shape(op, 1, shape(x)) &&
           set_result(op, 0, dtype(x), shape_range(shape(x), 0, rank(x) - 1));
}

static Value *lower_dot(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return build_reduce_axes(b, EXPR_ADD, shape(x), 1U << (rank(x) - 1),
                             expr_mul(load_element(x), expr_load(operand(op, 1), indices_of(x))));
}

static bool infer_kron(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    Shape extents = shape(rank(x) > rank(y) ? x : y);
    for (int back = 1; back <= rank(x) && back <= rank(y); back++)
        extents.dims[extents.rank - back] = dim_mul(extent(x, rank(x) - back), extent(y, rank(y) - back));
    return require_same_dtype(op, x, y) && set_result(op, 0, dtype(x), extents);
}

static Value *lower_kron(Builder *b, Op *op) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    Shape block = result_indices(op), within = shape(y);
    for (int i = 0, axis = block.rank - rank(y); i < rank(y); i++, axis++) {
        within.dims[i] = dim_mod(block.dims[axis], extent(y, i));
        block.dims[axis] = dim_div(block.dims[axis], extent(y, i));
    }
    return map_result(
        b, op, expr_mul(expr_load(x, shape_range(block, block.rank - rank(x), block.rank)), expr_load(y, within)));
}

// The axes of which the op takes the first that has 3 elements. Paddle writes 9 for all of them.
static bool cross_axes(Op *op, uint32_t *axes) {
    const Value *x = operand(op, 0);
    int axis = 0;
    if (attr_int(op, "axis") != 9) {
        bool ok = resolve_axis(op, attr_int(op, "axis"), rank(x), &axis);
        *axes = 1U << axis;
        return ok;
    }
    for (*axes = 0; axis < rank(x) && !(axis && dim_is(extent(x, axis - 1), 3)); axis++)
        *axes |= (uint32_t)(!dim_is_constant(extent(x, axis)) || dim_is(extent(x, axis), 3)) << axis;
    return *axes || op_error(op, "no axis has the extent 3");
}

static bool infer_cross(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    uint32_t axes;
    if (!require_rank(op, 0, 1, MAX_RANK - 1) || !require_same_dtype(op, x, y) || !require_shape(op, 1, shape(x)) ||
        !cross_axes(op, &axes))
        return false;
    int last = 31 - __builtin_clz(axes);
    const Dim *three = constant(op, 3), *taken = extent(x, last);
    for (int axis = 0; axis < last && taken != three; axis++)
        if (axes >> axis & 1)
            taken = if_zero(dim_sub(extent(x, axis), three), three, taken);
    return require_equal(op, taken, three, "the axis has {0} elements, not 3") && infer_number_function(op);
}

static const Expr *cross_along(const Op *op, int axis) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    Shape at = result_indices(op), next = shape_with(at, axis, dim_mod(dim_plus(at.dims[axis], 1), constant(op, 3))),
          last = shape_with(at, axis, dim_mod(dim_plus(at.dims[axis], 2), constant(op, 3)));
    return expr_sub(expr_mul(expr_load(x, next), expr_load(y, last)), expr_mul(expr_load(x, last), expr_load(y, next)));
}

static Value *lower_cross(Builder *b, Op *op) {
    uint32_t axes;
    if (!cross_axes(op, &axes))
        return NULL;
    const Expr *product = NULL;
    for (int axis = MAX_RANK - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1))
            continue;
        const Expr *length = expr_dim(extent(operand(op, 0), axis)), *along = cross_along(op, axis);
        product = product ? expr_guard(expr_eq(length, expr_like(length, 3)), along, product) : along;
    }
    return map_result(b, op, product);
}

OP(MATMUL, "pd_op.matmul", "x y", "transpose_x:bool=false transpose_y:bool=false", "out", infer_matmul, lower_matmul)
OP(BMM, "pd_op.bmm", "x y", "", "out", infer_bmm, lower_matmul)
OP(MV, "pd_op.mv", "x vec", "", "out", infer_mv, lower_matmul)
OP(ADDMM, "pd_op.addmm", "input x y", "beta:real=1 alpha:real=1", "out", infer_addmm, lower_addmm)
OP(BADDBMM, "pd_op.baddbmm", "input x y", "beta:real=1 alpha:real=1", "out", infer_addmm, lower_addmm)
OP(DOT, "pd_op.dot", "x y", "", "out", infer_dot, lower_dot)
OP(KRON, "pd_op.kron", "x y", "", "out", infer_kron, lower_kron)
OP(CROSS, "pd_op.cross", "x y", "axis:int=9", "out", infer_cross, lower_cross)
OP(LINEAR, "pd_op.linear_v2", "input weight bias", "transpose_weight:bool=false", "out", infer_linear, lower_linear)
OP(BILINEAR, "pd_op.bilinear", "x y weight bias?", "", "out", infer_bilinear, lower_bilinear)
