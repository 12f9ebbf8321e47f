// core.group: a chain of kernels that run a tile at a time, so that what passes between them stays on the chip.
//
// Its block holds the members, with the types of whole tensors, and yields the result of the last. Its operands are
// what they take from outside. So it means just what its members do, and the attributes only say how to run them: a
// tile of the result is one step along each of the `axes` but the last, and along that `tile` runs of `grain` steps.
// Each member computes the part of its own result that the later ones need for it.
#pragma once

#include "ir/core/core.h"

extern const OpKind OP_CORE_GROUP[1];

static inline bool is_group(const Op *op) { return op && op->kind == OP_CORE_GROUP; }
static inline Op *last_member(const Op *group) { return group->blocks.items[0]->last->previous; }
#define FOR_MEMBERS(member, group)                                                                                     \
    for (Op *member = (group)->blocks.items[0]->first; member->next; member = member->next)

typedef struct {
    uint32_t outer_axes;
    int axis; // the one that is cut into runs, or -1 where the whole result is one tile
    int64_t grain;
    const Dim *tile;
} Tiling;
Tiling tiling_of(const Op *group);

// Moves the members, which are in program order, into a group where the last stood. Nothing else may use the others.
Op *build_group(Ops members, Tiling tiling);
// Puts the members back in the group's place.
void dissolve_group(Op *group);
