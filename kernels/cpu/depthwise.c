// Convs whose groups are single channels and whose windows are small, in vectors across the channels.
#include "passes/cpu/tiles.h"

// The template unrolls a row of the window over a tile. With many taps and many channels, the pixels
// that it reads again would have left the cache.
enum { PIXELS = 8, MAX_WIDTH = 5, FEW_TAPS = 9, MAX_TAPS = 25, FEW_CHANNELS = 128 };

static Shape steps(const Op *op) { return shape_range(shape(operand(op, 1)), 0, 3); }

OP(CPU_DEPTHWISE, "cpu.depthwise", "x filter ...", TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = steps)

static double cost(Builder *b, const Op *op) {
    const Value *filter = operand(op, 1);
    int64_t width = dim_value(extent(filter, 1));
    if (dtype(filter) != DT_F32 || !shape_is_constant(shape(filter)) || !dim_is(extent(filter, 2), 1) ||
        !dim_is(extent(filter, 3), groups_of(op)) || groups_of(op) < options_of(b->module)->cpu->lanes)
        return irc_decline(b, "it needs a vector of f32 channels, each a group of its own");
    int64_t taps = width * dim_value(extent(filter, 0));
    bool stays = taps <= FEW_TAPS ||
                 (taps <= MAX_TAPS && (groups_of(op) <= FEW_CHANNELS || stride_along(op, 0) * stride_along(op, 1) > 2));
    if (width > MAX_WIDTH || !stays)
        return irc_decline(b, "the window is too large");
    return TILED_COST;
}

static bool build(Builder *b, Op *op, void *context) {
    return replace_by_template(b, op, OP_CPU_DEPTHWISE, (Tile){PIXELS, options_of(b->module)->cpu->lanes},
                               operand(op, 1), NULL, "vectors across channels: each group is one channel");
}

static void describe(const Op *op, Binding *binding) {
    describe_conv(op, binding);
    binding->span = binding->problem.groups;
}

extern const Embedded depthwise_template[];
static const KernelKind depthwise = {"depthwise",        ON_CPU,   "core.conv",
                                     .cost = cost,       build,    OP_CPU_DEPTHWISE,
                                     depthwise_template, describe, .takes_offset = takes_pitch,
                                     conv_reading};

EXTENSION(registry) { add_kernel(registry, &depthwise); }
