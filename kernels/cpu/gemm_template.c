// Matmul and dense conv, a tile at a time.
#include "gemm.h"

#include "kernels/cpu/direct.h"
#include "unpacked.h"

// Some rows of one matrix, by some panels.
typedef struct {
    const float *input, *weights;
    int64_t earlier_rows; // of the matrices before
    int64_t first_row, end_row, first_panel, end_panel;
} Block;

INLINE int64_t group_panels(const Problem *p) { return ceil_over(p->columns, p->tile_columns); }
INLINE int64_t group_of(const Problem *p, int64_t panel) { return over(panel, group_panels(p)) * (p->groups > 1); }
INLINE int64_t panel_size(const Problem *p) { return whole_depth(p) * p->tile_columns; }

typedef struct {
    int64_t first, count;
} Columns;

INLINE Columns columns_of(const Problem *p, int64_t panel) {
    const int64_t group = group_of(p, panel), column = (panel - group * group_panels(p)) * p->tile_columns;
    return (Columns){group * p->columns + column,
                     p->columns % p->tile_columns ? least(p->tile_columns, p->columns - column) : p->tile_columns};
}

// Into the scratch memory, where a conv's pixel of zeros follows it.
INLINE const float *decoded_panel(const KernelArg *args, const Problem *p, int64_t index, float *scratch) {
    _Pragma("clang loop unroll_count(2)") for (int64_t k = 0; k < whole_depth(p); k++)
        decode(args, index, k, scratch + k * p->tile_columns);
    __builtin_memset(scratch + panel_size(p), 0, p->is_pointwise ? 0 : (uint64_t)p->depth * sizeof(float));
    return scratch;
}

INLINE void multiply_block(const KernelArg *args, const Problem *p, Block b, float *scratch) {
    for (int64_t index = b.first_panel; index < b.end_panel; index++) {
        const Columns columns = columns_of(p, index);
        const float *input = b.input + group_of(p, index) * p->depth;
        const float *panel = p->decodes ? decoded_panel(args, p, index, scratch) : b.weights + index * panel_size(p);
        const float *ahead = panel + panel_size(p), *zeros = p->decodes ? ahead : args[2].pointer;
        for (int64_t row = b.first_row, taken; row < b.end_row; row += taken, ahead += whole_depth(p) * p->pace) {
            taken = rows_to_take(p, b.end_row - row);
            UNROLLED for (int r = 0; r < p->tile_rows; r++) foresee(args, b.earlier_rows + row + r, columns.first);
            _Alignas(64) Sums done;
            WITH_ROWS(p, taken, shorter, sum_tile(&shorter, &done, input, zeros, panel, row, row + taken - 1, ahead));
            ROLLED for (int64_t r = 0; r < taken; r++)
                finish(args, b.earlier_rows + row + r, columns.first, columns.count, done_row(p, &done, r));
        }
    }
}

INLINE void add_chunk(const Problem *p, const float *const *inputs, const float *panel, int64_t length, bool is_first,
                      const float *ahead, Vector *kept) {
    Sums sums;
    FOR_TILE (p, r, v)
        sums.at[r][v] = is_first ? 0 : kept[r * p->tile_columns / LANES + v];
    accumulate(p, &sums, inputs, panel, length, ahead);
    FOR_TILE (p, r, v)
        kept[r * p->tile_columns / LANES + v] = sums.at[r][v];
}

// The rows past the block's, which a last tile covers, repeat its last. A short vector steps back.
INLINE void stage_rows(const Problem *p, Block b, int64_t k, int64_t length, float *staged) {
    for (int64_t row = b.first_row; row < b.end_row + p->tile_rows - 1; row++, staged += p->chunk + STAGING_GAP) {
        const float *source = b.input + least(row, b.end_row - 1) * p->pitch + k;
        ROLLED for (int64_t i = 0; i < length; i += LANES) {
            const int64_t at = least(i, length - LANES);
            *(Vector *)(staged + at) = *(const Vector *)(source + at);
            __builtin_prefetch(source + at + 4 * p->pitch);
        }
    }
}

// Whole rows and panels would not stay in the cache, and rows that lie a power of two apart would crowd its sets.
INLINE void multiply_deep_block(const KernelArg *args, const Problem *p, Block b, float *scratch) {
    const int64_t most_rows = (BLOCK_TILES + 1) * p->tile_rows;
    float *staged = scratch + most_rows * KEPT_COLUMNS + STAGING_GAP;
    ROLLED for (int64_t k = 0; k < p->depth; k += p->chunk) {
        const int64_t length = p->depth % p->chunk ? least(p->chunk, p->depth - k) : p->chunk;
        stage_rows(p, b, k, length, staged);
        for (int64_t index = b.first_panel; index < b.end_panel; index++) {
            const Columns columns = columns_of(p, index);
            const float *panel = b.weights + index * panel_size(p) + k * p->tile_columns;
            const float *ahead = index + 1 < b.end_panel ? panel + panel_size(p)
                                 : k + length < p->depth
                                     ? panel + (b.first_panel - index) * panel_size(p) + length * p->tile_columns
                                     : panel + length * p->tile_columns;
            float *kept = scratch + (index - b.first_panel) * most_rows * p->tile_columns;
            for (int64_t row = b.first_row, taken; row < b.end_row; row += taken, ahead += length * p->pace) {
                taken = rows_to_take(p, b.end_row - row);
                float *sums = kept + (row - b.first_row) * p->tile_columns;
                const float *inputs[MAX_ROWS];
                UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] =
                    staged + (row - b.first_row + r) * (p->chunk + STAGING_GAP);
                WITH_ROWS(p, taken, shorter, add_chunk(&shorter, inputs, panel, length, k == 0, ahead, (Vector *)sums));
                ROLLED for (int64_t r = 0; k + length == p->depth && r < taken; r++)
                    finish(args, b.earlier_rows + row + r, columns.first, columns.count, sums + r * p->tile_columns);
            }
        }
    }
}

INLINE int64_t few_rows(const Problem *p) { return ceil_over(2 * p->tile_rows, 3); }

// Memory gives several streams faster than one, so a few rows go back and forth between some panels.
INLINE void multiply_few_rows(const KernelArg *args, const Problem *whole, Block b) {
    enum { PANELS = 4, STEPS = 16 };
    Problem p = *whole;
    p.tile_rows = few_rows(whole), p.prefetches = 0;
    for (int64_t first = b.first_panel; first < b.end_panel; first += PANELS) {
        const int64_t panels = least(PANELS, b.end_panel - first);
        _Alignas(64) Sums kept[PANELS];
        ROLLED for (int64_t k = 0; k < p.depth; k += STEPS) {
            const float *inputs[MAX_ROWS];
            UNROLLED for (int r = 0; r < p.tile_rows; r++) inputs[r] = b.input + least(r, p.rows - 1) * p.pitch + k;
            ROLLED for (int64_t i = 0; i < panels; i++)
                add_chunk(&p, inputs, b.weights + (first + i) * panel_size(&p) + k * p.tile_columns,
                          p.depth % STEPS ? least(STEPS, p.depth - k) : STEPS, k == 0, b.weights, (Vector *)&kept[i]);
        }
        ROLLED for (int64_t i = 0; i < panels; i++) ROLLED for (int64_t r = 0; r < p.rows; r++)
            finish(args, b.earlier_rows + r, columns_of(&p, first + i).first, columns_of(&p, first + i).count,
                   (const float *)&kept[i] + r * p.tile_columns);
    }
}

// One row takes several panels at once, to have enough sums under way.
INLINE void multiply_row(const KernelArg *args, const Problem *p, Block b) {
    Problem stacked = *p;
    stacked.tile_rows = least(p->tile_rows, ceil_over(8 * LANES, p->tile_columns));
    for (int64_t index = b.first_panel; index < b.end_panel; index += stacked.tile_rows) {
        _Alignas(64) Sums sums, done;
        FOR_TILE (&stacked, r, v)
            sums.at[r][v] = 0;
        ROLLED for (int64_t k = 0; k < p->depth; k++) UNROLLED for (int r = 0; r < stacked.tile_rows; r++) {
            const int64_t panel = least(index + r, b.end_panel - 1);
            Vector decoded[MAX_VECTORS];
            if (p->decodes)
                decode(args, panel, k, decoded);
            const Vector *weights =
                p->decodes ? decoded : (const Vector *)(b.weights + panel * panel_size(p) + k * p->tile_columns);
            UNROLLED for (int v = 0; v < p->tile_columns / LANES; v++) sums.at[r][v] += b.input[k] * weights[v];
        }
        FOR_TILE (&stacked, r, v)
            done.at[r][v] = sums.at[r][v];
        ROLLED for (int64_t r = 0; r < least(stacked.tile_rows, b.end_panel - index); r++)
            finish(args, b.earlier_rows, columns_of(p, index + r).first, columns_of(p, index + r).count,
                   (const float *)done.at[r]);
    }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    if (p.has_unpacked && !p.is_packed) {
        multiply_unpacked(args, &p, part, parts, scratch);
        return 0;
    }
    const int64_t tiles = ceil_over(p.rows, p.tile_rows), blocks = ceil_over(tiles, BLOCK_TILES);
    const int64_t panels = p.groups * group_panels(&p);
    FOR_RUNS(task, taken, p.batches * blocks * panels, panels, p.chunk ? KEPT_COLUMNS / p.tile_columns : panels) {
        const int64_t batch = over(over(task, panels), blocks) * (p.batches > 1),
                      block = over(task, panels) - batch * blocks;
        const Block b = {operand_at(args, 0, batch),
                         operand_at(args, 1, batch),
                         batch * p.rows,
                         over(tiles * block, blocks) * p.tile_rows,
                         least(over(tiles * (block + 1), blocks) * p.tile_rows, p.rows),
                         modulo(task, panels),
                         modulo(task, panels) + taken};
        const Problem paced = paced_for(&p, b.end_row - b.first_row);
        if (p.may_be_few && p.rows == 1)
            multiply_row(args, &p, b);
        else if (p.may_be_few == FROM_MEMORY && p.rows <= few_rows(&p))
            multiply_few_rows(args, &p, b);
        else if (p.chunk)
            multiply_deep_block(args, &paced, b, scratch);
        else
            multiply_block(args, &paced, b, scratch);
    }
    return 0;
}
