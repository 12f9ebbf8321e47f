// Results that are lists of tensors.
#pragma once

#include "ir/paddle/family.h"

// Makes `list` an empty list, to which `add_list_item` appends. Inferring again gives the same items.
void begin_list(Value *list);
void add_list_item(Value *list, DType dtype, Shape extents);
// What used the list is lowered already, and uses its items instead. So the list itself needs no value, and a lowering
// whose first result is a list returns that.
void set_lowered_item(Value *list, int index, Value *value);
