// Ops that pool each of some regions of an image to a fixed size. Pairs here are along the height and along the width.
#include "ir/paddle/boxes.h"
#include "ir/paddle/sampler.h"

#include <float.h>

enum { BOXES = 1, COUNTS = 2 };

static bool infer_region_pool(Op *op) {
    const Value *x = operand(op, 0), *boxes = operand(op, BOXES);
    const Dim *images;
    if (!require_rank(op, 0, 4, 4) || !require_rank(op, BOXES, 2, 2) ||
        !require_boxes(op, BOXES, SHAPE(extent(boxes, 0))) || !count_images(op, COUNTS, &images) ||
        !require_equal(op, images, extent(x, 0), "the boxes are counted for {0} images, but there are {1}") ||
        !require_at_most(op, dim_min(extent(boxes, 0), constant(op, 1)), images, "there are boxes, but no image"))
        return false;
    Shape extents = SHAPE(extent(boxes, 0), extent(x, 1), constant(op, attr_int(op, "pooled_height")),
                          constant(op, attr_int(op, "pooled_width")));
    for (int axis = 2; axis < 4; axis++)
        if (!require_at_most(op, constant(op, 1), extents.dims[axis], "the output has extent {1}"))
            return false;
    if (op->kind == OP_PSROI_POOL) {
        extents.dims[1] = constant(op, attr_int(op, "output_channels"));
        if (!require_equal(op, extent(x, 1), volume(op->module, shape_range(extents, 1, 4)),
                           "the input has {0} channels, but the bins need {1}"))
            return false;
    }
    return set_result(op, 0, dtype(x), extents) && set_result(op, 1, DT_I64, extents);
}

static Box own_box(const Op *op) { return load_box(operand(op, BOXES), position_of(result_indices(op))); }

// The region's image and the channel, for the element being computed.
static Position own_plane(Builder *b, const Op *op, const Dim *channel) {
    Value *images = build_images_of_boxes(b, op, COUNTS, extent(operand(op, BOXES), 0));
    return (Position){{load_element(images), expr_dim(channel)}};
}

static const Expr *round_up(const Expr *x) { return times(expr_floor(times(x, -1)), -1); }

// A loop that is long enough for every region, where `steps` is what one needs.
static const Dim *longest_loop(Builder *b, const Op *op, const Expr *steps) {
    const Dim *length = dim_late_symbol(&b->module->dims, 0);
    const Expr *most =
        load_scalar(build_reduce_axes(b, EXPR_MAX, SHAPE(extent(result(op, 0), 0)), 1, expr_cast(steps, DT_I64)));
    build_binding(b, length, expr_max(most, expr_like(most, 0)));
    return length;
}

static Image image_of(Builder *b, const Op *op) {
    enum { USUAL_SAMPLES = 4 }; // of a bin
    const Dim *bins = volume(b->module, shape_drop(shape(result(op, 0)), 1U << 1));
    return build_plain_image(b, operand(op, 0), dim_times(bins, USUAL_SAMPLES));
}

// The samples of the bins of a roi_align along one axis.
typedef struct {
    const Dim *steps;   // of the loop that takes them
    const Expr *count;  // that a bin of the box being computed has
    const Expr *counts; // whether the sample at this step is one of those, and near enough to the image
    Place place;
} Samples;

// With no `sampling_ratio`, they are at most a pixel apart.
static Samples samples_along(Builder *b, const Op *op, Image image, int i) {
    enum { MOST_SAMPLES = 1 << 15 }; // along a bin; a box that needs more is taken to be corrupt
    Box box = own_box(op);
    bool aligned = attr_bool(op, "aligned");
    int64_t ratio = attr_int(op, "sampling_ratio");
    const Dim *pixels = extent(operand(op, 0), 2 + i), *bins = extent(result(op, 0), 2 + i);
    double scale = f32_attr(op, "spatial_scale"), shift = aligned ? -0.5 : 0;
    const Expr *start = plus(times(box.low[1 - i], scale), shift), *one = expr_like(start, 1);
    const Expr *size = expr_sub(plus(times(box.high[1 - i], scale), shift), start);
    const Expr *bin = expr_div(aligned ? size : expr_max(size, one), expr_dim_as(one->dtype, bins));
    const Expr *count = ratio > 0 ? expr_like(one, (double)ratio) : round_up(bin);
    const Expr *limited = expr_require(expr_le(count, expr_like(one, MOST_SAMPLES)), count, count,
                                       failure(op, "a box is too large: a bin needs {0} samples along an axis"));
    const Dim *steps = ratio > 0 ? constant(op, ratio) : longest_loop(b, op, limited);

    Shape table = SHAPE(extent(result(op, 0), 0), bins, steps), own = shape_indices(table, 0);
    Shape at = SHAPE(own.dims[0], dim_index(2 + i, bins), dim_index(4 + i, steps));
    const Expr *step = expr_dim_as(one->dtype, own.dims[2]), *length = expr_dim_as(one->dtype, pixels);
    const Expr *place = expr_add(
        start, expr_mul(bin, expr_add(expr_dim_as(one->dtype, own.dims[1]), expr_div(plus(step, 0.5), count))));
    const Expr *is_near = expr_and(expr_le(expr_like(one, -1), place), expr_le(place, length));
    const Expr *counts = expr_load(build_map(b, table, expr_and(expr_lt(step, count), is_near)), at);
    return (Samples){steps, expr_max(count, one), counts,
                     build_place(b, op, image, 2 + i, between(place, expr_like(one, 0), plus(length, -1)), table, at)};
}

// Each bin is the mean of a grid of samples.
static Value *lower_roi_align(Builder *b, Op *op) {
    Shape extents = shape(result(op, 0));
    Image image = image_of(b, op);
    Samples rows = samples_along(b, op, image, 0), columns = samples_along(b, op, image, 1);
    const Expr *sample =
        sample_linearly(image, own_plane(b, op, result_indices(op).dims[1]), (Place[]){rows.place, columns.place});
    Value *sum = build_reduce(b, EXPR_ADD, extents, SHAPE(rows.steps, columns.steps),
                              expr_guard(expr_and(rows.counts, columns.counts), sample, expr_like(sample, 0)));
    return map_result(b, op, expr_div(load_element(sum), expr_mul(rows.count, columns.count)));
}

// The loops over the whole pixels of one bin.
typedef struct {
    Shape space;
    Position position;
    const Expr *inside, *area;
} Bin;

// Narrows the bin to [origin + index * size, origin + (index + 1) * size), rounded outwards, along one more axis.
static void add_bin_axis(Builder *b, const Op *op, Bin *bin, const Expr *origin, const Expr *size) {
    int axis = 2 + bin->space.rank;
    const Expr *index = expr_dim_as(size->dtype, result_indices(op).dims[axis]), *zero = expr_like(size, 0);
    const Expr *length = expr_dim_as(size->dtype, extent(operand(op, 0), axis));
    const Expr *low = expr_mul(index, size), *high = expr_mul(plus(index, 1), size);
    if (op->kind == OP_ROI_POOL) { // its origin is whole, and adding it first would round differently
        low = expr_floor(low);
        high = round_up(high);
    }
    low = between(expr_floor(expr_add(low, origin)), zero, length);
    high = between(round_up(expr_add(high, origin)), zero, length);
    shape_append(&bin->space, longest_loop(b, op, expr_min(plus(size, 2), length)));
    const Expr *pixel = expr_add(low, expr_dim_as(size->dtype, dim_index(axis + 2, shape_last(bin->space))));
    bin->position.at[axis] = expr_cast(pixel, DT_I64);
    bin->inside = expr_and(bin->inside, expr_lt(pixel, high));
    bin->area = expr_mul(bin->area, expr_max(expr_sub(high, low), zero));
}

static Bin bin_of(Builder *b, const Op *op, const Dim *channel) {
    Box box = own_box(op);
    double scale = f32_attr(op, "spatial_scale");
    Bin bin = {.position = own_plane(b, op, channel), .inside = expr_true(b->module), .area = expr_like(box.low[0], 1)};
    for (int i = 1; i >= 0; i--) {
        bool scales_first = op->kind == OP_ROI_POOL;
        const Expr *start =
            scales_first ? round_half_away(times(box.low[i], scale)) : times(round_half_away(box.low[i]), scale);
        const Expr *end = scales_first ? plus(round_half_away(times(box.high[i], scale)), 1)
                                       : times(plus(round_half_away(box.high[i]), 1), scale);
        const Expr *size = expr_max(expr_sub(end, start), expr_like(end, scales_first ? 1 : 0.1));
        add_bin_axis(b, op, &bin, start, expr_div(size, expr_dim_as(size->dtype, extent(result(op, 0), 3 - i))));
    }
    return bin;
}

static const Expr *over_bin(Builder *b, const Op *op, const Bin *bin, ExprKind combiner, const Expr *body) {
    const Expr *identity = expr_constant(b->module, body->dtype, combiner_identity(combiner, body->dtype));
    return load_element(
        build_reduce(b, combiner, shape(result(op, 0)), bin->space, expr_guard(bin->inside, body, identity)));
}

// An empty bin gives 0, and the index -1. NaN is passed over.
static Value *lower_roi_pool(Builder *b, Op *op) {
    Value *x = image_of(b, op).pixels;
    Bin bin = bin_of(b, op, result_indices(op).dims[1]);
    const Expr *pixel = expr_widen(load_from(x, bin.position));
    const Expr *greatest = over_bin(b, op, &bin, EXPR_MAX, expr_max(pixel, expr_like(pixel, -FLT_MAX)));
    const Expr *offset =
        offset_within(b->module, shape_range(shape(x), 2, 4), (Position){{bin.position.at[2], bin.position.at[3]}});
    const Expr *none = expr_like(offset, INT32_MAX);
    offset = over_bin(b, op, &bin, EXPR_MIN, expr_select(expr_eq(pixel, greatest), offset, none));
    set_lowered(
        b, op, 1,
        build_map(b, shape(result(op, 0)), expr_select(below(offset, INT32_MAX), offset, expr_like(offset, -1))));
    return map_result(b, op, expr_select(above(bin.area, 0), greatest, expr_like(greatest, 0)));
}

// Each bin is the mean of a channel of its own.
static Value *lower_psroi_pool(Builder *b, Op *op) {
    Bin bin = bin_of(
        b, op, offset_in(b->module, shape_range(shape(result(op, 0)), 1, 4), shape_range(result_indices(op), 1, 4)));
    const Expr *sum = over_bin(b, op, &bin, EXPR_ADD, expr_widen(load_from(operand(op, 0), bin.position)));
    return map_result(b, op, expr_div(sum, expr_max(bin.area, expr_like(sum, 1))));
}

#define BINS "pooled_height:int=1 pooled_width:int=1 spatial_scale:real=1"
OP(ROI_ALIGN, "pd_op.roi_align", "x boxes boxes_num?", BINS " sampling_ratio:int=-1 aligned:bool=false", "out", infer_region_pool, lower_roi_align)
OP(ROI_POOL, "pd_op.roi_pool", "x boxes boxes_num?", BINS, "out arg_max", infer_region_pool, lower_roi_pool)
OP(PSROI_POOL, "pd_op.psroi_pool", "x boxes boxes_num?", BINS " output_channels:int=1", "out", infer_region_pool, lower_psroi_pool)
