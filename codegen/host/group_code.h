// A group on the host. Each member is compiled as a kernel of its own, over a box whose place and length are symbols.
// The group's kernel goes through the tiles, and calls those.
#pragma once

#include "codegen/host/emitter.h"
#include "passes/boxes.h"

typedef struct {
    Member member;
    Instr launch; // its symbols are the box's place along each axis, the span's length, both in units; then the group's
    KernelInfo kernel;
    Value *held;           // what stands for its result in scratch; null where that lies in the group's own
    const Dim *offset;     // of that, in bytes
    const uint32_t *entry; // of its code, once that is linked
} Callee;

typedef struct {
    KernelKinds kernels;
    VEC(Callee) callees;
    const Dim *held_bytes;
} GroupCode;

GroupCode *split_group(KernelKinds kernels, const Instr *launch);
// Whether the value stands for a box of another, or for the scratch that holds one.
static inline bool is_stand_in(const Value *value) { return !value->block; }
// A copy of a kernel that loads from the tensors that own the memory. It stands in no block, and is no one's user.
Op *with_stored_loads(const Op *op);
// The group's integers are to be the distances in the code from its kernel to each member's.
void emit_group(Emitter *e, const GroupCode *group);
