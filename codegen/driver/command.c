#include "codegen/driver/command.h"

#include "ir/paddle/reader.h"
#include "runtime/io/cli.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char common_usage[] =
    "\n"
    "  --plugin FILE        load the passes and ops of a shared library; may be repeated\n"
    "  --cflags             print the C compiler's options for building one\n"
    "  --list-passes        describe the passes, in the order in which irc runs them\n"
    "  --print-after NAME   print the program to standard error after this pass, or after \"all\"\n"
    "  --dump-dir FOLDER    write the program there after each pass\n"
    "  --print-data         print the elements of large constants too\n"
    "  --why-not NAME       say why this pass leaves each op that it is offered\n"
    "  --time-passes        print each pass's time, and the number of ops that it leaves\n"
    "  --help, --version\n";

static const char irc_usage[] =
    "usage: irc MODEL -o model.bin [options]\n"
    "\n"
    "MODEL is IR text, a Paddle 3 program (.json), or a folder that holds one.\n"
    "\n"
    "  --params FILE        the weights, as .pdiparams or .npz; by default the file of the same stem\n"
    "  --target LIST        cpu, cuda (this machine's GPUs) or cuda:sm_90, joined by commas;\n"
    "                       by default cpu, and cuda too where this machine has a GPU\n"
    "  --streams N          the most CUDA streams that independent work is spread over; by default 4\n"
    "  --precision TYPE     on a GPU: f32 (the default), tf32, or f16 or bf16 for weights and activations\n"
    "  --keep-f32 OP        exempt ops from --precision, as in softmax or conv2d:12; may be repeated\n"
    "  --cpu LEVELS         native (the default), x86-64, x86-64-v3 (AVX2), x86-64-v4 (AVX-512) or aarch64;\n"
    "                       of several, joined by commas, irrun takes the best that its machine has\n"
    "  --print-targets      print --target and --cpu with this machine's GPUs and CPU spelled out\n"
    "  --list-options       print the name and form of each long option that shapes a model.bin\n"
    "  --shape x=1x3x48x-1  pin extents of an input, or open them with -1\n"
    "  --fetch NAME         keep only this output, or an inner value such as %12; may be repeated\n"
    "  --retype             take the inferred types where the program declares others\n"
    "  -O0, -O2             each op alone with no buffer reuse, or optimised (the default)\n"
    "  --emit STAGE         print the program after a stage in place of a binary: ir, core, kernels or plan;\n"
    "                       or dot, the fused graph for Graphviz\n"
    "  --view FILE.html     write a page that shows the graph, the schedule and the memory\n"
    "  --disable-pass NAME  skip this pass; may be repeated\n"
    "  --check FEED         run the program after each pass, and name the first that changes its numbers\n"
    "  --tolerance T        the relative error that --check allows; by default 1e-3, 2e-2 for 16-bit floats,\n"
    "                       and 5e-2 under --precision\n";

static const char iropt_usage[] =
    "usage: iropt MODEL [--pass NAME]... [options]\n"
    "\n"
    "Runs the named passes in the given order, and prints the program. With none it reads, verifies and prints.\n"
    "\n"
    "  --pass NAME          run this pass; a pass on core ops has the program lowered first\n"
    "  --reduce SCRIPT      shrink the program while `SCRIPT FILE` keeps failing with one status; needs -o\n"
    "  -o FILE              print to this file\n"
    "  --params, --cpu, --shape, --fetch, --retype    as for irc\n";

static const char irc_examples[] =
    "\n"
    "examples:\n"
    "  irc PP-OCRv5_mobile_rec/ -o rec.bin\n"
    "  irc rec/ --target cpu,cuda:sm_90 --cpu x86-64-v3,x86-64-v4 -o rec.bin    for other machines\n"
    "  irc rec/ --shape x=1x3x48x320 --emit plan                                the instructions for one size\n";

static const char iropt_examples[] =
    "\n"
    "examples:\n"
    "  iropt rec/ -o rec.ir                                  a Paddle export as text\n"
    "  iropt rec.ir --pass fuse --why-not fuse               one pass, and why it leaves what it leaves\n";

void print_usage(const Command *command) {
    printf("%s%s%s", is_iropt(command) ? iropt_usage : irc_usage, common_usage,
           is_iropt(command) ? iropt_examples : irc_examples);
}

static bool parse_pin(Command *command, const char *text) {
    const char *equals = strrchr(text, '='), *cursor = equals;
    Pin pin = {0};
    for (char *end; equals > text && pin.rank < MAX_FILE_RANK; cursor = end) {
        errno = 0;
        int64_t extent = pin.extents[pin.rank++] = strtoll(cursor + 1, &end, 10);
        if (end == cursor + 1 || errno || extent < -1 || (*end && *end != 'x'))
            break;
        if (!*end) {
            pin.input = arena_copy_text(&command->arena, text, (size_t)(equals - text));
            PUSH(&command->arena, command->pins, pin);
            return true;
        }
    }
    return complain(command->program, "--shape takes a name and extents, as in x=1x3x48x-1, not '%s'", text);
}

static bool parse_tolerance(Command *command, const char *text) {
    char *end;
    command->tolerance = strtod(text, &end);
    return (end != text && !*end && command->tolerance >= 0) ||
           complain(command->program, "--tolerance takes a number that is not negative, not '%s'", text);
}

static bool parse_precision(Command *command, const char *text) {
    static const char *const names[] = {
        [PRECISION_F32] = "f32", [PRECISION_TF32] = "tf32", [PRECISION_F16] = "f16", [PRECISION_BF16] = "bf16"};
    for (int i = 0; i < COUNT(names); i++)
        if (text_equal(text, names[i])) {
            command->options.precision = (Precision)i;
            return true;
        }
    return complain(command->program, "--precision takes f32, tf32, f16 or bf16, not '%s'", text);
}

static bool parse_stage(Command *command, const char *text) {
    static const char *const stages[] = {
        [STAGE_IR] = "ir", [STAGE_CORE] = "core", [STAGE_KERNELS] = "kernels", [STAGE_PLAN] = "plan"};
    command->emits_dot = text_equal(text, "dot");
    for (int i = 0; i < COUNT(stages); i++)
        if (text_equal(command->emits_dot ? "core" : text, stages[i])) {
            command->stage = (Stage)i;
            return command->emits = true;
        }
    return complain(command->program, "--emit takes ir, core, kernels, plan or dot, not '%s'", text);
}

enum {
    PARAMS = 256,
    TARGET,
    STREAMS,
    PRECISION,
    KEEP_F32,
    CPU,
    SHAPE_OPTION,
    FETCH,
    RETYPE,
    EMIT,
    PRINT_TARGETS,
    LIST_OPTIONS_OPTION,
    VERSION,
    // For pass authors
    PASS,
    LIST_PASSES_OPTION,
    PRINT_AFTER,
    DUMP_DIR,
    CHECK,
    TOLERANCE,
    REDUCE,
    VIEW,
    PLUGIN,
    CFLAGS,
    WHY_NOT,
    PRINT_DATA,
    TIME_PASSES,
    DISABLE_PASS
};
enum { IRC = 1, IROPT = 2, BOTH = IRC | IROPT };
// The form of an option that shapes a model.bin. Python's irrun.compile takes each of those, and knows them from here.
typedef enum { NOT_SHAPING, SWITCH, VALUE, VALUES, ONE_FILE, FILES } Shaping;

static const struct {
    const char *name;
    int has_value, code, programs;
    Shaping shaping;
} long_options[] = {
    {"params", required_argument, PARAMS, BOTH, ONE_FILE},
    {"target", required_argument, TARGET, IRC, VALUE},
    {"streams", required_argument, STREAMS, IRC, VALUE},
    {"precision", required_argument, PRECISION, IRC, VALUE},
    {"keep-f32", required_argument, KEEP_F32, IRC, VALUES},
    {"cpu", required_argument, CPU, BOTH, VALUE},
    {"shape", required_argument, SHAPE_OPTION, BOTH, VALUES},
    {"fetch", required_argument, FETCH, BOTH, VALUES},
    {"retype", no_argument, RETYPE, BOTH, SWITCH},
    {"emit", required_argument, EMIT, IRC, NOT_SHAPING},
    {"print-targets", no_argument, PRINT_TARGETS, IRC, NOT_SHAPING},
    {"list-options", no_argument, LIST_OPTIONS_OPTION, IRC, NOT_SHAPING},
    {"pass", required_argument, PASS, IROPT, NOT_SHAPING},
    {"list-passes", no_argument, LIST_PASSES_OPTION, BOTH, NOT_SHAPING},
    {"print-after", required_argument, PRINT_AFTER, BOTH, NOT_SHAPING},
    {"dump-dir", required_argument, DUMP_DIR, BOTH, NOT_SHAPING},
    {"print-data", no_argument, PRINT_DATA, BOTH, NOT_SHAPING},
    {"plugin", required_argument, PLUGIN, BOTH, FILES},
    {"cflags", no_argument, CFLAGS, BOTH, NOT_SHAPING},
    {"why-not", required_argument, WHY_NOT, BOTH, NOT_SHAPING},
    {"check", required_argument, CHECK, IRC, NOT_SHAPING},
    {"tolerance", required_argument, TOLERANCE, IRC, NOT_SHAPING},
    {"reduce", required_argument, REDUCE, IROPT, NOT_SHAPING},
    {"view", required_argument, VIEW, IRC, NOT_SHAPING},
    {"time-passes", no_argument, TIME_PASSES, BOTH, NOT_SHAPING},
    {"disable-pass", required_argument, DISABLE_PASS, IRC, VALUES},
    {"help", no_argument, 'h', BOTH, NOT_SHAPING},
    {"version", no_argument, VERSION, BOTH, NOT_SHAPING},
};

void list_shaping_options(void) {
    static const char *const forms[] = {
        [SWITCH] = "switch", [VALUE] = "value", [VALUES] = "values", [ONE_FILE] = "file", [FILES] = "files"};
    for (int i = 0; i < COUNT(long_options); i++)
        if (long_options[i].shaping != NOT_SHAPING)
            printf("%s %s\n", long_options[i].name, forms[long_options[i].shaping]);
}

static bool parse_option(Command *command, int code) {
    switch (code) {
    case 'o': command->output = optarg; return true;
    case PARAMS: command->params = optarg; return true;
    case RETYPE: command->retype = true; return true;
    case FETCH: PUSH(&command->arena, command->options.fetches, optarg); return true;
    case TARGET: return parse_targets(&command->arena, optarg, &command->targets);
    case STREAMS: {
        int64_t streams;
        bool ok = parse_count(command->program, "--streams", optarg, MAX_STREAMS, &streams);
        command->options.streams = (int)streams;
        return ok;
    }
    case PRECISION: return parse_precision(command, optarg);
    case KEEP_F32: PUSH(&command->arena, command->options.kept_in_f32, optarg); return true;
    case SHAPE_OPTION: return parse_pin(command, optarg);
    case PASS: PUSH(&command->arena, command->passes, optarg); return true;
    case LIST_PASSES_OPTION: command->action = LIST_PASSES; return true;
    case PRINT_AFTER: PUSH(&command->arena, command->print_after, optarg); return true;
    case DUMP_DIR: command->dump_dir = optarg; return true;
    case PRINT_DATA: command->prints_data = true; return true;
    case PLUGIN: PUSH(&command->arena, command->plugins, optarg); return true;
    case CFLAGS: command->action = SHOW_CFLAGS; return true;
    case WHY_NOT: PUSH(&command->arena, command->options.explained, optarg); return true;
    case CHECK: PUSH(&command->arena, command->check_feeds, optarg); return true;
    case TOLERANCE: return parse_tolerance(command, optarg);
    case REDUCE: command->script = optarg; return true;
    case VIEW: command->view = optarg; return true;
    case TIME_PASSES: command->times_passes = true; return true;
    case DISABLE_PASS: PUSH(&command->arena, command->options.disabled, optarg); return true;
    case 'h': command->action = SHOW_HELP; return true;
    case VERSION: command->action = SHOW_VERSION; return true;
    case EMIT: return parse_stage(command, optarg);
    case 'O':
        command->options.optimize = text_equal(optarg, "2");
        return text_is_one_of(optarg, "0 2") ||
               complain(command->program, "the levels are -O0 and -O2, not -O%s", optarg);
    case LIST_OPTIONS_OPTION: command->action = LIST_OPTIONS; return true;
    case PRINT_TARGETS: command->action = SHOW_TARGETS; return true;
    default: assert(code == CPU); return parse_cpu_levels(&command->arena, optarg, &command->targets);
    }
}

static bool take_model(Command *command, int count, char **words) {
    if (count != 1)
        return complain(command->program, "%s; see --help", count ? "give only one model" : "no model is given");
    command->model = words[0];
    if (command->stage != STAGE_PLAN && (command->view || command->check_feeds.count))
        return complain(command->program, "--view and --check need the plan, and this --emit stops before it");
    if (command->options.kept_in_f32.count && command->options.precision == PRECISION_F32)
        return complain(command->program, "--keep-f32 needs a --precision other than f32");
    if (command->script && command->passes.count)
        return complain(command->program, "--reduce runs no pass; let the script do that");
    return command->output || (command->emits && !command->script) || command->view || command->check_feeds.count ||
           complain(command->program, "say where the result goes, as in -o %s",
                    command->script ? "small.ir" : "model.bin");
}

bool parse_command(Command *command, int argc, char **argv) {
    command->program = argc && text_starts_with(basename(argv[0]), "iropt") ? "iropt" : "irc";
    command->options = (Options){built_in_pipeline(&command->arena), .optimize = true, .streams = 4};
    command->targets.levels[0] = cpu_target_of_host();
    command->tolerance = -1;
    command->emits = is_iropt(command);
    command->stage = is_iropt(command) ? STAGE_IR : STAGE_PLAN;
    struct option options[COUNT(long_options) + 1] = {0}, *next = options;
    for (int i = 0; i < COUNT(long_options); i++)
        if (long_options[i].programs & (is_iropt(command) ? IROPT : IRC))
            *next++ = (struct option){long_options[i].name, long_options[i].has_value, NULL, long_options[i].code};
    for (int code; (code = getopt_long(argc, argv, is_iropt(command) ? ":o:h" : ":o:O:h", options, NULL)) != -1;) {
        if (code == '?' || code == ':')
            return complain_of_option(command->program, code, argv, options);
        if (!parse_option(command, code))
            return false;
        if (command->action == SHOW_HELP || command->action == SHOW_VERSION)
            return true;
    }
    return command->action != COMPILE || take_model(command, argc - optind, argv + optind);
}
