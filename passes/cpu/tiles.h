// What the descriptions of the CPU's tiled kernels share.
#pragma once

#include "ir/core/storage.h"
#include "passes/kernel.h"

enum { TILED_TRAITS = KERNEL_TRAITS | IS_CHOSEN | IS_TILED | MAY_OVERWRITE };
#define TILED_CONV "tile:ints " CONV_GEOMETRY " epilogue:expr"

typedef struct {
    int64_t rows, columns;
} Tile;

// The register tile for a product with this many rows and columns.
Tile choose_tile(Builder *b, const Dim *rows, const Dim *columns);
// The panels of a tile that is narrower than a vector are one column wide.
Tile panel_of(Builder *b, Tile tile);
// Replaces a core.matmul or a core.conv by a kernel of the same attributes. `third` may be null.
Op *replace_by_template(Builder *b, Op *op, const OpKind *kind, Tile tile, Value *weights, Value *third,
                        const char *reason);
// What a conv reads in place of a pixel that falls in the padding.
Value *build_zero_pixel(Builder *b, const Dim *channels);
// [..., K, N] as [..., panel, K, lane]. Given a `test`, there are panels only where that is negative.
Value *build_matrix_panels(Builder *b, Value *y, Tile tile, const Dim *test);
// The conv's filter [KH, KW, C, O] as [group, panel, KH, KW, C, lane].
Value *build_filter_panels(Builder *b, const Op *conv, Tile tile);

// For kernels whose weights are a packed matrix, whatever the op. They keep the filter's steps in the attribute
// `window`.
Op *replace_by_packed(Builder *b, Op *op, const OpKind *kind, Tile tile, Value *weights, const char *reason);
Shape window_steps(const Op *op);
// The loops of the template's function `decode`, after the result's: the panel, the depth and the lane.
typedef struct {
    Shape extents;
    const Dim *depth, *column;
} WeightSpace;
WeightSpace weight_space(const Op *op, Shape matrix, Tile tile);
void set_decoding(Op *kernel, WeightSpace space, const Expr *body);

// These fill in a problem: from the result's extents and the tile, and then from the steps of a conv's window.
void describe_rows(const Op *op, int batch_rank, Problem *p);
static inline void describe_matrix(const Op *op, Binding *binding) { describe_rows(op, 0, &binding->problem); }
void describe_conv(const Op *op, Binding *binding);

// These are a KernelKind's `takes_offset` and `reading`, for a kernel that reads only its input in parts.
bool takes_pitch(const Op *op, int index, const Dim *offset);
const Expr *rows_reading(const Op *op, int index);
const Expr *conv_reading(const Op *op, int index);
// A load at the loops of `out` along the first `count` axes, and anywhere along the others.
const Expr *load_sharing_axes(Value *value, const Value *out, int count);
