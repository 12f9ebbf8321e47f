// Rounds a calibrated product's weights to 8 bits. Channels move together, so what one weight loses in rounding can be
// made up by those that are rounded after it, as in Frantar and others' GPTQ.
#include "passes/calibration.h"
#include "passes/quantised.h"

#include <math.h>

// The covariance of the inputs after their gains, as U D U'. Row `c` of the result is column `c` of U: how much each
// earlier channel's error asks of this one. Few samples show more agreement than there is, so the diagonal is raised.
static float *factor_covariance(Arena *arena, const Layer *layer, const float *gains) {
    const int64_t size = layer->channels;
    const double doubt = 1.01 + (double)size / layer->rows, least = 1; // the rounding of the inputs adds as much
    float *factor = NEW(arena, float, size *size);
    for (int64_t c = 0; c < size; c++)
        for (int64_t j = 0; j <= c; j++) {
            double both =
                (layer->products[c * size + j] - layer->totals[c] * layer->totals[j] / layer->rows) / layer->rows;
            both *= (double)gains[c] * gains[j];
            factor[c * size + j] = (float)(j < c ? both : fmax(both, 0) * doubt + least);
        }
    for (int64_t c = size - 1; c >= 0; c--) {
        float *own = factor + c * size;
        for (int64_t j = c - 1; j >= 0; j--) {
            const float share = own[c] > least / 2 && isfinite(own[j]) ? own[j] / own[c] : 0;
            for (int64_t i = 0; i <= j; i++)
                factor[j * size + i] -= share * own[i];
            own[j] = share;
        }
    }
    return factor;
}

static float step_of(const float *column, int64_t depth, bool limits_quads) {
    float peak = limits_quads ? fmaxf(heaviest_quad(column, depth), 1e-30F) : 1e-30F;
    for (int64_t k = 0; k < depth; k++)
        peak = fmaxf(peak, fabsf(column[k]));
    return peak / INT8_MAX;
}

static float dot(const float *a, const float *b, int64_t count) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, total = 0;
    for (; count >= LANES; count -= LANES, a += LANES, b += LANES)
        for (int i = 0; i < LANES; i++)
            sums[i] += a[i] * b[i];
    for (int i = 0; i < LANES; i++)
        total += sums[i] + (i < count ? a[i] * b[i] : 0);
    return total;
}

bool round_weights(Arena *scratch, const Matrix *weights, const Layer *layer, const float *gains, RoundedWeights to) {
    const int64_t channels = layer->channels, depth = weights->depth;
    const float *factor = layer->products ? factor_covariance(scratch, layer, gains) : NULL;
    float *errors = NEW(scratch, float, channels);
    for (int64_t n = 0; n < weights->columns; n++) {
        float *exact = to.exact + n * depth, *rounded = to.rounded + n * depth, totals[2][2];
        read_column(weights, n, exact);
        for (int64_t k = 0; k < depth; k++)
            exact[k] /= gains[k % channels];
        const float step = step_of(exact, depth, to.limits_quads);
        double offset = 0;
        for (int64_t k = 0, c = 0; k < depth; k++, c = c + 1 < channels ? c + 1 : 0) {
            if (k % 8 == 0 || !to.limits_quads)
                memset(totals, 0, sizeof totals);
            const float wanted = exact[k] + (factor ? dot(factor + c * channels, errors, c) : 0);
            float *total = &totals[quad_of(k) % 2][wanted < 0],
                  size = fminf(rintf(fabsf(wanted) / step), INT8_MAX - *total);
            *total += size;
            rounded[k] = copysignf(size * step, wanted);
            errors[c] = exact[k] - rounded[k];
            offset -= (double)errors[c] * gains[c] * layer->totals[c] / layer->rows;
        }
        if (!isfinite(to.offsets[n] = (float)offset))
            return false;
    }
    return true;
}
