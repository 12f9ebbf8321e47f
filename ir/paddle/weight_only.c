// Matrices that are kept as codes of 8 or 4 bits, with a scale for each column or for each group of its rows.
#include "ir/paddle/code_layout.h"
#include "ir/paddle/transformer.h"

static int code_bits(const Op *op) {
    const Attr *name = attr_find(op, attr_find(op, "algo") ? "algo" : "weight_dtype");
    return name && text_ends_with(name->text, "int4") ? 4 : 8;
}

static CodeOrder code_order(const Op *op) {
    if (attr_find(op, "threshold") || (attr_find(op, "algo") && attr_is(op, "algo", "llm.int8")))
        return ORDER_TRANSPOSED;
    return attr_find(op, "arch") && attr_int(op, "arch") == 70 ? ORDER_SM70 : ORDER_SM75;
}

static CodeLayout layout_of_matrix(const Op *op, const Value *matrix) {
    return (CodeLayout){code_order(op), code_bits(op), extent(matrix, 0), extent(matrix, 1)};
}

static CodeLayout layout_of_codes(const Op *op, const Value *codes) {
    return (CodeLayout){code_order(op), code_bits(op), extent(codes, 1),
                        dim_times(extent(codes, 0), 8 / code_bits(op))};
}

// -1 where a column has one scale.
static int64_t group_size(const Op *op) { return attr_find(op, "group_size") ? attr_int(op, "group_size") : -1; }

static Shape scale_extents(const Op *op, CodeLayout layout) {
    if (group_size(op) < 0)
        return SHAPE(layout.columns);
    return SHAPE(dim_ceil_div(layout.rows, constant(op, group_size(op))), layout.columns);
}

static bool require_multiple(Op *op, const Dim *count, int multiple, const char *what) {
    const char *message = module_text(
        op->module, "the matrix's %s must be a multiple of %d for this layout, but {0} are left over", what, multiple);
    return require_equal(op, dim_mod(count, constant(op, multiple)), constant(op, 0), message);
}

static bool require_layout(Op *op, CodeLayout layout) {
    if (attr_find(op, "arch") &&
        !text_is_one_of(module_text(op->module, "%ld", attr_int(op, "arch")), "70 75 80 86 89 90 100"))
        return op_error(
            op, "attribute 'arch' is %ld, but the order of the codes is known only for 70, 75, 80, 86, 89, 90 and 100",
            attr_int(op, "arch"));
    if (group_size(op) != -1 && group_size(op) != 64 && group_size(op) != 128)
        return op_error(op, "attribute 'group_size' is %ld, but must be -1, 64 or 128", group_size(op));
    return require_multiple(op, layout.rows, row_multiple(layout), "rows") &&
           require_multiple(op, layout.columns, column_multiple(layout), "columns");
}

static bool require_codes(Op *op, int codes, int scales) {
    if (!require_dtype(op, codes, dtype(operand(op, codes)) == DT_I8, "i8") || !require_rank(op, codes, 2, 2))
        return false;
    CodeLayout layout = layout_of_codes(op, operand(op, codes));
    return require_layout(op, layout) && require_real(op, scales) &&
           require_shape(op, scales, scale_extents(op, layout));
}

static const Expr *load_group_scale(const Op *op, Value *scales, Shape at) {
    if (group_size(op) < 0)
        return expr_load(scales, SHAPE(at.dims[1]));
    return expr_load(scales, SHAPE(dim_over(at.dims[0], group_size(op)), at.dims[1]));
}

// The signed code at `at`, as an i8.
static const Expr *load_code(Value *codes, CodeLayout layout, Shape at) {
    const Dim *offset = code_offset(layout, at);
    const Expr *byte = expr_load(codes, shape_position(shape(codes), dim_over(offset, 8 / layout.bits)));
    if (layout.bits == 8)
        return layout.order == ORDER_TRANSPOSED ? byte : expr_binary(EXPR_BIT_XOR, byte, expr_like(byte, INT8_MIN));
    const Expr *shift = expr_dim_as(DT_I8, dim_times(dim_mod(offset, dim_like(offset, 2)), 4));
    return plus(expr_binary(EXPR_BIT_AND, expr_binary(EXPR_SHIFT_RIGHT, byte, shift), expr_like(byte, 15)), -8);
}

// The codes are put in order by a map of their own, so that constant ones fold to a plain [K, N] of i8.
static Value *build_matrix(Builder *b, const Op *op, Value *codes, Value *scales) {
    CodeLayout layout = layout_of_codes(op, codes);
    Shape extents = SHAPE(layout.rows, layout.columns), at = shape_indices(extents, 0);
    Value *ordered = build_map(b, extents, load_code(codes, layout, at));
    DType computed = dtype_computed(dtype(result(op, 0)));
    return build_map(
        b, extents,
        expr_mul(expr_cast(load_element(ordered), computed), expr_cast(load_group_scale(op, scales, at), computed)));
}

static bool infer_weight_quantize(Op *op) {
    const Value *x = operand(op, 0);
    if (!require_real(op, 0) || !require_rank(op, 0, 2, 2))
        return false;
    CodeLayout layout = layout_of_matrix(op, x);
    bool has_f32_scales = layout.order == ORDER_TRANSPOSED;
    misdeclared(op)->dtypes = (uint32_t)has_f32_scales << 1;
    return require_layout(op, layout) &&
           set_result(op, 0, DT_I8, SHAPE(dim_over(layout.columns, 8 / layout.bits), layout.rows)) &&
           set_result(op, 1, has_f32_scales ? DT_F32 : dtype(x), scale_extents(op, layout));
}

static int greatest_code(CodeLayout layout) { return (1 << (layout.bits - 1)) - 1; }

static Value *build_scales(Builder *b, const Op *op, CodeLayout layout) {
    Value *x = operand(op, 0);
    Shape extents = scale_extents(op, layout), at = shape_indices(extents, 0);
    Shape space = SHAPE(group_size(op) < 0 ? layout.rows : constant(op, group_size(op)));
    const Dim *row = dim_index(extents.rank, space.dims[0]);
    if (group_size(op) > 0) // a last group that is short repeats its last row
        row = dim_min(dim_add(dim_times(at.dims[0], group_size(op)), row), dim_plus(layout.rows, -1));
    const Expr *peak =
        load_element(build_reduce(b, EXPR_MAX, extents, space, expr_abs(expr_load(x, SHAPE(row, shape_last(at))))));
    const Expr *scale = expr_div(peak, expr_like(peak, greatest_code(layout)));
    return build_map(b, extents, expr_cast(scale, layout.order == ORDER_TRANSPOSED ? DT_F32 : dtype(x)));
}

// The code that belongs at `offset`, as it is stored, in an i32.
static const Expr *compute_code(const Op *op, CodeLayout layout, Value *scales, const Dim *offset) {
    Shape at = code_position(layout, offset);
    const Expr *x = expr_widen(expr_load(operand(op, 0), at)),
               *scale = expr_cast(load_group_scale(op, scales, at), x->dtype);
    const Expr *steps = expr_select(above(scale, 0), expr_div(x, scale), expr_like(x, 0));
    const Expr *code = expr_cast(round_half_away(clamp(steps, -greatest_code(layout), greatest_code(layout))), DT_I32);
    return layout.order == ORDER_TRANSPOSED ? code : plus(code, greatest_code(layout) + 1);
}

static Value *lower_weight_quantize(Builder *b, Op *op) {
    CodeLayout layout = layout_of_matrix(op, operand(op, 0));
    Value *scales = build_scales(b, op, layout);
    set_lowered(b, op, 1, scales);
    const Dim *first = dim_times(offset_in(b->module, shape(result(op, 0)), result_indices(op)), 8 / layout.bits);
    const Expr *byte = compute_code(op, layout, scales, first);
    if (layout.bits == 4)
        byte = expr_add(byte, times(compute_code(op, layout, scales, dim_plus(first, 1)), 16));
    return map_result(b, op, byte);
}

static bool infer_weight_dequantize(Op *op) {
    if (!require_codes(op, 0, 1))
        return false;
    CodeLayout layout = layout_of_codes(op, operand(op, 0));
    DType given = attr_dtype(op, "out_dtype");
    if (given && !dtype_is_float(given))
        return op_error(op, "attribute 'out_dtype' must be a float");
    return set_result(op, 0, given ? given : dtype(operand(op, 1)), SHAPE(layout.rows, layout.columns));
}

static Value *lower_weight_dequantize(Builder *b, Op *op) {
    return build_matrix(b, op, operand(op, 0), operand(op, 1));
}

static bool infer_coded_linear(Op *op) {
    const Value *x = operand(op, 0);
    if (!require_real(op, 0) || !require_rank(op, 0, 1, MAX_RANK - 1) || !require_codes(op, 1, 3))
        return false;
    CodeLayout layout = layout_of_codes(op, operand(op, 1));
    return require_equal(op, shape_last(shape(x)), layout.rows, "the inner extents differ: {0} and {1}") &&
           require_vectors(op, 2, 2, layout.columns) &&
           set_result(op, 0, dtype(x), shape_with(shape(x), rank(x) - 1, layout.columns));
}

static Value *multiply_by_codes(Builder *b, Op *op, Value *x) {
    Value *matrix = build_matrix(b, op, operand(op, 1), operand(op, 3));
    Shape extents = rank(x) > 1 ? shape(result(op, 0)) : shape_insert(shape(result(op, 0)), 0, constant(op, 1));
    return build_map(b, extents, project(b, x, matrix, false, operand(op, 2)));
}

static Value *lower_weight_only_linear(Builder *b, Op *op) { return multiply_by_codes(b, op, operand(op, 0)); }

// A column of x that passes the threshold in any row is left as it is. The others are rounded to 8 bits, over the range
// of those elements of their row that do not pass it.
static Value *lower_llm_int8_linear(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    const Expr *element = expr_widen(load_element(x)), *size = expr_abs(element), *zero = expr_like(element, 0);
    const Expr *threshold = expr_widen(expr_cast(expr_like(element, f32_attr(op, "threshold")), dtype(x)));
    uint32_t last = 1U << (rank(x) - 1);
    Value *peaks = build_reduce_axes(b, EXPR_MAX, shape(x), last - 1, size);
    Value *ranges = build_reduce_axes(b, EXPR_MAX, shape(x), last, expr_select(expr_lt(threshold, size), zero, size));
    const Expr *range = load_broadcast(ranges, shape(x));
    const Expr *inverse = expr_select(above(range, 0), expr_div(expr_like(range, 1), range), zero);
    const Expr *steps = round_half_away(clamp(expr_mul(times(element, INT8_MAX), inverse), -INT8_MAX, INT8_MAX));
    const Expr *rounded = expr_div(expr_mul(steps, range), expr_like(range, INT8_MAX));
    const Expr *is_outlier = expr_lt(threshold, load_broadcast(peaks, shape(x)));
    return multiply_by_codes(b, op, build_map(b, shape(x), expr_select(is_outlier, element, rounded)));
}

OP(WEIGHT_QUANTIZE, "pd_op.weight_quantize", "x", "algo:weight_only_int8|weight_only_int4|llm.int8=weight_only_int8 arch:int=80 group_size:int=-1", "out scale", infer_weight_quantize, lower_weight_quantize)
OP(WEIGHT_DEQUANTIZE, "pd_op.weight_dequantize", "x scale", "algo:weight_only_int8|weight_only_int4=weight_only_int8 out_dtype:dtype=Undefined group_size:int=-1", "out", infer_weight_dequantize, lower_weight_dequantize)
OP(WEIGHT_ONLY_LINEAR, "pd_op.weight_only_linear", "x weight bias? weight_scale", "weight_dtype:int8|int4 arch:int=80 group_size:int=-1", "out", infer_coded_linear, lower_weight_only_linear)
OP(LLM_INT8_LINEAR, "pd_op.llm_int8_linear", "x weight bias? weight_scale", "threshold:real=6", "out", infer_coded_linear, lower_llm_int8_linear)
