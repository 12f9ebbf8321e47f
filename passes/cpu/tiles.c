#include "passes/cpu/tiles.h"

#include <math.h>

// Beyond this many rows, their pointers no longer fit in the integer registers.
enum { MAX_TILE_ROWS = 8 };

// A tile holds its sums in registers, with one row of weights and one broadcast input beside them.
Tile choose_tile(Builder *b, const Dim *rows, const Dim *columns) {
    const CpuTarget *cpu = options_of(b->module)->cpu;
    Tile best = {0};
    double least_cost = 0;
    for (int vectors = 1; vectors <= cpu->registers / 8 + 1 && vectors <= 4; vectors++) {
        int fitting = (cpu->registers - vectors - 1) / vectors;
        Tile tile = {fitting < MAX_TILE_ROWS ? fitting : MAX_TILE_ROWS, (int64_t)vectors * cpu->lanes};
        int64_t width = dim_is_constant(columns) ? dim_value(columns) : (int64_t)4 * cpu->lanes;
        int64_t panels = (width + tile.columns - 1) / tile.columns;
        // Padding wastes whole columns, and a tile one vector wide waits for its loads.
        double cost = (double)(panels * tile.columns) * (vectors == 1 ? 1.3 : 1);
        if (!best.rows || cost < least_cost ||
            (cost == least_cost && tile.rows * tile.columns > best.rows * best.columns)) {
            best = tile;
            least_cost = cost;
        }
    }
    if (dim_is_constant(rows) && dim_value(rows) > 0 && dim_value(rows) < best.rows)
        best.rows = dim_value(rows);
    return best;
}

Tile panel_of(Builder *b, Tile tile) {
    return tile.columns < options_of(b->module)->cpu->lanes ? (Tile){tile.rows, 1} : tile;
}

Op *replace_by_template(Builder *b, Op *op, const OpKind *kind, Tile tile, Value *weights, Value *third,
                        const char *reason) {
    Op *kernel = build_op_on(b, kind, operand(op, 0));
    op_add_operand(kernel, weights);
    if (third)
        op_add_operand(kernel, third);
    FOR_EACH (attr, op->attrs)
        attr_set(kernel, *attr);
    set_epilogue(kernel, epilogue_of(op));
    set_ints(kernel, "tile", 2, (int64_t[]){tile.rows, tile.columns});
    give_reason(kernel, reason);
    irc_replace_op(b, op, op_add_result(kernel, result(op, 0)->type));
    return kernel;
}

Op *replace_by_packed(Builder *b, Op *op, const OpKind *kind, Tile tile, Value *weights, const char *reason) {
    Shape window = shape_range(shape(operand(op, 1)), 0, rank(operand(op, 1)) - 1);
    Op *kernel = replace_by_template(b, op, kind, tile, weights, NULL, reason);
    set_dims(kernel, "window", window);
    return kernel;
}

Shape window_steps(const Op *op) { return attr_shape(op, "window"); }

WeightSpace weight_space(const Op *op, Shape matrix, Tile tile) {
    const Dim *width = constant(op, tile.columns);
    Shape extents = SHAPE(dim_ceil_div(matrix.dims[1], width), matrix.dims[0], width);
    Shape at = shape_indices(extents, rank(result(op, 0)));
    return (WeightSpace){extents, at.dims[1], dim_add(dim_mul(at.dims[0], width), at.dims[2])};
}

void set_decoding(Op *kernel, WeightSpace space, const Expr *body) {
    set_dims(kernel, "weight_space", space.extents);
    op_set_expr(kernel, "weight_body", body);
}

Value *build_zero_pixel(Builder *b, const Dim *channels) {
    return build_map(b, SHAPE(channels), expr_zero(b->module, DT_F32));
}

// The column of the weights at a lane of a panel. The last panel is padded with copies, whose sums are never stored.
static const Dim *panel_column(const Dim *panel, const Dim *lane, Tile tile, const Dim *columns) {
    return dim_min(dim_add(dim_times(panel, tile.columns), lane), dim_plus(columns, -1));
}

Value *build_matrix_panels(Builder *b, Value *y, Tile tile, const Dim *test) {
    int batch_rank = rank(y) - 2;
    const Dim *columns = shape_last(shape(y)), *width = dim_like(columns, tile.columns),
              *panels = dim_ceil_div(columns, width);
    Shape packed = shape_join(
        shape_range(shape(y), 0, batch_rank),
        SHAPE(test ? dim_if_negative(test, panels, dim_like(panels, 0)) : panels, extent(y, batch_rank), width));
    Shape at = shape_indices(packed, 0);
    const Dim *column = panel_column(at.dims[batch_rank], shape_last(at), tile, columns);
    return build_map(b, packed, expr_load(y, shape_with(shape_drop(at, 1U << batch_rank), batch_rank + 1, column)));
}

Value *build_filter_panels(Builder *b, const Op *conv, Tile tile) {
    Value *filter = operand(conv, 1);
    const Dim *columns = dim_over(extent(filter, 3), groups_of(conv)), *width = dim_like(columns, tile.columns);
    Shape packed = SHAPE(dim_like(columns, groups_of(conv)), dim_ceil_div(columns, width), extent(filter, 0),
                         extent(filter, 1), extent(filter, 2), width);
    Shape at = shape_indices(packed, 0);
    const Dim *column = dim_add(dim_mul(at.dims[0], columns), panel_column(at.dims[1], at.dims[5], tile, columns));
    return build_map(b, packed, expr_load(filter, SHAPE(at.dims[2], at.dims[3], at.dims[4], column)));
}

// The tiles that share a panel ask for the next one between them. That costs issue slots, so it pays only for weights
// that are too many to stay in the core's own cache.
static int64_t lines_to_prefetch(const Value *weights, const Problem *p) {
    if (byte_count(weights)->facts.low <= PRIVATE_CACHE_BYTES)
        return byte_count(weights)->facts.low > PRIVATE_CACHE_BYTES / 8;
    double lines = (double)dim_value(p->tile_columns) * sizeof(float) / CACHE_LINE_BYTES;
    return (int64_t)ceil(lines / fmax(1, typical_value(p->rows) / (double)dim_value(p->tile_rows)));
}

void describe_rows(const Op *op, int batch_rank, Problem *p) {
    Shape out = shape(result(op, 0));
    p->batches = volume(op->module, shape_range(out, 0, batch_rank));
    p->rows = volume(op->module, shape_range(out, batch_rank, out.rank - 1));
    p->columns = shape_last(out);
    p->depth = shape_last(shape(operand(op, 0)));
    p->pitch = pitch_of(operand(op, 0), batch_rank);
    if (!has_trait(op, IS_TILED))
        return;
    p->tile_rows = attr_shape(op, "tile").dims[0], p->tile_columns = attr_shape(op, "tile").dims[1];
    p->is_whole =
        constant(op, dim_is(dim_mod(p->rows, p->tile_rows), 0) ||
                         (!p->rows->facts.late && typical_value(p->rows) > 64 * (double)dim_value(p->tile_rows)));
    p->prefetches = constant(op, lines_to_prefetch(operand(op, 1), p));
}

void describe_conv(const Op *op, Binding *binding) {
    Problem *p = &binding->problem;
    const Value *x = operand(op, 0), *out = result(op, 0);
    Shape window = op->kind->steps(op), strides = attr_shape(op, "strides"), dilations = attr_shape(op, "dilations");
    describe_rows(op, 0, p);
    p->groups = dim_like(p->columns, groups_of(op));
    p->columns = dim_div(p->columns, p->groups);
    p->depth = window.dims[2];
    p->in_height = extent(x, 1), p->in_width = extent(x, 2);
    p->out_height = extent(out, 1), p->out_width = extent(out, 2);
    p->window_height = window.dims[0], p->window_width = window.dims[1];
    p->stride_y = strides.dims[0], p->stride_x = strides.dims[1];
    p->dilation_y = dilations.dims[0], p->dilation_x = dilations.dims[1];
    p->pad_top = pad_along(op, 0), p->pad_left = pad_along(op, 1);
    bool is_pointwise = true;
    for (int i = 0; i < 2; i++)
        is_pointwise &= dim_is(window.dims[i], 1) && stride_along(op, i) == 1 && dim_is(pad_along(op, i), 0) &&
                        extent(x, i + 1) == extent(out, i + 1);
    p->is_pointwise = dim_like(p->columns, is_pointwise);
}

bool takes_pitch(const Op *op, int index, const Dim *offset) {
    return index == 0 && has_pitch(operand(op, 0), offset, 0);
}

static Shape position_sharing_axes(const Value *value, const Value *out, int count) {
    Shape at = shape_indices(shape(value), MAX_RANK);
    for (int axis = 0; axis < count; axis++)
        at.dims[axis] = dim_index(axis, extent(out, axis));
    return at;
}

const Expr *load_sharing_axes(Value *value, const Value *out, int count) {
    return expr_load(value, position_sharing_axes(value, out, count));
}

const Expr *rows_reading(const Op *op, int index) {
    return index ? NULL : load_sharing_axes(operand(op, 0), result(op, 0), rank(result(op, 0)) - 1);
}

const Expr *conv_reading(const Op *op, int index) {
    if (index > 0)
        return NULL;
    Shape at = position_sharing_axes(operand(op, 0), result(op, 0), 3), window = op->kind->steps(op);
    for (int i = 0; i < 2; i++) {
        const Dim *tap = dim_times(dim_index(MAX_RANK + 1 + i, window.dims[i]), dilation_along(op, i));
        at.dims[i + 1] = dim_sub(dim_add(dim_times(at.dims[i + 1], stride_along(op, i)), tap), pad_along(op, i));
    }
    return expr_load(operand(op, 0), at);
}
