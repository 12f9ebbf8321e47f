// Paddle 2's saved programs, from 1.8 on, which are translated to pd_op as they are read.
#pragma once

#include "ir/ir.h"

MUST_CHECK bool read_pdmodel(Module *module, const void *bytes, size_t size);
// An op for each of the file's, with its name and place there; null for a module of another format. The inputs and
// outputs have their declared types, and an op without a translation is unknown.
Block *pdmodel_outline(Module *module);
static inline bool is_from_pdmodel(Module *module) { return pdmodel_outline(module); }
