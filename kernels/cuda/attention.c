// Binds `attend` of tiles.cuh to a cuda.attention. Each operand becomes a lambda that sets the loop indices
// which its expression uses.
#include "codegen/cuda/source.h"

enum { QUERIES_PER_BLOCK = 16 };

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

static void emit(Source *s) {
    Shape out = shape(result(s->op, 0)), keys = attr_shape(s->op, "key_space");
    int queries = (int)attr_int(s->op, "query_axis"), columns = (int)attr_int(s->op, "column_axis"), inner = out.rank;
    Nest tiles = {0};
    for (int axis = 0; axis < out.rank; axis++) {
        tiles.axes[tiles.count] = axis;
        tiles.extents[tiles.count] =
            axis == queries ? dim_ceil_div(out.dims[axis], dim_like(out.dims[0], QUERIES_PER_BLOCK)) : out.dims[axis];
        tiles.count += axis != columns;
    }
    s->kernel->blocks = volume(s->op->module, shape_of(tiles.count, tiles.extents));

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
    store_here(s, emit_pack(s, epilogue_of(s->op), (Lanes){.lanes = 1}), 1);
    line(s, "};");
    line(s, "attend<%d, %ld, %ld, %d>(%s - first, %s, query, key, score, value, store);", QUERIES_PER_BLOCK,
         dim_value(keys.dims[1]), dim_value(out.dims[columns]), attr_bool(s->op, "floored"),
         dim_code(s, out.dims[queries]), dim_code(s, keys.dims[0]));
    line(s, "}");
}

extern const Embedded tiles_template[];
static const KernelKind attention = {
    "attention",       ON_GPU,         "core.group", "fuse_attention", .build = replace_by_attention,
    OP_CUDA_ATTENTION, tiles_template, .emit = emit};

EXTENSION(registry) { add_kernel(registry, &attention); }
