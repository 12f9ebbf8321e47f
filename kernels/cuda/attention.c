// Binds the templates of attention.cuh to a cuda.attention. Each operand becomes a lambda that sets the loop indices
// which its expression uses.
#include "codegen/cuda/source.h"

#include <math.h>

enum { WIDE_HEADS = 128 }; // with more elements in a key and a value, 64 of each do not fit in shared memory

static int query_axis(const Op *op) { return (int)attr_int(op, "query_axis"); }

static void begin_lambda(Source *s, const char *name, const char *parameters, bool has_row) {
    line(s, "auto %s = [&](%s%s) {", name, has_row ? "int row, " : "", parameters);
    if (has_row)
        line(s, "const i64 x%d = first + row;", query_axis(s->op));
}

// The operand is a matrix over the loops `down` and `along`, which has `width` steps.
static const char *bind_operand(Source *s, const char *name, int down, int along, const Dim *width) {
    const Expr *element = as_factor(s->op, attr_expr(s->op, arena_printf(s->arena, "%s_body", name)));
    Reading reading =
        factor_bytes(s->op) == 2 ? choose_reading(element, along, width, down) : (Reading){.lanes.lanes = 1};
    bool has_row = down == query_axis(s->op);
    begin_lambda(s, name,
                 has_row ? arena_printf(s->arena, "i64 x%d", along)
                         : arena_printf(s->arena, "i64 x%d, i64 x%d", down, along),
                 has_row);
    line(s, "return %s;", emit_pack(s, element, reading.lanes));
    line(s, "};");
    return reading_code(s, reading);
}

static void bind_store(Source *s, int columns, int64_t width, const char *keys) {
    begin_lambda(s, "store", arena_printf(s->arena, "i64 x%d, f32 sum, f32 floors, f32 peak, f32 total", columns),
                 true);
    if (attr_bool(s->op, "in_parts")) {
        store_here(s, "Pack<f32, 1>{sum}", 1);
        line(s, "x%d += %ld;", columns, width);
        store_here(s, "Pack<f32, 1>{floors}", 1);
        line(s, "if (x%d == %ld) {", columns, width);
        line(s, "x%d += %ld;", columns, width);
        store_here(s, "Pack<f32, 1>{peak}", 1);
        line(s, "x%d++;", columns);
        store_here(s, "Pack<f32, 1>{total}", 1);
        line(s, "}");
    } else {
        line(s, "const Pack<f32, 1> result = {weighted_mean(sum + floors, total, %s)};", keys);
        store_here(s, emit_pack(s, epilogue_of(s->op), (Lanes){.lanes = 1}), 1);
    }
    line(s, "};");
}

// Under a causal mask, how many keys a query sees; otherwise null.
static const Dim *keys_in_sight(const Op *op) {
    const Expr *score = attr_expr(op, "score_body");
    int loop = rank(result(op, 0));
    if (score->kind != EXPR_SELECT || score->args[1] != expr_like(score, -INFINITY) || attr_bool(op, "floored") ||
        !shortfall_of(score->args[0]))
        return NULL;
    const Dim *seen =
        dim_plus(dim_add(shortfall_of(score->args[0]), dim_index(loop, attr_shape(op, "score_space").dims[0])), 1);
    const Dim *growth = dim_stride(seen, query_axis(op));
    return !(seen->facts.axes >> loop) && growth && growth->facts.low >= 0 ? seen : NULL;
}

// Declares the keys from `start` to `end` that the block visits.
static void find_keys(Source *s, const char *keys, int queries) {
    const Op *op = s->op;
    const Dim *seen = factor_bytes(op) == 2 ? keys_in_sight(op) : NULL;
    if (attr_bool(op, "in_parts"))
        line(s, "const i64 each = (%s / %s + WARP) / WARP * WARP, start = dim_min(x0 * each, %s);", keys,
             dim_code(s, extent(result(op, 0), 0)), keys);
    else
        line(s, "const i64 each = %s, start = 0;", keys);
    line(s, "i64 end = dim_min(start + each, %s);", keys);
    if (!seen)
        return;
    line(s, "{");
    line(s, "const i64 x%d = first + %d;", query_axis(op), queries - 1);
    line(s, "end = dim_min(end, %s);", dim_code(s, seen));
    line(s, "}");
}

static void emit(Source *s) {
    const Op *op = s->op;
    Shape out = shape(result(op, 0)), key_space = attr_shape(op, "key_space");
    int columns = (int)attr_int(op, "column_axis"), inner = out.rank;
    const Dim *count = out.dims[query_axis(op)], *depth = key_space.dims[1];
    const Dim *width = attr_bool(op, "in_parts") ? dim_plus(dim_over(out.dims[columns], 2), -1) : out.dims[columns];
    bool on_cores = factor_bytes(op) == 2;
    int queries = on_cores && typical_value(count) > FRAGMENT && !attr_bool(op, "in_parts") ? 2 * FRAGMENT : FRAGMENT;
    Nest tiles = {0};
    for (int axis = 0; axis < out.rank; axis++) {
        tiles.axes[tiles.count] = axis;
        tiles.extents[tiles.count] =
            axis == query_axis(op) ? dim_ceil_div(count, constant(op, queries)) : out.dims[axis];
        tiles.count += axis != columns;
    }
    s->kernel->blocks = volume(op->module, shape_of(tiles.count, tiles.extents));

    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    set_indices(s, &tiles, "tile");
    line(s, "const i64 first = x%d * %d;", query_axis(op), queries);
    const char *keys = dim_code(s, key_space.dims[0]);
    find_keys(s, keys, queries);
    const char *query = bind_operand(s, "query", query_axis(op), inner, depth);
    const char *key = bind_operand(s, "key", inner, inner + 1, depth);
    const char *value = bind_operand(s, "value", inner, columns, width);
    begin_lambda(s, "score", arena_printf(s->arena, "i64 x%d, f32 product", inner), true);
    line(s, "const Pack<f32, 1> result = {product};");
    line(s, "return %s.at[0];", emit_pack(s, attr_expr(op, "score_body"), (Lanes){.lanes = 1}));
    line(s, "};");
    bind_store(s, columns, dim_value(width), keys);
    bool is_wide = round_up_to(dim_value(depth), FRAGMENT) + round_up_to(dim_value(width), FRAGMENT) > WIDE_HEADS;
    line(s, "auto sizes = [] { return AttentionTiling{%d, %d, %ld, %ld, %d, {%s}, {%s}, {%s}}; };", queries,
         on_cores && !is_wide ? 2 * WARP : WARP, dim_value(depth), dim_value(width), attr_bool(op, "floored"), query,
         key, value);
    line(s, "%s(sizes, dim_min(%s - first, %d), {start, end, %s}, query, key, score, value, store);",
         on_cores ? arena_printf(s->arena, "attend_on_cores<%s>", attr_text(op, "factors")) : "attend",
         dim_code(s, count), queries, keys);
    line(s, "}");
}

extern const Embedded attention_template[];
static const KernelKind attention = {
    "attention",        ON_GPU,      "core.group", "fuse_attention", .build = replace_by_attention, OP_CUDA_ATTENTION,
    attention_template, .emit = emit};

EXTENSION(registry) { add_kernel(registry, &attention); }
