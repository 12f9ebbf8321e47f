// Binds the templates of kernels/cuda/tiles.cuh to an op. Each operand becomes a lambda that sets the loop indices
// which its expression uses.
#include "codegen/cuda/source.h"

enum { QUAD = 4, QUERIES_PER_BLOCK = 16 };

// Like emit_pack, for any expression: where the lanes cannot take one path, each is evaluated alone.
static const char *emit_any_pack(Source *s, const Expr *expr, Lanes lanes) {
    if (suits_lanes(expr, lanes))
        return emit_pack(s, expr, lanes);
    line(s, "Pack<%s, %d> gathered;", dtype_name(expr->dtype), lanes.lanes);
    line(s, "for (int lane = 0; lane < %d; lane++, x%d++) {", lanes.lanes, lanes.axis);
    if (expr->uses_result)
        line(s, "const Pack<f32, 1> result = {sums.at[lane]};");
    line(s, "gathered.at[lane] = %s.at[0];", emit_pack(s, expr, (Lanes){.lanes = 1}));
    line(s, "}");
    line(s, "x%d -= %d;", lanes.axis, lanes.lanes);
    return "gathered";
}

static void store_here(Source *s, const char *pack, int lanes) {
    store_pack(s, dim_code(s, load_offset(load_element(result(s->op, 0)))), pack, lanes);
}

static int64_t item(const Source *s, const char *name, int index) { return attr_item(s->op, name, index)->integer; }

// A Quad at a time, unless the channels do not divide into them or lie apart, as in a picture's planes.
static Lanes source_lanes(const Source *s, bool is_depthwise) {
    const Expr *source = attr_expr(s->op, "source_body");
    Lanes lanes = {TILED_SOURCE_AXIS + 2, QUAD, attr_shape(s->op, "source_space").dims[2], 0};
    bool is_wide = is_depthwise || (dim_value(lanes.extent) % QUAD == 0 && moves_whole_packs(source, lanes, ~0U));
    return is_wide ? lanes : (Lanes){.lanes = 1};
}

static void bind_source(Source *s, Lanes lanes, bool is_depthwise) {
    Shape image = attr_shape(s->op, "source_space"), pads = attr_shape(s->op, "pads");
    line(s, "auto source = [&](int y, int x, int channel) -> Pack<f32, %d> {", lanes.lanes);
    line(s, "i64 x4 = top * %ld - %s + y, x5 = left * %ld - %s + x, x6 = %schannel;", item(s, "strides", 0),
         dim_code(s, pads.dims[0]), item(s, "strides", 1), dim_code(s, pads.dims[1]), is_depthwise ? "first + " : "");
    line(s, "if (u64(x4) >= u64%s || u64(x5) >= u64%s)", dim_code(s, image.dims[0]), dim_code(s, image.dims[1]));
    line(s, "    return {};");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "source_body"), lanes));
    line(s, "};");
}

void emit_tiled_conv(Source *s) {
    Shape out = shape(result(s->op, 0)), window = attr_shape(s->op, "weight_space");
    bool is_depthwise = attr_bool(s->op, "depthwise");
    Lanes staged = source_lanes(s, is_depthwise), quad = {3, QUAD, out.dims[3], 0};
    Shape tiles = out;
    for (int i = 0; i < 3; i++)
        tiles.dims[i + 1] = dim_ceil_div(out.dims[i + 1], dim_like(out.dims[0], item(s, "tile", i)));
    s->kernel->blocks = shape_count(&s->op->module->dims, tiles);

    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    set_indices(s, &(Nest){4, {0, 1, 2, 3}, {tiles.dims[0], tiles.dims[1], tiles.dims[2], tiles.dims[3]}}, "tile");
    line(s, "const i64 top = x1 * %ld, left = x2 * %ld, first = x3 * %ld;", item(s, "tile", 0), item(s, "tile", 1),
         item(s, "tile", 2));
    line(s, "auto sizes = [] { return ConvTiling{{%ld, %ld}, {%ld, %ld}, {%ld, %ld}, {%ld, %ld}, %ld, %ld, %d}; };",
         item(s, "tile", 0), item(s, "tile", 1), dim_value(window.dims[0]), dim_value(window.dims[1]),
         item(s, "strides", 0), item(s, "strides", 1), item(s, "dilations", 0), item(s, "dilations", 1),
         item(s, "tile", 2), is_depthwise ? 0 : dim_value(window.dims[2]), staged.lanes);
    bind_source(s, staged, is_depthwise);

    line(s, "auto weight = [&](i64 x4, i64 x5, i64 x6, int channel) {");
    line(s, "i64 x3 = first + channel;");
    line(s, "return %s;", emit_any_pack(s, attr_expr(s->op, "weight_body"), quad));
    line(s, "};");

    line(s, "auto store = [&](int y, int x, int channel, const Quad sums) {");
    line(s, "i64 x1 = top + y, x2 = left + x, x3 = first + channel;");
    line(s, "if (x1 < %s && x2 < %s) {", dim_code(s, out.dims[1]), dim_code(s, out.dims[2]));
    line(s, "const Quad result = sums;");
    store_here(s, emit_any_pack(s, attr_expr(s->op, "epilogue"), quad), QUAD);
    line(s, "}");
    line(s, "};");
    line(s, "convolve_tile(sizes, source, weight, store);");
    line(s, "}");
}

// `parameters` may name `row`, the query within the block's.
static void begin_lambda(Source *s, const char *name, const char *parameters, bool has_row) {
    line(s, "auto %s = [&](%s%s) {", name, has_row ? "int row, " : "", parameters);
    if (has_row)
        line(s, "const i64 x%ld = first + row;", attr_int(s->op, "query_axis"));
}

static void return_element(Source *s, const char *attribute) {
    line(s, "return %s.at[0];", emit_pack(s, attr_expr(s->op, attribute), (Lanes){.lanes = 1}));
    line(s, "};");
}

void emit_attention(Source *s) {
    Shape out = shape(result(s->op, 0)), keys = attr_shape(s->op, "key_space");
    int queries = (int)attr_int(s->op, "query_axis"), columns = (int)attr_int(s->op, "column_axis"), inner = out.rank;
    Nest tiles = {0};
    for (int axis = 0; axis < out.rank; axis++) {
        tiles.axes[tiles.count] = axis;
        tiles.extents[tiles.count] =
            axis == queries ? dim_ceil_div(out.dims[axis], dim_like(out.dims[0], QUERIES_PER_BLOCK)) : out.dims[axis];
        tiles.count += axis != columns;
    }
    s->kernel->blocks = shape_count(&s->op->module->dims, shape_of(tiles.count, tiles.extents));

    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    set_indices(s, &tiles, "tile");
    line(s, "const i64 first = x%d * %d;", queries, QUERIES_PER_BLOCK);
    begin_lambda(s, "query", arena_printf(s->arena, "i64 x%d", inner), true);
    return_element(s, "query_body");
    begin_lambda(s, "key", arena_printf(s->arena, "i64 x%d, i64 x%d", inner, inner + 1), false);
    return_element(s, "key_body");
    begin_lambda(s, "score", arena_printf(s->arena, "i64 x%d, f32 product", inner), true);
    line(s, "const Pack<f32, 1> result = {product};");
    return_element(s, "score_body");
    begin_lambda(s, "value", arena_printf(s->arena, "i64 x%d, i64 x%d", inner, columns), false);
    return_element(s, "value_body");
    begin_lambda(s, "store", arena_printf(s->arena, "i64 x%d, f32 sum", columns), true);
    line(s, "const Pack<f32, 1> result = {sum};");
    store_here(s, emit_pack(s, attr_expr(s->op, "epilogue"), (Lanes){.lanes = 1}), 1);
    line(s, "};");
    line(s, "attend<%d, %ld, %ld, %d>(%s - first, %s, query, key, score, value, store);", QUERIES_PER_BLOCK,
         dim_value(keys.dims[1]), dim_value(out.dims[columns]), attr_bool(s->op, "floored"),
         dim_code(s, out.dims[queries]), dim_code(s, keys.dims[0]));
    line(s, "}");
}
