// One use of the compiler, as a command line asks for it: that of irc, of iropt, or the options of irc_compile.
#pragma once

#include "codegen/driver/irc.h"
#include "codegen/driver/targets.h"
#include "passes/manager.h"
#include "runtime/io/cli.h"

typedef struct {
    const char *input;
    int rank;
    int64_t extents[MAX_RANK];
} Pin;

typedef struct {
    enum { IRC = 1, IROPT = 2, LIBIRC = 4 } caller;
    irc_source source;
    FILE *out; // for the product, unless `output` names a file
    Progress *progress;
    Arena arena;
    const char *program; // the caller's name
    const char *output, *params;
    Options options;
    VEC(Pin) pins;
    Targets targets;
    bool retype, emits, emits_dot;
    Stage stage;
    Listing listing;
    Strings passes; // what iropt runs
    Strings words, plugins;
    Strings print_after;
    const char *dump_dir;
    const char *view, *script;
    Strings check_feeds;
    double tolerance; // negative for the default of each dtype
    bool times_passes, prints_data;
    enum { COMPILE, SHOW_HELP, SHOW_VERSION, SHOW_CFLAGS, SHOW_TARGETS, LIST_OPTIONS, LIST_PASSES } action;
} Command;

static inline bool is_iropt(const Command *command) { return command->caller == IROPT; }
static inline bool lists_gpu_code(const Command *command) { return command->listing >= LISTING_CUDA; }
// The first four fields are the caller's to set.
MUST_CHECK bool parse_command(Command *command, int argc, char **argv);
// Does what it asks, but for the three things to show, and returns an exit status.
int run_command(Command *command);
// A line for each option that shapes a model.bin: its name and its form.
void list_shaping_options(FILE *out);

// An empty module. Only the first of a command warns that Paddle misdeclares a type.
Module *new_module(const Command *command, bool is_first);
// Reads `given` if it has data, and else the file or the folder that `module->path` names, which becomes the file's.
MUST_CHECK bool read_program(Module *module, irc_bytes given);
// The whole of `given` or else of the file, with a zero after it, for the caller to free; null after an error.
char *read_file(Module *module, const char *path, irc_bytes given, int64_t limit, size_t *size);
// What the compiler printed may lack data, or be too far along to go through the pipeline again.
MUST_CHECK bool can_go_on(Module *module, bool through_pipeline);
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
