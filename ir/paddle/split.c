// Ops that cut a tensor into a list, and those that take a list apart.
#include "ir/paddle/family.h"

void begin_list(Value *list) { list->type = (Type){.kind = TYPE_LIST}; }

void add_list_item(Value *list, DType dtype, Shape extents) {
    Arena *arena = &list->op->module->arena;
    int index = list->type.items.count;
    if (index == list->items.count) {
        PUSH(arena, list->items, NEW(arena, Value, 1));
        *list->items.items[index] = (Value){.op = list->op, .block = list->block};
    }
    Value *item = list->items.items[index];
    item->type = tensor_type(dtype, extents);
    PUSH(arena, list->type.items, &item->type);
}

void set_lowered_item(Value *list, int index, Value *value) {
    if (list->items.items[index]->users.count)
        replace_uses(list->items.items[index], value);
}

// The length of a list is part of its type, so it is a constant, and no program needs more than this.
enum { MAX_PIECES = 1 << 16 };

static bool equal_pieces(Op *op, const Dim *whole, int64_t count, Dims *sizes) {
    if (count < 1 || count > MAX_PIECES)
        return op_error(op, "it would make %ld pieces, but must make from 1 to %d", count, MAX_PIECES);
    for (int i = 0; i < count; i++)
        PUSH(&op->module->arena, *sizes, dim_over(whole, count));
    return require_equal(op, dim_mod(whole, constant(op, count)), constant(op, 0),
                         "the axis does not divide into equal pieces: {0} elements are left");
}

// One section may be -1, which takes what the others leave.
static bool given_pieces(Op *op, const Dim *whole, Dims *sizes) {
    if (!operand_integer_list(op, 1, sizes))
        return false;
    const Dim *zero = constant(op, 0), *rest = whole, *sum = zero, *open = zero;
    FOR_EACH (size, *sizes) {
        rest = dim_sub(rest, dim_max(*size, zero));
        open = dim_sub(open, dim_min(*size, zero));
    }
    FOR_EACH (size, *sizes) {
        *size = dim_if_negative(*size, rest, *size);
        sum = dim_add(sum, *size);
    }
    return require_at_most(op, open, constant(op, 1), "only one section may be negative, and it must be -1") &&
           require_at_most(op, dim_sub(whole, rest), whole, "the sections take {0} elements, but the axis has {1}") &&
           require_equal(op, sum, whole, "the sections take {0} elements, but the axis has {1}");
}

static bool drops_axis(const Op *op) { return op->kind == OP_UNBIND || op->kind == OP_UNSTACK; }

// The length that the program gives its list, by its type or by taking it apart; or 0.
static int expected_length(const Value *list) {
    if (list->items.count)
        return list->items.count;
    FOR_EACH (user, list->users)
        if ((*user)->kind == OP_UNPACK)
            return (*user)->results.count;
    return list->declared ? list->declared->items.count : 0;
}

static bool pieces_of(Op *op, int *axis, Dims *sizes) {
    const Value *x = operand(op, 0);
    *sizes = (Dims){0};
    *axis = 0;
    if (!require_rank(op, 0, 1, MAX_RANK - 1) ||
        !(drops_axis(op) ? resolve_axis(op, attr_int(op, "axis"), rank(x), axis)
                         : operand_axis(op, op->operands.count - 1, rank(x), axis)))
        return false;
    const Dim *whole = extent(x, *axis);
    if (op->kind == OP_SPLIT)
        return given_pieces(op, whole, sizes);
    if (op->kind == OP_SPLIT_WITH_NUM)
        return equal_pieces(op, whole, attr_int(op, "num"), sizes);
    int64_t count = op->kind == OP_UNSTACK ? attr_int(op, "num") : 0;
    const char *fault = count ? "the axis has {0} elements, but 'num' is {1}"
                              : "the axis has {0} elements, but the program expects {1} pieces";
    if (!count && !dim_is_constant(whole))
        count = expected_length(result(op, 0));
    if (!count && !dim_is_constant(whole))
        return op_error(op, "axis %d is open, so the number of pieces is unknown; pin it with --shape", *axis);
    count = count ? count : dim_value(whole);
    return require_equal(op, whole, constant(op, count), fault) && equal_pieces(op, constant(op, count), count, sizes);
}

static bool infer_split(Op *op) {
    const Value *x = operand(op, 0);
    Value *list = result(op, 0);
    int axis;
    Dims sizes;
    if (!pieces_of(op, &axis, &sizes))
        return false;
    begin_list(list);
    FOR_EACH (size, sizes)
        add_list_item(list, dtype(x),
                      drops_axis(op) ? shape_drop(shape(x), 1U << axis) : shape_with(shape(x), axis, *size));
    return true;
}

static Value *lower_split(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    int axis;
    Dims sizes;
    pieces_of(op, &axis, &sizes);
    const Dim *start = constant(op, 0);
    for (int i = 0; i < sizes.count; start = dim_add(start, sizes.items[i++])) {
        Value *item = result(op, 0)->items.items[i];
        Shape at = indices_of(item);
        at = at.rank < rank(x) ? shape_insert(at, axis, start) : shape_with(at, axis, dim_add(at.dims[axis], start));
        set_lowered_item(result(op, 0), i, build_map(b, shape(item), expr_load(x, at)));
    }
    return result(op, 0);
}

static bool infer_unpack(Op *op) {
    Values items = list_items(operand(op, 0));
    if (items.count != op->results.count || !items.count)
        return op_error(op, "it has %d results, but the list has %d tensors", op->results.count, items.count);
    for (int i = 0; i < items.count; i++)
        result(op, i)->type = items.items[i]->type;
    return true;
}

static Value *lower_unpack(Builder *b, Op *op) {
    Values items = list_items(operand(op, 0));
    for (int i = 1; i < items.count; i++)
        set_lowered(b, op, i, items.items[i]);
    return items.items[0];
}

static bool infer_list_item(Op *op) {
    Values items = list_items(operand(op, 0));
    int64_t index = attr_int(op, "index");
    if (index < 0 || index >= items.count)
        return op_error(op, "the index is %ld, but the list has %d tensors", index, items.count);
    result(op, 0)->type = items.items[index]->type;
    return true;
}

static Value *lower_list_item(Builder *b, Op *op) { return list_items(operand(op, 0)).items[attr_int(op, "index")]; }

OP(UNPACK, "builtin.split", "x[]", "", "...", infer_unpack, lower_unpack, COPIES_FIRST)
OP(LIST_ITEM, "builtin.slice", "x[]", "index:int", "out", infer_list_item, lower_list_item)
OP(SPLIT, "pd_op.split", "x sections# axis#", "", "out", infer_split, lower_split, COPIES_FIRST)
OP(SPLIT_WITH_NUM, "pd_op.split_with_num", "x axis#", "num:int", "out", infer_split, lower_split, COPIES_FIRST)
OP(UNBIND, "pd_op.unbind", "input", "axis:int=0", "out", infer_split, lower_split, COPIES_FIRST)
OP(UNSTACK, "pd_op.unstack", "x", "axis:int=0 num:int=0", "out", infer_split, lower_split, COPIES_FIRST)
