#include "ir/paddle/family.h"

Value *map_result(Builder *b, const Op *op, const Expr *body) {
    return build_map(b, shape(result(op, 0)), expr_cast(body, dtype(result(op, 0))));
}

// A fill becomes a literal, so that identities such as a scale by 1 disappear.
static const Expr *load_at(Value *x, Shape position) {
    if (!defined_by(x, OP_FULL))
        return expr_load(x, position);
    return expr_constant(x->op->module, dtype(x), attr_scalar(attr_find(x->op, "value"), dtype(x)));
}

const Expr *load_broadcast(Value *x, Shape extents) {
    return load_at(x, shape_broadcast_position(shape(x), extents, shape_indices(extents, 0)));
}

const Expr *load_scalar(Value *x) {
    Shape origin = shape(x);
    for (int i = 0; i < origin.rank; i++)
        origin.dims[i] = dim_like(origin.dims[i], 0);
    return load_at(x, origin);
}

const char *failure(const Op *op, const char *message) { return runtime_message(op->module, op->location, message); }

void set_lowered(Builder *b, Op *op, int index, Value *value) {
    Value *old = result(op, index);
    if (old && old->users.count)
        replace_uses(old, build_reshape(b, build_cast(b, value, dtype(old)), shape(old)));
}

const Expr *pick_among(Module *module, int count, const Dim *const *dims, const Dim *index) {
    const Expr *picked = expr_zero(module, DT_I64);
    for (int i = count - 1; i >= 0; i--)
        picked = expr_select(expr_less(index, dim_like(index, i + 1)), expr_dim(dims[i]), picked);
    return picked;
}

// Shape arithmetic: the elements are integer expressions, and the operands are not needed at all.
Value *lower_contents(Builder *b, Op *op) {
    const Value *value = result(op, 0);
    const Dim *index = offset_in(b->module, shape(value), indices_of(value));
    return build_map(b, shape(value), pick_among(b->module, content_count(value), value->contents, index));
}

int axis_in(Op *op, int64_t given, int rank) {
    int axis;
    return resolve_axis(op, given, rank, &axis) ? axis : 0;
}

const Dim *if_zero(const Dim *test, const Dim *then, const Dim *otherwise) {
    return dim_if_negative(test, otherwise, dim_if_negative(dim_plus(test, -1), then, otherwise));
}

bool shape_attribute(Op *op, int64_t lowest, Shape *extents) {
    if (attr_count(op, "shape") >= MAX_RANK)
        return op_error(op, "rank %d is above the limit of %d", attr_count(op, "shape"), MAX_RANK - 1);
    *extents = attr_shape(op, "shape");
    for (int i = 0; i < extents->rank; i++)
        if (dim_value(extents->dims[i]) < lowest)
            return op_error(op, "attribute 'shape' has the negative extent %ld", dim_value(extents->dims[i]));
    return true;
}

bool set_result_of_given_dtype(Op *op, Shape extents) {
    DType element = attr_dtype(op, "dtype");
    return element ? set_result(op, 0, element, extents) : op_error(op, "attribute 'dtype' is undefined");
}

Shape broadcast_extents(Shape a, Shape b) {
    Shape both = a.rank > b.rank ? a : b;
    for (int back = 1; back <= a.rank && back <= b.rank; back++)
        both.dims[both.rank - back] = dim_broadcast(a.dims[a.rank - back], b.dims[b.rank - back]);
    return both;
}

bool require_shape_of(Op *op, const Value *value, Shape wanted, const char *what) {
    if (rank(value) != wanted.rank)
        return op_error(op, "%s has rank %d, but must have rank %d", what, rank(value), wanted.rank);
    for (int i = 0; i < wanted.rank; i++)
        if (!require_equal(op, extent(value, i), wanted.dims[i],
                           module_text(op->module, "axis %d of %s is {0}, but must be {1}", i, what)))
            return false;
    return true;
}

bool require_shape(Op *op, int index, Shape wanted) {
    const char *name = operand_name(op, index);
    return require_rank(op, index, wanted.rank, wanted.rank) &&
           require_shape_of(op, operand(op, index), wanted, module_text(op->module, "operand '%s'", name));
}

bool require_broadcasts_to(Op *op, const Value *value, Shape extents, const char *what) {
    if (rank(value) > extents.rank)
        return op_error(op, "%s has rank %d, but may have %d at most", what, rank(value), extents.rank);
    for (int i = 0; i < rank(value); i++) {
        const Dim *own = extent(value, i), *wanted = extents.dims[extents.rank - rank(value) + i];
        if (!require_equal(op, own == wanted ? own : if_zero(dim_plus(own, -1), wanted, own), wanted,
                           module_text(op->module, "axis %d of %s is {0}, but must be 1 or {1}", i, what)))
            return false;
    }
    return true;
}

bool require_countable(Op *op, int result_index, const Dim *count) {
    const Value *indices = result(op, result_index);
    return !indices || dtype(indices) != DT_I32 ||
           require_at_most(op, count, constant(op, INT32_MAX), "it indexes {0} elements, but int32 stops at {1}");
}
