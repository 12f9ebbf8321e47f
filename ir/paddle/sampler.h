// Reading a channels-first image between its pixels. Those outside it are 0.
#pragma once

#include "ir/paddle/indexing.h"

typedef struct {
    Value *pixels;
    bool is_framed; // by zeros, so that no sample needs a guard
} Image;

// These put the channels of each pixel side by side in memory, so that a sample reads whole vectors. They leave the
// image as it lies where the `samples` of each plane would touch little of it. The first costs nothing after a conv.
Image build_plain_image(Builder *b, Value *x, const Dim *samples);
// The second is a copy, and pads the channels with zeros to this many.
Image build_framed_image(Builder *b, Value *x, const Dim *samples, const Dim *channels);
// The same tensor, but computed and stored with its second axis last.
Value *store_channels_last(Builder *b, Value *x);

// A place along one axis: the pixel at or before it, as an i64, and how far past that it is.
typedef struct {
    const Expr *pixel, *past;
} Place;

// Computes `place` along the image's `axis` once for all channels. It is written over `extents`, and read at `at`.
Place build_place(Builder *b, const Op *op, Image image, int axis, const Expr *place, Shape extents, Shape at);

// `position` gives the batch and the channel, and there is a place for each further axis. The first takes its pixel.
const Expr *sample_pixel(Image image, Position position, const Place *places);
const Expr *sample_linearly(Image image, Position position, const Place *places);
