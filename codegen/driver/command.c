#include "codegen/driver/command.h"

#include <stdlib.h>

static bool parse_pin(void *context, const char *text) {
    Command *command = context;
    return parse_named_shape(command->program, text, &command->arena, &command->pins);
}

static bool parse_tolerance(void *context, const char *text) {
    Command *command = context;
    char *end;
    command->tolerance = strtod(text, &end);
    return (end != text && !*end && command->tolerance >= 0) ||
           complain(command->program, "--tolerance takes a number that is not negative, not '%s'", text);
}

// Its place among the names, or -1.
static int find_name(const char *text, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (text_equal(text, names[i]))
            return i;
    return -1;
}

static bool parse_precision(void *context, const char *text) {
    Command *command = context;
    static const char *const names[] = {[PRECISION_F32] = "f32",
                                        [PRECISION_TF32] = "tf32",
                                        [PRECISION_F16] = "f16",
                                        [PRECISION_BF16] = "bf16",
                                        [PRECISION_INT8] = "int8"};
    int index = find_name(text, names, COUNT(names));
    command->options.precision = (Precision)index;
    return index >= 0 || complain(command->program, "--precision takes f32, tf32, f16, bf16 or int8, not '%s'", text);
}

static bool parse_weights(void *context, const char *text) {
    Command *command = context;
    static const char *const names[] = {[WEIGHTS_AS_GIVEN] = "", [WEIGHTS_F32] = "f32",   [WEIGHTS_F16] = "f16",
                                        [WEIGHTS_BF16] = "bf16", [WEIGHTS_INT8] = "int8", [WEIGHTS_INT4] = "int4"};
    int index = find_name(text, names, COUNT(names));
    command->options.weights = (Weights)index;
    return index > 0 || complain(command->program, "--weights takes f32, f16, bf16, int8 or int4, not '%s'", text);
}

static bool parse_products(void *context, const char *text) {
    Command *command = context;
    static const char *const names[] = {
        [PRODUCTS_BY_SIZE] = "auto", [PRODUCTS_BY_IRC] = "own", [PRODUCTS_BY_LIBRARIES] = "libraries"};
    int index = find_name(text, names, COUNT(names));
    command->options.products = (Products)index;
    return index >= 0 || complain(command->program, "--products takes auto, own or libraries, not '%s'", text);
}

static bool parse_stage(void *context, const char *text) {
    Command *command = context;
    static const struct {
        const char *name;
        Stage stage;
        Listing listing;
    } forms[] = {{"ir", STAGE_IR, LISTING_NONE},     {"core", STAGE_CORE, LISTING_NONE},
                 {"dot", STAGE_CORE, LISTING_NONE},  {"kernels", STAGE_KERNELS, LISTING_NONE},
                 {"plan", STAGE_PLAN, LISTING_NONE}, {"llvm", STAGE_PLAN, LISTING_LLVM},
                 {"asm", STAGE_PLAN, LISTING_ASM},   {"cuda", STAGE_PLAN, LISTING_CUDA},
                 {"ptx", STAGE_PLAN, LISTING_PTX},   {"metadata", STAGE_IR, LISTING_NONE}};
    command->emits_metadata = text_equal(text, "metadata");
    command->emits_dot = text_equal(text, "dot");
    for (int i = 0; i < COUNT(forms); i++)
        if (text_equal(text, forms[i].name)) {
            command->stage = forms[i].stage;
            command->listing = forms[i].listing;
            return command->emits = true;
        }
    return complain(command->program,
                    "--emit takes ir, core, kernels, plan, dot, llvm, asm, cuda, ptx or metadata, not '%s'", text);
}

static bool parse_target_list(void *context, const char *text) {
    Command *command = context;
    return parse_targets(&command->arena, text, &command->targets);
}

static bool parse_cpu(void *context, const char *text) {
    Command *command = context;
    return parse_cpu_levels(&command->arena, text, &command->targets);
}

static bool parse_streams(void *context, const char *text) {
    Command *command = context;
    int64_t streams;
    bool ok = parse_count(command->program, "--streams", text, MAX_STREAMS, &streams);
    command->options.streams = (int)streams;
    return ok;
}

static bool parse_level(void *context, const char *text) {
    Command *command = context;
    command->options.optimize = text_equal(text, "2");
    return text_is_one_of(text, "0 2") || complain(command->program, "the levels are -O0 and -O2, not -O%s", text);
}

// Python's irrun.compile takes each option that SHAPES a model.bin, and knows them from here.
enum { PROGRAMS = IRC | IROPT, ALL = PROGRAMS | LIBIRC, COMPILERS = IRC | LIBIRC, SHAPES = 8 };
#define AT(field) .place = offsetof(Command, field)

static const Option options[] = {
    {"", VALUES, AT(words), ALL},
    {"o", ONE_FILE, AT(output), PROGRAMS},
    {"O", VALUE, .takers = COMPILERS, .parse = parse_level},
    {"h", LAST_ACTION, AT(action), PROGRAMS, SHOW_HELP},
    {"params", ONE_FILE, AT(params), ALL | SHAPES},
    {"target", VALUE, .takers = ALL | SHAPES, .parse = parse_target_list},
    {"streams", VALUE, .takers = COMPILERS | SHAPES, .parse = parse_streams},
    {"precision", VALUE, .takers = COMPILERS | SHAPES, .parse = parse_precision},
    {"products", VALUE, .takers = ALL | SHAPES, .parse = parse_products},
    {"calibrate", FILES, AT(calibration_feeds), COMPILERS | SHAPES},
    {"weights", VALUE, .takers = ALL | SHAPES, .parse = parse_weights},
    {"keep-f32", VALUES, AT(options.kept_in_f32), COMPILERS | SHAPES},
    {"cpu", VALUE, .takers = ALL | SHAPES, .parse = parse_cpu},
    {"shape", VALUES, .takers = ALL | SHAPES, .parse = parse_pin},
    {"fetch", VALUES, AT(options.fetches), ALL | SHAPES},
    {"retype", SWITCH, AT(retype), ALL | SHAPES},
    {"prepack", SWITCH, AT(prepacks), COMPILERS | SHAPES},
    {"emit", VALUE, .takers = COMPILERS, .parse = parse_stage},
    {"info", SWITCH, AT(summarises), IRC},
    {"plan", ONE_FILE, AT(plan), IRC},
    {"print-targets", ACTION, AT(action), IRC, SHOW_TARGETS},
    {"list-options", ACTION, AT(action), IRC, LIST_OPTIONS},
    {"pass", VALUES, AT(passes), IROPT},
    {"list-passes", ACTION, AT(action), PROGRAMS, LIST_PASSES},
    {"print-after", VALUES, AT(print_after), PROGRAMS},
    {"dump-dir", VALUE, AT(dump_dir), PROGRAMS},
    {"print-data", SWITCH, AT(prints_data), ALL},
    {"plugin", FILES, AT(plugins), ALL | SHAPES},
    {"cflags", ACTION, AT(action), PROGRAMS, SHOW_CFLAGS},
    {"why-not", VALUES, AT(options.explained), ALL},
    {"check", FILES, AT(check_feeds), PROGRAMS},
    {"expect", FILES, AT(expected), IRC},
    {"tolerance", VALUE, .takers = PROGRAMS, .parse = parse_tolerance},
    {"may-change", VALUES, AT(changers), PROGRAMS},
    {"reduce", FILE_OR_NONE, AT(script), IROPT},
    {"feed", FILES, AT(script_feeds), IROPT},
    {"view", ONE_FILE, AT(view), IRC},
    {"time-passes", SWITCH, AT(times_passes), PROGRAMS},
    {"disable-pass", VALUES, AT(options.disabled), COMPILERS | SHAPES},
    {"help", LAST_ACTION, AT(action), PROGRAMS, SHOW_HELP},
    {"version", LAST_ACTION, AT(action), PROGRAMS, SHOW_VERSION},
};

void list_shaping_options(FILE *out) {
    static const char *const forms[] = {[SWITCH] = "switch", [VALUE] = "value", "file", "values", "files"};
    for (int i = 0; i < COUNT(options); i++)
        if (options[i].takers & SHAPES)
            fprintf(out, "%s %s\n", options[i].name, forms[options[i].form]);
}

// What is wrong with the options of --check and --reduce together, or null.
static const char *why_no_test(const Command *command) {
    bool checks = command->check_feeds.count, has_script = command->script && *command->script;
    if (!checks && (command->expected.count || command->changers.count))
        return "--expect and --may-change are for --check";
    if (!is_iropt(command))
        return NULL;
    if (command->script && checks == has_script)
        return "--reduce needs one test: a script, or --check FEED";
    if (command->script ? !checks && command->targets.is_given : checks || command->targets.is_given)
        return "iropt takes --check and --target only for --reduce --check FEED";
    if (command->script_feeds.count && !has_script)
        return "--feed is for the script of --reduce";
    return command->script && command->passes.count ? "--reduce runs no pass; its test does that" : NULL;
}

// Text under one of these names would be taken for what it is not.
static bool names_other_format(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && text_is_one_of(dot, ".json .pdmodel .pdiparams .npz .onnx");
}

static bool take_model(Command *command, int count, const char **words) {
    if (command->caller == LIBIRC && count)
        return complain(command->program, "'%s' is not an option", words[0]);
    if (command->caller != LIBIRC && count != 1)
        return complain(command->program, "%s; see --help", count ? "give only one model" : "no model is given");
    command->source.name = count ? words[0] : command->source.name;
    if (command->summarises) {
        command->stage = STAGE_IR;
        return !(command->output || command->emits || command->view || command->check_feeds.count || command->plan) ||
               complain(command->program,
                        "--info compiles nothing, so it takes no -o, --emit, --view, --check or --plan");
    }
    if (!is_iropt(command) && command->stage != STAGE_PLAN &&
        (command->view || command->check_feeds.count || command->plan))
        return complain(command->program, "--view, --check and --plan need the plan, and this --emit stops before it");
    if (command->options.kept_in_f32.count && command->options.precision == PRECISION_F32 && !command->options.weights)
        return complain(command->program, "--keep-f32 needs --weights, or a --precision other than f32");
    if ((command->options.precision == PRECISION_INT8) != (command->calibration_feeds.count > 0))
        return complain(command->program,
                        "--precision int8 and --calibrate FEED.npz go together: the sample inputs give the scales");
    if (why_no_test(command))
        return complain(command->program, "%s", why_no_test(command));
    if (command->emits && !command->emits_metadata && command->output && names_other_format(command->output))
        return complain(command->program, "it writes text and not %s files; choose another name, as in -o %s",
                        strrchr(command->output, '.'), beside(&command->arena, command->output, ".ir"));
    bool needs_no_file = command->caller == LIBIRC || command->emits || command->view || command->check_feeds.count;
    return command->output || (needs_no_file && !command->script) ||
           complain(command->program, "say where the result goes, as in -o %s",
                    command->script ? "small.ir" : "model.bin");
}

bool parse_command(Command *command, int argc, char **argv) {
    command->program = command->caller == LIBIRC ? "libirc" : is_iropt(command) ? "iropt" : "irc";
    command->options = (Options){built_in_registry(&command->arena), .optimize = true, .streams = 4};
    command->targets.levels[0] = cpu_target_of_host();
    command->tolerance = -1;
    command->emits = is_iropt(command);
    command->stage = is_iropt(command) ? STAGE_IR : STAGE_PLAN;
    return parse_options(command->program, options, COUNT(options), (int)command->caller, command, &command->arena,
                         argc, argv) &&
           (command->action != COMPILE || take_model(command, command->words.count, command->words.items));
}
