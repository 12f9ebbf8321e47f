// The costs are estimates for an H100, made from its documented rates. None has been measured.
#include "passes/cuda/tiles.h"

#include "ir/core/group.h"

#include <math.h>

enum {
    WARPS = 8,
    MULTIPROCESSORS = 132,
    LANES_PER_CYCLE = 128,     // the instructions that a multiprocessor's threads issue in a cycle
    CORE_SUMS_PER_CYCLE = 512, // the multiply-adds that its shared memory feeds to the tensor cores
    FETCHED_PER_CYCLE = 48,    // the bytes that it takes from the L2 cache
    MOVED_PER_CYCLE = 1500,    // the bytes that the whole GPU takes from memory
    LOAD_CYCLES = 500,
    BARRIER_CYCLES = 60,
    LAUNCH_CYCLES = 4500,

    MOST_ROWS = WARPS * FRAGMENT, // of a product's tile
    MOST_COLUMNS = 64,
    MOST_SUMS = 64 * 64,
    STAGED_BYTES = 20 << 10, // of a slab's two operands
    FEWEST_OPEN_ROWS = 128,  // that a tile should suit, so that a large batch does not meet the smallest
    WIDEST_VECTOR = 256,
    ALIGNMENT = 128,
};

// Of one block. Others can use the multiprocessor while it waits, but not while it works.
typedef struct {
    double waiting, working;
} Cycles;

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }
// The least multiple that cuts the whole into as few parts as `most` does.
static int64_t even_part(int64_t whole, int64_t most, int64_t multiple) {
    return round_up_to(parts_of(whole, parts_of(whole, most / multiple * multiple)), multiple);
}

static double launch_cycles(Cycles block, double blocks) {
    return LAUNCH_CYCLES + block.waiting * fmax(1, blocks / (3 * MULTIPROCESSORS)) +
           block.working * fmax(1, blocks / MULTIPROCESSORS);
}

static double expression_cycles(const Op *op, const char *name, int64_t elements) {
    return (double)elements * (expr_node_count(attr_expr(op, name)) + 2) / LANES_PER_CYCLE;
}

int factor_bytes(const Op *op) { return text_ends_with(attr_text(op, "factors"), "f16") ? 2 : 4; }

static ProductTile product_tile(const Op *op, int64_t rows, int64_t columns) {
    int64_t most = STAGED_BYTES / ((rows + columns) * factor_bytes(op));
    return (ProductTile){rows, columns, is_vector(op) ? depth_of(op) : even_part(depth_of(op), most, FRAGMENT)};
}

// The operands, and then in their place the sums of each part of the depth. Rows are padded by 16 bytes.
int64_t product_scratch(const Op *op, ProductTile tile) {
    if (is_vector(op))
        return 4 * (lesser(tile.slab, (int64_t)WARPS * 32 * QUAD / tile.columns) * (tile.columns + QUAD) + tile.slab);
    int64_t down = tile.rows / FRAGMENT, across = WARPS / down;
    while (tile.columns / FRAGMENT % across)
        across--;
    int64_t operands =
        tile.rows * (tile.slab * factor_bytes(op) + 16) + tile.slab * (tile.columns * factor_bytes(op) + 16);
    return greater(operands, WARPS / (down * across) * tile.rows * (tile.columns + QUAD) * 4);
}

static Cycles product_cycles(const Op *op, ProductTile tile, bool is_fed) {
    double depth = (double)depth_of(op), sums = (double)(tile.rows * tile.columns);
    double fetched = depth * (double)(((is_fed ? 0 : tile.rows) + tile.columns) * factor_bytes(op));
    double rate = attr_is(op, "factors", "f32") ? 0.6 * LANES_PER_CYCLE : CORE_SUMS_PER_CYCLE * 2.0 / factor_bytes(op);
    double loads = is_vector(op) ? 1 + fetched / (32 << 10) : ceil(depth / (double)tile.slab);
    return (Cycles){loads * LOAD_CYCLES + (2 * loads + 2) * BARRIER_CYCLES,
                    fetched / FETCHED_PER_CYCLE + sums * depth / rate +
                        expression_cycles(op, "source_body", tile.rows * depth_of(op)) / QUAD +
                        expression_cycles(op, "epilogue", tile.rows * tile.columns)};
}

ProductTile choose_product_tile(const Op *op) {
    const Dim *rows = volume(op->module, shape_range(shape(result(op, 0)), 0, rank(result(op, 0)) - 1));
    if (is_vector(op))
        return product_tile(op, 1, even_part(columns_of(op), MOST_COLUMNS, FRAGMENT));
    double usual = fmax(typical_value(rows), dim_is_constant(rows) ? 1 : FEWEST_OPEN_ROWS), least = INFINITY;
    ProductTile best = {0};
    for (int64_t height = FRAGMENT; height <= MOST_ROWS; height *= 2) {
        for (int64_t width = FRAGMENT; width <= MOST_COLUMNS && height * width <= MOST_SUMS; width += FRAGMENT) {
            ProductTile tile = product_tile(op, height, width);
            double cycles = launch_cycles(product_cycles(op, tile, false),
                                          ceil(usual / (double)height) * (double)parts_of(columns_of(op), width));
            if (cycles < least || !best.rows)
                least = cycles, best = tile;
        }
    }
    return best;
}

static int64_t widest_slice(int64_t channels, int64_t most) {
    while (channels % most)
        most -= QUAD;
    return most;
}

// Multiples of 16 channels fill whole sectors even in 16 bits.
static int64_t dividing_slice(int64_t channels) {
    return widest_slice(channels, channels % 32 == 0 ? 32 : channels % 16 == 0 ? 16 : MOST_COLUMNS);
}

static int64_t pixels_of(const int64_t box[2]) { return box[0] * box[1]; }

static void lay_out_conv(Link *link) {
    const Op *op = link->op;
    Shape window = attr_shape(op, "weight_space");
    for (int i = 0; i < 2; i++)
        link->reach[i] =
            (link->box[i] - 1) * stride_along(op, i) + (dim_value(window.dims[i]) - 1) * dilation_along(op, i) + 1;
    link->slice = link->takes_all ? widest_slice(columns_of(op), 2L * MOST_COLUMNS) : link->slice;
    // An odd pitch puts pixels in different banks.
    link->pitch = !is_depthwise(op)                 ? dim_value(window.dims[2]) | 1
                  : link->is_fed && link->takes_all ? columns_of(op)
                                                    : link->slice;
}

static void lay_out_product(Link *link) {
    const Op *op = link->op;
    if (link->takes_all)
        link->slice = even_part(columns_of(op), is_vector(op) ? WIDEST_VECTOR : MOST_COLUMNS, FRAGMENT);
    int64_t columns = round_up_to(link->slice, FRAGMENT);
    int64_t rows =
        is_vector(op) ? 1 : even_part(pixels_of(link->box), lesser(MOST_ROWS, MOST_SUMS / columns), FRAGMENT);
    link->tile = product_tile(op, rows, columns);
    for (int i = 0; i < 2; i++)
        link->reach[i] = link->box[i];
    link->pitch = link->is_fed ? round_up_to(depth_of(op), QUAD) : 0;
}

static int64_t input_bytes(const Link *link) {
    return round_up_to(pixels_of(link->reach) * link->pitch * 4, ALIGNMENT);
}

// The links' inputs lie at the two ends of the memory by turns, and a product's scratch between them.
static void place_links(Chain *chain) {
    for (int i = 0; i < chain->count; i++) {
        Link *link = &chain->links[i];
        int64_t input = input_bytes(link), output = i + 1 < chain->count ? input_bytes(link + 1) : 0;
        int64_t scratch = link->tile.rows ? round_up_to(product_scratch(link->op, link->tile), ALIGNMENT) : 0;
        link->scratch_at = i % 2 ? output : input;
        chain->bytes = greater(chain->bytes, input + scratch + output);
    }
    for (int i = 1; i < chain->count; i += 2)
        chain->links[i].input_at = chain->bytes - input_bytes(&chain->links[i]);
}

Chain lay_out_chain(Ops members, const int64_t tile[3]) {
    Chain chain = {members.count, .tile = {tile[0], tile[1], tile[2]}};
    const int64_t *needed = tile;
    bool takes_all = tile[2] > MOST_COLUMNS;
    for (int i = members.count - 1; i >= 0; i--) {
        const Op *op = members.items[i];
        Link *link = &chain.links[i];
        *link = (Link){op, .slice = tile[2], .takes_all = takes_all, .is_fed = i > 0};
        for (int axis = 0; axis < 2; axis++)
            link->box[axis] = lesser(needed[axis], greater(extent(result(op, 0), axis + 1)->facts.high, 1));
        (op->kind == OP_CUDA_PRODUCT ? lay_out_product : lay_out_conv)(link);
        needed = link->reach;
        takes_all |= !is_depthwise(op);
    }
    place_links(&chain);
    return chain;
}

Chain chain_of(const Op *op) {
    int64_t tile[3];
    for (int i = 0; i < 3; i++)
        tile[i] = attr_item(op, "box", i)->integer;
    return lay_out_chain(
        is_group(op) ? list_ops(&op->module->scratch, op->blocks.items[0], IS_KERNEL) : (Ops){(Op **)&op, 1, 1}, tile);
}

static Cycles conv_cycles(const Link *link) {
    const Op *op = link->op;
    int64_t results = pixels_of(link->box) * link->slice, staged = link->is_fed ? 0 : input_bytes(link) / 4;
    // A depthwise conv reads shared memory anew for each product.
    double sums = (double)(results * depth_of(op)) * (is_depthwise(op) ? 4 : 1.5) / LANES_PER_CYCLE;
    return (Cycles){LOAD_CYCLES * (1 + (double)staged / 2048) + 2 * BARRIER_CYCLES,
                    sums + expression_cycles(op, "source_body", staged) + expression_cycles(op, "epilogue", results)};
}

static double chain_cycles(const Chain *chain) {
    Cycles block = {0};
    for (const Link *link = chain->links; link < chain->links + chain->count; link++) {
        Cycles call = link->tile.rows ? product_cycles(link->op, link->tile, link->is_fed) : conv_cycles(link);
        int64_t calls = (link->takes_all ? parts_of(columns_of(link->op), link->slice) : 1) *
                        (link->tile.rows ? parts_of(pixels_of(link->box), link->tile.rows) : 1);
        block.waiting += (double)calls * call.waiting;
        block.working += (double)calls * call.working;
    }
    const Value *out = result(chain->links[chain->count - 1].op, 0);
    double blocks = typical_value(extent(out, 0));
    for (int i = 0; i < 3; i++)
        blocks *= ceil(fmax(typical_value(extent(out, i + 1)), 1) / (double)chain->tile[i]);
    return launch_cycles(block, blocks) + 2 * typical_value(byte_count(out)) / MOVED_PER_CYCLE;
}

// A depthwise conv that stages its own input takes whole slices. A product's start on whole accesses.
static bool suits_slice(Ops members, int64_t slice) {
    int64_t channels = columns_of(members.items[members.count - 1]);
    if (members.count == 1 && members.items[0]->kind == OP_CUDA_TILED_CONV)
        return slice == dividing_slice(channels);
    return slice < channels ? slice % FRAGMENT == 0 : slice == round_up_to(channels, QUAD);
}

double choose_chain_tile(Ops members, int64_t tile[3]) {
    static const int64_t sides[] = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128};
    const Value *out = result(members.items[members.count - 1], 0);
    double least = INFINITY;
    for (int64_t step = QUAD; step <= MOST_COLUMNS + QUAD; step += QUAD) {
        int64_t slice = step > MOST_COLUMNS ? round_up_to(dim_value(extent(out, 3)), QUAD) : step; // the last takes all
        if (!suits_slice(members, slice))
            continue;
        for (int y = 0; y < COUNT(sides) && (!y || sides[y - 1] < extent(out, 1)->facts.high); y++) {
            for (int x = 0; x < COUNT(sides) && (!x || sides[x - 1] < extent(out, 2)->facts.high); x++) {
                Chain chain = lay_out_chain(members, (int64_t[]){sides[y], sides[x], slice});
                if (chain.bytes > SHARED_BYTES)
                    break;
                double cycles = chain_cycles(&chain);
                if (cycles < least)
                    least = cycles, memcpy(tile, chain.tile, sizeof chain.tile);
            }
        }
    }
    return least;
}
