// The fast Fourier transform of rows, as core ops.
#pragma once

#include "ir/paddle/family.h"

// Rows of complex numbers are [rows, parts, count]. There are two parts, or only the real one.
typedef struct {
    const Dim *length; // the rows go on with zeros up to it
    int sign;          // of the exponent
    int parts;         // how many the result needs
    const Dim *wanted; // how many of the first frequencies it needs. It may have more
} Fft;

// Unscaled, in the dtype of `x`, which is f32 or f64.
Value *build_fft(Builder *b, Value *x, Fft fft);
