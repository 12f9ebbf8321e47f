// --check. The program as each pass leaves it is finished in the plainest way, compiled and run, so this needs to know
// no op and no kernel.
#pragma once

#include "codegen/driver/command.h"

typedef enum { RAN, DIFFERS, OUT_OF_BOUNDS, FAILS, NOT_FED, NOT_COMPILED } Outcome;

// Where a check has stopped.
typedef struct {
    Outcome outcome;
    ProgramId id;
    int step; // among those that are enabled; 0 for the ones that no program does without
} Fault;

// check_passes.c

// If `fault` is one that was found before, only that pass is checked.
MUST_CHECK bool check_passes(Command *command, ProgramId id, Fault *fault);

// check_run.c

// An op that a plugin lowers, as the lowering met it.
typedef struct {
    Location location;
    const char *name, *plugin;
    uint64_t outputs; // that need it
} PluginOp;

typedef struct {
    Options options;
    int last; // the steps up to this one run, and those that are needed; past the last one, the plan is optimised too
    const char *plugin; // of that step
    bool checks_bounds, shows_values;
    bool may_not_compile; // and says nothing then
} Recipe;

typedef struct {
    Recipe recipe;
    Command *command;
    Module *module;
    irc_model *model;
    irc_context *context;
    VEC(PluginOp) plugin_ops;
    bool is_rounded;     // --precision or --weights has been applied
    Location place;      // of an access out of bounds
    const char *problem; // unless it has run, or did not compile
} Run;

// The options with only the steps that they enable.
Options enabled_only(Arena *arena, Options options);
Outcome start_run(Run *run, Command *command, Recipe recipe, const Arrays *feeds);
// The same in two steps, of which the second may be repeated.
MUST_CHECK bool compile_run(Run *run, Command *command, Recipe recipe);
Outcome feed_run(Run *run, const Arrays *feeds);
void end_run(Run *run);
MUST_CHECK bool read_feeds(Strings files, Arrays *arrays);
// An array for each input in turn, under its name. Returns what is wrong, or null.
const char *match_feeds(Module *module, const Arrays *feeds, Arrays *matched);
// The output's index, or -1.
int output_named(const Run *run, const char *name);

// check_bounds.c

// Makes the run fail at any access that is out of bounds.
bool check_bounds(Module *module);
// What the access was and where, if that is why the module's run has failed; or else null.
const char *explain_bounds(Module *module, const irc_error *error, Location *place);

// check_survey.c

// What a step does to the program. The rest is for a plugin's that changes inputs, outputs or parameters.
typedef struct {
    bool edits;
    const char *changes; // as "the input 'x' and 2 more"
    uint64_t excused;    // the outputs that follow from new inputs, or are new
    uint64_t reweighted; // those that follow from new parameters
} Effect;
// One for each of the steps up to `last`, which must all be enabled.
MUST_CHECK bool survey_steps(Command *command, Options options, int last, Effect *effects);
static inline uint64_t output_bit(int index) { return UINT64_C(1) << (index < 63 ? index : 63); }

// check_compare.c

// How a tensor differs from a run's, or null if they agree. `was` is the verb for the first, as "should be".
const char *difference(const Run *run, const irc_tensor *first, const irc_tensor *is, const char *was);
// Notes the first inner value that differs between the two.
void note_first_value(const Run *before, const Run *after, const Arrays *feeds);
// Notes the plugins' ops that stand at `place`, or if that is null, that the outputs need. Returns their number.
int note_suspects(const Run *run, const Location *place, uint64_t outputs);
