// Reading an image between its pixels.
#pragma once

#include "ir/paddle/indexing.h"

// Interpolates linearly between the pixels around `places`, one for each of the axes from 2 on of a channels-first
// image. Pixels outside the image are 0. `position` gives the batch and the channel.
const Expr *sample_linearly(Value *image, Position position, const Expr *const *places);
