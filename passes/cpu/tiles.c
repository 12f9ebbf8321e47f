#include "passes/cpu/tiles.h"

// Beyond this many rows, their pointers no longer fit in the integer registers.
enum { MAX_TILE_ROWS = 8 };

// A tile holds its sums in registers, with one row of weights and one broadcast input beside them.
Tile choose_tile(const CpuTarget *cpu, const Dim *rows, const Dim *columns) {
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

Op *replace_by_template(Op *op, OpKind kind, Tile tile, Value *weights, Value *zeros, const char *reason) {
    Builder b = builder_before(op);
    Op *kernel = build_op(&b, kind);
    op_add_operand(kernel, operand(op, 0));
    op_add_operand(kernel, weights);
    if (zeros)
        op_add_operand(kernel, zeros);
    FOR_EACH (attr, op->attrs)
        attr_set(kernel, *attr);
    op_set_expr(kernel, "epilogue", attr_expr(op, "epilogue"));
    attr_set(kernel, attr_of_ints(op->module, "tile", 2, (int64_t[]){tile.rows, tile.columns}));
    give_reason(kernel, reason);
    replace_op(op, op_add_result(kernel, result(op, 0)->type));
    return kernel;
}

Value *build_zero_pixel(Builder *b, const Dim *channels) {
    return build_map(b, SHAPE(channels), expr_constant(b->module, DT_F32, (Scalar){0}));
}

const Dim *panel_column(const Dim *panel, const Dim *lane, Tile tile, const Dim *columns) {
    return dim_min(dim_add(dim_times(panel, tile.columns), lane), dim_plus(columns, -1));
}

Value *build_filter_panels(Builder *b, const Op *conv, Tile tile) {
    Value *filter = operand(conv, 1);
    const Dim *columns = dim_over(extent(filter, 3), attr_int(conv, "groups")),
              *width = dim_like(columns, tile.columns);
    Shape packed = SHAPE(dim_like(columns, attr_int(conv, "groups")), dim_ceil_div(columns, width), extent(filter, 0),
                         extent(filter, 1), extent(filter, 2), width);
    Shape at = shape_indices(packed, 0);
    const Dim *column = dim_add(dim_mul(at.dims[0], columns), panel_column(at.dims[1], at.dims[5], tile, columns));
    return build_map(b, packed, expr_load(filter, SHAPE(at.dims[2], at.dims[3], at.dims[4], column)));
}
