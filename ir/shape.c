#include "ir/shape.h"

Shape shape_of(int rank, const Dim *const *dims) {
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        shape_append(&shape, dims[i]);
    return shape;
}

Shape shape_range(Shape shape, int from, int to) { return shape_of(to - from, shape.dims + from); }

Shape shape_join(Shape a, Shape b) {
    for (int i = 0; i < b.rank; i++)
        shape_append(&a, b.dims[i]);
    return a;
}

Shape shape_insert(Shape shape, int axis, const Dim *dim) {
    return shape_join(shape_join(shape_range(shape, 0, axis), SHAPE(dim)), shape_range(shape, axis, shape.rank));
}

Shape shape_drop(Shape shape, uint32_t axes) {
    Shape kept = {0};
    for (int i = 0; i < shape.rank; i++)
        if (!(axes >> i & 1))
            shape_append(&kept, shape.dims[i]);
    return kept;
}

Shape shape_with(Shape shape, int axis, const Dim *dim) {
    shape.dims[axis] = dim;
    return shape;
}

bool shape_equal(Shape a, Shape b) {
    bool equal = a.rank == b.rank;
    for (int i = 0; equal && i < a.rank; i++)
        equal = a.dims[i] == b.dims[i];
    return equal;
}

bool shape_is_constant(Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        if (!dim_is_constant(shape.dims[i]))
            return false;
    return true;
}

const Dim *shape_count(DimPool *pool, Shape shape) {
    const Dim *count = dim_constant(pool, 1);
    for (int i = 0; i < shape.rank; i++)
        count = dim_mul(count, shape.dims[i]);
    return count;
}

Shape shape_indices(Shape extents, int first_axis) {
    for (int i = 0; i < extents.rank; i++)
        extents.dims[i] = dim_index(first_axis + i, extents.dims[i]);
    return extents;
}

const Dim *shape_offset(DimPool *pool, Shape extents, Shape position) {
    const Dim *offset = dim_constant(pool, 0);
    for (int i = 0; i < extents.rank; i++)
        offset = dim_add(dim_mul(offset, extents.dims[i]), position.dims[i]);
    return offset;
}

Shape shape_position(Shape extents, const Dim *offset) {
    Shape position = extents;
    const Dim *stride = dim_like(offset, 1), *steps = offset;
    for (int i = extents.rank - 1; i >= 0; i--) {
        stride = dim_mul(stride, extents.dims[i]);
        // An offset in range never reaches the size of the whole.
        bool outermost = dim_is(shape_count(offset->pool, shape_range(extents, 0, i)), 1);
        const Dim *outer_steps = outermost ? dim_like(offset, 0) : dim_div(offset, stride);
        position.dims[i] = dim_sub(steps, dim_mul(outer_steps, extents.dims[i]));
        steps = outer_steps;
    }
    return position;
}

Shape shape_broadcast_position(Shape operand, Shape result, Shape position) {
    Shape read = shape_range(position, result.rank - operand.rank, result.rank);
    for (int i = 0; i < operand.rank; i++) {
        const Dim *extent = operand.dims[i];
        // Where only the run shows whether the extent is 1, the index takes a factor of 0 or 1.
        if (extent != result.dims[result.rank - operand.rank + i])
            read.dims[i] = dim_mul(read.dims[i], dim_min(dim_over(extent, 2), dim_like(extent, 1)));
    }
    return read;
}
