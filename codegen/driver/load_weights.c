// Finds a program's weights, and binds those of an .npz by name.
#include "codegen/driver/command.h"
#include "ir/limits.h"
#include "ir/paddle/legacy/pdmodel.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

const char *beside(Arena *arena, const char *path, const char *suffix) {
    const char *dot = strrchr(path, '.');
    return arena_printf(arena, "%.*s%s", dot && !strchr(dot, '/') ? (int)(dot - path) : (int)strlen(path), path,
                        suffix);
}

// A name that no archive should hold, such as "/conv/w", is escaped as in a URL.
const char *array_name(const Op *parameter) {
    const char *name = parameter_name(parameter), *escaped = "";
    if (is_safe_array_name(name))
        return name;
    for (const char *c = name; *c; c++)
        escaped = module_text(parameter->module, strchr("/\\:%", *c) ? "%s%%%02X" : "%s%c", escaped, *c);
    return escaped;
}

// The parameters, and the constants whose data is in an array.
static Ops ops_with_weights(Module *module) {
    Ops ops = module_parameters(module);
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_PURE)) {
        const Attr *array = attr_find(*op, "array");
        if ((*op)->kind == OP_CORE_CONSTANT && !constant_data(result(*op, 0)) && array && array->kind == ATTR_STRING)
            PUSH(&module->arena, ops, *op);
    }
    return ops;
}

static Map by_name(Module *module, const Arrays *arrays) {
    Map tensors = {0};
    FOR_EACH (array, *arrays)
        if (array->name)
            map_put_text(&module->scratch, &tensors, array->name, &array->tensor);
    return tensors;
}

static const char *wanted_name(const Op *op) { return is_core(op) ? attr_text(op, "array") : parameter_name(op); }

static const irc_tensor *find_tensor(const Map *tensors, const Op *op) {
    const irc_tensor *found = map_find_text(tensors, wanted_name(op));
    return found || is_core(op) ? found : map_find_text(tensors, array_name(op));
}

static bool bind_constant(Op *op, const char *path, const Type *stored, const void *data) {
    const Value *value = result(op, 0);
    if (!type_equal(stored, &value->type))
        return op_error(op, "it is %s, but its array '%s' in %s is %s", type_of(value), wanted_name(op), path,
                        type_text(op->module, stored));
    size_t size = (size_t)dim_value(byte_count(value));
    void *copy = module_allocate(op->module, size);
    if (!copy)
        return op_error(op, "out of memory for its data");
    attr_set(op, (Attr){"data", ATTR_DATA, .data = memcpy(copy, data, size)});
    attr_remove(op, "array");
    return true;
}

bool bind_arrays(Module *module, const char *path, const Arrays *arrays) {
    Map tensors = by_name(module, arrays);
    FOR_ALL (op, ops_with_weights(module)) {
        const irc_tensor *found = find_tensor(&tensors, *op);
        if (!found && !is_stored(*op))
            continue;
        if (!found || found->rank > (is_core(*op) ? MAX_RANK : MAX_FILE_RANK))
            return error_in_file(module, path, "it has no usable array named '%s', which the program needs",
                                 wanted_name(*op));
        Type stored = {TYPE_TENSOR, .dtype = (DType)found->dtype};
        for (int i = 0; i < found->rank; i++)
            shape_append(&stored.shape, dim_constant(&module->dims, found->shape[i]));
        if (!(is_core(*op) ? bind_constant : bind_parameter)(*op, path, &stored, found->data))
            return false;
    }
    return true;
}

static bool load_npz(Module *module, const char *path) {
    Arrays arrays = {0};
    bool ok = read_arrays(path, &arrays) && bind_arrays(module, path, &arrays);
    free_arrays(&arrays);
    return ok;
}

static bool load_pdiparams(Module *module, const char *path, irc_bytes given) {
    size_t size;
    char *bytes = read_file(module, path, given, MAX_WEIGHTS_BYTES, &size);
    bool ok = bytes && read_pdiparams(module, path, bytes, size);
    free(bytes);
    return ok;
}

static bool has_mode(const char *path, mode_t kind) {
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & S_IFMT) == kind;
}

static const char *file_of(const Op *parameter, const char *folder) {
    return module_text(parameter->module, "%s/%s", folder, parameter_name(parameter));
}

static bool load_folder(Module *module, const char *folder) {
    FOR_ALL (op, module_parameters(module)) {
        const char *path = file_of(*op, folder);
        if (!is_stored(*op))
            continue;
        if (!is_safe_array_name(parameter_name(*op)))
            return program_error(module, "the name of parameter '%s' leads out of the folder", parameter_name(*op));
        size_t size;
        char *bytes = read_file(module, path, (irc_bytes){0}, MAX_WEIGHTS_BYTES, &size);
        bool ok = bytes && read_parameter_file(*op, path, bytes, size);
        free(bytes);
        if (!ok)
            return false;
        PUSH(&module->arena, module->further_paths, path);
    }
    return true;
}

// Before 2.0 they had no suffix. Gives the folder itself if the parameters have a file each.
static const char *find_old_weights(Module *module, Arena *arena) {
    const char *slash = strrchr(module->path, '/');
    const char *folder = slash ? arena_copy_text(arena, module->path, (size_t)(slash - module->path)) : ".";
    const char *combined[] = {arena_printf(arena, "%s/__params__", folder), arena_printf(arena, "%s/params", folder)};
    for (int i = 0; i < COUNT(combined); i++)
        if (has_mode(combined[i], S_IFREG))
            return combined[i];
    FOR_ALL (op, module_parameters(module))
        if (has_mode(file_of(*op, folder), S_IFREG))
            return *folder ? folder : "/";
    return NULL;
}

// Also where it cannot be read, which loading it will then show.
static bool may_hold_weights(Module *module, const char *path) {
    Arrays arrays = {0};
    bool may = !read_arrays(path, &arrays);
    Map tensors = by_name(module, &arrays);
    FOR_ALL (op, ops_with_weights(module))
        may |= find_tensor(&tensors, *op) != NULL;
    free_arrays(&arrays);
    return may;
}

// Beside text that irc has printed, a .pdiparams is the export's, and an .npz of weights is the text's own.
static const char *find_weights(Module *module, Arena *arena, bool is_printed) {
    const char *pdiparams = beside(arena, module->path, ".pdiparams"), *npz = beside(arena, module->path, ".npz");
    bool has_pdiparams = !module->is_lowered && access(pdiparams, F_OK) == 0;
    if (access(npz, F_OK) == 0 && (!has_pdiparams || (is_printed && may_hold_weights(module, npz))))
        return npz;
    return has_pdiparams ? pdiparams : is_from_pdmodel(module) ? find_old_weights(module, arena) : NULL;
}

static bool holds_weights(Module *module) {
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_PARAMETER))
        if ((*op)->weights)
            return true;
    return false;
}

bool load_weights(Module *module, Command *command, bool is_printed) {
    if (holds_weights(module))
        return (!command->params && !command->source.weights.data) ||
               program_error(module, "it holds its own weights, so it takes no others");
    if (command->source.weights.data)
        return load_pdiparams(module, "weights", command->source.weights);
    bool is_needed = ops_with_weights(module).count > 0, is_in_memory = command->source.program.data;
    if (is_needed && !command->params && !is_in_memory)
        command->params = find_weights(module, &command->arena, is_printed);
    if (!command->params)
        return !is_needed || (command->stage == STAGE_IR && !command->check_feeds.count) ||
               program_error(module, "the program has parameters, but %s %s; name the weights with --params",
                             is_in_memory
                                 ? "no weights"
                                 : beside(&module->arena, module->path, module->is_lowered ? ".npz" : ".pdiparams"),
                             is_in_memory ? "are given" : "does not exist");
    if (has_mode(command->params, S_IFDIR))
        return load_folder(module, command->params);
    return text_ends_with(command->params, ".npz") ? load_npz(module, command->params)
                                                   : load_pdiparams(module, command->params, command->piped_weights);
}
