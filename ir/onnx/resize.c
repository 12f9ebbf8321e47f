// Resize, one axis at a time. Places and extents are found in f32, as PyTorch and ONNX Runtime find them.
#include "ir/paddle/resize.h"
#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"

enum { X, ROI, SCALES, SIZES };

// One axis of the resize. The three expressions are f32.
typedef struct {
    int axis;
    const Dim *input, *output;
    const Expr *scale, *roi[2];
} Stretch;

typedef struct {
    Stretch items[MAX_RANK];
    int count;
} Stretches;

// Opset 11 has empty tensors for those that are left out.
static bool is_given(const Op *op, int index) {
    return operand(op, index) && !dim_is(element_count(operand(op, index)), 0);
}
static bool maps_as(const Op *op, const char *modes) {
    return text_is_one_of(attr_text(op, "coordinate_transformation_mode"), modes);
}
static const Expr *single(const Op *op, double number) { return expr_like(expr_zero(op->module, DT_F32), number); }
static const Expr *length_of(const Dim *extent) { return expr_dim_as(DT_F32, extent); }

static const Expr *listed_real(const Op *op, int index, int place) {
    Value *list = operand(op, index);
    return list->reals ? single(op, list->reals[place])
                       : expr_cast(expr_load(list, SHAPE(constant(op, place))), DT_F32);
}

// The extent before it is cut to a whole number.
static const Expr *scaled_length(const Op *op, const Stretch *s) {
    return plus(expr_mul(length_of(s->input), s->scale), is_given(op, SIZES) ? 0.5 : 0);
}

// A product that f32 may round is left to the run, unless it is constant.
static const Dim *scaled_extent(const Op *op, const Stretch *s) {
    enum { DENOMINATOR = 64 };
    float scale = s->scale->kind == EXPR_CONSTANT ? (float)s->scale->constant.real : NAN;
    if (scale > 0 && dim_is_constant(s->input))
        return constant(op, (int64_t)fminf((float)dim_value(s->input) * scale, 0x1p62F));
    if (scale > 0 && scale <= DENOMINATOR && scale * DENOMINATOR == floorf(scale * DENOMINATOR))
        return dim_over(dim_times(s->input, (int64_t)(scale * DENOMINATOR)), DENOMINATOR);
    return late_extent(result(op, 0), s->axis);
}

static bool scale_to_sizes(Op *op, Stretches *all) {
    Shape sizes;
    if (!operand_integers(op, SIZES, &sizes) || !require_shape(op, SIZES, SHAPE(constant(op, all->count))) ||
        !require_extents(op, sizes))
        return false;
    const Expr *common = NULL;
    for (int i = 0; i < all->count; i++) {
        Stretch *s = &all->items[i];
        s->output = sizes.dims[i];
        s->scale = expr_div(length_of(s->output), length_of(s->input));
        common = !common
                     ? s->scale
                     : (attr_is(op, "keep_aspect_ratio_policy", "not_larger") ? expr_min : expr_max)(common, s->scale);
    }
    for (int i = 0; i < all->count && !attr_is(op, "keep_aspect_ratio_policy", "stretch"); i++)
        all->items[i].scale = common, all->items[i].output = late_extent(result(op, 0), all->items[i].axis);
    return true;
}

static bool stretches_of(Op *op, Stretches *all) {
    const Value *x = operand(op, X);
    int named = attr_count(op, "axes");
    bool crops = maps_as(op, "tf_crop_and_resize");
    all->count = 0;
    if (is_given(op, SCALES) == is_given(op, SIZES) || named > rank(x) || (crops && !is_given(op, ROI)))
        return op_error(op, "it needs either scales or sizes, no more axes than the input has, and a roi to crop by");
    int count = named ? named : rank(x);
    if ((crops && !(require_real(op, ROI) && require_shape(op, ROI, SHAPE(constant(op, 2L * count))))) ||
        (is_given(op, SCALES) && !(require_real(op, SCALES) && require_shape(op, SCALES, SHAPE(constant(op, count))))))
        return false;
    for (uint32_t i = 0, seen = 0; (int)i < count; i++) {
        Stretch *s = &all->items[all->count++];
        if (!resolve_axis(op, named ? attr_item(op, "axes", (int)i)->integer : i, rank(x), &s->axis))
            return false;
        if (seen >> s->axis & 1)
            return op_error(op, "attribute 'axes' names axis %d twice", s->axis);
        seen |= 1U << s->axis;
        s->input = extent(x, s->axis);
        for (int side = 0; side < 2; side++)
            s->roi[side] = crops ? listed_real(op, ROI, side * count + (int)i) : single(op, side);
        s->scale = is_given(op, SCALES) ? listed_real(op, SCALES, (int)i) : NULL;
        s->output = s->scale ? scaled_extent(op, s) : NULL;
    }
    return !is_given(op, SIZES) || scale_to_sizes(op, all);
}

static bool infer_resize(Op *op) {
    Shape extents = shape(operand(op, X));
    Stretches all;
    if (!stretches_of(op, &all))
        return false;
    for (const Stretch *s = all.items; s < all.items + all.count; s++) {
        extents.dims[s->axis] = s->output;
        if (s->output != s->input && !require_at_most(op, constant(op, 1), s->input, "the image is empty"))
            return false;
    }
    return set_result(op, 0, dtype(operand(op, X)), extents);
}

// The whole number by which the axis is known to grow, or 0.
static int64_t whole_growth(const Op *op, const Stretch *s) {
    for (int64_t growth = 1; growth <= 64 && s->roi[0] == single(op, 0) && s->roi[1] == single(op, 1); growth++)
        if (s->output == dim_times(s->input, growth) && (is_given(op, SIZES) || s->scale == single(op, (double)growth)))
            return growth;
    return 0;
}

// Where output `index` lies along the input's axis.
static const Expr *source_place(const Op *op, const Stretch *s, const Dim *index) {
    const Expr *at = length_of(index), *last = length_of(dim_plus(s->input, -1)),
               *is_alone = expr_less(s->output, constant(op, 2));
    const Expr *steps = length_of(dim_max(dim_plus(s->output, -1), constant(op, 1)));
    const Expr *centred = plus(expr_div(plus(at, 0.5), s->scale), maps_as(op, "tf_half_pixel_for_nn") ? 0 : -0.5);
    if (maps_as(op, "asymmetric"))
        return expr_div(at, s->scale);
    if (maps_as(op, "align_corners"))
        return expr_div(expr_mul(at, last), steps);
    if (maps_as(op, "tf_crop_and_resize")) {
        const Expr *width = expr_mul(expr_sub(s->roi[1], s->roi[0]), last);
        return expr_add(expr_mul(s->roi[0], last),
                        expr_select(is_alone, times(width, 0.5), expr_div(expr_mul(at, width), steps)));
    }
    if (maps_as(op, "half_pixel_symmetric"))
        return expr_add(centred, times(expr_sub(length_of(s->input), expr_div(length_of(s->output), s->scale)), 0.5));
    return maps_as(op, "pytorch_half_pixel") ? expr_select(is_alone, single(op, 0), centred) : centred;
}

static const Expr *pixel_within(const Stretch *s, const Expr *place) {
    const Expr *index = expr_cast(place, DT_I64);
    return between(index, expr_like(index, 0), expr_dim(dim_plus(s->input, -1)));
}

static const Expr *ceiling(const Expr *x) { return times(expr_floor(times(x, -1)), -1); }

// Opset 10 rounds up where the axis shrinks, and down where it grows.
static const Expr *nearest_source(Builder *b, const Op *op, const Stretch *s, const Dim *index) {
    const char *mode = attr_text(op, "nearest_mode");
    int64_t growth = whole_growth(op, s);
    bool rounds_down = text_is_one_of(mode, "floor simple"), rounds = text_starts_with(mode, "round");
    if (growth == 1 ||
        (growth && (rounds_down ? maps_as(op, "asymmetric") : rounds && maps_as(op, "half_pixel pytorch_half_pixel"))))
        return expr_dim(dim_over(index, growth));
    const Expr *place = source_place(op, s, dim_index(0, s->output));
    place = text_equal(mode, "simple") ? expr_select(below(s->scale, 1), ceiling(place), expr_floor(place))
            : text_equal(mode, "round_prefer_floor") ? ceiling(plus(place, -0.5))
            : text_equal(mode, "ceil")               ? ceiling(place)
                                                     : expr_floor(plus(place, rounds ? 0.5 : 0));
    return expr_load(build_map(b, SHAPE(s->output), pixel_within(s, place)), SHAPE(index));
}

// Two tables give the source and the weight of each tap for each output. Antialiasing widens the kernel as far as the
// axis shrinks.
static Value *interpolate(Builder *b, const Op *op, const Stretch *s, Value *x) {
    bool is_cubic = attr_is(op, "mode", "cubic"), smooths = has_flag(op, "antialias");
    const Dim *reach = constant(op, is_cubic ? 2 : 1);
    reach = smooths ? dim_mul(reach, dim_plus(dim_div(s->input, dim_max(s->output, constant(op, 1))), 1)) : reach;
    Shape table = SHAPE(dim_times(reach, 2), s->output), entry = shape_indices(table, 0);
    const Expr *place = source_place(op, s, entry.dims[1]);
    const Expr *source = expr_add(expr_floor(place), length_of(dim_sub(dim_plus(entry.dims[0], 1), reach)));
    const Expr *distance =
        expr_abs(expr_mul(expr_sub(source, place), smooths ? expr_min(s->scale, single(op, 1)) : single(op, 1)));
    const Expr *weight = kernel_weight(distance, is_cubic, attr_real(op, "cubic_coeff_a"));
    if (has_flag(op, "exclude_outside"))
        weight = expr_select(expr_in_range(expr_cast(source, DT_I64), s->input), weight, single(op, 0));
    Value *sources = build_map(b, table, pixel_within(s, source)), *weights = build_map(b, table, weight);
    if (smooths || has_flag(op, "exclude_outside")) {
        const Expr *total = load_broadcast(build_reduce_axes(b, EXPR_ADD, table, 1, load_element(weights)), table);
        weights = build_map(b, table, expr_div(load_element(weights), total));
    }
    Shape extents = shape_with(shape(x), s->axis, s->output), at = shape_indices(extents, 0);
    DType blended = dtype(x) == DT_F64 ? DT_F64 : DT_F32;
    const Expr *sum = NULL;
    for (int i = 0; i < (smooths ? 1 : dim_value(table.dims[0])); i++) {
        entry = SHAPE(smooths ? dim_index(at.rank, table.dims[0]) : constant(op, i), at.dims[s->axis]);
        const Expr *pixel = expr_cast(load_picked(x, at, s->axis, expr_load(sources, entry)), blended);
        const Expr *part = expr_mul(pixel, expr_cast(expr_load(weights, entry), blended));
        sum = sum ? expr_add(sum, part) : part;
    }
    return smooths ? build_reduce(b, EXPR_ADD, extents, SHAPE(table.dims[0]), sum) : build_map(b, extents, sum);
}

// The last axis comes first, since its pass reads single elements and images mostly grow.
static const Expr *blend(Builder *b, const Op *op, const Stretches *all) {
    Value *x = operand(op, X);
    for (const Stretch *s = all->items + all->count; s-- > all->items;)
        x = whole_growth(op, s) == 1 ? x : interpolate(b, op, s, x);
    DType element = dtype(result(op, 0));
    if (dtype_is_float(element) || x == operand(op, X))
        return load_element(x);
    return clamp(expr_unary(EXPR_RINT, load_element(x)), (double)combiner_identity(EXPR_MAX, element).integer,
                 (double)combiner_identity(EXPR_MIN, element).integer);
}

static Value *lower_resize(Builder *b, Op *op) {
    Stretches all;
    stretches_of(op, &all);
    Shape at = result_indices(op);
    Position nearest = position_of(at);
    bool is_nearest = attr_is(op, "mode", "nearest");
    const Expr *inside = expr_true(b->module);
    for (const Stretch *s = all.items; s < all.items + all.count; s++) {
        if (s->output == bound_symbol(result(op, 0), s->axis)) {
            const Expr *is_sound = expr_and(above(s->scale, 0), below(scaled_length(op, s), 0x1p48));
            const Expr *size = expr_cast(scaled_length(op, s), DT_I64);
            build_binding(
                b, s->output,
                expr_require(is_sound, size, size, failure(op, "a scale is not positive, or is far too large")));
        }
        if (is_nearest)
            nearest.at[s->axis] = nearest_source(b, op, s, at.dims[s->axis]);
        const Expr *place = source_place(op, s, at.dims[s->axis]);
        if (maps_as(op, "tf_crop_and_resize") && whole_growth(op, s) != 1)
            inside = expr_and(
                inside, expr_and(expr_le(single(op, 0), place), expr_le(place, length_of(dim_plus(s->input, -1)))));
    }
    const Expr *pixel = is_nearest ? load_from(operand(op, X), nearest) : blend(b, op, &all);
    return map_result(b, op, expr_select(inside, pixel, expr_like(pixel, attr_real(op, "extrapolation_value"))));
}

OP(ONNX_RESIZE, "onnx.Resize", "x roi? scales? sizes#?",
   "mode:nearest|linear|cubic=nearest axes:ints=[] antialias:int=0 cubic_coeff_a:real=-0.75 exclude_outside:int=0 extrapolation_value:real=0 "
   "coordinate_transformation_mode:half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize=half_pixel "
   "keep_aspect_ratio_policy:stretch|not_larger|not_smaller=stretch nearest_mode:round_prefer_floor|round_prefer_ceil|floor|ceil|simple=round_prefer_floor",
   "y", infer_resize, lower_resize)
