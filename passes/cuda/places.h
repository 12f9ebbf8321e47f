// What choose_places knows of where values must lie.
#pragma once

#include "ir/core/own_reads.h"
#include "passes/pass.h"

// The set of those that the host cannot compute without waiting for the GPU.
Map find_gpu_values(Module *module);
// Whether the value comes from a kernel that has code for that device alone.
bool is_only_for(const Value *value, int device);
