#include "codegen/driver/command.h"

#include "ir/limits.h"

#include <errno.h>
#include <stdlib.h>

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

static bool parse_target_list(Command *command, const char *text) {
    return parse_targets(&command->arena, text, &command->targets);
}

static bool parse_cpu(Command *command, const char *text) {
    return parse_cpu_levels(&command->arena, text, &command->targets);
}

static bool parse_streams(Command *command, const char *text) {
    int64_t streams;
    bool ok = parse_count(command->program, "--streams", text, MAX_STREAMS, &streams);
    command->options.streams = (int)streams;
    return ok;
}

// Without a function, an option sets a field of the command, by its form: a bool, a string, or a list of them.
typedef enum { ACTION, SWITCH, VALUE, ONE_FILE, VALUES, FILES } Form;
// Python's irrun.compile takes each option that SHAPES a model.bin, and knows them from here.
enum { PROGRAMS = IRC | IROPT, ALL = PROGRAMS | LIBIRC, COMPILERS = IRC | LIBIRC, SHAPES = 8, FIRST_CODE = 256 };
#define AT(field) .place = offsetof(Command, field)

static const struct {
    const char *name;
    int takers;
    Form form;
    bool (*parse)(Command *command, const char *text);
    size_t place; // or the action
} long_options[] = {
    {"params", ALL | SHAPES, ONE_FILE, AT(params)},
    {"target", COMPILERS | SHAPES, VALUE, .parse = parse_target_list},
    {"streams", COMPILERS | SHAPES, VALUE, .parse = parse_streams},
    {"precision", COMPILERS | SHAPES, VALUE, .parse = parse_precision},
    {"keep-f32", COMPILERS | SHAPES, VALUES, AT(options.kept_in_f32)},
    {"cpu", ALL | SHAPES, VALUE, .parse = parse_cpu},
    {"shape", ALL | SHAPES, VALUES, .parse = parse_pin},
    {"fetch", ALL | SHAPES, VALUES, AT(options.fetches)},
    {"retype", ALL | SHAPES, SWITCH, AT(retype)},
    {"emit", COMPILERS, VALUE, .parse = parse_stage},
    {"print-targets", IRC, ACTION, .place = SHOW_TARGETS},
    {"list-options", IRC, ACTION, .place = LIST_OPTIONS},
    {"pass", IROPT, VALUES, AT(passes)},
    {"list-passes", PROGRAMS, ACTION, .place = LIST_PASSES},
    {"print-after", PROGRAMS, VALUES, AT(print_after)},
    {"dump-dir", PROGRAMS, VALUE, AT(dump_dir)},
    {"print-data", ALL, SWITCH, AT(prints_data)},
    {"plugin", ALL | SHAPES, FILES, AT(plugins)},
    {"cflags", PROGRAMS, ACTION, .place = SHOW_CFLAGS},
    {"why-not", ALL, VALUES, AT(options.explained)},
    {"check", IRC, FILES, AT(check_feeds)},
    {"tolerance", IRC, VALUE, .parse = parse_tolerance},
    {"reduce", IROPT, ONE_FILE, AT(script)},
    {"view", IRC, ONE_FILE, AT(view)},
    {"time-passes", PROGRAMS, SWITCH, AT(times_passes)},
    {"disable-pass", COMPILERS | SHAPES, VALUES, AT(options.disabled)},
    {"help", PROGRAMS, ACTION, .place = SHOW_HELP},
    {"version", PROGRAMS, ACTION, .place = SHOW_VERSION},
};

void list_shaping_options(FILE *out) {
    static const char *const forms[] = {[SWITCH] = "switch", "value", "file", "values", "files"};
    for (int i = 0; i < COUNT(long_options); i++)
        if (long_options[i].takers & SHAPES)
            fprintf(out, "%s %s\n", long_options[i].name, forms[long_options[i].form]);
}

static bool parse_short_option(Command *command, int letter) {
    if (letter == 'o')
        command->output = optarg;
    else if (letter == 'h')
        command->action = SHOW_HELP;
    else if (!(command->options.optimize = text_equal(optarg, "2")) && !text_equal(optarg, "0"))
        return complain(command->program, "the levels are -O0 and -O2, not -O%s", optarg);
    return true;
}

static bool parse_long_option(Command *command, int index) {
    void *field = (char *)command + long_options[index].place;
    if (long_options[index].parse)
        return long_options[index].parse(command, optarg);
    switch (long_options[index].form) {
    case ACTION: command->action = long_options[index].place; break;
    case SWITCH: *(bool *)field = true; break;
    case VALUE:
    case ONE_FILE: *(const char **)field = optarg; break;
    default: PUSH(&command->arena, *(Strings *)field, optarg);
    }
    return true;
}

static bool take_model(Command *command, int count, char **words) {
    if (command->caller == LIBIRC && count)
        return complain(command->program, "'%s' is not an option", words[0]);
    if (command->caller != LIBIRC && count != 1)
        return complain(command->program, "%s; see --help", count ? "give only one model" : "no model is given");
    command->source.name = count ? words[0] : command->source.name;
    if (command->stage != STAGE_PLAN && (command->view || command->check_feeds.count))
        return complain(command->program, "--view and --check need the plan, and this --emit stops before it");
    if (command->options.kept_in_f32.count && command->options.precision == PRECISION_F32)
        return complain(command->program, "--keep-f32 needs a --precision other than f32");
    if (command->script && command->passes.count)
        return complain(command->program, "--reduce runs no pass; let the script do that");
    return command->output || command->caller == LIBIRC || (command->emits && !command->script) || command->view ||
           command->check_feeds.count ||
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
    struct option options[COUNT(long_options) + 1] = {0}, *next = options;
    for (int i = 0; i < COUNT(long_options); i++)
        if (long_options[i].takers & (int)command->caller)
            *next++ = (struct option){long_options[i].name, long_options[i].form > SWITCH, NULL, FIRST_CODE + i};
    const char *letters = command->caller == LIBIRC ? ":O:" : is_iropt(command) ? ":o:h" : ":o:O:h";
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (code == '?' || code == ':')
            return complain_of_option(command->program, code, argv, options);
        if (!(code < FIRST_CODE ? parse_short_option(command, code) : parse_long_option(command, code - FIRST_CODE)))
            return false;
        if (command->action == SHOW_HELP || command->action == SHOW_VERSION)
            return true;
    }
    return command->action != COMPILE || take_model(command, argc - optind, argv + optind);
}
