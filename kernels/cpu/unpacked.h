// A few rows times weights that are read once, where they lie. Memory is the limit, so they are read in its order.
#pragma once

#include "kernels/cpu/tile.h"

enum { STRIP_VECTORS = 8, STREAMS = 8, NEAR_PITCH = 256 };

// Adds `count` rows of the weights, each times its element of `x`, to some vectors of sums.
INLINE void add_strip(const Problem *p, Vector *sums, int vectors, const float *x, const float *weights,
                      int64_t count) {
    Vector held[STRIP_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) held[v] = sums[v];
    ROLLED for (int64_t k = 0; k < count; k++, weights += p->depth_pitch) {
        UNROLLED for (int v = 0; v < vectors; v += LINE / LANES)
            __builtin_prefetch(weights + 2 * STREAMS * p->depth_pitch + v * LANES, 0, 2);
        UNROLLED for (int v = 0; v < vectors; v++) held[v] += x[k] * ((const Vector *)weights)[v];
    }
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = held[v];
}

// A last, short vector steps back over columns that are done, and has its sums after theirs.
INLINE void sum_along_rows(const Problem *p, const float *x, const float *weights, int64_t columns, float *sums) {
    const int64_t vectors = over(columns, LANES), rest = modulo(columns, LANES);
    const int64_t chunk = p->depth_pitch <= NEAR_PITCH ? 4 * STREAMS : STREAMS;
    for (int64_t r = 0; r < p->rows; r++)
        ROLLED for (int64_t v = 0; v <= vectors; v++)((Vector *)(sums + r * (KEPT_COLUMNS + LANES)))[v] = 0;
    for (int64_t k = 0; k < p->depth; k += chunk)
        ROLLED for (int64_t r = 0; r < p->rows; r++) {
            const float *from = x + r * p->pitch + k, *line = weights + k * p->depth_pitch;
            Vector *own = (Vector *)(sums + r * (KEPT_COLUMNS + LANES));
            const int64_t count = least(chunk, p->depth - k);
            int64_t v = 0;
            ROLLED for (; v + STRIP_VECTORS <= vectors; v += STRIP_VECTORS)
                add_strip(p, own + v, STRIP_VECTORS, from, line + v * LANES, count);
            ROLLED for (; v + STRIP_VECTORS / 4 <= vectors; v += STRIP_VECTORS / 4)
                add_strip(p, own + v, STRIP_VECTORS / 4, from, line + v * LANES, count);
            ROLLED for (; v < vectors + (rest > 0); v++)
                add_strip(p, own + v, 1, from, line + least(v * LANES, columns - LANES), count);
        }
    for (int64_t r = 0; rest && r < p->rows; r++) {
        float *own = sums + r * (KEPT_COLUMNS + LANES);
        ROLLED for (int64_t i = vectors * LANES; i < columns; i++) own[i] = own[i + LANES - rest];
    }
}

// Each column of the weights lies together, so a sum is a dot product.
INLINE void sum_along_columns(const Problem *p, const float *x, const float *weights, int64_t columns, float *sums) {
    for (int64_t column = 0; column < columns; column += LANES)
        ROLLED for (int64_t r = 0; r < p->rows; r++) {
            const float *row = x + r * p->pitch, *own[LANES];
            Vector dots[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) dots[i] = 0, own[i] = weights + least(column + i, columns - 1) *
                                                                                         p->column_pitch;
            ROLLED for (int64_t k = 0; k + LANES <= p->depth; k += LANES) {
                UNROLLED for (int i = 0; i < LANES; i++) dots[i] +=
                    *(const Vector *)(row + k) * *(const Vector *)(own[i] + k);
                UNROLLED for (int i = 0; i < LANES; i += LINE / LANES) __builtin_prefetch(
                    own[i] + k + (2 * LANES + modulo(over(k, LANES), LINE / LANES)) * p->column_pitch, 0, 2);
            }
            if (p->depth % LANES)
                UNROLLED for (int i = 0; i < LANES; i++) dots[i] +=
                    last_lanes(row + p->depth, p->depth % LANES) * last_lanes(own[i] + p->depth, p->depth % LANES);
            *(Vector *)(sums + r * (KEPT_COLUMNS + LANES) + column) = sums_of_lanes(dots);
        }
}

INLINE void multiply_unpacked(const KernelArg *args, const Problem *p, int64_t part, int64_t parts, float *sums) {
    const int64_t panels = ceil_over(p->columns, p->tile_columns);
    FOR_RUNS(task, taken, p->batches * panels, panels, KEPT_COLUMNS / p->tile_columns) {
        const int64_t batch = over(task, panels), first = modulo(task, panels) * p->tile_columns;
        const int64_t columns = least(taken * p->tile_columns, p->columns - first);
        const float *x = operand_at(args, 0, batch), *weights = operand_at(args, 2, batch) + first * p->column_pitch;
        if (p->has_unpacked == BY_ROWS)
            sum_along_rows(p, x, weights, columns, sums);
        else
            sum_along_columns(p, x, weights, columns, sums);
        ROLLED for (int64_t r = 0; r < p->rows; r++)
            ROLLED for (int64_t column = 0; column < columns; column += p->tile_columns)
                finish(args, batch * p->rows + r, first + column, least(p->tile_columns, columns - column),
                       sums + r * (KEPT_COLUMNS + LANES) + column);
    }
}
