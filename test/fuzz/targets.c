// What the fuzzers feed. IRC_FUZZ names one of the targets. A refusal is fine; a finding is a crash, a leak, a hang, a
// failure with no message, or a message that admits a fault in irc.
#include "codegen/driver/command.h"
#include "ir/paddle/declared.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "ir/text/read_text.h"
#include "passes/rules/rules.h"
#include "runtime/io/npy.h"
#include "runtime/irrun.h"
#include "test/fuzz/fuzz.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

static void insist(bool holds, const char *message) {
    if (holds)
        return;
    dprintf(STDOUT_FILENO, "finding: %s\n", message);
    abort();
}

// The path of a file in memory that holds these bytes, until the next call.
static const char *as_file(const void *bytes, size_t size) {
    static int descriptor;
    static char path[32];
    if (!descriptor)
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor = memfd_create("input", 0));
    insist(!ftruncate(descriptor, 0) && pwrite(descriptor, bytes, size, 0) == (ssize_t)size, "no file for the input");
    return path;
}

static const irc_registry *registry(void) {
    static Arena arena;
    static irc_registry built_in;
    if (!built_in.arena)
        built_in = built_in_registry(&arena);
    return &built_in;
}

static bool make_up_weights(Module *module) {
    static const char ones[1 << 16] = {[0 ...(1 << 16) - 1] = 1};
    Ops parameters = module_parameters(module);
    FOR_EACH (parameter, parameters) {
        const Value *value = result(*parameter, 0);
        if ((*parameter)->weights)
            continue;
        if (!value->declared || value->declared->kind != TYPE_TENSOR)
            return error_at(module, (Location){0}, "a parameter has no type");
        double bytes = dtype_size(value->declared->dtype);
        for (int i = 0; i < value->declared->shape.rank; i++) {
            const Dim *dim = value->declared->shape.dims[i];
            bytes *= dim_is_constant(dim) && dim_value(dim) > 0 ? (double)dim_value(dim) : sizeof ones;
        }
        if (bytes > (double)sizeof ones / 2)
            return error_at(module, (Location){0}, "a parameter is too large to make up");
        if (!bind_parameter(*parameter, "weights", value->declared, ones))
            return false;
    }
    return true;
}

// The input's hash chooses the options. LLVM is slow, so few inputs get as far as machine code.
static bool compile(Module *module, const irc_registry *known, uint64_t choices, FILE *nowhere) {
    Options options = {*known, .optimize = choices & 6, .cpu = cpu_target_named("x86-64-v3"), .for_gpu = choices & 8,
                       .streams = 4};
    MODULE_TABLE(module, Declarations)->retype = choices & 48;
    if (!read_program(module, (irc_bytes){0}) || !verify_as_read(module))
        return false;
    print_module(module, true, nowhere);
    if (!can_go_on(module, true) || !make_up_weights(module) || !run_pipeline(module, &options, STAGE_PLAN))
        return false;
    Compiled programs[PROGRAM_COUNT] = {{.plan = *plan_of(module)}};
    print_plan(&programs->plan, nowhere);
    if (options.for_gpu || choices >> 8 & 7)
        return true;
    if (!compile_host_code(&programs->plan, options.cpu, 1, NULL, &programs->code))
        return false;
    char *bytes;
    size_t size;
    FILE *file = open_memstream(&bytes, &size);
    write_model(programs, false, file);
    fclose(file);
    irc_error error;
    irc_model *model = irc_model_load(bytes, size, &error);
    insist(model, error.message);
    irc_model_close(model);
    free(bytes);
    return true;
}

static void read_report(const Report *report) { insist(!strstr(report->text, "this is a fault in irc"), report->text); }

static Module *begin(const char *path) {
    set_reporter(read_report);
    return module_create(path, &paddle_dialect, &registry()->ops);
}

static void end(Module *module, bool succeeded) {
    insist(succeeded || module->errors, "it failed with no message");
    module_destroy(module);
}

static void fuzz_program(const uint8_t *bytes, size_t size) {
    if (memmem(bytes, size, "fault in", strlen("fault in"))) // it would be quoted
        return;
    FILE *nowhere = fopen("/dev/null", "w");
    Module *module = begin(as_file(bytes, size));
    end(module, compile(module, registry(), XXH3_64bits(bytes, size), nowhere));
    fclose(nowhere);
}

// Rules, and after a line of dashes the program that they are tried on.
static void fuzz_rules(const uint8_t *bytes, size_t size) {
    if (memmem(bytes, size, "fault in", strlen("fault in")))
        return;
    Arena arena = {0};
    irc_registry known = built_in_registry(&arena);
    char *text = arena_copy_text(&arena, (const char *)bytes, size), *program = strstr(text, "\n-----");
    if (program)
        *program++ = 0;
    set_reporter(read_report);
    known.plugin = "fuzzed.rules";
    if (add_rules(&known, known.plugin, text) && program) {
        FILE *nowhere = fopen("/dev/null", "w");
        Module *module = module_create(as_file(program, strlen(program)), &paddle_dialect, &known.ops);
        end(module, compile(module, &known, XXH3_64bits(bytes, size), nowhere));
        fclose(nowhere);
    }
    arena_free(&arena);
}

// These parameters declare no types, so they take whatever the file holds.
static void fuzz_weights(const uint8_t *bytes, size_t size) {
    Module *module = begin("model.ir");
    insist(read_text(module, "{ (%a) = builtin.parameter () {parameter_name:\"a\"}\n"
                             "(%b) = builtin.parameter () {parameter_name:\"b\"} }"),
           "the program is refused");
    end(module, read_pdiparams(module, "weights", bytes, size));
}

static void fuzz_arrays(const uint8_t *bytes, size_t size) {
    Arrays arrays = {0}, again = {0};
    if (read_arrays(as_file(bytes, size), &arrays) && arrays.count) {
        const char *path = as_file("", 0);
        FILE *file = fopen(path, "wb");
        insist(file, "the scratch file cannot be opened");
        insist((arrays.items->name ? write_npz : write_npy)(file, &arrays), "what was read cannot be written");
        fclose(file);
        insist(read_arrays(path, &again), "what was written cannot be read");
        for (int i = 0; i < arrays.count; i++)
            insist(!memcmp(arrays.items[i].tensor.data, again.items[i].tensor.data,
                           irc_tensor_bytes(&arrays.items[i].tensor)),
                   "an array has changed");
    }
    free_arrays(&arrays);
    free_arrays(&again);
}

static size_t describe(const irc_model *model) {
    size_t length = irc_model_has_state(model);
    for (int i = 0; i < irc_input_count(model); i++)
        for (int axis = -1; axis < irc_input_type(model, i).rank; axis++)
            length += strlen(axis < 0 ? irc_input_name(model, i) : irc_input_extent(model, i, axis));
    for (int i = 0; i < irc_output_count(model); i++)
        for (int axis = -1; axis < irc_output_type(model, i).rank; axis++)
            length += strlen(axis < 0 ? irc_output_name(model, i) : irc_output_extent(model, i, axis));
    return length;
}

// A sound file may ask for any amount of time and memory to lay its weights out.
static bool starts_quickly(const Program *program) {
    double work = (double)program->made_bytes;
    for (const FileMove *move = program->moves.items; move < program->moves.items + program->moves.count; move++) {
        double points = 1;
        for (int i = 0; i < FORMAT_MOVE_LOOPS; i++)
            points *= (double)move->counts[i];
        work += (double)move->spare_bytes + fabs(points) * (double)program->moves.count;
    }
    return work < 1e8;
}

// The size and the checksum are put right, or nearly every change would stop there.
static void fuzz_model(const uint8_t *bytes, size_t size) {
    FileHeader *file = memcpy(malloc(size + 1), bytes, size);
    if (size >= sizeof *file && file->checksum) {
        file->file_size = size;
        file->checksum = XXH3_64bits(file->sections, size - offsetof(FileHeader, sections));
    }
    irc_error error = {0};
    irc_model *model = irc_model_load(file, size, &error);
    insist(model ? describe(model) < SIZE_MAX : *error.message != 0, "it failed with no message");
    if (model && starts_quickly(irc_cpu_program(model)))
        irc_context_destroy(irc_context_create(model, &(irc_options){.device = IRC_DEVICE_CPU, .threads = 1}, &error));
    irc_model_close(model);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const struct {
        const char *names;
        void (*run)(const uint8_t *, size_t);
    } targets[] = {{"text json pdmodel onnx", fuzz_program},
                   {"rules", fuzz_rules},
                   {"pdiparams", fuzz_weights},
                   {"npy npz", fuzz_arrays},
                   {"model", fuzz_model}};
    for (int i = 0; i < COUNT(targets); i++)
        if (text_is_one_of(fuzz_target(), targets[i].names)) {
            targets[i].run(bytes, size);
            return 0;
        }
    insist(false, "IRC_FUZZ must be text, json, pdmodel, onnx, rules, pdiparams, npy, npz or model");
    return 0;
}
