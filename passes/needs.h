// The outputs that need each op of the outermost block, so that a run can leave out what its caller does not want. An
// op inside a branch or a loop is needed by whatever needs that.
#pragma once

#include "ir/core/core.h"

// A set of outputs has a bit for each, and those from the 64th on share the last.
#define ALL_OUTPUTS UINT64_MAX

Map find_needs(Arena *arena, Module *module);
uint64_t outputs_needing(const Map *needs, const Op *op);
// No value leads to a check, so one keeps the outputs of the op that it was made for.
uint64_t outputs_of_check(const Op *check);
void set_outputs_of_check(Op *check, uint64_t outputs);
