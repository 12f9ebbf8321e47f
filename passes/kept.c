#include "passes/kept.h"

#include <stdlib.h>

// `name` is an op's kind, with or without its dialect, and may go on to a place as in conv2d:12.
static bool comes_from(const Op *op, const char *name) {
    const char *place = strchr(name, ':');
    const char *kind = arena_copy_text(&op->module->scratch, name, strcspn(name, ":"));
    FOR_ALL (source, op_sources(&op->module->scratch, op)) {
        const char *dot = strchr((*source)->op_name, '.');
        if ((text_equal(kind, (*source)->op_name) || (dot && text_equal(kind, dot + 1))) &&
            (!place || strtol(place + 1, NULL, 10) == location_number(*source)))
            return true;
    }
    return false;
}

bool is_kept(const Op *op) {
    FOR_EACH (name, options_of(op->module)->kept_in_f32)
        if (comes_from(op, *name))
            return true;
    return false;
}

bool find_kept_ops(Module *module, Map *kept) {
    FOR_EACH (name, options_of(module)->kept_in_f32) {
        bool is_found = false;
        FOR_ALL (op, list_ops(&module->scratch, module->body, IS_KERNEL)) {
            if (comes_from(*op, *name)) {
                map_put_pointer(&module->scratch, kept, *op, *op);
                is_found = true;
            }
        }
        if (!is_found)
            return program_error(
                module,
                "--keep-f32: no kernel comes from '%s'; name an op as conv2d, or with its line or position "
                "as conv2d:12",
                *name);
    }
    return true;
}
