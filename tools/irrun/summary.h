// What irrun prints of an output that is not saved.
#pragma once

#include "runtime/io/npy.h"

void print_summary(const Array *array, FILE *out);
