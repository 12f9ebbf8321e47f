// A tensor array is lowered to plain tensors, which stand in its value's `items`.
#pragma once

#include "ir/core/core.h"

enum {
    ARRAY_DATA,    // [capacity, largest extents...]: the elements, each in the corner of its row
    ARRAY_LENGTH,  // [length, 0]: it holds nothing, and carries the length through branches and loops
    ARRAY_EXTENTS, // [capacity, rank] of i64: the elements' extents; only where these may differ
};

static inline bool is_array(const Value *value) { return value->type.kind == TYPE_ARRAY; }
static inline bool is_ragged_along(const Type *array, int axis) { return dim_is(array->shape.dims[axis], -1); }
// How many tensors an array of this type is lowered to. One that must be empty needs none.
int array_part_count(const Type *array);
// The parts of `array`, as those of an array of the wider type `as`.
Values array_parts(Builder *b, const Value *array, const Type *as);
static inline const Dim *array_length(Values parts) { return extent(parts.items[ARRAY_LENGTH], 0); }
Value *build_array_length(Builder *b, const Dim *length);

// Gives every array its parts, and has branches and loops carry those instead.
void expand_arrays(Block *block);

Inference infer_array_to_tensor;
Lowering lower_array_to_tensor;
MUST_CHECK bool join_arrays(Op *op, Type a, Type b, Type *both);
// The index that an operand holds.
const Dim *array_index(Op *op, int index);
static inline const Dim *from_the_end(const Dim *index, const Dim *length) {
    return dim_if_negative(index, dim_add(index, length), index);
}
