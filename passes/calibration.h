// What --precision int8 learns from sample inputs. The driver compiles the program once for each phase, and the pass
// `quantise` gives it the form that the phase needs.
#pragma once

#include "passes/coding.h"

// A product that could be quantised, and its input.
typedef struct {
    const char *name; // as --keep-f32 takes it
    int64_t channels;
    float *lows, *highs; // of each channel, with 0 among its values
    double *totals, *products,
        rows;             // sums over the rows; those of each pair of channels are null if there are too many
    double work, weights; // its multiplies, and the number of its weights
    double error;         // of the outputs, where it alone is quantised
    bool is_kept;
    const char *why_kept; // if not for its error
} Layer;

// The further outputs for each layer while OBSERVING, after the program's own. The counts are its input's rows and
// its work.
enum { OBSERVED_LOWS, OBSERVED_HIGHS, OBSERVED_TOTALS, OBSERVED_COUNTS, OBSERVED_PRODUCTS, OBSERVED_OUTPUTS };
// The further input while PROBING: a boolean for each layer, which has it quantised.
#define SWITCHES_NAME "layers to quantise"

typedef struct Calibration {
    enum { OBSERVING, PROBING, SETTLED } phase;
    Arena *arena;
    bool has_dots;     // all the levels of CPU that it is for do
    VEC(Layer) layers; // in program order; observing adds them
} Calibration;

// The first two are [columns, depth], and undo the gains of the input. The offsets are what the rounding adds to each
// column's sum on average.
typedef struct {
    float *exact, *rounded, *offsets;
    bool limits_quads;
} RoundedWeights;
// False if a weight is not finite.
bool round_weights(Arena *scratch, const Matrix *weights, const Layer *layer, const float *gains, RoundedWeights to);
