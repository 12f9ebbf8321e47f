// On the host: the rows from `first` up to `end`. The ends of a row are repeated.
#include <stdint.h>

static int64_t clamp(int64_t i, int64_t width) { return i < 0 ? 0 : i < width ? i : width - 1; }

void median(const float *x, float *out, int64_t width, int64_t radius, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; row++)
        for (int64_t at = 0; at < width; at++) {
            // The median is the greatest element that has at most `radius` others below it.
            float best = -__builtin_inff();
            for (int64_t i = at - radius; i <= at + radius; i++) {
                float candidate = x[row * width + clamp(i, width)];
                int64_t below = 0;
                for (int64_t j = at - radius; j <= at + radius; j++)
                    below += x[row * width + clamp(j, width)] < candidate;
                best = below <= radius && candidate > best ? candidate : best;
            }
            out[row * width + at] = best;
        }
}
