// Matmul and dense conv on dot instructions. A block of rows is first staged in the form that the instruction takes,
// each with its whole window, so that the sums see one plain matrix.
#include "dots.h"

#include "dot_instructions.h"
#include "kernels/cpu/direct.h"

#define RUN_OF(type, count) type __attribute__((ext_vector_type(count), aligned(1)))

typedef struct {
    Integers at[MAX_ROWS][MAX_VECTORS];
} Dots;

// These follow the factors in a row that is rounded.
typedef struct {
    float scale;
    int32_t offset; // what the weights' zero adds to a sum
} Group;

INLINE int64_t factor_bytes(const Problem *p) { return p->factors == BYTES ? 1 : 2; }
INLINE int64_t input_bytes(const Problem *p) { return p->rounds || p->factors == BF16_PAIRS ? sizeof(float) : 1; }
INLINE int64_t staged_at_once(const Problem *p) {
    return p->rounds ? GROUP : p->depth % PIECE == PIECE / 2 ? PIECE / 2 : PIECE;
}
INLINE int64_t padded_depth(const Problem *p) {
    return ceil_over(whole_depth(p), staged_at_once(p)) * staged_at_once(p);
}
INLINE Group *groups_of(const Problem *p, const char *row) {
    return (Group *)(row + padded_depth(p) * factor_bytes(p));
}
// Of one vector of weights, or of two with 4 bits.
INLINE int64_t stored_bytes(const Problem *p) { return LANES * (p->factors == WORDS ? 2 : 4); }
INLINE int64_t panel_bytes(const Problem *p) {
    return p->steps / (p->bits == 4 ? 2 : 1) * p->tile_columns / LANES * stored_bytes(p);
}

// A NaN or an infinity has the greatest bits, so it becomes the scale and reaches the sums.
INLINE void round_group(const Problem *p, const char *from, char *to, Group *group) {
    typedef RUN_OF(float, GROUP) Floats;
    typedef RUN_OF(int32_t, GROUP) Bits;
    typedef RUN_OF(int16_t, GROUP) Pairs;
    typedef RUN_OF(int8_t, GROUP) Codes;
    const float limit = p->factors == BYTES ? INT8_MAX : INT16_MAX, rounder = 0x1.8p23F;
    const Floats inputs = *(const Floats *)from;
    const union {
        int32_t bits;
        float value;
    } peak = {(int32_t)most(__builtin_reduce_max((Bits)inputs & INT32_MAX), 1 << 27)}; // so that its inverse is finite
    const Bits codes = (Bits)(inputs * (limit / peak.value) + rounder) - (Bits)(Floats)rounder;
    if (p->factors == BYTES)
        *(Codes *)to = __builtin_convertvector(codes, Codes);
    else
        *(Pairs *)to = __builtin_convertvector(codes, Pairs);
    *group = (Group){peak.value * (1 / limit), (int32_t)p->zero * __builtin_reduce_add(codes)};
}

INLINE void stage_piece(const Problem *p, const char *from, char *to) {
    typedef RUN_OF(uint32_t, PIECE) Bits;
    typedef RUN_OF(int16_t, PIECE) Pairs;
    typedef RUN_OF(int8_t, PIECE) Codes;
    union {
        Bits bits;
        Pairs pairs;
        Codes codes;
    } piece = {0};
    __builtin_memcpy(&piece, from, (uint64_t)(staged_at_once(p) * input_bytes(p)));
    if (p->factors == BF16_PAIRS) {
        const Bits bits = piece.bits, is_nan = (Bits)((bits & INT32_MAX) > 0x7f800000);
        piece.pairs = __builtin_convertvector(((bits + 0x7fff + (bits >> 16 & 1)) | is_nan) >> 16, Pairs);
    } else if (p->factors == WORDS) {
        piece.pairs = __builtin_convertvector(piece.codes, Pairs);
    } else {
        piece.codes ^= (int8_t)(p->flips ? INT8_MIN : 0);
    }
    __builtin_memcpy(to, &piece, (uint64_t)(staged_at_once(p) * factor_bytes(p)));
}

INLINE void stage_run(const Problem *p, const char *from, int64_t first, int64_t count, char *row) {
    _Pragma("clang loop unroll_count(2)") for (int64_t k = first; k < first + count; k += staged_at_once(p)) {
        const char *piece = from + (k - first) * input_bytes(p);
        if (p->rounds)
            round_group(p, piece, row + k * factor_bytes(p), groups_of(p, row) + over(k, GROUP));
        else
            stage_piece(p, piece, row + k * factor_bytes(p));
    }
}

// Pixels that are no whole pieces are first put end to end in `line`.
INLINE void stage_taps(const Problem *p, const char *pixels, int64_t first, int64_t count, char *line, char *staged) {
    if (p->depth % staged_at_once(p))
        __builtin_memcpy(line + first * p->depth * input_bytes(p), pixels,
                         (uint64_t)(count * p->depth * input_bytes(p)));
    else
        stage_run(p, pixels, first * p->depth, count * p->depth, staged);
}

// A tap in the padding reads `border`.
INLINE void stage_window(const Problem *p, const char *input, int64_t row, Pixel corner, const char *border, char *line,
                         char *staged) {
    const bool is_run =
        p->dilation_x == 1 && p->pitch == p->depth && corner.x >= 0 && corner.x + p->window_width <= p->in_width;
    if (p->is_pointwise)
        stage_taps(p, input + row * p->pitch * input_bytes(p), 0, 1, line, staged);
    ROLLED for (int64_t i = 0; !p->is_pointwise && i < p->window_height; i++) {
        Pixel at = {corner.image, corner.y + i * p->dilation_y, corner.x};
        const bool exists = in_range(at.y, p->in_height);
        if (exists && is_run)
            stage_taps(p, input + offset_of(p, at) * input_bytes(p), i * p->window_width, p->window_width, line,
                       staged);
        else
            ROLLED for (int64_t j = 0; j < p->window_width; j++, at.x += p->dilation_x) stage_taps(
                p, exists && in_range(at.x, p->in_width) ? input + offset_of(p, at) * input_bytes(p) : border,
                i * p->window_width + j, 1, line, staged);
    }
    if (p->depth % staged_at_once(p))
        stage_run(p, line, 0, padded_depth(p), staged);
}

INLINE Integers weights_of(const Problem *p, const char *panel, int64_t step, int v) {
    typedef RUN_OF(int8_t, 2 * LANES) Codes;
    const char *at = panel + (over(step, p->bits == 4 ? 2 : 1) * (p->tile_columns / LANES) + v) * stored_bytes(p);
    if (p->factors == WORDS)
        return (Integers) __builtin_convertvector(*(const Codes *)at, Words);
    return p->bits == 4 ? *(const Integers *)at >> 4 * (int32_t)modulo(step, 2) & 0x0f0f0f0f : *(const Integers *)at;
}

// Without dots, the sums of bytes have 16 bits, which hold those of a group with 4 bits, or of a quad with 8.
INLINE Integers add_dot(const Problem *p, Integers sums, Integers weights, Integers inputs) {
    if (p->factors != BYTES)
        return p->factors == WORDS ? sums + dot_words(p, weights, inputs)
                                   : (Integers)add_dot_bf16(p, (Vector)sums, weights, inputs);
    if (p->has_dots)
        return p->flips ? add_dot_bytes(p, sums, inputs, weights) : add_dot_bytes(p, sums, weights, inputs);
    return (Integers)((Words)sums + (Words)(p->flips ? dot_pairs(p, inputs, weights) : dot_pairs(p, weights, inputs)));
}

// Each row of the sums has a row of the input and a panel. All have the same panel; or for a single row, which would
// have too few sums under way, they have the same input and take several.
typedef struct {
    const char *weights, *inputs;
    int64_t row_bytes, panels[MAX_ROWS];
} Tile;

INLINE Integers add_step(const Problem *p, Integers sums, const Tile *t, int64_t step, int r, int v) {
    return add_dot(p, sums, weights_of(p, t->weights + t->panels[r] * panel_bytes(p), step, v),
                   ((const int32_t *)(t->inputs + r * t->row_bytes))[step]);
}

INLINE void add_steps(const Problem *p, Dots *dots, const Tile *t, int64_t first, int64_t count) {
    if (p->pairs)
        _Pragma("clang loop unroll_count(2)") for (int64_t step = first; step < first + count; step++)
            FOR_TILE (p, r, v) dots->at[r][v] += add_pairs(p, add_step(p, 0, t, step, r, v));
    else if (p->flips && !p->has_dots)
        ROLLED for (int64_t step = first; step < first + count; step += 2) FOR_TILE (p, r, v) dots->at[r][v] +=
            add_pairs(p, add_step(p, add_step(p, 0, t, step, r, v), t, step + 1, r, v));
    else
        _Pragma("clang loop unroll_count(2)") for (int64_t step = first; step < first + count; step++)
            FOR_TILE (p, r, v) dots->at[r][v] = add_step(p, dots->at[r][v], t, step, r, v);
}

INLINE void add_group(const KernelArg *args, const Problem *p, Sums *done, const Tile *t, int64_t group) {
    const int64_t steps = GROUP * factor_bytes(p) / 4;
    Dots dots;
    Sums scales;
    FOR_TILE (p, r, v)
        dots.at[r][v] = 0;
    add_steps(p, &dots, t, group * steps, steps);
    UNROLLED for (int r = 0; r < p->tile_rows; r++) decode(args, t->panels[r], group * GROUP, scales.at[r]);
    FOR_TILE (p, r, v) {
        const Group own = groups_of(p, t->inputs + r * t->row_bytes)[group];
        const Integers sums = p->factors == BYTES && !p->has_dots ? add_pairs(p, dots.at[r][v]) : dots.at[r][v];
        done->at[r][v] +=
            __builtin_convertvector(p->zero ? sums + own.offset : sums, Vector) * (scales.at[r][v] * own.scale);
    }
}

INLINE void sum_dots(const KernelArg *args, const Problem *p, Sums *done, const Tile *t) {
    if (p->rounds) {
        FOR_TILE (p, r, v)
            done->at[r][v] = 0;
        ROLLED for (int64_t group = 0; group < padded_depth(p) / GROUP; group++) add_group(args, p, done, t, group);
        return;
    }
    Dots dots, starts; // stores of a whole row at once would keep the sums out of registers
    UNROLLED for (int r = 0; p->factors != BF16_PAIRS && r < p->tile_rows; r++)
        decode(args, t->panels[r], 0, starts.at[r]);
    FOR_TILE (p, r, v)
        dots.at[r][v] = p->factors == BF16_PAIRS ? 0 : starts.at[r][v];
    add_steps(p, &dots, t, 0, p->steps);
    FOR_TILE (p, r, v)
        done->at[r][v] =
            p->factors == BF16_PAIRS ? (Vector)dots.at[r][v] : __builtin_convertvector(dots.at[r][v], Vector);
}

INLINE void finish_panel(const KernelArg *args, const Problem *p, int64_t row, int64_t panel, const Vector *sums) {
    const int64_t column = panel * p->tile_columns;
    finish(args, row, column,
           p->columns % p->tile_columns ? least(p->tile_columns, p->columns - column) : p->tile_columns,
           (const float *)sums);
}

INLINE void multiply_row(const KernelArg *args, const Problem *p, const char *staged, int64_t first, int64_t end) {
    Problem stacked = *p;
    stacked.tile_rows = ceil_over(8 * LANES, p->tile_columns);
    for (; first < end; first += stacked.tile_rows) {
        Tile tile = {args[1].pointer, staged, .row_bytes = 0};
        UNROLLED for (int r = 0; r < stacked.tile_rows; r++) tile.panels[r] = least(first + r, end - 1);
        _Alignas(64) Sums done;
        sum_dots(args, &stacked, &done, &tile);
        ROLLED for (int64_t r = 0; r < least(stacked.tile_rows, end - first); r++)
            finish_panel(args, p, 0, first + r, done.at[r]);
    }
}

// The tiles ask between them for the next panel.
INLINE void multiply_panel(const KernelArg *args, const Problem *p, const char *staged, int64_t first, int64_t end,
                           int64_t panel) {
    Tile tile = {args[1].pointer, staged, .row_bytes = p->row_bytes};
    UNROLLED for (int r = 0; r < p->tile_rows; r++) tile.panels[r] = panel;
    const int64_t lines = ceil_over(panel_bytes(p) / 64, ceil_over(end - first, p->tile_rows));
    const char *ahead = tile.weights + (panel + 1) * panel_bytes(p);
    for (int64_t row = first, taken; row < end; row += taken, tile.inputs += taken * p->row_bytes) {
        taken = rows_to_take(p, end - row);
        ROLLED for (int64_t i = 0; p->prefetches && i < lines; i++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
        UNROLLED for (int r = 0; r < p->tile_rows; r++) foresee(args, row + r, panel * p->tile_columns);
        _Alignas(64) Sums done;
        WITH_ROWS(p, taken, shorter, sum_dots(args, &shorter, &done, &tile));
        ROLLED for (int64_t r = 0; r < taken; r++) finish_panel(args, p, row + r, panel, done.at[r]);
    }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t tiles = ceil_over(p.rows, p.tile_rows), blocks = ceil_over(tiles, p.block_tiles);
    const int64_t panels = ceil_over(p.columns, p.tile_columns), line_bytes = padded_depth(&p) * input_bytes(&p);
    const char *input = (const char *)operand_at(args, 0, 0);
    char *staged = (char *)scratch, *line = staged + (p.block_tiles + 1) * p.tile_rows * p.row_bytes,
         *border = line + line_bytes;
    __builtin_memset(line + whole_depth(&p) * input_bytes(&p), 0,
                     (uint64_t)(line_bytes - whole_depth(&p) * input_bytes(&p)));
    __builtin_memset(border, (int)p.border, p.is_pointwise ? 0 : (uint64_t)(p.depth * input_bytes(&p)));
    FOR_RUNS(task, taken, blocks * panels, panels, panels) {
        const int64_t block = over(task, panels), panel = modulo(task, panels);
        const int64_t first = over(tiles * block, blocks) * p.tile_rows,
                      end = least(over(tiles * (block + 1), blocks) * p.tile_rows, p.rows);
        Pixel at = p.is_pointwise ? (Pixel){0} : pixel_of(&p, first);
        ROLLED for (int64_t row = first; row < end; row++, at = next_pixel(&p, at))
            stage_window(&p, input, row, first_tap(&p, at), border, line, staged + (row - first) * p.row_bytes);
        if (p.may_be_single && p.rows == 1) {
            multiply_row(args, &p, staged, panel, panel + taken);
            continue;
        }
        // A last tile covers rows past the block's, and what was left there may be slow to compute with.
        if (modulo(end - first, p.tile_rows))
            __builtin_memset(staged + (end - first) * p.row_bytes, 0, (uint64_t)((p.tile_rows - 1) * p.row_bytes));
        ROLLED for (int64_t i = panel; i < panel + taken; i++) multiply_panel(args, &p, staged, first, end, i);
    }
    return 0;
}

#pragma clang attribute pop
