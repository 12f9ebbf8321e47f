// A depthwise or a thin conv waits for memory, so it becomes a kernel that stages its input in shared memory. That
// keeps its whole epilogue, and later takes in the map before it.
#include "codegen/cuda/source.h"

#include <math.h>

enum {
    TILED_SOURCE_AXIS = 4, // the first loop of a space
    LONGEST_REACH = 64,    // of a window, a stride or a dilation
    THIN_DEPTH = 64,       // a thin conv sums at most this many products, and has at most so many weights
    THIN_WEIGHTS = 48 * 96,
};

static int64_t filter_extent(const Op *op, int axis) { return dim_value(extent(operand(op, 1), axis)); }

static bool has_single_channels(const Op *op) {
    return filter_extent(op, 2) == 1 && groups_of(op) == filter_extent(op, 3);
}

static bool build_tiled(Builder *b, Op *op, void *context) {
    Value *x = operand(op, 0), *filter = operand(op, 1);
    Shape at = shape_indices(shape(result(op, 0)), 0), image = shape_range(shape(x), 1, 4),
          window = shape_range(shape(filter), 0, 3);
    Trial trial = begin_trial(b);
    Op *tiled = build_op(b, OP_CUDA_TILED_CONV);
    op_add_result(tiled, result(op, 0)->type);
    attr_set(tiled, *attr_find(op, "strides"));
    attr_set(tiled, *attr_find(op, "dilations"));
    attr_set(tiled, *attr_find(op, "pads"));
    set_bool(tiled, "depthwise", has_single_channels(op));
    set_dims(tiled, "source_space", image);
    set_dims(tiled, "weight_space", window);
    op_set_expr(tiled, "source_body",
                expr_load(x, shape_insert(shape_indices(image, TILED_SOURCE_AXIS), 0, at.dims[0])));
    op_set_expr(tiled, "weight_body",
                expr_load(filter, shape_join(shape_indices(window, TILED_SOURCE_AXIS), SHAPE(at.dims[3]))));
    set_epilogue(tiled, epilogue_of(op));
    int64_t box[3];
    if (isinf(choose_chain_tile((Ops){&tiled, 1, 1}, box))) {
        abandon_trial(trial);
        return irc_decline(b, "no tile fits in shared memory");
    }
    set_ints(tiled, "box", 3, box);
    give_reason(tiled, is_depthwise(tiled)
                           ? "generated: a depthwise conv waits for memory, so it keeps its whole epilogue"
                           : "generated: a thin conv waits for memory, so it keeps its whole epilogue");
    return irc_replace_op(b, op, result(tiled, 0));
}

// 0 unless the filter is of f32 and of a known size.
static int64_t weight_count(const Op *op) {
    const Value *filter = operand(op, 1);
    return dtype(filter) == DT_F32 && shape_is_constant(shape(filter)) ? dim_value(element_count(filter)) : 0;
}

static double tiled_cost(Builder *b, const Op *op) {
    int64_t weights = weight_count(op), columns = filter_extent(op, 3);
    if (!weights)
        return irc_decline(b, "its filter is not of f32 and of a known size");
    if (!has_single_channels(op) && (groups_of(op) != 1 || weights / columns > THIN_DEPTH || weights > THIN_WEIGHTS))
        return irc_decline(b, "it is neither depthwise nor thin");
    if (!has_single_channels(op) && options_of(b->module)->products == PRODUCTS_BY_LIBRARIES)
        return irc_decline(b, WHY_LIBRARIES);
    if (columns % QUAD || !dim_is(extent(result(op, 0), 3), columns) ||
        (!has_single_channels(op) && !dim_is_constant(extent(operand(op, 0), 3))))
        return irc_decline(b, "its channels are not a known multiple of 4");
    for (int i = 0; i < 2; i++)
        if (filter_extent(op, i) > LONGEST_REACH || stride_along(op, i) > LONGEST_REACH ||
            dilation_along(op, i) > LONGEST_REACH)
            return irc_decline(b, "its window reaches too far");
    return TILED_COST / 2;
}

// A Quad at a time, unless the channels do not divide into them or lie apart, as in a picture's planes.
static Lanes source_lanes(const Source *s, bool depthwise) {
    const Expr *source = attr_expr(s->op, "source_body");
    Lanes lanes = {TILED_SOURCE_AXIS + 2, QUAD, attr_shape(s->op, "source_space").dims[2], 0};
    bool is_wide = depthwise || (dim_value(lanes.extent) % QUAD == 0 && moves_whole_packs(source, lanes, ~0U));
    return is_wide ? lanes : (Lanes){.lanes = 1};
}

static void stage_source(Source *s, bool depthwise) {
    Shape image = attr_shape(s->op, "source_space");
    Lanes lanes = source_lanes(s, depthwise);
    line(s, "stage_tile<%1$d>(sizes, staged, [&](int y, int x, int channel) -> Pack<f32, %1$d> {", lanes.lanes);
    line(s, "i64 x4 = input_top + y, x5 = input_left + x, x6 = %schannel;", depthwise ? "first + " : "");
    line(s, "if (u64(x4) >= u64%s || u64(x5) >= u64%s)", dim_code(s, image.dims[0]), dim_code(s, image.dims[1]));
    line(s, "    return {};");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "source_body"), lanes));
    line(s, "});");
}

static void emit(Source *s) {
    const Link *link = s->link;
    if (!link) {
        emit_chain(s);
        return;
    }
    Shape out = shape(result(s->op, 0)), window = attr_shape(s->op, "weight_space");
    bool depthwise = is_depthwise(s->op);
    line(s,
         "auto sizes = [] { return ConvTiling{{%ld, %ld}, {%ld, %ld}, {%ld, %ld}, {%ld, %ld}, {%ld, %ld}, %ld, %ld, "
         "%ld}; };",
         link->box[0], link->box[1], link->reach[0], link->reach[1], dim_value(window.dims[0]),
         dim_value(window.dims[1]), stride_along(s->op, 0), stride_along(s->op, 1), dilation_along(s->op, 0),
         dilation_along(s->op, 1), link->slice, depthwise ? 0 : dim_value(window.dims[2]), link->pitch);
    if (!link->is_fed)
        stage_source(s, depthwise);

    line(s, "auto weight = [&](i64 x4, i64 x5, i64 x6, int channel) {");
    line(s, "i64 x3 = first + channel;");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "weight_body"), (Lanes){3, QUAD, out.dims[3], 0}));
    line(s, "};");

    line(s, "auto store = [&](int y, int x, int channel, const Quad sums) {");
    line(s, "i64 x1 = top + y, x2 = left + x, x3 = first + channel;");
    line(s, "if (x1 < %s && x2 < %s) {", dim_code(s, out.dims[1]), dim_code(s, out.dims[2]));
    store_sums(s, QUAD);
    line(s, "}");
    line(s, "};");
    line(s, "convolve_tile(sizes, staged%s, channels, weight, store);",
         depthwise && link->is_fed && link->takes_all ? " + first" : "");
}

extern const Embedded tiled_conv_template[];
static const KernelKind tiled = {"tiled_conv", ON_GPU,      "core.conv",        "generate_convs",
                                 tiled_cost,   build_tiled, OP_CUDA_TILED_CONV, tiled_conv_template,
                                 .emit = emit};

EXTENSION(registry) { add_kernel(registry, &tiled); }
