// Products whose input comes from a relu, so that about half of it is zero. Leaving out those terms changes no sum,
// since the weights are finite.
//
// A tile is one row by a wide panel. The depth is cut into pieces whose weights stay in the first level of cache, and a
// row's piece is summed over the bits of a word that says which of its elements are not zero.

// A piece is a `chunk` of the channels at one tap.
#define OWN_FIELDS(X) X(chunk)
enum { BLOCK_ROWS = 96, MOST_VECTORS = 12 };

#ifdef IRC_TEMPLATE
#include "kernels/cpu/direct.h"

typedef struct {
    uint64_t present;
    const float *inputs;
} Piece;

INLINE int64_t chunk_length(const Problem *p, int64_t k) {
    return p->depth % p->chunk ? least(p->chunk, p->depth - k) : p->chunk;
}

INLINE uint64_t nonzero_bits(const float *inputs, int64_t count) {
    typedef bool Bits __attribute__((ext_vector_type(LANES)));
    uint64_t present = 0;
    for (int64_t i = 0; i < count; i += LANES) {
        const Bits bits = __builtin_convertvector(*(const Vector *)(inputs + i) != 0, Bits);
        uint16_t word = 0;
        __builtin_memcpy(&word, &bits, sizeof bits);
        present |= (uint64_t)(word & ((1 << LANES) - 1)) << i;
    }
    return present;
}

// Fills in [tap, chunk, row].
INLINE void survey_rows(const Problem *p, const float *input, int64_t first, int64_t rows, Piece *pieces) {
    Pixel at = p->is_pointwise ? (Pixel){0} : pixel_of(p, first);
    for (int64_t r = 0; r < rows; r++, at = next_pixel(p, at)) {
        Piece *piece = pieces + r;
        ROLLED for (int64_t tap = 0; tap < p->window_height * p->window_width; tap++) {
            Pixel in = first_tap(p, at);
            in.y += over(tap, p->window_width) * p->dilation_y, in.x += modulo(tap, p->window_width) * p->dilation_x;
            const bool exists = p->is_pointwise || (in_range(in.y, p->in_height) && in_range(in.x, p->in_width));
            const float *pixel = input + (p->is_pointwise ? (first + r) * p->pitch : offset_of(p, in));
            ROLLED for (int64_t k = 0; k < p->depth; k += p->chunk, piece += rows) *piece =
                (Piece){exists ? nonzero_bits(pixel + k, chunk_length(p, k)) : 0, pixel + k};
        }
    }
}

INLINE void add_piece(const Problem *p, Piece piece, const Vector *weights, bool is_first, Vector *kept) {
    const int64_t vectors = p->tile_columns / LANES;
    Vector sums[MOST_VECTORS];
    if (is_first)
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] = 0;
    else
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] = kept[v];
    ROLLED for (uint64_t left = piece.present; left; left &= left - 1) {
        const int64_t k = __builtin_ctzll(left);
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] += piece.inputs[k] * weights[k * vectors + v];
    }
    UNROLLED for (int v = 0; v < vectors; v++) kept[v] = sums[v];
}

// The rows ask between them for the next piece's weights.
INLINE void multiply_panel(const KernelArg *args, const Problem *p, int64_t first, int64_t rows, int64_t column,
                           const Piece *pieces, float *kept) {
    const float *weights = (const float *)args[1].pointer + column * whole_depth(p);
    const int64_t lines = ceil_over(p->chunk * p->tile_columns / LINE, rows),
                  count = p->columns % p->tile_columns ? least(p->tile_columns, p->columns - column) : p->tile_columns;
    ROLLED for (int64_t done = 0, length; done < whole_depth(p);
                done += length, pieces += rows, weights += length * p->tile_columns) {
        length = chunk_length(p, modulo(done, p->depth));
        const bool is_last = done + length == whole_depth(p);
        ROLLED for (int64_t r = 0; r < rows; r++) {
            ROLLED for (int64_t i = 0; i < lines; i++)
                __builtin_prefetch(weights + length * p->tile_columns + (r * lines + i) * LINE, 0, 2);
            UNROLLED for (int i = 0; i < p->chunk; i += LINE) __builtin_prefetch(pieces[r + 2].inputs + i);
            float *sums = kept + (whole_depth(p) > p->chunk ? r * p->tile_columns : 0);
            if (is_last)
                foresee(args, first + r + 1, column);
            add_piece(p, pieces[r], (const Vector *)weights, done == 0, (Vector *)sums);
            if (is_last)
                finish(args, first + r, column, count, sums);
        }
    }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t blocks = ceil_over(p.rows, BLOCK_ROWS), panels = ceil_over(p.columns, p.tile_columns);
    Piece *pieces = (Piece *)(scratch + BLOCK_ROWS * p.tile_columns);
    FOR_RUNS(task, taken, blocks * panels, panels, panels) {
        const int64_t block = over(task, panels), first = over(p.rows * block, blocks),
                      rows = over(p.rows * (block + 1), blocks) - first;
        survey_rows(&p, operand_at(args, 0, 0), first, rows, pieces);
        for (int64_t i = 0; i < taken; i++)
            multiply_panel(args, &p, first, rows, (modulo(task, panels) + i) * p.tile_columns, pieces, scratch);
    }
    return 0;
}

#else
#include "passes/cpu/tiles.h"

#include <math.h>

enum {
    FEWEST_VECTORS = 8,
    PIECE_BYTES = 24 << 10,
    LEAST_DEPTH = 64,
    MOST_DEPTH = 1 << 16,
    FEWEST_ROWS = 16,
    FARTHEST = 64
};

// The weights are [1, panel, KH, KW, C, lane].
static Shape conv_steps(const Op *op) { return shape_range(shape(operand(op, 1)), 2, 5); }

OP(CPU_SPARSE_CONV, "cpu.sparse_conv", "x panels ...", TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = conv_steps)
OP(CPU_SPARSE_MATMUL, "cpu.sparse_matmul", "x panels ...", "tile:ints epilogue:expr", "out", verify_expressions, .traits = TILED_TRAITS, .steps = matmul_steps)

static bool is_zero(const Expr *expr) { return expr->kind == EXPR_CONSTANT && expr->constant.real == 0; }

static double rectified_share(const Value *value, int *budget);

// Of the elements that the expression gives, about what share comes from a relu.
static double share_of(const Expr *expr, int *budget) {
    const Expr *const *args = expr->args;
    switch (--*budget < 0 || expr->dtype != DT_F32 ? EXPR_CONSTANT : expr->kind) {
    case EXPR_MAX: return is_zero(args[0]) || is_zero(args[1]);
    case EXPR_MIN: return share_of(args[args[0]->kind == EXPR_CONSTANT], budget);
    case EXPR_LOAD: return rectified_share(expr->tensor, budget);
    case EXPR_MUL: return args[0]->kind == EXPR_LOAD || args[0] == args[1] ? share_of(args[0], budget) : 0;
    case EXPR_GUARD: return (share_of(args[1], budget) + share_of(args[2], budget)) / 2;
    default: return 0;
    }
}

static double rectified_share(const Value *value, int *budget) {
    const Op *op = value->op;
    if (defined_by(value, OP_CORE_VIEW))
        return rectified_share(operand(op, 0), budget);
    return op && (epilogue_of(op) || op->kind == OP_CORE_MAP)
               ? share_of(epilogue_of(op) ? epilogue_of(op) : body_of(op), budget)
               : 0;
}

static bool is_finite(const Value *weights) {
    bool is = true;
    const float *data = constant_data(weights);
    for (int64_t i = dim_value(element_count(weights)) - 1; i >= 0; i--)
        is &= isfinite(data[i]) != 0;
    return is;
}

// The loads of a step: its weights, its input, and some for the piece.
static double loads_for(int64_t columns, int64_t width, int lanes) {
    int64_t panels = (columns + width - 1) / width;
    return (double)panels * ((double)width / lanes + 2.5);
}

static Tile tile_for(int64_t columns, int lanes) {
    Tile best = {1, (int64_t)MOST_VECTORS * lanes};
    for (int64_t width = (int64_t)FEWEST_VECTORS * lanes; width < (int64_t)MOST_VECTORS * lanes; width += lanes)
        best.columns =
            loads_for(columns, width, lanes) < loads_for(columns, best.columns, lanes) ? width : best.columns;
    return best;
}

static double cost(Builder *b, const Op *op) {
    const double density = 0.55;
    const Value *weights = operand(op, 1), *out = result(op, 0);
    int lanes = options_of(b->module)->cpu->lanes;
    if (lanes < 8)
        return irc_decline(b, "it needs vectors of 8 lanes or more");
    if (dtype(weights) != DT_F32 || !is_constant(weights) || dim_is(element_count(weights), 0) ||
        (op->kind == OP_CORE_CONV ? groups_of(op) != 1 : rank(weights) != 2))
        return irc_decline(b, "it needs one matrix of constant f32 weights");
    int64_t columns = dim_value(shape_last(shape(weights))), depth = dim_value(element_count(weights)) / columns;
    int64_t channels = dim_value(extent(weights, rank(weights) - 2));
    if (channels < LEAST_DEPTH || depth > MOST_DEPTH || channels % lanes ||
        typical_value(element_count(out)) < (double)(FEWEST_ROWS * columns))
        return irc_decline(b, "it needs many rows, each of whole vectors and at least %d channels", LEAST_DEPTH);
    if (rectified_share(operand(op, 0), &(int){FARTHEST}) < 0.7)
        return irc_decline(b, "its input does not come from a relu");
    if (!is_finite(weights))
        return irc_decline(b, "a weight is not finite");
    return TILED_COST * density * loads_for(columns, tile_for(columns, lanes).columns, lanes) * lanes / (double)columns;
}

static bool build(Builder *b, Op *op, void *context) {
    Tile tile = tile_for(dim_value(shape_last(shape(result(op, 0)))), options_of(b->module)->cpu->lanes);
    bool is_conv = op->kind == OP_CORE_CONV;
    Value *panels = is_conv ? build_filter_panels(b, op, tile) : build_matrix_panels(b, operand(op, 1), tile, NULL);
    return replace_by_template(b, op, is_conv ? OP_CPU_SPARSE_CONV : OP_CPU_SPARSE_MATMUL, tile, panels, NULL,
                               "the input comes from a relu, and its zeros are left out");
}

// A chunk is whole vectors of any CPU, and has a bit for each element in one word.
static void describe(const Op *op, Binding *binding) {
    enum { UNIT = 16, WORD = 64, PIECE_SIZE = 16 };
    Problem *p = &binding->problem;
    if (op->kind == OP_CPU_SPARSE_CONV)
        describe_conv(op, binding);
    else
        describe_rows(op, 0, p);
    int64_t width = dim_value(p->tile_columns), depth = dim_value(p->depth);
    int64_t chunk = PIECE_BYTES / (int64_t)sizeof(float) / width / UNIT * UNIT;
    chunk = chunk < WORD ? chunk : WORD;
    PUSH(&op->module->arena, binding->own, constant(op, chunk));
    int64_t pieces = dim_value(dim_mul(p->window_height, p->window_width)) * ((depth + chunk - 1) / chunk);
    binding->scratch_bytes = constant(op, BLOCK_ROWS * (width * (int64_t)sizeof(float) + (pieces + 1) * PIECE_SIZE));
}

static const Expr *matmul_reading(const Op *op, int index) {
    return index ? NULL : load_sharing_axes(operand(op, 0), result(op, 0), rank(result(op, 0)) - 1);
}

extern const Embedded sparse_template[];
static const KernelKind kinds[] = {
    {"sparse_conv", ON_CPU, "core.conv", "skip_zeros", cost, build, OP_CPU_SPARSE_CONV, sparse_template, describe,
     .takes_offset = takes_pitch, conv_reading},
    {"sparse_matmul", ON_CPU, "core.matmul", "skip_zeros", cost, build, OP_CPU_SPARSE_MATMUL, sparse_template, describe,
     .takes_offset = takes_pitch, matmul_reading},
};

EXTENSION(registry) {
    Step step = {"skip_zeros", select_own_kernels, .conditions = AT_O2 | ON_CPU,
                 "leaves out of products the zeros that a relu has made"};
    add_pass(registry, step, IRC_BEFORE, "select_cpu_kernels");
    for (int i = 0; i < COUNT(kinds); i++)
        add_kernel(registry, &kinds[i]);
}
#endif
