// Takes from the libraries the convs that they do badly or cannot finish in one launch.
//
// A depthwise or a thin conv waits for memory, so it becomes a kernel that stages its input in shared memory. That
// keeps its whole epilogue, and later takes in the map before it. A conv of one pixel becomes a plain reduce.
#include "codegen/cuda/source.h"

enum {
    TILED_SOURCE_AXIS = 4, // the first loop of a space
    QUAD = 4,              // the channels that a thread computes
    QUADS_PER_TILE = 512,  // two for each thread
    WIDEST_TILE = 16,      // pixels, where the image is high enough
    FEWEST_PIXELS = 16,    // of a tile
    MOST_CHANNELS = 64,    // of a tile
    SHARED_FLOATS = 11264, // 44 KiB of the 48 that a kernel may declare
    LONGEST_REACH = 64,    // of a window, a stride or a dilation
    THIN_DEPTH = 64,       // a thin conv sums at most this many products, and has at most so many weights
    THIN_WEIGHTS = 48 * 96,
    VECTOR_WEIGHTS = 1 << 17,
};

typedef struct {
    int64_t pixels[2], channels;
} Tile;

static int64_t filter_extent(const Op *op, int axis) { return dim_value(extent(operand(op, 1), axis)); }

static bool is_depthwise(const Op *op) { return filter_extent(op, 2) == 1 && groups_of(op) == filter_extent(op, 3); }

// Multiples of 16 channels fill whole sectors even in 16 bits.
static int64_t channels_of_tile(int64_t channels) {
    int64_t chosen = channels % 32 == 0 ? 32 : channels % 16 == 0 ? 16 : MOST_CHANNELS;
    while (channels % chosen)
        chosen -= QUAD;
    return chosen;
}

static int64_t staged_floats(const Op *op, Tile tile) {
    int64_t floats = is_depthwise(op) ? tile.channels : filter_extent(op, 2) | 1;
    for (int i = 0; i < 2; i++)
        floats *= (tile.pixels[i] - 1) * stride_along(op, i) + (filter_extent(op, i) - 1) * dilation_along(op, i) + 1;
    return floats;
}

static bool choose_tile(const Op *op, Tile *tile) {
    for (int i = 0; i < 2; i++)
        if (filter_extent(op, i) > LONGEST_REACH || stride_along(op, i) > LONGEST_REACH ||
            dilation_along(op, i) > LONGEST_REACH)
            return false;
    tile->channels = channels_of_tile(filter_extent(op, 3));
    for (int64_t pixels = QUADS_PER_TILE; pixels >= FEWEST_PIXELS; pixels /= 2) {
        int64_t height = pixels > 2 * WIDEST_TILE ? pixels / WIDEST_TILE : QUAD;
        while (height > 1 && height / 2 >= extent(result(op, 0), 1)->facts.high)
            height /= 2;
        *tile = (Tile){{height, pixels / height}, tile->channels};
        if (pixels * tile->channels <= (int64_t)QUADS_PER_TILE * QUAD && staged_floats(op, *tile) <= SHARED_FLOATS)
            return true;
    }
    return false;
}

static bool verify_tiled_conv(Op *op) {
    bool fits = rank(result(op, 0)) == 4 && has_staged_operand(op, "source_body", 3) &&
                has_staged_operand(op, "weight_body", 3) && shape_is_constant(attr_shape(op, "weight_space")) &&
                attr_count(op, "tile") == 3 && attr_count(op, "strides") == 2 && attr_count(op, "dilations") == 2 &&
                attr_count(op, "pads") == 2;
    return fits ? verify_expressions(op) : op_error(op, "its attributes do not describe a planar conv of f32");
}

static Shape steps(const Op *op) { return attr_shape(op, "weight_space"); }

// A core.conv whose operands are expressions. The loops of each space follow the result's four: the source's rows,
// columns and channels, and the filter's rows, columns and depth.
OP(CUDA_TILED_CONV, "cuda.tiled_conv", "...", "tile:ints depthwise:bool strides:ints dilations:ints pads:dims source_space:dims source_body:expr weight_space:dims weight_body:expr epilogue:expr", "out", verify_tiled_conv, .traits = KERNEL_TRAITS | IS_CHOSEN | STAGES_OPERANDS, .steps = steps)

static bool build_tiled(Builder *b, Op *op, void *context) {
    Tile tile = {0};
    choose_tile(op, &tile);
    Value *x = operand(op, 0), *filter = operand(op, 1);
    Shape at = shape_indices(shape(result(op, 0)), 0), image = shape_range(shape(x), 1, 4),
          window = shape_range(shape(filter), 0, 3);
    Op *tiled = build_op(b, OP_CUDA_TILED_CONV);
    op_add_result(tiled, result(op, 0)->type);
    attr_set(tiled, *attr_find(op, "strides"));
    attr_set(tiled, *attr_find(op, "dilations"));
    attr_set(tiled, *attr_find(op, "pads"));
    set_bool(tiled, "depthwise", is_depthwise(op));
    set_ints(tiled, "tile", 3, (int64_t[]){tile.pixels[0], tile.pixels[1], tile.channels});
    set_dims(tiled, "source_space", image);
    set_dims(tiled, "weight_space", window);
    op_set_expr(tiled, "source_body",
                expr_load(x, shape_insert(shape_indices(image, TILED_SOURCE_AXIS), 0, at.dims[0])));
    op_set_expr(tiled, "weight_body",
                expr_load(filter, shape_join(shape_indices(window, TILED_SOURCE_AXIS), SHAPE(at.dims[3]))));
    set_epilogue(tiled, epilogue_of(op));
    give_reason(tiled, is_depthwise(op) ? "generated: a depthwise conv waits for memory, so it keeps its whole epilogue"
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
    if (!is_depthwise(op) && (groups_of(op) != 1 || weights / columns > THIN_DEPTH || weights > THIN_WEIGHTS))
        return irc_decline(b, "it is neither depthwise nor thin");
    if (columns % QUAD || (!is_depthwise(op) && !dim_is_constant(extent(operand(op, 0), 3))) ||
        !choose_tile(op, &(Tile){0}))
        return irc_decline(b, "its channels are not a known multiple of 4, or no tile fits in shared memory");
    return TILED_COST / 2;
}

static double one_pixel_cost(Builder *b, const Op *op) {
    const Value *out = result(op, 0);
    bool is_small = dim_is(extent(out, 1), 1) && dim_is(extent(out, 2), 1) && weight_count(op) &&
                    weight_count(op) <= VECTOR_WEIGHTS;
    return is_small ? TILED_COST / 4 : irc_decline(b, "it has more pixels, or many weights");
}

static bool build_one_pixel(Builder *b, Op *op, void *context) {
    return replace_by_loops(b, op, "generated: a conv of one pixel is too small for a library");
}

// A Quad at a time, unless the channels do not divide into them or lie apart, as in a picture's planes.
static Lanes source_lanes(const Source *s, bool depthwise) {
    const Expr *source = attr_expr(s->op, "source_body");
    Lanes lanes = {TILED_SOURCE_AXIS + 2, QUAD, attr_shape(s->op, "source_space").dims[2], 0};
    bool is_wide = depthwise || (dim_value(lanes.extent) % QUAD == 0 && moves_whole_packs(source, lanes, ~0U));
    return is_wide ? lanes : (Lanes){.lanes = 1};
}

static void bind_source(Source *s, Lanes lanes, bool depthwise) {
    Shape image = attr_shape(s->op, "source_space"), pads = attr_shape(s->op, "pads");
    line(s, "auto source = [&](int y, int x, int channel) -> Pack<f32, %d> {", lanes.lanes);
    line(s, "i64 x4 = top * %ld - %s + y, x5 = left * %ld - %s + x, x6 = %schannel;", stride_along(s->op, 0),
         dim_code(s, pads.dims[0]), stride_along(s->op, 1), dim_code(s, pads.dims[1]), depthwise ? "first + " : "");
    line(s, "if (u64(x4) >= u64%s || u64(x5) >= u64%s)", dim_code(s, image.dims[0]), dim_code(s, image.dims[1]));
    line(s, "    return {};");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "source_body"), lanes));
    line(s, "};");
}

static void emit(Source *s) {
    Shape out = shape(result(s->op, 0)), window = attr_shape(s->op, "weight_space");
    bool depthwise = attr_bool(s->op, "depthwise");
    Lanes staged = source_lanes(s, depthwise), quad = {3, QUAD, out.dims[3], 0};
    Shape tiles = out;
    int64_t tile[3];
    s->kernel->label = depthwise ? "depthwise" : NULL;
    for (int i = 0; i < 3; i++)
        tiles.dims[i + 1] =
            dim_ceil_div(out.dims[i + 1], dim_like(out.dims[0], tile[i] = attr_item(s->op, "tile", i)->integer));
    s->kernel->blocks = volume(s->op->module, tiles);

    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    set_indices(s, &(Nest){4, {0, 1, 2, 3}, {tiles.dims[0], tiles.dims[1], tiles.dims[2], tiles.dims[3]}}, "tile");
    line(s, "const i64 top = x1 * %ld, left = x2 * %ld, first = x3 * %ld;", tile[0], tile[1], tile[2]);
    line(s, "auto sizes = [] { return ConvTiling{{%ld, %ld}, {%ld, %ld}, {%ld, %ld}, {%ld, %ld}, %ld, %ld, %d}; };",
         tile[0], tile[1], dim_value(window.dims[0]), dim_value(window.dims[1]), stride_along(s->op, 0),
         stride_along(s->op, 1), dilation_along(s->op, 0), dilation_along(s->op, 1), tile[2],
         depthwise ? 0 : dim_value(window.dims[2]), staged.lanes);
    bind_source(s, staged, depthwise);

    line(s, "auto weight = [&](i64 x4, i64 x5, i64 x6, int channel) {");
    line(s, "i64 x3 = first + channel;");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "weight_body"), quad));
    line(s, "};");

    line(s, "auto store = [&](int y, int x, int channel, const Quad sums) {");
    line(s, "i64 x1 = top + y, x2 = left + x, x3 = first + channel;");
    line(s, "if (x1 < %s && x2 < %s) {", dim_code(s, out.dims[1]), dim_code(s, out.dims[2]));
    line(s, "const Quad result = sums;");
    store_here(s, emit_any_pack(s, epilogue_of(s->op), quad), QUAD);
    line(s, "}");
    line(s, "};");
    line(s, "convolve_tile(sizes, source, weight, store);");
    line(s, "}");
}

extern const Embedded tiles_template[];
static const KernelKind tiled = {"tiled_conv",       ON_GPU,         "core.conv",
                                 "generate_convs",   tiled_cost,     build_tiled,
                                 OP_CUDA_TILED_CONV, tiles_template, .emit = emit};
static const KernelKind one_pixel = {"one_pixel",      ON_GPU,         "core.conv",
                                     "generate_convs", one_pixel_cost, .build = build_one_pixel};

EXTENSION(registry) {
    Step step = {"generate_convs", select_own_kernels, .conditions = AT_O2,
                 "makes kernels of the convs that wait for memory"};
    add_pass(registry, step, IRC_BEFORE, "select_gpu_kernels");
    add_kernel(registry, &tiled), add_kernel(registry, &one_pixel);
}
