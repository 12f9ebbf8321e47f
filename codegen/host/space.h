// The loops of a map or a reduce while they are being rearranged. Each step gives loops that store the same values in
// the same places.
#pragma once

#include "codegen/loop_nest.h"

// The most steps of a loop that are written out side by side, so that the vector can run along another.
enum { MOST_PHASES = 8 };

// Loop `k` runs over `extents.dims[k]`, of which there is one at least. Those of `steps` are numbered on from there.
typedef struct {
    Shape extents, steps;
    const Expr *place; // a load of the result itself, which says where to store
    const Expr *value; // a map's body, or an epilogue
    const Expr *body;  // of a reduce
} Space;

// space.c
static inline int row_axis(const Space *space) { return space->extents.rank - 1; }
static inline const Dim *extent_along(const Space *space, int axis) {
    return axis < space->extents.rank ? space->extents.dims[axis] : space->steps.dims[axis - space->extents.rank];
}
// A loop whose index is divided becomes two, loops that continue one another become one, and the last is that along
// which the stores are contiguous.
Space simplified(Space space);
// Makes the loop the innermost of its kind.
Space with_innermost(Space space, int axis);
// The part in which the index along `axis` lies in [from, to).
Space part_of(Space space, int axis, const Dim *from, const Dim *to);
// With `index` for the index along `axis`. Guards that this settles are dropped.
const Expr *with_index(const Expr *expr, int axis, const Dim *index);
// What a vector along `axis` costs in loads and shuffles, in units of one contiguous load.
int load_cost(const Expr *load, int axis);
int loads_cost(const Expr *expr, int axis);
// Whether the result may lie in the memory of something that the map reads, so that no element can be done twice.
bool may_be_in_place(const Space *space);

// borders.c
// A place within the loop, known before it starts, on either side of which the map is simpler; or null. With
// `only_guards`, it must drop a side of a guard; otherwise it may also settle an index, such as a minimum.
const Dim *find_cut(const Space *space, int axis, bool only_guards);

// A range of one loop; both are null if it is all of it.
typedef struct {
    const Dim *from, *to;
} Interior;
// Takes `expr` to be away from all borders along `axis`, for every step of the space: its guards hold, its indices
// are not clamped, and nothing is broadcast. Narrows the interior to where that is so.
const Expr *away_from_borders(const Space *space, const Expr *expr, int axis, Interior *interior);
// The conditions whose conjunction it is.
Exprs conjuncts_of(const Expr *condition);
