// Convs whose groups give too few channels to fill a vector, with any window. A vector holds the outputs of several
// groups.
//
// For one cache line of channels, the lines of the input that a window spans are staged in scratch: each lane beside
// its own input, with the padding filled in. The sums then test nothing, and read only the first level of cache.

// `vectors` are staged together, for a `strip` of pixels in each of `lines` lines.
#define OWN_FIELDS(X) X(vectors) X(strip) X(lines) X(span)

#ifdef IRC_TEMPLATE
#include "kernels/cpu/template.h"

enum { MAX_PIXELS = 12, SHORT_WINDOW = 5, TASK_LINES = 32, LINE = 16 };

INLINE int64_t vector_groups(const Problem *p) { return p->tile_columns / p->columns; }
INLINE int64_t vector_count(const Problem *p) { return ceil_over(p->groups, vector_groups(p)); }
// The last vector steps back over groups that are done.
INLINE int64_t first_group(const Problem *p, int64_t vector) {
    return least(vector * vector_groups(p), p->groups - vector_groups(p));
}

// Scratch is [line, vector, depth, pixel], and a line takes the place of the one that the window has left.
INLINE Vector *staged_line(const Problem *p, float *scratch, int64_t y, int64_t vector) {
    return (Vector *)scratch + (modulo(y, p->lines) * p->vectors + vector) * p->depth * p->span;
}

INLINE Vector inputs_of_lanes(const Problem *p, const float *first) {
    if (p->depth == 1 && p->columns == 1 && p->tile_columns == LANES)
        return *(const Vector *)first;
    Vector inputs;
    UNROLLED for (int lane = 0; lane < LANES; lane++) inputs[lane] =
        first[least(lane, p->tile_columns - 1) / p->columns * p->depth];
    return inputs;
}

INLINE void stage_line(const Problem *p, const float *line, int64_t left, int64_t width, int64_t first_vector,
                       Vector *staged) {
    const int64_t from = least(most(-left, 0), width), to = most(least(p->in_width - left, width), from);
    for (int64_t plane = 0; plane < p->vectors * p->depth; plane++) {
        ROLLED for (int64_t x = 0; x < from; x++) staged[plane * p->span + x] = 0;
        ROLLED for (int64_t x = to; x < width; x++) staged[plane * p->span + x] = 0;
    }
    ROLLED for (int64_t x = from; x < to; x++) {
        const float *pixel = line + (left + x) * p->pitch;
        UNROLLED for (int v = 0; v < p->vectors; v++) UNROLLED for (int k = 0; k < p->depth; k++)
            staged[(v * p->depth + k) * p->span + x] =
                inputs_of_lanes(p, pixel + first_group(p, first_vector + v) * p->depth + k);
    }
}

// The taps of a wide window that reach only padding are left out.
INLINE void sum_tile(const Problem *p, Vector *sums, float *scratch, const Vector *filter, int64_t vector, int64_t top,
                     int64_t x, int64_t left) {
    const bool is_wide = p->window_width > p->tile_rows;
    const int64_t first_tap = is_wide ? ceil_over(most(-left - (p->tile_rows - 1) * p->stride_x, 0), p->dilation_x) : 0;
    const int64_t end_tap =
        is_wide ? least(ceil_over(most(p->in_width - left, 0), p->dilation_x), p->window_width) : p->window_width;
    UNROLLED for (int r = 0; r < p->tile_rows; r++) sums[r] = 0;
    ROLLED for (int64_t i = 0; i < p->window_height; i++) {
        if (!in_range(top + i * p->dilation_y, p->in_height))
            continue;
        const Vector *line = staged_line(p, scratch, top + i * p->dilation_y, vector) + x * p->stride_x;
        ROLLED for (int64_t k = 0; k < p->depth; k++) {
            const Vector *inputs = line + k * p->span, *weights = filter + (i * p->depth + k) * p->window_width;
            if (p->window_width <= SHORT_WINDOW) // neighbours then share their loads
                UNROLLED for (int r = 0; r < p->tile_rows; r++) UNROLLED for (int j = 0; j < p->window_width; j++)
                    sums[r] += inputs[r * p->stride_x + j * p->dilation_x] * weights[j];
            else
                ROLLED for (int64_t j = first_tap; j < end_tap; j++) UNROLLED for (int r = 0; r < p->tile_rows; r++)
                    sums[r] += inputs[r * p->stride_x + j * p->dilation_x] * weights[j];
        }
    }
}

INLINE void finish_line(const KernelArg *args, const Problem *p, float *scratch, int64_t first_vector, int64_t top,
                        int64_t left, int64_t row, int64_t pixels, const float *ahead) {
    const int64_t channels = p->groups * p->columns, taps = p->window_height * p->window_width * p->depth;
    for (int64_t x = 0; x < pixels; x += p->tile_rows)
        ROLLED for (int64_t v = 0; v < p->vectors && first_vector + v < vector_count(p); v++) {
            const int64_t column = (first_vector + v) * p->tile_columns;
            const int64_t count =
                channels % p->tile_columns ? least(p->tile_columns, channels - column) : p->tile_columns;
            _Alignas(64) Vector sums[MAX_PIXELS], done[MAX_PIXELS];
            sum_tile(p, sums, scratch, (const Vector *)args[1].pointer + (first_vector + v) * taps, v, top, x,
                     left + x * p->stride_x);
            UNROLLED for (int r = 0; r < p->tile_rows; r++) done[r] = sums[r];
            ROLLED for (int64_t r = 0; r < least(p->tile_rows, pixels - x); r++) {
                finish(args, row + x + r, column, count, (const float *)&done[r] + (p->tile_columns - count));
                if (v == p->vectors - 1)
                    foresee(args, row + x + r + p->out_width, column);
                if (v == 0)
                    UNROLLED for (int i = 0; i < least(p->stride_y, 2); i++)
                        UNROLLED for (int j = 0; j < least(p->stride_x, 2); j++)
                            __builtin_prefetch(ahead + (i * p->in_width + (x + r) * p->stride_x + j) * p->pitch, 0, 2);
            }
        }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t bundles = ceil_over(vector_count(&p), p.vectors), strips = ceil_over(p.out_width, p.strip);
    const int64_t bands = ceil_over(p.out_height, TASK_LINES), images = over(p.rows, p.out_height * p.out_width);
    FOR_TASKS (task, images * bands * strips * bundles) {
        const int64_t first_vector = modulo(task, bundles) * p.vectors,
                      x = modulo(over(task, bundles), strips) * p.strip;
        const int64_t band = modulo(over(task, bundles * strips), bands), image = over(task, bundles * strips * bands);
        const int64_t pixels = least(p.strip, p.out_width - x), left = x * p.stride_x - p.pad_left;
        const int64_t width = p.span - (p.strip - ceil_over(pixels, p.tile_rows) * p.tile_rows) * p.stride_x;
        const float *input = operand_at(args, 0, 0) + image * p.in_height * p.in_width * p.pitch;
        for (int64_t y = over(p.out_height * band, bands), next = 0; y < over(p.out_height * (band + 1), bands); y++) {
            const int64_t top = y * p.stride_y - p.pad_top;
            for (next = most(next, top); next < least(top + p.lines, p.in_height); next++)
                stage_line(&p, input + next * p.in_width * p.pitch, left, width, first_vector,
                           staged_line(&p, scratch, next, 0));
            finish_line(
                args, &p, scratch, first_vector, top, left, (image * p.out_height + y) * p.out_width + x, pixels,
                input + (next * p.in_width + left + p.pad_left) * p.pitch + first_group(&p, first_vector) * p.depth);
        }
    }
    return 0;
}

#else
#include "passes/cpu/tiles.h"

enum { MOST_DEPTH = 16, FITTING_BYTES = 24 << 10, MOST_BYTES = 4 << 20, LONGEST_STRIP = 128, SHORTEST_STRIP = 32 };

// The packed filter is [vector, KH, depth, KW, lane].
static Shape steps(const Op *op) {
    Shape packed = shape(operand(op, 1));
    return SHAPE(packed.dims[1], packed.dims[3], packed.dims[2]);
}

OP(CPU_GROUPED, "cpu.grouped", "x filter ...", TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = steps)

typedef struct {
    int64_t vectors, strip, lines, span, bytes;
} Staging;

static Staging staging_of(const Op *op, Shape window, Tile tile, int64_t lanes) {
    int64_t depth = dim_value(window.dims[2]), columns = dim_value(extent(result(op, 0), 3)) / groups_of(op);
    int64_t vectors =
        CACHE_LINE_BYTES / (int64_t)sizeof(float) / (tile.columns / columns * (depth < columns ? columns : depth));
    Staging s = {vectors ? vectors : 1, LONGEST_STRIP / tile.rows * tile.rows + tile.rows,
                 .lines = (dim_value(window.dims[0]) - 1) * dilation_along(op, 0) + 1};
    do {
        s.strip -= tile.rows;
        s.span = (s.strip - 1) * stride_along(op, 1) + (dim_value(window.dims[1]) - 1) * dilation_along(op, 1) + 1;
        double bytes = (double)s.lines * (double)s.span * (double)(s.vectors * depth * lanes * (int64_t)sizeof(float));
        s.bytes = bytes > MOST_BYTES ? INT64_MAX : (int64_t)bytes;
    } while (s.bytes > FITTING_BYTES && s.strip > SHORTEST_STRIP);
    return s;
}

// As many whole groups as a vector holds, by the run of pixels that leaves least of a line's last tile empty.
static Tile tile_for(Builder *b, const Op *op) {
    enum { FEWEST_PIXELS = 7, USUAL_PIXELS = 8, MOST_PIXELS = 10 };
    const Dim *width = extent(result(op, 0), 2);
    int64_t columns = dim_value(extent(operand(op, 1), 3)) / groups_of(op),
            groups = options_of(b->module)->cpu->lanes / columns;
    Tile tile = {USUAL_PIXELS, (groups < groups_of(op) ? groups : groups_of(op)) * columns};
    for (int64_t pixels = FEWEST_PIXELS; dim_is_constant(width) && pixels <= MOST_PIXELS; pixels++)
        if ((dim_value(width) + pixels - 1) / pixels * pixels <
            (dim_value(width) + tile.rows - 1) / tile.rows * tile.rows)
            tile.rows = pixels;
    return tile;
}

static double cost(Builder *b, const Op *op) {
    const Value *filter = operand(op, 1);
    int lanes = options_of(b->module)->cpu->lanes;
    if (dtype(filter) != DT_F32 || !shape_is_constant(shape(filter)) || dim_is(element_count(filter), 0) ||
        groups_of(op) == 1 || dim_value(extent(filter, 3)) >= lanes * groups_of(op) ||
        dim_value(extent(filter, 2)) > MOST_DEPTH)
        return irc_decline(b, "it needs several groups of f32, each with few inputs and less than a vector of outputs");
    Tile tile = tile_for(b, op);
    if (staging_of(op, shape(filter), tile, lanes).bytes > MOST_BYTES)
        return irc_decline(b, "the window spans too many pixels");
    return 1.2 * TILED_COST * lanes / (double)tile.columns; // staging takes time too
}

static bool build(Builder *b, Op *op, void *context) {
    Value *filter = operand(op, 1);
    Tile tile = tile_for(b, op);
    const Dim *channels = extent(filter, 3), *width = constant(op, tile.columns);
    Shape packed = SHAPE(dim_ceil_div(channels, width), extent(filter, 0), extent(filter, 2), extent(filter, 1),
                         constant(op, options_of(b->module)->cpu->lanes));
    Shape at = shape_indices(packed, 0);
    const Dim *channel = dim_add(dim_min(dim_mul(at.dims[0], width), dim_sub(channels, width)),
                                 dim_min(at.dims[4], dim_plus(width, -1)));
    return replace_by_template(
        b, op, OP_CPU_GROUPED, tile,
        build_map(b, packed, expr_load(filter, SHAPE(at.dims[1], at.dims[3], at.dims[2], channel))), NULL,
        "vectors across groups, over staged lines of the input");
}

static void describe(const Op *op, Binding *binding) {
    describe_conv(op, binding);
    Shape tile = attr_shape(op, "tile");
    Staging s = staging_of(op, steps(op), (Tile){dim_value(tile.dims[0]), dim_value(tile.dims[1])},
                           dim_value(extent(operand(op, 1), 4)));
#define X(field) PUSH(&op->module->arena, binding->own, constant(op, s.field));
    OWN_FIELDS(X)
#undef X
    binding->span = extent(result(op, 0), 3);
    binding->scratch_bytes = constant(op, s.bytes);
}

// A tile of a group would stage all the lines of its windows anew.
static const Expr *reading(const Op *op, int index) {
    return dim_is(steps(op).dims[0], 1) ? conv_reading(op, index) : NULL;
}

extern const Embedded grouped_template[];
static const KernelKind grouped = {"grouped",        ON_CPU,   "core.conv",
                                   .cost = cost,     build,    OP_CPU_GROUPED,
                                   grouped_template, describe, .takes_offset = takes_pitch,
                                   reading};

EXTENSION(registry) { add_kernel(registry, &grouped); }
#endif
