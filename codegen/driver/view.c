// Writes view.html with the program's data in it, as JSON.
#include "codegen/driver/picture.h"

extern const Embedded view_page[];

// No name can end the script element that holds it.
static void print_string(const char *key, const char *text, FILE *out) {
    fprintf(out, "\"%s\":\"", key);
    for (; *text; text++)
        fprintf(out, (unsigned char)*text < ' ' || strchr("\"\\<>&", *text) ? "\\u%04x" : "%c", *text);
    fputs("\",", out);
}

static void print_graph(Graph graph, FILE *out) {
    fputs("\"graph\":[", out);
    FOR_EACH (node, graph) {
        fputs(node == graph.items ? "\n{" : ",\n{", out);
        print_string("op", node->op, out);
        print_string("name", node->name, out);
        print_string("type", node->type, out);
        print_string("detail", node->detail, out);
        fprintf(out, "\"depth\":%d,\"inputs\":[", node->depth);
        FOR_EACH (input, node->inputs)
            fprintf(out, "%s%d", input == node->inputs.items ? "" : ",", *input);
        fputs("],\"sources\":[", out);
        FOR_EACH (source, node->sources)
            fprintf(out, "%s\"%d:%d:%d\"", source == node->sources.items ? "" : ",", (*source)->line, (*source)->column,
                    (*source)->position);
        fputs("]}", out);
    }
    fputc(']', out);
}

static void print_accesses(Arena *arena, const char *key, Accesses accesses, FILE *out) {
    fprintf(out, "\"%s\":[", key);
    FOR_EACH (access, accesses)
        fprintf(out, "%s[\"%s\",%.0f,%d]", access == accesses.items ? "" : ",", slot_name(arena, access->slot),
                typical_value(access->bytes), dim_is_constant(access->bytes));
    fputs("],", out);
}

static void print_instruction(const Plan *plan, const Instr *instr, FILE *out) {
    Module *module = plan->module;
    bool computes = instr->kind == INSTR_LAUNCH || instr->kind == INSTR_CALL;
    print_string("text", instr_text(module, instr), out);
    print_string("op", computes ? instr->op->name : "", out);
    print_string("name", computes ? module_text(module, "%%%s", value_name(result(instr->op, 0))) : "", out);
    print_accesses(&module->arena, "reads", instr->reads, out);
    print_accesses(&module->arena, "writes", instr->writes, out);
    fprintf(out, "\"stream\":%d,\"event\":%d}", runs_on_gpu(instr) ? instr->stream : -1, instr->event);
}

static void print_plan_data(const char *device, const Plan *plan, FILE *out) {
    Arena *arena = &plan->module->arena;
    fputc('{', out);
    print_string("device", device, out);
    print_graph(graph_of(plan->module), out);
    fputs(",\"instructions\":[", out);
    FOR_EACH (instr, plan->instrs) {
        fputs(instr == plan->instrs.items ? "\n{" : ",\n{", out);
        print_instruction(plan, instr, out);
    }
    const char *slots = "", *outputs = "";
    FOR_EACH (slot, plan->slots)
        if (is_writable((*slot)->kind))
            slots = text_append(arena, slots, ",", arena_printf(arena, "\"%s\"", slot_name(arena, *slot)));
    FOR_EACH (output, plan->outputs)
        outputs = text_append(arena, outputs, ",", arena_printf(arena, "\"%s\"", slot_name(arena, output->slot)));
    fprintf(out, "],\"slots\":[%s],\"outputs\":[%s]}", slots, outputs);
}

bool write_view(FILE *file, void *context) {
    static const char mark[] = "PROGRAM_DATA";
    const View *view = context;
    const char *page = (const char *)view_page[0].bytes, *end = page + view_page[0].size;
    const char *place = memmem(page, view_page[0].size, mark, strlen(mark)), *rest = place + strlen(mark);
    fwrite(page, 1, (size_t)(place - page), file);
    fputc('{', file);
    print_string("model", view->model, file);
    print_graph(view->as_read, file);
    fputs(",\"plans\":[", file);
    FOR_EACH (each, view->plans) {
        fputs(each == view->plans.items ? "" : ",", file);
        print_plan_data(each->device, each->plan, file);
    }
    fputs("]}", file);
    fwrite(rest, 1, (size_t)(end - rest), file);
    return true;
}
