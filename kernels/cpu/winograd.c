// Dense convs with stride 1 and constant weights, where a model of the cost says that Winograd's transforms are faster.
// winograd_template.c explains the words.
#include "winograd.h"

#include "codegen/codegen.h"
#include "passes/cpu/tiles.h"
#include "passes/exactness.h"
#include "passes/layouts.h"

#include <float.h>
#include <math.h>

typedef struct {
    int64_t size, step;
} Scheme;

// Size 8 with fewer than five taps would save a little more, but round too badly.
static const Scheme schemes[] = {{1, 1}, {4, 2}, {4, 3}, {6, 4}, {6, 3}, {6, 2}, {8, 4}, {8, 2}};

typedef struct {
    Scheme along[2];
    int64_t window[2], dilations[2], depth, columns;
    double extents[2]; // of the result, for a usual input
    int64_t chunk, slice;
    Tile tile;
    double share; // its cost, as a share of that of the direct conv
} Design;

enum { MAX_CHUNK = 128, MIN_CHUNK = 32, MAX_SLICE = 128, FEW_PATCHES = 16, MANY_PATCHES = 48, MAX_WINDOW = 32 };

static int64_t ceil_over(int64_t a, int64_t b) { return (a + b - 1) / b; }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t taps_of(Scheme scheme) { return scheme.size - scheme.step + 1; }
static int64_t windows_along(const Design *d, int axis) { return ceil_over(d->window[axis], taps_of(d->along[axis])); }
static int64_t point_count(const Design *d) { return d->along[0].size * d->along[1].size; }

// In vector multiply-adds. With size 1 along both axes, it is the cost of the direct conv.
static double cost_of(const Design *d, const CpuTarget *cpu) {
    enum { TRANSFORM = 5, PER_WEIGHT = 1 }; // of a vector at one point; and of a float that comes from memory
    double patches = 1;
    for (int i = 0; i < 2; i++) {
        double dilation = (double)d->dilations[i], period = (double)d->along[i].step * dilation;
        patches *= floor(d->extents[i] / period) * dilation + fmin(ceil(fmod(d->extents[i], period)), dilation);
    }
    double points = (double)point_count(d), depth = (double)(windows_along(d, 0) * windows_along(d, 1) * d->depth);
    // A direct tile wastes no lanes on a very few columns.
    double columns = (double)(points == 1 && 2 * d->columns <= cpu->lanes
                                  ? d->columns
                                  : ceil_over(d->columns, d->tile.columns) * d->tile.columns);
    double transforms = points == 1 ? 0 : TRANSFORM * (depth * (double)ceil_over(d->columns, d->slice) + columns);
    double arithmetic = patches * points * (depth * columns + transforms) / cpu->lanes,
           reading = PER_WEIGHT * points * depth * columns;
    return fmax(arithmetic, reading) + fmin(arithmetic, reading) / 2;
}

static void choose_blocking(Design *d) {
    d->chunk = d->depth;
    for (int64_t chunk = MIN_CHUNK; d->depth > MAX_CHUNK && chunk <= MAX_CHUNK; chunk++)
        d->chunk = d->depth % chunk ? d->chunk : chunk;
    int64_t panels = ceil_over(d->columns, d->tile.columns);
    d->slice = ceil_over(panels, ceil_over(panels, MAX_SLICE / d->tile.columns)) * d->tile.columns;
}

static void choose_schemes(Design *d, const CpuTarget *cpu) {
    Design trial = *d;
    double direct = 0;
    for (int i = 0; i < COUNT(schemes) * COUNT(schemes); i++) {
        trial.along[0] = schemes[i / COUNT(schemes)];
        trial.along[1] = schemes[i % COUNT(schemes)];
        // It has to win clearly, since it costs accuracy and room.
        double time = cost_of(&trial, cpu) * (i ? 1.15 : 1);
        direct = i ? direct : time;
        trial.share = time / direct;
        if (!i || trial.share < d->share)
            *d = trial;
    }
}

// What a tap contributes to the weight at a point.
static double tap_factor(Scheme scheme, int64_t point, int64_t tap) {
    if (point == scheme.size - 1)
        return tap == taps_of(scheme) - 1;
    double at[MAX_PATCH] = {0};
    for (int64_t i = 1; i < scheme.size - 1; i++)
        at[i] = (i % 2 ? 1.0 : -1.0) * winograd_point(scheme.size, (i - 1) / 2);
    double factor = pow(at[point], (double)tap);
    for (int64_t i = 0; i < scheme.size - 1; i++)
        factor /= i == point ? 1 : at[point] - at[i];
    return factor;
}

// Makes a copy of the window's first tap, which is at `top` and `left`, a sum over its taps for each point.
static void mix_taps(Module *module, const Design *d, int64_t top, int64_t left, Move *move) {
    const int64_t down = least(taps_of(d->along[0]), d->window[0] - top),
                  across = least(taps_of(d->along[1]), d->window[1] - left), tap = d->depth * d->columns;
    double *factor = NEW(&module->arena, double, point_count(d) * down * across);
    move->factors = factor;
    for (int64_t point = 0; point < point_count(d); point++)
        for (int64_t i = 0; i < down * across; i++)
            *factor++ = tap_factor(d->along[0], point / d->along[1].size, i / across) *
                        tap_factor(d->along[1], point % d->along[1].size, i % across);
    FileMove *file = &move->file;
    file->mixes = true;
    arrange_loops(file); // of the channels and the columns there are five at most
    file->counts[0] = point_count(d), file->to.strides[0] = d->chunk * d->slice;
    file->counts[1] = down, file->from.strides[1] = d->window[1] * tap;
    file->counts[2] = across, file->from.strides[2] = tap;
}

// [KH, KW, C, O] becomes [slice, piece, point, panel, channel, lane]; null if there is not the memory.
static Value *transform_filter(Builder *b, const Design *d, Value *filter) {
    Module *module = b->module;
    int64_t chunks = d->depth / d->chunk, across = windows_along(d, 1), windows = windows_along(d, 0) * across;
    int64_t extents[] = {ceil_over(d->columns, d->slice), windows * chunks, point_count(d),
                         d->slice / d->tile.columns,      d->chunk,         d->tile.columns};
    Shape packed = {0}, matrix = shape_range(shape(filter), 2, 4), at = shape_indices(matrix, 0);
    for (int i = 0; i < COUNT(extents); i++)
        shape_append(&packed, dim_constant(&module->dims, extents[i]));
    const Dim *channel = at.dims[0], *column = at.dims[1], *panel = dim_over(column, d->tile.columns);
    Moves moves = {0};
    for (int64_t window = 0; window < windows; window++) {
        int64_t top = window / across * taps_of(d->along[0]), left = window % across * taps_of(d->along[1]);
        Shape to = SHAPE(dim_over(column, d->slice), dim_plus(dim_over(channel, d->chunk), window * chunks),
                         dim_like(column, 0), dim_mod(panel, packed.dims[3]), dim_mod(channel, packed.dims[4]),
                         dim_mod(column, packed.dims[5]));
        const Expr *tap = expr_load(filter, SHAPE(dim_like(column, top), dim_like(column, left), channel, column));
        int first = moves.count;
        if (!find_moves(matrix, offset_in(module, packed, to), tap, &moves))
            return NULL;
        while (first < moves.count)
            mix_taps(module, d, top, left, &moves.items[first++]);
    }
    size_t bytes = sizeof(float) * (size_t)dim_value(volume(module, packed));
    void *data = module_allocate(module, bytes);
    if (data)
        lay_out(module, moves, data, bytes);
    return data ? build_constant(b, tensor_type(DT_F32, packed), data) : NULL;
}

// A channel's gain goes by its greatest weight. Null if a weight is out of the kernel's
// range, or there is not the memory.
static Value *build_gains(Builder *b, const Design *d, const Value *filter) {
    const float *weights = constant_data(filter), limit = ldexpf(1, GAIN_OCTAVES);
    float *gains = module_allocate(b->module, sizeof(float) * (size_t)d->depth), greatest = FLT_MIN;
    for (int64_t row = 0; gains && row < d->window[0] * d->window[1] * d->depth; row++) {
        float *gain = &gains[row % d->depth];
        for (int64_t column = 0; column < d->columns; column++, weights++) {
            if (!(fabsf(*weights) <= limit))
                return NULL;
            *gain = fabsf(*weights) > *gain ? fabsf(*weights) : *gain;
        }
        greatest = fmaxf(greatest, *gain);
    }
    for (int64_t channel = 0; gains && channel < d->depth; channel++)
        gains[channel] = fmaxf(gains[channel] / greatest * limit, 1);
    return gains ? build_constant(b, tensor_type(DT_F32, SHAPE(extent(filter, 2))), gains) : NULL;
}

static Value *build_levels(Builder *b, Value *x, Value *gains) {
    const Expr *weighed = expr_mul(load_element(x), expr_load(gains, shape_indices(shape(gains), 3)));
    return build_reduce_axes(b, EXPR_ADD, shape(x), 1U << 3, expr_mul(weighed, weighed));
}

// Gives the kernel all of a further tensor to read.
static void attach(Op *kernel, const char *space, const char *body, Value *tensor) {
    set_dim_list(kernel, space, rank(tensor), shape(tensor).dims);
    op_set_expr(kernel, body, expr_load(tensor, shape_indices(shape(tensor), rank(result(kernel, 0)))));
}

static bool is_candidate(const Op *op, const CpuTarget *cpu) {
    const Value *filter = operand(op, 1);
    if (!is_constant(filter) || dtype(filter) != DT_F32 || groups_of(op) != 1)
        return false;
    bool fits = dim_value(extent(filter, 2)) >= cpu->lanes && dim_value(extent(filter, 3)) > 0 &&
                dim_is_constant(extent(operand(op, 0), 3));
    for (int i = 0; i < 2; i++)
        fits &= stride_along(op, i) == 1 && dim_value(extent(filter, i)) <= MAX_WINDOW;
    return fits;
}

static Design design_for(Builder *b, const Op *op) {
    const Value *filter = operand(op, 1), *out = result(op, 0);
    Design d = {.window = {dim_value(extent(filter, 0)), dim_value(extent(filter, 1))},
                .dilations = {dilation_along(op, 0), dilation_along(op, 1)},
                .depth = dim_value(extent(filter, 2)),
                .columns = dim_value(extent(filter, 3)),
                .extents = {typical_value(extent(out, 1)), typical_value(extent(out, 2))},
                .tile = choose_tile(b, dim_like(extent(out, 0), MANY_PATCHES), extent(filter, 3))};
    choose_blocking(&d);
    choose_schemes(&d, options_of(b->module)->cpu);
    return d;
}

static double cost(Builder *b, const Op *op) {
    if (!is_candidate(op, options_of(b->module)->cpu))
        return irc_decline(b, "it needs constant f32 weights, one group, stride 1, and a vector of channels");
    Design d = design_for(b, op);
    if (d.chunk > 4L * MAX_CHUNK || point_count(&d) == 1)
        return irc_decline(b, "the direct conv should be about as fast");
    const char *objection = why_keep_terms(op);
    return objection ? irc_decline(b, "%s", objection) : TILED_COST * d.share;
}

static Shape steps(const Op *op) { return shape_join(attr_shape(op, "window"), SHAPE(extent(operand(op, 0), 3))); }

OP(CPU_WINOGRAD, "cpu.winograd", "x panels zeros ...", "window:ints patch:ints step:ints block:int " TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = steps)

static bool build(Builder *b, Op *op, void *context) {
    Value *filter = operand(op, 1);
    Design d = design_for(b, op);
    Trial trial = begin_trial(b);
    Value *gains = build_gains(b, &d, filter), *weights = gains ? transform_filter(b, &d, filter) : NULL;
    if (!weights) {
        abandon_trial(trial);
        return irc_decline(b, "a weight is huge or not finite, or there is no memory to transform them");
    }
    Value *levels = build_levels(b, operand(op, 0), gains), *direct = build_filter_panels(b, op, d.tile);
    give_reason(levels->op, "the level of each pixel, by which Winograd knows an outlier");
    Op *kernel = replace_by_template(b, op, OP_CPU_WINOGRAD, d.tile, weights, build_zero_pixel(b, extent(filter, 2)),
                                     "Winograd: fewer multiplies for a dense window with stride 1");
    attach(kernel, "level_space", "level_body", levels);
    attach(kernel, "direct_space", "direct_body", direct);
    set_ints(kernel, "window", 2, d.window);
    set_ints(kernel, "patch", 2, (int64_t[]){d.along[0].size, d.along[1].size});
    set_ints(kernel, "step", 2, (int64_t[]){d.along[0].step, d.along[1].step});
    // Every block reads all the weights of its slice, so it is large unless those stay in the core's own cache.
    bool stay = dim_value(byte_count(weights)) / dim_value(extent(weights, 0)) < PRIVATE_CACHE_BYTES;
    set_int(kernel, "block", ceil_over(stay ? FEW_PATCHES : MANY_PATCHES, d.tile.rows) * d.tile.rows);
    return true;
}

static void describe(const Op *op, Binding *binding) {
    const Value *weights = operand(op, 1);
    Shape patch = attr_shape(op, "patch"), step = attr_shape(op, "step");
    const Dim *patch_height = patch.dims[0], *patch_width = patch.dims[1], *step_y = step.dims[0],
              *step_x = step.dims[1];
    const Dim *chunk = extent(weights, 4), *slice = dim_mul(extent(weights, 3), extent(weights, 5)),
              *block = dim_like(chunk, attr_int(op, "block"));
    const Dim *levels_argument = dim_like(chunk, tensor_argument(op, attr_expr(op, "level_body")->tensor)),
              *direct_argument = dim_like(chunk, tensor_argument(op, attr_expr(op, "direct_body")->tensor));
#define X(field) PUSH(&op->module->arena, binding->own, field);
    OWN_FIELDS(X)
#undef X
    describe_conv(op, binding);
    binding->problem.is_whole = dim_like(chunk, false);
    binding->shares_evenly = true;
    binding->scratch_bytes = constant(op, (int64_t)sizeof(float) * dim_value(extent(weights, 2)) *
                                              (winograd_stride(dim_value(block), dim_value(chunk)) +
                                               winograd_stride(dim_value(block), dim_value(slice))));
}

extern const Embedded winograd_template[];
static const KernelKind winograd = {
    "winograd", ON_CPU,          "core.conv",       "use_winograd",       cost,
    build,      OP_CPU_WINOGRAD, winograd_template, .describe = describe, .takes_offset = takes_pitch};

EXTENSION(registry) {
    Step step = {"use_winograd", select_own_kernels, .conditions = AT_O2 | ON_CPU,
                 "computes dense convs with fewer multiplies"};
    add_pass(registry, step, IRC_AFTER, "use_integers");
    add_kernel(registry, &winograd);
}
