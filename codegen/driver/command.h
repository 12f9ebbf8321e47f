// The command line of irc and iropt, which are one program under two names.
#pragma once

#include "passes/pipeline.h"
#include "codegen/driver/targets.h"

typedef struct {
    const char *input;
    int rank;
    int64_t extents[MAX_RANK];
} Pin;

typedef struct {
    Arena arena;
    const char *program; // "irc" or "iropt"
    const char *model, *output, *params;
    Options options;
    VEC(Pin) pins;
    Targets targets;
    bool retype, emits, emits_dot;
    Stage stage;
    Names passes; // what iropt runs
    Names plugins;
    PluginOps plugin_ops;
    Names print_after;
    const char *dump_dir;
    const char *view, *script;
    Names check_feeds;
    double tolerance; // negative for the default of each dtype
    bool times_passes, prints_data;
    enum { COMPILE, SHOW_HELP, SHOW_VERSION, SHOW_CFLAGS, SHOW_TARGETS, LIST_OPTIONS, LIST_PASSES } action;
} Command;

static inline bool is_iropt(const Command *command) { return text_equal(command->program, "iropt"); }
void print_usage(const Command *command);
// A line for each option that shapes a model.bin: its name and its form.
void list_shaping_options(void);
MUST_CHECK bool parse_command(Command *command, int argc, char **argv);

// Adds what the plugins register to the command.
MUST_CHECK bool load_plugins(Command *command);
MUST_CHECK bool print_cflags(Command *command);

// Reads the model and its weights into an empty module, and applies --shape and --retype.
MUST_CHECK bool load_model(Module *module, Command *command);
// Of a path without its suffix.
int stem_length(const char *path);
Options options_for(const Command *command, ProgramId id);
// "cpu", "cuda", or the CPU level where there are several.
const char *program_name(const Command *command, ProgramId id);
MUST_CHECK bool plan_module(Module *module, const Options *options, Plan *plan);
MUST_CHECK bool generate_code(const Command *command, const Options *options, Compiled *compiled);

MUST_CHECK bool check_passes(Command *command, ProgramId id);
MUST_CHECK bool reduce_module(Command *command, Module *module);
// Adds the hooks that --print-after, --dump-dir and --time-passes ask for.
void watch_passes(Command *command, Module *module, ProgramId id, Options *options);
