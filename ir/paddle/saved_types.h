// What the readers of weights and of Paddle 2 programs share of saved.proto.
#pragma once

#include "ir/ir.h"
#include "ir/paddle/saved.pb-c.h"

// For unpacking a message, which then lasts as long as the arena.
ProtobufCAllocator allocator_in(Arena *arena);
// DT_NONE for one that irc lacks.
DType dtype_from_code(int64_t code);
Type saved_type(Module *module, const Saved__Tensor *saved);
