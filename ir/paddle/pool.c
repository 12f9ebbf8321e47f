// Pooling, and its inverse.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"
#include "ir/paddle/window.h"

#include <float.h>

static bool pool_window(Op *op, Window *window) {
    Shape sizes;
    return spatial_operand(op, 1, spatial_count(op), &sizes) &&
           window_of(op, spatial_of(op, shape(operand(op, 0))), sizes, window);
}

static bool require_image(Op *op) { return require_rank(op, 0, spatial_count(op) + 2, spatial_count(op) + 2); }

// The second result, if there is one, holds offsets in a channel.
static bool infer_offsets(Op *op) {
    return set_result(op, 1, DT_I32, shape(result(op, 0))) &&
           require_countable(op, 1, volume(op->module, spatial_of(op, shape(operand(op, 0)))));
}

static bool infer_pool(Op *op) {
    Window window;
    if (op->kind == OP_LP_POOL2D && attr_real(op, "norm_type") == 0)
        return op_error(op, "attribute 'norm_type' must not be 0");
    return require_image(op) && require_real(op, 0) && pool_window(op, &window) &&
           set_image(op, channel_of(op, shape(operand(op, 0))), window_outputs(&window)) && infer_offsets(op);
}

static PoolSpan pool_span(const Op *op, const struct WindowAxis *axis, const Dim *index) {
    if (attr_bool(op, "global_pooling") || attr_bool(op, "adaptive")) {
        const Dim *start = dim_div(dim_mul(index, axis->input), axis->output);
        const Dim *end = dim_ceil_div(dim_mul(dim_plus(index, 1), axis->input), axis->output);
        const Dim *even = dim_div(axis->input, axis->output);
        return (PoolSpan){start, end, dim_mul(even, axis->output) == axis->input ? even : dim_plus(even, 2),
                          dim_sub(end, start)};
    }
    const Dim *start = dim_sub(dim_times(index, axis->stride), axis->pad_before), *end = dim_add(start, axis->size);
    // Paddle counts padding at the far end by the amount at the near end.
    const Dim *divisor = !attr_find(op, "exclusive") || attr_bool(op, "exclusive")
                             ? dim_sub(dim_min(end, axis->input), dim_max(start, constant(op, 0)))
                             : dim_sub(dim_min(end, dim_add(axis->input, axis->pad_before)), start);
    return (PoolSpan){start, axis->input, axis->size, divisor};
}

static Pool pool_of(Op *op, Value *x) {
    Pool pool = {x, .first_axis = first_spatial_axis(op)};
    pool_window(op, &pool.window);
    for (int i = 0; i < pool.window.count; i++)
        pool.spans[i] = pool_span(op, &pool.window.axes[i], dim_index(pool.first_axis + i, pool.window.axes[i].output));
    return pool;
}

// Moves `at` to the tap that loop `loop` is at along spatial axis `i`, and gives whether that counts.
static const Expr *step_along(const Pool *pool, int i, int loop, Shape *at) {
    const PoolSpan *span = &pool->spans[i];
    const Dim **index = &at->dims[pool->first_axis + i];
    *index = dim_add(span->start, dim_times(dim_index(loop, span->steps), pool->window.axes[i].dilation));
    return expr_in_range(expr_dim(*index), span->end);
}

static Shape pooled_extents(const Pool *pool) {
    Shape extents = shape(pool->x);
    for (int i = 0; i < pool->window.count; i++)
        extents.dims[pool->first_axis + i] = pool->window.axes[i].output;
    return extents;
}

Pooling pooling_over(const Pool *pool) {
    Module *module = module_of(pool->x);
    Shape source = shape_indices(pooled_extents(pool), 0);
    int first = pool->first_axis, end = first + pool->window.count;
    Pooling p = {.inside = expr_true(module)};
    for (int i = 0; i < pool->window.count; i++) {
        shape_append(&p.space, pool->spans[i].steps);
        p.inside = expr_and(p.inside, step_along(pool, i, source.rank + i, &source));
    }
    p.pixel = expr_widen(expr_load(pool->x, source));
    p.offset = expr_dim(offset_in(module, shape_range(shape(pool->x), first, end), shape_range(source, first, end)));
    return p;
}

// Combines `body` over each window, with `outside` for the padding.
static Value *combine(Builder *b, Shape extents, const Pooling *p, ExprKind combiner, const Expr *body,
                      double outside) {
    return build_reduce(b, combiner, extents, p->space, expr_guard(p->inside, body, expr_like(body, outside)));
}

// Whether the windows overlap so much that a pass along each axis in turn takes fewer steps than one pass over them.
static bool is_better_by_axes(const Pool *pool) {
    enum { STEPS_OF_A_PASS = 4 }; // what writing an element and reading it again are worth
    double at_once = 1, by_axes = 0;
    for (int i = 0; i < pool->window.count; i++) {
        const struct WindowAxis *axis = &pool->window.axes[i];
        const Dim *steps = pool->spans[i].steps;
        if (!dim_is_constant(steps))
            return false;
        double outputs = fmax(typical_value(axis->output), 1);
        at_once *= (double)dim_value(steps);
        by_axes = by_axes * fmax(typical_value(axis->input) / outputs, 1) + (double)dim_value(steps) + STEPS_OF_A_PASS;
    }
    return by_axes < at_once;
}

Value *build_pool(Builder *b, const Pool *pool, ExprKind combiner, double outside) {
    if (!is_better_by_axes(pool)) {
        Pooling p = pooling_over(pool);
        return combine(b, pooled_extents(pool), &p, combiner, p.pixel, outside);
    }
    Value *x = pool->x;
    for (int i = 0; i < pool->window.count; i++) {
        Shape extents = shape_with(shape(x), pool->first_axis + i, pool->window.axes[i].output),
              at = shape_indices(extents, 0);
        Pooling p = {SHAPE(pool->spans[i].steps), .inside = step_along(pool, i, at.rank, &at)};
        x = combine(b, extents, &p, combiner, expr_widen(expr_load(x, at)), outside);
    }
    return x;
}

// Factors that change from pixel to pixel are converted singly, since multiplied out they would be a long polynomial.
static const Expr *product_as(DType dtype, Shape factors) {
    const Dim *fixed = dim_like(factors.dims[0], 1);
    const Expr *product = expr_dim_as(dtype, fixed);
    for (int i = 0; i < factors.rank; i++)
        if (factors.dims[i]->facts.axes)
            product = expr_mul(product, expr_dim_as(dtype, factors.dims[i]));
        else
            fixed = dim_mul(fixed, factors.dims[i]);
    return expr_mul(product, expr_dim_as(dtype, fixed));
}

Value *build_average_pool(Builder *b, const Pool *pool) {
    Value *sums = build_pool(b, pool, EXPR_ADD, 0);
    Shape divisors = {0};
    for (int i = 0; i < pool->window.count; i++)
        shape_append(&divisors, pool->spans[i].divisor);
    return build_map(b, shape(sums), expr_div(load_element(sums), product_as(dtype(sums), divisors)));
}

static Value *lower_pool(Builder *b, Op *op) {
    Pool pool = pool_of(op, operand(op, 0));
    return attr_is(op, "pooling_type", "avg") ? build_average_pool(b, &pool) : build_pool(b, &pool, EXPR_MAX, -FLT_MAX);
}

static Value *lower_lp_pool(Builder *b, Op *op) {
    double norm = f32_attr(op, "norm_type");
    if (norm == INFINITY)
        return lower_pool(b, op);
    const Expr *pixel = expr_widen(load_element(operand(op, 0)));
    Pool pool = pool_of(op, build_map(b, shape(operand(op, 0)), real_power(pixel, expr_like(pixel, norm))));
    return map_result(b, op, real_power(load_element(build_pool(b, &pool, EXPR_ADD, 0)), expr_like(pixel, 1 / norm)));
}

// The index is the first greatest pixel's offset in its channel. NaN is passed over, and -1 says that nothing was
// found.
static Value *max_with_index(Builder *b, Op *op, Pooling p) {
    const Expr *counts = above(p.pixel, -FLT_MAX);
    Value *greatest = combine(b, shape(result(op, 0)), &p, EXPR_MAX,
                              expr_select(counts, p.pixel, expr_like(p.pixel, -FLT_MAX)), -FLT_MAX);
    const Expr *offset = expr_cast(p.offset, DT_I32);
    const Expr *is_greatest = expr_and(counts, expr_eq(p.pixel, load_element(greatest)));
    Value *first = combine(b, shape(result(op, 0)), &p, EXPR_MIN,
                           expr_select(is_greatest, offset, expr_like(offset, INT32_MAX)), INT32_MAX);
    offset = load_element(first);
    set_lowered(b, op, 1,
                build_map(b, shape(first), expr_select(below(offset, INT32_MAX), offset, expr_like(offset, -1))));
    return greatest;
}

static Value *lower_max_pool_with_index(Builder *b, Op *op) {
    Pool pool = pool_of(op, operand(op, 0));
    return max_with_index(b, op, pooling_over(&pool));
}

// A `random_u` of 0 asks for new windows on each run, as in training.
static bool infer_fractional_pool(Op *op) {
    int count = spatial_count(op);
    if (!(f32_attr(op, "random_u") > 0 && f32_attr(op, "random_u") < 1))
        return op_error(op, "attribute 'random_u' is %g, but must lie between 0 and 1", attr_real(op, "random_u"));
    if (!require_image(op) || !require_real(op, 0) || !require_ints(op, "output_size", count, 1) ||
        !require_ints(op, "kernel_size", count, 0))
        return false;
    Shape outputs = attr_shape(op, "output_size"), sizes = attr_shape(op, "kernel_size");
    for (int i = 0; i < count; i++)
        if (!require_at_most(op, dim_add(outputs.dims[i], dim_max(dim_plus(sizes.dims[i], -1), constant(op, 0))),
                             extent(operand(op, 0), 2 + i), "the windows need {0} pixels, but the image has {1}"))
            return false;
    return set_image(op, extent(operand(op, 0), 1), outputs) && infer_offsets(op);
}

// Where window `index` starts along an axis, rounded in f32 as Paddle does. Windows without a `size` tile the axis.
static const Expr *fractional_start(const Op *op, const Dim *input, const Dim *output, const Dim *size,
                                    const Dim *index) {
    const Dim *gaps = dim_is(size, 0) ? output : dim_max(dim_plus(output, -1), constant(op, 1));
    const Expr *stride = expr_div(expr_dim_as(DT_F32, dim_sub(input, size)), expr_dim_as(DT_F32, gaps));
    const Expr *phase = expr_like(stride, f32_attr(op, "random_u"));
    if (dim_is(size, 0)) { // neither the first window nor the last may outgrow the others
        const Dim *even = dim_div(input, output);
        const Expr *first = plus(expr_div(expr_dim_as(DT_F32, dim_plus(even, 2)), stride), -1);
        const Expr *last = expr_div(expr_dim_as(DT_F32, dim_sub(dim_plus(input, 1), even)), stride);
        phase = expr_mul(phase, expr_min(first, expr_sub(last, expr_dim_as(DT_F32, dim_plus(output, -1)))));
    }
    const Expr *origin = expr_cast(expr_mul(phase, stride), DT_I64);
    return expr_sub(expr_cast(expr_mul(expr_add(expr_dim_as(DT_F32, index), phase), stride), DT_I64), origin);
}

static Value *lower_fractional_pool(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape at = result_indices(op), sizes = attr_shape(op, "kernel_size");
    Position source = position_of(at), in_channel = {0};
    Pooling p = {.inside = expr_true(b->module)};
    for (int i = 0; i < sizes.rank; i++) {
        const Dim *input = extent(x, 2 + i), *output = extent(result(op, 0), 2 + i), *size = sizes.dims[i];
        shape_append(&p.space, dim_is(size, 0) ? dim_plus(dim_div(input, output), 2) : size);
        const Expr *place = expr_add(fractional_start(op, input, output, size, at.dims[2 + i]),
                                     expr_dim(dim_index(at.rank + i, shape_last(p.space))));
        source.at[2 + i] = in_channel.at[i] = place;
        p.inside = expr_and(p.inside, expr_in_range(place, input));
        if (dim_is(size, 0))
            p.inside = expr_and(p.inside,
                                expr_lt(place, fractional_start(op, input, output, size, dim_plus(at.dims[2 + i], 1))));
    }
    p.pixel = expr_widen(load_from(x, source));
    p.offset = offset_within(b->module, spatial_of(op, shape(x)), in_channel);
    return max_with_index(b, op, p);
}

// The indices say where each element goes, so the window's attributes are not needed.
static bool infer_unpool(Op *op) {
    const Value *x = operand(op, 0);
    Shape sizes;
    return require_image(op) && require_indices(op, 1) && require_shape(op, 1, shape(x)) &&
           spatial_operand(op, 2, spatial_count(op), &sizes) && require_extents(op, sizes) &&
           set_image(op, extent(x, 1), sizes);
}

static Value *lower_unpool(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape extents = shape(result(op, 0)), space = shape_join(spatial_of(op, shape(x)), shape_range(extents, 0, 2));
    int count = spatial_count(op);
    Shape loops = shape_indices(space, extents.rank);
    Shape at = shape_join(shape_range(loops, count, count + 2), shape_range(loops, 0, count));
    const Dim *plane = volume(b->module, spatial_of(op, extents));
    Position target = position_with(shape_range(at, 0, 3), 2, natural_index(op, expr_load(operand(op, 1), at), plane));
    return build_scatter(b, extents, expr_zero(b->module, dtype(x)), space, count,
                         offset_within(b->module, SHAPE(extents.dims[0], extents.dims[1], plane), target),
                         expr_load(x, at));
}

#define PLANE "strides:ints=[1,1] paddings:ints=[0,0] "
#define VOLUME "strides:ints=[1,1,1] paddings:ints=[0,0,0] "
#define SPANS "ceil_mode:bool=false global_pooling:bool=false adaptive:bool=false"
#define POOL SPANS " exclusive:bool=true padding_algorithm:EXPLICIT|SAME|VALID=EXPLICIT "
OP(POOL2D, "pd_op.pool2d", "x kernel_size#", PLANE POOL "pooling_type:max|avg data_format:NCHW|NHWC|AnyLayout=NCHW", "out", infer_pool, lower_pool)
OP(POOL3D, "pd_op.pool3d", "x kernel_size#", VOLUME POOL "pooling_type:max|avg data_format:NCDHW|NDHWC|NCHW|NHWC|AnyLayout=NCDHW", "out", infer_pool, lower_pool, HAS_DEPTH)
OP(LP_POOL2D, "pd_op.lp_pool2d", "x kernel_size#", PLANE POOL "norm_type:real pooling_type:lp=lp data_format:NCHW|NHWC=NCHW", "out", infer_pool, lower_lp_pool)
OP(MAX_POOL2D_WITH_INDEX, "pd_op.max_pool2d_with_index", "x kernel_size#", PLANE SPANS, "out mask", infer_pool, lower_max_pool_with_index)
OP(MAX_POOL3D_WITH_INDEX, "pd_op.max_pool3d_with_index", "x kernel_size#", VOLUME SPANS, "out mask", infer_pool, lower_max_pool_with_index, HAS_DEPTH)
OP(FRACTIONAL_MAX_POOL2D, "pd_op.fractional_max_pool2d", "x", "output_size:ints kernel_size:ints=[0,0] random_u:real return_mask:bool=true", "out mask", infer_fractional_pool, lower_fractional_pool)
OP(FRACTIONAL_MAX_POOL3D, "pd_op.fractional_max_pool3d", "x", "output_size:ints kernel_size:ints=[0,0,0] random_u:real return_mask:bool=true", "out mask", infer_fractional_pool, lower_fractional_pool, HAS_DEPTH)
OP(UNPOOL, "pd_op.unpool", "x indices output_size#", "ksize:ints=[] strides:ints=[] padding:ints=[] data_format:NCHW=NCHW", "out", infer_unpool, lower_unpool)
OP(UNPOOL3D, "pd_op.unpool3d", "x indices output_size#", "ksize:ints=[] strides:ints=[] paddings:ints=[] data_format:NCDHW=NCDHW", "out", infer_unpool, lower_unpool, HAS_DEPTH)
