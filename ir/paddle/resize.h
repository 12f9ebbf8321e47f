// What the resizes of both dialects share.
#pragma once

#include "ir/expr.h"

// The weight of a pixel at a distance: by a tent, or by the cubic convolution kernel with the parameter `a`.
const Expr *kernel_weight(const Expr *distance, bool is_cubic, double a);
