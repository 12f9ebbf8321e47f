// The part of irc_pass.h that reads and edits a plan. What the edits mean is checked when the pass is over.
#include "passes/manager.h"
#include "passes/plan/plan.h"

typedef struct {
    Instrs before; // empty unless the pass that is running has asked for the plan
} PlanEdits;

irc_plan *irc_plan_of(irc_module *module) {
    Plan *plan = plan_of(module);
    PlanEdits *edits = MODULE_TABLE(module, PlanEdits);
    plan->module = module;
    if (!plan->instrs.count && !edits->before.count)
        misuse(module, "there is no plan yet; put the pass after make_plan");
    else if (!edits->before.count)
        edits->before =
            begin_edits(plan, find_step(options_of(module)->registry.pipeline, current_pass(module)->name)->plugin);
    return plan;
}

bool verify_plan(Module *module) {
    Instrs before = MODULE_TABLE(module, PlanEdits)->before;
    *MODULE_TABLE(module, PlanEdits) = (PlanEdits){0};
    if (module->edits != plan_of(module)->module_edits)
        return program_error(module, "a pass after make_plan may edit the plan, but not the ops");
    return !before.count || check_edits(plan_of(module), before);
}

static Instr *instr_at(const Plan *plan, int index) {
    if (index >= 0 && index < plan->instrs.count)
        return &plan->instrs.items[index];
    misuse(plan->module, "the plan has no instruction %d", index);
    return NULL;
}

int irc_plan_length(const irc_plan *plan) { return plan->instrs.count; }

const char *irc_instr_kind(const irc_plan *plan, int index) {
    const Instr *instr = instr_at(plan, index);
    return instr ? instr_name(instr) : "";
}

irc_op *irc_instr_op(const irc_plan *plan, int index) {
    const Instr *instr = instr_at(plan, index);
    return instr ? instr->op : NULL;
}

int irc_instr_stream(const irc_plan *plan, int index) {
    const Instr *instr = instr_at(plan, index);
    return instr && runs_on_gpu(instr) ? instr->stream : -1;
}

int irc_instr_reads(const irc_plan *plan, int index, int operand) {
    const Instr *instr = instr_at(plan, index);
    return instr && operand >= 0 && operand < instr->reads.count ? instr->reads.items[operand].slot->id : -1;
}

int irc_instr_writes(const irc_plan *plan, int index) {
    const Instr *instr = instr_at(plan, index);
    return instr && instr->writes.count ? instr->writes.items[0].slot->id : -1;
}

bool irc_plan_move(irc_plan *plan, int from, int to) {
    Instr *source = instr_at(plan, from), *target = instr_at(plan, to);
    if (!source || !target)
        return false;
    Instr moved = *source;
    memmove(from < to ? source : target + 1, from < to ? source + 1 : target,
            (size_t)(from < to ? to - from : from - to) * sizeof moved);
    *target = moved;
    return true;
}

bool irc_plan_set_stream(irc_plan *plan, int index, int stream) {
    Instr *instr = instr_at(plan, index);
    if (!instr || !runs_on_gpu(instr) || stream < 0 || stream >= MAX_STREAMS)
        return misuse(plan->module, "instruction %d cannot go on stream %d", index, stream);
    instr->stream = stream;
    return true;
}

bool irc_plan_erase(irc_plan *plan, int index) {
    if (!irc_plan_move(plan, index, plan->instrs.count - 1))
        return false;
    plan->instrs.count--;
    return true;
}

bool irc_plan_add_wait(irc_plan *plan, int earlier, int later) {
    if (earlier >= later || irc_instr_stream(plan, earlier) < 0 || irc_instr_stream(plan, later) < 0)
        return misuse(plan->module, "instruction %d cannot wait for instruction %d", later, earlier);
    int event = 0, last = plan->instrs.count;
    FOR_EACH (instr, plan->instrs)
        event = instr->kind == INSTR_RECORD && instr->event >= event ? instr->event + 1 : event;
    Arena *arena = &plan->module->arena;
    PUSH(arena, plan->instrs, (Instr){INSTR_WAIT, .stream = irc_instr_stream(plan, later), .event = event});
    PUSH(arena, plan->instrs, (Instr){INSTR_RECORD, .stream = irc_instr_stream(plan, earlier), .event = event});
    return irc_plan_move(plan, last, later) && irc_plan_move(plan, last + 1, earlier + 1);
}

bool irc_plan_set_slot(irc_plan *plan, int index, int slot) {
    Instr *writer = instr_at(plan, index);
    if (!writer || !writer->writes.count || slot < -1 || slot >= plan->slots.count)
        return misuse(plan->module, "instruction %d cannot write to slot %d", index, slot);
    Slot *old = writer->writes.items[0].slot,
         *fresh = slot < 0 ? add_arena_slot(plan, old->place) : plan->slots.items[slot];
    writer->writes.items[0].slot = fresh;
    for (Instr *instr = writer + 1; instr < plan->instrs.items + plan->instrs.count; instr++) {
        FOR_EACH (read, instr->reads)
            read->slot = read->slot == old ? fresh : read->slot;
        if (instr->writes.count && instr->writes.items[0].slot == old)
            break;
    }
    return true;
}
