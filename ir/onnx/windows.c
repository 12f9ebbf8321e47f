// Convolutions and pools, over one to three axes.
#include "ir/paddle/axes.h"
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"
#include "ir/paddle/window.h"

static bool spreads(const Op *op) { return attr_find(op, "output_padding"); }
static Shape spatial_extents(const Value *x) { return shape_range(shape(x), 2, rank(x)); }

// A list that is empty stands for `usual` throughout.
static int64_t listed(const Op *op, const char *name, int index, int64_t usual) {
    return attr_count(op, name) ? attr_item(op, name, index)->integer : usual;
}

static bool require_list(Op *op, const char *name, int count, int64_t lowest) {
    return !attr_count(op, name) || require_ints(op, name, count, lowest);
}

static bool pads_itself(const Op *op) { return text_starts_with(attr_text(op, "auto_pad"), "SAME"); }

static void share_padding(const Op *op, struct WindowAxis *axis, const Dim *total) {
    total = dim_max(total, constant(op, 0));
    const Dim *less = dim_over(total, 2), *more = dim_sub(total, less);
    axis->pad_before = attr_is(op, "auto_pad", "SAME_UPPER") ? less : more;
    axis->pad_after = dim_sub(total, axis->pad_before);
}

static bool slide(Op *op, struct WindowAxis *axis) {
    const Dim *span = window_span(axis), *stride = constant(op, axis->stride);
    if (pads_itself(op)) {
        axis->output = dim_ceil_div(axis->input, stride);
        share_padding(op, axis, dim_sub(dim_add(dim_mul(dim_plus(axis->output, -1), stride), span), axis->input));
        return true;
    }
    if (!slide_window(op, axis))
        return false;
    if (has_flag(op, "ceil_mode")) // no window starts past the image
        axis->output = dim_min(axis->output, dim_ceil_div(dim_add(axis->input, axis->pad_before), stride));
    return true;
}

// `output_shape` may start with the batch and the channels.
static bool spread(Op *op, struct WindowAxis *axis, int index, int count) {
    int given = attr_count(op, "output_shape");
    if (!require_list(op, "output_padding", count, 0) ||
        !require_list(op, "output_shape", given == count + 2 ? given : count, 1))
        return false;
    const Dim *full = dim_add(dim_times(dim_plus(axis->input, -1), axis->stride), window_span(axis));
    full = dim_plus(full, listed(op, "output_padding", index, 0));
    axis->output = given             ? constant(op, listed(op, "output_shape", given - count + index, 0))
                   : pads_itself(op) ? dim_times(axis->input, axis->stride)
                                     : dim_sub(full, dim_add(axis->pad_before, axis->pad_after));
    if (given || pads_itself(op))
        share_padding(op, axis, dim_sub(full, axis->output));
    return require_at_most(op, constant(op, 1), axis->output, "the padding leaves an output of extent {1}");
}

static bool window_with_sizes(Op *op, Shape sizes, Window *window) {
    int count = sizes.rank;
    bool is_padded = attr_is(op, "auto_pad", "NOTSET");
    *window = (Window){.count = count};
    if (!require_list(op, "strides", count, 1) || !require_list(op, "dilations", count, 1) ||
        !require_list(op, "pads", 2 * count, 0))
        return false;
    for (int i = 0; i < count; i++) {
        struct WindowAxis *axis = &window->axes[i];
        *axis = (struct WindowAxis){extent(operand(op, 0), 2 + i),
                                    .size = sizes.dims[i],
                                    constant(op, is_padded ? listed(op, "pads", i, 0) : 0),
                                    constant(op, is_padded ? listed(op, "pads", count + i, 0) : 0),
                                    listed(op, "strides", i, 1),
                                    listed(op, "dilations", i, 1)};
        if (!require_at_most(op, constant(op, 1), axis->size, "the window has extent {1}") ||
            !require_at_most(op, constant(op, 1), axis->input, "the image is empty") ||
            !(spreads(op) ? spread(op, axis, i, count) : slide(op, axis)))
            return false;
    }
    return true;
}

static bool infer_conv(Op *op) {
    const Value *x = operand(op, 0), *filter = operand(op, 1), *bias = operand(op, 2);
    Window window;
    if (!require_rank(op, 0, 3, 2 + MAX_SPATIAL) ||
        !require_grouped_filter(op, 1, attr_int(op, "group"), spreads(op)) ||
        !window_with_sizes(op, spatial_extents(filter), &window))
        return false;
    const Dim *channels = spreads(op) ? dim_times(extent(filter, 1), attr_int(op, "group")) : extent(filter, 0);
    return (!bias || (require_same_dtype(op, x, bias) && require_shape(op, 2, SHAPE(channels)))) &&
           set_image(op, channels, window_outputs(&window));
}

static Value *lower_conv(Builder *b, Op *op) {
    Value *x = operand(op, 0), *filter = operand(op, 1), *bias = operand(op, 2);
    Window window;
    window_with_sizes(op, spatial_extents(filter), &window);
    x = move_axis(b, build_cast(b, x, dtype_computed(dtype(x))), 1, -1);
    Value *sums = build_convolution(b, x, filter, window, attr_int(op, "group"), spreads(op));
    if (bias)
        sums = build_map(b, shape(sums), expr_add(load_element(sums), load_broadcast(bias, shape(sums))));
    return move_axis(b, sums, -1, 1);
}

static bool pool_window(Op *op, Window *window) {
    return require_rank(op, 0, 3, 2 + MAX_SPATIAL) && require_ints(op, "kernel_shape", rank(operand(op, 0)) - 2, 1) &&
           window_with_sizes(op, attr_shape(op, "kernel_shape"), window);
}

static bool infer_max_pool(Op *op) {
    Window window;
    return pool_window(op, &window) && require_dtype(op, 0, dtype(operand(op, 0)) != DT_BOOL, "numbers") &&
           set_image(op, extent(operand(op, 0), 1), window_outputs(&window)) &&
           set_result(op, 1, DT_I64, shape(result(op, 0)));
}

static bool infer_real_pool(Op *op) {
    return require_real(op, 0) && infer_max_pool(op) &&
           (!attr_find(op, "p") || attr_int(op, "p") > 0 || op_error(op, "attribute 'p' must be positive"));
}

// The taps that count are those within the image, or with `count_include_pad` within its padding, as in PyTorch. That
// has no dilated pools; for those the standard's tests count the taps that overhang the padding too.
static const Dim *taps_counted(const Op *op, const struct WindowAxis *axis, const Dim *start) {
    const Dim *zero = constant(op, 0), *step = constant(op, axis->dilation);
    bool counts_padding = has_flag(op, "count_include_pad");
    const Dim *first = counts_padding ? zero : dim_max(dim_ceil_div(dim_sub(zero, start), step), zero);
    const Dim *end = counts_padding ? dim_add(axis->input, axis->pad_after) : axis->input;
    return counts_padding && axis->dilation > 1
               ? axis->size
               : dim_sub(dim_min(dim_ceil_div(dim_sub(end, start), step), axis->size), first);
}

static Pool pool_of(Op *op, Value *x) {
    Pool pool = {x, .first_axis = 2};
    pool_window(op, &pool.window);
    for (int i = 0; i < pool.window.count; i++) {
        const struct WindowAxis *axis = &pool.window.axes[i];
        const Dim *start = window_source(axis, dim_index(2 + i, axis->output), constant(op, 0));
        pool.spans[i] = (PoolSpan){start, axis->input, axis->size, taps_counted(op, axis, start)};
    }
    return pool;
}

// The index is that of the first greatest pixel, as an offset in the whole tensor.
static Value *build_indices(Builder *b, const Op *op, const Pool *pool, Value *greatest) {
    Pooling p = pooling_over(pool);
    const Dim *none = volume(b->module, p.space),
              *tap = offset_in(b->module, p.space, shape_indices(p.space, rank(greatest)));
    const Expr *is_greatest =
        expr_guard(p.inside, expr_or(expr_eq(p.pixel, load_element(greatest)), is_nan(p.pixel)), p.inside);
    Value *first =
        build_reduce(b, EXPR_MIN, shape(greatest), p.space, expr_select(is_greatest, expr_dim(tap), expr_dim(none)));
    Shape at = indices_of(greatest), image = spatial_extents(pool->x);
    const Expr *offset = expr_dim(dim_mul(
        offset_in(b->module, shape_range(shape(greatest), 0, 2), shape_range(at, 0, 2)), volume(b->module, image)));
    for (int i = 0; i < image.rank; i++) {
        const Expr *step = expr_mul(coordinate_of(load_element(first), p.space, i),
                                    expr_dim(constant(op, pool->window.axes[i].dilation)));
        Shape faster = has_flag(op, "storage_order") ? shape_range(image, 0, i) : shape_range(image, i + 1, image.rank);
        offset = expr_add(
            offset, expr_mul(expr_add(expr_dim(pool->spans[i].start), step), expr_dim(volume(b->module, faster))));
    }
    return build_map(b, shape(greatest), offset);
}

static Value *lower_max_pool(Builder *b, Op *op) {
    Pool pool = pool_of(op, operand(op, 0));
    DType element = dtype_computed(dtype(pool.x));
    Value *greatest =
        build_pool(b, &pool, EXPR_MAX, scalar_convert(combiner_identity(EXPR_MAX, element), element, DT_F64).real);
    if (result(op, 1) && result(op, 1)->users.count)
        set_lowered(b, op, 1, build_indices(b, op, &pool, greatest));
    return greatest;
}

static Value *lower_average_pool(Builder *b, Op *op) {
    Pool pool = pool_of(op, operand(op, 0));
    return build_average_pool(b, &pool);
}

static Value *lower_lp_pool(Builder *b, Op *op) {
    const Expr *size = expr_abs(load_element(operand(op, 0)));
    Pool pool = pool_of(op, build_map(b, shape(operand(op, 0)), real_power(size, expr_like(size, attr_real(op, "p")))));
    return map_result(
        b, op, real_power(load_element(build_pool(b, &pool, EXPR_ADD, 0)), expr_like(size, 1 / attr_real(op, "p"))));
}

#define WINDOW "auto_pad:NOTSET|VALID|SAME_UPPER|SAME_LOWER=NOTSET strides:ints=[] dilations:ints=[] pads:ints=[] "
#define CONV WINDOW "kernel_shape:ints=[] group:int=1"
#define POOL WINDOW "kernel_shape:ints ceil_mode:int=0 "
OP(ONNX_CONV, "onnx.Conv", "x w b?", CONV, "y", infer_conv, lower_conv)
OP(ONNX_CONV_TRANSPOSE, "onnx.ConvTranspose", "x w b?", CONV " output_padding:ints=[] output_shape:ints=[]", "y", infer_conv, lower_conv)
OP(ONNX_MAX_POOL, "onnx.MaxPool", "x", POOL "storage_order:int=0", "y indices", infer_max_pool, lower_max_pool)
OP(ONNX_AVERAGE_POOL, "onnx.AveragePool", "x", POOL "count_include_pad:int=0", "y", infer_real_pool, lower_average_pool)
OP(ONNX_LP_POOL, "onnx.LpPool", "x", POOL "p:int=2", "y", infer_real_pool, lower_lp_pool)
