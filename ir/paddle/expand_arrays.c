// The first step of lower_to_core: gives every tensor array the plain tensors that hold it (ir/paddle/array.h), and has
// branches and loops carry those instead. It goes from first op to last, since each array is made from an earlier one.
#include "ir/paddle/array.h"
#include "ir/paddle/family.h"

// The extents of a part that a branch or a loop gives: those that the array's type does not settle are its symbols.
static void give_part_type(Value *value, const Type *array, int part) {
    DimPool *pool = &module_of(value)->dims;
    Shape extents = SHAPE(late_extent(value, 0));
    for (int i = 0; part == ARRAY_DATA && i < array->shape.rank; i++)
        shape_append(&extents, is_ragged_along(array, i) ? late_extent(value, i + 1) : array->shape.dims[i]);
    if (part != ARRAY_DATA)
        shape_append(&extents, dim_constant(pool, part == ARRAY_EXTENTS ? array->shape.rank : 0));
    value->type = tensor_type(part == ARRAY_DATA ? array->dtype : DT_I64, extents);
}

// The capacity doubles, so that appending takes constant time on average.
static void make_room(Builder *b, Values parts, const Type *array, const Dim *index, Shape element) {
    Shape room = shape(parts.items[ARRAY_DATA]);
    const Dim *lack = dim_sub(dim_plus(index, 1), room.dims[0]);
    room.dims[0] = dim_if_negative(dim_sub(index, room.dims[0]), room.dims[0],
                                   dim_max(dim_plus(index, 1), dim_times(room.dims[0], 2)));
    for (int i = 0; i < element.rank; i++) {
        if (is_ragged_along(array, i)) {
            lack = dim_max(lack, dim_sub(element.dims[i], room.dims[i + 1]));
            room.dims[i + 1] = dim_max(room.dims[i + 1], element.dims[i]);
        }
    }
    Value *is_short = build_map(b, (Shape){0}, expr_less(dim_like(lack, 0), lack));
    Op *branch = build_op_on(b, OP_IF, is_short);
    Op *grown = build_op(&(Builder){b->module, op_add_block(branch), NULL, b->location}, OP_YIELD);
    Op *unchanged = build_op(&(Builder){b->module, op_add_block(branch), NULL, b->location}, OP_YIELD);
    Builder growing = builder_before(grown);
    for (int i = 0; i < parts.count; i++) {
        if (i == ARRAY_LENGTH)
            continue;
        Value *old = parts.items[i];
        op_add_operand(grown,
                       build_padded(&growing, old, i == ARRAY_DATA ? room : shape_with(shape(old), 0, room.dims[0])));
        op_add_operand(unchanged, old);
        give_part_type(parts.items[i] = op_add_result(branch, (Type){0}), array, i);
    }
}

static Value *build_row_store(Builder *b, Value *rows, const Dim *index, Shape extents, Shape at, const Expr *body) {
    const Dim *target = offset_in(b->module, shape(rows), shape_insert(at, 0, index));
    return build_scatter(b, shape(rows), load_element(rows), extents, 0, expr_dim(target), body);
}

static void write_element(Builder *b, Values parts, const Type *array, const Dim *index, Value *x) {
    make_room(b, parts, array, index, shape(x));
    Shape at = shape_indices(shape(x), rank(x) + 1);
    parts.items[ARRAY_DATA] = build_row_store(b, parts.items[ARRAY_DATA], index, shape(x), at, expr_load(x, at));
    parts.items[ARRAY_LENGTH] = build_array_length(b, dim_max(array_length(parts), dim_plus(index, 1)));
    if (parts.count > ARRAY_EXTENTS) {
        Shape row = SHAPE(dim_like(index, rank(x)));
        at = shape_indices(row, 2);
        parts.items[ARRAY_EXTENTS] = build_row_store(b, parts.items[ARRAY_EXTENTS], index, row, at,
                                                     pick_among(b->module, rank(x), x->type.shape.dims, at.dims[0]));
    }
}

// Keeps `length` elements from `first` on, passing over the one that would land at `gap`.
static void keep_elements(Builder *b, Values parts, const Dim *first, const Dim *length, const Dim *gap) {
    for (int i = 0; i < parts.count; i++) {
        Shape extents = shape_with(shape(parts.items[i]), 0, length), at = shape_indices(extents, 0);
        at.dims[0] = dim_add(first, dim_if_negative(dim_sub(at.dims[0], gap), at.dims[0], dim_plus(at.dims[0], 1)));
        parts.items[i] =
            i == ARRAY_LENGTH ? build_array_length(b, length) : build_map(b, extents, expr_load(parts.items[i], at));
    }
}

static const Dim *slice_bound(Op *op, int index, const Dim *length) {
    return dim_min(dim_max(from_the_end(array_index(op, index), length), constant(op, 0)), length);
}

// The new ops follow the old one, and so follow the checks that it is lowered to.
static void expand_op(Op *op) {
    Builder b = builder_after(op);
    Value *array = result(op, 0);
    if (!dtype(array))
        return;
    Values parts = array->items = array_parts(&b, operand(op, 0), &array->type);
    const Dim *length = array_length(parts), *zero = constant(op, 0);
    if (op->kind == OP_ARRAY_WRITE) {
        write_element(&b, parts, &array->type, array_index(op, 2), operand(op, 1));
    } else if (op->kind == OP_ARRAY_REMOVE) {
        keep_elements(&b, parts, zero, dim_max(dim_plus(length, -1), zero),
                      from_the_end(constant(op, attr_int(op, "index")), length));
    } else if (op->kind == OP_SLICE_ARRAY) {
        const Dim *first = slice_bound(op, 1, length);
        keep_elements(&b, parts, first, dim_max(dim_sub(slice_bound(op, 2, length), first), zero), length);
    }
}

// Replaces each array among the last operands of `sender` by its parts, in the types of `receivers`.
static void send_parts(Op *sender, Values receivers) {
    Builder b = builder_before(sender);
    Values sent = {0};
    int first = sender->operands.count - receivers.count;
    for (int i = 0; i < receivers.count; i++) {
        Value *value = operand(sender, first + i);
        Values parts = is_array(value) ? array_parts(&b, value, &receivers.items[i]->type) : (Values){&value, 1, 1};
        FOR_EACH (part, parts)
            PUSH(&b.module->arena, sent, *part);
    }
    op_truncate_operands(sender, first);
    FOR_EACH (value, sent)
        op_add_operand(sender, *value);
}

// Replaces each array among an op's results, or else among the arguments of `body`, by its parts.
static void receive_parts(Op *op, Block *body) {
    Values *receivers = body ? &body->args : &op->results, old = *receivers;
    *receivers = (Values){0};
    FOR_EACH (value, old) {
        if (!is_array(*value))
            PUSH(&op->module->arena, *receivers, *value);
        for (int i = 0; is_array(*value) && i < array_part_count(&(*value)->type); i++) {
            Value *part = body ? block_add_arg(body) : op_add_result(op, (Type){0});
            if (is_loop(op) && !body)
                part->type = op->blocks.items[0]->args.items[op->results.count - 1]->type;
            else
                give_part_type(part, &(*value)->type, i);
            PUSH(&op->module->arena, (*value)->items, part);
        }
    }
}

void expand_arrays(Block *block) {
    FOR_OPS (op, block) {
        if (is_loop(op)) {
            send_parts(op, op->results);
            receive_parts(op, op->blocks.items[0]);
        }
        FOR_EACH (inner, op->blocks) {
            expand_arrays(*inner);
            send_parts((*inner)->last, op->results);
        }
        if (op->blocks.count)
            receive_parts(op, NULL);
        else if (op->results.count && is_array(result(op, 0)))
            expand_op(op);
    }
}
