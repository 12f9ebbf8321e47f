// A program as text that finds its own weights again, and the files beside it that hold them.
#include "codegen/driver/command.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"

#include <sys/stat.h>

static bool has_data_beside(const Op *op, DataForm form) {
    return form == DATA_BESIDE && op->kind == OP_CORE_CONSTANT && constant_data(result(op, 0)) &&
           dim_value(element_count(result(op, 0))) > MOST_ELEMENTS_SHOWN;
}

// It is named after its data, so that no other stage's file can stand in for its own.
static const char *constant_name(const Op *op) {
    return module_text(op->module, "constant_%016lx", data_digest(result(op, 0), constant_data(result(op, 0))));
}

void print_program(Module *module, DataForm form, FILE *out) {
    int64_t edits = module->edits;
    Ops marked = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_PARAMETER | IS_CORE)) {
        if (is_core(*op) ? !has_data_beside(*op, form) : !is_stored(*op))
            continue;
        set_string(*op, is_core(*op) ? "array" : "record", is_core(*op) ? constant_name(*op) : record_of(*op));
        PUSH(&module->scratch, marked, *op);
    }
    print_module(module, form == DATA_PRINTED, out);
    FOR_EACH (op, marked)
        attr_remove(*op, is_core(*op) ? "array" : "record");
    module->edits = edits;
}

bool gather_weights(Module *module, DataForm form, Arrays *arrays) {
    Ops ops = list_ops(&module->scratch, module->body, IS_PARAMETER | IS_CORE);
    *arrays = (Arrays){.items = NEW(&module->arena, Array, ops.count)};
    Map seen = {0};
    FOR_EACH (op, ops) {
        if (!(*op)->weights && !has_data_beside(*op, form))
            continue;
        const Value *value = result(*op, 0);
        const char *name = is_core(*op) ? constant_name(*op) : array_name(*op);
        const Op *namesake = map_find_text(&seen, name);
        if (namesake && !is_core(*op) &&
            data_digest(value, (*op)->weights) != data_digest(result(namesake, 0), namesake->weights))
            return op_error(*op, "another parameter is also named '%s', and has other weights", name);
        if (namesake)
            continue;
        map_put_text(&module->scratch, &seen, name, *op);
        Array *array = &arrays->items[arrays->count++];
        *array = (Array){(char *)name, {(irc_dtype)dtype(value), .rank = rank(value)}};
        array->tensor.data = is_core(*op) ? constant_data(value) : (*op)->weights;
        for (int i = 0; i < rank(value); i++)
            array->tensor.shape[i] = dim_value(extent(value, i));
    }
    return true;
}

typedef struct {
    const Command *command;
    Module *module;
    DataForm form;
    Arrays weights, feeds;
    OutputFile files[MOST_FILES_TOGETHER];
    int count;
} Bundle;

static bool write_text(FILE *file, void *context) {
    const Bundle *bundle = context;
    print_program(bundle->module, bundle->form, file);
    return true;
}

static const char *comment_for(Module *module, const char *what, const char *program) {
    return module_text(module, "the %s of %s, by iropt", what, basename(program));
}

bool meets_no_stale_weights(const Command *command, Module *module) {
    const char *program = command->output, *path = beside(&module->arena, program, ".npz");
    return !module_parameters(module).count || (command->params && is_same_file(path, command->params)) ||
           !npz_has_comment(path, comment_for(module, "weights", program)) ||
           complain(
               path,
               "it has the weights of an earlier %s, which the new one would take; remove it, or choose another -o",
               program);
}

// Nobody has named this file, so it replaces only one that was written for the same program, as its comment shows.
static bool add_archive(Bundle *b, const char *suffix, const char *what, Arrays *arrays) {
    const char *program = b->command->output, *path = beside(&b->module->arena, program, suffix);
    if (!arrays->count)
        return true;
    arrays->comment = comment_for(b->module, what, program);
    b->files[b->count++] = (OutputFile){path, write_npz, arrays};
    struct stat status;
    return spares_inputs(b->module, b->command, path, "-o") &&
           (lstat(path, &status) != 0 || (S_ISREG(status.st_mode) && npz_has_comment(path, arrays->comment)) ||
            complain(path, "the %s of %s would overwrite it; remove it, or choose another -o", what, program));
}

// A device, a pipe, or a name such as /dev/stdout has nothing beside it.
static bool is_stream(const char *path) {
    struct stat status;
    return (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) || text_starts_with(path, "/dev/std") ||
           text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/proc/");
}

// The text comes last, so that it never appears before its weights.
static bool gather_files(Bundle *b, const Arrays *feeds) {
    bool is_alone = is_stream(b->command->output);
    b->form = is_alone || b->command->prints_data ? printed_form(b->command) : DATA_BESIDE;
    b->feeds = feeds ? *feeds : (Arrays){0};
    bool ok =
        is_alone || (gather_weights(b->module, b->form, &b->weights) &&
                     add_archive(b, ".npz", "weights", &b->weights) && add_archive(b, ".feed.npz", "feeds", &b->feeds));
    b->files[b->count++] = (OutputFile){b->command->output, write_text, b};
    return ok && (b->weights.count || meets_no_stale_weights(b->command, b->module));
}

bool could_write_program(const Command *command, Module *module, const Arrays *feeds) {
    return gather_files(&(Bundle){command, .module = module}, feeds);
}

bool write_program(const Command *command, Module *module, const Arrays *feeds) {
    Bundle bundle = {command, .module = module};
    return gather_files(&bundle, feeds) && write_whole_files(bundle.files, bundle.count);
}
