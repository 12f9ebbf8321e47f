// What the ops on images share. An image has a batch, channels, and one to three spatial axes.
#pragma once

#include "ir/paddle/family.h"

enum { MAX_SPATIAL = 3 };

static inline int first_spatial_axis(const Op *op) { return is_channels_last(op) ? 1 : 2; }
// These take the extents of an image in the op's layout, or a position in it.
static inline const Dim *channel_of(const Op *op, Shape image) {
    return is_channels_last(op) ? shape_last(image) : image.dims[1];
}
static inline Shape spatial_of(const Op *op, Shape image) {
    return shape_range(image, first_spatial_axis(op), first_spatial_axis(op) + image.rank - 2);
}
Shape image_shape(const Op *op, const Dim *batch, const Dim *channels, Shape spatial);
// The result, in the layout and with the batch and the dtype of the first operand.
bool set_image(Op *op, const Dim *channels, Shape spatial);
// How many spatial axes a convolution or a pool has.
static inline int spatial_count(const Op *op) { return 2 + has_trait(op, HAS_DEPTH); }

// A window that slides over the spatial axes of an image.
typedef struct {
    int count;
    struct WindowAxis {
        const Dim *input, *output, *size, *pad_before, *pad_after;
        int64_t stride, dilation;
    } axes[MAX_SPATIAL];
} Window;
// From the op's attributes, for a window of `sizes` over spatial extents of `inputs`.
bool window_of(Op *op, Shape inputs, Shape sizes, Window *window);
Shape window_outputs(const Window *window);
// Finds the output's extent from the rest. A window that overhangs by less than a stride still gives one output.
MUST_CHECK bool slide_window(Op *op, struct WindowAxis *axis);
// From the first tap to the last.
const Dim *window_span(const struct WindowAxis *axis);
// The integers of an operand that has one for each spatial axis.
MUST_CHECK bool spatial_operand(Op *op, int index, int count, Shape *integers);
// Where tap `tap` of the window of output `output` lies. It may be in the padding.
const Dim *window_source(const struct WindowAxis *axis, const Dim *output, const Dim *tap);
// The inverse: the output whose tap `tap` lies at `source`. It narrows `exists` to where that is one of `count`.
const Dim *window_reaching(const struct WindowAxis *axis, const Dim *source, const Dim *tap, const Dim *count,
                           const Expr **exists);
static inline bool is_transposed(const Op *op) {
    return op->kind == OP_CONV2D_TRANSPOSE || op->kind == OP_DEPTHWISE_CONV2D_TRANSPOSE ||
           op->kind == OP_CONV3D_TRANSPOSE;
}
// Checks a convolution's filter against its input and its groups.
MUST_CHECK bool require_filter(Op *op, int index);
MUST_CHECK bool require_grouped_filter(Op *op, int index, int64_t groups, bool transposed);

// conv.c: the input and the result have their channels last, and the filter has Paddle's layout.
Value *build_convolution(Builder *b, Value *x, Value *filter, Window window, int64_t groups, bool transposed);

// pool.c

// Along one axis, the window of the output being computed: it takes `steps` from `start`, which count until `end`.
typedef struct {
    const Dim *start, *end, *steps, *divisor;
} PoolSpan;

typedef struct {
    Value *x;
    int first_axis;
    Window window;
    PoolSpan spans[MAX_SPATIAL];
} Pool;

// The loops over the window of one output.
typedef struct {
    Shape space;
    const Expr *pixel, *inside, *offset; // the last is the pixel's, in its channel
} Pooling;

Pooling pooling_over(const Pool *pool);
// Combines the pixels of each window, with `outside` for the padding.
Value *build_pool(Builder *b, const Pool *pool, ExprKind combiner, double outside);
Value *build_average_pool(Builder *b, const Pool *pool);
