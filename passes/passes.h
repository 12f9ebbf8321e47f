// The built-in passes. pipeline.h runs them.
#pragma once

#include "passes/cpu/target.h"
#include "passes/plan/plan.h"

typedef VEC(const char *) Names;

// A pass that has just run. The module has been cleared of dead code and verified.
typedef struct {
    const char *name;
    int number;     // from 1, in the order of running
    double seconds; // that the pass itself took
} PassRun;

// Called after each pass. To stop the pipeline it reports an error and returns false.
typedef struct {
    bool (*after_pass)(Module *module, const PassRun *run, void *context);
    void *context;
} PassHook;

typedef enum { PRECISION_F32, PRECISION_TF32, PRECISION_F16, PRECISION_BF16 } Precision;

typedef struct Step Step;
typedef VEC(Step) Steps;

typedef struct {
    Steps pipeline;
    bool optimize;
    const CpuTarget *cpu;
    bool for_gpu;
    int streams;
    Precision precision; // on a GPU
    Names kept_in_f32;   // ops that it spares, as "conv2d" or "conv2d:12"
    Names fetches;       // the outputs to keep, by name or as %value; none means all
    Names disabled;      // passes that the pipeline skips
    Names explained;     // passes whose patterns say why they decline
    VEC(PassHook) hooks;
} Options;

// A pass leaves a module that verifies, or reports an error and returns false.
typedef bool Pass(Module *module, const Options *options);

Pass remove_mutation, choose_outputs, lower_to_core, remove_dead_code, fold_constants, merge_duplicates,
    hoist_invariants, choose_layouts, fuse, fold_scales, merge_convs, use_winograd, select_recurrences,
    select_cpu_kernels, generate_convs, select_gpu_kernels, merge_matmuls, fuse_rows, fuse_attention, split_sums,
    lower_precision, make_views, choose_places;

// For a module that has been through the whole pipeline.
Plan make_plan(Module *module, const Options *options);
// Shares no code with what makes a plan. It reports an access that is out of order, or larger than its memory.
MUST_CHECK bool check_plan(const Plan *plan);

// Steps that the passes share.
void expand_arrays(Block *block);
// Sets each op's `needed_by`. No value leads to a check, so one keeps the outputs of the op that it was made for.
void find_needs(Module *module);
uint64_t outputs_of_check(const Op *check);
void set_outputs_of_check(Op *check, uint64_t outputs);
