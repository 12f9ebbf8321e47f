// --keep-f32
#pragma once

#include "passes/pass.h"

// Whether the kernel comes from an op that the option names.
bool is_kept(const Op *op);
// Adds to the set each such kernel. It is an error if a name fits none.
MUST_CHECK bool find_kept_ops(Module *module, Map *kept);
