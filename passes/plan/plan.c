#include "passes/plan/plan.h"

#include "ir/print.h"
#include "passes/manager.h"
#include "passes/plan/buffers.h"

bool make_plan(Module *module) {
    const Options *options = options_of(module);
    Plan *plan = plan_of(module);
    *plan = (Plan){module, .needs = find_needs(&module->arena, module), .kernels = options->registry.kernels};
    Buffers buffers = find_buffers(module);
    if (options->optimize) {
        reuse_in_place(&buffers);
        move_in_loops(&buffers);
    }
    isolate_boundaries(&buffers);
    int streams = options->for_gpu && options->optimize ? options->streams : 1;
    assign_slots(&buffers, plan, !options->optimize ? SHARE_NEVER : streams > 1 ? SHARE_IF_ORDERED : SHARE_IF_DEAD);
    list_boundaries(&buffers, plan);
    lower_to_instructions(&buffers, plan);
    arena_free(&buffers.arena);
    if (options->for_gpu)
        form_segments(plan, streams);
    plan->module_edits = module->edits;
    return check_plan(plan);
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

const char *instr_name(const Instr *instr) {
    static const char *const names[] = {
        [INSTR_CHECK] = "check",     [INSTR_ARENA] = "arena",   [INSTR_RESERVE] = "reserve",
        [INSTR_LAUNCH] = "launch",   [INSTR_CALL] = "call",     [INSTR_COPY] = "copy",
        [INSTR_SWAP] = "swap",       [INSTR_READ] = "read",     [INSTR_DRAW] = "draw",
        [INSTR_SET] = "set",         [INSTR_JUMP] = "jump",     [INSTR_JUMP_IF_ZERO] = "jump",
        [INSTR_SEGMENT] = "segment", [INSTR_RECORD] = "record", [INSTR_WAIT] = "wait",
        [INSTR_SYNC] = "sync"};
    if (instr->kind != INSTR_COPY || instr->reads.items[0].slot->place == instr->writes.items[0].slot->place)
        return names[instr->kind];
    return instr->writes.items[0].slot->place == PLACE_GPU ? "upload" : "download";
}

static const char *details_of(Arena *arena, const Instr *instr) {
    const char *reads = slots_text(arena, instr->reads), *writes = slots_text(arena, instr->writes), *symbols = "";
    FOR_EACH (symbol, instr->symbols)
        symbols = text_append(arena, symbols, ", ", (*symbol)->name);
    const Op *op = instr->op;
    switch (instr->kind) {
    case INSTR_CHECK:
        return arena_printf(arena, "%s(%s, %s)", attr_text(op, "relation"), dim_text(check_of(op).a),
                            dim_text(check_of(op).b));
    case INSTR_RESERVE: return arena_printf(arena, "%s, %s bytes", writes, dim_text(instr->writes.items[0].bytes));
    case INSTR_LAUNCH:
    case INSTR_CALL:
        return arena_printf(arena, "%s <- %s(%s)  // %%%s: %s", writes, op->name, reads, value_name(result(op, 0)),
                            type_of(result(op, 0)));
    case INSTR_COPY:
        return arena_printf(arena, "%s <- %s, %s bytes", writes, reads, dim_text(instr->reads.items[0].bytes));
    case INSTR_SWAP: return writes;
    case INSTR_READ: return arena_printf(arena, "%s <- %s", symbols, reads);
    case INSTR_DRAW: return symbols;
    case INSTR_SET: return arena_printf(arena, "%s <- %s", symbols, dims_text(arena, instr->dims));
    case INSTR_JUMP: return arena_printf(arena, "%d", instr->target);
    case INSTR_JUMP_IF_ZERO: return arena_printf(arena, "%d unless %s", instr->target, symbols);
    case INSTR_RECORD:
    case INSTR_WAIT: return arena_printf(arena, "e%d", instr->event);
    default: return NULL;
    }
}

const char *instr_text(Module *module, const Instr *instr) {
    Arena scratch = {0};
    const char *details = details_of(&scratch, instr);
    const char *text = details ? module_text(module, "%-8s %s", instr_name(instr), details) : instr_name(instr);
    arena_free(&scratch);
    return text;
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
        fprintf(out, "%4d  %-9s %s\n", (int)(instr - plan->instrs.items), where, instr_text(plan->module, instr));
    }
    fputc('\n', out);
    FOR_EACH (output, plan->outputs)
        fprintf(out, "%-5s output   \"%s\": %s\n", slot_name(arena, output->slot), attr_text(output->op, "name"),
                type_of(operand(output->op, 0)));
}
