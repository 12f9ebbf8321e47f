// A tile of rows by columns, summed in registers: one input is broadcast and multiplied by a row of a panel of packed
// weights.
#pragma once

#include "kernels/cpu/template.h"

enum { MAX_ROWS = 8, MAX_VECTORS = 4, LINE = 16 };

typedef struct {
    Vector at[MAX_ROWS][MAX_VECTORS];
} Sums;

// A tile with fewer columns than lanes has a vector for each, which runs along the depth. Its panels are one column
// wide.
INLINE bool is_narrow(const Problem *p) { return p->tile_columns < LANES; }
INLINE int64_t panel_width(const Problem *p) { return is_narrow(p) ? 1 : p->tile_columns; }
INLINE int64_t whole_depth(const Problem *p) { return p->window_height * p->window_width * p->depth; }

#define FOR_TILE(p, r, v)                                                                                              \
    UNROLLED for (int r = 0; r < (p)->tile_rows; r++)                                                                  \
        UNROLLED for (int v = 0; v < (is_narrow(p) ? (p)->tile_columns : (p)->tile_columns / LANES); v++)

INLINE void accumulate_narrow(const Problem *p, Sums *sums, const float *const *inputs, const float *panel,
                              int64_t depth) {
    ROLLED for (int64_t k = 0; k + LANES <= depth; k += LANES) FOR_TILE (p, r, v) sums->at[r][v] +=
        *(const Vector *)(inputs[r] + k) * *(const Vector *)(panel + v * whole_depth(p) + k);
    if (depth % LANES)
        FOR_TILE (p, r, v)
            sums->at[r][v] += last_lanes(inputs[r] + depth, depth % LANES) *
                              last_lanes(panel + v * whole_depth(p) + depth, depth % LANES);
}

// Each step also asks for some cache lines from `ahead` on, so that the next panel arrives while this one is in use.
INLINE void accumulate(const Problem *p, Sums *sums, const float *const *inputs, const float *panel, int64_t depth,
                       const float *ahead) {
    if (is_narrow(p)) {
        accumulate_narrow(p, sums, inputs, panel, depth);
        return;
    }
    _Pragma("clang loop unroll_count(2)") for (int64_t k = 0; k < depth; k++) {
        const Vector *weights = (const Vector *)(panel + k * p->tile_columns);
        UNROLLED for (int line = 0; line < p->prefetches; line++)
            __builtin_prefetch(ahead + k * p->pace + line * LINE, 0, 2);
        FOR_TILE (p, r, v)
            sums->at[r][v] += inputs[r][k] * weights[v];
    }
}

// The tiles of so many rows ask between them for all of the next panel.
INLINE Problem paced_for(const Problem *p, int64_t rows) {
    Problem paced = *p;
    paced.pace = p->prefetches ? ceil_over(p->tile_columns, ceil_over(rows, p->tile_rows)) : 0;
    return paced;
}

// How many of the rows that are `left` the next tile takes. A tile of few would wait on its own sums, so the last
// several share the shortfall.
INLINE int64_t short_rows(const Problem *p) { return ceil_over(3 * p->tile_rows, 4); }
INLINE int64_t rows_to_take(const Problem *p, int64_t left) {
    const bool is_short = !p->is_whole && left <= ceil_over(left, p->tile_rows) * short_rows(p);
    return least(left, is_short ? short_rows(p) : p->tile_rows);
}

// Runs `statement` with `shorter` as the Problem whose tile has the fewest rows, of two sizes, that hold `needed`.
#define WITH_ROWS(p, needed, shorter, statement)                                                                       \
    do {                                                                                                               \
        Problem shorter = *(p);                                                                                        \
        if ((needed) > short_rows(p) || (p)->is_whole) {                                                               \
            statement;                                                                                                 \
        } else {                                                                                                       \
            shorter.tile_rows = short_rows(p);                                                                         \
            statement;                                                                                                 \
        }                                                                                                              \
    } while (0)
