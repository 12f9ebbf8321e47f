// One use of the compiler, as a command line asks for it: that of irc, of iropt, or the options of irc_compile.
#pragma once

#include "codegen/driver/irc.h"
#include "codegen/driver/targets.h"
#include "passes/manager.h"
#include "runtime/io/cli.h"
#include "runtime/io/npy.h"

typedef struct {
    enum { IRC = 1, IROPT = 2, LIBIRC = 4 } caller;
    irc_source source;
    FILE *out; // for the product, unless `output` names a file
    Progress *progress;
    Arena arena;
    const char *program; // the caller's name
    const char *output, *plan, *params;
    irc_bytes piped_program, piped_weights;
    Options options;
    NamedShapes pins;
    Targets targets;
    bool retype, prepacks, summarises, emits, emits_dot, emits_metadata;
    Stage stage;
    Listing listing;
    Strings passes; // what iropt runs
    Strings words, plugins;
    Strings print_after;
    const char *dump_dir;
    const char *view;
    const char *script; // of --reduce; empty where --check is the test
    Strings check_feeds, script_feeds, calibration_feeds, expected;
    double tolerance; // negative for the default of each dtype
    Strings changers; // the passes whose new parameters --check allows to change the outputs
    bool times_passes, prints_data;
    enum { COMPILE, SHOW_HELP, SHOW_VERSION, SHOW_CFLAGS, SHOW_TARGETS, LIST_OPTIONS, LIST_PASSES } action;
} Command;

static inline bool is_iropt(const Command *command) { return command->caller == IROPT; }
static inline bool lists_gpu_code(const Command *command) { return command->listing >= LISTING_CUDA; }
// The first four fields are the caller's to set.
MUST_CHECK bool parse_command(Command *command, int argc, char **argv);
// Does what it asks, but for the three things to show, and returns an exit status.
int run_command(Command *command);
MUST_CHECK bool load_plugins(Command *command);
// The path of the plugin that defines the op, or null.
static inline const char *plugin_of(const Command *command, const Op *op) {
    return map_find_text(&command->options.registry.ops_of_plugins, op->kind->name);
}
// A line for each option that shapes a model.bin: its name and its form.
void list_shaping_options(FILE *out);

// An empty module. Only the first of a command warns that Paddle misdeclares a type.
Module *new_module(const Command *command, bool is_first);
// Where nothing is given and `module->path` names a folder, it becomes that of the program in there.
MUST_CHECK bool find_program(Module *module, irc_bytes given);
// Reads `given` if it has data, and else the program that it finds.
MUST_CHECK bool read_program(Module *module, irc_bytes given);
// The whole of `given` or else of the file, with a zero after it, for the caller to free; null after an error.
char *read_file(Module *module, const char *path, irc_bytes given, int64_t limit, size_t *size);
// What the compiler printed may lack data, or be too far along to go through the pipeline again.
MUST_CHECK bool can_go_on(Module *module, bool through_pipeline);
// Reads the model and its weights into an empty module, and applies --shape and --retype.
MUST_CHECK bool load_model(Module *module, Command *command);
// The same, after read_program.
MUST_CHECK bool complete_model(Module *module, Command *command);
// Fails if the command reads that file. `option` is the one that chooses it.
MUST_CHECK bool spares_inputs(const Module *module, const Command *command, const char *path, const char *option);
Options options_for(const Command *command, ProgramId id);
// "cpu", "cuda", or the CPU level where there are several.
const char *program_name(const Command *command, ProgramId id);
MUST_CHECK bool plan_module(Module *module, const Options *options, Plan *plan);
MUST_CHECK bool generate_code(const Command *command, const Options *options, Compiled *compiled);

// The path with another suffix.
const char *beside(Arena *arena, const char *path, const char *suffix);
// `is_printed`: irc has printed the program.
MUST_CHECK bool load_weights(Module *module, Command *command, bool is_printed);
// `path` is for messages.
MUST_CHECK bool bind_arrays(Module *module, const char *path, const Arrays *arrays);
// The name of a parameter's array in an .npz.
const char *array_name(const Op *parameter);

// What becomes of a large constant's data. The last names the array that write_weights gives it.
typedef enum { DATA_LEFT_OUT, DATA_PRINTED, DATA_BESIDE } DataForm;
static inline DataForm printed_form(const Command *command) {
    return command->prints_data ? DATA_PRINTED : DATA_LEFT_OUT;
}
// As print_module, with what binds each weight safely when the text is read again.
void print_program(Module *module, DataForm form, FILE *out);
// The arrays point into the module.
MUST_CHECK bool gather_weights(Module *module, DataForm form, Arrays *arrays);
// Writes it to -o, with its weights beside it, and its feeds if there are any.
MUST_CHECK bool write_program(const Command *command, Module *module, const Arrays *feeds);
// For text that goes to -o without its weights.
MUST_CHECK bool meets_no_stale_weights(const Command *command, Module *module);
// As write_program, but for the writing, so that long work need not fail at its end.
MUST_CHECK bool could_write_program(const Command *command, Module *module, const Arrays *feeds);

// While a command with plugins is watched, a crash or an exit in one is an error that names it. Null ends that.
void watch_for_crashes(const Command *command);
// Lays those to this plugin, outside any pass, until it is null again. `when` is as "as it was loaded".
void hold_responsible(const char *plugin, const char *when);

// --emit metadata.
MUST_CHECK bool describe_model(const Command *command);
// --info.
MUST_CHECK bool summarise_model(Command *command);
// Gives the options their calibration.
MUST_CHECK bool calibrate(Command *command);
MUST_CHECK bool reduce_module(Command *command, Module *module);
// Adds the hooks that --print-after, --dump-dir and --time-passes ask for.
void watch_passes(Command *command, Module *module, ProgramId id, Options *options);
