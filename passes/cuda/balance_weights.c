// Activations share much of their mean, so the rounding errors of a column of weights add up to an error that no
// pooling averages out. Rounding a few weights the other way, those that lie nearest the middle, makes that sum small.
#include "passes/cuda/ops.h"

#include <math.h>
#include <stdlib.h>

// Of an activation's variance, what the square of the shared mean is taken to be.
#define SHARED_PART 0.1

typedef struct {
    float *weight;
    double step, slack; // to its other neighbour; and how much further off that is
} Rounding;

static int least_slack_first(const void *left, const void *right) {
    const Rounding *a = left, *b = right;
    return a->slack != b->slack ? (a->slack < b->slack ? -1 : 1) : (a->weight > b->weight) - (a->weight < b->weight);
}

// The distance between the numbers of that precision around a weight.
static double spacing(float weight, Precision precision) {
    int exponent;
    frexpf(weight, &exponent);
    return fmax(ldexp(1, exponent - (precision == PRECISION_BF16 ? 8 : 11)),
                precision == PRECISION_F16 ? 0x1p-24 : 0x1p-133);
}

// A weight goes the other way where that lessens the expected square of the error in the product.
static void round_column(float *column, int64_t depth, int64_t pitch, Precision precision, Rounding *roundings) {
    double sum = 0, largest = precision == PRECISION_F16 ? 0x1p15 : 0x1p127;
    size_t count = 0;
    for (float *weight = column; weight < column + depth * pitch; weight += pitch) {
        if (!(fabsf(*weight) < largest))
            continue;
        double step = spacing(*weight, precision), nearest = rint(*weight / step) * step, error = nearest - *weight;
        *weight = (float)nearest;
        sum += error;
        if (error != 0)
            roundings[count++] = (Rounding){weight, -copysign(step, error), step - 2 * fabs(error)};
    }
    qsort(roundings, count, sizeof *roundings, least_slack_first);
    for (const Rounding *r = roundings; r < roundings + count; r++) {
        if (r->step * sum < 0 && r->slack < SHARED_PART * (2 * fabs(sum) - fabs(r->step))) {
            *r->weight = (float)(*r->weight + r->step);
            sum += r->step;
        }
    }
}

Value *build_balanced(Builder *b, Value *weights, Precision precision) {
    int64_t count = dim_value(element_count(weights)), columns = dim_value(shape_last(shape(weights)));
    float *rounded = module_allocate(b->module, (size_t)count * sizeof(float));
    if (!rounded)
        return NULL;
    Arena scratch = {0};
    Rounding *roundings = NEW(&scratch, Rounding, count / columns);
    memcpy(rounded, constant_data(weights), (size_t)count * sizeof(float));
    for (int64_t column = 0; column < columns; column++)
        round_column(rounded + column, count / columns, columns, precision, roundings);
    arena_free(&scratch);
    return build_constant(b, weights->type, rounded);
}
