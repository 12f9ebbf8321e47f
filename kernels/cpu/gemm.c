// Picks the host kernel and its register tile for each matmul and conv. Packing the weights for it is an ordinary map,
// so it happens at compile time where they are constant and at run time where they are not.
#include "passes/cpu/tiles.h"
#include "passes/passes.h"
#include "passes/patterns.h"

// The depthwise kernel unrolls a row of the window over a tile, and keeps the columns that exist in one word.
enum { DEPTHWISE_PIXELS = 8, MAX_DEPTHWISE_WIDTH = 11, MAX_DEPTHWISE_SPAN = 63 };

static const char dense[] = "register tiles over packed weights: dense f32";

// [..., K, N] becomes [..., panel, K, lane].
static void select_matmul(Op *op, const CpuTarget *cpu) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    int batch_rank = rank(y) - 2;
    const Dim *columns = shape_last(shape(y));
    Tile tile = choose_tile(cpu, shape_count(columns->pool, shape_range(shape(x), batch_rank, rank(x) - 1)), columns);
    const Dim *width = dim_like(columns, tile.columns);
    Shape packed = shape_join(shape_range(shape(y), 0, batch_rank),
                              SHAPE(dim_ceil_div(columns, width), extent(y, batch_rank), width));
    Shape at = shape_indices(packed, 0);
    Shape source = shape_with(shape_drop(at, 1U << batch_rank), batch_rank + 1,
                              panel_column(at.dims[batch_rank], shape_last(at), tile, columns));
    Builder b = builder_before(op);
    replace_by_template(op, OP_CPU_MATMUL, tile, build_map(&b, packed, expr_load(y, source)), NULL, dense);
}

static bool suits_depthwise(const Op *op, const CpuTarget *cpu) {
    const Value *filter = operand(op, 1);
    int64_t groups = attr_int(op, "groups"), width = dim_value(extent(filter, 1));
    return shape_is_constant(shape(filter)) && dim_is(extent(filter, 2), 1) && dim_is(extent(filter, 3), groups) &&
           groups >= cpu->lanes && width <= MAX_DEPTHWISE_WIDTH &&
           (DEPTHWISE_PIXELS - 1) * attr_item(op, "strides", 1)->integer +
                   (width - 1) * attr_item(op, "dilations", 1)->integer <
               MAX_DEPTHWISE_SPAN;
}

static void select_conv(Op *op, const CpuTarget *cpu) {
    Value *filter = operand(op, 1);
    if (suits_depthwise(op, cpu)) {
        replace_by_template(op, OP_CPU_DEPTHWISE, (Tile){DEPTHWISE_PIXELS, cpu->lanes}, filter, NULL,
                            "vectors across channels: each group is one channel");
        return;
    }
    const Dim *columns = dim_over(extent(filter, 3), attr_int(op, "groups"));
    Tile tile = choose_tile(cpu, shape_count(columns->pool, shape_range(shape(result(op, 0)), 0, 3)), columns);
    Builder b = builder_before(op);
    Value *panels = build_filter_panels(&b, op, tile);
    replace_by_template(op, OP_CPU_CONV, tile, panels, build_zero_pixel(&b, extent(filter, 2)), dense);
}

static bool select_for(irc_rewriter *r, Op *op, void *cpu) {
    bool is_f32 = dtype(operand(op, 0)) == DT_F32;
    if (!is_f32 || (dim_is(shape_last(shape(result(op, 0))), 1) &&
                    shape_last(shape(operand(op, 0)))->facts.low >= ((CpuTarget *)cpu)->lanes)) {
        Value *loops = build_as_loops(&r->builder, op);
        give_reason(loops->op, is_f32 ? "generated loops: one column would leave a tile empty"
                                      : "generated loops: the tiled kernels are for f32");
        replace_op(op, loops);
    } else if (op->kind == OP_CORE_MATMUL) {
        select_matmul(op, cpu);
    } else {
        select_conv(op, cpu);
    }
    return true;
}

bool select_cpu_kernels(Module *module, const Options *options) {
    return irc_apply_once(module, "core.matmul core.conv", select_for, (void *)options->cpu);
}
