#include "ir/core/core.h"

#include <float.h>
#include <math.h>

static const char *const relation_names[] = {
    [CHECK_EQUAL] = "equal", [CHECK_AT_MOST] = "at_most", [CHECK_BROADCASTS] = "broadcasts"};

static Op *build_with_result(Builder *b, const OpKind *kind, Value *x, DType dtype, Shape extents) {
    Op *op = x ? build_op_on(b, kind, x) : build_op(b, kind);
    op_add_result(op, tensor_type(dtype, extents));
    return op;
}

Value *build_constant(Builder *b, Type type, const void *data) {
    Op *op = build_with_result(b, OP_CORE_CONSTANT, NULL, type.dtype, type.shape);
    attr_set(op, (Attr){"data", ATTR_DATA, .data = data});
    return result(op, 0);
}

Value *build_view(Builder *b, Value *x, Shape extents) {
    return result(build_with_result(b, OP_CORE_VIEW, x, dtype(x), extents), 0);
}

static Op *build_loops(Builder *b, const OpKind *kind, Shape extents, const Expr *body) {
    Op *op = build_with_result(b, kind, NULL, body->dtype, extents);
    op_set_expr(op, "body", body);
    return op;
}

Value *build_map(Builder *b, Shape extents, const Expr *body) {
    return result(build_loops(b, OP_CORE_MAP, extents, body), 0);
}

static Value *with_plain_epilogue(Op *op) {
    set_epilogue(op, expr_result(op->module, dtype(result(op, 0))));
    return result(op, 0);
}

Value *build_reduce(Builder *b, ExprKind combiner, Shape extents, Shape space, const Expr *body) {
    Op *op = build_loops(b, OP_CORE_REDUCE, extents, expr_widen(body));
    set_word(op, "combiner", expr_kind_name(combiner));
    set_dims(op, "space", space);
    return with_plain_epilogue(op);
}

Value *build_scan(Builder *b, ExprKind combiner, Shape extents, const Expr *body) {
    return build_scan_along(b, combiner, extents, extents.rank - 1, body);
}

// The attribute counts from the end.
Value *build_scan_along(Builder *b, ExprKind combiner, Shape extents, int axis, const Expr *body) {
    Op *op = build_loops(b, OP_CORE_SCAN, extents, expr_widen(body));
    set_word(op, "combiner", expr_kind_name(combiner));
    set_int(op, "axis", axis - extents.rank);
    return result(op, 0);
}

int scanned_axis(const Op *op) { return rank(result(op, 0)) + (int)attr_int(op, "axis"); }

Value *build_scatter(Builder *b, Shape extents, const Expr *base, Shape space, int ordered, const Expr *target,
                     const Expr *body) {
    Op *op = build_loops(b, OP_CORE_SCATTER, extents, body);
    set_dims(op, "space", space);
    set_int(op, "ordered", ordered);
    op_set_expr(op, "base", base);
    op_set_expr(op, "target", target);
    return result(op, 0);
}

Value *build_sieve(Builder *b, Shape extents, const Expr *candidate, const Expr *removes) {
    Op *op = build_loops(b, OP_CORE_SIEVE, extents, removes);
    set_dim_list(op, "space", 1, &extents.dims[extents.rank - 1]);
    op_set_expr(op, "base", candidate);
    return result(op, 0);
}

Value *build_sort(Builder *b, Value *keys) { return build_first_places(b, keys, shape_last(shape(keys)), false); }

Value *build_first_places(Builder *b, Value *keys, const Dim *places, bool descending) {
    Op *op = build_with_result(b, OP_CORE_SORT, keys, DT_I64, shape_with(shape(keys), rank(keys) - 1, places));
    set_bool(op, "descending", descending);
    return result(op, 0);
}

Value *build_matmul(Builder *b, Value *x, Value *y) {
    Op *op = build_with_result(b, OP_CORE_MATMUL, x, dtype(x), shape_with(shape(x), rank(x) - 1, shape_last(shape(y))));
    op_add_operand(op, y);
    return with_plain_epilogue(op);
}

Value *build_conv(Builder *b, Value *x, Value *filter, ConvGeometry geometry) {
    Op *op = build_with_result(b, OP_CORE_CONV, x, dtype(x),
                               SHAPE(extent(x, 0), geometry.output[0], geometry.output[1], extent(filter, 3)));
    op_add_operand(op, filter);
    set_ints(op, "strides", 2, geometry.strides);
    set_ints(op, "dilations", 2, geometry.dilations);
    set_dim_list(op, "pads", 2, geometry.pads);
    set_int(op, "groups", geometry.groups);
    return with_plain_epilogue(op);
}

static const char *const cell_names[] = {
    [CELL_RELU] = "RNN_RELU", [CELL_TANH] = "RNN_TANH", [CELL_LSTM] = "LSTM", [CELL_GRU] = "GRU"};

Op *build_rnn(Builder *b, Cell cell, Value *const operands[RNN_OPERANDS]) {
    Shape rows = shape_drop(shape(operands[1]), 1);
    Op *op = build_with_result(b, OP_CORE_RNN, NULL, dtype(operands[0]), shape_insert(rows, 0, extent(operands[0], 0)));
    op_add_result(op, tensor_type(dtype(operands[0]), rows));
    for (int i = 0; i < RNN_OPERANDS; i++)
        op_add_operand(op, operands[i]);
    set_word(op, "mode", cell_names[cell]);
    return op;
}

Cell cell_of(const Op *op) {
    Cell cell = CELL_RELU;
    while (cell < CELL_GRU && !attr_is(op, "mode", cell_names[cell]))
        cell++;
    return cell;
}

void build_read(Builder *b, Value *x, int count, const Dim *const *symbols) {
    Op *op = build_op_on(b, OP_CORE_READ, x);
    set_dim_list(op, "symbols", count, symbols);
}

const Dim *build_draw(Builder *b) {
    const Dim *bits = dim_late_symbol(&b->module->dims, INT64_MIN);
    set_dim_list(build_op(b, OP_CORE_DRAW), "symbols", 1, &bits);
    return bits;
}

void build_check(Builder *b, Check check) {
    Op *op = build_op(b, OP_CORE_CHECK);
    set_word(op, "relation", relation_names[check.relation]);
    set_dim_list(op, "operands", 2, (const Dim *[]){check.a, check.b});
    set_string(op, "message", check.message);
}

Check check_of(const Op *op) {
    Check check = {.a = attr_item(op, "operands", 0)->dim,
                   .b = attr_item(op, "operands", 1)->dim,
                   .message = attr_text(op, "message")};
    while (check.relation < CHECK_BROADCASTS && !attr_is(op, "relation", relation_names[check.relation]))
        check.relation++;
    return check;
}

const Expr *load_element(Value *x) { return expr_load(x, indices_of(x)); }

// The axes at the end that both share keep their indices, which then need no division by an open extent.
const Expr *load_viewed(Value *x, Shape extents, Shape at) {
    int own = rank(x), viewed = extents.rank;
    for (; own > 1 && viewed > 1 && extent(x, own - 1) == extents.dims[viewed - 1]; viewed--)
        own--;
    const Dim *offset = offset_in(module_of(x), shape_range(extents, 0, viewed), shape_range(at, 0, viewed));
    return expr_load(
        x, shape_join(shape_position(shape_range(shape(x), 0, own), offset), shape_range(at, viewed, at.rank)));
}

Value *build_cast(Builder *b, Value *x, DType to) {
    return dtype(x) == to ? x : build_map(b, shape(x), expr_cast(load_element(x), to));
}

Value *build_transpose(Builder *b, Value *x, const int *order) {
    Shape extents = shape(x), position = shape(x);
    bool moves = false;
    for (int i = 0; i < extents.rank; i++) {
        extents.dims[i] = extent(x, order[i]);
        position.dims[order[i]] = dim_index(i, extents.dims[i]);
        moves |= order[i] != i;
    }
    return moves ? build_map(b, extents, expr_load(x, position)) : x;
}

Value *build_reshape(Builder *b, Value *x, Shape extents) {
    if (shape_equal(shape(x), extents))
        return x;
    Shape position = shape_position(shape(x), offset_in(b->module, extents, shape_indices(extents, 0)));
    for (int i = 0; i < position.rank; i++)
        for (int axis = 0; axis < extents.rank; axis++)
            if (!dim_stride(position.dims[i], axis))
                return build_view(b, x, extents);
    return build_map(b, extents, expr_load(x, position));
}

Value *build_reduce_axes(Builder *b, ExprKind combiner, Shape extents, uint32_t axes, const Expr *body) {
    const Dim *indices[MAX_AXES] = {0};
    Shape space = {0};
    for (int i = 0; i < extents.rank; i++) {
        if (axes >> i & 1) {
            indices[i] = dim_index(extents.rank + space.rank, extents.dims[i]);
            shape_append(&space, extents.dims[i]);
            extents.dims[i] = dim_constant(&b->module->dims, 1);
        }
    }
    return build_reduce(b, combiner, extents, space, expr_substitute(body, indices));
}

Value *build_part(Builder *b, Value *x, const Dim *index) {
    Shape extents = shape_drop(shape(x), 1);
    return build_map(b, extents, expr_load(x, shape_insert(shape_indices(extents, 0), 0, index)));
}

Value *build_padded(Builder *b, Value *x, Shape extents) {
    Shape at = shape_indices(extents, 0);
    const Expr *inside = expr_true(b->module);
    for (int i = 0; i < at.rank; i++)
        if (extents.dims[i] != extent(x, i))
            inside = expr_and(inside, expr_less(at.dims[i], extent(x, i)));
    return build_map(b, extents, expr_guard(inside, expr_load(x, at), expr_zero(b->module, dtype(x))));
}

// Paddle's code for rows of whole vectors also floors the NaN of a row that is all minus infinity, so a row that is
// masked throughout has equal shares.
const Expr *floored_exponent(const Expr *score, const Expr *peak, const Dim *length) {
    enum { VECTOR = 8 };
    if (length) {
        const Expr *is_whole = expr_less(dim_mod(length, dim_like(length, VECTOR)), dim_like(length, 1));
        peak = expr_max(expr_select(is_whole, expr_like(peak, -FLT_MAX), expr_like(peak, -INFINITY)), peak);
    }
    return expr_max(expr_like(peak, LEAST_EXPONENT), expr_sub(score, peak));
}

// The counter is the last of the values carried.
Turns begin_turns(Builder *b, const Dim *turns, int count, Value *const *initial) {
    const Dim *zero = dim_like(turns, 0);
    Value *condition = build_map(b, (Shape){0}, expr_less(zero, turns)),
          *first = build_map(b, (Shape){0}, expr_dim(zero));
    Op *op = build_op(b, OP_CORE_WHILE);
    Block *body = op_add_block(op);
    op_add_operand(op, condition);
    for (int i = 0; i <= count; i++) {
        op_add_operand(op, i < count ? initial[i] : first);
        block_add_arg(body)->type = op_add_result(op, operand(op, i + 1)->type)->type;
    }
    Turns loop = {{b->module, body, NULL, b->location}, dim_late_symbol(&b->module->dims, 0), turns, body->args.items};
    build_read(&loop.body, body->args.items[count], 1, &loop.turn);
    return loop;
}

void end_turns(Turns *loop, Value *const *next) {
    Builder *b = &loop->body;
    const Dim *done = dim_plus(loop->turn, 1);
    Value *condition = build_map(b, (Shape){0}, expr_less(done, loop->turns)),
          *counter = build_map(b, (Shape){0}, expr_dim(done));
    Op *yield = build_op_on(b, OP_CORE_YIELD, condition);
    for (int i = 0; i < b->block->args.count - 1; i++)
        op_add_operand(yield, next[i]);
    op_add_operand(yield, counter);
    loop->carried = b->block->owner->results.items;
}

ExprKind combiner_of(const Op *op) { return expr_kind_named(attr_text(op, "combiner")); }

Scalar combiner_identity(ExprKind combiner, DType dtype) {
    if (combiner == EXPR_ADD || combiner == EXPR_MUL)
        return scalar_convert((Scalar){combiner == EXPR_MUL}, DT_I64, dtype);
    if (dtype_is_float(dtype))
        return (Scalar){.real = combiner == EXPR_MIN ? INFINITY : -INFINITY};
    int64_t highest = dtype == DT_BOOL ? 1 : dtype == DT_U8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * dtype_size(dtype));
    return (Scalar){combiner == EXPR_MIN ? highest : dtype_is_signed(dtype) ? -highest - 1 : 0};
}

static Reduction matmul_reduction(const Op *op) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    int last = rank(x) - 1;
    Shape at = shape_indices(shape(result(op, 0)), 0), space = matmul_steps(op);
    const Dim *k = dim_index(at.rank, space.dims[0]);
    Shape in_y = shape_join(shape_range(at, 0, rank(y) - 2), SHAPE(k, at.dims[last]));
    return (Reduction){EXPR_ADD, space, expr_mul(expr_load(x, shape_with(at, last, k)), expr_load(y, in_y))};
}

static Reduction conv_reduction(const Op *op) {
    Value *x = operand(op, 0), *filter = operand(op, 1);
    Shape at = shape_indices(shape(result(op, 0)), 0), space = shape_range(shape(filter), 0, 3);
    Shape tap = shape_indices(space, 4), source = at;
    const Expr *inside = expr_true(op->module);
    for (int i = 0; i < 2; i++) {
        source.dims[i + 1] = dim_sub(
            dim_add(dim_times(at.dims[i + 1], stride_along(op, i)), dim_times(tap.dims[i], dilation_along(op, i))),
            pad_along(op, i));
        inside = expr_and(inside, expr_in_range(expr_dim(source.dims[i + 1]), extent(x, i + 1)));
    }
    const Dim *group = dim_div(at.dims[3], dim_over(extent(filter, 3), groups_of(op)));
    source.dims[3] = dim_add(dim_mul(group, space.dims[2]), tap.dims[2]);
    const Expr *pixel = expr_load(x, source), *weight = expr_load(filter, shape_join(tap, SHAPE(at.dims[3])));
    return (Reduction){EXPR_ADD, space, expr_mul(expr_guard(inside, pixel, expr_like(pixel, 0)), weight)};
}

Reduction reduction_of(const Op *op) {
    if (op->kind == OP_CORE_REDUCE)
        return (Reduction){combiner_of(op), space_of(op), body_of(op)};
    return op->kind == OP_CORE_MATMUL ? matmul_reduction(op) : conv_reduction(op);
}

Value *build_as_loops(Builder *b, const Op *op) {
    Reduction r = reduction_of(op);
    Value *loops = build_reduce(b, r.combiner, shape(result(op, 0)), r.space, r.body);
    loops->type = result(op, 0)->type;
    set_epilogue(loops->op, epilogue_of(op));
    allow_multiply_adds(loops->op);
    return loops;
}
