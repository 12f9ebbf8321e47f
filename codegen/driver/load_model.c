// Reads the model that a command line names, with its weights.
#include "codegen/driver/command.h"
#include "ir/limits.h"
#include "ir/paddle/declared.h"
#include "ir/paddle/paddle.h"
#include "runtime/io/feeds.h"

#include <stdlib.h>
#include <unistd.h>

static bool bind_by_name(Module *module, const char *path, const Arrays *arrays) {
    FOR_ALL (parameter, module_parameters(module)) {
        const char *name = parameter_name(*parameter);
        const irc_tensor *found = NULL;
        FOR_EACH (array, *arrays)
            found = array->name && text_equal(array->name, name) ? &array->tensor : found;
        if (!found || found->rank > MAX_FILE_RANK)
            return error_in_file(module, path, "it has no usable array named '%s', which the program needs", name);
        Type stored = {TYPE_TENSOR, .dtype = dtype_from_name(irc_dtype_name(found->dtype))};
        for (int i = 0; i < found->rank; i++)
            shape_append(&stored.shape, dim_constant(&module->dims, found->shape[i]));
        if (!bind_parameter(*parameter, path, &stored, found->data))
            return false;
    }
    return true;
}

int stem_length(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? (int)(dot - path) : (int)strlen(path);
}

static bool load_pdiparams(Module *module, const char *path, irc_bytes given) {
    size_t size;
    char *bytes = read_file(module, path, given, MAX_WEIGHTS_BYTES, &size);
    bool ok = bytes && read_pdiparams(module, path, bytes, size);
    free(bytes);
    return ok;
}

static bool load_weights(Module *module, Command *command) {
    if (command->source.weights.data)
        return load_pdiparams(module, "weights", command->source.weights);
    int stem = stem_length(module->path);
    const char *beside[] = {arena_printf(&command->arena, "%.*s.pdiparams", stem, module->path),
                            arena_printf(&command->arena, "%.*s.npz", stem, module->path)};
    bool is_needed = module_parameters(module).count > 0;
    for (int i = 0; i < COUNT(beside) && is_needed && !command->params && !command->source.program.data; i++)
        command->params = access(beside[i], F_OK) == 0 ? beside[i] : NULL;
    if (!command->params)
        return !is_needed || command->stage == STAGE_IR ||
               program_error(module, "the program has parameters, but %s %s; name the weights with --params",
                             command->source.program.data ? "no weights" : beside[0],
                             command->source.program.data ? "are given" : "does not exist");
    if (!text_ends_with(command->params, ".npz"))
        return load_pdiparams(module, command->params, (irc_bytes){0});
    Arrays arrays = {0};
    bool ok = read_arrays(command->params, &arrays) && bind_by_name(module, command->params, &arrays);
    free_arrays(&arrays);
    return ok;
}

bool can_go_on(Module *module, bool through_pipeline) {
    FOR_ALL (each, list_ops(&module->scratch, module->body, IS_CORE)) {
        const Op *op = *each;
        if (op->kind == OP_CORE_CONSTANT && !constant_data(result(op, 0)))
            return program_error(module, "the data of a constant is left out; print the program with --print-data");
        if (through_pipeline &&
            (has_trait(op, IS_CHOSEN) || (op->results.count && place_of(result(op, 0)) == PLACE_GPU)))
            return op_error(op, "a device has been chosen for this op; irc starts from the stages ir and core, and "
                                "iropt reads this one");
    }
    return true;
}

static bool spares_inputs(const Module *module, const Command *command, const char *path, const char *option) {
    if (!path)
        return true;
    bool is_read = is_same_file(path, module->path) || (command->params && is_same_file(path, command->params)) ||
                   (command->script && is_same_file(path, command->script));
    FOR_EACH (plugin, command->plugins)
        is_read |= is_same_file(path, *plugin);
    FOR_EACH (feed, command->check_feeds)
        is_read |= is_same_file(path, path_of_feed(*feed));
    return !is_read || complain(path, "it is an input, and would be overwritten; choose another %s", option);
}

Module *new_module(const Command *command, bool is_first) {
    Module *module = module_create(command->source.name, &paddle_dialect, &command->options.registry.ops);
    *MODULE_TABLE(module, Declarations) = (Declarations){command->retype, .has_warned = !is_first};
    return module;
}

bool load_model(Module *module, Command *command) {
    bool only_prints = command->stage == STAGE_IR && !command->passes.count;
    if (!read_program(module, command->source.program) || !verify_as_read(module) ||
        !(only_prints || can_go_on(module, !is_iropt(command))) || !load_weights(module, command) ||
        !spares_inputs(module, command, command->output, "-o") ||
        !spares_inputs(module, command, command->view, "--view"))
        return false;
    FOR_EACH (pin, command->pins)
        if (!pin_input_shape(module, pin->input, pin->rank, pin->extents))
            return false;
    return true;
}
