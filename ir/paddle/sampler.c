#include "ir/paddle/sampler.h"

#include "ir/paddle/axes.h"
#include "ir/paddle/elementwise.h"

enum {
    FRAME = 2,              // pixels on each side: both of those around a place that is as far outside as any
    PIXELS_PER_SAMPLE = 16, // that can be moved in the time that one sample takes in a plane
    LONGEST_AXIS = 1 << 30  // whose pixels 32 bits can number
};

// The view keeps the two transposes apart. Next to a conv, one of them cancels the conv's own.
Value *store_channels_last(Builder *b, Value *x) {
    Value *moved = move_axis(b, x, 1, -1);
    return move_axis(b, build_view(b, moved, shape(moved)), -1, 1);
}

static bool is_worth_moving(const Value *x, const Dim *samples) {
    const Dim *pixels = volume(module_of(x), shape_range(shape(x), 2, rank(x)));
    return samples->facts.high >= pixels->facts.low / PIXELS_PER_SAMPLE;
}

Image build_plain_image(Builder *b, Value *x, const Dim *samples) {
    return (Image){is_worth_moving(x, samples) ? store_channels_last(b, x) : x, false};
}

Image build_framed_image(Builder *b, Value *x, const Dim *samples, const Dim *channels) {
    if (!is_worth_moving(x, samples))
        return (Image){x, false};
    Shape extents = shape_with(shape(x), 1, channels);
    for (int axis = 2; axis < rank(x); axis++)
        extents.dims[axis] = dim_plus(extent(x, axis), 2L * FRAME);
    Shape at = shape_indices(extents, 0);
    const Expr *inside = expr_true(b->module);
    for (int axis = 1; axis < rank(x); axis++) {
        at.dims[axis] = dim_plus(at.dims[axis], axis > 1 ? -FRAME : 0);
        inside = expr_and(inside, expr_in_range(expr_dim(at.dims[axis]), extent(x, axis)));
    }
    const Expr *pixel = expr_widen(expr_load(x, at));
    return (Image){store_channels_last(b, build_map(b, extents, expr_guard(inside, pixel, expr_like(pixel, 0)))), true};
}

// The cast saturates, and puts NaN before the image.
Place build_place(Builder *b, const Op *op, Image image, int axis, const Expr *place, Shape extents, Shape at) {
    const Dim *size = dim_plus(extent(image.pixels, axis), image.is_framed ? -2L * FRAME : 0);
    if (size->facts.high > LONGEST_AXIS)
        build_check(b, (Check){CHECK_AT_MOST, size, constant(op, LONGEST_AXIS),
                               .message = failure(op, "an axis of the image has {0} pixels, and the limit is {1}")});
    const Expr *low = expr_floor(place), *pixel = expr_cast(low, DT_I32);
    pixel = plus(between(pixel, expr_like(pixel, -FRAME), expr_dim_as(DT_I32, size)), image.is_framed ? FRAME : 0);
    return (Place){expr_cast(expr_load(build_map(b, extents, pixel), at), DT_I64),
                   expr_load(build_map(b, extents, expr_sub(place, low)), at)};
}

static const Expr *pixel_at(Image image, Position position) {
    const Expr *pixel = expr_widen(load_from(image.pixels, position)), *inside = expr_true(pixel->module);
    for (int axis = 2; axis < rank(image.pixels); axis++)
        inside = expr_and(inside, expr_in_range(position.at[axis], extent(image.pixels, axis)));
    return image.is_framed ? pixel : expr_guard(inside, pixel, expr_like(pixel, 0));
}

const Expr *sample_pixel(Image image, Position position, const Place *places) {
    for (int axis = 2; axis < rank(image.pixels); axis++)
        position.at[axis] = places[axis - 2].pixel;
    return pixel_at(image, position);
}

static const Expr *sample_from_axis(Image image, Position position, const Place *places, int axis) {
    if (axis == rank(image.pixels))
        return pixel_at(image, position);
    const Expr *past = places[axis - 2].past;
    position.at[axis] = places[axis - 2].pixel;
    const Expr *before = sample_from_axis(image, position, places, axis + 1);
    position.at[axis] = plus(position.at[axis], 1);
    const Expr *after = sample_from_axis(image, position, places, axis + 1);
    return expr_add(expr_mul(before, expr_sub(expr_like(past, 1), past)), expr_mul(after, past));
}

const Expr *sample_linearly(Image image, Position position, const Place *places) {
    return sample_from_axis(image, position, places, 2);
}
