// Ops that read an image at places that come from data.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/sampler.h"
#include "ir/paddle/window.h"

static bool infer_grid_sample(Op *op) {
    const Value *x = operand(op, 0), *grid = operand(op, 1);
    if (!require_rank(op, 0, 4, 5) || !require_real(op, 0) || !require_rank(op, 1, rank(x), rank(x)) ||
        !require_same_dtype(op, x, grid))
        return false;
    Shape outputs = shape_range(shape(grid), 1, rank(x) - 1);
    return require_shape(op, 1,
                         shape_insert(shape_join(outputs, SHAPE(constant(op, outputs.rank))), 0, extent(x, 0))) &&
           set_image(op, extent(x, 1), outputs);
}

// The place in [0, span] that mirrors at both ends bring `place` to.
static const Expr *reflect(const Expr *place, const Expr *span) {
    const Expr *distance = expr_abs(place), *period = times(span, 2);
    const Expr *rest = expr_sub(distance, expr_mul(expr_floor(expr_div(distance, period)), period));
    return expr_select(above(span, 0), expr_min(rest, expr_sub(period, rest)), span);
}

// In a grid, -1 and 1 are the centres of the outer pixels, or without `align_corners` their outer edges.
static const Expr *grid_place(const Op *op, const Expr *coordinate, const Dim *size) {
    bool corners = attr_bool(op, "align_corners");
    const Expr *last = expr_dim_as(coordinate->dtype, dim_plus(size, -1));
    const Expr *span = corners ? last : plus(last, 1), *place = expr_mul(plus(coordinate, 1), times(span, 0.5));
    if (attr_is(op, "padding_mode", "reflection"))
        place = reflect(place, span);
    if (!corners)
        place = plus(place, -0.5);
    return attr_is(op, "padding_mode", "zeros") ? place : between(place, expr_like(place, 0), last);
}

// A few channels are padded to a short vector, which one load brings.
static const Dim *sampled_channels(const Dim *channels) {
    bool are_few = dim_is_constant(channels) && dim_value(channels) > 1 && dim_value(channels) < 8;
    return are_few ? dim_like(channels, dim_value(channels) <= 4 ? 4 : 8) : channels;
}

static Value *lower_grid_sample(Builder *b, Op *op) {
    Value *x = operand(op, 0), *grid = operand(op, 1);
    Shape points = shape_range(shape(grid), 0, rank(x) - 1);
    Image image = build_framed_image(b, x, volume(b->module, shape_drop(points, 1)), sampled_channels(extent(x, 1)));
    Shape extents = shape_with(shape(result(op, 0)), 1, extent(image.pixels, 1)), at = shape_indices(extents, 0);
    bool is_nearest = attr_is(op, "mode", "nearest");
    Place places[MAX_SPATIAL] = {0};
    for (int axis = 2; axis < at.rank; axis++) { // a point of the grid lists its last axis first
        Shape in_grid = shape_join(shape_indices(points, 0), SHAPE(constant(op, at.rank - 1 - axis)));
        const Expr *place = grid_place(op, expr_widen(expr_load(grid, in_grid)), extent(x, axis));
        places[axis - 2] = build_place(b, op, image, axis, is_nearest ? expr_unary(EXPR_RINT, place) : place, points,
                                       shape_drop(at, 1U << 1));
    }
    Value *samples =
        build_map(b, extents, (is_nearest ? sample_pixel : sample_linearly)(image, position_of(at), places));
    return map_result(b, op,
                      expr_load(image.is_framed ? store_channels_last(b, samples) : samples, result_indices(op)));
}

// The batch and the channels in the given shape are unused.
static bool infer_affine_grid(Op *op) {
    const Value *theta = operand(op, 0);
    Shape image;
    if (!require_rank(op, 0, 3, 3) || !require_real(op, 0) || !operand_integers(op, 1, &image))
        return false;
    if (image.rank != 4 && image.rank != 5)
        return op_error(op, "operand 'output_shape' must have 4 or 5 elements, not %d", image.rank);
    Shape outputs = shape_range(image, 2, image.rank);
    const Dim *axes = constant(op, outputs.rank);
    if (result(op, 0)->declared && result(op, 0)->declared->shape.rank == 5 && image.rank == 4)
        misdeclared(op)->axes = ~0U;
    return require_shape(op, 0, SHAPE(extent(theta, 0), axes, dim_plus(axes, 1))) && require_extents(op, outputs) &&
           set_result(op, 0, dtype(theta), shape_insert(shape_join(outputs, SHAPE(axes)), 0, extent(theta, 0)));
}

static Value *lower_affine_grid(Builder *b, Op *op) {
    Value *theta = operand(op, 0);
    Shape at = result_indices(op);
    int count = at.rank - 2;
    const Expr *sum = expr_widen(expr_load(theta, SHAPE(at.dims[0], shape_last(at), constant(op, count))));
    for (int i = 0; i < count; i++) {
        const Dim *size = extent(result(op, 0), count - i);
        const Dim *span = attr_bool(op, "align_corners") ? dim_max(dim_plus(size, -1), constant(op, 1)) : size;
        const Dim *from_middle = dim_sub(dim_plus(dim_times(at.dims[count - i], 2), 1), size);
        const Expr *coordinate = expr_div(expr_dim_as(sum->dtype, from_middle), expr_dim_as(sum->dtype, span));
        sum = expr_add(sum, expr_mul(coordinate, expr_load(theta, SHAPE(at.dims[0], shape_last(at), constant(op, i)))));
    }
    return map_result(b, op, sum);
}

enum { OFFSETS = 1, FILTER = 2, MASK = 3 };

static bool deformed_window(Op *op, Window *window) {
    return window_of(op, shape_range(shape(operand(op, 0)), 2, 4), shape_range(shape(operand(op, FILTER)), 2, 4),
                     window);
}

static bool infer_deformable_conv(Op *op) {
    const Value *x = operand(op, 0), *filter = operand(op, FILTER);
    int64_t sets = attr_int(op, "deformable_groups");
    Window window;
    if (sets < 1 || sets > INT32_MAX)
        return op_error(op, "attribute 'deformable_groups' is %ld, but must be from 1 to 2^31", sets);
    if (!require_filter(op, FILTER) || !deformed_window(op, &window))
        return false;
    Shape outputs = window_outputs(&window);
    const Dim *taps = dim_times(dim_mul(extent(filter, 2), extent(filter, 3)), sets);
    for (int i = OFFSETS; i <= MASK; i += MASK - OFFSETS)
        if (operand(op, i) &&
            (!require_same_dtype(op, x, operand(op, i)) ||
             !require_shape(op, i, image_shape(op, extent(x, 0), dim_times(taps, i == OFFSETS ? 2 : 1), outputs))))
            return false;
    return require_equal(op, dim_mod(extent(x, 1), constant(op, sets)), constant(op, 0),
                         "the channels do not divide into the deformable groups: {0} are left") &&
           set_image(op, extent(filter, 0), outputs);
}

// Where a tap reads along axis `i`, over `taps`: [batch, row, column, set, tap along the rows, tap along the columns].
static const Expr *deformed_place(const Op *op, const Window *window, int i, Shape taps) {
    Shape at = shape_indices(taps, 0);
    const Dim *tap = offset_in(op->module, shape_range(taps, 3, 6), shape_range(at, 3, 6));
    const Expr *offset = expr_widen(
        expr_load(operand(op, OFFSETS), SHAPE(at.dims[0], dim_plus(dim_times(tap, 2), i), at.dims[1], at.dims[2])));
    const Dim *source = window_source(&window->axes[i], at.dims[1 + i], at.dims[4 + i]);
    return expr_add(expr_dim_as(offset->dtype, source), offset);
}

// The samples of each window become the channels of one pixel, and a pointwise conv does the rest.
static Value *lower_deformable_conv(Builder *b, Op *op) {
    Value *x = operand(op, 0), *filter = operand(op, FILTER);
    Window window;
    deformed_window(op, &window);
    int64_t groups = attr_int(op, "groups"), sets = attr_int(op, "deformable_groups");
    Shape pixels = shape_insert(window_outputs(&window), 0, extent(x, 0));
    Shape patch = SHAPE(extent(filter, 2), extent(filter, 3), extent(filter, 1));
    Shape taps = shape_join(pixels, SHAPE(constant(op, sets), patch.dims[0], patch.dims[1]));
    Image image = build_framed_image(b, x, volume(b->module, shape_drop(taps, 1)), extent(x, 1));
    Shape extents = shape_join(pixels, shape_insert(patch, 0, constant(op, groups))), at = shape_indices(extents, 0);
    const Dim *channel = dim_add(dim_mul(at.dims[3], patch.dims[2]), at.dims[6]);
    const Dim *set = sets == 1 ? constant(op, 0) : dim_div(channel, dim_over(extent(x, 1), sets));
    Shape in_taps = shape_with(shape_range(at, 0, 6), 3, set);
    const Dim *tap = offset_in(b->module, shape_range(taps, 3, 6), shape_range(in_taps, 3, 6));
    Place places[2];
    for (int i = 0; i < 2; i++)
        places[i] = build_place(b, op, image, 2 + i, deformed_place(op, &window, i, taps), taps, in_taps);
    const Expr *sample = sample_linearly(image, position_of(SHAPE(at.dims[0], channel)), places);
    if (operand(op, MASK))
        sample = expr_mul(sample, expr_load(operand(op, MASK), SHAPE(at.dims[0], tap, at.dims[1], at.dims[2])));
    const Dim *depth = volume(b->module, patch), *zero = constant(op, 0), *one = constant(op, 1);
    Value *samples = build_view(b, build_map(b, extents, sample), shape_join(pixels, SHAPE(dim_times(depth, groups))));
    Value *weights = build_transpose(b, build_cast(b, filter, sample->dtype), (int[]){2, 3, 1, 0});
    ConvGeometry pointwise = {{1, 1}, {1, 1}, groups, {zero, zero}, {pixels.dims[1], pixels.dims[2]}};
    Value *out = build_conv(b, samples, build_view(b, weights, SHAPE(one, one, depth, extent(filter, 0))), pointwise);
    return build_transpose(b, out, (int[]){0, 3, 1, 2});
}

OP(GRID_SAMPLE, "pd_op.grid_sample", "x grid", "mode:bilinear|nearest=bilinear padding_mode:zeros|border|reflection=zeros align_corners:bool=true", "out", infer_grid_sample, lower_grid_sample)
OP(AFFINE_GRID, "pd_op.affine_grid", "input output_shape#", "align_corners:bool=true", "output", infer_affine_grid, lower_affine_grid)
OP(DEFORMABLE_CONV, "pd_op.deformable_conv", "x offset filter mask?", "strides:ints=[1,1] paddings:ints=[0,0] dilations:ints=[1,1] deformable_groups:int=1 groups:int=1 im2col_step:int=64", "out", infer_deformable_conv, lower_deformable_conv)
