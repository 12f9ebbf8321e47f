// Results that are lists of tensors.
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
