// irrun's --info and --kernels.
#pragma once

#include "runtime/irrun.h"

// All print to standard output.
void print_info(const irc_model *model);
// Each launch of a generated GPU kernel, by the name that profilers show, with the ops that it came from.
void print_gpu_kernels(const irc_model *model);
// What the context holds after a run.
void print_memory_used(const irc_context *context);
