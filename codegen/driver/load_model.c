// Reads the model that a command line names, with its weights.
#include "codegen/driver/command.h"
#include "codegen/own_kernels.h"
#include "ir/core/own_reads.h"
#include "ir/limits.h"
#include "ir/onnx/onnx.h"
#include "ir/paddle/declared.h"
#include "ir/paddle/paddle.h"
#include "runtime/io/feeds.h"

#include <stdlib.h>
#include <sys/stat.h>

bool can_go_on(Module *module, bool through_pipeline) {
    FOR_ALL (each, list_ops(&module->scratch, module->body, IS_CORE)) {
        const Op *op = *each;
        if (op->kind == OP_CORE_CONSTANT && !constant_data(result(op, 0)))
            return program_error(
                module,
                "the data of a constant is left out; write the program with iropt -o, or print it with --print-data");
        if (through_pipeline && ((has_trait(op, IS_CHOSEN) && !own_kernel_of(op)) || stays_on_gpu(op) ||
                                 (op->results.count && place_of(result(op, 0)) == PLACE_GPU)))
            return op_error(op, "a device has been chosen for this op; irc starts from the stages ir and core, and "
                                "iropt reads this one");
    }
    return true;
}

static bool is_among(const char *path, Strings feeds) {
    FOR_EACH (feed, feeds)
        if (is_same_file(path, path_of_feed(*feed)))
            return true;
    return false;
}

bool spares_inputs(const Module *module, const Command *command, const char *path, const char *option) {
    bool is_read =
        path && (is_same_file(path, module->path) || (command->params && is_same_file(path, command->params)) ||
                 (command->script && is_same_file(path, command->script)) || is_among(path, command->plugins) ||
                 is_among(path, command->check_feeds) || is_among(path, command->script_feeds) ||
                 is_among(path, command->calibration_feeds) || is_among(path, command->expected));
    FOR_EACH (further, module->further_paths)
        is_read |= path && is_same_file(path, *further);
    return !is_read || complain(path, "it is an input, and would be overwritten; choose another %s", option);
}

Module *new_module(const Command *command, bool is_first) {
    Module *module = module_create(command->source.name, &paddle_dialect, &command->options.registry.ops);
    *MODULE_TABLE(module, Declarations) = (Declarations){command->retype, .has_warned = !is_first};
    return module;
}

// Each target reads the model anew, and a pipe can be read only once.
static bool keep_if_piped(Module *module, Command *command, const char *path, int64_t limit, irc_bytes *kept) {
    struct stat status;
    if (kept->data || !path || text_ends_with(path, ".npz") || stat(path, &status) != 0 || !S_ISFIFO(status.st_mode))
        return true;
    char *bytes = read_file(module, path, *kept, limit, &kept->size);
    kept->data = bytes ? arena_copy_text(&command->arena, bytes, kept->size) : NULL;
    free(bytes);
    return kept->data;
}

bool load_model(Module *module, Command *command) {
    return keep_if_piped(module, command, module->path, MAX_PROGRAM_BYTES, &command->piped_program) &&
           keep_if_piped(module, command, command->params, MAX_WEIGHTS_BYTES, &command->piped_weights) &&
           read_program(module, command->piped_program.data ? command->piped_program : command->source.program) &&
           complete_model(module, command);
}

bool complete_model(Module *module, Command *command) {
    bool only_prints = command->stage == STAGE_IR && !command->passes.count && !command->check_feeds.count;
    bool is_printed = take_records(module) || module->is_lowered;
    if (!verify_as_read(module) || !load_weights(module, command, is_printed) ||
        !(only_prints || can_go_on(module, !is_iropt(command))) ||
        !spares_inputs(module, command, command->output, "-o") ||
        !spares_inputs(module, command, command->view, "--view"))
        return false;
    FOR_EACH (pin, command->pins)
        if (!pin_onnx_extents(module, pin->name, pin->rank, pin->extents) &&
            !pin_input_shape(module, pin->name, pin->rank, pin->extents))
            return false;
    return true;
}
