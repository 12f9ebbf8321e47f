// What the descriptions of the CPU's tiled kernels share.
#pragma once

#include "passes/kernel.h"

enum { TILED_TRAITS = KERNEL_TRAITS | IS_CHOSEN | IS_TILED | MAY_OVERWRITE };
#define TILED_CONV "tile:ints " CONV_GEOMETRY " epilogue:expr"

typedef struct {
    int64_t rows, columns;
} Tile;

// The register tile for a product with this many rows and columns.
Tile choose_tile(Builder *b, const Dim *rows, const Dim *columns);
// Replaces a core.matmul or a core.conv by a kernel of the same attributes. `zeros` may be null.
Op *replace_by_template(Builder *b, Op *op, const OpKind *kind, Tile tile, Value *weights, Value *zeros,
                        const char *reason);
// What a conv reads in place of a pixel that falls in the padding.
Value *build_zero_pixel(Builder *b, const Dim *channels);
// The column of the weights at a lane of a panel. The last panel is padded with copies, whose sums are never stored.
const Dim *panel_column(const Dim *panel, const Dim *lane, Tile tile, const Dim *columns);
// The conv's filter [KH, KW, C, O] as [group, panel, KH, KW, C, lane].
Value *build_filter_panels(Builder *b, const Op *conv, Tile tile);

// These fill in a problem: from the result's extents and the tile, and then from the steps of a conv's window.
void describe_rows(const Op *op, int batch_rank, Problem *p);
void describe_conv(const Op *op, Binding *binding);
