// The types of tensor arrays, and the ops that take tensors out of them. ir/paddle/expand_arrays.c builds the arrays.
#include "ir/paddle/array.h"

#include "ir/paddle/family.h"

bool join_arrays(Op *op, Type a, Type b, Type *both) {
    *both = a.dtype ? a : b;
    if (!a.dtype || !b.dtype)
        return true;
    if (a.dtype != b.dtype || a.shape.rank != b.shape.rank)
        return op_error(op, "an array would hold both %s of rank %d and %s of rank %d; only extents may differ",
                        dtype_name(a.dtype), a.shape.rank, dtype_name(b.dtype), b.shape.rank);
    for (int i = 0; i < a.shape.rank; i++)
        if (a.shape.dims[i] != b.shape.dims[i])
            both->shape.dims[i] = constant(op, -1);
    return true;
}

// A late extent may be another by the time that the element is read.
static Type array_holding(const Op *op, const Value *element) {
    Type array = {TYPE_ARRAY, dtype(element), .shape = shape(element)};
    for (int i = 0; i < rank(element); i++)
        if (extent(element, i)->facts.late)
            array.shape.dims[i] = constant(op, -1);
    return array;
}

static bool require_index(Op *op, int index) {
    Shape given;
    return operand_integers(op, index, &given) &&
           (given.rank == 1 || op_error(op, "an array takes one index, not %d", given.rank));
}

const Dim *array_index(Op *op, int index) {
    Shape given;
    return operand_integers(op, index, &given) ? given.dims[0] : NULL;
}

static bool infer_create_array(Op *op) {
    result(op, 0)->type = (Type){.kind = TYPE_ARRAY};
    return true;
}

static bool infer_assign_array(Op *op) {
    result(op, 0)->type = operand(op, 0)->type;
    return true;
}

static bool infer_array_write(Op *op) {
    return require_index(op, 2) && require_rank(op, 1, 0, MAX_RANK - 2) &&
           require_at_most(op, constant(op, 0), array_index(op, 2), "the index {1} is negative") &&
           join_arrays(op, operand(op, 0)->type, array_holding(op, operand(op, 1)), &result(op, 0)->type);
}

static bool infer_slice_array(Op *op) { return require_index(op, 1) && require_index(op, 2) && infer_assign_array(op); }

// The type of the array that `taken` comes from. On the first pass over a loop, a read may come before the write that
// settles it, and the declared type has to serve; `added_axes` is what the op adds to the rank.
static bool source_type(Op *op, const Value *taken, int added_axes, Type *array) {
    *array = operand(op, 0)->type;
    const Type *declared = taken->declared;
    if (array->dtype)
        return true;
    if (!declared || declared->kind != TYPE_TENSOR || declared->shape.rank < added_axes)
        return op_error(op, "nothing has been written to the array here, so the result's type must be given");
    array->dtype = declared->dtype;
    while (array->shape.rank < declared->shape.rank - added_axes)
        shape_append(&array->shape, constant(op, -1));
    return true;
}

// An element's extents, with symbols of `taken` where they may differ. Its axes from `gap` on are one further on there.
static Shape element_extents(const Type *array, Value *taken, int gap) {
    Shape extents = array->shape;
    for (int i = 0; i < extents.rank; i++)
        if (is_ragged_along(array, i))
            extents.dims[i] = late_extent(taken, i + (i >= gap));
    return extents;
}

static bool infer_element(Op *op, int index) {
    Type array;
    return source_type(op, result(op, index), 0, &array) &&
           set_result(op, index, array.dtype, element_extents(&array, result(op, index), MAX_RANK));
}

static bool infer_array_read(Op *op) { return require_index(op, 1) && infer_element(op, 0); }

static bool infer_array_remove(Op *op) {
    misdeclared(op)->types = 1U << 1; // Paddle gives the element no shape
    return infer_assign_array(op) && infer_element(op, 1);
}

static bool infer_array_length(Op *op) { return set_result(op, 0, DT_I64, SHAPE(constant(op, 1))); }

bool infer_array_to_tensor(Op *op) {
    Value *out = result(op, 0);
    bool stacks = attr_bool(op, "use_stack");
    Type array;
    int axis;
    if (!source_type(op, out, stacks, &array) ||
        !resolve_axis(op, attr_int(op, "axis"), array.shape.rank + stacks, &axis))
        return false;
    if (!stacks && !array.shape.rank)
        return op_error(op, "tensors of rank 0 can be stacked, but not concatenated");
    Shape extents = element_extents(&array, out, stacks ? axis : MAX_RANK);
    return set_result(op, 0, array.dtype,
                      (stacks ? shape_insert : shape_with)(extents, axis, late_extent(out, axis))) &&
           (!result(op, 1) || set_result(op, 1, DT_I32, SHAPE(late_extent(result(op, 1), 0))));
}

int array_part_count(const Type *array) {
    for (int i = 0; i < array->shape.rank; i++)
        if (is_ragged_along(array, i))
            return ARRAY_EXTENTS + 1;
    return array->dtype ? ARRAY_LENGTH + 1 : 0;
}

static Value *build_zeros(Builder *b, DType dtype, Shape extents) {
    return build_map(b, extents, expr_zero(b->module, dtype));
}

Value *build_array_length(Builder *b, const Dim *length) {
    return build_zeros(b, DT_I64, SHAPE(length, dim_like(length, 0)));
}

Values array_parts(Builder *b, const Value *array, const Type *as) {
    Arena *arena = &b->module->arena;
    const Dim *zero = dim_constant(&b->module->dims, 0);
    Values parts = {0};
    FOR_EACH (part, array->items)
        PUSH(arena, parts, *part);
    if (!parts.count && as->dtype) {
        Shape extents = SHAPE(zero);
        for (int i = 0; i < as->shape.rank; i++)
            shape_append(&extents, is_ragged_along(as, i) ? zero : as->shape.dims[i]);
        PUSH(arena, parts, build_zeros(b, as->dtype, extents));
        PUSH(arena, parts, build_array_length(b, zero));
    }
    if (parts.count < array_part_count(as)) {
        Shape data = shape(parts.items[ARRAY_DATA]), table = SHAPE(data.dims[0], dim_like(zero, as->shape.rank));
        PUSH(arena, parts,
             build_map(b, table, pick_among(b->module, data.rank - 1, data.dims + 1, dim_index(1, table.dims[1]))));
    }
    return parts;
}

// expand_arrays has done the work, and the result's users have gone.
static Value *lower_expanded(Builder *b, Op *op) { return result(op, 0); }

static void bind(Builder *b, const Dim *symbol, const Expr *value) {
    build_read(b, build_map(b, (Shape){0}, value), 1, &symbol);
}

static void check(Builder *b, Relation relation, const Dim *left, const Dim *right, const char *message) {
    build_check(b, (Check){relation, left, right, .message = message});
}

static const Expr *extent_of(Values parts, const Dim *index, int axis) {
    return expr_load(parts.items[ARRAY_EXTENTS], SHAPE(index, dim_like(index, axis)));
}

static Value *take_element(Builder *b, Op *op, Value *taken, const Dim *index, bool may_count_back) {
    Type array;
    if (!source_type(op, taken, 0, &array))
        return NULL;
    Values parts = array_parts(b, operand(op, 0), &array);
    const Dim *length = array_length(parts);
    check(b, CHECK_AT_MOST, dim_times(length, -may_count_back), index,
          "the index {1} is before the array's start, which is {0}");
    check(b, CHECK_AT_MOST, index, dim_plus(length, -1), "the index {0} is past the array's last, which is {1}");
    index = may_count_back ? from_the_end(index, length) : index;
    for (int i = 0; i < rank(taken); i++)
        if (is_ragged_along(&array, i))
            bind(b, extent(taken, i), extent_of(parts, index, i));
    return build_map(b, shape(taken), expr_load(parts.items[ARRAY_DATA], shape_insert(indices_of(taken), 0, index)));
}

static Value *lower_array_read(Builder *b, Op *op) {
    return take_element(b, op, result(op, 0), array_index(op, 1), op->kind == OP_SLICE_ARRAY_DENSE);
}

static Value *lower_array_remove(Builder *b, Op *op) {
    Value *taken = take_element(b, op, result(op, 1), constant(op, attr_int(op, "index")), true);
    if (taken)
        set_lowered(b, op, 1, taken);
    return taken;
}

static Value *lower_array_length(Builder *b, Op *op) {
    Values parts = operand(op, 0)->items;
    return map_result(b, op, expr_dim(parts.count ? array_length(parts) : constant(op, 0)));
}

// Binds `symbol` to what `combiner` makes of the elements' extents along `axis`.
static const Dim *bind_total(Builder *b, const Dim *symbol, ExprKind combiner, Values parts, int axis) {
    const Dim *length = array_length(parts);
    build_read(b, build_reduce(b, combiner, (Shape){0}, SHAPE(length), extent_of(parts, dim_index(0, length), axis)), 1,
               &symbol);
    return symbol;
}

// Each position along `axis` belongs to the element after all those that end at or before it.
static Value *concatenate_ragged(Builder *b, const Op *op, Values parts, int axis) {
    const Dim *length = array_length(parts), *total = bind_total(b, extent(result(op, 0), axis), EXPR_ADD, parts, axis);
    Value *ends = build_scan(b, EXPR_ADD, SHAPE(length), extent_of(parts, dim_index(0, length), axis));
    const Expr *end = expr_load(ends, SHAPE(dim_index(1, length)));
    const Expr *is_before = expr_le(end, expr_dim(dim_index(0, total)));
    Value *owners = build_reduce(b, EXPR_ADD, SHAPE(total), SHAPE(length), expr_cast(is_before, DT_I64));
    Shape at = result_indices(op);
    const Expr *position[MAX_RANK] = {expr_load(owners, SHAPE(at.dims[axis]))};
    for (int i = 0; i < at.rank; i++)
        position[i + 1] = expr_dim(at.dims[i]);
    const Expr *size =
        expr_gather(parts.items[ARRAY_EXTENTS], (const Expr *[]){position[0], expr_like(position[0], axis)});
    position[axis + 1] = expr_sub(position[axis + 1], expr_sub(expr_gather(ends, position), size));
    return map_result(b, op, expr_gather(parts.items[ARRAY_DATA], position));
}

// The second result: each element's extent along the axis, or 0 where it has no such axis.
static void lower_sizes(Builder *b, Op *op, const Type *array, Values parts, int axis) {
    const Dim *count = extent(result(op, 1), 0);
    bind(b, count, expr_dim(array_length(parts)));
    const Expr *size = axis == array->shape.rank      ? expr_dim(constant(op, 0))
                       : is_ragged_along(array, axis) ? extent_of(parts, dim_index(0, count), axis)
                                                      : expr_dim(array->shape.dims[axis]);
    set_lowered(b, op, 1, build_map(b, SHAPE(count), size));
}

Value *lower_array_to_tensor(Builder *b, Op *op) {
    Value *out = result(op, 0);
    bool stacks = attr_bool(op, "use_stack");
    Type array;
    if (!source_type(op, out, stacks, &array))
        return NULL;
    int axis = axis_in(op, attr_int(op, "axis"), rank(out));
    Values parts = array_parts(b, operand(op, 0), &array);
    Shape element = element_extents(&array, out, stacks ? axis : MAX_RANK), at = result_indices(op);
    if (!has_flag(op, "may_be_empty") || parts.count > ARRAY_EXTENTS)
        check(b, CHECK_AT_MOST, constant(op, 1), array_length(parts), "the array is empty");
    for (int i = 0; i < element.rank; i++)
        if (is_ragged_along(&array, i) && (stacks || i != axis))
            check(b, CHECK_EQUAL, bind_total(b, dim_late_symbol(&b->module->dims, 0), EXPR_MIN, parts, i),
                  bind_total(b, element.dims[i], EXPR_MAX, parts, i),
                  "the array's elements must agree along an axis, but have extents from {0} to {1}");
    if (result(op, 1) && result(op, 1)->users.count)
        lower_sizes(b, op, &array, parts, axis);
    if (!stacks && is_ragged_along(&array, axis))
        return concatenate_ragged(b, op, parts, axis);
    const Dim *size = stacks ? constant(op, 1) : array.shape.dims[axis];
    bind(b, extent(out, axis), expr_dim(dim_mul(array_length(parts), size)));
    Shape within = stacks ? shape_drop(at, 1U << axis) : shape_with(at, axis, dim_mod(at.dims[axis], size));
    return map_result(b, op, expr_load(parts.items[ARRAY_DATA], shape_insert(within, 0, dim_div(at.dims[axis], size))));
}

OP(CREATE_ARRAY, "pd_op.create_array", "", "dtype:dtype=Undefined", "out", infer_create_array, lower_expanded)
OP(ASSIGN_ARRAY, "pd_op.assign_array", "array@", "", "out", infer_assign_array, lower_expanded)
OP(ARRAY_WRITE, "pd_op.array_write", "array@ x i", "", "out", infer_array_write, lower_expanded)
OP(SLICE_ARRAY, "pd_op.slice_array", "array@ starts# ends#", "", "out", infer_slice_array, lower_expanded)
OP(ARRAY_REMOVE, "pd_op.array_remove", "array@", "index:int=-1", "array_out=array out", infer_array_remove, lower_array_remove)
OP(ARRAY_READ, "pd_op.array_read", "array@ i", "", "out", infer_array_read, lower_array_read)
OP(SLICE_ARRAY_DENSE, "pd_op.slice_array_dense", "array@ starts#", "", "out", infer_array_read, lower_array_read)
OP(ARRAY_LENGTH, "pd_op.array_length", "array@", "", "out", infer_array_length, lower_array_length)
OP(ARRAY_TO_TENSOR, "pd_op.array_to_tensor", "array@", "axis:int=0 use_stack:bool=false", "out out_index", infer_array_to_tensor, lower_array_to_tensor)
