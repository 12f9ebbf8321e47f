// What the passes that choose a template for the CPU share.
#pragma once

#include "ir/core/core.h"
#include "passes/cpu/target.h"

typedef struct {
    int64_t rows, columns;
} Tile;

// The register tile for a product with this many rows and columns.
Tile choose_tile(const CpuTarget *cpu, const Dim *rows, const Dim *columns);
// Replaces a core.matmul or a core.conv by a kernel of the same attributes. `zeros` may be null.
Op *replace_by_template(Op *op, OpKind kind, Tile tile, Value *weights, Value *zeros, const char *reason);
// What a conv reads in place of a pixel that falls in the padding.
Value *build_zero_pixel(Builder *b, const Dim *channels);
// The column of the weights at a lane of a panel. The last panel is padded with copies, whose sums are never stored.
const Dim *panel_column(const Dim *panel, const Dim *lane, Tile tile, const Dim *columns);
// The conv's filter [KH, KW, C, O] as [group, panel, KH, KW, C, lane].
Value *build_filter_panels(Builder *b, const Op *conv, Tile tile);
