#include "passes/plan/plan.h"

#include "ir/print.h"
#include "passes/plan/buffers.h"

Plan make_plan(Module *module, const Options *options) {
    Plan plan = {module, .needs = find_needs(&module->arena, module), .kernels = options->registry.kernels};
    Buffers buffers = find_buffers(module);
    if (options->optimize) {
        reuse_in_place(&buffers);
        move_in_loops(&buffers);
    }
    isolate_boundaries(&buffers);
    int streams = options->for_gpu && options->optimize ? options->streams : 1;
    assign_slots(&buffers, &plan, !options->optimize ? SHARE_NEVER : streams > 1 ? SHARE_IF_ORDERED : SHARE_IF_DEAD);
    list_boundaries(&buffers, &plan);
    lower_to_instructions(&buffers, &plan);
    arena_free(&buffers.arena);
    if (options->for_gpu)
        form_segments(&plan, streams);
    return plan;
}

bool runs_on_gpu(const Instr *instr) {
    if (instr->kind != INSTR_LAUNCH && instr->kind != INSTR_CALL && instr->kind != INSTR_COPY)
        return instr->kind == INSTR_RECORD || instr->kind == INSTR_WAIT;
    return instr->writes.items[0].slot->place == PLACE_GPU ||
           (instr->reads.count && instr->reads.items[0].slot->place == PLACE_GPU);
}

bool is_in_place(const Instr *launch) {
    bool found = false;
    FOR_EACH (read, launch->reads)
        found |= read->slot == launch->writes.items[0].slot;
    return found;
}

bool *find_jump_targets(const Plan *plan) {
    bool *is_target = NEW(&plan->module->arena, bool, plan->instrs.count + 1);
    FOR_EACH (instr, plan->instrs)
        is_target[instr->target] |= is_jump(instr);
    return is_target;
}

// The letter is a capital for the GPU's memory.
const char *slot_name(Arena *arena, const Slot *slot) {
    static const char *const letters[] = {
        [SLOT_INPUT] = "xX", [SLOT_CONSTANT] = "cC", [SLOT_ARENA] = "aA", [SLOT_GROWABLE] = "gG"};
    return arena_printf(arena, "%c%d", letters[slot->kind][slot->place], slot->id);
}

static const char *slots_text(Arena *arena, Accesses accesses) {
    const char *text = "";
    FOR_EACH (access, accesses)
        text = text_append(arena, text, " ", slot_name(arena, access->slot));
    return text;
}

static const char *dims_text(Arena *arena, Dims dims) {
    const char *text = "";
    FOR_EACH (dim, dims)
        text = text_append(arena, text, ", ", dim_text(*dim));
    return text;
}

static const char *copy_name(const Instr *copy) {
    Place from = copy->reads.items[0].slot->place, to = copy->writes.items[0].slot->place;
    return from == to ? "copy" : to == PLACE_GPU ? "upload" : "download";
}

static void print_instr(Module *module, const Instr *instr, FILE *out) {
    Arena *arena = &module->arena;
    const char *reads = slots_text(arena, instr->reads), *writes = slots_text(arena, instr->writes), *symbols = "";
    FOR_EACH (symbol, instr->symbols)
        symbols = text_append(arena, symbols, ", ", (*symbol)->name);
    switch (instr->kind) {
    case INSTR_CHECK: {
        Check check = check_of(instr->op);
        fprintf(out, "check    %s(%s, %s)", attr_text(instr->op, "relation"), dim_text(check.a), dim_text(check.b));
        break;
    }
    case INSTR_ARENA: fputs("arena", out); break;
    case INSTR_RESERVE: fprintf(out, "reserve  %s, %s bytes", writes, dim_text(instr->writes.items[0].bytes)); break;
    case INSTR_LAUNCH:
    case INSTR_CALL:
        fprintf(out, "%-8s %s <- %s(%s)  // %%%s: %s", instr->kind == INSTR_CALL ? "call" : "launch", writes,
                instr->op->name, reads, value_name(result(instr->op, 0)), type_of(result(instr->op, 0)));
        break;
    case INSTR_COPY:
        fprintf(out, "%-8s %s <- %s, %s bytes", copy_name(instr), writes, reads, dim_text(instr->reads.items[0].bytes));
        break;
    case INSTR_SWAP: fprintf(out, "swap     %s", writes); break;
    case INSTR_READ: fprintf(out, "read     %s <- %s", symbols, reads); break;
    case INSTR_DRAW: fprintf(out, "draw     %s", symbols); break;
    case INSTR_SET: fprintf(out, "set      %s <- %s", symbols, dims_text(arena, instr->dims)); break;
    case INSTR_JUMP: fprintf(out, "jump     %d", instr->target); break;
    case INSTR_JUMP_IF_ZERO: fprintf(out, "jump     %d unless %s", instr->target, symbols); break;
    case INSTR_SEGMENT: fputs("segment", out); break;
    case INSTR_RECORD: fprintf(out, "record   e%d", instr->event); break;
    case INSTR_WAIT: fprintf(out, "wait     e%d", instr->event); break;
    case INSTR_SYNC: fputs("sync", out); break;
    }
}

const char *instr_text(Module *module, const Instr *instr) {
    enum { LONGEST = 1000 };
    char text[LONGEST + 1] = "";
    FILE *out = fmemopen(text, LONGEST, "w");
    if (out) {
        print_instr(module, instr, out);
        fclose(out);
    }
    return module_text(module, "%s", text);
}

static void print_slot(Module *module, const Slot *slot, FILE *out) {
    fprintf(out, "%-5s ", slot_name(&module->arena, slot));
    if (slot->kind == SLOT_ARENA)
        fprintf(out, "arena    max(%s) bytes\n", dims_text(&module->arena, slot->sizes));
    else if (slot->kind == SLOT_GROWABLE)
        fputs("growable\n", out);
    else if (slot->kind == SLOT_INPUT)
        fprintf(out, "input    \"%s\": %s\n", attr_text(slot->value->op, "name"),
                type_text(module, &slot->value->type));
    else
        fprintf(out, "constant %s\n", type_text(module, &slot->value->type));
}

void print_plan(const Plan *plan, FILE *out) {
    Arena *arena = &plan->module->arena;
    FOR_EACH (slot, plan->slots)
        print_slot(plan->module, *slot, out);
    fputc('\n', out);
    FOR_EACH (instr, plan->instrs) {
        const char *where = runs_on_gpu(instr) ? arena_printf(arena, "stream %d", instr->stream) : "host";
        fprintf(out, "%4d  %-9s ", (int)(instr - plan->instrs.items), where);
        print_instr(plan->module, instr, out);
        fputc('\n', out);
    }
    fputc('\n', out);
    FOR_EACH (output, plan->outputs)
        fprintf(out, "%-5s output   \"%s\": %s\n", slot_name(arena, output->slot), attr_text(output->op, "name"),
                type_of(operand(output->op, 0)));
}
