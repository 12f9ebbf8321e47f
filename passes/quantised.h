// Floats that are in truth 8-bit integers under a scale, as a quantised export and --precision int8 leave them.
#pragma once

#include "passes/coding.h"

// Each element is `(code - zero) * scale`.
typedef struct {
    double scale;
    int zero;
} Grid;

// A product with fewer terms spends more on staging its codes than integers save.
enum { FEWEST_INTEGER_TERMS = 32 };

// Whether the program rounds the value's elements to a grid of at most 256 steps, one of which is 0.
bool find_grid(const Value *value, Grid *grid);
static inline bool is_quantised(const Value *value) { return find_grid(value, &(Grid){0}); }
// The codes of such a value, as i8. What computed it stores them instead, and its other users decode them.
Value *build_codes(Value *value);

// AVX2 is fastest where it can add four products of bytes in 16 bits: those at the steps of the depth that have one
// quad. No input makes that saturate if the quad's positive weights add up to no more than this, and likewise its
// negative.
enum { QUAD_LIMIT = INT16_MAX / UINT8_MAX };
static inline int64_t quad_of(int64_t k) { return k / 8 * 2 + k / 2 % 2; }
// The greatest such total in a column, as a magnitude.
float heaviest_quad(const float *column, int64_t depth);

// Finds for each column the greatest step by which its weights are whole numbers of 8 bits, if there is one. The codes
// are [columns, depth], and the scales are the steps times `factor`.
bool find_weight_grid(const Matrix *weights, double factor, int8_t *codes, float *scales, Arena *scratch);
