// Reading a channels-first image between its pixels.
#pragma once

#include "ir/paddle/indexing.h"

// A place along one axis: the pixel at or before it, as an i64, and how far past that it is.
typedef struct {
    const Expr *pixel, *past;
} Place;

// Computes `place`, which is written over `extents`, once for all channels, and gives it at `at` of those extents.
// `size` is that of the image's axis.
Place build_place(Builder *b, const Expr *place, const Dim *size, Shape extents, Shape at);
// The same image, with the channels of each pixel side by side in memory, so that a sample reads whole vectors. It is
// left as it lies where at most `samples` are taken of each plane, and those would touch little of it.
Value *build_sampled_image(Builder *b, Value *image, const Dim *samples);
// Interpolates linearly between the pixels around `places`, one for each of the axes from 2 on. Pixels outside the
// image are 0. `position` gives the batch and the channel.
const Expr *sample_linearly(Value *image, Position position, const Place *places);
