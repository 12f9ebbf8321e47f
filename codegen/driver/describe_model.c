// --emit metadata: what a model's file says of itself.
#include "codegen/driver/command.h"
#include "ir/onnx/onnx.h"

#include <jansson.h>
#include <stdlib.h>

static bool write_json(FILE *file, void *json) {
    json_dumpf(json, file, JSON_INDENT(2));
    fputc('\n', file);
    return true;
}

bool describe_model(const Command *command) {
    Module *module = new_module(command, true);
    size_t size;
    char *bytes = find_program(module, command->source.program)
                      ? read_file(module, module->path, command->source.program, MAX_ONNX_BYTES, &size)
                      : NULL;
    json_t *json = bytes ? describe_onnx(module, bytes, size) : NULL;
    bool ok = json && spares_inputs(module, command, command->output, "-o") &&
              (command->output ? write_whole_file(command->output, write_json, json)
                               : write_json(command->out, json) && flush_output(command->program, command->out));
    json_decref(json);
    free(bytes);
    module_destroy(module);
    return ok;
}
