// Which part of its operands a kernel reads for a part of its result. This is what lets a group run a tile at a time.
#pragma once

#include "ir/core/group.h"
#include "passes/kernel.h"

// A part of a tensor: one position along some axes, a span along at most one, and the whole of the others.
typedef struct {
    uint32_t points;
    int span;                          // the axis, or -1
    const Dim *first[MAX_RANK], *last; // the latter is of the span, and lies within it
    bool may_overhang;                 // the span may reach past the ends of the axis, where nothing is read
} Box;

static inline bool is_whole_along(const Box *box, int axis) { return !(box->points >> axis & 1) && box->span != axis; }
static inline const Dim *box_length(const Box *box) { return dim_plus(dim_sub(box->last, box->first[box->span]), 1); }
Shape box_extents(const Box *box, const Value *value);
// Whether its elements lie together in row-major order.
bool is_contiguous(const Box *box, const Value *value);

// Whether the kernel can compute a box of its result on its own.
bool computes_boxes(KernelKinds kernels, const Op *op);
// What `op` reads of its operand at `index`, for that box of its result.
Box box_read(KernelKinds kernels, const Op *op, const Box *computed, int index);

// The greatest power of two up to `unit` that is known to divide `dim`.
static inline int64_t dividing_unit(const Dim *dim, int64_t unit) {
    while (unit > 1 && dim_times(dim_over(dim, unit), unit) != dim)
        unit /= 2;
    return unit;
}

// What one member of a group computes for a tile. The loops over the outer axes have those axes' numbers, and
// TILE_LOOP counts the grains before the tile.
enum { TILE_LOOP = MAX_RANK };
typedef struct {
    Op *op;
    Box box;
    const Dim *capacity; // the longest that its span can be
    int64_t unit;        // its span starts at a multiple of this
    bool overlaps;       // the spans of one tile and the next may share elements
    Value *overwrites;   // the result of an earlier member whose memory it takes, if any
} Member;
typedef VEC(Member) Members;
Members tile_members(Arena *arena, KernelKinds kernels, Ops ops, Tiling tiling);
// What the length of each of its spans is a multiple of: its unit, unless the end of the axis may cut that short.
static inline int64_t length_unit(const Member *member) {
    return dividing_unit(extent(result(member->op, 0), member->box.span), member->unit);
}
// The memory that holds what the member computes for one tile.
Shape held_extents(const Member *member);
