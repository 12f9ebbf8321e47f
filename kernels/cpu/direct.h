// The direct sums of a tile of consecutive rows or pixels. A conv is the same sum as a matmul over each tap of its
// window, with no copy of the input.
#pragma once

#include "kernels/cpu/tile.h"

// Rows past `last` repeat it, so that a short tile needs no code of its own.
INLINE void sum_rows(const Problem *p, Sums *sums, const float *input, const float *panel, int64_t row, int64_t last,
                     const float *ahead) {
    const float *inputs[MAX_ROWS];
    UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] = input + least(row + r, last) * p->pitch;
    accumulate(p, sums, inputs, panel, p->depth, ahead);
}

typedef struct {
    int64_t image, y, x;
} Pixel;

INLINE Pixel pixel_of(const Problem *p, int64_t row) {
    const int64_t line = over(row, p->out_width);
    return (Pixel){over(line, p->out_height), modulo(line, p->out_height), modulo(row, p->out_width)};
}

INLINE Pixel next_pixel(const Problem *p, Pixel at) {
    at.y += ++at.x == p->out_width;
    at.image += at.y == p->out_height;
    return (Pixel){at.image, at.y == p->out_height ? 0 : at.y, at.x == p->out_width ? 0 : at.x};
}

// The input that the first tap of an output's window reads, which may lie in the padding.
INLINE Pixel first_tap(const Problem *p, Pixel at) {
    return (Pixel){at.image, at.y * p->stride_y - p->pad_top, at.x * p->stride_x - p->pad_left};
}

INLINE int64_t offset_of(const Problem *p, Pixel in) {
    return ((in.image * p->in_height + in.y) * p->in_width + in.x) * p->pitch;
}

// A tile within one line, clear of the padding on both sides. Where the pixels lie together, a row of taps is one run.
INLINE void sum_inner_windows(const Problem *p, Sums *sums, const float *input, const float *panel, Pixel corner,
                              const float *ahead) {
    const int64_t taps = p->dilation_x == 1 && p->pitch == p->depth ? p->window_width : 1;
    ROLLED for (int64_t i = 0; i < p->window_height; i++) {
        const Pixel line = {corner.image, corner.y + i * p->dilation_y, corner.x};
        if (!in_range(line.y, p->in_height))
            continue;
        ROLLED for (int64_t j = 0; j < p->window_width; j += taps) {
            const int64_t k = (i * p->window_width + j) * p->depth;
            const float *inputs[MAX_ROWS];
            UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] =
                input + offset_of(p, line) + (j * p->dilation_x + r * p->stride_x) * p->pitch;
            accumulate(p, sums, inputs, panel + k * panel_width(p), taps * p->depth, ahead + k * p->pace);
        }
    }
}

// A tap that falls in the padding reads `zeros`.
INLINE void sum_any_windows(const Problem *p, Sums *sums, const float *input, const float *zeros, const float *panel,
                            Pixel at, int64_t count, const float *ahead) {
    Pixel corners[MAX_ROWS];
    UNROLLED for (int r = 0; r < p->tile_rows; r++) {
        corners[r] = first_tap(p, at);
        at = r + 1 < count ? next_pixel(p, at) : at;
    }
    ROLLED for (int64_t tap = 0; tap < p->window_height * p->window_width; tap++) {
        const int64_t down = over(tap, p->window_width) * p->dilation_y,
                      right = modulo(tap, p->window_width) * p->dilation_x;
        const float *inputs[MAX_ROWS];
        UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] =
            in_range(corners[r].y + down, p->in_height) && in_range(corners[r].x + right, p->in_width)
                ? input + offset_of(p, corners[r]) + (down * p->in_width + right) * p->pitch
                : zeros;
        accumulate(p, sums, inputs, panel + tap * p->depth * panel_width(p), p->depth,
                   ahead + tap * p->depth * p->pace);
    }
}

INLINE void sum_windows(const Problem *p, Sums *sums, const float *input, const float *zeros, const float *panel,
                        int64_t row, int64_t last, const float *ahead) {
    const Pixel at = pixel_of(p, row), corner = first_tap(p, at);
    const int64_t reach = (p->tile_rows - 1) * p->stride_x + (p->window_width - 1) * p->dilation_x;
    // A narrow tile's sums depend on the length of its runs, and a pixel's must not depend on the tile that it is in.
    if (at.x + p->tile_rows <= p->out_width && corner.x >= 0 && corner.x + reach < p->in_width &&
        !(is_narrow(p) && p->depth % LANES))
        sum_inner_windows(p, sums, input, panel, corner, ahead);
    else
        sum_any_windows(p, sums, input, zeros, panel, at, last + 1 - row, ahead);
}

INLINE void add_up_lanes(const Problem *p, const Sums *sums, Sums *done) {
    UNROLLED for (int first = 0; first < p->tile_rows * p->tile_columns; first += LANES) {
        Vector each[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) each[i] =
            first + i < p->tile_rows * p->tile_columns
                ? sums->at[(first + i) / p->tile_columns][(first + i) % p->tile_columns]
                : 0;
        ((Vector *)done)[first / LANES] = sums_of_lanes(each);
    }
}

// The epilogue runs in a loop over the copy in `done`, which frees the registers for it and keeps its code short.
INLINE const float *done_row(const Problem *p, const Sums *done, int64_t r) {
    return is_narrow(p) ? (const float *)done + r * p->tile_columns : (const float *)done->at[r];
}

INLINE void sum_tile(const Problem *p, Sums *done, const float *input, const float *zeros, const float *panel,
                     int64_t row, int64_t last, const float *ahead) {
    Sums sums;
    FOR_TILE (p, r, v)
        sums.at[r][v] = 0;
    if (p->is_pointwise)
        sum_rows(p, &sums, input, panel, row, last, ahead);
    else
        sum_windows(p, &sums, input, zeros, panel, row, last, ahead);
    if (is_narrow(p))
        add_up_lanes(p, &sums, done);
    else
        FOR_TILE (p, r, v)
            done->at[r][v] = sums.at[r][v];
}
