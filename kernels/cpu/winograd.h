// What the Winograd kernel and the pass that transforms its weights agree on.
//
// Along one axis, a patch of `size` inputs gives `step` outputs of a filter of `size - step + 1` taps. Both are
// evaluated at 0, at pairs of points p and -p, and at infinity, in that order. A size of 1 leaves the axis as it is.
#pragma once

#include <stdint.h>

#define OWN_FIELDS(X)                                                                                                  \
    X(patch_height) X(patch_width) X(step_y) X(step_x) X(block) X(chunk) X(slice) X(levels_argument) X(direct_argument)

enum { MAX_PATCH = 8, MAX_PAIRS = 3 };

// A pixel's level is the sum of the squares of its channels, each times a gain that stands for the weights that it
// meets. A patch goes through the transforms if its levels are finite and span no more than WIDEST_OCTAVES. Gains run
// from 1 to 2^GAIN_OCTAVES, and no weight is greater than that, so then nothing overflows.
enum { WIDEST_OCTAVES = 6, GAIN_OCTAVES = 30 };

// These points keep rounding errors low: about 1e-5 of the result's root mean square at most for size 6, and 3e-5
// for 8.
static inline __attribute__((always_inline)) float winograd_point(int64_t size, int64_t pair) {
    return size == 6 ? (pair ? 1.5F : 0.625F) : pair == 0 ? 1 : pair == 1 ? 2 : 0.5F;
}

// The floats between the matrices of two points. The spare line keeps them out of each other's cache sets.
static inline __attribute__((always_inline)) int64_t winograd_stride(int64_t patches, int64_t channels) {
    return (patches * channels + 15) / 16 * 16 | 16;
}
