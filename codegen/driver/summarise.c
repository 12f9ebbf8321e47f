// irc --info: a model's inputs, outputs and ops, as far as they can be told where irc lacks some.
#include "codegen/driver/command.h"
#include "ir/paddle/declared.h"
#include "ir/paddle/family.h"
#include "ir/paddle/legacy/pdmodel.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"

#include <stdlib.h>

typedef struct {
    const Op *first;
    const char *name;
    int count;
    bool is_lacking;
} Kind;
typedef VEC(Kind) Kinds;

static int commonest_first(const void *left, const void *right) {
    const Kind *a = left, *b = right;
    return a->count != b->count ? b->count - a->count : strcmp(a->name, b->name);
}

// By the file's names. One of its ops may have been read as several, which then have its place.
static Kinds count_ops(Module *module, Arena *arena) {
    Kinds kinds = {0};
    Map numbers = {0}, places = {0};
    FOR_ALL (each, list_ops(arena, is_from_pdmodel(module) ? pdmodel_outline(module) : module->body, 0)) {
        const Op *op = *each;
        const char *name = op->location.op_name;
        if (!name || has_trait(op, IS_INPUT | IS_OUTPUT | IS_PARAMETER | IS_YIELD))
            continue;
        if (!map_find_text(&numbers, name)) {
            PUSH(arena, kinds, (Kind){op, name, 0, false});
            map_put_text(arena, &numbers, name, memcpy(NEW(arena, int, 1), &kinds.count, sizeof(int)));
        }
        Kind *kind = &kinds.items[*(const int *)map_find_text(&numbers, name) - 1];
        const int place[] = {op->location.line, op->location.column, op->location.position};
        kind->count += !map_find(&places, place, sizeof place);
        map_put(arena, &places, place, sizeof place, op);
        kind->is_lacking |= op->kind == OP_UNKNOWN;
    }
    if (kinds.count)
        qsort(kinds.items, (size_t)kinds.count, sizeof *kinds.items, commonest_first);
    return kinds;
}

// As irrun --info has it.
static const char *boundary_text(Arena *arena, const char *name, const Type *type) {
    if (!type || type->kind != TYPE_TENSOR || !type->dtype)
        return arena_printf(arena, "%s: %s", name, type && type->spelling ? type->spelling : "?");
    const char *extents = "";
    for (int i = 0; i < type->shape.rank; i++)
        extents = text_append(arena, extents, ", ", dim_text(type->shape.dims[i]));
    return arena_printf(arena, "%s: %s[%s]", name, dtype_name(type->dtype), extents);
}

// Those of an ONNX input, which --shape takes.
static const char *named_extents(Arena *arena, const Op *op) {
    const Attr *names = attr_find(op, "extent_names");
    bool has_any = names && names->kind == ATTR_STRING && names->text[strspn(names->text, ",")];
    return has_any ? arena_printf(arena, ", named [%s]", names->text) : "";
}

static const Type *declared_type(Op *op, Type *room) {
    if (is_input(op)) {
        Quiet quiet = begin_quiet(op->module);
        bool is_known = op_conform(op) && result(op, 0) && declared_input_type(op, room) && !has_flag(op, "lacks_rank");
        return end_quiet(quiet) && is_known ? room : NULL;
    }
    return result(op, 0) && result(op, 0)->declared ? result(op, 0)->declared
           : operand(op, 0)                         ? operand(op, 0)->declared
                                                    : NULL;
}

static Strings list_boundary(Module *module, Arena *arena, bool is_inferred) {
    Strings lines = {0};
    for (unsigned trait = IS_INPUT; trait <= IS_OUTPUT; trait *= 2) {
        PUSH(arena, lines, trait == IS_INPUT ? "inputs:" : "outputs:");
        FOR_ALL (each, list_ops(arena, module->body, trait)) {
            Op *op = *each;
            const Attr *name = attr_find(op, attr_find(op, "name") ? "name" : "output_name");
            Type room;
            const Type *type =
                is_inferred ? &(is_input(op) ? result(op, 0) : operand(op, 0))->type : declared_type(op, &room);
            if (name && name->kind == ATTR_STRING)
                PUSH(arena, lines,
                     arena_printf(arena, "    %s%s", boundary_text(arena, name->text, type), named_extents(arena, op)));
        }
    }
    return lines;
}

static void list_kinds(Arena *arena, Kinds kinds, Strings *lines) {
    int total = 0, lacking = 0;
    FOR_EACH (kind, kinds)
        total += kind->count, lacking += kind->is_lacking;
    PUSH(arena, *lines, arena_printf(arena, "ops: %d, of %d kind%s", total, kinds.count, kinds.count == 1 ? "" : "s"));
    FOR_EACH (kind, kinds)
        if (kind->count)
            PUSH(arena, *lines, arena_printf(arena, "%8d  %s", kind->count, kind->name));
    PUSH(arena, *lines, lacking ? "irc lacks:" : "irc lacks none of them");
    FOR_EACH (kind, kinds)
        if (kind->is_lacking)
            PUSH(arena, *lines,
                 arena_printf(arena, "    %s (first at %s %d)%s", kind->name,
                              kind->first->location.line ? "line" : "op", location_number(&kind->first->location),
                              why_unsupported(kind->first)));
}

// Where the program cannot be verified, the types are those that it declares.
bool summarise_model(Command *command) {
    Arena *arena = &command->arena;
    Module *module = new_module(command, true);
    bool ok = read_program(module, command->source.program);
    if (ok) {
        Kinds kinds = count_ops(module, arena);
        Strings lines = list_boundary(module, arena, false), listed = {0};
        list_kinds(arena, kinds, &listed);
        bool is_whole = true;
        FOR_EACH (kind, kinds)
            is_whole &= !kind->is_lacking;
        Options options = options_for(command, PROGRAM_CPU);
        Strings ordering = {(const char *[]){"choose_outputs"}, !module->is_lowered, 1};
        ok = !is_whole || (complete_model(module, command) && run_passes(module, &options, ordering));
        lines = ok && is_whole ? list_boundary(module, arena, true) : lines;
        FOR_EACH (line, listed)
            PUSH(arena, lines, *line);
        if (!ok)
            PUSH(arena, lines, "but it has an error, and the types above are those that it declares");
        FOR_EACH (line, lines) {
            print_visibly(*line, command->out);
            fputc('\n', command->out);
        }
    }
    module_destroy(module);
    return flush_output(command->program, command->out) && ok;
}
