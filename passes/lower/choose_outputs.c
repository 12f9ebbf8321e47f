// Ends the program with one core.output for each output, in order, and with --fetch drops what the others needed.
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/pass.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    Value *value;
    int64_t column;
    Location location;
    int order;
} Output;

typedef struct {
    VEC(Output *) list;
    Map by_name, by_result; // the second by the name of a pd_op.fetch's own result
} Outputs;

static Output *find_named(const Outputs *outputs, const char *name) { return map_find_text(&outputs->by_name, name); }

static void add(Arena *arena, Outputs *outputs, Output output) {
    Output *kept = NEW(arena, Output, 1);
    *kept = output;
    kept->order = outputs->list.count;
    PUSH(arena, outputs->list, kept);
    map_put_text(arena, &outputs->by_name, output.name, kept);
}

static int by_column(const void *left, const void *right) {
    const Output *a = *(Output *const *)left, *b = *(Output *const *)right;
    return a->column != b->column ? (a->column < b->column ? -1 : 1) : a->order - b->order;
}

// Removes the program's own output ops. Fetches are ordered by their column, the rest as they come.
static Outputs take_outputs(Module *module) {
    Outputs outputs = {0};
    FOR_OPS (op, module->body) {
        if (!is_output(op))
            continue;
        bool is_fetch = op->kind == OP_FETCH;
        const char *given = attr_text(op, op->kind == OP_SHADOW_OUTPUT ? "output_name" : "name");
        Output output = {given, operand(op, 0), is_fetch && attr_int(op, "col") >= 0 ? attr_int(op, "col") : INT64_MAX,
                         .location = op->location};
        for (int copy = 1; find_named(&outputs, output.name); copy++)
            output.name = module_text(module, "%s.%d", given, copy);
        add(&module->arena, &outputs, output);
        if (is_fetch && result(op, 0)->name)
            map_put_text(&module->arena, &outputs.by_result, result(op, 0)->name, find_named(&outputs, output.name));
        if (is_fetch)
            replace_uses(result(op, 0), operand(op, 0));
        op_erase(op);
    }
    if (outputs.list.count)
        qsort((void *)outputs.list.items, (size_t)outputs.list.count, sizeof(Output *), by_column);
    return outputs;
}

static bool find_fetch(Module *module, const Outputs *outputs, const char *name, Output *found) {
    if (find_named(outputs, name)) {
        *found = *find_named(outputs, name);
        return true;
    }
    const Output *fetched = name[0] == '%' ? map_find_text(&outputs->by_result, name + 1) : NULL;
    if (fetched) {
        *found = (Output){name, fetched->value, .location = fetched->location};
        return true;
    }
    FOR_OPS (op, module->body)
        FOR_EACH (value, op->results)
            if (name[0] == '%' && (*value)->name && text_equal((*value)->name, name + 1)) {
                *found = (Output){name, *value, .location = op->location};
                return (*value)->type.kind == TYPE_TENSOR ||
                       op_error(op, "--fetch %s is not a tensor that is computed", name);
            }
    const char *names = "";
    Guess guess = {.typed = name};
    FOR_EACH (output, outputs->list) {
        names = text_append(&module->arena, names, ", ", (*output)->name);
        guess_consider(&guess, (*output)->name);
    }
    return program_error(module, "--fetch %s is neither an output (%s) nor a value of the outermost block%s", name,
                         *names ? names : "there is none", guess.hint);
}

bool choose_outputs(Module *module) {
    if (options_of(module)->fetches.count)
        name_values(module);
    Outputs outputs = take_outputs(module), chosen = {0};
    FOR_EACH (name, options_of(module)->fetches) {
        Output output = {.name = *name};
        if (!find_fetch(module, &outputs, *name, &output))
            return false;
        if (!find_named(&chosen, *name))
            add(&module->arena, &chosen, output);
    }
    if (!outputs.list.count && !chosen.list.count)
        return program_error(module, "the program has no outputs; add a pd_op.fetch, or name a value with --fetch");
    FOR_EACH (output, (chosen.list.count ? &chosen : &outputs)->list) {
        Op *op =
            build_op_on(&(Builder){module, module->body, NULL, (*output)->location}, OP_CORE_OUTPUT, (*output)->value);
        set_string(op, "name", (*output)->name);
    }
    remove_dead_code(module);
    FOR_OPS (op, module->body) // once lowered, an input may be needed for its extents alone
        if (chosen.list.count && !module->is_lowered && is_input(op) && !result(op, 0)->users.count)
            op_erase(op);
    return true;
}
