// Depthwise conv. A tile is a run of pixels in one row by one vector of channels. A row of the window is unrolled, so
// an input that several pixels of the tile read is loaded once.
#include "kernels/cpu/template.h"

enum { MAX_PIXELS = 8, MAX_WIDTH = 5 };

INLINE int64_t tile_span(const Problem *p) {
    return (p->tile_rows - 1) * p->stride_x + (p->window_width - 1) * p->dilation_x + 1;
}

// Unless the tile `is_inside`, each column is tested.
INLINE void add_window_row(const Problem *p, Vector *sums, const float *input, const float *filter, int64_t left,
                           bool is_inside) {
    Vector weights[MAX_WIDTH];
    UNROLLED for (int tap = 0; tap < p->window_width; tap++) weights[tap] = *(const Vector *)(filter + tap * p->groups);
    UNROLLED for (int r = 0; r < p->tile_rows; r++) UNROLLED for (int tap = 0; tap < p->window_width; tap++) {
        const int64_t j = r * p->stride_x + tap * p->dilation_x;
        static const Vector zero;
        sums[r] += *(is_inside || in_range(left + j, p->in_width) ? (const Vector *)(input + j * p->pitch) : &zero) *
                   weights[tap];
    }
}

INLINE void sum_tile(const Problem *p, Vector *sums, const float *corner, const float *filter, int64_t top,
                     int64_t left, bool is_inside) {
    UNROLLED for (int r = 0; r < p->tile_rows; r++) sums[r] = 0;
    ROLLED for (int64_t i = 0; i < p->window_height; i++) if (in_range(top + i * p->dilation_y, p->in_height))
        add_window_row(p, sums, corner + i * p->dilation_y * p->in_width * p->pitch,
                       filter + i * p->window_width * p->groups, left, is_inside);
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const float *input = operand_at(args, 0, 0), *filter = args[1].pointer;
    const int64_t channels = p.groups;

    FOR_TASKS (line, over(p.rows, p.out_width)) {
        const int64_t image = over(line, p.out_height), top = modulo(line, p.out_height) * p.stride_y - p.pad_top;
        for (int64_t x = 0; x < p.out_width; x += p.tile_rows) {
            const int64_t left = x * p.stride_x - p.pad_left;
            const bool is_inside = left >= 0 && left + tile_span(&p) <= p.in_width && x + p.tile_rows <= p.out_width;
            const float *corner = input + ((image * p.in_height + top) * p.in_width + left) * p.pitch;

            ROLLED for (int64_t channel = 0; channel < channels; channel += LANES) {
                // A last, short vector steps back over channels that are done, and stores only the new ones.
                const int64_t count = channels % LANES ? least(LANES, channels - channel) : LANES;
                const int64_t from = channel - (LANES - count);
                Vector sums[MAX_PIXELS];
                if (is_inside) { // no test for each column, and the epilogue's loads are shared
                    sum_tile(&p, sums, corner + from, filter + from, top, left, true);
                    UNROLLED for (int r = 0; r < p.tile_rows; r++) {
                        _Alignas(64) const Vector sum = sums[r];
                        finish(args, line * p.out_width + x + r, channel, count, (const float *)&sum + (LANES - count));
                    }
                    continue;
                }
                sum_tile(&p, sums, corner + from, filter + from, top, left, false);

                _Alignas(64) Vector done[MAX_PIXELS];
                UNROLLED for (int r = 0; r < p.tile_rows; r++) done[r] = sums[r];
                ROLLED for (int64_t r = 0; r < least(p.tile_rows, p.out_width - x); r++)
                    finish(args, line * p.out_width + x + r, channel, count, (const float *)&done[r] + (LANES - count));
            }
        }
    }
    return 0;
}
