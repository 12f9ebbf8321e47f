// Matmuls and dense convs, in register tiles. Packing the weights for those is an ordinary map, so it happens at
// compile time where they are constant and at run time where they are not.
#include "gemm.h"

#include "passes/cpu/tiles.h"

static Shape conv_steps(const Op *op) { return shape_range(shape(operand(op, 1)), 2, 5); }

OP(CPU_MATMUL, "cpu.matmul", "x panels ...", "tile:ints epilogue:expr", "out", verify_expressions, .traits = TILED_TRAITS, .steps = matmul_steps)
OP(CPU_THIN_MATMUL, "cpu.thin_matmul", "x panels y ...", "tile:ints epilogue:expr", "out", verify_expressions, .traits = TILED_TRAITS, .steps = matmul_steps)
OP(CPU_CONV, "cpu.conv", "x panels zeros ...", TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = conv_steps)

static const Dim *group_columns(const Op *op) {
    const Dim *columns = shape_last(shape(result(op, 0)));
    return op->kind == OP_CORE_CONV ? dim_over(columns, groups_of(op)) : columns;
}

static const Dim *group_depth(const Op *op) { return extent(operand(op, 1), rank(operand(op, 1)) - 2); }

static const Dim *rows_of(const Op *op) {
    Shape out = shape(result(op, 0));
    return volume(op->module, shape_range(out, op->kind == OP_CORE_CONV ? 0 : rank(operand(op, 1)) - 2, out.rank - 1));
}

// Where the columns would leave most of a vector empty, it runs along the depth.
static Tile tile_for(Builder *b, const Op *op) {
    enum { MOST_COLUMNS = 4, MOST_ROWS = 8 };
    const CpuTarget *cpu = options_of(b->module)->cpu;
    const Dim *columns = group_columns(op);
    if (!dim_is_constant(columns) || dim_value(columns) < 1 || 2 * dim_value(columns) > cpu->lanes ||
        group_depth(op)->facts.low < 2L * cpu->lanes)
        return choose_tile(b, rows_of(op), columns);
    Tile tile = {.columns = MOST_COLUMNS};
    while (dim_value(columns) % tile.columns)
        tile.columns--;
    tile.rows = (cpu->registers - tile.columns - 1) / tile.columns;
    tile.rows = tile.rows < MOST_ROWS ? tile.rows : MOST_ROWS;
    return tile;
}

static double cost(Builder *b, const Op *op) {
    if (dtype(operand(op, 0)) != DT_F32)
        return irc_decline(b, "it is for f32");
    Shape weights = shape(operand(op, 1));
    bool has_window = op->kind == OP_CORE_CONV && !dim_is(dim_mul(weights.dims[0], weights.dims[1]), 1);
    if (dim_is(shape_last(weights), 1) && !has_window &&
        group_depth(op)->facts.low >= options_of(b->module)->cpu->lanes)
        return irc_decline(b, "one column would leave a tile empty");
    int64_t width = tile_for(b, op).columns;
    const Dim *columns = group_columns(op);
    return op->kind == OP_CORE_CONV && columns->facts.high < width
               ? TILED_COST * (double)width / (double)columns->facts.high
               : TILED_COST;
}

static const char dense[] = "register tiles over packed weights: dense f32";

// Whether packing it costs nothing, or is done once before a loop.
static bool is_packed_once(const Value *weights, const Op *op, int depth) {
    if (is_constant(weights) || (weights->block != op->block && is_loop(op->block->owner)))
        return true;
    bool is = depth > 0 && has_trait(weights->op, IS_PURE) && shape_is_constant(shape(weights));
    for (int i = 0; is && i < weights->op->operands.count; i++)
        is = is_packed_once(operand(weights->op, i), op, depth - 1);
    return is;
}

// Negative if the run is to pack the weights: for more than a few rows, or where they hold no vector either way.
static const Dim *unpacked_margin(Builder *b, const Op *op) {
    const Dim *least = dim_min(group_depth(op), group_columns(op));
    return dim_min(dim_sub(constant(op, FEW_ROWS), rows_of(op)), dim_plus(least, -options_of(b->module)->cpu->lanes));
}

static bool build_tiled_matmul(Builder *b, Op *op, void *context) {
    Value *y = operand(op, 1);
    const Dim *margin = unpacked_margin(b, op);
    Tile tile = tile_for(b, op);
    bool may_be_thin = margin->facts.high >= 0 && !is_packed_once(y, op, 4);
    Value *weights = build_matrix_panels(b, y, panel_of(b, tile), may_be_thin ? margin : NULL);
    return may_be_thin ? replace_by_template(b, op, OP_CPU_THIN_MATMUL, tile, weights, y,
                                             "register tiles; for a few rows, the weights are read where they lie")
                       : replace_by_template(b, op, OP_CPU_MATMUL, tile, weights, NULL, dense);
}

static bool build_tiled_conv(Builder *b, Op *op, void *context) {
    Tile tile = tile_for(b, op);
    Value *panels = build_filter_panels(b, op, panel_of(b, tile));
    return replace_by_template(b, op, OP_CPU_CONV, tile, panels, build_zero_pixel(b, group_depth(op)), dense);
}

static int batch_rank_of(const Op *op) { return op->kind == OP_CPU_CONV ? 0 : rank(operand(op, 1)) - 3; }

// It pays where the rows would outgrow the cache, or would all fall into the same sets of it.
static const Dim *chunk_of(const Problem *p) {
    enum { LONGEST = 512, VERY_DEEP = 4096, SAME_SETS = 1024, WIDE = 128, UNIT = 16 };
    int64_t depth = dim_value(p->depth);
    bool is_crowded = dim_is(dim_mod(p->pitch, dim_like(p->pitch, SAME_SETS)), 0);
    if (!dim_is_constant(p->depth) || depth < UNIT || (depth < VERY_DEEP && !is_crowded) ||
        typical_value(p->columns) < WIDE)
        return dim_like(p->depth, 0);
    int64_t chunks = (depth + LONGEST - 1) / LONGEST, chunk = ((depth + chunks - 1) / chunks + UNIT - 1) / UNIT * UNIT;
    while (depth % chunk && depth % chunk < UNIT) // the last holds a vector too
        chunk += UNIT;
    return dim_like(p->depth, chunk);
}

static void describe(const Op *op, Binding *binding) {
    enum { SOME_ROWS = 512, FAR_BYTES = 1 << 20 };
    Problem *p = &binding->problem;
    int batch_rank = binding->batch_rank = batch_rank_of(op);
    if (op->kind == OP_CPU_CONV)
        describe_conv(op, binding);
    else
        describe_rows(op, batch_rank, p);
    Value *panels = operand(op, 1), *y = op->kind == OP_CPU_THIN_MATMUL ? operand(op, 2) : NULL;
    bool is_plain = dim_is(p->is_pointwise, 1) && dim_is(p->groups, 1) && !dim_is(shape_last(shape(panels)), 1);
    const Dim *none = constant(op, 0), *chunk = is_plain ? chunk_of(p) : none;
    bool is_far = byte_count(panels)->facts.low > FAR_BYTES;
    const Dim *may_be_few =
        constant(op, !is_plain || y || p->rows->facts.low > FEW_ROWS || typical_value(p->rows) > SOME_ROWS ? 0
                     : is_far                                                                              ? FROM_MEMORY
                              : FROM_CACHE);
    const Dim *depth_pitch = y ? stored_stride(y, batch_rank) : none,
              *column_pitch = y ? stored_stride(y, batch_rank + 1) : none;
    const Dim *has_unpacked = y ? constant(op, dim_is(column_pitch, 1) ? BY_ROWS : BY_COLUMNS) : none;
    const Dim *is_packed = y ? dim_min(extent(panels, batch_rank), constant(op, 1)) : none, *decodes = none;
#define X(field) PUSH(&op->module->arena, binding->own, field);
    OWN_FIELDS(X)
#undef X
    int64_t rows = dim_value(chunk) ? (BLOCK_TILES + 1) * dim_value(p->tile_rows) : y ? FEW_ROWS : 0;
    rows = rows && rows < FEW_ROWS ? FEW_ROWS : rows;
    binding->scratch_bytes =
        constant(op, (int64_t)sizeof(float) * (rows ? rows + 1 : 0) * (KEPT_COLUMNS + dim_value(chunk) + STAGING_GAP));
}

static bool takes_offset(const Op *op, int index, const Dim *offset) {
    int batch_rank = batch_rank_of(op);
    const Value *value = operand(op, index);
    if (index != 2 || op->kind != OP_CPU_THIN_MATMUL)
        return index == 0 && has_pitch(value, offset, batch_rank);
    const Dim *down = dim_stride(offset, batch_rank), *across = dim_stride(offset, batch_rank + 1);
    return down && across && !(down->facts.axes | across->facts.axes) && (dim_is(down, 1) || dim_is(across, 1));
}

static const Expr *matmul_reading(const Op *op, int index) {
    return load_sharing_axes(operand(op, index), result(op, 0), index ? batch_rank_of(op) : rank(result(op, 0)) - 1);
}

extern const Embedded gemm_template[];
static const KernelKind kinds[] = {
    {"matmul", ON_CPU, "core.matmul", .cost = cost, build_tiled_matmul, OP_CPU_MATMUL, gemm_template, describe,
     .takes_offset = takes_offset, matmul_reading},
    {"thin_matmul", ON_CPU, .op = OP_CPU_THIN_MATMUL, gemm_template, describe, .takes_offset = takes_offset,
     matmul_reading},
    {"conv", ON_CPU, "core.conv", .cost = cost, build_tiled_conv, OP_CPU_CONV, gemm_template, describe,
     .takes_offset = takes_offset, conv_reading},
};

EXTENSION(registry) {
    for (int i = 0; i < COUNT(kinds); i++)
        add_kernel(registry, &kinds[i]);
}
