// Convolutions.
#include "ir/paddle/axes.h"
#include "ir/paddle/window.h"

static bool filter_window(Op *op, Window *window) {
    Shape filter = shape(operand(op, 1));
    return window_of(op, spatial_of(op, shape(operand(op, 0))), shape_range(filter, 2, filter.rank), window);
}

static bool infer_conv(Op *op) {
    const Value *x = operand(op, 0), *filter = operand(op, 1);
    Window window;
    if (!require_filter(op, 1) || !filter_window(op, &window))
        return false;
    if (!is_transposed(op))
        return set_image(op, extent(filter, 0), window_outputs(&window));
    for (int i = 0, axis = first_spatial_axis(op); i < window.count; i++, axis++)
        if ((attr_count(op, "output_padding") && is_open_in_file(x, axis, axis + 1)) ||
            is_open_in_file(filter, 2 + i, 3 + i))
            misdeclared(op)->axes |= 1U << axis;
    return set_image(op, dim_times(extent(filter, 1), attr_int(op, "groups")), window_outputs(&window));
}

// A convolution over two axes, of a channels-last input with a filter in Paddle's layout.
typedef struct {
    Value *x, *filter;
    struct WindowAxis *axes;
    int64_t groups;
} Planar;

static Value *convolve(Builder *b, Planar conv) {
    ConvGeometry geometry = {.groups = conv.groups};
    for (int i = 0; i < 2; i++) {
        geometry.strides[i] = conv.axes[i].stride;
        geometry.dilations[i] = conv.axes[i].dilation;
        geometry.pads[i] = conv.axes[i].pad_before;
        geometry.output[i] = conv.axes[i].output;
    }
    Value *filter = build_transpose(b, build_cast(b, conv.filter, dtype(conv.x)), (int[]){2, 3, 1, 0});
    return build_conv(b, conv.x, filter, geometry);
}

// With stride s, the outputs of a transposed conv fall into s phases along each axis, and each phase takes every s-th
// tap.

// How many input pixels may reach one output.
static const Dim *phase_taps(const struct WindowAxis *axis) {
    return dim_plus(dim_over(dim_times(dim_plus(axis->size, -1), axis->dilation), axis->stride), 1);
}

static bool has_even_phases(const struct WindowAxis *axis) {
    return axis->stride == 1 ||
           (axis->dilation == 1 && dim_is(dim_mod(axis->size, dim_like(axis->size, axis->stride)), 0));
}

static Shape transposed_extents(Planar conv) {
    return SHAPE(extent(conv.x, 0), conv.axes[0].output, conv.axes[1].output,
                 dim_times(extent(conv.filter, 1), conv.groups));
}

// The filter of a conv that gives `phases` outputs for each of the op's channels, ordered [group, phase y, phase x,
// channel]. Its window has `taps`, which lie `phases` apart in the op's filter, and run backwards.
static Value *phase_filter(Builder *b, Planar conv, Shape taps, Shape phases) {
    const Dim *depth = dim_over(extent(conv.filter, 0), conv.groups);
    Shape channels = SHAPE(dim_like(depth, conv.groups), phases.dims[0], phases.dims[1], extent(conv.filter, 1));
    shape_append(&taps, depth);
    Shape extents = shape_join(taps, channels), at = shape_indices(extents, 0);
    Shape source = SHAPE(dim_add(dim_mul(at.dims[3], depth), at.dims[2]), at.dims[6]);
    for (int i = 0; i < 2; i++)
        shape_append(&source,
                     dim_add(dim_mul(dim_sub(dim_plus(taps.dims[i], -1), at.dims[i]), phases.dims[i]), at.dims[4 + i]));
    Value *phased = build_map(b, extents, expr_widen(expr_load(conv.filter, source)));
    return build_view(b, phased, shape_join(taps, SHAPE(volume(b->module, channels))));
}

// Where that conv leaves a phase of the op's `channel`.
static const Dim *phase_channel(Planar conv, Shape phases, Shape phase, const Dim *channel) {
    const Dim *per_group = extent(conv.filter, 1),
              *group = conv.groups == 1 ? dim_like(channel, 0) : dim_div(channel, per_group);
    const Dim *run = shape_offset(channel->pool, shape_insert(phases, 0, dim_like(group, conv.groups)),
                                  shape_insert(phase, 0, group));
    return dim_add(dim_mul(dim_sub(run, group), per_group), channel);
}

// Each phase is a plain conv of the input, so one conv computes them all, and a map interleaves them.
static Value *convolve_phases(Builder *b, Planar conv) {
    Shape extents = transposed_extents(conv), at = shape_indices(extents, 0), source = at, taps = {0}, phases = {0},
          phase = {0};
    ConvGeometry geometry = {.strides = {1, 1}, .groups = conv.groups};
    for (int i = 0; i < 2; i++) {
        const struct WindowAxis *axis = &conv.axes[i];
        const Dim *uncropped = dim_add(at.dims[i + 1], axis->pad_before), *stride = dim_like(uncropped, axis->stride);
        shape_append(&taps, dim_div(axis->size, stride));
        shape_append(&phases, stride);
        shape_append(&phase, dim_mod(uncropped, stride));
        geometry.dilations[i] = axis->dilation;
        geometry.pads[i] = dim_times(dim_plus(taps.dims[i], -1), axis->dilation);
        // Never less than the input, since a conv can pad its far end but not crop it.
        geometry.output[i] = dim_max(dim_ceil_div(dim_add(axis->output, axis->pad_before), stride), axis->input);
        source.dims[i + 1] = dim_div(uncropped, stride);
    }
    source.dims[3] = phase_channel(conv, phases, phase, at.dims[3]);
    return build_map(b, extents,
                     expr_load(build_conv(b, conv.x, phase_filter(b, conv, taps, phases), geometry), source));
}

// Where some phases have fewer taps, weights of 0 in their place would carry a NaN to outputs that do not read it. So
// a conv of one pixel multiplies by every tap, and each output adds up the products that reach it.
static Value *convolve_taps(Builder *b, Planar conv) {
    Shape extents = transposed_extents(conv), at = shape_indices(extents, 0), source = at, space = {0}, tap = {0};
    Shape window = SHAPE(conv.axes[0].size, conv.axes[1].size);
    const Dim *zero = dim_like(at.dims[0], 0), *one = dim_like(zero, 1);
    const Expr *exists = expr_true(b->module);
    for (int i = 0; i < 2; i++) {
        const struct WindowAxis *axis = &conv.axes[i];
        const Dim *uncropped = dim_add(at.dims[i + 1], axis->pad_before);
        shape_append(&space, phase_taps(axis));
        source.dims[i + 1] = dim_sub(dim_over(uncropped, axis->stride), dim_index(at.rank + i, space.dims[i]));
        const Dim *reach = dim_sub(uncropped, dim_times(source.dims[i + 1], axis->stride));
        shape_append(&tap, dim_over(reach, axis->dilation));
        exists = expr_and(expr_and(exists, expr_in_range(expr_dim(source.dims[i + 1]), axis->input)),
                          expr_and(expr_less(tap.dims[i], axis->size),
                                   expr_less(dim_mod(reach, dim_like(reach, axis->dilation)), one)));
    }
    source.dims[3] = phase_channel(conv, window, tap, at.dims[3]);
    ConvGeometry pointwise = {{1, 1}, {1, 1}, conv.groups, {zero, zero}, {conv.axes[0].input, conv.axes[1].input}};
    const Expr *product =
        expr_load(build_conv(b, conv.x, phase_filter(b, conv, SHAPE(one, one), window), pointwise), source);
    return build_reduce(b, EXPR_ADD, extents, space, expr_guard(exists, product, expr_like(product, 0)));
}

static Value *convolve_transposed(Builder *b, Planar conv) {
    return (has_even_phases(&conv.axes[0]) && has_even_phases(&conv.axes[1]) ? convolve_phases : convolve_taps)(b,
                                                                                                                conv);
}

// Makes a conv over three axes planar. Each depth of the result becomes an image of the batch, and the input's depths
// that it sees become channels, ordered [channel, tap].
static void flatten_depth(Builder *b, Planar *conv, bool transposed) {
    const struct WindowAxis *depth = conv->axes++;
    Shape x = shape(conv->x), extents = shape_join(shape_with(x, 1, depth->output), SHAPE(depth->size));
    Shape at = shape_indices(extents, 0), source = shape_range(at, 0, x.rank);
    const Expr *exists = expr_true(b->module);
    if (transposed) {
        source.dims[1] = window_reaching(depth, at.dims[1], shape_last(at), depth->input, &exists);
    } else {
        source.dims[1] = window_source(depth, at.dims[1], shape_last(at));
        exists = expr_in_range(expr_dim(source.dims[1]), depth->input);
    }
    const Expr *pixel = expr_load(conv->x, source);
    conv->x =
        build_view(b, build_map(b, extents, expr_guard(exists, pixel, expr_like(pixel, 0))),
                   SHAPE(dim_mul(x.dims[0], depth->output), x.dims[2], x.dims[3], dim_mul(x.dims[4], depth->size)));
    int inputs = transposed ? 0 : 1;
    Shape filter = shape_drop(shape(conv->filter), 1U << 2);
    if (transposed)
        conv->filter = build_transpose(b, conv->filter, (int[]){0, 2, 1, 3, 4});
    conv->filter = build_view(b, conv->filter, shape_with(filter, inputs, dim_mul(filter.dims[inputs], depth->size)));
}

Value *build_convolution(Builder *b, Value *x, Value *filter, Window window, int64_t groups, bool transposed) {
    Shape extents = shape_insert(window_outputs(&window), 0, extent(x, 0));
    Planar conv = {x, filter, window.axes, groups};
    if (window.count == 3)
        flatten_depth(b, &conv, transposed);
    if (window.count == 1) {
        const Dim *zero = dim_like(extent(x, 0), 0), *one = dim_like(zero, 1);
        window.axes[1] = window.axes[0];
        window.axes[0] = (struct WindowAxis){one, one, one, zero, zero, 1, 1};
        conv.x = build_reshape(b, x, shape_insert(shape(x), 1, one));
        conv.filter = build_reshape(b, filter, shape_insert(shape(filter), 2, one));
    }
    Value *out = (transposed ? convolve_transposed : convolve)(b, conv);
    return build_reshape(b, out, shape_join(extents, SHAPE(extent(out, 3))));
}

static Value *lower_conv(Builder *b, Op *op) {
    Window window;
    filter_window(op, &window);
    Value *x = build_cast(b, operand(op, 0), dtype_computed(dtype(operand(op, 0))));
    int channels = is_channels_last(op) ? -1 : 1;
    x = build_convolution(b, move_axis(b, x, channels, -1), operand(op, 1), window, attr_int(op, "groups"),
                          is_transposed(op));
    return move_axis(b, x, -1, channels);
}

#define CONV "padding_algorithm:EXPLICIT|SAME|VALID=EXPLICIT groups:int=1 "
#define PLANE CONV "strides:ints=[1,1] paddings:ints=[0,0] dilations:ints=[1,1] data_format:NCHW|NHWC|AnyLayout=NCHW"
#define VOLUME                                                                                                         \
    CONV "strides:ints=[1,1,1] paddings:ints=[0,0,0] dilations:ints=[1,1,1] "                                          \
         "data_format:NCDHW|NDHWC|NCHW|NHWC|AnyLayout=NCDHW"
OP(CONV2D, "pd_op.conv2d", "input filter", PLANE, "out", infer_conv, lower_conv)
OP(DEPTHWISE_CONV2D, "pd_op.depthwise_conv2d", "input filter", PLANE, "out", infer_conv, lower_conv)
OP(CONV3D, "pd_op.conv3d", "input filter", VOLUME, "out", infer_conv, lower_conv, HAS_DEPTH)
OP(CONV2D_TRANSPOSE, "pd_op.conv2d_transpose", "x filter output_size#?", PLANE " output_padding:ints=[]", "out", infer_conv, lower_conv)
OP(DEPTHWISE_CONV2D_TRANSPOSE, "pd_op.depthwise_conv2d_transpose", "x filter output_size#?", PLANE " output_padding:ints=[]", "out", infer_conv, lower_conv)
OP(CONV3D_TRANSPOSE, "pd_op.conv3d_transpose", "x filter output_size#?", VOLUME " output_padding:ints=[]", "out", infer_conv, lower_conv, HAS_DEPTH)
