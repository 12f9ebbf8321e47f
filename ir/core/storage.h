// Where values lie in memory. Most have memory of their own, in row-major order. Once kernels are chosen, one may
// instead have a `home`: a load that says where each of its elements is within another tensor.
//
// core.room is memory that holds nothing yet. A kernel with a home stores its result there, in part of a room.
// core.alias does nothing: it names elements that already lie at its home, which its body says how to find.
#pragma once

#include "ir/core/core.h"

extern const OpKind OP_CORE_ROOM[1], OP_CORE_ALIAS[1];

// Null where the value has memory of its own.
const Expr *home_of(const Value *value);
// The load of each of the value's elements from the tensor that owns the memory.
const Expr *storage_of(Value *value);
static inline Value *owner_of(Value *value) { return home_of(value) ? storage_of(value)->tensor : value; }
static inline const Dim *stored_offset(Value *value) { return load_offset(storage_of(value)); }
// The same expression, with loads from the owners.
const Expr *as_stored(const Expr *expr);
// Whether the value fills its owner's memory in row-major order, so that any op can take it.
bool is_dense(Value *value);

// How far in memory a step along `axis` moves; null where that varies. An axis of one element counts as 1.
const Dim *stored_stride(Value *value, int axis);
// The distance between rows, which are the runs along the last axis. The axes from `first` on number them.
const Dim *pitch_of(Value *value, int first);
// Whether an offset, in the value's own loops, keeps each such row together and all at one distance.
bool has_pitch(const Value *value, const Dim *offset, int first);

// The symbols that a launch of the kernel needs.
Atoms launch_symbols(Arena *arena, const Op *op);
