// Tuples of Dims. The same struct holds a tensor's extents and a position within them.
#pragma once

#include "ir/dim.h"

typedef struct {
    int rank;
    const Dim *dims[MAX_RANK];
} Shape;

static inline void shape_append(Shape *shape, const Dim *dim) { shape->dims[shape->rank++] = dim; }
Shape shape_of(int rank, const Dim *const *dims);
#define SHAPE(...) shape_of(COUNT(((const Dim *[]){__VA_ARGS__})), (const Dim *[]){__VA_ARGS__})

// The axes in [from, to).
Shape shape_range(Shape shape, int from, int to);
Shape shape_join(Shape a, Shape b);
Shape shape_insert(Shape shape, int axis, const Dim *dim);
// `shape` without the axes whose bits are set.
Shape shape_drop(Shape shape, uint32_t axes);
Shape shape_with(Shape shape, int axis, const Dim *dim);
static inline const Dim *shape_last(Shape shape) { return shape.dims[shape.rank - 1]; }

bool shape_equal(Shape a, Shape b);
bool shape_is_constant(Shape shape);
const Dim *shape_count(DimPool *pool, Shape shape);

// The loop indices that range over `extents`, numbered from `first_axis`.
Shape shape_indices(Shape extents, int first_axis);
// From a position to its offset in row-major order, and back.
const Dim *shape_offset(DimPool *pool, Shape extents, Shape position);
Shape shape_position(Shape extents, const Dim *offset);
// Where an operand of extents `operand` is read for `position` in the `result` that it broadcasts to.
Shape shape_broadcast_position(Shape operand, Shape result, Shape position);
