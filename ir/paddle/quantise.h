// Paddle's quantisers store some parameters with other types than they declare. These find such parameters by their
// use.
#pragma once

#include "ir/ir.h"

// Steps of a grid, which may be stored as i8 and declared as floats.
bool is_only_dequantised(const Value *value);
// It is read as a row of elements, so axes of extent 1 mean nothing.
bool is_only_a_scale(const Value *value);
