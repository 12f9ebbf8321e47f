// Matmuls and dense convs, in register tiles. Packing the weights for those is an ordinary map, so it happens at
// compile time where they are constant and at run time where they are not.
#include "passes/cpu/tiles.h"

static Shape conv_steps(const Op *op) { return shape_range(shape(operand(op, 1)), 2, 5); }

OP(CPU_MATMUL, "cpu.matmul", "x panels ...", "tile:ints epilogue:expr", "out", verify_expressions, .traits = TILED_TRAITS, .steps = matmul_steps)
OP(CPU_CONV, "cpu.conv", "x panels zeros ...", TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = conv_steps)

static double cost(Builder *b, const Op *op) {
    const Value *x = operand(op, 0);
    if (dtype(x) != DT_F32)
        return irc_decline(b, "it is for f32");
    if (dim_is(shape_last(shape(result(op, 0))), 1) &&
        shape_last(shape(x))->facts.low >= options_of(b->module)->cpu->lanes)
        return irc_decline(b, "one column would leave a tile empty");
    return TILED_COST;
}

static const char dense[] = "register tiles over packed weights: dense f32";

// [..., K, N] becomes [..., panel, K, lane].
static bool build_tiled_matmul(Builder *b, Op *op, void *context) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    int batch_rank = rank(y) - 2;
    const Dim *columns = shape_last(shape(y));
    Tile tile = choose_tile(b, shape_count(columns->pool, shape_range(shape(x), batch_rank, rank(x) - 1)), columns);
    const Dim *width = dim_like(columns, tile.columns);
    Shape packed = shape_join(shape_range(shape(y), 0, batch_rank),
                              SHAPE(dim_ceil_div(columns, width), extent(y, batch_rank), width));
    Shape at = shape_indices(packed, 0);
    Shape source = shape_with(shape_drop(at, 1U << batch_rank), batch_rank + 1,
                              panel_column(at.dims[batch_rank], shape_last(at), tile, columns));
    return replace_by_template(b, op, OP_CPU_MATMUL, tile, build_map(b, packed, expr_load(y, source)), NULL, dense);
}

static bool build_tiled_conv(Builder *b, Op *op, void *context) {
    Value *filter = operand(op, 1);
    const Dim *columns = dim_over(extent(filter, 3), groups_of(op));
    Tile tile = choose_tile(b, shape_count(columns->pool, shape_range(shape(result(op, 0)), 0, 3)), columns);
    Value *panels = build_filter_panels(b, op, tile);
    return replace_by_template(b, op, OP_CPU_CONV, tile, panels, build_zero_pixel(b, extent(filter, 2)), dense);
}

static void describe_matmul(const Op *op, Binding *binding) {
    describe_rows(op, rank(operand(op, 1)) - 3, &binding->problem);
}

extern const Embedded gemm_template[];
static const KernelKind matmul = {"matmul",           ON_CPU,        "core.matmul", .cost = cost,
                                  build_tiled_matmul, OP_CPU_MATMUL, gemm_template, describe_matmul};
static const KernelKind conv = {"conv",           ON_CPU,      "core.conv",   .cost = cost,
                                build_tiled_conv, OP_CPU_CONV, gemm_template, describe_conv};

EXTENSION(registry) { add_kernel(registry, &matmul), add_kernel(registry, &conv); }
