// Resizing images. Paddle finds the source of a pixel in f32, and its rounding decides which pixels are taken, so this
// does the same.
#include "ir/paddle/resize.h"

#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"
#include "ir/paddle/window.h"

#include <float.h>

enum { OUT_SIZE = 1, SIZE_LIST = 2, SCALE_TENSOR = 3 };

static bool is_method(const Op *op, const char *methods) {
    return text_is_one_of(attr_text(op, "interp_method"), methods);
}

// A list of sizes overrules the scales. A tensor of sizes overrules them only for the result's extents.
static bool is_scaled(const Op *op) {
    return !operand(op, SIZE_LIST) && (operand(op, SCALE_TENSOR) || attr_count(op, "scale"));
}

// As an f64, which is a constant unless the program computes it.
static const Expr *scale_of(const Op *op, int spatial_axis) {
    Value *scales = operand(op, SCALE_TENSOR);
    if (!scales)
        return expr_constant(op->module, DT_F64, attr_scalar(attr_item(op, "scale", spatial_axis), DT_F64));
    bool is_shared = defined_by(scales, OP_FULL) || dim_is(element_count(scales), 1);
    return expr_cast(is_shared ? load_scalar(scales) : expr_load(scales, SHAPE(constant(op, spatial_axis))), DT_F64);
}

static bool check_scales(Op *op, int count) {
    const Value *scales = operand(op, SCALE_TENSOR);
    if (!scales)
        return attr_count(op, "scale") == count ||
               op_error(op, "attribute 'scale' must have %d elements, not %d", count, attr_count(op, "scale"));
    return require_real(op, SCALE_TENSOR) &&
           (dim_is(element_count(scales), 1) || require_shape(op, SCALE_TENSOR, SHAPE(constant(op, count))));
}

static bool scaled_sizes(Op *op, Shape inputs, Shape *sizes) {
    if (!check_scales(op, inputs.rank))
        return false;
    for (int i = 0; i < inputs.rank; i++) {
        const Expr *scale = scale_of(op, i);
        if (scale->kind != EXPR_CONSTANT) {
            sizes->dims[i] = late_extent(result(op, 0), i);
            continue;
        }
        double factor = scale->constant.real;
        if (!(factor >= FLT_MIN)) // its inverse must be finite
            return op_error(op, "the scale is %g, but must be positive and not subnormal", factor);
        sizes->dims[i] = dim_scale(inputs.dims[i], factor);
        // Paddle declares the product in f32.
        if (dim_is_constant(inputs.dims[i]) &&
            truncf((float)dim_value(inputs.dims[i]) * (float)factor) != (float)dim_value(sizes->dims[i]))
            misdeclared(op)->axes |= 1U << (first_spatial_axis(op) + i);
    }
    return true;
}

static bool has_late_sizes(const Op *op) {
    return is_scaled(op) && !operand(op, OUT_SIZE) && scale_of(op, 0)->kind != EXPR_CONSTANT;
}

static bool infer_interp(Op *op) {
    const Value *x = operand(op, 0);
    int lowest = is_method(op, "linear") ? 3 : is_method(op, "trilinear") ? 5 : 4;
    if (!require_rank(op, 0, lowest, is_method(op, "nearest") ? 5 : lowest))
        return false;
    Shape inputs = spatial_of(op, shape(x));
    Shape sizes = SHAPE(constant(op, attr_int(op, "out_d")), constant(op, attr_int(op, "out_h")),
                        constant(op, attr_int(op, "out_w")));
    sizes = shape_range(sizes, MAX_SPATIAL - inputs.rank, MAX_SPATIAL);
    int given = operand(op, SIZE_LIST) ? SIZE_LIST : OUT_SIZE;
    if ((is_scaled(op) && !scaled_sizes(op, inputs, &sizes)) ||
        (operand(op, given) && !spatial_operand(op, given, inputs.rank, &sizes)))
        return false;
    for (int i = 0; i < inputs.rank; i++)
        if (!require_at_most(op, constant(op, 1), inputs.dims[i], "the image is empty") ||
            (!has_late_sizes(op) && !require_at_most(op, constant(op, 1), sizes.dims[i], "the output has extent {1}")))
            return false;
    return set_image(op, channel_of(op, shape(x)), sizes);
}

// One spatial axis of a resize.
typedef struct {
    int axis;
    const Dim *input, *output;
    const Expr *scale;   // or null
    const Expr *is_copy; // an image that keeps all its extents is copied, whatever the scales say
} Stretch;

static Stretch stretch_of(const Op *op, int spatial_axis) {
    Shape inputs = spatial_of(op, shape(operand(op, 0))), outputs = spatial_of(op, shape(result(op, 0)));
    const Dim *change = constant(op, 0);
    for (int i = 0; i < inputs.rank; i++) {
        const Dim *growth = dim_sub(outputs.dims[i], inputs.dims[i]);
        change = dim_max(change, dim_max(growth, dim_times(growth, -1)));
    }
    return (Stretch){first_spatial_axis(op) + spatial_axis, inputs.dims[spatial_axis], outputs.dims[spatial_axis],
                     is_scaled(op) ? scale_of(op, spatial_axis) : NULL, expr_less(change, constant(op, 1))};
}

// Source pixels for each pixel of the result.
static const Expr *ratio_of(const Op *op, Stretch s) {
    const Expr *ratio = attr_bool(op, "align_corners")
                            ? expr_div(expr_dim_as(DT_F32, dim_plus(s.input, -1)),
                                       expr_dim_as(DT_F32, dim_max(dim_plus(s.output, -1), constant(op, 1))))
                        : s.scale ? expr_cast(expr_div(expr_like(s.scale, 1), s.scale), DT_F32)
                                  : expr_div(expr_dim_as(DT_F32, s.input), expr_dim_as(DT_F32, s.output));
    // To these methods, a single pixel is the first and not the middle one.
    bool keeps_first =
        attr_bool(op, "align_corners") || (op->kind != OP_INTERP_ANTIALIAS && is_method(op, "bilinear bicubic"));
    return keeps_first ? expr_select(expr_less(s.output, constant(op, 2)), expr_like(ratio, 0), ratio) : ratio;
}

static const Expr *nearest_pixel(Stretch s, const Expr *place) {
    const Expr *index = expr_cast(place, DT_I64);
    return between(index, expr_like(index, 0), expr_dim(dim_plus(s.input, -1)));
}

// The power of two by which the axis is known to grow, whose inverse is exact; or 0.
static int64_t exact_growth(const Op *op, Stretch s) {
    for (int64_t growth = 1; growth <= 64 && !attr_bool(op, "align_corners"); growth *= 2)
        if (s.scale ? !operand(op, OUT_SIZE) && s.scale == expr_like(s.scale, (double)growth)
                    : s.output == dim_times(s.input, growth))
            return growth;
    return 0;
}

// Unless that gives it, a table has the source of each output.
static const Expr *nearest_source(Builder *b, const Op *op, Stretch s, const Dim *index) {
    if (exact_growth(op, s))
        return expr_dim(dim_over(index, exact_growth(op, s)));
    const Dim *own = dim_index(0, s.output);
    const Expr *place = expr_mul(ratio_of(op, s), expr_dim_as(DT_F32, own));
    place = attr_bool(op, "align_corners") ? plus(expr_cast(place, DT_F64), 0.5) : place;
    return expr_load(build_map(b, SHAPE(s.output), expr_select(s.is_copy, expr_dim(own), nearest_pixel(s, place))),
                     SHAPE(index));
}

// The cubic convolution kernel with the parameter `a`, at a distance of at most 1, and from 1 to 2.
static const Expr *cubic_near(const Expr *d, double a) {
    return plus(expr_mul(expr_mul(plus(times(d, a + 2), -a - 3), d), d), 1);
}

static const Expr *cubic_far(const Expr *d, double a) {
    return plus(expr_mul(plus(expr_mul(plus(times(d, a), -5 * a), d), 8 * a), d), -4 * a);
}

static DType blended_dtype(const Value *x) { return dtype(x) == DT_F64 ? DT_F64 : DT_F32; }

// Interpolates along one axis. Two tables give the source and the weight of each tap for each output. With `joins`, `x`
// is an earlier pass, which is computed only where this one reads it.
static Value *interpolate(Builder *b, const Op *op, Stretch s, Value *x, bool joins) {
    const double a = -0.75;
    bool is_cubic = is_method(op, "bicubic");
    int taps = is_cubic ? 4 : 2, own_tap = taps / 2 - 1;
    Shape table = SHAPE(constant(op, taps), s.output), in_table = shape_indices(table, 0);
    const Expr *index = expr_dim_as(DT_F32, in_table.dims[1]), *place = expr_mul(ratio_of(op, s), index);
    if (!attr_bool(op, "align_corners") && (is_cubic || attr_int(op, "align_mode") == 0))
        place = plus(expr_mul(ratio_of(op, s), plus(index, 0.5)), -0.5);
    place = expr_select(s.is_copy, index, is_cubic ? place : expr_max(place, expr_like(place, 0)));
    const Expr *low = expr_floor(place), *past = expr_cast(expr_sub(place, low), blended_dtype(x));
    const Expr *left = expr_sub(expr_like(past, 1), past);
    const Expr *linear[] = {left, past};
    const Expr *cubic[] = {cubic_far(plus(past, 1), a), cubic_near(past, a), cubic_near(left, a),
                           cubic_far(plus(left, 1), a)};
    Value *weights = build_map(b, table, pick_option(in_table.dims[0], taps, is_cubic ? cubic : linear));
    Value *sources =
        build_map(b, table, nearest_pixel(s, expr_add(low, expr_dim_as(DT_F32, dim_plus(in_table.dims[0], -own_tap)))));

    Shape extents = shape_with(shape(x), s.axis, s.output), at = shape_indices(extents, 0);
    const Expr *sum = NULL, *own = NULL;
    for (int i = 0; i < taps; i++) {
        Shape entry = SHAPE(constant(op, i), at.dims[s.axis]);
        const Expr *load = load_picked(x, at, s.axis, expr_load(sources, entry));
        const Expr *joined = joins ? expr_inline(body_of(x->op), load) : NULL;
        const Expr *pixel = expr_cast(joined ? joined : load, blended_dtype(x));
        const Expr *part = expr_mul(pixel, expr_load(weights, entry));
        sum = sum ? expr_add(sum, part) : part;
        own = i == own_tap ? pixel : own;
    }
    return build_map(b, extents, expr_select(s.is_copy, own, sum));
}

const Expr *kernel_weight(const Expr *distance, bool is_cubic, double a) {
    const Expr *zero = expr_like(distance, 0);
    if (!is_cubic)
        return expr_max(expr_sub(expr_like(zero, 1), distance), zero);
    return expr_select(below(distance, 1), cubic_near(distance, a),
                       expr_select(below(distance, 2), cubic_far(distance, a), zero));
}

// The same with antialiasing: where the image shrinks the kernel widens, and its weights are normalised.
static Value *smooth(Builder *b, const Op *op, Stretch s, Value *x) {
    int reach = is_method(op, "bicubic") ? 2 : 1;
    const Dim *widest = s.scale ? s.input : dim_ceil_div(s.input, dim_max(dim_plus(s.output, -1), constant(op, 1)));
    Shape table = SHAPE(s.output, dim_min(dim_plus(dim_times(widest, 2L * reach), 1), s.input));
    Shape in_table = shape_indices(table, 0);
    const Expr *ratio = expr_cast(ratio_of(op, s), blended_dtype(x));
    ratio = expr_select(s.is_copy, expr_like(ratio, 1), ratio);
    const Expr *width = expr_max(ratio, expr_like(ratio, 1));
    const Expr *centre = expr_mul(ratio, plus(expr_dim_as(ratio->dtype, in_table.dims[0]), 0.5));
    const Expr *start = expr_sub(centre, times(width, reach));
    const Expr *source = expr_add(nearest_pixel(s, plus(start, 0.5)), expr_dim(in_table.dims[1]));
    const Expr *distance = expr_abs(expr_div(plus(expr_sub(expr_cast(source, ratio->dtype), centre), 0.5), width));
    Value *sources = build_map(b, table, source);
    Value *raw = build_map(
        b, table,
        expr_select(expr_in_range(source, s.input), kernel_weight(distance, reach > 1, -0.5), expr_like(ratio, 0)));
    const Expr *total = load_broadcast(build_reduce_axes(b, EXPR_ADD, table, 2, load_element(raw)), table);
    Value *weights = build_map(b, table, expr_div(load_element(raw), total));

    Shape extents = shape_with(shape(x), s.axis, s.output), at = shape_indices(extents, 0);
    Shape entry = SHAPE(at.dims[s.axis], dim_index(at.rank, table.dims[1]));
    const Expr *weight = expr_load(weights, entry), *zero = expr_like(weight, 0);
    const Expr *pixel =
        expr_cast(load_picked(x, at, s.axis, nearest_pixel(s, expr_load(sources, entry))), weight->dtype);
    return build_reduce(b, EXPR_ADD, extents, SHAPE(table.dims[1]),
                        expr_select(expr_ne(weight, zero), expr_mul(pixel, weight), zero));
}

static void bind_late_size(Builder *b, const Op *op, Stretch s) {
    const Expr *size = expr_cast(expr_mul(expr_dim_as(DT_F64, s.input), s.scale), DT_I64);
    build_binding(b, s.output, expr_require(above(size, 0), size, size, failure(op, "the output has extent {0}")));
}

// To at most this share of its length, as far as is known now.
static bool shrinks_to(Stretch s, double share) {
    if (s.scale)
        return s.scale->kind == EXPR_CONSTANT && s.scale->constant.real <= share;
    return (double)s.output->facts.high <= share * (double)s.input->facts.low;
}

// The pass along the last axis reads single elements, so it comes when the image is smallest: after the other axes
// that shrink, and before those that grow. Where no two outputs share a pixel of a row, they all make one pass.
static Value *blend(Builder *b, const Op *op, Value *x) {
    int last = rank(x) - 3;
    bool smooths = op->kind == OP_INTERP_ANTIALIAS;
    bool is_sparse = !smooths && !is_method(op, "bicubic") && shrinks_to(stretch_of(op, last), 0.5);
    for (int turn = 0; turn < 2; turn++)
        for (int i = last; i >= 0; i--) {
            Stretch s = stretch_of(op, i);
            bool shrinks = i < last && shrinks_to(s, 0.9);
            if ((shrinks && !is_sparse) == (turn == 0))
                x = smooths ? smooth(b, op, s, x) : interpolate(b, op, s, x, shrinks && is_sparse);
        }
    return x;
}

static Value *lower_interp(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    for (int i = 0; i < rank(x) - 2 && has_late_sizes(op); i++)
        bind_late_size(b, op, stretch_of(op, i));
    if (!is_method(op, "nearest"))
        return blend(b, op, x);
    Shape at = result_indices(op);
    Position nearest = position_of(at);
    for (int i = 0; i < rank(x) - 2; i++) {
        Stretch s = stretch_of(op, i);
        nearest.at[s.axis] = nearest_source(b, op, s, at.dims[s.axis]);
    }
    return map_result(b, op, load_from(x, nearest));
}

#define SIZES "x out_size#? size_tensor#? scale_tensor?"
#define INTERP                                                                                                         \
    "data_format:NCHW|NHWC|NCDHW|NDHWC|AnyLayout=NCHW out_d:int=-1 out_h:int=-1 out_w:int=-1 scale:reals=[] "          \
    "align_corners:bool=false align_mode:int=1 interp_method:"
#define METHODS "nearest|linear|bilinear|bicubic|trilinear"
OP(NEAREST_INTERP, "pd_op.nearest_interp", SIZES, INTERP METHODS "=nearest", "out", infer_interp, lower_interp)
OP(LINEAR_INTERP, "pd_op.linear_interp", SIZES, INTERP METHODS "=linear", "out", infer_interp, lower_interp)
OP(BILINEAR_INTERP, "pd_op.bilinear_interp", SIZES, INTERP METHODS "=bilinear", "out", infer_interp, lower_interp)
OP(BICUBIC_INTERP, "pd_op.bicubic_interp", SIZES, INTERP METHODS "=bicubic", "out", infer_interp, lower_interp)
OP(TRILINEAR_INTERP, "pd_op.trilinear_interp", SIZES, INTERP METHODS "=trilinear", "out", infer_interp, lower_interp)
OP(INTERP_ANTIALIAS, "pd_op.interp_antialias", SIZES, INTERP "bilinear|bicubic=bilinear", "out", infer_interp, lower_interp)
