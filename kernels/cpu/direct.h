// The direct sums of a tile of consecutive rows or pixels. A conv is the same sum as a matmul over each tap of its
// window, with no copy of the input.
#pragma once

#include "kernels/cpu/tile.h"

// Rows past `last` repeat it, so that a short tile needs no code of its own.
INLINE void sum_rows(const Problem *p, Sums *sums, const float *input, const float *panel, int64_t row, int64_t last,
                     const float *ahead) {
    const float *inputs[MAX_ROWS];
    UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] = input + least(row + r, last) * p->groups * p->depth;
    accumulate(p, sums, inputs, panel, p->depth, ahead);
}

// A tap that falls in the padding reads `zeros`.
INLINE void sum_windows(const Problem *p, Sums *sums, const float *input, const float *zeros, const float *panel,
                        int64_t row, int64_t last, const float *ahead) {
    const int64_t pixel = p->groups * p->depth;
    int64_t x = modulo(row, p->out_width), y = modulo(over(row, p->out_width), p->out_height);
    int64_t image = over(over(row, p->out_width), p->out_height), top[MAX_ROWS], left[MAX_ROWS], corner[MAX_ROWS];
    UNROLLED for (int r = 0; r < p->tile_rows; r++) {
        top[r] = y * p->stride_y - p->pad_top;
        left[r] = x * p->stride_x - p->pad_left;
        corner[r] = ((image * p->in_height + top[r]) * p->in_width + left[r]) * pixel;
        x += row + r < last;
        y += x == p->out_width;
        image += y == p->out_height;
        x = x == p->out_width ? 0 : x;
        y = y == p->out_height ? 0 : y;
    }
    // With few channels a tap is too short to pay for its addresses. Clear of the padding, a row of taps is one run.
    bool is_run = p->depth < LANES && p->groups == 1 && p->dilation_x == 1;
    UNROLLED for (int r = 0; r < p->tile_rows; r++) is_run &=
        left[r] >= 0 && left[r] + p->window_width <= p->in_width && top[r] >= 0 &&
        top[r] + (p->window_height - 1) * p->dilation_y < p->in_height;
    if (is_run) {
        const int64_t run = p->window_width * p->depth;
        ROLLED for (int64_t i = 0; i < p->window_height; i++) {
            const float *inputs[MAX_ROWS];
            UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] =
                input + corner[r] + i * p->dilation_y * p->in_width * pixel;
            accumulate(p, sums, inputs, panel + i * run * p->tile_columns, run, ahead + i * run * p->prefetches * LINE);
        }
        return;
    }
    ROLLED for (int64_t i = 0; i < p->window_height; i++) {
        ROLLED for (int64_t j = 0; j < p->window_width;
                    j++, panel += p->depth * p->tile_columns, ahead += p->depth * p->prefetches * LINE) {
            const int64_t down = i * p->dilation_y, right = j * p->dilation_x;
            const float *inputs[MAX_ROWS];
            UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] =
                in_range(top[r] + down, p->in_height) && in_range(left[r] + right, p->in_width)
                    ? input + corner[r] + (down * p->in_width + right) * pixel
                    : zeros;
            accumulate(p, sums, inputs, panel, p->depth, ahead);
        }
    }
}

// The epilogue runs in a loop over the copy in `done`, which frees the registers for it and keeps its code short.
INLINE void sum_tile(const Problem *p, Sums *done, const float *input, const float *zeros, const float *panel,
                     int64_t row, int64_t last, const float *ahead) {
    Sums sums;
    FOR_TILE (p, r, v)
        sums.at[r][v] = 0;
    if (p->is_pointwise)
        sum_rows(p, &sums, input, panel, row, last, ahead);
    else
        sum_windows(p, &sums, input, zeros, panel, row, last, ahead);
    FOR_TILE (p, r, v)
        done->at[r][v] = sums.at[r][v];
}
