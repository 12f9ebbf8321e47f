// How the generated products cut their work into tiles for a block's shared memory, and what that is thought to cost.
#pragma once

#include "passes/cuda/ops.h"

enum {
    QUAD = 4,                // the f32 that move in one access
    FRAGMENT = 16,           // the side of the matrices that a warp multiplies
    SHARED_BYTES = 48 << 10, // the most that a kernel may declare
    MOST_LINKS = 4,
};

static inline int64_t round_up_to(int64_t number, int64_t multiple) {
    return (number + multiple - 1) / multiple * multiple;
}

// Of a cuda.tiled_conv or a cuda.product.
static inline int64_t columns_of(const Op *op) { return dim_value(shape_last(shape(result(op, 0)))); }
static inline int64_t depth_of(const Op *op) { return dim_value(volume(op->module, attr_shape(op, "weight_space"))); }
static inline bool is_depthwise(const Op *op) { return op->kind == OP_CUDA_TILED_CONV && attr_bool(op, "depthwise"); }
// Of a cuda.product or a cuda.attention.
int factor_bytes(const Op *op);

// The depth is staged a `slab` at a time.
typedef struct {
    int64_t rows, columns, slab;
} ProductTile;
// For a cuda.product that runs alone.
ProductTile choose_product_tile(const Op *op);
int64_t product_scratch(const Op *op, ProductTile tile);

// A chain is some convs that one block takes in turn, each leaving its part of an image in shared memory for the next.
// The last dense one and those after it compute only the block's own channels, which may be all.
typedef struct {
    const Op *op;
    int64_t box[2], slice;   // the pixels that it computes, and how many channels at a time
    bool takes_all;          // of the channels
    bool is_fed;             // by the link before it
    int64_t reach[2], pitch; // the pixels of its input that lie in shared memory, and the floats from one to the next
    int64_t input_at, scratch_at;
    ProductTile tile; // of a product
} Link;

typedef struct {
    int count;
    Link links[MOST_LINKS];
    int64_t tile[3], bytes; // the rows, columns and channels of a block's result; and all its shared memory
} Chain;

Chain lay_out_chain(Ops members, const int64_t tile[3]);
// Of a cuda.tiled_conv alone, or of a group of convs.
Chain chain_of(const Op *op);
// Sets `tile` to the quickest that fits, and gives the time in cycles; infinity where none fits.
double choose_chain_tile(Ops members, int64_t tile[3]);
