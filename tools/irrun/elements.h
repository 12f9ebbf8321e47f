// The elements of a tensor of any dtype, for irrun's summaries and --cast.
#pragma once

#include "runtime/irrun.h"

// A long double holds every i64 exactly.
long double tensor_element(const irc_tensor *tensor, size_t index);
// The elements in another dtype, for the caller to free. Reals are rounded to the nearest; any other change of a value
// is an error, which is reported and gives null.
void *cast_input(const char *name, const irc_tensor *tensor, irc_dtype dtype);
