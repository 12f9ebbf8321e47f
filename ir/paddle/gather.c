// Ops that read at positions that come from data.
#include "ir/paddle/indexing.h"

static bool gathered_axis(Op *op, int *axis) {
    int span = rank(operand(op, 0));
    return op->kind == OP_GATHER ? operand_axis(op, 2, span, axis) : resolve_axis(op, attr_int(op, "axis"), span, axis);
}

static bool infer_gather(Op *op) {
    const Value *x = operand(op, 0), *index = operand(op, 1);
    int axis;
    misdeclared(op)->axes = is_computed_in_file(operand(op, 2)) ? ~0U : 0;
    return require_rank(op, 0, 1, MAX_RANK - 1) && require_index_list(op, 1) && gathered_axis(op, &axis) &&
           set_result(op, 0, dtype(x),
                      rank(index) ? shape_with(shape(x), axis, extent(index, 0)) : shape_drop(shape(x), 1U << axis));
}

static Value *lower_gather(Builder *b, Op *op) {
    enum { MANY = 32 };
    Value *x = operand(op, 0), *indices = operand(op, 1);
    int axis;
    gathered_axis(op, &axis);
    Shape at = rank(indices) ? result_indices(op) : shape_insert(result_indices(op), axis, constant(op, 0));
    const Expr *index = signed_index(op, listed_index(indices, at.dims[axis]), extent(x, axis));
    // Single elements are picked from row after row, so the indices are checked once for all.
    const Dim *rows = volume(b->module, shape_range(shape(x), 0, axis));
    if (rank(indices) && axis == rank(x) - 1 && rows->facts.high >= MANY && extent(indices, 0)->facts.high >= MANY) {
        const Dim *own = dim_index(0, extent(indices, 0));
        Value *checked =
            build_map(b, SHAPE(extent(indices, 0)), signed_index(op, listed_index(indices, own), extent(x, axis)));
        index = expr_load(checked, SHAPE(at.dims[axis]));
    }
    return map_result(b, op, load_picked(x, at, axis, index));
}

static bool infer_gather_nd(Op *op) {
    const Value *indices = operand(op, 1);
    Shape extents;
    if (!indexed_shape(op, &extents))
        return false;
    misdeclared(op)->types =
        is_open_in_file(indices, rank(indices) - 1, rank(indices)); // Paddle reads junk for the shape
    return set_result(op, 0, dtype(operand(op, 0)), extents);
}

static Value *lower_gather_nd(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    return map_result(b, op, load_from(x, indexed_position(op, x, operand(op, 1), result_indices(op))));
}

static bool infer_take_along_axis(Op *op) {
    int axis;
    return require_indices(op, 1) && require_rank(op, 0, 1, MAX_RANK - 1) && gathered_axis(op, &axis) &&
           require_indices_within(op, 0, axis) && set_result(op, 0, dtype(operand(op, 0)), shape(operand(op, 1)));
}

static Value *lower_take_along_axis(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    int axis;
    gathered_axis(op, &axis);
    const Expr *index = signed_index(op, load_element(operand(op, 1)), extent(x, axis));
    return map_result(b, op, load_picked(x, result_indices(op), axis, index));
}

static bool infer_index_sample(Op *op) {
    const Value *x = operand(op, 0), *indices = operand(op, 1);
    return require_indices(op, 1) && require_rank(op, 0, 2, 2) && require_rank(op, 1, 2, 2) &&
           require_shape(op, 1, SHAPE(extent(x, 0), extent(indices, 1))) && set_result(op, 0, dtype(x), shape(indices));
}

static Value *lower_index_sample(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    const Expr *index = natural_index(op, load_element(operand(op, 1)), extent(x, 1));
    return map_result(b, op, load_picked(x, result_indices(op), 1, index));
}

// Row i of the result is row i of the tensor that index i names.
static bool infer_multiplex(Op *op) {
    Values items = list_items(operand(op, 0));
    if (!items.count || !rank(items.items[0]))
        return op_error(op, "it needs at least one tensor, of rank 1 or more");
    const Value *first = items.items[0];
    FOR_EACH (item, items)
        if (!require_same_dtype(op, first, *item) || !require_shape_of(op, *item, shape(first), "each tensor"))
            return false;
    return require_rank(op, 1, 1, 2) && require_index_list(op, 1) &&
           require_at_most(op, extent(operand(op, 1), 0), extent(first, 0), "there are {0} indices, but {1} rows") &&
           set_result(op, 0, dtype(first), shape_with(shape(first), 0, extent(operand(op, 1), 0)));
}

static Value *lower_multiplex(Builder *b, Op *op) {
    Values items = list_items(operand(op, 0));
    Shape at = result_indices(op);
    const Expr *index = natural_index(op, listed_index(operand(op, 1), at.dims[0]), constant(op, items.count));
    const Expr *picked = expr_zero(b->module, dtype(items.items[0]));
    for (int i = 0; i < items.count; i++) {
        if (i && i % MAX_JOINED == 0)
            picked = load_element(map_result(b, op, picked));
        picked = expr_guard(expr_eq(index, expr_like(index, i)), expr_load(items.items[i], at), picked);
    }
    return map_result(b, op, picked);
}

// The operands are [step, batch, beam].
static bool infer_gather_tree(Op *op) {
    const Value *ids = operand(op, 0);
    return require_rank(op, 0, 3, 3) && require_indices(op, 1) && require_shape(op, 1, shape(ids)) &&
           set_result(op, 0, dtype(ids), shape(ids));
}

// Follows each beam from the last step back through its parents.
static Value *lower_gather_tree(Builder *b, Op *op) {
    Value *ids = operand(op, 0);
    Shape beams = shape_drop(shape(ids), 1);
    Value *initial[] = {build_map(b, shape(ids), load_element(ids)),
                        build_map(b, beams, expr_dim(dim_index(1, beams.dims[1])))};
    Turns loop = begin_turns(b, extent(ids, 0), 2, initial);
    const Dim *step = dim_sub(dim_plus(extent(ids, 0), -1), loop.turn);
    Value *beam = build_map(&loop.body, beams, natural_index(op, load_element(loop.carried[1]), beams.dims[1]));
    Shape in_step = shape_indices(beams, 3), at = shape_insert(in_step, 0, step);
    const Expr *parent =
        load_picked(operand(op, 1), shape_insert(shape_indices(beams, 0), 0, step), 2, load_element(beam));
    Value *paths = build_scatter(&loop.body, shape(ids), load_element(loop.carried[0]), beams, 0,
                                 expr_dim(offset_in(b->module, shape(ids), at)),
                                 load_picked(ids, at, 2, expr_load(beam, in_step)));
    end_turns(&loop, (Value *[]){paths, build_map(&loop.body, beams, expr_cast(parent, DT_I64))});
    return loop.carried[0];
}

static bool infer_embedding(Op *op) {
    const Value *table = operand(op, 1);
    return require_indices(op, 0) && require_rank(op, 0, 0, MAX_RANK - 2) && require_rank(op, 1, 2, 2) &&
           set_result(op, 0, dtype(table), shape_join(shape(operand(op, 0)), SHAPE(extent(table, 1))));
}

static Value *lower_embedding(Builder *b, Op *op) {
    Value *ids = operand(op, 0), *table = operand(op, 1);
    const Expr *id = expr_cast(load_element(ids), DT_I64);
    const Expr *row = expr_require(expr_in_range(id, extent(table, 0)), id, expr_dim(extent(table, 0)),
                                   failure(op, "id {0} is out of range for a table of {1} rows"));
    const Dim *column = shape_last(result_indices(op));
    const Expr *element = load_picked(table, SHAPE(column, column), 0, row);
    if (attr_int(op, "padding_idx") != -1) {
        const Expr *padding = expr_constant(b->module, DT_I64, (Scalar){attr_int(op, "padding_idx")});
        element = expr_guard(expr_eq(id, padding), expr_like(element, 0), element);
    }
    return map_result(b, op, element);
}

static bool infer_nonzero(Op *op) {
    return set_result(op, 0, DT_I64, SHAPE(late_extent(result(op, 0), 0), constant(op, rank(operand(op, 0)))));
}

static Value *lower_nonzero(Builder *b, Op *op) {
    Value *x = operand(op, 0), *offsets = build_selection(b, x, extent(result(op, 0), 0));
    const Expr *offset = load_element(offsets), *coordinates[MAX_RANK] = {offset};
    for (int i = 0; i < rank(x); i++)
        coordinates[i] = coordinate_of(offset, shape(x), i);
    return map_result(b, op, pick_option(result_indices(op).dims[1], rank(x) ? rank(x) : 1, coordinates));
}

static bool masked_shape(Op *op, Shape *extents) {
    return broadcast_shapes(op, shape(operand(op, 0)), shape(operand(op, 1)), extents) &&
           require_dtype(op, 1, dtype(operand(op, 1)) == DT_BOOL, "booleans");
}

static bool infer_masked_select(Op *op) {
    Shape extents;
    return masked_shape(op, &extents) && set_result(op, 0, dtype(operand(op, 0)), SHAPE(late_extent(result(op, 0), 0)));
}

static Value *lower_masked_select(Builder *b, Op *op) {
    Shape extents = broadcast_extents(shape(operand(op, 0)), shape(operand(op, 1)));
    Value *x = build_map(b, extents, load_broadcast(operand(op, 0), extents));
    Value *mask = build_map(b, extents, load_broadcast(operand(op, 1), extents));
    Value *offsets = build_selection(b, mask, extent(result(op, 0), 0));
    return map_result(b, op, load_item(build_flat(b, x), load_element(offsets)));
}

static bool infer_masked_fill(Op *op) {
    Shape extents;
    return masked_shape(op, &extents) && require_expands_to(op, shape(operand(op, 2)), extents) &&
           set_result(op, 0, dtype(operand(op, 0)), extents);
}

static Value *lower_masked_fill(Builder *b, Op *op) {
    Shape extents = shape(result(op, 0));
    const Expr *x = load_broadcast(operand(op, 0), extents);
    const Expr *fill = expr_cast(load_expanded(operand(op, 2), extents, result_indices(op)), x->dtype);
    return map_result(b, op, expr_select(load_broadcast(operand(op, 1), extents), fill, x));
}

static bool infer_one_hot(Op *op) {
    const Dim *classes;
    return require_indices(op, 0) && require_result_rank(op, rank(operand(op, 0)) + 1) &&
           operand_integer(op, 1, &classes) && require_extents(op, SHAPE(classes)) &&
           set_result(op, 0, DT_F32, shape_join(shape(operand(op, 0)), SHAPE(classes)));
}

// The labels are checked apart, so that the comparisons run in vectors.
static Value *lower_one_hot(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Value *labels = build_map(b, shape(x), natural_index(op, load_element(x), shape_last(shape(result(op, 0)))));
    const Expr *own = expr_dim(shape_last(result_indices(op)));
    return map_result(b, op, expr_eq(load_element(labels), own));
}

// A negative length stands for the greatest element.
static bool infer_sequence_mask(Op *op) {
    const Dim *length;
    if (!attr_dtype(op, "out_dtype"))
        return op_error(op, "attribute 'out_dtype' is undefined");
    return require_result_rank(op, rank(operand(op, 0)) + 1) && operand_integer(op, 1, &length) &&
           set_result(op, 0, attr_dtype(op, "out_dtype"),
                      shape_insert(shape(operand(op, 0)), rank(operand(op, 0)),
                                   dim_if_negative(length, late_extent(result(op, 0), 0), length)));
}

static Value *lower_sequence_mask(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    const Dim *length;
    if (!operand_integer(op, 1, &length))
        return NULL;
    if (length->facts.low < 0) {
        const Expr *longest = load_scalar(build_reduce_axes(b, EXPR_MAX, shape(x), ~0U, load_element(x)));
        build_binding(b, late_extent(result(op, 0), 0), expr_max(longest, expr_like(longest, 0)));
    }
    DType compared = dtype_is_float(dtype(x)) ? DT_F64 : DT_I64;
    const Expr *own = expr_dim_as(compared, shape_last(result_indices(op)));
    return map_result(b, op, expr_lt(own, expr_cast(load_element(x), compared)));
}

OP(GATHER, "pd_op.gather", "x index axis#", "", "out", infer_gather, lower_gather, COPIES_FIRST)
OP(EMBEDDING, "pd_op.embedding", "x weight", "padding_idx:int=-1 sparse:bool=false", "out", infer_embedding, lower_embedding)
OP(NONZERO, "pd_op.nonzero", "condition", "", "out", infer_nonzero, lower_nonzero, TESTS_TRUTH)
OP(INDEX_SELECT, "pd_op.index_select", "x index", "axis:int=0", "out", infer_gather, lower_gather, COPIES_FIRST)
OP(GATHER_ND, "pd_op.gather_nd", "x index", "", "out", infer_gather_nd, lower_gather_nd, COPIES_FIRST)
OP(TAKE_ALONG_AXIS, "pd_op.take_along_axis", "arr indices", "axis:int", "out", infer_take_along_axis, lower_take_along_axis, COPIES_FIRST)
OP(INDEX_SAMPLE, "pd_op.index_sample", "x index", "", "out", infer_index_sample, lower_index_sample)
OP(MASKED_SELECT, "pd_op.masked_select", "x mask", "", "out", infer_masked_select, lower_masked_select)
OP(MASKED_FILL, "pd_op.masked_fill", "x mask value", "", "out", infer_masked_fill, lower_masked_fill)
OP(ONE_HOT, "pd_op.one_hot", "x num_classes#", "", "out", infer_one_hot, lower_one_hot)
OP(SEQUENCE_MASK, "pd_op.sequence_mask", "x max_len#", "out_dtype:dtype=int64", "y", infer_sequence_mask, lower_sequence_mask)
OP(MULTIPLEX, "pd_op.multiplex", "inputs[] index", "", "out", infer_multiplex, lower_multiplex)
OP(GATHER_TREE, "pd_op.gather_tree", "ids parents", "", "out", infer_gather_tree, lower_gather_tree)
OP(EMBEDDING_WITH_SCALED_GRADIENT, "pd_op.embedding_with_scaled_gradient", "x weight", "padding_idx:int=-1", "out", infer_embedding, lower_embedding)
