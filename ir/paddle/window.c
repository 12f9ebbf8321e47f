#include "ir/paddle/window.h"

Shape image_shape(const Op *op, const Dim *batch, const Dim *channels, Shape spatial) {
    return shape_insert(shape_insert(spatial, is_channels_last(op) ? spatial.rank : 0, channels), 0, batch);
}

bool set_image(Op *op, const Dim *channels, Shape spatial) {
    return set_result(op, 0, dtype(operand(op, 0)), image_shape(op, extent(operand(op, 0), 0), channels, spatial));
}

bool spatial_operand(Op *op, int index, int count, Shape *integers) {
    return operand_integers(op, index, integers) &&
           (integers->rank == count ||
            op_error(op, "operand '%s' must have %d elements, not %d", operand_name(op, index), count, integers->rank));
}

bool require_filter(Op *op, int index) {
    return require_rank(op, 0, spatial_count(op) + 2, spatial_count(op) + 2) &&
           require_grouped_filter(op, index, attr_int(op, "groups"), is_transposed(op));
}

bool require_grouped_filter(Op *op, int index, int64_t groups, bool transposed) {
    const Value *x = operand(op, 0), *filter = operand(op, index);
    if (groups < 1 || groups > INT32_MAX)
        return op_error(op, "attribute '%s' is %ld, but must be from 1 to 2^31",
                        attr_find(op, "groups") ? "groups" : "group", groups);
    return require_rank(op, index, rank(x), rank(x)) && require_real(op, 0) && require_same_dtype(op, x, filter) &&
           require_equal(op, dim_mod(extent(filter, 0), constant(op, groups)), constant(op, 0),
                         "the filter's first extent does not divide into the groups: {0} are left") &&
           require_equal(op, channel_of(op, shape(x)),
                         transposed ? extent(filter, 0) : dim_times(extent(filter, 1), groups),
                         "the input has {0} channels, but the filter expects {1}");
}

static bool pads_as(const Op *op, const char *algorithm) {
    return attr_find(op, "padding_algorithm") && attr_is(op, "padding_algorithm", algorithm);
}

const Dim *window_span(const struct WindowAxis *axis) {
    return dim_plus(dim_times(dim_plus(axis->size, -1), axis->dilation), 1);
}

static void set_padding(const Op *op, struct WindowAxis *axis, int index) {
    int count = spatial_count(op), sides = attr_count(op, "paddings") / count;
    bool lists_befores_first = op->kind == OP_UNFOLD || op->kind == OP_FOLD;
    int before = lists_befores_first ? index : index * sides,
        after = before + (sides - 1) * (lists_befores_first ? count : 1);
    axis->pad_before = constant(op, attr_item(op, "paddings", before)->integer);
    axis->pad_after = constant(op, attr_item(op, "paddings", after)->integer);
    if (pads_as(op, "VALID")) {
        axis->pad_before = axis->pad_after = constant(op, 0);
    } else if (pads_as(op, "SAME")) {
        const Dim *steps = dim_plus(dim_ceil_div(axis->input, constant(op, axis->stride)), -1);
        const Dim *total = dim_sub(dim_add(dim_times(steps, axis->stride), axis->size), axis->input);
        total = dim_max(total, constant(op, 0));
        axis->pad_before = dim_over(total, 2);
        axis->pad_after = dim_sub(total, axis->pad_before);
        axis->dilation = 1;
    }
}

bool slide_window(Op *op, struct WindowAxis *axis) {
    bool rounds_up = has_flag(op, "ceil_mode");
    const Dim *padded = dim_add(axis->input, dim_add(axis->pad_before, axis->pad_after));
    const Dim *room = dim_plus(dim_sub(padded, window_span(axis)), rounds_up ? axis->stride - 1 : 0);
    if (!require_at_most(op, constant(op, 1), axis->input, "the image is empty"))
        return false;
    if (pads_as(op, "SAME") && !rounds_up) {
        axis->output = dim_ceil_div(axis->input, constant(op, axis->stride));
        return true;
    }
    // The division truncates, in Paddle as in ONNX Runtime.
    bool always_fits = dim_proves_at_most(dim_plus(axis->input, -1), room);
    axis->output =
        dim_plus(dim_over(always_fits || axis->stride == 1 ? room : dim_max(room, constant(op, 0)), axis->stride), 1);
    return always_fits ||
           require_at_most(op, dim_plus(dim_sub(padded, room), 1 - axis->stride), padded,
                           "the image is too small for the window: {1} with padding, where {0} is needed");
}

static bool spread(Op *op, struct WindowAxis *axis, int index) {
    Shape sizes = {0};
    bool padded = attr_count(op, "output_padding") > 0;
    if ((operand(op, 2) && !operand_integers(op, 2, &sizes)) ||
        (padded && !require_ints(op, "output_padding", spatial_count(op), 0)))
        return false;
    const Dim *full = dim_add(dim_times(dim_plus(axis->input, -1), axis->stride), window_span(axis));
    const Dim *least = dim_sub(full, dim_add(axis->pad_before, axis->pad_after));
    axis->output = dim_plus(least, padded ? attr_item(op, "output_padding", index)->integer : 0);
    if (sizes.rank) {
        if (!spatial_operand(op, 2, spatial_count(op), &sizes))
            return false;
        axis->output = sizes.dims[index];
    }
    int64_t slack = (axis->stride > axis->dilation || sizes.rank ? axis->stride : axis->dilation) - 1;
    return require_at_most(op, constant(op, 1), axis->input, "the image is empty") &&
           require_at_most(op, least, axis->output, "the output's extent is {1}, but must be at least {0}") &&
           require_at_most(op, axis->output, dim_plus(least, slack),
                           "the output's extent is {0}, but can be at most {1}") &&
           require_at_most(op, constant(op, 1), axis->output, "the padding leaves an output of extent {1}");
}

bool window_of(Op *op, Shape inputs, Shape sizes, Window *window) {
    int count = inputs.rank;
    bool dilates = attr_find(op, "dilations"), global = has_flag(op, "global_pooling"),
         adaptive = has_flag(op, "adaptive");
    *window = (Window){.count = count};
    if ((dilates && !require_ints(op, "dilations", count, 1)) || !require_ints(op, "strides", count, 1) ||
        !require_ints(op, "paddings", attr_count(op, "paddings") == 2 * count ? 2 * count : count, 0))
        return false;
    for (int i = 0; i < count; i++) {
        struct WindowAxis *axis = &window->axes[i];
        *axis = (struct WindowAxis){.input = inputs.dims[i],
                                    .size = sizes.dims[i],
                                    .stride = attr_item(op, "strides", i)->integer,
                                    .dilation = dilates ? attr_item(op, "dilations", i)->integer : 1};
        if (!global && !require_at_most(op, constant(op, 1), axis->size, "the window has extent {1}"))
            return false;
        if (global || adaptive) {
            // Global pooling makes the size the input's, and an adaptive pool takes the size for its output's.
            axis->output = !adaptive ? constant(op, 1) : global ? axis->input : axis->size;
            if (!require_at_most(op, constant(op, 1), axis->input, "the image is empty"))
                return false;
            continue;
        }
        set_padding(op, axis, i);
        if (!(is_transposed(op) ? spread(op, axis, i) : slide_window(op, axis)))
            return false;
    }
    return true;
}

Shape window_outputs(const Window *window) {
    Shape outputs = {0};
    for (int i = 0; i < window->count; i++)
        shape_append(&outputs, window->axes[i].output);
    return outputs;
}

const Dim *window_source(const struct WindowAxis *axis, const Dim *output, const Dim *tap) {
    return dim_sub(dim_add(dim_times(output, axis->stride), dim_times(tap, axis->dilation)), axis->pad_before);
}

const Dim *window_reaching(const struct WindowAxis *axis, const Dim *source, const Dim *tap, const Dim *count,
                           const Expr **exists) {
    const Dim *output = dim_over(dim_sub(source, window_source(axis, dim_like(tap, 0), tap)), axis->stride);
    const Expr *lands = expr_less(source, dim_plus(window_source(axis, output, tap), 1));
    *exists = expr_and(*exists, expr_and(lands, expr_in_range(expr_dim(output), count)));
    return output;
}
