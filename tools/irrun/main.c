// The executor's command line.
#include "runtime/io/feeds.h"
#include "runtime/pool.h"
#include "tools/irrun/parts.h"

#include <errno.h>
#include <stdlib.h>

static const char usage[] =
    "usage: irrun model.bin --feed x.npy [options]\n"
    "\n"
    "  --feed FILE      a .npy for the next input, NAME=FILE for a named one, or a .npz of named arrays; may be "
    "repeated\n"
    "  --cast           convert each feed to its input's dtype\n"
    "  -o out.npz       save every output under its name (or a single output as .npy); without it, print a summary\n"
    "  --fetch NAME     compute only this output, and ask only for the inputs that it needs; may be repeated\n"
    "  --device DEVICE  auto, cpu or cuda[:N]; auto takes a GPU if the file and the machine allow\n"
    "  --no-graph       never replay GPU work as a CUDA graph\n"
    "  --tune           time the GPU libraries' plans for each new shape, and keep the choices in ~/.cache/irc\n"
    "  --threads N      by default the cores that the process may use\n"
    "  --repeat N       run N times on one context and keep the last outputs\n"
    "  --feed-back O=I  give input I of each later run the last one's output O, which stays on the device\n"
    "  --seed N         of the random ops, 0 by default; one seed gives the same draws on any device\n"
    "  --timeout S      fail a run that takes longer than S seconds\n"
    "  --info           print the inputs, outputs, targets and memory needs; with feeds, also what a run uses\n"
    "  --kernels        print the GPU kernels by the names that profilers show, and the ops that they came from\n"
    "  --bench          print the median and p95 time of a run, and the peak memory; inputs without a feed are made "
    "up\n"
    "  --shape x=1x3x8  the extents of an input that is made up, or one open extent, as in x.3=8; may be repeated\n"
    "  --profile        print the time by kind of op, and then for each instruction\n"
    "  --trace FILE     the same, and write a trace that Perfetto opens\n"
    "  --help, --version\n"
    "\n"
    "examples:\n"
    "  irrun rec.bin --info\n"
    "  irrun rec.bin --feed line.npy -o out.npz\n"
    "  irrun bert.bin --feed ids=ids.npy --feed mask=mask.npy --cast --fetch logits -o logits.npy\n"
    "  irrun rec.bin --bench --shape x=1x3x48x320 --threads 1\n";

typedef struct {
    Arena arena;
    const char *model, *output, *trace;
    Strings feeds, fetches, feedbacks;
    NamedShapes shapes;
    enum { RUN, SHOW_HELP, SHOW_VERSION } action;
    int64_t repeat; // 0 where it is not given
    bool cast, info, kernels, bench, profile;
    irc_options options;
} Command;

static bool is_measured(const Command *command) { return command->bench || command->profile; }

static bool parse_device(void *command, const char *text) {
    irc_options *chosen = &((Command *)command)->options;
    size_t digits = strncmp(text, "cuda:", 5) == 0 ? strspn(text + 5, "0123456789") : 0;
    bool is_numbered = digits >= 1 && digits <= 4 && !text[5 + digits];
    chosen->gpu = is_numbered ? (int)strtol(text + 5, NULL, 10) : 0;
    chosen->device = is_numbered || strcmp(text, "cuda") == 0 ? IRC_DEVICE_CUDA
                     : strcmp(text, "cpu") == 0               ? IRC_DEVICE_CPU
                                                              : IRC_DEVICE_AUTO;
    return chosen->device != IRC_DEVICE_AUTO || strcmp(text, "auto") == 0 ||
           complain("irrun", "--device takes auto, cpu or cuda[:N], not '%s'", text);
}

static bool parse_seed(void *command, const char *text) {
    irc_options *chosen = &((Command *)command)->options;
    errno = 0;
    chosen->seed = strtoull(text, NULL, 10);
    return (!errno && *text && !text[strspn(text, "0123456789")]) ||
           complain("irrun", "--seed takes a number from 0 to 2^64 - 1, not '%s'", text);
}

static bool parse_timeout(void *command, const char *text) {
    irc_options *chosen = &((Command *)command)->options;
    char *end;
    chosen->timeout = strtod(text, &end);
    return (!*end && chosen->timeout > 0) ||
           complain("irrun", "--timeout takes a positive number of seconds, not '%s'", text);
}

// The model, and after it further feeds.
static bool parse_word(void *context, const char *text) {
    Command *command = context;
    if (command->model)
        PUSH(&command->arena, command->feeds, text);
    command->model = command->model ? command->model : text;
    return true;
}

static bool parse_threads(void *command, const char *text) {
    int64_t threads;
    bool ok = parse_count("irrun", "--threads", text, POOL_MAX_THREADS, &threads);
    ((Command *)command)->options.threads = (int)threads;
    return ok;
}

static bool parse_repeat(void *command, const char *text) {
    return parse_count("irrun", "--repeat", text, INT32_MAX, &((Command *)command)->repeat);
}

static bool parse_made_up_shape(void *context, const char *text) {
    Command *command = context;
    return parse_named_shape("irrun", text, &command->arena, &command->shapes);
}

#define AT(field) .place = offsetof(Command, field)
static const Option options[] = {{"", VALUES, .parse = parse_word},
                                 {"o", ONE_FILE, AT(output)},
                                 {"feed", FILES, AT(feeds)},
                                 {"fetch", VALUES, AT(fetches)},
                                 {"device", VALUE, .parse = parse_device},
                                 {"no-graph", SWITCH, AT(options.no_graph)},
                                 {"tune", SWITCH, AT(options.tune)},
                                 {"feed-back", VALUES, AT(feedbacks)},
                                 {"threads", VALUE, .parse = parse_threads},
                                 {"repeat", VALUE, .parse = parse_repeat},
                                 {"bench", SWITCH, AT(bench)},
                                 {"shape", VALUES, .parse = parse_made_up_shape},
                                 {"profile", SWITCH, AT(profile)},
                                 {"trace", ONE_FILE, AT(trace)},
                                 {"seed", VALUE, .parse = parse_seed},
                                 {"cast", SWITCH, AT(cast)},
                                 {"timeout", VALUE, .parse = parse_timeout},
                                 {"info", SWITCH, AT(info)},
                                 {"kernels", SWITCH, AT(kernels)},
                                 {"h", LAST_ACTION, AT(action), .action = SHOW_HELP},
                                 {"help", LAST_ACTION, AT(action), .action = SHOW_HELP},
                                 {"version", LAST_ACTION, AT(action), .action = SHOW_VERSION}};

static bool parse_command(Command *command, int argc, char **argv) {
    if (!parse_options("irrun", options, COUNT(options), 0, command, &command->arena, argc, argv))
        return false;
    command->profile |= command->trace != NULL;
    if (command->shapes.count && !is_measured(command))
        return complain("irrun", "--shape is for the inputs that --bench and --profile make up");
    FOR_EACH (pair, command->feedbacks)
        if (!strchr(*pair, '='))
            return complain("irrun", "--feed-back takes OUTPUT=INPUT, not '%s'", *pair);
    return command->action != RUN || command->model || complain("irrun", "no model is given; see --help");
}

static bool deliver(const Command *command, Arrays *outputs) {
    if (!command->output) {
        for (int i = 0; i < outputs->count; i++)
            print_summary(&outputs->items[i], stdout);
        return flush_output("irrun", stdout);
    }
    const char *suffix = strrchr(command->output, '.');
    bool is_single = suffix && strcmp(suffix, ".npy") == 0;
    if (is_single && outputs->count != 1)
        return complain(command->output, "a .npy holds one array, but the model has %d outputs; use .npz",
                        outputs->count);
    return write_whole_file(command->output, is_single ? write_npy : write_npz, outputs);
}

static bool choose_outputs(const Command *command, const irc_model *model, bool *wanted) {
    for (int i = 0; i < irc_output_count(model); i++)
        wanted[i] = !command->fetches.count;
    FOR_EACH (name, command->fetches) {
        int index = 0;
        Guess guess = {.typed = *name};
        while (index < irc_output_count(model) && strcmp(*name, irc_output_name(model, index)) != 0)
            guess_consider(&guess, irc_output_name(model, index++));
        if (index == irc_output_count(model)) {
            complain(command->model, "there is no output named '%s'%s", *name, guess.hint);
            fputs("the model's outputs are:\n", stderr);
            for (int i = 0; i < irc_output_count(model); i++)
                fprintf(stderr, "    %s\n", irc_output_name(model, i));
            return false;
        }
        wanted[index] = true;
    }
    return true;
}

static bool run_repeatedly(Measurement m) {
    for (int64_t i = 0; i == 0 || i < m.runs; i++)
        if (!run_once(&m))
            return false;
    return true;
}

static bool measure(const Command *command, Measurement m) {
    return (!command->bench || print_benchmark(m)) && (!command->profile || print_profile(m, command->trace));
}

// One run's tensors.
typedef struct {
    irc_tensor *inputs;
    bool *wanted, *is_fed_back;
    void **made;      // for each input, its data if that is converted or made up
    void **downloads; // for each output that was left on the GPU
    Arrays feeds, outputs;
    Arena arena;
} Exchange;

// The runtime would refuse another dtype too, but cannot know of --cast.
static bool settle_dtypes(const Command *command, const irc_model *model, const irc_context *context, Exchange *x) {
    for (int i = 0; i < irc_input_count(model); i++) {
        irc_tensor wanted = irc_input_type(model, i), *given = &x->inputs[i];
        const char *name = irc_input_name(model, i);
        char texts[2][256];
        if (!irc_needs_input(context, i) || given->dtype == wanted.dtype)
            continue;
        if (!command->cast)
            return complain(command->model, "input '%s' must be %s, but was given %s; --cast converts the dtype", name,
                            irc_tensor_type(&wanted, texts[0], sizeof texts[0]),
                            irc_tensor_type(given, texts[1], sizeof texts[1]));
        if (!(x->made[i] = cast_input(name, given, wanted.dtype)))
            return false;
        given->dtype = wanted.dtype;
        given->data = x->made[i];
    }
    return true;
}

static bool arrange_feedback(const Command *command, const irc_model *model, irc_context *context, Exchange *x) {
    FOR_EACH (pair, command->feedbacks) {
        size_t length = strcspn(*pair, "=");
        int output = irc_output_count(model) - 1, input = irc_input_count(model) - 1;
        while (output >= 0 &&
               (strncmp(irc_output_name(model, output), *pair, length) != 0 || irc_output_name(model, output)[length]))
            output--;
        while (input >= 0 && strcmp(irc_input_name(model, input), *pair + length + 1) != 0)
            input--;
        if (output < 0 || input < 0)
            return complain(command->model, "--feed-back %s: there is no such %s; --info lists them", *pair,
                            output < 0 ? "output" : "input");
        irc_error error;
        if (!irc_feed_back(context, output, input, &error))
            return complain(command->model, "%s", error.message);
        x->is_fed_back[input] = true;
    }
    return true;
}

static bool collect_output(const Command *command, const irc_model *model, irc_context *context, int index,
                           Exchange *x) {
    irc_tensor tensor = irc_output(context, index);
    irc_error error;
    if (tensor.on_gpu) {
        if (!(x->downloads[index] = malloc(irc_tensor_bytes(&tensor) + 1)))
            return complain("irrun", "out of memory");
        if (!irc_copy_output(context, index, x->downloads[index], irc_tensor_bytes(&tensor), &error))
            return complain(command->model, "%s", error.message);
        tensor.data = x->downloads[index];
        tensor.on_gpu = false;
    }
    x->outputs.items[x->outputs.count++] = (Array){(char *)irc_output_name(model, index), tensor};
    return true;
}

static bool run_and_deliver(const Command *command, const irc_model *model, irc_context *context, Exchange *x) {
    if (!choose_outputs(command, model, x->wanted))
        return false;
    irc_select_outputs(context, command->fetches.count ? x->wanted : NULL);
    if (!gather_feeds(model, context, command->feeds, &x->feeds, x->inputs) ||
        (is_measured(command) &&
         !make_up_inputs(command->model, model, context, command->shapes, &x->arena, x->inputs, x->made)) ||
        !are_all_fed(model, context, x->inputs) || !settle_dtypes(command, model, context, x) ||
        !arrange_feedback(command, model, context, x))
        return false;
    Measurement m = {command->model, context, x->inputs, command->repeat, x->is_fed_back, irc_input_count(model)};
    if (!(is_measured(command) ? measure(command, m) : run_repeatedly(m)))
        return false;
    for (int i = 0; i < irc_output_count(model); i++)
        if (x->wanted[i] && !collect_output(command, model, context, i, x))
            return false;
    if (command->info)
        print_memory_used(context);
    bool is_summary_unwanted = command->info || is_measured(command);
    return flush_output("irrun", stdout) &&
           ((!command->output && is_summary_unwanted) || deliver(command, &x->outputs));
}

static bool spares_inputs(const Command *command, const char *path, const char *option) {
    if (path && is_same_file(path, command->model))
        return complain(path, "it is the model, and would be overwritten; choose another %s", option);
    for (int i = 0; path && i < command->feeds.count; i++)
        if (is_same_file(path, path_of_feed(command->feeds.items[i])))
            return complain(path, "it is a feed, and would be overwritten; choose another %s", option);
    return true;
}

static bool execute(const Command *command, const irc_model *model) {
    if (!spares_inputs(command, command->output, "-o") || !spares_inputs(command, command->trace, "--trace"))
        return false;
    if (command->info)
        print_info(model);
    if (command->kernels)
        print_gpu_kernels(model);
    if ((command->info || command->kernels) && !command->feeds.count && !command->output && !is_measured(command))
        return flush_output("irrun", stdout);
    irc_error error;
    irc_context *context = irc_context_create(model, &command->options, &error);
    if (!context)
        return complain(command->model, "%s", error.message);
    if (error.message[0])
        fprintf(stderr, "%s: warning: running on the CPU: %s\n", command->model, error.message);
    size_t inputs = (size_t)irc_input_count(model), outputs = (size_t)irc_output_count(model);
    Exchange x = {calloc(inputs + 1, sizeof *x.inputs),          calloc(outputs, sizeof *x.wanted),
                  calloc(inputs + 1, sizeof *x.is_fed_back),     (void **)calloc(inputs + 1, sizeof *x.made),
                  (void **)calloc(outputs, sizeof *x.downloads), .outputs.items = calloc(outputs, sizeof(Array))};
    bool ok = x.inputs && x.wanted && x.is_fed_back && x.downloads && x.made && x.outputs.items
                  ? run_and_deliver(command, model, context, &x)
                  : complain("irrun", "out of memory");
    for (size_t i = 0; x.made && i < inputs; i++)
        free(x.made[i]);
    for (size_t i = 0; x.downloads && i < outputs; i++)
        free(x.downloads[i]);
    free((void *)x.downloads);
    free(x.is_fed_back);
    free((void *)x.made);
    free_arrays(&x.feeds);
    arena_free(&x.arena);
    free(x.outputs.items);
    free(x.wanted);
    free(x.inputs);
    irc_context_destroy(context);
    return ok;
}

int main(int argc, char **argv) {
    set_up_process();
    static Command command; // its arena lasts as long as the process
    if (!parse_command(&command, argc, argv))
        return EXIT_BAD_USAGE;
    if (command.action != RUN)
        return fputs(command.action == SHOW_HELP ? usage : "irrun " IRC_VERSION "\n", stdout) < 0;
    irc_error error;
    irc_model *model = irc_model_open(command.model, &error);
    bool ok = model ? execute(&command, model) : complain(command.model, "%s", error.message);
    irc_model_close(model);
    return ok ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}
