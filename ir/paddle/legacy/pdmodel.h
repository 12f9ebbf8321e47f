// Paddle 2's saved programs, from 1.8 on, which are translated to pd_op as they are read.
#pragma once

#include "ir/ir.h"

MUST_CHECK bool read_pdmodel(Module *module, const void *bytes, size_t size);
bool is_from_pdmodel(Module *module);
