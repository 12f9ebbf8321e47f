// The registry's start, and running its passes.
#pragma once

#include "passes/pass.h"

#include <stdio.h>

irc_pass remove_mutation, choose_outputs, lower_to_core, fold_constants, merge_duplicates, hoist_invariants,
    choose_layouts, fuse, fold_scales, merge_convs, carry_shifts, merge_matmuls, form_gpu_groups, split_sums,
    split_attention, repeat_maps, sort_scatters, keep_loops, form_chains, lower_precision, quantise, narrow_weights,
    append_in_place, make_views, join_pieces, read_in_place, form_cpu_groups, choose_places, make_plan;
// verify_module, which also fails where an output depends on digits that Paddle's text has lost.
irc_pass verify_with_digits;
// Checks what a pass has done to the plan.
irc_pass verify_plan;
// Whether each op can take its operands where they lie. A plugin may not know that some have homes.
bool verify_homes(Module *module, KernelKinds kernels);

irc_registry built_in_registry(Arena *arena);
// The plugin stays loaded until the process ends.
MUST_CHECK bool load_plugin(irc_registry *registry, const char *path);
MUST_CHECK bool load_rules(irc_registry *registry, const char *path);

void list_passes(Steps steps, FILE *out);
// Whether the step runs under these options.
bool is_enabled(const Step *step, const Options *options);

// The pass that this process is in, if any, so that a crash can be laid to it.
typedef struct {
    Module *module;
    const Step *step;
    bool is_verifying; // what the pass has left
} Activity;
Activity current_activity(void);

// Takes a module that was read and has its weights through the passes up to `last`, verifying it after each. Both
// functions apply --fetch, however early they stop.
MUST_CHECK bool run_pipeline(Module *module, const Options *options, Stage last);
// Runs only the named passes, each after those that bring the module into the form that it works on.
MUST_CHECK bool run_passes(Module *module, const Options *options, Strings names);
