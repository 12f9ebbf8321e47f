// Ops that read or write a diagonal of a matrix, or of each matrix of a batch.
#include "ir/paddle/indexing.h"

// The elements at (i + first_row, i + first_column) along two axes.
typedef struct {
    int row_axis, column_axis;
    int64_t first_row, first_column;
} Diagonal;

// An op with no attributes that name the axes works on a plain matrix.
static bool diagonal_of(Op *op, int matrix_rank, Diagonal *d) {
    int64_t offset = attr_int(op, "offset");
    *d = (Diagonal){0, 1, 0, 0};
    if (offset < INT32_MIN || offset > INT32_MAX)
        return op_error(op, "attribute 'offset' is %ld, but must fit in 32 bits", offset);
    *(offset < 0 ? &d->first_row : &d->first_column) = offset < 0 ? -offset : offset;
    if (!attr_find(op, "axis1") && !attr_find(op, "dim1"))
        return true;
    bool says_axis = attr_find(op, "axis1");
    return resolve_axis(op, attr_int(op, says_axis ? "axis1" : "dim1"), matrix_rank, &d->row_axis) &&
           resolve_axis(op, attr_int(op, says_axis ? "axis2" : "dim2"), matrix_rank, &d->column_axis) &&
           (d->row_axis != d->column_axis || op_error(op, "both axes of the diagonal are axis %d", d->row_axis));
}

// The other axes of `matrices`, and then `last`.
static Shape along_diagonal(Diagonal d, Shape matrices, const Dim *last) {
    return shape_join(shape_drop(matrices, 1U << d.row_axis | 1U << d.column_axis), SHAPE(last));
}

// The inverse: `others` with `row` and `column` in their places.
static Shape across_diagonal(Diagonal d, Shape others, const Dim *row, const Dim *column) {
    return d.row_axis < d.column_axis ? shape_insert(shape_insert(others, d.row_axis, row), d.column_axis, column)
                                      : shape_insert(shape_insert(others, d.column_axis, column), d.row_axis, row);
}

static Shape diagonal_extents(Diagonal d, Shape matrices) {
    const Dim *length = dim_min(dim_plus(matrices.dims[d.row_axis], -d.first_row),
                                dim_plus(matrices.dims[d.column_axis], -d.first_column));
    return along_diagonal(d, matrices, dim_max(length, dim_like(length, 0)));
}

// The result is `values` on the diagonal, and `otherwise` elsewhere. A scalar is a diagonal of one element.
static Value *place_diagonal(Builder *b, const Op *op, Diagonal d, Value *values, const Expr *otherwise) {
    Shape extents = shape(result(op, 0)), source = shape_indices(shape(values), extents.rank);
    const Dim *step = source.rank ? shape_last(source) : constant(op, 0);
    Shape place = across_diagonal(d, shape_range(source, 0, extents.rank - 2), dim_plus(step, d.first_row),
                                  dim_plus(step, d.first_column));
    return build_scatter(b, extents, otherwise, shape(values), 0, expr_dim(offset_in(b->module, extents, place)),
                         expr_load(values, source));
}

// Paddle adds the offset to the -1 of an open extent.
static void doubt_if_open(Op *op) {
    misdeclared(op)->axes = is_open_in_file(operand(op, 0), 0, rank(operand(op, 0))) ? ~0U : 0;
}

static bool infer_diagonal(Op *op) {
    const Value *x = operand(op, 0);
    doubt_if_open(op);
    Diagonal d;
    return require_rank(op, 0, 2, MAX_RANK - 1) && diagonal_of(op, rank(x), &d) &&
           set_result(op, 0, dtype(x), diagonal_extents(d, shape(x)));
}

// The element of the operand's diagonals, in loops over their `extents`.
static const Expr *load_diagonal(Op *op, Shape *extents) {
    Diagonal d;
    diagonal_of(op, rank(operand(op, 0)), &d);
    *extents = diagonal_extents(d, shape(operand(op, 0)));
    Shape at = shape_indices(*extents, 0);
    const Dim *i = shape_last(at);
    at.rank--;
    return expr_load(operand(op, 0), across_diagonal(d, at, dim_plus(i, d.first_row), dim_plus(i, d.first_column)));
}

static Value *lower_diagonal(Builder *b, Op *op) { return map_result(b, op, load_diagonal(op, &(Shape){0})); }

static bool infer_trace(Op *op) {
    Value *out = result(op, 0);
    return require_dtype(op, 0, dtype(operand(op, 0)) != DT_BOOL, "numbers") && infer_diagonal(op) &&
           set_result(op, 0, dtype(out), shape_range(shape(out), 0, rank(out) - 1));
}

static Value *lower_trace(Builder *b, Op *op) {
    Shape extents;
    const Expr *element = load_diagonal(op, &extents);
    return build_reduce_axes(b, EXPR_ADD, extents, 1U << (extents.rank - 1), element);
}

static bool infer_diag_embed(Op *op) {
    const Value *x = operand(op, 0);
    Shape others = rank(x) ? shape(x) : SHAPE(constant(op, 1));
    Diagonal d;
    if (!require_result_rank(op, others.rank + 1) || !diagonal_of(op, others.rank + 1, &d))
        return false;
    doubt_if_open(op);
    const Dim *side = dim_plus(shape_last(others), d.first_row + d.first_column);
    others.rank--;
    return set_result(op, 0, dtype(x), across_diagonal(d, others, side, side));
}

static Value *lower_diag_embed(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Diagonal d;
    diagonal_of(op, rank(result(op, 0)), &d);
    Scalar fill = op->kind == OP_DIAG ? attr_scalar(attr_find(op, "padding_value"), dtype(x)) : (Scalar){0};
    return place_diagonal(b, op, d, x, expr_constant(b->module, dtype(x), fill));
}

static bool infer_diag(Op *op) {
    return require_rank(op, 0, 0, 2) && (rank(operand(op, 0)) == 2 ? infer_diagonal : infer_diag_embed)(op);
}

static Value *lower_diag(Builder *b, Op *op) {
    return (rank(operand(op, 0)) == 2 ? lower_diagonal : lower_diag_embed)(b, op);
}

static bool infer_fill_diagonal_tensor(Op *op) {
    const Value *x = operand(op, 0);
    Diagonal d;
    if (!require_rank(op, 0, 2, MAX_RANK - 1) || !diagonal_of(op, rank(x), &d))
        return false;
    Shape wanted = diagonal_extents(d, shape(x));
    if (wanted.rank == 1 && rank(operand(op, 1)) == 2) // Paddle exports a single diagonal as a row
        wanted = shape_insert(wanted, 0, constant(op, 1));
    return require_same_dtype(op, x, operand(op, 1)) && require_shape(op, 1, wanted) &&
           set_result(op, 0, dtype(x), shape(x));
}

static Value *lower_fill_diagonal_tensor(Builder *b, Op *op) {
    Diagonal d;
    diagonal_of(op, rank(operand(op, 0)), &d);
    Value *values = build_reshape(b, operand(op, 1), diagonal_extents(d, shape(operand(op, 0))));
    return place_diagonal(b, op, d, values, load_element(operand(op, 0)));
}

static bool infer_fill_diagonal(Op *op) {
    const Value *x = operand(op, 0);
    Diagonal d;
    for (int i = 1; i < rank(x) && rank(x) > 2; i++)
        if (!require_equal(op, extent(x, 0), extent(x, i),
                           "above rank 2 all extents must be equal, but are {0} and {1}"))
            return false;
    return require_rank(op, 0, 2, MAX_RANK - 1) && diagonal_of(op, rank(x), &d) &&
           set_result(op, 0, dtype(x), shape(x));
}

// The offset moves the diagonal along the last axis. With `wrap`, that of a tall matrix starts again after a row's gap.
static Value *lower_fill_diagonal(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape at = result_indices(op);
    const Dim *columns = shape_last(shape(x)),
              *row = attr_bool(op, "wrap") ? dim_mod(at.dims[0], dim_plus(columns, 1)) : at.dims[0];
    const Expr *is_on = expr_less(row, columns);
    for (int i = 1; i < at.rank; i++) {
        const Dim *wanted = dim_plus(row, i == at.rank - 1 ? attr_int(op, "offset") : 0);
        is_on = expr_and(is_on, expr_eq(expr_dim(at.dims[i]), expr_dim(wanted)));
    }
    const Expr *fill = expr_constant(b->module, DT_F32, attr_scalar(attr_find(op, "value"), DT_F32));
    return map_result(b, op, expr_select(is_on, expr_cast(fill, dtype(x)), load_element(x)));
}

// Row r of the lower triangle has its first r + `shift` columns, as far as there are any; the upper one has the others.
typedef struct {
    bool is_lower;
    int64_t rows, columns, shift;
} Triangle;

static Triangle triangle_of(const Op *op) {
    bool is_lower = op->kind == OP_TRIL_INDICES;
    return (Triangle){is_lower, attr_int(op, is_lower ? "rows" : "row"), attr_int(op, is_lower ? "cols" : "col"),
                      attr_int(op, "offset") + is_lower};
}

// The sum of 1 to `last`, with each held to `most`.
static int64_t sum_of_widths(int64_t last, int64_t most) {
    int64_t rising = last < most ? last : most;
    return last < 0 ? 0 : rising * (rising + 1) / 2 + (last - rising) * most;
}

static bool infer_triangle_indices(Op *op) {
    Diagonal d;
    if (!diagonal_of(op, 2, &d))
        return false;
    Triangle t = triangle_of(op);
    if (t.rows < 0 || t.columns < 0 || t.rows > INT32_MAX || t.columns > INT32_MAX)
        return op_error(op, "the matrix is %ld by %ld, but each must be from 0 to 2^31", t.rows, t.columns);
    int64_t lower = sum_of_widths(t.rows + t.shift - 1, t.columns) - sum_of_widths(t.shift - 1, t.columns);
    return set_result_of_given_dtype(
        op, SHAPE(constant(op, 2), constant(op, t.is_lower ? lower : t.rows * t.columns - lower)));
}

// A column is counted back from the end of its row.
static Value *lower_triangle_indices(Builder *b, Op *op) {
    Triangle t = triangle_of(op);
    const Dim *rows = constant(op, t.rows), *columns = constant(op, t.columns);
    const Dim *left = dim_min(dim_max(dim_plus(dim_index(0, rows), t.shift), constant(op, 0)), columns);
    Value *widths = build_map(b, SHAPE(rows), expr_dim(t.is_lower ? left : dim_sub(columns, left)));
    Value *ends = build_scan(b, EXPR_ADD, SHAPE(rows), load_element(widths));
    Shape at = result_indices(op);
    const Expr *row = expr_load(build_owners(b, widths, extent(result(op, 0), 1)), SHAPE(at.dims[1]));
    const Expr *column = expr_add(expr_sub(expr_dim(at.dims[1]), load_item(ends, row)),
                                  t.is_lower ? load_item(widths, row) : expr_dim(columns));
    return map_result(b, op, pick_option(at.dims[0], 2, (const Expr *[]){row, column}));
}

OP(DIAGONAL, "pd_op.diagonal", "x", "offset:int=0 axis1:int=0 axis2:int=1", "out", infer_diagonal, lower_diagonal)
OP(DIAG, "pd_op.diag", "x", "offset:int=0 padding_value:real=0", "out", infer_diag, lower_diag, COPIES_ATTRIBUTE)
OP(DIAG_EMBED, "pd_op.diag_embed", "input", "offset:int=0 dim1:int=-2 dim2:int=-1", "out", infer_diag_embed, lower_diag_embed)
OP(FILL_DIAGONAL_TENSOR, "pd_op.fill_diagonal_tensor", "x y", "offset:int=0 dim1:int=0 dim2:int=1", "out", infer_fill_diagonal_tensor, lower_fill_diagonal_tensor)
OP(TRACE, "pd_op.trace", "x", "offset:int=0 axis1:int=0 axis2:int=1", "out", infer_trace, lower_trace)
OP(FILL_DIAGONAL, "pd_op.fill_diagonal", "x", "value:real=0 offset:int=0 wrap:bool=false", "out", infer_fill_diagonal, lower_fill_diagonal, COPIES_ATTRIBUTE)
OP(TRIL_INDICES, "pd_op.tril_indices", "", "rows:int cols:int offset:int=0 dtype:dtype=int64", "out", infer_triangle_indices, lower_triangle_indices)
OP(TRIU_INDICES, "pd_op.triu_indices", "", "row:int col:int offset:int=0 dtype:dtype=int64", "out", infer_triangle_indices, lower_triangle_indices)
