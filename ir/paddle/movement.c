// Ops that rearrange or join elements without computing on them.
#include "ir/paddle/indexing.h"

static bool set_reshaped(Op *op, Shape extents) {
    return require_result_rank(op, extents.rank) && set_result(op, 0, dtype(operand(op, 0)), extents) &&
           copy_contents(op);
}

// What a 0 at an axis of the target stands for. To Paddle it is the operand's extent, unless the operand is empty.
static const Dim *meaning_of_zero(const Op *op, int axis, bool is_from_data) {
    const Value *x = operand(op, 0);
    const Dim *count = element_count(x);
    if (attr_find(op, "allowzero"))
        return attr_int(op, "allowzero") ? constant(op, 0) : extent(x, axis);
    return is_from_data || dim_is(count, 0) ? if_zero(count, count, extent(x, axis)) : extent(x, axis);
}

// In the target, -1 takes what is left. An entry that was read from data may turn out to be that, or 0.
bool infer_reshape(Op *op) {
    const Value *x = operand(op, 0);
    const Dim *count = element_count(x), *one = constant(op, 1);
    Shape given, extents;
    if (!operand_integers(op, 1, &given))
        return false;
    extents = given;
    uint32_t open = 0;
    const Dim *open_count = constant(op, 0);
    for (int i = 0; i < given.rank; i++) {
        const Dim *entry = given.dims[i];
        bool from_data = entry->facts.late && entry->facts.low < 0, may_open = from_data || dim_is_constant(entry);
        if (dim_is(entry, 0) && i >= rank(x) && !dim_is(count, 0))
            return op_error(op, "the 0 at axis %d of the shape keeps an extent that the operand lacks", i);
        if (!require_at_most(op, constant(op, may_open ? -1 : 0), entry, "the shape has the negative extent {1}"))
            return false;
        if ((from_data || dim_is(entry, 0)) && i < rank(x))
            extents.dims[i] = if_zero(entry, meaning_of_zero(op, i, from_data), entry);
        if (may_open && entry->facts.low < 0) {
            open |= 1U << i;
            open_count = dim_add(open_count, dim_if_negative(entry, one, constant(op, 0)));
            extents.dims[i] = dim_if_negative(entry, one, dim_max(extents.dims[i], constant(op, 0)));
        }
    }
    const Dim *known = volume(op->module, extents), *rest = dim_div(count, known);
    for (int i = 0; i < given.rank; i++)
        if (open >> i & 1)
            extents.dims[i] = dim_if_negative(given.dims[i], rest, extents.dims[i]);
    return require_at_most(op, open_count, one, "the shape has {0} extents of -1, but may have one") &&
           require_equal(op, count, volume(op->module, extents),
                         open ? "{0} elements do not divide into the shape, which takes {1} of them"
                              : "the operand has {0} elements, but the shape has {1}") &&
           set_reshaped(op, extents);
}

static bool infer_flatten(Op *op) {
    Shape x = shape(operand(op, 0));
    int first, last;
    if (!resolve_axis(op, attr_int(op, "start_axis"), x.rank, &first) ||
        !resolve_axis(op, attr_int(op, "stop_axis"), x.rank, &last))
        return false;
    if (last < first)
        return op_error(op, "stop_axis %d is before start_axis %d", last, first);
    int end = x.rank ? last + 1 : 0;
    Shape rest = shape_join(shape_range(x, 0, first), shape_range(x, end, x.rank));
    return set_reshaped(op, shape_insert(rest, first, volume(op->module, shape_range(x, first, end))));
}

// An axis that is not 1 stays. A rank cannot wait for the run, so an open extent stays too, as Paddle declares it.
static bool infer_squeeze(Op *op) {
    Shape x = shape(operand(op, 0)), given;
    if (!operand_constants(op, 1, &given))
        return false;
    uint32_t named = given.rank ? 0 : ~0U, dropped = 0;
    for (int i = 0, axis; i < given.rank; i++) {
        if (!resolve_axis(op, dim_value(given.dims[i]), x.rank, &axis))
            return false;
        named |= 1U << axis;
    }
    int open = 0;
    for (int i = 0; i < x.rank; i++) {
        dropped |= (uint32_t)(named >> i & 1 && dim_is(x.dims[i], 1)) << i;
        open += named >> i & 1 && !dim_is_constant(x.dims[i]);
        if (named >> i & 1 && dim_is_constant(x.dims[i]) && is_open_in_file(operand(op, 0), i, i + 1))
            misdeclared(op)->axes = ~0U; // Paddle had to guess the rank
    }
    // Where the file expects the open extents to go, they must be 1.
    const Type *declared = result(op, 0)->declared;
    bool open_ones_go = declared && declared->shape.rank == shape_drop(x, dropped).rank - open;
    for (int i = 0; i < x.rank; i++) {
        if (!(named >> i & 1) || dim_is_constant(x.dims[i]))
            continue;
        const Dim *is_one = if_zero(dim_plus(x.dims[i], -1), constant(op, 1), constant(op, 0));
        const char *message = open_ones_go
                                  ? "axis %d is compiled as squeezed, but its extent is not 1"
                                  : "axis %d is compiled as kept, but its extent is 1; pin it with irc --shape";
        if (!require_equal(op, is_one, constant(op, open_ones_go), module_text(op->module, message, i)))
            return false;
        dropped |= (uint32_t)open_ones_go << i;
    }
    return set_reshaped(op, shape_drop(x, dropped));
}

static bool infer_unsqueeze(Op *op) {
    Shape extents = shape(operand(op, 0)), given;
    if (!operand_constants(op, 1, &given))
        return false;
    for (int i = 0, axis; i < given.rank && extents.rank < MAX_RANK; i++) {
        if (!resolve_axis(op, dim_value(given.dims[i]), extents.rank + 1, &axis))
            return false;
        extents = shape_insert(extents, axis, constant(op, 1));
    }
    return set_reshaped(op, extents);
}

Value *lower_reshape(Builder *b, Op *op) { return build_reshape(b, operand(op, 0), shape(result(op, 0))); }

static bool infer_transpose(Op *op) {
    const Value *x = operand(op, 0);
    if (attr_count(op, "perm") != rank(x))
        return op_error(op, "attribute 'perm' has %d axes, but the operand has %d", attr_count(op, "perm"), rank(x));
    Shape extents = {0};
    uint32_t seen = 0;
    for (int i = 0, axis; i < rank(x); i++) {
        if (!resolve_axis(op, attr_item(op, "perm", i)->integer, rank(x), &axis))
            return false;
        if (seen >> axis & 1)
            return op_error(op, "attribute 'perm' names axis %d twice", axis);
        seen |= 1U << axis;
        shape_append(&extents, extent(x, axis));
    }
    return set_result(op, 0, dtype(x), extents);
}

static Value *lower_transpose(Builder *b, Op *op) {
    int order[MAX_RANK] = {0}, count = attr_count(op, "perm");
    for (int i = 0; i < count; i++)
        order[i] = axis_in(op, attr_item(op, "perm", i)->integer, count);
    return build_transpose(b, operand(op, 0), order);
}

// A program translated from Paddle 2 declares a scalar as one element, and so joins it to tensors that really are.
static Shape item_shape(const Op *op, Values items, const Value *item) {
    Shape single = SHAPE(constant(op, 1));
    if (rank(item) || !(doubt_of(item) & DOUBT_EXTENTS) || !item->declared ||
        !shape_equal(item->declared->shape, single))
        return shape(item);
    FOR_EACH (other, items)
        if (rank(*other) || op->kind == OP_CONCAT)
            return single;
    return shape(item);
}

// The shape that the items of a list share, apart from axis `except`.
static bool common_shape(Op *op, Values items, int except, Shape *common) {
    *common = item_shape(op, items, items.items[0]);
    const char *messages[MAX_RANK] = {0};
    for (int i = 0; i < common->rank; i++)
        messages[i] = module_text(op->module, "the operands differ on axis %d: {0} and {1}", i);
    FOR_EACH (item, items) {
        Shape own = item_shape(op, items, *item);
        if (!require_same_dtype(op, items.items[0], *item))
            return false;
        if (own.rank != common->rank)
            return op_error(op, "the operands must have one rank, but have %d and %d", common->rank, own.rank);
        for (int i = 0; i < common->rank; i++) {
            if (i != except && !require_equal(op, common->dims[i], own.dims[i], messages[i]))
                return false;
            if (dim_is_constant(own.dims[i]))
                common->dims[i] = own.dims[i];
        }
    }
    return true;
}

static bool set_joined(Op *op, Values items, Shape extents) {
    return require_result_rank(op, extents.rank) && set_result(op, 0, dtype(items.items[0]), extents);
}

static bool infer_concat(Op *op) {
    Values items = list_items(operand(op, 0));
    Shape extents = items.count ? item_shape(op, items, items.items[0]) : (Shape){0};
    if (!extents.rank)
        return op_error(op, "it needs at least one tensor, of rank 1 or more");
    int axis;
    if (!operand_axis(op, 1, extents.rank, &axis) || !common_shape(op, items, axis, &extents))
        return false;
    extents.dims[axis] = constant(op, 0);
    FOR_EACH (item, items)
        extents.dims[axis] = dim_group(dim_add(extents.dims[axis], item_shape(op, items, *item).dims[axis]));
    return set_joined(op, items, extents);
}

static bool infer_stack(Op *op) {
    Values items = list_items(operand(op, 0));
    if (!items.count)
        return op_error(op, "it needs at least one tensor");
    Shape extents;
    int axis;
    return common_shape(op, items, -1, &extents) && resolve_axis(op, attr_int(op, "axis"), extents.rank + 1, &axis) &&
           set_joined(op, items, shape_insert(extents, axis, constant(op, items.count)));
}

// Where items end that are laid end to end along `axis` from `start`. An item of a stack lacks the axis, and takes one.
static const Dim *end_of_items(Value **items, int count, int axis, int joined_rank, const Dim *start) {
    for (int i = 0; i < count; i++)
        start = dim_group(rank(items[i]) < joined_rank ? dim_plus(start, 1) : dim_add(start, extent(items[i], axis)));
    return start;
}

// The element of such items at `at`. Halving keeps the guards shallow.
static const Expr *pick_item(Value **items, int count, int axis, Shape at, const Dim *start) {
    if (count == 1)
        return expr_load(items[0], rank(items[0]) < at.rank ? shape_drop(at, 1U << axis)
                                                            : shape_with(at, axis, dim_sub(at.dims[axis], start)));
    int half = count / 2;
    const Dim *split = end_of_items(items, half, axis, at.rank, start);
    return expr_guard(expr_less(at.dims[axis], split), pick_item(items, half, axis, at, start),
                      pick_item(items + half, count - half, axis, at, split));
}

// `extents` are the result's, apart from `axis`.
static Value *join(Builder *b, Value **items, int count, int axis, Shape extents) {
    Value *parts[MAX_JOINED];
    if (count > MAX_JOINED) {
        int each = MAX_JOINED, part_count = 0;
        while (each < (count + MAX_JOINED - 1) / MAX_JOINED)
            each *= MAX_JOINED;
        for (int first = 0; first < count; first += each)
            parts[part_count++] = join(b, items + first, count - first < each ? count - first : each, axis, extents);
        items = parts;
        count = part_count;
    }
    const Dim *zero = dim_constant(&b->module->dims, 0);
    extents.dims[axis] = end_of_items(items, count, axis, extents.rank, zero);
    return build_map(b, extents, pick_item(items, count, axis, shape_indices(extents, 0), zero));
}

static Value *lower_join(Builder *b, Op *op, int axis) {
    Values items = list_items(operand(op, 0));
    Value **joined = NEW(&b->module->arena, Value *, items.count);
    for (int i = 0; i < items.count; i++)
        joined[i] = build_reshape(b, items.items[i], item_shape(op, items, items.items[i]));
    return join(b, joined, items.count, axis, shape(result(op, 0)));
}

static Value *lower_concat(Builder *b, Op *op) {
    int axis;
    return operand_axis(op, 1, rank(result(op, 0)), &axis) ? lower_join(b, op, axis) : NULL;
}

static Value *lower_stack(Builder *b, Op *op) {
    return lower_join(b, op, axis_in(op, attr_int(op, "axis"), rank(result(op, 0))));
}

OP(RESHAPE, "pd_op.reshape", "x shape#", "", "out xshape", infer_reshape, lower_reshape, COPIES_FIRST)
OP(FLATTEN, "pd_op.flatten", "x", "start_axis:int=1 stop_axis:int=1", "out xshape", infer_flatten, lower_reshape, COPIES_FIRST)
OP(SQUEEZE, "pd_op.squeeze", "x axis#", "", "out xshape", infer_squeeze, lower_reshape, COPIES_FIRST)
OP(UNSQUEEZE, "pd_op.unsqueeze", "x axis#", "", "out xshape", infer_unsqueeze, lower_reshape, COPIES_FIRST)
OP(TRANSPOSE, "pd_op.transpose", "x", "perm:ints", "out", infer_transpose, lower_transpose, COPIES_FIRST)
OP(CONCAT, "pd_op.concat", "x[] axis#", "", "out", infer_concat, lower_concat, COPIES_FIRST)
OP(STACK, "pd_op.stack", "x[]", "axis:int=0", "out", infer_stack, lower_stack, COPIES_FIRST)
