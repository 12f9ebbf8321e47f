// Ops that make a tensor from numbers and extents alone.
#include "ir/paddle/carried.h"
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"

static bool set_constant_result(Op *op, const Attr *values, int step) {
    const Dim **contents = new_contents(op);
    for (int i = 0; contents && i < content_count(result(op, 0)); i++, values += step)
        contents[i] = constant(op, attr_scalar(values, dtype(result(op, 0))).integer);
    return true;
}

static bool infer_full(Op *op) {
    Shape extents;
    if (is_unassigned_variable(result(op, 0)))
        return infer_unassigned_variable(op);
    return shape_attribute(op, 0, &extents) && set_result_of_given_dtype(op, extents) &&
           set_constant_result(op, attr_find(op, "value"), 0);
}

static Value *lower_full(Builder *b, Op *op) {
    DType element = dtype(result(op, 0));
    return map_result(b, op, expr_constant(b->module, element, attr_scalar(attr_find(op, "value"), element)));
}

// One extent of the shape is the operand's.
static bool infer_full_batch_size_like(Op *op) {
    const Value *x = operand(op, 0);
    Shape extents;
    int from, to;
    if (!require_rank(op, 0, 1, MAX_RANK - 1) || !shape_attribute(op, -1, &extents) ||
        !resolve_axis(op, attr_int(op, "input_dim_idx"), rank(x), &from) ||
        !resolve_axis(op, attr_int(op, "output_dim_idx"), extents.rank, &to))
        return false;
    extents.dims[to] = extent(x, from);
    return require_extents(op, extents) && set_result_of_given_dtype(op, extents);
}

static Value *listed_constant(Builder *b, const Op *op, const char *attribute) {
    const Value *out = result(op, 0);
    void *data = arena_allocate(&b->module->arena, (size_t)dim_value(byte_count(out)));
    for (int i = 0; i < attr_count(op, attribute); i++)
        scalar_store(data, i, dtype(out), attr_scalar(attr_item(op, attribute, i), dtype(out)));
    return build_constant(b, out->type, data);
}

static bool infer_full_int_array(Op *op) {
    return set_result_of_given_dtype(op, SHAPE(constant(op, attr_count(op, "value")))) &&
           set_constant_result(op, attr_find(op, "value")->list.items, 1);
}

static Value *lower_full_int_array(Builder *b, Op *op) { return listed_constant(b, op, "value"); }

// The in-place form keeps its operand's dtype, which Paddle mislabels in the attribute.
static bool infer_assign_value(Op *op) {
    Shape extents;
    if (is_unassigned_variable(result(op, 0)))
        return infer_unassigned_variable(op);
    if (!shape_attribute(op, 0, &extents) ||
        !require_equal(op, constant(op, attr_count(op, "values")), volume(op->module, extents),
                       "attribute 'values' has {0} elements, but the shape has {1}"))
        return false;
    return (operand(op, 0) ? set_result(op, 0, dtype(operand(op, 0)), extents)
                           : set_result_of_given_dtype(op, extents)) &&
           set_constant_result(op, attr_find(op, "values")->list.items, 1);
}

// Zeros, so that a run never shows what an earlier one left behind.
static Value *lower_empty(Builder *b, Op *op) { return map_result(b, op, expr_dim(constant(op, 0))); }

static Value *lower_assign_value(Builder *b, Op *op) {
    bool is_listed =
        dim_is(element_count(result(op, 0)), attr_count(op, "values")); // unless it is an unassigned variable
    return is_listed ? listed_constant(b, op, "values") : lower_empty(b, op);
}

static bool infer_empty_like(Op *op) {
    DType element = attr_find(op, "dtype") ? attr_dtype(op, "dtype") : DT_NONE;
    return set_result(op, 0, element ? element : dtype(operand(op, 0)), shape(operand(op, 0)));
}

static bool infer_full_like(Op *op) { return require_one_element(op, 1) && infer_empty_like(op); }

static Value *lower_full_like(Builder *b, Op *op) { return map_result(b, op, load_scalar(operand(op, 1))); }

static bool infer_from_shape_operand(Op *op, int index) {
    Shape extents;
    return operand_integers(op, index, &extents) && require_extents(op, extents) &&
           set_result_of_given_dtype(op, extents);
}

static bool infer_full_with_tensor(Op *op) { return require_one_element(op, 0) && infer_from_shape_operand(op, 1); }

static Value *lower_full_with_tensor(Builder *b, Op *op) { return map_result(b, op, load_scalar(operand(op, 0))); }

bool infer_empty(Op *op) { return infer_from_shape_operand(op, 0); }

// The only element of an operand as an integer, or null where it may have a fraction. Paddle passes counts as floats.
static bool whole_number(Op *op, int index, const Dim **number) {
    const Value *x = operand(op, index);
    Shape integers = {0};
    bool ok = require_one_element(op, index) && (!dtype_is_index(dtype(x)) || operand_integers(op, index, &integers));
    *number = integers.dims[0];
    if (defined_by(x, OP_CAST) && (dtype(x) == DT_F32 || dtype(x) == DT_F64) && operand(x->op, 0)->contents)
        *number = operand(x->op, 0)->contents[0];
    if (defined_by(x, OP_FULL) && dtype_is_float(dtype(x))) {
        double real = load_scalar(operand(op, index))->constant.real;
        *number = real == floor(real) && fabs(real) < 0x1p62 ? constant(op, (int64_t)real) : NULL;
    }
    return ok;
}

// The start, end or step, which Paddle first converts to the result's dtype.
static const Expr *range_bound(const Op *op, int index) {
    return expr_cast(load_scalar(operand(op, index)), dtype_computed(attr_dtype(op, "dtype")));
}

// The dtype in which the length of a range is found from floats.
static DType range_dtype(const Op *op) { return dtype_computed(attr_dtype(op, "dtype")) == DT_F32 ? DT_F32 : DT_F64; }

static const char endless_range[] = "the step is zero, or the range is not finite";

// Leaves the length null where only the run can give it.
static bool length_of_range(Op *op, const Dim **length) {
    const Dim *whole[3];
    double real[3];
    bool are_whole = true, are_literal = true;
    for (int i = 0; i < 3; i++) {
        if (!whole_number(op, i, &whole[i]))
            return false;
        const Expr *bound = expr_cast(range_bound(op, i), DT_F64);
        are_whole &= whole[i] != NULL;
        are_literal &= bound->kind == EXPR_CONSTANT;
        real[i] = bound->constant.real;
    }
    *length = NULL;
    if (are_whole) {
        const Dim *span = dim_sub(whole[1], whole[0]), *step = whole[2], *back = dim_times(step, -1);
        *length = dim_max(dim_if_negative(step, dim_ceil_div(dim_times(span, -1), back), dim_ceil_div(span, step)),
                          constant(op, 0));
        return require_at_most(op, constant(op, 1), dim_max(step, back), "the step is zero");
    }
    if (!are_literal)
        return true;
    double steps =
        range_dtype(op) == DT_F32 ? (float)(real[1] - real[0]) / (float)real[2] : (real[1] - real[0]) / real[2];
    if (!(fabs(steps) < 0x1p62))
        return op_error(op, "%s", endless_range);
    *length = constant(op, (int64_t)fmax(ceil(steps), 0));
    return true;
}

static bool infer_arange(Op *op) {
    const Dim *length;
    return set_result_of_given_dtype(op, (Shape){0}) && length_of_range(op, &length) &&
           set_result_of_given_dtype(op, SHAPE(length ? length : late_extent(result(op, 0), 0)));
}

static void read_length_of_range(Builder *b, Op *op) {
    const Expr *bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = expr_cast(range_bound(op, i), range_dtype(op));
    const Expr *back = expr_div(expr_sub(bounds[0], bounds[1]), bounds[2]);
    const Expr *length = expr_max(times(expr_floor(back), -1), expr_like(back, 0));
    length = expr_require(below(expr_abs(back), 0x1p62), length, length, failure(op, endless_range));
    build_binding(b, bound_symbol(result(op, 0), 0), expr_cast(length, DT_I64));
}

static Value *lower_arange(Builder *b, Op *op) {
    if (extent(result(op, 0), 0) == bound_symbol(result(op, 0), 0))
        read_length_of_range(b, op);
    const Expr *start = range_bound(op, 0), *index = expr_dim(result_indices(op).dims[0]);
    return map_result(b, op, expr_add(start, expr_mul(expr_cast(index, start->dtype), range_bound(op, 2))));
}

static bool infer_linspace(Op *op) {
    return require_one_element(op, 0) && require_one_element(op, 1) && infer_from_shape_operand(op, 2) &&
           (rank(result(op, 0)) == 1 || op_error(op, "the number of elements must be one integer"));
}

// Each half is measured from its own end, so that both ends are exact.
static const Expr *evenly_spaced(const Op *op) {
    const Dim *index = result_indices(op).dims[0], *count = extent(result(op, 0), 0), *last = dim_plus(count, -1);
    const Expr *start = expr_cast(range_bound(op, 0), DT_F64), *stop = expr_cast(range_bound(op, 1), DT_F64);
    const Expr *step = expr_div(expr_sub(stop, start), expr_dim_as(DT_F64, dim_max(last, constant(op, 1))));
    const Expr *is_near = expr_less(index, dim_max(dim_over(count, 2), constant(op, 1)));
    const Expr *steps = expr_select(is_near, expr_dim(index), expr_dim(dim_sub(index, last)));
    return expr_add(expr_select(is_near, start, stop), expr_mul(step, expr_cast(steps, DT_F64)));
}

static Value *lower_linspace(Builder *b, Op *op) { return map_result(b, op, evenly_spaced(op)); }

static bool infer_logspace(Op *op) { return require_one_element(op, 3) && infer_linspace(op); }

static Value *lower_logspace(Builder *b, Op *op) {
    return map_result(b, op, expr_binary(EXPR_POW, expr_cast(range_bound(op, 3), DT_F64), evenly_spaced(op)));
}

// -1 columns are as many as there are rows.
static bool infer_eye(Op *op) {
    const Dim *rows, *columns;
    if (!whole_number(op, 0, &rows) || !whole_number(op, 1, &columns))
        return false;
    if (!rows || !columns)
        return op_error(op, "the numbers of rows and columns must be integers");
    Shape extents = SHAPE(rows, if_zero(dim_plus(columns, 1), rows, columns));
    return require_extents(op, extents) && set_result_of_given_dtype(op, extents);
}

static Value *lower_eye(Builder *b, Op *op) {
    Shape at = result_indices(op);
    return map_result(b, op, expr_eq(expr_dim(at.dims[0]), expr_dim(at.dims[1])));
}

static bool infer_numel(Op *op) {
    set_result(op, 0, DT_I64, (Shape){0});
    const Dim **contents = new_contents(op);
    if (contents)
        contents[0] = element_count(operand(op, 0));
    return true;
}

static bool infer_is_empty(Op *op) { return set_result(op, 0, DT_BOOL, (Shape){0}); }

static Value *lower_is_empty(Builder *b, Op *op) {
    return map_result(b, op, expr_less(element_count(operand(op, 0)), constant(op, 1)));
}

static bool infer_shape(Op *op) {
    const Value *x = operand(op, 0);
    set_result(op, 0, op->kind == OP_SHAPE ? DT_I32 : DT_I64, SHAPE(constant(op, rank(x))));
    const Dim **contents = new_contents(op);
    for (int i = 0; contents && i < rank(x); i++)
        contents[i] = extent(x, i);
    return true;
}

OP(FULL, "pd_op.full", "", "shape:ints value:number dtype:dtype=float32", "out", infer_full, lower_full, IS_FILL | COPIES_ATTRIBUTE)
OP(FULL_INT_ARRAY, "pd_op.full_int_array", "", "value:ints dtype:dtype=int64", "out", infer_full_int_array, lower_full_int_array)
OP(FULL_LIKE, "pd_op.full_like", "x value", "dtype:dtype=Undefined", "out", infer_full_like, lower_full_like, IGNORES_ELEMENTS)
OP(FULL_WITH_TENSOR, "pd_op.full_with_tensor", "value shape#", "dtype:dtype=float32", "out", infer_full_with_tensor, lower_full_with_tensor, COPIES_FIRST)
OP(FULL_BATCH_SIZE_LIKE, "pd_op.full_batch_size_like", "input", "shape:ints value:number dtype:dtype=float32 input_dim_idx:int=0 output_dim_idx:int=0", "out", infer_full_batch_size_like, lower_full, COPIES_ATTRIBUTE)
OP(NUMEL, "pd_op.numel", "x", "", "out", infer_numel, lower_contents, IGNORES_ELEMENTS)
OP(SHAPE, "pd_op.shape", "input", "", "out", infer_shape, lower_contents, IGNORES_ELEMENTS)
OP(SHAPE64, "pd_op.shape64", "input", "", "out", infer_shape, lower_contents, IGNORES_ELEMENTS)
OP(REFILL, "pd_op.refill", "output", "shape:ints value:number dtype:dtype=float32", "out", infer_full, lower_full, IGNORES_ELEMENTS | COPIES_ATTRIBUTE)
OP(FILL, "pd_op.fill", "x value", "", "out", infer_full_like, lower_full_like, IGNORES_ELEMENTS)
OP(EMPTY, "pd_op.empty", "shape#", "dtype:dtype=float32", "out", infer_empty, lower_empty)
OP(EMPTY_LIKE, "pd_op.empty_like", "x", "dtype:dtype=Undefined", "out", infer_empty_like, lower_empty, IGNORES_ELEMENTS)
OP(ASSIGN_VALUE, "pd_op.assign_value", "output?", "shape:ints dtype:dtype=float32 values:numbers", "out=output", infer_assign_value, lower_assign_value, IGNORES_ELEMENTS | COPIES_ATTRIBUTE)
OP(ARANGE, "pd_op.arange", "start end step", "dtype:dtype=int64", "out", infer_arange, lower_arange)
OP(LINSPACE, "pd_op.linspace", "start stop number#", "dtype:dtype=float32", "out", infer_linspace, lower_linspace, IS_ARITHMETIC)
OP(LOGSPACE, "pd_op.logspace", "start stop num# base", "dtype:dtype=float32", "out", infer_logspace, lower_logspace)
OP(EYE, "pd_op.eye", "num_rows num_columns", "dtype:dtype=float32", "out", infer_eye, lower_eye)
OP(IS_EMPTY, "pd_op.is_empty", "x", "", "out", infer_is_empty, lower_is_empty, IGNORES_ELEMENTS)
