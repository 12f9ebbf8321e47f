// Takes from the libraries the convs that they do badly or cannot finish in one launch.
//
// A depthwise or a thin conv waits for memory, so it becomes a kernel that stages its input in shared memory. That
// keeps its whole epilogue, and later takes in the map before it. A conv of one pixel becomes a plain reduce.
#include "passes/passes.h"
#include "passes/patterns.h"

enum {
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

static bool is_depthwise(const Op *op) {
    return filter_extent(op, 2) == 1 && attr_int(op, "groups") == filter_extent(op, 3);
}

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
        floats *= (tile.pixels[i] - 1) * attr_item(op, "strides", i)->integer +
                  (filter_extent(op, i) - 1) * attr_item(op, "dilations", i)->integer + 1;
    return floats;
}

static bool choose_tile(const Op *op, Tile *tile) {
    for (int i = 0; i < 2; i++)
        if (filter_extent(op, i) > LONGEST_REACH || attr_item(op, "strides", i)->integer > LONGEST_REACH ||
            attr_item(op, "dilations", i)->integer > LONGEST_REACH)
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

static Value *build_tiled(Builder *b, const Op *op, Tile tile) {
    Value *x = operand(op, 0), *filter = operand(op, 1);
    Shape at = shape_indices(shape(result(op, 0)), 0), image = shape_range(shape(x), 1, 4),
          window = shape_range(shape(filter), 0, 3);
    Op *tiled = build_op(b, OP_CUDA_TILED_CONV);
    op_add_result(tiled, result(op, 0)->type);
    attr_set(tiled, *attr_find(op, "strides"));
    attr_set(tiled, *attr_find(op, "dilations"));
    attr_set(tiled, *attr_find(op, "pads"));
    attr_set(tiled, (Attr){"depthwise", ATTR_BOOL, .integer = is_depthwise(op)});
    attr_set(tiled, attr_of_ints(b->module, "tile", 3, (int64_t[]){tile.pixels[0], tile.pixels[1], tile.channels}));
    attr_set(tiled, attr_of_dims(b->module, "source_space", image.rank, image.dims));
    attr_set(tiled, attr_of_dims(b->module, "weight_space", window.rank, window.dims));
    op_set_expr(tiled, "source_body",
                expr_load(x, shape_insert(shape_indices(image, TILED_SOURCE_AXIS), 0, at.dims[0])));
    op_set_expr(tiled, "weight_body",
                expr_load(filter, shape_join(shape_indices(window, TILED_SOURCE_AXIS), SHAPE(at.dims[3]))));
    op_set_expr(tiled, "epilogue", attr_expr(op, "epilogue"));
    give_reason(tiled, is_depthwise(op) ? "generated: a depthwise conv waits for memory, so it keeps its whole epilogue"
                                        : "generated: a thin conv waits for memory, so it keeps its whole epilogue");
    return result(tiled, 0);
}

static bool generate(irc_rewriter *r, Op *op, void *context) {
    (void)context;
    Value *filter = operand(op, 1), *out = result(op, 0);
    if (dtype(filter) != DT_F32 || !shape_is_constant(shape(filter)) || dim_is(element_count(filter), 0))
        return irc_decline(r, "its filter is not of f32 and of a known size");
    int64_t weights = dim_value(element_count(filter)), columns = filter_extent(op, 3);
    if (dim_is(extent(out, 1), 1) && dim_is(extent(out, 2), 1) && weights <= VECTOR_WEIGHTS) {
        Value *loops = build_as_loops(&r->builder, op);
        give_reason(loops->op, "generated: a conv of one pixel is too small for a library");
        return irc_replace_op(r, op, loops);
    }
    bool is_thin = attr_int(op, "groups") == 1 && weights / columns <= THIN_DEPTH && weights <= THIN_WEIGHTS;
    if (!is_depthwise(op) && !is_thin)
        return irc_decline(r, "it is neither depthwise nor thin");
    Tile tile;
    if (columns % QUAD || (!is_depthwise(op) && !dim_is_constant(extent(operand(op, 0), 3))) || !choose_tile(op, &tile))
        return irc_decline(r, "its channels are not a known multiple of 4, or no tile fits in shared memory");
    return irc_replace_op(r, op, build_tiled(&r->builder, op, tile));
}

bool generate_convs(Module *module, const Options *options) {
    (void)options;
    return irc_apply_once(module, "core.conv", generate, NULL);
}
